//! Finds the calls that a stall held up.
//!
//! That a call was slow at the same time as the stall is not enough. One of three things must show
//! that it waited:
//!
//! - The stalled span follows from the call, as a batch does from the requests in it.
//! - The stalled thread ended a `gpu.wait` span of the call, by taking a job from a queue.
//! - The call is an async task that the stalled thread was due to poll. `tasks` finds these.

use std::ops::ControlFlow;

use arrayvec::ArrayVec;
use foldhash::{HashMap, HashSet};

use super::baseline::Baselines;
use super::kept::{AFTERMATH_NS, BACKLOG_FACTOR};
use super::tasks::TaskSearch;
use crate::record::timeline::{
    Ancestor, Direction, Entry, Kind, LengthKind, LongCall, MAX_ANCESTORS, SpanKey,
};
use crate::record::{Recorder, SeriesId};

/// How many delayed calls of each series have their details kept as examples.
const MAX_EXAMPLES: usize = 3;
/// The most delayed spans that are remembered for one stall. They are needed to tell whether
/// another slow call waited for this stall.
const MAX_SPANS: usize = 4096;

/// A span that may have waited for a stall.
pub(super) struct Waiter {
    /// The span itself, then its parent, and so on outwards.
    pub(super) lineage: ArrayVec<Ancestor, { MAX_ANCESTORS + 1 }>,
    /// The span's packed details, including those that it inherits.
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

/// The calls that one stall held up.
#[derive(Default)]
pub(super) struct Delayed {
    pub(super) by_series: Vec<DelayedSeries>,
    /// The spans of the delayed calls, and the spans inside those calls that did the waiting.
    spans: HashSet<SpanKey>,
    /// When the last delayed call stopped waiting, or when the stall ended if that was later.
    pub(super) until_ns: u64,
    /// Whether jobs piled up in a queue during the stall, so that its thread had to catch up.
    pub(super) left_a_backlog: bool,
    /// Whether the stall's aftermath was over when the calls were counted, so that no more will
    /// come.
    pub(super) is_final: bool,
}

/// The delayed calls of one series.
pub(super) struct DelayedSeries {
    pub(super) series: SeriesId,
    pub(super) calls: u64,
    /// The packed details of the first few calls.
    pub(super) examples: Vec<Box<[u64]>>,
    /// Whether they are async tasks that the stalled thread was due to poll.
    pub(super) are_tasks: bool,
}

impl Delayed {
    pub(super) fn calls(&self) -> u64 {
        self.by_series.iter().map(|series| series.calls).sum()
    }

    pub(super) fn includes(&self, span: SpanKey) -> bool {
        self.spans.contains(&span)
    }

    /// Counts one more delayed call of a series.
    fn add_call(&mut self, series: SeriesId, details: &[u64], is_task: bool) {
        let at = match self.by_series.iter().position(|known| known.series == series) {
            Some(at) => at,
            None => {
                let examples = Vec::new();
                self.by_series.push(DelayedSeries {
                    series,
                    calls: 0,
                    examples,
                    are_tasks: is_task,
                });
                self.by_series.len() - 1
            }
        };
        let delayed = &mut self.by_series[at];
        delayed.calls += 1;
        if delayed.examples.len() < MAX_EXAMPLES && !details.is_empty() {
            delayed.examples.push(details.into());
        }
    }
}

/// Counts the calls that one stall delayed.
pub(super) struct DelayCounter<'a> {
    recorder: &'a Recorder,
    baselines: &'a mut Baselines,
    stall: &'a LongCall,
    delayed: Delayed,
    /// The spans of the calls that have been counted, so that none counts twice.
    counted: HashSet<SpanKey>,
}

impl<'a> DelayCounter<'a> {
    pub(super) fn new(
        recorder: &'a Recorder,
        baselines: &'a mut Baselines,
        stall: &'a LongCall,
    ) -> Self {
        let delayed = Delayed { until_ns: stall.entry.end_ns, ..Delayed::default() };
        Self { recorder, baselines, stall, delayed, counted: HashSet::default() }
    }

    /// Returns the delayed calls, and the number of records that it has read.
    ///
    /// `links` are the spans that the stall follows from. The search for waits and the search for
    /// tasks each stop after about `max_records`.
    pub(super) fn count(mut self, links: &[Waiter], max_records: usize) -> (Delayed, usize) {
        for link in links {
            self.add_waiter(link, false);
        }
        // Only a single entry blocks a thread. An async call or a wait leaves the thread free.
        if self.stall.entry.kind != Kind::Entry {
            return (self.delayed, 0);
        }
        let (waits, read_for_waits) = self.read_waits(max_records);
        self.add_waits(&waits);
        let Self { recorder, stall, .. } = self;
        let search =
            TaskSearch { recorder, baselines: self.baselines, stall, records_left: max_records };
        let (tasks, read_for_tasks) = search.find();
        for (poll, details) in tasks {
            self.delayed.until_ns = self.delayed.until_ns.max(poll.start_ns());
            self.add_waiter(&Waiter::of(&poll, std::iter::empty(), &details), true);
        }
        (self.delayed, read_for_waits + read_for_tasks)
    }

