//! Exports the totals through an application's own OpenTelemetry 0.33 [`Meter`].
//!
//! Each exported metric becomes an observable instrument of the SDK, with a callback that reads a
//! snapshot. So the application's provider decides when to collect, and `flush` and `finish` send
//! nothing this way.

mod history;

use std::sync::{Arc, Mutex};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, AsyncInstrumentBuilder, Meter};

use self::history::{RecentDistributions, RisingTotals};
use super::TakeSnapshot;
use super::catalogue::{Attributes, ExportedMetric, MetricKind, Point};
use crate::base::sync::lock;
use crate::snapshot::{OVERFLOW_LABEL, Snapshot};

/// Adds an observable instrument to `meter` for each of `metrics`.
pub(crate) fn register(meter: &Meter, metrics: Vec<ExportedMetric>, take_snapshot: TakeSnapshot) {
    let shared = Arc::new(SharedSnapshot { take_snapshot, latest: Mutex::default() });
    let mut callbacks = Callbacks { meter, shared, count: 0 };
    for metric in metrics {
        callbacks.add(Arc::new(metric));
    }
}

/// Lets all the callbacks of one collection share one snapshot.
struct SharedSnapshot {
    take_snapshot: TakeSnapshot,
    /// The number of the callback that ran last, and the snapshot that it read.
    latest: Mutex<Option<(usize, Arc<Snapshot>)>>,
}

impl SharedSnapshot {
    /// Returns the snapshot for the callback that has this number.
    ///
    /// The SDK does not say when a collection begins, but it runs the callbacks in the order in
    /// which they were registered. So a number that is no higher than the last one begins a new
    /// collection, which gets a new snapshot. Any other order would only cost more snapshots.
    fn for_callback(&self, number: usize) -> Option<Arc<Snapshot>> {
        let mut latest = lock(&self.latest);
        let snapshot = match latest.take() {
            Some((last_number, snapshot)) if number > last_number => snapshot,
            earlier => match (self.take_snapshot)() {
                Some(snapshot) => Arc::new(snapshot),
                None => earlier?.1,
            },
        };
        *latest = Some((number, snapshot.clone()));
        Some(snapshot)
    }
}

/// Registers the callbacks with the meter, and numbers them in order.
struct Callbacks<'a> {
    meter: &'a Meter,
    shared: Arc<SharedSnapshot>,
    count: usize,
}

impl Callbacks<'_> {
    fn add(&mut self, metric: Arc<ExportedMetric>) {
        let (meter, name) = (self.meter, metric.name.clone());
        match metric.kind {
            MetricKind::Count => {
                let read = totals(metric.clone(), |point| match point {
                    Point::Count(count) => Some(count),
                    _ => None,
                });
                self.observe(meter.u64_observable_counter(name), &metric, read).build();
            }
            MetricKind::Sum => {
                let read = totals(metric.clone(), |point| match point {
                    Point::Sum(sum) => Some(sum),
                    _ => None,
                });
                self.observe(meter.f64_observable_counter(name), &metric, read).build();
            }
            MetricKind::Gauge => {
                let read = levels(metric.clone());
                self.observe(meter.f64_observable_gauge(name), &metric, read).build();
            }
            MetricKind::UpDownCounter => {
                let read = levels(metric.clone());
                self.observe(meter.f64_observable_up_down_counter(name), &metric, read).build();
            }
            MetricKind::Histogram => {
                for (suffix, q) in [("p50", 0.5), ("p99", 0.99)] {
                    let gauge = meter.f64_observable_gauge(format!("{name}.{suffix}"));
                    self.observe(gauge, &metric, quantiles(metric.clone(), q)).build();
                }
            }
        }
    }

    /// Gives the SDK's `builder` the metric's description and unit, and a callback that reports the
    /// values which `read` finds in a snapshot.
    fn observe<'b, I, T>(
        &mut self,
        builder: AsyncInstrumentBuilder<'b, I, T>,
        metric: &ExportedMetric,
        read: impl FnMut(&Snapshot) -> Vec<(Attributes, T)> + Send + 'static,
    ) -> AsyncInstrumentBuilder<'b, I, T> {
        self.count += 1;
        let (shared, number, read) = (self.shared.clone(), self.count, Mutex::new(read));
        let callback = move |observer: &dyn AsyncInstrument<T>| {
            // Take this lock before the snapshot. Two of the SDK's readers may collect at once, and
            // `read` must get their snapshots in order.
            let mut read = lock(&read);
            let Some(snapshot) = shared.for_callback(number) else { return };
            for (attributes, value) in read(&snapshot) {
                observer.observe(value, &key_values(attributes));
            }
        };
        let builder = builder.with_description(metric.description.clone());
        builder.with_unit(metric.unit).with_callback(callback)
    }
}

fn key_values(attributes: Attributes) -> Vec<KeyValue> {
    let convert = |(key, value): (String, String)| match key.as_str() {
        OVERFLOW_LABEL => KeyValue::new(key, true),
        _ => KeyValue::new(key, value),
    };
    attributes.into_iter().map(convert).collect()
}

/// Returns a function that reads a counter's values from each new snapshot.
fn totals<T: history::Total>(
    metric: Arc<ExportedMetric>,
    value: fn(Point<'_>) -> Option<T>,
) -> impl FnMut(&Snapshot) -> Vec<(Attributes, T)> {
    let mut totals = RisingTotals::default();
    move |snapshot| {
        let points = (metric.points)(snapshot).into_iter();
        totals.update(snapshot, points.filter_map(|(key, point)| Some((key, value(point)?))))
    }
}

/// Returns a function that reads the values of a gauge or an up-down counter from a snapshot.
fn levels(metric: Arc<ExportedMetric>) -> impl FnMut(&Snapshot) -> Vec<(Attributes, f64)> {
    move |snapshot| {
        let value = |(key, point): (Attributes, Point<'_>)| match point {
            Point::Level(level) => Some((key, level)),
            _ => None,
        };
        (metric.points)(snapshot).into_iter().filter_map(value).collect()
    }
}

/// Returns a function that reads the quantile `q` of a histogram's recent times, in seconds.
fn quantiles(
    metric: Arc<ExportedMetric>,
    q: f64,
) -> impl FnMut(&Snapshot) -> Vec<(Attributes, f64)> {
    let mut recent = RecentDistributions::default();
    move |snapshot| {
        let points = (metric.points)(snapshot).into_iter().filter_map(|(key, point)| match point {
            Point::Histogram(distribution) => Some((key, distribution.clone())),
            _ => None,
        });
        let windows = recent.update(snapshot, points.collect()).into_iter();
        windows.filter_map(|(key, window)| Some((key, window.quantile(q)?.as_secs_f64()))).collect()
    }
}
