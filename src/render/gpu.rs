//! The table of GPU times, and the words on what limits each top-level span and what timing cost.

use std::cmp::Reverse;

use super::human::{count, nanos, share, total};
use super::series::spread;
use super::table::{Cell, Table, split};
use super::{Report, more};
use crate::snapshot::{GpuCost, GpuSums, Health, Series, TreeNode};

const MAX_VERDICTS: usize = 8;
/// Under this, a GPU time may be little more than the gap between two events.
const LEAST_JUDGED_NS: u64 = 20_000;
/// With no budget, the report warns once timing has cost more than this share of its threads' time,
const WARNED_SHARE: f64 = 0.05;
/// and at least this much. A program of a few spans has nothing to gain from a budget.
const LEAST_WARNED_NS: u64 = 1_000_000;

/// The mark of an estimate. The footnote of the call tree explains it.
pub(super) fn estimate(ns: u64) -> String {
    format!("~{}", nanos(ns))
}

/// The estimated total and self time. A sum that needs no estimate stands in for one, with no mark,
/// so that the columns can be sorted.
fn estimates(gpu: &GpuSums) -> [Cell; 2] {
    [(gpu.estimated_ns(), gpu.gpu_ns), (gpu.estimated_self_ns(), gpu.gpu_self_ns)].map(|times| {
        match times {
            (Some(ns), _) => Cell::number(estimate(ns), ns as f64),
            (None, measured) => measured.map(Cell::nanos).unwrap_or_default(),
        }
    })
}

/// A number of entries in words, unless it is zero.
fn some_entries(entries: u64) -> Option<String> {
    match entries {
        0 => None,
        1 => Some("1 entry".to_owned()),
        _ => Some(format!("{} entries", count(entries))),
    }
}

/// Entries that will never be collected have a warning instead.
pub(super) fn pending_note(health: &Health) -> Option<String> {
    let entries = some_entries(health.gpu_pending.saturating_sub(health.gpu_unfinished))?;
    Some(format!("the GPU times lack {entries} whose work had not finished yet"))
}

pub(super) fn unestimated_note(health: &Health) -> Option<String> {
    let entries = some_entries(health.gpu_unestimated)?;
    Some(format!(
        "the estimated GPU times lack {entries} that sampling left out, since too few were timed"
    ))
}

pub(super) fn budget_note(cost: GpuCost) -> Option<String> {
    let percent = (cost.budget? * 1e8).round() / 1e6;
    Some(format!("{}, under a budget of {percent}%", spent(cost)))
}

pub(super) fn cost_warning(cost: GpuCost) -> Option<String> {
    let is_dear = cost.cost_ns as f64 > WARNED_SHARE * cost.thread_ns as f64;
    (cost.budget.is_none() && is_dear && cost.cost_ns >= LEAST_WARNED_NS).then(|| {
        format!("{}; to limit that, set TRACING_GPU_CUDA_BUDGET=1% or `gpu_budget`", spent(cost))
    })
}

fn spent(GpuCost { cost_ns, thread_ns, .. }: GpuCost) -> String {
    let share = share(cost_ns, thread_ns.max(cost_ns).max(1));
    format!("timing on the GPU cost {}, or {share} of its threads' time", nanos(cost_ns))
}

/// Says so when only some entries were timed.
pub(super) fn timed(gpu_entries: u64, entries: u64) -> Cell {
    if gpu_entries < entries {
        Cell::number(format!("{} of {}", count(gpu_entries), count(entries)), gpu_entries as f64)
    } else {
        Cell::count(gpu_entries)
    }
}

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
    let (shown, tail) = split(&rows, full);
    for series in shown {
        let [mean, p50, p99, max] = spread(&series.gpu_distribution);
        let [_, queue_p50, queue_p99, _] = spread(&series.gpu_queue_distribution);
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

/// What the timed entries under a node show.
#[derive(Clone, Copy, Default)]
struct Below {
    entries: u64,
    /// The most that any one node had of each, since they may be on different streams.
    gpu_ns: u64,
    backlog_ns: u64,
}

impl Below {
    fn with(self, gpu: &GpuSums) -> Self {
        let (gpu_ns, backlog_ns) = (gpu.gpu_ns.unwrap_or(0), gpu.gpu_backlog_ns.unwrap_or(0));
        self.and(Self { entries: gpu.gpu_entries, gpu_ns, backlog_ns })
    }

    fn and(self, other: Self) -> Self {
        Self {
            entries: self.entries.saturating_add(other.entries),
            gpu_ns: self.gpu_ns.max(other.gpu_ns),
            backlog_ns: self.backlog_ns.max(other.backlog_ns),
        }
    }
}

fn verdict(node: &TreeNode, below: Below) -> Option<String> {
    let Below { gpu_ns, backlog_ns, .. } = below.with(&node.gpu);
    let mean_ns = gpu_ns.checked_div(node.gpu.gpu_entries)?;
    // Such a span has launched nothing, however long the queue that its events stood in.
    if mean_ns < LEAST_JUDGED_NS || mean_ns < node.host_ns.checked_div(node.entries)? / 2 {
        return None;
    }
    // A span that waits for its own kernel looks just like one that launches nothing.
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
    /// A line for each of the outermost timed spans of which we can tell.
    pub(super) fn verdicts_from_events(&self) -> Vec<String> {
        let nodes = self.snapshot.tree();
        let mut below = vec![Below::default(); nodes.len()];
        // A span that wraps entries which were left out does not know their backlog.
        let mut wraps: Vec<bool> = nodes.iter().map(|node| node.gpu.is_wrapper()).collect();
        for (at, node) in nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                below[parent] = below[parent].and(below[at].with(&node.gpu));
                wraps[parent] |= wraps[at];
            }
        }
        let is_top = |node: &TreeNode| {
            std::iter::successors(node.parent, |&at| nodes[at].parent)
                .all(|at| nodes[at].gpu.gpu_entries == 0 || wraps[at])
        };
        let mut lines: Vec<(&TreeNode, String)> = (nodes.iter().zip(below).zip(&wraps))
            .filter(|&(_, &wraps)| !wraps)
            .filter_map(|((node, below), _)| Some((node, verdict(node, below)?)))
            .filter(|(node, _)| is_top(node))
            .collect();
        lines.sort_by_key(|(node, _)| Reverse(node.gpu_time()));
        lines.truncate(if self.full { usize::MAX } else { MAX_VERDICTS });
        lines
            .iter()
            .map(|(node, words)| format!("{}: {words}", self.names.of(&node.id, None)))
            .collect()
    }
}
