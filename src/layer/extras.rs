//! What only some spans need, and what their slots therefore keep behind a pointer.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use super::feeds::SpanFeeds;
use crate::base::sync::lock;
use crate::gpu::SpanStreamChoice;
use crate::nvtx;
use crate::record::instruments::Account;
use crate::record::timeline::{SpanDetails, SpanLinks};

#[derive(Default)]
pub(super) struct Extras {
    pub(super) nvtx: nvtx::SpanState,
    pub(super) stream_choice: SpanStreamChoice,
    pub(super) feeds: SpanFeeds,
    pub(super) links: SpanLinks,
    /// They are in use apart from the rest, as `Slot::details` says.
    pub(super) details: SpanDetails,
    /// Whether there is an `account`, which spares other spans its lock.
    has_account: AtomicBool,
    account: Mutex<Option<Arc<Account>>>,
    /// The number of *strays*: exits on a thread that had not entered the span, which no thread has
    /// matched to its own entry yet.
    strays: AtomicU32,
    last_stray_at: AtomicU64,
    /// The exits that are still to come for entries that were cut short.
    exits_owed: AtomicU32,
}

impl Extras {
    /// Empties all but the details.
    pub(super) fn reset(&self) {
        self.nvtx.reset();
        self.stream_choice.reset();
        self.feeds.reset();
        self.links.reset();
        if self.has_account.load(Acquire) {
            self.has_account.store(false, Relaxed);
            let _outlives_the_lock = lock(&self.account).take();
        }
        self.strays.store(0, Relaxed);
        self.exits_owed.store(0, Relaxed);
    }

    pub(super) fn account(&self) -> Option<Arc<Account>> {
        self.has_account.load(Acquire).then(|| lock(&self.account).clone())?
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

    /// Leaves an exit for the thread that has its entry, which began by `now`. With `None`, it
    /// gives back one that was claimed by mistake.
    pub(super) fn add_stray(&self, now: Option<u64>) {
        if let Some(now) = now {
            self.last_stray_at.store(now, Relaxed);
        }
        self.strays.fetch_add(1, AcqRel);
    }

    /// Whether a stray exit may be that of an entry which began at `start`.
    pub(super) fn has_stray(&self, start: u64) -> bool {
        self.strays.load(Acquire) > 0 && start <= self.last_stray_at.load(Relaxed)
    }

    /// Matches a stray exit to an entry that began at `start`.
    ///
    /// If several threads have the span entered, the wrong one may claim it. That thread gives it
    /// back when its own exit comes.
    pub(super) fn claim_stray(&self, start: u64) -> bool {
        self.has_stray(start) && take_one(&self.strays)
    }
}

fn take_one(count: &AtomicU32) -> bool {
    count.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1)).is_ok()
}
