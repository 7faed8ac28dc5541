//! Adds up the instruments and the devices of several processes.

use std::collections::{BTreeMap, BTreeSet};

use super::terms::{Terms, either};
use crate::base::text::excerpt;
use crate::snapshot::{
    DeviceTotals, Figures, MemoryKind, MemoryPool, MemoryTotals, MetricTotals, OVERFLOW_NAME,
    Readings, ResourceTotals, Snapshot, StatTotals, Throughput, TimerTotals, Unit,
};

#[derive(Default)]
pub(super) struct Instruments {
    metrics: BTreeMap<String, MetricTotals>,
    timers: BTreeMap<String, TimerTotals>,
    /// Only an overflow row's key has its unit, since there is one such row for each.
    stats: BTreeMap<(String, Option<Unit>), (StatTotals, Terms)>,
    throughputs: BTreeSet<Throughput>,
    resources: BTreeMap<[String; 3], Resource>,
    memory: BTreeMap<MemoryKind, MemoryTotals>,
    pools: BTreeMap<i32, MemoryPool>,
    devices: BTreeMap<String, DeviceTotals>,
}

#[derive(Default)]
struct Resource {
    /// Wide enough that no order of adding overflows.
    value: i128,
    peak: Option<i64>,
    seconds: Terms,
}

/// Of 0 and -0, `f64::min` may give either.
fn lower(a: f64, b: f64) -> f64 {
    std::cmp::min_by(a, b, f64::total_cmp)
}

fn higher(a: f64, b: f64) -> f64 {
    std::cmp::max_by(a, b, f64::total_cmp)
}

/// Adds `row` to the one that has its key, or makes it the first.
fn fold<K: Ord, R: Clone>(rows: &mut BTreeMap<K, R>, key: K, row: &R, add: impl FnOnce(&mut R)) {
    rows.entry(key).and_modify(add).or_insert_with(|| row.clone());
}

impl Instruments {
    pub(super) fn add(&mut self, snapshot: &Snapshot) -> Result<(), String> {
        for row in &snapshot.metrics {
            fold(&mut self.metrics, row.name.clone(), row, |sum| sum.add(row));
        }
        for row in &snapshot.timers {
            fold(&mut self.timers, row.name.clone(), row, |sum| sum.add(row));
        }
        snapshot.stats.iter().try_for_each(|row| self.add_stat(row))?;
        self.throughputs.extend(snapshot.throughputs.iter().cloned());
        for row in &snapshot.resources {
            let key = [&row.scope, &row.state, &row.resource].map(String::clone);
            let sum = self.resources.entry(key).or_default();
            sum.value += i128::from(row.value);
            sum.peak = sum.peak.max(Some(row.peak));
            sum.seconds.push(row.resource_seconds);
        }
        for row in &snapshot.memory {
            fold(&mut self.memory, row.kind, row, |sum| {
                sum.current_bytes.add(&row.current_bytes);
                sum.used.add(&row.used);
            });
        }
        for row in &snapshot.memory_pools {
            fold(&mut self.pools, row.device, row, |sum| {
                sum.used_bytes.add(&row.used_bytes);
                sum.reserved_bytes.add(&row.reserved_bytes);
                sum.peak_used_bytes = sum.peak_used_bytes.max(row.peak_used_bytes);
                sum.peak_reserved_bytes = sum.peak_reserved_bytes.max(row.peak_reserved_bytes);
            });
        }
        for row in &snapshot.devices {
            fold(&mut self.devices, row.uuid.clone(), row, |known| see_again(known, row));
        }
        Ok(())
    }

    fn add_stat(&mut self, row: &StatTotals) -> Result<(), String> {
        let key = (row.name.clone(), (row.name == OVERFLOW_NAME).then_some(row.unit));
        let new = || (StatTotals { count: 0, ..row.clone() }, Terms::default());
        let (sum, terms) = self.stats.entry(key).or_insert_with(new);
        if sum.unit != row.unit {
            let (name, here, known) = (excerpt(&row.name), row.unit, sum.unit);
            return Err(format!(
                "the statistic {name} is in {here:?} here, and in {known:?} elsewhere"
            ));
        }
        // An interval may not know its bounds, and then nor does the sum.
        let bound = |a: Option<f64>, b: Option<f64>, pick: fn(f64, f64) -> f64| match (
            sum.count, row.count,
        ) {
            (0, _) => b,
            (_, 0) => a,
            _ => a.zip(b).map(|(a, b)| pick(a, b)),
        };
        (sum.min, sum.max) = (bound(sum.min, row.min, lower), bound(sum.max, row.max, higher));
        sum.count.add(&row.count);
        terms.push(row.sum);
        Ok(())
    }

    pub(super) fn finish(self, merged: &mut Snapshot) {
        let stat = |(row, terms): (StatTotals, Terms)| StatTotals { sum: terms.sum(), ..row };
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
        // An ordinal means something only inside one process.
        let is_one_process = merged.processes.len() == 1;
        merged
            .devices
            .iter_mut()
            .for_each(|device| _ = device.cuda_device.take_if(|_| !is_one_process));
    }
}

/// The processes of a job watch a device at the same time, so each figure is that of the one that
/// saw the most.
fn see_again(known: &mut DeviceTotals, other: &DeviceTotals) {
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
        *known = Readings { peak: either(known.peak, other.peak, higher), ..most };
    }
}
