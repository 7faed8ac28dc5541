//! `tracing-gpu diff --old … --new …`, which judges a change against the noise between runs.
//!
//! The work goes through these modules in order. `docs/gate.md` gives the method.
//!
//! | Module | Job |
//! |---|---|
//! | `runs` | Reads the files, and refuses those that cannot be judged |
//! | `subjects`, `reading` | Lines up each span's, metric's and timer's figures from every run |
//! | `slow_runs` | Sets aside a run in which the whole machine was slow |
//! | `verdict`, `shift` | Gives each subject its intervals and its verdict |
//! | `cause` | Says where in the call tree a slower span's time went |
//! | `show` | Puts all that into words |

mod cause;
mod reading;
mod runs;
mod shift;
mod show;
mod slow_runs;
mod subjects;
mod verdict;

use std::path::PathBuf;

use super::Fallible;
use super::compare::Rules;
use super::findings::Findings;

/// Something of the old runs, and the same of the new ones.
type Sides<T> = [T; 2];

const SIDE_NAMES: Sides<&str> = ["old", "new"];

/// The lower one of an even number, since noise mostly adds time.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

pub(super) fn judge(paths: Sides<&[PathBuf]>, rules: &Rules, all: bool) -> Fallible<Findings> {
    let runs = runs::load(paths)?;
    let (mut subjects, left_out) = subjects::gather(&runs, rules)?;
    let slow_runs = slow_runs::set_aside(&mut subjects, runs.each_ref().map(Vec::len));
    let judged = verdict::judge(subjects, rules.fail_over);
    let causes = cause::find(&judged, &runs);
    let page = show::Page::new(&runs, rules, all);
    Ok(page.findings(&judged, &causes, &left_out, &slow_runs))
}
