//! Finds when each device was idle, and why.
//!
//! A *gap* is a time in which a device ran nothing. `gaps` finds the gaps between the device's
//! pieces of work. `sums` splits each gap at the launch of the work that ended it. The part before
//! that launch is blamed on the spans that the launching thread was in, which `history` remembers.
//!
//! This file decides when a gap is counted. Work is reported late and in any order, so what looks
//! like a gap may yet be filled, and a total that has been exported cannot be taken back. So the
//! source of the work says up to which time it has reported everything. Only the gaps before that
//! time are *final*.
//!
//! The source can be wrong, as it is about work whose launch it did not see. So the gaps of the
//! latest second stay pending even when they are final, and a snapshot counts them only in its own
//! copy.

mod gaps;
mod history;
mod sums;

use std::collections::VecDeque;

pub(crate) use self::gaps::{Event, EventKind, Launch};
use self::gaps::{GapAndWork, GapFinder};
pub(crate) use self::history::{Bookmark, HistoryWriter, SpanHistories, Whereabouts};
use self::sums::IdleSums;
use super::Device;
use crate::record::Recorder;
use crate::record::collect::Sums;
use crate::snapshot::{Figures, GpuIdle, Loss};

/// The most events of one device that may wait to be counted. They take 48 bytes each.
///
/// Past this, gaps are counted before they are final, in `ProvisionalSums`. Those gaps are not
/// drawn in the timeline, and if late work lands in a group of them, the whole group gets an
/// unknown cause.
const MAX_PENDING_EVENTS: usize = 60_000;
/// A gap that is this old becomes final, even if the source has not reported all the work before
/// it.
const MAX_DELAY_NS: u64 = 120_000_000_000;
/// How long a final gap can still be corrected by work whose launch was not seen.
const GRACE_NS: u64 = 1_000_000_000;
/// The most [`ProvisionalSums`] of one device. At this limit the last group keeps growing.
const MAX_PROVISIONAL_GROUPS: usize = 64;
/// How many pieces of work go into one [`ProvisionalSums`] before the next is begun.
const PIECES_PER_GROUP: usize = 1024;

/// Which gaps are to be counted now.
#[derive(Clone, Copy)]
pub(super) enum DueGaps {
    /// All the final gaps.
    All,
    /// All the final gaps, in a snapshot's copy. They are not written to the timeline, since the
    /// original will write them later.
    AllInACopy,
    /// The final gaps that ended over a second ago.
    Old,
    /// Only the gaps that cannot wait, since a gap that waits longer is less likely to be filled
    /// after it was counted. A gap cannot wait if it is from before `at_risk_until_ns`, because the
    /// threads' histories of that time will soon be overwritten.
    Urgent { at_risk_until_ns: u64 },
}

/// The sums of a group of consecutive gaps that had to be counted before they were final. That
/// happens while a long kernel runs beside many short ones, on the same device or on another. The
/// sums are kept apart until they are final, because the long kernel may turn out to have filled
/// the gaps.
#[derive(Clone, Default)]
struct ProvisionalSums {
    from_ns: u64,
    until_ns: u64,
    /// How many pieces of work have been added.
    pieces: usize,
    sums: IdleSums,
    /// How much of the time from `from_ns` to `until_ns` is covered by work that was reported
    /// later.
    late_ns: u64,
}

/// The idle time of one device: the gaps that have been counted, and the events that are still to
/// be.
#[derive(Clone, Default)]
pub(super) struct IdleTime {
    gaps: GapFinder,
    provisional: VecDeque<ProvisionalSums>,
    sums: IdleSums,
    /// Work that starts before this time comes too late to correct `sums`.
    counted_until_ns: Option<u64>,
    /// The count for `Loss::KernelsLate`. It has each piece of work that came too late, and each
    /// provisional group that late work has partly covered.
    late: u64,
    /// The source has reported all the work that began before this time.
    complete_until_ns: u64,
}

