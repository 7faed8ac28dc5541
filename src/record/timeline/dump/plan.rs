//! Looks through the ring once, and decides in which order a dump reads its blocks.
//!
//! The order is one sweep back through time. An entry and its work on the GPU are in different
//! blocks, and one of the two must be read first: a kernel before its entry, which then knows how many
//! arrows leave it, and a timed entry before its GPU time, which must not start earlier. So those
//! records are read when the sweep reaches the latest time of their block, and the others when it
//! reaches the earliest. Little then has to be remembered in between.

use super::gpu::GpuPlaces;
use super::unfinished::Unfinished;
use super::{Drawn, drawn};
use crate::record::timeline::entry::ThreadName;
use crate::record::timeline::ring::{Copied, Ring};
use crate::record::timeline::{GpuInterval, What};

/// Of visits that are due at the same time, the one whose purpose is listed last comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    DrawEntries,
    DrawGpuTimes,
    DrawKernels,
    NoteTimedEntries,
}

impl Purpose {
    pub(super) fn to_draw(work: &GpuInterval) -> Self {
        match work.what {
            What::Entry { .. } => Self::DrawGpuTimes,
            What::Kernel { .. } | What::Idle(_) => Self::DrawKernels,
        }
    }
}

/// One reading of a block.
pub(super) struct Visit {
    /// It is due when the sweep reaches this time.
    due_ns: u64,
    pub(super) purpose: Purpose,
    pub(super) serial: u64,
    /// How many words the block had. Any more were written after the dump began.
    pub(super) words: u16,
    /// The time of the block's latest record.
    pub(super) latest_ns: u64,
}

/// The times in one block that decide when its visits are due. A purpose that has none needs no visit.
#[derive(Default)]
struct Times {
    latest: u64,
    /// The end of the first entry or wait. A whole call is no guide to a block's age, since it is
    /// written late if a child keeps its span open.
    first_entry: Option<u64>,
    last_call: Option<u64>,
    last_timed_entry: Option<u64>,
    earliest_gpu_time: Option<u64>,
    latest_kernel: Option<u64>,
}

/// The visits of a dump, with the first one last. `unfinished` and `gpu` are shown every record.
pub(super) fn visits(
    ring: &Ring,
    cleared_at: u64,
    unfinished: &mut Unfinished,
    gpu: &mut GpuPlaces,
) -> Vec<Visit> {
    let (mut visits, mut block) = (Vec::new(), Copied::default());
    for serial in ring.serials() {
        if !ring.copy(serial, cleared_at, &mut block) {
            continue;
        }
        let times = look_through(&block, cleared_at, unfinished, gpu);
        let (words, latest_ns) = (block.words.len() as u16, times.latest);
        for (purpose, due_ns) in [
            (Purpose::DrawEntries, times.first_entry.or(times.last_call)),
            (Purpose::DrawGpuTimes, times.earliest_gpu_time),
            (Purpose::DrawKernels, times.latest_kernel),
            (Purpose::NoteTimedEntries, times.last_timed_entry),
        ] {
            visits.extend(due_ns.map(|due_ns| Visit { due_ns, purpose, serial, words, latest_ns }));
        }
    }
    keep_the_gpus_order(&mut visits);
    visits.sort_unstable_by_key(|visit| (visit.due_ns, visit.purpose, visit.serial));
    visits
}

fn look_through(
    block: &Copied,
    cleared_at: u64,
    unfinished: &mut Unfinished,
    gpu: &mut GpuPlaces,
) -> Times {
    let mut times = Times::default();
    for (place, entry, tail) in drawn(&block.words, cleared_at) {
        let ns = entry.end_ns;
        times.latest = times.latest.max(ns);
        match place {
            Drawn::OnItsThread { is_timed } => {
                unfinished.note_exit(ThreadName(block.owner), &entry);
                times.first_entry.get_or_insert(ns);
                if is_timed {
                    times.last_timed_entry = Some(ns);
                }
            }
            Drawn::AsADriverCall => _ = times.first_entry.get_or_insert(ns),
            Drawn::AmongWaits => {
                unfinished.note_end_of_call(&entry);
                times.first_entry.get_or_insert(ns);
            }
            Drawn::AmongCalls => {
                unfinished.note_end_of_call(&entry);
                times.last_call = Some(ns);
            }
            Drawn::OnAStream => {
                let work = GpuInterval::read((entry, tail));
                if Purpose::to_draw(&work) == Purpose::DrawKernels {
                    gpu.note_kernel(&work);
                    times.latest_kernel = times.latest_kernel.max(Some(ns));
                } else {
                    times.earliest_gpu_time = Some(times.earliest_gpu_time.unwrap_or(ns).min(ns));
                }
            }
        }
    }
    times
}

/// Each stream's work arrives in order, but the streams arrive at different paces, so a later block
/// can have earlier times. This has kernels read sooner and GPU times later, until both go by their
/// blocks' serials. `visits` must be in that order.
fn keep_the_gpus_order(visits: &mut [Visit]) {
    let (mut latest_ns, mut earliest_ns) = (0, u64::MAX);
    for visit in visits.iter_mut().filter(|visit| visit.purpose == Purpose::DrawKernels) {
        latest_ns = latest_ns.max(visit.due_ns);
        visit.due_ns = latest_ns;
    }
    for visit in visits.iter_mut().rev().filter(|visit| visit.purpose == Purpose::DrawGpuTimes) {
        earliest_ns = earliest_ns.min(visit.due_ns);
        visit.due_ns = earliest_ns;
    }
}
