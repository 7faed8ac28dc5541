//! Puts the totals on an application's own OpenTelemetry 0.33 [`Meter`].

mod history;

use std::sync::{Arc, Mutex};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, AsyncInstrumentBuilder, Meter};

use self::history::{Recent, Totals};
use super::catalogue::{Attributes, Instrument, Kind, Point};
use super::{Delivery, Sink, Snapshots};
use crate::base::sync::lock;
use crate::snapshot::{Error, OVERFLOW_LABEL, Snapshot};

/// The sink whose snapshots the application's provider asks for, each time that it collects.
pub(crate) struct Bridge {
    pub(crate) meter: Meter,
    pub(crate) instruments: Vec<Instrument>,
}

impl Sink for Bridge {
    fn start(&mut self, snapshots: &Snapshots) -> Result<(), Error> {
        let source = Arc::new(Source { snapshots: snapshots.clone(), latest: Mutex::default() });
        let mut callbacks = Callbacks { meter: &self.meter, source, turns: 0 };
        self.instruments.drain(..).for_each(|instrument| callbacks.add(Arc::new(instrument)));
        Ok(())
    }

    /// Only the provider can start a collection.
    fn deliver(&self, _: &Delivery<'_>) -> Result<(), Error> {
        Ok(())
    }
}

/// Takes one snapshot for each collection, however many instruments there are.
struct Source {
    snapshots: Snapshots,
    /// The latest snapshot, with the turn of the callback that read it last.
    latest: Mutex<Option<(usize, Arc<Snapshot>)>>,
}

impl Source {
    /// The SDK calls back in order of registration, so a turn that is no later than the last
    /// begins a new collection. Any other order would only cost more snapshots.
    fn snapshot(&self, turn: usize) -> Option<Arc<Snapshot>> {
        let mut latest = lock(&self.latest);
        let snapshot = match latest.take() {
            Some((last, snapshot)) if turn > last => snapshot,
            earlier => (self.snapshots)().map(Arc::new).or(earlier.map(|(_, snapshot)| snapshot))?,
        };
        *latest = Some((turn, snapshot.clone()));
        Some(snapshot)
    }
}

/// Registers a callback for each instrument.
struct Callbacks<'a> {
    meter: &'a Meter,
    source: Arc<Source>,
    turns: usize,
}

impl Callbacks<'_> {
    fn add(&mut self, instrument: Arc<Instrument>) {
        let (meter, name) = (self.meter, instrument.name.clone());
        match instrument.kind {
            Kind::Count => {
                let read = totals(instrument.clone(), |point| match point {
                    Point::Count(count) => Some(count),
                    _ => None,
                });
                self.observe(meter.u64_observable_counter(name), &instrument, read).build();
            }
            Kind::Sum => {
                let read = totals(instrument.clone(), |point| match point {
                    Point::Sum(sum) => Some(sum),
                    _ => None,
                });
                self.observe(meter.f64_observable_counter(name), &instrument, read).build();
            }
            Kind::Level => {
                let read = levels(instrument.clone());
                self.observe(meter.f64_observable_gauge(name), &instrument, read).build();
            }
            Kind::Holding => {
                let read = levels(instrument.clone());
                self.observe(meter.f64_observable_up_down_counter(name), &instrument, read).build();
            }
            Kind::Histogram => {
                for (suffix, q) in [("p50", 0.5), ("p99", 0.99)] {
                    let gauge = meter.f64_observable_gauge(format!("{name}.{suffix}"));
                    self.observe(gauge, &instrument, quantiles(instrument.clone(), q)).build();
                }
            }
        }
    }

    fn observe<'b, I, T>(
        &mut self,
        builder: AsyncInstrumentBuilder<'b, I, T>,
        instrument: &Instrument,
        read: impl FnMut(&Snapshot) -> Vec<(Attributes, T)> + Send + 'static,
    ) -> AsyncInstrumentBuilder<'b, I, T> {
        self.turns += 1;
        let (source, turn, read) = (self.source.clone(), self.turns, Mutex::new(read));
        let callback = move |observer: &dyn AsyncInstrument<T>| {
            // Locked first, so that two readers cannot feed it snapshots out of order.
            let mut read = lock(&read);
            for (attributes, value) in source.snapshot(turn).map(|s| read(&s)).unwrap_or_default() {
                observer.observe(value, &key_values(attributes));
            }
        };
        let builder = builder.with_description(instrument.description.clone());
        builder.with_unit(instrument.unit).with_callback(callback)
    }
}

fn key_values(attributes: Attributes) -> Vec<KeyValue> {
    let convert = |(key, value): (String, String)| match key.as_str() {
        OVERFLOW_LABEL => KeyValue::new(key, true),
        _ => KeyValue::new(key, value),
    };
    attributes.into_iter().map(convert).collect()
}

fn totals<T: history::Total>(
    instrument: Arc<Instrument>,
    value: fn(Point<'_>) -> Option<T>,
) -> impl FnMut(&Snapshot) -> Vec<(Attributes, T)> {
    let mut totals = Totals::default();
    move |snapshot| {
        let points = (instrument.points)(snapshot).into_iter();
        totals.update(snapshot, points.filter_map(|(key, point)| Some((key, value(point)?))))
    }
}

fn levels(instrument: Arc<Instrument>) -> impl FnMut(&Snapshot) -> Vec<(Attributes, f64)> {
    move |snapshot| {
        let value = |(key, point): (Attributes, Point<'_>)| match point {
            Point::Level(level) => Some((key, level)),
            _ => None,
        };
        (instrument.points)(snapshot).into_iter().filter_map(value).collect()
    }
}

fn quantiles(
    instrument: Arc<Instrument>,
    q: f64,
) -> impl FnMut(&Snapshot) -> Vec<(Attributes, f64)> {
    let mut recent = Recent::default();
    move |snapshot| {
        let points =
            (instrument.points)(snapshot).into_iter().filter_map(|(key, point)| match point {
                Point::Histogram(distribution) => Some((key, distribution.clone())),
                _ => None,
            });
        let windows = recent.update(snapshot, points.collect()).into_iter();
        windows.filter_map(|(key, window)| Some((key, window.quantile(q)?.as_secs_f64()))).collect()
    }
}
