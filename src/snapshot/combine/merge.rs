//! Adds up the snapshots of several processes.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::instruments::Instruments;
use super::terms::{Terms, either};
use crate::base::text::excerpt;
use crate::snapshot::{
    DriverCalls, Error, Figures, GpuCost, GpuIdle, Identity, KernelRows, KernelShare, Loss,
    OpenCall, Process, ProcessShare, Series, Snapshot, TreeNode, open_calls, slow,
};

impl Snapshot {
    /// Adds up the snapshots of several processes, such as the ranks of a job. It takes them one
    /// at a time, so an iterator that reads files holds one in memory.
    ///
    /// Counts, sums and histograms are exact, and the result does not depend on the order. A peak is
    /// that of the highest process. A device that several processes saw counts once.
    /// [`Series::by_process`] keeps the spread, and the report names any straggler.
    ///
    /// # Errors
    ///
    /// If a process is given twice, or a quantity or a statistic has two units.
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

/// Adds up snapshots one at a time. After an error its totals are of no use.
#[derive(Default)]
pub(crate) struct Merger {
    /// Everything but the lists.
    head: Option<Snapshot>,
    headers_differ: bool,
    /// Each process, with its number in order of arrival, and the name of its source.
    processes: BTreeMap<Process, (u32, String)>,
    /// Numbers the identities of series and nodes alike.
    numbers: HashMap<Identity, usize>,
    spans: HashMap<usize, Sums>,
    open_calls: HashMap<usize, Vec<OpenCall>>,
    nodes: Vec<TreeNode>,
    /// The place of each node, by its parent and its identity.
    node_numbers: HashMap<(Option<usize>, usize), usize>,
    kernels: KernelRows,
    gpu_idle: Vec<GpuIdle>,
    driver_calls: HashMap<(String, Option<Identity>), DriverCalls>,
    instruments: Instruments,
}

#[derive(Default)]
struct Sums {
    series: Series,
    /// The terms of its quantities and of its GPU quantities, whose sums replace the series' own.
    quantities: [BTreeMap<String, Terms>; 2],
}

impl Merger {
    /// `source` is what errors call the snapshot.
    pub(crate) fn add(&mut self, source: &str, snapshot: &Snapshot) -> Result<(), Error> {
        let refuse = |problem: String| super::error(format!("{source}: {problem}"));
        // Every field is named, so that a new one does not compile until it is merged.
        #[rustfmt::skip]
        let Snapshot {
            processes, spans, tree, kernels, gpu_idle, driver_calls, open_calls, version: _,
            // `add_head` takes these,
            header: _, start_unix_ns: _, elapsed_ns: _, is_interval: _, enabled: _, clears: _,
            units: _, health: _, exported: _, slow_calls: _, kernel_devices: _, is_cut: _,
            gpu_cost: _, static_max_level: _,
            // and `Instruments::add` these.
            metrics: _, timers: _, stats: _, throughputs: _, resources: _, memory: _,
            memory_pools: _, devices: _,
        } = snapshot;
        let first = self.processes.len() as u32;
        for (number, process) in (first..).zip(processes) {
            let earlier = self.processes.insert(process.clone(), (number, source.to_owned()));
            if let Some((_, other)) = earlier {
                return Err(refuse(format!(
                    "the same process ({process}) is in {other}, and would count twice"
                )));
            }
        }
        self.add_head(snapshot).map_err(refuse)?;
        self.instruments.add(snapshot).map_err(refuse)?;
        for series in spans {
            let number = self.number(&series.id);
            let new =
                || Sums { series: Series::default().named(series.id.clone()), ..Sums::default() };
            let sums = self.spans.entry(number).or_insert_with(new);
            sums.add(series);
            let whole = [ProcessShare::whole(series)];
            let shares =
                if snapshot.processes.len() == 1 { &whole[..] } else { &series.by_process };
            for share in shares.iter().filter(|share| !share.is_empty()) {
                sums.series
                    .by_process
                    .push(ProcessShare { process: first + share.process, ..*share });
            }
            let whole =
                [KernelShare { process: 0, kernel_ns: series.kernels.kernel_ns.unwrap_or(0) }];
            let shares = if snapshot.processes.len() == 1 {
                &whole[..]
            } else {
                &series.kernel_ns_by_process
            };
            for share in shares.iter().filter(|share| !share.is_nothing()) {
                let share = KernelShare { process: first + share.process, ..*share };
                sums.series.kernel_ns_by_process.push(share);
            }
        }
        self.add_tree(tree);
        for call in open_calls {
            let number = self.number(&call.id);
            open_calls::merge(self.open_calls.entry(number).or_default(), call);
        }
        kernels.iter().for_each(|row| self.kernels.add(row));
        for row in gpu_idle {
            let process = row.process.as_ref().or(processes.first()).cloned();
            self.gpu_idle.push(GpuIdle { process, ..row.clone() });
        }
        for row in driver_calls {
            let sums = self.driver_calls.entry(row.key());
            sums.and_modify(|sums| sums.add(row)).or_insert_with(|| row.clone());
        }
        Ok(())
    }

    fn number(&mut self, id: &Identity) -> usize {
        let next = self.numbers.len();
        self.numbers
            .get(id)
            .copied()
            .unwrap_or_else(|| *self.numbers.entry(id.clone()).or_insert(next))
    }

