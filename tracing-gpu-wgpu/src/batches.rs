//! Keeps the batches of one device. A batch is a query set with a *slot* for the two timestamps of
//! each of its passes. A new pass gets the next free slot in the newest batch.

use std::sync::{Arc, Mutex, Weak};

use tracing_gpu::GpuWork;
use wgpu::wgc::command::CommandEncoder as CoreEncoder;
use wgpu::wgc::device::Device as CoreDevice;

use crate::batch::{Batch, PendingPass, lock};
use crate::encoded::OpenEncoders;

const MAX_BATCHES: usize = 8;
/// Metal allows a device 32 query sets, and wgpu loses the device if one more is asked for. The
/// program may need most of them itself. For example, cubecl takes up to 28.
const MAX_BATCHES_ON_METAL: usize = 4;
/// A render pass costs wgpu more the larger its query set is, so batches are small while few of
/// them have pending passes, and double in size as more do. They grow up to the largest query set
/// that wgpu allows. On Metal, where we may have only a few, they all have that size.
const MIN_SLOTS: u32 = 512;
const MAX_SLOTS: u32 = wgpu::QUERY_SET_MAX_QUERIES / 2;

pub(crate) struct Batches {
    pub(crate) device: wgpu::Device,
    /// The same device as wgpu-core knows it. Its address tells one device from another.
    pub(crate) core: Arc<CoreDevice>,
    tick_ns: f32,
    is_metal: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The batches, of which the newest is last.
    all: Vec<Arc<Batch>>,
    /// How many slots of the newest batch have not been given to a pass yet.
    free_slots: u32,
    encoders: OpenEncoders,
}

impl Batches {
    /// Gives the batches of a device. All timers of one device share them, so that the limits hold
    /// however many timers there are.
    pub(crate) fn of(device: &wgpu::Device, core: Arc<CoreDevice>, tick_ns: f32) -> Arc<Self> {
        static BY_DEVICE: Mutex<Vec<(Weak<CoreDevice>, Weak<Batches>)>> = Mutex::new(Vec::new());
        let mut by_device = lock(&BY_DEVICE);
        by_device.retain(|(_, batches)| batches.strong_count() > 0);
        let known = by_device.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(&core));
        if let Some(batches) = known.and_then(|(_, batches)| batches.upgrade()) {
            return batches;
        }
        let is_metal = device.adapter_info().backend == wgpu::Backend::Metal;
        let batches = Arc::new(Self {
            device: device.clone(),
            core,
            tick_ns,
            is_metal,
            state: Mutex::default(),
        });
        by_device.push((Arc::downgrade(&batches.core), Arc::downgrade(&batches)));
        batches
    }

    /// Gives a pass of `encoder` a slot, unless its times are not wanted or too many passes are
    /// pending. In that case `work` is dropped, which counts a wanted pass as lost.
    pub(crate) fn add_pass(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        core: &Arc<CoreEncoder>,
        work: GpuWork,
    ) -> Result<Option<(Arc<Batch>, u32)>, wgpu::Error> {
        let state = &mut *lock(&self.state);
        // Each encoder gets one chance to read the times of earlier passes, at its first pass.
        if !state.encoders.contains(core) {
            for (age, batch) in state.all.iter().rev().enumerate() {
                let is_filling = age == 0 && state.free_slots > 0 && work.is_wanted();
                if batch.wants_this_encoder(is_filling) {
                    batch.read_finished_passes(encoder);
                }
            }
        }
        if !work.is_wanted() {
            return Ok(None);
        }
        if state.free_slots == 0 {
            self.add_batch(state)?;
        }
        let Some(batch) = state.all.last().filter(|_| state.free_slots > 0) else {
            return Ok(None);
        };
        let slot = batch.slots - state.free_slots;
        state.free_slots -= 1;
        state.encoders.add(encoder, core, batch, PendingPass::new(slot, work));
        Ok(Some((batch.clone(), slot)))
    }

    /// Commands that read the times of all the passes that have finished, if there are any.
    pub(crate) fn collect(&self) -> Option<wgpu::CommandBuffer> {
        // Without its queue, a device panics when it is asked for commands.
        let _queue = self.core.get_queue()?;
        let state = lock(&self.state);
        if !state.all.iter().any(|batch| batch.can_be_read()) {
            return None;
        }
        let descriptor = wgpu::CommandEncoderDescriptor { label: Some("tracing-gpu") };
        let mut encoder = self.device.create_command_encoder(&descriptor);
        for batch in &state.all {
            batch.read_finished_passes(&mut encoder);
        }
        drop(state);
        Some(encoder.finish())
    }

    pub(crate) fn has_pending(&self) -> bool {
        lock(&self.state).all.iter().any(Batch::has_pending)
    }

    /// Removes the batches that have no pending pass. Then it adds an empty batch, unless too many
    /// are left. If one of the removed batches has the right size, that one is used again.
    fn add_batch(&self, state: &mut State) -> Result<(), wgpu::Error> {
        state.encoders = OpenEncoders::default();
        let done = Vec::from_iter(state.all.extract_if(.., |batch| !batch.has_pending()));
        let (limit, slots) = if self.is_metal {
            (MAX_BATCHES_ON_METAL, MAX_SLOTS)
        } else {
            (MAX_BATCHES, MAX_SLOTS.min(MIN_SLOTS << state.all.len().saturating_sub(1)))
        };
        if state.all.len() < limit {
            let batch =
                match done.into_iter().find(|batch| batch.slots == slots && batch.try_reuse()) {
                    Some(batch) => batch,
                    None => Arc::new(Batch::new(&self.device, slots, self.tick_ns)?),
                };
            state.all.push(batch);
            state.free_slots = slots;
        }
        Ok(())
    }
}
