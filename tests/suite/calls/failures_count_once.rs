use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::*;

/// The calls that ended, those that failed, and the entries that did.
#[track_caller]
fn outcomes(profiler: &Profiler, name: &str) -> [u64; 3] {
    let row = row(profiler, name, &[]);
    [row.closed(), row.failed(), row.errors()]
}

#[test]
fn errors_in_four_polls_are_one_failed_call_once_it_has_ended() {
    everywhere(mocked, |profiler| {
        for calls in 0..10 {
            let tries = async {
                for _ in 0..4 {
                    tracing::error!("trying again");
                    yield_once().await;
                }
            };
            let mut task = started(tries.instrument(info_span!("fetch")));
            assert_eq!(outcomes(profiler, "fetch"), [calls, calls, 4 * calls + 1]);
            while poll(&mut task).is_pending() {}
        }
        call(info_span!("fetch"), 1);
        assert_eq!(outcomes(profiler, "fetch"), [11, 10, 40]);
    });
}

#[test]
fn a_panic_fails_the_entries_that_it_unwinds_through_and_not_those_of_destructors() {
    struct CleanUp;

    impl Drop for CleanUp {
        fn drop(&mut self) {
            info_span!("clean_up").in_scope(|| advance(1));
        }
    }
    everywhere(mocked, |profiler| {
        for at in 0..10 {
            let handler = || {
                let (_handler, _clean_up) = (info_span!("handler").entered(), CleanUp);
                let _bystander = hang(info_span!("bystander"));
                info_span!("parse").in_scope(|| {
                    if at < 3 {
                        resume_unwind(Box::new(()))
                    }
                });
            };
            info_span!("server").in_scope(|| drop(catch_unwind(AssertUnwindSafe(handler))));
        }
        for name in ["handler", "parse"] {
            assert_eq!(outcomes(profiler, name), [10, 3, 3], "{name}");
        }
        for name in ["server", "clean_up", "bystander"] {
            assert_eq!(outcomes(profiler, name), [10, 0, 0], "{name}");
        }
    });
}

#[test]
fn a_status_outside_any_entry_fails_a_call_or_a_wait() {
    everywhere(mocked, |profiler| {
        let status = tracing::field::Empty;
        let request = info_span!("request", otel.status_code = status);
        let queue = info_span!("queue", gpu.wait = true, otel.status_code = status);
        let unused = info_span!("unused", otel.status_code = status);
        request.in_scope(|| {});
        for span in [request, queue, unused] {
            span.record("otel.status_code", "error");
        }
        assert_eq!(outcomes(profiler, "request"), [1, 1, 1]);
        assert_eq!(outcomes(profiler, "queue"), [1, 1, 1]);
        assert_eq!(outcomes(profiler, "unused"), [0, 0, 1]);
    });
}
