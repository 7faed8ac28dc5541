use tracing::{debug_span, trace_span};

use super::*;

fn serve() {
    debug_span!(target: "tower_http::trace::make_span", "request").in_scope(|| {
        trace_span!(target: "h2::proto::connection", "poll").in_scope(|| advance(1));
        trace_span!(target: "hyper::proto::h1::role", "parse_headers").in_scope(|| advance(1));
        trace_span!(target: "tower::buffer::worker", "buffer").in_scope(|| advance(1));
        trace_span!(target: "hyperlane::agent", "relay").in_scope(|| advance(1));
    });
}

fn names(profiler: &Profiler) -> Vec<String> {
    let snapshot = profiler.snapshot();
    let mut names = Vec::from_iter(snapshot.spans().iter().map(|row| row.name().to_owned()));
    names.sort();
    names
}

#[test]
fn by_default_and_trace_brings_it_back() {
    in_each_set_up(|| {
        // The logger wants every span, so the filter cannot just leave those callsites off.
        let profiler = install_beside("trace", mocked());
        serve();
        assert_eq!(names(&profiler), ["relay", "request"]);
        assert_eq!(times(&profiler, "request"), (1, 4, 3));
        profiler.set_filter("trace").unwrap();
        serve();
        assert_eq!(names(&profiler), ["buffer", "parse_headers", "poll", "relay", "request"]);
    });
}

#[test]
fn its_errors_still_count() {
    everywhere(mocked, |profiler| {
        info_span!("rpc").in_scope(|| tracing::error!(target: "tonic::transport", "it broke"));
        assert_eq!(row(profiler, "rpc", &[]).failed(), 1);
    });
}

#[test]
fn a_layer_with_no_filter_passes_labels_on_through_it() {
    isolated(|| {
        use tracing_subscriber::prelude::*;
        let (layer, profiler) = mocked().label("model").build().unwrap();
        tracing_subscriber::registry().with(layer).init();
        let request = info_span!("request", model = "chat");
        let connection = request.in_scope(|| trace_span!(target: "h2::client", "Connection"));
        for _ in 0..3 {
            connection.in_scope(|| info_span!("decode").in_scope(|| {}));
        }
        assert_eq!(row(&profiler, "decode", &[("model", "chat")]).entries(), 3);
    });
}
