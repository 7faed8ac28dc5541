//! Runs that did not do the same work never get "no regression", and honest changes do not fail.

use std::task::{Context, Poll, Waker};

use serde_json::{Value, json};
use tracing::{Instrument, info_span};
use tracing_gpu::{Builder, Profiler, Snapshot, Unit};

use super::{change, gate, says};
use crate::cli::Outcome;
use crate::snapshots::{ranks, record, span};
use crate::support::kernel_runs::{MS, decoding};
use crate::support::{advance, isolated, mocked};

fn builder() -> Builder {
    mocked().label("route").quantity("tokens", Unit::Count).quantity("bytes", Unit::Bytes)
}

/// Three runs. `work` gets the number of each, from 0.
fn runs(work: impl Fn(u64)) -> Vec<String> {
    (0..3).map(|number| record(builder(), |_| work(number)).to_json()).collect()
}

/// Runs of `calls` calls of `step`. `inside` gets the number of each call.
fn steps(calls: u64, inside: impl Fn(u64)) -> Vec<String> {
    runs(|_| (0..calls).for_each(|at| info_span!("step").in_scope(|| inside(at))))
}

/// Runs of 100 steps, which take 1 ms themselves, and call each of these spans.
fn model(children: &[(&str, u64)]) -> Vec<String> {
    steps(100, |_| {
        advance(1);
        children.iter().for_each(|&(name, ms)| span(name, ms));
    })
}

/// The result with three runs a side, and with one.
fn both_forms(old: &[String], new: &[String]) -> [Outcome; 2] {
    [gate(old, new, ""), gate(&old[..1], &new[..1], "")]
}

#[track_caller]
fn fails(old: &[String], new: &[String], why: &str) {
    for outcome in both_forms(old, new) {
        says(&outcome, 1, why);
        let line = outcome.out.lines().find(|line| line.contains(why)).unwrap();
        assert!(line.starts_with("different work: "), "{}", outcome.out);
        assert!(outcome.out.starts_with("different work: "), "{}", outcome.out);
        assert!(!outcome.out.contains("faster") && !outcome.out.contains("unchanged"));
    }
}

#[track_caller]
fn doubts(old: &[String], new: &[String], why: &str) {
    for outcome in both_forms(old, new) {
        says(&outcome, 0, why);
        assert!(outcome.out.starts_with("inconclusive: the sides may not"), "{}", outcome.out);
    }
}

#[track_caller]
fn passes(old: &[String], new: &[String]) {
    let [three, one] = both_forms(old, new);
    assert!(three.out.starts_with("no regression: "), "{}", three.out);
    assert!(one.status == 0 && !one.out.contains("the same work"), "{}", one.out);
}

/// Calls that take 10 ms, apart from those that fail at once.
fn failing(calls: u64, fails: impl Fn(u64) -> bool) -> Vec<String> {
    steps(calls, |at| if fails(at) { tracing::error!("no") } else { advance(10) })
}

/// As an earlier release would have stored them.
fn without(keys: &[&str], runs: Vec<String>) -> Vec<String> {
    change(runs, |json| {
        for series in json["spans"].as_array_mut().unwrap() {
            series.as_object_mut().unwrap().retain(|key, _| !keys.contains(&key.as_str()));
        }
    })
}

fn pending(polls: u64, span: tracing::Span, each: impl Fn()) -> impl Sized {
    let future = std::future::poll_fn(move |_| {
        each();
        Poll::<()>::Pending
    });
    let mut future = Box::pin(future.instrument(span));
    (0..polls).for_each(|_| _ = future.as_mut().poll(&mut Context::from_waker(Waker::noop())));
    future
}

#[test]
fn old_runs_whose_calls_failed_are_no_baseline() {
    isolated(|| {
        let broken = || steps(100, |_| (advance(1), tracing::error!("no")).0);
        let why = "most calls failed in the old runs, so they are no baseline: step (";
        doubts(&broken(), &broken(), why);
        says(&gate(&broken(), &failing(100, |_| false), ""), 1, why);
    });
}

