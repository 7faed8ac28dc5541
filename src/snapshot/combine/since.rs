//! Subtracts an earlier snapshot from a later one, which gives the totals of the interval between
//! them.

use std::hash::Hash;

use foldhash::HashMap;

use crate::snapshot::{DeviceTotals, Error, Figures, Identity, Loss, ResourceTotals, Series};
use crate::snapshot::{
    DriverCalls, GpuIdle, KernelDevice, KernelTotals, MemoryTotals, Snapshot, StatTotals, TreeNode,
    slow,
};

impl Snapshot {
    /// The totals of the interval between `earlier` and this snapshot, such as one epoch of a
    /// training run. Both snapshots must be of the same processes.
    ///
    /// Counts, sums and histograms are exact. An entry counts in full in the interval in which it
    /// exits.
    ///
    /// Extremes cannot be subtracted. So a minimum or a maximum is `None`, unless it beats that of
    /// `earlier` or is the interval's only value. A peak, as of memory, is the highest since the
    /// start of the run. [`is_interval`](Self::is_interval) is true for the result.
    ///
    /// What is held, running or open is as at the end of the interval, and so are the memory pools.
    /// A GPU's figures come from the samples in the interval, so its energy can be off by one
    /// sampling period.
    ///
    /// # Errors
    ///
    /// If `earlier` is of other processes, if it is in fact the later snapshot, or if there was a
    /// `clear` between the two. Also if `tracing-gpu report` has left some spans out of `earlier`,
    /// because of `--top` or `--filter`.
    ///
    /// # Example: one epoch
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().init()?;
    /// let epoch = || {
    ///     for _ in 0..10 {
    ///         tracing::info_span!("step").in_scope(|| {});
    ///     }
    /// };
    /// epoch();
    /// let earlier = profiler.snapshot();
    /// epoch();
    /// assert_eq!(profiler.snapshot().since(&earlier)?.spans()[0].entries(), 10);
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn since(&self, earlier: &Self) -> Result<Self, Error> {
        let problem = if self.processes != earlier.processes {
            "the snapshots are of different processes"
        } else if self.sequence_key() < earlier.sequence_key() {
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
            // These keep the values of the later snapshot.
            version: _, header: _, processes: _, enabled: _, clears: _, units: _, throughputs: _,
            memory_pools: _, exported: _, is_cut: _, open_calls: _, static_max_level: _,
        } = self;
        *is_interval = true;
        *gpu_cost = gpu_cost.and_then(|cost| cost.since(earlier.gpu_cost.unwrap_or_default()));
        start_unix_ns.add(&earlier.elapsed_ns);
        elapsed_ns.subtract(&earlier.elapsed_ns);
        subtract_rows(spans, &earlier.spans, |series| series.id.clone(), subtract_series);
        *tree = subtract_tree(std::mem::take(tree), &earlier.tree);
        subtract_rows(metrics, &earlier.metrics, |row| row.name.clone(), subtract_figures);
        subtract_rows(timers, &earlier.timers, |row| row.name.clone(), subtract_figures);
        subtract_rows(stats, &earlier.stats, |row| (row.name.clone(), row.unit), subtract_stat);
        let key = |row: &ResourceTotals| [&row.scope, &row.state, &row.resource].map(String::clone);
        subtract_rows(resources, &earlier.resources, key, subtract_resource);
        subtract_rows(memory, &earlier.memory, |row| row.kind, subtract_memory);
        subtract_rows(devices, &earlier.devices, |device| device.uuid.clone(), subtract_device);
        subtract_rows(kernels, &earlier.kernels, KernelTotals::key, subtract_figures);
        subtract_rows(
            kernel_devices,
            &earlier.kernel_devices,
            KernelDevice::key,
            subtract_busy_time,
        );
        subtract_rows(gpu_idle, &earlier.gpu_idle, GpuIdle::key, subtract_figures);
        subtract_rows(driver_calls, &earlier.driver_calls, DriverCalls::key, subtract_figures);
        slow::subtract(slow_calls, &earlier.slow_calls);
        for loss in Loss::ALL {
            health.counter(loss).subtract(&earlier.health.get(loss));
        }
        if health.export_failed == 0 {
            health.export_error = None;
        }
        self.sort();
    }
}

/// Subtracts from each of `rows` the row of `earlier` that has the same key, if there is one.
///
/// `subtract` is one of the functions below. Each returns whether the row is to stay, which is
/// usually whether it recorded anything in the interval.
fn subtract_rows<R, K: Eq + Hash>(
    rows: &mut Vec<R>,
    earlier: &[R],
    key: impl Fn(&R) -> K,
    subtract: impl Fn(&mut R, &R) -> bool,
) {
    let earlier: HashMap<K, &R> = earlier.iter().map(|row| (key(row), row)).collect();
    rows.retain_mut(|row| match earlier.get(&key(row)) {
        Some(earlier) => subtract(row, earlier),
        None => true,
    });
}

