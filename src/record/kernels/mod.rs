//! The totals of the GPU's work: kernels, copies and sets of memory. One such piece of work is a
//! [`GpuOperation`].
//!
//! The work is reported by CUPTI, or by the program itself for a queue from `Profiler::gpu_queue`.
//! Reports arrive late and on any thread, so the totals are not in the threads' shards, but in maps
//! under one lock.
//!
//! A piece of work is added only to the series and the node that launched it. Each snapshot then
//! adds those sums to the ancestors in the call tree. `devices` keeps each device's busy time, and
//! `idle` explains its gaps.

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
use self::idle::{DueGaps, Event, SpanHistories};
#[cfg(feature = "kernels")]
pub(crate) use self::names::MAX_NAME_BYTES;
pub(crate) use self::names::{KernelNames, NameId};
use self::queues::Queues;
pub(crate) use self::queues::{Outcome, QueueId, Ticket};
pub(crate) use self::run::{Began, Device, GpuOperation, LaunchSite, Origin};
use super::collect::Sums;
use super::places::NodeId;
use super::{Recorder, SeriesId};
use crate::base::sync::lock;
use crate::snapshot::Loss;
use crate::snapshot::{
    Figures, GpuIdle, KernelDevice, KernelKind, KernelRows, KernelSums, KernelTotals,
};

/// The most pairs of a series and a kernel's name. Work with a new pair then goes to its series'
/// overflow row.
const MAX_ROWS: usize = 20_000;
/// Once this many places have sums, work from an entry that has no node of its own counts only in
/// its series.
const MAX_PLACES: usize = 200_000;
/// How far in the future a piece of work may seem to end. Work cannot really end after it is
/// reported, but the GPU's clock and the host's may disagree. A time that is further ahead than
/// this is not believed.
pub(crate) const MAX_AHEAD_NS: u64 = 60_000_000_000;
/// How long before its launch a piece of work may seem to start. A start that is even earlier means
/// that the GPU's clock has jumped, and is not believed. Such work ends no gap, and does not shift
/// the rest of its stream in the timeline.
pub(crate) const MAX_LEAD_NS: u64 = 1_000_000_000;

/// The pieces of work that were reported together, and the counts of what was lost with them.
#[derive(Default)]
pub(crate) struct Batch<'a> {
    pub(crate) runs: &'a [GpuOperation],
    /// The events from which the gaps between pieces of work are found. An event with no device
    /// applies to every CUDA device.
    pub(crate) events: &'a [(Option<Device>, Event)],
    /// How many records the source had to drop.
    pub(crate) dropped: u64,
    /// How many pieces of work came with no usable times.
    pub(crate) untimed: u64,
    /// How many of `runs` have a launch that we did not see.
    pub(crate) unseen: u64,
}

/// All that a recorder knows of the GPU's work.
#[derive(Default)]
pub(crate) struct KernelStore {
    pub(crate) names: KernelNames,
    pub(crate) functions: DriverFunctions,
    pub(crate) histories: SpanHistories,
    /// The time from which threads must keep their histories, plus one. It is zero while no
    /// histories are needed.
    histories_since: AtomicU64,
    /// Whether CUPTI is timing kernels.
    is_on: AtomicBool,
    queues: Queues,
    totals: Mutex<WorkTotals>,
}

#[derive(Default)]
struct WorkTotals {
    /// How many times the totals have been cleared.
    clears: u64,
    /// The work that was launched directly at each place. A node can have several series, because
    /// an entry that finds the call tree full shares its ancestor's node.
    places: HashMap<(NodeId, SeriesId), KernelSums>,
    /// The count, the time and the bytes of the work, by the series that launched it and by its
    /// name.
    rows: HashMap<(Option<SeriesId>, NameId), [u64; 3]>,
    devices: Devices,
    /// One count for each of `LOSSES`.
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

impl KernelStore {
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Whether anything reports the GPU's work: CUPTI, or a queue of the program's.
    #[cfg_attr(not(feature = "timeline"), allow(dead_code))]
    pub(crate) fn has_a_source(&self) -> bool {
        self.is_on() || self.queues.is_in_use()
    }

    /// The name that the program gave to a queue. It is `None` for the queues past the limit.
    pub(crate) fn queue_name(&self, queue: QueueId) -> Option<&str> {
        self.queues.name(queue)
    }

    /// How a snapshot identifies a device: by its number, and for a queue also by its name.
    fn describe(&self, device: Device) -> (u32, Option<String>) {
        match device {
            Device::Cuda(number) => (number, None),
            Device::Queue(queue) => (queue.0, self.queue_name(queue).map(str::to_owned)),
        }
    }

    /// The time from which threads must record which span they are in. It is `None` while they need
    /// not.
    pub(crate) fn histories_since_ns(&self) -> Option<u64> {
        self.histories_since.load(Relaxed).checked_sub(1)
    }

    pub(super) fn clear(&self, clears: u64, now_ns: u64) {
        let totals = &mut *lock(&self.totals);
        let mut devices = std::mem::take(&mut totals.devices);
        devices.clear(now_ns);
        self.queues.give_up_pending();
        *totals = WorkTotals { clears, devices, ..WorkTotals::default() };
    }
}

impl WorkTotals {
    fn add(&mut self, batch: &Batch<'_>) {
        let mut overflowed = 0;
        for run in batch.runs {
            let is_in_overflow_row = self.add_run(run);
            overflowed += u64::from(is_in_overflow_row);
        }
        for &(device, event) in batch.events {
            self.devices.add_event(device, event);
        }
        let losses = [batch.dropped, batch.untimed, batch.unseen, overflowed];
        for (sum, count) in self.losses.iter_mut().zip(losses) {
            sum.add(&count);
        }
    }

