//! Splits each gap by its causes and by the host's spans, and sums the parts.

use std::ops::Range;

use arrayvec::ArrayVec;
use foldhash::HashMap;

use super::gaps::Stretch;
use super::history::{Histories, Stay};
use crate::record::SeriesId;
use crate::record::places::NodeId;
use crate::record::timeline::IdlePart;
use crate::snapshot::{Figures, IdleCause, LONG_GAP_NS};

/// Shorter parts of a gap are not drawn, since nearly every kernel has some, and they would push
/// the kernels out of the flight recorder.
const SHORTEST_DRAWN_NS: u64 = 10_000;
/// A span is drawn if it has one part in this many of the time for which the device waited for the host.
const MAX_DRAWN_SPANS: usize = 16;

/// The parts of one gap that the timeline draws, each with its start and its length. They are in the
/// order of their ends.
pub(super) type Drawn = ArrayVec<(IdlePart, u64, u64), { MAX_DRAWN_SPANS + 2 }>;

#[derive(Clone, Copy, Default)]
pub(super) struct Row {
    pub(super) ns: u64,
    pub(super) long_ns: u64,
    pub(super) waiting_ns: u64,
    pub(super) gaps: u64,
    /// The end of the latest gap that it has a part of, so that each gap is counted once.
    latest_gap_ns: u64,
}

/// The idle time of one device.
#[derive(Clone, Default)]
pub(super) struct IdleSums {
    pub(super) rows: HashMap<(IdleCause, Option<SeriesId>), Row>,
    pub(super) nodes: HashMap<NodeId, u64>,
    pub(super) searched_ns: u64,
}

impl IdleSums {
    /// Adds a stretch, and returns what the timeline should draw of its gap.
    pub(super) fn add_stretch(&mut self, stretch: &Stretch, histories: &Histories) -> Drawn {
        let Stretch { gap_start_ns: start_ns, work_start_ns: end_ns, .. } = *stretch;
        self.searched_ns.add(&(stretch.end_ns - start_ns));
        let (gap, mut drawn) = (start_ns..end_ns, Drawn::new());
        let draw = |drawn: &mut Drawn, cause, from_ns: u64, until_ns: u64| {
            if until_ns - from_ns >= SHORTEST_DRAWN_NS {
                drawn.push((IdlePart::Cause(cause), from_ns, until_ns - from_ns));
            }
        };
        let Some(launch) = stretch.launch else {
            self.add((IdleCause::Unknown, None), end_ns - start_ns, &gap);
            draw(&mut drawn, IdleCause::Unknown, start_ns, end_ns);
            return drawn;
        };

        // The two clocks agree only roughly, so work can seem to start before its launch.
        let launch_ns = launch.ns.clamp(start_ns, end_ns);
        let mut untold_ns = launch_ns - start_ns;
        let least_drawn_ns = untold_ns.div_ceil(MAX_DRAWN_SPANS as u64).max(SHORTEST_DRAWN_NS);
        if let Some(bookmark) = launch.bookmark {
            histories.read(bookmark, (start_ns, launch_ns), &mut |stay| {
                untold_ns = untold_ns.saturating_sub(stay.ns);
                self.add_stay(&stay, &gap);
                if let Some((series, from_ns)) = stay.whereabouts.series().zip(stay.start_ns)
                    && stay.ns >= least_drawn_ns
                {
                    drawn.insert(0, (IdlePart::Span(series), from_ns, stay.ns));
                }
            });
        }
        self.add((IdleCause::Unknown, None), untold_ns, &gap);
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
    ) -> Option<&mut Row> {
        if ns == 0 {
            return None;
        }
        let row = self.rows.entry(key).or_default();
        row.ns.add(&ns);
        if gap.end - gap.start >= LONG_GAP_NS {
            row.long_ns.add(&ns);
        }
        row.gaps += u64::from(row.latest_gap_ns != gap.end);
        row.latest_gap_ns = gap.end;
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

    /// Adds sums in whose time `late_ns` of other work has turned out to run. Which gaps that work
    /// filled can no longer be told, so only the idle time that surely remains is added, as unknown.
    pub(super) fn add_spoilt_sums(&mut self, other: &Self, late_ns: u64, end_ns: u64) {
        self.searched_ns.add(&other.searched_ns);
        let idle_ns = other.rows.values().map(|row| row.ns).fold(0, u64::saturating_add);
        self.add((IdleCause::Unknown, None), idle_ns.saturating_sub(late_ns), &(end_ns..end_ns));
    }
}
