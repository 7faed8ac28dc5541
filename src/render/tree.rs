//! The call tree, largest first.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::gpu::estimate;
use super::human::{count, nanos, share, total};
use super::names::Names;
use super::table::Table;
use super::{Report, blank_if_zero, if_measured, kernels, more};
use crate::snapshot::{Figures, Snapshot, TreeNode};
use crate::snapshot::{GpuSums, Identity, KernelSums};

const MAX_NODES: usize = 32;
const MAX_DEPTH: usize = 12;
/// Even the full report stops indenting here, since every row is padded to the widest.
const MAX_INDENT: usize = 128;

pub(crate) struct Tree<'a> {
    nodes: &'a [TreeNode],
    /// The self time in and under each node. It differs from the node's total if its children
    /// ran on other threads, or if it ran another span's job.
    pub(crate) weights: Vec<u64>,
    /// The GPU time of each node, or of its children if that is more. See [`estimated_weight`].
    pub(crate) gpu_weights: Vec<u64>,
    /// The kernel time in and under each node.
    pub(crate) kernel_weights: Vec<u64>,
    /// The time for which a device waited for the host, in and under each node.
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    pub(crate) idle_weights: Vec<u64>,
    /// The children of each node, heaviest first, and last the top level.
    pub(crate) children: Vec<Vec<usize>>,
}

/// A line that is still to be written.
struct Line {
    /// One node, or the siblings that are folded into one line.
    nodes: Vec<usize>,
    folded: bool,
    depth: usize,
    /// What the lines of its ancestors put before it.
    indent: String,
    is_last: bool,
}

pub(super) fn is_partly_timed(node: &TreeNode) -> bool {
    (1..node.entries).contains(&node.gpu.gpu_entries)
}

/// What a node weighs on the GPU, if that is not its measured time. A budget times all entries of a
/// rare span and few of a busy one, so the measured sums would be out of proportion.
pub(super) fn estimated_weight(snapshot: &Snapshot, node: &TreeNode) -> Option<u64> {
    snapshot.gpu_cost?.budget.and(node.gpu.estimated_ns())
}

