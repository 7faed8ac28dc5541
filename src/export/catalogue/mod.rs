//! Turns a snapshot into named points, whichever exporter carries them.

// The bridge has no histograms, and so no buckets and no exemplars.
#[cfg_attr(not(any(feature = "otlp", feature = "live")), allow(unused))]
pub(crate) mod buckets;
mod clashes;
mod estimates;
#[cfg_attr(not(any(feature = "otlp", feature = "live")), allow(unused))]
pub(crate) mod exemplars;
mod health;
mod highest;
mod idle;
mod kernels;
pub(crate) mod prometheus;

use std::sync::Arc;
use std::time::Duration;

use self::buckets::Buckets;
use self::clashes::Renamed;
use self::exemplars::{Belongs, Candidates};
use crate::snapshot::figures::{Shown, Value};
use crate::snapshot::{
    DeviceTotals, Distribution, Exported, Identity, MemoryKind, MemoryPool, MemoryTotals,
    MemoryUse, MetricTotals, OVERFLOW_LABEL, OVERFLOW_NAME, ResourceTotals, Series, Snapshot,
    StatTotals, TimerTotals, Unit,
};

const SPAN_NAME: &str = "span.name";
const SPAN_TARGET: &str = "span.target";
const MEMORY_KIND: &str = "memory.kind";
const DRIVER_WORK: &str = "driver.work";

pub(crate) type Attributes = Vec<(String, String)>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// A total of whole things.
    Count,
    /// A total that may have a fraction.
    Sum,
    /// A value that can go down.
    Level,
    /// The same, where values may be added up across series.
    Holding,
    Histogram,
}

pub(crate) enum Point<'a> {
    Count(u64),
    Sum(f64),
    Level(f64),
    Histogram(&'a Distribution),
}

type Points<'a> = Vec<(Attributes, Point<'a>)>;

/// A function that lists a snapshot's rows of one kind, each with its attributes.
type Rows<R> = Arc<dyn Fn(&Snapshot) -> Vec<(Attributes, &R)> + Send + Sync>;

pub(crate) struct Instrument {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) unit: &'static str,
    pub(crate) description: String,
    /// What was not measured has no point.
    pub(crate) points: Box<dyn Fn(&Snapshot) -> Points<'_> + Send + Sync>,
    /// The bounds that a histogram has in a format whose buckets are fixed.
    #[cfg_attr(not(any(feature = "otlp", feature = "live")), allow(dead_code))]
    pub(crate) buckets: Buckets,
    /// For a histogram that can have exemplars: the names of the labels, and which calls are its own.
    slow_calls: Option<(Arc<Renamed>, Belongs)>,
}

impl Instrument {
    #[cfg_attr(not(any(feature = "otlp", feature = "live")), allow(dead_code))]
    pub(crate) fn exemplars(&self, snapshot: &Snapshot) -> Candidates {
        match &self.slow_calls {
            Some((keys, belongs)) => Candidates::new(snapshot, keys, *belongs),
            None => Candidates::default(),
        }
    }
}

/// Adds the instruments that have a point for each of one kind of row.
struct Family<'a, R> {
    all: &'a mut Vec<Instrument>,
    prefix: &'static str,
    rows: Rows<R>,
}

