//! The times of a span's call, which are kept in the span's slot.
//!
//! A *call* lasts from a span's first enter until the program drops its last handle. It is *in
//! flight* until then. `thread/calls.rs` counts the call when it ends, and `in_flight/` reads the
//! calls that have not ended.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::Control;

/// The value of a time that has not come yet.
const NOT_YET: u64 = u64::MAX;
/// The value of `first_enter` for a call that is not to be counted, or has been counted already.
const NO_CALL: u64 = NOT_YET - 1;

// The three parts of `CallTimes::packed`, from the lowest bits up.

/// The low bits of how many times the totals had been cleared at the span's last exit.
const CLEARS: u64 = (1 << 14) - 1;
/// Set once the span has been entered more than once.
const IS_ENTERED_AGAIN: u64 = 1 << 14;
/// The remaining bits hold the *busy time*, which is the sum of the entries that have exited. It is
/// kept only while the flight recorder is on, and only from the second entry on. There is room for
/// six days.
const BUSY_SHIFT: u32 = 15;

#[derive(Default)]
pub(super) struct CallTimes {
    first_enter: AtomicU64,
    last_exit: AtomicU64,
    /// The three parts that are described above. They share this word so that polling a future
    /// touches only the first cache line of its slot.
    packed: AtomicU64,
}

impl CallTimes {
    #[inline]
    pub(super) fn reset(&self) {
        self.first_enter.store(NOT_YET, Relaxed);
        self.last_exit.store(NOT_YET, Relaxed);
        self.packed.store(0, Relaxed);
    }

    /// Notes an enter. If another thread calls `stop_counting` at that moment, this may undo it.
    #[inline]
    pub(super) fn entered(&self, now: u64) {
        if self.is_never_entered() {
            self.first_enter.store(now, Release);
        } else {
            self.packed.store(self.packed.load(Relaxed) | IS_ENTERED_AGAIN, Relaxed);
        }
    }

    /// Notes the exit of the entry that began at `start`, which is 0 if that is not known.
    #[inline]
    pub(super) fn exited(&self, start: u64, now: u64, control: &Control) {
        // Set the flag again, since an exit on another thread may have written over the flag that
        // this entry's enter had set.
        let again = if start > self.start(control) { IS_ENTERED_AGAIN } else { 0 };
        let kept = self.packed.load(Relaxed) & !CLEARS;
        self.packed.store(kept | again | (control.clears & CLEARS), Relaxed);
        self.last_exit.store(now, Release);
    }

    /// Adds an entry of a span that has been entered more than once to the busy time. Call it
    /// before `exited`.
    #[inline]
    pub(super) fn add_busy(&self, ns: u64, control: &Control) {
        let busy_ns = self.busy_ns(self.start(control), control.clears).saturating_add(ns);
        // One is added, since zero would mean that the time is not kept yet.
        let stored = busy_ns.min((u64::MAX >> BUSY_SHIFT) - 1) + 1;
        let kept = self.packed.load(Relaxed) & (CLEARS | IS_ENTERED_AGAIN);
        self.packed.store((stored << BUSY_SHIFT) | kept, Relaxed);
    }

    /// The busy time of a call that counts from `start`. Until a second entry has exited none is
    /// stored, and it is the length of the first entry.
    #[inline]
    pub(super) fn busy_ns(&self, start: u64, clears: u64) -> u64 {
        let Some(last_exit) = self.last_exit(clears) else { return 0 };
        let of_the_first_entry = last_exit.saturating_sub(start);
        (self.packed.load(Relaxed) >> BUSY_SHIFT).checked_sub(1).unwrap_or(of_the_first_entry)
    }

    /// The time from which the call counts: its first enter, or the last clear if that was later.
    /// It is far in the future for a call that is not counted.
    #[inline]
    fn start(&self, control: &Control) -> u64 {
        self.first_enter.load(Relaxed).max(control.cleared_at)
    }

    /// Marks the call as no longer in flight, and keeps it from being counted from now on.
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
        self.packed.load(Relaxed) & IS_ENTERED_AGAIN != 0
    }

    #[inline]
    pub(super) fn has_exited(&self) -> bool {
        self.last_exit.load(Acquire) != NOT_YET
    }

    /// When the span last exited, unless the totals have been cleared since. `clears` is how many
    /// times they have been cleared by now.
    #[inline]
    pub(super) fn last_exit(&self, clears: u64) -> Option<u64> {
        let at = self.last_exit.load(Acquire);
        (at != NOT_YET && (self.packed.load(Relaxed) ^ clears) & CLEARS == 0).then_some(at)
    }
}