#[test]
fn calls_that_all_fail_at_once_are_not_faster() {
    isolated(|| {
        let (old, new) = (failing(100, |_| false), failing(100, |_| true));
        let expected = "\
different work: 1 incomparable, in 3 old and 3 new runs, at a limit of 10%

span  time  old mean  new mean           change in mean       in fastest quarter       verdict
step  host   10.0 ms      1 ns  -100.0% (-100 to -100)  -100.0% (-100 to -100)  incomparable

different work: more calls failed in the new runs: step (0 of 300 → 300 of 300)
note: if the work was meant to change, pass --allow-different-work
";
        let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        assert_eq!(words(&gate(&old, &new, "").out), words(expected));
        fails(&old, &new, "more calls failed in the new runs: step (0 of ");
        let markdown = gate(&old, &new, " --format markdown");
        says(&markdown, 1, "### tracing-gpu: different work: ");
        says(&markdown, 1, "\n- **different work:** more calls failed in the new runs: step (");
        let allowed = gate(&old, &new, " --allow-different-work");
        says(&allowed, 0, "\ninconclusive: more calls failed in the new runs");
        assert!(allowed.out.starts_with("inconclusive: "), "{}", allowed.out);
    });
}

#[test]
fn a_rise_in_failures_is_told_from_chance() {
    isolated(|| {
        let every = |nth: u64| failing(1000, |at| at % nth == 0);
        let none = failing(1000, |_| false);
        fails(&none, &every(100), "more calls failed");
        fails(&every(50), &every(10), "more calls failed");
        fails(&failing(1, |_| false), &failing(1, |_| true), "more calls failed");
        doubts(&none, &every(1000), "more calls failed");
        passes(&every(50), &every(48));
        passes(&every(50), &none);

        let one_bad_run = [&none[..2], &failing(1000, |_| true)[..1]].concat();
        says(
            &gate(&failing(1000, |_| false), &one_bad_run, ""),
            1,
            "(0 of 3,000 → 1,000 of 3,000)",
        );
    });
}

#[test]
fn bursts_in_the_old_runs_leave_a_rise_a_doubt_and_do_not_excuse_a_collapse() {
    isolated(|| {
        let bursts = |sizes: &[u64]| {
            Vec::from_iter(sizes.iter().map(|&size| failing(200, |at| at < size).remove(0)))
        };
        let against = |old: &[u64], new: &[u64]| gate(&bursts(old), &bursts(new), "");
        let doubt = "\ninconclusive: more calls failed";
        says(&against(&[0, 0, 20], &[40, 40, 40]), 0, doubt);
        says(&against(&[0, 30], &[80, 80]), 0, doubt);
        says(&against(&[0, 0, 200], &[60, 60, 60]), 0, doubt);
        let failure = "\ndifferent work: more calls failed";
        for old in [[0, 0, 100], [0, 0, 200], [0, 200, 200], [60, 120, 180]] {
            says(&against(&old, &[200, 200, 200]), 1, failure);
        }
        says(&against(&[0, 0, 200], &[150, 150, 150]), 1, failure);
        says(&against(&[0, 0, 20], &[0, 0, 200]), 1, failure);
        for sizes in [&[0, 200][..], &[2, 40, 10]] {
            let outcome = against(sizes, sizes);
            assert!(
                outcome.status == 0 && !outcome.out.contains("calls failed"),
                "{}",
                outcome.out
            );
        }
    });
}

#[test]
fn one_retry_or_one_call_in_flight_is_only_a_doubt() {
    isolated(|| {
        let connects = |retries: u64| {
            runs(|_| {
                (0..retries).for_each(|_| info_span!("connect").in_scope(|| tracing::error!("no")));
                info_span!("connect").in_scope(|| {});
                span("step", 100);
            })
        };
        doubts(&connects(0), &connects(1), "more calls failed in the new runs: connect");
        fails(&connects(0), &connects(3), "more calls failed in the new runs: connect");

        let ticks = |is_ticking: bool| {
            runs(|_| {
                let tick = pending(2, info_span!("tick"), || {});
                span("step", 100);
                drop(tick);
                std::mem::forget(is_ticking.then(|| pending(1, info_span!("tick"), || {})));
            })
        };
        doubts(&ticks(false), &ticks(true), "left in flight in the new runs: tick");
    });
}

