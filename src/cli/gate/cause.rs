//! Says where a slower span's time went: into its own code, or into a span under it.
//!
//! Own time is kept only as a sum, which is as noisy as the mean. So it never decides a verdict, and
//! each side is represented here by its quietest run.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::Sides;
use super::measure::Measure;
use super::reading::Reading;
use super::runs::{Run, Runs};
use super::verdict::{Judged, Verdict};
use crate::snapshot::{Identity, TreeNode};

/// An index is a place among the judged subjects.
pub(super) enum Cause<'a> {
    /// Its own time grew. These slower subjects are under it too.
    Own(Vec<usize>),
    /// It spends longer in a child that is not itself found slower. With it are the child's
    /// entries for each call of the parent.
    Child(&'a Identity, Sides<f64>),
    /// Its latency grew, and the time in which it runs was not found to.
    Waiting,
    /// It is no span, or no part of it stands out.
    Unknown,
    /// It is slower because of these, which are under it.
    Through(Vec<usize>),
}

/// For each subject that is slower, its cause.
pub(super) type Causes<'a> = BTreeMap<usize, Cause<'a>>;

/// The slower subjects of each series.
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
        judged[at]
            .subject
            .source
            .series()
            .iter()
            .for_each(|id| slower.entry(id).or_default().push(at));
    }
    let under = descendants(judged, &slower, &runs[1]);
    let trees = runs.each_ref().map(|side| side.iter().map(children).collect());
    let cause = |at| alone(&judged[at], under.contains_key(&at), &trees);
    let mut causes: Causes<'a> = failed().map(|at| (at, cause(at))).collect();
    // An ancestor names the spans that are to blame, and not those in between.
    let roots: BTreeSet<usize> =
        failed().filter(|at| !matches!(causes[at], Cause::Through(_))).collect();
    for (at, cause) in &mut causes {
        if let (Cause::Own(blamed) | Cause::Through(blamed), Some(under)) = (cause, under.get(at)) {
            blamed.extend(under.intersection(&roots));
        }
    }
    causes
}

/// For each slower subject, the slower ones under it in any new run, if there are any.
fn descendants(
    judged: &[Judged<'_>],
    slower: &Slower<'_>,
    runs: &[Run],
) -> BTreeMap<usize, BTreeSet<usize>> {
    // Whatever is slower in a call adds to its latency.
    let adds_to = |inner: usize, outer: usize| {
        let [inner, outer] = [inner, outer].map(|at| judged[at].subject.measure);
        inner == outer || outer == Measure::Latency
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
    // In a recursion each is under the other, which blames neither.
    for &(outer, inner) in pairs.iter().filter(|&&(outer, inner)| !pairs.contains(&(inner, outer)))
    {
        under.entry(outer).or_default().insert(inner);
    }
    under
}

fn least(side: &[Reading], of: fn(&Reading) -> f64) -> f64 {
    side.iter().map(of).fold(f64::INFINITY, f64::min)
}

/// The cause of one subject, with its list of others still empty.
fn alone<'a>(
    judged: &Judged<'a>,
    has_slower_under: bool,
    trees: &Sides<Vec<Children<'a>>>,
) -> Cause<'a> {
    let [old, new] = &judged.subject.readings;
    let is_span = !judged.subject.source.series().is_empty();
    match judged.subject.measure {
        Measure::Host | Measure::Gpu | Measure::Kernel if is_span => {}
        _ if has_slower_under => return Cause::Through(Vec::new()),
        Measure::Latency => return Cause::Waiting,
        _ => return Cause::Unknown,
    }
    let (old_ns, old_own_ns) = (least(old, |old| old.mean_ns), least(old, |old| old.own_ns));
    let new_own_ns = least(new, |new| new.own_ns);
    // A part is to blame if it has at least a third of the growth.
    let enough_ns = old_ns * judged.change().exp_m1() / 3.0;
    let own_grew = new_own_ns - old_own_ns >= enough_ns;
    if has_slower_under {
        let is_clear = own_grew && old.iter().all(|old| old.own_ns < new_own_ns);
        return if is_clear { Cause::Own(Vec::new()) } else { Cause::Through(Vec::new()) };
    }
    match most_grown_child(judged, trees).filter(|&(_, growth_ns, _)| growth_ns >= enough_ns) {
        _ if own_grew => Cause::Own(Vec::new()),
        Some((child, _, entries)) => Cause::Child(child, entries),
        None if old_own_ns >= old_ns / 2.0 => Cause::Own(Vec::new()),
        None => Cause::Unknown,
    }
}

/// The child whose time grew the most, by how much, and its entries. All are per call of the parent.
fn most_grown_child<'a>(
    judged: &Judged<'a>,
    trees: &Sides<Vec<Children<'a>>>,
) -> Option<(&'a Identity, f64, Sides<f64>)> {
    let parents: foldhash::HashSet<&Identity> =
        judged.subject.source.series().iter().copied().collect();
    let time_ns = |node: &TreeNode| match judged.subject.measure {
        Measure::Gpu => {
            let timed = node.gpu.gpu_entries.max(1) as f64;
            node.gpu.gpu_ns.unwrap_or(0) as f64 / timed * node.entries as f64
        }
        Measure::Kernel => node.kernels.kernel_ns.unwrap_or(0) as f64,
        _ => node.host_ns as f64,
    };
    let [old, new] = [0, 1].map(|side| {
        let mut children: BTreeMap<&Identity, (f64, f64)> = BTreeMap::new();
        let readings = judged.subject.readings[side].iter();
        let Some(quietest) = readings.min_by(|a, b| a.mean_ns.total_cmp(&b.mean_ns)) else {
            return children;
        };
        let tree = &trees[side][quietest.run];
        let nodes = judged.subject.source.series().iter().filter_map(|id| tree.get(id)).flatten();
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
