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
//!
//! The first root of a series is timed, to learn its price. A label with thousands of values would
//! overspend by thousands of roots in that way. So in a crowd, a new series takes the price of its
//! callsite, and waits for its turn like the others.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::debts::Debts;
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
/// This many debtors are a crowd, if they have used up the overdraft.
const CROWD: usize = 32;

/// Consecutive roots of one series, of which one is timed.
#[derive(Default)]
struct Run {
    length: u64,
    /// Which of them that is. Only the first run of a series in a crowd has none.
    pick: Option<u64>,
    seen: u64,
    began_ns: u64,
    deadline_ns: u64,
}

#[derive(Default)]
struct Account {
    /// The callsite of its first root. A metric guard has none.
    callsite: Option<u32>,
    /// What its latest roots cost. A run is charged this as it begins, and the difference later.
    price_ns: Option<f64>,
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
    /// The number of each series' account, here and in `debts`.
    indices: HashMap<SeriesId, usize>,
    accounts: Vec<Account>,
    debts: Debts,
    /// What the latest roots of each callsite cost, unless the last of them was a wrapper.
    callsite_prices_ns: HashMap<u32, f64>,
    /// The debtors have had the budget of all time before this.
    paid_until_ns: u64,
    draws: u64,
}

/// What becomes of a root.
pub(super) struct Decision {
    pub(super) pick: Option<Pick>,
    /// Whether a run had to be planned first, which takes long enough to be worth measuring.
    pub(super) has_planned: bool,
}

impl Budget {
    pub(super) fn new(share: f64, least_run: u64) -> Self {
        let (indices, accounts, debts, callsite_prices_ns, paid_until_ns, draws) =
            Default::default();
        Self {
            share,
            least_run,
            indices,
            accounts,
            debts,
            callsite_prices_ns,
            paid_until_ns,
            draws,
        }
    }

    /// Decides on a root that begins now.
    pub(super) fn decide(&mut self, series: SeriesId, callsite: Option<u32>, now: u64) -> Decision {
        let at = *self.indices.entry(series).or_insert_with(|| {
            self.accounts.push(Account { callsite, ..Account::default() });
            self.debts.open()
        });
        let run = &self.accounts[at].run;
        let has_planned = run.seen == run.length || now > run.deadline_ns;
        if has_planned {
            self.begin_run(at, now);
        }
        let Account { run, wraps_after_ns, .. } = &mut self.accounts[at];
        let pick = (run.pick == Some(run.seen))
            .then(|| Pick { others: run.length - 1, is_wrapper: wraps_after_ns.is_some() });
        run.seen += 1;
        Decision { pick, has_planned }
    }

    /// Charges for the planning of a run, if that is no part of a timed root's cost.
    pub(super) fn charge_planning(&mut self, series: SeriesId, cost_ns: u64) {
        if let Some(&at) = self.indices.get(&series) {
            self.debts.add(at, cost_ns as f64);
        }
    }

    /// Settles a picked root that has ended.
    pub(super) fn charge(&mut self, series: SeriesId, cost_ns: u64, lasted_ns: u64) {
        let Some(&at) = self.indices.get(&series) else { return };
        let (account, cost_ns) = (&mut self.accounts[at], cost_ns as f64);
        account.wraps_after_ns.take_if(|least_ns| lasted_ns < *least_ns);
        let paid_ns = account.price_ns;
        account.price_ns = Some(paid_ns.map_or(cost_ns, |price_ns| price_ns.midpoint(cost_ns)));
        if let Some(callsite) = account.callsite.filter(|_| account.wraps_after_ns.is_none()) {
            let price_ns = self.callsite_prices_ns.entry(callsite).or_insert(cost_ns);
            *price_ns = price_ns.midpoint(cost_ns);
        }
        self.debts.add(at, cost_ns - paid_ns.unwrap_or(0.0));
    }

    /// Settles what a root has cost so far, since it has proved to be a wrapper. The next entries of
    /// its series are taken to be wrappers from their start, until one is much shorter.
    pub(super) fn charge_wrapper(&mut self, series: SeriesId, cost_ns: u64, lasted_ns: u64) {
        let Some(&at) = self.indices.get(&series) else { return };
        let account = &mut self.accounts[at];
        account.wraps_after_ns = Some(lasted_ns.saturating_sub(cost_ns).min(SECOND) / 2);
        account.run.length = account.run.seen;
        if let Some(callsite) = account.callsite {
            self.callsite_prices_ns.remove(&callsite);
        }
        let paid_ns = account.price_ns.take().unwrap_or(0.0);
        self.debts.add(at, cost_ns as f64 - paid_ns);
    }

    #[inline(never)]
    fn begin_run(&mut self, at: usize, now: u64) {
        let since = std::mem::replace(&mut self.paid_until_ns, now);
        self.debts.pay(self.share * now.saturating_sub(since) as f64);
        let run = match self.accounts[at].run.seen {
            0 => self.first_run(at, now),
            _ => self.next_run(at, now),
        };
        self.accounts[at].run = run;
        self.debts.add(at, self.accounts[at].price_ns.unwrap_or(0.0));
    }

    /// A run of one root. In a crowd that root is left out, and is charged for all the same: as a
    /// debtor, the series then counts when the others plan their runs.
    fn first_run(&mut self, at: usize, now: u64) -> Run {
        let is_crowded =
            self.debts.debtors() >= CROWD && self.debts.total_ns() > self.share * OVERDRAFT_NS;
        let account = &mut self.accounts[at];
        if is_crowded && let Some(callsite) = account.callsite {
            account.price_ns = self.callsite_prices_ns.get(&callsite).copied();
        }
        let pick = account.price_ns.is_none().then_some(0);
        Run { length: 1, pick, seen: 0, began_ns: now, deadline_ns: u64::MAX }
    }

    fn next_run(&mut self, at: usize, now: u64) -> Run {
        let Account { ref run, wraps_after_ns, .. } = self.accounts[at];
        let planned_ns = self.time_to_afford(at);
        // Roots are expected to come as fast as they did in the last run.
        let expected =
            planned_ns * run.seen as f64 / now.saturating_sub(run.began_ns).max(1) as f64;
        let least = if wraps_after_ns.is_some() { 1 } else { self.least_run };
        let length = (expected.round() as u64).max(least);
        let deadline_ns = match length > least {
            true => now.saturating_add(((PATIENCE * planned_ns) as u64).max(SECOND)),
            false => u64::MAX,
        };
        self.draws += 1;
        let pick = Some(FixedState::default().hash_one(self.draws) % length);
        Run { length, pick, seen: 0, began_ns: now, deadline_ns }
    }

    /// How long an account's part of the budget takes to pay for one more root. It is zero if the
    /// account is clear, or if its part of the overdraft covers the root.
    fn time_to_afford(&self, at: usize) -> f64 {
        let (owed_ns, debtors) = (self.debts.owed_ns(at), self.debts.debtors() as f64);
        let price_ns = self.accounts[at].price_ns.unwrap_or(0.0);
        let overdraft_ns = self.share * OVERDRAFT_NS;
        if owed_ns <= 0.0 || owed_ns + price_ns <= overdraft_ns / debtors {
            return 0.0;
        }
        let all_ns = self.debts.total_ns().max(owed_ns);
        let excess_ns = (all_ns - overdraft_ns).max(0.0) * owed_ns / all_ns;
        (price_ns + excess_ns * REPAID_IN_A_RUN) * debtors / self.share
    }
}
