//! Replays a PyTorch trace through the profiler and the double of CUPTI, and fails unless every time
//! by span and by kernel, idle or in the driver, is exactly the trace's own.
//!
//! `REPLAY_TRACE` names the trace, and `make replay` sets it. Without it, a small trace is made up.
//! The profiler reads its own variables as usual, so `TRACING_GPU_REPORT` keeps the result.

#[path = "../libcupti/controls.rs"]
mod cupti;
mod figures;
mod idle;
#[allow(unused)]
#[path = "../suite/support/library.rs"]
mod library;
mod play;
mod sample;
mod trace;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use crate::figures::Figures;
use crate::trace::Trace;

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

/// `make interop` gives flags for the double, one on each line.
const FLAGS: &str = "REPLAY_CUPTI_FLAGS";

fn replay(trace: &Trace) -> Fallible<Figures> {
    let folder = tempfile::tempdir()?;
    let [driver, cupti] = ["libcuda.so.1", "libcupti.so.13"].map(|name| folder.path().join(name));
    let flags = std::env::var(FLAGS).unwrap_or_default();
    library::build("libcuda", &["-Wl,-soname,libcuda.so.1"], &driver);
    library::build("libcupti", &Vec::from_iter(flags.lines()), &cupti);
    cupti::load(&driver, &cupti);

    let builder = tracing_gpu::Builder::from_env()?.clock(cupti::test_now).report_stderr(false);
    let builder = builder.finish_timeout(std::time::Duration::from_secs(240));
    let profiler = builder.max_series(100_000).kernels(true).cupti_path(cupti).init()?;
    if !flags.is_empty() {
        println!("Callbacks: {}", cupti::watched_functions().join(" "));
    }
    play::play(trace);
    cupti::test_allow_forced_flush();
    let snapshot = profiler.finish()?;
    match cupti::first_breach() {
        Some(breach) => Err(format!("CUPTI was misused: {breach}").into()),
        None => Figures::of_snapshot(&snapshot, trace),
    }
}

fn run() -> Fallible {
    let path = std::env::var_os("REPLAY_TRACE");
    let trace = match &path {
        Some(path) => {
            Trace::open(Path::new(path)).map_err(|error| format!("{}: {error}", path.display()))?
        }
        None => Trace::parse(sample::trace())?,
    };
    let ranges = figures::check_ranges(&trace)?;
    let (ours, expected) = (replay(&trace)?, Figures::of_trace(&trace));
    ours.compare(&expected)?;
    if path.is_none() {
        sample::check(&ours, ranges);
    }
    println!("{ours}\nAll are exact. The spans' work also fills the trace's {ranges} GPU ranges.");
    Ok(())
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
