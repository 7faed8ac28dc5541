//! Estimates how long an ordinary call of a series spends in each series below it, so that the
//! parts of a slow call can be compared with what is usual.
//!
//! Ordinary calls are not kept, so the estimate comes from the totals and the call tree of a
//! snapshot.

use foldhash::HashMap;

use super::explain::Tally;
use crate::snapshot::{Identity, Series, Snapshot};

pub(super) struct UsualTimes<'a> {
    series: HashMap<&'a Identity, &'a Series>,
    /// For a pair `(caller, part)`, how many entries of `part` there were at or below `caller` in
    /// the call tree.
    entries_within: HashMap<(&'a Identity, &'a Identity), u64>,
}

impl<'a> UsualTimes<'a> {
    /// `is_caller` must accept every series that will be passed to `self_ns` as the caller.
    pub(super) fn new(snapshot: &'a Snapshot, is_caller: impl Fn(&Identity) -> bool) -> Self {
        let mut entries_within: HashMap<_, u64> = HashMap::default();
        // For each node of the tree, the callers among the node and its ancestors.
        let mut callers_by_node: Vec<Vec<&Identity>> = Vec::with_capacity(snapshot.tree.len());
        for node in &snapshot.tree {
            let mut callers =
                node.parent.map(|parent| callers_by_node[parent].clone()).unwrap_or_default();
            if is_caller(&node.id) && !callers.contains(&&node.id) {
                callers.push(&node.id);
            }
            for &caller in &callers {
                *entries_within.entry((caller, &node.id)).or_default() += node.entries;
            }
            callers_by_node.push(callers);
        }
        let series = snapshot.spans.iter().map(|series| (&series.id, series)).collect();
        Self { series, entries_within }
    }

    pub(super) fn series(&self, id: &Identity) -> Option<&'a Series> {
        self.series.get(id).copied()
    }

    /// The self time that the series `part` usually has in one call of the series `caller`.
    ///
    /// `calls` is how many calls `caller` has had, including the slow call. `in_slow_call` has the
    /// entries and the self time of `part` in the slow call, which are left out of the estimate.
    /// The result is `None` if there has been no other call.
    pub(super) fn self_ns(
        &self,
        caller: &Identity,
        calls: u64,
        part: &Identity,
        in_slow_call: Tally,
    ) -> Option<u64> {
        let series = self.series(part)?;
        if calls <= 1 {
            return None;
        }
        // A wait has no entries, and so no node in the tree.
        if series.entries == 0 {
            return series.lifetime_distribution.median_ns();
        }
        let entries_in_other_calls =
            self.entries_within.get(&(caller, part))?.saturating_sub(in_slow_call.count);
        let mean_ns = series.host_self_ns.saturating_sub(in_slow_call.ns) as f64
            / series.entries.saturating_sub(in_slow_call.count).max(1) as f64;
        // Other stalls raise the mean, and hardly move the median, so the lower of the two is
        // taken. But the median says little if each call has many entries, as a future's does,
        // since most of those entries may take almost no time.
        let each_ns = match series.host_distribution.median_ns() {
            Some(median_ns) if series.closed_in_turn == 0 => mean_ns.min(median_ns as f64),
            _ => mean_ns,
        };
        Some((each_ns * entries_in_other_calls as f64 / (calls - 1) as f64).round() as u64)
    }
}
