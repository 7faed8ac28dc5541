//! Why each device was idle.
//!
//! `gaps` finds the gaps between a device's pieces of work. `sums` splits each gap at the launch of the
//! next piece, and gives the first part to the spans that `history` has for the launching thread.
//!
//! This file decides when a gap is counted. Records come late and in any order, so what looks like a
//! gap may yet be filled, and a total that has been exported cannot be taken back. So the source says
//! up to which time it has given us all the work, and only the gaps before that time are *final*.
//!
//! The source can be wrong, as it is about a launch that it did not see. So the latest second's gaps
//! stay pending even when they are final, and a snapshot counts them in a copy.

mod gaps;
mod history;
mod sums;

use std::collections::VecDeque;

pub(crate) use self::gaps::{Event, EventKind, Launch};
use self::gaps::{Gaps, Stretch};
pub(crate) use self::history::{Bookmark, Histories, Whereabouts, Writer};
use self::sums::IdleSums;
use super::Device;
use crate::record::Recorder;
use crate::record::collect::Sums;
use crate::snapshot::{Figures, GpuIdle, Loss};

/// The most events of one device that wait for their turn. They take 48 bytes each.
const MAX_PENDING_EVENTS: usize = 60_000;
/// Work whose times have not come after this long is no longer waited for.
const MAX_DELAY_NS: u64 = 120_000_000_000;
/// How long a final gap can still be corrected by work whose launch was not seen.
const GRACE_NS: u64 = 1_000_000_000;
/// The most drafts of one device, and the number of pieces of work after which another is begun.
const MAX_DRAFTS: usize = 64;
const WORK_A_DRAFT: usize = 1024;

/// Which of the final gaps are due to be counted.
#[derive(Clone, Copy)]
pub(super) enum Due {
    All,
    /// All of them, in a copy that a snapshot has made. None is drawn.
    AllInACopy,
    /// Those that ended over a second ago.
    Old,
    /// Only those that cannot wait, since the longer a gap waits, the surer it is. The threads'
    /// histories before this time will soon be overwritten.
    Urgent {
        fading_until_ns: u64,
    },
}

/// The sums of gaps that were not final yet, and could not wait any longer. That happens while a long
/// kernel runs beside many short ones, on the same device or on another.
#[derive(Clone, Default)]
struct Draft {
    from_ns: u64,
    until_ns: u64,
    pieces: usize,
    sums: IdleSums,
    /// How much of its time the work that has come since covers.
    late_ns: u64,
}

/// The gaps of one device.
#[derive(Clone, Default)]
pub(super) struct Idle {
    gaps: Gaps,
    drafts: VecDeque<Draft>,
    sums: IdleSums,
    /// Work that starts before this time comes too late to correct `sums`.
    counted_until_ns: Option<u64>,
    /// The pieces of work that came too late, and one for each draft that late work has spoilt.
    late: u64,
    /// The source has given all the work that began before this time.
    complete_until_ns: u64,
}

impl Idle {
    pub(super) fn add(&mut self, event: Event) {
        self.gaps.push(event);
        let end_ns = match event.kind {
            EventKind::Work { end_ns, .. } => {
                self.late += u64::from(Some(event.ns) < self.counted_until_ns);
                end_ns
            }
            EventKind::Lost { until_ns } => until_ns.saturating_add(1),
            EventKind::Resumed => return,
        };
        for draft in &mut self.drafts {
            let overlap_ns = end_ns.min(draft.until_ns).saturating_sub(event.ns.max(draft.from_ns));
            draft.late_ns.add(&overlap_ns);
        }
    }

    /// Counts gaps. The source has given all the work that began before `complete_until_ns`.
    pub(super) fn settle(
        &mut self,
        (recorder, device): (&Recorder, Device),
        complete_until_ns: u64,
        due: Due,
    ) {
        self.complete_until_ns = complete_until_ns;
        let now_ns = recorder.clock.now();
        let final_until_ns = complete_until_ns.max(now_ns.saturating_sub(MAX_DELAY_NS));
        self.accept_drafts(final_until_ns);
        while let Some((gap_start_ns, ns)) = self.gaps.peek() {
            let is_final = ns <= final_until_ns;
            let is_due = match due {
                Due::All | Due::AllInACopy => is_final,
                Due::Old => is_final && ns < now_ns.saturating_sub(GRACE_NS),
                Due::Urgent { fading_until_ns } if is_final => gap_start_ns < fading_until_ns,
                Due::Urgent { fading_until_ns } => ns < fading_until_ns,
            };
            if !is_due && self.gaps.len() <= MAX_PENDING_EVENTS {
                return;
            }
            let Some(stretch) = self.gaps.advance() else { continue };
            let histories = &recorder.kernels.histories;
            self.counted_until_ns.get_or_insert(stretch.work_start_ns);
            if !is_final {
                self.draft_for(&stretch).add_stretch(&stretch, histories);
                continue;
            }
            if stretch.gap_start_ns < stretch.work_start_ns {
                self.counted_until_ns = Some(stretch.work_start_ns);
            }
            let drawn = self.sums.add_stretch(&stretch, histories);
            if let Some(timeline) = recorder.timeline()
                && !drawn.is_empty()
                && !matches!(due, Due::AllInACopy)
            {
                timeline.add_idle(recorder, device, &drawn);
            }
        }
    }

    fn draft_for(&mut self, stretch: &Stretch) -> &mut IdleSums {
        let is_full = |draft: &Draft| draft.pieces >= WORK_A_DRAFT;
        if self.drafts.back().is_none_or(is_full) && self.drafts.len() < MAX_DRAFTS {
            self.drafts.push_back(Draft { from_ns: stretch.gap_start_ns, ..Draft::default() });
        }
        let last = self.drafts.len() - 1;
        let draft = &mut self.drafts[last];
        draft.until_ns = stretch.work_start_ns;
        draft.pieces += 1;
        &mut draft.sums
    }

    /// Adds the drafts that have become final to the sums.
    fn accept_drafts(&mut self, final_until_ns: u64) {
        let ready = self.drafts.partition_point(|draft| draft.until_ns <= final_until_ns);
        for Draft { from_ns, until_ns, sums, late_ns, .. } in self.drafts.drain(..ready) {
            self.counted_until_ns = self.counted_until_ns.max(Some(until_ns));
            if late_ns == 0 {
                self.sums.add_sums(&sums);
            } else {
                self.sums.add_spoilt_sums(&sums, late_ns, until_ns);
                self.late += u64::from(late_ns < until_ns - from_ns);
            }
        }
    }

    /// Uses up a copy for a snapshot. It adds the idle time to the nodes, and returns the device's rows
    /// and the time that has been searched for gaps.
    pub(super) fn collect(
        mut self,
        recorder: &Recorder,
        device: Device,
        sums: &mut Sums,
    ) -> (Vec<GpuIdle>, u64) {
        self.settle((recorder, device), self.complete_until_ns, Due::AllInACopy);
        sums.health.add(Loss::KernelsLate, self.late);
        for (node, ns) in self.sums.nodes {
            sums.nodes.entry(node.0).or_default().gpu_idle_self_ns.add(&ns);
        }
        let (device, queue) = recorder.kernels.describe(device);
        let rows = self.sums.rows.into_iter().map(|((cause, series), row)| GpuIdle {
            process: None,
            device,
            queue: queue.clone(),
            cause,
            span: series.map(|series| recorder.identity(series)),
            total_ns: row.ns,
            gaps: row.gaps,
            long_ns: row.long_ns,
            waiting_ns: row.waiting_ns,
        });
        (rows.collect(), self.sums.searched_ns)
    }
}
