//! The memory that the process holds, by kind, and the allocations that have not been freed.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::Accounts;
use crate::base::sync::{OnceLock, lock};
use crate::record::Recorder;
use crate::snapshot::{Loss, MemoryKind, MemoryTotals, MemoryUse};

/// Addresses are spread over this many locks.
const STRIPES: usize = 64;
/// An allocator that never reports its frees must not use up memory.
const MAX_ADDRESSES: usize = 1 << 22;

/// One allocation that has not been freed.
pub(crate) struct Held {
    pub(crate) kind: MemoryKind,
    pub(crate) bytes: u64,
    accounts: Option<Accounts>,
}

#[derive(Default)]
struct Counters {
    current_bytes: AtomicU64,
    peak_bytes: AtomicU64,
    total_bytes: AtomicU64,
    allocations: AtomicU64,
}

type Stripe = Mutex<HashMap<(MemoryKind, u64), Held>>;

#[derive(Default)]
pub(crate) struct MemoryTable {
    kinds: [Counters; MemoryKind::ALL.len()],
    clears: AtomicU64,
    stripes: OnceLock<Box<[Stripe]>>,
}

impl MemoryTable {
    /// Counts an allocation. `accounts` gives those of the thread's spans, and the number of clears.
    pub(crate) fn allocate(
        &self,
        recorder: &Recorder,
        kind: MemoryKind,
        bytes: u64,
        accounts: impl FnOnce() -> Option<(Accounts, u64)>,
    ) -> Held {
        let counters = &self.kinds[kind as usize];
        let current = counters.current_bytes.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        let mut charged = None;
        if recorder.is_enabled() {
            counters.peak_bytes.fetch_max(current, Relaxed);
            counters.total_bytes.fetch_add(bytes, Relaxed);
            counters.allocations.fetch_add(1, Relaxed);
            charged = accounts().map(|(accounts, clears)| {
                accounts
                    .iter()
                    .for_each(|(account, counts)| account.allocate(kind, bytes, *counts, clears));
                accounts
            });
        }
        Held { kind, bytes, accounts: charged }
    }

    pub(crate) fn free(&self, held: &Held) {
        self.kinds[held.kind as usize].current_bytes.fetch_sub(held.bytes, Relaxed);
        for (account, _) in held.accounts.iter().flat_map(|accounts| accounts.iter()) {
            account.free(held.kind, held.bytes);
        }
    }

    /// Keeps what `allocate` gives under an address. If one there was never freed, it is now.
    pub(crate) fn allocate_at(
        &self,
        recorder: &Recorder,
        key: (MemoryKind, u64),
        allocate: impl FnOnce() -> Held,
    ) {
        outermost(|| {
            let mut stripe = lock(self.stripe(key.1));
            stripe.remove(&key).iter().for_each(|earlier| self.free(earlier));
            if stripe.len() >= MAX_ADDRESSES / STRIPES {
                return recorder.count(Loss::AllocationsUntracked);
            }
            drop(stripe);
            let held = allocate();
            lock(self.stripe(key.1)).insert(key, held).iter().for_each(|raced| self.free(raced));
        });
    }

    pub(crate) fn free_at(&self, key: (MemoryKind, u64)) {
        outermost(|| lock(self.stripe(key.1)).remove(&key).iter().for_each(|held| self.free(held)));
    }

    fn stripe(&self, address: u64) -> &Stripe {
        let stripes =
            self.stripes.get_or_init(|| (0..STRIPES).map(|_| Stripe::default()).collect());
        &stripes[FixedState::default().hash_one(address) as usize % STRIPES]
    }

    /// Follows `enable`, `disable` and `clear`. What is held stays as it is.
    pub(super) fn follow_control(&self, recorder: &Recorder) {
        let control = recorder.control();
        let is_cleared = self.clears.fetch_max(control.clears, Relaxed) < control.clears;
        for counters in &self.kinds {
            if is_cleared {
                for counter in [&counters.peak_bytes, &counters.total_bytes, &counters.allocations]
                {
                    counter.store(0, Relaxed);
                }
            }
            if control.enabled {
                counters.peak_bytes.fetch_max(counters.current_bytes.load(Relaxed), Relaxed);
            }
        }
    }

    pub(super) fn totals(&self, recorder: &Recorder) -> Vec<MemoryTotals> {
        let read = |(kind, counters): (MemoryKind, &Counters)| {
            let current_bytes = counters.current_bytes.load(Relaxed);
            let used = MemoryUse {
                allocations: counters.allocations.load(Relaxed),
                total_bytes: counters.total_bytes.load(Relaxed),
                peak_bytes: counters.peak_bytes.load(Relaxed).max(if recorder.is_enabled() {
                    current_bytes
                } else {
                    0
                }),
            };
            (used != MemoryUse::default() || current_bytes > 0).then_some(MemoryTotals {
                kind,
                current_bytes,
                used,
            })
        };
        MemoryKind::ALL.into_iter().zip(&self.kinds).filter_map(read).collect()
    }
}

/// Runs `report`, unless the thread is already in such a call. Our own books allocate, so a global
/// allocator that reports to us would otherwise come back for a lock that we hold.
fn outermost(report: impl FnOnce()) {
    thread_local! {
        static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    if !IS_INSIDE.replace(true) {
        report();
        IS_INSIDE.set(false);
    }
}
