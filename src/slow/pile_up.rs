//! Finds the stall in a *pile-up*, where one event makes many calls of a series slow at once.
//!
//! Say that an async lock is held for 300 ms, and 80 requests wait for it. That is one event, but
//! it makes so many calls slow that their length is no longer rare, and none would count as a
//! stall. So the longest of them, the *leader*, is compared with the series' limit from before the
//! event. The leader becomes a stall once the series is back to normal.

use foldhash::HashMap;

use super::baseline::{Baseline, Baselines};
use crate::record::timeline::{Entry, LEAST_STALL_FACTOR, LongCall, Peers};
use crate::snapshot::Distribution;

/// How many calls must be slow at the same time to make a pile-up.
const FEWEST_CALLS: usize = 4;
/// How long after its leader the other calls of a pile-up may take to end. If the leader's own
/// length is longer, they get that long instead.
const DRAIN_NS: u64 = 250_000_000;
/// How many later calls are needed to show that a series is back to normal.
const CALLS_TO_RECOVER: u64 = 50;

/// The state of a pile-up whose series has not been seen to recover yet.
#[derive(Default)]
pub(super) struct PileUp {
    /// A copy of the series' histogram from when the pile-up's calls had had time to end.
    lengths_when_drained: Option<Distribution>,
}

/// The indices in `arrivals` of the calls that lead a pile-up.
///
/// `arrivals` are the calls that have just come from the inbox, with their details. `baselines`
/// must not have been updated with them yet, so that its limits are from before the event.
pub(super) fn leaders(arrivals: &[(LongCall, Vec<u64>)], baselines: &Baselines) -> Vec<usize> {
    let mut past_limit: HashMap<Peers, Vec<(usize, Entry)>> = HashMap::default();
    for (at, (call, _)) in arrivals.iter().enumerate() {
        if call.may_be_stall
            && baselines.reliable_limit_ns(call.peers()).is_some_and(|ns| call.entry.ns >= ns)
        {
            past_limit.entry(call.peers()).or_default().push((at, call.entry));
        }
    }
    let leader = |calls: Vec<(usize, Entry)>| {
        let &(at, longest) = calls.iter().max_by_key(|(_, entry)| entry.ns)?;
        let together =
            calls.iter().filter(|(_, entry)| entry.overlap_ns(&longest) >= longest.ns / 2);
        (together.count() >= FEWEST_CALLS).then_some(at)
    };
    past_limit.into_values().filter_map(leader).collect()
}

impl PileUp {
    /// Whether the series is back to normal: enough calls have come since the pile-up, and at most
    /// one in 100 of them was nearly as slow as `leader`.
    pub(super) fn is_over(&mut self, leader: &Entry, baseline: &Baseline, now_ns: u64) -> bool {
        if now_ns.saturating_sub(leader.end_ns) < DRAIN_NS.max(leader.ns) {
            return false;
        }
        let drained = self.lengths_when_drained.get_or_insert_with(|| baseline.all_lengths.clone());
        let later = baseline.all_lengths.since(drained);
        let p99_ns = later.nth_ns(later.count() - later.count() / 100);
        later.count() >= CALLS_TO_RECOVER
            && p99_ns.is_some_and(|ns| ns < leader.ns / LEAST_STALL_FACTOR)
    }
}