impl<R: 'static> Family<'_, R> {
    fn add(
        self,
        name: &str,
        (kind, unit): (Kind, &'static str),
        description: &str,
        read: impl Fn(&R) -> Option<Point<'_>> + Send + Sync + 'static,
    ) -> Self {
        let rows = self.rows.clone();
        self.all.push(Instrument {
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

    fn count(self, name: &str, unit: &'static str, about: &str, read: fn(&R) -> u64) -> Self {
        self.add(name, (Kind::Count, unit), about, move |row| {
            Some(read(row)).filter(|&n| n > 0).map(Point::Count)
        })
    }

    fn time(self, name: &str, about: &str, read: fn(&R) -> Option<Duration>) -> Self {
        self.add(name, (Kind::Sum, "s"), about, move |row| {
            Some(Point::Sum(read(row)?.as_nanos() as f64 / 1e9))
        })
    }

    fn level(
        self,
        name: &str,
        unit: &'static str,
        about: &str,
        read: fn(&R) -> Option<f64>,
    ) -> Self {
        self.add(name, (Kind::Level, unit), about, move |row| read(row).map(Point::Level))
    }

    fn histogram(self, name: &str, about: &str, read: fn(&R) -> &Distribution) -> Self {
        self.add(name, (Kind::Histogram, "s"), about, move |row| {
            Some(read(row)).filter(|found| !found.is_empty()).map(Point::Histogram)
        })
    }
}

fn owned<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Attributes {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn named<'a>(key: &'a str, name: &'a str) -> (&'a str, &'a str) {
    if name == OVERFLOW_NAME { (OVERFLOW_LABEL, "true") } else { (key, name) }
}

fn rows<R>(rows: &[R], attributes: impl Fn(&R) -> Attributes) -> Vec<(Attributes, &R)> {
    rows.iter().map(|row| (attributes(row), row)).collect()
}

fn span_attributes(id: &Identity, keys: &Renamed) -> Attributes {
    let labels = id.labels.iter().map(|(field, value)| (keys.get(field), value.as_str()));
    owned([(SPAN_NAME, &*id.name), (SPAN_TARGET, &*id.target)].into_iter().chain(labels))
}

fn unit_code(unit: Unit) -> &'static str {
    match unit {
        Unit::Bytes => "By",
        Unit::Count => "1",
        Unit::Seconds => "s",
    }
}

fn quantity_name(field: &str) -> String {
    format!("quantity.{field}")
}

/// Adds the instrument of one figure of the series, if that is exported. `example` tells its type.
fn add_figure<'a>(
    family: Family<'a, Series>,
    (shown, example): (Shown, Value<'_>),
    keys: &Arc<Renamed>,
) -> Family<'a, Series> {
    let Some((name, unit, about)) = shown.metric else { return family };
    let kind = match example {
        Value::Distribution(_) => Kind::Histogram,
        _ if shown.is_level && shown.is_time() => Kind::Level,
        _ if shown.is_level => Kind::Holding,
        _ if shown.is_time() => Kind::Sum,
        _ => Kind::Count,
    };
    let seconds = |ns: u64| Point::Sum(ns as f64 / 1e9);
    let family =
        family.add(name, (kind, unit), about, move |series| match series.figure(shown.key)? {
            // A store keeps a pushed gauge's last value for minutes, so a level must fall to zero.
            Value::Measured(level) if shown.is_level => {
                let level = level.or(series.in_flight.map(|_| 0))? as f64;
                Some(Point::Level(if shown.is_time() { level / 1e9 } else { level }))
            }
            Value::Total(ns) if shown.is_time() => (series.entries > 0).then(|| seconds(ns)),
            Value::Measured(ns) if shown.is_time() => ns.map(seconds),
            // A counter that first appeared at 1 would hide its first rise from `rate`.
            Value::Total(0) if shown.key == "errors" => {
                (series.entries > 0).then_some(Point::Count(0))
            }
            Value::Total(count) => (count > 0).then_some(Point::Count(count)),
            Value::Measured(count) => count.map(Point::Count),
            Value::Distribution(times) => (!times.is_empty()).then_some(Point::Histogram(times)),
        });
    if let Some(added) = family.all.last_mut() {
        added.slow_calls = exemplars::belongs_to(shown.key).map(|belongs| (keys.clone(), belongs));
        if shown.key == "lifetime_distribution" {
            added.buckets = Buckets::Fine;
        }
    }
    family
}

fn spans(all: &mut Vec<Instrument>, keys: Arc<Renamed>, quantities: &[(String, Unit)]) {
    let own_keys = keys.clone();
    let family = Family::<Series> {
        all,
        prefix: "tracing_gpu.span",
        rows: Arc::new(move |s| rows(s.spans(), |series| span_attributes(&series.id, &own_keys))),
    };
    let mut figures = Vec::new();
    let example = Series::default();
    example.visit(&mut |shown, value| figures.push((shown, value)));
    let family =
        figures.into_iter().fold(family, |family, figure| add_figure(family, figure, &keys));
    let names = Renamed::quantities(quantities);
    quantities.iter().cloned().fold(family, |family, (field, unit)| {
        let name = quantity_name(names.get(&field));
        let about = format!("Sum of the span field {field}");
        family.add(&name, (Kind::Sum, unit_code(unit)), &about, move |s| {
            s.quantity(&field).map(Point::Sum)
        })
    });
}

fn memory_attributes(kind: MemoryKind) -> Attributes {
    owned([(MEMORY_KIND, kind.name())])
}

fn memory(all: &mut Vec<Instrument>, keys: Arc<Renamed>) {
    let of_spans: Rows<MemoryUse> = Arc::new(move |snapshot| {
        let pairs = snapshot
            .spans()
            .iter()
            .flat_map(|series| series.memory.iter().map(move |used| (series, used)));
        pairs
            .map(|(series, (&kind, used))| {
                ([span_attributes(&series.id, &keys), memory_attributes(kind)].concat(), used)
            })
            .collect()
    });
    Family::<MemoryUse> { all, prefix: "tracing_gpu.span.memory", rows: of_spans }
        .count("allocations", "{allocation}", "Allocations in a span and its children", |m| {
            m.allocations
        })
        .count("allocated", "By", "Bytes allocated in a span and its children", |m| m.total_bytes)
        .level("peak", "By", "The most that one span has held", |m| Some(m.peak_bytes as f64));
    Family::<MemoryTotals> {
        all,
        prefix: "tracing_gpu.memory",
        rows: Arc::new(|s| rows(s.memory(), |m| memory_attributes(m.kind))),
    }
    .count("allocations", "{allocation}", "Allocations reported", |m| m.used.allocations)
    .count("allocated", "By", "Bytes allocated", |m| m.used.total_bytes)
    .level("usage", "By", "Bytes held", |m| Some(m.current_bytes as f64))
    .level("peak", "By", "The most that was held", |m| Some(m.used.peak_bytes as f64));
    Family::<MemoryPool> {
        all,
        prefix: "tracing_gpu.memory.pool",
        rows: Arc::new(|s| {
            rows(s.memory_pools(), |pool| owned([("gpu.device", pool.device.to_string().as_str())]))
        }),
    }
    .level("used", "By", "Bytes held from a device's pool", |pool| Some(pool.used_bytes as f64))
    .level("reserved", "By", "Bytes that the pool has taken", |pool| {
        Some(pool.reserved_bytes as f64)
    });
}

fn books(all: &mut Vec<Instrument>) {
    Family::<MetricTotals> {
        all,
        prefix: "tracing_gpu.metric",
        rows: Arc::new(|s| rows(s.metrics(), |m| owned([named("metric.name", &m.name)]))),
    }
    .count("entries", "{entry}", "Outermost scopes that have ended", |m| m.entries)
    .time("host.time", "Time in a scope that names the metric", |m| Some(m.host_time))
    .time("host.self_time", "Time as the innermost metric", |m| Some(m.host_self_time))
    .time("host.active_time", "Self time outside waits", |m| Some(m.host_active_time))
    .count("gpu.entries", "{entry}", "Scopes that were timed on the GPU", |m| m.gpu_entries)
    .time("gpu.time", "Stream time of the timed scopes", |m| m.gpu_time);
    Family::<TimerTotals> {
        all,
        prefix: "tracing_gpu.timer",
        rows: Arc::new(|s| rows(s.timers(), |t| owned([named("timer.name", &t.name)]))),
    }
    .count("intervals", "{interval}", "Intervals that have stopped", |t| t.intervals.count())
    .time("time", "Their sum", |t| t.intervals.mean().map(|_| t.intervals.sum()))
    .histogram("duration", "The length of an interval", |t| &t.intervals)
    .level("running", "{interval}", "Intervals that are running", |t| Some(t.running as f64));
    // Values may be negative, so their sum is no counter.
    Family::<StatTotals> {
        all,
        prefix: "tracing_gpu.stat",
        rows: Arc::new(|s| {
            rows(s.stats(), |stat| {
                owned([named("stat.name", &stat.name), ("stat.unit", unit_code(stat.unit))])
            })
        }),
    }
    .count("count", "{value}", "Values added", |stat| stat.count)
    .level("sum", "", "Their sum", |stat| Some(stat.sum))
    .level("min", "", "The least", |stat| stat.min)
    .level("max", "", "The greatest", |stat| stat.max);
    Family::<ResourceTotals> {
        all,
        prefix: "tracing_gpu.resource",
        rows: Arc::new(|s| {
            rows(s.resources(), |r| {
                owned([
                    ("resource.scope", &*r.scope),
                    ("resource.state", &*r.state),
                    ("resource.name", &*r.resource),
                ])
            })
        }),
    }
    .level("value", "", "The amount in a scope and under it", |r| Some(r.value as f64))
    .level("peak", "", "The most that it has been", |r| Some(r.peak as f64))
    .level("time", "s", "The amount multiplied by how long it was held", |r| {
        Some(r.resource_seconds)
    });
}

fn devices(all: &mut Vec<Instrument>) {
    fn attributes(device: &DeviceTotals) -> Attributes {
        let model = device.name.as_deref().map(|name| ("hw.model", name));
        let mut all =
            owned([("hw.id", &*device.uuid), ("hw.type", "gpu")].into_iter().chain(model));
        all.extend(owned([("hw.vendor", "NVIDIA")]));
        all
    }
    fn errors(snapshot: &Snapshot) -> Vec<(Attributes, &u64)> {
        let counts = snapshot.devices().iter().flat_map(|device| {
            [("corrected", &device.ecc_corrected), ("uncorrected", &device.ecc_uncorrected)]
                .map(|(kind, count)| ([attributes(device), owned([("error.type", kind)])], count))
        });
        counts.filter_map(|(parts, count)| Some((parts.concat(), count.as_ref()?))).collect()
    }
    Family::<DeviceTotals> { all, prefix: "hw", rows: Arc::new(|s| rows(s.devices(), attributes)) }
        .level("gpu.utilization", "1", "Part of the time that a kernel ran", |d| {
            d.utilization.latest()
        })
        .add("gpu.memory.usage", (Kind::Holding, "By"), "Memory allocated", |d| {
            d.memory_used_bytes.latest().map(Point::Level)
        })
        .add("gpu.memory.limit", (Kind::Holding, "By"), "Size of the memory", |d| {
            Some(Point::Level(d.memory_total_bytes? as f64))
        })
        .level("gpu.memory.utilization", "1", "Part of the memory that is allocated", |d| {
            Some(d.memory_used_bytes.latest()? / d.memory_total_bytes.filter(|&n| n > 0)? as f64)
        })
        .level("power", "W", "Power draw", |d| d.power_watts.latest())
        .level("temperature", "Cel", "Temperature of the die", |d| d.temperature_celsius.latest())
        .add("energy", (Kind::Sum, "J"), "Energy used", |d| d.energy_joules().map(Point::Sum));
    Family { all, prefix: "hw", rows: Arc::new(errors) }.add(
        "errors",
        (Kind::Count, "{error}"),
        "ECC errors",
        |&count| Some(Point::Count(count)),
    );
}

/// Every exported instrument. Names that are made at run time are attributes, so the list is
/// fixed once the quantities are known.
pub(crate) fn instruments(exported: &Exported, quantities: &[(String, Unit)]) -> Vec<Instrument> {
    let keys = Arc::new(Renamed::labels(&exported.labels));
    let mut all = Vec::new();
    spans(&mut all, keys.clone(), quantities);
    all.extend(estimates::instruments(&keys));
    all.extend(kernels::instruments());
    all.extend(idle::instruments(&keys));
    books(&mut all);
    memory(&mut all, keys);
    devices(&mut all);
    health::add(&mut all);
    all.retain(|instrument| !exported.left_out.contains(&instrument.name.as_str()));
    if let Some(bounds) = &exported.buckets {
        for instrument in &mut all {
            instrument.buckets = Buckets::Chosen(bounds.clone());
        }
    }
    all
}

/// The instruments for one snapshot. If that was stored or merged, only its rows know its labels.
#[cfg(feature = "live")]
pub(crate) fn instruments_of(snapshot: &Snapshot) -> Vec<Instrument> {
    let in_rows = snapshot.spans.iter().flat_map(|series| series.labels().keys());
    let all: std::collections::BTreeSet<&String> =
        in_rows.chain(&snapshot.exported.labels).collect();
    let labels = all.into_iter().filter(|label| *label != OVERFLOW_LABEL).cloned().collect();
    instruments(
        &Exported { labels, ..snapshot.exported.clone() },
        &Vec::from_iter(snapshot.units.clone()),
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_metrics_have_one_name_in_prometheus() {
        let fields = ["a", "a.", "a_2", "a.2", "a-total", "a_bytes", "total", "_", "-", "2"];
        let units = [Unit::Count, Unit::Bytes, Unit::Count].into_iter().cycle();
        let all = instruments(
            &Exported::default(),
            &Vec::from_iter(fields.map(String::from).into_iter().zip(units)),
        );
        let names = all.iter().map(|one| prometheus::metric_name(&one.name, one.kind, one.unit));
        assert_eq!(BTreeSet::from_iter(names).len(), all.len());
        assert_eq!(BTreeSet::from_iter(all.iter().map(|one| &one.name)).len(), all.len());
    }

    #[test]
    fn every_histogram_can_be_left_out() {
        let left_out = crate::snapshot::histograms_left_out("none").unwrap();
        let all = instruments(&Exported { left_out, ..Exported::default() }, &[]);
        assert!(all.iter().all(|one| one.kind != Kind::Histogram));
    }

    #[test]
    fn only_utilizations_are_ratios_in_prometheus() {
        let all = instruments(&Exported::default(), &[]);
        let names = all.iter().map(|one| prometheus::metric_name(&one.name, one.kind, one.unit));
        assert_eq!(
            Vec::from_iter(names.filter(|name| name.ends_with("_ratio"))),
            ["hw_gpu_utilization_ratio", "hw_gpu_memory_utilization_ratio"]
        );
    }
}
