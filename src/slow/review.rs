//! The round of work that takes in the hooks' calls, judges and explains them, and tells of the stalls.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::allowance::Allowance;
use super::baseline::Baselines;
use super::callback::Callback;
use super::delayed::Count;
use super::describe::{self, Describer};
use super::explain::{FEW_RECORDS, MAX_RECORDS, Reach, explain};
use super::kept::{self, Kept};
use super::sampler::Sampler;
use super::{meanwhile, stories};
use crate::layer::Tracker;
use crate::record::Recorder;
use crate::record::timeline::{GpuPosition, Kind, Timeline};
use crate::snapshot::{SlowCall, Snapshot};

/// How many pieces of the GPU's work are given out at a time.
const GPU_BATCH: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Routine,
    Snapshot,
    Finish,
}

/// Says when to do a job again, so that it takes a small share of the time if it can.
struct Schedule {
    periods: [Duration; 2],
    period: Duration,
    done_at: (Instant, u64),
}

pub(super) struct Reviewer {
    books: Books,
    callback: Option<Callback>,
    reviews: Schedule,
    looks_for_stuck_calls: Schedule,
    /// How far the ring had gone at the last review.
    laps: f64,
    gpu_position: GpuPosition,
    for_stalls: Allowance,
    for_the_longest: Allowance,
    last_number: u64,
    /// The span and the start of each stuck call that the application has heard of.
    stuck: HashSet<(u64, u64)>,
}

/// All that a `clear` empties.
#[derive(Default)]
struct Books {
    clears: u64,
    kept: Vec<Kept>,
    baselines: Baselines,
    sampler: Sampler,
}

impl Schedule {
    fn new(shortest: Duration, longest: Duration) -> Self {
        Self { periods: [shortest, longest], period: shortest, done_at: (Instant::now(), 0) }
    }

    /// A test's clock may run far ahead of real time, or stand still, so both count.
    fn is_due(&self, now_ns: u64) -> bool {
        let (then, then_ns) = self.done_at;
        then.elapsed().max(Duration::from_nanos(now_ns.saturating_sub(then_ns))) >= self.period
    }

    fn note_done(&mut self, began: Instant, now_ns: u64) {
        self.period = (began.elapsed() * 400).clamp(self.periods[0], self.periods[1]);
        self.done_at = (Instant::now(), now_ns);
    }
}

impl Reviewer {
    pub(super) fn new(callback: Option<Callback>) -> Self {
        Self {
            books: Books::default(),
            callback,
            reviews: Schedule::new(Duration::from_millis(100), Duration::from_millis(400)),
            looks_for_stuck_calls: Schedule::new(Duration::from_secs(1), Duration::from_secs(10)),
            laps: 0.0,
            gpu_position: GpuPosition::default(),
            for_stalls: Allowance::for_stalls(),
            for_the_longest: Allowance::for_the_longest(),
            last_number: 0,
            stuck: HashSet::default(),
        }
    }

    /// Does what cannot wait for a review.
    pub(super) fn watch(&mut self, tracker: &Tracker) {
        self.books.sampler.sample(&tracker.recorder, &self.books.baselines);
        self.follow_the_gpu(&tracker.recorder);
    }

    pub(super) fn review_if_due(&mut self, tracker: &Tracker) {
        let Some(timeline) = tracker.recorder.timeline() else { return };
        let (began, now_ns) = (Instant::now(), tracker.recorder.clock.now());
        // A call must be explained before its entries leave the ring.
        let is_urgent = timeline.inbox.is_filling()
            || timeline.inbox.has_any() && timeline.laps() > self.laps + 0.25;
        if is_urgent || self.reviews.is_due(now_ns) {
            self.review(tracker, Occasion::Routine);
            self.settle(tracker, Occasion::Routine);
            self.reviews.note_done(began, now_ns);
        }
        if self.looks_for_stuck_calls.is_due(now_ns) {
            let began = Instant::now();
            self.tell_of_stuck_calls(tracker);
            self.looks_for_stuck_calls.note_done(began, now_ns);
        }
    }

    /// Tells of every stall that is left, and gives up the callback.
    pub(super) fn finish(&mut self, tracker: &Tracker) -> Option<Callback> {
        self.review(tracker, Occasion::Finish);
        self.settle(tracker, Occasion::Finish);
        self.tell_of_stuck_calls(tracker);
        self.callback.take()
    }

