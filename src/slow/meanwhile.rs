//! Picks the entries of other threads that may have caused a stall, such as the entry in which a
//! lock was held.

use foldhash::HashSet;

use super::baseline::Baselines;
use super::kept::KeptCall;
use crate::record::Recorder;
use crate::record::timeline::{Entry, LengthKind, ThreadName};

/// The most entries that are named as possible causes of one stall.
const MAX_CAUSES: usize = 4;

/// An entry of another thread that ran during a call, and is no part of that call.
pub(super) struct OverlappingEntry {
    pub(super) entry: Entry,
    pub(super) thread: ThreadName,
}

/// Narrows `entries` down to the possible causes of the stall. For each thread, that is the
/// outermost entry which is unusual and covers at least half of the stall's extra time. The entries
/// that began nearest to the stall's start come first.
///
/// In `entries`, each entry must come before the entries inside it.
pub(super) fn possible_causes(
    mut entries: Vec<OverlappingEntry>,
    stall: &KeptCall,
    baselines: &mut Baselines,
    recorder: &Recorder,
) -> Vec<OverlappingEntry> {
    let (call, elapsed_ns) = (stall.call.entry, recorder.elapsed_ns());
    // A thread that waited for the stall is no cause of it, so it is skipped from the start. Every
    // other thread is skipped once one of its entries has been picked.
    let waited = entries.iter().filter(|one| stall.delayed.includes(one.entry.span));
    let mut threads_to_skip: HashSet<ThreadName> = waited.map(|one| one.thread).collect();
    entries.retain(|OverlappingEntry { entry, thread }| {
        let baseline = baselines.fresh(recorder, (entry.series, LengthKind::Entry));
        // An entry is unusual if it is past its series' limit, or if the series seldom runs. A
        // compaction may always take this long, and yet it is unusual that one is running at all.
        let seldom_runs =
            baseline.limit_ns.is_none() || baseline.all_lengths.sum_ns < elapsed_ns / 2;
        let is_unusual =
            baseline.is_past_limit(entry.ns, 0) || (seldom_runs && entry.ns / 4 <= call.ns);
        is_unusual
            && entry.overlap_ns(&call) >= stall.excess_ns() / 2
            && threads_to_skip.insert(*thread)
    });
    // Entries of the stall's own series are likely to have waited for the same thing as the stall,
    // so they are named only if there is nothing else.
    if entries.iter().any(|one| one.entry.series != call.series) {
        entries.retain(|one| one.entry.series != call.series);
    }
    entries.sort_by_key(|one| one.entry.start_ns().abs_diff(call.start_ns()));
    entries.truncate(MAX_CAUSES);
    entries.shrink_to_fit();
    entries
}
