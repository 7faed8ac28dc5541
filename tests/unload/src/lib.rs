//! The library that is loaded and unloaded.

use std::time::Duration;

/// Starts a profiler whose thread rewrites `report.json` without a pause, and leaves it running.
#[unsafe(no_mangle)]
pub extern "C" fn start() {
    let builder = tracing_gpu::builder().report_file("report.json");
    // On a thread of its own, because the C library keeps a library loaded while a live thread has
    // a destructor in it. That would hide the fault.
    let start = || std::mem::forget(builder.report_interval(Duration::from_millis(1)).build());
    std::thread::spawn(start).join().unwrap();
}
