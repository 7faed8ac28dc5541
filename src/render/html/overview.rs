//! The top of the live page, which says how the service's outermost calls are doing.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::{key, ns};
use crate::render::Report;
use crate::render::human::total;
use crate::snapshot::{Figures, Identity, Series, Snapshot};

const MAX_ROWS: usize = 4;

/// A span's target and name. Its series differ only in their labels.
type SpanName<'a> = (&'a str, &'a str);

fn span_name(id: &Identity) -> SpanName<'_> {
    (&id.target, &id.name)
}

/// The series of each outermost span, the span whose calls have taken longest in all first.
///
/// A span is outermost if its calls end, and it has run inside no other such span. So a `main` or a
/// worker's loop around them is passed over. `totals` must be of the whole run, so that the rows
/// stay the same when nothing ends any more.
pub(super) fn outermost(totals: &Snapshot) -> Vec<Vec<&Series>> {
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
    chosen.truncate(MAX_ROWS);
    chosen
}

/// A row for each outermost span, with the figures of the report's window summed over its labels.
pub(super) fn rows(report: &Report<'_>, totals: &Snapshot) -> Value {
    let row = |series: Vec<&Series>| {
        let (busiest, mut sum) = (&series[0].id, Series::default());
        let recent = report.snapshot.spans.iter();
        for row in recent.filter(|row| span_name(&row.id) == span_name(busiest)) {
            sum.add(row);
        }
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
    };
    outermost(totals).into_iter().map(row).collect()
}
