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
    /// A piece of work began. `launch` is `None` if its launch was not seen.
    Work { end_ns: u64, launch: Option<Launch> },
    /// Between this event and `until_ns`, work was launched whose times are not known. The device
    /// may have been running that work in any gap, until some work that was launched later starts.
    Lost { until_ns: u64 },
    /// Timing was turned on again. The time for which it was off is no gap.
    Resumed,
}

/// When a piece of work was launched.
#[derive(Clone, Copy)]
pub(crate) struct Launch {
    pub(crate) ns: u64,
    /// That moment in the launching thread's history. It is `None` if the thread kept no history
    /// then.
    pub(crate) bookmark: Option<Bookmark>,
}

impl Event {
    /// A launch at `launch_ns` whose work has no times on the host's clock.
    pub(crate) fn lost(launch_ns: u64) -> Self {
        Self { ns: launch_ns, kind: EventKind::Lost { until_ns: launch_ns } }
    }

    /// Sorts events by time. If two pieces of work start together, the one that was launched first
    /// is taken to have ended the gap, and so comes first. Work whose launch was not seen comes
    /// before both, since it may have been launched first.
    fn sort_key(&self) -> (u64, Option<Option<u64>>) {
        match self.kind {
            EventKind::Work { launch, .. } => (self.ns, Some(launch.map(|launch| launch.ns))),
            EventKind::Lost { .. } | EventKind::Resumed => (self.ns, None),
        }
    }
}

/// An event in reversed order, so that a `BinaryHeap` gives the earliest first.
#[derive(Clone)]
struct EarliestFirst(Event);

impl Ord for EarliestFirst {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.sort_key().cmp(&self.0.sort_key())
    }
}

impl PartialOrd for EarliestFirst {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for EarliestFirst {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for EarliestFirst {}

/// The time that one piece of work adds after the end of all earlier work: a gap, and then busy
/// time. Either may be empty.
pub(super) struct GapAndWork {
    pub(super) gap_start_ns: u64,
    pub(super) work_start_ns: u64,
    pub(super) end_ns: u64,
    /// The launch of the work that ended the gap. It is `None` if the gap's cause is unknown.
    pub(super) launch: Option<Launch>,
}

/// Holds a device's pending events, and turns them into gaps in the order of their times.
#[derive(Clone, Default)]
pub(super) struct GapFinder {
    /// The pending events that arrived in order, as most do. They are kept out of the heap because
    /// a queue is many times faster than a heap of this size.
    in_order: VecDeque<Event>,
    out_of_order: BinaryHeap<EarliestFirst>,
    /// The latest end of the work that `advance` has taken. It is `None` if there has been no work
    /// since timing was turned on.
    busy_until_ns: Option<u64>,
    /// The latest launch of work whose times are not known. While it is set, that work may still be
    /// running, so gaps have no known cause. The start of any work that was launched later clears
    /// it.
    lost_until_ns: Option<u64>,
}

impl GapFinder {
    pub(super) fn push(&mut self, event: Event) {
        if self.in_order.back().is_none_or(|last| last.sort_key() <= event.sort_key()) {
            self.in_order.push_back(event);
        } else {
            self.out_of_order.push(EarliestFirst(event));
        }
    }

    pub(super) fn len(&self) -> usize {
        self.in_order.len() + self.out_of_order.len()
    }

    /// The earliest pending event, if that event is in `out_of_order`.
    fn earliest_out_of_order(&self) -> Option<&Event> {
        let EarliestFirst(event) = self.out_of_order.peek()?;
        self.in_order
            .front()
            .is_none_or(|first| event.sort_key() < first.sort_key())
            .then_some(event)
    }

    /// The start of the gap before the earliest pending event, and the time of that event.
    pub(super) fn peek(&self) -> Option<(u64, u64)> {
        let ns = self.earliest_out_of_order().or(self.in_order.front())?.ns;
        Some((self.busy_until_ns.map_or(ns, |until_ns| until_ns.min(ns)), ns))
    }

    /// Removes the earliest pending event, and returns the gap and the busy time that it adds. It
    /// returns `None` if the event is not a piece of work, or if earlier work covers all of it.
    pub(super) fn advance(&mut self) -> Option<GapAndWork> {
        let Event { ns, kind } = match self.earliest_out_of_order() {
            Some(_) => self.out_of_order.pop()?.0,
            None => self.in_order.pop_front()?,
        };
        match kind {
            EventKind::Work { end_ns, launch } => return self.take_work(ns, end_ns, launch),
            EventKind::Lost { until_ns } => {
                self.lost_until_ns = self.lost_until_ns.max(Some(until_ns));
            }
            EventKind::Resumed => {
                if self.busy_until_ns.is_some_and(|until_ns| until_ns < ns) {
                    self.busy_until_ns = None;
                }
            }
        }
        None
    }

    fn take_work(
        &mut self,
        start_ns: u64,
        end_ns: u64,
        launch: Option<Launch>,
    ) -> Option<GapAndWork> {
        let may_hold_lost_work = self.lost_until_ns.is_some();
        let launch_ns = launch.map_or(start_ns, |launch| launch.ns);
        if self.lost_until_ns.is_some_and(|until_ns| launch_ns > until_ns) {
            self.lost_until_ns = None;
        }

        let busy_until_ns = self.busy_until_ns.unwrap_or(start_ns);
        self.busy_until_ns = Some(busy_until_ns.max(end_ns));
        (end_ns >= busy_until_ns).then_some(GapAndWork {
            gap_start_ns: busy_until_ns,
            work_start_ns: start_ns.max(busy_until_ns),
            end_ns,
            launch: launch.filter(|_| !may_hold_lost_work),
        })
    }
}
