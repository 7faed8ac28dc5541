//! Finds the spans that an allocation is made in, and moves their memory to their series.

use foldhash::HashSet;

use super::Thread;
use crate::layer::slots::{IGNORED, Slot};
use crate::record::SeriesCells;
use crate::record::instruments::Accounts;
use crate::snapshot::MemoryUse;

/// The accounts of the latest allocation, which serve the next if the stack is still the same.
pub(super) struct LastAccounts {
    /// The id and the start of each entry on the stack then.
    stack: Vec<(u64, u64)>,
    accounts: Accounts,
}

impl<'a> Thread<'a> {
    /// The accounts of the spans that an allocation is now in, and the number of clears.
    pub(crate) fn accounts(&mut self) -> Option<(Accounts, u64)> {
        self.frames.last()?;
        let stack = self.frames.iter().map(|frame| (frame.id, frame.start));
        let is_current = |last: &LastAccounts| stack.clone().eq(last.stack.iter().copied());
        if !self.last_accounts.as_ref().is_some_and(is_current) {
            let stack = stack.collect();
            self.last_accounts = Some(LastAccounts { stack, accounts: self.find_accounts() });
        }
        Some((self.last_accounts.as_ref()?.accounts.clone(), self.control.clears))
    }

    /// Like labels, accounts follow the stack down to a stolen job or a spawned task, and then that
    /// span's parents.
    fn find_accounts(&mut self) -> Accounts {
        let lowest = self.frames.iter().rposition(|frame| !frame.from.is_stacked).unwrap_or(0);
        let (frames, slots) = (&self.frames[lowest..], &self.tracker.slots);
        let parents = frames.first().into_iter().flat_map(|frame| slots.ancestors(frame.slot));
        let live =
            frames.iter().rev().filter(|frame| frame.slot.is_of(frame.id)).map(|frame| frame.slot);
        let slots: Vec<&Slot> = live.chain(parents).collect();

        let (mut spans, mut series) = (HashSet::default(), HashSet::default());
        let account = |slot: &Slot| {
            let is_outermost = series.insert(self.cells_of(slot).place.series);
            (slot.extras_or_init().account_or_init(), is_outermost)
        };
        let is_new =
            |slot: &&Slot| slot.variant() != IGNORED && spans.insert(std::ptr::from_ref(*slot));
        slots.into_iter().rev().filter(is_new).map(account).collect()
    }

    /// Moves what a span has allocated to a series, which is asked for only if there is something.
    #[inline]
    pub(super) fn add_memory(
        &mut self,
        slot: &Slot,
        series: impl FnOnce(&mut Self) -> &'a SeriesCells,
    ) {
        let Some(account) = slot.extras().and_then(|extras| extras.account()) else { return };
        let used = account.take(self.control.clears);
        if used.iter().any(|used| *used != MemoryUse::default()) {
            series(self).memory().iter().zip(used).for_each(|(cells, used)| cells.add(used));
        }
    }
}
