//! What `GpuQueue::work` and `GpuWork::done` cost together, against a plain span call.
//!
//! The two take turns in short rounds, so that they meet the same noise, and the ratio is the median of
//! the rounds' ratios. `TRACING_GPU_TIMELINE=on` measures both with the flight recorder on.
//! It fails if work allocates or is lost.

#[allow(unused)]
#[path = "../tests/suite/support/allocator.rs"]
mod allocator;
mod support;

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use tracing::info_span;

use crate::support::median;

const WARM_UP_ROUNDS: u64 = 30;
const ROUNDS: u64 = 301;
const CALLS: u64 = 20_000;
const NAMES: [&str; 4] = ["matmul", "softmax", "layer_norm", "gaussian_blur_horizontal"];

fn ns_a_call(mut call: impl FnMut(u64)) -> f64 {
    let start = Instant::now();
    (0..CALLS).for_each(&mut call);
    start.elapsed().as_nanos() as f64 / CALLS as f64
}

fn main() -> Result<(), Box<dyn Error>> {
    let profiler = tracing_gpu::Builder::from_env()?.report_stderr(false).init()?;
    let queue = profiler.gpu_queue("bench");
    let _frame = info_span!("frame").entered();
    let (mut rounds, mut allocations) = (Vec::new(), 0);
    for round in 0..WARM_UP_ROUNDS + ROUNDS {
        let span_ns = ns_a_call(|i| info_span!("step").in_scope(|| _ = black_box(i)));
        let mut work_ns = 0.0;
        let allocated = allocator::own_allocations_in(|| {
            work_ns = ns_a_call(|i| {
                // The pieces have gaps between them, so that the busy time cannot join them.
                let start_ns = 1 + 20 * (round * CALLS + i);
                queue
                    .work(black_box(NAMES[i as usize % NAMES.len()]))
                    .done(start_ns, start_ns + 10);
            });
        });
        if round >= WARM_UP_ROUNDS {
            rounds.push((span_ns, work_ns));
            allocations += allocated;
        }
    }

    let span_ns = median(rounds.iter().map(|round| round.0));
    let work_ns = median(rounds.iter().map(|round| round.1));
    let ratio = median(rounds.iter().map(|(span_ns, work_ns)| work_ns / span_ns));
    println!("| A span call | `work` and `done` | Ratio | Allocations |\n|---|---|---|---|");
    println!("| {span_ns:.0} ns | {work_ns:.0} ns | {ratio:.2} | {allocations} |");

    let launches = profiler.snapshot().find("frame", &[]).and_then(|frame| frame.launches());
    if launches != Some((WARM_UP_ROUNDS + ROUNDS) * CALLS) {
        return Err(format!("the span has {launches:?} launches, so work was lost").into());
    }
    if allocations > 0 {
        return Err("work must allocate nothing".into());
    }
    Ok(())
}
