//! How many calls a series' kernel time is of, where a graph has replayed its kernels.
//!
//! A replay runs a span's kernels and does not enter the span. Over its entries alone, its kernel time
//! would grow with the length of the run. So each call of the span that launches the graph counts as one.

use foldhash::{HashMap, HashSet};

use crate::snapshot::{Identity, Snapshot};

/// The calls of each series that has been replayed.
pub(super) struct Replays<'a>(HashMap<&'a Identity, u64>);

impl<'a> Replays<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let mut calls: HashMap<&Identity, u64> = HashMap::default();
        let (mut replayed, mut of_nodes) = (HashSet::default(), Vec::<u64>::new());
        for node in &snapshot.tree {
            let is_replay = node.entries == 0 && node.open_ns == 0;
            let launcher = node.parent.filter(|_| is_replay);
            let own = launcher.map_or(node.entries, |at| of_nodes[at]);
            of_nodes.push(own);
            if node.kernels.kernel_ns > Some(0) {
                let sum = calls.entry(&node.id).or_default();
                *sum = sum.saturating_add(own);
                replayed.extend(is_replay.then_some(&node.id));
            }
        }
        calls.retain(|id, _| replayed.contains(id));
        Self(calls)
    }

    pub(super) fn calls(&self, id: &Identity) -> Option<u64> {
        self.0.get(id).copied()
    }
}
