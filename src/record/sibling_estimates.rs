//! Estimates the GPU time of a series in which sampling has timed no root at all. It uses the means
//! of the series' siblings, which are the series of the same span with other labels. `estimates.rs`
//! says what roots and wrappers are.
//!
//! Under a budget, most of a label's thousands of values have to wait for their turn to be timed.
//! Say that `job shard=7` has been left out twice, with five entries of `leaf` inside it in all.
//! The call tree has those counts. So `job shard=7` gets twice the mean of the timed jobs, and its
//! `leaf` gets five times the mean of the leaves in those jobs.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::estimates::{Estimates, Unweighted, sums_of_estimate};
use super::gpu::TimedTotals;
use super::places::{NodeId, Places, SeriesId};
use crate::snapshot::{Figures, TreeNode};

/// A span's target and name, which all its series share.
type SpanName<'a> = (&'a str, &'a str);

/// Identifies the entries that share a mean: those of one span, inside the roots of one span.
#[derive(PartialEq, Eq, Hash)]
struct MeanKey<'a> {
    root: SpanName<'a>,
    span: SpanName<'a>,
    /// Whether the entries are inside another entry of their own series.
    is_nested: bool,
}

/// A node of the call tree that needs an estimate. Its entries are roots of a series that was never
/// timed, or are inside such roots.
struct UntimedNode {
    node: u32,
    series: SeriesId,
    entries: u64,
    /// The series of those roots.
    root: SeriesId,
    is_root: bool,
    is_nested: bool,
    /// If the node's entries are the roots, the nearest timed node above it, with that node's
    /// series. Its measured self time includes the roots' time.
    wrapper: Option<(u32, SeriesId)>,
}

/// Adds the estimates to `totals`, and removes the roots that they cover from `totals.unestimated`.
/// `tree` has the host's count of entries at each node.
pub(super) fn estimate(totals: &mut TimedTotals, places: &Places, tree: &BTreeMap<u32, TreeNode>) {
    let mut left_out = totals.unestimated.clone();
    left_out.retain(|&root, _| !totals.estimates.has_timed(root));
    if left_out.is_empty() {
        return;
    }
    let timed = sum_timed_entries(&totals.estimates, places);
    let find =
        |(&node, host): (&u32, &TreeNode)| as_untimed_node(node, host, &left_out, totals, places);
    let nodes = Vec::from_iter(tree.iter().filter_map(find));
    let mut entries_of_roots: HashMap<SeriesId, u64> = HashMap::default();
    for root in nodes.iter().filter(|node| node.is_root) {
        *entries_of_roots.entry(root.root).or_default() += root.entries;
    }

    for UntimedNode { node, series, entries, root, is_root, is_nested, wrapper } in nodes {
        let key =
            MeanKey { root: span_name(places, root), span: span_name(places, series), is_nested };
        let Some(sum) = timed.get(&key) else { continue };
        // Only the share of the roots that sampling left out gets an estimate. The other roots were
        // not timed because they had no stream.
        let share =
            (left_out[&root] as f64 / *entries_of_roots.get(&root).unwrap_or(&0) as f64).min(1.0);
        let scale = share * entries as f64 / sum.entries as f64;
        let (ns, self_ns) = (sum.ns * scale, sum.self_ns * scale);
        totals.nodes.entry(node).or_default().add(&sums_of_estimate(ns, self_ns));
        let of_series = sums_of_estimate(if is_nested { 0.0 } else { ns }, self_ns);
        totals.series.entry(series).or_default().sums.add(&of_series);
        if let Some((node, series)) = wrapper {
            totals.nodes.entry(node).or_default().add(&sums_of_estimate(0.0, -ns));
            totals.series.entry(series).or_default().sums.add(&sums_of_estimate(0.0, -ns));
        }
        if is_root {
            totals.unestimated.remove(&root);
        }
    }
}

fn span_name(places: &Places, series: SeriesId) -> SpanName<'_> {
    places.series.values.get(series.0).map_or(("", ""), |key| (&key.target, &key.name))
}

/// Sums the timed entries for each mean. It skips the entries under the first series of each root's
/// span, since that series includes the program's warm-up.
fn sum_timed_entries<'a>(
    estimates: &Estimates,
    places: &'a Places,
) -> HashMap<MeanKey<'a>, Unweighted> {
    let mut first_series: HashMap<SpanName<'a>, u32> = HashMap::default();
    for (root, ..) in estimates.unweighted() {
        let first = first_series.entry(span_name(places, root)).or_insert(root.0);
        *first = root.0.min(*first);
    }
    let mut timed: HashMap<MeanKey<'a>, Unweighted> = HashMap::default();
    for (root, series, is_nested, sum) in estimates.unweighted() {
        let key =
            MeanKey { root: span_name(places, root), span: span_name(places, series), is_nested };
        if sum.entries > 0 && first_series[&key.root] != root.0 {
            timed.entry(key).or_default().add(sum);
        }
    }
    timed
}

/// Describes a node if it needs an estimate. It walks up from the node as far as the first node
/// that was timed, and takes as the root the outermost node on the way whose series is in
/// `left_out`.
fn as_untimed_node(
    node: u32,
    host: &TreeNode,
    left_out: &HashMap<SeriesId, u64>,
    totals: &TimedTotals,
    places: &Places,
) -> Option<UntimedNode> {
    if host.entries == 0 {
        return None;
    }
    let series = places.nodes.values.get(node)?.series;
    let (mut current, mut root, mut wrapper, mut is_nested) = (node, None, None, false);
    while current != NodeId::ROOT.0 {
        let outer = places.nodes.values.get(current)?;
        if totals.nodes.contains_key(&current) {
            wrapper = Some((current, outer.series));
            break;
        }
        is_nested |= current != node && outer.series == series;
        if left_out.contains_key(&outer.series) {
            root = Some((current, outer.series));
        }
        current = outer.parent.0;
    }
    let (root_node, root) = root?;
    let is_root = root_node == node;
    let wrapper = wrapper.filter(|_| is_root);
    Some(UntimedNode { node, series, entries: host.entries, root, is_root, is_nested, wrapper })
}
