//! Queues on which a program times its own work, on any GPU and through any API.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::api::Profiler;
use crate::layer::Tracker;
use crate::record::Recorder;
use crate::record::kernels::{Outcome, QueueId, Ticket};

/// One timeline of one GPU, to which the program hands the timestamps that its GPU API gives it.
///
/// The work counts as kernels do: it is credited to the span in which it was begun, and is in the
/// report, the flame graph, slow calls, the timeline and the exporters. For wgpu, the crate
/// `tracing-gpu-wgpu` does all of this in one line a pass.
///
/// # Example: time a blur
///
/// ```
/// let profiler = tracing_gpu::builder().init()?;
/// let queue = profiler.gpu_queue("vulkan:0");
///
/// let work = tracing::info_span!("frame").in_scope(|| queue.work("blur"));
/// if work.is_wanted() { /* ask the API for timestamps around the work */ }
///
/// // This can be frames later, and on any thread.
/// let (start_ns, end_ns) = (7_000_000, 9_000_000);
/// work.done(start_ns, end_ns);
///
/// let snapshot = profiler.snapshot();
/// assert_eq!(snapshot.find("frame", &[]).unwrap().kernel_time().unwrap().as_millis(), 2);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct GpuQueue(Option<(Arc<Tracker>, QueueId)>);

/// Work on any GPU.
impl Profiler {
    /// The queue of this name. All the timestamps that it is given must come from one clock.
    pub fn gpu_queue(&self, name: &str) -> GpuQueue {
        GpuQueue(self.sources().map(|all| (all.tracker.clone(), all.recorder.queue(name))))
    }
}

impl GpuQueue {
    /// Begins a piece of work, and notes the calling thread's innermost span with its labels.
    ///
    /// The name becomes a row of the report, so keep ids and sizes out of it.
    pub fn work(&self, name: &str) -> GpuWork {
        GpuWork(self.0.as_ref().and_then(|(tracker, queue)| {
            let ticket = tracker.recorder.begin_work(*queue, name, || tracker.launch_site())?;
            Some((tracker.recorder.clone(), ticket))
        }))
    }

    /// Says what the queue's clock reads at this moment, which relates it to the host's clock.
    ///
    /// The timeline then draws the queue's work where it really ran; otherwise it estimates that.
    /// The report then also says why the queue was idle. Clocks drift apart, so call it again now and then.
    pub fn calibrate(&self, now_ns: u64) {
        if let Some((tracker, queue)) = &self.0 {
            tracker.recorder.calibrate_queue(*queue, now_ns);
        }
    }

    /// Has the report say why work on this queue is not timed, as on a device with no timestamps.
    /// A profiler keeps the first such reason, as [`Health::queue_error`](crate::Health::queue_error).
    pub fn report_error(&self, reason: &str) {
        if let Some((tracker, queue)) = &self.0 {
            tracker.recorder.note_queue_error(*queue, reason);
        }
    }
}

impl fmt::Debug for GpuQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name =
            self.0.as_ref().and_then(|(tracker, id)| tracker.recorder.kernels.queue_name(*id));
        f.debug_tuple("GpuQueue").field(&name.unwrap_or_default()).finish()
    }
}

/// A piece of work that waits for its times. It comes from [`GpuQueue::work`].
///
/// If it is dropped, or is still pending at [`finish`](Profiler::finish), it counts in
/// [`Health::kernels_untimed`](crate::Health::kernels_untimed).
#[must_use = "work that is dropped counts as lost; call `done`, `done_in` or `cancel`"]
pub struct GpuWork(Option<(Arc<Recorder>, Ticket)>);

impl GpuWork {
    /// Whether its times will be used. If not, there is no need to ask the GPU for them, and it can
    /// just be dropped.
    ///
    /// It is false while the profiler is disabled, after `finish`, and while 65,536 pieces of work are
    /// pending on the queue.
    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    /// Gives its start and its end, in nanoseconds on the queue's own clock.
    ///
    /// GPU APIs give zero for a timestamp that was never written. So work whose start is zero, or after
    /// its end, counts in `kernels_untimed`.
    pub fn done(mut self, start_ns: u64, end_ns: u64) {
        self.end(Outcome::Ran { start_ns, end_ns });
    }

    /// Gives only its length, for an API that has no timestamps. A length of zero counts in
    /// `kernels_untimed`.
    ///
    /// It cannot be told whether such work overlapped, so the queue's busy time is the sum of the
    /// lengths, up to the time that has passed.
    pub fn done_in(mut self, duration: Duration) {
        self.end(Outcome::Lasted { ns: duration.as_nanos().try_into().unwrap_or(u64::MAX) });
    }

    /// Says that the work never ran, so that it counts neither as a launch nor as a loss.
    pub fn cancel(mut self) {
        self.end(Outcome::Cancelled);
    }

    fn end(&mut self, outcome: Outcome) {
        if let Some((recorder, ticket)) = self.0.take() {
            recorder.end_work(ticket, outcome);
        }
    }
}

impl Drop for GpuWork {
    fn drop(&mut self) {
        self.end(Outcome::Untimed);
    }
}

impl fmt::Debug for GpuWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuWork").field("is_wanted", &self.is_wanted()).finish_non_exhaustive()
    }
}
