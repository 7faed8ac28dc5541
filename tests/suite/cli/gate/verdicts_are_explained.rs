//! What the gate says, on runs that the layer records on a mock clock.

use std::task::{Context, Poll, Waker};

use tracing::{Instrument, info_span};
use tracing_gpu::{Profiler, Snapshot};

use super::{change, gate, says, verdict};
use crate::cli::Desk;
use crate::snapshots::{ranks, record, span};
use crate::support::{advance, isolated, mocked};

/// Three runs. `work` gets the number of each, from 0.
fn runs(work: impl Fn(&Profiler, u64)) -> Vec<String> {
    let run = |number| record(mocked().label("layer"), |profiler| work(profiler, number)).to_json();
    (0..3).map(run).collect()
}

fn steps(ms: &[u64]) -> Vec<String> {
    ms.iter().map(|&ms| record(mocked(), |_| span("step", ms)).to_json()).collect()
}

#[test]
fn each_span_has_one_of_four_verdicts_with_an_interval() {
    isolated(|| {
        let old = runs(|_, run| {
            info_span!("step").in_scope(|| span("attn", 1000 + 10 * run));
            span("cache", 500 + run);
            span("same", 300 + run);
            span("shaky", 200 + 20 * run);
            span("tiny", 1);
            span("gone", 50);
        });
        let new = runs(|_, run| {
            info_span!("step").in_scope(|| span("attn", 1200 + 10 * run));
            span("cache", 250 + run);
            span("same", 303 + run);
            span("shaky", 230 + 20 * run);
            span("tiny", 9);
            span("fresh", 50);
        });
        let outcome = gate(&old, &new, "");
        let expected = "\
regression: 2 slower, 1 inconclusive, 1 faster, 1 unchanged, in 3 old and 3 new runs, at a limit of 10%

span   time  old mean  new mean       change in mean   in fastest quarter       verdict
attn   host    1.01 s    1.21 s  +19.8% (+15 to +25)  +19.8% (+17 to +23)        slower
step   host    1.01 s    1.21 s  +19.8% (+15 to +25)  +19.8% (+17 to +23)        slower
shaky  host    219 ms    249 ms  +13.7% (-23 to +68)  +13.7% (-13 to +48)  inconclusive
cache  host    501 ms    251 ms  -49.9% (-51 to -49)  -49.9% (-50 to -49)        faster
same   host    301 ms    304 ms     +1.0% (+0 to +2)     +1.0% (+0 to +2)     unchanged

slower: attn, in own time
slower: step, through attn
inconclusive: more runs a side should decide: shaky (about 7)
only in the new runs: fresh
only in the old runs: gone
left out: under 1% of the time or 1 ms on both sides: tiny
";
        assert_eq!(outcome.out, expected);
        assert_eq!((outcome.status, &*outcome.errors), (1, ""));
        let markdown = gate(&old, &new, " --format markdown");
        says(&markdown, 1, "### tracing-gpu: regression: 2 slower");
        says(&markdown, 1, "\n| attn | host | 1.01 s | 1.21 s | +19.8% (");
        says(&markdown, 1, "\n- **slower:** attn, in own time\n");
        says(&gate(&old, &new, " --fail-over 25%"), 0, "at a limit of 25%");
    });
}

#[test]
fn only_slower_fails_and_inconclusive_says_how_to_get_an_answer() {
    isolated(|| {
        let judge = |old: &[u64], new: &[u64]| gate(&steps(old), &steps(new), "");
        says(&judge(&[100; 3], &[111; 3]), 1, "regression: 1 slower");
        says(&judge(&[100; 3], &[110; 3]), 0, "no regression: 1 unchanged");
        says(&judge(&[100; 3], &[50; 3]), 0, "no regression: 1 faster");
        says(&judge(&[100], &[150]), 0, "from noise here, so give three or more\n");
        says(&judge(&[100, 200, 400], &[110, 230, 450]), 0, "even 30 runs a side may not decide");

        let (old, new) = ([90, 100, 110], [108, 120, 132]);
        says(&judge(&old, &new), 0, "inconclusive: more runs a side should decide: step (about 5)");
        says(&judge(&[90, 100, 110, 90, 110], &[108, 120, 132, 108, 132]), 1, "1 slower");
    });
}

