//! Finds time that no row of the result compares. That is the time in *unmatched* series, which
//! only one side has, and in overflow rows.
//!
//! Say that `attn` under `step` is renamed to `attention`. Both series are unmatched, but no work
//! was lost, and `step` still includes their time. The nearest span around an unmatched series that
//! both sides have, here `step`, is called its *holder*. If only a span's labels have changed, the
//! span is its own holder.

use std::collections::BTreeMap;

use super::outline::{BUSY, BusyAndLatency, LATENCY, Outline, Row, SpanName, add};
use super::{Difference, LARGE_SHARE, Severity, Work};
use crate::cli::gate::verdict::MEAN_NOISE_OF_ONE_RUN;
use crate::cli::gate::{NEW, OLD, SIDE_NAMES, Sides, median};
use crate::render::human::percent;

/// Work is taken to be lost, and not just rewritten, if less than this fraction of its time is left
/// in its holder.
const LEFT_OF_LOST_WORK: f64 = 0.25;

/// The self time of all the unmatched series that have the same holder, in one run.
#[derive(Clone, Copy, Default)]
struct Held {
    ns: BusyAndLatency,
    /// The part of `ns` that is in spans other than the holder itself.
    in_others_ns: BusyAndLatency,
}

/// One run's unmatched series.
struct Unmatched<'a, 'b> {
    run: &'b Outline<'a>,
    /// Each unmatched series, with its holder if it has one.
    rows: Vec<(&'b Row<'a>, Option<SpanName<'a>>)>,
    held: BTreeMap<SpanName<'a>, Held>,
}

impl<'a, 'b> Unmatched<'a, 'b> {
    fn new(work: &Work<'a>, side: usize, run: &'b Outline<'a>) -> Self {
        let mut found = Self { run, rows: Vec::new(), held: BTreeMap::new() };
        let mut holders: Vec<Option<SpanName<'a>>> = Vec::new();
        for row in &run.rows {
            let is_on_both_sides = work.spans[1 - side].contains(&row.span());
            // A wait is never entered, and so is not in the call tree. Nothing shows whether some
            // span holds it, so it is given the benefit of the doubt and counts as its own holder.
            let is_wait =
                row.series.host_and_open_ns() == 0 && row.series.closed > 0 && row.parent.is_none();
            let holder = if is_on_both_sides || is_wait {
                Some(row.span())
            } else {
                row.parent.and_then(|at| holders[at])
            };
            holders.push(holder);
            if work.series[1 - side].contains(&row.series.id) {
                continue;
            }
            found.rows.push((row, holder));
            if let Some(holder) = holder {
                let held = found.held.entry(holder).or_default();
                add(&mut held.ns, row.figures.self_ns);
                if holder != row.span() {
                    add(&mut held.in_others_ns, row.figures.self_ns);
                }
            }
        }
        found
    }
}

/// A holder's busy times or latencies per call. Each is the median over the runs of one side.
struct PerCall {
    total_ns: f64,
    unmatched_ns: f64,
    /// The holder's self time, plus the unmatched time of the other spans that it holds.
    unjudged_ns: f64,
    /// Whether some of the holder's own series are unmatched, because its labels have changed.
    is_relabeled: bool,
}

impl PerCall {
    fn of<'a>(side: &[Unmatched<'a, '_>], holder: SpanName<'a>, clock: usize) -> Option<Self> {
        let runs = side.iter().map(|one| {
            (one.run.of_span(holder), one.held.get(&holder).copied().unwrap_or_default())
        });
        let runs: Vec<_> = runs.filter(|(figures, _)| figures.calls > 0.0).collect();
        Some(Self {
            total_ns: median(runs.iter().map(|(sums, _)| sums.total_ns[clock] / sums.calls))?,
            unmatched_ns: median(runs.iter().map(|(sums, held)| held.ns[clock] / sums.calls))?,
            unjudged_ns: median((runs.iter()).map(|(sums, held)| {
                (sums.self_ns[clock] + held.in_others_ns[clock]) / sums.calls
            }))?,
            is_relabeled: runs.iter().any(|(_, held)| held.ns[clock] > held.in_others_ns[clock]),
        })
    }
}

/// Whether the unmatched time that a holder has on `side` is more than a renaming explains. On the
/// old side, that means that the work has gone. On the new side, it means that the holder has new
/// labels and takes far longer.
fn is_unaccounted<'a>(
    sides: &Sides<Vec<Unmatched<'a, '_>>>,
    side: usize,
    holder: SpanName<'a>,
    clock: usize,
) -> bool {
    let [Some(old), Some(new)] = sides.each_ref().map(|side| PerCall::of(side, holder, clock))
    else {
        return false;
    };
    if side == OLD {
        // If the work has only moved into a sibling, the holder's total has not fallen.
        new.unjudged_ns < old.unjudged_ns * LEFT_OF_LOST_WORK
            && old.total_ns - new.total_ns > old.unmatched_ns / 2.0
    } else {
        // A holder that has kept its labels has a row in the result, which says whether it is
        // slower.
        new.is_relabeled && new.total_ns > old.total_ns * MEAN_NOISE_OF_ONE_RUN
    }
}

pub(super) fn check(work: &Work<'_>) -> Vec<Difference> {
    let sides = [OLD, NEW].map(|side| {
        Vec::from_iter(work.runs[side].iter().map(|run| Unmatched::new(work, side, run)))
    });
    // A span that `--top` or `--filter` has cut from a file has not gone from the program.
    let is_whole = |side: usize| work.runs[side].iter().all(|one| !one.run.snapshot.is_cut);
    let one_sided = [OLD, NEW]
        .into_iter()
        .filter(|side| is_whole(1 - side))
        .filter_map(|side| only_on(work, &sides, side));
    one_sided.chain(overflow(work)).collect()
}

/// Checks whether much of the time of `side` is in series that the other side lacks.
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
        add(&mut unheld_ns, row.figures.self_ns);
    }
    for (&holder, held) in &held {
        let ns =
            |clock| if is_unaccounted(sides, side, holder, clock) { held.ns[clock] } else { 0.0 };
        add(&mut unaccounted_ns, [BUSY, LATENCY].map(ns));
    }
    let is_mostly_unheld = run.share(unheld_ns) > run.share(unaccounted_ns);
    add(&mut unaccounted_ns, unheld_ns);
    let (severity, why) = if run.share(unaccounted_ns) >= LARGE_SHARE {
        let why = if is_mostly_unheld {
            ", and no span on both sides holds it"
        } else if side == OLD {
            ", and nothing took its place"
        } else {
            ", and their calls take far longer than under the old labels"
        };
        (Severity::Failure, why)
    } else {
        (Severity::Doubt, "")
    };
    all.sort_by(|a, b| run.share(b.figures.self_ns).total_cmp(&run.share(a.figures.self_ns)));
    let names = work.list(all.iter().map(|row| work.names.of(&row.series.id, None)));
    let (share, this, other) = (percent(share), SIDE_NAMES[side], SIDE_NAMES[1 - side]);
    let text = format!(
        "{share} of the {this} runs' time is in spans that the {other} runs lack{why}: {names}"
    );
    Some(Difference { severity, text })
}

/// Raises a doubt if much of the time is in overflow rows. Such a row sums whichever series came
/// after the limit on series was reached, so it may hold different series in each run.
fn overflow(work: &Work<'_>) -> Option<Difference> {
    let sides = [OLD, NEW].map(|side| {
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