impl<'a> Tree<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let nodes = snapshot.tree();
        // An entry that has been open for days must not dwarf the last minute. An interval that
        // release 0.1 stored does not say how much of that came before it.
        let processes = snapshot.processes.len().max(1) as u64;
        let most_open_ns = if snapshot.is_interval {
            snapshot.elapsed_ns.saturating_mul(processes)
        } else {
            u64::MAX
        };
        let mut weights = vec![0; nodes.len()];
        let mut gpu_weights = vec![0; nodes.len()];
        let mut kernel_weights = vec![0; nodes.len()];
        let mut idle_weights = vec![0; nodes.len()];
        let mut children: Vec<Vec<usize>> = vec![Vec::new(); nodes.len() + 1];
        for (at, node) in nodes.iter().enumerate().rev() {
            let below = total(children[at].iter().map(|&child| weights[child]));
            // An open entry's self time is not known yet.
            let own = match (node.open_ns, node.open_before_ns) {
                (0, _) => 0,
                (open_ns, Some(before_ns)) => {
                    node.host_ns.saturating_add(open_ns).saturating_sub(before_ns)
                }
                (open_ns, None) => node.host_ns.saturating_add(open_ns.min(most_open_ns)),
            };
            weights[at] = own.max(below.saturating_add(node.host_self_ns));
            let below = total(children[at].iter().map(|&child| gpu_weights[child]));
            gpu_weights[at] =
                below.max(estimated_weight(snapshot, node).or(node.gpu.gpu_ns).unwrap_or(0));
            let below = total(children[at].iter().map(|&child| kernel_weights[child]));
            let own = node.kernels.kernel_self_ns.unwrap_or(0);
            kernel_weights[at] = below.saturating_add(own).max(node.kernels.kernel_ns.unwrap_or(0));
            let below = total(children[at].iter().map(|&child| idle_weights[child]));
            idle_weights[at] = below.saturating_add(node.gpu_idle_self_ns);
            children[node.parent.unwrap_or(nodes.len())].push(at);
        }
        let tree = Self {
            nodes,
            weights,
            gpu_weights,
            kernel_weights,
            idle_weights,
            children: Vec::new(),
        };
        for siblings in &mut children {
            siblings.sort_by_key(|&at| (Reverse(tree.size(at)), &nodes[at].id));
        }
        Self { children, ..tree }
    }

    /// The greatest of its weights. Launches take the host no time.
    fn size(&self, at: usize) -> u64 {
        self.weights[at].max(self.gpu_weights[at]).max(self.kernel_weights[at])
    }

    /// All time spent inside spans, summed over threads.
    pub(super) fn busy_ns(&self) -> u64 {
        total(self.children[self.nodes.len()].iter().map(|&at| self.weights[at]))
    }

    /// With the labels that its parent does not have.
    pub(crate) fn name(&self, names: &Names<'_>, at: usize) -> String {
        let node = &self.nodes[at];
        names.of(&node.id, node.parent.map(|parent| &self.nodes[parent].id))
    }

    /// Which nodes are of the series that the report shows.
    pub(crate) fn selected(&self, report: &Report<'_>) -> Vec<bool> {
        let shown: HashSet<&Identity> = report.spans.iter().map(|series| &series.id).collect();
        self.nodes.iter().map(|node| !report.is_selection() || shown.contains(&node.id)).collect()
    }

    /// Which nodes get a line of their own: the heaviest of those selected and their ancestors.
    fn chosen(&self, report: &Report<'_>) -> Vec<bool> {
        let mut wanted = self.selected(report);
        for (at, node) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                wanted[parent] |= wanted[at];
            }
        }
        if report.full {
            return wanted;
        }
        let mut depths = vec![0; self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            depths[at] = node.parent.map_or(0, |parent| depths[parent] + 1);
        }
        let mut order: Vec<usize> =
            (0..self.nodes.len()).filter(|&at| wanted[at] && depths[at] < MAX_DEPTH).collect();
        order.sort_by_key(|&at| (Reverse(self.size(at)), depths[at], &self.nodes[at].id));
        let mut chosen = vec![false; self.nodes.len()];
        order.into_iter().take(MAX_NODES).for_each(|at| chosen[at] = true);
        chosen
    }

    pub(super) fn table(&self, report: &Report<'_>) -> Table {
        let own = ["call tree", "entries", "total", "self", "open", "share"];
        let on_gpu = ["gpu", "gpu self", "est. gpu", "queue"];
        let mut table = Table::new(own.into_iter().chain(on_gpu).chain(kernels::SUM_HEADINGS));
        // Beside the columns of GPU time there is no room for launches and copies, which the
        // table of kernel time has too.
        let is_crowded = !report.full && self.nodes.iter().any(|node| node.gpu.gpu_entries > 0);
        let (chosen, busy_ns) = (self.chosen(report), self.busy_ns());
        let mut lines: Vec<Line> = Vec::new();
        self.queue(&mut lines, (&chosen, report.is_selection()), self.nodes.len(), 0, "");
        while let Some(line) = lines.pop() {
            let (branch, trunk) = match (line.depth, line.is_last) {
                (0, _) => ("", ""),
                (_, true) => ("└─ ", "   "),
                (_, false) => ("├─ ", "│  "),
            };
            let title = if line.folded {
                more(line.nodes.len())
            } else {
                let indent = line.indent.clone() + if line.depth < MAX_INDENT { trunk } else { "" };
                self.queue(
                    &mut lines,
                    (&chosen, report.is_selection()),
                    line.nodes[0],
                    line.depth + 1,
                    &indent,
                );
                self.name(&report.names, line.nodes[0])
            };
            let sum =
                |of: fn(&TreeNode) -> u64| total(line.nodes.iter().map(|&at| of(&self.nodes[at])));
            let (entries, host_ns, open_ns) =
                (sum(|n| n.entries), sum(|n| n.host_ns), sum(|n| n.open_ns));
            let if_entered = |text: String| if entries > 0 { text } else { String::new() };
            let mut gpu = GpuSums::default();
            line.nodes.iter().for_each(|&at| gpu.add(&self.nodes[at].gpu));
            let mark = if line.nodes.iter().any(|&at| is_partly_timed(&self.nodes[at])) {
                "*"
            } else {
                ""
            };
            let marked =
                |ns: Option<u64>| ns.map(|ns| format!("{mark}{}", nanos(ns))).unwrap_or_default();
            let mut launched = KernelSums::default();
            line.nodes.iter().for_each(|&at| launched.add(&self.nodes[at].kernels));
            // A graph's replay runs a span's kernels, and takes the host no time there.
            let is_replay = entries == 0 && open_ns == 0 && launched.kernel_ns.is_some();
            let weight = total(line.nodes.iter().map(|&at| self.weights[at]));
            let launched = kernels::sums(&launched).map(|cell| cell.text);
            let cells = [
                format!("{}{branch}{title}", line.indent),
                if_entered(count(entries)),
                if_entered(nanos(host_ns)),
                if_entered(nanos(sum(|n| n.host_self_ns))),
                blank_if_zero(open_ns),
                if is_replay && weight == 0 { String::new() } else { share(weight, busy_ns) },
                marked(gpu.gpu_ns),
                marked(gpu.gpu_self_ns),
                gpu.estimated_ns().map(estimate).unwrap_or_default(),
                if_measured(gpu.mean_queue_delay()),
            ];
            let shown = if is_crowded { 2 } else { launched.len() };
            table.row(cells.into_iter().chain(launched.into_iter().take(shown)));
        }
        table
    }

    /// Queues the lines under `parent`, the first on top.
    fn queue(
        &self,
        lines: &mut Vec<Line>,
        (chosen, is_selection): (&[bool], bool),
        parent: usize,
        depth: usize,
        indent: &str,
    ) {
        let (shown, tail): (Vec<usize>, Vec<usize>) =
            self.children[parent].iter().partition(|&&at| chosen[at]);
        // A lone leaf takes a line either way, and its name says more.
        let folded = is_selection || !matches!(tail[..], [only] if self.children[only].is_empty());
        let tail = Some((tail, folded)).filter(|(tail, _)| !tail.is_empty());
        let groups = tail.into_iter().chain(shown.into_iter().rev().map(|one| (vec![one], false)));
        lines.extend(groups.enumerate().map(|(from_end, (nodes, folded))| Line {
            nodes,
            folded,
            depth,
            indent: indent.to_owned(),
            is_last: from_end == 0,
        }));
    }
}
