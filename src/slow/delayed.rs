//! Finds the calls that a stall held up.
//!
//! That a call was slow at the same time is not enough. There are three kinds of evidence: the
//! stalled span follows from the call, the stalled thread ended a wait of the call, or the call is a
//! task that the stalled thread was to poll.

use std::ops::ControlFlow;

use arrayvec::ArrayVec;
use foldhash::{HashMap, HashSet};

use super::baseline::Baselines;
use super::kept::AFTERMATH_NS;
use crate::record::timeline::{
    Ancestor, Direction, Entry, Kind, Lane, LongCall, MAX_ANCESTORS, Measure, SpanKey,
};
use crate::record::{Recorder, SeriesId};

const MAX_EXAMPLES: usize = 3;
/// The most spans that are remembered, to tell whether another slow call waited for this one.
const MAX_SPANS: usize = 4096;
/// An executor that polls nothing for this long, or for a twentieth of the stall, has caught up.
const IDLE_NS: u64 = 1_000_000;

/// A span that may have waited for a stall.
pub(super) struct Waiter {
    /// The span, and then its ancestors.
    pub(super) lineage: ArrayVec<Ancestor, { MAX_ANCESTORS + 1 }>,
    /// Its details, with those that it inherits.
    pub(super) details: Box<[u64]>,
}

impl Waiter {
    pub(super) fn new(lineage: impl Iterator<Item = Ancestor>, details: &[u64]) -> Self {
        Self { lineage: lineage.take(MAX_ANCESTORS + 1).collect(), details: details.into() }
    }

    fn of(entry: &Entry, ancestors: impl Iterator<Item = Ancestor>, details: &[u64]) -> Self {
        let own = Ancestor { span: entry.span, series: entry.series, has_details: false };
        Self::new([own].into_iter().chain(ancestors), details)
    }
}

#[derive(Default)]
pub(super) struct Delayed {
    pub(super) groups: Vec<Group>,
    /// The delayed calls, and the spans under them that waited.
    spans: HashSet<SpanKey>,
    /// When the stalled thread got round to the last of them.
    pub(super) until_ns: u64,
    /// Whether the aftermath was over when they were counted.
    pub(super) is_final: bool,
}

/// The delayed calls of one series.
pub(super) struct Group {
    pub(super) series: SeriesId,
    pub(super) calls: u64,
    pub(super) examples: Vec<Box<[u64]>>,
    pub(super) are_tasks: bool,
}

impl Delayed {
    pub(super) fn calls(&self) -> u64 {
        self.groups.iter().map(|group| group.calls).sum()
    }

    pub(super) fn includes(&self, span: SpanKey) -> bool {
        self.spans.contains(&span)
    }
}

/// Counts the calls that one stall delayed.
pub(super) struct Count<'a> {
    recorder: &'a Recorder,
    baselines: &'a mut Baselines,
    stall: &'a LongCall,
    delayed: Delayed,
    counted: HashSet<SpanKey>,
    /// About how many records have been read.
    work: usize,
}

impl<'a> Count<'a> {
    pub(super) fn new(
        recorder: &'a Recorder,
        baselines: &'a mut Baselines,
        stall: &'a LongCall,
    ) -> Self {
        let delayed = Delayed { until_ns: stall.entry.end_ns, ..Delayed::default() };
        Self { recorder, baselines, stall, delayed, counted: HashSet::default(), work: 0 }
    }

    /// It reads about `max_records` of the stalled thread's, and also returns how many it has read.
    pub(super) fn run(mut self, links: &[Waiter], max_records: usize) -> (Delayed, usize) {
        for link in links {
            self.add(link, false);
        }
        if self.stall.entry.kind == Kind::Entry {
            let later = self.add_waits(max_records);
            for (entry, waiter) in self.tasks_among(later) {
                self.delayed.until_ns = self.delayed.until_ns.max(entry.start_ns());
                self.add(&waiter, true);
            }
        }
        (self.delayed, self.work)
    }

    /// Adds the waits that the stalled thread ended late. It returns that thread's entries that ended
    /// soon after the stall, each with its details.
    fn add_waits(&mut self, mut records_left: usize) -> Vec<(Entry, Box<[u64]>)> {
        let (stall, mut later) = (self.stall.entry, Vec::new());
        let Some(lane) = self.recorder.lane(self.stall.shard) else { return later };
        self.work +=
            lane.read(stall.start_ns()..=u64::MAX, Direction::Forwards, |thread, entry, tail| {
                if thread != self.stall.thread || entry.end_ns < stall.start_ns() {
                    return ControlFlow::Continue(());
                }
                if records_left == 0
                    || entry.end_ns > self.delayed.until_ns.saturating_add(AFTERMATH_NS)
                {
                    return ControlFlow::Break(());
                }
                records_left -= 1;
                if entry.kind == Kind::Wait && self.is_held_up(&entry) {
                    self.delayed.until_ns = self.delayed.until_ns.max(entry.end_ns);
                    self.add(&Waiter::of(&entry, tail.each_ancestor(), tail.details), false);
                } else if entry.kind.is_entry() && entry.end_ns >= stall.end_ns {
                    later.push((entry, tail.details.into()));
                }
                ControlFlow::Continue(())
            });
        later
    }

    /// A wait that began after the stall was held up too, if it took far too long behind the backlog.
    fn is_held_up(&self, wait: &Entry) -> bool {
        let limit_ns = self.baselines.limit_ns((wait.series, Measure::Lifetime));
        wait.start_ns() < self.stall.entry.end_ns
            || wait.start_ns() < self.delayed.until_ns
                && limit_ns.is_some_and(|limit_ns| wait.ns >= limit_ns)
    }

