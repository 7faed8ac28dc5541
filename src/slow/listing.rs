//! Chooses which of the kept calls a snapshot lists, and gives each its public number.

use foldhash::HashSet;

use super::describe::Describer;
use super::kept::KeptCall;
use super::stall_groups::{self, StallGroup};
use crate::record::Recorder;
use crate::snapshot::{SlowCall, Snapshot};

/// Hands out the values of `SlowCall::number`, counting from 1.
///
/// A call gets its number when it is first listed or announced. `Snapshot::since` relies on that:
/// the calls that are new in an interval have higher numbers than any call in the earlier snapshot.
#[derive(Default)]
pub(super) struct CallNumbers(u64);

impl CallNumbers {
    pub(super) fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    /// Numbers the kept calls at these indices that have no number yet, in the order of their ends.
    pub(super) fn assign(&mut self, kept: &mut [KeptCall], indices: impl Iterator<Item = usize>) {
        let mut new = Vec::from_iter(indices.filter(|&at| kept[at].number.is_none()));
        new.sort_by_key(|&at| kept[at].call.entry.end_ns);
        for at in new {
            kept[at].number = Some(self.next());
        }
    }
}

/// One of the longest calls of a series, which is listed by itself and not as a stall. Both fields
/// are indices into the kept calls.
struct LongestCall {
    at: usize,
    /// The representative of the group of stalls that made it slow, if any did.
    waited_for: Option<usize>,
}

/// The slow calls for a snapshot: one for each group of stalls, and the longest calls of each
/// series that no group covers. A group that was held up by another is listed only if its
/// representative is among the longest of its series.
pub(super) fn list(
    recorder: &Recorder,
    totals: &Snapshot,
    kept: &mut [KeptCall],
    numbers: &mut CallNumbers,
) -> Vec<SlowCall> {
    let groups = stall_groups::find(kept);
    let listed_groups = Vec::from_iter(
        groups
            .iter()
            .filter(|group| group.waited_for.is_none() || kept[group.representative].is_longest),
    );
    let mut longest_calls = longest_that_are_no_stalls(recorder, kept, &listed_groups);
    for group in &groups {
        // A representative cannot stand for a stall of its group that is much longer than itself.
        let shown_ns = kept[group.representative].call.entry.ns;
        for &at in &group.stalls {
            if kept[at].is_longest && kept[at].call.entry.ns > shown_ns + shown_ns / 8 {
                let waited_for = group.waited_for.or(Some(group.representative));
                longest_calls.push(LongestCall { at, waited_for });
            }
        }
    }

    let indices = || {
        let representatives = listed_groups.iter().map(|group| group.representative);
        representatives.chain(longest_calls.iter().map(|call| call.at))
    };
    numbers.assign(kept, indices());
    let describer = Describer::new(recorder, totals, kept, indices());
    let stalls = listed_groups.iter().filter_map(|group| describer.describe_group(group));
    let others = longest_calls.iter().filter_map(|call| {
        let waited_for = call.waited_for.and_then(|stall| kept[stall].number);
        Some(SlowCall { waited_for, ..describer.describe_call(&kept[call.at], false)? })
    });
    stalls.chain(others).collect()
}

/// The longest calls of each series that are not stalls, each with the group that held it up, if
/// any.
fn longest_that_are_no_stalls(
    recorder: &Recorder,
    kept: &[KeptCall],
    groups: &[&StallGroup],
) -> Vec<LongestCall> {
    let delaying_groups = Vec::from_iter(
        groups.iter().filter(|group| kept[group.with_most_delayed].delayed.calls() > 0),
    );
    let stalls = kept.iter().filter(|one| one.is_stall).map(|one| one.call.entry);
    let stalls: HashSet<_> = stalls.map(|entry| (entry.span, entry.start_ns())).collect();
    // A call such as `main` is the longest of its series just because it is the only one. If it has
    // stalls inside it, listing it would only repeat them.
    let only_wraps_a_stall = |one: &KeptCall| {
        let mut slices = one.explanation.iter().flat_map(|explanation| &explanation.slices);
        slices.any(|slice| stalls.contains(&(slice.entry.span, slice.entry.start_ns())))
            && recorder.count_of(one.call.peers()) == 1
    };
    let mut longest_calls = Vec::new();
    for (at, one) in kept.iter().enumerate() {
        if !one.is_longest || one.is_stall || only_wraps_a_stall(one) {
            continue;
        }
        let waited_for = delaying_groups
            .iter()
            .filter(|group| kept[group.with_most_delayed].held_up(one, one.call.entry.ns / 2))
            .map(|group| group.representative)
            .max_by_key(|&stall| kept[stall].excess_ns());
        longest_calls.push(LongestCall { at, waited_for });
    }
    longest_calls
}