#[test]
fn a_slow_run_is_set_aside_and_named() {
    isolated(|| {
        let outcome = gate(&steps(&[100, 150, 101]), &steps(&[120, 121, 122]), "");
        says(&outcome, 1, "set aside: the host times of old-2.json, which are 49% slower");
        says(&gate(&steps(&[100, 101, 102]), &steps(&[100, 101, 300]), ""), 0, "1 unchanged");
        // Two of three are no exception, and nor is a fast run.
        let outcome = gate(&steps(&[100, 101, 102]), &steps(&[100, 150, 151]), "");
        says(&outcome, 0, "1 inconclusive");
        assert!(!outcome.out.contains("set aside"));
    });
}

/// `request` holds `block`, which holds `calls` of `linear`.
fn nested(block_ms: u64, calls: u64, linear_ms: u64) -> Vec<String> {
    runs(|_, run| {
        let _request = info_span!("request").entered();
        let _block = info_span!("block").entered();
        advance(block_ms + run);
        (0..calls).for_each(|_| span("linear", linear_ms));
    })
}

#[test]
fn the_span_whose_own_time_grew_is_named_before_its_ancestors() {
    isolated(|| {
        let blame = |new: Vec<String>| {
            let outcome = gate(&nested(200, 2, 100), &new, "");
            let lines = outcome.out.lines().filter_map(|line| line.strip_prefix("slower: "));
            lines.collect::<Vec<_>>().join("; ")
        };
        assert_eq!(
            blame(nested(200, 2, 200)),
            "linear, in own time; block, request, through linear"
        );
        assert_eq!(blame(nested(400, 2, 100)), "block, in own time; request, through block");
        assert_eq!(
            blame(nested(400, 2, 200)),
            "linear, in own time; block, in own time and through linear; \
             request, through block, linear"
        );
        assert_eq!(
            blame(nested(200, 4, 100)),
            "block, by entering linear more: 2.0 → 4.0 times a call; request, through block"
        );
    });
}

#[test]
fn fast_calls_that_count_for_little_do_not_fail_the_gate() {
    isolated(|| {
        let cached = |hit_ms: u64, miss_ms: u64| {
            runs(|_, run| {
                (0..1000).for_each(|_| span("get", hit_ms));
                (0..2000).for_each(|_| span("get", miss_ms + run));
            })
        };
        says(&gate(&cached(200, 1000), &cached(300, 1000), ""), 0, "1 unchanged");
        says(&gate(&cached(200, 1000), &cached(100, 1000), ""), 0, "1 unchanged");
        says(&gate(&cached(200, 1000), &cached(100, 1500), ""), 1, "1 slower");
        says(&gate(&cached(200, 1000)[..1], &cached(400, 1000)[..1], ""), 0, "1 inconclusive");
    });
}

#[test]
fn metrics_and_timers_are_judged_with_or_without_spans() {
    isolated(|| {
        let books = |sort_ms: u64, load_ms: u64| {
            runs(|profiler, run| {
                let sort = profiler.metric("sort");
                let scope = sort.start();
                advance(sort_ms + run);
                drop(scope);
                let timers = profiler.timers();
                let _load = timers.guard("load").unwrap();
                advance(load_ms + run);
            })
        };
        let verdicts = |new: Vec<String>| {
            let outcome = gate(&books(100, 100), &new, "");
            let both =
                ["sort (metric)", "load (timer)"].map(|name| verdict(&outcome, name).unwrap());
            (outcome.status, both.join(" "))
        };
        assert_eq!(verdicts(books(150, 100)), (1, "slower unchanged".to_owned()));
        assert_eq!(verdicts(books(50, 150)), (1, "faster slower".to_owned()));
        says(
            &gate(&books(100, 100), &steps(&[1, 2, 3]), ""),
            2,
            "no span, metric or timer in common",
        );
    });
}

