//! The kernels under each node of the call tree, for flame graphs.
//!
//! A snapshot has kernels by series, and not by node. So where a series launches kernels from several
//! nodes, each gets a part of every kernel, in proportion to its kernel self time.

use foldhash::HashMap;

use super::names::{IN_FRAMES, KernelNames};
use crate::render::human::total;
use crate::snapshot::{Identity, KernelKind, KernelTotals, Snapshot, TreeNode};

pub(in crate::render) struct Leaves<'a> {
    names: KernelNames<'a>,
    by_span: HashMap<Option<&'a Identity>, OfSpan<'a>>,
}

#[derive(Default)]
struct OfSpan<'a> {
    /// The largest first.
    rows: Vec<&'a KernelTotals>,
    rows_ns: u64,
    /// The kernel self time of all its nodes.
    nodes_ns: u64,
}

pub(in crate::render) struct Leaf<'a> {
    pub(in crate::render) name: &'a str,
    pub(in crate::render) row: &'a KernelTotals,
    pub(in crate::render) ns: u64,
    /// Whether it is a part of its row, and so an estimate.
    pub(in crate::render) is_shared: bool,
}

impl<'a> Leaves<'a> {
    pub(in crate::render) fn new(snapshot: &'a Snapshot) -> Self {
        let rows = || snapshot.kernels.iter().filter(|row| row.kind == KernelKind::Kernel);
        let mut by_span: HashMap<_, OfSpan<'a>> = HashMap::default();
        rows().for_each(|row| by_span.entry(row.span.as_ref()).or_default().rows.push(row));
        for span in by_span.values_mut() {
            span.rows.sort_by_key(|row| !row.total_ns);
            span.rows_ns = total(span.rows.iter().map(|row| row.total_ns));
        }
        for node in &snapshot.tree {
            if let Some(span) = by_span.get_mut(&Some(&node.id)) {
                span.nodes_ns = span.nodes_ns.saturating_add(own_ns(node));
            }
        }
        Self { names: KernelNames::among(rows().map(KernelTotals::name), IN_FRAMES), by_span }
    }

    /// Those of a node, or with `None` those outside any span. The largest comes first, and
    /// together they are no longer than the node's kernel self time.
    pub(in crate::render) fn under(
        &self,
        node: Option<&'a TreeNode>,
    ) -> impl Iterator<Item = Leaf<'_>> {
        let span = self.by_span.get(&node.map(|node| &node.id));
        let (part, whole) = part_of(node, span);
        let leaves = span.into_iter().flat_map(|span| &span.rows).map(move |&row| Leaf {
            name: self.names.of(&row.name),
            row,
            ns: scaled(row.total_ns, part, whole),
            is_shared: part < whole,
        });
        leaves.take_while(|leaf| leaf.ns > 0)
    }

    /// The time of all the kernels that [`Self::under`] gives, but for their rounding.
    pub(in crate::render) fn time_under(&self, node: Option<&'a TreeNode>) -> u64 {
        let span = self.by_span.get(&node.map(|node| &node.id));
        let (part, whole) = part_of(node, span);
        scaled(span.map_or(0, |span| span.rows_ns), part, whole)
    }
}

/// The fraction of its span's kernels that a node gets.
fn part_of(node: Option<&TreeNode>, span: Option<&OfSpan<'_>>) -> (u64, u64) {
    match node.zip(span) {
        Some((node, span)) => (own_ns(node), span.nodes_ns.max(span.rows_ns).max(1)),
        None => (1, 1),
    }
}

fn scaled(ns: u64, part: u64, whole: u64) -> u64 {
    (u128::from(ns) * u128::from(part) / u128::from(whole)) as u64
}

fn own_ns(node: &TreeNode) -> u64 {
    node.kernels.kernel_self_ns.unwrap_or(0)
}
