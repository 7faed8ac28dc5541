//! Adds up the snapshots of several processes.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::combine_options;
use super::float_sum::FloatSum;
use super::instruments::Instruments;
use crate::base::text::excerpt;
use crate::snapshot::{
    DriverCalls, Error, Figures, GpuCost, GpuIdle, Health, Identity, KernelRows, KernelShare, Loss,
    OpenCall, Process, ProcessShare, Series, Snapshot, TreeNode, open_calls, slow,
};

impl Snapshot {
    /// Adds up the snapshots of several processes, such as the ranks of a job. It takes them one
    /// at a time, so with an iterator that reads files, only one file need be in memory.
    ///
    /// Counts, sums and histograms are exact, and the result does not depend on the order of the
    /// snapshots. Each peak is the highest of any one process. A GPU that several processes sampled
    /// counts once. [`Series::by_process`] keeps each process's share, and the report names any
    /// process that is much slower than the others.
    ///
    /// What is held, running or open is summed, and the elapsed time is the longest process's. A
    /// GPU is known by its UUID, and each of its figures comes from the process that saw the most.
    /// So runs at different times add up too, except for a GPU's energy. Memory pools are summed by
    /// CUDA ordinal, which may be another card in each process.
    ///
    /// # Errors
    ///
    /// If a process is given twice, or if two snapshots have different units for a quantity or a
    /// statistic.
    ///
    /// # Example: add up two ranks
    ///
    /// ```
    /// use tracing_gpu::{Snapshot, Unit};
    ///
    /// let mut ranks = Vec::new();
    /// for rank in 0..2 {
    ///     let (_layer, profiler) = tracing_gpu::builder().rank(rank).build()?;
    ///     profiler.stat("rows", Unit::Count)?.add(10.0);
    ///     ranks.push(profiler.finish()?);
    /// }
    /// assert_eq!(Snapshot::merge(&ranks)?.stat("rows").unwrap().sum, 20.0);
    /// assert!(Snapshot::merge([&ranks[0], &ranks[0]]).is_err());
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn merge(snapshots: impl IntoIterator<Item: Borrow<Self>>) -> Result<Self, Error> {
        let mut merger = Merger::default();
        for (at, snapshot) in snapshots.into_iter().enumerate() {
            merger.add(&format!("snapshot {at}"), snapshot.borrow())?;
        }
        Ok(merger.finish())
    }
}

/// Adds up snapshots one at a time. After an error it holds a part of the refused snapshot, and
/// must not be used any more.
#[derive(Default)]
pub(crate) struct Merger {
    /// The result so far, with only the fields that `add_simple_fields` merges. `finish` fills in
    /// the rest.
    merged: Option<Snapshot>,
    headers_differ: bool,
    /// For each process, its number in order of arrival, and the name of the snapshot that it came
    /// in.
    processes: BTreeMap<Process, (u32, String)>,
    /// A number for each identity of a series or a tree node. The maps below use it as their key.
    identity_numbers: HashMap<Identity, usize>,
    spans: HashMap<usize, SeriesSums>,
    open_calls: HashMap<usize, Vec<OpenCall>>,
    nodes: Vec<TreeNode>,
    /// The index of each node in `nodes`, by its parent's index and the number of its identity.
    node_indices: HashMap<(Option<usize>, usize), usize>,
    kernels: KernelRows,
    gpu_idle: Vec<GpuIdle>,
    driver_calls: HashMap<(String, Option<Identity>), DriverCalls>,
    instruments: Instruments,
}

/// The running sums of one series.
#[derive(Default)]
struct SeriesSums {
    /// Until `finish`, its lists by process have each process's number in order of arrival.
    series: Series,
    /// These two replace the series' own sums at the end, which depend on the order of the
    /// snapshots.
    quantities: BTreeMap<String, FloatSum>,
    gpu_quantities: BTreeMap<String, FloatSum>,
}

