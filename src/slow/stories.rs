//! Groups the calls that one stall made slow, so that it is told once.
//!
//! Say that `kv_alloc` stalls. That makes `batch` around it a stall too, and the two are one story,
//! whose *head* is `batch`. The requests that waited for the batch may be stalls of their own series.
//! Their stories have `waited_for`, and are not told.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::explain::Member;
use super::kept::Kept;
use crate::record::SeriesId;
use crate::record::timeline::{Entry, Kind, LongCall, SpanKey};

/// A stall explains another call if it is at least one part in this many of that call's extra time.
const LEAST_SHARE: u64 = 8;
/// The most stories that stay once they have been told.
const MAX_STORIES: usize = 256;

/// Its numbers are positions among the kept calls.
pub(super) struct Story {
    pub(super) head: usize,
    /// All of its stalls, the shortest first.
    pub(super) members: Vec<usize>,
    /// The member that knows of the most delayed calls.
    pub(super) witness: usize,
    /// The head of the story that held this one up.
    pub(super) waited_for: Option<usize>,
}

pub(super) fn find(kept: &[Kept]) -> Vec<Story> {
    let mut stories = nest(kept);
    let witnesses = Vec::from_iter(
        (0..stories.len()).filter(|&at| kept[stories[at].witness].delayed.calls() > 0),
    );
    let mut causes: Vec<Option<usize>> = vec![None; stories.len()];
    for (at, story) in stories.iter().enumerate() {
        let is_cause = |&&other: &&usize| {
            // Two stalls may each have held up the other, and one of them must still be told.
            let makes_a_loop = || {
                std::iter::successors(Some(other), |&story| causes[story]).any(|story| story == at)
            };
            let mut members = story.members.iter();
            members.any(|&member| {
                stories[other].held_up(kept, &kept[member], kept[story.head].excess_ns())
            }) && !makes_a_loop()
        };
        causes[at] = witnesses
            .iter()
            .filter(is_cause)
            .copied()
            .max_by_key(|&other| kept[stories[other].head].excess_ns());
    }
    for (at, cause) in causes.into_iter().enumerate() {
        stories[at].waited_for = cause.map(|cause| stories[cause].head);
    }
    stories
}

impl Story {
    /// Whether it held up a call, and by enough to explain its `excess_ns`.
    pub(super) fn held_up(&self, kept: &[Kept], other: &Kept, excess_ns: u64) -> bool {
        let (witness, entry) = (&kept[self.witness], &other.call.entry);
        let (stall, delayed) = (&witness.call.entry, &witness.delayed);
        if entry.end_ns < stall.start_ns()
            || entry.start_ns() > delayed.until_ns
            || stall.ns < excess_ns / LEAST_SHARE
        {
            return false;
        }
        let is_under_one = || other.call.around.iter().any(|&span| delayed.includes(span));
        delayed.includes(entry.span) || entry.overlap_ns(stall) >= excess_ns / 2 && is_under_one()
    }
}

/// Joins each stall with the stalls inside it that explain it.
fn nest(kept: &[Kept]) -> Vec<Story> {
    let stalls = Vec::from_iter((0..kept.len()).filter(|&at| kept[at].is_stall));
    let mut leaders = Vec::from_iter(0..kept.len());
    let (mut is_inner, mut is_blind) = (vec![false; kept.len()], vec![false; kept.len()]);
    for (outer, inner) in inner_stalls(kept, &stalls) {
        if inner.iter().map(|&(at, _)| kept[at].excess_ns()).sum::<u64>()
            < kept[outer].excess_ns() / LEAST_SHARE
        {
            continue;
        }
        // The inner stalls may have left the ring before the outer one ended. They then tell more.
        is_blind[outer] = !inner.iter().any(|&(_, is_shown)| is_shown);
        for (at, _) in inner {
            is_inner[at] |= !is_blind[outer];
            let (theirs, ours) = (leader(&mut leaders, at), leader(&mut leaders, outer));
            leaders[theirs] = ours;
        }
    }
    let mut grouped = Vec::from_iter(
        stalls
            .iter()
            .map(|&at| (leader(&mut leaders, at), kept[at].call.entry.ns, !is_inner[at], at)),
    );
    grouped.sort_unstable();
    let story = |group: &[(usize, u64, bool, usize)]| {
        let members = Vec::from_iter(group.iter().map(|&(.., at)| at));
        // A request is a better head than the poll of a task that happened to be running it.
        let rank =
            |&at: &usize| (!is_blind[at], !is_inner[at], kept[at].call.entry.kind != Kind::Entry);
        let head = members.iter().copied().max_by_key(rank)?;
        let witness = members.iter().copied().max_by_key(|&at| kept[at].delayed.calls())?;
        Some(Story { head, members, witness, waited_for: None })
    };
    grouped.chunk_by(|a, b| a.0 == b.0).filter_map(story).collect()
}

/// The call that stands for a group. Each call names another of its group, or itself if it is that one.
fn leader(leaders: &mut [usize], mut at: usize) -> usize {
    while leaders[at] != at {
        leaders[at] = leaders[leaders[at]];
        at = leaders[at];
    }
    at
}

/// For each stall, the stalls inside it, each with whether its waterfall shows that one.
fn inner_stalls(kept: &[Kept], stalls: &[usize]) -> HashMap<usize, Vec<(usize, bool)>> {
    let mut by_span: HashMap<SpanKey, Vec<usize>> = HashMap::default();
    for &at in stalls {
        by_span.entry(kept[at].call.entry.span).or_default().push(at);
    }
    let of_span = |span: SpanKey| by_span.get(&span).into_iter().flatten().copied();
    let mut pairs = Vec::new();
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
            pairs.extend(shown.map(|inner| (at, inner, Reverse(true))));
        }
        for outer in call.around.iter().copied().chain([call.entry.span]).flat_map(of_span) {
            // Other threads may be in a stored span too, each on a call of its own.
            let other = &kept[outer].call;
            let is_other_entry =
                other.entry.kind == Kind::Entry && other.entry.span == call.entry.span;
            if !is_other_entry && (other.owns_its_span || other.thread == call.thread) {
                pairs.push((outer, at, Reverse(false)));
            }
        }
    }
    pairs.retain(|&(outer, inner, _)| {
        outer != inner && is_mostly_within(&kept[inner].call.entry, &kept[outer].call.entry)
    });
    pairs.sort_unstable();
    pairs.dedup_by_key(|&mut (outer, inner, _)| (outer, inner));
    let mut inside: HashMap<usize, Vec<(usize, bool)>> = HashMap::default();
    for (outer, inner, Reverse(is_shown)) in pairs {
        inside.entry(outer).or_default().push((inner, is_shown));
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
