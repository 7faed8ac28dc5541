//! The crate's public types: a [`Timer`] for each device, and a [`Pass`] for each pass that it
//! times.

use std::fmt;
use std::sync::Arc;

use tracing_gpu::{GpuQueue, Profiler};
use wgpu::wgc::resource::ParentDevice;

use crate::batch::Batch;
use crate::batches::Batches;

const NO_FEATURE: &str = "no pass is timed, because the device was made without \
    `wgpu::Features::TIMESTAMP_QUERY`; put that among its `required_features` if the adapter has it";
const NO_CORE: &str = "no pass is timed, because the device has a custom backend; hand its \
    timestamps to `Profiler::gpu_queue` yourself";
const OTHER_DEVICE: &str = "a pass was not timed, because its encoder is of another device; give \
    each device a `Timer` of its own";
const DROPPED_EARLY: &str = "the last passes were not timed, because the `Timer` was dropped while \
    they were pending; fetch their times with `Timer::collect` first";

/// Times the passes of one device. It is cheap to clone, and any number of threads may share it.
#[derive(Clone)]
pub struct Timer {
    queue: GpuQueue,
    /// It is `None` if the device cannot be timed.
    batches: Option<Arc<Batches>>,
}

impl Timer {
    /// A timer whose work is reported under the adapter's name, such as `NVIDIA T4 (vulkan)`.
    ///
    /// If the device was made without [`wgpu::Features::TIMESTAMP_QUERY`], the timer does nothing,
    /// and the report says why.
    pub fn new(profiler: &Profiler, device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let wgpu::AdapterInfo { name, backend, device_pci_bus_id: bus, .. } = device.adapter_info();
        // Two cards of one model have different clocks, and the address tells them apart.
        let address = if bus.is_empty() { bus } else { format!(" at {bus}") };
        Self::on_queue(profiler.gpu_queue(&format!("{name} ({backend}{address})")), device, queue)
    }

    /// Like [`new`](Self::new), for a [`GpuQueue`] that you have named yourself.
    pub fn on_queue(gpu_queue: GpuQueue, device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let has_timestamps = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let Some(core) = device.as_core().filter(|_| has_timestamps) else {
            gpu_queue.report_error(if has_timestamps { NO_CORE } else { NO_FEATURE });
            return Self { queue: gpu_queue, batches: None };
        };
        Self {
            queue: gpu_queue,
            batches: Some(Batches::of(device, core, queue.get_timestamp_period())),
        }
    }

    /// Prepares to time the one pass that you are about to begin on `encoder`, and notes the
    /// current span. Give the result's [`compute`](Pass::compute) or [`render`](Pass::render) to
    /// that pass.
    ///
    /// It may add commands to `encoder`, which read the times of earlier passes. So, as for any
    /// command, the encoder must have no pass open. Only `forget_lifetime` lets a program break
    /// that rule.
    pub fn pass(&self, name: &str, encoder: &mut wgpu::CommandEncoder) -> Pass {
        let Some(batches) = &self.batches else { return Pass(None) };
        let work = self.queue.work(name);
        let Some(core) = encoder.as_core().filter(|core| Arc::ptr_eq(core.device(), &batches.core))
        else {
            self.queue.report_error(OTHER_DEVICE);
            return Pass(None);
        };
        Pass(batches.add_pass(encoder, &core, work).unwrap_or_else(|error| {
            self.queue
                .report_error(&format!("a pass was not timed, for want of a query set: {error}"));
            None
        }))
    }

    /// Commands that read the times of the passes that have finished, or `None` if there are none.
    ///
    /// [`pass`](Self::pass) reads those times too, so this is needed only when no more passes
    /// follow: before the profiler's `finish`, or when the program goes idle.
    ///
    /// ```
    /// fn collect_all(timer: &tracing_gpu_wgpu::Timer, device: &wgpu::Device, queue: &wgpu::Queue)
    /// -> Result<(), wgpu::PollError> {
    ///     device.poll(wgpu::PollType::wait_indefinitely())?;
    ///     while let Some(commands) = timer.collect() {
    ///         queue.submit([commands]);
    ///         device.poll(wgpu::PollType::wait_indefinitely())?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    #[must_use = "the commands must be submitted"]
    pub fn collect(&self) -> Option<wgpu::CommandBuffer> {
        self.batches.as_ref()?.collect()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let batches = self.batches.take().and_then(Arc::into_inner);
        if batches.is_some_and(|batches| batches.has_pending()) {
            self.queue.report_error(DROPPED_EARLY);
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timer").field(&self.queue).finish()
    }
}

/// Where one pass is to write its timestamps. It comes from [`Timer::pass`].
///
/// Give it to exactly one pass, and drop it once that has begun. If several passes use it, only the
/// last is timed.
#[must_use = "give `compute()` or `render()` to the pass, as its `timestamp_writes`"]
pub struct Pass(Option<(Arc<Batch>, u32)>);

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pass").field("is_timed", &self.0.is_some()).finish_non_exhaustive()
    }
}

impl Pass {
    /// The `timestamp_writes` of a compute pass. It is `None` if the pass is not to be timed.
    pub fn compute(&self) -> Option<wgpu::ComputePassTimestampWrites<'_>> {
        self.0.as_ref().map(|(batch, slot)| wgpu::ComputePassTimestampWrites {
            query_set: &batch.query_set,
            beginning_of_pass_write_index: Some(2 * slot),
            end_of_pass_write_index: Some(2 * slot + 1),
        })
    }

    /// The `timestamp_writes` of a render pass. It is `None` if the pass is not to be timed.
    pub fn render(&self) -> Option<wgpu::RenderPassTimestampWrites<'_>> {
        self.0.as_ref().map(|(batch, slot)| wgpu::RenderPassTimestampWrites {
            query_set: &batch.query_set,
            beginning_of_pass_write_index: Some(2 * slot),
            end_of_pass_write_index: Some(2 * slot + 1),
        })
    }
}
