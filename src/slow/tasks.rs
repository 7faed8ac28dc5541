//! Finds the tasks that a stalled thread was to poll.
//!
//! We cannot see an executor's queue. But an executor that was held up has a backlog, which it
//! polls with no pause once the stall is over. The tasks of that backlog were in flight before.

use std::ops::ControlFlow;

use foldhash::HashSet;

use super::baseline::Baselines;
use super::kept::{AFTERMATH_NS, BACKLOG_FACTOR};
use crate::record::Recorder;
use crate::record::timeline::{Direction, Entry, Kind, Lane, LengthKind, LongCall, SpanKey};

/// An executor that polls nothing for this long, or for a twentieth of the stall, has caught up.
const IDLE_NS: u64 = 1_000_000;

/// An entry, with its span's details.
pub(super) type Poll = (Entry, Box<[u64]>);

pub(super) struct Backlog<'a> {
    pub(super) recorder: &'a Recorder,
    pub(super) baselines: &'a Baselines,
    pub(super) stall: &'a LongCall,
    /// How many more records may be read.
    pub(super) records_left: usize,
}

impl Backlog<'_> {
    /// The first poll of each task after the stall. It also returns how many records it has read.
    pub(super) fn find(mut self) -> (Vec<Poll>, usize) {
        let (recorder, mut work) = (self.recorder, 0);
        let Some(own) = recorder.lane(self.stall.shard) else { return (Vec::new(), 0) };
        let later = self.read(own, self.exits_around(own), &mut work).1;
        // A task did not have to wait if it began after the stall, or another thread polled it late in that.
        let first_polls = |later: &[Poll]| {
            Vec::from_iter(
                later
                    .iter()
                    .filter(|(poll, _)| poll.kind != Kind::Again)
                    .map(|(poll, _)| poll.span),
            )
        };
        let mut not_held_up = HashSet::from_iter(first_polls(&later));
        let mut tasks = self.tasks_among(own, later);
        if tasks.is_empty() {
            return (tasks, work);
        }
        for lane in recorder.lanes().filter(|lane| lane.shard_number != own.shard_number) {
            let (polled, later) = self.read(lane, 0, &mut work);
            not_held_up.extend(first_polls(&later));
            // The stalled thread may have been the one to watch the timers and the sockets. The other
            // workers then slept through the stall, and take their share of the backlog.
            if polled.is_empty() {
                tasks.extend(self.tasks_among(lane, later));
            }
            not_held_up.extend(polled);
        }
        tasks.retain(|(poll, _)| !not_held_up.contains(&poll.span));
        (tasks, work)
    }

    /// How many of the entries around the stall have exited, and so are to be found in its lane.
    fn exits_around(&self, own: Lane<'_>) -> usize {
        let still_open = own.open_entries().filter(|open| open.start_ns < self.stall.entry.end_ns);
        self.stall.depth.saturating_sub(still_open.count())
    }

    /// The spans that a lane left in the second half of the stall, and its entries that ended soon after.
    /// A backlog begins only once the lane has had its `exits_around` the stall.
    fn read(
        &mut self,
        lane: Lane<'_>,
        mut exits_around: usize,
        work: &mut usize,
    ) -> (HashSet<SpanKey>, Vec<Poll>) {
        let (stall, mut polled, mut later) = (self.stall.entry, HashSet::default(), Vec::new());
        let time = stall.end_ns - stall.ns / 2..=stall.end_ns.saturating_add(AFTERMATH_NS);
        let mut free_at_ns = stall.end_ns;
        *work += lane.read(time.clone(), Direction::Forwards, |_, entry, tail| {
            if entry.kind.is_entry() && time.contains(&entry.end_ns) {
                if exits_around == 0 && entry.start_ns() > free_at_ns + BACKLOG_FACTOR * stall.ns {
                    return ControlFlow::Break(());
                }
                if exits_around > 0
                    && stall.is_within(&entry)
                    && self.stall.around.contains(&entry.span)
                {
                    (exits_around, free_at_ns) = (exits_around - 1, entry.end_ns);
                }
                self.records_left = self.records_left.saturating_sub(1);
                if entry.end_ns < stall.end_ns {
                    polled.insert(entry.span);
                } else {
                    later.push((entry, tail.details.into()));
                }
            }
            if self.records_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        (polled, later)
    }

    fn tasks_among(&self, lane: Lane<'_>, later: Vec<Poll>) -> Vec<Poll> {
        let stall = self.stall.entry;
        let (mut busy_until_ns, polls) = self.outermost(lane, later);
        let (mut tasks, mut seen, mut previous) = (Vec::new(), HashSet::default(), stall.span);
        for (poll, details) in polls {
            let is_task =
                seen.insert(poll.span) && poll.kind == Kind::Again && !self.stall.is_in(poll.span);
            // A future is entered once more as it is dropped, so one span may come twice in a row.
            let has_moved_on =
                !is_task && poll.span != previous && poll.start_ns() > stall.end_ns + stall.ns / 10;
            if has_moved_on || poll.start_ns() > busy_until_ns + IDLE_NS.max(stall.ns / 20) {
                break;
            }
            (busy_until_ns, previous) = (poll.end_ns, poll.span);
            if is_task {
                tasks.push((poll, details));
            }
        }
        tasks
    }

    /// When a lane's thread was free after the stall, and the outermost entries that it began then.
    /// Entries in the same poll or pass as the stall are left out, as a model's later layers are.
    fn outermost(&self, lane: Lane<'_>, later: Vec<Poll>) -> (u64, Vec<Poll>) {
        let stall = self.stall.entry;
        // An entry of a series that has no limit may be `main`, with the whole executor inside it.
        let is_a_pass = |series| self.baselines.limit_ns((series, LengthKind::Entry)).is_some();
        let open = lane
            .open_entries()
            .find(|open| open.start_ns >= stall.end_ns || is_a_pass(open.series));
        let open_since_ns = open.map_or(u64::MAX, |open| open.start_ns);
        let (mut free_at_ns, mut outermost) = (stall.end_ns, Vec::<Poll>::new());
        for (entry, details) in
            later.into_iter().filter(|(entry, _)| entry.start_ns() < open_since_ns)
        {
            if entry.start_ns() >= stall.end_ns {
                let is_inside = |(inner, _): &mut Poll| {
                    inner.is_within(&entry) && inner.end_ns > entry.start_ns()
                };
                while outermost.pop_if(is_inside).is_some() {}
                outermost.push((entry, details));
            } else if is_a_pass(entry.series) {
                outermost.clear();
                free_at_ns = entry.end_ns;
            }
        }
        (free_at_ns, outermost)
    }
}