impl Merger {
    /// Adds one snapshot. `source` is its name in error messages, such as the path of its file.
    pub(crate) fn add(&mut self, source: &str, snapshot: &Snapshot) -> Result<(), Error> {
        let refuse = |problem: String| super::error(format!("{source}: {problem}"));
        // Every field is named, so that a new one does not compile until it is merged.
        #[rustfmt::skip]
        let Snapshot {
            processes, spans, tree, kernels, gpu_idle, driver_calls, open_calls, version: _,
            // `add_simple_fields` merges these.
            header: _, start_unix_ns: _, elapsed_ns: _, is_interval: _, enabled: _, clears: _,
            units: _, health: _, exported: _, slow_calls: _, kernel_devices: _, is_cut: _,
            gpu_cost: _, static_max_level: _,
            // `Instruments::add` merges these.
            metrics: _, timers: _, stats: _, throughputs: _, resources: _, memory: _,
            memory_pools: _, devices: _,
        } = snapshot;
        let first_process = self.processes.len() as u32;
        for (number, process) in (first_process..).zip(processes) {
            let earlier = self.processes.insert(process.clone(), (number, source.to_owned()));
            if let Some((_, other)) = earlier {
                return Err(refuse(format!(
                    "the same process ({process}) is in {other}, and would count twice"
                )));
            }
        }
        self.add_simple_fields(snapshot).map_err(refuse)?;
        self.instruments.add(snapshot).map_err(refuse)?;
        for series in spans {
            let number = self.identity_number(&series.id);
            let sums = self.spans.entry(number).or_insert_with(|| SeriesSums::new(&series.id));
            sums.add(series);
            sums.add_process_shares(series, first_process, processes.len() == 1);
        }
        self.add_tree(tree);
        for call in open_calls {
            let number = self.identity_number(&call.id);
            open_calls::merge(self.open_calls.entry(number).or_default(), call);
        }
        for row in kernels {
            self.kernels.add(row);
        }
        for row in gpu_idle {
            // In a snapshot of one process, the rows do not name it.
            let process = row.process.as_ref().or(processes.first()).cloned();
            self.gpu_idle.push(GpuIdle { process, ..row.clone() });
        }
        for row in driver_calls {
            let sums = self.driver_calls.entry(row.key());
            sums.and_modify(|sums| sums.add(row)).or_insert_with(|| row.clone());
        }
        Ok(())
    }

    fn identity_number(&mut self, id: &Identity) -> usize {
        if let Some(&number) = self.identity_numbers.get(id) {
            return number;
        }
        let number = self.identity_numbers.len();
        self.identity_numbers.insert(id.clone(), number);
        number
    }

    /// Merges the fields that can be added straight to the result, with no table of rows in
    /// between.
    fn add_simple_fields(&mut self, other: &Snapshot) -> Result<(), String> {
        let new = || Snapshot { exported: other.exported.clone(), ..Snapshot::empty() };
        let merged = self.merged.get_or_insert_with(new);
        for (field, &unit) in &other.units {
            let known = *merged.units.entry(field.clone()).or_insert(unit);
            if known != unit {
                let field = excerpt(field);
                return Err(format!(
                    "the quantity {field} is in {unit:?} here, and in {known:?} elsewhere"
                ));
            }
        }
        if merged.header.is_none() {
            merged.header.clone_from(&other.header);
        } else if other.header.is_some() && other.header != merged.header {
            self.headers_differ = true;
        }
        // A start of zero means that the start is not known.
        let starts = [merged.start_unix_ns, other.start_unix_ns].into_iter();
        merged.start_unix_ns = starts.filter(|&start| start > 0).min().unwrap_or(0);
        merged.elapsed_ns = merged.elapsed_ns.max(other.elapsed_ns);
        merged.enabled |= other.enabled;
        merged.is_interval |= other.is_interval;
        merged.is_cut |= other.is_cut;
        merged.gpu_cost = combine_options(merged.gpu_cost, other.gpu_cost, GpuCost::plus);
        merged.static_max_level =
            combine_options(merged.static_max_level, other.static_max_level, Ord::min);
        merged.clears.add(&other.clears);
        slow::merge(&mut merged.slow_calls, &other.slow_calls);
        merged.kernel_devices.extend_from_slice(&other.kernel_devices);
        add_health(&mut merged.health, &other.health);
        Ok(())
    }

    fn add_tree(&mut self, nodes: &[TreeNode]) {
        // For each of the given nodes, its index in the merged tree.
        let mut indices: Vec<usize> = Vec::with_capacity(nodes.len());
        for node in nodes {
            let parent = node.parent.map(|parent| indices[parent]);
            let number = self.identity_number(&node.id);
            let index = *self.node_indices.entry((parent, number)).or_insert_with(|| {
                self.nodes.push(TreeNode { parent, id: node.id.clone(), ..TreeNode::default() });
                self.nodes.len() - 1
            });
            indices.push(index);
            self.nodes[index].add(node);
        }
    }

    pub(crate) fn finish(self) -> Snapshot {
        let mut merged = self.merged.unwrap_or_else(Snapshot::empty);
        if self.headers_differ {
            merged.header = None;
        }
        // The result lists the processes in sorted order, and not in their order of arrival.
        let mut process_indices = vec![0; self.processes.len()];
        for (index, (process, (number, _))) in (0..).zip(self.processes) {
            process_indices[number as usize] = index;
            merged.processes.push(process);
        }
        merged.spans = self.spans.into_values().map(|sums| sums.finish(&process_indices)).collect();
        merged.open_calls = self.open_calls.into_values().flatten().collect();
        merged.tree = sort_tree(self.nodes);
        merged.kernels = self.kernels.finish();
        merged.gpu_idle = self.gpu_idle;
        if merged.processes.len() == 1 {
            for row in &mut merged.gpu_idle {
                row.process = None;
            }
        }
        merged.driver_calls = self.driver_calls.into_values().collect();
        self.instruments.finish(&mut merged);
        merged.sort();
        merged
    }
}

