//! Keeps a counter from falling when its total is revised downwards.
//!
//! An estimate of GPU time is revised as samples arrive. An idle time is revised if work turns up
//! in the gap that the profiler did not know of. A metrics store would take the fall for a restart
//! of the process, and count the whole total again. So such a counter stays at the highest value
//! that has been exported, until its total passes that value.

use std::hash::{BuildHasher, Hash};

use crate::base::sync::lock;
use crate::snapshot::Snapshot;

/// Returns the higher of `ns` and the highest value that has been exported for `counter` since the
/// last clear before this snapshot, and remembers the result.
pub(super) fn raise_to_highest(snapshot: &Snapshot, counter: impl Hash, ns: u64) -> u64 {
    // A snapshot from `since` or `merge` still points to the profiler's table of highest values.
    // But its totals are not the profiler's, so it must neither use nor change the table.
    let is_whole_process = !snapshot.is_interval && snapshot.processes.len() == 1;
    let Some(shared) = snapshot.exported.highest_totals.as_ref().filter(|_| is_whole_process)
    else {
        return ns;
    };
    let mut exported = lock(shared);
    // Forget the values from earlier clears, except the previous clear. A snapshot from just before
    // the latest clear may still be on its way to another exporter.
    let oldest_kept = snapshot.clears.saturating_sub(1);
    while exported.first_key_value().is_some_and(|(&(clears, _), _)| clears < oldest_kept) {
        exported.pop_first();
    }
    let counter = foldhash::quality::FixedState::default().hash_one(counter);
    let highest_ns = exported.entry((snapshot.clears, counter)).or_default();
    *highest_ns = ns.max(*highest_ns);
    *highest_ns
}
