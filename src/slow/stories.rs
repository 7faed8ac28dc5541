//! Groups the calls that one stall made slow, so that it is told once.
//!
//! Say that `kv_alloc` stalls. That makes `batch` around it a stall too, and the two are one story,
//! whose *head* is `batch`. The requests that waited for the batch may be stalls of their own series.
//! Their stories have `waited_for`, and are not told.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::explain::Member;
use super::kept::Kept;
use crate::record::SeriesId;
use crate::record::timeline::{Entry, Kind, LongCall, SpanKey};

/// Stalls explain the call around them if they are at least one part in this many of that call's extra time.
const LEAST_SHARE: u64 = 8;
/// The most stories that stay once they have been told.
const MAX_STORIES: usize = 256;

/// Its numbers are positions among the kept calls.
pub(super) struct Story {
    pub(super) head: usize,
    /// All of its stalls, the shortest first.
    pub(super) members: Vec<usize>,
    /// The member that knows of the most delayed calls.
    pub(super) with_most_delayed: usize,
    /// The head of the story that held this one up.
    pub(super) waited_for: Option<usize>,
}

pub(super) fn find(kept: &[Kept]) -> Vec<Story> {
    let mut stories = nest(kept);
    let culprits = Vec::from_iter(
        (0..stories.len()).filter(|&at| kept[stories[at].with_most_delayed].delayed.calls() > 0),
    );
    let mut causes: Vec<Option<usize>> = vec![None; stories.len()];
    for (at, story) in stories.iter().enumerate() {
        let is_cause = |&other: &usize| {
            let (culprit, excess_ns) =
                (&kept[stories[other].with_most_delayed], kept[story.head].excess_ns());
            // Two stalls may each have held up the other, and one of them must still be told.
            let makes_a_loop = || {
                std::iter::successors(Some(other), |&story| causes[story]).any(|story| story == at)
            };
            story.members.iter().any(|&member| culprit.held_up(&kept[member], excess_ns))
                && !makes_a_loop()
        };
        causes[at] = culprits
            .iter()
            .copied()
            .filter(is_cause)
            .max_by_key(|&other| kept[stories[other].head].excess_ns());
    }
    for (at, cause) in causes.into_iter().enumerate() {
        stories[at].waited_for = cause.map(|cause| stories[cause].head);
    }
    stories
}

/// Joins each stall with the stalls inside it that explain it.
fn nest(kept: &[Kept]) -> Vec<Story> {
    let stalls = Vec::from_iter((0..kept.len()).filter(|&at| kept[at].is_stall));
    let mut groups = UnionFind(Vec::from_iter(0..kept.len()));
    // A head must show the stalls inside it, which may have left the ring before it ended.
    let (mut lacks_its_cause, mut is_inner) = (HashSet::default(), HashSet::default());
    for (outer, inner) in inner_stalls(kept, &stalls) {
        if inner.keys().map(|&at| kept[at].excess_ns()).sum::<u64>()
            < kept[outer].excess_ns() / LEAST_SHARE
        {
            continue;
        }
        if inner.values().any(|&is_shown| is_shown) {
            is_inner.extend(inner.keys().copied());
        } else {
            lacks_its_cause.insert(outer);
        }
        inner.keys().for_each(|&at| groups.join(at, outer));
    }
    let mut by_group: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for at in stalls {
        by_group.entry(groups.root(at)).or_default().push(at);
    }
    let story = |mut members: Vec<usize>| {
        members.sort_by_key(|at| (kept[*at].call.entry.ns, !is_inner.contains(at)));
        // A request is a better head than the poll of a task that happened to be running it.
        let is_whole_call = |at: usize| kept[at].call.entry.kind != Kind::Entry;
        let fitness = |at: &usize| {
            (!lacks_its_cause.contains(at), !is_inner.contains(at), is_whole_call(*at))
        };
        let head = members.iter().copied().max_by_key(fitness)?;
        let with_most_delayed =
            members.iter().copied().max_by_key(|&at| kept[at].delayed.calls())?;
        Some(Story { head, members, with_most_delayed, waited_for: None })
    };
    by_group.into_values().filter_map(story).collect()
}

