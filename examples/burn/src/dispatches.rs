//! Counts the dispatches that wgpu really encodes, from the line that it logs for each.
//!
//! wgpu lies below cubecl, so this count owes nothing to the observer or to the profiler.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};

const TARGET: &str = "wgpu_core::command::compute";

static COUNTER: Counter = Counter(AtomicU64::new(0));

/// Becomes the process's logger. It must come before the profiler, which would take that place.
pub fn install() -> Result<(), String> {
    log::set_logger(&COUNTER).map_err(|error| error.to_string())?;
    log::set_max_level(LevelFilter::Warn);
    Ok(())
}

/// wgpu encodes a dispatch only when it is submitted, so the device must be idle before `work`,
/// and `work` must wait for its results.
pub fn count_during<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let before = COUNTER.0.load(Relaxed);
    // The level is raised only here, so that logging is no part of the measured cost.
    log::set_max_level(LevelFilter::Trace);
    let result = work();
    log::set_max_level(LevelFilter::Warn);
    (result, COUNTER.0.load(Relaxed) - before)
}

struct Counter(AtomicU64);

impl Log for Counter {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn || metadata.target() == TARGET
    }

    fn log(&self, record: &Record) {
        if record.level() <= Level::Warn {
            // A warning is how cubecl says why it could not time a launch.
            eprintln!("{}: {}", record.target(), record.args());
        } else if record.target() == TARGET
            && record.args().to_string().starts_with("ComputePass::dispatch")
        {
            self.0.fetch_add(1, Relaxed);
        }
    }

    fn flush(&self) {}
}
