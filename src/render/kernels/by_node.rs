//! Finds the kernels under each node of the call tree, for flame graphs.
//!
//! A snapshot records kernels by series, and one series can be at several nodes. Say that `matmul`
//! has 3 ms of kernel self time under `attention` and 1 ms under `mlp`. The first node then gets
//! three quarters of each of `matmul`'s kernels, and the second gets one quarter.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::names::{IN_FRAMES, KernelNames};
use crate::render::human::total;
use crate::snapshot::{Identity, KernelKind, KernelTotals, Snapshot, TreeNode};

pub(in crate::render) struct KernelsByNode<'a> {
    names: KernelNames<'a>,
    by_span: HashMap<Option<&'a Identity>, SeriesKernels<'a>>,
}

/// The kernels that one series launched.
#[derive(Default)]
struct SeriesKernels<'a> {
    /// The largest first.
    rows: Vec<&'a KernelTotals>,
    /// The total time of `rows`.
    rows_ns: u64,
    /// The kernel self time of all the series' nodes in the call tree.
    nodes_ns: u64,
}

/// One kernel under one node.
pub(in crate::render) struct NodeKernel<'a> {
    pub(in crate::render) name: &'a str,
    pub(in crate::render) row: &'a KernelTotals,
    pub(in crate::render) ns: u64,
    /// Whether the node has only a part of `row`, so that `ns` is an estimate.
    pub(in crate::render) is_shared: bool,
}

impl<'a> KernelsByNode<'a> {
    pub(in crate::render) fn new(snapshot: &'a Snapshot) -> Self {
        let rows = || snapshot.kernels.iter().filter(|row| row.kind == KernelKind::Kernel);
        let mut by_span: HashMap<_, SeriesKernels<'a>> = HashMap::default();
        for row in rows() {
            by_span.entry(row.span.as_ref()).or_default().rows.push(row);
        }
        for span in by_span.values_mut() {
            span.rows.sort_by_key(|row| Reverse(row.total_ns));
            span.rows_ns = total(span.rows.iter().map(|row| row.total_ns));
        }
        for node in &snapshot.tree {
            if let Some(span) = by_span.get_mut(&Some(&node.id)) {
                span.nodes_ns = span.nodes_ns.saturating_add(kernel_self_ns(node));
            }
        }
        Self { names: KernelNames::among(rows().map(KernelTotals::name), IN_FRAMES), by_span }
    }

    /// The kernels of a node, or with `None` those that were launched in no span. The largest comes
    /// first, and together they take no longer than the node's kernel self time.
    pub(in crate::render) fn under(
        &self,
        node: Option<&'a TreeNode>,
    ) -> impl Iterator<Item = NodeKernel<'_>> {
        let span = self.by_span.get(&node.map(|node| &node.id));
        let (part, whole) = part_of(node, span);
        let kernels = span.into_iter().flat_map(|span| &span.rows).map(move |&row| NodeKernel {
            name: self.names.of(&row.name),
            row,
            ns: scaled(row.total_ns, part, whole),
            is_shared: part < whole,
        });
        kernels.take_while(|kernel| kernel.ns > 0)
    }

    /// The total time of the kernels that [`Self::under`] gives. It may be slightly more than their
    /// sum, since each of them is rounded down.
    pub(in crate::render) fn time_under(&self, node: Option<&'a TreeNode>) -> u64 {
        let span = self.by_span.get(&node.map(|node| &node.id));
        let (part, whole) = part_of(node, span);
        scaled(span.map_or(0, |span| span.rows_ns), part, whole)
    }
}

/// The fraction of its series' kernels that a node gets, as a numerator and a denominator.
fn part_of(node: Option<&TreeNode>, span: Option<&SeriesKernels<'_>>) -> (u64, u64) {
    match node.zip(span) {
        Some((node, span)) => (kernel_self_ns(node), span.nodes_ns.max(span.rows_ns).max(1)),
        None => (1, 1),
    }
}

fn scaled(ns: u64, part: u64, whole: u64) -> u64 {
    (u128::from(ns) * u128::from(part) / u128::from(whole)) as u64
}

fn kernel_self_ns(node: &TreeNode) -> u64 {
    node.kernels.kernel_self_ns.unwrap_or(0)
}
