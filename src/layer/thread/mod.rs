//! One thread's stack of entered spans, and the counting of its entries.
//!
//! An *entry* lasts from one enter of a span to its exit. While it lasts it is a [`Frame`] on the
//! stack, and its *level* is its position there, counting from zero for the outermost.
//!
//! `general.rs` can serve every span. Entering a span and setting a label first try the shortcuts
//! of `fast.rs`. Either way, a counted entry begins and ends in `entry.rs`.

mod calls;
mod entry;
mod errors;
mod fast;
mod flight_recorder;
mod frame;
mod general;
mod inherit;
mod launches;
mod long_calls;
mod memory;
mod nvtx_gpu_metrics;
mod repair;
mod scopes;

use tracing_core::Metadata;

use self::frame::Frame;
use self::inherit::Inheritance;
use super::LayerState;
use super::cache::Cache;
use super::slots::SpanSlot;
use crate::gpu;
use crate::nvtx;
use crate::record::kernels::idle;
use crate::record::timeline::RingWriter;
use crate::record::{Control, Epoch, Recorder, Shard};
use crate::snapshot::Loss;

/// One thread's state for one profiler. The fields that every span uses come first, so that they
/// take up few cache lines.
#[repr(C)]
pub(crate) struct Thread<'a> {
    /// The recorder's epoch when the thread last caught up. If the recorder's has changed, the
    /// copies here are out of date.
    epoch: Epoch,
    /// The slot that was used last. A span is usually made, entered, exited and closed in a row, so
    /// those four hooks look its slot up only once.
    slot: &'a SpanSlot,
    /// The entries that have not exited, the outermost first.
    frames: Vec<Frame<'a>>,
    /// The sum of the self times of all entries that have ended. How much it grows during an entry
    /// is the time of that entry's children.
    self_ns: u64,
    layer_state: &'a LayerState,
    recorder: &'a Recorder,
    /// The thread's share of the totals.
    shard: &'a Shard,
    /// Whether no filter hides any span from us, so that an empty stack means that the thread is in
    /// no span.
    sees_all_spans: bool,
    /// Whether a tool such as Nsight is attached.
    has_nvtx_tool: bool,
    /// Whether `enter_fast` may be used: the profiler is enabled, and entries get no labels from
    /// their streams.
    may_enter_fast: bool,
    control: Control,
    /// Host times that cannot be recorded until an outer entry has ended.
    deferred: Vec<repair::DeferredHostTime<'a>>,
    timer: gpu::Timer<'a>,
    /// Writes to the flight recorder. It is `None` while that is off.
    writer: Option<RingWriter<'a>>,
    /// Records which span the thread is in from moment to moment. It is `None` unless the GPU's
    /// idle time is being explained.
    history: Option<idle::HistoryWriter<'a>>,

    /// When the threads were asked to keep the present `history`. It shows whether they have been
    /// asked anew.
    history_since_ns: Option<u64>,
    shard_number: u32,
    /// The spans whose entries this thread gave up because another thread dropped a guard of them,
    /// the latest first. `extras.rs` explains such exits.
    claimed: Vec<u64>,
    /// The latest key that `new_key` has given out. A key identifies an entry or a guard on the
    /// stacks of NVTX, the GPU timer and the metrics.
    last_key: u64,
    /// The keys of the metric guards that are open.
    guards: Vec<u64>,
    /// The open entries and guards that add their time to metrics, or are waits.
    scopes: scopes::Scopes,
    ranges: nvtx::Ranges,
    last_accounts: Option<memory::LastAccounts>,
    cache: Cache<'a>,
}

impl<'a> Thread<'a> {
    pub(super) fn new(layer_state: &'a LayerState) -> Self {
        let recorder = &*layer_state.recorder;
        let (shard_number, shard) = recorder.take_shard();
        Self {
            epoch: Epoch::default(),
            slot: &layer_state.slots.vacant,
            frames: Vec::new(),
            self_ns: 0,
            layer_state,
            recorder,
            shard,
            sees_all_spans: false,
            has_nvtx_tool: layer_state.nvtx.is_some(),
            may_enter_fast: false,
            control: recorder.control(),
            deferred: Vec::new(),
            timer: gpu::Timer::new(&layer_state.gpu, recorder, shard),
            writer: recorder.timeline().map(|timeline| timeline.writer(shard)),
            history: None,
            history_since_ns: None,
            shard_number,
            claimed: Vec::new(),
            last_key: 0,
            guards: Vec::new(),
            scopes: scopes::Scopes::default(),
            ranges: nvtx::Ranges::default(),
            last_accounts: None,
            cache: Cache::new(layer_state, shard),
        }
    }

    #[inline]
    pub(super) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.control.enabled
    }

    pub(crate) fn shard(&self) -> &'a Shard {
        self.shard
    }

    /// Counts a loss, unless the profiler is disabled.
    pub(super) fn count(&self, loss: Loss) {
        if self.control.enabled {
            self.shard.count(loss);
        }
    }

    /// The innermost entered span, or zero if the thread is in none. It returns `None` if the stack
    /// is empty but the thread may be in a span that a filter hides from us.
    #[inline]
    pub(super) fn current_span(&self) -> Option<u64> {
        self.frames.last().map(|top| top.id).or(self.sees_all_spans.then_some(0))
    }

    /// The span of the top frame, or zero if there is none.
    #[inline(always)]
    fn innermost_span(&self) -> u64 {
        self.frames.last().map_or(0, |top| top.id)
    }

    /// Whether pushing a frame would allocate. `enter_fast` then gives up, and `enter` makes room.
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.frames.len() == self.frames.capacity()
    }

    /// The slot of a live span.
    #[inline(always)]
    fn slot(&mut self, id: u64) -> Option<&'a SpanSlot> {
        let used_last = self.slot;
        if used_last.is_of(id) {
            return Some(used_last);
        }
        self.slot = self.layer_state.slots.get(id)?;
        Some(self.slot)
    }

    /// A callsite's number, if it has fields that we read.
    pub(super) fn callsite_to_read(&mut self, metadata: &'static Metadata<'static>) -> Option<u32> {
        self.cache.callsite(metadata).callsite_to_read
    }
}
