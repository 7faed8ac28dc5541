//! Carries out `flush` and `finish`: collects the latest figures, takes one snapshot, and gives it
//! to every output.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::sources::Sources;
use crate::base::sync::lock_in_parent;
use crate::export::{Deadline, Delivery, Output};
use crate::snapshot::{Error, Snapshot};

/// The outputs of one profiler, together with the sources of their figures.
pub(super) struct Outputs {
    pub(super) sources: Arc<Sources>,
    /// The OTLP exporter comes first, so that the reports can say whether the export failed.
    outputs: Vec<Box<dyn Output>>,
    has_otlp_exporter: bool,
    /// How long one `flush` or `finish` may wait in all.
    timeout: Duration,
    /// The process that built the profiler.
    pid: u32,
    is_finished: AtomicBool,
    /// This lock is held throughout `finish`. Otherwise a second call would return at once, and its
    /// thread could end the process while the first call is still writing.
    finishing: Mutex<()>,
}

impl Outputs {
    /// Starts the background work of each output, such as writing at an interval.
    pub(super) fn start(
        sources: Arc<Sources>,
        otlp_exporter: Option<Box<dyn Output>>,
        others: Vec<Box<dyn Output>>,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let has_otlp_exporter = otlp_exporter.is_some();
        let mut outputs: Vec<Box<dyn Output>> = otlp_exporter.into_iter().chain(others).collect();
        for output in &mut outputs {
            output.start(&sources.snapshot_taker())?;
        }
        Ok(Self {
            sources,
            outputs,
            has_otlp_exporter,
            timeout,
            pid: std::process::id(),
            is_finished: AtomicBool::new(false),
            finishing: Mutex::new(()),
        })
    }

    /// Whether this process is a forked child, which must write nothing. A child has its parent's
    /// totals and none of its threads, and a lock that an output held at the fork is never released
    /// in the child.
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
        let deadline = Deadline::after(self.timeout);
        let _finishing = lock_in_parent(&self.finishing);
        let Sources { layer_state, devices, .. } = &*self.sources;
        if self.is_finished.swap(true, SeqCst) {
            return Ok(self.sources.snapshot());
        }
        if let Some(tool) = &layer_state.nvtx {
            tool.finish();
        }
        // Each step may wait for only a share of the time that is left. Otherwise a kernel that
        // never ends would leave no time for the last sample of the devices or for the export.
        let later_steps_wait =
            self.has_otlp_exporter || devices.is_on() || self.sources.recorder.kernels.is_on();
        layer_state.gpu.streams.finish(deadline.time_left() / if later_steps_wait { 2 } else { 1 });
        #[cfg(feature = "kernels")]
        self.sources.kernels.finish(deadline.time_left() / 2);
        self.sources.recorder.finish_queues();
        devices.sample(deadline.time_left() / if self.has_otlp_exporter { 4 } else { 2 });
        devices.stop();
        #[cfg(feature = "timeline")]
        if let Some(watcher) = &self.sources.watcher {
            watcher.finish(deadline.time_left() / 4);
        }
        self.deliver(deadline, true)
    }

    /// Takes one snapshot and gives it to every output, even if some of them fail.
    fn deliver(&self, deadline: Deadline, is_last: bool) -> Result<Snapshot, Error> {
        let mut snapshot = self.sources.snapshot();
        let (mut failures, mut export_failure) = (Vec::new(), None);
        for output in &self.outputs {
            let has_export_failed = export_failure.is_some();
            let delivery = Delivery { snapshot: &snapshot, deadline, is_last, has_export_failed };
            match output.deliver(&delivery) {
                Ok(()) => {}
                // The snapshot is older than this failure, so add it for the reports that follow.
                Err(error) if error.is_export() => {
                    snapshot.health.add_export_failure(&error.to_string());
                    export_failure = Some(error);
                    snapshot.health.export_points_dropped =
                        self.sources.export_failures.points_dropped();
                }
                Err(error) => failures.push(error),
            }
        }
        // The joined error has the kind of its first failure. The export's failure goes last,
        // because `Error::is_export` promises that the reports were written.
        failures.extend(export_failure);
        match Error::join(failures) {
            None => Ok(snapshot),
            Some(error) => Err(error.with_snapshot(snapshot)),
        }
    }
}