    fn add_head(&mut self, other: &Snapshot) -> Result<(), String> {
        let new = || Snapshot { exported: other.exported.clone(), ..Snapshot::empty() };
        let head = self.head.get_or_insert_with(new);
        for (field, &unit) in &other.units {
            let known = *head.units.entry(field.clone()).or_insert(unit);
            if known != unit {
                let field = excerpt(field);
                return Err(format!(
                    "the quantity {field} is in {unit:?} here, and in {known:?} elsewhere"
                ));
            }
        }
        self.headers_differ |= head.header.iter().zip(&other.header).any(|(a, b)| a != b);
        head.header = head.header.take().or_else(|| other.header.clone());
        let starts = [head.start_unix_ns, other.start_unix_ns].into_iter();
        head.start_unix_ns = starts.filter(|&start| start > 0).min().unwrap_or(0);
        head.elapsed_ns = head.elapsed_ns.max(other.elapsed_ns);
        head.enabled |= other.enabled;
        head.is_interval |= other.is_interval;
        head.is_cut |= other.is_cut;
        head.gpu_cost = either(head.gpu_cost, other.gpu_cost, GpuCost::and);
        head.static_max_level = either(head.static_max_level, other.static_max_level, Ord::min);
        head.clears.add(&other.clears);
        slow::merge(&mut head.slow_calls, &other.slow_calls);
        head.kernel_devices.extend_from_slice(&other.kernel_devices);
        let (health, theirs) = (&mut head.health, &other.health);
        Loss::ALL.into_iter().for_each(|loss| health.add(loss, theirs.get(loss)));
        health.gpu_pending.add(&theirs.gpu_pending);
        health.gpu_unestimated.add(&theirs.gpu_unestimated);
        health.kernels_pending.add(&theirs.kernels_pending);
        health.has_unknown_losses |= theirs.has_unknown_losses;
        health.is_kernel_timing_down |= theirs.is_kernel_timing_down;
        health.is_stream_timing_down |= theirs.is_stream_timing_down;
        for (error, other) in [
            (&mut health.gpu_error, &theirs.gpu_error),
            (&mut health.kernel_error, &theirs.kernel_error),
            (&mut health.queue_error, &theirs.queue_error),
            (&mut health.export_error, &theirs.export_error),
            (&mut health.device_error, &theirs.device_error),
        ] {
            *error = either(error.take(), other.clone(), String::min);
        }
        Ok(())
    }

    fn add_tree(&mut self, nodes: &[TreeNode]) {
        let mut numbers: Vec<usize> = Vec::with_capacity(nodes.len());
        for node in nodes {
            let (parent, id) = (node.parent.map(|parent| numbers[parent]), self.number(&node.id));
            let number = *self.node_numbers.entry((parent, id)).or_insert_with(|| {
                self.nodes.push(TreeNode { parent, id: node.id.clone(), ..TreeNode::default() });
                self.nodes.len() - 1
            });
            numbers.push(number);
            self.nodes[number].add(node);
        }
    }

    pub(crate) fn finish(self) -> Snapshot {
        let mut merged = self.head.unwrap_or_else(Snapshot::empty);
        merged.header.take_if(|_| self.headers_differ);
        let mut places = vec![0; self.processes.len()];
        for (place, (process, (number, _))) in (0..).zip(self.processes) {
            places[number as usize] = place;
            merged.processes.push(process);
        }
        merged.spans = self.spans.into_values().map(|sums| sums.finish(&places)).collect();
        merged.open_calls = self.open_calls.into_values().flatten().collect();
        merged.tree = in_order(self.nodes);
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

impl Sums {
    fn add(&mut self, other: &Series) {
        self.series.add(other);
        for (terms, sums) in
            self.quantities.iter_mut().zip([&other.quantities, &other.gpu_quantities])
        {
            sums.iter().for_each(|(field, &sum)| terms.entry(field.clone()).or_default().push(sum));
        }
    }

    /// `places` turns a process's number into its index.
    fn finish(self, places: &[u32]) -> Series {
        let mut series = self.series;
        [series.quantities, series.gpu_quantities] = (self.quantities)
            .map(|terms| terms.into_iter().map(|(field, terms)| (field, terms.sum())).collect());
        series.by_process.retain(|_| places.len() > 1);
        series.by_process.iter_mut().for_each(|share| share.process = places[share.process()]);
        series.by_process.sort_by_key(|share| share.process);
        let kernels = &mut series.kernel_ns_by_process;
        kernels.retain(|_| places.len() > 1);
        kernels.iter_mut().for_each(|share| share.process = places[share.process as usize]);
        kernels.sort_by_key(|share| share.process);
        series
    }
}

/// Depth first and by identity, which does not depend on the order in which nodes arrived.
fn in_order(mut nodes: Vec<TreeNode>) -> Vec<TreeNode> {
    let mut children: Vec<Vec<usize>> = vec![Vec::new(); nodes.len() + 1];
    for (at, node) in nodes.iter().enumerate() {
        children[node.parent.unwrap_or(nodes.len())].push(at);
    }
    for siblings in &mut children {
        siblings.sort_by(|&a, &b| nodes[b].id.cmp(&nodes[a].id));
    }
    let mut due: Vec<(usize, Option<usize>)> =
        children[nodes.len()].iter().map(|&at| (at, None)).collect();
    let mut ordered = Vec::with_capacity(nodes.len());
    while let Some((at, parent)) = due.pop() {
        due.extend(children[at].iter().map(|&child| (child, Some(ordered.len()))));
        ordered.push(TreeNode { parent, ..std::mem::take(&mut nodes[at]) });
    }
    ordered
}