fn add_health(health: &mut Health, other: &Health) {
    for loss in Loss::ALL {
        health.add(loss, other.get(loss));
    }
    health.gpu_pending.add(&other.gpu_pending);
    health.gpu_unestimated.add(&other.gpu_unestimated);
    health.kernels_pending.add(&other.kernels_pending);
    health.has_unknown_losses |= other.has_unknown_losses;
    health.is_kernel_timing_down |= other.is_kernel_timing_down;
    health.is_stream_timing_down |= other.is_stream_timing_down;
    // Of two messages, the one that sorts first is kept, whichever snapshot came first.
    for (error, other_error) in [
        (&mut health.gpu_error, &other.gpu_error),
        (&mut health.kernel_error, &other.kernel_error),
        (&mut health.queue_error, &other.queue_error),
        (&mut health.export_error, &other.export_error),
        (&mut health.device_error, &other.device_error),
    ] {
        *error = combine_options(error.take(), other_error.clone(), String::min);
    }
}

impl SeriesSums {
    fn new(id: &Identity) -> Self {
        Self { series: Series::default().named(id.clone()), ..Self::default() }
    }

    fn add(&mut self, other: &Series) {
        self.series.add(other);
        for (field, &sum) in &other.quantities {
            self.quantities.entry(field.clone()).or_default().push(sum);
        }
        for (field, &sum) in &other.gpu_quantities {
            self.gpu_quantities.entry(field.clone()).or_default().push(sum);
        }
    }

    /// Notes each process's share of `other`. `first_process` is the number, in order of arrival,
    /// of the first process of its snapshot. A snapshot of one process lists no shares, since that
    /// process has the whole series.
    fn add_process_shares(&mut self, other: &Series, first_process: u32, is_one_process: bool) {
        let whole = [ProcessShare::whole(other)];
        let shares = if is_one_process { &whole[..] } else { &other.by_process };
        for share in shares.iter().filter(|share| !share.is_empty()) {
            let process = first_process + share.process;
            self.series.by_process.push(ProcessShare { process, ..*share });
        }
        let whole = [KernelShare { process: 0, kernel_ns: other.kernels.kernel_ns.unwrap_or(0) }];
        let shares = if is_one_process { &whole[..] } else { &other.kernel_ns_by_process };
        for share in shares.iter().filter(|share| !share.is_nothing()) {
            let process = first_process + share.process;
            self.series.kernel_ns_by_process.push(KernelShare { process, ..*share });
        }
    }

    /// `process_indices` maps a process's number in order of arrival to its index in the merged
    /// snapshot.
    fn finish(self, process_indices: &[u32]) -> Series {
        let add_up = |sums: BTreeMap<String, FloatSum>| {
            sums.into_iter().map(|(field, terms)| (field, terms.sum())).collect()
        };
        let mut series = self.series;
        series.quantities = add_up(self.quantities);
        series.gpu_quantities = add_up(self.gpu_quantities);
        if process_indices.len() <= 1 {
            series.by_process.clear();
            series.kernel_ns_by_process.clear();
        }
        for share in &mut series.by_process {
            share.process = process_indices[share.process as usize];
        }
        series.by_process.sort_by_key(|share| share.process);
        for share in &mut series.kernel_ns_by_process {
            share.process = process_indices[share.process as usize];
        }
        series.kernel_ns_by_process.sort_by_key(|share| share.process);
        series
    }
}

/// Puts the nodes in depth-first order, with siblings sorted by identity. That order does not
/// depend on the order in which the snapshots were added.
fn sort_tree(mut nodes: Vec<TreeNode>) -> Vec<TreeNode> {
    // The children of each node. One more list, at the end, has the nodes of the top level.
    let top_level = nodes.len();
    let mut children: Vec<Vec<usize>> = vec![Vec::new(); nodes.len() + 1];
    for (at, node) in nodes.iter().enumerate() {
        children[node.parent.unwrap_or(top_level)].push(at);
    }
    // Siblings are sorted in reverse, because the stack below reverses them again.
    for siblings in &mut children {
        siblings.sort_by(|&a, &b| nodes[b].id.cmp(&nodes[a].id));
    }
    // Each item is a node's old index, and its parent's new index.
    let mut stack: Vec<(usize, Option<usize>)> =
        children[top_level].iter().map(|&at| (at, None)).collect();
    let mut sorted = Vec::with_capacity(nodes.len());
    while let Some((at, parent)) = stack.pop() {
        stack.extend(children[at].iter().map(|&child| (child, Some(sorted.len()))));
        sorted.push(TreeNode { parent, ..std::mem::take(&mut nodes[at]) });
    }
    sorted
}
