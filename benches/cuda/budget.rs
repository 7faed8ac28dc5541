//! How much a budget of 1% slows a decode pass that the host limits, and how good its estimates are.
//!
//! The pass has the shape of candle's Llama: 421 entries in 4 ms. Rounds with and without the stream
//! take turns. They are long, since the time between them pays off the budget's debts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;
use tracing::{Span, info_span};
use tracing_gpu::{Builder, Profiler, Snapshot};
use tracing_subscriber::prelude::*;

use super::{Fallible, collected, median};

const BUDGET: f64 = 0.01;
const ROUNDS: usize = 5;
/// With the spans' own cost, 330 of these make 4 ms.
const LAUNCH: Duration = Duration::from_nanos(11_700);

fn launch(span: Span) {
    let _entered = span.enter();
    let start = Instant::now();
    while start.elapsed() < LAUNCH {}
}

fn forward() {
    let linear = |times| (0..times).for_each(|_| launch(info_span!("linear")));
    let _forward = info_span!("forward").entered();
    for _ in 0..30 {
        let _block = info_span!("block").entered();
        (0..2).for_each(|_| launch(info_span!("norm")));
        info_span!("attn").in_scope(|| {
            linear(4);
            (0..2).for_each(|_| launch(info_span!("rotate")));
        });
        info_span!("mlp").in_scope(|| linear(3));
    }
}

/// Seconds for one pass.
struct Round {
    detached: f64,
    attached: f64,
}

/// Runs the rounds under a profiler of their own, and returns the totals of each attached one.
fn rounds(
    builder: Builder,
    stream: &Arc<CudaStream>,
    passes: u32,
) -> Fallible<(Vec<Round>, Vec<Snapshot>)> {
    let (layer, profiler) = builder.build()?;
    let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let time = |profiler: &Profiler| {
        profiler.clear();
        let start = Instant::now();
        (0..passes).for_each(|_| forward());
        start.elapsed().as_secs_f64() / f64::from(passes)
    };
    let round = |_| {
        let detached = time(&profiler);
        profiler.attach(stream)?;
        let attached = time(&profiler);
        profiler.detach();
        Ok((Round { detached, attached }, collected(&profiler)?))
    };
    (0..ROUNDS).map(round).collect()
}

/// The estimate for a span as a ratio to the truth. The pass queues no work, so the stream keeps
/// up with the host, and an entry's time on it is its host time.
fn ratio_to_truth(snapshots: &[Snapshot], name: &str) -> Fallible<f64> {
    let ratio = |snapshot: &Snapshot| {
        let series = snapshot.find(name, &[]).filter(|_| snapshot.health().is_clean());
        let ratio = series.and_then(|series| {
            Some(series.estimated_gpu_time()?.div_duration_f64(series.host_time()))
        });
        ratio.ok_or_else(|| format!("{name} should have an estimate:\n{snapshot}"))
    };
    let ratios = snapshots.iter().map(ratio).collect::<Result<Vec<f64>, _>>()?;
    Ok(median(&ratios, |&ratio| ratio))
}

pub fn run(stream: &Arc<CudaStream>) -> Fallible {
    let (unlimited, _) = rounds(tracing_gpu::builder(), stream, 20)?;
    let (limited, snapshots) = rounds(tracing_gpu::builder().gpu_budget(BUDGET), stream, 500)?;
    let slowdown = |rounds: &[Round]| median(rounds, |round| round.attached / round.detached);

    println!("\n| A pass of 421 entries | Per pass | Ratio to no stream |\n|---|---|---|");
    let detached_ms = median(&limited, |round| round.detached) * 1e3;
    println!("| with no stream attached | {detached_ms:.2} ms | |");
    for (title, rounds) in [("with no budget", &unlimited), ("under a budget of 1%", &limited)] {
        let ms = median(rounds, |round| round.attached) * 1e3;
        println!("| {title} | {ms:.2} ms | {:.3} |", slowdown(rounds));
    }

    println!("\n| Estimated GPU time of | Ratio to the truth |\n|---|---|");
    for name in ["forward", "block", "attn", "mlp", "linear", "norm", "rotate"] {
        let ratio = ratio_to_truth(&snapshots, name)?;
        println!("| `{name}` | {ratio:.3} |");
    }
    Ok(())
}
