//! The metrics of kernels by name, and of the devices that ran them.
//!
//! A program can have thousands of kernels, so only some get series of their own. If each export
//! chose the largest afresh, series would come and go. So a name that has once been chosen stays.
//! There is no series for "all the other kernels", because it would fall whenever a kernel was
//! chosen. There are totals of all the work instead.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::metric::{ExportedMetric, counter};
use super::point::{Attributes, to_attributes};
use crate::base::sync::lock;
use crate::render::kernels::names;
use crate::snapshot::{Figures, KernelDevice, KernelKind, KernelTotals, OVERFLOW_NAME, Snapshot};

/// The most names that get series of their own.
const MAX_NAMES: usize = 100;
const MAX_NAME_BYTES: usize = 120;
/// A kernel is chosen once its time is at least all kernel time divided by this, which is 0.5%. So
/// the many small kernels of a warm-up do not use up the names that later kernels need.
const LEAST_SHARE_DIVISOR: u64 = 200;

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
    for row in &snapshot.kernels {
        sums.entry(key(row)).or_default().add(row);
    }
    sums
}

fn by_kind(snapshot: &Snapshot) -> Sums {
    let sums = sum_by(snapshot, |row| row.kind).into_iter();
    sums.map(|(kind, sums)| (to_attributes([kind_attribute(kind)]), sums)).collect()
}

/// Returns the totals of each chosen name, summed over all spans. It first chooses any more names
/// that have become large enough.
fn by_name(snapshot: &Snapshot) -> Sums {
    let mut sums = Vec::from_iter(sum_by(snapshot, |row| (row.kind, row.name())));
    let kernels = sums.iter().filter(|((kind, _), _)| *kind == KernelKind::Kernel);
    let all_ns = kernels.fold(0, |ns, (_, sums)| sums.total_ns.saturating_add(ns));
    sums.retain(|((_, name), _)| *name != OVERFLOW_NAME);
    // Copies and sets get their names first, since there are only a dozen kinds of them. Then come
    // the kernels, from the one with the most time.
    sums.sort_by_key(|((kind, _), sums)| (*kind == KernelKind::Kernel, Reverse(sums.total_ns)));

    let shared = snapshot.exported.kernels.clone().unwrap_or_default();
    let mut chosen = lock(&shared);
    let mut named = Vec::new();
    for ((kind, name), sums) in sums {
        let is_large =
            kind != KernelKind::Kernel || sums.total_ns >= all_ns.div_ceil(LEAST_SHARE_DIVISOR);
        if is_large && chosen.len() < MAX_NAMES && !chosen.contains_key(name) {
            let short = names::stable_short_name(name, MAX_NAME_BYTES);
            // A shortened name ends in a hash. If two kernels get the same one, they must not
            // become one series, so the second is not chosen.
            if !chosen.values().any(|other| *other == short) {
                chosen.insert(name.to_owned(), short);
            }
        }
        if let Some(short) = chosen.get(name) {
            named.push((
                to_attributes([("kernel.name", short.as_str()), kind_attribute(kind)]),
                sums,
            ));
        }
    }
    named
}

/// The attribute that names a device: the name of the program's own queue, or else CUDA's number.
/// It does not name the process. So in a merged snapshot, the devices that have the same number or
/// name are summed, as memory pools are.
pub(super) fn device_attribute(queue: Option<&str>, number: u32) -> Attributes {
    to_attributes([("gpu.device", queue.unwrap_or(&number.to_string()))])
}

fn by_device(snapshot: &Snapshot) -> Vec<(Attributes, KernelDevice)> {
    let mut sums: BTreeMap<Attributes, KernelDevice> = BTreeMap::new();
    for row in &snapshot.kernel_devices {
        sums.entry(device_attribute(row.queue.as_deref(), row.device)).or_default().add(row);
    }
    sums.into_iter().collect()
}

pub(super) fn metrics() -> [ExportedMetric; 8] {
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
