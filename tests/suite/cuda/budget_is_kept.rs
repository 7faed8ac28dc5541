//! The budget and its estimates. A record costs 2.5 µs of the driver's clock, and nothing else of
//! ours costs any, so the share that timing takes is exact.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::Duration;

use tracing::{Span, info_span};

use super::*;

thread_local! {
    static WORKED_NS: Cell<u64> = const { Cell::new(0) };
}

fn work(us: u64) {
    WORKED_NS.set(WORKED_NS.get() + us * 1000);
    test_advance(us * 1000);
}

/// An entry with this many inside it, each of which runs `leaf`.
fn root(span: Span, leaves: u64, leaf: impl Fn()) {
    span.in_scope(|| (0..leaves).for_each(|_| info_span!("leaf").in_scope(&leaf)));
}

/// 4 ms of work in 41 entries, which take 205 µs to time.
fn step() {
    root(info_span!("step"), 40, || work(100));
}

fn steps(count: u64) {
    (0..count).for_each(|_| step());
}

/// The percentage of the time in `load` that was not its own work.
fn cost_of(load: impl FnOnce()) -> f64 {
    let (start, worked) = (test_now(), WORKED_NS.get());
    load();
    100.0 * (1.0 - (WORKED_NS.get() - worked) as f64 / (test_now() - start) as f64)
}

#[track_caller]
fn assert_within(value: f64, range: RangeInclusive<f64>) {
    assert!(range.contains(&value), "{value} is not within {range:?}");
}

#[track_caller]
fn assert_near(estimate: Option<Duration>, truth: Duration, percent: f64) {
    let error = 100.0 * (estimate.expect("an estimate").div_duration_f64(truth) - 1.0);
    assert!(error.abs() <= percent, "{estimate:?} is {error:.1}% from {truth:?}");
}

/// Seconds of the driver's clock can pass before the collector wakes once. So the entries that wait
/// for it have no limit here, or some would be dropped and cost nothing.
fn with_costs(configure: impl FnOnce(Builder) -> Builder, body: impl FnOnce(&Rig)) {
    strictly(
        |builder| configure(builder.max_gpu_pending(usize::MAX)),
        |rig| {
            test_set_record_cost(2500);
            body(rig);
            assert_eq!(rig.profiler.snapshot().health().gpu_dropped, 0);
        },
    );
}

fn at_one_percent(body: impl FnOnce(&Rig)) {
    with_costs(|builder| builder.gpu_budget(0.01), body);
}

/// The entries of a span that were timed, and all of them.
fn timed(snapshot: &Snapshot, name: &str) -> (u64, u64) {
    let series = snapshot.find(name, &[]).unwrap();
    (series.gpu_entries(), series.entries())
}

fn estimate(snapshot: &Snapshot, name: &str) -> Option<Duration> {
    snapshot.find(name, &[]).unwrap().estimated_gpu_time()
}

#[test]
fn a_pass_that_the_host_limits_is_timed_whole_and_estimated_as_it_runs_untimed() {
    at_one_percent(|Rig { profiler, .. }| {
        let forward = || root(info_span!("forward"), 420, || work(10));
        let cost = cost_of(|| (0..500).for_each(|_| forward()));
        assert_within(cost, 0.9..=1.25);

        let snapshot = settle(profiler);
        let (passes, _) = timed(&snapshot, "forward");
        assert_eq!(timed(&snapshot, "leaf"), (420 * passes, 420 * 500));
        let forward = snapshot.find("forward", &[]).unwrap();
        // The stream waits while we record, so each timed pass takes half as long again.
        assert_near(forward.gpu_time(), Duration::from_nanos(passes * 6_302_500), 0.01);
        assert_near(forward.estimated_gpu_time(), forward.host_time(), 0.5);
        let leaf = snapshot.find("leaf", &[]).unwrap();
        assert_near(leaf.estimated_gpu_time(), ms(2100), 1.0);
        assert_near(leaf.estimated_gpu_self_time(), ms(2100), 1.0);
        assert_eq!(snapshot.tree()[1].estimated_gpu_time(), leaf.estimated_gpu_time());
    });
}

