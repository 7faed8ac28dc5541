//! Counts the calls of a span whose kernels a CUDA graph has replayed.
//!
//! Say that `attention` is entered once while a graph is captured, and `step` then launches the
//! graph 1,000 times. Each replay runs the kernels of `attention` without entering it. Its kernel
//! time per entry would then grow with the length of the run. So each call of `step`, the span that
//! launches the graph, counts as a call of `attention`.

use foldhash::{HashMap, HashSet};

use crate::snapshot::{Identity, Snapshot};

/// The number of calls of each series that has been replayed.
pub(super) struct ReplayedCalls<'a>(HashMap<&'a Identity, u64>);

impl<'a> ReplayedCalls<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let mut calls: HashMap<&Identity, u64> = HashMap::default();
        let (mut replayed, mut calls_by_node) = (HashSet::default(), Vec::<u64>::new());
        for node in &snapshot.tree {
            let is_replay = node.entries == 0 && node.open_ns == 0;
            let launcher = node.parent.filter(|_| is_replay);
            let node_calls = launcher.map_or(node.entries, |at| calls_by_node[at]);
            calls_by_node.push(node_calls);
            if node.kernels.kernel_ns > Some(0) {
                let sum = calls.entry(&node.id).or_default();
                *sum = sum.saturating_add(node_calls);
                if is_replay {
                    replayed.insert(&node.id);
                }
            }
        }
        calls.retain(|id, _| replayed.contains(id));
        Self(calls)
    }

    /// The series' number of calls, or `None` if it was never replayed.
    pub(super) fn calls(&self, id: &Identity) -> Option<u64> {
        self.0.get(id).copied()
    }
}
