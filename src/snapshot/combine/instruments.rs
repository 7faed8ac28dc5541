//! Adds up the instruments and the devices of several processes.

use std::collections::{BTreeMap, BTreeSet};

use super::combine_options;
use super::float_sum::FloatSum;
use crate::base::text::excerpt;
use crate::snapshot::{
    DeviceTotals, Figures, MemoryKind, MemoryPool, MemoryTotals, MetricTotals, OVERFLOW_NAME,
    Readings, ResourceTotals, Snapshot, StatTotals, Throughput, TimerTotals, Unit,
};

/// The running sums of a merge, for everything but the spans.
#[derive(Default)]
pub(super) struct Instruments {
    metrics: BTreeMap<String, MetricTotals>,
    timers: BTreeMap<String, TimerTotals>,
    /// The key is the name. For an overflow row it also has the unit, since each unit has such a
    /// row.
    stats: BTreeMap<(String, Option<Unit>), (StatTotals, FloatSum)>,
    throughputs: BTreeSet<Throughput>,
    resources: BTreeMap<[String; 3], Resource>,
    memory: BTreeMap<MemoryKind, MemoryTotals>,
    pools: BTreeMap<i32, MemoryPool>,
    devices: BTreeMap<String, DeviceTotals>,
}

/// The running sums of one row of a ledger.
#[derive(Default)]
struct Resource {
    /// It is wide enough never to overflow. A saturating sum would depend on the order of the
    /// snapshots.
    value: i128,
    peak: Option<i64>,
    seconds: FloatSum,
}

/// The lower of two floats. `f64::min` may return either of 0 and -0, which would make a merge
/// depend on the order of the snapshots.
fn lower(a: f64, b: f64) -> f64 {
    std::cmp::min_by(a, b, f64::total_cmp)
}

fn higher(a: f64, b: f64) -> f64 {
    std::cmp::max_by(a, b, f64::total_cmp)
}

/// Calls `add` on the row of `rows` that has this key. If there is none yet, it inserts a copy of
/// `row`.
fn add_row<K: Ord, R: Clone>(rows: &mut BTreeMap<K, R>, key: K, row: &R, add: impl FnOnce(&mut R)) {
    rows.entry(key).and_modify(add).or_insert_with(|| row.clone());
}

impl Instruments {
    pub(super) fn add(&mut self, snapshot: &Snapshot) -> Result<(), String> {
        for row in &snapshot.metrics {
            add_row(&mut self.metrics, row.name.clone(), row, |sum| sum.add(row));
        }
        for row in &snapshot.timers {
            add_row(&mut self.timers, row.name.clone(), row, |sum| sum.add(row));
        }
        for row in &snapshot.stats {
            self.add_stat(row)?;
        }
        self.throughputs.extend(snapshot.throughputs.iter().cloned());
        for row in &snapshot.resources {
            let key = [&row.scope, &row.state, &row.resource].map(String::clone);
            let sum = self.resources.entry(key).or_default();
            sum.value += i128::from(row.value);
            sum.peak = sum.peak.max(Some(row.peak));
            sum.seconds.push(row.resource_seconds);
        }
        for row in &snapshot.memory {
            add_row(&mut self.memory, row.kind, row, |sum| {
                sum.current_bytes.add(&row.current_bytes);
                sum.used.add(&row.used);
            });
        }
        for row in &snapshot.memory_pools {
            add_row(&mut self.pools, row.device, row, |sum| {
                sum.used_bytes.add(&row.used_bytes);
                sum.reserved_bytes.add(&row.reserved_bytes);
                sum.peak_used_bytes = sum.peak_used_bytes.max(row.peak_used_bytes);
                sum.peak_reserved_bytes = sum.peak_reserved_bytes.max(row.peak_reserved_bytes);
            });
        }
        for row in &snapshot.devices {
            add_row(&mut self.devices, row.uuid.clone(), row, |known| merge_device(known, row));
        }
        Ok(())
    }

    fn add_stat(&mut self, row: &StatTotals) -> Result<(), String> {
        let key = (row.name.clone(), (row.name == OVERFLOW_NAME).then_some(row.unit));
        let new = || (StatTotals { count: 0, ..row.clone() }, FloatSum::default());
        let (sum, terms) = self.stats.entry(key).or_insert_with(new);
        if sum.unit != row.unit {
            let (name, here, known) = (excerpt(&row.name), row.unit, sum.unit);
            return Err(format!(
                "the statistic {name} is in {here:?} here, and in {known:?} elsewhere"
            ));
        }
        if sum.count == 0 {
            sum.min = row.min;
            sum.max = row.max;
        } else if row.count > 0 {
            // A snapshot from `since` may not know a bound, and then the merge does not know it
            // either.
            sum.min = sum.min.zip(row.min).map(|(a, b)| lower(a, b));
            sum.max = sum.max.zip(row.max).map(|(a, b)| higher(a, b));
        }
        sum.count.add(&row.count);
        terms.push(row.sum);
        Ok(())
    }

    /// Moves the sums into `merged`, which must already have its processes.
    pub(super) fn finish(self, merged: &mut Snapshot) {
        let stat = |(row, terms): (StatTotals, FloatSum)| StatTotals { sum: terms.sum(), ..row };
        let resource = |([scope, state, resource], sum): ([String; 3], Resource)| ResourceTotals {
            scope,
            state,
            resource,
            value: sum.value.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
            peak: sum.peak.unwrap_or(0),
            resource_seconds: sum.seconds.sum(),
        };
        merged.metrics = self.metrics.into_values().collect();
        merged.timers = self.timers.into_values().collect();
        merged.stats = self.stats.into_values().map(stat).collect();
        merged.throughputs = self.throughputs.into_iter().collect();
        merged.resources = self.resources.into_iter().map(resource).collect();
        merged.memory = self.memory.into_values().collect();
        merged.memory_pools = self.pools.into_values().collect();
        merged.devices = self.devices.into_values().collect();
        // A CUDA ordinal means something only inside one process.
        if merged.processes.len() != 1 {
            for device in &mut merged.devices {
                device.cuda_device = None;
            }
        }
    }
}

/// Merges two processes' samples of the same device.
///
/// The processes of a job sample a device over the same time, so adding their figures would count
/// that time twice. Instead each figure is taken from the process that saw the most.
fn merge_device(known: &mut DeviceTotals, other: &DeviceTotals) {
    fn raise<T: Ord + Clone>(known: &mut T, other: &T) {
        if *other > *known {
            known.clone_from(other);
        }
    }
    raise(&mut known.name, &other.name);
    raise(&mut known.pci_bus_id, &other.pci_bus_id);
    raise(&mut known.samples, &other.samples);
    raise(&mut known.memory_total_bytes, &other.memory_total_bytes);
    known.memory_is_of_mig_instances |= other.memory_is_of_mig_instances;
    raise(&mut known.energy_mj, &other.energy_mj);
    raise(&mut known.ecc_corrected, &other.ecc_corrected);
    raise(&mut known.ecc_uncorrected, &other.ecc_uncorrected);
    raise(&mut known.throttled_samples, &other.throttled_samples);
    for (reason, samples) in &other.throttle_reasons {
        raise(known.throttle_reasons.entry(reason.clone()).or_default(), samples);
    }
    for (known, other) in known.readings_mut().into_iter().zip(other.readings()) {
        let order = |readings: &Readings| (readings.count, readings.sum, readings.latest);
        let most = if order(&other) > order(known) { other } else { *known };
        *known = Readings { peak: combine_options(known.peak, other.peak, higher), ..most };
    }
}
