//! Our share of the cost of kernel time, on the test double of CUPTI. It says nothing of CUPTI's own.
//!
//! The cases take turns in short rounds, so that they meet the same noise, and a ratio is the median
//! of the rounds' ratios. The double's work in a callback and in a record is counted as ours.
//! It fails if a record is lost, or if memory grows with the number of records.

#[allow(unused)]
#[path = "../tests/suite/support/allocator.rs"]
mod allocator;
#[path = "../tests/libcupti/controls.rs"]
mod cupti;
#[allow(unused)]
#[path = "../tests/suite/support/library.rs"]
mod library;
mod support;

use std::error::Error;
use std::ffi::{CStr, CString};
use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Barrier;
use std::time::Instant;

use tracing::info_span;
use tracing_gpu::{IdleCause, Profiler};

use crate::cupti::Work;
use crate::support::median;

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

const WARM_UP_ROUNDS: u32 = 30;
const ROUNDS: u32 = 201;
const CALLS: u32 = 20_000;
const MILLION: u64 = 1_000_000;
const MAX_GROWTH_MIB: f64 = 2.0;

fn per_call(mut call: impl FnMut(u32)) -> f64 {
    let start = Instant::now();
    (0..CALLS).for_each(&mut call);
    start.elapsed().as_nanos() as f64 / f64::from(CALLS)
}

/// Nanoseconds for a span call and for a launch, in each round of one of several threads. Their ids
/// alternate, as those of a real process would, which makes them write next to each other.
fn rounds(thread: u32, threads: u32, barrier: &Barrier) -> Vec<(f64, f64)> {
    let function = cupti::test_function(c"cuLaunchKernel".as_ptr());
    let _outer = info_span!("outer").entered();
    let round = |round: u32| {
        barrier.wait();
        let span = per_call(|i| info_span!("step").in_scope(|| _ = black_box(i)));
        barrier.wait();
        let launch = per_call(|i| {
            let id = (round * CALLS + i) * threads + thread;
            cupti::test_enter(function, id);
            cupti::test_leave(function, id, 0);
        });
        (span, launch)
    };
    Vec::from_iter((0..WARM_UP_ROUNDS + ROUNDS).map(round)).split_off(WARM_UP_ROUNDS as usize)
}

