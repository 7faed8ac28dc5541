//! Takes snapshots out of the process: to standard error, to files, to OpenTelemetry and over HTTP.
//!
//! Each destination is an [`Output`], to which `flush` and `finish` give a snapshot. The exception
//! is `bridge`, whose snapshots the application's own SDK asks for. The code in this folder knows
//! only snapshots, and nothing of how their figures were measured.

#[cfg(feature = "otel")]
pub(crate) mod bridge;
#[cfg(any(feature = "otel", feature = "otlp", feature = "live"))]
pub(crate) mod catalogue;
pub(crate) mod files;
#[cfg(feature = "live")]
pub(crate) mod live;
#[cfg(feature = "otlp")]
pub(crate) mod otlp;
mod ranks;
#[cfg(feature = "live")]
mod scrape;
mod ticker;

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use self::ranks::Ranks;
use crate::base::sync::lock;
use crate::snapshot::{Error, Health, Snapshot};

/// A function that takes a snapshot, at any time and on any thread. It returns `None` once the
/// profiler has been dropped.
pub(crate) type TakeSnapshot = Arc<dyn Fn() -> Option<Snapshot> + Send + Sync>;

/// A function that dumps the flight recorder's contents. It returns `None` if the flight recorder
/// is off, or once the profiler has been dropped.
pub(crate) type DumpTimeline = Arc<dyn Fn() -> Option<TimelineDump> + Send + Sync>;

/// The flight recorder's contents as a file for Perfetto, in pieces. The flight recorder is not
/// read until the first piece is asked for.
pub(crate) type TimelineDump = Box<dyn Iterator<Item = Vec<u8>> + Send>;

/// A destination for snapshots, such as the report files or an OTLP collector.
pub(crate) trait Output: Send + Sync {
    /// Starts any background work of the output, such as writing at an interval.
    fn start(&mut self, _: &TakeSnapshot) -> Result<(), Error> {
        Ok(())
    }

    /// Writes or sends the snapshot of a `flush` or a `finish`.
    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error>;
}

/// The snapshot of a `flush` or a `finish`, as each output is given it.
#[cfg_attr(not(feature = "otlp"), allow(dead_code))]
pub(crate) struct Delivery<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) deadline: Deadline,
    /// Whether this is the snapshot of `finish`, after which the output must do nothing more.
    pub(crate) is_last: bool,
    /// Whether the OTLP export of this snapshot has just failed. `flush` or `finish` will return
    /// that error to its caller.
    pub(crate) has_export_failed: bool,
}

/// The time limit that all the waits of one `flush` or `finish` share.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    start: Instant,
    length: Duration,
}

impl Deadline {
    pub(crate) fn after(length: Duration) -> Self {
        Self { start: Instant::now(), length }
    }

    pub(crate) fn time_left(self) -> Duration {
        self.length.saturating_sub(self.start.elapsed())
    }
}

/// Counts the failures of OTLP export since the last `clear`, for the snapshot's `Health`.
#[derive(Default)]
pub(crate) struct ExportFailures(Mutex<FailuresSoFar>);

#[derive(Default)]
struct FailuresSoFar {
    exports: u64,
    latest_cause: Option<String>,
    points_dropped: u64,
}

impl ExportFailures {
    #[cfg(feature = "otlp")]
    fn add(&self, cause: &str) {
        let mut failures = lock(&self.0);
        failures.exports += 1;
        failures.latest_cause = Some(cause.to_owned());
    }

    #[cfg(feature = "otlp")]
    fn add_dropped(&self, points: u64) {
        lock(&self.0).points_dropped += points;
    }

    pub(crate) fn points_dropped(&self) -> u64 {
        lock(&self.0).points_dropped
    }

    pub(crate) fn clear(&self) {
        *lock(&self.0) = FailuresSoFar::default();
    }

    pub(crate) fn add_to(&self, health: &mut Health) {
        let failures = lock(&self.0);
        health.export_failed = failures.exports;
        health.export_error.clone_from(&failures.latest_cause);
        health.export_points_dropped = failures.points_dropped;
    }
}

/// The output that prints the report on standard error.
pub(crate) struct StderrReport;

impl Output for StderrReport {
    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error> {
        if delivery.snapshot.is_off() {
            return Ok(());
        }
        let mut snapshot = delivery.snapshot.clone();
        // The caller gets this cause in the error of `flush` or `finish`, so do not print it twice.
        if delivery.has_export_failed {
            snapshot.health.export_error = None;
        }
        // Unless a flush of CUPTI has failed, this text says why kernel timing could not start or
        // should not be left on. The user was told that when it was turned on.
        if snapshot.health.kernel_flushes_failed == 0 {
            snapshot.health.kernel_error = None;
        }
        io::stderr()
            .write_all(snapshot.to_string().as_bytes())
            .map_err(|error| Error::io("cannot write the report to standard error", error))
    }
}
