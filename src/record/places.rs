//! Decides where an entry is counted: in which series, and at which node of the call tree. The two
//! together are the entry's [`Place`].
//!
//! A *series* is one row of the totals: a target, a name and the values of the labels. A *node* is
//! a series under one parent node. Both get their numbers here, up to the user's limits.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::variants::{BorrowedLabels, Labels, MAX_FIELDS, SERIES_PER_CALLSITE};
use super::variants::{VariantId, Variants};
use crate::base::interner::Interner;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) series: usize,
    pub(crate) tree_nodes: usize,
    pub(crate) tree_depth: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct SeriesId(pub(crate) u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub(crate) u32);

impl NodeId {
    /// The parent of the tree's top-level nodes. Nothing is counted at it.
    pub(super) const ROOT: Self = Self(0);
}

/// The label values that an entry gets from its stream. They are stored as a series that has no
/// name, and this is the number of that series.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StreamLabels(pub(crate) NonZeroU32);

/// What an entry inherits from its parent: the node that it goes under, and the series whose label
/// values it takes. The two are packed in one word, so that a span can keep them in one atomic.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Inherited(pub(crate) u64);

impl Inherited {
    /// What an entry with no parent gets: the top of the tree, and no labels.
    pub(crate) const NOTHING: Self = Self(0);

    pub(crate) fn new(node: NodeId, labels: SeriesId) -> Self {
        Self(u64::from(labels.0) << 32 | u64::from(node.0))
    }

    pub(crate) fn node(self) -> NodeId {
        NodeId(self.0 as u32)
    }

    pub(crate) fn labels(self) -> SeriesId {
        SeriesId((self.0 >> 32) as u32)
    }
}

/// Where an entry is counted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) series: SeriesId,
    /// What the entry's children inherit. The node in it is the entry's own node.
    pub(crate) for_children: Inherited,
    /// Whether the call tree had no room for the entry's own node. It then shares the node of its
    /// nearest ancestor, and adds only its self time there.
    pub(crate) is_folded: bool,
}

impl Place {
    /// The place of an entry that is not counted.
    pub(crate) const NOWHERE: Self =
        Self { series: SeriesId(0), for_children: Inherited::NOTHING, is_folded: true };

    pub(crate) fn node(self) -> NodeId {
        self.for_children.node()
    }
}

/// The target, the name and the labels that identify a series.
pub(super) struct SeriesKey {
    pub(super) target: Box<str>,
    pub(super) name: Box<str>,
    /// It is `None` in an overflow row, which sums a span's series that are past the limit.
    pub(super) labels: Option<Labels>,
}

pub(super) struct Node {
    pub(super) parent: NodeId,
    pub(super) series: SeriesId,
    depth: usize,
}

/// The tables of all series and of all nodes of the call tree.
pub(crate) struct Places {
    limits: Limits,
    pub(super) series: Interner<SeriesKey>,
    pub(super) nodes: Interner<Node>,
    /// How many series count towards the limit. Only a series that has labels or a `gpu.name` does.
    limited_series: AtomicUsize,
    /// How many series have no name, and exist only to hold the labels of streams.
    nameless_series: AtomicUsize,
}

impl Places {
    pub(super) fn new(label_count: usize, limits: Limits) -> Self {
        let (series, nodes, limited_series, nameless_series) = Default::default();
        let places = Self { limits, series, nodes, limited_series, nameless_series };
        // Series 0 has no name and no label values, and node 0 is the root. `Inherited::NOTHING`
        // and `Place::NOWHERE` refer to them.
        let labels = Some(Labels::new(&[None; MAX_FIELDS][..label_count]));
        places.series.values.push(SeriesKey { target: "".into(), name: "".into(), labels });
        places.nodes.values.push(Node { parent: NodeId::ROOT, series: SeriesId(0), depth: 0 });
        places
    }

    /// The place for an entry of a variant. Its series and its node are added if they are new.
    pub(super) fn find(&self, variants: &Variants, inherited: Inherited, id: VariantId) -> Place {
        let Some((callsite, variant)) = variants.get(id) else { return Place::NOWHERE };
        let (target, name) = (&*callsite.target, variant.name.as_ref().unwrap_or(&callsite.name));
        let labels =
            variant.labels.as_ref().and_then(|own| self.merge_labels(own, inherited.labels()));
        let series = labels.and_then(|labels| {
            // A callsite has only one series with no labels and no `gpu.name`, so that one needs no
            // limit.
            if *name == callsite.name && labels.iter().all(Option::is_none) {
                return self.series((target, name, Some(&labels)), &[], || true);
            }
            let has_room = || {
                callsite.series.load(Relaxed) < SERIES_PER_CALLSITE
                    || self.limited_series.load(Relaxed) < self.limits.series
            };
            self.series(
                (target, name, Some(&labels)),
                &[&callsite.series, &self.limited_series],
                has_room,
            )
        });
        let series = series.unwrap_or_else(|| self.overflow_series(target, &callsite.name));

        let has_own_labels = match &variant.labels {
            Some(own) => own.iter().any(|value| value.is_some()),
            None => !callsite.labels.is_empty(),
        };
        let node = self.node(inherited.node(), series);
        let labels = if has_own_labels { series } else { inherited.labels() };
        let for_children = Inherited::new(node.unwrap_or(inherited.node()), labels);
        Place { series, for_children, is_folded: node.is_none() }
    }

