//! Queues on which a program times its own work, on any GPU and through any API.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::api::Profiler;
use crate::layer::LayerState;
use crate::record::Recorder;
use crate::record::kernels::{Outcome, QueueId, Ticket};

/// A queue of work on one GPU, which the program times itself with the timestamps of its GPU API.
/// [`Profiler::gpu_queue`] makes one.
///
/// The profiler treats each piece of work as it treats a CUDA kernel. The work is credited to the
/// span in which it was begun, and appears in the report, the flame graph, slow calls, the timeline
/// and the exported metrics. For wgpu, the crate `tracing-gpu-wgpu` does the timing for you, with
/// one line of code for each pass.
///
/// A queue's observed time runs from its creation, and is raised if its timestamps cover more. If
/// the device's clock wraps round, the work that runs across that moment is lost.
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
pub struct GpuQueue(Option<(Arc<LayerState>, QueueId)>);

/// Work on any GPU.
impl Profiler {
    /// Returns the queue that has this name. All the timestamps that you give to one queue must
    /// come from the same clock.
    pub fn gpu_queue(&self, name: &str) -> GpuQueue {
        let Some(sources) = self.sources() else { return GpuQueue(None) };
        GpuQueue(Some((sources.layer_state.clone(), sources.recorder.queue(name))))
    }
}

impl GpuQueue {
    /// Begins a piece of work, which is credited to the calling thread's innermost span and that
    /// span's labels.
    ///
    /// The name becomes a row of the report, so keep ids and sizes out of it.
    pub fn work(&self, name: &str) -> GpuWork {
        let Some((layer_state, queue)) = &self.0 else { return GpuWork(None) };
        let ticket = layer_state.recorder.begin_work(*queue, name, || layer_state.launch_site());
        GpuWork(ticket.map(|ticket| (layer_state.recorder.clone(), ticket)))
    }

    /// Tells the profiler what the queue's clock reads at this moment, so that it can relate that
    /// clock to the host's.
    ///
    /// With a calibration, the timeline draws the queue's work at the time when it really ran, and
    /// the report says why the queue was idle. Without one, the timeline can only estimate when the
    /// work ran. Clocks drift apart, so call this again from time to time.
    ///
    /// Once the two clocks have drifted 1 ms apart, the queue's idle time has the cause `unknown`
    /// until the next calibration.
    pub fn calibrate(&self, now_ns: u64) {
        if let Some((layer_state, queue)) = &self.0 {
            layer_state.recorder.calibrate_queue(*queue, now_ns);
        }
    }

    /// Gives the reason why work on this queue cannot be timed, such as a device that has no
    /// timestamps, for the report to show. A profiler keeps only the first such reason, as
    /// [`Health::queue_error`](crate::Health::queue_error).
    pub fn report_error(&self, reason: &str) {
        if let Some((layer_state, queue)) = &self.0 {
            layer_state.recorder.note_queue_error(*queue, reason);
        }
    }
}

impl fmt::Debug for GpuQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self
            .0
            .as_ref()
            .and_then(|(layer_state, id)| layer_state.recorder.kernels.queue_name(*id));
        f.debug_tuple("GpuQueue").field(&name.unwrap_or_default()).finish()
    }
}

/// A piece of work on a [`GpuQueue`] whose times are not known yet. [`GpuQueue::work`] makes it.
///
/// End it with [`done`](Self::done), [`done_in`](Self::done_in) or [`cancel`](Self::cancel). If it
/// is dropped instead, or is still pending at [`finish`](Profiler::finish), it is counted in
/// [`Health::kernels_untimed`](crate::Health::kernels_untimed).
#[must_use = "work that is dropped counts as lost; call `done`, `done_in` or `cancel`"]
pub struct GpuWork(Option<(Arc<Recorder>, Ticket)>);

impl GpuWork {
    /// Whether the profiler will use the times of this work. If not, you need not ask the GPU for
    /// timestamps, and can simply drop the work.
    ///
    /// It is false for work that was begun while the profiler was disabled, after `finish`, or
    /// while 65,536 pieces of work were pending on the queue.
    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    /// Records when the work started and ended, in nanoseconds on the queue's own clock.
    ///
    /// GPU APIs give zero for a timestamp that was never written. So if the start is zero, or is
    /// after the end, the work is counted in `kernels_untimed`.
    pub fn done(mut self, start_ns: u64, end_ns: u64) {
        self.end(Outcome::Ran { start_ns, end_ns });
    }

    /// Records only how long the work took, for an API that has no timestamps. Work with a duration
    /// of zero is counted in `kernels_untimed`.
    ///
    /// The profiler cannot tell whether such pieces of work overlapped. So the queue's busy time is
    /// the sum of their durations, but never more than the time that has passed.
    pub fn done_in(mut self, duration: Duration) {
        self.end(Outcome::Lasted { ns: duration.as_nanos().try_into().unwrap_or(u64::MAX) });
    }

    /// Records that the work never ran. It is then counted neither as a launch nor in
    /// `kernels_untimed`.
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
