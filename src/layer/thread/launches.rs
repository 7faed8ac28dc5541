//! Tells kernel timing where a thread is, as it launches work for the GPU.

use std::sync::Arc;

use super::{Frame, Thread};
use crate::gpu::kernels::{Site, Stack};
use crate::layer::{Tracker, local};
use crate::record::kernels::Origin;
use crate::record::timeline::SpanKey;
use crate::record::{Place, VariantId};

impl Stack for Arc<Tracker> {
    fn site(&self) -> Option<Site> {
        local::with(self, |thread| {
            let innermost = thread.placed_frames().next_back();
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

    fn entries(&self) -> Vec<(VariantId, Place)> {
        let entries = |thread: &mut Thread<'_>| {
            // A graph may be captured while the profiler is disabled, and launched after `enable`.
            let frames = thread.frames.iter().filter(|frame| !frame.is_left_out);
            frames.map(|frame| (frame.variant, frame.cells.place)).collect()
        };
        local::with(self, entries).unwrap_or_default()
    }
}

impl<'a> Thread<'a> {
    fn placed_frames(&self) -> impl DoubleEndedIterator<Item = &Frame<'a>> {
        self.frames.iter().filter(|frame| !frame.is_left_out && frame.cells.place != Place::NOWHERE)
    }
}
