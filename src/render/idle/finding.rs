//! Decides what limits a device.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::DeviceGaps;
use crate::render::human::{ratio, total};
use crate::snapshot::{Figures, GpuIdle, Identity, IdleCause, Snapshot, TreeNode};

/// A device that is idle for less than this share of the time is what limits the program.
const LEAST_IDLE: f64 = 0.1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    /// It is often idle, and this cause has the most of that time.
    Idle(IdleCause),
    Busy,
    /// It is often idle, but the program may have had nothing for it to do.
    Resting,
    /// It ran nothing in an interval.
    Unused,
    /// Most of its work is in the time whose gaps have not been counted yet.
    TooEarly,
}

/// The idle time that has one cause and one span, summed over devices.
pub(super) struct Part<'a> {
    pub(super) cause: IdleCause,
    pub(super) span: Option<&'a Identity>,
    /// Only its figures are set.
    pub(super) sums: GpuIdle,
    /// How much of it shows no sign that the host was at work.
    pub(super) resting_ns: u64,
}

/// The spans that stay open around repeated work for most of a run, as a server's loop does. To be in such
/// a span's own code says as little as to be in no span.
pub(super) struct Loops<'a>(HashSet<&'a Identity>);

impl<'a> Loops<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let nodes = snapshot.tree();
        let mut most_entries_below = vec![0; nodes.len()];
        for (at, node) in nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                let own = if node.kernels.gpu_operations > 0 { node.entries } else { 0 };
                most_entries_below[parent] =
                    own.max(most_entries_below[at]).max(most_entries_below[parent]);
            }
        }
        let run_ns = snapshot.kernel_devices.iter().filter_map(|device| device.searched_ns).max();
        let is_loop = |&(node, entries_below): &(&TreeNode, u64)| {
            let entries = node.entries.max(1);
            let mean_ns = node.host_ns.saturating_add(node.open_ns) / entries;
            entries_below > entries && mean_ns >= run_ns.unwrap_or(0) / 2
        };
        Self(
            nodes
                .iter()
                .zip(most_entries_below)
                .filter(is_loop)
                .map(|(node, _)| &node.id)
                .collect(),
        )
    }

    /// How much of a row shows no sign that the host was at work. Short gaps outside spans do not count,
    /// since those are between the launches of code that has no spans.
    fn resting_ns(&self, row: &GpuIdle) -> u64 {
        let is_outside = row.span.as_ref().is_none_or(|id| self.0.contains(id));
        let outside_ns = if is_outside && row.cause == IdleCause::Host { row.long_ns } else { 0 };
        outside_ns.max(row.waiting_ns).min(row.total_ns)
    }
}

impl<'a> DeviceGaps<'a> {
    pub(super) fn with_cause(&self, cause: IdleCause) -> u64 {
        self.sum(|row| if row.cause == cause { row.total_ns } else { 0 })
    }

    pub(super) fn finding(&self, loops: &Loops<'_>) -> Finding {
        let (idle_ns, searched_ns) = (self.idle_ns(), self.searched_ns());
        let busy_ns = total(self.devices.iter().map(|device| device.busy_ns));
        if searched_ns - idle_ns < busy_ns / 2 {
            Finding::TooEarly
        } else if searched_ns == 0 {
            Finding::Unused
        } else if ratio(idle_ns, searched_ns) < LEAST_IDLE {
            Finding::Busy
        } else if self.sum(|row| loops.resting_ns(row)) >= idle_ns - idle_ns / 3 {
            Finding::Resting
        } else {
            let causes = [IdleCause::Unknown, IdleCause::Launched, IdleCause::Host].into_iter();
            Finding::Idle(causes.max_by_key(|&cause| self.with_cause(cause)).unwrap_or_default())
        }
    }

    /// The largest comes first.
    pub(super) fn parts(&self, loops: &Loops<'_>) -> Vec<Part<'a>> {
        let mut parts: HashMap<_, Part<'a>> = HashMap::default();
        for row in &self.rows {
            let (cause, span) = (row.cause, row.span.as_ref());
            let new = || Part { cause, span, sums: GpuIdle::default(), resting_ns: 0 };
            let part = parts.entry((cause, span)).or_insert_with(new);
            part.sums.add(row);
            part.resting_ns.add(&loops.resting_ns(row));
        }
        let mut parts = Vec::from_iter(parts.into_values());
        parts.sort_by_key(|part| (Reverse(part.sums.total_ns), part.cause, part.span));
        parts
    }
}
