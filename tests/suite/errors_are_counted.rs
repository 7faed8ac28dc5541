use tracing::field::Empty;
use tracing::{Instrument, error, info_span, instrument, trace_span};
use tracing_gpu::{Profiler, Snapshot};

use crate::set_ups::{in_each_set_up, install_beside};
use crate::snapshots::{ONE_RANK, record, value};
use crate::support::*;

#[instrument(err, skip_all)]
fn parse(text: &str) -> Result<u8, std::num::ParseIntError> {
    advance(1);
    text.parse()
}

#[instrument(err, skip_all)]
async fn handle(text: &str) -> Result<u8, std::num::ParseIntError> {
    three_polls().await;
    text.parse()
}

fn errors<const N: usize>(profiler: &Profiler, names: [&str; N]) -> [u64; N] {
    names.map(|name| row(profiler, name, &[]).errors())
}

#[test]
fn an_error_event_fails_the_entry_that_it_is_directly_in_once() {
    let logs = in_each_set_up(|| {
        let profiler = install_beside("off", mocked());
        error!("in no span");
        info_span!("caller").in_scope(|| _ = ["1", "two", "three"].map(parse));
        info_span!("twice").in_scope(|| (error!("one"), error!("two")));
        info_span!("warns").in_scope(|| (tracing::warn!("one"), error!(parent: None, "two")));
        let stored = trace_span!("stored");
        for fails in [true, false, true] {
            stored.in_scope(|| fails.then(|| error!("again")));
        }
        let names = ["parse", "caller", "twice", "warns", "stored"];
        assert_eq!(errors(&profiler, names), [2, 0, 1, 0, 2]);
        assert!(profiler.snapshot().health().is_clean());
    });
    assert_eq!(logs, ["", ""], "a logger that wants no errors sees none");
}

#[test]
fn a_logger_sees_the_errors_that_it_wants_and_no_others() {
    let logs = in_each_set_up(|| {
        let profiler = install_beside("shown=error,[visible]=error", mocked());
        trace_span!("a").in_scope(|| error!(target: "shown", "one"));
        trace_span!("b").in_scope(|| error!(target: "quiet", "two"));
        tracing::error_span!("visible").in_scope(|| error!(target: "quiet", "three"));
        assert_eq!(errors(&profiler, ["a", "b", "visible"]), [1, 1, 1]);
    });
    assert_eq!(logs, ["ERROR shown: one\nERROR visible: quiet: three\n"; 2]);
}

#[test]
fn an_event_that_names_its_parent_fails_that_span() {
    in_each_set_up(|| {
        let profiler = install_beside("off", mocked());
        let outer = info_span!("outer");
        outer.in_scope(|| info_span!("inner").in_scope(|| error!(parent: &outer, "failed")));
        let job = info_span!("job");
        job.in_scope(|| {});
        elsewhere(|| error!(parent: &job, "failed later"));
        drop(job);
        assert_eq!(errors(&profiler, ["outer", "inner", "job"]), [1, 0, 1]);
    });
}

#[test]
fn a_status_code_of_error_counts_once_whenever_it_is_given() {
    in_each_set_up(|| {
        let profiler = install_beside("off", mocked());
        let span = |name: &str| info_span!("span", gpu.name = name, otel.status_code = Empty);
        let fail = |span: &tracing::Span| _ = span.record("otel.status_code", "ERROR");
        let from_the_start = info_span!("from_the_start", otel.status_code = "error");
        (0..3).for_each(|_| from_the_start.in_scope(|| {}));
        info_span!("ok", otel.status_code = "ok").in_scope(|| {});
        let spans = ["inside", "after", "with_an_event", "never_entered"].map(span);
        spans[0].in_scope(|| fail(&spans[0]));
        spans[1].in_scope(|| {});
        spans[2].in_scope(|| error!("failed"));
        spans[1..].iter().for_each(fail);
        drop((spans, from_the_start));
        let names = ["from_the_start", "ok", "inside", "after", "with_an_event", "never_entered"];
        assert_eq!(errors(&profiler, names), [1, 0, 1, 1, 1, 1]);
    });
}

#[test]
fn a_failed_async_call_counts_once_under_its_last_labels() {
    in_each_set_up(|| {
        let profiler = install_beside("off", mocked().label("status"));
        for text in ["1", "two", "3"] {
            poll_on_changing_threads(async move { _ = handle(text).await });
        }
        let handled = row(&profiler, "handle", &[]);
        assert_eq!((handled.closed(), handled.errors()), (3, 1));

        let span = info_span!("request", status = Empty, otel.status_code = "error");
        let request = async {
            three_polls().await;
            tracing::Span::current().record("status", 500);
        };
        poll_on_changing_threads(request.instrument(span));
        let by_status = [&[][..], &[("status", "500")]];
        assert_eq!(by_status.map(|labels| row(&profiler, "request", labels).errors()), [0, 1]);
    });
}

#[test]
fn errors_follow_the_filter_disable_and_clear() {
    in_each_set_up(|| {
        let profiler = install_beside("off", mocked().filter("app=info"));
        let call = |inside: fn()| info_span!(target: "app", "call").in_scope(inside);
        call(|| error!(target: "library", "not chosen"));
        assert_eq!(errors(&profiler, ["call"]), [0]);
        call(|| trace_span!(target: "app", "off").in_scope(|| error!(target: "app", "failed")));
        profiler.disable();
        call(|| error!(target: "app", "failed"));
        drop(info_span!(target: "app", "call", otel.status_code = "error"));
        profiler.enable();
        assert_eq!(errors(&profiler, ["call"]), [1]);
        profiler.clear();
        call(|| {});
        assert_eq!(errors(&profiler, ["call"]), [0]);
    });
}

#[test]
fn errors_are_reported_stored_merged_and_subtracted() {
    isolated(|| {
        let mut earlier = None;
        let run = record(mocked(), |profiler| {
            _ = ["1", "x"].map(parse);
            earlier = Some(profiler.snapshot());
            _ = ["x", "x", "3"].map(parse);
        });
        let report = run.to_string();
        assert!(report.contains("span   entries  errors    total"), "{report}");
        assert!(report.contains("parse        5       3  5.00 ms"), "{report}");
        assert_eq!(value(&run)["spans"][0]["errors"], 3);

        let other = record(mocked(), |_| _ = parse("x"));
        let all = [
            Snapshot::from_json(&run.to_json()).unwrap(),
            run.since(&earlier.unwrap()).unwrap(),
            Snapshot::merge([run, other]).unwrap(),
        ];
        assert_eq!(all.map(|snapshot| snapshot.spans()[0].errors()), [3, 2, 4]);
    });
}

#[test]
fn a_snapshot_from_before_errors_were_counted_shows_none() {
    assert!(!ONE_RANK.contains("\"errors\""));
    let old = Snapshot::from_json(ONE_RANK).unwrap();
    assert!(!old.spans().is_empty() && old.spans().iter().all(|series| series.errors() == 0));
    assert!(!old.to_string().contains("entries  errors"));
}
