//! `diff old.json new.json`, which has one run a side.

use std::task::{Context, Poll, Waker};

use tracing::Instrument;
use tracing_gpu::Snapshot;

use super::{says, verdict};
use crate::cli::{Desk, Outcome};
use crate::snapshots::*;
use crate::support::{advance, advance_ns, isolated, mocked};

fn run(work: impl FnOnce()) -> Snapshot {
    record(mocked(), |_| work())
}

fn diff(old: &Snapshot, new: &Snapshot, options: &str) -> Outcome {
    Desk::new()
        .put("old.json", old.to_json())
        .put("new.json", new.to_json())
        .run(&format!("diff old.json new.json{options}"))
}

fn calls(count: u32, ms: u64) -> Snapshot {
    run(|| (0..count).for_each(|_| span("step", ms)))
}

#[test]
fn a_doubling_fails_and_what_lies_between_is_inconclusive() {
    isolated(|| {
        let against = |new: Snapshot, options: &str| diff(&calls(10, 100), &new, options);
        says(&against(calls(10, 200), ""), 1, "regression: 1 slower");
        for ms in [70, 100, 115, 150] {
            says(&against(calls(50, ms), ""), 0, "inconclusive: 1 inconclusive");
        }
        says(&against(calls(10, 50), ""), 0, "no regression: 1 faster");
        says(&against(calls(10, 200), " --fail-over 100%"), 0, "at a limit of 100%");
        says(&against(calls(10, 201), " --fail-over 100%"), 1, "1 slower");
        let status = |new: Snapshot, options: &str| against(new, options).status;
        for bad in ["0.1", "NaN%", "%", "=-5%"] {
            assert_eq!(
                status(calls(10, 100), &format!(" --fail-over {bad}").replace(" =", "=")),
                2,
                "{bad}"
            );
        }
        assert!(diff(&calls(1, 1), &run(|| {}), "").errors.contains("new.json: it has no spans"));

        let desk = Desk::new();
        desk.put("old.json", calls(1, 10).to_json()).put("new.json", calls(1, 20).to_json());
        assert_eq!(desk.run_into_closed_pipe("diff old.json new.json").status, 1);
    });
}

#[test]
fn the_output_has_what_changed_came_went_and_was_left_out() {
    isolated(|| {
        let old =
            run(|| (span("step", 1000), span("tiny", 1), span("gone", 50), span("same", 100)).0);
        let new =
            run(|| (span("step", 2000), span("tiny", 9), span("fresh", 50), span("same", 100)).0);
        let expected = "\
regression: 1 slower, 1 inconclusive, in 1 old and 1 new run, at a limit of 10%

span  time  old mean  new mean  change in mean  in fastest quarter       verdict
step  host    1.00 s    2.00 s         +100.0%             +100.0%        slower
same  host    100 ms    100 ms           +0.0%               +0.0%  inconclusive

slower: step, in own time
inconclusive: one run a side cannot tell a change from noise here, so give three or more
only in the new runs: fresh
only in the old runs: gone
left out: under 1% of the time or 1 ms on both sides: tiny
";
        assert_eq!(diff(&old, &new, "").out, expected);
        let markdown = diff(&old, &new, " --format markdown").out;
        assert!(
            markdown.contains("\n| step | host | 1.00 s | 2.00 s | +100.0% | +100.0% | slower |\n"),
            "{markdown}"
        );
        assert!(markdown.contains("\n- **only in the new runs:** fresh\n"));
    });
}

#[test]
fn one_stall_is_no_regression_however_far_it_moves_the_mean() {
    isolated(|| {
        let stalled = run(|| (0..100).for_each(|at| span("step", if at == 7 { 3000 } else { 1 })));
        let outcome = diff(&calls(100, 1), &stalled, "");
        says(&outcome, 0, "1 inconclusive");
        says(&outcome, 0, "more runs would show whether they were stalls: step\n");
        let tail = run(|| (0..1000).for_each(|at| span("step", if at % 5 == 0 { 11 } else { 1 })));
        says(&diff(&calls(1000, 1), &tail, ""), 1, "1 slower");
    });
}

#[test]
fn more_than_two_long_calls_that_multiply_the_mean_are_a_regression() {
    isolated(|| {
        let against = |all: u32, long: u32, ms: u64| {
            let new = run(|| (0..all).for_each(|at| span("step", if at < long { ms } else { 1 })));
            diff(&calls(all, 1), &new, "")
        };
        says(&against(200, 4, 200), 1, "regression: 1 slower");
        says(&against(20, 3, 100), 1, "regression: 1 slower");
        says(&against(20, 2, 100), 0, "a few long calls raised the mean");
        says(&against(200, 4, 100), 0, "a few long calls raised the mean");
    });
}

