//! Checks that both sides did the same work.
//!
//! A run that fails at once, stops early or measures less looks fast. So these checks come before
//! any verdict on speed. `outline` reduces each run to what the checks need, and each other module
//! holds one group of checks.
//!
//! The gate fails in these cases, where *much* means a quarter of a run's time:
//!
//! - More calls failed (`endings`). Their share must rise by over three standard errors, and by
//!   more than a burst of failures explains. If none of a span's old calls failed, it is enough
//!   that all its new calls fail, or that a tenth fail and one run has three failures.
//! - More calls did not end (`endings`). Calls in flight are judged by the rule for failures, once
//!   they are 5% of a span's calls. Stuck calls fail the gate if there are over twice as many as in
//!   any old run.
//! - Spans with much of the time did less (`amounts`). A count such as tokens fell to under half,
//!   or every new run has under a tenth of the calls. A fall to under half of the calls is enough
//!   if the outermost repeated span, such as a training step, fell that far too.
//! - Much of the time is in spans that only one side has, and no span around them accounts for that
//!   time (`unmatched`). If only the labels changed, the gate fails when the calls take 1.8 times
//!   as long.
//! - Much of the time was on the GPU, and a new run measured none there (`gpu_coverage`).
//!
//! Other differences raise only a doubt. Examples are a first failed call, a fall of over a tenth
//! in calls or in a quantity, a renamed span, lost kernel records, much time in overflow rows, a
//! different number of processes, and old runs in which most calls of a large span failed. If the
//! old files are from a release that did not count failed or stuck calls, most rises in those are
//! only doubts too.

mod amounts;
mod endings;
mod gpu_coverage;
mod outline;
mod unmatched;

use std::collections::BTreeMap;

use foldhash::HashSet;

use self::outline::{BUSY, Outline, SpanName};
use super::runs::Runs;
use super::{NEW, OLD, Rules, Sides, findings};
use crate::render::human::count;
use crate::render::names::Names;
use crate::snapshot::Identity;

/// A difference matters only if it concerns at least this share of a run's time.
const LARGE_SHARE: f64 = 0.25;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    /// An intended change could explain the difference. The gate does not fail, but nor does it say
    /// "no regression".
    Doubt,
    /// The sides did different work, so the gate fails.
    Failure,
}

/// One way in which the sides differ, in words.
pub(super) struct Difference {
    pub(super) severity: Severity,
    pub(super) text: String,
}

impl Difference {
    pub(super) fn fails(&self) -> bool {
        self.severity == Severity::Failure
    }
}

/// The runs of both sides, as the checks read them.
struct Work<'a> {
    runs: Sides<Vec<Outline<'a>>>,
    /// The series that any run of a side has.
    series: Sides<HashSet<&'a Identity>>,
    /// The spans that any run of a side has, whatever their labels.
    spans: Sides<HashSet<SpanName<'a>>>,
    names: &'a Names<'a>,
    rules: &'a Rules,
}

/// Runs every check, and returns the differences that were found, the failures first.
pub(super) fn differences(runs: &Runs, rules: &Rules, names: &Names<'_>) -> Vec<Difference> {
    let tables = outline::tables(runs);
    let outlines = outline::outlines(runs, &tables, rules);
    let ids = |side: usize| tables[side].iter().flat_map(|table| table.iter().map(|row| &row.id));
    let work = Work {
        runs: outlines,
        series: [OLD, NEW].map(|side| ids(side).collect()),
        spans: [OLD, NEW].map(|side| ids(side).map(SpanName::of).collect()),
        names,
        rules,
    };
    let mut found = endings::check(&work);
    found.extend(amounts::check(&work));
    found.extend(unmatched::check(&work));
    found.extend(gpu_coverage::check(&work));
    found.extend(processes(runs));
    found.sort_by_key(|difference| std::cmp::Reverse(difference.severity));
    if rules.allow_different_work {
        for difference in &mut found {
            difference.severity = Severity::Doubt;
        }
    }
    found
}

fn processes(runs: &Runs) -> Option<Difference> {
    let sizes = || runs.iter().flatten().map(|run| run.snapshot.processes.len() as u64);
    let (least, most) = (sizes().min()?, sizes().max()?);
    (least < most).then(|| Difference {
        severity: Severity::Doubt,
        text: format!(
            "the runs differ in their number of processes: {} to {}",
            count(least),
            count(most)
        ),
    })
}

impl<'a> Work<'a> {
    /// The run of a side that has the median time in spans. The checks take shares of time from
    /// this run.
    fn typical(&self, side: usize) -> &Outline<'a> {
        let mut runs: Vec<&Outline<'a>> = self.runs[side].iter().collect();
        runs.sort_by(|a, b| a.whole_ns[BUSY].total_cmp(&b.whole_ns[BUSY]));
        runs[(runs.len() - 1) / 2]
    }

    fn name(&self, span: SpanName<'_>) -> String {
        let (name, target) = (span.name.to_owned(), span.target.to_owned());
        self.names.of(&Identity { name, target, labels: BTreeMap::new() }, None)
    }

    fn list(&self, items: impl ExactSizeIterator<Item = String>) -> String {
        findings::list(items, self.rules.show_all)
    }

    /// Makes one difference for each severity among `items`. Its text is `introduction`, followed
    /// by the list of the items that have that severity.
    fn grouped(&self, introduction: &str, items: &[(Severity, String)]) -> Vec<Difference> {
        let mut groups: BTreeMap<Severity, Vec<String>> = BTreeMap::new();
        for (severity, item) in items {
            groups.entry(*severity).or_default().push(item.clone());
        }
        let difference = |(severity, items): (Severity, Vec<String>)| Difference {
            severity,
            text: format!("{introduction}: {}", self.list(items.into_iter())),
        };
        groups.into_iter().map(difference).collect()
    }
}
