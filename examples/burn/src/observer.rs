//! Credits each kernel that burn launches to the span in which it was launched.
//!
//! This file stands alone, so you can copy it into your own program. It needs the crates
//! `cubecl-runtime`, in the version that your burn uses, `pollster` and `tracing-gpu`.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use cubecl_runtime::logging::{
    LaunchObservation, LaunchObserver, ProfileDuration, TimingMethod, TimingRequest,
};
use tracing_gpu::{GpuQueue, GpuWork, Profiler};

/// The most measurements that wait for the GPU. Each holds a buffer on the device.
pub(crate) const MAX_UNREAD: usize = 4096;
/// The most threads that are between a launch and its measurement.
pub(crate) const MAX_THREADS: usize = 1024;
/// How long the end of an observation waits for the GPU, which may have hung.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// Times every launch of the process, on any thread, until the guard is dropped.
///
/// # Errors
///
/// If the thread that reads the measurements cannot be started.
pub fn observe(profiler: &Profiler) -> std::io::Result<Observing> {
    let (observer, reader) = Observer::start(profiler)?;
    Ok(Observing { _observation: LaunchObservation::new(Arc::new(observer)), _reader: reader })
}

/// Dropping it stops the timing, and waits for the last measurements. Do so before the profiler's
/// `finish`, which counts those that are still missing as untimed.
#[must_use = "launches are timed only until this is dropped"]
pub struct Observing {
    // Fields drop in this order, and the reader ends only once cubecl has let go of the observer.
    _observation: LaunchObservation,
    _reader: Reader,
}

/// Wherever it drops a `GpuWork`, the report counts that launch as untimed.
pub(crate) struct Observer {
    queue: GpuQueue,
    /// cubecl hands over a measurement on the launching thread, before that thread's next launch.
    launches: Mutex<HashMap<ThreadId, (&'static str, GpuWork)>>,
    unread: SyncSender<(GpuWork, ProfileDuration)>,
}

impl Observer {
    pub(crate) fn start(profiler: &Profiler) -> std::io::Result<(Self, Reader)> {
        let (unread, measurements) = mpsc::sync_channel(MAX_UNREAD);
        let reader = Reader::start(measurements)?;
        let queue = profiler.gpu_queue("burn");
        Ok((Self { queue, launches: Mutex::default(), unread }, reader))
    }

    fn launches(&self) -> MutexGuard<'_, HashMap<ThreadId, (&'static str, GpuWork)>> {
        self.launches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes this thread's latest launch, and returns it if such a measurement is its GPU time.
    fn take_launch(&self, kernel: &str, method: TimingMethod) -> Option<GpuWork> {
        let (launched, work) = self.launches().remove(&thread::current().id())?;
        if method == TimingMethod::System {
            self.queue.report_error("cubecl has no GPU timestamps here, and used the host's clock");
            return None;
        }
        (launched == kernel && work.is_wanted()).then_some(work)
    }
}

impl LaunchObserver for Observer {
    fn timing(&self) -> TimingRequest {
        TimingRequest::Deferred
    }

    fn launched(&self, kernel: &'static str) {
        // The name is a whole Rust type, which the report shortens to `KernelBinop<AddOp>`.
        // cubecl's own short form would drop the operator.
        let work = self.queue.work(kernel);
        let mut launches = self.launches();
        // A thread that ends after a launch with no measurement leaves its entry behind.
        if launches.len() >= MAX_THREADS {
            launches.clear();
        }
        // If the thread's last launch is still here, cubecl could not measure it. Replacing it
        // keeps it from taking this launch's time.
        launches.insert(thread::current().id(), (kernel, work));
    }

    fn profiled(&self, kernel: &'static str, profile: ProfileDuration) {
        if let Some(work) = self.take_launch(kernel, profile.timing_method()) {
            // When the channel is full, losing a time is better than holding up the model.
            let _ = self.unread.try_send((work, profile));
        }
    }

    /// cubecl calls this in place of `profiled` while its own profiling log is on.
    fn timed(&self, kernel: &'static str, duration: Duration, method: TimingMethod) {
        if let Some(work) = self.take_launch(kernel, method) {
            work.done_in(duration);
        }
    }
}

/// The thread that waits for the GPU, so that no launching thread has to.
pub(crate) struct Reader {
    /// Nothing is sent on it. It closes when the thread ends, and unlike `join` has a timeout.
    ended: Receiver<()>,
}

impl Reader {
    fn start(measurements: Receiver<(GpuWork, ProfileDuration)>) -> std::io::Result<Self> {
        let (running, ended) = mpsc::channel();
        thread::Builder::new().name("burn-timings".into()).spawn(move || {
            for (work, profile) in measurements {
                // Each stream has a clock of its own, and cubecl names neither the stream nor the
                // device. So only lengths can be compared, and `done` would mix the clocks.
                if let Some(ticks) = pollster::block_on(profile.resolve()) {
                    work.done_in(ticks.duration());
                }
            }
            drop(running);
        })?;
        Ok(Self { ended })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.ended.recv_timeout(LAST_WAIT);
    }
}
