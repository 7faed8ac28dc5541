//! Looks through the ring once, and decides in which order a dump reads the blocks.
//!
//! The order is one sweep back through time, in which a block may be visited several times for
//! different records. An entry and its work on the GPU are in different blocks, and it matters
//! which of the two is read first:
//!
//! - A kernel must be read before the entry that launched it, so that the entry knows how many
//!   arrows leave it.
//! - A timed entry must be read before its GPU time, which must not be drawn as starting earlier.
//!
//! So the records that must come first are read when the sweep reaches the latest time of their
//! block, and the others when it reaches the earliest. Little then has to be remembered in between.

use super::gpu::GpuLayout;
use super::unfinished::Unfinished;
use super::{Drawn, drawn_records};
use crate::record::timeline::entry::ThreadName;
use crate::record::timeline::ring::{BlockCopy, Ring};
use crate::record::timeline::{GpuInterval, GpuIntervalKind};

/// Which of a block's records a visit reads, and what it does with them. Of visits that are due at
/// the same time, the one whose purpose is listed last here is made first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    DrawEntries,
    DrawGpuTimes,
    DrawKernels,
    NoteTimedEntries,
}

impl Purpose {
    /// The purpose of the visit that draws this interval. Gaps are drawn with the kernels.
    pub(super) fn to_draw(work: &GpuInterval) -> Self {
        match work.what {
            GpuIntervalKind::Entry { .. } => Self::DrawGpuTimes,
            GpuIntervalKind::Kernel { .. } | GpuIntervalKind::Idle(_) => Self::DrawKernels,
        }
    }
}

/// One reading of a block.
pub(super) struct Visit {
    /// The visit is made when the sweep reaches this time.
    due_ns: u64,
    pub(super) purpose: Purpose,
    pub(super) serial: u64,
    /// How many words the block had when the dump began. Any later words are not drawn.
    pub(super) words: u16,
    /// The time of the block's latest record.
    pub(super) latest_ns: u64,
}

/// The times in one block that decide when its visits are due. A time is `None` if the block has no
/// record of that kind, and so needs no visit for it.
#[derive(Default)]
struct BlockTimes {
    latest: u64,
    /// The end of the block's first entry, wait or driver call. Whole calls are left out, because a
    /// call is written late if a child keeps its span open, so its end says little about the
    /// block's age.
    first_entry: Option<u64>,
    /// The end of the block's last whole call. It is used only if there is no `first_entry`.
    last_call: Option<u64>,
    last_timed_entry: Option<u64>,
    earliest_gpu_time: Option<u64>,
    latest_kernel: Option<u64>,
}

/// Lists the visits of a dump in reverse order, so that they can be popped. On the way it tells
/// `unfinished` of every entry and call that has ended, and `gpu` of every kernel.
pub(super) fn visits(
    ring: &Ring,
    cleared_at: u64,
    unfinished: &mut Unfinished,
    gpu: &mut GpuLayout,
) -> Vec<Visit> {
    let (mut visits, mut block) = (Vec::new(), BlockCopy::default());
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
            if let Some(due_ns) = due_ns {
                visits.push(Visit { due_ns, purpose, serial, words, latest_ns });
            }
        }
    }
    keep_gpu_blocks_in_order(&mut visits);
    visits.sort_unstable_by_key(|visit| (visit.due_ns, visit.purpose, visit.serial));
    visits
}

fn look_through(
    block: &BlockCopy,
    cleared_at: u64,
    unfinished: &mut Unfinished,
    gpu: &mut GpuLayout,
) -> BlockTimes {
    let mut times = BlockTimes::default();
    for (drawn, entry, tail) in drawn_records(&block.words, cleared_at) {
        let ns = entry.end_ns;
        times.latest = times.latest.max(ns);
        match drawn {
            Drawn::OnItsThread { is_timed } => {
                unfinished.note_exit(ThreadName(block.owner), &entry);
                times.first_entry.get_or_insert(ns);
                if is_timed {
                    times.last_timed_entry = Some(ns);
                }
            }
            Drawn::AsADriverCall => {
                times.first_entry.get_or_insert(ns);
            }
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

/// Adjusts the due times so that the sweep reads the GPU's blocks in the order of their serials,
/// newest first. `visits` must be sorted by serial.
///
/// Each stream's work is written in order, but one stream's reports can lag behind another's, so a
/// later block can have earlier times. To keep the rules at the top of this file, a visit for
/// kernels is only moved sooner in the sweep, and a visit for GPU times only later.
fn keep_gpu_blocks_in_order(visits: &mut [Visit]) {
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
