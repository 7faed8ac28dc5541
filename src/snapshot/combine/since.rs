//! One interval of a run: a snapshot less an earlier one.

use std::hash::Hash;

use foldhash::HashMap;

use crate::snapshot::{DeviceTotals, Error, Figures, Identity, Loss, ResourceTotals, Series};
use crate::snapshot::{
    DriverCalls, GpuIdle, KernelDevice, KernelTotals, Snapshot, StatTotals, TreeNode, slow,
};

impl Snapshot {
    /// What was recorded after `earlier`, a snapshot of the same processes: one epoch, say.
    ///
    /// Counts, sums and histograms are exact. An entry counts in full in the interval in which it
    /// exits. The result [is an interval](Self::is_interval), which cannot know everything: a
    /// minimum or a maximum is `None` unless it is a new record or the only value, and a peak is the
    /// highest since the start of the run.
    ///
    /// # Errors
    ///
    /// If `earlier` is of other processes or is the later one, or there was a `clear` in between.
    /// Also if `tracing-gpu report` has left some of its spans out.
    ///
    /// # Example: one epoch
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().init()?;
    /// let epoch = || (0..10).for_each(|_| tracing::info_span!("step").in_scope(|| {}));
    /// epoch();
    /// let earlier = profiler.snapshot();
    /// epoch();
    /// assert_eq!(profiler.snapshot().since(&earlier)?.spans()[0].entries(), 10);
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn since(&self, earlier: &Self) -> Result<Self, Error> {
        let problem = if self.processes != earlier.processes {
            "the snapshots are of different processes"
        } else if self.age() < earlier.age() {
            "the snapshot given as the earlier is the later"
        } else if self.clears != earlier.clears {
            "the totals were cleared between the snapshots"
        } else if self.start_unix_ns != earlier.start_unix_ns {
            "the snapshots are of intervals that begin at different times"
        } else if earlier.is_cut {
            "the earlier snapshot was cut by --top or --filter, so some spans cannot be subtracted"
        } else {
            let mut interval = self.clone();
            interval.subtract(earlier);
            return Ok(interval);
        };
        Err(super::error(format!("since: {problem}")))
    }

    fn subtract(&mut self, earlier: &Self) {
        // Every field is named, so that a new one does not compile until it is subtracted.
        #[rustfmt::skip]
        let Self {
            start_unix_ns, elapsed_ns, is_interval, spans, tree, metrics, timers, stats, resources,
            memory, devices, slow_calls, kernels, kernel_devices, gpu_idle, driver_calls, health,
            gpu_cost,
            // An interval has these as they are at its end.
            version: _, header: _, processes: _, enabled: _, clears: _, units: _, throughputs: _,
            memory_pools: _, exported: _, is_cut: _, open_calls: _, static_max_level: _,
        } = self;
        *is_interval = true;
        *gpu_cost = gpu_cost.and_then(|cost| cost.since(earlier.gpu_cost.unwrap_or_default()));
        start_unix_ns.add(&earlier.elapsed_ns);
        elapsed_ns.subtract(&earlier.elapsed_ns);
        rows(spans, &earlier.spans, |series| series.id.clone(), series);
        *tree = subtract_tree(std::mem::take(tree), &earlier.tree);
        rows(metrics, &earlier.metrics, |row| row.name.clone(), figures);
        rows(timers, &earlier.timers, |row| row.name.clone(), figures);
        rows(stats, &earlier.stats, |row| (row.name.clone(), row.unit), stat);
        let key = |row: &ResourceTotals| [&row.scope, &row.state, &row.resource].map(String::clone);
        rows(resources, &earlier.resources, key, |row, then| {
            row.resource_seconds.subtract(&then.resource_seconds);
            true
        });
        rows(
            memory,
            &earlier.memory,
            |row| row.kind,
            |row, then| {
                row.used.subtract(&then.used);
                true
            },
        );
        rows(devices, &earlier.devices, |device| device.uuid.clone(), device);
        rows(kernels, &earlier.kernels, KernelTotals::key, figures);
        rows(kernel_devices, &earlier.kernel_devices, KernelDevice::key, kernel_device);
        rows(gpu_idle, &earlier.gpu_idle, GpuIdle::key, figures);
        rows(driver_calls, &earlier.driver_calls, DriverCalls::key, figures);
        slow::subtract(slow_calls, &earlier.slow_calls);
        for loss in Loss::ALL {
            health.counter(loss).subtract(&earlier.health.get(loss));
        }
        health.export_error.take_if(|_| health.export_failed == 0);
        self.sort();
    }
}

