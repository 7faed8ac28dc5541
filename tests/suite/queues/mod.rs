//! Work that a program times itself, through `Profiler::gpu_queue`.

mod busy_time_is_a_union;
mod every_output_has_the_work;
mod gaps_need_a_calibration;
mod limits_are_counted;
#[cfg(feature = "timeline")]
mod timeline_has_the_work;
mod work_finds_its_span;

use std::time::Duration;

use serde_json::Value;
use tracing::info_span;
use tracing_gpu::{GpuQueue, Profiler, Snapshot};

use crate::support::*;

const MS: u64 = 1_000_000;

/// Runs `body` in a process of its own, with a profiler on the mock clock and one queue.
fn with_a_queue(body: impl FnOnce(&Profiler, &GpuQueue)) {
    isolated(|| {
        let profiler = install(mocked().label("phase"));
        body(&profiler, &profiler.gpu_queue("vulkan:0"));
    });
}

fn kernel_rows(snapshot: &Snapshot) -> Vec<String> {
    kernel_lines(snapshot, Duration::as_millis)
}

/// The name of each queue, with its busy and its observed milliseconds.
fn busy(snapshot: &Snapshot) -> Vec<String> {
    let json: Value = serde_json::from_str(&snapshot.to_json()).unwrap();
    let line = |row: &Value| {
        let [busy, observed] =
            ["busy_ns", "observed_ns"].map(|key| row[key].as_u64().unwrap() / MS);
        format!("{} {busy} of {observed}", row["queue"].as_str().unwrap())
    };
    json["kernel_devices"].as_array().into_iter().flatten().map(line).collect()
}

/// How many pieces of work are timed, pending and untimed.
fn counts(snapshot: &Snapshot) -> (u64, u64, u64) {
    let timed = snapshot.kernels().iter().map(|row| row.count()).sum();
    (timed, snapshot.health().kernels_pending, snapshot.health().kernels_untimed)
}
