//! One metric with all its series, which is what the writer of each format is given.

use crate::export::catalogue::buckets::Bound;
use crate::export::catalogue::exemplars::TracedCall;
use crate::export::catalogue::{Attributes, MetricKind, Point};

/// The series that share a metric's name. Prometheus calls this a metric family.
pub(super) struct Family<'a> {
    pub(super) name: String,
    pub(super) help: String,
    pub(super) kind: MetricKind,
    /// The bounds of a histogram's classic buckets.
    pub(super) bounds: Vec<Bound>,
    pub(super) series: Vec<(Attributes, Point<'a>, Vec<TracedCall>)>,
}
