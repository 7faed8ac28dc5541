//! Turns kept calls into the public [`SlowCall`]s. It replaces the recorder's numbers for series,
//! threads and kernels by their names, and adds the usual times from the totals.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::delayed::DelayedSeries;
use super::explain::Explanation;
use super::gpu::GpuTimes;
use super::kept::KeptCall;
use super::sampler::ThreadTimes;
use super::stall_groups::StallGroup;
use super::usual::UsualTimes;
use crate::record::timeline::{Entry, Kind, fill_details, named_details};
use crate::record::{Recorder, SeriesId};
use crate::snapshot::{
    BETWEEN_POLLS, ConcurrentEntry, DelayedCalls, Distribution, Identity, KernelKind, KernelTotals,
};
use crate::snapshot::{
    OTHER_SPANS, OpenCall, Series, SlowCall, SlowLink, SlowPart, SlowSlice, Snapshot,
};

/// The most kernels that a `SlowCall` lists.
const MAX_KERNELS: usize = 8;
/// The most links that a `SlowCall` lists.
const MAX_LINKS: usize = 64;

/// Makes `SlowCall`s, all against the totals of one snapshot.
pub(super) struct Describer<'a> {
    recorder: &'a Recorder,
    totals: &'a Snapshot,
    usual: UsualTimes<'a>,
    kept: &'a [KeptCall],
}

/// One row of the waterfall that shows a slow call.
#[derive(Clone, Copy, PartialEq)]
enum WaterfallTrack {
    /// The entries of the thread that has this index in `Explanation::threads`.
    Thread(u32),
    AsyncCalls,
    Waits,
    /// The work on the GPU stream that has this number in the flight recorder.
    Stream(u32),
}

/// The series whose totals a `Describer` needs for these groups.
pub(super) fn series_needed(groups: &[&StallGroup], kept: &[KeptCall]) -> HashSet<SeriesId> {
    let mut series = HashSet::default();
    for stall in groups.iter().flat_map(|group| &group.stalls).map(|&at| &kept[at]) {
        series.insert(stall.call.entry.series);
        if let Some(explanation) = &stall.explanation {
            series.extend(explanation.parts.iter().map(|part| part.series));
        }
        let tasks = stall.delayed.by_series.iter().filter(|delayed| delayed.are_tasks);
        series.extend(tasks.map(|delayed| delayed.series));
    }
    series
}

/// Describes a call that is stuck, for `on_slow_call`. Its duration is its age so far.
pub(super) fn stuck_call(
    call: OpenCall,
    number: u64,
    recorder: &Recorder,
    totals: &Snapshot,
) -> SlowCall {
    let OpenCall { id, details, age_ns, usual_ns, inside, .. } = call;
    SlowCall {
        id,
        details,
        number,
        start_unix_ns: recorder.unix_ns(recorder.clock.now()).saturating_sub(age_ns),
        duration_ns: age_ns,
        usual_ns,
        is_stall: Some(true),
        inside,
        ..empty_call_of_process(totals)
    }
}

/// The median, unless there has been only one call.
fn usual_ns(lengths: &Distribution) -> Option<u64> {
    lengths.median_ns().filter(|_| lengths.count() > 1)
}

/// A call that has only the fields which say what process it is from.
fn empty_call_of_process(totals: &Snapshot) -> SlowCall {
    let process = &totals.processes[0];
    SlowCall {
        rank: process.rank,
        pid: process.pid,
        process: process.id.clone(),
        ..SlowCall::default()
    }
}

impl<'a> Describer<'a> {
    /// `indices` says which of the kept calls are going to be described.
    pub(super) fn new(
        recorder: &'a Recorder,
        totals: &'a Snapshot,
        kept: &'a [KeptCall],
        indices: impl Iterator<Item = usize>,
    ) -> Self {
        let series: HashSet<SeriesId> = indices.map(|at| kept[at].call.entry.series).collect();
        let callers: HashSet<Identity> =
            series.into_iter().map(|series| recorder.identity(series)).collect();
        Self { recorder, totals, usual: UsualTimes::new(totals, |id| callers.contains(id)), kept }
    }

    /// Describes a group of stalls as one call. That is the group's representative, together with
    /// the details, links and other findings of all the group's stalls.
    pub(super) fn describe_group(&self, group: &StallGroup) -> Option<SlowCall> {
        let representative = &self.kept[group.representative];
        let mut call = self.describe_call(representative, group.waited_for.is_none())?;
        call.waited_for = group.waited_for.and_then(|cause| self.kept[cause].number);

        // A detail or the links that the representative lacks come from the longest stall that has
        // them.
        let mut details = representative.details.clone();
        for stall in self.stalls_of(group).rev() {
            fill_details(&mut details, &stall.details);
            if call.links.is_empty() && call.links_left_out == 0 {
                self.add_links(&mut call, stall);
            }
        }
        call.details = named_details(&details, &self.recorder.schema.details);
        self.add_thread_times(&mut call, group);
        self.add_meanwhile(&mut call, group);
        self.add_delayed(&mut call, group);
        Some(call)
    }

