//! When a span's call began, and what has happened in it since.
//!
//! A *call* is one span, from its first enter until the program drops its last handle. This is the
//! part of a slot that times it. `thread/calls.rs` counts the call when it ends, and `in_flight/`
//! reads the calls that have not ended.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// The value of a time that has not come yet.
const NOT_YET: u64 = u64::MAX;
/// The start of a call that is not to be counted, or that has been counted already.
const NO_CALL: u64 = NOT_YET - 1;

#[derive(Default)]
pub(super) struct CallTimes {
    first_enter: AtomicU64,
    last_exit: AtomicU64,
    /// The number of clears before the last exit.
    clears: AtomicU32,
    is_entered_again: AtomicBool,
}

impl CallTimes {
    #[inline]
    pub(super) fn reset(&self) {
        self.first_enter.store(NOT_YET, Relaxed);
        self.last_exit.store(NOT_YET, Relaxed);
        self.is_entered_again.store(false, Relaxed);
    }

    /// Notes an enter. If another thread calls `stop_counting` at that moment, this may undo it.
    #[inline]
    pub(super) fn entered(&self, now: u64) {
        if self.is_never_entered() {
            self.first_enter.store(now, Release);
        } else {
            self.is_entered_again.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn exited(&self, now: u64, clears: u64) {
        self.clears.store(clears as u32, Relaxed);
        self.last_exit.store(now, Release);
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
        self.is_entered_again.load(Relaxed)
    }

    pub(super) fn has_exited(&self) -> bool {
        self.last_exit.load(Acquire) != NOT_YET
    }

    /// When the span last exited, if that was after clear number `clears`.
    #[inline]
    pub(super) fn last_exit(&self, clears: u64) -> Option<u64> {
        let at = self.last_exit.load(Acquire);
        (at != NOT_YET && self.clears.load(Relaxed) == clears as u32).then_some(at)
    }
}