#[test]
fn a_pass_that_the_gpu_limits_is_estimated_at_the_length_of_its_kernels() {
    at_one_percent(|Rig { profiler, stream, .. }| {
        for _ in 0..300 {
            root(info_span!("forward"), 100, || {
                assert_eq!(test_launch(stream.cu_stream().cast(), 30_000), 0);
            });
            work(3100);
        }
        let snapshot = settle(profiler);
        assert!(timed(&snapshot, "forward").0 < 30);
        assert_near(estimate(&snapshot, "leaf"), ms(900), 0.5);
        assert_near(estimate(&snapshot, "forward"), ms(900), 0.5);
    });
}

#[test]
fn the_cost_is_measured_and_followed_as_it_changes() {
    at_one_percent(|_| {
        steps(500);
        for record_ns in [25_000, 1_000, 2_500] {
            test_set_record_cost(record_ns);
            steps(500);
            assert_within(cost_of(|| steps(1000)), 0.85..=1.1);
        }
        test_set_record_cost(100);
        steps(100);
        assert_within(cost_of(|| steps(100)), 0.204..=0.205);
    });
}

#[test]
fn an_idle_hour_saves_up_no_more_than_the_overdraft() {
    at_one_percent(|Rig { profiler, .. }| {
        for _ in 0..2 {
            let before = settle(profiler);
            pass(3_600_000);
            // The overdraft is 2.5 ms, or a quarter of a second's budget.
            assert_within(cost_of(|| steps(250)), 1.0..=1.3);
            let burst = settle(profiler).since(&before).unwrap();
            assert_near(estimate(&burst, "step"), ms(1000), 2.0);
        }
    });
}

#[test]
fn a_span_is_timed_every_time_again_once_it_is_rare() {
    at_one_percent(|Rig { profiler, .. }| {
        (0..20_000).for_each(|_| info_span!("poll").in_scope(|| work(1)));
        let busy = settle(profiler);
        assert!(timed(&busy, "poll").0 < 1000);
        (0..20).for_each(|_| info_span!("poll").in_scope(|| work(10_000)));
        let quiet = settle(profiler).since(&busy).unwrap();
        assert_eq!((timed(&quiet, "poll"), estimate(&quiet, "poll")), ((20, 20), None));
    });
}

#[test]
fn busy_spans_share_the_budget_and_leave_room_for_rare_ones() {
    at_one_percent(|Rig { profiler, .. }| {
        let cost = cost_of(|| {
            for _ in 0..10 {
                for _ in 0..100 {
                    step();
                    (0..10).for_each(|_| info_span!("poll").in_scope(|| work(100)));
                    root(info_span!("small"), 9, || work(10));
                }
                root(info_span!("save"), 99, || work(10));
                (0..3).for_each(|_| info_span!("log").in_scope(|| work(1)));
            }
        });
        assert_within(cost, 0.9..=1.1);
        let snapshot = settle(profiler);
        assert_eq!([timed(&snapshot, "save"), timed(&snapshot, "log")], [(10, 10), (30, 30)]);
        let spent_ms = [("step", 0.205), ("poll", 0.005), ("small", 0.05)]
            .map(|(name, price_ms)| timed(&snapshot, name).0 as f64 * price_ms);
        spent_ms.into_iter().for_each(|ms| assert_within(ms, 12.0..=20.0));
    });
}

#[test]
fn many_series_stay_within_one_budget() {
    with_costs(
        |builder| builder.gpu_budget(0.01).label("shard"),
        |_| {
            let rounds = |count: usize| {
                for shard in (0..50).cycle().take(50 * count) {
                    root(info_span!("job", shard), 9, || work(20));
                }
            };
            rounds(100);
            assert_within(cost_of(|| rounds(300)), 0.8..=1.1);
        },
    );
}

/// A root of each of `series` series in turn, with 200 µs of work that takes 10 µs to time.
fn jobs(series: usize, count: usize) {
    for shard in (0..series).cycle().take(count) {
        root(info_span!("job", shard), 1, || work(200));
    }
}

fn with_many_series(body: impl FnOnce(&Rig)) {
    with_costs(|builder| builder.gpu_budget(0.01).label("shard").max_series(30_000), body);
}

