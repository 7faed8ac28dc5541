//! Works out the points of an export. In delta mode, it remembers what earlier requests carried,
//! and subtracts that. With running totals it is never told of a request, so nothing is subtracted.
//!
//! A delta is the total now, minus the total that was last put in a request, whatever became of
//! that request. So no two deltas overlap, and the points that wait through an outage take only the
//! memory of one snapshot. The points of a refused request are lost, except for the counts of
//! failed exports: see [`FailureCounts`].

use foldhash::HashMap;

use crate::export::catalogue::exemplars::TracedCall;
use crate::export::catalogue::{Attributes, ExportedMetric, MetricKind, Point};
use crate::snapshot::{Distribution, Loss, Snapshot};

/// The value of a point. Unlike a [`Point`], it does not borrow from the snapshot, so it can be
/// kept.
#[derive(Clone)]
pub(super) enum PointValue {
    Count(u64),
    Sum(f64),
    Gauge(f64),
    UpDownCounter(f64),
    Histogram(Distribution, Vec<TracedCall>),
}

/// The running total of one series of one metric.
pub(super) struct SeriesTotal {
    /// The metric's index in the list of exported metrics.
    pub(super) metric_index: usize,
    pub(super) attributes: Attributes,
    total: PointValue,
}

/// A point that is to be sent.
pub(super) struct PointToSend {
    pub(super) series: SeriesTotal,
    /// The delta, or the whole total if there is no earlier one to subtract.
    pub(super) value: PointValue,
    /// The start of the time that the value covers.
    pub(super) start_unix_ns: u64,
}

/// The amounts that one request adds to the counters of failed exports and of dropped points, each
/// with the index of its metric.
///
/// If the request is refused, the next request carries these amounts too. Otherwise, after an
/// outage, a metrics store would hear of only the last failure.
#[derive(Default)]
pub(super) struct FailureCounts(Vec<(usize, u64)>);

fn counts_failures(metric: &ExportedMetric) -> bool {
    let keys = [Loss::ExportFailed.key(), Loss::ExportPointsDropped.key()];
    metric.name.strip_prefix("tracing_gpu.health.").is_some_and(|key| keys.contains(&key))
}

/// The totals that have been put in requests since the last clear.
#[derive(Default)]
pub(super) struct SentTotals {
    clears: u64,
    /// For each metric and each of its series: the last total that was sent, and when it was sent.
    sent: Vec<HashMap<Attributes, (PointValue, u64)>>,
    /// The start time for a series that has not been sent before. It is the time of the last export
    /// that sent all its points, or, just after a clear, of the last export before the clear.
    new_series_start_ns: u64,
}

impl SentTotals {
    /// Lists the snapshot's points, each minus the total that was last sent for it. A counter or a
    /// histogram that has not changed since then is left out. `last_sent_at` is the time of the
    /// previous export.
    pub(super) fn points_to_send(
        &mut self,
        metrics: &[ExportedMetric],
        snapshot: &Snapshot,
        last_sent_at: u64,
        has_exemplars: bool,
    ) -> Vec<PointToSend> {
        if self.clears != snapshot.clears {
            *self = Self {
                clears: snapshot.clears,
                new_series_start_ns: last_sent_at,
                ..Self::default()
            };
        }
        self.sent.resize_with(metrics.len(), HashMap::default);
        let mut points_to_send = Vec::new();
        for (metric_index, metric) in metrics.iter().enumerate() {
            let mut candidates =
                if has_exemplars { metric.exemplars(snapshot) } else { Default::default() };
            for (attributes, point) in (metric.points)(snapshot) {
                let total = match point {
                    Point::Count(count) => PointValue::Count(count),
                    Point::Sum(sum) => PointValue::Sum(sum),
                    Point::Level(level) if metric.kind == MetricKind::UpDownCounter => {
                        PointValue::UpDownCounter(level)
                    }
                    Point::Level(level) => PointValue::Gauge(level),
                    Point::Histogram(values) => {
                        PointValue::Histogram(values.clone(), candidates.take(&attributes, values))
                    }
                };
                let sent = self.sent[metric_index].get(&attributes);
                let since = match (metric.kind, sent) {
                    // These are never sent as deltas, so they start when the totals did.
                    (MetricKind::Gauge | MetricKind::UpDownCounter, _) => 0,
                    (_, Some((_, sent_at))) => *sent_at,
                    (_, None) => self.new_series_start_ns,
                };
                let start_unix_ns = since.max(snapshot.start_unix_ns);
                if let Some(value) = delta(&total, sent.map(|(sent_total, _)| sent_total)) {
                    let series = SeriesTotal { metric_index, attributes, total };
                    points_to_send.push(PointToSend { series, value, start_unix_ns });
                }
            }
        }
        points_to_send
    }

    /// Remembers that these totals have been put in a request, and returns how much that request
    /// adds to the counters of failures.
    pub(super) fn note_sent(
        &mut self,
        metrics: &[ExportedMetric],
        totals: Vec<SeriesTotal>,
        time_unix_ns: u64,
    ) -> FailureCounts {
        let count =
            |total: &PointValue| if let PointValue::Count(count) = total { *count } else { 0 };
        let mut failures = FailureCounts::default();
        for SeriesTotal { metric_index, attributes, total } in totals {
            let now = count(&total);
            let earlier = self.sent[metric_index].insert(attributes, (total, time_unix_ns));
            if counts_failures(&metrics[metric_index]) {
                let then = earlier.map_or(0, |(total, _)| count(&total));
                failures.0.push((metric_index, now.saturating_sub(then)));
            }
        }
        failures
    }

    /// Takes the counts of a refused request back out of the sent totals, so that the next delta
    /// carries them too. That delta's time still starts where the refused one ended.
    pub(super) fn note_refused(&mut self, failures: FailureCounts) {
        for (metric_index, refused) in failures.0 {
            for (total, _) in self.sent[metric_index].values_mut() {
                if let PointValue::Count(sent) = total {
                    *sent = sent.saturating_sub(refused);
                }
            }
        }
    }

    /// Remembers that the export at this time has put all its points in requests.
    pub(super) fn note_whole_export(&mut self, time_unix_ns: u64) {
        self.new_series_start_ns = time_unix_ns;
    }
}

/// Subtracts the total that was last `sent`. It returns `None` for a counter or a histogram that
/// has not grown. A gauge or an up-down counter is returned as it is.
fn delta(total: &PointValue, sent: Option<&PointValue>) -> Option<PointValue> {
    match (total, sent) {
        (PointValue::Count(now), Some(PointValue::Count(then))) => {
            (now > then).then(|| PointValue::Count(now - then))
        }
        (PointValue::Sum(now), Some(PointValue::Sum(then))) => {
            (now > then).then(|| PointValue::Sum(now - then))
        }
        (
            PointValue::Histogram(now, exemplars),
            Some(PointValue::Histogram(then, sent_exemplars)),
        ) => {
            if now.count() <= then.count() {
                return None;
            }
            let times = now.since(then);
            let latest_sent = sent_exemplars.iter().map(|exemplar| exemplar.number).max();
            let is_new = |exemplar: &TracedCall| {
                latest_sent.is_none_or(|latest| exemplar.number > latest) && exemplar.is_in(&times)
            };
            let exemplars = exemplars.iter().copied().filter(is_new).collect();
            Some(PointValue::Histogram(times, exemplars))
        }
        _ => Some(total.clone()),
    }
}
