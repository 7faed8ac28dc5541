//! The quantities that a span has been given, until they are added to a series.
//!
//! They go to the series of the span's next exit, with one exception. Take a request that is made
//! with `tokens = 50`, and is given its `status` label in its last poll. Its tokens belong in the
//! row of that status, so a quantity given at creation waits while a declared label has no value.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::base::sync::OnceLock;
use crate::record::{Amount, MAX_FIELDS};

/// How an amount came to be pending.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Given {
    ByRecord = 1,
    AtCreation,
    /// It was given at creation, and has been kept at an exit for lack of a label.
    Waiting,
}

/// A few cells, which fit in the span's slot, and a link to more for the spans that need them.
#[derive(Default)]
pub(super) struct Pending {
    /// What each cell holds: zero for nothing, or else a `Given` and a quantity's position.
    tags: [AtomicU8; 3],
    amounts: [Amount; 3],
    more: OnceLock<Box<Self>>,
}

fn tag(given: Given, quantity: u8) -> u8 {
    given as u8 * MAX_FIELDS as u8 + quantity
}

impl Pending {
    /// Adds an amount of a quantity. Any thread may do so, once the span has been made.
    #[inline]
    pub(super) fn add(&self, given: Given, quantity: u8, amount: f64) {
        let new = tag(given, quantity);
        for (tag, cell) in self.tags.iter().zip(&self.amounts) {
            if given == Given::AtCreation && tag.load(Relaxed) == 0 {
                cell.add(amount);
                return tag.store(new, Release);
            }
            let claim = || tag.compare_exchange(0, new, Release, Relaxed).unwrap_or_else(|old| old);
            if given == Given::ByRecord && (tag.load(Relaxed) == new || [0, new].contains(&claim()))
            {
                return cell.add_shared(amount);
            }
        }
        // It is allocated outside the cell, since an allocator that opens spans may come back here.
        let new = self.more.get().is_none().then(Box::default);
        self.more.get_or_init(|| new.unwrap_or_default()).add(given, quantity, amount);
    }

    /// The cells in use, each with its tag, how it was given, and its quantity's position.
    #[inline]
    fn cells(&self) -> impl Iterator<Item = (&AtomicU8, Given, u8, &Amount)> {
        let parts = std::iter::successors(Some(self), |part| part.more.get().map(Box::as_ref));
        parts.flat_map(|part| part.tags.iter().zip(&part.amounts)).map_while(|(tag, amount)| {
            let bits = tag.load(Acquire);
            let kinds =
                [None, Some(Given::ByRecord), Some(Given::AtCreation), Some(Given::Waiting)];
            Some((tag, kinds[usize::from(bits) / MAX_FIELDS]?, bits % MAX_FIELDS as u8, amount))
        })
    }

    /// The amounts that were given since the last exit, which stay pending.
    pub(super) fn since_last_exit(&self) -> impl Iterator<Item = (u8, f64)> {
        let fresh = self.cells().filter(|&(_, given, ..)| given != Given::Waiting);
        fresh.filter_map(|(_, _, quantity, amount)| Some((quantity, amount.get()?)))
    }

    /// Passes to `add` what is due at an exit that counts.
    #[inline]
    pub(super) fn take_at_exit(&self, lacks_a_label: bool, mut add: impl FnMut(u8, f64)) {
        for (old_tag, given, quantity, amount) in self.cells() {
            if given != Given::ByRecord && lacks_a_label {
                old_tag.store(tag(Given::Waiting, quantity), Release);
            } else if let Some(amount) = amount.take_shared() {
                add(quantity, amount);
            }
        }
    }

    /// Drops what was given since the last exit, for an exit that does not count.
    pub(super) fn discard(&self) {
        let fresh = self.cells().filter(|&(_, given, ..)| given != Given::Waiting);
        fresh.for_each(|(.., amount)| _ = amount.take_shared());
    }

    /// Empties every cell of a span that is closing, and passes what was in it to `add`.
    #[inline]
    pub(super) fn take_all(&self, mut add: impl FnMut(Given, u8, f64)) {
        for (tag, given, quantity, amount) in self.cells() {
            amount.get().into_iter().for_each(|amount| add(given, quantity, amount));
            amount.reset();
            tag.store(0, Relaxed);
        }
    }
}
