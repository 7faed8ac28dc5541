//! Everything that has figures to give, and the assembly of a snapshot from them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::devices::Sampler;
use crate::export::{Dump, Dumps, ExportFailures, Snapshots};
use crate::layer::{Thread, Tracker, parse_targets};
use crate::record::Recorder;
use crate::snapshot::{Error, Exported, Loss, Snapshot, StaticMaxLevel};

pub(super) struct Sources {
    pub(super) recorder: Arc<Recorder>,
    pub(super) tracker: Arc<Tracker>,
    pub(super) devices: Sampler,
    #[cfg(feature = "kernels")]
    pub(super) kernels: crate::gpu::cupti::Kernels,
    /// It is there while the flight recorder is on.
    #[cfg(feature = "timeline")]
    pub(super) watcher: Option<crate::slow::Watcher>,
    pub(super) export_failures: Arc<ExportFailures>,
    pub(super) header: Option<String>,
    pub(super) exported: Exported,
    #[cfg(feature = "live")]
    pub(super) live: OnceLock<super::live::Live>,
    /// Where the final totals are left, for an output that outlives the profiler.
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

    /// All of a snapshot but its slow calls.
    fn totals(&self) -> Snapshot {
        self.tracker.gpu.streams.snapshot(|| {
            let _still = self.recorder.hold_still();
            let mut snapshot =
                self.recorder.snapshot(&|span, start| self.tracker.will_exit(span, start));
            self.tracker.add_calls_in_flight(&mut snapshot);
            self.devices.add_to(&mut snapshot);
            self.export_failures.add_to(&mut snapshot.health);
            #[cfg(feature = "kernels")]
            self.kernels.add_to(&mut snapshot.health);
            snapshot.static_max_level = StaticMaxLevel::below(self.tracker.filter.max_level());
            snapshot.header.clone_from(&self.header);
            snapshot.exported.clone_from(&self.exported);
            snapshot
        })
    }

    /// A way for a sink to take snapshots, which does not keep the profiler alive.
    pub(super) fn snapshots(self: &Arc<Self>) -> Snapshots {
        let sources = Arc::downgrade(self);
        Arc::new(move || Some(sources.upgrade()?.snapshot()))
    }

    /// The flight recorder's contents as a file for Perfetto, if it is on.
    pub(super) fn dump(&self) -> Option<Dump> {
        self.dump_without(Vec::new())
    }

    /// The same, without the details that have these names.
    #[cfg_attr(not(feature = "timeline"), allow(unused_variables))]
    pub(super) fn dump_without(&self, details: Vec<String>) -> Option<Dump> {
        #[cfg(feature = "timeline")]
        if self.recorder.timeline().is_some() {
            let tracker = self.tracker.clone();
            let parts = std::iter::once_with(move || tracker.trace()).flatten().flatten();
            let parts = parts.map(move |part| part.without_details(&details));
            return Some(Box::new(crate::render::perfetto::timeline(parts)));
        }
        None
    }

    pub(super) fn dumps(self: &Arc<Self>) -> Dumps {
        let sources = Arc::downgrade(self);
        Arc::new(move || sources.upgrade()?.dump())
    }

    /// Like `snapshots`, for a sink that goes on asking after the profiler is gone.
    #[cfg(feature = "otel")]
    pub(super) fn snapshots_to_the_end(self: &Arc<Self>) -> Snapshots {
        let (live, last) = (self.snapshots(), self.last_snapshot.clone());
        Arc::new(move || live().or_else(|| last.get().cloned()))
    }

    /// The metrics that exporters make of these snapshots.
    #[cfg(any(feature = "otel", feature = "otlp"))]
    pub(super) fn instruments(&self) -> Vec<crate::export::catalogue::Instrument> {
        crate::export::catalogue::instruments(&self.exported, &self.recorder.schema.quantities)
    }

    // The devices' sampler has to see each of the next two at once.
    pub(super) fn set_enabled(&self, enabled: bool) {
        self.recorder.set_enabled(enabled);
        self.devices.sample(Duration::ZERO);
    }

    pub(super) fn clear(&self) {
        self.recorder.clear();
        self.export_failures.clear();
        self.devices.sample(Duration::ZERO);
    }

    /// `setting` is what an error calls the directives.
    pub(super) fn set_filter(&self, setting: &str, directives: &str) -> Result<(), Error> {
        let targets =
            parse_targets(directives).map_err(|problem| Error::config(setting, problem))?;
        self.tracker.filter.replace(targets);
        self.recorder.advance_epoch();
        Ok(())
    }

    /// Has a handle record something on the calling thread. It does nothing while the profiler is
    /// disabled, and counts a loss if the thread's state is out of reach.
    pub(super) fn record_on_this_thread<R>(
        &self,
        act: impl FnOnce(&mut Thread<'_>) -> R,
    ) -> Option<R> {
        let result = self.recorder.is_enabled().then(|| self.tracker.on_this_thread(act))?;
        if result.is_none() {
            self.recorder.count(Loss::EntriesMissed);
        }
        result
    }
}

impl Drop for Sources {
    fn drop(&mut self) {
        if Arc::strong_count(&self.last_snapshot) > 1 {
            self.last_snapshot.get_or_init(|| self.snapshot());
        }
    }
}
