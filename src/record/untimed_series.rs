//! Estimates the GPU time of series that have had no timed root, from the other series of their span.
//!
//! Under a budget, most of a label's thousands of values have to wait for their turn. Say that
//! `job shard=7` has been left out twice, with five entries of `leaf` inside it in all. The call tree
//! has those counts. So it gets twice the mean of the timed jobs, and its `leaf` gets five times the
//! mean of the leaves in those jobs.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::estimates::{Estimates, Unweighted, rest};
use super::gpu::Totals;
use super::places::{NodeId, Places, SeriesId};
use crate::snapshot::{Figures, TreeNode};

/// A span's target and name, which all its series share.
type SpanName<'a> = (&'a str, &'a str);

/// A kind of entry that has a mean of its own.
#[derive(PartialEq, Eq, Hash)]
struct Kind<'a> {
    root: SpanName<'a>,
    span: SpanName<'a>,
    /// Whether it is inside another entry of its series.
    is_nested: bool,
}

/// A node of the call tree that is at or under a root of an untimed series.
struct Untimed {
    node: u32,
    series: SeriesId,
    entries: u64,
    root: SeriesId,
    is_root: bool,
    is_nested: bool,
    /// For a root, the nearest timed node above it, with its series.
    wrapper: Option<(u32, SeriesId)>,
}

/// Adds the estimates to `totals`, and takes the roots that they cover out of its `unestimated`.
/// `tree` has the host's counts.
pub(super) fn estimate(totals: &mut Totals, places: &Places, tree: &BTreeMap<u32, TreeNode>) {
    let mut left_out = totals.unestimated.clone();
    left_out.retain(|&root, _| !totals.estimates.has_timed(root));
    if left_out.is_empty() {
        return;
    }
    let timed = timed_by_kind(&totals.estimates, places);
    let find = |(&node, host): (&u32, &TreeNode)| untimed(node, host, &left_out, totals, places);
    let nodes = Vec::from_iter(tree.iter().filter_map(find));
    let mut entered: HashMap<SeriesId, u64> = HashMap::default();
    for root in nodes.iter().filter(|node| node.is_root) {
        *entered.entry(root.root).or_default() += root.entries;
    }

    for Untimed { node, series, entries, root, is_root, is_nested, wrapper } in nodes {
        let kind = Kind { root: name(places, root), span: name(places, series), is_nested };
        let Some(sum) = timed.get(&kind) else { continue };
        // A root that had no stream was not left out by sampling, and gets no estimate.
        let share = (left_out[&root] as f64 / *entered.get(&root).unwrap_or(&0) as f64).min(1.0);
        let scale = share * entries as f64 / sum.entries as f64;
        let (ns, self_ns) = (sum.ns * scale, sum.self_ns * scale);
        totals.nodes.entry(node).or_default().add(&rest(ns, self_ns));
        let of_series = rest(if is_nested { 0.0 } else { ns }, self_ns);
        totals.series.entry(series).or_default().sums.add(&of_series);
        if let Some((node, series)) = wrapper {
            totals.nodes.entry(node).or_default().add(&rest(0.0, -ns));
            totals.series.entry(series).or_default().sums.add(&rest(0.0, -ns));
        }
        if is_root {
            totals.unestimated.remove(&root);
        }
    }
}

fn name(places: &Places, series: SeriesId) -> SpanName<'_> {
    places.series.values.get(series.0).map_or(("", ""), |key| (&key.target, &key.name))
}

/// Sums the timed entries of each kind. The first series of each span is passed over, since it has
/// the program's warm-up.
fn timed_by_kind<'a>(estimates: &Estimates, places: &'a Places) -> HashMap<Kind<'a>, Unweighted> {
    let mut firsts: HashMap<SpanName<'a>, u32> = HashMap::default();
    for (root, ..) in estimates.unweighted() {
        let first = firsts.entry(name(places, root)).or_insert(root.0);
        *first = root.0.min(*first);
    }
    let mut timed: HashMap<Kind<'a>, Unweighted> = HashMap::default();
    for (root, series, is_nested, sum) in estimates.unweighted() {
        let kind = Kind { root: name(places, root), span: name(places, series), is_nested };
        if sum.entries > 0 && firsts[&kind.root] != root.0 {
            timed.entry(kind).or_default().add(sum);
        }
    }
    timed
}

/// Looks above a node for the outermost root whose series is in `left_out`, with nothing timed between.
fn untimed(
    node: u32,
    host: &TreeNode,
    left_out: &HashMap<SeriesId, u64>,
    totals: &Totals,
    places: &Places,
) -> Option<Untimed> {
    if host.entries == 0 {
        return None;
    }
    let series = places.nodes.values.get(node)?.series;
    let (mut at, mut root, mut wrapper, mut is_nested) = (node, None, None, false);
    while at != NodeId::ROOT.0 {
        let outer = places.nodes.values.get(at)?;
        if totals.nodes.contains_key(&at) {
            wrapper = Some((at, outer.series));
            break;
        }
        is_nested |= at != node && outer.series == series;
        if left_out.contains_key(&outer.series) {
            root = Some((at, outer.series));
        }
        at = outer.parent.0;
    }
    let (root_node, root) = root?;
    let is_root = root_node == node;
    let wrapper = wrapper.filter(|_| is_root);
    Some(Untimed { node, series, entries: host.entries, root, is_root, is_nested, wrapper })
}
