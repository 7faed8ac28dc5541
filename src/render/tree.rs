//! The call tree: how much time is in and under each node, and the table that shows the heaviest
//! nodes. The flame graphs take their widths from here too.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::gpu::estimate;
use super::human::{count, nanos, share, total};
use super::names::Names;
use super::table::Table;
use super::{Report, blank_if_none, blank_if_zero, kernels, more};
use crate::snapshot::{Figures, Snapshot, TreeNode};
use crate::snapshot::{GpuSums, Identity, KernelSums};

/// Outside the full report, the table has at most this many nodes.
const MAX_NODES: usize = 32;
/// Outside the full report, the table has at most this many levels.
const MAX_DEPTH: usize = 12;
/// Even the full report indents no further than this level, since every row is padded to the width
/// of the widest.
const MAX_INDENT: usize = 128;

/// The nodes of a snapshot's call tree, with their *weights*: the time in and under each node. Each
/// list is indexed like `nodes`.
pub(crate) struct Tree<'a> {
    nodes: &'a [TreeNode],
    /// The host self time in and under each node. It differs from the node's total if its children
    /// ran on other threads, or if it ran another span's job.
    pub(crate) weights: Vec<u64>,
    /// The GPU time of each node, or the sum of its children's weights if that is more. Under a
    /// budget it is an estimate, as [`estimated_weight`] explains.
    pub(crate) gpu_weights: Vec<u64>,
    /// The kernel time in and under each node.
    pub(crate) kernel_weights: Vec<u64>,
    /// The time for which a device waited for the host, in and under each node.
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    pub(crate) idle_weights: Vec<u64>,
    /// The children of each node, heaviest first. One further list at the end has the top-level
    /// nodes.
    pub(crate) children: Vec<Vec<usize>>,
}

/// A line of the table that has yet to be written.
struct Line {
    /// One node, or the siblings that are folded into one line.
    nodes: Vec<usize>,
    folded: bool,
    depth: usize,
    /// The spaces and vertical bars that come before its own branch.
    indent: String,
    /// Whether it is the last line under its parent.
    is_last: bool,
}

/// Whether some of a node's entries were timed on the GPU, but not all.
pub(super) fn is_partly_timed(node: &TreeNode) -> bool {
    (1..node.entries).contains(&node.gpu.gpu_entries)
}

/// A node's estimated GPU time, if the run had a budget and left out some of its entries. A budget
/// times all entries of a rare span and few of a busy one, so the measured sums would be out of
/// proportion as weights.
pub(super) fn estimated_weight(snapshot: &Snapshot, node: &TreeNode) -> Option<u64> {
    snapshot.gpu_cost?.budget.and(node.gpu.estimated_ns())
}