    /// The stalls of a group, the shortest first.
    fn stalls_of(&self, group: &StallGroup) -> impl DoubleEndedIterator<Item = &KeptCall> {
        group.stalls.iter().map(|&at| &self.kept[at])
    }

    /// Adds whether the thread was running or blocked, from one of the group's stalls.
    ///
    /// The stall of the part that caused most of the extra time is preferred, since the thread may
    /// have done other things in the rest of the call. Failing that, it is the stall that was
    /// watched longest.
    fn add_thread_times(&self, call: &mut SlowCall, group: &StallGroup) {
        let main_cause = call.causes().first().map(|part| part.id.clone());
        let watched = self
            .stalls_of(group)
            .filter_map(|stall| Some((stall.call.entry.series, stall.thread_times?)));
        let fitness = |&(series, times): &(SeriesId, ThreadTimes)| {
            (Some(self.recorder.identity(series)) == main_cause, times.watched_ns())
        };
        if let Some((_, times)) = watched.max_by_key(fitness) {
            call.running_ns = Some(times.running_ns);
            call.runnable_ns = Some(times.runnable_ns);
            call.blocked_ns = Some(times.blocked_ns);
        }
    }

    /// Adds the entries of other threads that may have caused the group, from its longest stall
    /// that has any. An entry that is itself a stall of the group is left out.
    fn add_meanwhile(&self, call: &mut SlowCall, group: &StallGroup) {
        let Some(source) = self.stalls_of(group).rfind(|stall| !stall.meanwhile.is_empty()) else {
            return;
        };
        let is_in_the_group = |other: &Entry| {
            self.stalls_of(group).any(|stall| {
                let entry = &stall.call.entry;
                (entry.span, entry.start_ns()) == (other.span, other.start_ns())
            })
        };
        for other in &source.meanwhile {
            if !is_in_the_group(&other.entry) {
                call.meanwhile.push(ConcurrentEntry {
                    id: self.recorder.identity(other.entry.series),
                    thread: other.thread.name(),
                    duration_ns: other.entry.ns,
                });
            }
        }
    }

    /// Adds the calls that the group held up, the series with the most calls first.
    fn add_delayed(&self, call: &mut SlowCall, group: &StallGroup) {
        let is_async = self.stalls_of(group).any(|stall| self.is_async(stall.call.entry.series));
        let by_series = self.kept[group.with_most_delayed].delayed.by_series.iter();
        call.delayed =
            by_series.filter_map(|delayed| self.describe_delayed(delayed, is_async)).collect();
        call.delayed.sort_by_key(|delayed| Reverse(delayed.calls));
    }

    /// Describes the delayed calls of one series, unless they were mistaken for async tasks.
    fn describe_delayed(
        &self,
        delayed: &DelayedSeries,
        is_stall_async: bool,
    ) -> Option<DelayedCalls> {
        // Say that a model stores one span for its encoder and one for its decoder, and enters them
        // in turn. That looks like an executor polling two tasks. So fewer than three tasks are
        // believed only if they or the stall are known to be async.
        if delayed.are_tasks
            && delayed.calls < 3
            && !is_stall_async
            && !self.is_async(delayed.series)
        {
            return None;
        }
        let fields = &self.recorder.schema.details;
        Some(DelayedCalls {
            id: self.recorder.identity(delayed.series),
            calls: delayed.calls,
            examples: delayed.examples.iter().map(|words| named_details(words, fields)).collect(),
            are_tasks: delayed.are_tasks,
        })
    }

