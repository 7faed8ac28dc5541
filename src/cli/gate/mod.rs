//! The work of `tracing-gpu diff`, which judges a change against the noise between runs.
//!
//! The work goes through these modules in order. `docs/gate.md` gives the method.
//!
//! | Module | Job |
//! |---|---|
//! | `runs` | Reads the files, and refuses those that cannot be judged |
//! | `work` | Checks that both sides did the same work |
//! | `subjects`, `reading`, `measure`, `replays` | Lines up each span's, metric's and timer's figures from every run |
//! | `slow_runs` | Sets aside a run in which the whole machine was slow |
//! | `verdict`, `shift` | Gives each subject its intervals and its verdict |
//! | `cause` | Says where in the call tree a slower span's time went |
//! | `show`, `findings` | Puts all that into words |

mod cause;
mod findings;
mod measure;
mod reading;
mod replays;
mod runs;
mod shift;
mod show;
mod slow_runs;
mod subjects;
mod verdict;
mod work;

use std::path::PathBuf;

use self::findings::Findings;
pub(super) use self::findings::Format;
use super::Fallible;
use crate::render::names::Names;

/// What the command line asks for.
pub(super) struct Rules {
    /// A regression is a growth of more than this part.
    pub(super) fail_over: f64,
    /// A span matters if, on either side, it has this part of the time in spans, and this long.
    pub(super) min_share: f64,
    pub(super) min_ns: f64,
    /// Whether a difference in the sides' work is only a doubt, and no failure.
    pub(super) allow_different_work: bool,
    /// Whether a snapshot that `report --top` or `--filter` has cut gets a warning, and no error.
    pub(super) allow_cut: bool,
    /// Whether names, tables and lists are shown whole.
    pub(super) show_all: bool,
}

/// Something of the old runs, and the same of the new ones.
type Sides<T> = [T; 2];

const SIDE_NAMES: Sides<&str> = ["old", "new"];

/// The lower one of an even number, since noise mostly adds time.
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
    let page = show::Page { runs: &runs, rules, names: &names, differences: &differences };
    Ok(page.findings(&judged, &causes, &left_out, &slow_runs))
}
