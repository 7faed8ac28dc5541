use tracing::{Span, info_span};

use crate::set_ups::{in_each_set_up, install_beside};
use crate::support::*;

fn queued() -> Span {
    info_span!("queued", gpu.wait = true)
}

#[test]
fn a_wait_that_is_never_entered_lives_from_its_creation_to_its_close() {
    in_each_set_up(|| {
        let profiler = install_beside("info", mocked().label("model"));
        for wait_ms in [10, 30] {
            let span = info_span!("request", model = "small").in_scope(queued);
            advance(wait_ms);
            elsewhere(|| drop(span));
        }
        let row = row(&profiler, "queued", &[("model", "small")]);
        assert_eq!((row.entries(), row.closed(), row.lifetime()), (0, 2, Some(ms(40))));
        assert_eq!(row.lifetime_distribution().max(), Some(ms(30)));
        let report = profiler.snapshot().to_string();
        assert!(report.contains("queued model=small      2        40.0 ms  20.0 ms"), "{report}");
    });
}

#[test]
fn other_spans_and_waits_that_are_entered_count_as_ever() {
    isolated(|| {
        let profiler = install(mocked());
        let spans = [queued(), info_span!("plain"), info_span!("no_wait", gpu.wait = false)];
        advance(10);
        spans[0].in_scope(|| advance(2));
        advance(10);
        drop(spans);
        let row = row(&profiler, "queued", &[]);
        assert_eq!((row.closed(), row.lifetime()), (1, Some(ms(2))));
        assert_eq!(profiler.snapshot().spans().len(), 1);
    });
}

#[test]
fn a_wait_counts_if_it_began_while_enabled_and_from_the_last_clear() {
    isolated(|| {
        let profiler = install(mocked());
        let counted = queued();
        advance(100);
        profiler.clear();
        profiler.disable();
        let uncounted = queued();
        advance(7);
        drop(counted);
        profiler.enable();
        drop(uncounted);
        let row = row(&profiler, "queued", &[]);
        assert_eq!((row.closed(), row.lifetime()), (1, Some(ms(7))));
    });
}

#[test]
fn a_wait_that_the_filter_has_left_out_does_not_count() {
    in_each_set_up(|| {
        let profiler = install_beside("info", mocked().filter("warn"));
        let span = queued();
        profiler.set_filter("info").unwrap();
        advance(5);
        drop(span);
        assert!(profiler.snapshot().spans().is_empty());
    });
}
