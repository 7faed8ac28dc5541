//! Reads the runs of both sides, and checks that they can be judged.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{NEW, OLD, SIDE_NAMES, Sides};
use crate::base::text::printable;
use crate::cli::{Fallible, load};
use crate::render::{FROM_A_LATER_RELEASE, Report};
use crate::snapshot::Snapshot;

pub(super) struct Run {
    /// The name of the run's file or address, made safe to print.
    pub(super) name: String,
    pub(super) snapshot: Snapshot,
}

pub(super) type Runs = Sides<Vec<Run>>;

pub(super) fn load(paths: Sides<&[PathBuf]>, allow_cut: bool) -> Fallible<Runs> {
    load::check_standard_input(&paths.concat())?;
    Ok([side(paths[OLD], allow_cut)?, side(paths[NEW], allow_cut)?])
}

/// Reads the runs of one side. It fails if the same run is given twice.
fn side(paths: &[PathBuf], allow_cut: bool) -> Fallible<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    for path in paths {
        let run = one(path, allow_cut)?;
        if let Some(twin) = runs.iter().find(|other| overlap(&other.snapshot, &run.snapshot)) {
            let (name, twin) = (&run.name, &twin.name);
            return Err(format!(
                "{name}: it is the same run as {twin}, which would hide the noise"
            )
            .into());
        }
        runs.push(run);
    }
    Ok(runs)
}

/// Whether two snapshots have some calls in common, as do two snapshots of one process that were
/// taken at different moments.
fn overlap(one: &Snapshot, other: &Snapshot) -> bool {
    let begins_in = |one: &Snapshot, other: &Snapshot| {
        one.start_unix_ns.checked_sub(other.start_unix_ns).is_some_and(|ns| ns < other.elapsed_ns)
    };
    let is_known = one.processes.iter().any(|process| !process.id.is_empty());
    let is_same = is_known && (&one.processes, one.clears) == (&other.processes, other.clears);
    one == other || is_same && (begins_in(one, other) || begins_in(other, one))
}

/// Reads one run. It fails if the snapshot is empty, or if it was cut and that is not allowed.
fn one(path: &Path, allow_cut: bool) -> Fallible<Run> {
    let (name, snapshot) = (printable(&load::name(path)), load::one(path, None)?);
    let problem = if snapshot.is_cut && !allow_cut {
        "it was cut by --top or --filter, and the spans that it lacks could hide a regression; \
         give the whole snapshot"
    } else if snapshot.spans.is_empty() && snapshot.metrics.is_empty() && snapshot.timers.is_empty()
    {
        "it has no spans, metrics or timers to compare"
    } else {
        return Ok(Run { name, snapshot });
    };
    Err(format!("{name}: {problem}").into())
}

/// Warnings about anything that makes the runs less alike or less independent than the method
/// assumes, followed by each snapshot's own warnings.
pub(super) fn warnings(runs: &Runs) -> Vec<String> {
    let mut warnings = Vec::new();
    let all = || runs.iter().flatten();
    if all().any(|run| run.snapshot.is_cut) {
        warnings
            .push("a run was cut by --top or --filter, so spans are missing from it".to_owned());
    }
    for (side, runs) in SIDE_NAMES.into_iter().zip(runs) {
        let ranks: BTreeSet<u32> = runs.iter().filter_map(|run| run.snapshot.rank()).collect();
        if ranks.len() > 1 {
            warnings.push(format!(
                "the {side} files are of different ranks, but each counts as a run; merge a job's \
                 ranks first, with `tracing-gpu report run/*.json -o run.json`"
            ));
        }
    }
    for run in &runs[NEW] {
        if runs[OLD].iter().any(|old| old.snapshot == run.snapshot) {
            warnings.push(format!("{} is among the old runs too", run.name));
        }
    }
    for Run { name, snapshot } in all() {
        let own = Report::new(snapshot, false).warnings();
        warnings.extend(own.into_iter().map(|warning| format!("{name}: {warning}")));
        if snapshot.health.has_unknown_losses {
            warnings.push(format!("{name}: {FROM_A_LATER_RELEASE}"));
        }
    }
    warnings
}