#[test]
fn ten_thousand_series_stay_within_it_from_their_first_roots_on() {
    with_many_series(|Rig { profiler, .. }| {
        let mut costs = Vec::new();
        for _ in 0..4 {
            costs.push(cost_of(|| jobs(10_000, 10_000)));
            assert_within(costs.iter().sum::<f64>() / costs.len() as f64, 0.8..=1.25);
        }
        let cost = cost_of(|| jobs(10_000, 80_000));
        assert_within(cost, 0.8..=1.1);

        let snapshot = settle(profiler);
        let jobs = snapshot.spans().iter().filter(|series| series.name() == "job");
        let total = jobs.map(|job| job.estimated_gpu_time().or(job.gpu_time())).sum();
        assert_near(total, ms(120_000 / 5), 2.0);
    });
}

/// The sum of a span's estimates over all its series, or of what was measured where there is none.
fn whole(snapshot: &Snapshot, name: &str) -> [Option<Duration>; 2] {
    let rows = || snapshot.spans().iter().filter(|series| series.name() == name);
    assert!(rows().any(|row| row.gpu_entries() > 0), "{name} was never timed");
    let total = rows().filter_map(|row| row.estimated_gpu_time().or(row.gpu_time()));
    let own = rows().filter_map(|row| row.estimated_gpu_self_time().or(row.gpu_self_time()));
    [Some(total.sum()), Some(own.sum())]
}

#[test]
fn series_that_wait_for_their_turn_are_estimated_from_the_others_of_their_span() {
    with_many_series(|Rig { profiler, .. }| {
        root(info_span!("job", shard = "warm-up"), 1, || work(1_000_000));
        jobs(9_999, 9_999);
        let snapshot = settle(profiler);
        let [job, job_self] = whole(&snapshot, "job");
        assert_near(job, ms(3000), 1.0);
        assert!(job_self < Some(ms(20)), "{job_self:?}");
        assert_near(whole(&snapshot, "leaf")[1], ms(3000), 1.0);
        let nodes = snapshot.tree().iter().filter(|node| node.name() == "leaf");
        let in_tree = nodes.map(|node| node.estimated_gpu_time().or(node.gpu_time())).sum();
        assert_near(in_tree, ms(3000), 1.0);
        assert!(!snapshot.to_string().contains("times lack"));
    });
}

#[test]
fn their_estimates_are_no_part_of_the_self_time_of_a_wrapper() {
    with_many_series(|Rig { profiler, .. }| {
        info_span!("main").in_scope(|| jobs(5000, 5000));
        let snapshot = settle(profiler);
        assert_near(whole(&snapshot, "leaf")[1], ms(1000), 1.0);
        assert!(whole(&snapshot, "main")[1] < Some(ms(20)), "{:?}", whole(&snapshot, "main"));
    });
}

#[test]
fn thousands_of_series_save_up_nothing_in_a_pause() {
    with_many_series(|_| {
        for _ in 0..4 {
            // A burst takes a second, and the overdraft adds a quarter of a second's budget.
            assert_within(cost_of(|| jobs(5000, 5000)), 1.0..=1.45);
            pass(3_600_000);
        }
    });
}

#[test]
fn a_new_span_is_timed_at_once_though_many_series_wait() {
    with_many_series(|Rig { profiler, .. }| {
        jobs(1000, 2000);
        info_span!("serve").in_scope(|| steps(100));
        assert_eq!(timed(&settle(profiler), "serve"), (1, 1));
    });
}

#[test]
fn the_time_that_planning_takes_is_reported_and_paid_for() {
    thread_local!(static READING_NS: Cell<u64> = const { Cell::new(0) });
    // Each reading of this clock takes time, which stands for our own work between two readings.
    let slow_clock = || (test_advance(READING_NS.get()), test_now()).1;
    with_costs(
        |builder| builder.gpu_budget(0.01).clock(slow_clock),
        |Rig { profiler, .. }| {
            let polls = || {
                (0..20_000).for_each(|_| info_span!("poll").in_scope(|| work(20)));
                pass(1);
                eventually(|| profiler.snapshot().health().gpu_pending == 0);
                profiler.snapshot()
            };
            READING_NS.set(1000);
            let earlier = polls();
            let interval = polls().since(&earlier).unwrap();
            let cost = &crate::snapshots::value(&interval)["gpu_cost"];
            let [cost_ns, thread_ns] =
                ["cost_ns", "thread_ns"].map(|key| cost[key].as_f64().unwrap());
            // Two records, three readings around them, and one after planning each run.
            assert_within(cost_ns / timed(&interval, "poll").0 as f64, 8800.0..=9200.0);
            assert_within(100.0 * cost_ns / thread_ns, 0.95..=1.05);
        },
    );
}

