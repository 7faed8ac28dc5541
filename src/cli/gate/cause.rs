//! Says where a slower span's extra time went: into its own code, or into a span under it.
//!
//! A snapshot has self time only as a sum, which is as noisy as the mean. So self time never
//! decides a verdict, and to reduce the noise, this file uses only the fastest run of each side.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::reading::Reading;
use super::runs::{Run, Runs};
use super::time_kind::TimeKind;
use super::verdict::{Judged, Verdict};
use super::{NEW, OLD, Sides};
use crate::snapshot::{Identity, TreeNode};

/// Why a subject is slower. Each `usize` is an index into the judged subjects.
pub(super) enum Cause<'a> {
    /// Its self time grew. The list has any slower subjects under it that are to blame as well.
    Own(Vec<usize>),
    /// It spends longer in this child, though the child was not itself found slower. The numbers
    /// are how often the child is entered for each call of the parent.
    Child(&'a Identity, Sides<f64>),
    /// Its latency grew, but the time for which it runs was not found to have grown.
    Waiting,
    /// It is a metric or a timer, or no part of it stands out.
    Unknown,
    /// It is slower only because these subjects under it are.
    Through(Vec<usize>),
}

/// The cause of each slower subject, by the subject's index.
pub(super) type Causes<'a> = BTreeMap<usize, Cause<'a>>;

/// For each series, the indexes of its subjects that are slower.
type Slower<'a> = HashMap<&'a Identity, Vec<usize>>;

/// The nodes that are directly under each series, in one run's call tree.
type Children<'a> = HashMap<&'a Identity, Vec<&'a TreeNode>>;

fn children(run: &Run) -> Children<'_> {
    let (tree, mut children) = (&run.snapshot.tree, Children::default());
    for node in tree {
        if let Some(parent) = node.parent {
            children.entry(&tree[parent].id).or_default().push(node);
        }
    }
    children
}

pub(super) fn find<'a>(judged: &[Judged<'a>], runs: &'a Runs) -> Causes<'a> {
    let failed = || (0..judged.len()).filter(|&at| judged[at].verdict == Verdict::Slower);
    let mut slower = Slower::default();
    for at in failed() {
        for &id in judged[at].subject.item.series() {
            slower.entry(id).or_default().push(at);
        }
    }
    let under = descendants(judged, &slower, &runs[NEW]);
    let trees = runs.each_ref().map(|side| side.iter().map(children).collect());
    let cause = |at| cause_of(&judged[at], under.contains_key(&at), &trees);
    let mut causes: Causes<'a> = failed().map(|at| (at, cause(at))).collect();
    // Say that `step` holds `layer`, which holds `attention`, and only `attention` has slower code.
    // Then `step` is to name `attention`, and not `layer`.
    let roots: BTreeSet<usize> =
        failed().filter(|at| !matches!(causes[at], Cause::Through(_))).collect();
    for (at, cause) in &mut causes {
        if let (Cause::Own(blamed) | Cause::Through(blamed), Some(under)) = (cause, under.get(at)) {
            blamed.extend(under.intersection(&roots));
        }
    }
    causes
}

