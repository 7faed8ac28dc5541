//! What a series' calls usually spend in each kind of descendant, from the totals of a snapshot.

use foldhash::HashMap;

use crate::snapshot::{Identity, Series, Snapshot};

pub(super) struct Usual<'a> {
    series: HashMap<&'a Identity, &'a Series>,
    /// How many entries of the second series there were in those of the first, themselves included.
    entries_within: HashMap<(&'a Identity, &'a Identity), u64>,
}

impl<'a> Usual<'a> {
    /// `is_caller` chooses the series whose calls will be asked about.
    pub(super) fn new(snapshot: &'a Snapshot, is_caller: impl Fn(&Identity) -> bool) -> Self {
        let mut entries_within: HashMap<_, u64> = HashMap::default();
        // For each node, those series among it and its ancestors.
        let mut callers: Vec<Vec<&Identity>> = Vec::with_capacity(snapshot.tree.len());
        for node in &snapshot.tree {
            let mut above = node.parent.map(|parent| callers[parent].clone()).unwrap_or_default();
            if is_caller(&node.id) && !above.contains(&&node.id) {
                above.push(&node.id);
            }
            for &caller in &above {
                *entries_within.entry((caller, &node.id)).or_default() += node.entries;
            }
            callers.push(above);
        }
        let series = snapshot.spans.iter().map(|series| (&series.id, series)).collect();
        Self { series, entries_within }
    }

    pub(super) fn series(&self, id: &Identity) -> Option<&'a Series> {
        self.series.get(id).copied()
    }

    /// The self time that `part` has in one of the other calls of `caller`, which has had `calls`.
    /// In the call at hand it had `entries` and `self_ns`.
    pub(super) fn self_ns(
        &self,
        (caller, calls): (&Identity, u64),
        part: &Identity,
        (entries, self_ns): (u64, u64),
    ) -> Option<u64> {
        let (series, others) = (self.series(part)?, calls.checked_sub(1).filter(|&n| n > 0)?);
        if series.entries == 0 {
            return series.lifetime_distribution.median_ns();
        }
        let within = self.entries_within.get(&(caller, part))?.saturating_sub(entries);
        let mean_ns = series.host_self_ns.saturating_sub(self_ns) as f64
            / series.entries.saturating_sub(entries).max(1) as f64;
        // Other stalls raise the mean, and hardly move the median. The median says little if a call
        // has many entries, since most of them may be instants.
        let median_ns = series.host_distribution.median_ns().filter(|_| series.closed_in_turn == 0);
        let each_ns = median_ns.map_or(mean_ns, |median_ns| mean_ns.min(median_ns as f64));
        Some((each_ns * within as f64 / others as f64).round() as u64)
    }
}
