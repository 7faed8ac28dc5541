//! Reads the totals: sums the threads' shards and the GPU's times into a [`Snapshot`]. It also has
//! smaller readings for the thread that explains slow calls.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Acquire;
use std::time::UNIX_EPOCH;

use foldhash::HashMap;

use super::kernels::KernelLists;
use super::places::{NodeId, SeriesId};
use super::shard::{OpenEntries, SeriesCells, Shard};
use super::{Recorder, sibling_estimates};
use crate::snapshot::{
    Figures, GpuCost, Health, Identity, Loss, OVERFLOW_LABEL, Series, Snapshot, TreeNode,
};

/// An entry that has not exited.
pub(crate) struct OpenEntry {
    pub(crate) series: SeriesId,
    pub(crate) span: u64,
    pub(crate) start_ns: u64,
}

/// The totals of all threads while a snapshot is being made, before they are given names.
#[derive(Default)]
pub(super) struct Sums {
    pub(super) series: HashMap<SeriesId, Series>,
    /// The nodes of the call tree by number. A parent has a lower number than its children, and so
    /// comes first.
    pub(super) nodes: BTreeMap<u32, TreeNode>,
    pub(super) health: Health,
    gpu_cost: Option<GpuCost>,
}

impl Recorder {
    /// The totals so far. The caller must hold the guard of `hold_still`.
    ///
    /// `will_exit` is given the span's id and the start of an open entry, and says whether that
    /// entry can still exit. It cannot if its span has closed, or was exited on another thread, and
    /// it then adds no open time.
    pub(crate) fn snapshot(&self, will_exit: &dyn Fn(u64, u64) -> bool) -> Snapshot {
        let control = self.control();
        let now = self.clock.now();
        let mut sums = Sums::default();
        for shard in self.current_shards() {
            self.add_series(&mut sums, shard);
            sums.add_nodes_and_losses(shard);
        }
        let time_so_far = |open: &OpenEntries| {
            let (_, start) = open.outermost().filter(|&(span, start)| will_exit(span, start))?;
            Some(now.saturating_sub(start.max(control.cleared_at)))
        };
        // An entry stays open across a clear, so this reads every shard, and not just the current
        // ones.
        for (_, shard) in self.shards.iter() {
            sums.add_open_entries(shard, time_so_far);
        }
        for (loss, count) in Loss::ALL.into_iter().zip(&self.losses) {
            sums.health.add(loss, count.load(Acquire));
        }
        self.add_gpu(&mut sums);
        let KernelLists { kernels, kernel_devices, gpu_idle } =
            self.collect_kernels(&mut sums, now);

        let named = |(id, series): (SeriesId, Series)| series.named(self.identity(id));
        let spans: Vec<Series> = sums.series.into_iter().map(named).collect();
        for overflow in spans.iter().filter(|series| series.is_overflow()) {
            sums.health.add(Loss::SeriesOverflowed, overflow.entries);
        }
        let start = control.began_at_wall.duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut snapshot = Snapshot {
            processes: vec![self.process()],
            start_unix_ns: start.as_nanos() as u64,
            elapsed_ns: now.saturating_sub(control.began_at),
            enabled: control.enabled,
            clears: control.clears,
            units: self.schema.quantities.iter().cloned().collect(),
            spans,
            tree: self.tree(sums.nodes),
            kernels,
            kernel_devices,
            gpu_idle,
            driver_calls: self.collect_driver_calls(),
            health: sums.health,
            gpu_cost: sums.gpu_cost,
            ..Snapshot::empty()
        };
        self.instruments.add_to(&mut snapshot, self);
        snapshot
    }

    /// For each thread, the id and the series of every span that it is in, the outermost first.
    pub(crate) fn open_stacks(&self) -> Vec<Vec<(u64, SeriesId)>> {
        let stack = |shard: &Shard| {
            Vec::from_iter(self.open_entries_of(shard).map(|open| (open.span, open.series)))
        };
        self.shards.iter().map(|(_, shard)| stack(shard)).collect()
    }

