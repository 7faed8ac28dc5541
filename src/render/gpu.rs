//! Reports the GPU time that was measured between two events on a stream: its table, the notes on
//! what it lacks and what it cost, and a verdict on whether the GPU or the host limits each
//! outermost timed span.

use std::cmp::Reverse;

use super::human::{count, nanos, share, total};
use super::series::distribution_cells;
use super::table::{Cell, Table, split_tail};
use super::{Report, more};
use crate::snapshot::{GpuCost, GpuSums, Health, Series, TreeNode};

const MAX_VERDICTS: usize = 8;
/// A span whose mean GPU time is under this gets no verdict, since such a time may be little more
/// than the gap between two events with no work between them.
const LEAST_JUDGED_NS: u64 = 20_000;
/// If no budget is set, the report warns once GPU timing has cost more than this share of the time
/// of the threads that it ran on.
const WARNED_SHARE: f64 = 0.05;
/// That warning also needs a cost of at least this much, since a program that has only a few spans
/// has nothing to gain from a budget.
const LEAST_WARNED_NS: u64 = 1_000_000;

/// A time with the `~` that shows it to be an estimate. A footnote of the call tree explains the
/// sign.
pub(super) fn estimate(ns: u64) -> String {
    format!("~{}", nanos(ns))
}

/// The cells of the estimated total and the estimated self time. Where every entry was timed there
/// is no estimate, so the cell has the measured time with no `~`. That lets the page sort by the
/// column.
fn estimates(gpu: &GpuSums) -> [Cell; 2] {
    [(gpu.estimated_ns(), gpu.gpu_ns), (gpu.estimated_self_ns(), gpu.gpu_self_ns)].map(|times| {
        match times {
            (Some(ns), _) => Cell::number(estimate(ns), ns as f64),
            (None, measured) => measured.map(Cell::nanos).unwrap_or_default(),
        }
    })
}

/// Such as `1 entry` or `12 entries`, or `None` for zero.
fn entries_in_words(entries: u64) -> Option<String> {
    match entries {
        0 => None,
        1 => Some("1 entry".to_owned()),
        _ => Some(format!("{} entries", count(entries))),
    }
}

/// The note on entries whose GPU times have yet to arrive. It does not count the entries whose
/// times will never arrive, since those have a warning.
pub(super) fn pending_note(health: &Health) -> Option<String> {
    let entries = entries_in_words(health.gpu_pending.saturating_sub(health.gpu_unfinished))?;
    Some(format!("the GPU times lack {entries} whose work had not finished yet"))
}

pub(super) fn unestimated_note(health: &Health) -> Option<String> {
    let entries = entries_in_words(health.gpu_unestimated)?;
    Some(format!(
        "the estimated GPU times lack {entries} that sampling left out, since too few were timed"
    ))
}

pub(super) fn budget_note(cost: GpuCost) -> Option<String> {
    let budget = cost.budget?;
    let percent = (budget * 1e8).round() / 1e6;
    let mut note = format!("{}, under a budget of {percent}%", cost_sentence(cost));
    if cost.cost_ns as f64 > budget * cost.thread_ns as f64 {
        note += "; a budget is met on average, so a short run can exceed it";
    }
    Some(note)
}

pub(super) fn cost_warning(cost: GpuCost) -> Option<String> {
    let is_costly = cost.cost_ns as f64 > WARNED_SHARE * cost.thread_ns as f64;
    if cost.budget.is_some() || !is_costly || cost.cost_ns < LEAST_WARNED_NS {
        return None;
    }
    Some(format!(
        "{}; to limit that, set TRACING_GPU_CUDA_BUDGET=1% or `gpu_budget`",
        cost_sentence(cost)
    ))
}

fn cost_sentence(GpuCost { cost_ns, thread_ns, .. }: GpuCost) -> String {
    let share = share(cost_ns, thread_ns.max(cost_ns).max(1));
    format!("timing on the GPU cost {}, or {share} of its threads' time", nanos(cost_ns))
}

/// The number of entries that were timed on the GPU, as `3 of 10` if that is not all of them.
pub(super) fn timed(gpu_entries: u64, entries: u64) -> Cell {
    if gpu_entries < entries {
        Cell::number(format!("{} of {}", count(gpu_entries), count(entries)), gpu_entries as f64)
    } else {
        Cell::count(gpu_entries)
    }
}

