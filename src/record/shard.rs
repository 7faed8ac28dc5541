//! One thread's share of the totals.

use super::cell::{Amount, Cell};
use super::histogram::Histograms;
use super::instruments::cells::{MemoryCells, MetricCells, StatCells};
use super::pace::Pace;
use super::places::Place;
use crate::base::paged::{Chunked, Paged};
use crate::base::sync::OnceLock;
use crate::snapshot::{Loss, MemoryKind, MemoryUse};

/// The cells that one thread writes, and that snapshots read. When the thread ends, the shard passes
/// with its totals to the next new thread, so memory follows the peak number of threads.
#[derive(Default)]
pub(crate) struct Shard {
    /// The number of clears that these cells reflect. Only the writer may empty them, so until
    /// it has caught up a snapshot passes them over.
    pub(super) clears: Cell,
    pub(super) series: Chunked<OnceLock<Box<SeriesCells>>>,
    pub(super) nodes: Chunked<NodeCells>,
    /// By node, the entries below it for which the tree had no room. A snapshot adds their self time
    /// to the node's, and counts them as a loss.
    pub(super) folded: Chunked<NodeCells>,
    pub(crate) metrics: Paged<MetricCells>,
    pub(crate) stats: Paged<StatCells>,
    pub(crate) gpu: GpuCells,
    pub(super) losses: [Cell; Loss::COUNT],
    pub(super) lane: Lane,
}

/// What one thread counts of its own GPU timing.
#[derive(Default)]
pub(crate) struct GpuCells {
    /// By series, the roots that sampling left out.
    pub(crate) left_out: Paged<Cell>,
    pub(crate) cost_ns: Cell,
    pub(crate) thread_ns: Cell,
}

impl GpuCells {
    fn reset(&self) {
        self.left_out.iter().for_each(|(_, cell)| cell.set(0));
        self.cost_ns.set(0);
        self.thread_ns.set(0);
    }
}

/// A shard's part in the flight recorder.
#[derive(Default)]
pub(super) struct Lane {
    /// The serial of the latest block that it has written.
    pub(super) chain: Cell,
    /// The id and the name of the thread that has it now.
    pub(super) thread: [Cell; 5],
}

#[derive(Default)]
pub(crate) struct SeriesCells {
    pub(crate) open: OpenEntries,
    pub(crate) entries: Cell,
    pub(crate) errors: Cell,
    pub(super) self_ns: Cell,
    /// How long the series was entered before the outermost of the open entries began. It is zero
    /// unless an outer entry has exited out of order.
    pub(crate) head_start: Cell,
    /// The host times and the lifetimes.
    pub(crate) times: Histograms,
    /// The pace of the host times and of the lifetimes. Only the flight recorder keeps them.
    pub(crate) pace: [Pace; 2],
    /// The calls that ended having failed.
    pub(crate) failed: Cell,
    /// The calls that were entered more than once, and those of them that began after the first such
    /// call had ended, which was at `first_reentered_end`.
    pub(super) reentered: Cell,
    pub(super) in_turn: Cell,
    first_reentered_end: Cell,
    /// When the latest entry ended that recorded a host time, and the latest that recorded none
    /// because it was inside another of the series. A label that comes late is checked against them.
    pub(crate) last_timed_exit: Cell,
    pub(crate) last_inner_exit: Cell,
    pub(super) quantities: OnceLock<Box<[Amount]>>,
    memory: OnceLock<Box<[MemoryCells; MemoryKind::ALL.len()]>>,
    /// The count and the time of its blocking calls to the driver, by the function's number.
    driver_calls: OnceLock<Box<Paged<[Cell; 2]>>>,
}

#[derive(Default)]
pub(super) struct NodeCells {
    pub(super) open: OpenEntries,
    pub(super) entries: Cell,
    pub(super) host_ns: Cell,
    pub(super) self_ns: Cell,
}

/// The entries of one series or node that the writer is inside. A snapshot sees the outermost.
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

    /// The span and the start of the outermost entry. In a race the start is a later entry's.
    pub(super) fn outermost(&self) -> Option<(u64, u64)> {
        (self.count.get() != 0).then(|| (self.span.get(), self.start.get()))
    }
}

/// One thread's cells for one place.
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a> {
    pub(crate) place: Place,
    pub(crate) series: &'a SeriesCells,
    /// They are among the shard's `folded` if the place is.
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

    /// Names the outermost entry anew, after entries have changed their order or their start.
    pub(crate) fn set_outermost(&self, span: u64, start: u64) {
        self.series.open.set_outermost(span, start);
        self.node.open.set_outermost(span, start);
    }

    /// Adds an entry that has ended. It comes after `end`, so that no snapshot has the entry both
    /// in a total and as open.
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
    /// Takes the host time of an entry that ended at `end`. Only an outermost entry records it.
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
            self.in_turn.add(1);
        }
        self.reentered.add(1);
    }

    /// The cells for each kind of memory.
    pub(crate) fn memory(&self) -> &[MemoryCells] {
        &**self.memory.get_or_init(Box::default)
    }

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

    /// The number, the count and the time of each function of the driver that it has called.
    pub(super) fn driver_calls(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let all = self.driver_calls.get().into_iter().flat_map(|cells| cells.iter());
        all.map(|(function, [count, ns])| (function, count.get(), ns.get())).filter(|row| row.1 > 0)
    }

    /// The sum of each of the profiler's `len` quantities.
    pub(crate) fn quantities(&self, len: usize) -> &[Amount] {
        self.quantities.get_or_init(|| (0..len).map(|_| Amount::default()).collect())
    }

    fn reset(&self) {
        let Self {
            open: _,
            entries,
            errors,
            self_ns,
            head_start,
            times,
            pace,
            failed,
            reentered,
            in_turn,
            first_reentered_end: _,
            last_timed_exit,
            last_inner_exit,
            quantities,
            memory,
            driver_calls,
        } = self;
        [
            entries,
            errors,
            self_ns,
            head_start,
            failed,
            reentered,
            in_turn,
            last_timed_exit,
            last_inner_exit,
        ]
        .into_iter()
        .for_each(|cell| cell.set(0));
        times.reset();
        pace.iter().for_each(Pace::reset);
        quantities.get().into_iter().flatten().for_each(Amount::reset);
        for memory in memory.get().into_iter().flat_map(|kinds| kinds.iter()) {
            memory.set(MemoryUse::default());
        }
        for (_, cells) in driver_calls.get().into_iter().flat_map(|cells| cells.iter()) {
            cells.iter().for_each(|cell| cell.set(0));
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

    /// Empties the cells if there was a clear since they were last written.
    pub(crate) fn catch_up(&self, clears: u64) {
        if self.clears.get() == clears {
            return;
        }
        self.used_series().for_each(|(_, cells)| cells.reset());
        let nodes = self.nodes.iter().chain(self.folded.iter());
        for (_, NodeCells { open: _, entries, host_ns, self_ns }) in nodes {
            [entries, host_ns, self_ns].into_iter().for_each(|cell| cell.set(0));
        }
        self.metrics.iter().for_each(|(_, cells)| cells.reset());
        self.stats.iter().for_each(|(_, cells)| cells.reset());
        self.gpu.reset();
        self.losses.iter().for_each(|cell| cell.set(0));
        self.clears.set(clears);
    }
}
