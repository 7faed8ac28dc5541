//! Finds the calls that a stall held up.
//!
//! That a call was slow at the same time is not enough. There are three kinds of evidence: the
//! stalled span follows from the call, the stalled thread ended a wait of the call, or the call is a
//! task that the stalled thread was to poll.

use std::ops::ControlFlow;

use arrayvec::ArrayVec;
use foldhash::{HashMap, HashSet};

use super::baseline::Baselines;
use super::kept::{AFTERMATH_NS, BACKLOG_FACTOR};
use super::tasks::Backlog;
use crate::record::timeline::{
    Ancestor, Direction, Entry, Kind, LengthKind, LongCall, MAX_ANCESTORS, SpanKey,
};
use crate::record::{Recorder, SeriesId};

const MAX_EXAMPLES: usize = 3;
/// The most spans that are remembered, to tell whether another slow call waited for this one.
const MAX_SPANS: usize = 4096;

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
    /// Whether waits piled up that the thread ended only after the stall.
    pub(super) left_a_backlog: bool,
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
}

impl<'a> Count<'a> {
    pub(super) fn new(
        recorder: &'a Recorder,
        baselines: &'a mut Baselines,
        stall: &'a LongCall,
    ) -> Self {
        let delayed = Delayed { until_ns: stall.entry.end_ns, ..Delayed::default() };
        Self { recorder, baselines, stall, delayed, counted: HashSet::default() }
    }

    /// It reads about `max_records`, and also returns how many it has read.
    pub(super) fn run(mut self, links: &[Waiter], max_records: usize) -> (Delayed, usize) {
        for link in links {
            self.add(link, false);
        }
        if self.stall.entry.kind != Kind::Entry {
            return (self.delayed, 0);
        }
        let (waits, for_waits) = self.read_waits(max_records);
        self.add_waits(&waits);
        let Self { recorder, stall, .. } = self;
        let (tasks, for_tasks) =
            Backlog { recorder, baselines: self.baselines, stall, records_left: max_records }
                .find();
        for (poll, details) in tasks {
            self.delayed.until_ns = self.delayed.until_ns.max(poll.start_ns());
            self.add(&Waiter::of(&poll, std::iter::empty(), &details), true);
        }
        (self.delayed, for_waits + for_tasks)
    }

    /// The waits that the stalled thread ended from the stall's start until it had caught up.
    fn read_waits(&self, mut records_left: usize) -> (Vec<(Entry, Waiter)>, usize) {
        let (stall, mut waits) = (self.stall.entry, Vec::new());
        let Some(lane) = self.recorder.lane(self.stall.shard) else { return (waits, 0) };
        let (soon_ns, mut until_ns) =
            (stall.end_ns.saturating_add(BACKLOG_FACTOR * stall.ns), stall.end_ns);
        let work =
            lane.read(stall.start_ns()..=u64::MAX, Direction::Forwards, |thread, entry, tail| {
                if thread != self.stall.thread || entry.end_ns < stall.start_ns() {
                    return ControlFlow::Continue(());
                }
                let has_no_queue = waits.is_empty() && entry.end_ns > soon_ns;
                if records_left == 0
                    || has_no_queue
                    || entry.end_ns > until_ns.saturating_add(AFTERMATH_NS)
                {
                    return ControlFlow::Break(());
                }
                records_left -= 1;
                let limit_ns = || self.baselines.limit_ns((entry.series, LengthKind::Lifetime));
                // A wait that began after the stall counts too, if it took far too long behind the backlog.
                let is_in_the_backlog = || {
                    entry.start_ns() < until_ns
                        && limit_ns().is_some_and(|limit_ns| entry.ns >= limit_ns)
                };
                let overlaps = entry.start_ns() < stall.end_ns && entry.end_ns <= soon_ns;
                if entry.kind == Kind::Wait && (overlaps || is_in_the_backlog()) {
                    until_ns = until_ns.max(entry.end_ns);
                    waits.push((entry, Waiter::of(&entry, tail.each_ancestor(), tail.details)));
                }
                ControlFlow::Continue(())
            });
        (waits, work)
    }

    /// Leaves out the waits that took no longer than usual, such as timers that ran out on time.
    fn add_waits(&mut self, waits: &[(Entry, Waiter)]) {
        let (stall, mut by_series) = (self.stall.entry, HashMap::<SeriesId, u64>::default());
        waits.iter().for_each(|(wait, _)| *by_series.entry(wait.series).or_default() += 1);
        for (wait, waiter) in waits {
            let baseline = self.baselines.fresh(self.recorder, (wait.series, LengthKind::Lifetime));
            // The median says nothing if these waits are most of those that it comes from.
            let usual_ns = if baseline.recent_calls > 3 * by_series[&wait.series] {
                baseline.usual_ns
            } else {
                0
            };
            // A batch takes its jobs from the queue as it begins, and those then wait for all of it.
            let is_taken_on = wait.end_ns <= stall.start_ns() + stall.ns / 20;
            if is_taken_on
                || wait.end_ns >= stall.end_ns - stall.ns / 20
                    && wait.ns > usual_ns + wait.overlap_ns(&stall) / 2
            {
                self.delayed.until_ns = self.delayed.until_ns.max(wait.end_ns);
                self.delayed.left_a_backlog |= !is_taken_on;
                self.add(waiter, false);
            }
        }
    }

    /// Counts the call that a waiter belongs to. If a `queue` is in a `handler`, in a `request`, in
    /// `main`, that call is the request.
    fn add(&mut self, waiter: &Waiter, is_task: bool) {
        let shared = waiter.lineage.iter().position(|one| self.stall.is_in(one.span));
        // A span in the same request as the stall is a part of that one's story.
        if shared.is_some_and(|at| at == 0 || self.has_finished_calls(waiter.lineage[at].series)) {
            return;
        }
        let lineage = &waiter.lineage[..shared.unwrap_or(waiter.lineage.len())];
        // A request's series has finished calls, unlike `main`'s, and it is likely to have an id.
        let likeness = Vec::from_iter(
            lineage.iter().map(|one| (self.has_finished_calls(one.series), one.has_details)),
        );
        let best = likeness.iter().max().filter(|&&best| best != (false, false));
        let at = likeness.iter().rposition(|likeness| Some(likeness) == best).unwrap_or(0);
        let Some(call) = lineage.get(at) else { return };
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

    fn has_finished_calls(&mut self, series: SeriesId) -> bool {
        self.baselines.has_finished_calls(self.recorder, series)
    }
}
