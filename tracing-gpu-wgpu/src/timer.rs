//! What the program calls: it gives each pass a pair of queries from the newest batch.

use std::fmt;
use std::sync::{Arc, Mutex};

use tracing_gpu::{GpuQueue, Profiler};
use wgpu::wgc::resource::ParentDevice;

use crate::batch::{Batch, Timed, lock};
use crate::encoded::OpenEncoders;

/// Metal allows a device 32 query sets, and the program may need some of its own.
const MAX_BATCHES: usize = 8;
/// A render pass costs wgpu more the larger its query set is, so batches are small while few of them
/// have pending passes. The largest fills the largest query set that wgpu allows.
const MIN_PASSES: u32 = 256;
const MAX_PASSES: u32 = wgpu::QUERY_SET_MAX_QUERIES / 2;

const NO_FEATURE: &str = "the device was made without `wgpu::Features::TIMESTAMP_QUERY`; put that \
    among its `required_features` if the adapter has it";

const OTHER_DEVICE: &str = "its `Timer` was given an encoder of another device, and each device needs a `Timer` of its own";
const NO_CORE: &str = "its device has a custom backend";

/// Times the passes of one device. It is cheap to clone, and any number of threads may share it.
#[derive(Clone)]
pub struct Timer(Option<Arc<Active>>);

/// A timer whose device has timestamps.
struct Active {
    device: wgpu::Device,
    core: Arc<wgpu::wgc::device::Device>,
    queue: GpuQueue,
    tick_ns: f32,
    batches: Mutex<Batches>,
}

#[derive(Default)]
struct Batches {
    /// The newest is last, and new passes go to it.
    all: Vec<Arc<Batch>>,
    /// How many passes the newest has been given.
    used: u32,
    encoders: OpenEncoders,
}

impl Timer {
    /// A timer whose work is reported under the adapter's name, such as `NVIDIA T4 (vulkan)`.
    ///
    /// If the device was made without [`wgpu::Features::TIMESTAMP_QUERY`], the timer does nothing, and
    /// the report says why.
    pub fn new(profiler: &Profiler, device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let wgpu::AdapterInfo { name, backend, device_pci_bus_id: bus, .. } = device.adapter_info();
        // Two cards of one model have different clocks, and the address tells them apart.
        let address = if bus.is_empty() { bus } else { format!(" at {bus}") };
        Self::on_queue(profiler.gpu_queue(&format!("{name} ({backend}{address})")), device, queue)
    }

    /// Like [`new`](Self::new), for a [`GpuQueue`] that you have named yourself.
    pub fn on_queue(gpu_queue: GpuQueue, device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            gpu_queue.report_error(NO_FEATURE);
            return Self(None);
        }
        let Some(core) = device.as_core() else {
            gpu_queue.report_error(NO_CORE);
            return Self(None);
        };
        Self(Some(Arc::new(Active {
            device: device.clone(),
            core,
            queue: gpu_queue,
            tick_ns: queue.get_timestamp_period(),
            batches: Mutex::default(),
        })))
    }

    /// Prepares to time the pass that you are about to begin on `encoder`, and notes the current span.
    /// Give the result's [`compute`](Pass::compute) or [`render`](Pass::render) to that pass.
    ///
    /// It may add commands to `encoder`, which read the times of earlier passes. So, as for any command,
    /// the encoder must have no pass open. Only `forget_lifetime` lets a program break that rule.
    pub fn pass(&self, name: &str, encoder: &mut wgpu::CommandEncoder) -> Pass {
        let Some(timer) = &self.0 else { return Pass(None) };
        // Wherever this returns early, `work` is dropped, which counts the pass as lost.
        let work = timer.queue.work(name);
        let Some(core) = encoder.as_core().filter(|core| Arc::ptr_eq(core.device(), &timer.core))
        else {
            timer.queue.report_error(OTHER_DEVICE);
            return Pass(None);
        };
        let batches = &mut *lock(&timer.batches);
        batches.read_finished_passes(encoder);
        if !work.is_wanted() {
            return Pass(None);
        }
        if batches.all.last().is_none_or(|newest| batches.used >= newest.slots) {
            batches.add_batch(timer);
        }
        let slot = batches.used;
        let Some(batch) = batches.all.last().filter(|newest| slot < newest.slots) else {
            return Pass(None);
        };
        batches.used += 1;
        batches.encoders.add(encoder, &core, batch, Timed { slot, work, reads: 0 });
        Pass(Some((batch.query_set.clone(), slot)))
    }

    /// Commands that read the times of the passes that have finished, or `None` if there are none.
    ///
    /// [`pass`](Self::pass) reads those times too, so this is needed only when no more passes follow:
    /// before the profiler's `finish`, or when the program goes idle.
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
        let timer = self.0.as_ref()?;
        let mut batches = lock(&timer.batches);
        if !batches.all.iter().any(|batch| batch.can_be_read()) {
            return None;
        }
        let label = Some("tracing-gpu");
        let mut encoder =
            timer.device.create_command_encoder(&wgpu::CommandEncoderDescriptor { label });
        batches.read_finished_passes(&mut encoder);
        drop(batches);
        Some(encoder.finish())
    }
}

impl Batches {
    fn read_finished_passes(&mut self, encoder: &mut wgpu::CommandEncoder) {
        for batch in &self.all {
            batch.read_finished_passes(encoder);
        }
    }

    /// Drops the batches that are done with, and adds one unless too many are left.
    fn add_batch(&mut self, timer: &Active) {
        // No slot is free until a new batch has been made, whichever is now the last.
        self.used = u32::MAX;
        self.encoders = OpenEncoders::default();
        self.all.retain(Batch::has_pending);
        if self.all.len() == MAX_BATCHES {
            return;
        }
        let slots = (MIN_PASSES << self.all.len().saturating_sub(1)).min(MAX_PASSES);
        match Batch::new(&timer.device, slots, timer.tick_ns) {
            Ok(batch) => {
                self.all.push(Arc::new(batch));
                self.used = 0;
            }
            Err(error) => {
                timer.queue.report_error(&format!("wgpu could not make a query set: {error}"))
            }
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timer").field(&self.0.as_ref().map(|timer| &timer.queue)).finish()
    }
}

/// Where one pass is to write its timestamps. It comes from [`Timer::pass`].
///
/// It can be dropped as soon as the pass has begun.
#[derive(Debug)]
#[must_use = "give `compute()` or `render()` to the pass, as its `timestamp_writes`"]
pub struct Pass(Option<(wgpu::QuerySet, u32)>);

impl Pass {
    /// The `timestamp_writes` of a compute pass. It is `None` if the pass is not to be timed.
    pub fn compute(&self) -> Option<wgpu::ComputePassTimestampWrites<'_>> {
        self.0.as_ref().map(|(query_set, slot)| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(2 * slot),
            end_of_pass_write_index: Some(2 * slot + 1),
        })
    }

    /// The `timestamp_writes` of a render pass. It is `None` if the pass is not to be timed.
    pub fn render(&self) -> Option<wgpu::RenderPassTimestampWrites<'_>> {
        self.0.as_ref().map(|(query_set, slot)| wgpu::RenderPassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(2 * slot),
            end_of_pass_write_index: Some(2 * slot + 1),
        })
    }
}