    /// The tasks that were in flight during the stall, and that its thread polled right after it.
    fn tasks_among(&mut self, later: Vec<(Entry, Box<[u64]>)>) -> Vec<(Entry, Waiter)> {
        let stall = self.stall.entry;
        let (mut busy_until_ns, polls) = self.outermost(later);
        let (mut tasks, mut seen, mut previous) = (Vec::new(), HashSet::default(), stall.span);
        for (poll, details) in polls {
            let is_task = seen.insert(poll.span)
                && poll.kind == Kind::Again
                && !self.is_the_stalls(poll.span);
            // A future is entered once more as it is dropped, so one span may come twice in a row.
            let has_moved_on =
                !is_task && poll.span != previous && poll.start_ns() > stall.end_ns + stall.ns / 10;
            if has_moved_on || poll.start_ns() > busy_until_ns + IDLE_NS.max(stall.ns / 20) {
                break;
            }
            (busy_until_ns, previous) = (poll.end_ns, poll.span);
            if is_task {
                tasks.push((poll, Waiter::of(&poll, [].into_iter(), &details)));
            }
        }
        self.drop_those_that_ran_elsewhere(&mut tasks);
        tasks
    }

    /// The outermost entries that began after the stall, and when the thread was free to begin them.
    /// Entries in the same poll or pass as the stall are left out, as a model's later layers are.
    fn outermost(&self, later: Vec<(Entry, Box<[u64]>)>) -> (u64, Vec<(Entry, Box<[u64]>)>) {
        let stall = self.stall.entry;
        // An entry of a series that has no limit may be `main`, with the whole executor inside it.
        let is_a_pass = |series| self.baselines.limit_ns((series, Measure::Entry)).is_some();
        let (mut free_at_ns, mut outermost) = (stall.end_ns, Vec::<(Entry, _)>::new());
        let open = self.recorder.lane(self.stall.shard).into_iter().flat_map(Lane::open_entries);
        let mut passes =
            open.filter(|entry| entry.start_ns >= stall.end_ns || is_a_pass(entry.series));
        let open_since_ns = passes.next().map_or(u64::MAX, |entry| entry.start_ns);
        for (entry, details) in
            later.into_iter().filter(|(entry, _)| entry.start_ns() < open_since_ns)
        {
            if entry.start_ns() >= stall.end_ns {
                while outermost
                    .pop_if(|(inner, _)| inner.is_within(&entry) && inner.end_ns > entry.start_ns())
                    .is_some()
                {}
                outermost.push((entry, details));
            } else if is_a_pass(entry.series) {
                outermost.clear();
                free_at_ns = entry.end_ns;
            }
        }
        (free_at_ns, outermost)
    }

    /// A task that another thread polled late in the stall, or since, did not have to wait for it.
    fn drop_those_that_ran_elsewhere(&mut self, tasks: &mut Vec<(Entry, Waiter)>) {
        let Some((last, _)) = tasks.last() else { return };
        let stall = self.stall.entry;
        let time = stall.end_ns - stall.ns / 2..=last.start_ns();
        let mut polled_at: HashMap<SpanKey, u64> =
            tasks.iter().map(|(poll, _)| (poll.span, poll.start_ns())).collect();
        for lane in self.recorder.lanes().filter(|lane| lane.shard_number != self.stall.shard) {
            self.work += lane.read(time.clone(), Direction::Forwards, |_, entry, _| {
                let is_earlier = |&ns: &u64| (*time.start()..ns).contains(&entry.end_ns);
                if entry.kind.is_entry() && polled_at.get(&entry.span).is_some_and(is_earlier) {
                    polled_at.remove(&entry.span);
                }
                ControlFlow::Continue(())
            });
        }
        tasks.retain(|(poll, _)| polled_at.contains_key(&poll.span));
    }

    /// Counts the call that a span waited for the sake of. Take `queue` in `handler` in `request` in
    /// `main`. The call is `request`, which is the outermost of those whose calls come to an end.
    fn add(&mut self, waiter: &Waiter, is_task: bool) {
        let shared = waiter.lineage.iter().position(|one| self.is_the_stalls(one.span));
        // A span in the same request as the stall is a part of that one's story.
        if shared.is_some_and(|at| at == 0 || self.has_finished_calls(waiter.lineage[at].series)) {
            return;
        }
        let lineage = &waiter.lineage[..shared.unwrap_or(waiter.lineage.len())];
        let fitness = |&(at, one): &(usize, &Ancestor)| {
            let is_finished = self.has_finished_calls(one.series);
            (
                is_finished,
                one.has_details,
                if is_finished || one.has_details { at as isize } else { -(at as isize) },
            )
        };
        let Some((at, call)) = lineage.iter().enumerate().max_by_key(fitness) else { return };
        if self.delayed.spans.len() < MAX_SPANS {
            self.delayed.spans.extend(lineage[..=at].iter().map(|one| one.span));
        }
        if !self.counted.insert(call.span) {
            return;
        }
        let groups = &mut self.delayed.groups;
        let at = groups.iter().position(|group| group.series == call.series).unwrap_or_else(|| {
            groups.push(Group {
                series: call.series,
                calls: 0,
                examples: Vec::new(),
                are_tasks: is_task,
            });
            groups.len() - 1
        });
        groups[at].calls += 1;
        if groups[at].examples.len() < MAX_EXAMPLES && !waiter.details.is_empty() {
            groups[at].examples.push(waiter.details.clone());
        }
    }

    /// Whether a span is the stalled one, or one around it.
    fn is_the_stalls(&self, span: SpanKey) -> bool {
        span == self.stall.entry.span || self.stall.around.contains(&span)
    }

    fn has_finished_calls(&mut self, series: SeriesId) -> bool {
        self.baselines.has_finished_calls(self.recorder, series)
    }
}