impl IdleTime {
    pub(super) fn add(&mut self, event: Event) {
        self.gaps.push(event);
        let end_ns = match event.kind {
            EventKind::Work { end_ns, .. } => {
                if self.counted_until_ns.is_some_and(|until_ns| event.ns < until_ns) {
                    self.late += 1;
                }
                end_ns
            }
            EventKind::Lost { until_ns } => until_ns.saturating_add(1),
            EventKind::Resumed => return,
        };
        for group in &mut self.provisional {
            let overlap_ns = end_ns.min(group.until_ns).saturating_sub(event.ns.max(group.from_ns));
            group.late_ns.add(&overlap_ns);
        }
    }

    /// Counts the gaps that are `due`, and more if too many events are waiting. The source has
    /// reported all the work that began before `complete_until_ns`.
    pub(super) fn count_gaps(
        &mut self,
        (recorder, device): (&Recorder, Device),
        complete_until_ns: u64,
        due: DueGaps,
    ) {
        self.complete_until_ns = complete_until_ns;
        let now_ns = recorder.clock.now();
        let final_until_ns = complete_until_ns.max(now_ns.saturating_sub(MAX_DELAY_NS));
        self.accept_provisional_sums(final_until_ns);
        while let Some((gap_start_ns, ns)) = self.gaps.peek() {
            let is_final = ns <= final_until_ns;
            let is_due = match due {
                DueGaps::All | DueGaps::AllInACopy => is_final,
                DueGaps::Old => is_final && ns < now_ns.saturating_sub(GRACE_NS),
                DueGaps::Urgent { at_risk_until_ns } if is_final => gap_start_ns < at_risk_until_ns,
                DueGaps::Urgent { at_risk_until_ns } => ns < at_risk_until_ns,
            };
            if !is_due && self.gaps.len() <= MAX_PENDING_EVENTS {
                return;
            }
            let Some(gap) = self.gaps.advance() else { continue };
            let histories = &recorder.kernels.histories;
            self.counted_until_ns.get_or_insert(gap.work_start_ns);
            if !is_final {
                self.provisional_sums_for(&gap).add_gap(&gap, histories);
                continue;
            }
            if gap.gap_start_ns < gap.work_start_ns {
                self.counted_until_ns = Some(gap.work_start_ns);
            }
            let drawn = self.sums.add_gap(&gap, histories);
            if let Some(timeline) = recorder.timeline()
                && !drawn.is_empty()
                && !matches!(due, DueGaps::AllInACopy)
            {
                timeline.add_idle(recorder, device, &drawn);
            }
        }
    }

    /// The provisional sums to which a gap that is not final should be added.
    fn provisional_sums_for(&mut self, gap: &GapAndWork) -> &mut IdleSums {
        let is_full = |group: &ProvisionalSums| group.pieces >= PIECES_PER_GROUP;
        if self.provisional.back().is_none_or(is_full)
            && self.provisional.len() < MAX_PROVISIONAL_GROUPS
        {
            self.provisional.push_back(ProvisionalSums {
                from_ns: gap.gap_start_ns,
                ..ProvisionalSums::default()
            });
        }
        let last = self.provisional.len() - 1;
        let group = &mut self.provisional[last];
        group.until_ns = gap.work_start_ns;
        group.pieces += 1;
        &mut group.sums
    }

    /// Moves the provisional groups that have become final into `sums`.
    fn accept_provisional_sums(&mut self, final_until_ns: u64) {
        let ready = self.provisional.partition_point(|group| group.until_ns <= final_until_ns);
        for ProvisionalSums { from_ns, until_ns, sums, late_ns, .. } in
            self.provisional.drain(..ready)
        {
            self.counted_until_ns = self.counted_until_ns.max(Some(until_ns));
            if late_ns == 0 {
                self.sums.add_sums(&sums);
            } else {
                self.sums.add_as_unknown(&sums, late_ns, until_ns);
                self.late += u64::from(late_ns < until_ns - from_ns);
            }
        }
    }

    /// Counts the remaining final gaps in this copy, which a snapshot has made, and adds the idle
    /// time to the nodes in `sums`. It returns the device's rows, and the length of the time that
    /// has been searched for gaps.
    pub(super) fn collect(
        mut self,
        recorder: &Recorder,
        device: Device,
        sums: &mut Sums,
    ) -> (Vec<GpuIdle>, u64) {
        self.count_gaps((recorder, device), self.complete_until_ns, DueGaps::AllInACopy);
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