#[test]
fn spans_that_wrap_the_program_are_timed_and_defeat_nothing() {
    at_one_percent(|Rig { profiler, .. }| {
        let main = info_span!("main").entered();
        let epoch = || info_span!("epoch").in_scope(|| steps(500));
        // It takes 2,048 timed entries to find out that `main` is a wrapper, and so for `epoch`.
        assert_within(cost_of(|| (0..4).for_each(|_| epoch())), 0.9..=1.1);
        assert_near(estimate(&settle(profiler), "leaf"), ms(8000), 1.0);
        drop(main);

        let snapshot = settle(profiler);
        assert_eq!([timed(&snapshot, "main"), timed(&snapshot, "epoch")], [(1, 1), (4, 4)]);
        let epoch = snapshot.find("epoch", &[]).unwrap();
        assert_eq!(epoch.estimated_gpu_time(), epoch.gpu_time());
        // Its measured self time has the steps that were left out, and the estimate has not.
        assert!(epoch.gpu_self_time() > Some(ms(5000)));
        assert!(epoch.estimated_gpu_self_time().unwrap() < ms(40), "{snapshot}");
        let report = snapshot.to_string();
        assert!(!report.contains("\nmain: ") && !report.contains("\nepoch: "), "{report}");
        assert!(report.contains("\nstep: the host limits it"), "{report}");
    });
}

#[test]
fn a_span_that_was_once_a_wrapper_is_timed_whole_when_it_is_small_again() {
    at_one_percent(|Rig { profiler, .. }| {
        root(info_span!("step"), 5000, || work(100));
        steps(300);
        let before = settle(profiler);
        steps(300);
        let later = settle(profiler).since(&before).unwrap();
        let (steps, _) = timed(&later, "step");
        assert!(steps < 100 && timed(&later, "leaf").0 == 40 * steps, "{later}");
    });
}

#[test]
fn dear_roots_are_sampled_as_often_as_cheap_ones() {
    at_one_percent(|Rig { profiler, .. }| {
        let cost = cost_of(|| {
            for turn in 0..20_000 {
                let (leaves, us) = if turn % 4 == 0 { (16, 50) } else { (1, 20) };
                root(info_span!("step"), leaves, || work(us));
            }
        });
        assert_within(cost, 0.9..=1.15);
        // About 1,500 are timed, which leaves an error of 5% to chance.
        assert_near(estimate(&settle(profiler), "leaf"), ms(5000 * 800 / 1000 + 300), 10.0);
    });
}

#[test]
fn each_stretch_counts_at_the_rate_at_which_it_was_sampled() {
    at_one_percent(|Rig { profiler, .. }| {
        // The slow ones are a hundredth of the entries, and nearly a fifth of the timed ones.
        (0..20_000).for_each(|_| info_span!("step").in_scope(|| work(10)));
        settle(profiler);
        (0..200).for_each(|_| info_span!("step").in_scope(|| work(1000)));
        assert_near(estimate(&settle(profiler), "step"), ms(400), 2.0);
    });
}

#[test]
fn bursts_that_end_in_the_middle_of_a_run_add_up() {
    at_one_percent(|Rig { profiler, .. }| {
        for _ in 0..20 {
            (0..12).for_each(|_| root(info_span!("forward"), 420, || work(10)));
            settle(profiler);
        }
        assert_near(estimate(&settle(profiler), "leaf"), ms(20 * 12 * 42 / 10), 5.0);
    });
}