/// For each item, its parent in the tree of its group. A root is its own parent.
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

/// For each stall, the stalls inside it, each with whether its waterfall shows that one.
fn inner_stalls(kept: &[Kept], stalls: &[usize]) -> HashMap<usize, HashMap<usize, bool>> {
    let mut by_span: HashMap<SpanKey, Vec<usize>> = HashMap::default();
    for &at in stalls {
        by_span.entry(kept[at].call.entry.span).or_default().push(at);
    }
    let of_span = |span: SpanKey| by_span.get(&span).into_iter().flatten().copied();
    let mut inside: HashMap<usize, HashMap<usize, bool>> = HashMap::default();
    let mut add = |outer: usize, inner: usize, is_shown: bool| {
        if outer != inner && is_mostly_within(&kept[inner].call.entry, &kept[outer].call.entry) {
            *inside.entry(outer).or_default().entry(inner).or_default() |= is_shown;
        }
    };
    for &at in stalls {
        let (call, Some(explanation)) = (&kept[at].call, &kept[at].explanation) else { continue };
        for Member { entry, thread, .. } in &explanation.slices {
            let is_it = |other: &LongCall| {
                (other.entry.start_ns(), other.entry.measure())
                    == (entry.start_ns(), entry.measure())
                    && (other.entry.kind != Kind::Entry
                        || other.thread == explanation.threads[*thread as usize])
            };
            let shown = of_span(entry.span).filter(|&inner| is_it(&kept[inner].call));
            shown.for_each(|inner| add(at, inner, true));
        }
        for outer in call.around.iter().copied().chain([call.entry.span]).flat_map(of_span) {
            // Other threads may be in a stored span too, each on a call of its own.
            let other = &kept[outer].call;
            let is_other_entry =
                other.entry.kind == Kind::Entry && other.entry.span == call.entry.span;
            if !is_other_entry && (other.owns_its_span || other.thread == call.thread) {
                add(outer, at, false);
            }
        }
    }
    inside
}

/// A child on another thread may outlast its parent by a little. An async call that outlasts an
/// entry is another matter, since that entry may be only the first poll of it.
fn is_mostly_within(inner: &Entry, outer: &Entry) -> bool {
    let may_outlast = inner.kind == Kind::Entry || outer.kind != Kind::Entry;
    let overhang_ns = if may_outlast { inner.ns / LEAST_SHARE } else { 0 };
    outer.start_ns() <= inner.start_ns() && inner.end_ns.saturating_sub(overhang_ns) <= outer.end_ns
}

/// The told stories that must make way. They are taken from the series that have the most, and a
/// story counts for less the older it is.
pub(super) fn surplus<'a>(stories: &'a [Story], kept: &[Kept], now_ns: u64) -> Vec<&'a Story> {
    let mut told = Vec::from_iter(
        stories.iter().filter(|story| story.waited_for.is_none() && kept[story.head].is_told),
    );
    let worth = |story: &Story| {
        let head = &kept[story.head];
        head.excess_ns() as f64 / (now_ns.saturating_sub(head.call.entry.end_ns) as f64 + 1e9)
    };
    // The longest of a series come first, however old they are.
    let is_longest = |story: &Story| kept[story.head].is_longest;
    told.sort_by(|a, b| is_longest(b).cmp(&is_longest(a)).then(worth(b).total_cmp(&worth(a))));
    let mut seen: HashMap<SeriesId, usize> = HashMap::default();
    told.sort_by_cached_key(|story| {
        let rank = seen.entry(kept[story.head].call.entry.series).or_default();
        *rank += 1;
        *rank
    });
    told.split_off(MAX_STORIES.min(told.len()))
}
