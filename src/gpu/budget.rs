//! Keeps what GPU timing costs one thread within a share of its time.
//!
//! Each series of roots has an account, which owes what its timed roots have cost. As time passes,
//! the budget pays off the accounts that owe something, in equal parts. So a rare series is clear by
//! the time it comes again, and the busy ones share the rest. Nothing is saved up while the thread
//! is idle. Instead it has a small overdraft, which is all that a burst gets for free.
//!
//! A series that cannot afford all its roots takes them in *runs*, and one root of each run is
//! timed. A run's length is fixed before it begins, and its pick is drawn at random. So each of its
//! roots has the same chance, whatever that root costs and however long it lasts.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::record::SeriesId;

const SECOND: u64 = 1_000_000_000;
/// The overdraft is the budget's share of this much time.
const OVERDRAFT_NS: f64 = 250e6;
/// A run pays off this part of any debt beyond the overdraft. All at once would make one dear root
/// leave a long gap in the sample.
const REPAID_IN_A_RUN: f64 = 0.25;
/// A run is given up once it has taken a second, and this many times as long as was planned. The
/// load has then fallen, and more of it can be timed.
const PATIENCE: f64 = 4.0;

/// Consecutive roots of one series, of which one is timed.
#[derive(Default)]
struct Run {
    length: u64,
    pick: u64,
    seen: u64,
    began_ns: u64,
    deadline_ns: u64,
}

#[derive(Default)]
struct Account {
    owed_ns: f64,
    /// What its latest roots cost. A run is charged this as it begins, and the difference later.
    price_ns: Option<f64>,
    is_debtor: bool,
    run: Run,
    /// If its entries have proved too large to time whole, how long one lasts at least to be such.
    wraps_after_ns: Option<u64>,
}

/// A root that is to be timed.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    /// How many roots that were left out it stands for.
    pub(super) others: u64,
    /// Whether only its own two marks are paid for, so that the entries inside it are roots too.
    pub(super) is_wrapper: bool,
}

pub(super) struct Budget {
    share: f64,
    /// The shortest run, from `gpu_sample_every`.
    least_run: u64,
    /// The index of each series' account.
    indices: HashMap<SeriesId, usize>,
    accounts: Vec<Account>,
    debtors: Vec<usize>,
    /// The debtors have had the budget of all time before this.
    paid_until_ns: u64,
    draws: u64,
}

impl Budget {
    pub(super) fn new(share: f64, least_run: u64) -> Self {
        let (indices, accounts, debtors) = Default::default();
        Self { share, least_run, indices, accounts, debtors, paid_until_ns: 0, draws: 0 }
    }

    /// Decides on a root that begins now.
    pub(super) fn pick(&mut self, series: SeriesId, now: u64) -> Option<Pick> {
        let at = self.index(series);
        let run = &self.accounts[at].run;
        if run.seen == run.length || now > run.deadline_ns {
            self.begin_run(at, now);
        }
        let Account { run, wraps_after_ns, .. } = &mut self.accounts[at];
        run.seen += 1;
        (run.seen == run.pick + 1)
            .then(|| Pick { others: run.length - 1, is_wrapper: wraps_after_ns.is_some() })
    }

    /// Settles a picked root that has ended.
    pub(super) fn charge(&mut self, series: SeriesId, cost_ns: u64, lasted_ns: u64) {
        let (at, cost_ns) = (self.index(series), cost_ns as f64);
        let account = &mut self.accounts[at];
        account.wraps_after_ns.take_if(|least_ns| lasted_ns < *least_ns);
        let paid_ns = account.price_ns;
        account.price_ns = Some(paid_ns.map_or(cost_ns, |price_ns| price_ns.midpoint(cost_ns)));
        self.owe(at, cost_ns - paid_ns.unwrap_or(0.0));
    }

    /// Settles what a root has cost so far, since it has proved to be a wrapper. The next entries of
    /// its series are taken to be wrappers from their start, until one is much shorter.
    pub(super) fn charge_wrapper(&mut self, series: SeriesId, cost_ns: u64, lasted_ns: u64) {
        let at = self.index(series);
        let account = &mut self.accounts[at];
        account.wraps_after_ns = Some(lasted_ns.saturating_sub(cost_ns).min(SECOND) / 2);
        account.run.length = account.run.seen;
        let paid_ns = account.price_ns.take().unwrap_or(0.0);
        self.owe(at, cost_ns as f64 - paid_ns);
    }

    #[inline]
    fn index(&mut self, series: SeriesId) -> usize {
        *self.indices.entry(series).or_insert_with(|| {
            self.accounts.push(Account::default());
            self.accounts.len() - 1
        })
    }

    #[inline(never)]
    fn begin_run(&mut self, at: usize, now: u64) {
        self.pay_debtors(now);
        let Account { ref run, price_ns, wraps_after_ns, .. } = self.accounts[at];
        let planned_ns = self.time_to_afford(at);
        // Roots are expected to come as fast as they did in the last run.
        let expected =
            planned_ns * run.seen as f64 / now.saturating_sub(run.began_ns).max(1) as f64;
        let is_first = run.seen == 0;
        let least = if is_first || wraps_after_ns.is_some() { 1 } else { self.least_run };
        let length = (expected.round() as u64).max(least);
        let deadline_ns = match length > least {
            true => now.saturating_add(((PATIENCE * planned_ns) as u64).max(SECOND)),
            false => u64::MAX,
        };
        self.draws += 1;
        let pick = FixedState::default().hash_one(self.draws) % length;
        self.accounts[at].run = Run { length, pick, seen: 0, began_ns: now, deadline_ns };
        self.owe(at, price_ns.unwrap_or(0.0));
    }

    /// How long an account's part of the budget takes to pay for one more root. It is zero if the
    /// account is clear, or if its part of the overdraft covers the root.
    fn time_to_afford(&self, at: usize) -> f64 {
        let Account { owed_ns, price_ns, .. } = self.accounts[at];
        let (price_ns, debtors) = (price_ns.unwrap_or(0.0), self.debtors.len() as f64);
        let overdraft_ns = self.share * OVERDRAFT_NS;
        if owed_ns <= 0.0 || owed_ns + price_ns <= overdraft_ns / debtors {
            return 0.0;
        }
        let all_ns: f64 = self.debtors.iter().map(|&debtor| self.accounts[debtor].owed_ns).sum();
        let excess_ns = (all_ns - overdraft_ns).max(0.0) * owed_ns / all_ns;
        (price_ns + excess_ns * REPAID_IN_A_RUN) * debtors / self.share
    }

    fn owe(&mut self, at: usize, ns: f64) {
        let account = &mut self.accounts[at];
        account.owed_ns = (account.owed_ns + ns).max(0.0);
        if account.owed_ns > 0.0 && !std::mem::replace(&mut account.is_debtor, true) {
            self.debtors.push(at);
        }
    }

    /// Shares out the budget of the time that has passed. What one debtor does not need goes to the
    /// others, and what none needs is lost.
    fn pay_debtors(&mut self, now: u64) {
        let since = std::mem::replace(&mut self.paid_until_ns, now);
        let mut left_ns = self.share * now.saturating_sub(since) as f64;
        while left_ns > 0.0 && !self.debtors.is_empty() {
            let part_ns = std::mem::take(&mut left_ns) / self.debtors.len() as f64;
            self.debtors.retain(|&debtor| {
                let account = &mut self.accounts[debtor];
                left_ns += (part_ns - account.owed_ns).max(0.0);
                account.owed_ns = (account.owed_ns - part_ns).max(0.0);
                account.is_debtor = account.owed_ns > 0.0;
                account.is_debtor
            });
        }
    }
}
