//! Takes snapshots out of the process: to standard error, to files, to OpenTelemetry and over HTTP.
//!
//! Each output is a [`Sink`]. It knows only snapshots, and nothing of where they come from.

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

/// Takes a snapshot at any time, on any thread. It gives `None` once the profiler is gone.
pub(crate) type Snapshots = Arc<dyn Fn() -> Option<Snapshot> + Send + Sync>;

/// The same for the flight recorder's contents. It gives `None` if that is off, too.
pub(crate) type Dumps = Arc<dyn Fn() -> Option<Dump> + Send + Sync>;

/// The pieces of a file for Perfetto. The flight recorder is not read until the first is asked for.
pub(crate) type Dump = Box<dyn Iterator<Item = Vec<u8>> + Send>;

/// One output.
pub(crate) trait Sink: Send + Sync {
    /// Starts whatever the output does by itself, such as writing at an interval.
    fn start(&mut self, _: &Snapshots) -> Result<(), Error> {
        Ok(())
    }

    /// Takes the snapshot of a `flush` or a `finish`.
    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error>;
}

/// A snapshot on its way to every sink in turn.
#[cfg_attr(not(feature = "otlp"), allow(dead_code))]
pub(crate) struct Delivery<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) deadline: Deadline,
    /// Whether it is that of `finish`, after which a sink does nothing more.
    pub(crate) is_last: bool,
    /// Whether the collector has just failed to take it, which the caller will hear of.
    pub(crate) has_export_failed: bool,
}

/// The time that all the waits of one `flush` or `finish` share.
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

/// What has gone wrong with direct export since the last `clear`.
#[derive(Default)]
pub(crate) struct ExportFailures(Mutex<Failures>);

#[derive(Default)]
struct Failures {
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
        *lock(&self.0) = Failures::default();
    }

    pub(crate) fn add_to(&self, health: &mut Health) {
        let failures = lock(&self.0);
        health.export_failed = failures.exports;
        health.export_error.clone_from(&failures.latest_cause);
        health.export_points_dropped = failures.points_dropped;
    }
}

/// The sink that prints the report on standard error.
pub(crate) struct Stderr;

impl Sink for Stderr {
    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error> {
        if delivery.snapshot.is_off() {
            return Ok(());
        }
        let mut snapshot = delivery.snapshot.clone();
        // The error tells of this failure, so the terminal need not.
        snapshot.health.export_error.take_if(|_| delivery.has_export_failed);
        // A refusal or a caution was told when it happened.
        snapshot.health.kernel_error.take_if(|_| snapshot.health.kernel_flushes_failed == 0);
        io::stderr()
            .write_all(snapshot.to_string().as_bytes())
            .map_err(|error| Error::io("cannot write the report to standard error", error))
    }
}
