//! Keeps the cost of GPU timing within a share of one thread's time, by timing only some roots. A
//! *root* is an outermost entry, which is timed or left out together with the entries inside it.
//!
//! Each series of roots has an account, which owes the time that its timed roots have cost. As time
//! passes, the budget pays off the accounts that owe something, in equal parts. So a rare series
//! has no debt by the time that it comes again, and the busy series share the rest of the budget.
//! Nothing is saved up while the thread is idle. Instead the thread may run up a small debt, its
//! *overdraft*, and that is all that a burst of work gets for free.
//!
//! A series that cannot afford to time all its roots takes them in *groups*, such as 50 in a row,
//! and one root of each group is timed. A group's length is fixed before it begins, and the root to
//! time is drawn at random. So each root in it has the same chance, whatever that root costs and
//! however long it lasts.
//!
//! A series that owes nothing has its next root timed. But a label with thousands of values makes
//! thousands of series, which would overspend by one root each, at the start and after every pause.
//! We call the series of such a callsite a *crowd*. Once the overdraft is used up, even a series of
//! a crowd that owes nothing starts with a long group, whose length follows from how often the
//! thread has a root.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::debts::Debts;
use crate::record::{SeriesId, Weight};

const SECOND: u64 = 1_000_000_000;
/// The overdraft is the budget's share of this much time.
const OVERDRAFT_NS: f64 = 250e6;
/// Each group is made long enough to pay off this part of any debt beyond the overdraft. If it paid
/// off the whole debt, one expensive root would leave a long gap in the sample.
const REPAID_IN_A_GROUP: f64 = 0.25;
/// A group is given up once it has taken this many times as long as was planned, and at least a
/// second. The load has then fallen, so a larger part of the roots can be timed.
const MAX_OVERRUN: f64 = 4.0;
/// The series of one callsite are a crowd if there are more of them than this.
const CROWD: usize = 32;

/// Consecutive roots of one series, of which one is timed.
#[derive(Default)]
struct Group {
    length: u64,
    /// The position of the root that is timed, from zero.
    picked: u64,
    /// How many of its roots have come so far.
    seen: u64,
    began_ns: u64,
    /// The group is given up if it is not complete by this time.
    deadline_ns: u64,
}

/// What the budget knows of one series. Its debt is in [`Budget::debts`].
#[derive(Default)]
struct Account {
    /// The callsite of the series' first root. It is `None` for the guard of a metric.
    callsite: Option<u32>,
    /// A running average of what it costs to time one root. The account is charged this price when
    /// a group begins, and the difference from the real cost when the timed root ends.
    price_ns: Option<f64>,
    group: Group,
    /// Whether any of its roots has been left out yet.
    has_left_out: bool,
    /// It is set while the series' roots are taken for wrappers, because one of them held too many
    /// entries to time them all. A root that is shorter than this time ends that.
    shortest_wrapper_ns: Option<u64>,
}

/// What the series of one callsite have in common.
#[derive(Default)]
struct Siblings {
    series_count: usize,
    /// A running average of what it costs to time one of their roots. It is forgotten when a root
    /// proves to be a wrapper.
    price_ns: Option<f64>,
}

/// A root that is to be timed.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    /// For how many untimed roots it stands in the estimates. It is `None` if its series has left
    /// out no root so far. Such a root may be a warm-up, and so tells nothing of the later ones.
    pub(super) others: Option<u64>,
    /// Whether it is a wrapper. The series then pays only for this entry's own two marks, and the
    /// entries inside it are roots too.
    pub(super) is_wrapper: bool,
}

impl Pick {
    /// The weight in the estimates of this root, which is of `series`.
    pub(super) fn weight(self, series: SeriesId) -> Weight {
        Weight::new(series, self.others)
    }
}

/// The budget of one thread.
#[derive(Default)]
pub(super) struct Budget {
    /// The share of the thread's time that timing may cost.
    share: f64,
    /// The length of the shortest group, from `gpu_sample_every`.
    least_length: u64,
    /// The number of each series' account, both in `accounts` and in `debts`.
    indices: HashMap<SeriesId, usize>,
    accounts: Vec<Account>,
    debts: Debts,
    callsites: HashMap<u32, Siblings>,
    /// When the thread's debts were last found to be within its overdraft.
    within_overdraft_at_ns: u64,
    /// How many roots the thread has had since that time.
    roots_since: u64,
    /// The budget's share of all time before this has been paid to the debtors.
    paid_until_ns: u64,
    /// How many random draws have been made. Each draw is a hash of this count.
    draws: u64,
}

