//! Follows spans from their making to their close.
//!
//! `tracing` calls the hooks of `hooks.rs`, through a `Registry` or through one of our own two
//! subscribers. Each hook finds the calling thread's state and leaves the work to `thread/`.
//!
//! In a steady state a hook takes no lock, allocates nothing, and writes only to its thread's
//! shard and its span's slot. It never panics, does I/O or emits an event.

mod cache;
mod call;
mod callsite;
mod extras;
mod feeds;
mod fields;
mod filter;
mod hooks;
mod in_flight;
mod local;
mod pending;
mod slots;
mod subscribers;
mod table;
mod thread;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use self::callsite::Plan;
pub(crate) use self::feeds::Feeds;
pub use self::filter::SpanFilter;
pub(crate) use self::filter::{default_targets, parse_targets};
use self::slots::Slots;
pub use self::subscribers::GpuLayer;
pub(crate) use self::subscribers::{Beside, Standalone};
pub(crate) use self::thread::Thread;
use crate::base::interner::Interner;
use crate::gpu::StreamTiming;
use crate::nvtx;
use crate::record::{Recorder, SeriesId};

/// What the hooks of one layer share, on every thread.
pub(crate) struct Tracker {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) filter: SpanFilter,
    /// It is `None` unless a tool such as Nsight is attached.
    pub(crate) nvtx: Option<nvtx::AttachedTool>,
    pub(crate) gpu: StreamTiming,
    plans: Interner<Plan>,
    slots: Slots,
    /// The series in which a snapshot has found a stuck call, each with the number of clears then.
    were_stuck: Mutex<HashMap<SeriesId, u64>>,
    /// Whether we know that no per-layer filter keeps a span from the hooks.
    is_unfiltered: AtomicBool,
    /// Whether the hooks have met a span that our own filter leaves out.
    has_ignored_a_span: AtomicBool,
    /// Whether we are told when a span loses its last handle. A mere layer is not.
    sees_handles: AtomicBool,
    /// Whether the layer has been dropped.
    is_detached: AtomicBool,
}

impl Tracker {
    pub(crate) fn new(
        recorder: Arc<Recorder>,
        filter: SpanFilter,
        nvtx: Option<nvtx::AttachedTool>,
        gpu: StreamTiming,
    ) -> Self {
        Self {
            recorder,
            filter,
            nvtx,
            gpu,
            plans: Interner::default(),
            slots: Slots::new(),
            were_stuck: Mutex::default(),
            is_unfiltered: false.into(),
            has_ignored_a_span: false.into(),
            sees_handles: false.into(),
            is_detached: false.into(),
        }
    }

    /// Whether every span that a thread is in has a frame on its stack.
    fn sees_all(&self) -> bool {
        self.is_unfiltered.load(Relaxed) && !self.has_ignored_a_span.load(Relaxed)
    }

    fn note_ignored_span(&self) {
        if !self.has_ignored_a_span.swap(true, Relaxed) {
            self.recorder.advance_epoch();
        }
    }

    /// Whether the entry of a span that began at `start` can still exit on its own thread.
    pub(crate) fn will_exit(&self, span: u64, start: u64) -> bool {
        let slot = self.slots.get(span);
        slot.is_some_and(|slot| slot.extras().is_none_or(|extras| !extras.has_stray(start)))
    }

    /// The flight recorder's contents, with the open entries and the calls in flight, if it is on.
    #[cfg(feature = "timeline")]
    pub(crate) fn trace(&self) -> Option<impl Iterator<Item = crate::snapshot::Trace> + use<>> {
        self.recorder.dump(|| self.calls_for_timeline(), &|span, start| {
            let mut details = Default::default();
            self.slots
                .get(span)
                .filter(|_| self.will_exit(span, start))?
                .copy_details(&mut details);
            Some(details)
        })
    }

    /// Runs `act` on the calling thread's state, for a handle that is used outside any hook. It
    /// gives `None` if that state is out of reach, as it is inside a hook or on a thread that ends.
    pub(crate) fn on_this_thread<R>(
        self: &Arc<Self>,
        act: impl FnOnce(&mut Thread<'_>) -> R,
    ) -> Option<R> {
        local::with(self, act)
    }
}