    /// Returns the waits that the stalled thread ended, from the stall's start until the thread had
    /// caught up, and the number of records that it has read.
    fn read_waits(&self, mut records_left: usize) -> (Vec<(Entry, Waiter)>, usize) {
        let (stall, mut waits) = (self.stall.entry, Vec::new());
        let Some(lane) = self.recorder.lane(self.stall.shard) else { return (waits, 0) };
        // By this time the thread is expected to have taken the jobs that came during the stall.
        let catch_up_by_ns = stall.end_ns.saturating_add(BACKLOG_FACTOR * stall.ns);
        // The end of the latest wait that has been found, or of the stall.
        let mut backlog_until_ns = stall.end_ns;
        let records_read =
            lane.read(stall.start_ns()..=u64::MAX, Direction::Forwards, |thread, entry, tail| {
                if thread != self.stall.thread || entry.end_ns < stall.start_ns() {
                    return ControlFlow::Continue(());
                }
                let serves_no_queue = waits.is_empty() && entry.end_ns > catch_up_by_ns;
                if records_left == 0
                    || serves_no_queue
                    || entry.end_ns > backlog_until_ns.saturating_add(AFTERMATH_NS)
                {
                    return ControlFlow::Break(());
                }
                records_left -= 1;
                let overlaps_the_stall =
                    entry.start_ns() < stall.end_ns && entry.end_ns <= catch_up_by_ns;
                // A wait that began after the stall counts too, if it queued behind the backlog and
                // took long enough to be a stall itself.
                let is_behind_the_backlog = || {
                    let peers = (entry.series, LengthKind::Lifetime);
                    entry.start_ns() < backlog_until_ns
                        && self.baselines.limit_ns(peers).is_some_and(|ns| entry.ns >= ns)
                };
                if entry.kind == Kind::Wait && (overlaps_the_stall || is_behind_the_backlog()) {
                    backlog_until_ns = backlog_until_ns.max(entry.end_ns);
                    waits.push((entry, Waiter::of(&entry, tail.each_ancestor(), tail.details)));
                }
                ControlFlow::Continue(())
            });
        (waits, records_read)
    }

    /// Counts the calls of the waits that the stall affected. It leaves out the waits that took no
    /// longer than usual, such as timers that ran out on time.
    fn add_waits(&mut self, waits: &[(Entry, Waiter)]) {
        let stall = self.stall.entry;
        let mut waits_by_series: HashMap<SeriesId, u64> = HashMap::default();
        for (wait, _) in waits {
            *waits_by_series.entry(wait.series).or_default() += 1;
        }
        for (wait, waiter) in waits {
            let baseline = self.baselines.fresh(self.recorder, (wait.series, LengthKind::Lifetime));
            // The series' median is no guide if these same waits make up much of its recent calls.
            let usual_ns = if baseline.recent_calls > 3 * waits_by_series[&wait.series] {
                baseline.usual_ns
            } else {
                0
            };
            // A batch takes its jobs from the queue as it begins. Their waits end then, but the
            // jobs are held up by the whole batch.
            let is_in_the_batch = wait.end_ns <= stall.start_ns() + stall.ns / 20;
            let is_behind_the_batch = || {
                wait.end_ns >= stall.end_ns - stall.ns / 20
                    && wait.ns > usual_ns + wait.overlap_ns(&stall) / 2
            };
            if is_in_the_batch || is_behind_the_batch() {
                self.delayed.until_ns = self.delayed.until_ns.max(wait.end_ns);
                self.delayed.left_a_backlog |= !is_in_the_batch;
                self.add_waiter(waiter, false);
            }
        }
    }

    /// Counts the call that a waiting span belongs to. If the waiting span `queue` is in a
    /// `handler`, which is in a `request`, which is in `main`, then that call is the request.
    fn add_waiter(&mut self, waiter: &Waiter, is_task: bool) {
        let mut lineage = &waiter.lineage[..];
        if let Some(shared) = lineage.iter().position(|one| self.stall.is_in(one.span)) {
            // If the waiter is around the stall, or both are in the same request, then the waiter
            // is not another call. A shared ancestor such as `main` does not count as a request.
            if shared == 0 || self.has_finished_calls(lineage[shared].series) {
                return;
            }
            lineage = &lineage[..shared];
        }
        let at = self.most_like_a_request(lineage);
        let Some(call) = lineage.get(at) else { return };
        if self.delayed.spans.len() < MAX_SPANS {
            self.delayed.spans.extend(lineage[..=at].iter().map(|one| one.span));
        }
        if self.counted.insert(call.span) {
            self.delayed.add_call(call.series, &waiter.details, is_task);
        }
    }

    /// The index of the span in `lineage` that looks most like a request, or zero if none does.
    ///
    /// There are two signs. The stronger is that the span's series has finished calls, which `main`
    /// has not. The weaker is that the span has details, such as an id. Of spans with the same
    /// signs, the outermost wins.
    fn most_like_a_request(&mut self, lineage: &[Ancestor]) -> usize {
        const NO_SIGNS: (bool, bool) = (false, false);
        let (mut best_at, mut best_signs) = (0, NO_SIGNS);
        for (at, span) in lineage.iter().enumerate() {
            let signs = (self.has_finished_calls(span.series), span.has_details);
            if signs != NO_SIGNS && signs >= best_signs {
                best_at = at;
                best_signs = signs;
            }
        }
        best_at
    }

    fn has_finished_calls(&mut self, series: SeriesId) -> bool {
        self.baselines.has_finished_calls(self.recorder, series)
    }
}
