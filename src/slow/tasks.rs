//! Finds the async tasks that had to wait because a stall blocked their executor's thread.
//!
//! An executor's queue cannot be seen from here. But an executor that was held up has a *backlog*
//! of tasks, which it polls one after another, with no pause, as soon as the stall is over. So a
//! task counts as held up if it was in flight before, and is polled in that burst.
//!
//! The polls are read from the flight recorder, where a *lane* has the records of one thread.

use std::ops::ControlFlow;

use foldhash::HashSet;

use super::baseline::Baselines;
use super::kept::{AFTERMATH_NS, BACKLOG_FACTOR};
use crate::record::Recorder;
use crate::record::timeline::{Direction, Entry, Kind, LengthKind, LongCall, ShardReader, SpanKey};

/// An executor has cleared its backlog once it polls nothing for this long, or for a twentieth of
/// the stall if that is longer.
const IDLE_NS: u64 = 1_000_000;

/// An entry, with the packed details of its span.
pub(super) type DetailedEntry = (Entry, Box<[u64]>);

/// The search for the tasks that one stall held up.
pub(super) struct TaskSearch<'a> {
    pub(super) recorder: &'a Recorder,
    pub(super) baselines: &'a Baselines,
    pub(super) stall: &'a LongCall,
    /// How many more records may be read.
    pub(super) records_left: usize,
}

/// The entries of one thread around the end of a stall.
#[derive(Default)]
struct ThreadActivity {
    /// The spans that the thread exited in the second half of the stall.
    spans_during: HashSet<SpanKey>,
    /// The entries that ended with the stall or soon after it, in the order of their ends.
    entries_after: Vec<DetailedEntry>,
}

impl ThreadActivity {
    /// The spans whose first entry is among `entries_after`, and which so were not in flight
    /// before.
    fn new_spans(&self) -> impl Iterator<Item = SpanKey> {
        let entries = self.entries_after.iter().map(|(entry, _)| entry);
        entries.filter(|entry| entry.kind != Kind::Again).map(|entry| entry.span)
    }
}

