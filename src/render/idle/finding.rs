//! Decides from a device's idle time whether the device limits the program, and if not, what keeps
//! it idle.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::DeviceGaps;
use crate::render::human::{ratio, total};
use crate::snapshot::{Figures, GpuIdle, Identity, IdleCause, Snapshot, TreeNode};

/// A device that is idle for less than this share of the time counts as busy.
const LEAST_IDLE: f64 = 0.1;

/// What a device's idle time shows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    /// The device is often idle, and this cause has the largest part of its idle time.
    Idle(IdleCause),
    /// The device is seldom idle.
    Busy,
    /// The device is often idle, but the program may have had nothing for it to do, like a server
    /// that has no requests.
    ///
    /// That is the finding if two thirds of the idle time show no sign of work on the host, as
    /// `OuterLoops::resting_ns` defines that.
    Resting,
    /// The snapshot is of an interval in which the device ran nothing.
    Unused,
    /// Most of the device's work is in time that has not been searched for gaps yet.
    TooEarly,
}

/// The idle time that has one cause and one span, summed over devices.
pub(super) struct IdlePart<'a> {
    pub(super) cause: IdleCause,
    pub(super) span: Option<&'a Identity>,
    /// The sums of the rows. Only the numbers in it are set, and not the device, cause or span.
    pub(super) sums: GpuIdle,
    /// The part of this idle time in which there is no sign that the host was at work.
    pub(super) resting_ns: u64,
}

/// The spans that stay open for most of a run around repeated GPU work, such as a span around a
/// server's main loop. That the host was in such a span's own code tells us as little as that it
/// was in no span.
pub(super) struct OuterLoops<'a>(HashSet<&'a Identity>);

impl<'a> OuterLoops<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let nodes = snapshot.tree();
        // For each node, the most entries of any descendant that launched GPU work.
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
        let loops = nodes.iter().zip(most_entries_below).filter(is_loop);
        Self(loops.map(|(node, _)| &node.id).collect())
    }

    /// The part of a row's idle time in which there is no sign that the host was at work: it was in
    /// a `gpu.wait`, or it was outside all spans (or only in an outer loop) during a long gap. A
    /// short gap outside spans does not count, since it is more likely to lie between two launches
    /// of code that has no spans.
    fn resting_ns(&self, row: &GpuIdle) -> u64 {
        let is_outside = row.span.as_ref().is_none_or(|id| self.0.contains(id));
        let outside_ns = if is_outside && row.cause == IdleCause::Host { row.long_ns } else { 0 };
        outside_ns.max(row.waiting_ns).min(row.total_ns)
    }
}

impl<'a> DeviceGaps<'a> {
    /// The idle time that has this cause.
    pub(super) fn with_cause(&self, cause: IdleCause) -> u64 {
        self.sum(|row| if row.cause == cause { row.total_ns } else { 0 })
    }

    pub(super) fn finding(&self, loops: &OuterLoops<'_>) -> Finding {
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

    /// The idle time, split by cause and span. The largest part comes first.
    pub(super) fn parts(&self, loops: &OuterLoops<'_>) -> Vec<IdlePart<'a>> {
        let mut parts: HashMap<_, IdlePart<'a>> = HashMap::default();
        for row in &self.rows {
            let (cause, span) = (row.cause, row.span.as_ref());
            let new = || IdlePart { cause, span, sums: GpuIdle::default(), resting_ns: 0 };
            let part = parts.entry((cause, span)).or_insert_with(new);
            part.sums.add(row);
            part.resting_ns.add(&loops.resting_ns(row));
        }
        let mut parts = Vec::from_iter(parts.into_values());
        parts.sort_by_key(|part| (Reverse(part.sums.total_ns), part.cause, part.span));
        parts
    }
}