    /// Adds a piece of work, and returns whether it went to an overflow row.
    fn add_run(&mut self, run: &GpuOperation) -> bool {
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
        for (sum, amount) in row.iter_mut().zip([1, run.ns, run.bytes]) {
            sum.add(&amount);
        }
        name == overflow
    }
}

fn sums_of(run: &GpuOperation) -> KernelSums {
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
    /// Notes that CUPTI has started or stopped timing kernels.
    pub(crate) fn note_kernel_switch(&self, is_on: bool) {
        self.kernels.is_on.store(is_on, Relaxed);
        self.follow_kernel_switches();
    }

    /// Starts or stops the devices' observed time, and the threads' histories that explain the
    /// devices' gaps. Call it whenever the profiler, CUPTI or the queues are turned on or off.
    /// Nothing is observed while the profiler is disabled.
    pub(super) fn follow_kernel_switches(&self) {
        let kernels = &self.kernels;
        let totals = &mut *lock(&kernels.totals);
        // The clock is read under the lock, so that no snapshot has already reported a later time
        // as observed.
        let now_ns = self.clock.now();
        let queues_are_on = self.is_enabled() && !kernels.queues.is_finished();
        let cuda_is_on = self.is_enabled() && kernels.is_on();
        totals.devices.observe(cuda_is_on, queues_are_on, now_ns);

        let needs_histories = cuda_is_on || queues_are_on && kernels.queues.is_any_calibrated();
        if needs_histories != kernels.histories_since_ns().is_some() {
            let since = if needs_histories { now_ns.saturating_add(1) } else { 0 };
            kernels.histories_since.store(since, Relaxed);
            self.advance_epoch();
        }
    }

    /// Adds a batch from CUPTI. `clears` is the number of clears when the batch was put together,
    /// and the batch is dropped if there has been another since. With this batch, CUPTI has
    /// reported all the work that began before `complete_until_ns`.
    pub(crate) fn add_kernels(&self, batch: &Batch<'_>, clears: u64, complete_until_ns: u64) {
        let at_risk_until_ns = self.kernels.histories.at_risk_until_ns();
        let mut totals = lock(&self.kernels.totals);
        if totals.clears == clears {
            totals.add(batch);
            totals.devices.cuda_complete_until_ns = complete_until_ns;
            totals.devices.count_gaps(self, DueGaps::Urgent { at_risk_until_ns });
            drop(totals);
            self.write_runs_to_timeline(batch.runs);
        }
    }

    /// Counts every gap that no late work can fill any more, and writes it to the timeline.
    pub(super) fn count_final_gaps(&self) {
        lock(&self.kernels.totals).devices.count_gaps(self, DueGaps::All);
    }

    fn write_runs_to_timeline(&self, runs: &[GpuOperation]) {
        if let Some(timeline) = self.timeline() {
            timeline.add_kernels(self, runs);
        }
    }

    /// Adds the figures of the GPU's work to the series and the nodes in `sums`, and returns the
    /// snapshot's lists.
    pub(super) fn collect_kernels(&self, sums: &mut Sums, now_ns: u64) -> KernelLists {
        let mut totals = lock(&self.kernels.totals);
        totals.devices.count_gaps(self, DueGaps::Old);
        let (places, rows, losses) = (totals.places.clone(), totals.rows.clone(), totals.losses);
        let devices = totals.devices.rows(self, now_ns);
        self.kernels.queues.add_to(&mut sums.health);
        drop(totals);

        for (loss, count) in LOSSES.into_iter().zip(losses) {
            sums.health.add(loss, count);
        }
        for (place, own) in places {
            self.add_with_ancestors(sums, place, own);
        }
        // Two mangled names can demangle to the same text, so the rows are merged again by name.
        let mut named = KernelRows::default();
        for ((series, name), [count, total_ns, bytes]) in rows {
            let (name, kind) = self.kernels.names.get(name);
            let (bytes, span) =
                ((kind != KernelKind::Kernel).then_some(bytes), series.map(|id| self.identity(id)));
            named.add(&KernelTotals { name: name.to_owned(), kind, count, total_ns, bytes, span });
        }
        let (mut kernel_devices, mut gpu_idle) = (Vec::new(), Vec::new());
        for (device, mut row, idle) in devices {
            if let Some(idle) = idle {
                let (rows, searched_ns) = idle.collect(self, device, sums);
                gpu_idle.extend(rows);
                row.searched_ns = Some(searched_ns);
            }
            kernel_devices.push(row);
        }
        KernelLists { kernels: named.finish(), kernel_devices, gpu_idle }
    }

    /// Adds the work that one place launched to that place and to its ancestors in the call tree. A
    /// series that occurs twice on the way up, as in a recursion, gets the work only once.
    fn add_with_ancestors(
        &self,
        sums: &mut Sums,
        (mut node, series): (NodeId, SeriesId),
        own: KernelSums,
    ) {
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
