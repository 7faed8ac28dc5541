//! Groups the stalls that have one cause, so that the user hears of that cause once.
//!
//! Say that `kv_alloc` stalls. That makes the `batch` around it a stall too. The two form one
//! group, which `batch` represents: only `batch` is shown, with `kv_alloc` as a part of it. The
//! requests that waited for the batch may be stalls of their own series. Each forms a group of its
//! own, whose `waited_for` points to `batch`, and such groups are not announced.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::explain::Member;
use super::kept::KeptCall;
use crate::record::SeriesId;
use crate::record::timeline::{Entry, Kind, SpanKey};

/// Stalls join the group of the stall around them if their extra time is at least one part in this
/// many of its extra time. An inner stall may also outlast the outer one by this part of its
/// length.
const LEAST_SHARE: u64 = 8;
/// The most groups that are kept after they have been announced.
const MAX_GROUPS: usize = 256;

/// Stalls that lie inside one another and have one cause. Every number here is an index into the
/// kept calls.
pub(super) struct StallGroup {
    /// The stall that is shown for the whole group. It is usually the outermost.
    pub(super) representative: usize,
    /// All of the group's stalls, the shortest first.
    pub(super) stalls: Vec<usize>,
    /// The stall that was found to have delayed the most calls.
    pub(super) with_most_delayed: usize,
    /// The representative of the group that held this group up, if one did.
    pub(super) waited_for: Option<usize>,
}

/// Groups all the stalls among the kept calls, and finds which groups held up which.
pub(super) fn find(kept: &[KeptCall]) -> Vec<StallGroup> {
    let mut groups = group_nested_stalls(kept);
    let delaying_groups = Vec::from_iter(
        (0..groups.len()).filter(|&at| kept[groups[at].with_most_delayed].delayed.calls() > 0),
    );
    // For each group, the index of the group that held it up.
    let mut causes: Vec<Option<usize>> = vec![None; groups.len()];
    for (at, group) in groups.iter().enumerate() {
        let is_cause = |&other: &usize| {
            let culprit = &kept[groups[other].with_most_delayed];
            let excess_ns = kept[group.representative].excess_ns();
            // Two stalls may each have held up the other, and one of them must still be announced.
            let makes_a_loop =
                || std::iter::successors(Some(other), |&next| causes[next]).any(|next| next == at);
            group.stalls.iter().any(|&stall| culprit.held_up(&kept[stall], excess_ns))
                && !makes_a_loop()
        };
        causes[at] = delaying_groups
            .iter()
            .copied()
            .filter(is_cause)
            .max_by_key(|&other| kept[groups[other].representative].excess_ns());
    }
    for (at, cause) in causes.into_iter().enumerate() {
        groups[at].waited_for = cause.map(|cause| groups[cause].representative);
    }
    groups
}

/// Puts each stall in one group with the stalls inside it that explain its extra time.
fn group_nested_stalls(kept: &[KeptCall]) -> Vec<StallGroup> {
    let all_stalls = Vec::from_iter((0..kept.len()).filter(|&at| kept[at].is_stall));
    let mut sets = UnionFind(Vec::from_iter(0..kept.len()));
    // An outer stall can represent its group only if its explanation shows a stall inside it. The
    // records of the inner stalls may have been overwritten in the ring before the outer one ended.
    let mut hides_its_cause = HashSet::default();
    let mut is_covered_by_an_outer = HashSet::default();
    for (outer, inner) in inner_stalls(kept, &all_stalls) {
        let inner_excess_ns: u64 = inner.keys().map(|&at| kept[at].excess_ns()).sum();
        if inner_excess_ns < kept[outer].excess_ns() / LEAST_SHARE {
            continue;
        }
        if inner.values().any(|&is_shown| is_shown) {
            is_covered_by_an_outer.extend(inner.keys().copied());
        } else {
            hides_its_cause.insert(outer);
        }
        for &at in inner.keys() {
            sets.join(at, outer);
        }
    }
    let mut by_set: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for at in all_stalls {
        by_set.entry(sets.root(at)).or_default().push(at);
    }
    let make_group = |mut stalls: Vec<usize>| {
        stalls.sort_by_key(|at| (kept[*at].call.entry.ns, !is_covered_by_an_outer.contains(at)));
        let fitness = |at: &usize| {
            // A request represents a group better than the poll of a task that happened to run it.
            let is_whole_call = kept[*at].call.entry.kind != Kind::Entry;
            (!hides_its_cause.contains(at), !is_covered_by_an_outer.contains(at), is_whole_call)
        };
        // Among equally fit stalls, `max_by_key` picks the last, which is the longest.
        let representative = stalls.iter().copied().max_by_key(fitness)?;
        let with_most_delayed =
            stalls.iter().copied().max_by_key(|&at| kept[at].delayed.calls())?;
        Some(StallGroup { representative, stalls, with_most_delayed, waited_for: None })
    };
    by_set.into_values().filter_map(make_group).collect()
}

