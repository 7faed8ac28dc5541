//! The table of the GPUs' sampled readings, such as memory and power, and the warnings about them.

use super::human::{amount, celsius, count, joules, percent, watts};
use super::names::shortened;
use super::table::{Cell, Table};
use crate::base::text::cut;
use crate::snapshot::{DeviceTotals, Readings, Snapshot, Unit};

/// The warning for a GPU that does not report its own memory, for which the memory of its MIG
/// instances is shown instead.
pub(crate) const ONLY_MIG_MEMORY: &str =
    "the memory is only that of the MIG instances that the process can see";

/// A device's name in the report: its CUDA number, its model and its UUID. A UUID that begins with
/// `GPU-` is cut to its first group of digits, which is enough to tell a fleet's cards apart.
fn title(device: &DeviceTotals) -> String {
    let ordinal = device.cuda_device.map(|ordinal| format!("cuda:{ordinal}"));
    let uuid_bytes = if device.uuid.starts_with("GPU-") { 12 } else { 48 };
    let id = Some(shortened(cut(&device.uuid, uuid_bytes)));
    let parts: Vec<String> =
        [ordinal, device.name.as_deref().map(shortened), id].into_iter().flatten().collect();
    parts.join(" ")
}

pub(super) fn table(snapshot: &Snapshot, full: bool) -> Table {
    let headings =
        ["device (mean / peak)", "samples", "busy", "memory", "of", "power", "temp", "energy"];
    let mean_and_peak = |readings: Readings, show: fn(f64) -> String| {
        let shown: Vec<String> =
            readings.mean().into_iter().chain(readings.peak()).map(show).collect();
        Cell { value: readings.mean(), ..shown.join(" / ").into() }
    };
    let bytes = |bytes: f64| amount(bytes.round(), Unit::Bytes);
    Table::of(headings, &snapshot.devices, full, |device| {
        [
            title(device).into(),
            Cell::count(device.samples),
            mean_and_peak(device.utilization, percent),
            mean_and_peak(device.memory_used_bytes, bytes),
            device.memory_total_bytes.map(Cell::bytes).unwrap_or_default(),
            mean_and_peak(device.power_watts, watts),
            mean_and_peak(device.temperature_celsius, celsius),
            device.energy_joules().map(|sum| Cell::number(joules(sum), sum)).unwrap_or_default(),
        ]
    })
}

/// A warning that names the readings that were missing from every sample. A GPU that is split with
/// MIG never reports its utilization, so there is no warning if only that is missing.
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

pub(super) fn warnings(device: &DeviceTotals) -> Vec<String> {
    let (title, mut warnings) = (title(device), Vec::new());
    if device.throttled_samples > 0 {
        let reasons: Vec<String> = device.throttle_reasons.keys().map(|r| shortened(r)).collect();
        let [some, all] = [device.throttled_samples, device.samples].map(count);
        warnings.push(format!(
            "{title} was throttled in {some} of {all} samples: {}",
            reasons.join(", ")
        ));
    }
    if let Some(errors) = device.ecc_uncorrected
        && errors > 0
    {
        warnings.push(format!("{title} had uncorrected ECC errors: {}", count(errors)));
    }
    warnings.extend(missing_readings(device));
    if device.memory_is_of_mig_instances {
        warnings.push(format!("{title}: {ONLY_MIG_MEMORY}"));
    }
    warnings
}
