//! Finds the gaps between one device's pieces of work, which may overlap and come in any order.
//!
//! All times here are on the host's clock.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

use super::history::Bookmark;

/// Something that happened on a device at `ns`.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub(crate) ns: u64,
    pub(crate) kind: EventKind,
}

#[derive(Clone, Copy)]
pub(crate) enum EventKind {
    /// A piece of work began. It has no launch if that was not seen.
    Work { end_ns: u64, launch: Option<Launch> },
    /// From now until `until_ns` work was launched whose times are not known. The device may have
    /// been running it in any gap until a later launch starts.
    Lost { until_ns: u64 },
    /// Timing was turned on again. The time for which it was off is no gap.
    Resumed,
}

#[derive(Clone, Copy)]
pub(crate) struct Launch {
    pub(crate) ns: u64,
    /// It is `None` if the thread kept no history then.
    pub(crate) bookmark: Option<Bookmark>,
}

impl Event {
    /// A launch at `launch_ns` whose work has no times on the host's clock.
    pub(crate) fn lost(launch_ns: u64) -> Self {
        Self { ns: launch_ns, kind: EventKind::Lost { until_ns: launch_ns } }
    }

    /// Of two pieces of work that start together, the one that was launched first has ended the gap.
    /// A launch that was not seen may have been the first.
    fn order(&self) -> (u64, Option<Option<u64>>) {
        match self.kind {
            EventKind::Work { launch, .. } => (self.ns, Some(launch.map(|launch| launch.ns))),
            EventKind::Lost { .. } | EventKind::Resumed => (self.ns, None),
        }
    }
}

/// An event that sorts the earliest to the top of a heap.
#[derive(Clone)]
struct Earliest(Event);

impl Ord for Earliest {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.order().cmp(&self.0.order())
    }
}

impl PartialOrd for Earliest {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Earliest {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Earliest {}

/// The time that one piece of work adds to what has been searched: a gap, and then busy time. Either
/// may be empty.
pub(super) struct Stretch {
    pub(super) gap_start_ns: u64,
    pub(super) work_start_ns: u64,
    pub(super) end_ns: u64,
    /// The launch of the work that ended the gap. It is `None` if the gap's cause is unknown.
    pub(super) launch: Option<Launch>,
}

#[derive(Clone, Default)]
pub(super) struct Gaps {
    /// The pending events that came in order, as most do, and the others. A queue is many times faster
    /// than a heap of that size.
    in_order: VecDeque<Event>,
    out_of_order: BinaryHeap<Earliest>,
    /// The end of all the work that has been taken, unless there has been none since timing came on.
    busy_until_ns: Option<u64>,
    /// The latest launch of lost work, for as long as that work may still be to run.
    lost_until_ns: Option<u64>,
}

impl Gaps {
    pub(super) fn push(&mut self, event: Event) {
        if self.in_order.back().is_none_or(|last| last.order() <= event.order()) {
            self.in_order.push_back(event);
        } else {
            self.out_of_order.push(Earliest(event));
        }
    }

    pub(super) fn len(&self) -> usize {
        self.in_order.len() + self.out_of_order.len()
    }

    /// The earliest pending event, if that is one of those that came out of order.
    fn earliest_out_of_order(&self) -> Option<&Event> {
        let Earliest(event) = self.out_of_order.peek()?;
        self.in_order.front().is_none_or(|first| event.order() < first.order()).then_some(event)
    }

    /// When the gap before the earliest pending event would begin, and when that event is.
    pub(super) fn peek(&self) -> Option<(u64, u64)> {
        let ns = self.earliest_out_of_order().or(self.in_order.front())?.ns;
        Some((self.busy_until_ns.map_or(ns, |until_ns| until_ns.min(ns)), ns))
    }

    /// Removes the earliest pending event, and returns its stretch. An event has none if it is no work,
    /// or if other work hides it.
    pub(super) fn advance(&mut self) -> Option<Stretch> {
        let Event { ns, kind } = match self.earliest_out_of_order() {
            Some(_) => self.out_of_order.pop()?.0,
            None => self.in_order.pop_front()?,
        };
        match kind {
            EventKind::Work { end_ns, launch } => return self.take_work(ns, end_ns, launch),
            EventKind::Lost { until_ns } => {
                self.lost_until_ns = self.lost_until_ns.max(Some(until_ns));
            }
            EventKind::Resumed => _ = self.busy_until_ns.take_if(|until_ns| *until_ns < ns),
        }
        None
    }

    fn take_work(&mut self, start_ns: u64, end_ns: u64, launch: Option<Launch>) -> Option<Stretch> {
        let may_hide_work = self.lost_until_ns.is_some();
        let launch_ns = launch.map_or(start_ns, |launch| launch.ns);
        self.lost_until_ns.take_if(|until_ns| launch_ns > *until_ns);

        let busy_until_ns = self.busy_until_ns.unwrap_or(start_ns);
        self.busy_until_ns = Some(busy_until_ns.max(end_ns));
        (end_ns >= busy_until_ns).then_some(Stretch {
            gap_start_ns: busy_until_ns,
            work_start_ns: start_ns.max(busy_until_ns),
            end_ns,
            launch: launch.filter(|_| !may_hide_work),
        })
    }
}
