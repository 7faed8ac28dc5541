//! The totals of what the GPU ran, as CUPTI and the program's own queues tell of it. Runs arrive late
//! and on any thread, so maps under a lock hold them.
//!
//! A run is added only where it was launched. A snapshot passes the sums up the call tree.

#![cfg_attr(not(feature = "kernels"), allow(dead_code))]

mod busy;
mod devices;
mod driver_calls;
pub(crate) mod idle;
mod names;
mod queue_clock;
mod queues;
mod run;
mod stopwatch;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;

use self::devices::Devices;
pub(crate) use self::driver_calls::{DriverFunctions, FunctionId};
use self::idle::{Due, Event, Histories};
#[cfg(feature = "kernels")]
pub(crate) use self::names::MAX_NAME_BYTES;
pub(crate) use self::names::{KernelNames, NameId};
use self::queues::Queues;
pub(crate) use self::queues::{Outcome, QueueId, Ticket};
pub(crate) use self::run::{Began, Device, Origin, Run, Site};
use super::collect::Sums;
use super::places::NodeId;
use super::{Recorder, SeriesId};
use crate::base::sync::lock;
use crate::snapshot::Loss;
use crate::snapshot::{
    Figures, GpuIdle, KernelDevice, KernelKind, KernelRows, KernelSums, KernelTotals,
};

const MAX_ROWS: usize = 20_000;
const MAX_PLACES: usize = 200_000;
/// Work cannot end after we are told of it. The clocks may disagree, but not by more than this.
pub(crate) const MAX_AHEAD_NS: u64 = 60_000_000_000;
/// Work that is stamped more than this before its launch has met a step of the GPU's clock. Its stamp
/// is not believed, so it ends no gap, and does not move the rest of its stream in the timeline.
pub(crate) const MAX_LEAD_NS: u64 = 1_000_000_000;

/// Runs that arrived together, and what was lost with them.
#[derive(Default)]
pub(crate) struct Batch<'a> {
    pub(crate) runs: &'a [Run],
    /// What the search for gaps needs to know. An event with no device is for every CUDA device.
    pub(crate) events: &'a [(Option<Device>, Event)],
    pub(crate) dropped: u64,
    pub(crate) untimed: u64,
    pub(crate) unseen: u64,
}

#[derive(Default)]
pub(crate) struct KernelBook {
    pub(crate) names: KernelNames,
    pub(crate) functions: DriverFunctions,
    pub(crate) histories: Histories,
    /// One more than the time since which threads are to keep their histories, or zero if they are not.
    histories_since: AtomicU64,
    /// Whether CUPTI is timing kernels.
    is_on: AtomicBool,
    queues: Queues,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    clears: u64,
    /// What each node and series launched itself. A node has several series if the tree is full.
    places: HashMap<(NodeId, SeriesId), KernelSums>,
    /// The count, the time and the bytes.
    rows: HashMap<(Option<SeriesId>, NameId), [u64; 3]>,
    devices: Devices,
    losses: [u64; 4],
}

/// The lists of a snapshot that come from the GPU's work.
pub(super) struct KernelLists {
    pub(super) kernels: Vec<KernelTotals>,
    pub(super) kernel_devices: Vec<KernelDevice>,
    pub(super) gpu_idle: Vec<GpuIdle>,
}

const LOSSES: [Loss; 4] = [
    Loss::KernelsDropped,
    Loss::KernelsUntimed,
    Loss::KernelsLaunchUnseen,
    Loss::KernelRowsOverflowed,
];

impl KernelBook {
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Whether spans may launch work that will be told of here.
    #[cfg_attr(not(feature = "timeline"), allow(dead_code))]
    pub(crate) fn has_a_source(&self) -> bool {
        self.is_on() || self.queues.is_in_use()
    }

    /// The name that the program gave to a queue, unless that was past the limit.
    pub(crate) fn queue_name(&self, queue: QueueId) -> Option<&str> {
        self.queues.name(queue)
    }

    /// The number and the queue's name by which a snapshot knows a device.
    fn describe(&self, device: Device) -> (u32, Option<String>) {
        match device {
            Device::Cuda(number) => (number, None),
            Device::Queue(queue) => (queue.0, self.queue_name(queue).map(str::to_owned)),
        }
    }

    /// Since when threads have to note which span they are in, if they have to.
    pub(crate) fn histories_since_ns(&self) -> Option<u64> {
        self.histories_since.load(Relaxed).checked_sub(1)
    }

    pub(super) fn clear(&self, clears: u64, now_ns: u64) {
        let totals = &mut *lock(&self.totals);
        let mut devices = std::mem::take(&mut totals.devices);
        devices.clear(now_ns);
        self.queues.give_up_pending();
        *totals = Totals { clears, devices, ..Totals::default() };
    }
}

impl Totals {
    fn add(&mut self, batch: &Batch<'_>) {
        let overflowed = batch.runs.iter().filter(|run| self.add_run(run)).count() as u64;
        for &(device, event) in batch.events {
            self.devices.add_event(device, event);
        }
        let losses = [batch.dropped, batch.untimed, batch.unseen, overflowed];
        self.losses.iter_mut().zip(losses).for_each(|(sum, count)| sum.add(&count));
    }

