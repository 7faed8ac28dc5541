//! What a budget of 1% really costs a thread that has many series of roots, and what it reports.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;
use tracing::info_span;
use tracing_subscriber::prelude::*;

use super::{Fallible, collected, median};

const ROUNDS: usize = 3;
/// A round is long, since the round without the stream pays off the budget's debts.
const ROOTS: usize = 100_000;
const WORK: Duration = Duration::from_micros(20);

struct Round {
    slowdown: f64,
    reported_share: f64,
}

/// Enters a root of each series in turn, and returns the seconds that it took.
fn jobs(series: usize) -> f64 {
    let began = Instant::now();
    for shard in (0..series).cycle().take(ROOTS) {
        let _entered = info_span!("job", shard).entered();
        let start = Instant::now();
        while start.elapsed() < WORK {}
    }
    began.elapsed().as_secs_f64()
}

fn rounds(series: usize, stream: &Arc<CudaStream>) -> Fallible<Vec<Round>> {
    let builder = tracing_gpu::builder().gpu_budget(0.01).label("shard").max_series(series);
    let (layer, profiler) = builder.build()?;
    let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let cost_ns = || -> Fallible<f64> {
        let snapshot = serde_json::to_value(collected(&profiler)?)?;
        Ok(snapshot["gpu_cost"]["cost_ns"].as_f64().unwrap_or(0.0))
    };
    let round = |_| {
        let (before_ns, detached) = (cost_ns()?, jobs(series));
        profiler.attach(stream)?;
        let attached = jobs(series);
        profiler.detach();
        let reported_share = (cost_ns()? - before_ns) / 1e9 / attached;
        Ok(Round { slowdown: attached / detached, reported_share })
    };
    (0..ROUNDS).map(round).collect()
}

pub fn run(stream: &Arc<CudaStream>) -> Fallible {
    println!("\n| Series of roots under a budget of 1% | Ratio to no stream | Reported cost |");
    println!("|---|---|---|");
    for series in [1, 1000, 10_000] {
        let rounds = rounds(series, stream)?;
        let slowdown = median(&rounds, |round| round.slowdown);
        let percent = 100.0 * median(&rounds, |round| round.reported_share);
        println!("| {series} | {slowdown:.3} | {percent:.2}% |");
    }
    Ok(())
}