    pub(super) fn stream_labels(&self, values: &[Option<&str>]) -> Option<StreamLabels> {
        NonZeroU32::new(self.series_of_labels(Some(values)).0).map(StreamLabels)
    }

    /// What an entry inherits once its stream's labels have replaced the inherited ones.
    pub(crate) fn on_stream(&self, inherited: Inherited, stream: StreamLabels) -> Inherited {
        let own = self.labels(SeriesId(stream.0.get()));
        let merged = own.and_then(|own| self.merge_labels(own, inherited.labels()));
        Inherited::new(inherited.node(), self.series_of_labels(merged.as_deref()))
    }

    /// Whether the node of `outer` is the node of `inner` or one of its ancestors.
    #[cfg(feature = "kernels")]
    pub(crate) fn is_within(&self, inner: Place, outer: Place) -> bool {
        let parent = |node: &NodeId| {
            Some(self.nodes.values.get(node.0)?.parent).filter(|_| *node != NodeId::ROOT)
        };
        std::iter::successors(Some(inner.node()), parent).any(|node| node == outer.node())
    }

    fn labels(&self, series: SeriesId) -> Option<&Labels> {
        self.series.values.get(series.0)?.labels.as_ref()
    }

    /// The label values of `own`, with each missing value taken from the series `from`. An overflow
    /// row has lost its values, so if `from` is one and a value is missing, the result is `None`.
    fn merge_labels<'a>(&'a self, own: &'a Labels, from: SeriesId) -> Option<BorrowedLabels<'a>> {
        match self.labels(from) {
            Some(from) => {
                Some(own.iter().zip(from.iter()).map(|(own, from)| own.or(from)).collect())
            }
            None => own.iter().map(|own| own.map(Some)).collect(),
        }
    }

    /// The nameless series that holds these label values. Past a limit the result is a nameless
    /// overflow row, and the entries that inherit their labels from it go to overflow rows too.
    fn series_of_labels(&self, labels: Option<&[Option<&str>]>) -> SeriesId {
        let has_room = || self.nameless_series.load(Relaxed) < 4 * self.limits.series + 4096;
        let series = self.series(("", "", labels), &[&self.nameless_series], has_room);
        series.unwrap_or_else(|| self.overflow_series("", ""))
    }

    fn overflow_series(&self, target: &str, name: &str) -> SeriesId {
        self.series((target, name, None), &[], || true).unwrap_or(Place::NOWHERE.series)
    }

    /// Finds a series, or adds it if there is room. Adding it raises each of `counts` by one.
    fn series(
        &self,
        key @ (target, name, labels): (&str, &str, Option<&[Option<&str>]>),
        counts: &[&AtomicUsize],
        has_room: impl Fn() -> bool,
    ) -> Option<SeriesId> {
        let is_wanted = |known: &SeriesKey| {
            (&*known.target, &*known.name) == (target, name)
                && match (&known.labels, labels) {
                    (Some(known), Some(labels)) => known.are(labels),
                    (known, labels) => known.is_none() && labels.is_none(),
                }
        };
        let make = || {
            for count in counts {
                count.fetch_add(1, Relaxed);
            }
            SeriesKey { target: target.into(), name: name.into(), labels: labels.map(Labels::new) }
        };
        self.series.number(key, is_wanted, has_room, make).map(SeriesId)
    }

    /// Finds a node, or adds it if there is room. A top-level node is always added, because it has
    /// no ancestor that could take its time. There is at most one for each series, and the series
    /// are limited already.
    fn node(&self, parent: NodeId, series: SeriesId) -> Option<NodeId> {
        let depth = self.nodes.values.get(parent.0)?.depth + 1;
        let is_wanted = |node: &Node| (node.parent, node.series) == (parent, series);
        let has_room = || {
            parent == NodeId::ROOT
                || depth <= self.limits.tree_depth
                    && self.nodes.values.len() <= self.limits.tree_nodes
        };
        let make = || Node { parent, series, depth };
        self.nodes.number((parent, series), is_wanted, has_room, make).map(NodeId)
    }
}