fn subtract_figures<R: Figures>(row: &mut R, earlier: &R) -> bool {
    row.subtract(earlier);
    !row.is_nothing()
}

fn subtract_series(row: &mut Series, earlier: &Series) -> bool {
    subtract_rows(
        &mut row.by_process,
        &earlier.by_process,
        |share| share.process,
        subtract_figures,
    );
    subtract_rows(
        &mut row.kernel_ns_by_process,
        &earlier.kernel_ns_by_process,
        |share| share.process,
        subtract_figures,
    );
    row.subtract(earlier);
    row.gpu.drop_needless_estimates(row.entries);
    !row.is_nothing()
}

fn subtract_stat(row: &mut StatTotals, earlier: &StatTotals) -> bool {
    row.count.subtract(&earlier.count);
    row.sum.subtract(&earlier.sum);
    // A bound is known only if it beats the earlier bound, or if there is just one new value.
    let only = (row.count == 1).then_some(row.sum);
    row.min = row.min.filter(|&min| earlier.min.is_some_and(|earlier| min < earlier)).or(only);
    row.max = row.max.filter(|&max| earlier.max.is_some_and(|earlier| max > earlier)).or(only);
    row.count > 0
}

/// The row always stays, since it has the amount that is held now.
fn subtract_resource(row: &mut ResourceTotals, earlier: &ResourceTotals) -> bool {
    row.resource_seconds.subtract(&earlier.resource_seconds);
    true
}

/// The row always stays, since it has the bytes that are held now.
fn subtract_memory(row: &mut MemoryTotals, earlier: &MemoryTotals) -> bool {
    row.used.subtract(&earlier.used);
    true
}

fn subtract_device(row: &mut DeviceTotals, earlier: &DeviceTotals) -> bool {
    row.samples.subtract(&earlier.samples);
    row.throttled_samples.subtract(&earlier.throttled_samples);
    row.energy_mj.subtract(&earlier.energy_mj);
    row.ecc_corrected.subtract(&earlier.ecc_corrected);
    row.ecc_uncorrected.subtract(&earlier.ecc_uncorrected);
    row.throttle_reasons.subtract(&earlier.throttle_reasons);
    for (readings, earlier) in row.readings_mut().into_iter().zip(earlier.readings()) {
        readings.count.subtract(&earlier.count);
        readings.sum.subtract(&earlier.sum);
    }
    row.samples > 0
}

fn subtract_busy_time(row: &mut KernelDevice, earlier: &KernelDevice) -> bool {
    row.subtract(earlier);
    // GPU work is counted when its times arrive, which is after it has run. So an interval can be
    // given more busy time than its own length.
    row.busy_ns = row.busy_ns.min(row.observed_ns);
    !row.is_nothing()
}

/// Subtracts from each node the node of the earlier tree that has the same path, if there is one.
fn subtract_tree(mut nodes: Vec<TreeNode>, earlier: &[TreeNode]) -> Vec<TreeNode> {
    let earlier_indices: HashMap<(Option<usize>, &Identity), usize> =
        earlier.iter().enumerate().map(|(at, node)| ((node.parent, &node.id), at)).collect();
    // For each node, the index of the same node in the earlier tree.
    let mut matches: Vec<Option<usize>> = Vec::with_capacity(nodes.len());
    for node in &mut nodes {
        let child_of = |parent: Option<usize>| earlier_indices.get(&(parent, &node.id)).copied();
        let matching = match node.parent {
            None => child_of(None),
            // If the parent is new, so is the node.
            Some(parent) => matches[parent].and_then(|parent| child_of(Some(parent))),
        };
        matches.push(matching);
        let mut open_before_ns = 0;
        if let Some(at) = matching {
            open_before_ns = earlier[at].open_ns;
            node.subtract(&earlier[at]);
            node.gpu.drop_needless_estimates(node.entries);
        }
        let is_or_was_open = node.open_ns > 0 || (open_before_ns > 0 && node.entries > 0);
        node.open_before_ns = is_or_was_open.then_some(open_before_ns);
    }
    without_empty_nodes(nodes)
}

/// Removes each node that has recorded nothing, unless one of its descendants has.
fn without_empty_nodes(nodes: Vec<TreeNode>) -> Vec<TreeNode> {
    let mut is_kept = vec![false; nodes.len()];
    // Children come after their parents, so going backwards settles each node before its parent.
    for (at, node) in nodes.iter().enumerate().rev() {
        is_kept[at] |= !node.is_nothing();
        if let Some(parent) = node.parent {
            is_kept[parent] |= is_kept[at];
        }
    }
    let mut kept: Vec<TreeNode> = Vec::new();
    let mut new_indices: Vec<usize> = Vec::new();
    for (node, is_kept) in nodes.into_iter().zip(is_kept) {
        new_indices.push(kept.len());
        if is_kept {
            kept.push(TreeNode { parent: node.parent.map(|at| new_indices[at]), ..node });
        }
    }
    kept
}