    /// The entries that a shard's thread is in, the outermost first.
    pub(super) fn open_entries_of(&self, shard: &Shard) -> impl Iterator<Item = OpenEntry> {
        // A node has a higher number than its parent, so the nodes come outermost first.
        shard.nodes.iter().filter_map(|(node, cells)| {
            let (span, start_ns) = cells.open.outermost()?;
            Some(OpenEntry { series: self.places.nodes.values.get(node)?.series, span, start_ns })
        })
    }

    /// The cells of one series in every shard. Unless the caller holds the guard of `hold_still`, a
    /// `clear` may come meanwhile and leave some cells half emptied.
    #[cfg(feature = "timeline")]
    fn cells_of(&self, series: SeriesId) -> impl Iterator<Item = &SeriesCells> {
        self.current_shards().filter_map(move |shard| Some(&**shard.series.get(series.0)?.get()?))
    }

    /// How many entries, or how many whole calls, of a series have ended. It is far cheaper than
    /// `totals_of`.
    #[cfg(feature = "timeline")]
    pub(crate) fn count_of(&self, (series, length_kind): super::timeline::Peers) -> u64 {
        self.cells_of(series)
            .map(|cells| cells.recent_average[length_kind as usize].calls.get())
            .sum()
    }

    /// The figures that the host has counted for one series. The result has no name and no GPU
    /// times.
    #[cfg(feature = "timeline")]
    pub(crate) fn totals_of(&self, series: SeriesId) -> Series {
        let mut totals = Series::default();
        for of_thread in self.cells_of(series).filter_map(|cells| self.read_series(cells)) {
            totals.add(&of_thread);
        }
        totals
    }

    /// A snapshot that has only the call tree, and the host's figures for a few series.
    #[cfg(feature = "timeline")]
    pub(crate) fn excerpt(&self, series: impl Iterator<Item = SeriesId>) -> Snapshot {
        let mut sums = Sums::default();
        for shard in self.current_shards() {
            sums.add_nodes_and_losses(shard);
        }
        let spans =
            series.map(|series| self.totals_of(series).named(self.identity(series))).collect();
        Snapshot {
            processes: vec![self.process()],
            spans,
            tree: self.tree(sums.nodes),
            ..Snapshot::empty()
        }
    }

    fn add_series(&self, sums: &mut Sums, shard: &Shard) {
        for (id, cells) in shard.used_series() {
            if let Some(series) = self.read_series(cells) {
                sums.series.entry(SeriesId(id)).or_default().add(&series);
            }
        }
    }

    /// One thread's figures for a series, or `None` if they are all zero.
    fn read_series(&self, cells: &SeriesCells) -> Option<Series> {
        // The writer counts an entry before its error. Reading in the opposite order means that we
        // never see an error without its entry.
        let (errors, entries, host_self_ns) =
            (cells.errors.get(), cells.entries.get(), cells.self_ns.get());
        // For the same reason, the failed calls are read before the lifetimes, which count the
        // calls.
        let failed = cells.failed.get();
        let [host, lifetime] = cells.times.read();
        let amounts =
            self.schema.quantities.iter().zip(cells.quantities.get().into_iter().flatten());
        let series = Series {
            entries,
            errors,
            host_ns: host.sum_ns,
            host_self_ns,
            closed: lifetime.count(),
            closed_reentered: cells.reentered.get(),
            closed_in_turn: cells.reentered_in_turn.get(),
            failed: Some(failed),
            lifetime_ns: (!lifetime.is_empty()).then_some(lifetime.sum_ns),
            host_distribution: host,
            lifetime_distribution: lifetime,
            quantities: amounts
                .filter_map(|((field, _), sum)| Some((field.clone(), sum.get()?)))
                .collect(),
            memory: cells.memory_used().collect(),
            ..Series::default()
        };
        (!series.is_nothing()).then_some(series)
    }

