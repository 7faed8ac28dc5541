//! The metrics of the time for which devices were idle, and of the host's time in the CUDA driver.
//!
//! A snapshot has a row of idle time for each pair of a device and a span, and a row of driver time
//! for each pair of a function and a span. Exporting every pair could make tens of series for each
//! span. So each list is exported as two sums: one by device or function, and one by span. No
//! metric then has more than a few points for a span.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::clashes::{ExportedNames, span_attributes};
use super::highest::raise_to_highest;
use super::kernels::device_attribute;
use super::metric::{ExportedMetric, counter};
use super::point::{Attributes, DRIVER_WORK, to_attributes};
use crate::snapshot::{DriverCalls, DriverWork, Figures, IdleCause, Snapshot};

const CAUSES: [(IdleCause, &str); 3] =
    [(IdleCause::Host, "host"), (IdleCause::Launched, "launched"), (IdleCause::Unknown, "unknown")];

/// Sums the amounts that have the same attributes.
fn summed(amounts: impl Iterator<Item = (Attributes, u64)>) -> Vec<(Attributes, u64)> {
    let mut sums: BTreeMap<Attributes, u64> = BTreeMap::new();
    for (attributes, amount) in amounts {
        sums.entry(attributes).or_default().add(&amount);
    }
    sums.into_iter().collect()
}

/// As [`summed`], for idle times. A later snapshot may revise an idle time downwards, so each sum
/// is raised to the highest value that has been exported for it.
fn summed_idle_times(
    snapshot: &Snapshot,
    times: impl Iterator<Item = (Attributes, u64)>,
) -> Vec<(Attributes, u64)> {
    let mut sums = summed(times);
    for (attributes, ns) in &mut sums {
        *ns = raise_to_highest(snapshot, ("idle", &attributes), *ns);
    }
    sums
}

fn idle_by_cause(snapshot: &Snapshot) -> Vec<(Attributes, u64)> {
    let attributes = |queue: Option<&str>, device: u32, cause: IdleCause| {
        let named = CAUSES.iter().filter(|(known, _)| *known == cause);
        [
            device_attribute(queue, device),
            to_attributes(named.map(|(_, name)| ("idle.cause", *name))),
        ]
        .concat()
    };
    // Each device that was searched for idle time gets a point for every cause, even at zero. If a
    // counter first appeared above zero, Prometheus's `rate` would miss its first rise.
    let searched = snapshot.kernel_devices.iter().filter(|row| row.searched_ns.is_some());
    let zeros = searched.flat_map(|row| {
        CAUSES.map(|(cause, _)| (attributes(row.queue.as_deref(), row.device, cause), 0))
    });
    let rows = snapshot.gpu_idle.iter();
    summed_idle_times(
        snapshot,
        zeros.chain(rows.map(|row| (attributes(row.queue(), row.device, row.cause), row.total_ns))),
    )
}

fn idle_by_span(snapshot: &Snapshot, label_names: &ExportedNames) -> Vec<(Attributes, u64)> {
    let rows = snapshot.gpu_idle.iter();
    summed_idle_times(
        snapshot,
        rows.filter_map(|row| {
            Some((span_attributes(row.span.as_ref()?, label_names), row.total_ns))
        }),
    )
}

fn by_function(snapshot: &Snapshot, amount: fn(&DriverCalls) -> u64) -> Vec<(Attributes, u64)> {
    let rows = snapshot.driver_calls.iter();
    summed(rows.map(|row| (to_attributes([("driver.function", row.name())]), amount(row))))
}

fn driver_time_by_span(snapshot: &Snapshot, label_names: &ExportedNames) -> Vec<(Attributes, u64)> {
    summed(snapshot.driver_calls.iter().filter_map(|row| {
        let work = match row.work() {
            Some(DriverWork::Synchronizing) => "synchronize",
            Some(DriverWork::Copying) => "copy",
            Some(DriverWork::Memory) => "memory",
            Some(DriverWork::LoadingModules) => "module",
            None => "other",
        };
        let span = span_attributes(row.span.as_ref()?, label_names);
        Some(([span, to_attributes([(DRIVER_WORK, work)])].concat(), row.total_ns))
    }))
}

pub(super) fn metrics(label_names: &Arc<ExportedNames>) -> [ExportedMetric; 5] {
    let (amount, idle_keys, driver_keys) =
        (|&amount: &u64| Some(amount), label_names.clone(), label_names.clone());
    [
        counter(
            ("device.idle_time", "s", "Time between a device's pieces of work, by its cause"),
            idle_by_cause,
            amount,
        ),
        counter(
            (
                "span.gpu_idle.time",
                "s",
                "Time in which a device waited for a thread that was in the span",
            ),
            move |snapshot| idle_by_span(snapshot, &idle_keys),
            amount,
        ),
        counter(
            ("driver.time", "s", "Time in a function of the driver that can block"),
            |snapshot| by_function(snapshot, |row| row.total_ns),
            amount,
        ),
        counter(
            ("driver.calls", "{call}", "Calls to a function of the driver that can block"),
            |snapshot| by_function(snapshot, |row| row.count),
            amount,
        ),
        counter(
            (
                "span.driver.time",
                "s",
                "Time in blocking calls to the driver, as the innermost span",
            ),
            move |snapshot| driver_time_by_span(snapshot, &driver_keys),
            amount,
        ),
    ]
}