    pub(super) fn review(&mut self, tracker: &Tracker, occasion: Occasion) {
        let recorder = &*tracker.recorder;
        let Some(timeline) = recorder.timeline() else { return };
        self.laps = timeline.laps();
        self.books.judge(recorder, timeline);
        self.follow_the_gpu(recorder);
        let now_ns = recorder.clock.now();
        self.for_stalls.earn(now_ns);
        self.for_the_longest.earn(now_ns);

        // A stalled entry comes first, since the waits and the async calls are likely to be its victims.
        let kept = &self.books.kept;
        let mut new = Vec::from_iter((0..kept.len()).filter(|&at| {
            kept[at].explanation.is_none() && (kept[at].is_stall || kept[at].is_longest)
        }));
        new.sort_by_key(|&at| {
            (kept[at].call.entry.kind != Kind::Entry, Reverse(kept[at].call.entry.ns))
        });
        for &at in &new {
            self.explain(tracker, timeline, at);
        }
        for at in 0..self.books.kept.len() {
            let one = &self.books.kept[at];
            let is_wanted = occasion != Occasion::Routine
                || !one.is_told && one.is_ripe(now_ns)
                || one.is_over(now_ns);
            if one.is_stall && !one.delayed.is_final && is_wanted {
                self.count_delayed(recorder, at);
            }
        }
    }

    fn explain(&mut self, tracker: &Tracker, timeline: &Timeline, at: usize) {
        let one = &mut self.books.kept[at];
        let entry = one.call.entry;
        let allowance = if one.is_stall { &mut self.for_stalls } else { &mut self.for_the_longest };
        let reach = match entry.kind {
            _ if allowance.is_left() => Reach::AllThreads,
            Kind::Entry => Reach::ItsOwnThread,
            _ => Reach::Nothing,
        };
        let (mut explanation, strangers, mut work) = explain(tracker, &one.call, reach);
        if explanation.gpu.expects_any() {
            // `follow_the_gpu` brings the work that comes after this position.
            let so_far = timeline.read_gpu(GpuPosition::default(), entry.start_ns());
            for (_, gpu_work) in so_far.take_while(|(position, _)| *position <= self.gpu_position) {
                explanation.gpu.take(&gpu_work);
                work += 1;
            }
        }
        allowance.spend(work);
        one.explanation = Some(Box::new(explanation));
        if one.is_stall {
            self.count_delayed(&tracker.recorder, at);
        }
        let Books { kept, baselines, .. } = &mut self.books;
        if kept[at].is_stall && entry.kind == Kind::Entry {
            kept[at].meanwhile =
                meanwhile::unusual(strangers, &kept[at], baselines, &tracker.recorder);
        }
    }

    fn count_delayed(&mut self, recorder: &Recorder, at: usize) {
        let (one, now_ns) = (&mut self.books.kept[at], recorder.clock.now());
        let links = one.explanation.as_ref().map_or(&[][..], |explanation| &explanation.links);
        let max_records = if self.for_stalls.is_left() { MAX_RECORDS } else { FEW_RECORDS };
        let (delayed, work) =
            Count::new(recorder, &mut self.books.baselines, &one.call).run(links, max_records);
        self.for_stalls.spend(work);
        if delayed.calls() > one.delayed.calls() {
            one.changed_at = Instant::now();
        }
        // The records that an earlier count found may have left the ring since.
        if delayed.calls() >= one.delayed.calls() {
            one.delayed = delayed;
        }
        one.delayed.is_final = one.is_over(now_ns);
    }

    /// Gives the GPU's new work to the calls that launched it.
    fn follow_the_gpu(&mut self, recorder: &Recorder) {
        let Some(timeline) = recorder.timeline() else { return };
        let mut new = timeline.read_gpu(self.gpu_position, 0);
        loop {
            let batch = Vec::from_iter(new.by_ref().take(GPU_BATCH));
            let Some(&(position, _)) = batch.last() else { return };
            self.gpu_position = position;
            let times = batch.iter().map(|(_, work)| work.host_ns);
            let (first_ns, last_ns) =
                times.fold((u64::MAX, 0), |(first, last), ns| (first.min(ns), last.max(ns)));
            for Kept { call, explanation, .. } in &mut self.books.kept {
                let overlaps = call.entry.start_ns() <= last_ns && first_ns <= call.entry.end_ns;
                if let Some(explanation) = explanation.as_mut().filter(|_| overlaps) {
                    batch.iter().for_each(|(_, work)| explanation.gpu.take(work));
                }
            }
        }
    }

