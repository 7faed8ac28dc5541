//! The host's cost of timing a pass on lavapipe, against wgpu-profiler's, and our memory over a million passes.
//!
//! A frame has 100 empty passes. Its cost is the processor time of the program's thread, from the first
//! pass until the times are in hand, so the driver's own threads and the wait for them are left out. Each
//! profiler is on another version of wgpu, so each is measured against an untimed frame on its own version.
//! The kinds of frame take turns, so that they meet the same noise. It fails if a pass is lost or memory grows.

#[path = "../tests/support/ours.rs"]
mod ours;
#[path = "../tests/support/peer.rs"]
mod peer;
#[path = "../../benches/support/mod.rs"]
mod support;

use std::error::Error;

use cpu_time::ThreadTime;
use tracing::info_span;
use tracing_gpu::Profiler;
use tracing_gpu_wgpu::Timer;

use crate::support::{median, resident_mib};

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

const PASSES: u32 = 100;
const FRAMES_A_ROUND: u32 = 10;
const WARM_UP_ROUNDS: usize = 10;
const ROUNDS: usize = 101;
const MAX_GROWTH: f64 = 1.05;

fn our_frame(gpu: &ours::Gpu, timer: Option<&Timer>) {
    let mut encoder = gpu.encoder();
    for _ in 0..PASSES {
        match timer {
            Some(timer) => gpu.timed(timer, "pass", &mut encoder, 0),
            None => gpu.compute(&mut encoder, 0, None),
        }
    }
    gpu.run(encoder);
}

/// The least that any profiler costs: wgpu writes the timestamps, and no one reads them.
fn unread_frame(gpu: &ours::Gpu, query_set: &wgpu::QuerySet) {
    let mut encoder = gpu.encoder();
    for pass in 0..PASSES {
        let writes = wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(2 * pass),
            end_of_pass_write_index: Some(2 * pass + 1),
        };
        gpu.compute(&mut encoder, 0, Some(writes));
    }
    gpu.run(encoder);
}

fn their_untimed_frame(gpu: &peer::Gpu) {
    let mut encoder = gpu.encoder();
    (0..PASSES).for_each(|_| gpu.compute(&mut encoder, 0, None));
    gpu.run(encoder);
}

fn their_timed_frame(gpu: &peer::Gpu, profiler: &mut wgpu_profiler::GpuProfiler) {
    let mut encoder = gpu.encoder();
    (0..PASSES).for_each(|_| gpu.timed(profiler, "pass", &mut encoder, 0));
    profiler.resolve_queries(&mut encoder);
    gpu.queue.submit([encoder.finish()]);
    profiler.end_frame().expect("every query was ended and resolved");
    gpu.wait();
    assert_eq!(gpu.take_frame(profiler).len(), PASSES as usize);
}

fn ns_a_pass(mut frame: impl FnMut()) -> f64 {
    let start = ThreadTime::now();
    (0..FRAMES_A_ROUND).for_each(|_| frame());
    start.elapsed().as_nanos() as f64 / f64::from(FRAMES_A_ROUND * PASSES)
}

fn print_costs(gpu: &ours::Gpu, timer: &Timer) {
    let theirs = peer::Gpu::new(peer::wgpu::Features::TIMESTAMP_QUERY, false);
    let mut profiler = theirs.profiler();
    let queries =
        wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 * PASSES };
    let query_set = gpu.device.create_query_set(&queries);
    let round = |_| {
        let our_plain = ns_a_pass(|| our_frame(gpu, None));
        let our_cost = ns_a_pass(|| our_frame(gpu, Some(timer))) - our_plain;
        let their_plain = ns_a_pass(|| their_untimed_frame(&theirs));
        let their_cost = ns_a_pass(|| their_timed_frame(&theirs, &mut profiler)) - their_plain;
        let least = ns_a_pass(|| unread_frame(gpu, &query_set)) - our_plain;
        [our_plain, our_cost, their_plain, their_cost, least]
    };
    let rounds = Vec::from_iter((0..WARM_UP_ROUNDS + ROUNDS).map(round).skip(WARM_UP_ROUNDS));
    let [our_plain, our_cost, their_plain, their_cost, least] =
        [0, 1, 2, 3, 4].map(|at| median(rounds.iter().map(|round| round[at])));
    println!("| | An untimed pass | Timing adds |\n|---|---|---|");
    println!("| tracing-gpu-wgpu | {our_plain:.0} ns | {our_cost:.0} ns |");
    println!("| wgpu-profiler | {their_plain:.0} ns | {their_cost:.0} ns |");
    println!("| Timestamps that are never read | {our_plain:.0} ns | {least:.0} ns |");
    println!("\nOurs is {:.2} times wgpu-profiler's", our_cost / their_cost);
}

/// Prints the memory after 100,000 passes and after a million, and returns their ratio.
fn growth(gpu: &ours::Gpu, timer: &Timer, profiler: &Profiler) -> Fallible<f64> {
    let after = |passes: u32| {
        (0..passes / PASSES).for_each(|_| our_frame(gpu, Some(timer)));
        resident_mib()
    };
    let (first, last) = (after(100_000)?, after(900_000)?);
    gpu.collect_all(timer);
    let snapshot = profiler.snapshot();
    let timed: u64 = snapshot.kernels().iter().map(|row| row.count()).sum();
    if timed != 1_000_000 {
        return Err(
            format!("{timed} of a million passes were timed: {:?}", snapshot.health()).into()
        );
    }
    println!(
        "Resident memory: {first:.1} MiB after 100,000 passes, and {last:.1} MiB after a million\n"
    );
    Ok(last / first)
}

fn main() -> Fallible {
    let profiler = tracing_gpu::builder().init()?;
    let gpu = ours::Gpu::new(wgpu::Features::TIMESTAMP_QUERY, false);
    let timer = Timer::new(&profiler, &gpu.device, &gpu.queue);
    let _frames = info_span!("frames").entered();
    if growth(&gpu, &timer, &profiler)? > MAX_GROWTH {
        return Err("memory grew with the number of passes".into());
    }
    print_costs(&gpu, &timer);
    Ok(())
}
