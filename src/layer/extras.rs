//! The state that only a few spans need, such as a stream or an NVTX colour. It is kept behind a
//! pointer in the span's slot, so that slots stay small.
//!
//! This includes the span's *unmatched exits*. Say that thread A enters a span and thread B drops
//! the guard. B has no entry to end, so it notes the exit here. At A's next hook, A claims that
//! exit and gives up its entry.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use super::metric_options::SpanMetricOptions;
use crate::base::sync::lock;
use crate::gpu::SpanStreamChoice;
use crate::nvtx;
use crate::record::instruments::Account;
use crate::record::timeline::{SpanDetails, SpanLinks};

#[derive(Default)]
pub(super) struct SpanExtras {
    pub(super) nvtx: nvtx::SpanState,
    pub(super) stream_choice: SpanStreamChoice,
    pub(super) metric_options: SpanMetricOptions,
    pub(super) links: SpanLinks,
    /// A span may use these and none of the other extras. The slot's flags say which details are
    /// set, so the slot resets them.
    pub(super) details: SpanDetails,
    /// Whether `account` is set. It spares the spans that have no account from taking the lock.
    has_account: AtomicBool,
    /// The tracked memory that has been allocated inside the span.
    account: Mutex<Option<Arc<Account>>>,
    /// How many unmatched exits no thread has claimed yet.
    unmatched_exits: AtomicU32,
    last_unmatched_exit_at: AtomicU64,
    /// How many entries were ended early because a thread's stack was full. Their real exits are
    /// still to come, and must not be taken for unmatched ones.
    exits_owed: AtomicU32,
}

impl SpanExtras {
    /// Empties all but the details.
    pub(super) fn reset(&self) {
        self.nvtx.reset();
        self.stream_choice.reset();
        self.metric_options.reset();
        self.links.reset();
        if self.has_account.load(Acquire) {
            self.has_account.store(false, Relaxed);
            let _outlives_the_lock = lock(&self.account).take();
        }
        self.unmatched_exits.store(0, Relaxed);
        self.exits_owed.store(0, Relaxed);
    }

    pub(super) fn account(&self) -> Option<Arc<Account>> {
        if self.has_account.load(Acquire) { lock(&self.account).clone() } else { None }
    }

    pub(super) fn account_or_init(&self) -> Arc<Account> {
        self.has_account.store(true, Release);
        lock(&self.account).get_or_insert_default().clone()
    }

    pub(super) fn owe_exit(&self) {
        self.exits_owed.fetch_add(1, AcqRel);
    }

    pub(super) fn take_owed_exit(&self) -> bool {
        take_one(&self.exits_owed)
    }

    /// Notes an exit at `now` on a thread that had not entered the span. With `None`, it gives back
    /// an unmatched exit that the calling thread had claimed by mistake.
    pub(super) fn add_unmatched_exit(&self, now: Option<u64>) {
        if let Some(now) = now {
            self.last_unmatched_exit_at.store(now, Relaxed);
        }
        self.unmatched_exits.fetch_add(1, AcqRel);
    }

    /// Whether there is an unmatched exit that may belong to an entry which began at `start`.
    pub(super) fn has_unmatched_exit(&self, start: u64) -> bool {
        self.unmatched_exits.load(Acquire) > 0 && start <= self.last_unmatched_exit_at.load(Relaxed)
    }

    /// Takes an unmatched exit for an entry that began at `start`, and returns whether there was
    /// one.
    ///
    /// If several threads have the span entered, the wrong thread may claim the exit. That thread
    /// gives it back when its own exit comes.
    pub(super) fn claim_unmatched_exit(&self, start: u64) -> bool {
        self.has_unmatched_exit(start) && take_one(&self.unmatched_exits)
    }
}

/// Subtracts one from `count` unless it is zero, and returns whether it did.
fn take_one(count: &AtomicU32) -> bool {
    count.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1)).is_ok()
}
