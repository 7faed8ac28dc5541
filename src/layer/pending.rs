//! Holds the quantities that a span has been given, such as `tokens = 50`, until they are added to
//! a series.
//!
//! They go to the series in which the span's next exit is counted, with one exception. Take a
//! request that is made with `tokens = 50`, and is given its `status` label in its last poll. Its
//! tokens belong in the row of that status. So a quantity that was given at the span's creation
//! waits as long as a label that the span declares has no value.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::base::sync::OnceLock;
use crate::record::{Amount, MAX_FIELDS};

/// How a span was given an amount.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Given {
    /// With `Span::record`.
    ByRecord = 1,
    /// Among the fields with which the span was made.
    AtCreation,
    /// At creation, and the amount has since been held back at an exit because a label had no
    /// value.
    WaitingForLabel,
}

/// A span's pending amounts. Three fit in the span's slot, and `more` links to further ones for the
/// spans that need them.
#[derive(Default)]
pub(super) struct PendingQuantities {
    /// What each of the `amounts` is: zero if it is unused, and otherwise a value of [`tag`].
    tags: [AtomicU8; 3],
    amounts: [Amount; 3],
    more: OnceLock<Box<Self>>,
}

/// Packs how an amount was given and the position of its quantity into one byte, which is never
/// zero.
fn tag(given: Given, quantity: u8) -> u8 {
    given as u8 * MAX_FIELDS as u8 + quantity
}

impl PendingQuantities {
    /// Adds an amount of a quantity. Any thread may do so, once the span has been made.
    #[inline]
    pub(super) fn add(&self, given: Given, quantity: u8, amount: f64) {
        let new = tag(given, quantity);
        for (tag, cell) in self.tags.iter().zip(&self.amounts) {
            if given == Given::AtCreation && tag.load(Relaxed) == 0 {
                cell.add(amount);
                tag.store(new, Release);
                return;
            }
            // This takes a free cell. Another thread may have just taken it for the same quantity.
            let claim = || match tag.compare_exchange(0, new, Release, Relaxed) {
                Ok(_) => true,
                Err(other) => other == new,
            };
            if given == Given::ByRecord && (tag.load(Relaxed) == new || claim()) {
                cell.add_shared(amount);
                return;
            }
        }
        // Allocate before `get_or_init`, since an allocator that opens spans may come back here.
        let new = self.more.get().is_none().then(Box::default);
        self.more.get_or_init(|| new.unwrap_or_default()).add(given, quantity, amount);
    }

    /// The cells in use, each with its tag, how it was given, and its quantity's position.
    #[inline]
    fn cells(&self) -> impl Iterator<Item = (&AtomicU8, Given, u8, &Amount)> {
        let parts = std::iter::successors(Some(self), |part| part.more.get().map(Box::as_ref));
        parts.flat_map(|part| part.tags.iter().zip(&part.amounts)).map_while(|(tag, amount)| {
            let bits = tag.load(Acquire);
            let kinds = [
                None,
                Some(Given::ByRecord),
                Some(Given::AtCreation),
                Some(Given::WaitingForLabel),
            ];
            Some((tag, kinds[usize::from(bits) / MAX_FIELDS]?, bits % MAX_FIELDS as u8, amount))
        })
    }

    /// The amounts that were given since the last exit, each with its quantity's position. They
    /// stay pending.
    pub(super) fn since_last_exit(&self) -> impl Iterator<Item = (u8, f64)> {
        let fresh = self.cells().filter(|&(_, given, ..)| given != Given::WaitingForLabel);
        fresh.filter_map(|(_, _, quantity, amount)| Some((quantity, amount.get()?)))
    }

    /// Takes the amounts that are due at the exit of a counted entry, and passes each to `add`.
    #[inline]
    pub(super) fn take_at_exit(&self, lacks_a_label: bool, mut add: impl FnMut(u8, f64)) {
        for (old_tag, given, quantity, amount) in self.cells() {
            if given != Given::ByRecord && lacks_a_label {
                old_tag.store(tag(Given::WaitingForLabel, quantity), Release);
            } else if let Some(amount) = amount.take_shared() {
                add(quantity, amount);
            }
        }
    }

    /// Drops the amounts that were given since the last exit. It is for the exit of an entry that
    /// is not counted.
    pub(super) fn discard(&self) {
        let fresh = self.cells().filter(|&(_, given, ..)| given != Given::WaitingForLabel);
        for (.., amount) in fresh {
            amount.take_shared();
        }
    }

    /// Empties every cell of a span that is closing, and passes each amount to `add`.
    #[inline]
    pub(super) fn take_all(&self, mut add: impl FnMut(Given, u8, f64)) {
        for (tag, given, quantity, amount) in self.cells() {
            if let Some(amount) = amount.get() {
                add(given, quantity, amount);
            }
            amount.reset();
            tag.store(0, Relaxed);
        }
    }
}
