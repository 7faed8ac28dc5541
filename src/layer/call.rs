//! When a span's call began, and what has happened in it since.
//!
//! A *call* is one span, from its first enter until the program drops its last handle. This is the
//! part of a slot that times it. `thread/calls.rs` counts the call when it ends, and `in_flight/`
//! reads the calls that have not ended.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::Control;

/// The value of a time that has not come yet.
const NOT_YET: u64 = u64::MAX;
/// The start of a call that is not to be counted, or that has been counted already.
const NO_CALL: u64 = NOT_YET - 1;

// The parts of `marks`, from the lowest bits up.
/// The number of clears before the last exit, as far as it fits.
const CLEARS: u64 = (1 << 14) - 1;
const IS_ENTERED_AGAIN: u64 = 1 << 14;
/// The time of the entries that have exited, which is kept only by the flight recorder, and only
/// from the second entry on. It has room for six days.
const BUSY_SHIFT: u32 = 15;

#[derive(Default)]
pub(super) struct CallTimes {
    first_enter: AtomicU64,
    last_exit: AtomicU64,
    /// Three things share this word, so that a poll needs only the first cache line of its slot.
    marks: AtomicU64,
}

impl CallTimes {
    #[inline]
    pub(super) fn reset(&self) {
        self.first_enter.store(NOT_YET, Relaxed);
        self.last_exit.store(NOT_YET, Relaxed);
        self.marks.store(0, Relaxed);
    }

    /// Notes an enter. If another thread calls `stop_counting` at that moment, this may undo it.
    #[inline]
    pub(super) fn entered(&self, now: u64) {
        if self.is_never_entered() {
            self.first_enter.store(now, Release);
        } else {
            self.marks.store(self.marks.load(Relaxed) | IS_ENTERED_AGAIN, Relaxed);
        }
    }

    /// Notes the exit of the entry that began at `start`, which is 0 if that is not known.
    #[inline]
    pub(super) fn exited(&self, start: u64, now: u64, control: &Control) {
        // An exit on another thread may have written over the mark that this entry's enter left.
        let again = if start > self.start(control) { IS_ENTERED_AGAIN } else { 0 };
        let kept = self.marks.load(Relaxed) & !CLEARS;
        self.marks.store(kept | again | (control.clears & CLEARS), Relaxed);
        self.last_exit.store(now, Release);
    }

    /// Adds the time of an entry that is not the span's only one. It comes before `exited`.
    #[inline]
    pub(super) fn add_busy(&self, ns: u64, control: &Control) {
        let busy_ns = self.busy_ns(self.start(control), control.clears).saturating_add(ns);
        // One is added, since zero would mean that the time is not kept yet.
        let stored = busy_ns.min((u64::MAX >> BUSY_SHIFT) - 1) + 1;
        let kept = self.marks.load(Relaxed) & (CLEARS | IS_ENTERED_AGAIN);
        self.marks.store((stored << BUSY_SHIFT) | kept, Relaxed);
    }

    /// The time of the entries that have exited, in a call that counts from `start`.
    #[inline]
    pub(super) fn busy_ns(&self, start: u64, clears: u64) -> u64 {
        let Some(last_exit) = self.last_exit(clears) else { return 0 };
        let of_the_first_entry = last_exit.saturating_sub(start);
        (self.marks.load(Relaxed) >> BUSY_SHIFT).checked_sub(1).unwrap_or(of_the_first_entry)
    }

    /// When the call began to count. It is far in the future for a call that does not.
    #[inline]
    fn start(&self, control: &Control) -> u64 {
        self.first_enter.load(Relaxed).max(control.cleared_at)
    }

    /// Takes the call out of flight, and keeps it from being counted from now on.
    #[inline]
    pub(super) fn stop_counting(&self) {
        self.first_enter.store(NO_CALL, Release);
    }

    #[inline]
    pub(super) fn is_never_entered(&self) -> bool {
        self.first_enter.load(Relaxed) == NOT_YET
    }

    /// When the span was first entered, if it has been and its call is still to be counted.
    #[inline]
    pub(super) fn first_enter(&self) -> Option<u64> {
        Some(self.first_enter.load(Acquire)).filter(|&at| at < NO_CALL)
    }

    /// Whether the span has been entered more than once.
    #[inline]
    pub(super) fn is_entered_again(&self) -> bool {
        self.marks.load(Relaxed) & IS_ENTERED_AGAIN != 0
    }

    #[inline]
    pub(super) fn has_exited(&self) -> bool {
        self.last_exit.load(Acquire) != NOT_YET
    }

    /// When the span last exited, if that was after clear number `clears`.
    #[inline]
    pub(super) fn last_exit(&self, clears: u64) -> Option<u64> {
        let at = self.last_exit.load(Acquire);
        (at != NOT_YET && (self.marks.load(Relaxed) ^ clears) & CLEARS == 0).then_some(at)
    }
}
