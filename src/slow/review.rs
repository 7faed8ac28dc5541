//! The round of work that takes in the hooks' calls, judges them and explains them.

use std::cmp::Reverse;
use std::time::Instant;

use super::allowance::Allowance;
use super::baseline::Baselines;
use super::delayed::Count;
use super::explain::{FEW_RECORDS, MAX_RECORDS, Reach, explain};
use super::kept::{self, Kept};
use super::pile_up::{self, PileUp};
use super::sampler::Sampler;
use super::{meanwhile, stories};
use crate::layer::Tracker;
use crate::record::Recorder;
use crate::record::timeline::{GpuPosition, Kind, Timeline};

/// How many pieces of the GPU's work are given out at a time.
const GPU_BATCH: usize = 4096;

pub(super) struct Reviewer {
    /// The number of clears before all that it holds.
    pub(super) clears: u64,
    pub(super) kept: Vec<Kept>,
    /// The start of the oldest entry that was open past its limit at the last review.
    pub(super) overdue_since_ns: Option<u64>,
    baselines: Baselines,
    sampler: Sampler,
    /// How far the ring had gone at the last review.
    laps: f64,
    gpu_position: GpuPosition,
    for_stalls: Allowance,
    for_the_longest: Allowance,
}

impl Reviewer {
    pub(super) fn new(clears: u64) -> Self {
        Self {
            clears,
            kept: Vec::new(),
            overdue_since_ns: None,
            baselines: Baselines::default(),
            sampler: Sampler::default(),
            laps: 0.0,
            gpu_position: GpuPosition::default(),
            for_stalls: Allowance::for_stalls(),
            for_the_longest: Allowance::for_the_longest(),
        }
    }

    /// Does what cannot wait for a review.
    pub(super) fn watch(&mut self, recorder: &Recorder) {
        self.sampler.sample(recorder, &self.baselines);
        self.follow_the_gpu(recorder);
    }

    /// Whether the queue is filling, or a call's entries may soon leave the ring.
    pub(super) fn is_urgent(&self, recorder: &Recorder) -> bool {
        recorder.timeline().is_some_and(|timeline| {
            timeline.inbox.is_filling()
                || timeline.inbox.has_any() && timeline.laps() > self.laps + 0.25
        })
    }

    /// With `is_for_a_reader`, it also counts again the delayed calls of stalls that are not over.
    pub(super) fn review(&mut self, tracker: &Tracker, is_for_a_reader: bool) {
        let recorder = &*tracker.recorder;
        let Some(timeline) = recorder.timeline() else { return };
        self.judge(recorder, timeline);
        self.follow_the_gpu(recorder);
        let now_ns = recorder.clock.now();
        self.for_stalls.earn(now_ns);
        self.for_the_longest.earn(now_ns);

        let needs_explaining = |one: &Kept| {
            one.explanation.is_none() && (one.is_stall || one.is_longest || one.pile_up.is_some())
        };
        let mut new =
            Vec::from_iter((0..self.kept.len()).filter(|&at| needs_explaining(&self.kept[at])));
        // A stalled entry comes first, since the waits and the async calls are likely to be its victims.
        new.sort_by_key(|&at| {
            (self.kept[at].call.entry.kind != Kind::Entry, Reverse(self.kept[at].call.entry.ns))
        });
        for at in new {
            self.explain(tracker, timeline, at);
        }
        for at in 0..self.kept.len() {
            let one = &self.kept[at];
            let is_due =
                || is_for_a_reader || one.is_over(now_ns) || !one.is_told && one.is_ripe(now_ns);
            if one.is_stall && !one.delayed.is_final && is_due() {
                self.count_delayed(recorder, at);
            }
        }
        self.find_new_culprits(recorder);
    }

