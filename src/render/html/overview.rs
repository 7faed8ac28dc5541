//! The data for the top of the live page, which says how the service's outermost calls are doing.
//! [`outermost`] decides which spans those are.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::{key, ns};
use crate::render::Report;
use crate::render::human::total;
use crate::snapshot::{Figures, Identity, Series, Snapshot};

/// This many of the busiest spans always have a row. Up to as many others have one while some of
/// their calls fail.
const MAX_ROWS: usize = 4;

/// A span's target and name. The series of one span differ only in their labels.
type SpanName<'a> = (&'a str, &'a str);

fn span_name(id: &Identity) -> SpanName<'_> {
    (&id.target, &id.name)
}

/// The outermost spans of a process.
pub(crate) struct Overview<'a> {
    /// The series of each span. The span whose calls took longest in all comes first, and within a
    /// span the series that has the most calls.
    spans: Vec<Vec<&'a Series>>,
}

impl<'a> Overview<'a> {
    /// `totals` must cover the whole run, so that the rows stay on the page when no calls end any
    /// more.
    pub(crate) fn of(totals: &'a Snapshot) -> Self {
        Self { spans: outermost(totals) }
    }

    /// The series that the page plots until its reader chooses another.
    pub(crate) fn busiest_series(&self) -> Option<&'a Series> {
        self.spans.first().map(|series| series[0])
    }

    /// Returns the rows of the outermost spans, and the number of failed calls of all other spans.
    /// Both cover only the time that `report` does.
    pub(super) fn figures(&self, report: &Report<'_>) -> (Value, u64) {
        let names = self.spans.iter().map(|series| span_name(&series[0].id));
        let mut sums: HashMap<_, _> = names.map(|name| (name, Series::default())).collect();
        let mut failed_inside = 0_u64;
        for series in &report.snapshot.spans {
            match sums.get_mut(&span_name(&series.id)) {
                Some(sum) => sum.add(series),
                None => failed_inside = failed_inside.saturating_add(series.failed()),
            }
        }
        let busiest = self.spans.iter().map(|series| &series[0].id);
        let mut rows = busiest.map(|id| (id, &sums[&span_name(id)]));
        let first = Vec::from_iter(rows.by_ref().take(MAX_ROWS));
        let mut failing = Vec::from_iter(rows.filter(|(_, sum)| sum.failed() > 0));
        let share = |sum: &Series| sum.failed() as f64 / sum.closed.max(1) as f64;
        failing.sort_by(|(_, a), (_, b)| share(b).total_cmp(&share(a)));
        failing.truncate(MAX_ROWS);
        let shown = first.into_iter().chain(failing).map(|(id, sum)| row(report, id, sum));
        (shown.collect(), failed_inside)
    }
}

/// Finds the outermost spans, and returns their series in the order of [`Overview::spans`].
///
/// A span is outermost if some of its calls have ended, and it has run outside every other span of
/// which that is true. So a span around `main` or around a worker's loop, which never ends, is
/// passed over. If no call has ended yet, the top-level spans are taken.
fn outermost(totals: &Snapshot) -> Vec<Vec<&Series>> {
    let mut spans: HashMap<SpanName<'_>, Vec<&Series>> = HashMap::default();
    for series in &totals.spans {
        spans.entry(span_name(&series.id)).or_default().push(series);
    }
    let mut names = HashSet::default();
    // For each node, whether it or one of its ancestors is outermost.
    let mut is_covered: Vec<bool> = Vec::with_capacity(totals.tree.len());
    for node in &totals.tree {
        let is_inside = node.parent.is_some_and(|parent| is_covered[parent]);
        let ends = spans
            .get(&span_name(&node.id))
            .is_some_and(|rows| rows.iter().any(|row| row.closed > 0));
        if ends && !is_inside {
            names.insert(span_name(&node.id));
        }
        is_covered.push(ends || is_inside);
    }
    if names.is_empty() {
        let roots = totals.tree.iter().filter(|node| node.parent.is_none());
        names.extend(roots.map(|node| span_name(&node.id)));
    }
    let mut chosen = Vec::from_iter(names.into_iter().filter_map(|name| spans.remove(&name)));
    for rows in &mut chosen {
        rows.sort_by_key(|row| (Reverse(row.closed), &row.id));
    }
    let lifetime_ns = |rows: &[&Series]| total(rows.iter().filter_map(|row| row.lifetime_ns));
    chosen.sort_by_key(|rows| (Reverse(lifetime_ns(rows)), &rows[0].id));
    chosen
}

/// The row of one span. `sum` has its figures, summed over all its series, and `busiest` is the
/// series that has the most calls.
fn row(report: &Report<'_>, busiest: &Identity, sum: &Series) -> Value {
    let unlabeled = Identity { labels: Default::default(), ..busiest.clone() };
    json!({
        "span": key(busiest.key()),
        "name": report.names.of(&unlabeled, None),
        "calls": sum.closed,
        "failed": sum.failed(),
        "p99_ns": ns(sum.lifetime_distribution.quantile(0.99)),
        "in_flight": sum.in_flight(),
        "stuck": sum.stuck(),
        "oldest_ns": sum.oldest_ns,
    })
}