    /// Tells the application of the stories that are complete, and lets the least of the old ones go.
    fn settle(&mut self, tracker: &Tracker, occasion: Occasion) {
        let (kept, now_ns) = (&mut self.books.kept, tracker.recorder.clock.now());
        let is_ready =
            |one: &Kept| one.is_told || occasion == Occasion::Finish || one.is_ripe(now_ns);
        if !kept.iter().any(|one| one.is_stall && !one.is_told && is_ready(one)) {
            return;
        }
        let stories = stories::find(kept);
        let (mut to_tell, mut victims) = (Vec::new(), Vec::new());
        for story in &stories {
            if !story.members.iter().all(|&at| is_ready(&kept[at])) {
                continue;
            }
            if story.waited_for.is_some() {
                victims.push(story);
            } else if !story.members.iter().any(|&at| kept[at].is_told) {
                to_tell.push(story);
            }
            story.members.iter().for_each(|&at| kept[at].is_told = true);
        }
        if let Some(callback) = self.callback.as_ref().filter(|_| !to_tell.is_empty()) {
            to_tell.sort_by_key(|story| kept[story.head].call.entry.end_ns);
            describe::give_numbers(
                kept,
                to_tell.iter().map(|story| story.head),
                &mut self.last_number,
            );
            let totals = tracker.recorder.excerpt(describe::series_in(&to_tell, kept).into_iter());
            let describer = Describer::new(
                &tracker.recorder,
                &totals,
                kept,
                to_tell.iter().map(|story| story.head),
            );
            to_tell
                .iter()
                .filter_map(|story| describer.story(story))
                .for_each(|call| callback.send(call));
        }
        for story in stories::surplus(&stories, kept, now_ns).into_iter().chain(victims) {
            story.members.iter().for_each(|&at| kept[at].dismiss());
        }
    }

    fn tell_of_stuck_calls(&mut self, tracker: &Tracker) {
        let Some(callback) = &self.callback else { return };
        let totals = tracker.recorder.snapshot(&|_, _| true);
        for call in tracker.newly_stuck(&totals.spans, &mut self.stuck) {
            self.last_number += 1;
            callback.send(describe::stuck(call, self.last_number, &tracker.recorder, &totals));
        }
    }

    /// The kept calls, for a snapshot that has the totals.
    pub(super) fn slow_calls(&mut self, tracker: &Tracker, totals: &Snapshot) -> Vec<SlowCall> {
        describe::list(&tracker.recorder, totals, &mut self.books.kept, &mut self.last_number)
    }
}

impl Books {
    /// Takes the calls from the inbox, and decides which of all the calls are stalls and which stay.
    fn judge(&mut self, recorder: &Recorder, timeline: &Timeline) {
        let clears = recorder.control().clears;
        if self.clears != clears {
            *self = Self { clears, ..Self::default() };
        }
        // A call is in its histogram before it is in the inbox, so the baselines have all of these.
        let arrivals = timeline.inbox.take();
        let mut has_changed = !arrivals.is_empty();
        self.baselines.begin_round();
        self.baselines.sweep(recorder);
        for (call, details) in arrivals.into_iter().filter(|(call, _)| call.clears == clears) {
            let (series_calls, thread_times) =
                (self.baselines.calls(call.peers()), self.sampler.take(&call));
            let end_unix_ns = recorder.unix_ns(call.entry.end_ns);
            self.kept.push(Kept::new(call, details, end_unix_ns, series_calls, thread_times));
        }
        let now_ns = recorder.clock.now();
        for one in &mut self.kept {
            if one.is_on_trial() {
                one.judge(self.baselines.fresh(recorder, one.call.peers()), now_ns);
            }
            has_changed |= !one.is_wanted();
        }
        if has_changed {
            kept::tidy(&mut self.kept, recorder);
        }
    }
}