    /// Takes the calls from the inbox, and decides which of all the calls are stalls and which stay.
    fn judge(&mut self, recorder: &Recorder, timeline: &Timeline) {
        let clears = recorder.control().clears;
        if self.clears != clears {
            *self = Self::new(clears);
            // The last review may have set one after the clear, from the totals before it.
            timeline.inbox.gates().for_each(|(_, gate)| gate.set_threshold(0));
        }
        (self.laps, self.overdue_since_ns) = (timeline.laps(), self.oldest_overdue_start(recorder));
        // A call is in its histogram before it is in the inbox, so the baselines have all of these.
        let mut arrivals = timeline.inbox.take();
        arrivals.retain(|(call, _)| call.clears == clears);
        let (first_new, mut has_changed) = (self.kept.len(), !arrivals.is_empty());
        let leaders = pile_up::leaders(&arrivals, &self.baselines);
        for (call, details) in arrivals {
            let (thread_times, end_unix_ns) =
                (self.sampler.take(&call), recorder.unix_ns(call.entry.end_ns));
            self.kept.push(Kept::new(call, details, end_unix_ns, thread_times));
        }
        for at in leaders {
            self.kept[first_new + at].pile_up = Some(PileUp::default());
        }
        self.baselines.begin_round();
        self.baselines.sweep(recorder);
        let now_ns = recorder.clock.now();
        for one in &mut self.kept {
            one.judge(&mut self.baselines, recorder, now_ns);
            has_changed |= !one.is_wanted();
        }
        if has_changed {
            kept::tidy(&mut self.kept, recorder);
        }
    }

    fn oldest_overdue_start(&self, recorder: &Recorder) -> Option<u64> {
        let now_ns = recorder.clock.now();
        let open = recorder.lanes().flat_map(|lane| lane.open_entries());
        let overdue = open.filter(|open| {
            self.baselines.is_overdue(open.series, now_ns.saturating_sub(open.start_ns))
        });
        overdue.map(|open| open.start_ns).min()
    }

    fn explain(&mut self, tracker: &Tracker, timeline: &Timeline, at: usize) {
        let one = &mut self.kept[at];
        let (entry, is_stall) = (one.call.entry, one.is_stall);
        let allowance = if is_stall { &mut self.for_stalls } else { &mut self.for_the_longest };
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
        if is_stall {
            self.count_delayed(&tracker.recorder, at);
        }
        if is_stall && entry.kind == Kind::Entry {
            self.kept[at].meanwhile = meanwhile::unusual(
                strangers,
                &self.kept[at],
                &mut self.baselines,
                &tracker.recorder,
            );
        }
    }

    fn count_delayed(&mut self, recorder: &Recorder, at: usize) {
        let (one, now_ns) = (&mut self.kept[at], recorder.clock.now());
        let links = one.explanation.as_ref().map_or(&[][..], |explanation| &explanation.links);
        let max_records = if self.for_stalls.is_left() { MAX_RECORDS } else { FEW_RECORDS };
        let (delayed, work) =
            Count::new(recorder, &mut self.baselines, &one.call).run(links, max_records);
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

    /// Take the first `reload` of a process, which blocks its executor. It has no usual time, and so
    /// is no stall by the rule. But it becomes one if it held up calls that are stalls.
    fn find_new_culprits(&mut self, recorder: &Recorder) {
        let is_waiting =
            |one: &Kept| one.is_stall && !one.is_told && one.call.entry.kind != Kind::Entry;
        if !self.kept.iter().any(is_waiting) {
            return;
        }
        let unblamed =
            stories::find(&self.kept).into_iter().filter(|story| story.waited_for.is_none());
        let victims = Vec::from_iter(
            unblamed.map(|story| story.head).filter(|&at| is_waiting(&self.kept[at])),
        );
        for at in 0..self.kept.len() {
            let (one, entry) = (&self.kept[at], self.kept[at].call.entry);
            let overlaps = |&victim: &usize| {
                self.kept[victim].call.entry.overlap_ns(&entry) >= self.kept[victim].excess_ns() / 2
            };
            let has_no_limit = || self.baselines.limit_ns(one.call.peers()).is_none();
            if !one.is_stall
                && one.is_longest
                && entry.kind == Kind::Entry
                && has_no_limit()
                && victims.iter().any(overlaps)
            {
                if !one.delayed.is_final {
                    self.count_delayed(recorder, at);
                }
                if victims.iter().any(|&victim| {
                    self.kept[at].held_up(&self.kept[victim], self.kept[victim].excess_ns())
                }) {
                    self.kept[at].blame();
                }
            }
        }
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
            for Kept { call, explanation, .. } in &mut self.kept {
                let overlaps = call.entry.start_ns() <= last_ns && first_ns <= call.entry.end_ns;
                if let Some(explanation) = explanation.as_mut().filter(|_| overlaps) {
                    batch.iter().for_each(|(_, work)| explanation.gpu.take(work));
                }
            }
        }
    }
}