    /// Returns whether it went to an overflow row.
    fn add_run(&mut self, run: &Run) -> bool {
        self.devices.add_run(run);
        if let Some(place) = run.place {
            let has_room = self.places.len() < MAX_PLACES || !place.is_folded;
            let node = if has_room { place.node() } else { NodeId::ROOT };
            self.places.entry((node, place.series)).or_default().add(&sums_of(run));
        }
        let (series, overflow) = (run.place.map(|place| place.series), NameId::overflow(run.kind));
        let has_room = self.rows.len() < MAX_ROWS || self.rows.contains_key(&(series, run.name));
        let name = if has_room { run.name } else { overflow };
        let row = self.rows.entry((series, name)).or_default();
        row.iter_mut().zip([1, run.ns, run.bytes]).for_each(|(sum, amount)| sum.add(&amount));
        name == overflow
    }
}

fn sums_of(run: &Run) -> KernelSums {
    let only = |kind: KernelKind, amount: u64| Some(if run.kind == kind { amount } else { 0 });
    KernelSums {
        gpu_operations: 1,
        kernel_ns: only(KernelKind::Kernel, run.ns),
        kernel_self_ns: only(KernelKind::Kernel, run.ns),
        launches: only(KernelKind::Kernel, 1),
        copy_ns: only(KernelKind::Copy, run.ns),
        copy_bytes: only(KernelKind::Copy, run.bytes),
    }
}

impl Recorder {
    pub(crate) fn note_kernel_switch(&self, is_on: bool) {
        self.kernels.is_on.store(is_on, Relaxed);
        self.follow_kernel_switches();
    }

    /// Starts or stops observing the devices, and the threads' histories that explain their gaps. Nothing
    /// is observed while the profiler is disabled.
    pub(super) fn follow_kernel_switches(&self) {
        let book = &self.kernels;
        let totals = &mut *lock(&book.totals);
        // It is read under the lock, so that no snapshot has already shown a later time.
        let now_ns = self.clock.now();
        let queues_are_on = self.is_enabled() && !book.queues.is_finished();
        let cuda_is_on = self.is_enabled() && book.is_on();
        totals.devices.observe(cuda_is_on, queues_are_on, now_ns);

        let needs_histories = cuda_is_on || queues_are_on && book.queues.is_any_calibrated();
        if needs_histories != book.histories_since_ns().is_some() {
            let since = if needs_histories { now_ns.saturating_add(1) } else { 0 };
            book.histories_since.store(since, Relaxed);
            self.advance_epoch();
        }
    }

    /// Adds a batch of CUPTI's, unless the totals have been cleared more than `clears` times by now.
    /// With this batch, CUPTI has given all the work that began before `complete_until_ns`.
    pub(crate) fn add_kernels(&self, batch: &Batch<'_>, clears: u64, complete_until_ns: u64) {
        let fading_until_ns = self.kernels.histories.fading_until_ns();
        let mut totals = lock(&self.kernels.totals);
        if totals.clears == clears {
            totals.add(batch);
            totals.devices.cuda_complete_until_ns = complete_until_ns;
            totals.devices.settle(self, Due::Urgent { fading_until_ns });
            drop(totals);
            self.draw_kernels(batch.runs);
        }
    }

    /// Counts and draws all the gaps that are final.
    pub(super) fn settle_gaps(&self) {
        lock(&self.kernels.totals).devices.settle(self, Due::All);
    }

    fn draw_kernels(&self, runs: &[Run]) {
        if let Some(timeline) = self.timeline() {
            timeline.add_kernels(self, runs);
        }
    }

    /// Adds the kernels' figures to the series and the nodes, and returns the snapshot's lists.
    pub(super) fn collect_kernels(&self, sums: &mut Sums, now_ns: u64) -> KernelLists {
        let mut totals = lock(&self.kernels.totals);
        totals.devices.settle(self, Due::Old);
        let (places, rows, losses) = (totals.places.clone(), totals.rows.clone(), totals.losses);
        let devices = totals.devices.rows(self, now_ns);
        self.kernels.queues.add_to(&mut sums.health);
        drop(totals);

        LOSSES.into_iter().zip(losses).for_each(|(loss, count)| sums.health.add(loss, count));
        places.into_iter().for_each(|(place, own)| self.pass_up(sums, place, own));
        // Two mangled names can have one meaning.
        let mut named = KernelRows::default();
        for ((series, name), [count, total_ns, bytes]) in rows {
            let (name, kind) = self.kernels.names.get(name);
            let (bytes, span) =
                ((kind != KernelKind::Kernel).then_some(bytes), series.map(|id| self.identity(id)));
            named.add(&KernelTotals { name: name.to_owned(), kind, count, total_ns, bytes, span });
        }
        let (mut kernel_devices, mut gpu_idle) = (Vec::new(), Vec::new());
        for (device, mut row, idle) in devices {
            if let Some((rows, searched_ns)) = idle.map(|idle| idle.collect(self, device, sums)) {
                gpu_idle.extend(rows);
                row.searched_ns = Some(searched_ns);
            }
            kernel_devices.push(row);
        }
        KernelLists { kernels: named.finish(), kernel_devices, gpu_idle }
    }

    /// Adds what one place launched to it and to its ancestors. A series that is among them twice
    /// gets it once.
    fn pass_up(&self, sums: &mut Sums, (mut node, series): (NodeId, SeriesId), own: KernelSums) {
        let inherited = KernelSums { kernel_self_ns: Some(0), ..own };
        sums.series.entry(series).or_default().kernels.add(&own);
        let (mut credited, mut for_node) = (vec![series], &own);
        while let Some(known) =
            self.places.nodes.values.get(node.0).filter(|_| node != NodeId::ROOT)
        {
            sums.nodes.entry(node.0).or_default().kernels.add(for_node);
            if !credited.contains(&known.series) {
                credited.push(known.series);
                sums.series.entry(known.series).or_default().kernels.add(&inherited);
            }
            (node, for_node) = (known.parent, &inherited);
        }
    }
}