impl<'a> Tree<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let nodes = snapshot.tree();
        // In an interval, an entry that has been open for days must not dwarf the last minute. So
        // `open_before_ns`, the open time from before the interval, is subtracted below. An
        // interval that release 0.1 stored lacks that figure, so its open time is capped instead.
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
            // The self time of an open entry is not known yet, so a node that has one weighs at
            // least its whole host time.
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
            siblings.sort_by_key(|&at| (Reverse(tree.largest_weight(at)), &nodes[at].id));
        }
        Self { children, ..tree }
    }

    /// The greatest of a node's host, GPU and kernel weights. The host's weight alone would not do,
    /// since launching a long kernel takes the host almost no time.
    fn largest_weight(&self, at: usize) -> u64 {
        self.weights[at].max(self.gpu_weights[at]).max(self.kernel_weights[at])
    }

    /// All time spent inside spans, summed over threads.
    pub(super) fn busy_ns(&self) -> u64 {
        total(self.children[self.nodes.len()].iter().map(|&at| self.weights[at]))
    }

    /// A node's name, with only the labels that its parent does not have.
    pub(crate) fn name(&self, names: &Names<'_>, at: usize) -> String {
        let node = &self.nodes[at];
        names.of(&node.id, node.parent.map(|parent| &self.nodes[parent].id))
    }

    /// For each node, whether it belongs to a series that the report shows.
    pub(crate) fn selected(&self, report: &Report<'_>) -> Vec<bool> {
        let shown: HashSet<&Identity> = report.spans.iter().map(|series| &series.id).collect();
        self.nodes.iter().map(|node| !report.is_selection() || shown.contains(&node.id)).collect()
    }

    /// For each node, whether it gets a line of its own. The candidates are the
    /// [selected](Self::selected) nodes and their ancestors. The full report has them all, and any
    /// other report has the heaviest.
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
        order.sort_by_key(|&at| (Reverse(self.largest_weight(at)), depths[at], &self.nodes[at].id));
        let mut chosen = vec![false; self.nodes.len()];
        for at in order.into_iter().take(MAX_NODES) {
            chosen[at] = true;
        }
        chosen
    }

    pub(super) fn table(&self, report: &Report<'_>) -> Table {
        let on_host = ["call tree", "entries", "total", "self", "open", "share"];
        let on_gpu = ["gpu", "gpu self", "est. gpu", "queue"];
        let mut table = Table::new(on_host.into_iter().chain(on_gpu).chain(kernels::SUM_HEADINGS));
        // With the columns of GPU time there is no room for those of launches and copies. The table
        // of kernel time has them too.
        let is_crowded = !report.full && self.nodes.iter().any(|node| node.gpu.gpu_entries > 0);
        let kernel_columns = if is_crowded { 2 } else { kernels::SUM_HEADINGS.len() };
        let (chosen, busy_ns) = (self.chosen(report), self.busy_ns());
        let lines_under = |parent: usize, depth: usize, indent: &str| {
            self.lines_under(parent, depth, indent, &chosen, report.is_selection())
        };
        let mut stack = lines_under(self.nodes.len(), 0, "");
        while let Some(line) = stack.pop() {
            let (branch, trunk) = match (line.depth, line.is_last) {
                (0, _) => ("", ""),
                (_, true) => ("└─ ", "   "),
                (_, false) => ("├─ ", "│  "),
            };
            let title = if line.folded {
                more(line.nodes.len())
            } else {
                let indent = line.indent.clone() + if line.depth < MAX_INDENT { trunk } else { "" };
                stack.extend(lines_under(line.nodes[0], line.depth + 1, &indent));
                self.name(&report.names, line.nodes[0])
            };
            let mut cells = vec![format!("{}{branch}{title}", line.indent)];
            cells.extend(self.figures(&line.nodes, busy_ns, kernel_columns));
            table.row(cells);
        }
        table
    }

    /// The cells that follow the name on a line, summed over the line's `nodes`. They end with the
    /// first `kernel_columns` of [`kernels::sums`].
    fn figures(&self, nodes: &[usize], busy_ns: u64, kernel_columns: usize) -> Vec<String> {
        let sum = |of: fn(&TreeNode) -> u64| total(nodes.iter().map(|&at| of(&self.nodes[at])));
        let (entries, host_ns, open_ns) =
            (sum(|n| n.entries), sum(|n| n.host_ns), sum(|n| n.open_ns));
        let (mut gpu, mut launched) = (GpuSums::default(), KernelSums::default());
        for &at in nodes {
            gpu.add(&self.nodes[at].gpu);
            launched.add(&self.nodes[at].kernels);
        }
        let if_entered = |text: String| if entries > 0 { text } else { String::new() };
        let star = if nodes.iter().any(|&at| is_partly_timed(&self.nodes[at])) { "*" } else { "" };
        let starred =
            |ns: Option<u64>| ns.map(|ns| format!("{star}{}", nanos(ns))).unwrap_or_default();
        // Replaying a CUDA graph runs a span's kernels without entering the span, so such a line
        // has no share of the host's time.
        let is_replay = entries == 0 && open_ns == 0 && launched.kernel_ns.is_some();
        let weight = total(nodes.iter().map(|&at| self.weights[at]));
        let mut cells = vec![
            if_entered(count(entries)),
            if_entered(nanos(host_ns)),
            if_entered(nanos(sum(|n| n.host_self_ns))),
            blank_if_zero(open_ns),
            if is_replay && weight == 0 { String::new() } else { share(weight, busy_ns) },
            starred(gpu.gpu_ns),
            starred(gpu.gpu_self_ns),
            gpu.estimated_ns().map(estimate).unwrap_or_default(),
            blank_if_none(gpu.mean_queue_delay()),
        ];
        cells.extend(
            kernels::sums(&launched).into_iter().take(kernel_columns).map(|cell| cell.text),
        );
        cells
    }

    /// The lines directly under `parent`, in reverse order, so that they can be pushed on a stack.
    /// The children that are not `chosen` share the last line.
    fn lines_under(
        &self,
        parent: usize,
        depth: usize,
        indent: &str,
        chosen: &[bool],
        is_selection: bool,
    ) -> Vec<Line> {
        let (shown, tail): (Vec<usize>, Vec<usize>) =
            self.children[parent].iter().partition(|&&at| chosen[at]);
        let mut lines = Vec::new();
        let mut push = |nodes: Vec<usize>, folded: bool| {
            let is_last = lines.is_empty();
            lines.push(Line { nodes, folded, depth, indent: indent.to_owned(), is_last });
        };
        if !tail.is_empty() {
            // A single node with no children takes one line whether it is folded or not, and its
            // name says more than `… 1 more`.
            let is_one_leaf = matches!(tail[..], [only] if self.children[only].is_empty());
            push(tail, is_selection || !is_one_leaf);
        }
        for at in shown.into_iter().rev() {
            push(vec![at], false);
        }
        lines
    }
}
