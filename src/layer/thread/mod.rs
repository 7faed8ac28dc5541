//! One thread's stack of entered spans, and the counting of its entries.
//!
//! `general.rs` serves every span. Entering a span and setting a label first try the fast way of
//! `fast.rs`. Both ways begin an entry in `entry.rs`.

mod calls;
mod entry;
mod errors;
mod fast;
mod flight;
mod frame;
mod general;
mod hand_over;
mod inherit;
mod launches;
mod memory;
mod repair;
mod scopes;
mod sources;

use tracing_core::Metadata;

use self::frame::Frame;
use self::inherit::Inheritance;
use super::Tracker;
use super::cache::Cache;
use super::slots::Slot;
use crate::gpu;
use crate::nvtx;
use crate::record::kernels::idle;
use crate::record::timeline::RingWriter;
use crate::record::{Control, Epoch, Recorder, Shard};
use crate::snapshot::Loss;

/// One thread's state for one profiler. What every call uses comes first, in a few cache lines.
#[repr(C)]
pub(crate) struct Thread<'a> {
    /// The recorder's epoch when `control` was copied.
    epoch: Epoch,
    /// The slot that was used last. A call's four hooks come in a row, and look it up once.
    slot: &'a Slot,
    frames: Vec<Frame<'a>>,
    /// The self time of every entry so far.
    self_ns: u64,
    tracker: &'a Tracker,
    recorder: &'a Recorder,
    shard: &'a Shard,
    /// Whether an empty stack means that the thread is in no span, not even one that a filter keeps from us.
    sees_all: bool,
    has_tool: bool,
    /// Whether the profiler is enabled, and streams give no labels.
    counts_plainly: bool,
    control: Control,
    deferred: Vec<repair::Deferred<'a>>,
    timer: gpu::Timer<'a>,
    /// It is `None` while the flight recorder is off.
    writer: Option<RingWriter<'a>>,
    /// It is `None` unless the GPU's idle time is being explained.
    history: Option<idle::HistoryWriter<'a>>,

    /// The time from which `history` was last asked for.
    history_since_ns: Option<u64>,
    shard_number: u32,
    /// The spans whose stray exits it has claimed, latest first.
    claimed: Vec<u64>,
    last_key: u64,
    /// The keys of the metric guards that are open.
    guards: Vec<u64>,
    scopes: scopes::Scopes,
    ranges: nvtx::Ranges,
    last_accounts: Option<memory::LastAccounts>,
    cache: Cache<'a>,
}

impl<'a> Thread<'a> {
    pub(super) fn new(tracker: &'a Tracker) -> Self {
        let recorder = &*tracker.recorder;
        let (shard_number, shard) = recorder.take_shard();
        Self {
            epoch: Epoch::default(),
            slot: &tracker.slots.vacant,
            frames: Vec::new(),
            self_ns: 0,
            tracker,
            recorder,
            shard,
            sees_all: false,
            has_tool: tracker.nvtx.is_some(),
            counts_plainly: false,
            control: recorder.control(),
            deferred: Vec::new(),
            timer: gpu::Timer::new(&tracker.gpu, recorder, shard),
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
            cache: Cache::new(tracker, shard),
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

    /// The innermost entered span, or zero for none. It gives `None` if we cannot tell.
    #[inline]
    pub(super) fn current_span(&self) -> Option<u64> {
        self.frames.last().map(|top| top.id).or(self.sees_all.then_some(0))
    }

    /// The span of the top frame, or zero if there is none.
    #[inline(always)]
    fn innermost_span(&self) -> u64 {
        self.frames.last().map_or(0, |top| top.id)
    }

    /// Whether the stack has no room for a frame. Only the general way makes room.
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.frames.len() == self.frames.capacity()
    }

    /// The slot of a live span.
    #[inline(always)]
    fn slot(&mut self, id: u64) -> Option<&'a Slot> {
        let used_last = self.slot;
        if used_last.is_of(id) {
            return Some(used_last);
        }
        self.slot = self.tracker.slots.get(id)?;
        Some(self.slot)
    }

    /// The number of a callsite's plan, if it has fields that we read.
    pub(super) fn plan_to_read(&mut self, metadata: &'static Metadata<'static>) -> Option<u32> {
        self.cache.callsite(metadata).plan_to_read
    }
}
