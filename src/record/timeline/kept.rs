//! The slow calls that are kept, and the rules for which make way.

use std::sync::{Arc, Mutex};

use arrayvec::ArrayVec;

use super::choice::{Candidate, SLOWEST};
use super::entry::{Entry, ThreadName};
use super::explain::Member;
use super::joined::Joined;
use super::{Links, details, rivals};
use crate::base::sync::{OnceLock, lock};
use crate::record::SeriesId;

const MAX_CALLS: usize = 256;
const MAX_CALLS_A_SERIES: usize = 8;
/// This many of the worst calls stay however old they are.
const WORST: usize = 32;

/// A slow call, with numbers where a snapshot has names.
pub(super) struct Call {
    pub(super) slow: Candidate,
    /// It counts up, in the order in which calls are kept.
    pub(super) number: u64,
    pub(super) end_unix_ns: u64,
    pub(super) details: Vec<u64>,
    pub(super) links: Links,
    /// The details and the links of a stall inside it that ended only after it had been kept.
    pub(super) late_stall: OnceLock<(Vec<u64>, Links)>,
    pub(super) parts: Vec<Part>,
    /// The self time of the series that did not fit in `parts`.
    pub(super) other_ns: u64,
    /// The time between its polls.
    pub(super) between_ns: u64,
    /// The innermost async call that had most of that time between its own polls.
    pub(super) awaited: Option<SeriesId>,
    pub(super) unexplained_ns: u64,
    pub(super) threads: Vec<ThreadName>,
    pub(super) slices: Vec<Slice>,
    pub(super) gpu: Mutex<Joined>,
}

pub(super) struct Part {
    pub(super) series: SeriesId,
    pub(super) entries: u64,
    pub(super) self_ns: u64,
    pub(super) elsewhere_ns: u64,
    /// The entries and the self time that are surely in the totals. A late entry may not be yet.
    pub(super) finished: (u64, u64),
}

#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub(super) series: SeriesId,
    /// A position in the call's `threads`, or for GPU time a stream's number.
    pub(super) track: u32,
    pub(super) start_ns: u64,
    pub(super) ns: u64,
    pub(super) is_wait: bool,
}

pub(super) struct Kept(Mutex<Calls>);

/// Its lock is never held through an allocation, which an allocator might turn into a slow call.
struct Calls {
    list: List,
    clears: u64,
    last_number: u64,
}

type List = ArrayVec<Arc<Call>, { MAX_CALLS + 1 }>;

impl Part {
    pub(super) fn of(series: SeriesId) -> Self {
        Self { series, entries: 0, self_ns: 0, elsewhere_ns: 0, finished: (0, 0) }
    }
}

impl Kept {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Calls { list: ArrayVec::new(), clears: 0, last_number: 0 }))
    }

    /// The calls that `is_wanted` chooses, the earliest kept first.
    pub(super) fn select(&self, is_wanted: impl Fn(&Call) -> bool) -> List {
        lock(&self.0).list.iter().filter(|call| is_wanted(call)).cloned().collect()
    }

    /// Keeps a call, unless its stall is better listed under another.
    pub(super) fn add(&self, mut call: Call, members: &[Member]) -> Option<Arc<Call>> {
        let (entry, clears) = (call.slow.entry, call.slow.clears);
        let overlaps =
            |other: &Entry| other.start_ns() <= entry.end_ns && entry.start_ns() <= other.end_ns;
        let near = self.select(|other| other.slow.clears == clears && overlaps(&other.slow.entry));
        if let Some(outer) = near.iter().find(|outer| rivals::shows_late_child(outer, &call)) {
            if call.slow.is_stall() {
                outer.late_stall.get_or_init(|| (call.details, call.links));
            }
            return None;
        }
        let replaced = rivals::replaced_by(&call, members, &near)?;
        let worst = replaced
            .iter()
            .filter(|inner| inner.slow.is_stall())
            .max_by_key(|inner| inner.excess_ns());
        worst.into_iter().for_each(|worst| call.take_over(worst));

        let mut call = Arc::new(call);
        let calls = &mut *lock(&self.0);
        if clears < calls.clears {
            return None;
        }
        (calls.clears, calls.last_number) = (clears, calls.last_number + 1);
        Arc::get_mut(&mut call)?.number = calls.last_number;
        calls.list.retain(|kept| {
            kept.slow.clears == clears && !replaced.iter().any(|inner| Arc::ptr_eq(inner, kept))
        });
        calls.list.push(call.clone());
        let least = least_of_series(&calls.list).or_else(|| least_of_all(&calls.list));
        least.into_iter().for_each(|at| drop(calls.list.remove(at)));
        Some(call)
    }
}

impl Call {
    /// How much longer than usual it took.
    pub(super) fn excess_ns(&self) -> u64 {
        self.slow.entry.ns.saturating_sub(self.slow.usual_ns.unwrap_or(0))
    }

    /// Keeps what only a stall knew, whose place it takes.
    fn take_over(&mut self, stall: &Self) {
        details::fill(&mut self.details, &stall.details);
        if self.links.is_empty() {
            self.links = stall.links.clone();
        }
        if stall.between_ns > self.between_ns / 2 {
            self.awaited = stall.awaited.or(Some(stall.slow.entry.series));
        }
    }
}

/// The call that must make way in the latest one's series, if any must.
///
/// A call that three later ones have beaten is among the slowest of no window that ends now. If there
/// are still too many, it is the most beaten, and then the one that is nearest in age to an older one.
fn least_of_series(calls: &[Arc<Call>]) -> Option<usize> {
    let latest = &calls.last()?.slow;
    let is_peer = |call: &Candidate| {
        (call.entry.series, call.measure) == (latest.entry.series, latest.measure)
    };
    let peers = calls.iter().enumerate().filter(|(_, call)| is_peer(&call.slow));
    let peers: ArrayVec<(usize, Entry), { MAX_CALLS + 1 }> =
        peers.map(|(at, call)| (at, call.slow.entry)).collect();
    let longer = |among: &[(usize, Entry)], than: &Entry| {
        among.iter().filter(|(_, e)| e.ns > than.ns).count()
    };
    let age = |entry: &Entry| latest.entry.end_ns.saturating_sub(entry.end_ns) as f64 + 1e9;
    let ranked =
        (0..peers.len() - 1).filter(|&at| longer(&peers, &peers[at].1) >= SLOWEST).map(|at| {
            let (position, entry) = &peers[at];
            let nearness = at.checked_sub(1).map_or(0.0, |older| age(entry) / age(&peers[older].1));
            (longer(&peers[at..], entry), (nearness * 1e6) as u64, *position)
        });
    let least =
        ranked.max().filter(|&(beaten, ..)| beaten >= SLOWEST || peers.len() > MAX_CALLS_A_SERIES);
    least.map(|(.., position)| position)
}

/// The call that must make way if there are too many in all. It is the least for its age.
fn least_of_all(calls: &[Arc<Call>]) -> Option<usize> {
    let now_ns = calls.get(MAX_CALLS)?.slow.entry.end_ns;
    let mut ranked: ArrayVec<usize, { MAX_CALLS + 1 }> = (0..calls.len()).collect();
    let (.., rest) = ranked.select_nth_unstable_by_key(WORST - 1, |&at| !calls[at].excess_ns());
    let worth = |&at: &usize| {
        let age_ns = now_ns.saturating_sub(calls[at].slow.entry.end_ns);
        calls[at].excess_ns() as f64 / (age_ns as f64 + 1e9)
    };
    rest.iter().copied().min_by(|a, b| worth(a).total_cmp(&worth(b)))
}
