//! The values of exported metrics, and the attributes and units that go with them.

use crate::snapshot::{Distribution, Unit};

// The keys of the attributes that the profiler itself puts on a span's series, beside the labels.
pub(super) const SPAN_NAME: &str = "span.name";
pub(super) const SPAN_TARGET: &str = "span.target";
pub(super) const MEMORY_KIND: &str = "memory.kind";
pub(super) const DRIVER_WORK: &str = "driver.work";

/// The keys and values that tell one series of a metric from the others. Prometheus calls them
/// labels.
pub(crate) type Attributes = Vec<(String, String)>;

/// What kind of metric it is, in OpenTelemetry's terms.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MetricKind {
    /// A counter of whole things, such as entries.
    Count,
    /// A counter whose value may have a fraction, such as seconds.
    Sum,
    /// A value that can go down, such as a temperature.
    Gauge,
    /// A value that can go down, and that it makes sense to add up over series, such as the calls
    /// in flight.
    UpDownCounter,
    Histogram,
}

/// The value of one series of a metric.
pub(crate) enum Point<'a> {
    Count(u64),
    Sum(f64),
    /// The value of a gauge or an up-down counter.
    Level(f64),
    Histogram(&'a Distribution),
}

pub(super) fn to_attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Attributes {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// How OpenTelemetry spells a unit.
pub(super) fn unit_code(unit: Unit) -> &'static str {
    match unit {
        Unit::Bytes => "By",
        Unit::Count => "1",
        Unit::Seconds => "s",
    }
}

/// The name of a quantity's metric, without its `tracing_gpu.span.` prefix.
pub(super) fn quantity_name(field: &str) -> String {
    format!("quantity.{field}")
}
