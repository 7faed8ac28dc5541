//! Finds GPU time and kernel time that one side measured and the other did not.
//!
//! The side that lacks it has only the host's time for those spans. That is the time of launching
//! the work, and says nothing about the work itself.

use super::outline::{Outline, Row, gpu_self_ns};
use super::{Difference, LARGE_SHARE, Severity, Work};
use crate::cli::gate::{NEW, OLD, SIDE_NAMES};
use crate::render::human::{percent, total};
use crate::snapshot::{Series, Snapshot};

/// Two runs cannot be compared if the [`coverage`] of one is lower than that of the other by more
/// than this fraction.
const COVERAGE_GAP: f64 = 0.1;

/// Reads a series' GPU self time or its kernel self time, if that was measured.
type SelfTime = fn(&Series) -> Option<u64>;

const KERNEL_SELF_TIME: SelfTime =
    |series| series.kernels.kernel_self_ns.or(series.kernels.kernel_ns);

pub(super) fn check(work: &Work<'_>) -> Vec<Difference> {
    let mut found = Vec::new();
    for (what, self_time) in
        [("GPU time", gpu_self_ns as SelfTime), ("kernel time", KERNEL_SELF_TIME)]
    {
        found.extend(
            none_in_a_new_run(work, what, self_time)
                .or_else(|| only_on(work, OLD, what, self_time)),
        );
        found.extend(only_on(work, NEW, what, self_time));
    }
    found.extend(uneven_coverage(work));
    found
}

/// The share of the run's time that is these rows' time by `self_time`.
fn share<'a>(
    run: &Outline<'a>,
    rows: impl Iterator<Item = &'a Row<'a>>,
    self_time: SelfTime,
) -> f64 {
    run.share([total(rows.filter_map(|row| self_time(row.series))) as f64, 0.0])
}

/// Fails the gate if a new run has none of a kind of time that the old runs had much of. The
/// program has then fallen back to the CPU, or the timing is off or broken.
fn none_in_a_new_run(work: &Work<'_>, what: &str, self_time: SelfTime) -> Option<Difference> {
    let has_none = |run: &&Outline<'_>| run.rows.iter().all(|row| self_time(row.series).is_none());
    let (old, new) = (work.typical(OLD), work.runs[NEW].iter().find(has_none)?);
    let share = share(old, old.rows.iter(), self_time);
    let (name, part) = (&new.run.name, percent(share));
    let text = format!("{name} has no {what}, which is {part} of the old runs' time");
    (share >= LARGE_SHARE).then_some(Difference { severity: Severity::Failure, text })
}

/// Raises a doubt if much of the time of `side` is in series for which the other side did not
/// measure this kind of time.
fn only_on(work: &Work<'_>, side: usize, what: &str, self_time: SelfTime) -> Option<Difference> {
    let run = work.typical(side);
    let is_only_here = |row: &&Row<'_>| {
        let id = &row.series.id;
        let mut others = work.runs[1 - side].iter().filter_map(|other| other.row(id));
        self_time(row.series).is_some()
            && work.series[1 - side].contains(id)
            && others.all(|other| self_time(other.series).is_none())
    };
    let rows: Vec<&Row<'_>> = run.rows.iter().filter(is_only_here).collect();
    let share = share(run, rows.iter().copied(), self_time);
    let names = work.list(rows.iter().map(|row| work.names.of(&row.series.id, None)));
    let (part, this, other) = (percent(share), SIDE_NAMES[side], SIDE_NAMES[1 - side]);
    let text = format!(
        "{part} of the {this} runs' time is {what} that the {other} runs did not measure: {names}"
    );
    (share >= LARGE_SHARE).then_some(Difference { severity: Severity::Doubt, text })
}

/// Roughly what fraction of its kernels a run has timed and credited to spans, or `None` if it
/// timed none.
fn coverage(snapshot: &Snapshot) -> Option<f64> {
    let cuda = snapshot.kernel_devices.iter().filter(|device| device.queue.is_none());
    // A `GpuQueue` is observed only from its first piece of work, however late that comes. Nothing
    // is missed before then, so it counts as observed for the whole run.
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

/// Raises a doubt if the runs differ in their [`coverage`]. Kernel time is divided by all of a
/// span's calls, so a run that missed some kernels looks faster.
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
