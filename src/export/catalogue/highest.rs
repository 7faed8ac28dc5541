//! Keeps a counter from falling when its total is revised.
//!
//! An estimate is revised as samples arrive, and an idle time if work turns up that nothing had
//! announced. A store would take a fall for a restart, and count the whole total again. So each such
//! counter stays at the highest value that has been exported, until its total has passed that.

use std::hash::{BuildHasher, Hash};

use crate::base::sync::lock;
use crate::snapshot::Snapshot;

/// Raises `ns` to the highest value that was exported for this counter since the same clear.
pub(super) fn highest(snapshot: &Snapshot, counter: impl Hash, ns: u64) -> u64 {
    // An interval or a merge shares the profiler's memory, but its totals are not the profiler's.
    let is_whole_process = !snapshot.is_interval && snapshot.processes.len() == 1;
    let Some(shared) = snapshot.exported.highest_totals.as_ref().filter(|_| is_whole_process)
    else {
        return ns;
    };
    let mut exported = lock(shared);
    // A snapshot from just before a clear may still be on its way to another exporter.
    let oldest_kept = snapshot.clears.saturating_sub(1);
    while exported.first_key_value().is_some_and(|(&(clears, _), _)| clears < oldest_kept) {
        exported.pop_first();
    }
    let counter = foldhash::quality::FixedState::default().hash_one(counter);
    let highest_ns = exported.entry((snapshot.clears, counter)).or_default();
    *highest_ns = ns.max(*highest_ns);
    *highest_ns
}