#[test]
fn failures_that_come_at_random_seldom_fail_the_gate() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut run = |calls: u64, chance: f64| {
        let failed = (0..calls).filter(|_| random.f64() < chance).count();
        let step = json!({"name": "step", "entries": calls, "errors": failed, "failed": failed, "host_ns": calls * MS});
        json!({"version": 1, "elapsed_ns": random.u32(..), "spans": [step]}).to_string()
    };
    let mut false_alarms = 0;
    for (calls, chance) in [(20, 0.02), (200, 0.005), (200, 0.05), (10_000, 0.01), (10_000, 0.3)] {
        for runs in [1, 3].repeat(10) {
            let [old, new] = [0, 1].map(|_| Vec::from_iter((0..runs).map(|_| run(calls, chance))));
            false_alarms += gate(&old, &new, "").status;
        }
    }
    assert!(false_alarms <= 2, "{false_alarms} of 100");
}

#[test]
fn one_route_that_always_fails_is_not_lost_among_the_others() {
    isolated(|| {
        let routes = |is_broken: bool| {
            runs(|_| {
                for at in 0..5000 {
                    let route = if at < 15 { "rare" } else { "usual" };
                    let _request = info_span!("request", route).entered();
                    advance(1);
                    if at % 20 == 19 || is_broken && route == "rare" {
                        tracing::error!("no");
                    }
                }
            })
        };
        fails(&routes(false), &routes(true), "request route=rare (0 of ");
        let one_burst = [&routes(false)[..2], &routes(true)[..1]].concat();
        says(&gate(&one_burst, &routes(true), ""), 1, "request route=rare (15 of 45 → 45 of 45)");
    });
}

#[test]
fn snapshots_of_earlier_releases_are_judged_by_their_errors() {
    isolated(|| {
        // Each call that fails does so in all four of its polls.
        let requests = |nth: u64| {
            runs(|_| {
                for at in 1..=200 {
                    let _request = pending(4, info_span!("request"), || {
                        advance(1);
                        if at % nth == 0 {
                            tracing::error!("no");
                        }
                    });
                    advance(50);
                }
            })
        };
        let earlier = |runs| without(&["failed", "in_flight", "stuck"], runs);
        fails(&earlier(requests(999)), &earlier(requests(1)), "more calls failed");
        fails(&earlier(requests(999)), &requests(1), "more calls failed");
        passes(&earlier(requests(10)), &requests(10));
        passes(&requests(10), &earlier(requests(10)));

        // The first release counted no errors at all.
        let first = without(&["errors"], earlier(failing(1000, |at| at % 50 == 0)));
        doubts(&first, &failing(1000, |at| at % 50 == 0), "more calls failed");
        fails(&first, &failing(1000, |_| true), "more calls failed");
    });
}

#[test]
fn calls_that_are_stuck_or_left_in_flight_fail() {
    isolated(|| {
        let serve = |left: u64, for_ms: u64| {
            runs(|_| {
                for _ in 0..100 {
                    let _request = pending(2, info_span!("request"), || advance(1));
                    advance(50);
                }
                for _ in 0..left {
                    std::mem::forget(pending(1, info_span!("request"), || {}));
                }
                advance(for_ms);
            })
        };
        fails(
            &serve(0, 0),
            &serve(1, 60_000),
            "more calls are stuck in the new runs: request (0 → 1)",
        );
        fails(
            &serve(0, 0),
            &serve(40, 0),
            "more calls were left in flight in the new runs: request",
        );
        let earlier = without(&["failed", "in_flight", "stuck"], serve(0, 0));
        doubts(&earlier, &serve(1, 60_000), "stuck in the new runs: request (not counted → 1)");
        doubts(&earlier, &serve(40, 0), "in flight in the new runs: request (not counted → ");
        passes(&serve(0, 0), &serve(3, 0));
        passes(&serve(35, 0), &serve(40, 0));
        passes(&serve(1, 60_000), &serve(1, 60_000));

        let stored = |is_kept: bool| {
            runs(|_| {
                let layer = info_span!("layer");
                (0..100).for_each(|_| layer.in_scope(|| advance(5)));
                std::mem::forget(is_kept.then_some(layer));
            })
        };
        passes(&stored(false), &stored(true));
    });
}

