//! Picks the entries of other threads that may have caused a stall, such as that of a lock's holder.

use foldhash::HashSet;

use super::baseline::Baselines;
use super::kept::Kept;
use crate::record::Recorder;
use crate::record::timeline::{Entry, LengthKind, ThreadName};

const MAX_NEIGHBOURS: usize = 4;

/// An entry of another thread that overlaps a call.
pub(super) struct Neighbour {
    pub(super) entry: Entry,
    pub(super) thread: ThreadName,
}

/// Leaves the outermost unusual entry of each thread. `all` has each entry before those inside it.
pub(super) fn unusual(
    mut all: Vec<Neighbour>,
    stall: &Kept,
    baselines: &mut Baselines,
    recorder: &Recorder,
) -> Vec<Neighbour> {
    let (call, elapsed_ns) = (stall.call.entry, recorder.elapsed_ns());
    // A thread that waited for the stall is no cause of it.
    let waited = all.iter().filter(|one| stall.delayed.includes(one.entry.span));
    let mut passed_over: HashSet<ThreadName> = waited.map(|one| one.thread).collect();
    all.retain(|Neighbour { entry, thread }| {
        let baseline = baselines.fresh(recorder, (entry.series, LengthKind::Entry));
        // A compaction may always take this long. It is unusual that one is running at all.
        let seldom_runs = baseline.limit_ns.is_none() || baseline.ever.sum_ns < elapsed_ns / 2;
        let is_unusual =
            baseline.is_exceeded(entry.ns, 0) || seldom_runs && entry.ns / 4 <= call.ns;
        is_unusual
            && entry.overlap_ns(&call) >= stall.excess_ns() / 2
            && passed_over.insert(*thread)
    });
    // Others of the stall's own series are likely to have waited for the same thing.
    if all.iter().any(|one| one.entry.series != call.series) {
        all.retain(|one| one.entry.series != call.series);
    }
    all.sort_by_key(|one| one.entry.start_ns().abs_diff(call.start_ns()));
    all.truncate(MAX_NEIGHBOURS);
    all.shrink_to_fit();
    all
}
