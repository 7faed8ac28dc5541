//! One thread's share of the totals, which is called a *shard*.
//!
//! A shard is made of [`Cell`]s. Its thread writes them with no lock, and snapshots read them from
//! other threads. An *entry* is one enter of a span to its exit. A *call* is a span's whole life,
//! from its first enter until it is dropped, and its length is its *lifetime*.

use super::cell::{Amount, Cell};
use super::histogram::Histograms;
use super::instruments::cells::{MemoryCells, MetricCells, StatCells};
use super::places::Place;
use super::recent_average::RecentAverage;
use crate::base::paged::{Chunked, Paged};
use crate::base::sync::OnceLock;
use crate::snapshot::{Loss, MemoryKind, MemoryUse};

/// The cells that one thread writes, and that snapshots read. When the thread ends, the shard
/// passes with its totals to the next new thread. So memory grows with the most threads that are
/// alive at once, and not with all that ever ran.
#[derive(Default)]
pub(crate) struct Shard {
    /// How many clears had happened when these cells were last emptied. Only the shard's thread may
    /// empty them, so snapshots skip the shard while this number is behind the recorder's.
    pub(super) clears: Cell,
    /// The cells of each series, by [`SeriesId`](super::SeriesId).
    pub(super) series: Chunked<OnceLock<Box<SeriesCells>>>,
    /// The cells of each node of the call tree, by the node's number.
    pub(super) nodes: Chunked<NodeCells>,
    /// The cells for entries that got no node of their own because the call tree was full. They are
    /// under the number of the nearest ancestor that has a node. A snapshot adds their self time to
    /// that node, and reports their count as `Loss::TreeFolded`.
    pub(super) folded: Chunked<NodeCells>,
    pub(crate) metrics: Paged<MetricCells>,
    pub(crate) stats: Paged<StatCells>,
    pub(crate) gpu: GpuCells,
    /// The health counters, which count what could not be measured.
    pub(super) losses: [Cell; Loss::COUNT],
    pub(super) timeline: ShardTimeline,
}

/// One thread's counts of what GPU timing has skipped and what it has cost.
#[derive(Default)]
pub(crate) struct GpuCells {
    /// For each series, how many of its roots sampling has left untimed. A root is an outermost
    /// entry, which is timed or left out together with everything inside it.
    pub(crate) left_out: Paged<Cell>,
    /// The time that the thread has spent on GPU timing.
    pub(crate) cost_ns: Cell,
    /// The thread's elapsed time, of which `cost_ns` is a share. Long pauses are cut short.
    pub(crate) thread_ns: Cell,
}

impl GpuCells {
    fn reset(&self) {
        for (_, count) in self.left_out.iter() {
            count.set(0);
        }
        self.cost_ns.set(0);
        self.thread_ns.set(0);
    }
}

/// What a reader needs to find this shard's records in the flight recorder.
#[derive(Default)]
pub(super) struct ShardTimeline {
    /// The serial number of the latest block of the ring that was written for this shard.
    pub(super) latest_block: Cell,
    /// The id and the name of the thread that has the shard now, as the words of a `ThreadName`.
    pub(super) thread: [Cell; 5],
}

/// One thread's totals for one series.
#[derive(Default)]
pub(crate) struct SeriesCells {
    pub(crate) open: OpenEntries,
    pub(crate) entries: Cell,
    pub(crate) errors: Cell,
    pub(super) self_ns: Cell,
    /// Time to add to the host time of the outermost open entry when it exits. Say that A and then
    /// B of this series are entered, and A exits first. B is now the outermost entry, and has to
    /// account for the time from A's start to its own. This is zero unless entries exit out of
    /// order like that.
    pub(crate) head_start: Cell,
    /// The histograms of the entries' host times and of the calls' lifetimes.
    pub(crate) times: Histograms,
    /// The recent average of the host times and that of the lifetimes, indexed by `LengthKind`.
    /// They are kept only while the flight recorder is on.
    pub(crate) recent_average: [RecentAverage; 2],
    /// The calls that ended having failed.
    pub(crate) failed: Cell,
    /// How many calls were entered more than once.
    pub(super) reentered: Cell,
    /// How many of the `reentered` calls began after the first of them had ended. A service's
    /// requests take turns like that, and the spans that a model stores do not.
    pub(super) reentered_in_turn: Cell,
    /// When the first of the `reentered` calls ended.
    first_reentered_end: Cell,
    /// When the latest entry that recorded a host time ended. If a late label moves an open entry
    /// to another series, this and `last_inner_exit` tell whether some time is now counted twice or
    /// lost.
    pub(crate) last_timed_exit: Cell,
    /// When the latest entry ended that recorded no host time, because it was inside another entry
    /// of this series.
    pub(crate) last_inner_exit: Cell,
    pub(super) quantities: OnceLock<Box<[Amount]>>,
    memory: OnceLock<Box<[MemoryCells; MemoryKind::ALL.len()]>>,
    /// The count and the total time of the blocking calls to the CUDA driver, by the number of the
    /// driver's function.
    driver_calls: OnceLock<Box<Paged<[Cell; 2]>>>,
}