/// The budget's decision on one root.
pub(super) struct Decision {
    /// It is `None` if the root is left out.
    pub(super) pick: Option<Pick>,
    /// Whether a group had to be planned first, which takes long enough to be worth measuring.
    pub(super) has_planned: bool,
}

/// How large the next group of a series should be.
struct GroupSize {
    roots: f64,
    /// How long those roots are expected to take to come.
    planned_ns: f64,
}

impl Budget {
    pub(super) fn new(share: f64, least_length: u64) -> Self {
        Self { share, least_length, ..Self::default() }
    }

    /// Decides whether to time a root that begins now.
    pub(super) fn decide(&mut self, series: SeriesId, callsite: Option<u32>, now: u64) -> Decision {
        let at = *self.indices.entry(series).or_insert_with(|| {
            self.accounts.push(Account { callsite, ..Account::default() });
            if let Some(callsite) = callsite {
                self.callsites.entry(callsite).or_default().series_count += 1;
            }
            self.debts.open()
        });
        self.roots_since += 1;
        let group = &self.accounts[at].group;
        let needs_new_group = group.seen == group.length || now > group.deadline_ns;
        if needs_new_group {
            self.begin_group(at, now);
        }
        let Account { group, has_left_out, shortest_wrapper_ns, .. } = &mut self.accounts[at];
        let pick = if group.picked == group.seen {
            let others = (*has_left_out || group.length > 1).then_some(group.length - 1);
            Some(Pick { others, is_wrapper: shortest_wrapper_ns.is_some() })
        } else {
            *has_left_out = true;
            None
        };
        group.seen += 1;
        Decision { pick, has_planned: needs_new_group }
    }

    /// Charges a series for the time that it took to plan a group. Call it only if the root was
    /// left out, since the cost of a timed root includes the planning already.
    pub(super) fn charge_planning(&mut self, series: SeriesId, cost_ns: u64) {
        if let Some(&at) = self.indices.get(&series) {
            self.debts.add(at, cost_ns as f64);
        }
    }

    /// Charges a series the real cost of a timed root that has ended, and updates its price.
    pub(super) fn charge(&mut self, series: SeriesId, cost_ns: u64, lasted_ns: u64) {
        let Some(&at) = self.indices.get(&series) else { return };
        let (account, cost_ns) = (&mut self.accounts[at], cost_ns as f64);
        if account.shortest_wrapper_ns.is_some_and(|shortest_ns| lasted_ns < shortest_ns) {
            account.shortest_wrapper_ns = None;
        }
        let prepaid_ns = account.price_ns;
        account.price_ns = Some(prepaid_ns.map_or(cost_ns, |price_ns| price_ns.midpoint(cost_ns)));
        if let Some(callsite) = account.callsite
            && account.shortest_wrapper_ns.is_none()
        {
            let price_ns = &mut self.callsites.entry(callsite).or_default().price_ns;
            *price_ns = Some(price_ns.unwrap_or(cost_ns).midpoint(cost_ns));
        }
        self.debts.add(at, cost_ns - prepaid_ns.unwrap_or(0.0));
    }

    /// Charges a series the cost so far of a root that has just proved to be a wrapper, and ends
    /// its group. The next roots of the series are taken for wrappers from their start, until one
    /// of them is much shorter than this one.
    pub(super) fn charge_wrapper(&mut self, series: SeriesId, cost_ns: u64, lasted_ns: u64) {
        let Some(&at) = self.indices.get(&series) else { return };
        let account = &mut self.accounts[at];
        account.shortest_wrapper_ns = Some(lasted_ns.saturating_sub(cost_ns).min(SECOND) / 2);
        account.group.length = account.group.seen;
        if let Some(callsite) = account.callsite {
            self.callsites.entry(callsite).or_default().price_ns = None;
        }
        let prepaid_ns = account.price_ns.take().unwrap_or(0.0);
        self.debts.add(at, cost_ns as f64 - prepaid_ns);
    }

