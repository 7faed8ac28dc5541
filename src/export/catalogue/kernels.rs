//! The instruments of kernels by name, and of the devices that ran them.
//!
//! A program can have thousands of kernels, so only some get series. The largest at each export would
//! come and go, and a series for "the rest" would fall whenever a kernel left it. So a name that has
//! once been chosen stays, and in place of the rest there are totals of all the work.

use std::collections::BTreeMap;

use super::buckets::Buckets;
use super::{Attributes, Instrument, Kind, Point, owned};
use crate::base::sync::lock;
use crate::render::kernels::names;
use crate::snapshot::{Figures, KernelDevice, KernelKind, KernelTotals, OVERFLOW_NAME, Snapshot};

const MAX_NAMES: usize = 100;
const MAX_NAME_BYTES: usize = 120;
/// A kernel is chosen once it has one part in this many of all kernel time. So the many small kernels
/// of a warm-up leave room for those that come later.
const LEAST_PART: u64 = 200;

type Sums = Vec<(Attributes, KernelTotals)>;

fn kind_attribute(kind: KernelKind) -> (&'static str, &'static str) {
    let name = match kind {
        KernelKind::Kernel => "kernel",
        KernelKind::Copy => "copy",
        KernelKind::Set => "set",
    };
    ("kernel.kind", name)
}

fn sum_by<'a, K: Ord>(
    snapshot: &'a Snapshot,
    key: impl Fn(&'a KernelTotals) -> K,
) -> BTreeMap<K, KernelTotals> {
    let mut sums: BTreeMap<K, KernelTotals> = BTreeMap::new();
    snapshot.kernels.iter().for_each(|row| sums.entry(key(row)).or_default().add(row));
    sums
}

fn by_kind(snapshot: &Snapshot) -> Sums {
    let sums = sum_by(snapshot, |row| row.kind).into_iter();
    sums.map(|(kind, sums)| (owned([kind_attribute(kind)]), sums)).collect()
}

/// The chosen names, each summed over its spans. It first chooses any that have become large enough.
fn by_name(snapshot: &Snapshot) -> Sums {
    let mut sums = Vec::from_iter(sum_by(snapshot, |row| (row.kind, row.name())));
    let kernels = sums.iter().filter(|((kind, _), _)| *kind == KernelKind::Kernel);
    let all_ns = kernels.fold(0, |ns, (_, sums)| sums.total_ns.saturating_add(ns));
    sums.retain(|((_, name), _)| *name != OVERFLOW_NAME);
    // There are only a dozen kinds of copy and set, and they come first.
    sums.sort_by_key(|((kind, _), sums)| (*kind == KernelKind::Kernel, !sums.total_ns));

    let shared = snapshot.exported.kernels.clone().unwrap_or_default();
    let mut chosen = lock(&shared);
    let named = sums.into_iter().filter_map(|((kind, name), sums)| {
        let is_large = kind != KernelKind::Kernel || sums.total_ns >= all_ns.div_ceil(LEAST_PART);
        if is_large && chosen.len() < MAX_NAMES && !chosen.contains_key(name) {
            let short = names::alone(name, MAX_NAME_BYTES);
            // Two names with one hash must not become one series.
            if !chosen.values().any(|other| *other == short) {
                chosen.insert(name.to_owned(), short);
            }
        }
        Some((owned([("kernel.name", chosen.get(name)?.as_str()), kind_attribute(kind)]), sums))
    });
    named.collect()
}

/// In a merged snapshot, the processes' devices of one number or name are summed, as memory pools are.
pub(super) fn device_attribute(queue: Option<&str>, number: u32) -> Attributes {
    owned([("gpu.device", queue.unwrap_or(&number.to_string()))])
}

fn by_device(snapshot: &Snapshot) -> Vec<(Attributes, KernelDevice)> {
    let mut sums: BTreeMap<Attributes, KernelDevice> = BTreeMap::new();
    for row in &snapshot.kernel_devices {
        sums.entry(device_attribute(row.queue.as_deref(), row.device)).or_default().add(row);
    }
    sums.into_iter().collect()
}

/// A counter with a point for each of `rows`. If its unit is `s`, `read` gives nanoseconds.
pub(super) fn counter<R: 'static>(
    (name, unit, description): (&str, &'static str, &str),
    rows: impl Fn(&Snapshot) -> Vec<(Attributes, R)> + Send + Sync + 'static,
    read: fn(&R) -> Option<u64>,
) -> Instrument {
    let kind = if unit == "s" { Kind::Sum } else { Kind::Count };
    let point = move |amount: u64| match kind {
        Kind::Sum => Point::Sum(amount as f64 / 1e9),
        _ => Point::Count(amount),
    };
    Instrument {
        buckets: Buckets::default(),
        slow_calls: None,
        name: format!("tracing_gpu.{name}"),
        kind,
        unit,
        description: description.to_owned(),
        points: Box::new(move |snapshot| {
            let rows = rows(snapshot).into_iter();
            rows.filter_map(|(attributes, row)| Some((attributes, point(read(&row)?)))).collect()
        }),
    }
}

pub(super) fn instruments() -> [Instrument; 8] {
    let time = |sums: &KernelTotals| Some(sums.total_ns);
    let runs = |sums: &KernelTotals| Some(sums.count);
    let size = |sums: &KernelTotals| sums.bytes;
    [
        counter(
            ("kernel.time", "s", "Run time of a large kernel, or a kind of copy"),
            by_name,
            time,
        ),
        counter(("kernel.runs", "{run}", "Times that it ran"), by_name, runs),
        counter(("kernel.size", "By", "Bytes that it copied or set"), by_name, size),
        counter(("kernel.all.time", "s", "Run time of all kernels, copies or sets"), by_kind, time),
        counter(("kernel.all.runs", "{run}", "Times that any of them ran"), by_kind, runs),
        counter(("kernel.all.size", "By", "Bytes of all copies or sets"), by_kind, size),
        counter(
            ("device.busy_time", "s", "Time in which a device ran any work of this process"),
            by_device,
            |device| Some(device.busy_ns),
        ),
        counter(
            ("device.observed_time", "s", "Time for which a device's work was being timed"),
            by_device,
            |device| Some(device.observed_ns),
        ),
    ]
}
