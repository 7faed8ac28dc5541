//! Tells where a thread is, as it launches work for the GPU.

use std::sync::Arc;

use crate::layer::{Tracker, local};
use crate::record::Place;
use crate::record::kernels::{Origin, Site};
use crate::record::timeline::SpanKey;

impl Tracker {
    /// The calling thread's innermost entry. It gives `None` during one of our own hooks.
    #[inline]
    pub(crate) fn launch_site(self: &Arc<Self>) -> Option<Site> {
        local::with(self, |thread| {
            let mut frames = thread.frames.iter();
            let innermost =
                frames.rfind(|frame| !frame.is_left_out && frame.cells.place != Place::NOWHERE);
            let origin = Origin {
                thread: thread.writer.as_ref().map_or(0, |writer| writer.thread().id()),
                span: SpanKey::of(innermost.map_or(0, |frame| frame.id)),
                entry_start_ns: innermost.map_or(0, |frame| frame.start),
                launch_ns: thread.recorder.clock.now(),
            };
            let clears = thread.control.enabled.then_some(thread.control.clears);
            Site { place: innermost.map(|frame| frame.cells.place), origin, clears }
        })
    }
}

#[cfg(feature = "kernels")]
impl crate::gpu::kernels::Stack for Arc<Tracker> {
    fn site(&self) -> Option<Site> {
        self.launch_site()
    }

    fn entries(&self) -> Vec<(crate::record::VariantId, Place)> {
        let entries = |thread: &mut super::Thread<'_>| {
            // A graph may be captured while the profiler is disabled, and launched after `enable`.
            let frames = thread.frames.iter().filter(|frame| !frame.is_left_out);
            frames.map(|frame| (frame.variant, frame.cells.place)).collect()
        };
        local::with(self, entries).unwrap_or_default()
    }
}
