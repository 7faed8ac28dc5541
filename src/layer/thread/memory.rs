//! Finds the spans that a tracked allocation is made in, and adds their memory to their series.
//!
//! Each of those spans has an *account* of its memory. The allocation holds on to the accounts, so
//! that freeing it needs neither the thread nor the spans.

use foldhash::HashSet;

use super::Thread;
use crate::layer::slots::{IGNORED, SpanSlot};
use crate::record::SeriesCells;
use crate::record::instruments::Accounts;
use crate::snapshot::MemoryUse;

/// The accounts of the thread's latest allocation. The next allocation reuses them if the stack is
/// still the same.
pub(super) struct LastAccounts {
    /// The id and the start of each entry on the stack then.
    stack: Vec<(u64, u64)>,
    accounts: Accounts,
}

impl<'a> Thread<'a> {
    /// The accounts of the spans that an allocation made now is in, and how many times the totals
    /// have been cleared. It returns `None` outside every span.
    pub(crate) fn accounts(&mut self) -> Option<(Accounts, u64)> {
        if self.frames.is_empty() {
            return None;
        }
        let stack = self.frames.iter().map(|frame| (frame.id, frame.start));
        let is_current = |last: &LastAccounts| stack.clone().eq(last.stack.iter().copied());
        if !self.last_accounts.as_ref().is_some_and(is_current) {
            let stack = stack.collect();
            self.last_accounts = Some(LastAccounts { stack, accounts: self.find_accounts() });
        }
        Some((self.last_accounts.as_ref()?.accounts.clone(), self.control.clears))
    }

    /// An allocation is in the same spans that it would inherit labels from. Those are the entries
    /// on the stack, down to the first that inherits from its span's parent, as a stolen job or a
    /// spawned task does, and then that span's ancestors.
    fn find_accounts(&mut self) -> Accounts {
        let lowest =
            self.frames.iter().rposition(|frame| !frame.from.is_from_frame_below).unwrap_or(0);
        let (frames, slots) = (&self.frames[lowest..], &self.layer_state.slots);
        let parents = frames.first().into_iter().flat_map(|frame| slots.ancestors(frame.slot));
        let live =
            frames.iter().rev().filter(|frame| frame.slot.is_of(frame.id)).map(|frame| frame.slot);
        let slots: Vec<&SpanSlot> = live.chain(parents).collect();

        let (mut spans, mut series) = (HashSet::default(), HashSet::default());
        let mut accounts = Vec::new();
        for slot in slots.into_iter().rev() {
            if slot.variant() != IGNORED && spans.insert(std::ptr::from_ref(slot)) {
                let is_outermost = series.insert(self.cells_of(slot).place.series);
                accounts.push((slot.extras_or_init().account_or_init(), is_outermost));
            }
        }
        accounts.into()
    }

    /// Moves the memory use in a span's account to a series. `series` is called only if there is
    /// something to move.
    #[inline]
    pub(super) fn add_memory(
        &mut self,
        slot: &SpanSlot,
        series: impl FnOnce(&mut Self) -> &'a SeriesCells,
    ) {
        let Some(account) = slot.extras().and_then(|extras| extras.account()) else { return };
        let used = account.take(self.control.clears);
        if used.iter().any(|used| *used != MemoryUse::default()) {
            for (cells, used) in series(self).memory().iter().zip(used) {
                cells.add(used);
            }
        }
    }
}
