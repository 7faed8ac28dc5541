//! Keeps the debts of many accounts, and shares each payment equally among the accounts that owe.
//! A thread's budget for GPU timing has one account for each series that it samples.
//!
//! There may be thousands of debtors, so a payment must not visit them all. It only raises one
//! number, the *level*, which is the sum of what a single debtor has received from all payments so
//! far. A debt is stored as the level at which it will have been paid. For example, at level 100 a
//! debt of 30 is stored as 130. If there are two debtors, a payment of 20 then raises the level to
//! 110, which leaves that debt at 20.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Default)]
pub(super) struct Debts {
    level_ns: f64,
    /// By account, the level at which its debt will have been paid, or `None` if it has no debt.
    clear_at_ns: Vec<Option<f64>>,
    /// Each debtor once, as the level at which `pay` must look at it again and its account, with
    /// the lowest level on top. A float cannot be a key, so the level is stored as its bits. For
    /// floats above zero, those sort in the same order.
    debtors: BinaryHeap<Reverse<(u64, usize)>>,
    /// The sum of all debts.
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

    pub(super) fn debtor_count(&self) -> usize {
        self.debtors.len()
    }

    /// Adds to an account's debt. An amount below zero is a refund, which is cut to the debt.
    pub(super) fn add(&mut self, account: usize, ns: f64) {
        let ns = ns.max(-self.owed_ns(account).max(0.0));
        self.total_ns += ns;
        match &mut self.clear_at_ns[account] {
            Some(clear_at_ns) => *clear_at_ns += ns,
            None if ns > 0.0 => self.add_debtor(account, self.level_ns + ns),
            None => {}
        }
    }

    /// Shares out a payment. Any part that one debtor does not need goes to the other debtors.
    /// Whatever is left once all debts are paid is thrown away.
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
            // `add` does not update the heap, so this account may owe more or less than it says.
            let owed_ns = self.owed_ns(account);
            if owed_ns > 0.0 {
                self.add_debtor(account, self.level_ns + owed_ns);
            } else {
                self.clear_at_ns[account] = None;
                self.total_ns -= owed_ns;
            }
        }
        // Nothing is owed, so both numbers can start afresh, which drops their rounding errors.
        (self.level_ns, self.total_ns) = (0.0, 0.0);
    }

    fn add_debtor(&mut self, account: usize, clear_at_ns: f64) {
        self.clear_at_ns[account] = Some(clear_at_ns);
        self.debtors.push(Reverse((clear_at_ns.to_bits(), account)));
    }
}