/// One thread's totals for one node of the call tree.
#[derive(Default)]
pub(super) struct NodeCells {
    pub(super) open: OpenEntries,
    pub(super) entries: Cell,
    pub(super) host_ns: Cell,
    pub(super) self_ns: Cell,
}

/// The entries of one series or node that the thread is inside now. There are several in a
/// recursion, and only the span and the start of the outermost are kept for snapshots.
#[derive(Default)]
pub(crate) struct OpenEntries {
    count: Cell,
    span: Cell,
    start: Cell,
}

impl OpenEntries {
    #[inline(always)]
    pub(super) fn begin(&self, span: u64, start: u64) {
        let count = self.count.get();
        if count == 0 {
            self.set_outermost(span, start);
        }
        self.count.set(count + 1);
    }

    /// Ends an entry, and returns whether it was the only one.
    #[inline(always)]
    pub(super) fn end(&self) -> bool {
        let count = self.count.get().wrapping_sub(1);
        self.count.set(count);
        count == 0
    }

    #[inline(always)]
    fn set_outermost(&self, span: u64, start: u64) {
        self.start.set(start);
        self.span.set(span);
    }

    /// The span's id and the start of the outermost entry, if any entry is open. If the thread
    /// moves on during the read, the start may be that of a later entry, but never that of an
    /// earlier one.
    pub(super) fn outermost(&self) -> Option<(u64, u64)> {
        (self.count.get() != 0).then(|| (self.span.get(), self.start.get()))
    }
}

/// The cells in which one thread counts the entries of one [`Place`].
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a> {
    pub(crate) place: Place,
    pub(crate) series: &'a SeriesCells,
    /// They are in `Shard::folded` if the place is folded, and otherwise in `Shard::nodes`.
    node: &'a NodeCells,
}

impl Cells<'_> {
    /// Shows snapshots that an entry is in progress.
    #[inline(always)]
    pub(crate) fn begin(&self, span: u64, start: u64) {
        self.series.open.begin(span, start);
        self.node.open.begin(span, start);
    }

    /// Undoes `begin`, and returns whether the thread is now outside the series.
    #[inline(always)]
    pub(crate) fn end(&self) -> bool {
        self.node.open.end();
        self.series.open.end()
    }

    /// Tells snapshots which open entry is now the outermost, after entries have changed their
    /// order or their start.
    pub(crate) fn set_outermost(&self, span: u64, start: u64) {
        self.series.open.set_outermost(span, start);
        self.node.open.set_outermost(span, start);
    }

    /// Adds an entry that has ended to the totals. Call it after `end`, so that no snapshot counts
    /// the entry both in a total and as open.
    #[inline(always)]
    pub(crate) fn add_entry(&self, host_ns: u64, self_ns: u64) {
        self.series.entries.add(1);
        self.series.self_ns.add(self_ns);
        self.node.self_ns.add(self_ns);
        self.node.entries.add(1);
        self.node.host_ns.add(host_ns);
    }
}

impl SeriesCells {
    /// Records the host time of an entry that ended at `end`. An entry inside another of its series
    /// records no time, since the outer entry's time includes it.
    #[inline(always)]
    pub(crate) fn record_host(&self, is_outermost: bool, ns: u64, end: u64) {
        if is_outermost {
            self.last_timed_exit.set(end);
            self.times.record_host(ns);
        } else {
            self.last_inner_exit.set(end);
        }
    }

