//! Checks that both sides did the same work.
//!
//! A run that fails at once, stops early or measures less looks fast. So these checks come before
//! any verdict on speed. `outline` reduces each run to what the checks need, and each other module
//! holds one group of checks. `docs/gate.md` lists them.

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
