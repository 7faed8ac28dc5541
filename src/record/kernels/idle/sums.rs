//! Splits each gap on a device by its causes, and sums the parts.
//!
//! Until the next piece of work was launched, the device was waiting for the host. That part is
//! split further by the spans that the launching thread was in. The rest of the gap, from the
//! launch to the start of the work, has the cause `Launched`.

use std::ops::Range;

use arrayvec::ArrayVec;
use foldhash::HashMap;

use super::gaps::GapAndWork;
use super::history::{SpanHistories, Stay};
use crate::record::SeriesId;
use crate::record::places::NodeId;
use crate::record::timeline::IdlePart;
use crate::snapshot::{Figures, IdleCause, LONG_GAP_NS};

/// Shorter parts of a gap are not drawn in the timeline. Nearly every kernel has such parts, and
/// their records would push the kernels out of the flight recorder.
const SHORTEST_DRAWN_NS: u64 = 10_000;
/// The most spans that are drawn in one gap. To keep to this, a span is drawn only if it took at
/// least a sixteenth of the time for which the device waited for the host.
const MAX_DRAWN_SPANS: usize = 16;

/// The parts of one gap that the timeline draws, each with its start and its length. They are in
/// the order of their ends.
pub(super) type DrawnParts = ArrayVec<(IdlePart, u64, u64), { MAX_DRAWN_SPANS + 2 }>;

/// The idle time that has one cause and one series.
#[derive(Clone, Copy, Default)]
pub(super) struct IdleRow {
    pub(super) ns: u64,
    /// The part of `ns` that was in gaps of `LONG_GAP_NS` or more.
    pub(super) long_ns: u64,
    /// The part of `ns` in which the launching thread was inside a `gpu.wait` span.
    pub(super) waiting_ns: u64,
    pub(super) gaps: u64,
    /// The end of the latest gap that added to this row. A gap that adds several parts is counted
    /// only once in `gaps`.
    latest_gap_end_ns: u64,
}

/// The idle time of one device.
#[derive(Clone, Default)]
pub(super) struct IdleSums {
    pub(super) rows: HashMap<(IdleCause, Option<SeriesId>), IdleRow>,
    /// The idle time by the node of the call tree that the launching thread was in.
    pub(super) nodes: HashMap<NodeId, u64>,
    /// The length of the time, busy or idle, that has been searched for gaps.
    pub(super) searched_ns: u64,
}

impl IdleSums {
    /// Adds a gap, and returns the parts of it that the timeline should draw.
    pub(super) fn add_gap(&mut self, found: &GapAndWork, histories: &SpanHistories) -> DrawnParts {
        let GapAndWork { gap_start_ns: start_ns, work_start_ns: end_ns, .. } = *found;
        self.searched_ns.add(&(found.end_ns - start_ns));
        let (gap, mut drawn) = (start_ns..end_ns, DrawnParts::new());
        let draw = |drawn: &mut DrawnParts, cause, from_ns: u64, until_ns: u64| {
            if until_ns - from_ns >= SHORTEST_DRAWN_NS {
                drawn.push((IdlePart::Cause(cause), from_ns, until_ns - from_ns));
            }
        };
        let Some(launch) = found.launch else {
            self.add((IdleCause::Unknown, None), end_ns - start_ns, &gap);
            draw(&mut drawn, IdleCause::Unknown, start_ns, end_ns);
            return drawn;
        };

        // The two clocks agree only roughly, so work can seem to start before its launch.
        let launch_ns = launch.ns.clamp(start_ns, end_ns);
        let mut unexplained_ns = launch_ns - start_ns;
        let least_drawn_ns = unexplained_ns.div_ceil(MAX_DRAWN_SPANS as u64).max(SHORTEST_DRAWN_NS);
        if let Some(bookmark) = launch.bookmark {
            histories.read(bookmark, (start_ns, launch_ns), &mut |stay| {
                unexplained_ns = unexplained_ns.saturating_sub(stay.ns);
                self.add_stay(&stay, &gap);
                if let Some((series, from_ns)) = stay.whereabouts.series().zip(stay.start_ns)
                    && stay.ns >= least_drawn_ns
                {
                    drawn.insert(0, (IdlePart::Span(series), from_ns, stay.ns));
                }
            });
        }
        self.add((IdleCause::Unknown, None), unexplained_ns, &gap);
        self.add((IdleCause::Launched, None), end_ns - launch_ns, &gap);
        draw(&mut drawn, IdleCause::Host, start_ns, launch_ns);
        draw(&mut drawn, IdleCause::Launched, launch_ns, end_ns);
        drawn
    }

    fn add_stay(&mut self, &Stay { whereabouts, ns, .. }: &Stay, gap: &Range<u64>) {
        let row = self.add((IdleCause::Host, whereabouts.series()), ns, gap);
        if let Some(row) = row.filter(|_| whereabouts.is_waiting()) {
            row.waiting_ns.add(&ns);
        }
        if whereabouts.series().is_some() {
            self.nodes.entry(whereabouts.node()).or_default().add(&ns);
        }
    }

    /// Adds a part of a gap to a row, unless that part is empty.
    fn add(
        &mut self,
        key: (IdleCause, Option<SeriesId>),
        ns: u64,
        gap: &Range<u64>,
    ) -> Option<&mut IdleRow> {
        if ns == 0 {
            return None;
        }
        let row = self.rows.entry(key).or_default();
        row.ns.add(&ns);
        if gap.end - gap.start >= LONG_GAP_NS {
            row.long_ns.add(&ns);
        }
        row.gaps += u64::from(row.latest_gap_end_ns != gap.end);
        row.latest_gap_end_ns = gap.end;
        Some(row)
    }

    pub(super) fn add_sums(&mut self, other: &Self) {
        self.searched_ns.add(&other.searched_ns);
        for (&key, theirs) in &other.rows {
            let row = self.rows.entry(key).or_default();
            row.ns.add(&theirs.ns);
            row.long_ns.add(&theirs.long_ns);
            row.waiting_ns.add(&theirs.waiting_ns);
            row.gaps.add(&theirs.gaps);
        }
        for (&node, ns) in &other.nodes {
            self.nodes.entry(node).or_default().add(ns);
        }
    }

    /// Adds provisional sums after `late_ns` of other work has turned out to run during their time.
    /// It can no longer be told which gaps that work filled. So only the idle time that surely
    /// remains is added, with an unknown cause.
    pub(super) fn add_as_unknown(&mut self, other: &Self, late_ns: u64, end_ns: u64) {
        self.searched_ns.add(&other.searched_ns);
        let idle_ns = other.rows.values().map(|row| row.ns).fold(0, u64::saturating_add);
        self.add((IdleCause::Unknown, None), idle_ns.saturating_sub(late_ns), &(end_ns..end_ns));
    }
}
