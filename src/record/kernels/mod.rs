//! The totals of what the GPU ran. They arrive late and in batches, so maps under a lock hold them.
//!
//! A run is added only where it was launched. A snapshot passes the sums up the call tree.

#![cfg_attr(not(feature = "kernels"), allow(dead_code))]

mod busy;
mod names;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;

use self::busy::Busy;
#[cfg(feature = "kernels")]
pub(crate) use self::names::MAX_NAME_BYTES;
pub(crate) use self::names::{KernelNames, NameId};
use super::collect::Sums;
use super::places::NodeId;
use super::timeline::SpanKey;
use super::{Place, Recorder, SeriesId};
use crate::base::sync::lock;
use crate::snapshot::Loss;
use crate::snapshot::{Figures, KernelDevice, KernelKind, KernelRows, KernelSums, KernelTotals};

const MAX_ROWS: usize = 20_000;
const MAX_PLACES: usize = 200_000;
const MAX_DEVICES: usize = 256;

/// One kernel, copy or set that has run.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) name: NameId,
    pub(crate) kind: KernelKind,
    /// Where it is credited, unless that is to no span.
    pub(crate) place: Option<Place>,
    pub(crate) origin: Option<Origin>,
    pub(crate) device: u32,
    pub(crate) stream: u32,
    /// Its start on the source's clock, which the runs of all batches share.
    pub(crate) start_ns: u64,
    pub(crate) ns: u64,
    pub(crate) bytes: u64,
}

/// The entry in which a run was launched, as the flight recorder knows it.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) thread: u64,
    pub(crate) span: SpanKey,
    pub(crate) entry_start_ns: u64,
    pub(crate) launch_ns: u64,
}

/// Runs that arrived together, and what was lost with them.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) runs: Vec<Run>,
    /// The number of clears that they belong after.
    pub(crate) clears: u64,
    /// What turns a time of the source's into one of ours, by a wrapping addition.
    pub(crate) to_our_clock: u64,
    pub(crate) dropped: u64,
    pub(crate) untimed: u64,
    pub(crate) unseen: u64,
}

#[derive(Default)]
pub(crate) struct KernelBook {
    pub(crate) names: KernelNames,
    is_on: AtomicBool,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    clears: u64,
    /// What each node and series launched itself. A node has several series if the tree is full.
    places: HashMap<(NodeId, SeriesId), KernelSums>,
    /// The count, the time and the bytes.
    rows: HashMap<(Option<SeriesId>, NameId), [u64; 3]>,
    devices: BTreeMap<u32, Busy>,
    losses: [u64; 4],
    /// How long devices have been observed, before the time since which they are observed now.
    observed_ns: u64,
    on_since: Option<u64>,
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

    pub(super) fn clear(&self, clears: u64, now_ns: u64) {
        let totals = &mut *lock(&self.totals);
        *totals = Totals { clears, on_since: totals.on_since.map(|_| now_ns), ..Totals::default() };
    }
}

impl Totals {
    fn observed_ns(&self, now_ns: u64) -> u64 {
        self.observed_ns + self.on_since.map_or(0, |since| now_ns.saturating_sub(since))
    }

    /// Returns whether it went to an overflow row.
    fn add(&mut self, run: &Run) -> bool {
        if self.devices.len() < MAX_DEVICES || self.devices.contains_key(&run.device) {
            self.devices.entry(run.device).or_default().add(run.start_ns, run.start_ns + run.ns);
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

    /// Devices are observed while kernel timing is on and the profiler is enabled.
    pub(super) fn follow_kernel_switches(&self) {
        let now_ns = self.clock.now();
        let totals = &mut *lock(&self.kernels.totals);
        totals.observed_ns = totals.observed_ns(now_ns);
        totals.on_since = (self.kernels.is_on() && self.is_enabled()).then_some(now_ns);
    }

    pub(crate) fn add_kernels(&self, batch: &Batch) {
        {
            let totals = &mut *lock(&self.kernels.totals);
            if totals.clears != batch.clears {
                return;
            }
            let overflowed = batch.runs.iter().filter(|run| totals.add(run)).count() as u64;
            let losses = [batch.dropped, batch.untimed, batch.unseen, overflowed];
            totals.losses.iter_mut().zip(losses).for_each(|(sum, count)| sum.add(&count));
        }
        self.timeline().into_iter().for_each(|timeline| timeline.add_kernels(self, batch));
    }

    /// Adds the kernels' figures to the series and the nodes, and returns the snapshot's two lists.
    pub(super) fn collect_kernels(
        &self,
        sums: &mut Sums,
        now_ns: u64,
    ) -> (Vec<KernelTotals>, Vec<KernelDevice>) {
        let mut totals = lock(&self.kernels.totals);
        let (places, rows, losses) = (totals.places.clone(), totals.rows.clone(), totals.losses);
        let observed_ns = totals.observed_ns(now_ns);
        let device = |(&device, busy): (&u32, &mut Busy)| KernelDevice {
            process: self.process(),
            device,
            busy_ns: busy.total_ns(),
            observed_ns,
        };
        let devices: Vec<KernelDevice> = totals.devices.iter_mut().map(device).collect();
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
