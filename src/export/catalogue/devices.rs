//! The metrics of the sampled GPUs. Their names are those of OpenTelemetry's semantic conventions
//! for hardware.

use std::sync::Arc;

use super::metric::{ExportedMetric, MetricGroup, with_attributes};
use super::point::{Attributes, MetricKind, Point, to_attributes};
use crate::snapshot::{DeviceTotals, Snapshot};

pub(super) fn add(all: &mut Vec<ExportedMetric>) {
    fn attributes(device: &DeviceTotals) -> Attributes {
        let model = device.name.as_deref().map(|name| ("hw.model", name));
        let mut all =
            to_attributes([("hw.id", &*device.uuid), ("hw.type", "gpu")].into_iter().chain(model));
        all.extend(to_attributes([("hw.vendor", "NVIDIA")]));
        all
    }
    /// Lists the corrected and the uncorrected ECC errors of each device, where they are known.
    fn errors(snapshot: &Snapshot) -> Vec<(Attributes, &u64)> {
        let counts = snapshot.devices().iter().flat_map(|device| {
            [("corrected", &device.ecc_corrected), ("uncorrected", &device.ecc_uncorrected)].map(
                |(kind, count)| {
                    ([attributes(device), to_attributes([("error.type", kind)])], count)
                },
            )
        });
        counts.filter_map(|(parts, count)| Some((parts.concat(), count.as_ref()?))).collect()
    }
    MetricGroup::<DeviceTotals> {
        all,
        prefix: "hw",
        rows: Arc::new(|s| with_attributes(s.devices(), attributes)),
    }
    .gauge("gpu.utilization", "1", "Part of the time that a kernel ran", |d| d.utilization.latest())
    .add("gpu.memory.usage", (MetricKind::UpDownCounter, "By"), "Memory allocated", |d| {
        d.memory_used_bytes.latest().map(Point::Level)
    })
    .add("gpu.memory.limit", (MetricKind::UpDownCounter, "By"), "Size of the memory", |d| {
        Some(Point::Level(d.memory_total_bytes? as f64))
    })
    .gauge("gpu.memory.utilization", "1", "Part of the memory that is allocated", |d| {
        Some(d.memory_used_bytes.latest()? / d.memory_total_bytes.filter(|&n| n > 0)? as f64)
    })
    .gauge("power", "W", "Power draw", |d| d.power_watts.latest())
    .gauge("temperature", "Cel", "Temperature of the die", |d| d.temperature_celsius.latest())
    .add("energy", (MetricKind::Sum, "J"), "Energy used", |d| d.energy_joules().map(Point::Sum));
    MetricGroup { all, prefix: "hw", rows: Arc::new(errors) }.add(
        "errors",
        (MetricKind::Count, "{error}"),
        "ECC errors",
        |&count| Some(Point::Count(count)),
    );
}
