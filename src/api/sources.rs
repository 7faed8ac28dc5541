//! Holds the parts of a profiler that measure something, and puts their figures together into a
//! snapshot.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::devices::Sampler;
use crate::export::{DumpTimeline, ExportFailures, TakeSnapshot, TimelineDump};
use crate::layer::{LayerState, Thread, parse_targets};
use crate::record::Recorder;
use crate::snapshot::{Error, ExportState, Loss, Snapshot, StaticMaxLevel};

/// The sources of a profiler's figures. The [`Profiler`](super::Profiler) and the handles of its
/// instruments share them.
pub(super) struct Sources {
    /// The totals, while they are being counted.
    pub(super) recorder: Arc<Recorder>,
    /// The state of the `tracing` layer: the live spans, the filter, NVTX and the GPU timer.
    pub(super) layer_state: Arc<LayerState>,
    pub(super) devices: Sampler,
    #[cfg(feature = "kernels")]
    pub(super) kernels: crate::gpu::cupti::KernelTiming,
    /// The thread that finds slow calls. It is `None` if the flight recorder is off.
    #[cfg(feature = "timeline")]
    pub(super) watcher: Option<crate::slow::Watcher>,
    pub(super) export_failures: Arc<ExportFailures>,
    /// The line at the top of every report.
    pub(super) header: Option<String>,
    /// The exporters' settings and shared state, which every snapshot carries to them.
    pub(super) exported: ExportState,
    /// It is set during start-up, after the other fields, because the server reads from them.
    #[cfg(feature = "live")]
    pub(super) http_server: OnceLock<Arc<crate::export::live::HttpServer>>,
    /// The final totals, which are stored here when the sources are dropped. The bridge to an
    /// OpenTelemetry `Meter` outlives the profiler, and reads them afterwards.
    pub(super) last_snapshot: Arc<OnceLock<Snapshot>>,
}

impl Sources {
    pub(super) fn snapshot(&self) -> Snapshot {
        #[cfg(feature = "timeline")]
        let mut snapshot = match &self.watcher {
            Some(watcher) => watcher.snapshot(|| self.totals()),
            None => self.totals(),
        };
        #[cfg(not(feature = "timeline"))]
        let mut snapshot = self.totals();
        snapshot.sort();
        snapshot
    }

    /// Takes a snapshot that has everything but the slow calls.
    fn totals(&self) -> Snapshot {
        self.layer_state.gpu.streams.snapshot(|| {
            let _no_clear_meanwhile = self.recorder.hold_still();
            let mut snapshot =
                self.recorder.snapshot(&|span, start| self.layer_state.will_exit(span, start));
            self.layer_state.add_calls_in_flight(&mut snapshot);
            self.devices.add_to(&mut snapshot);
            self.export_failures.add_to(&mut snapshot.health);
            #[cfg(feature = "kernels")]
            self.kernels.add_to(&mut snapshot.health);
            snapshot.static_max_level = StaticMaxLevel::below(self.layer_state.filter.max_level());
            snapshot.header.clone_from(&self.header);
            snapshot.exported.clone_from(&self.exported);
            snapshot
        })
    }

    /// Returns a function with which an output can take snapshots. The function does not keep the
    /// profiler alive.
    pub(super) fn snapshot_taker(self: &Arc<Self>) -> TakeSnapshot {
        let sources = Arc::downgrade(self);
        Arc::new(move || Some(sources.upgrade()?.snapshot()))
    }

    /// Returns the flight recorder's contents as a file for Perfetto, or `None` if the flight
    /// recorder is off.
    pub(super) fn dump_timeline(&self) -> Option<TimelineDump> {
        self.dump_timeline_without(Vec::new())
    }

    /// As `dump_timeline`, but leaves out the detail fields that have these names.
    #[cfg_attr(not(feature = "timeline"), allow(unused_variables))]
    pub(super) fn dump_timeline_without(&self, details: Vec<String>) -> Option<TimelineDump> {
        #[cfg(feature = "timeline")]
        if self.recorder.timeline().is_some() {
            let layer_state = self.layer_state.clone();
            // `once_with` puts off reading the flight recorder until the first piece is asked for.
            let parts = std::iter::once_with(move || layer_state.trace()).flatten().flatten();
            let parts = parts.map(move |part| part.without_details(&details));
            return Some(Box::new(crate::render::perfetto::timeline(parts)));
        }
        None
    }

    /// Returns a function with which an output can call `dump_timeline`. The function does not keep
    /// the profiler alive.
    pub(super) fn timeline_dumper(self: &Arc<Self>) -> DumpTimeline {
        let sources = Arc::downgrade(self);
        Arc::new(move || sources.upgrade()?.dump_timeline())
    }

    /// As [`snapshot_taker`](Self::snapshot_taker), but once the profiler is gone the function
    /// returns the final totals.
    #[cfg(feature = "otel")]
    pub(super) fn snapshot_taker_with_final_totals(self: &Arc<Self>) -> TakeSnapshot {
        let (take_snapshot, last) = (self.snapshot_taker(), self.last_snapshot.clone());
        Arc::new(move || take_snapshot().or_else(|| last.get().cloned()))
    }

    /// Lists the metrics that an exporter makes from this profiler's snapshots.
    #[cfg(any(feature = "otel", feature = "otlp"))]
    pub(super) fn exported_metrics(&self) -> Vec<crate::export::catalogue::ExportedMetric> {
        crate::export::catalogue::metrics(&self.exported, &self.recorder.schema.quantities)
    }

    /// Starts or stops recording. It also asks for a sample of the devices, without waiting for it,
    /// so that the sampler sees the change now and not at its next interval.
    pub(super) fn set_enabled(&self, enabled: bool) {
        self.recorder.set_enabled(enabled);
        self.devices.sample(Duration::ZERO);
    }

    /// Sets the totals to zero. It asks for a sample of the devices, as `set_enabled` does.
    pub(super) fn clear(&self) {
        self.recorder.clear();
        self.export_failures.clear();
        self.devices.sample(Duration::ZERO);
    }

    /// Replaces the filter. `setting` is the name under which an error reports bad directives.
    pub(super) fn set_filter(&self, setting: &str, directives: &str) -> Result<(), Error> {
        let targets =
            parse_targets(directives).map_err(|problem| Error::config(setting, problem))?;
        self.layer_state.filter.replace(targets);
        self.recorder.advance_epoch();
        Ok(())
    }

    /// Runs `act` on the calling thread's state, for an instrument's handle that has something to
    /// record.
    ///
    /// It returns `None`, and does not run `act`, in two cases. One is that the profiler is
    /// disabled. The other is that the thread's state cannot be used, as inside one of the layer's
    /// own callbacks or while the thread ends. That case is counted as a missed entry.
    pub(super) fn record_on_this_thread<R>(
        &self,
        act: impl FnOnce(&mut Thread<'_>) -> R,
    ) -> Option<R> {
        if !self.recorder.is_enabled() {
            return None;
        }
        let result = self.layer_state.on_this_thread(act);
        if result.is_none() {
            self.recorder.count(Loss::EntriesMissed);
        }
        result
    }
}

impl Drop for Sources {
    fn drop(&mut self) {
        // The final snapshot is taken only if a bridge to a `Meter` is there to read it.
        if Arc::strong_count(&self.last_snapshot) > 1 {
            self.last_snapshot.get_or_init(|| self.snapshot());
        }
    }
}