    fn series(&self, series: SeriesId) -> Option<&'a Series> {
        self.usual.series(&self.recorder.identity(series))
    }

    fn is_async(&self, series: SeriesId) -> bool {
        self.series(series).is_some_and(Series::entries_are_polls)
    }

    /// Describes one kept call, and marks it as a stall if `is_stall` says so. The result is `None`
    /// if the call has no explanation or no number, or if the totals lack its series.
    pub(super) fn describe_call(&self, one: &KeptCall, is_stall: bool) -> Option<SlowCall> {
        let (entry, explanation) = (&one.call.entry, one.explanation.as_deref()?);
        let (series, is_entry) = (self.series(entry.series)?, entry.kind == Kind::Entry);
        let lengths =
            if is_entry { &series.host_distribution } else { &series.lifetime_distribution };
        let mut call = SlowCall {
            id: series.id.clone(),
            details: named_details(&one.details, &self.recorder.schema.details),
            number: one.number?,
            thread: one.call.thread.name(),
            start_unix_ns: one.end_unix_ns.saturating_sub(entry.ns),
            duration_ns: entry.ns,
            // A stall shows the recent median that it was judged by. Other calls show that of all
            // calls.
            usual_ns: one.usual_ns.filter(|_| one.is_stall).or_else(|| usual_ns(lengths)),
            is_stall: Some(is_stall),
            is_finished: true,
            is_entry,
            is_poll: is_entry && series.entries_are_polls(),
            unexplained_ns: explanation.unexplained_ns,
            unseen_ns: explanation.unseen_ns,
            ..empty_call_of_process(self.totals)
        };
        call.awaited = self.awaited(&call, explanation);
        self.add_parts(&mut call, one, explanation, series, lengths.count());
        self.add_links(&mut call, one);
        self.add_slices(&mut call, entry.start_ns(), explanation);
        self.add_gpu_times(&mut call, &explanation.gpu);
        let driver_calls = explanation.driver_calls.iter();
        call.driver_calls =
            driver_calls.map(|&(key, sums)| self.recorder.name_driver_calls(key, sums)).collect();
        Some(call)
    }

    /// What an async call was awaiting: the innermost async child or wait whose own extra time is
    /// over half of the call's. A single entry awaits nothing.
    fn awaited(&self, call: &SlowCall, explanation: &Explanation) -> Option<Identity> {
        if call.is_entry {
            return None;
        }
        let excess_ns = call.duration_ns.saturating_sub(call.usual_ns.unwrap_or(0));
        let children =
            explanation.slices.iter().filter(|slice| !slice.entry.kind.is_entry() && !slice.is_own);
        let slow_children = children.map(|slice| slice.entry).filter(|child| {
            let series = self.series(child.series);
            let usual_ns = series.and_then(|series| usual_ns(&series.lifetime_distribution));
            child.ns.saturating_sub(usual_ns.unwrap_or(0)) > excess_ns / 2
        });
        // The innermost child is the shortest. Of two that are equally long, the inner one ended
        // first, so it comes later in the slices. `max_by_key` picks the last of equals, unlike
        // `min_by_key`.
        let innermost = slow_children.max_by_key(|child| Reverse(child.ns))?;
        Some(self.recorder.identity(innermost.series))
    }

    /// Adds the call's time by series, with what is usual for each. `series` is the call's own
    /// series, and `calls` is how many calls that has had.
    fn add_parts(
        &self,
        call: &mut SlowCall,
        one: &KeptCall,
        explanation: &Explanation,
        series: &Series,
        calls: u64,
    ) {
        // A part's usual time comes from the totals less this call's entries. Entries whose records
        // were not found cannot be subtracted, and would make the other calls look slow.
        let is_explained = explanation.unexplained_ns <= call.duration_ns / 20;
        for part in &explanation.parts {
            let id = self.recorder.identity(part.series);
            let usual_ns = if is_explained {
                self.usual.self_ns(&series.id, calls, &id, part.finished)
            } else {
                None
            };
            let on_gpu = explanation.gpu.parts.get(&part.series);
            call.parts.push(SlowPart {
                id,
                usual_ns,
                entries: part.entries,
                self_ns: part.self_ns,
                elsewhere_ns: part.elsewhere_ns,
                calls_ns: part.calls_ns,
                gpu_entries: on_gpu.map_or(0, |tally| tally.count),
                gpu_self_ns: on_gpu.map(|tally| tally.ns),
            });
        }
        // The self time of a `LongCall` is the whole time for which its span was entered.
        let entered_ns = one.call.entry.self_ns;
        let between_polls_ns = one.call.entry.ns - entered_ns;
        let usual_entered_ns =
            series.host_ns.saturating_sub(entered_ns) / calls.saturating_sub(1).max(1);
        let usual_between_ns = call.usual_ns.map(|ns| ns.saturating_sub(usual_entered_ns));
        call.parts.extend(SlowPart::without_span(
            BETWEEN_POLLS,
            between_polls_ns,
            usual_between_ns,
        ));
        call.parts.extend(SlowPart::without_span(OTHER_SPANS, explanation.other_ns, None));
        call.parts.sort_by_key(|part| Reverse(part.self_ns));
    }

    /// Adds the spans that the span of `source` follows from.
    fn add_links(&self, call: &mut SlowCall, source: &KeptCall) {
        // An entry with no links of its own carries those of an entry around it, so that its
        // delayed calls can be counted. Those links are not listed as its own.
        if source.call.links.span != source.call.entry.span {
            return;
        }
        let links = source.explanation.iter().flat_map(|explanation| &explanation.links);
        for link in links.take(MAX_LINKS) {
            if let Some(span) = link.lineage.first() {
                call.links.push(SlowLink {
                    id: self.recorder.identity(span.series),
                    details: named_details(&link.details, &self.recorder.schema.details),
                });
            }
        }
        call.links_left_out = source.call.links.count.saturating_sub(call.links.len() as u64);
    }

    /// Adds the tracks and the slices of the call's waterfall. Its parts must have been added
    /// first, since each slice refers to one. `call_start_ns` is on the profiler's clock.
    fn add_slices(&self, call: &mut SlowCall, call_start_ns: u64, explanation: &Explanation) {
        let on_host = explanation.slices.iter().map(|slice| {
            let track = match slice.entry.kind {
                Kind::Call => WaterfallTrack::AsyncCalls,
                Kind::Wait => WaterfallTrack::Waits,
                _ => WaterfallTrack::Thread(slice.thread),
            };
            (slice.entry.series, track, slice.entry.start_ns(), slice.entry.ns)
        });
        let on_gpu = explanation.gpu.slices.iter().filter_map(|work| {
            let track = WaterfallTrack::Stream(work.stream);
            Some((work.series, track, work.began.known_ns()?, work.ns))
        });
        // This list runs parallel to the names in `call.tracks`. The names cannot be searched
        // instead, because two threads may have the same name.
        let mut tracks: Vec<WaterfallTrack> = Vec::new();
        let mut part_indices: HashMap<SeriesId, Option<usize>> = HashMap::default();
        for (series, track, start_ns, ns) in on_host.chain(on_gpu) {
            let part = *part_indices.entry(series).or_insert_with(|| self.part_index(call, series));
            let Some(part) = part else { continue };
            let track_index = match tracks.iter().position(|&known| known == track) {
                Some(at) => at,
                None => {
                    tracks.push(track);
                    call.tracks.push(self.track_name(track, explanation));
                    tracks.len() - 1
                }
            };
            let offset_ns = start_ns.saturating_sub(call_start_ns);
            call.slices.push(SlowSlice { part, track: track_index, offset_ns, ns });
        }
        call.slices.sort_by_key(|slice| (slice.track, slice.offset_ns, Reverse(slice.ns)));
    }

    /// The index of a series among the call's parts, or else that of the part `(other spans)`.
    fn part_index(&self, call: &SlowCall, series: SeriesId) -> Option<usize> {
        let id = self.recorder.identity(series);
        let other_spans = || call.parts.iter().position(|part| part.name() == OTHER_SPANS);
        call.parts.iter().position(|part| part.id == id).or_else(other_spans)
    }

    fn track_name(&self, track: WaterfallTrack, explanation: &Explanation) -> String {
        match track {
            WaterfallTrack::Thread(at) => explanation.threads[at as usize].name(),
            WaterfallTrack::AsyncCalls => "calls".to_owned(),
            WaterfallTrack::Waits => "waits".to_owned(),
            WaterfallTrack::Stream(number) => self
                .recorder
                .timeline()
                .map_or("", |timeline| timeline.stream_name(number))
                .to_owned(),
        }
    }

    /// Adds the call's GPU time, its kernel time, and its largest kernels, copies and sets.
    fn add_gpu_times(&self, call: &mut SlowCall, gpu: &GpuTimes) {
        call.gpu_ns = gpu.parts.values().map(|tally| tally.ns).reduce(u64::saturating_add);
        // Sorting these rows puts the longest first. The other fields break ties.
        let mut rows = Vec::new();
        for (&(series, name), runs) in &gpu.kernels {
            let (name, kind) = self.recorder.kernels.names.get(name);
            if kind == KernelKind::Kernel {
                call.kernel_ns = Some(call.kernel_ns.unwrap_or(0).saturating_add(runs.ns));
            }
            rows.push((Reverse(runs.ns), name, kind, series.0, runs.count));
        }
        rows.sort_unstable();
        for (Reverse(total_ns), name, kind, series, count) in rows.into_iter().take(MAX_KERNELS) {
            // The series number zero stands for no span.
            let span = (series != 0).then(|| self.recorder.identity(SeriesId(series)));
            let name = name.to_owned();
            call.kernels.push(KernelTotals { name, kind, count, total_ns, bytes: None, span });
        }
    }
}
