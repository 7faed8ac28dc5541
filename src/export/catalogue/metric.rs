//! [`ExportedMetric`], and the helpers with which the other files of this folder define their
//! metrics.

use std::sync::Arc;
use std::time::Duration;

use super::buckets::Buckets;
use super::clashes::ExportedNames;
use super::exemplars::{CountsCall, ExemplarCandidates};
use super::point::{Attributes, MetricKind, Point};
use crate::snapshot::{Distribution, Snapshot};

pub(super) type Points<'a> = Vec<(Attributes, Point<'a>)>;

/// A function that lists one type of row of a snapshot, such as its timers, each with its
/// attributes.
pub(super) type Rows<R> = Arc<dyn Fn(&Snapshot) -> Vec<(Attributes, &R)> + Send + Sync>;

/// One metric that the exporters send, such as `tracing_gpu.span.entries`.
pub(crate) struct ExportedMetric {
    pub(crate) name: String,
    pub(crate) kind: MetricKind,
    pub(crate) unit: &'static str,
    pub(crate) description: String,
    /// Reads the metric's points from a snapshot. A row for which the value was not measured has no
    /// point.
    pub(crate) points: Box<dyn Fn(&Snapshot) -> Points<'_> + Send + Sync>,
    /// For a histogram, the bounds that it has in a format whose buckets are fixed.
    #[cfg_attr(not(any(feature = "otlp", feature = "live")), allow(dead_code))]
    pub(crate) buckets: Buckets,
    /// For a histogram that can have exemplars: the exported names of the labels, and the test that
    /// picks the slow calls whose durations this histogram counts.
    pub(super) slow_calls: Option<(Arc<ExportedNames>, CountsCall)>,
}

impl ExportedMetric {
    /// Finds the snapshot's slow calls that may be exemplars of this metric.
    #[cfg_attr(not(any(feature = "otlp", feature = "live")), allow(dead_code))]
    pub(crate) fn exemplars(&self, snapshot: &Snapshot) -> ExemplarCandidates {
        match &self.slow_calls {
            Some((label_names, counts_call)) => {
                ExemplarCandidates::new(snapshot, label_names, *counts_call)
            }
            None => ExemplarCandidates::default(),
        }
    }
}

/// Adds a group of metrics that share a prefix, and that each have a point for every row of type
/// `R`.
pub(super) struct MetricGroup<'a, R> {
    /// The list that the metrics are added to.
    pub(super) all: &'a mut Vec<ExportedMetric>,
    pub(super) prefix: &'static str,
    pub(super) rows: Rows<R>,
}

impl<R: 'static> MetricGroup<'_, R> {
    /// Adds a metric of any kind. `read` gives a row's point, or `None` if the row has none.
    pub(super) fn add(
        self,
        name: &str,
        (kind, unit): (MetricKind, &'static str),
        description: &str,
        read: impl Fn(&R) -> Option<Point<'_>> + Send + Sync + 'static,
    ) -> Self {
        let rows = self.rows.clone();
        self.all.push(ExportedMetric {
            name: format!("{}.{name}", self.prefix),
            kind,
            unit,
            description: description.to_owned(),
            points: Box::new(move |snapshot| {
                rows(snapshot)
                    .into_iter()
                    .filter_map(|(attributes, row)| Some((attributes, read(row)?)))
                    .collect()
            }),
            buckets: Buckets::default(),
            slow_calls: None,
        });
        self
    }

    /// Adds a counter of whole things. A row whose count is zero has no point.
    pub(super) fn count(
        self,
        name: &str,
        unit: &'static str,
        about: &str,
        read: fn(&R) -> u64,
    ) -> Self {
        self.add(name, (MetricKind::Count, unit), about, move |row| {
            Some(read(row)).filter(|&n| n > 0).map(Point::Count)
        })
    }

    /// Adds a counter of seconds.
    pub(super) fn time(self, name: &str, about: &str, read: fn(&R) -> Option<Duration>) -> Self {
        self.add(name, (MetricKind::Sum, "s"), about, move |row| {
            Some(Point::Sum(read(row)?.as_nanos() as f64 / 1e9))
        })
    }

    pub(super) fn gauge(
        self,
        name: &str,
        unit: &'static str,
        about: &str,
        read: fn(&R) -> Option<f64>,
    ) -> Self {
        self.add(name, (MetricKind::Gauge, unit), about, move |row| read(row).map(Point::Level))
    }

    /// Adds a histogram of times. A row whose distribution is empty has no point.
    pub(super) fn histogram(self, name: &str, about: &str, read: fn(&R) -> &Distribution) -> Self {
        self.add(name, (MetricKind::Histogram, "s"), about, move |row| {
            Some(read(row)).filter(|found| !found.is_empty()).map(Point::Histogram)
        })
    }
}

/// Pairs each row with its attributes.
pub(super) fn with_attributes<R>(
    rows: &[R],
    attributes: impl Fn(&R) -> Attributes,
) -> Vec<(Attributes, &R)> {
    rows.iter().map(|row| (attributes(row), row)).collect()
}

/// Makes a counter that has a point for each item that `rows` returns. Unlike a [`MetricGroup`], it
/// can take rows that are worked out from the snapshot, such as sums. If the unit is `s`, `read`
/// must return nanoseconds.
pub(super) fn counter<R: 'static>(
    (name, unit, description): (&str, &'static str, &str),
    rows: impl Fn(&Snapshot) -> Vec<(Attributes, R)> + Send + Sync + 'static,
    read: fn(&R) -> Option<u64>,
) -> ExportedMetric {
    let kind = if unit == "s" { MetricKind::Sum } else { MetricKind::Count };
    let point = move |amount: u64| match kind {
        MetricKind::Sum => Point::Sum(amount as f64 / 1e9),
        _ => Point::Count(amount),
    };
    ExportedMetric {
        buckets: Buckets::default(),
        slow_calls: None,
        name: format!("tracing_gpu.{name}"),
        kind,
        unit,
        description: description.to_owned(),
        points: Box::new(move |snapshot| {
            let rows = rows(snapshot).into_iter();
            rows.filter_map(|(attributes, row)| Some((attributes, point(read(&row)?)))).collect()
        }),
    }
}