impl TaskSearch<'_> {
    /// Returns the first poll after the stall of each task that was held up, and the number of
    /// records that it has read.
    pub(super) fn find(mut self) -> (Vec<DetailedEntry>, usize) {
        let (recorder, mut records_read) = (self.recorder, 0);
        let Some(own) = recorder.lane(self.stall.shard) else { return (Vec::new(), 0) };
        let activity = self.read(own, self.outer_entries_exited(own), &mut records_read);
        // A task did not have to wait if it began after the stall, or if another thread polled it
        // in the second half of the stall.
        let mut not_held_up = HashSet::from_iter(activity.new_spans());
        let mut tasks = self.backlog(own, activity.entries_after);
        if tasks.is_empty() {
            return (tasks, records_read);
        }
        for lane in recorder.lanes().filter(|lane| lane.shard_number != own.shard_number) {
            let activity = self.read(lane, 0, &mut records_read);
            not_held_up.extend(activity.new_spans());
            // The stalled thread may have been the one that watches the executor's timers and
            // sockets. The other workers then slept through the stall, and take their share of the
            // backlog.
            if activity.spans_during.is_empty() {
                tasks.extend(self.backlog(lane, activity.entries_after));
            }
            not_held_up.extend(activity.spans_during);
        }
        tasks.retain(|(poll, _)| !not_held_up.contains(&poll.span));
        (tasks, records_read)
    }

    /// How many of the entries around the stall have exited by now, and so have records in its
    /// lane.
    fn outer_entries_exited(&self, own: ShardReader<'_>) -> usize {
        let still_open = own.open_entries().filter(|open| open.start_ns < self.stall.entry.end_ns);
        self.stall.depth.saturating_sub(still_open.count())
    }

    /// Reads what one thread did around the end of the stall.
    ///
    /// A thread can start on its backlog only after it has exited the entries around the stall. So
    /// the time for the backlog is counted from the last of those `outer_exits`.
    fn read(
        &mut self,
        lane: ShardReader<'_>,
        mut outer_exits: usize,
        records_read: &mut usize,
    ) -> ThreadActivity {
        let (stall, mut activity) = (self.stall.entry, ThreadActivity::default());
        let time = stall.end_ns - stall.ns / 2..=stall.end_ns.saturating_add(AFTERMATH_NS);
        let mut free_at_ns = stall.end_ns;
        *records_read += lane.read(time.clone(), Direction::Forwards, |_, entry, tail| {
            if entry.kind.is_entry() && time.contains(&entry.end_ns) {
                if outer_exits == 0 && entry.start_ns() > free_at_ns + BACKLOG_FACTOR * stall.ns {
                    return ControlFlow::Break(());
                }
                if outer_exits > 0
                    && stall.is_within(&entry)
                    && self.stall.around.contains(&entry.span)
                {
                    outer_exits -= 1;
                    free_at_ns = entry.end_ns;
                }
                self.records_left = self.records_left.saturating_sub(1);
                if entry.end_ns < stall.end_ns {
                    activity.spans_during.insert(entry.span);
                } else {
                    activity.entries_after.push((entry, tail.details.into()));
                }
            }
            if self.records_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        activity
    }

    /// Picks from a thread's entries after the stall the first poll of each task in its backlog.
    /// The backlog ends when the thread pauses, or turns to other work.
    fn backlog(
        &self,
        lane: ShardReader<'_>,
        entries_after: Vec<DetailedEntry>,
    ) -> Vec<DetailedEntry> {
        let stall = self.stall.entry;
        let (mut busy_until_ns, polls) = self.outermost_once_free(lane, entries_after);
        let (mut tasks, mut seen) = (Vec::new(), HashSet::default());
        let mut previous_span = stall.span;
        for (poll, details) in polls {
            let is_waiting_task =
                seen.insert(poll.span) && poll.kind == Kind::Again && !self.stall.is_in(poll.span);
            // A future is entered once more as it is dropped, so the same span twice in a row is
            // not other work.
            let is_other_work = !is_waiting_task
                && poll.span != previous_span
                && poll.start_ns() > stall.end_ns + stall.ns / 10;
            if is_other_work || poll.start_ns() > busy_until_ns + IDLE_NS.max(stall.ns / 20) {
                break;
            }
            busy_until_ns = poll.end_ns;
            previous_span = poll.span;
            if is_waiting_task {
                tasks.push((poll, details));
            }
        }
        tasks
    }

    /// Returns when a thread became free after the stall, and the outermost entries that it began
    /// from then on.
    ///
    /// The thread is free once it has left the *unit of work* that held the stall, such as one poll
    /// or one pass of a model. Later entries in the same unit, such as the model's later layers,
    /// are not tasks and are left out.
    fn outermost_once_free(
        &self,
        lane: ShardReader<'_>,
        entries_after: Vec<DetailedEntry>,
    ) -> (u64, Vec<DetailedEntry>) {
        let stall = self.stall.entry;
        // A series needs several finished entries to have a limit. An entry of a series without one
        // may be `main`, with the whole executor inside it.
        let is_unit_of_work =
            |series| self.baselines.limit_ns((series, LengthKind::Entry)).is_some();
        // Nothing inside a unit of work or a new entry that is still open can be outermost.
        let still_open = lane
            .open_entries()
            .find(|open| open.start_ns >= stall.end_ns || is_unit_of_work(open.series));
        let open_since_ns = still_open.map_or(u64::MAX, |open| open.start_ns);
        let mut free_at_ns = stall.end_ns;
        let mut outermost: Vec<DetailedEntry> = Vec::new();
        for (entry, details) in entries_after {
            if entry.start_ns() >= open_since_ns {
                continue;
            }
            if entry.start_ns() >= stall.end_ns {
                // The entries inside this one ended before it, so they are at the end of the list.
                while let Some((inner, _)) = outermost.last()
                    && inner.is_within(&entry)
                    && inner.end_ns > entry.start_ns()
                {
                    outermost.pop();
                }
                outermost.push((entry, details));
            } else if is_unit_of_work(entry.series) {
                // This unit began before the stall ended, so all the entries so far were inside it.
                outermost.clear();
                free_at_ns = entry.end_ns;
            }
        }
        (free_at_ns, outermost)
    }
}