#[test]
fn far_fewer_calls_fail_and_a_longer_run_does_not() {
    isolated(|| {
        let plain = |calls: u64| steps(calls, |_| span("attn", 10));
        let why = "new-1.json finished far fewer calls than any old run: step (100 → 20), attn (100 → 20)";
        fails(&plain(100), &plain(20), why);
        let why = "new-1.json finished fewer calls than any old run: step (1,000 → 510)";
        doubts(&plain(1000), &plain(510), why);
        doubts(&plain(100), &plain(89), "fewer calls");
        passes(&plain(100), &plain(91));
        passes(&plain(100), &plain(1000));
        let one_crashed = [&plain(100)[..2], &plain(5)[..1]].concat();
        says(&gate(&plain(100), &one_crashed, ""), 1, "new-3.json finished far fewer calls");

        let train = |calls: u64| steps(1, |_| (0..calls).for_each(|_| span("attn", 10)));
        fails(&train(100), &train(30), "attn (100 → 30)");

        let cached = |nth: u64| {
            steps(100, |at| (0..u64::from(at % nth == 0)).for_each(|_| span("load", 10)))
        };
        doubts(&cached(1), &cached(4), "load (100 → 25)");
        fails(&cached(1), &cached(50), "load (100 → 2)");
        let once_warm = [&cached(1)[..2], &cached(50)[..1]].concat();
        says(&gate(&cached(1), &once_warm, ""), 0, "inconclusive: new-3.json finished far fewer");

        let routed = |cancelled: u64| {
            let route = |at| if at < cancelled { "cancelled" } else { "done" };
            runs(|_| {
                (0..200)
                    .for_each(|at| info_span!("step", route = route(at)).in_scope(|| advance(10)))
            })
        };
        doubts(&routed(2), &routed(190), "step route=done (198 → 10)");
    });
}

#[test]
fn quantities_say_how_much_was_done() {
    isolated(|| {
        let batches = |calls: u64, tokens: u64, bytes: u64| {
            let batch = |_| info_span!("batch", tokens, bytes).in_scope(|| span("forward", 10));
            runs(|_| (0..calls).for_each(batch))
        };
        let old = batches(100, 8, 1024);
        fails(
            &old,
            &batches(100, 1, 1024),
            "less of a quantity than any old run: tokens (800 → 100)",
        );
        doubts(&old, &batches(100, 8, 256), "bytes (100 KiB → 25.0 KiB)");
        doubts(&old, &batches(100, 5, 1024), "has less of a quantity than any old run: tokens");
        passes(&old, &batches(5, 160, 20_480));
        passes(&old, &batches(80, 10, 1280));
    });
}

#[test]
fn time_in_spans_that_one_side_lacks_fails_unless_a_span_around_them_still_has_it() {
    isolated(|| {
        let old = model(&[("attn", 10), ("mlp", 10)]);
        let skipped = "48% of the old runs' time is in spans that the new runs lack, and nothing took its place: mlp";
        fails(&old, &model(&[("attn", 10)]), skipped);
        doubts(&old, &model(&[("attn", 10), ("fused_mlp", 4)]), "that the new runs lack: mlp");
        let inlined = steps(100, |_| (span("attn", 10), advance(11)).0);
        doubts(&old, &inlined, "that the new runs lack: mlp");
        doubts(&inlined, &old, "48% of the new runs' time is in spans that the old runs lack: mlp");
        passes(&model(&[("attn", 10), ("copy", 2)]), &model(&[("attn", 10)]));

        let top = |name: &str, ms: u64| runs(|_| (span("load", 10), span(name, ms)).0);
        fails(&top("train", 100), &top("fit", 300), "no span on both sides holds it: train");
        let around = |name: &'static str| {
            runs(|_| info_span!("span", gpu.name = name).in_scope(|| span("work", 100)))
        };
        passes(&around("train"), &around("fit"));

        let labeled = |route: &str, ms: u64| {
            runs(|_| (span("load", 10), info_span!("step", route).in_scope(|| advance(ms))).0)
        };
        doubts(&labeled("v1", 100), &labeled("v2", 100), "step route=v1");
        fails(&labeled("v1", 100), &labeled("v2", 200), "far longer than under the old labels");
        fails(&labeled("ok", 100), &labeled("refused", 1), "nothing took its place: step route=ok");
    });
}