/// For each slower subject that has slower subjects under it in the call tree of any new run, the
/// indexes of those subjects.
fn descendants(
    judged: &[Judged<'_>],
    slower: &Slower<'_>,
    runs: &[Run],
) -> BTreeMap<usize, BTreeSet<usize>> {
    // An inner span's time adds to the same kind of time of the outer span. Any kind adds to
    // latency.
    let adds_to = |inner: usize, outer: usize| {
        let [inner, outer] = [inner, outer].map(|at| judged[at].subject.time_kind);
        inner == outer || outer == TimeKind::Latency
    };
    let mut pairs = BTreeSet::new();
    for tree in runs.iter().map(|run| &run.snapshot.tree) {
        let of_nodes: Vec<&[usize]> =
            tree.iter().map(|node| slower.get(&node.id).map_or(&[][..], Vec::as_slice)).collect();
        for (node, inner) in of_nodes.iter().enumerate().filter(|(_, inner)| !inner.is_empty()) {
            let path = std::iter::successors(Some(node), |&at| tree[at].parent);
            for &outer in path.flat_map(|at| of_nodes[at]) {
                let inner = inner.iter().filter(|&&inner| adds_to(inner, outer));
                pairs.extend(inner.map(|&inner| (outer, inner)));
            }
        }
    }
    let mut under: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
    // In a recursion, each of two spans is under the other. Neither is then blamed for the other.
    for &(outer, inner) in pairs.iter().filter(|&&(outer, inner)| !pairs.contains(&(inner, outer)))
    {
        under.entry(outer).or_default().insert(inner);
    }
    under
}

fn least(side: &[Reading], of: fn(&Reading) -> f64) -> f64 {
    side.iter().map(of).fold(f64::INFINITY, f64::min)
}

/// The cause of one subject. If the cause has a list of other subjects, [`find`] fills that in
/// later.
fn cause_of<'a>(
    judged: &Judged<'a>,
    has_slower_under: bool,
    trees: &Sides<Vec<Children<'a>>>,
) -> Cause<'a> {
    let [old, new] = &judged.subject.readings;
    let is_span = !judged.subject.item.series().is_empty();
    let kind = judged.subject.time_kind;
    let has_self_time =
        is_span && matches!(kind, TimeKind::Host | TimeKind::Gpu | TimeKind::Kernel);
    if !has_self_time {
        return if has_slower_under {
            Cause::Through(Vec::new())
        } else if kind == TimeKind::Latency {
            Cause::Waiting
        } else {
            Cause::Unknown
        };
    }
    let (old_ns, old_self_ns) = (least(old, |old| old.mean_ns), least(old, |old| old.self_ns));
    let new_self_ns = least(new, |new| new.self_ns);
    // The span's own code, or a child, is to blame if it has at least a third of the growth.
    let enough_ns = old_ns * judged.change().exp_m1() / 3.0;
    let self_time_grew = new_self_ns - old_self_ns >= enough_ns;
    if has_slower_under {
        let is_clear = self_time_grew && old.iter().all(|old| old.self_ns < new_self_ns);
        return if is_clear { Cause::Own(Vec::new()) } else { Cause::Through(Vec::new()) };
    }
    if self_time_grew {
        return Cause::Own(Vec::new());
    }
    if let Some((child, growth_ns, entries)) = most_grown_child(judged, trees)
        && growth_ns >= enough_ns
    {
        return Cause::Child(child, entries);
    }
    // Nothing stands out. A span that is mostly self time is then taken to be slower in its own
    // code.
    if old_self_ns >= old_ns / 2.0 { Cause::Own(Vec::new()) } else { Cause::Unknown }
}

/// Returns the child whose time grew the most, that growth in nanoseconds, and the child's entries
/// on each side. The growth and the entries are per call of the parent.
fn most_grown_child<'a>(
    judged: &Judged<'a>,
    trees: &Sides<Vec<Children<'a>>>,
) -> Option<(&'a Identity, f64, Sides<f64>)> {
    let parents: foldhash::HashSet<&Identity> =
        judged.subject.item.series().iter().copied().collect();
    let time_ns = |node: &TreeNode| match judged.subject.time_kind {
        TimeKind::Gpu => {
            let timed = node.gpu.gpu_entries.max(1) as f64;
            node.gpu.gpu_ns.unwrap_or(0) as f64 / timed * node.entries as f64
        }
        TimeKind::Kernel => node.kernels.kernel_ns.unwrap_or(0) as f64,
        _ => node.host_ns as f64,
    };
    let [old, new] = [OLD, NEW].map(|side| {
        let mut children: BTreeMap<&Identity, (f64, f64)> = BTreeMap::new();
        let readings = judged.subject.readings[side].iter();
        let Some(quietest) = readings.min_by(|a, b| a.mean_ns.total_cmp(&b.mean_ns)) else {
            return children;
        };
        let tree = &trees[side][quietest.run];
        let nodes = judged.subject.item.series().iter().filter_map(|id| tree.get(id)).flatten();
        for &node in nodes.filter(|node| !parents.contains(&node.id)) {
            let (ns, entries) = children.entry(&node.id).or_default();
            *ns += time_ns(node) / quietest.calls;
            *entries += node.entries as f64 / quietest.calls;
        }
        children
    });
    let grown = new.into_iter().map(|(child, (ns, entries))| {
        let (old_ns, old_entries) = old.get(child).copied().unwrap_or_default();
        (child, ns - old_ns, [old_entries, entries])
    });
    grown.max_by(|a, b| a.1.total_cmp(&b.1))
}
