//! A *review*: the round of work that takes the long calls from the inbox, judges which of them are
//! stalls, and explains the ones that are kept.

use std::cmp::Reverse;
use std::time::Instant;

use super::allowance::Allowance;
use super::baseline::Baselines;
use super::delayed::DelayCounter;
use super::explain::{FEW_RECORDS, MAX_RECORDS, ThreadsToRead, explain};
use super::kept::{self, KeptCall};
use super::pile_up::{self, PileUp};
use super::sampler::ThreadSampler;
use super::{meanwhile, stall_groups};
use crate::layer::LayerState;
use crate::record::Recorder;
use crate::record::timeline::{GpuPosition, Kind, Timeline};

/// How many records of GPU work are read, and offered to the kept calls, at a time.
const GPU_BATCH: usize = 4096;

/// The state that lasts from one review to the next.
pub(super) struct Reviewer {
    /// How often the profiler had been cleared when this state was started. Each `clear` starts it
    /// afresh.
    pub(super) clears: u64,
    pub(super) kept: Vec<KeptCall>,
    /// The start of the oldest entry that, at the last review, was still open and already past its
    /// series' limit. Such an entry is a stall that is still going on.
    pub(super) overdue_since_ns: Option<u64>,
    baselines: Baselines,
    sampler: ThreadSampler,
    /// How many times the flight recorder's ring had been filled at the last review.
    ring_laps: f64,
    /// How far the records of GPU work have been read.
    gpu_position: GpuPosition,
    stall_allowance: Allowance,
    other_allowance: Allowance,
}

impl Reviewer {
    pub(super) fn new(clears: u64) -> Self {
        Self {
            clears,
            kept: Vec::new(),
            overdue_since_ns: None,
            baselines: Baselines::default(),
            sampler: ThreadSampler::default(),
            ring_laps: 0.0,
            gpu_position: GpuPosition::default(),
            stall_allowance: Allowance::for_stalls(),
            other_allowance: Allowance::for_other_calls(),
        }
    }

    /// Does the two jobs that must run more often than a review: sampling the threads that seem to
    /// be stalled, and reading the GPU's new work.
    pub(super) fn tick(&mut self, recorder: &Recorder) {
        self.sampler.sample(recorder, &self.baselines);
        self.add_new_gpu_work(recorder);
    }

    /// Whether a review should run before its time. It should if the inbox is filling up, or if the
    /// records of a call in the inbox may soon be overwritten in the ring.
    pub(super) fn is_urgent(&self, recorder: &Recorder) -> bool {
        recorder.timeline().is_some_and(|timeline| {
            timeline.inbox.is_filling()
                || (timeline.inbox.has_any() && timeline.laps() > self.ring_laps + 0.25)
        })
    }

    /// Runs one review.
    ///
    /// A stall's delayed calls are counted when it is explained, and again when its aftermath is
    /// over. `is_read_next` says that the stalls are about to be shown, as in a snapshot. Every
    /// count that is not final is then brought up to date.
    pub(super) fn review(&mut self, layer_state: &LayerState, is_read_next: bool) {
        let recorder = &*layer_state.recorder;
        let Some(timeline) = recorder.timeline() else { return };
        self.take_and_judge(recorder, timeline);
        self.add_new_gpu_work(recorder);
        let now_ns = recorder.clock.now();
        self.stall_allowance.refill(now_ns);
        self.other_allowance.refill(now_ns);

        let needs_explaining = |one: &KeptCall| {
            one.explanation.is_none() && (one.is_stall || one.is_longest || one.pile_up.is_some())
        };
        let mut unexplained =
            Vec::from_iter((0..self.kept.len()).filter(|&at| needs_explaining(&self.kept[at])));
        // The allowance may run out, so single entries go first, the longest first. A slow wait or
        // async call is likely to be only the victim of a stalled entry.
        unexplained.sort_by_key(|&at| {
            let entry = &self.kept[at].call.entry;
            (entry.kind != Kind::Entry, Reverse(entry.ns))
        });
        for at in unexplained {
            self.explain(layer_state, timeline, at);
        }
        for at in 0..self.kept.len() {
            let one = &self.kept[at];
            let is_count_due = || {
                is_read_next
                    || one.is_aftermath_over(now_ns)
                    || (!one.is_announced && one.is_aftermath_over_by_either_clock(now_ns))
            };
            if one.is_stall && !one.delayed.is_final && is_count_due() {
                self.count_delayed(recorder, at);
            }
        }
        self.blame_calls_without_a_limit(recorder);
    }

