//! Counts the memory that the program reports to the profiler, by kind, and remembers the
//! allocations that have not been freed.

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

/// The allocations are spread by address over this many maps, each with its own lock.
const ADDRESS_MAPS: usize = 64;
/// The most addresses that are remembered, so that an allocator which never reports its frees
/// cannot use up memory.
const MAX_ADDRESSES: usize = 1 << 22;

/// One allocation that has not been freed.
pub(crate) struct HeldAllocation {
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

type AddressMap = Mutex<HashMap<(MemoryKind, u64), HeldAllocation>>;

#[derive(Default)]
pub(crate) struct MemoryTable {
    kinds: [Counters; MemoryKind::ALL.len()],
    clears: AtomicU64,
    address_maps: OnceLock<Box<[AddressMap]>>,
}

impl MemoryTable {
    /// Counts an allocation, for the process and for the spans that it is made in. `accounts` gives
    /// the accounts of those spans and the number of clears. While the profiler is disabled, only
    /// the bytes currently held are counted.
    pub(crate) fn allocate(
        &self,
        recorder: &Recorder,
        kind: MemoryKind,
        bytes: u64,
        accounts: impl FnOnce() -> Option<(Accounts, u64)>,
    ) -> HeldAllocation {
        let counters = &self.kinds[kind as usize];
        let current = counters.current_bytes.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        let mut charged = None;
        if recorder.is_enabled() {
            counters.peak_bytes.fetch_max(current, Relaxed);
            counters.total_bytes.fetch_add(bytes, Relaxed);
            counters.allocations.fetch_add(1, Relaxed);
            if let Some((accounts, clears)) = accounts() {
                for (account, is_outermost) in accounts.iter() {
                    account.allocate(kind, bytes, *is_outermost, clears);
                }
                charged = Some(accounts);
            }
        }
        HeldAllocation { kind, bytes, accounts: charged }
    }

    pub(crate) fn free(&self, held: &HeldAllocation) {
        self.kinds[held.kind as usize].current_bytes.fetch_sub(held.bytes, Relaxed);
        if let Some(accounts) = &held.accounts {
            for (account, _) in accounts.iter() {
                account.free(held.kind, held.bytes);
            }
        }
    }

    /// Calls `allocate`, and remembers the result under a kind and an address, for `free_at`. An
    /// earlier allocation at that address that was never freed is counted as freed now.
    pub(crate) fn allocate_at(
        &self,
        recorder: &Recorder,
        key: (MemoryKind, u64),
        allocate: impl FnOnce() -> HeldAllocation,
    ) {
        unless_reentered(|| {
            let mut map = lock(self.map_for(key.1));
            if let Some(earlier) = map.remove(&key) {
                self.free(&earlier);
            }
            if map.len() >= MAX_ADDRESSES / ADDRESS_MAPS {
                recorder.count(Loss::AllocationsUntracked);
                return;
            }
            drop(map);

            let held = allocate();
            let mut map = lock(self.map_for(key.1));
            // Another thread may have reported the same address while the map was unlocked.
            if let Some(replaced) = map.insert(key, held) {
                self.free(&replaced);
            }
        });
    }

    pub(crate) fn free_at(&self, key: (MemoryKind, u64)) {
        unless_reentered(|| {
            let mut map = lock(self.map_for(key.1));
            if let Some(held) = map.remove(&key) {
                self.free(&held);
            }
        });
    }

    fn map_for(&self, address: u64) -> &AddressMap {
        let address_maps = self
            .address_maps
            .get_or_init(|| (0..ADDRESS_MAPS).map(|_| AddressMap::default()).collect());
        &address_maps[FixedState::default().hash_one(address) as usize % ADDRESS_MAPS]
    }

    /// Brings the counters up to date after an `enable`, a `disable` or a `clear`. The bytes
    /// currently held are never reset, and a peak starts again from them.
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
            let mut used = MemoryUse {
                allocations: counters.allocations.load(Relaxed),
                total_bytes: counters.total_bytes.load(Relaxed),
                peak_bytes: counters.peak_bytes.load(Relaxed),
            };
            if recorder.is_enabled() {
                used.peak_bytes = used.peak_bytes.max(current_bytes);
            }
            (used != MemoryUse::default() || current_bytes > 0).then_some(MemoryTotals {
                kind,
                current_bytes,
                used,
            })
        };
        MemoryKind::ALL.into_iter().zip(&self.kinds).filter_map(read).collect()
    }
}

/// Runs `report`, unless the thread is already inside this function. Our own maps allocate, so a
/// global allocator that reports to us would otherwise call back in, and wait for a lock that its
/// thread holds.
fn unless_reentered(report: impl FnOnce()) {
    thread_local! {
        static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    if !IS_INSIDE.replace(true) {
        report();
        IS_INSIDE.set(false);
    }
}