/// Prints a row with the ratio of a launch's two callbacks to a span call.
fn launches(threads: u32) {
    let barrier = &Barrier::new(threads as usize);
    let all: Vec<(f64, f64)> = std::thread::scope(|scope| {
        let start = |thread| scope.spawn(move || rounds(thread, threads, barrier));
        let started = Vec::from_iter((0..threads).map(start));
        started.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let (span, launch) = (median(all.iter().map(|r| r.0)), median(all.iter().map(|r| r.1)));
    let ratio = median(all.iter().map(|(span, launch)| launch / span));
    println!("| {threads} | {span:.0} ns | {launch:.0} ns | {ratio:.2} |");
}

/// Prints how much a span call costs more while its thread keeps a history for the gaps.
fn spans_with_and_without_timing(profiler: &Profiler) -> Fallible {
    let round = |_| -> Fallible<f64> {
        let mut times = [0.0; 2];
        for (on, ns) in [false, true].into_iter().zip(&mut times) {
            profiler.set_kernels(on)?;
            cupti::call(c"cuLaunchKernel");
            *ns = per_call(|i| info_span!("step").in_scope(|| _ = black_box(i)));
        }
        Ok(times[1] / times[0])
    };
    let ratios = (0..ROUNDS).map(round).collect::<Fallible<Vec<f64>>>()?;
    println!(
        "A span call with kernel timing on, to one with it off: {:.2}\n",
        median(ratios.into_iter())
    );
    Ok(())
}

/// Mangled names of 60 to 1,000 bytes, as those of template kernels are.
fn kernel_names() -> Vec<&'static CStr> {
    let name = |n: usize| {
        let text =
            CString::new(format!("_Z4gemmILi{n}E{}Evv", "6Tensor".repeat(7 + n * 2))).unwrap();
        &*Box::leak(text.into_boxed_c_str())
    };
    (0..67).map(name).collect()
}

/// Launches a million kernels in 50 spans, and returns the seconds that their records took to read.
fn a_million_records(profiler: &Profiler, names: &[&'static CStr]) -> Fallible<f64> {
    let function = cupti::test_function(c"cuLaunchKernel".as_ptr());
    let spans = Vec::from_iter((0..50).map(|n| info_span!("layer", gpu.name = n)));
    let mut seconds = 0.0;
    for _ in 0..MILLION / u64::from(CALLS) {
        // Each kernel runs for 10 ns as it is launched, so that a gap with two spans' steps precedes it.
        let launch = |i: usize| {
            let id = cupti::test_take_id();
            spans[i % spans.len()].in_scope(|| cupti::test_enter(function, id));
            Work { id, ..Work::kernel(names[i % names.len()], 10) }
        };
        let launched = Vec::from_iter((0..CALLS as usize).map(launch));
        let start = Instant::now();
        launched.into_iter().for_each(Work::record);
        seconds += start.elapsed().as_secs_f64();
    }
    let start = Instant::now();
    profiler.flush()?;
    Ok(seconds + start.elapsed().as_secs_f64())
}

/// Prints how fast ten million records are read, and the heap that is held after each million.
fn records(profiler: &Profiler) -> Fallible {
    // The launches so far will get no records, and would hold up the count of gaps.
    cupti::test_drop_records(1);
    profiler.flush()?;
    profiler.clear();
    let (names, mut seconds, mut held_mib) = (kernel_names(), Vec::new(), Vec::new());
    for _ in 0..10 {
        seconds.push(a_million_records(profiler, &names)?);
        // This counts the heap, since resident memory also has what the allocator keeps after a peak.
        held_mib.push(allocator::bytes_held() as f64 / f64::from(1 << 20));
    }
    let snapshot = profiler.snapshot();
    let in_spans = snapshot.kernels().iter().filter(|row| row.span().is_some());
    let found: u64 = in_spans.map(|row| row.count()).sum();
    let health = snapshot.health();
    if found != 10 * MILLION || !health.is_clean() {
        return Err(format!("{found} of ten million records found their span: {health:?}").into());
    }
    let idle = snapshot.gpu_idle().iter().filter(|row| row.cause() != IdleCause::Unknown);
    let gaps: u64 = idle.map(|row| row.gaps()).sum();
    if gaps < 9 * MILLION {
        return Err(format!("only {gaps} of ten million gaps were given a cause").into());
    }
    let (rate, first, last) = (1.0 / median(seconds.into_iter()), held_mib[0], held_mib[9]);
    println!("\nRecords, in {} rows: {rate:.2} million a second", snapshot.kernels().len());
    println!("Heap: {first:.1} MiB after one million, and {last:.1} MiB after ten");
    if last - first > MAX_GROWTH_MIB {
        return Err(format!("the heap grew with the records, in MiB: {held_mib:.1?}").into());
    }
    Ok(())
}

fn run() -> Fallible {
    let folder = tempfile::tempdir()?;
    let [driver, cupti] = ["libcuda.so.1", "libcupti.so.13"].map(|name| folder.path().join(name));
    library::build("libcuda", &["-O2", "-Wl,-soname,libcuda.so.1"], &driver);
    library::build("libcupti", &["-O2"], &cupti);
    cupti::load(&driver, &cupti);
    cupti::test_use_real_time();
    let profiler =
        tracing_gpu::Builder::from_env()?.report_stderr(false).cupti_path(cupti).init()?;
    spans_with_and_without_timing(&profiler)?;

    println!("| Threads | A span call | A launch's callbacks | Ratio |\n|---|---|---|---|");
    launches(1);
    launches(2);
    records(&profiler)?;
    match cupti::first_breach() {
        Some(breach) => Err(breach.into()),
        None => Ok(()),
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