#[test]
fn a_span_fails_the_gate_only_once_it_matters() {
    isolated(|| {
        let with = |ms: u64| run(|| (span("step", 1000), span("tiny", ms)).0);
        assert_eq!([9, 50].map(|ms| diff(&with(1), &with(ms), "").status), [0, 1]);
        assert_eq!(diff(&with(1), &with(9), " --min-share 0%").status, 1);
        let micros = |ns: i64| run(|| tracing::info_span!("step").in_scope(|| advance_ns(ns)));
        assert_eq!(
            ["", " --min-ms 0"].map(|options| diff(&micros(1000), &micros(9000), options).status),
            [0, 1]
        );
    });
}

/// Three calls, each of which works for `work_ms` in `polls` polls, and waits `wait_ms`.
fn futures(polls: u64, work_ms: u64, wait_ms: u64) -> Snapshot {
    run(|| {
        for _ in 0..3 {
            let future = std::future::poll_fn(|_| {
                advance(work_ms / polls);
                Poll::<()>::Pending
            });
            let mut future = Box::pin(future.instrument(tracing::info_span!("request")));
            (0..polls)
                .for_each(|_| _ = future.as_mut().poll(&mut Context::from_waker(Waker::noop())));
            advance(wait_ms);
        }
    })
}

#[test]
fn an_async_span_is_compared_per_call_and_never_per_poll() {
    isolated(|| {
        let status = |new: Snapshot| diff(&futures(10, 100, 900), &new, "").status;
        assert_eq!(status(futures(1, 100, 900)), 0);
        assert_eq!(status(futures(20, 200, 800)), 1);
        assert_eq!(status(futures(10, 100, 1900)), 1);
    });
}

#[test]
fn a_stored_span_is_compared_per_entry_whether_or_not_it_closes() {
    isolated(|| {
        for closes in [true, false] {
            let stored = |entries: u32, ms: u64| {
                run(|| {
                    let span = tracing::info_span!("layer");
                    (0..entries).for_each(|_| span.in_scope(|| advance(ms)));
                    std::mem::forget(Some(span).filter(|_| !closes));
                })
            };
            assert_eq!(diff(&stored(10, 5), &stored(100, 5), "").status, 0);
            assert_eq!(diff(&stored(10, 5), &stored(5, 10), "").status, 1);
        }
    });
}

#[test]
fn gpu_time_is_compared_where_both_runs_have_it() {
    isolated(|| {
        let timed = |host_ms: u64, timed: u64, gpu_ms: u64| {
            edited(&calls(10, host_ms), |json| {
                json["spans"][0]["gpu_entries"] = timed.into();
                json["spans"][0]["gpu_ns"] = (timed * gpu_ms * 1_000_000).into();
            })
        };
        let against = |new: Snapshot| diff(&timed(2, 10, 50), &new, "");
        says(&against(timed(2, 10, 100)), 1, "slower: step (GPU)");
        assert_eq!(against(timed(2, 1, 50)).status, 0);
        // Slower launches count only once they outlast the GPU's work.
        assert_eq!([4, 100].map(|host_ms| against(timed(host_ms, 10, 50)).status), [0, 1]);
        // The host has become the limit of a call that is now faster.
        assert_eq!(against(timed(30, 10, 20)).status, 0);
    });
}

#[test]
fn a_stored_span_with_one_quick_entry_is_no_future() {
    isolated(|| {
        let stored = |entries: u32, ms: u64| {
            run(|| {
                let span = tracing::info_span!("layer");
                (0..entries).for_each(|at| span.in_scope(|| advance(if at == 3 { 0 } else { ms })));
            })
        };
        assert_eq!(diff(&stored(100, 2), &stored(200, 2), "").status, 0);
        assert_eq!(diff(&stored(100, 2), &stored(50, 4), "").status, 1);
    });
}

#[test]
fn the_gate_does_not_pass_for_want_of_anything_to_compare() {
    isolated(|| {
        let renamed = diff(&calls(1, 10), &run(|| span("other", 100)), "");
        assert_eq!(renamed.status, 2);
        assert!(renamed.errors.contains("the old one has step in"), "{}", renamed.errors);

        let open_for = |ms: u64| {
            let hung = edited(&calls(1, 0), |json| {
                json["spans"][0]["entries"] = 0.into();
                json["spans"][0]["closed"] = 0.into();
                json["spans"][0]["open_ns"] = (ms * 1_000_000).into();
                json["spans"][0].as_object_mut().unwrap().remove("host_distribution");
            });
            diff(&calls(10, 10), &hung, "")
        };
        assert!(open_for(50).out.contains("no finished call on one side: step"));
        assert!(open_for(600_000).out.contains("still open"));
        says(&open_for(50), 1, "far fewer calls than any old run: step (10 → 0)");
        assert_eq!(verdict(&open_for(600_000), "step"), Some("slower"));

        let tiny = || run(|| tracing::info_span!("step").in_scope(|| advance_ns(1000)));
        says(&diff(&tiny(), &tiny(), ""), 0, "inconclusive: nothing on both sides is large enough");
    });
}

#[test]
fn standard_input_cannot_be_both_runs() {
    assert!(Desk::new().error("diff - -").contains("`-` is given more than once"));
}
