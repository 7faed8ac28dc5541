//! Finds time that no row of the result compares: in series that only one side has, or in overflow rows.
//!
//! Renaming, adding or inlining a span is honest, and the span around it still has its time. That
//! span is called its *holder* here. A span whose labels have changed is its own holder.

use std::collections::BTreeMap;

use super::outline::{Outline, Row, Span, Times, add};
use super::{Difference, LARGE_SHARE, Severity, Work};
use crate::cli::gate::verdict::MEAN_NOISE_OF_ONE_RUN;
use crate::cli::gate::{SIDE_NAMES, Sides, median};
use crate::render::human::percent;

/// Work has gone, and was not rewritten, if under this part of its time is left in its place.
const LEFT_OF_LOST_WORK: f64 = 0.25;

/// The time in one run's unmatched series that have one holder.
#[derive(Clone, Copy, Default)]
struct Held {
    ns: Times,
    /// The part that is in other spans than the holder.
    in_others_ns: Times,
}

/// One run's unmatched series.
struct Unmatched<'a, 'b> {
    run: &'b Outline<'a>,
    /// Each with its holder, if it has one.
    rows: Vec<(&'b Row<'a>, Option<Span<'a>>)>,
    held: BTreeMap<Span<'a>, Held>,
}

impl<'a, 'b> Unmatched<'a, 'b> {
    fn new(work: &Work<'a>, side: usize, run: &'b Outline<'a>) -> Self {
        let mut found = Self { run, rows: Vec::new(), held: BTreeMap::new() };
        let mut holders: Vec<Option<Span<'a>>> = Vec::new();
        for row in &run.rows {
            let is_on_both_sides = work.spans[1 - side].contains(&row.span());
            // A wait has no place in the call tree, so nothing says that no span holds it.
            let is_wait =
                row.series.busy_ns() == 0 && row.series.closed > 0 && row.parent.is_none();
            let holder = match is_on_both_sides || is_wait {
                true => Some(row.span()),
                false => row.parent.and_then(|at| holders[at]),
            };
            holders.push(holder);
            if work.series[1 - side].contains(&row.series.id) {
                continue;
            }
            found.rows.push((row, holder));
            if let Some(holder) = holder {
                let held = found.held.entry(holder).or_default();
                add(&mut held.ns, row.figures.own_ns);
                if holder != row.span() {
                    add(&mut held.in_others_ns, row.figures.own_ns);
                }
            }
        }
        found
    }
}

/// A holder's times per call, by one clock, in the median run of a side.
struct PerCall {
    total_ns: f64,
    unmatched_ns: f64,
    /// Its own time, with the unmatched time that it holds.
    unjudged_ns: f64,
    is_relabeled: bool,
}

impl PerCall {
    fn of<'a>(side: &[Unmatched<'a, '_>], holder: Span<'a>, clock: usize) -> Option<Self> {
        let runs = side.iter().map(|one| {
            (one.run.of_span(holder), one.held.get(&holder).copied().unwrap_or_default())
        });
        let runs: Vec<_> = runs.filter(|(figures, _)| figures.calls > 0.0).collect();
        Some(Self {
            total_ns: median(runs.iter().map(|(sums, _)| sums.total_ns[clock] / sums.calls))?,
            unmatched_ns: median(runs.iter().map(|(sums, held)| held.ns[clock] / sums.calls))?,
            unjudged_ns: median(
                (runs.iter()).map(|(sums, held)| {
                    (sums.own_ns[clock] + held.in_others_ns[clock]) / sums.calls
                }),
            )?,
            is_relabeled: runs.iter().any(|(_, held)| held.ns[clock] > held.in_others_ns[clock]),
        })
    }
}

