//! The gate's rates on simulated runs. `docs/gate.md` has some rows of the table that these tests print.

use super::simulation::{CULPRITS, Clock, Regression, World};
use super::{gate, verdict};

const QUIET: World = World {
    runs: [3, 3],
    steps: 200,
    other_spans: 6,
    clock: Clock::Host,
    call_spread: 0.05,
    run_spread: 0.01,
    load: 0.02,
    slow_run: 1.0,
    absence: 0.0,
};
const BUSY: World = World { run_spread: 0.02, load: 1.0, ..QUIET };
const SLOWER: Regression = Regression::EveryCall(1.15);
/// This adds 38% to the mean, and nothing to 98% of the calls.
const TAIL: Regression = Regression::Tail(20.0);

/// In percent of the trials.
#[derive(Debug)]
struct Rates {
    false_alarms: u64,
    /// The gate failed, and called both culprits slower.
    found: u64,
    /// It called a culprit unchanged or faster.
    denied: u64,
    /// The gate passed, and called both culprits inconclusive.
    undecided: u64,
}

/// `GATE_TRIALS` gives more trials, for finer rates.
fn rates(case: &str, world: World, regression: Regression, options: &str) -> Rates {
    let trials = std::env::var("GATE_TRIALS").map_or(40, |trials| trials.parse().unwrap());
    let judge = |seed: u64, regression: Regression| {
        let [old, new] = world.simulate(seed, regression);
        let outcome = gate(&old, &new, &format!(" --all{options}"));
        assert!(outcome.status < 2, "{}", outcome.errors);
        outcome
    };
    let [mut false_alarms, mut failed, mut found, mut denied, mut undecided] = [0; 5];
    for trial in 0..trials {
        false_alarms += u64::from(judge(2 * trial, Regression::None).status == 1);
        let outcome = judge(2 * trial + 1, regression);
        let verdicts = CULPRITS.map(|name| verdict(&outcome, name).unwrap_or("left out"));
        failed += u64::from(outcome.status == 1);
        found += u64::from(outcome.status == 1 && verdicts == ["slower"; 2]);
        denied += u64::from(verdicts.iter().any(|word| ["unchanged", "faster"].contains(word)));
        undecided += u64::from(outcome.status == 0 && verdicts == ["inconclusive"; 2]);
    }
    let shown = [false_alarms, failed, found, denied]
        .map(|count| format!("{:.1}%", count as f64 * 100.0 / trials as f64));
    println!("| {case} | {} |", shown.join(" | "));
    let [false_alarms, found, denied, undecided] =
        [false_alarms, found, denied, undecided].map(|n| n * 100 / trials);
    Rates { false_alarms, found, denied, undecided }
}

/// Checks that there are at most 5% false alarms, and that at least `least_found` percent are found.
/// That floor is the documented rate, less what chance can take from so few trials.
#[track_caller]
fn check(case: &str, world: World, regression: Regression, least_found: u64) {
    let rates = rates(case, world, regression, "");
    assert!(rates.false_alarms <= 5, "{case}: {}% false alarms", rates.false_alarms);
    assert!(rates.found >= least_found, "{case}: {}% found", rates.found);
    assert!(rates.denied <= 10, "{case}: {}% denied", rates.denied);
}

#[test]
fn on_a_quiet_and_on_a_busy_machine() {
    check("Quiet", QUIET, SLOWER, 95);
    check("Busy", BUSY, SLOWER, 90);
}

#[test]
fn where_the_whole_machine_is_slower_for_one_run() {
    check("Quiet, and one run 40% slower", World { slow_run: 1.4, ..QUIET }, SLOWER, 90);
    check("Busy, and one run 40% slower", World { slow_run: 1.4, ..BUSY }, SLOWER, 80);
}

#[test]
fn where_the_machines_speed_varies_by_as_much_as_the_limit() {
    let unsteady = World { run_spread: 0.1, ..BUSY };
    // Three runs cannot find so small a regression here, and the gate must say that it cannot.
    let small = rates("Busy, speed varies by 10%", unsteady, SLOWER, "");
    assert!(small.false_alarms <= 5 && small.denied <= 10 && small.undecided >= 75, "{small:?}");
    check(
        "Busy, speed varies by 10%, spans twice as slow",
        unsteady,
        Regression::EveryCall(2.0),
        80,
    );
}

#[test]
fn where_only_the_tail_is_slower() {
    check("Quiet, tail alone", World { steps: 1000, other_spans: 2, ..QUIET }, TAIL, 80);
    let rates = rates("Busy, tail alone", World { steps: 1000, other_spans: 2, ..BUSY }, TAIL, "");
    assert!(rates.false_alarms <= 5 && rates.denied <= 30);
}

#[test]
fn with_few_calls_and_with_calls_that_are_all_alike_or_all_unlike() {
    check("Busy, 10 calls", World { steps: 10, ..BUSY }, SLOWER, 70);
    check("Busy, calls within 0.5%", World { call_spread: 0.005, ..BUSY }, SLOWER, 90);
    check("Busy, calls vary by 50%", World { call_spread: 0.5, ..BUSY }, SLOWER, 10);
}

#[test]
fn among_hundreds_of_spans() {
    let world = World { other_spans: 300, steps: 50, ..BUSY };
    let rates = rates("Busy, 300 spans of 50 calls", world, SLOWER, " --min-share 0%");
    assert!(rates.false_alarms <= 5 && rates.found >= 90 && rates.denied <= 10);
}

#[test]
fn in_latency_and_in_gpu_time() {
    check("Busy, async", World { clock: Clock::Latency, ..BUSY }, SLOWER, 85);
    check("Busy, GPU", World { clock: Clock::Gpu, ..BUSY }, SLOWER, 80);
}

#[test]
fn where_spans_are_missing_from_some_runs() {
    check("Busy, spans missing", World { absence: 0.3, ..BUSY }, SLOWER, 85);
}

#[test]
fn with_other_numbers_of_runs() {
    check("Busy, 5 runs a side", World { runs: [5, 5], ..BUSY }, SLOWER, 90);
    check("Busy, 2 runs a side", World { runs: [2, 2], ..BUSY }, SLOWER, 45);
    check("Busy, 5 old runs and 1 new", World { runs: [5, 1], ..BUSY }, SLOWER, 80);
}

#[test]
fn with_one_run_a_side() {
    let (one, doubled) = (World { runs: [1, 1], ..BUSY }, Regression::EveryCall(2.0));
    let between = rates("Busy, 1 run a side", one, SLOWER, "");
    assert!(between.false_alarms <= 3 && between.found == 0 && between.denied <= 3);
    check(
        "Quiet, 1 run a side, spans twice as slow",
        World { runs: [1, 1], ..QUIET },
        doubled,
        100,
    );
    check("Busy, 1 run a side, spans twice as slow", one, doubled, 90);
    check("The same, async", World { clock: Clock::Latency, ..one }, doubled, 90);
    check("The same, 10 calls", World { steps: 10, ..one }, doubled, 70);
    check("The same, speed varies by 10%", World { run_spread: 0.1, ..one }, doubled, 70);
}