    /// Takes the new calls from the inbox, judges them together with the undecided older calls, and
    /// drops the calls that are no longer wanted.
    fn take_and_judge(&mut self, recorder: &Recorder, timeline: &Timeline) {
        let clears = recorder.control().clears;
        if self.clears != clears {
            *self = Self::new(clears);
            // `clear` resets the hooks' thresholds itself. But a review that was running at the
            // time may have set a threshold afterwards, from the totals before the clear.
            for (_, series_inbox) in timeline.inbox.all_series() {
                series_inbox.set_threshold(0);
            }
        }
        self.ring_laps = timeline.laps();
        self.overdue_since_ns = self.oldest_overdue_start(recorder);
        // A hook adds a call to its histogram before it puts the call in the inbox. So the
        // histograms that are read below include all of these arrivals.
        let mut arrivals = timeline.inbox.take();
        arrivals.retain(|(call, _)| call.clears == clears);
        let first_new = self.kept.len();
        let mut needs_pruning = !arrivals.is_empty();
        let leaders = pile_up::leaders(&arrivals, &self.baselines);
        for (call, details) in arrivals {
            let thread_times = self.sampler.take(&call);
            let end_unix_ns = recorder.unix_ns(call.entry.end_ns);
            self.kept.push(KeptCall::new(call, details, end_unix_ns, thread_times));
        }
        for at in leaders {
            self.kept[first_new + at].pile_up = Some(PileUp::default());
        }
        self.baselines.begin_review();
        self.baselines.update_outdated(recorder);
        let now_ns = recorder.clock.now();
        for one in &mut self.kept {
            one.judge(&mut self.baselines, recorder, now_ns);
            needs_pruning |= !one.is_wanted();
        }
        if needs_pruning {
            kept::prune(&mut self.kept, recorder);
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

    /// Explains the kept call at the index `at`, as thoroughly as the allowance permits.
    fn explain(&mut self, layer_state: &LayerState, timeline: &Timeline, at: usize) {
        let one = &mut self.kept[at];
        let (entry, is_stall) = (one.call.entry, one.is_stall);
        let allowance =
            if is_stall { &mut self.stall_allowance } else { &mut self.other_allowance };
        let threads = if allowance.has_any_left() {
            ThreadsToRead::All
        } else if entry.kind == Kind::Entry {
            ThreadsToRead::OnlyItsOwn
        } else {
            ThreadsToRead::None
        };
        let (mut explanation, overlapping, mut records_read) =
            explain(layer_state, &one.call, threads);
        if explanation.gpu.expects_any() {
            // Stop at `gpu_position`, since `add_new_gpu_work` will add everything after it.
            let so_far = timeline.read_gpu(GpuPosition::default(), entry.start_ns());
            for (_, work) in so_far.take_while(|(position, _)| *position <= self.gpu_position) {
                explanation.gpu.add_if_from_the_call(&work);
                records_read += 1;
            }
        }
        allowance.spend(records_read);
        one.explanation = Some(Box::new(explanation));
        if is_stall {
            self.count_delayed(&layer_state.recorder, at);
        }
        if is_stall && entry.kind == Kind::Entry {
            self.kept[at].meanwhile = meanwhile::possible_causes(
                overlapping,
                &self.kept[at],
                &mut self.baselines,
                &layer_state.recorder,
            );
        }
    }

    /// Counts, or counts again, the calls that were held up by the kept call at the index `at`.
    fn count_delayed(&mut self, recorder: &Recorder, at: usize) {
        let (one, now_ns) = (&mut self.kept[at], recorder.clock.now());
        let links = one.explanation.as_ref().map_or(&[][..], |explanation| &explanation.links);
        let max_records =
            if self.stall_allowance.has_any_left() { MAX_RECORDS } else { FEW_RECORDS };
        let (delayed, records_read) =
            DelayCounter::new(recorder, &mut self.baselines, &one.call).count(links, max_records);
        self.stall_allowance.spend(records_read);
        if delayed.calls() > one.delayed.calls() {
            one.changed_at = Instant::now();
        }
        // A lower count is ignored, since the records that an earlier count found may have been
        // overwritten in the ring.
        if delayed.calls() >= one.delayed.calls() {
            one.delayed = delayed;
        }
        one.delayed.is_final = one.is_aftermath_over(now_ns);
    }

    /// Makes a stall of each long entry whose series has no limit yet, if it held up other stalls.
    ///
    /// Take the first `reload` of a process, which blocks its executor. With no earlier calls to
    /// compare it with, it cannot be judged a stall. But the requests that it held up are stalls,
    /// and the user should hear of their cause.
    fn blame_calls_without_a_limit(&mut self, recorder: &Recorder) {
        // Only waits and async calls are taken as victims.
        let may_be_a_victim = |one: &KeptCall| {
            one.is_stall && !one.is_announced && one.call.entry.kind != Kind::Entry
        };
        if !self.kept.iter().any(may_be_a_victim) {
            return;
        }
        let mut victims = Vec::new();
        for group in stall_groups::find(&self.kept) {
            if group.waited_for.is_none() && may_be_a_victim(&self.kept[group.representative]) {
                victims.push(group.representative);
            }
        }
        for at in 0..self.kept.len() {
            let (one, entry) = (&self.kept[at], self.kept[at].call.entry);
            let overlaps = |&victim: &usize| {
                let victim = &self.kept[victim];
                victim.call.entry.overlap_ns(&entry) >= victim.excess_ns() / 2
            };
            let may_be_the_cause = !one.is_stall
                && one.is_longest
                && entry.kind == Kind::Entry
                && self.baselines.limit_ns(one.call.peers()).is_none()
                && victims.iter().any(overlaps);
            if !may_be_the_cause {
                continue;
            }
            if !one.delayed.is_final {
                self.count_delayed(recorder, at);
            }
            let was_held_up = |&victim: &usize| {
                let victim = &self.kept[victim];
                self.kept[at].held_up(victim, victim.excess_ns())
            };
            if victims.iter().any(was_held_up) {
                self.kept[at].blame();
            }
        }
    }

    /// Reads the GPU work that has been recorded since the last time, and adds each piece to the
    /// kept calls that launched it.
    fn add_new_gpu_work(&mut self, recorder: &Recorder) {
        let Some(timeline) = recorder.timeline() else { return };
        let mut new = timeline.read_gpu(self.gpu_position, 0);
        loop {
            let batch = Vec::from_iter(new.by_ref().take(GPU_BATCH));
            let Some(&(position, _)) = batch.last() else { return };
            self.gpu_position = position;
            let (mut first_ns, mut last_ns) = (u64::MAX, 0);
            for (_, work) in &batch {
                first_ns = first_ns.min(work.host_ns);
                last_ns = last_ns.max(work.host_ns);
            }
            for KeptCall { call, explanation, .. } in &mut self.kept {
                let overlaps = call.entry.start_ns() <= last_ns && first_ns <= call.entry.end_ns;
                if overlaps && let Some(explanation) = explanation {
                    for (_, work) in &batch {
                        explanation.gpu.add_if_from_the_call(work);
                    }
                }
            }
        }
    }
}