/// Whether a holder's time fails to account for the unmatched time that it holds on this side.
fn is_unaccounted<'a>(
    sides: &Sides<Vec<Unmatched<'a, '_>>>,
    side: usize,
    holder: Span<'a>,
    clock: usize,
) -> bool {
    let [Some(old), Some(new)] = sides.each_ref().map(|side| PerCall::of(side, holder, clock))
    else {
        return false;
    };
    if side == 0 {
        // If the work has only moved into a sibling, the holder's total stays.
        new.unjudged_ns < old.unjudged_ns * LEFT_OF_LOST_WORK
            && old.total_ns - new.total_ns > old.unmatched_ns / 2.0
    } else {
        // A holder that kept its labels has a row of its own, which says whether it is slower.
        new.is_relabeled && new.total_ns > old.total_ns * MEAN_NOISE_OF_ONE_RUN
    }
}

pub(super) fn check(work: &Work<'_>) -> Vec<Difference> {
    let sides = [0, 1].map(|side| {
        Vec::from_iter(work.runs[side].iter().map(|run| Unmatched::new(work, side, run)))
    });
    // The spans that were cut from a file have not gone.
    let is_whole = |side: usize| work.runs[side].iter().all(|one| !one.run.snapshot.is_cut);
    let one_sided =
        (0..2).filter(|side| is_whole(1 - side)).filter_map(|side| only_on(work, &sides, side));
    one_sided.chain(overflow(work)).collect()
}

fn only_on<'a>(
    work: &Work<'a>,
    sides: &Sides<Vec<Unmatched<'a, '_>>>,
    side: usize,
) -> Option<Difference> {
    let Unmatched { run, rows, held } = Unmatched::new(work, side, work.typical(side));
    let mut all: Vec<&Row<'_>> = rows.iter().map(|&(row, _)| row).collect();
    let share = run.share_of(&all);
    if share < LARGE_SHARE {
        return None;
    }
    let (mut unheld_ns, mut unaccounted_ns) = ([0.0; 2], [0.0; 2]);
    for (row, _) in rows.iter().filter(|(_, holder)| holder.is_none()) {
        add(&mut unheld_ns, row.figures.own_ns);
    }
    for (&holder, held) in &held {
        let ns =
            |clock| if is_unaccounted(sides, side, holder, clock) { held.ns[clock] } else { 0.0 };
        add(&mut unaccounted_ns, [0, 1].map(ns));
    }
    let is_mostly_unheld = run.share(unheld_ns) > run.share(unaccounted_ns);
    add(&mut unaccounted_ns, unheld_ns);
    let (severity, why) = match run.share(unaccounted_ns) >= LARGE_SHARE {
        false => (Severity::Doubt, ""),
        true if is_mostly_unheld => (Severity::Failure, ", and no span on both sides holds it"),
        true if side == 0 => (Severity::Failure, ", and nothing took its place"),
        true => (Severity::Failure, ", and their calls take far longer than under the old labels"),
    };
    all.sort_by(|a, b| run.share(b.figures.own_ns).total_cmp(&run.share(a.figures.own_ns)));
    let names = work.list(all.iter().map(|row| work.names.of(&row.series.id, None)));
    let (share, this, other) = (percent(share), SIDE_NAMES[side], SIDE_NAMES[1 - side]);
    let text = format!(
        "{share} of the {this} runs' time is in spans that the {other} runs lack{why}: {names}"
    );
    Some(Difference { severity, text })
}

/// An overflow row has whichever series came too late for a row of their own, so two are not alike.
fn overflow(work: &Work<'_>) -> Option<Difference> {
    let sides = [0, 1].map(|side| {
        let run = work.typical(side);
        let rows = Vec::from_iter(run.rows.iter().filter(|row| row.series.is_overflow()));
        (run.share_of(&rows), SIDE_NAMES[side], rows)
    });
    let (share, side, rows) = sides.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let names = work.list(rows.iter().map(|row| work.name(row.span())));
    let text = format!(
        "{} of the {side} runs' time is in overflow rows, which may mix other calls in each run; \
         raise `max_series`, or drop a label: {names}",
        percent(share)
    );
    (share >= LARGE_SHARE).then_some(Difference { severity: Severity::Doubt, text })
}
