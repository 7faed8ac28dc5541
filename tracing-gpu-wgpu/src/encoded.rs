//! Holds the passes of each encoder until wgpu says that the encoder has finished on the GPU.
//!
//! The passes of one encoder share one callback, since each callback costs the program time in its
//! `submit`. If the encoder is dropped, wgpu drops the callback. That drops the `GpuWork` of each
//! pass, which counts the pass as lost.

use std::sync::{Arc, Mutex, Weak};

use wgpu::wgc::command::CommandEncoder as CoreEncoder;

use crate::batch::{Batch, PendingPass, lock};

/// The encoders that are still being recorded, and that have passes in the newest batch.
#[derive(Default)]
pub(crate) struct OpenEncoders(Vec<OpenEncoder>);

struct OpenEncoder {
    /// A `Weak` keeps the allocation, so no later encoder can get the same address.
    encoder: Weak<CoreEncoder>,
    /// The encoder's passes. The callback owns this list, so it is dropped with the callback.
    passes: Weak<Mutex<Vec<PendingPass>>>,
}

/// If more encoders than this are open, the oldest is forgotten. Its next pass then gets a new
/// callback.
const MAX_OPEN: usize = 32;

impl OpenEncoders {
    pub(crate) fn contains(&self, core: &Arc<CoreEncoder>) -> bool {
        self.find(core).is_some()
    }

    fn find(&self, core: &Arc<CoreEncoder>) -> Option<&OpenEncoder> {
        self.0.iter().find(|open| open.encoder.as_ptr() == Arc::as_ptr(core))
    }

    /// Arranges for `pass` to be handed to `batch` once `encoder` has finished on the GPU. `core`
    /// is the same encoder as wgpu-core knows it.
    pub(crate) fn add(
        &mut self,
        encoder: &wgpu::CommandEncoder,
        core: &Arc<CoreEncoder>,
        batch: &Arc<Batch>,
        pass: PendingPass,
    ) {
        if let Some(passes) = self.find(core).and_then(|open| open.passes.upgrade()) {
            lock(&passes).push(pass);
            return;
        }
        self.0.retain(|open| open.encoder.strong_count() > 0);
        if self.0.len() == MAX_OPEN {
            self.0.remove(0);
        }
        let (batch, passes) = (batch.clone(), Arc::new(Mutex::new(vec![pass])));
        self.0.push(OpenEncoder { encoder: Arc::downgrade(core), passes: Arc::downgrade(&passes) });
        encoder.on_submitted_work_done(move || batch.note_finished(&mut lock(&passes)));
    }
}