#[test]
fn entries_that_could_not_be_timed_are_in_no_estimate() {
    with_costs(
        |builder| builder.gpu_budget(0.01).gpu_filter("info"),
        |Rig { profiler, .. }| {
            let _main = tracing::debug_span!("main").entered();
            info_span!("on_cpu", gpu.timing = false).in_scope(|| steps(100));
            crate::support::elsewhere(|| steps(100));
            steps(250);
            let snapshot = settle(profiler);
            assert_eq!(timed(&snapshot, "main").0, 0);
            assert_near(estimate(&snapshot, "leaf"), ms(1000), 1.0);
        },
    );
}

#[test]
fn the_lower_of_the_budget_and_the_fixed_rate_holds() {
    with_costs(
        |builder| builder.gpu_budget(0.01).gpu_sample_every(20),
        |Rig { profiler, .. }| {
            steps(1001);
            let cheap = settle(profiler);
            assert_eq!(timed(&cheap, "step"), (51, 1001));
            assert_near(estimate(&cheap, "leaf"), ms(4004), 1.0);
            test_set_record_cost(25_000);
            steps(200);
            assert_within(cost_of(|| steps(1000)), 0.85..=1.15);
        },
    );
}

#[test]
fn a_fixed_rate_has_estimates_too() {
    with_costs(
        |builder| builder.gpu_sample_every(10),
        |Rig { profiler, .. }| {
            root(info_span!("step"), 40, || work(1000));
            steps(94);
            assert_near(estimate(&settle(profiler), "leaf"), ms(40 + 94 * 4), 1.0);
        },
    );
}

#[test]
fn a_thread_for_each_job_keeps_to_the_budget() {
    at_one_percent(|Rig { profiler, stream, .. }| {
        profiler.name_stream("jobs", stream).unwrap();
        for _ in 0..300 {
            crate::support::elsewhere(|| {
                test_set_record_cost(2500);
                root(info_span!("job", gpu.stream = "jobs"), 40, || work(100));
            });
        }
        let snapshot = settle(profiler);
        assert_within(timed(&snapshot, "job").0 as f64, 55.0..=75.0);
        assert_near(estimate(&snapshot, "leaf"), ms(1200), 1.0);
    });
}

#[test]
fn estimates_survive_json_merge_since_and_clear() {
    at_one_percent(|Rig { profiler, .. }| {
        (0..300).for_each(|_| info_span!("start").in_scope(step));
        steps(500);
        let first = settle(profiler);
        steps(253);
        let all = settle(profiler);
        assert_eq!(Snapshot::from_json(&all.to_json()).unwrap(), all);

        let interval = all.since(&first).unwrap();
        assert_near(estimate(&interval, "leaf"), ms(1012), 1.0);
        assert!(interval.find("start", &[]).is_none() && interval.tree().len() == 2);
        let json = |snapshot: &Snapshot| -> serde_json::Value {
            serde_json::from_str(&snapshot.to_json()).unwrap()
        };
        let cost_ns = |snapshot| json(snapshot)["gpu_cost"]["cost_ns"].as_u64().unwrap();
        assert_eq!(cost_ns(&interval), timed(&interval, "step").0 * 205_000);

        // A rank that timed all its entries has no estimates, and counts as it was measured.
        let other = r#"{"version": 1, "gpu_cost": {"cost_ns": 5, "thread_ns": 10}, "spans": [
            {"name": "leaf", "target": "TARGET", "entries": 1, "host_ns": 1,
             "gpu_entries": 1, "gpu_ns": 7000000}]}"#;
        let other = Snapshot::from_json(&other.replace("TARGET", module_path!())).unwrap();
        assert!(!other.to_json().contains("gpu_estimated"));
        let merged = Snapshot::merge([&all, &other]).unwrap();
        assert_eq!(estimate(&merged, "leaf"), estimate(&all, "leaf").map(|all| all + ms(7)));
        assert_eq!(cost_ns(&merged), cost_ns(&all) + 5);
        assert_eq!(json(&all)["gpu_cost"]["budget"], 0.01);
        assert!(json(&merged)["gpu_cost"]["budget"].is_null());

        profiler.clear();
        steps(100);
        assert_near(estimate(&settle(profiler), "leaf"), ms(400), 1.0);
    });
}

