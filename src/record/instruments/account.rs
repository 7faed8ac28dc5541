//! The memory of one span. Allocations hold on to it, so that a free is right on any thread, and
//! after the span has closed.

use std::sync::{Arc, Mutex};

use crate::base::sync::lock;
use crate::snapshot::{Figures, MemoryKind, MemoryUse};

/// Those of the spans that an allocation was made in, each with whether it is the outermost of its
/// series. Only that one counts the allocation, though each has a peak.
pub(crate) type Accounts = Arc<[(Arc<Account>, bool)]>;

#[derive(Default)]
pub(crate) struct Account(Mutex<Balances>);

#[derive(Default)]
struct Balances {
    clears: u64,
    held_bytes: [u64; MemoryKind::ALL.len()],
    /// What is not in a series yet.
    pending: [MemoryUse; MemoryKind::ALL.len()],
}

impl Balances {
    fn follow(&mut self, clears: u64) {
        if clears > self.clears {
            (self.clears, self.pending) = (clears, Default::default());
        }
    }
}

impl Account {
    pub(super) fn allocate(&self, kind: MemoryKind, bytes: u64, counts: bool, clears: u64) {
        let balances = &mut *lock(&self.0);
        balances.follow(clears);
        let held = &mut balances.held_bytes[kind as usize];
        *held = held.saturating_add(bytes);
        balances.pending[kind as usize].add(&MemoryUse {
            allocations: counts.into(),
            total_bytes: if counts { bytes } else { 0 },
            peak_bytes: *held,
        });
    }

    pub(super) fn free(&self, kind: MemoryKind, bytes: u64) {
        let held = &mut lock(&self.0).held_bytes[kind as usize];
        *held = held.saturating_sub(bytes);
    }

    /// What was allocated since the last call, by kind.
    pub(crate) fn take(&self, clears: u64) -> [MemoryUse; MemoryKind::ALL.len()] {
        let balances = &mut *lock(&self.0);
        balances.follow(clears);
        std::mem::take(&mut balances.pending)
    }
}
