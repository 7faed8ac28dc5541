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
//! A series that owes nothing has its next root timed. A label with thousands of values would
//! overspend by thousands of roots in that way, at the start and after every pause. So once the
//! overdraft is used up, such a *crowd* of series begins with runs that suit the thread's pace.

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
/// The series of one callsite are a crowd if there are more than this.
const CROWD: usize = 32;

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
    /// The callsite of its first root. A metric guard has none.
    callsite: Option<u32>,
    /// What its latest roots cost. A run is charged this as it begins, and the difference later.
    price_ns: Option<f64>,
    run: Run,
    /// Whether any of its roots has been left out yet.
    has_left_out: bool,
    /// If its entries have proved too large to time whole, how long one lasts at least to be such.
    wraps_after_ns: Option<u64>,
}

/// What the series of one callsite have in common.
#[derive(Default)]
struct Siblings {
    series: usize,
    /// What their latest roots cost, unless the last of those was a wrapper.
    price_ns: Option<f64>,
}

/// A root that is to be timed.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    /// How many roots that were left out it stands for. It is `None` if its series has left out none
    /// so far. Such a root may be a warm-up, and so tells nothing of the later ones.
    pub(super) others: Option<u64>,
    /// Whether only its own two marks are paid for, so that the entries inside it are roots too.
    pub(super) is_wrapper: bool,
}

#[derive(Default)]
pub(super) struct Budget {
    share: f64,
    /// The shortest run, from `gpu_sample_every`.
    least_run: u64,
    /// The number of each series' account, here and in `debts`.
    indices: HashMap<SeriesId, usize>,
    accounts: Vec<Account>,
    debts: Debts,
    callsites: HashMap<u32, Siblings>,
    /// When the thread was last within its overdraft, and how many roots it has had since then.
    solvent_at_ns: u64,
    roots_since: u64,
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
        Self { share, least_run, ..Self::default() }
    }

    /// Decides on a root that begins now.
    pub(super) fn decide(&mut self, series: SeriesId, callsite: Option<u32>, now: u64) -> Decision {
        let at = *self.indices.entry(series).or_insert_with(|| {
            self.accounts.push(Account { callsite, ..Account::default() });
            if let Some(callsite) = callsite {
                self.callsites.entry(callsite).or_default().series += 1;
            }
            self.debts.open()
        });
        self.roots_since += 1;
        let run = &self.accounts[at].run;
        let has_planned = run.seen == run.length || now > run.deadline_ns;
        if has_planned {
            self.begin_run(at, now);
        }
        let Account { run, has_left_out, wraps_after_ns, .. } = &mut self.accounts[at];
        let others = (*has_left_out || run.length > 1).then_some(run.length - 1);
        let pick =
            (run.pick == run.seen).then(|| Pick { others, is_wrapper: wraps_after_ns.is_some() });
        *has_left_out |= pick.is_none();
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
            let price_ns = &mut self.callsites.entry(callsite).or_default().price_ns;
            *price_ns = Some(price_ns.unwrap_or(cost_ns).midpoint(cost_ns));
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
            self.callsites.entry(callsite).or_default().price_ns = None;
        }
        let paid_ns = account.price_ns.take().unwrap_or(0.0);
        self.debts.add(at, cost_ns as f64 - paid_ns);
    }

    #[inline(never)]
    fn begin_run(&mut self, at: usize, now: u64) {
        let since = std::mem::replace(&mut self.paid_until_ns, now);
        self.debts.pay(self.share * now.saturating_sub(since) as f64);
        if self.debts.total_ns() <= self.share * OVERDRAFT_NS {
            (self.solvent_at_ns, self.roots_since) = (now, 0);
        }
        let (expected, planned_ns) = self.plan_in_crowd(at, now).unwrap_or_else(|| {
            let (run, planned_ns) = (&self.accounts[at].run, self.time_to_afford(at));
            // Roots are expected to come as fast as they did in the last run.
            let lasted_ns = now.saturating_sub(run.began_ns).max(1) as f64;
            (planned_ns * run.seen as f64 / lasted_ns, planned_ns)
        });
        let Account { ref run, price_ns, wraps_after_ns, .. } = self.accounts[at];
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
        self.debts.add(at, price_ns.unwrap_or(0.0));
    }

    /// Plans for a series of a crowd that owes nothing, though it has not proved to be rare: it is
    /// new, or the thread has paused, or it has just paid off a run. This gives the run's length, and
    /// how long that should take. A new series also gets the price of its siblings.
    fn plan_in_crowd(&mut self, at: usize, now: u64) -> Option<(f64, f64)> {
        let account = &mut self.accounts[at];
        let Run { length, seen, began_ns, .. } = account.run;
        let has_finished_a_long_run = length > 1 && seen == length;
        let may_be_busy = began_ns <= self.solvent_at_ns || has_finished_a_long_run;
        let is_clear = self.debts.owed_ns(at) <= 0.0;
        if self.roots_since == 0 || !is_clear || !may_be_busy || account.wraps_after_ns.is_some() {
            return None;
        }
        let crowd = self.callsites.get(&account.callsite?).filter(|all| all.series > CROWD)?;
        let price_ns = *account.price_ns.get_or_insert(crowd.price_ns?);
        let between_roots_ns =
            now.saturating_sub(self.solvent_at_ns).max(1) as f64 / self.roots_since as f64;
        let to_afford_ns = price_ns / self.share;
        Some((to_afford_ns / between_roots_ns, to_afford_ns * crowd.series as f64))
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