#[test]
fn the_report_explains_a_cost_that_is_over_the_budget() {
    let report = |cost_ns: u64| {
        let cost = serde_json::json!({"budget": 0.01, "cost_ns": cost_ns, "thread_ns": 1_000_000});
        crate::snapshots::fixture_of(0, |json| json["gpu_cost"] = cost).to_string()
    };
    assert!(report(13_000).contains("under a budget of 1%; a budget is met on average"));
    assert!(report(9_000).contains("under a budget of 1%\n"));
}

#[test]
fn the_report_marks_estimates_beside_the_measured_sums() {
    at_one_percent(|Rig { profiler, .. }| {
        steps(500);
        let report = settle(profiler).to_string();
        let words = |start: &str| -> Vec<String> {
            let lines = report.lines().filter(|line| line.starts_with(start));
            lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
        };
        assert!(words("call tree")[0].contains("gpu gpu self est. gpu"), "{report}");
        assert!(words("└─ leaf")[0].contains(" ms ~2.01 s"), "{report}");
        assert!(
            words("span on the GPU")[0].contains("total self est. total est. self"),
            "{report}"
        );
        assert!(words("leaf")[1].contains(" ms ~2.01 s ~2.01 s"), "{report}");
        for text in ["not scaled up", "~ An estimate", "under a budget of 1%"] {
            assert!(report.contains(text), "{report}");
        }
        assert!(!report.contains("warning"), "{report}");
    });
}

#[test]
#[cfg(feature = "cli")]
fn a_flame_graph_keeps_a_rare_span_and_a_busy_one_in_proportion() {
    at_one_percent(|Rig { profiler, .. }| {
        info_span!("load").in_scope(|| work(1_000_000));
        steps(500);
        let desk = crate::cli::Desk::new();
        let stacks =
            desk.put("run.json", settle(profiler).to_json()).out("report run.json -f folded --gpu");
        let seconds = |stack: &str| {
            let ns = stacks.lines().find_map(|line| line.strip_prefix(stack)).unwrap();
            ns.parse::<f64>().unwrap() / 1e9
        };
        assert_within(seconds("load "), 0.99..=1.01);
        assert_within(seconds("step;leaf "), 1.95..=2.05);
    });
}

#[test]
fn with_no_budget_the_report_warns_of_a_cost_over_five_percent() {
    with_costs(
        |builder| builder,
        |Rig { profiler, .. }| {
            steps(50);
            let cheap = settle(profiler);
            let report = cheap.to_string();
            assert!(!report.contains("warning") && !report.contains('~'), "{report}");

            // An idle hour does not hide it.
            pass(3_600_000);
            test_set_record_cost(25_000);
            steps(100);
            let report = settle(profiler).since(&cheap).unwrap().to_string();
            let warning = "warning: timing on the GPU cost 205 ms, or 12.8% of";
            assert!(report.contains(warning), "{report}");
            assert!(report.contains("TRACING_GPU_CUDA_BUDGET=1%"), "{report}");
        },
    );
}

#[test]
fn the_variable_is_a_percentage_and_a_bad_budget_is_named() {
    let child = Child::new(|| match tracing_gpu::Builder::from_env() {
        Ok(builder) => run_strictly(
            |_| builder.clock(test_now).report_stderr(false),
            |_| {
                test_set_record_cost(2500);
                steps(200);
                eprint!("{:.1}", cost_of(|| steps(500)));
            },
        ),
        Err(error) => eprint!("{error}"),
    });
    let folder = tempfile::tempdir().unwrap();
    build_driver(&[], folder.path());
    let driver = ("LD_LIBRARY_PATH", folder.path().to_str().unwrap());
    let run = |value| child.run(&[("TRACING_GPU_CUDA_BUDGET", value), driver]);
    assert_eq!(run("0.5%"), "0.5");
    for value in ["1", "0%", "-1%", "101%", "NaN%", "%", "low"] {
        let error = run(value);
        assert!(error.starts_with("TRACING_GPU_CUDA_BUDGET: expected a percentage"), "{error}");
    }
    for share in [0.0, -0.01, 2.0, f64::NAN] {
        let error = tracing_gpu::builder().gpu_budget(share).build().unwrap_err();
        assert!(error.to_string().starts_with("gpu_budget: "));
    }
}
