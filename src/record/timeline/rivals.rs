//! Sees to it that one stall is listed once.
//!
//! A stall in `kv_alloc` is kept when that exits. Then `batch` ends around it, and is slow too.
//! Either `batch` takes its place, or `batch` is dropped. Both stay only if they are slow for
//! different reasons.

use std::sync::Arc;

use super::choice::Measure;
use super::entry::Entry;
use super::explain::Member;
use super::kept::{Call, Slice};

/// Stalls have made the call around them slow if they are one part in this many of its extra time.
const LEAST_SHARE: u64 = 8;

/// Those of the kept calls `near` a new one whose place it takes, or `None` if it is not to be kept.
pub(super) fn replaced_by<'a>(
    new: &Call,
    members: &[Member],
    near: &'a [Arc<Call>],
) -> Option<Vec<&'a Arc<Call>>> {
    if near.iter().any(|kept| is_poll_for(new, kept, members)) {
        return None;
    }
    let mut inner = Vec::from_iter(near.iter().filter(|kept| contains(new, kept, members)));
    let is_ordinary = |call: &&Arc<Call>| call.slow.usual_ns.is_some() && !call.slow.is_stall();
    if new.slow.is_stall() {
        // A stall that has left the ring is not among the new call's parts, and so must stay.
        inner.retain(|call| is_ordinary(call) || is_among(call, members));
        let stalls_ns: u64 =
            inner.iter().filter(|call| !is_ordinary(call)).map(|call| call.excess_ns()).sum();
        inner.retain(|call| is_ordinary(call) || stalls_ns >= new.excess_ns() / LEAST_SHARE);
    } else if new.slow.usual_ns.is_some() {
        inner.iter().all(is_ordinary).then_some(())?;
    } else {
        // With no usual time, we cannot tell whether it was made slow. It may be `main`.
        let is_a_step = |call: &&Arc<Call>| {
            call.slow.entry.span == new.slow.entry.span || ran_once(call, members)
        };
        inner.iter().all(|call| !call.slow.is_stall() && is_a_step(call)).then_some(())?;
        if near.iter().any(|kept| kept.slow.is_stall() && ran_inside(new, kept, members)) {
            return None;
        }
    }
    inner.extend(near.iter().filter(|kept| is_poll_for(kept, new, members)));
    Some(inner)
}

/// Whether a call is a member. An async one is known by any of its polls.
fn is_among(call: &Call, members: &[Member]) -> bool {
    let entry = &call.slow.entry;
    let is_it = |member: &Entry| {
        member.span == entry.span
            && member.is_within(entry)
            && (member.start_ns() == entry.start_ns() || call.slow.measure == Measure::Lifetime)
    };
    members.iter().any(|member| is_it(&member.entry))
}

/// Whether `inner` is a descendant or a poll of `outer`. It may have left the ring long ago.
fn contains(outer: &Call, inner: &Call, members: &[Member]) -> bool {
    let is_nested = outer.threads[0] == inner.threads[0]
        && [outer.slow.measure, inner.slow.measure] == [Measure::Entry; 2];
    let is_poll =
        outer.slow.measure == Measure::Lifetime && inner.slow.entry.span == outer.slow.entry.span;
    is_mostly_within(inner, outer) && (is_nested || is_poll || is_among(inner, members))
}

/// A child on another thread may outlast its parent by a little. An async call that outlasts an
/// entry is another matter, since that entry may be only the first poll of it.
fn is_mostly_within(inner: &Call, outer: &Call) -> bool {
    let may_outlast =
        (inner.slow.measure, outer.slow.measure) != (Measure::Lifetime, Measure::Entry);
    let (inner, outer) = (&inner.slow.entry, &outer.slow.entry);
    let overhang_ns = if may_outlast { inner.ns / LEAST_SHARE } else { 0 };
    outer.start_ns() <= inner.start_ns() && inner.end_ns.saturating_sub(overhang_ns) <= outer.end_ns
}

/// Whether `stall` took place during `call`, and had some of its entries inside it. That is how a
/// stored span is related to one slow pass of its model.
fn ran_inside(call: &Call, stall: &Call, members: &[Member]) -> bool {
    let (call, stall) = (&call.slow.entry, &stall.slow.entry);
    let is_shared =
        |member: &Member| member.entry.span == call.span && member.entry.is_within(stall);
    stall.is_within(call) && members.iter().any(is_shared)
}

/// Whether a call is the only one of its series among the members.
fn ran_once(call: &Call, members: &[Member]) -> bool {
    let entry = &call.slow.entry;
    let mut peers = members.iter().filter(|member| member.entry.series == entry.series).peekable();
    peers.peek().is_some() && peers.all(|peer| peer.entry.is_within(entry))
}

/// Whether `outer` already shows a call that has ended, or closed, only after it.
pub(super) fn shows_late_child(outer: &Call, late: &Call) -> bool {
    let entry = &late.slow.entry;
    let is_it = |slice: &Slice| (slice.series, slice.start_ns) == (entry.series, entry.start_ns());
    (outer.slow.is_stall() || !late.slow.is_stall())
        && entry.span != outer.slow.entry.span
        && is_mostly_within(late, outer)
        && outer.slices.iter().any(is_it)
}

/// Whether an entry was slow because it polled an async call that is a stall, as a long-lived task
/// polls a request. Neither lies within the other. `members` may be those of either.
fn is_poll_for(poll: &Call, call: &Call, members: &[Member]) -> bool {
    let (entry, whole) = (&poll.slow.entry, &call.slow.entry);
    let is_shared =
        |member: &&Member| member.entry.span == whole.span && member.entry.is_within(entry);
    (poll.slow.measure, call.slow.measure) == (Measure::Entry, Measure::Lifetime)
        && call.slow.is_stall()
        && entry.span != whole.span
        && !whole.is_within(entry)
        && poll.slices.iter().any(|slice| slice.series == whole.series)
        && members.iter().filter(is_shared).map(|member| member.entry.ns).sum::<u64>()
            > poll.excess_ns() / 2
}
