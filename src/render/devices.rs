//! The table of sampled devices, and the warnings about them.

use super::human::{amount, celsius, count, joules, percent, watts};
use super::names::shortened;
use super::table::{Cell, Table};
use crate::base::text::cut;
use crate::snapshot::{DeviceTotals, Readings, Snapshot, Unit};

/// The warning for a GPU that does not tell its own memory, so that its instances' is shown.
pub(crate) const ONLY_MIG_MEMORY: &str =
    "the memory is only that of the MIG instances that the process can see";

/// The first part of a UUID tells a fleet's cards apart.
fn title(device: &DeviceTotals) -> String {
    let ordinal = device.cuda_device.map(|ordinal| format!("cuda:{ordinal}"));
    let id =
        Some(shortened(cut(&device.uuid, if device.uuid.starts_with("GPU-") { 12 } else { 48 })));
    let parts: Vec<String> =
        [ordinal, device.name.as_deref().map(shortened), id].into_iter().flatten().collect();
    parts.join(" ")
}

pub(super) fn table(snapshot: &Snapshot, full: bool) -> Table {
    let headings =
        ["device (mean / peak)", "samples", "busy", "memory", "of", "power", "temp", "energy"];
    let both = |readings: Readings, show: fn(f64) -> String| {
        let shown: Vec<String> =
            readings.mean().into_iter().chain(readings.peak()).map(show).collect();
        Cell { value: readings.mean(), ..shown.join(" / ").into() }
    };
    let bytes = |bytes: f64| amount(bytes.round(), Unit::Bytes);
    Table::of(headings, &snapshot.devices, full, |device| {
        [
            title(device).into(),
            Cell::count(device.samples),
            both(device.utilization, percent),
            both(device.memory_used_bytes, bytes),
            device.memory_total_bytes.map(Cell::bytes).unwrap_or_default(),
            both(device.power_watts, watts),
            both(device.temperature_celsius, celsius),
            device.energy_joules().map(|sum| Cell::number(joules(sum), sum)).unwrap_or_default(),
        ]
    })
}

/// A warning that names the readings which no sample had. No GPU under MIG gives its utilization,
/// so the lack of that alone is not worth one.
fn missing_readings(device: &DeviceTotals) -> Option<String> {
    let missing: Vec<&str> = [
        ("utilization", device.utilization),
        ("memory", device.memory_used_bytes),
        ("power", device.power_watts),
        ("temperature", device.temperature_celsius),
    ]
    .into_iter()
    .filter_map(|(name, readings)| (readings.count == 0).then_some(name))
    .collect();
    let is_usual = missing == ["utilization"] && !device.memory_is_of_mig_instances;
    (!missing.is_empty() && !is_usual)
        .then(|| format!("{} gave no reading of: {}", title(device), missing.join(", ")))
}

pub(super) fn warnings(device: &DeviceTotals) -> impl Iterator<Item = String> {
    let throttled = (device.throttled_samples > 0).then(|| {
        let reasons: Vec<String> = device.throttle_reasons.keys().map(|r| shortened(r)).collect();
        let [some, all] = [device.throttled_samples, device.samples].map(count);
        format!(
            "{} was throttled in {some} of {all} samples: {}",
            title(device),
            reasons.join(", ")
        )
    });
    let errors = device.ecc_uncorrected.filter(|&errors| errors > 0);
    let errors =
        errors.map(|n| format!("{} had uncorrected ECC errors: {}", title(device), count(n)));
    let memory =
        device.memory_is_of_mig_instances.then(|| format!("{}: {ONLY_MIG_MEMORY}", title(device)));
    [throttled, errors, missing_readings(device), memory].into_iter().flatten()
}
