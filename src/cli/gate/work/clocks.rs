//! Finds GPU time and kernel time that one side measured and the other did not.
//!
//! The host's time in such a span is only that of launching, so it says nothing about the work.

use super::outline::{Outline, Row, own_gpu_ns};
use super::{Difference, LARGE_SHARE, Severity, Work};
use crate::cli::gate::SIDE_NAMES;
use crate::render::human::{percent, total};
use crate::snapshot::{Series, Snapshot};

/// Runs whose kernel timing saw parts that differ by more than this cannot be compared.
const COVERAGE_GAP: f64 = 0.1;

/// A series' own time by one clock, if that was measured.
type Clock = fn(&Series) -> Option<u64>;

const KERNELS: Clock = |series| series.kernels.kernel_self_ns.or(series.kernels.kernel_ns);

pub(super) fn check(work: &Work<'_>) -> Vec<Difference> {
    let mut found = Vec::new();
    for (what, clock) in [("GPU time", own_gpu_ns as Clock), ("kernel time", KERNELS)] {
        found
            .extend(none_in_a_new_run(work, what, clock).or_else(|| only_on(work, 0, what, clock)));
        found.extend(only_on(work, 1, what, clock));
    }
    found.extend(uneven_coverage(work));
    found
}

fn share<'a>(run: &Outline<'a>, rows: impl Iterator<Item = &'a Row<'a>>, clock: Clock) -> f64 {
    run.share([total(rows.filter_map(|row| clock(row.series))) as f64, 0.0])
}

/// The program has fallen back to the CPU, or the timing is off or broken.
fn none_in_a_new_run(work: &Work<'_>, what: &str, clock: Clock) -> Option<Difference> {
    let has_none = |run: &&Outline<'_>| run.rows.iter().all(|row| clock(row.series).is_none());
    let (old, new) = (work.typical(0), work.runs[1].iter().find(has_none)?);
    let share = share(old, old.rows.iter(), clock);
    let (name, part) = (&new.run.name, percent(share));
    let text = format!("{name} has no {what}, which is {part} of the old runs' time");
    (share >= LARGE_SHARE).then_some(Difference { severity: Severity::Failure, text })
}

fn only_on(work: &Work<'_>, side: usize, what: &str, clock: Clock) -> Option<Difference> {
    let run = work.typical(side);
    let is_only_here = |row: &&Row<'_>| {
        let id = &row.series.id;
        let mut others = work.runs[1 - side].iter().filter_map(|other| other.row(id));
        clock(row.series).is_some()
            && work.series[1 - side].contains(id)
            && others.all(|other| clock(other.series).is_none())
    };
    let rows: Vec<&Row<'_>> = run.rows.iter().filter(is_only_here).collect();
    let share = share(run, rows.iter().copied(), clock);
    let names = work.list(rows.iter().map(|row| work.names.of(&row.series.id, None)));
    let (part, this, other) = (percent(share), SIDE_NAMES[side], SIDE_NAMES[1 - side]);
    let text = format!(
        "{part} of the {this} runs' time is {what} that the {other} runs did not measure: {names}"
    );
    (share >= LARGE_SHARE).then_some(Difference { severity: Severity::Doubt, text })
}

/// About what part of its kernels a run has credited to spans, if it timed any.
fn coverage(snapshot: &Snapshot) -> Option<f64> {
    let cuda = snapshot.kernel_devices.iter().filter(|device| device.queue.is_none());
    // A program's own queue is timed from its first piece of work, however late that comes.
    let on_queues = (!snapshot.kernel_devices.is_empty()).then_some(snapshot.elapsed_ns);
    let observed_ns = cuda.map(|device| device.observed_ns).max().or(on_queues)?;
    let health = &snapshot.health;
    let seen = total(snapshot.kernels.iter().map(|row| row.count)) as f64;
    let credited = (seen - health.kernels_launch_unseen as f64).max(0.0);
    let missing = [health.kernels_dropped, health.kernels_untimed, health.kernels_pending];
    let all = seen + total(missing.into_iter()) as f64;
    let while_on = (observed_ns as f64 / snapshot.elapsed_ns.max(1) as f64).min(1.0);
    Some(if all > 0.0 { while_on * credited / all } else { while_on })
}

/// Kernel time is divided by all of a span's calls, so a run that missed kernels looks faster.
fn uneven_coverage(work: &Work<'_>) -> Option<Difference> {
    let runs = work.runs.iter().flatten().map(|outline| outline.run);
    let mut runs =
        Vec::from_iter(runs.filter_map(|run| Some((coverage(&run.snapshot)?, &run.name))));
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (&(least, least_name), &(most, most_name)) = runs.first().zip(runs.last())?;
    let text = format!(
        "kernel timing covers {} of {least_name} and {} of {most_name}, since it was off for a while \
         or lost records",
        percent(least),
        percent(most)
    );
    (least < most * (1.0 - COVERAGE_GAP)).then_some(Difference { severity: Severity::Doubt, text })
}
