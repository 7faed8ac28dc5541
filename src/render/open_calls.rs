//! Reports the calls in flight: a table of the oldest, and sentences about those that are stuck.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::human::{count, nanos};
use super::slow::usually;
use super::table::{Cell, Table};
use super::{Report, more};
use crate::snapshot::{Identity, OpenCall, Process};

/// Outside the full report, the stuck calls of only this many series are described.
const MAX_SERIES: usize = 5;
/// The sentence about a series describes one stuck call, and names the others by their details. If
/// it cannot name them all, it gives this many examples.
const MAX_EXAMPLES: usize = 2;
/// A path of more spans than this is shown without its middle.
const MAX_PATH: usize = 8;

impl<'a> Report<'a> {
    /// A list of clauses for each series that has stuck calls.
    ///
    /// A call that holds a thread comes first, since the others are likely to be waiting for it. A
    /// stuck call inside another stuck call gets no clauses of its own, and appears only in the
    /// path of the outer call.
    pub(crate) fn stuck_calls(&self) -> Vec<Vec<String>> {
        let is_shown = self.series_filter();
        let stuck = self.snapshot.open_calls.iter().filter(|call| call.is_stuck);
        let mut stuck = Vec::from_iter(stuck.filter(|call| is_shown(&call.id)));
        if stuck.iter().any(|call| !call.is_in_a_stuck_call) {
            stuck.retain(|call| !call.is_in_a_stuck_call);
        }
        stuck.sort_by_key(|call| Reverse((call.is_entered, call.age_ns)));
        let mut by_series: HashMap<&Identity, Vec<&OpenCall>> = HashMap::default();
        for &call in &stuck {
            by_series.entry(&call.id).or_default().push(call);
        }
        let totals: HashMap<&Identity, u64> =
            self.spans.iter().map(|series| (&series.id, series.stuck())).collect();
        let groups = Vec::from_iter(stuck.iter().filter_map(|call| by_series.remove(&call.id)));
        let shown = if self.full { groups.len() } else { groups.len().min(MAX_SERIES) };
        let describe = |calls: &Vec<&OpenCall>| {
            self.describe_stuck(calls, totals.get(&calls[0].id).copied().unwrap_or(0))
        };
        let mut descriptions = Vec::from_iter(groups[..shown].iter().map(describe));
        if shown < groups.len() {
            descriptions.push(vec![more(groups.len() - shown)]);
        }
        descriptions
    }

    /// The clauses about one series, which has `total` stuck calls. `calls` are those of them that
    /// the snapshot lists. The first is described, and the others are counted.
    fn describe_stuck(&self, calls: &[&OpenCall], total: u64) -> Vec<String> {
        let first = calls[0];
        let (name, age) = (self.open_call_name(first), nanos(first.age_ns));
        let mut clauses = vec![format!("{name} has taken {age} so far{}", usually(first.usual_ns))];
        let path = self.span_path(&first.inside);
        match (first.is_entered, path.is_empty()) {
            (true, true) => clauses.push("it holds its thread".to_owned()),
            (true, false) => clauses.push(format!("it holds its thread, in {path}")),
            (false, true) => {}
            (false, false) => clauses.push(format!("it is waiting in {path}")),
        }
        let others = total.max(calls.len() as u64) - 1;
        if others == 0 {
            return clauses;
        }
        let named =
            calls[1..].iter().map(|call| self.details_text(&call.details).trim().to_owned());
        let named = Vec::from_iter(named.filter(|details| !details.is_empty()));
        let more = if others == 1 { "1 more is".to_owned() } else { count(others) + " more are" };
        if named.is_empty() {
            clauses.push(format!("{more} stuck"));
        } else if named.len() as u64 == others {
            clauses.push(format!("{more} stuck: {}", named.join(", ")));
        } else {
            let examples = named[..named.len().min(MAX_EXAMPLES)].join(", ");
            clauses.push(format!("{more} stuck, such as {examples}"));
        }
        clauses
    }

    fn open_call_name(&self, call: &OpenCall) -> String {
        let mut name = self.names.of(&call.id, None) + &self.details_text(&call.details);
        if self.snapshot.processes.len() > 1 {
            let process = Process { rank: call.rank, pid: call.pid, id: call.process.clone() };
            name += &format!(" of {process}");
        }
        name
    }

    /// Where a call is waiting, such as `fetch > connect`.
    pub(super) fn span_path(&self, inside: &[String]) -> String {
        let mut names = Vec::from_iter(inside.iter().map(|name| self.names.text(name)));
        if names.len() > MAX_PATH {
            names.splice(MAX_PATH / 2..names.len() - MAX_PATH / 2, ["…".to_owned()]);
        }
        names.join(" > ")
    }
}

/// The table of the oldest calls in flight, with one call for each series unless the report is
/// full.
///
/// A model that stores its spans keeps them in flight for as long as it lives, and they would fill
/// the table. So a call is listed only if it is stuck, is a wait, has details, or belongs to a
/// series that is timed by its latency.
pub(super) fn table(report: &Report<'_>) -> Table {
    let with_latency = report.spans.iter().filter(|series| report.has_latency(series));
    let with_latency: HashSet<&Identity> = with_latency.map(|series| &series.id).collect();
    let (is_shown, mut seen) = (report.series_filter(), HashSet::default());
    let mut calls = Vec::from_iter(&report.snapshot.open_calls);
    calls.retain(|call| {
        let is_worth_listing = call.is_stuck
            || call.is_wait
            || !call.details.is_empty()
            || with_latency.contains(&call.id);
        is_worth_listing && is_shown(&call.id) && (report.full || seen.insert(&call.id))
    });
    calls.sort_by_key(|call| Reverse(call.age_ns));
    Table::of(["call in flight", "age", "usually", "inside"], &calls, report.full, |call| {
        let name =
            Cell { text: report.open_call_name(call), ..Cell::span(&report.names, &call.id) };
        let path = report.span_path(&call.inside);
        [name, Cell::nanos(call.age_ns), Cell::measured(call.usual()), path.into()]
    })
    .ordered_by("age")
}
