//! Follows each span from its creation to its close, and times it.
//!
//! `tracing` calls a subscriber (`subscribers/`) when a span is made, recorded on, entered, exited
//! or closed. The subscriber passes that call on to a function of `hooks.rs`, which we call a
//! *hook*. Each hook finds the calling thread's state and leaves the work to `thread/`.
//!
//! An *entry* of a span lasts from one enter to its exit. A *call* lasts from the span's first
//! enter until the program drops the span, so the call of a future has an entry for each poll.
//!
//! In a steady state a hook takes no lock and allocates nothing. It writes only to its thread's
//! share of the totals and to its span's own state (`slots.rs`). A hook never panics, does I/O or
//! emits an event.

mod cache;
mod call;
mod callsite;
mod extras;
mod fields;
mod filter;
mod hooks;
mod in_flight;
mod local;
mod metric_options;
mod pending;
mod slots;
mod subscribers;
mod table;
mod thread;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use self::callsite::CallsiteInfo;
pub use self::filter::SpanFilter;
pub(crate) use self::filter::{default_targets, parse_targets};
pub(crate) use self::metric_options::MetricOptions;
use self::slots::SpanSlots;
pub use self::subscribers::GpuLayer;
pub(crate) use self::subscribers::{Beside, Standalone};
pub(crate) use self::thread::Thread;
use crate::base::interner::Interner;
use crate::gpu::StreamTiming;
use crate::nvtx;
use crate::record::{Recorder, SeriesId};

/// The state that the hooks of one profiler share between all threads. The hooks are its methods.
pub(crate) struct LayerState {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) filter: SpanFilter,
    /// It is `None` unless a tool such as Nsight is attached.
    pub(crate) nvtx: Option<nvtx::AttachedTool>,
    pub(crate) gpu: StreamTiming,
    /// The callsites that the hooks have met, by number.
    callsites: Interner<CallsiteInfo>,
    /// The state of each live span.
    slots: SpanSlots,
    /// The series in which a snapshot has found a stuck call, each with how many times the totals
    /// had been cleared by then. Later snapshots keep a row for these series.
    were_stuck: Mutex<HashMap<SeriesId, u64>>,
    /// Whether we know that no per-layer filter keeps any span from the hooks.
    is_unfiltered: AtomicBool,
    /// Whether the hooks have met a span that our own filter leaves out.
    has_ignored_a_span: AtomicBool,
    /// Whether the hooks are told when the program drops a span's last handle. Our own subscribers
    /// tell them, but a layer on the application's subscriber hears only of the span's close.
    sees_handles: AtomicBool,
    /// Whether the layer has been dropped.
    is_detached: AtomicBool,
}

impl LayerState {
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
            callsites: Interner::default(),
            slots: SpanSlots::new(),
            were_stuck: Mutex::default(),
            is_unfiltered: false.into(),
            has_ignored_a_span: false.into(),
            sees_handles: false.into(),
            is_detached: false.into(),
        }
    }

    /// Whether no filter hides a span, so that a thread's stack has every span that the thread is
    /// in.
    fn sees_all_spans(&self) -> bool {
        self.is_unfiltered.load(Relaxed) && !self.has_ignored_a_span.load(Relaxed)
    }

    /// Notes that our filter has left a span out. The first time, this makes every thread update
    /// its copy of `sees_all_spans`.
    fn note_ignored_span(&self) {
        if !self.has_ignored_a_span.swap(true, Relaxed) {
            self.recorder.advance_epoch();
        }
    }

    /// Whether the entry of `span` that began at `start` can still exit on its own thread. It
    /// cannot if the span has closed, or if its guard was dropped on another thread.
    pub(crate) fn will_exit(&self, span: u64, start: u64) -> bool {
        let slot = self.slots.get(span);
        slot.is_some_and(|slot| {
            slot.extras().is_none_or(|extras| !extras.has_unmatched_exit(start))
        })
    }

    /// The flight recorder's contents, with the open entries and the calls in flight, if it is on.
    #[cfg(feature = "timeline")]
    pub(crate) fn trace(&self) -> Option<impl Iterator<Item = crate::snapshot::Trace> + use<>> {
        self.recorder.dump(|| self.calls_for_timeline(), &|span, start| {
            let mut details = Default::default();
            let slot = self.slots.get(span)?;
            if !self.will_exit(span, start) {
                return None;
            }
            slot.copy_details(&mut details);
            Some(details)
        })
    }

    /// Runs `act` on the calling thread's state. The public API uses this from outside any hook. It
    /// returns `None` if that state is out of reach, as it is inside a hook or while the thread
    /// ends.
    pub(crate) fn on_this_thread<R>(
        self: &Arc<Self>,
        act: impl FnOnce(&mut Thread<'_>) -> R,
    ) -> Option<R> {
        local::with(self, act)
    }
}