#[test]
fn an_async_span_is_judged_per_call_and_by_its_latency() {
    isolated(|| {
        let futures = |polls: u64, wait_ms: u64| {
            runs(|_, run| {
                let future = std::future::poll_fn(|_| {
                    advance(100 / polls);
                    Poll::<()>::Pending
                });
                let mut future = Box::pin(future.instrument(info_span!("request")));
                let mut context = Context::from_waker(Waker::noop());
                (0..polls).for_each(|_| _ = future.as_mut().poll(&mut context));
                advance(wait_ms + run);
            })
        };
        says(&gate(&futures(10, 900), &futures(2, 900), ""), 0, "2 unchanged");
        let waits = gate(&futures(10, 900), &futures(10, 1500), "");
        says(&waits, 1, "slower: request (latency), in time spent waiting\n");
    });
}

#[test]
fn launches_count_only_once_they_outlast_the_gpu() {
    isolated(|| {
        let timed = |host_ms: u64, gpu_ms: u64| {
            change(steps(&[host_ms; 3]), |json| {
                json["spans"][0]["gpu_entries"] = 1.into();
                json["spans"][0]["gpu_ns"] = (gpu_ms * 1_000_000).into();
                json["spans"][0]["gpu_self_ns"] = (gpu_ms * 1_000_000).into();
            })
        };
        let against = |new: Vec<String>| gate(&timed(2, 50), &new, "");
        says(&against(timed(2, 60)), 1, "slower: step (GPU), in own time");
        assert_eq!([4, 80].map(|host_ms| against(timed(host_ms, 50)).status), [0, 1]);
        says(&against(timed(80, 50)), 1, "50.0 ms (GPU)   80.0 ms");
        says(&against(timed(30, 20)), 0, "2 faster");
        says(&against(steps(&[2; 3])), 1, "GPU time, which only one side has: step");
    });
}

#[test]
fn a_hang_fails_and_a_span_that_some_runs_lack_is_judged_by_the_others() {
    isolated(|| {
        let open_for = |ms: u64| {
            change(steps(&[0; 3]), |json| {
                json["spans"][0]["entries"] = 0.into();
                json["spans"][0]["closed"] = 0.into();
                json["spans"][0]["open_ns"] = (ms * 1_000_000).into();
                json["spans"][0].as_object_mut().unwrap().remove("host_distribution");
            })
        };
        let old = steps(&[100, 101, 102]);
        says(&gate(&old, &open_for(60_000), ""), 1, "slower: step (still open)");
        says(&gate(&old, &open_for(50), ""), 1, "no finished call on one side: step");

        let saves = |ms: u64| {
            runs(|_, run| {
                span("step", 100);
                (0..run.min(1)).for_each(|_| span("save", ms + run));
            })
        };
        let outcome = gate(&saves(100), &saves(200), "");
        says(&outcome, 1, "missing from some runs, and judged by the others: save");
        assert_eq!(verdict(&outcome, "save"), Some("slower"));
    });
}

#[test]
fn labels_do_not_hide_a_regression_and_their_mix_makes_none() {
    isolated(|| {
        let layers = |work: fn(u64) -> (u64, u64)| {
            runs(|_, _| {
                for layer in 0..400 {
                    let (calls, ms) = work(layer);
                    (0..calls).for_each(|_| info_span!("block", layer).in_scope(|| advance(ms)));
                }
            })
        };
        let old = layers(|layer| (1, 1 + layer % 2));
        let slower = gate(&old, &layers(|layer| (1, 3 + layer % 2 * 3)), "");
        says(&slower, 1, "slower: block (400 small series), in own time");
        assert!(!slower.out.contains("left out"), "{}", slower.out);
        says(
            &gate(&old, &layers(|layer| (1 + layer % 2 * 9, 1 + layer % 2)), ""),
            0,
            "1 unchanged",
        );
    });
}

