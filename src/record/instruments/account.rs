//! The memory that has been allocated inside one span, which is called the span's *account*.
//!
//! An allocation keeps a reference to the account of each span that it was made in. So it can be
//! freed on any thread, and even after those spans have closed.

use std::sync::{Arc, Mutex};

use crate::base::sync::lock;
use crate::snapshot::{Figures, MemoryKind, MemoryUse};

/// The accounts of the spans that an allocation was made in. The `bool` says whether the span is
/// the outermost of its series. Only that span counts the allocation, so that a recursion counts it
/// once, but the allocation raises the peak of every span.
pub(crate) type Accounts = Arc<[(Arc<Account>, bool)]>;

#[derive(Default)]
pub(crate) struct Account(Mutex<Balances>);

#[derive(Default)]
struct Balances {
    /// How many times the totals had been cleared when `pending` was last used.
    clears: u64,
    /// For each kind of memory, the bytes that have been allocated and not freed.
    held_bytes: [u64; MemoryKind::ALL.len()],
    /// For each kind of memory, the use that has not been added to the span's series yet.
    pending: [MemoryUse; MemoryKind::ALL.len()],
}

impl Balances {
    /// Drops the pending use if the totals have been cleared since it was counted.
    fn follow_clears(&mut self, clears: u64) {
        if clears > self.clears {
            (self.clears, self.pending) = (clears, Default::default());
        }
    }
}

impl Account {
    pub(super) fn allocate(&self, kind: MemoryKind, bytes: u64, is_outermost: bool, clears: u64) {
        let balances = &mut *lock(&self.0);
        balances.follow_clears(clears);
        let held = &mut balances.held_bytes[kind as usize];
        *held = held.saturating_add(bytes);
        balances.pending[kind as usize].add(&MemoryUse {
            allocations: is_outermost.into(),
            total_bytes: if is_outermost { bytes } else { 0 },
            peak_bytes: *held,
        });
    }

    pub(super) fn free(&self, kind: MemoryKind, bytes: u64) {
        let held = &mut lock(&self.0).held_bytes[kind as usize];
        *held = held.saturating_sub(bytes);
    }

    /// Takes the use of each kind of memory since the last `take`, for the caller to add to the
    /// span's series.
    pub(crate) fn take(&self, clears: u64) -> [MemoryUse; MemoryKind::ALL.len()] {
        let balances = &mut *lock(&self.0);
        balances.follow_clears(clears);
        std::mem::take(&mut balances.pending)
    }
}