#[test]
fn a_request_that_no_longer_waits_for_its_work_fails() {
    isolated(|| {
        let requests = |fetches: bool| {
            runs(|_| {
                for _ in 0..20 {
                    let request = info_span!("request");
                    let fetch = request.in_scope(|| {
                        advance(1);
                        fetches.then(|| pending(2, info_span!("fetch"), || {}))
                    });
                    advance(if fetches { 100 } else { 5 });
                    drop(fetch);
                    request.in_scope(|| {});
                }
            })
        };
        fails(&requests(true), &requests(false), "nothing took its place: fetch");
    });
}

#[test]
fn time_in_overflow_rows_is_a_doubt() {
    isolated(|| {
        let routes = |max_series: usize| {
            let run = |_| {
                let work = |_: &Profiler| {
                    (0..100).for_each(|route| info_span!("step", route).in_scope(|| advance(10)))
                };
                record(builder().max_series(max_series), work).to_json()
            };
            Vec::from_iter((0..3).map(run))
        };
        doubts(&routes(20), &routes(20), "80% of the new runs' time is in overflow rows");
        passes(&routes(95), &routes(95));
    });
}

#[test]
fn gpu_and_kernel_time_must_be_measured_on_both_sides() {
    isolated(|| {
        let launches = || steps(100, |_| advance(1));
        let timed = change(launches(), |json| {
            json["spans"][0]["gpu_entries"] = 100.into();
            json["spans"][0]["gpu_ns"] = (5000 * MS).into();
        });
        fails(
            &timed,
            &launches(),
            "new-1.json has no GPU time, which is 100% of the old runs' time",
        );
        doubts(&launches(), &timed, "is GPU time that the old runs did not measure: step");
        let one_on_the_cpu = [&timed[..2], &launches()[..1]].concat();
        says(&gate(&timed, &one_on_the_cpu, ""), 1, "new-3.json has no GPU time");

        let kernels = |edit: fn(&mut Value)| {
            let run = |at: u64| {
                let mut json = decoding(0, 10, 8);
                json["processes"][0]["id"] = at.to_string().into();
                edit(&mut json);
                json.to_string()
            };
            Vec::from_iter((0..3).map(run))
        };
        let whole = kernels(|_| {});
        let off = without(&["kernel_ns", "kernel_self_ns"], whole.clone());
        fails(&whole, &off, "new-1.json has no kernel time");
        let short_look =
            kernels(|json| json["kernel_devices"][0]["observed_ns"] = (500 * MS).into());
        doubts(&whole, &short_look, "kernel timing covers 50% of new-1.json and 100% of old-");
        let lossy = kernels(|json| json["health"] = json!({"kernels_dropped": 42}));
        doubts(&whole, &lossy, "kernel timing covers 50% of new-1.json");
    });
}

#[test]
fn a_missing_rank_is_a_doubt_and_a_run_with_nothing_in_it_an_error() {
    isolated(|| {
        let job = |times: &[u64]| {
            Vec::from_iter((0..3).map(|_| Snapshot::merge(ranks(times)).unwrap().to_json()))
        };
        doubts(&job(&[10, 10, 10]), &job(&[10, 10]), "differ in their number of processes: 2 to 3");
        for outcome in both_forms(&model(&[]), &runs(|_| {})) {
            says(&outcome, 2, "new-1.json: it has no spans");
        }
    });
}

#[test]
fn a_program_with_no_spans_is_checked_by_its_metrics() {
    isolated(|| {
        let sorts = |calls: u64| {
            let work = |profiler: &Profiler| {
                for _ in 0..calls {
                    let _scope = profiler.metric("sort").start();
                    advance(10);
                }
            };
            Vec::from_iter((0..3).map(|_| record(mocked(), work).to_json()))
        };
        fails(&sorts(100), &sorts(10), "sort (metric) (100 → 10)");
        passes(&sorts(100), &sorts(100));
    });
}
