//! Finds the stall in a pile-up.
//!
//! Say that an async lock is held for 300 ms, and 80 requests wait for it. That is one event, but it
//! makes so many calls slow that their length is no longer rare. So the longest of them is held
//! against the limit from before the event, and is a stall once the series is back to normal.

use foldhash::HashMap;

use super::baseline::{Baseline, Baselines};
use crate::record::timeline::{Entry, LEAST_STALL_FACTOR, LongCall, Peers};
use crate::snapshot::Distribution;

const FEWEST_CALLS: usize = 4;
/// How long the calls of a pile-up may take to drain, if that is longer than the longest of them took.
const DRAIN_NS: u64 = 250_000_000;
/// How many later calls show that a series is back to normal. At most one in 100 may be slow.
const CALLS_TO_RECOVER: u64 = 50;

#[derive(Default)]
pub(super) struct PileUp {
    /// The series' totals once the pile-up had had time to drain.
    drained: Option<Distribution>,
}

/// The positions of the calls that lead a pile-up. `baselines` must not have these calls yet.
pub(super) fn leaders(arrivals: &[(LongCall, Vec<u64>)], baselines: &Baselines) -> Vec<usize> {
    let mut by_series: HashMap<Peers, Vec<(usize, Entry)>> = HashMap::default();
    for (at, (call, _)) in arrivals.iter().enumerate() {
        if call.is_suspect
            && baselines.settled_limit_ns(call.peers()).is_some_and(|ns| call.entry.ns >= ns)
        {
            by_series.entry(call.peers()).or_default().push((at, call.entry));
        }
    }
    let leader = |calls: Vec<(usize, Entry)>| {
        let &(at, longest) = calls.iter().max_by_key(|(_, entry)| entry.ns)?;
        let together =
            calls.iter().filter(|(_, entry)| entry.overlap_ns(&longest) >= longest.ns / 2);
        (together.count() >= FEWEST_CALLS).then_some(at)
    };
    by_series.into_values().filter_map(leader).collect()
}

impl PileUp {
    /// Whether the calls since the pile-up that `leader` led have been quick again.
    pub(super) fn is_over(&mut self, leader: &Entry, baseline: &Baseline, now_ns: u64) -> bool {
        if now_ns.saturating_sub(leader.end_ns) < DRAIN_NS.max(leader.ns) {
            return false;
        }
        let later = baseline.ever.since(self.drained.get_or_insert_with(|| baseline.ever.clone()));
        let p99_ns = later.nth_ns(later.count() - later.count() / 100);
        later.count() >= CALLS_TO_RECOVER
            && p99_ns.is_some_and(|ns| ns < leader.ns / LEAST_STALL_FACTOR)
    }
}
