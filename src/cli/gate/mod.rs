//! The regression gate, `tracing-gpu diff`, which judges a change against the noise between runs.
//!
//! Each snapshot is one *run*, and the old runs and the new runs are the two *sides*. A *subject*
//! is one kind of time of one span, metric or timer, such as the GPU time of `forward`. Each
//! subject gets a verdict, and a row in the result.
//!
//! The steps are in these modules, in order. `docs/gate.md` gives the method in outline.
//!
//! | Module | Job |
//! |---|---|
//! | `runs` | Reads the files, and refuses those that cannot be judged |
//! | `work` | Checks that both sides did the same work |
//! | `subjects`, `reading`, `time_kind`, `replays` | Finds the subjects, and reads their figures in every run |
//! | `slow_runs` | Sets aside a run in which the whole machine was slow |
//! | `verdict`, `shift` | Gives each subject its confidence intervals and its verdict |
//! | `cause` | Says where in the call tree a slower span's time went |
//! | `show`, `findings` | Puts all that into words |

mod cause;
mod findings;
mod reading;
mod replays;
mod runs;
mod shift;
mod show;
mod slow_runs;
mod subjects;
mod time_kind;
mod verdict;
mod work;

use std::path::PathBuf;

pub(super) use self::findings::DiffFormat;
use self::findings::Findings;
use super::Fallible;
use crate::render::names::Names;

/// What the command line asks for.
pub(super) struct Rules {
    /// A growth of more than this fraction is a regression. It is 0.1 for a limit of 10%.
    pub(super) fail_over: f64,
    /// A subject is judged only if, on at least one side, it has this share of all the time in
    /// spans and also takes `min_ns` in all.
    pub(super) min_share: f64,
    pub(super) min_ns: f64,
    /// If set, a difference between the sides' work makes the result inconclusive, and does not
    /// fail the gate.
    pub(super) allow_different_work: bool,
    /// If set, a snapshot that `report --top` or `--filter` has cut gets a warning instead of an
    /// error.
    pub(super) allow_cut: bool,
    /// Whether names, tables and lists are shown whole.
    pub(super) show_all: bool,
}

/// One value for the old runs and one for the new runs, at the indexes [`OLD`] and [`NEW`].
type Sides<T> = [T; 2];

const OLD: usize = 0;
const NEW: usize = 1;

const SIDE_NAMES: Sides<&str> = ["old", "new"];

/// The median. Of an even number of values it takes the lower one, since noise mostly adds time.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

pub(super) fn judge(paths: Sides<&[PathBuf]>, rules: &Rules) -> Fallible<Findings> {
    let runs = runs::load(paths, rules.allow_cut)?;
    let series = runs.iter().flatten().flat_map(|run| &run.snapshot.spans);
    let names = Names::among(series.map(|series| &series.id), rules.show_all);
    let differences = work::differences(&runs, rules, &names);
    let (mut subjects, left_out) = subjects::gather(&runs, rules)?;
    let slow_runs = slow_runs::set_aside(&mut subjects, runs.each_ref().map(Vec::len));
    let is_same_work = !differences.iter().any(work::Difference::fails);
    let judged = verdict::judge(subjects, rules.fail_over, is_same_work);
    let causes = cause::find(&judged, &runs);
    let writer =
        show::FindingsWriter { runs: &runs, rules, names: &names, differences: &differences };
    Ok(writer.findings(&judged, &causes, &left_out, &slow_runs))
}