    /// Adds the GPU times of the timed entries, and the estimates for the entries that sampling
    /// left out.
    fn add_gpu(&self, sums: &mut Sums) {
        let mut totals = self.gpu.read(self.current_shards().map(|shard| &shard.gpu));
        sibling_estimates::estimate(&mut totals, &self.places, &sums.nodes);
        sums.health.gpu_unestimated = totals.unestimated.values().sum();
        sums.gpu_cost = totals.cost;
        sums.health.add(Loss::GpuFailed, totals.failed);
        for (id, gpu) in totals.nodes {
            let node = sums.nodes.entry(id).or_default();
            node.gpu = gpu;
            node.gpu.drop_needless_estimates(node.entries);
        }
        for (id, gpu) in totals.series {
            let series = sums.series.entry(id).or_default();
            let named = |(position, sum): (u8, f64)| {
                (self.schema.quantities[usize::from(position)].0.clone(), sum)
            };
            series.gpu = gpu.sums;
            series.gpu.drop_needless_estimates(series.entries);
            series.gpu_distribution = gpu.times;
            series.gpu_queue_distribution = gpu.queue_delays;
            series.gpu_quantities = gpu.quantities.into_iter().map(named).collect();
        }
    }

    /// The name, the target and the labels of a series.
    pub(crate) fn identity(&self, id: SeriesId) -> Identity {
        let Some(series) = self.places.series.values.get(id.0) else {
            return Identity::default();
        };
        let labels = match &series.labels {
            Some(values) => (self.schema.labels.iter().zip(values.iter()))
                .filter_map(|(field, value)| Some((field.clone(), value?.to_owned())))
                .collect(),
            None => [(OVERFLOW_LABEL.to_owned(), "true".to_owned())].into(),
        };
        Identity { name: series.name.to_string(), target: series.target.to_string(), labels }
    }

    /// Turns the nodes that have figures into a snapshot's call tree. It adds any missing
    /// ancestors, and gives each node its name and its parent's position in the list.
    fn tree(&self, mut nodes: BTreeMap<u32, TreeNode>) -> Vec<TreeNode> {
        let parent_of = |id: u32| {
            let parent = self.places.nodes.values.get(id)?.parent;
            (parent != NodeId::ROOT).then_some(parent.0)
        };
        // An ancestor has no figures if it was never entered, or was entered only before a clear.
        for mut id in nodes.keys().copied().collect::<Vec<u32>>() {
            while let Some(parent) = parent_of(id).filter(|parent| !nodes.contains_key(parent)) {
                nodes.insert(parent, TreeNode::default());
                id = parent;
            }
        }
        let ids: Vec<u32> = nodes.keys().copied().collect();
        let link = |(id, mut node): (u32, TreeNode)| {
            node.parent = parent_of(id).and_then(|parent| ids.binary_search(&parent).ok());
            if let Some(known) = self.places.nodes.values.get(id) {
                node.id = self.identity(known.series);
            }
            node
        };
        nodes.into_iter().map(link).collect()
    }
}

impl Sums {
    fn add_nodes_and_losses(&mut self, shard: &Shard) {
        for (id, cells) in shard.nodes.iter() {
            let (entries, host_self_ns) = (cells.entries.get(), cells.self_ns.get());
            if entries > 0 || host_self_ns > 0 {
                let host_ns = cells.host_ns.get();
                let node = TreeNode { entries, host_ns, host_self_ns, ..TreeNode::default() };
                self.nodes.entry(id).or_default().add(&node);
            }
        }
        for (id, cells) in shard.folded.iter() {
            self.health.add(Loss::TreeFolded, cells.entries.get());
            let host_self_ns = cells.self_ns.get();
            if host_self_ns > 0 {
                let node = TreeNode { host_self_ns, ..TreeNode::default() };
                self.nodes.entry(id).or_default().add(&node);
            }
        }
        for (loss, count) in Loss::ALL.into_iter().zip(&shard.losses) {
            self.health.add(loss, count.get());
        }
    }

    /// Adds the time so far of the entries that a shard's thread is still in.
    fn add_open_entries(
        &mut self,
        shard: &Shard,
        time_so_far: impl Fn(&OpenEntries) -> Option<u64>,
    ) {
        for (id, cells) in shard.used_series() {
            if let Some(ns) = time_so_far(&cells.open) {
                let series = self.series.entry(SeriesId(id)).or_default();
                series.open_ns = series.open_ns.saturating_add(ns);
            }
        }
        for (id, cells) in shard.nodes.iter() {
            if let Some(ns) = time_so_far(&cells.open) {
                let node = self.nodes.entry(id).or_default();
                node.open_ns = node.open_ns.saturating_add(ns);
            }
        }
    }
}