/// Has `subtract` take from each row its earlier self, and say whether anything is left.
fn rows<R, K: Eq + Hash>(
    now: &mut Vec<R>,
    earlier: &[R],
    key: impl Fn(&R) -> K,
    subtract: impl Fn(&mut R, &R) -> bool,
) {
    let earlier: HashMap<K, &R> = earlier.iter().map(|row| (key(row), row)).collect();
    now.retain_mut(|row| earlier.get(&key(row)).is_none_or(|then| subtract(row, then)));
}

fn figures<R: Figures>(row: &mut R, then: &R) -> bool {
    row.subtract(then);
    !row.is_nothing()
}

fn kernel_device(row: &mut KernelDevice, then: &KernelDevice) -> bool {
    row.subtract(then);
    // Work is counted when its times come, so an interval can get more than fits in it.
    row.busy_ns = row.busy_ns.min(row.observed_ns);
    !row.is_nothing()
}

fn series(row: &mut Series, then: &Series) -> bool {
    rows(&mut row.by_process, &then.by_process, |share| share.process, figures);
    rows(&mut row.kernel_ns_by_process, &then.kernel_ns_by_process, |share| share.process, figures);
    row.subtract(then);
    row.gpu.drop_needless_estimates(row.entries);
    !row.is_nothing()
}

fn stat(row: &mut StatTotals, then: &StatTotals) -> bool {
    row.count.subtract(&then.count);
    row.sum.subtract(&then.sum);
    let only = (row.count == 1).then_some(row.sum);
    row.min = row.min.filter(|&min| then.min.is_some_and(|then| min < then)).or(only);
    row.max = row.max.filter(|&max| then.max.is_some_and(|then| max > then)).or(only);
    row.count > 0
}

fn subtract_tree(mut nodes: Vec<TreeNode>, earlier: &[TreeNode]) -> Vec<TreeNode> {
    let places: HashMap<(Option<usize>, &Identity), usize> =
        earlier.iter().enumerate().map(|(at, node)| ((node.parent, &node.id), at)).collect();
    let mut twins: Vec<Option<usize>> = Vec::with_capacity(nodes.len());
    for node in &mut nodes {
        let parent = node.parent.map_or(Some(None), |parent| twins[parent].map(Some));
        let twin = parent.and_then(|parent| places.get(&(parent, &node.id)).copied());
        twins.push(twin);
        let open_before_ns = twin.map_or(0, |twin| earlier[twin].open_ns);
        if let Some(twin) = twin {
            node.subtract(&earlier[twin]);
            node.gpu.drop_needless_estimates(node.entries);
        }
        let is_wanted = node.open_ns > 0 || open_before_ns > 0 && node.entries > 0;
        node.open_before_ns = is_wanted.then_some(open_before_ns);
    }

    let mut is_kept = vec![false; nodes.len()];
    for (at, node) in nodes.iter().enumerate().rev() {
        is_kept[at] |= !node.is_nothing();
        if let Some(parent) = node.parent {
            is_kept[parent] |= is_kept[at];
        }
    }
    let (mut kept, mut places): (Vec<TreeNode>, Vec<usize>) = Default::default();
    for (node, is_kept) in nodes.into_iter().zip(is_kept) {
        places.push(kept.len());
        kept.extend(is_kept.then(|| TreeNode { parent: node.parent.map(|at| places[at]), ..node }));
    }
    kept
}

fn device(row: &mut DeviceTotals, then: &DeviceTotals) -> bool {
    row.samples.subtract(&then.samples);
    row.throttled_samples.subtract(&then.throttled_samples);
    row.energy_mj.subtract(&then.energy_mj);
    row.ecc_corrected.subtract(&then.ecc_corrected);
    row.ecc_uncorrected.subtract(&then.ecc_uncorrected);
    row.throttle_reasons.subtract(&then.throttle_reasons);
    for (readings, then) in row.readings_mut().into_iter().zip(then.readings()) {
        readings.count.subtract(&then.count);
        readings.sum.subtract(&then.sum);
    }
    row.samples > 0
}
