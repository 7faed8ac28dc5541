//! The instruments of the devices' idle time, and of the host's time in the driver.
//!
//! A snapshot has a row for each device and span, and for each function and span. A series for each
//! of those could be tens of times as many as there are spans. So each list is summed in two ways, and
//! no instrument has more than a few points for a span.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::clashes::Renamed;
use super::highest::highest;
use super::kernels::{counter, device_attribute};
use super::{Attributes, DRIVER_WORK, Instrument, owned, span_attributes};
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

/// The same for idle times, which a snapshot may revise downwards.
fn summed_idle_times(
    snapshot: &Snapshot,
    times: impl Iterator<Item = (Attributes, u64)>,
) -> Vec<(Attributes, u64)> {
    let mut sums = summed(times);
    for (attributes, ns) in &mut sums {
        *ns = highest(snapshot, ("idle", &attributes), *ns);
    }
    sums
}

fn idle_by_cause(snapshot: &Snapshot) -> Vec<(Attributes, u64)> {
    let attributes = |queue: Option<&str>, device: u32, cause: IdleCause| {
        let named = CAUSES.iter().filter(|(known, _)| *known == cause);
        [device_attribute(queue, device), owned(named.map(|(_, name)| ("idle.cause", *name)))]
            .concat()
    };
    // A counter that first appeared above zero would hide its first rise from `rate`.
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

fn idle_by_span(snapshot: &Snapshot, keys: &Renamed) -> Vec<(Attributes, u64)> {
    let rows = snapshot.gpu_idle.iter();
    summed_idle_times(
        snapshot,
        rows.filter_map(|row| Some((span_attributes(row.span.as_ref()?, keys), row.total_ns))),
    )
}

fn by_function(snapshot: &Snapshot, amount: fn(&DriverCalls) -> u64) -> Vec<(Attributes, u64)> {
    let rows = snapshot.driver_calls.iter();
    summed(rows.map(|row| (owned([("driver.function", row.name())]), amount(row))))
}

fn driver_time_by_span(snapshot: &Snapshot, keys: &Renamed) -> Vec<(Attributes, u64)> {
    summed(snapshot.driver_calls.iter().filter_map(|row| {
        let work = match row.work() {
            Some(DriverWork::Synchronizing) => "synchronize",
            Some(DriverWork::Copying) => "copy",
            Some(DriverWork::Memory) => "memory",
            Some(DriverWork::LoadingModules) => "module",
            None => "other",
        };
        let span = span_attributes(row.span.as_ref()?, keys);
        Some(([span, owned([(DRIVER_WORK, work)])].concat(), row.total_ns))
    }))
}

pub(super) fn instruments(keys: &Arc<Renamed>) -> [Instrument; 5] {
    let (amount, idle_keys, driver_keys) =
        (|&amount: &u64| Some(amount), keys.clone(), keys.clone());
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
