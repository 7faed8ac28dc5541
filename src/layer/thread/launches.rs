//! Tells which entry a thread is in when it launches work for the GPU or calls the driver.
//!
//! It also keeps the thread's *history*, which says which span the thread was in from moment to
//! moment. The GPU's idle time is explained from that.

use std::sync::Arc;

use super::{Frame, Thread};
use crate::layer::{LayerState, local};
use crate::record::Place;
use crate::record::kernels::idle::Whereabouts;
use crate::record::kernels::{LaunchSite, Origin};
use crate::record::timeline::SpanKey;

impl<'a> Thread<'a> {
    /// The innermost entry that has a series and a tree node, to which a launch can be credited.
    #[inline]
    fn innermost_placed(&self) -> Option<&Frame<'a>> {
        self.frames.iter().rfind(|frame| !frame.is_left_out && frame.cells.place != Place::NOWHERE)
    }

    #[inline]
    fn whereabouts(&self) -> Whereabouts {
        let place = self.innermost_placed().map(|frame| frame.cells.place);
        Whereabouts::new(place, self.scopes.is_waiting())
    }

    /// Adds to the thread's history, if it keeps one. Call it after every change of the innermost
    /// entry. `when` gives the time of that change, and runs only if there is a history.
    #[inline(always)]
    pub(super) fn update_history(&mut self, when: impl FnOnce(&Self) -> u64) {
        if self.history.is_some() {
            self.write_history(when(self));
        }
    }

    pub(super) fn update_history_now(&mut self) {
        self.update_history(|thread| thread.recorder.clock.now());
    }

    #[inline(never)]
    fn write_history(&mut self, ns: u64) {
        let whereabouts = self.whereabouts();
        if let Some(history) = &mut self.history {
            history.note(ns, whereabouts);
        }
    }

    /// Starts or stops the thread's history, if that has been asked for. The thread has run no hook
    /// since the request, so it has been in its present span for all that time, and the history can
    /// begin back then.
    pub(super) fn follow_history_switch(&mut self) {
        let (book, whereabouts) = (&self.recorder.kernels, self.whereabouts());
        let since_ns = book.histories_since_ns();
        if std::mem::replace(&mut self.history_since_ns, since_ns) != since_ns {
            self.history =
                since_ns.map(|ns| book.histories.writer(self.shard_number, ns, whereabouts));
        }
    }

    /// Counts a blocking call to the driver that has just returned.
    #[cfg(feature = "kernels")]
    fn add_driver_call(&mut self, function: &str, start_ns: u64, end_ns: u64) {
        use crate::record::timeline::{Entry, Kind};
        if !self.control.enabled {
            return;
        }
        let ns = end_ns.saturating_sub(start_ns.max(self.control.cleared_at));
        let function = self.recorder.kernels.functions.number(function).0;
        let innermost = self.innermost_placed();
        let cells = innermost.map_or(self.cache.nowhere, |frame| frame.cells);
        let span = SpanKey::of(innermost.map_or(0, |frame| frame.id));
        cells.series.add_driver_call(function, ns);
        if let Some(writer) = &mut self.writer {
            let (kind, series) = (Kind::Driver, cells.place.series);
            writer.write(&Entry { kind, series, span, end_ns, ns, self_ns: function.into() });
        }
    }
}

impl LayerState {
    /// Where and when the calling thread is launching work: its innermost entry, and the time. It
    /// returns `None` during one of our own hooks, and on a thread that is ending or not profiled.
    #[inline]
    pub(crate) fn launch_site(self: &Arc<Self>) -> Option<LaunchSite> {
        local::with(self, |thread| {
            let bookmark = thread.history.as_mut().map(|history| history.bookmark());
            let innermost = thread.innermost_placed();
            let origin = Origin {
                thread: thread.writer.as_ref().map_or(0, |writer| writer.thread().id()),
                span: SpanKey::of(innermost.map_or(0, |frame| frame.id)),
                entry_start_ns: innermost.map_or(0, |frame| frame.start),
                launch_ns: thread.recorder.clock.now(),
            };
            let clears = thread.control.enabled.then_some(thread.control.clears);
            LaunchSite { place: innermost.map(|frame| frame.cells.place), origin, bookmark, clears }
        })
    }
}

#[cfg(feature = "kernels")]
impl crate::gpu::kernels::SpanStack for Arc<LayerState> {
    fn site(&self) -> Option<LaunchSite> {
        self.launch_site()
    }

    fn entries(&self) -> Vec<(crate::record::VariantId, Place)> {
        let entries = |thread: &mut Thread<'_>| {
            // Entries that are not counted are kept too, since a graph may be captured while the
            // profiler is disabled, and launched after `enable`.
            let frames = thread.frames.iter().filter(|frame| !frame.is_left_out);
            frames.map(|frame| (frame.variant, frame.cells.place)).collect()
        };
        local::with(self, entries).unwrap_or_default()
    }

    fn add_driver_call(&self, function: &str, start_ns: u64, end_ns: u64) {
        local::with(self, |thread| thread.add_driver_call(function, start_ns, end_ns));
    }
}
