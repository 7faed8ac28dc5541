//! What the accounts of one thread's budget owe. Each payment goes to the debtors in equal parts.
//!
//! A thread may have thousands of debtors, so a payment must not visit them all. It only raises one
//! *level*, which is the sum of the equal parts so far. A debt is kept as the level at which it
//! will have been paid.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Default)]
pub(super) struct Debts {
    level_ns: f64,
    /// By account, the level at which it will be clear, if it is a debtor.
    clear_at_ns: Vec<Option<f64>>,
    /// Each debtor once, under the level at which to look at it again. The level is stored as its
    /// bits, which sort as floats above zero do.
    debtors: BinaryHeap<Reverse<(u64, usize)>>,
    total_ns: f64,
}

impl Debts {
    /// Opens an account, and returns its number.
    pub(super) fn open(&mut self) -> usize {
        self.clear_at_ns.push(None);
        self.clear_at_ns.len() - 1
    }

    /// What an account owes. After a refund, this can be below zero for a while.
    pub(super) fn owed_ns(&self, account: usize) -> f64 {
        self.clear_at_ns[account].map_or(0.0, |clear_at_ns| clear_at_ns - self.level_ns)
    }

    pub(super) fn total_ns(&self) -> f64 {
        self.total_ns
    }

    pub(super) fn debtors(&self) -> usize {
        self.debtors.len()
    }

    /// Adds to an account's debt. An amount below zero is a refund, of at most what it owes.
    pub(super) fn add(&mut self, account: usize, ns: f64) {
        let ns = ns.max(-self.owed_ns(account).max(0.0));
        self.total_ns += ns;
        match &mut self.clear_at_ns[account] {
            Some(clear_at_ns) => *clear_at_ns += ns,
            None if ns > 0.0 => self.enter(account, self.level_ns + ns),
            None => {}
        }
    }

    /// Shares out a payment. What one debtor does not need goes to the others, and what none needs
    /// is lost.
    pub(super) fn pay(&mut self, mut ns: f64) {
        while let Some(&Reverse((bits, account))) = self.debtors.peek() {
            let (next_ns, debtors) = (f64::from_bits(bits), self.debtors.len() as f64);
            let needed_ns = (next_ns - self.level_ns) * debtors;
            if ns < needed_ns {
                self.level_ns += ns / debtors;
                self.total_ns -= ns;
                return;
            }
            ns -= needed_ns;
            self.total_ns -= needed_ns;
            self.level_ns = next_ns;
            self.debtors.pop();
            // Its debt may have changed since it was entered.
            let owed_ns = self.owed_ns(account);
            if owed_ns > 0.0 {
                self.enter(account, self.level_ns + owed_ns);
            } else {
                self.clear_at_ns[account] = None;
                self.total_ns -= owed_ns;
            }
        }
        // Nothing is owed, so this is the moment to drop the errors of rounding.
        (self.level_ns, self.total_ns) = (0.0, 0.0);
    }

    fn enter(&mut self, account: usize, clear_at_ns: f64) {
        self.clear_at_ns[account] = Some(clear_at_ns);
        self.debtors.push(Reverse((clear_at_ns.to_bits(), account)));
    }
}
