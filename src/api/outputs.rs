//! `flush` and `finish`: the last collection from the sources, and the delivery to every sink.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::sources::Sources;
use crate::base::sync::lock_in_parent;
use crate::export::{Deadline, Delivery, Sink};
use crate::snapshot::{Error, Snapshot};

pub(super) struct Outputs {
    pub(super) sources: Arc<Sources>,
    /// The collector comes first, so that the reports can say whether it failed.
    sinks: Vec<Box<dyn Sink>>,
    has_collector: bool,
    timeout: Duration,
    pid: u32,
    is_finished: AtomicBool,
    /// It is held through `finish`, so that a second call cannot end the process before the first.
    finishing: Mutex<()>,
}

impl Outputs {
    /// Starts the sinks: the one that waits for a collector, if there is one, and the others.
    pub(super) fn start(
        sources: Arc<Sources>,
        collector: Option<Box<dyn Sink>>,
        others: impl Iterator<Item = Box<dyn Sink>>,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let (has_collector, pid) = (collector.is_some(), std::process::id());
        let mut sinks: Vec<Box<dyn Sink>> = collector.into_iter().chain(others).collect();
        sinks.iter_mut().try_for_each(|sink| sink.start(&sources.snapshots()))?;
        let (is_finished, finishing) = Default::default();
        Ok(Self { sources, sinks, has_collector, timeout, pid, is_finished, finishing })
    }

    /// A child has its parent's totals and none of its threads, and a sink's locks may be held for good.
    fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }

    pub(super) fn flush(&self) -> Result<(), Error> {
        if self.is_forked() || self.is_finished.load(SeqCst) {
            return Ok(());
        }
        let deadline = Deadline::after(self.timeout);
        #[cfg(feature = "kernels")]
        self.sources.kernels.flush(deadline.time_left() / 4);
        self.sources.devices.sample(deadline.time_left() / 4);
        self.deliver(deadline, false).map(drop)
    }

    pub(super) fn finish(&self) -> Result<Snapshot, Error> {
        if self.is_forked() {
            return Ok(Snapshot::empty());
        }
        let (deadline, _finishing) =
            (Deadline::after(self.timeout), lock_in_parent(&self.finishing));
        let Sources { tracker, devices, .. } = &*self.sources;
        if self.is_finished.swap(true, SeqCst) {
            return Ok(self.sources.snapshot());
        }
        if let Some(tool) = &tracker.nvtx {
            tool.finish();
        }
        // A kernel that never ends must leave the last sample and the export their shares.
        let others_wait =
            self.has_collector || devices.is_on() || self.sources.recorder.kernels.is_on();
        tracker.gpu.streams.finish(deadline.time_left() / if others_wait { 2 } else { 1 });
        #[cfg(feature = "kernels")]
        self.sources.kernels.finish(deadline.time_left() / 2);
        self.sources.recorder.finish_queues();
        devices.sample(deadline.time_left() / if self.has_collector { 4 } else { 2 });
        devices.stop();
        #[cfg(feature = "timeline")]
        if let Some(watcher) = &self.sources.watcher {
            watcher.finish(deadline.time_left() / 4);
        }
        self.deliver(deadline, true)
    }

    /// Gives one snapshot to every sink, whatever becomes of the others.
    fn deliver(&self, deadline: Deadline, is_last: bool) -> Result<Snapshot, Error> {
        let mut snapshot = self.sources.snapshot();
        let (mut failures, mut export_failure) = (Vec::new(), None);
        for sink in &self.sinks {
            let has_export_failed = export_failure.is_some();
            match sink.deliver(&Delivery {
                snapshot: &snapshot,
                deadline,
                is_last,
                has_export_failed,
            }) {
                Err(error) if error.is_export() => {
                    snapshot.health.add_export_failure(&error.to_string());
                    export_failure = Some(error);
                    snapshot.health.export_points_dropped =
                        self.sources.export_failures.points_dropped();
                }
                outcome => failures.extend(outcome.err()),
            }
        }
        // The export's failure comes last, since `is_export` promises that the reports were written.
        failures.extend(export_failure);
        match Error::join(failures) {
            None => Ok(snapshot),
            Some(error) => Err(error.with_snapshot(snapshot)),
        }
    }
}