/// The table with a row for each series that has a measured or an estimated GPU time.
pub(super) fn times(report: &Report<'_>) -> Table {
    let (names, full) = (&report.names, report.full);
    let mut table = Table::new([
        "span on the GPU",
        "timed",
        "total",
        "self",
        "est. total",
        "est. self",
        "mean",
        "p50",
        "p99",
        "max",
        "queue p50",
        "queue p99",
    ]);
    let has_estimate = |series: &&Series| series.gpu.estimated_ns().is_some();
    let has_time = |series: &&Series| series.gpu_entries() > 0 || has_estimate(series);
    let mut rows: Vec<&Series> = report.spans.iter().copied().filter(has_time).collect();
    rows.sort_by_key(|series| Reverse(series.estimated_gpu_time().or(series.gpu_time())));
    let has_estimates = rows.iter().any(has_estimate);
    let (shown, tail) = split_tail(&rows, full);
    for series in shown {
        let [mean, p50, p99, max] = distribution_cells(&series.gpu_distribution);
        let [_, queue_p50, queue_p99, _] = distribution_cells(&series.gpu_queue_distribution);
        let [estimated, estimated_self] =
            if has_estimates { estimates(&series.gpu) } else { Default::default() };
        table.row([
            Cell::span(names, &series.id),
            timed(series.gpu_entries(), series.entries),
            Cell::measured(series.gpu_time()),
            Cell::measured(series.gpu_self_time()),
            estimated,
            estimated_self,
            mean,
            p50,
            p99,
            max,
            queue_p50,
            queue_p99,
        ]);
    }
    if !tail.is_empty() {
        let entries = count(total(tail.iter().map(|series| series.gpu_entries())));
        let own = nanos(total(tail.iter().filter_map(|series| series.gpu.gpu_self_ns)));
        table.row([more(tail.len()), entries, String::new(), own]);
    }
    table.ordered_by(if has_estimates { "est. total" } else { "total" })
}

/// A summary of the timed entries of several nodes, such as all those under one node of the call
/// tree.
#[derive(Clone, Copy, Default)]
struct TimedEntries {
    /// How many entries were timed, in all the nodes together.
    entries: u64,
    /// The largest GPU time of any one node. It is not a sum, since the nodes may be on different
    /// streams.
    gpu_ns: u64,
    /// Likewise, the largest time for which any one node's stream had work waiting.
    backlog_ns: u64,
}

impl TimedEntries {
    fn with_node(self, gpu: &GpuSums) -> Self {
        let (gpu_ns, backlog_ns) = (gpu.gpu_ns.unwrap_or(0), gpu.gpu_backlog_ns.unwrap_or(0));
        self.merged(Self { entries: gpu.gpu_entries, gpu_ns, backlog_ns })
    }

    fn merged(self, other: Self) -> Self {
        Self {
            entries: self.entries.saturating_add(other.entries),
            gpu_ns: self.gpu_ns.max(other.gpu_ns),
            backlog_ns: self.backlog_ns.max(other.backlog_ns),
        }
    }
}

/// Says whether the GPU or the host limits a node, if its figures and those of the nodes `below` it
/// leave little doubt.
///
/// The GPU limits the node if its stream had a backlog for 80% of its GPU time or more. The host
/// limits it if the backlog is 10% or less.
fn verdict(node: &TreeNode, below: TimedEntries) -> Option<String> {
    let TimedEntries { gpu_ns, backlog_ns, .. } = below.with_node(&node.gpu);
    let mean_ns = gpu_ns.checked_div(node.gpu.gpu_entries)?;
    // A span whose GPU time is tiny, or under half of its host time, has launched next to nothing.
    // It gets no verdict, however long its events waited in the stream's queue.
    if mean_ns < LEAST_JUDGED_NS || mean_ns < node.host_ns.checked_div(node.entries)? / 2 {
        return None;
    }
    // A span that waits for its own kernel leaves no backlog, and so looks just like one that
    // launches nothing. The host is therefore blamed only if there are timed spans inside, at least
    // two for each entry.
    let can_see_inside = below.entries / 2 >= node.gpu.gpu_entries;
    let knows_delays = node.gpu.gpu_queue_entries >= node.gpu.gpu_entries.div_ceil(2);
    if backlog_ns >= gpu_ns - gpu_ns / 5 {
        Some(format!(
            "the GPU limits it: the stream had a backlog for {} of the time",
            share(backlog_ns, gpu_ns)
        ))
    } else if backlog_ns <= gpu_ns / 10 && can_see_inside && knows_delays {
        Some(
            "the host limits it: its spans left the stream no backlog (unless they synchronise)"
                .to_owned(),
        )
    } else {
        None
    }
}

impl Report<'_> {
    /// A sentence for each outermost timed span for which [`verdict`] has an answer.
    pub(super) fn verdicts_from_events(&self) -> Vec<String> {
        let nodes = self.snapshot.tree();
        let mut below = vec![TimedEntries::default(); nodes.len()];
        // A span that was timed while sampling left out entries inside it does not know the backlog
        // of those entries, and nor do its ancestors. The spans inside it are judged instead.
        let mut lacks_backlog: Vec<bool> =
            nodes.iter().map(|node| node.gpu.self_time_has_untimed_children()).collect();
        for (at, node) in nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                below[parent] = below[parent].merged(below[at].with_node(&node.gpu));
                lacks_backlog[parent] |= lacks_backlog[at];
            }
        }
        let is_outermost = |node: &TreeNode| {
            std::iter::successors(node.parent, |&at| nodes[at].parent)
                .all(|at| nodes[at].gpu.gpu_entries == 0 || lacks_backlog[at])
        };
        let mut lines: Vec<(&TreeNode, String)> = Vec::new();
        for (at, node) in nodes.iter().enumerate() {
            if !lacks_backlog[at]
                && let Some(words) = verdict(node, below[at])
                && is_outermost(node)
            {
                lines.push((node, words));
            }
        }
        lines.sort_by_key(|(node, _)| Reverse(node.gpu_time()));
        lines.truncate(if self.full { usize::MAX } else { MAX_VERDICTS });
        lines
            .iter()
            .map(|(node, words)| format!("{}: {words}", self.names.of(&node.id, None)))
            .collect()
    }
}