#[test]
fn labels_that_each_run_draws_at_random_hide_no_regression_either() {
    isolated(|| {
        let prefills = |seed: u64, percent: u64| {
            let run = |number: u64| {
                let mut random = fastrand::Rng::with_seed(seed + number);
                record(mocked().label("layer"), |_| {
                    for layer in (0..400).map(|_| random.u64(1..=512)) {
                        info_span!("prefill", layer).in_scope(|| advance(layer * percent));
                    }
                    span("decode", 50_000_000);
                })
            };
            Vec::from_iter((0..5).map(|number| run(number).to_json()))
        };
        let old = prefills(0, 100);
        says(&gate(&old, &prefills(10, 100), ""), 0, "2 unchanged");
        let slower = gate(&old, &prefills(10, 120), "");
        says(&slower, 1, "slower: prefill (");
        says(&slower, 1, "+20.0%");
    });
}

#[test]
fn a_snapshot_that_was_cut_is_refused_even_after_a_merge() {
    isolated(|| {
        let desk = Desk::new();
        for (name, json) in ["a.json", "b.json", "c.json"].iter().zip(nested(1, 1, 1)) {
            desk.put(name, json);
        }
        desk.out("report a.json --top 1 -o top.json");
        desk.out("report a.json --filter linear -o filter.json");
        desk.out("report top.json b.json -o merged.json");
        desk.out("report top.json -o again.json");
        assert!(desk.error("report a.json --since top.json").contains("was cut by --top"));
        desk.out("report top.json --since a.json -o since.json");
        for cut in ["top", "filter", "merged", "again", "since"] {
            let error = desk.error(&format!("diff --old c.json --new {cut}.json"));
            assert!(
                error.contains(&format!("{cut}.json: it was cut by --top or --filter")),
                "{error}"
            );
        }
        assert!(desk.out("diff a.json top.json").contains("warning: a run was cut by --top"));
        assert!(!desk.out("report a.json --top 3 --format json").contains("is_cut"));
    });
}

#[test]
fn runs_that_cannot_be_judged_are_refused_and_doubtful_ones_are_flagged() {
    isolated(|| {
        let old = steps(&[100, 101, 102]);
        let twice = [old[0].clone(), old[0].clone()];
        says(&gate(&twice, &old, ""), 2, "old-2.json: it is the same run as old-1.json");
        let later = change(twice[..1].into(), |json| json["elapsed_ns"] = 200_000_000.into());
        says(&gate(&[&twice[..1], &later].concat(), &old, ""), 2, "it is the same run as");
        says(&gate(&old, &old, ""), 0, "warning: new-1.json is among the old runs too");
        let newer = change(old.clone(), |json| json["health"]["lanes_lost"] = 1.into());
        says(&gate(&old, &newer, ""), 0, "warning: new-1.json: a later release of tracing-gpu");
        says(
            &gate(&old, &runs(|_, _| {}), ""),
            2,
            "new-1.json: it has no spans, metrics or timers",
        );
        says(&gate(&old, &runs(|_, _| span("other", 100)), ""), 2, "no span has the same target");
        let job: Vec<String> = ranks(&[100, 101]).iter().map(Snapshot::to_json).collect();
        says(&gate(&job, &job[..1], ""), 0, "the old files are of different ranks");

        let at = |start: u64, runs| change(runs, |json| json["start_unix_ns"] = start.into());
        let (old, new) = (at(1, nested(100, 1, 100)), at(2, nested(200, 1, 200)));
        says(&gate(&old, &new, ""), 1, "everything is slower, as it would be on a slower machine");
    });
}

#[test]
fn the_two_forms_do_not_mix_and_give_the_same_result() {
    isolated(|| {
        let (desk, runs) = (Desk::new(), steps(&[100, 200]));
        desk.put("a", &runs[0]).put("b", &runs[1]);
        for bad in ["", " a", " --old a", " --new a", " a --new b", " a b --old a --new b"] {
            assert!(desk.error(&format!("diff{bad}")).contains("Usage:"), "{bad}");
        }
        assert!(desk.error("diff --old - --new -").contains("`-` is given more than once"));
        let [short, long] = ["diff a b", "diff --old a --new b"].map(|form| desk.run(form));
        says(&short, 1, "regression: 1 slower, in 1 old and 1 new run");
        assert_eq!((long.status, long.out), (short.status, short.out));
    });
}