    /// Counts a call that was entered more than once.
    pub(crate) fn count_reentered(&self, start: u64, end: u64) {
        if self.reentered.get() == 0 {
            self.first_reentered_end.set(end);
        } else if start >= self.first_reentered_end.get() {
            self.reentered_in_turn.add(1);
        }
        self.reentered.add(1);
    }

    /// The cells for each kind of memory.
    pub(crate) fn memory(&self) -> &[MemoryCells] {
        &**self.memory.get_or_init(Box::default)
    }

    /// The use of each kind of memory that the series has allocated.
    pub(super) fn memory_used(&self) -> impl Iterator<Item = (MemoryKind, MemoryUse)> {
        let used =
            self.memory.get().into_iter().flat_map(|cells| cells.iter().map(MemoryCells::get));
        MemoryKind::ALL.into_iter().zip(used).filter(|(_, used)| *used != MemoryUse::default())
    }

    #[cfg(feature = "kernels")]
    pub(crate) fn add_driver_call(&self, function: u32, ns: u64) {
        let [count, total_ns] = self.driver_calls.get_or_init(Box::default).at(function);
        total_ns.add(ns);
        count.add(1);
    }

    /// For each function of the driver that was called: its number, the count of calls and their
    /// total time.
    pub(super) fn driver_calls(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let all = self.driver_calls.get().into_iter().flat_map(|cells| cells.iter());
        all.map(|(function, [count, ns])| (function, count.get(), ns.get()))
            .filter(|&(_, count, _)| count > 0)
    }

    /// The sum of each of the profiler's `len` quantities.
    pub(crate) fn quantities(&self, len: usize) -> &[Amount] {
        self.quantities.get_or_init(|| (0..len).map(|_| Amount::default()).collect())
    }

    /// Empties the totals after a clear. Open entries stay open.
    fn reset(&self) {
        let Self {
            open: _,
            entries,
            errors,
            self_ns,
            head_start,
            times,
            recent_average,
            failed,
            reentered,
            reentered_in_turn,
            first_reentered_end: _,
            last_timed_exit,
            last_inner_exit,
            quantities,
            memory,
            driver_calls,
        } = self;
        for cell in [
            entries,
            errors,
            self_ns,
            head_start,
            failed,
            reentered,
            reentered_in_turn,
            last_timed_exit,
            last_inner_exit,
        ] {
            cell.set(0);
        }
        times.reset();
        for average in recent_average {
            average.reset();
        }
        if let Some(sums) = quantities.get() {
            for sum in sums {
                sum.reset();
            }
        }
        if let Some(kinds) = memory.get() {
            for cells in kinds.iter() {
                cells.set(MemoryUse::default());
            }
        }
        if let Some(functions) = driver_calls.get() {
            for (_, [count, total_ns]) in functions.iter() {
                count.set(0);
                total_ns.set(0);
            }
        }
    }
}

impl Shard {
    pub(crate) fn cells(&self, place: Place) -> Cells<'_> {
        let series = self.series.at(place.series.0).get_or_init(Box::default);
        let nodes = if place.is_folded { &self.folded } else { &self.nodes };
        Cells { place, series, node: nodes.at(place.node().0) }
    }

    /// The series that the thread has used, by number.
    pub(super) fn used_series(&self) -> impl Iterator<Item = (u32, &SeriesCells)> {
        self.series.iter().filter_map(|(number, cells)| Some((number, &**cells.get()?)))
    }

    #[inline]
    pub(crate) fn count(&self, loss: Loss) {
        self.losses[loss as usize].add(1);
    }

    /// Empties the cells if the totals have been cleared since they were last emptied. `clears` is
    /// the recorder's number of clears. Only the shard's own thread may call this.
    pub(crate) fn catch_up(&self, clears: u64) {
        if self.clears.get() == clears {
            return;
        }
        for (_, cells) in self.used_series() {
            cells.reset();
        }
        let nodes = self.nodes.iter().chain(self.folded.iter());
        for (_, NodeCells { open: _, entries, host_ns, self_ns }) in nodes {
            entries.set(0);
            host_ns.set(0);
            self_ns.set(0);
        }
        for (_, cells) in self.metrics.iter() {
            cells.reset();
        }
        for (_, cells) in self.stats.iter() {
            cells.reset();
        }
        self.gpu.reset();
        for count in &self.losses {
            count.set(0);
        }
        // This comes last, since snapshots read the shard as soon as they see it.
        self.clears.set(clears);
    }
}
