//! The totals of what the GPU ran, as CUPTI and the program's own queues tell of it. Runs arrive late
//! and on any thread, so maps under a lock hold them.
//!
//! A run is added only where it was launched. A snapshot passes the sums up the call tree.

#![cfg_attr(not(feature = "kernels"), allow(dead_code))]

mod busy;
mod names;
mod queue_clock;
mod queues;
mod run;
mod stopwatch;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;

use self::busy::Busy;
#[cfg(feature = "kernels")]
pub(crate) use self::names::MAX_NAME_BYTES;
pub(crate) use self::names::{KernelNames, NameId};
pub(crate) use self::queues::{Outcome, QueueId, Ticket};
use self::queues::{QueueStates, Queues};
pub(crate) use self::run::{Began, Device, Origin, Run, Site};
use self::stopwatch::Stopwatch;
use super::collect::Sums;
use super::places::NodeId;
use super::{Recorder, SeriesId};
use crate::base::sync::lock;
use crate::snapshot::Loss;
use crate::snapshot::{Figures, KernelDevice, KernelKind, KernelRows, KernelSums, KernelTotals};

const MAX_ROWS: usize = 20_000;
const MAX_PLACES: usize = 200_000;
const MAX_CUDA_DEVICES: usize = 256;

/// Runs that arrived together, and what was lost with them.
#[derive(Default)]
pub(crate) struct Batch<'a> {
    pub(crate) runs: &'a [Run],
    pub(crate) dropped: u64,
    pub(crate) untimed: u64,
    pub(crate) unseen: u64,
}

#[derive(Default)]
pub(crate) struct KernelBook {
    pub(crate) names: KernelNames,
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
    devices: BTreeMap<Device, Busy>,
    losses: [u64; 4],
    /// It runs while CUPTI is timing kernels and the profiler is enabled.
    cuda_observed: Stopwatch,
    queues: QueueStates,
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

    pub(super) fn clear(&self, clears: u64, now_ns: u64) {
        let totals = &mut *lock(&self.totals);
        let Totals { mut cuda_observed, mut queues, .. } = std::mem::take(totals);
        cuda_observed.reset(now_ns);
        queues.clear(now_ns);
        self.queues.give_up_pending();
        *totals = Totals { clears, cuda_observed, queues, ..Totals::default() };
    }
}

impl Totals {
    fn add(&mut self, batch: &Batch<'_>) {
        let overflowed = batch.runs.iter().filter(|run| self.add_run(run)).count() as u64;
        let losses = [batch.dropped, batch.untimed, batch.unseen, overflowed];
        self.losses.iter_mut().zip(losses).for_each(|(sum, count)| sum.add(&count));
    }

    /// Returns whether it went to an overflow row.
    fn add_run(&mut self, run: &Run) -> bool {
        let has_busy_time = match run.device {
            Device::Cuda(_) => {
                let cuda_devices = self.devices.keys().filter(|key| matches!(key, Device::Cuda(_)));
                self.devices.contains_key(&run.device) || cuda_devices.count() < MAX_CUDA_DEVICES
            }
            Device::Queue(queue) => queue != QueueId::OTHERS,
        };
        if has_busy_time {
            self.devices.entry(run.device).or_default().add(run.start_ns, run.ns);
        }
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

    /// Nothing is observed while the profiler is disabled.
    pub(super) fn follow_kernel_switches(&self) {
        let book = &self.kernels;
        let totals = &mut *lock(&book.totals);
        // It is read under the lock, so that no snapshot has already shown a later time.
        let now_ns = self.clock.now();
        totals.cuda_observed.set_running(self.is_enabled() && book.is_on(), now_ns);
        totals.queues.enabled.set_running(self.is_enabled() && !book.queues.is_finished(), now_ns);
    }

    /// Adds a batch of CUPTI's, unless the totals have been cleared more than `clears` times by now.
    pub(crate) fn add_kernels(&self, batch: &Batch<'_>, clears: u64) {
        let mut totals = lock(&self.kernels.totals);
        if totals.clears == clears {
            totals.add(batch);
            drop(totals);
            self.draw_kernels(batch.runs);
        }
    }

    fn draw_kernels(&self, runs: &[Run]) {
        if let Some(timeline) = self.timeline() {
            timeline.add_kernels(self, runs);
        }
    }

    /// Adds the kernels' figures to the series and the nodes, and returns the snapshot's two lists.
    pub(super) fn collect_kernels(
        &self,
        sums: &mut Sums,
        now_ns: u64,
    ) -> (Vec<KernelTotals>, Vec<KernelDevice>) {
        let mut totals = lock(&self.kernels.totals);
        let (places, rows, losses) = (totals.places.clone(), totals.rows.clone(), totals.losses);
        let devices = self.busy_devices(&mut totals, now_ns);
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
        (named.finish(), devices)
    }

    fn busy_devices(&self, totals: &mut Totals, now_ns: u64) -> Vec<KernelDevice> {
        let Totals { devices, cuda_observed, queues, .. } = totals;
        let row = |(&device, busy): (&Device, &mut Busy)| {
            let (process, busy_ns) = (self.process(), busy.union_ns());
            match device {
                Device::Cuda(device) => {
                    let observed_ns = cuda_observed.read(now_ns);
                    KernelDevice { process, device, queue: None, busy_ns, observed_ns }
                }
                Device::Queue(queue) => {
                    // The queue's clock may run faster than ours, and work that has only a length
                    // may have overlapped. Neither may make the queue more than 100% busy.
                    let observed_ns = queues.observed_ns(queue, now_ns).max(busy_ns);
                    let busy_ns = busy_ns.saturating_add(busy.unplaced_ns).min(observed_ns);
                    let name = self.kernels.queue_name(queue).map(str::to_owned);
                    KernelDevice { process, device: queue.0, queue: name, busy_ns, observed_ns }
                }
            }
        };
        devices.iter_mut().map(row).collect()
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