/// Disjoint sets of indices. Each set is a tree: the list has the parent of each index, and the
/// root of a set is its own parent.
struct UnionFind(Vec<usize>);

impl UnionFind {
    fn root(&mut self, mut at: usize) -> usize {
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        self.0[one.max(other)] = one.min(other);
    }
}

/// Maps each stall to the stalls inside it. An inner stall comes with `true` if it is among the
/// slices of the outer stall's explanation, so that the user can see it there.
fn inner_stalls(kept: &[KeptCall], stalls: &[usize]) -> HashMap<usize, HashMap<usize, bool>> {
    let mut by_span: HashMap<SpanKey, Vec<usize>> = HashMap::default();
    for &at in stalls {
        by_span.entry(kept[at].call.entry.span).or_default().push(at);
    }
    let stalls_of_span = |span: SpanKey| by_span.get(&span).into_iter().flatten().copied();
    let mut inside: HashMap<usize, HashMap<usize, bool>> = HashMap::default();
    let mut add = |outer: usize, inner: usize, is_shown: bool| {
        if outer != inner && is_mostly_within(&kept[inner].call.entry, &kept[outer].call.entry) {
            *inside.entry(outer).or_default().entry(inner).or_default() |= is_shown;
        }
    };
    for &at in stalls {
        let call = &kept[at].call;
        let Some(explanation) = &kept[at].explanation else { continue };
        // Look inwards, for the stalls among this stall's slices.
        for Member { entry: slice, thread, .. } in &explanation.slices {
            for inner in stalls_of_span(slice.span) {
                let other = &kept[inner].call;
                let is_this_slice = other.entry.start_ns() == slice.start_ns()
                    && other.entry.length_kind() == slice.length_kind()
                    && (other.entry.kind != Kind::Entry
                        || other.thread == explanation.threads[*thread as usize]);
                if is_this_slice {
                    add(at, inner, true);
                }
            }
        }
        // Look outwards, for the stalls of the spans around this stall, and of its own span.
        for outer in call.around.iter().copied().chain([call.entry.span]).flat_map(stalls_of_span) {
            // A span that the program stores and reuses may be entered by several threads at once,
            // and those entries have nothing to do with each other.
            let other = &kept[outer].call;
            let is_entry_of_same_span =
                other.entry.kind == Kind::Entry && other.entry.span == call.entry.span;
            if !is_entry_of_same_span && (other.owns_its_span || other.thread == call.thread) {
                add(outer, at, false);
            }
        }
    }
    inside
}

/// Whether `inner` lies within the time of `outer`.
///
/// It may end a little later, as a child on another thread can. But an async call or a wait must
/// not outlast a single entry at all, since that entry may be only the call's own first poll.
fn is_mostly_within(inner: &Entry, outer: &Entry) -> bool {
    let may_outlast = inner.kind == Kind::Entry || outer.kind != Kind::Entry;
    let overhang_ns = if may_outlast { inner.ns / LEAST_SHARE } else { 0 };
    outer.start_ns() <= inner.start_ns() && inner.end_ns.saturating_sub(overhang_ns) <= outer.end_ns
}

/// The announced groups that must be dropped so that only `MAX_GROUPS` stay.
///
/// They are taken from the series that have the most groups. Within a series, the groups with the
/// least extra time for their age go first.
pub(super) fn surplus<'a>(
    groups: &'a [StallGroup],
    kept: &[KeptCall],
    now_ns: u64,
) -> Vec<&'a StallGroup> {
    let mut announced = Vec::from_iter(
        groups
            .iter()
            .filter(|group| group.waited_for.is_none() && kept[group.representative].is_announced),
    );
    let worth = |group: &StallGroup| {
        let stall = &kept[group.representative];
        stall.excess_ns() as f64 / (now_ns.saturating_sub(stall.call.entry.end_ns) as f64 + 1e9)
    };
    // The longest calls of a series are the last to go, however old they are.
    let is_longest = |group: &StallGroup| kept[group.representative].is_longest;
    announced.sort_by(|a, b| is_longest(b).cmp(&is_longest(a)).then(worth(b).total_cmp(&worth(a))));
    // Put the best group of every series first, then the second best of every series, and so on.
    let mut groups_seen: HashMap<SeriesId, usize> = HashMap::default();
    announced.sort_by_cached_key(|group| {
        let rank = groups_seen.entry(kept[group.representative].call.entry.series).or_default();
        *rank += 1;
        *rank
    });
    announced.split_off(MAX_GROUPS.min(announced.len()))
}