    /// Pays the debtors for the time that has passed, and plans the next group of account `at`.
    #[inline(never)]
    fn begin_group(&mut self, at: usize, now: u64) {
        let since = std::mem::replace(&mut self.paid_until_ns, now);
        self.debts.pay(self.share * now.saturating_sub(since) as f64);
        if self.debts.total_ns() <= self.share * OVERDRAFT_NS {
            (self.within_overdraft_at_ns, self.roots_since) = (now, 0);
        }
        let size = self.size_in_crowd(at, now).unwrap_or_else(|| self.size_from_debt(at, now));
        let Account { ref group, price_ns, shortest_wrapper_ns, .. } = self.accounts[at];
        let is_first = group.seen == 0;
        let least = if is_first || shortest_wrapper_ns.is_some() { 1 } else { self.least_length };
        let length = (size.roots.round() as u64).max(least);
        // A group that is as short as it may be has no deadline, since the next could be no
        // shorter.
        let deadline_ns = if length > least {
            now.saturating_add(((MAX_OVERRUN * size.planned_ns) as u64).max(SECOND))
        } else {
            u64::MAX
        };
        self.draws += 1;
        let picked = FixedState::default().hash_one(self.draws) % length;
        self.accounts[at].group = Group { length, picked, seen: 0, began_ns: now, deadline_ns };
        self.debts.add(at, price_ns.unwrap_or(0.0));
    }

    /// The usual size of a group: as many roots as will come until the account can afford to time
    /// another. Roots are expected to come as fast as they did in its last group.
    fn size_from_debt(&self, at: usize, now: u64) -> GroupSize {
        let (last, planned_ns) = (&self.accounts[at].group, self.time_to_afford(at));
        let lasted_ns = now.saturating_sub(last.began_ns).max(1) as f64;
        GroupSize { roots: planned_ns * last.seen as f64 / lasted_ns, planned_ns }
    }

    /// The size of a group for a series of a crowd, or `None` if the usual size applies.
    ///
    /// This rule applies while the thread is past its overdraft, to a series that owes nothing and
    /// yet has not proved to be rare. That is a series which is new, or whose last group began
    /// before the overdraft was used up (as after a pause), or which has just paid off a long
    /// group. If the series has no price yet, this gives it the price of its siblings.
    fn size_in_crowd(&mut self, at: usize, now: u64) -> Option<GroupSize> {
        let account = &mut self.accounts[at];
        let Group { length, seen, began_ns, .. } = account.group;
        let has_finished_a_long_group = length > 1 && seen == length;
        let may_be_busy = began_ns <= self.within_overdraft_at_ns || has_finished_a_long_group;
        let is_within_overdraft = self.roots_since == 0;
        let owes_nothing = self.debts.owed_ns(at) <= 0.0;
        let is_wrapper = account.shortest_wrapper_ns.is_some();
        if is_within_overdraft || !owes_nothing || !may_be_busy || is_wrapper {
            return None;
        }
        let siblings = self.callsites.get(&account.callsite?)?;
        if siblings.series_count <= CROWD {
            return None;
        }
        let price_ns = *account.price_ns.get_or_insert(siblings.price_ns?);
        let between_roots_ns =
            now.saturating_sub(self.within_overdraft_at_ns).max(1) as f64 / self.roots_since as f64;
        let to_afford_ns = price_ns / self.share;
        Some(GroupSize {
            roots: to_afford_ns / between_roots_ns,
            planned_ns: to_afford_ns * siblings.series_count as f64,
        })
    }

    /// How long an account's part of the budget takes to pay for timing one more root. It is zero
    /// if the account owes nothing, or if its part of the overdraft covers that root.
    fn time_to_afford(&self, at: usize) -> f64 {
        let (owed_ns, debtors) = (self.debts.owed_ns(at), self.debts.debtor_count() as f64);
        let price_ns = self.accounts[at].price_ns.unwrap_or(0.0);
        let overdraft_ns = self.share * OVERDRAFT_NS;
        if owed_ns <= 0.0 || owed_ns + price_ns <= overdraft_ns / debtors {
            return 0.0;
        }
        // The debt beyond the overdraft is laid on the accounts in proportion to what each owes.
        let all_ns = self.debts.total_ns().max(owed_ns);
        let excess_ns = (all_ns - overdraft_ns).max(0.0) * owed_ns / all_ns;
        (price_ns + excess_ns * REPAID_IN_A_GROUP) * debtors / self.share
    }
}
