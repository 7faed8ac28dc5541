//! Makes [`SlowCall`]s of the kept calls, with names in place of numbers.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::delayed::Group;
use super::explain::Explanation;
use super::gpu::GpuShare;
use super::kept::Kept;
use super::sampler::ThreadTimes;
use super::stories::Story;
use super::usual::Usual;
use crate::record::timeline::{Entry, Kind, fill_details, named_details};
use crate::record::{Recorder, SeriesId};
use crate::snapshot::{
    BETWEEN_POLLS, ConcurrentEntry, DelayedCalls, Distribution, Identity, KernelKind, KernelTotals,
};
use crate::snapshot::{
    OTHER_SPANS, OpenCall, Series, SlowCall, SlowLink, SlowPart, SlowSlice, Snapshot,
};

/// How many of its kernels and of its links a call names.
const MAX_KERNELS: usize = 8;
const MAX_LINKS: usize = 64;

pub(super) struct Describer<'a> {
    recorder: &'a Recorder,
    totals: &'a Snapshot,
    usual: Usual<'a>,
    kept: &'a [Kept],
}

#[derive(Clone, Copy, PartialEq)]
enum Track {
    Thread(u32),
    Calls,
    Waits,
    Stream(u32),
}

/// The series whose totals are needed to describe these stories.
pub(super) fn series_in(stories: &[&Story], kept: &[Kept]) -> HashSet<SeriesId> {
    let mut series = HashSet::default();
    for one in stories.iter().flat_map(|story| &story.members).map(|&at| &kept[at]) {
        series.insert(one.call.entry.series);
        series.extend(
            one.explanation
                .iter()
                .flat_map(|explanation| &explanation.parts)
                .map(|part| part.series),
        );
        series.extend(
            one.delayed.groups.iter().filter(|group| group.are_tasks).map(|group| group.series),
        );
    }
    series
}

pub(super) fn stuck(
    call: OpenCall,
    number: u64,
    recorder: &Recorder,
    totals: &Snapshot,
) -> SlowCall {
    let OpenCall { id, details, age_ns, usual_ns, inside, .. } = call;
    let start_unix_ns = recorder.unix_ns(recorder.clock.now()).saturating_sub(age_ns);
    let (duration_ns, is_stall) = (age_ns, Some(true));
    SlowCall {
        id,
        details,
        number,
        start_unix_ns,
        duration_ns,
        usual_ns,
        is_stall,
        inside,
        ..of_process(totals)
    }
}

/// The median, unless there has been only one call.
fn usual_ns(times: &Distribution) -> Option<u64> {
    times.median_ns().filter(|_| times.count() > 1)
}

fn of_process(totals: &Snapshot) -> SlowCall {
    let process = &totals.processes[0];
    SlowCall {
        rank: process.rank,
        pid: process.pid,
        process: process.id.clone(),
        ..SlowCall::default()
    }
}

impl<'a> Describer<'a> {
    /// `positions` are those of the calls that it will be asked about.
    pub(super) fn new(
        recorder: &'a Recorder,
        totals: &'a Snapshot,
        kept: &'a [Kept],
        positions: impl Iterator<Item = usize>,
    ) -> Self {
        let series: HashSet<SeriesId> = positions.map(|at| kept[at].call.entry.series).collect();
        let callers: HashSet<Identity> =
            series.into_iter().map(|series| recorder.identity(series)).collect();
        Self { recorder, totals, usual: Usual::new(totals, |id| callers.contains(id)), kept }
    }

    /// The head of a story, with all that the stalls inside it know.
    pub(super) fn story(&self, story: &Story) -> Option<SlowCall> {
        let (head, fields) = (&self.kept[story.head], &self.recorder.schema.details);
        let members = || story.members.iter().map(|&at| &self.kept[at]);
        let mut call = self.call(head, story.waited_for.is_none())?;
        call.waited_for = story.waited_for.and_then(|cause| self.kept[cause].number);

        let mut details = head.details.clone();
        for member in members().rev() {
            fill_details(&mut details, &member.details);
            if call.links.is_empty() && call.links_left_out == 0 {
                self.add_links(&mut call, member);
            }
        }
        call.details = named_details(&details, fields);
        // The thread may have done other things in the rest of the head, so the main cause comes first.
        let cause = call.causes().first().map(|part| part.id.clone());
        let watched =
            members().filter_map(|member| Some((member.call.entry.series, member.thread_times?)));
        let fitness = |&(series, times): &(SeriesId, ThreadTimes)| {
            (Some(self.recorder.identity(series)) == cause, times.watched_ns())
        };
        if let Some((_, times)) = watched.max_by_key(fitness) {
            call.running_ns = Some(times.running_ns);
            call.runnable_ns = Some(times.runnable_ns);
            call.blocked_ns = Some(times.blocked_ns);
        }
        let neighbours = members().map(|member| &member.meanwhile).rfind(|all| !all.is_empty());
        let is_a_member = |other: &Entry| {
            members().any(|one| {
                (one.call.entry.span, one.call.entry.start_ns()) == (other.span, other.start_ns())
            })
        };
        let neighbours = neighbours.into_iter().flatten().filter(|one| !is_a_member(&one.entry));
        call.meanwhile.extend(neighbours.map(|one| ConcurrentEntry {
            id: self.recorder.identity(one.entry.series),
            thread: one.thread.name(),
            duration_ns: one.entry.ns,
        }));
        let is_async = members().any(|member| self.is_async(member.call.entry.series));
        let groups = self.kept[story.with_most_delayed].delayed.groups.iter();
        call.delayed = groups.filter_map(|group| self.delayed(group, is_async)).collect();
        call.delayed.sort_by_key(|group| Reverse(group.calls));
        Some(call)
    }

    fn delayed(&self, group: &Group, is_stall_async: bool) -> Option<DelayedCalls> {
        // A thread that runs an encoder's stored span and then a decoder's is no executor.
        if group.are_tasks && group.calls < 3 && !is_stall_async && !self.is_async(group.series) {
            return None;
        }
        let examples =
            group.examples.iter().map(|words| named_details(words, &self.recorder.schema.details));
        let id = self.recorder.identity(group.series);
        Some(DelayedCalls {
            id,
            calls: group.calls,
            examples: examples.collect(),
            are_tasks: group.are_tasks,
        })
    }

    fn series(&self, series: SeriesId) -> Option<&'a Series> {
        self.usual.series(&self.recorder.identity(series))
    }

    fn is_async(&self, series: SeriesId) -> bool {
        self.series(series).is_some_and(Series::entries_are_polls)
    }

    pub(super) fn call(&self, one: &Kept, is_stall: bool) -> Option<SlowCall> {
        let (entry, explanation) = (&one.call.entry, one.explanation.as_deref()?);
        let (series, is_entry) = (self.series(entry.series)?, entry.kind == Kind::Entry);
        let times =
            if is_entry { &series.host_distribution } else { &series.lifetime_distribution };
        let mut call = SlowCall {
            id: series.id.clone(),
            details: named_details(&one.details, &self.recorder.schema.details),
            number: one.number?,
            thread: one.call.thread.name(),
            start_unix_ns: one.end_unix_ns.saturating_sub(entry.ns),
            duration_ns: entry.ns,
            usual_ns: one.usual_ns.filter(|_| one.is_stall).or_else(|| usual_ns(times)),
            is_stall: Some(is_stall),
            is_finished: true,
            is_entry,
            is_poll: is_entry && series.entries_are_polls(),
            unexplained_ns: explanation.unexplained_ns,
            unseen_ns: explanation.unseen_ns,
            ..of_process(self.totals)
        };
        call.awaited = self.awaited(&call, explanation);
        self.add_parts(&mut call, one, explanation, (series, times.count()));
        self.add_links(&mut call, one);
        self.add_slices(&mut call, entry.start_ns(), explanation);
        self.add_kernels(&mut call, &explanation.gpu);
        let driver_calls = explanation.driver_calls.iter();
        call.driver_calls =
            driver_calls.map(|&(key, sums)| self.recorder.name_driver_calls(key, sums)).collect();
        Some(call)
    }

    /// The innermost async child or wait that has most of a call's extra time.
    fn awaited(&self, call: &SlowCall, explanation: &Explanation) -> Option<Identity> {
        let excess_ns = call.duration_ns.saturating_sub(call.usual_ns.unwrap_or(0));
        let children =
            explanation.slices.iter().filter(|slice| !slice.entry.kind.is_entry() && !slice.is_own);
        let slow = children.map(|slice| slice.entry).filter(|child| {
            let usual_ns = || usual_ns(&self.series(child.series)?.lifetime_distribution);
            !call.is_entry && child.ns.saturating_sub(usual_ns().unwrap_or(0)) > excess_ns / 2
        });
        // Of two that are as long, the inner one ended first, and so comes later.
        Some(self.recorder.identity(slow.max_by_key(|child| Reverse(child.ns))?.series))
    }

    /// `calls` is how many the call's series has had.
    fn add_parts(
        &self,
        call: &mut SlowCall,
        one: &Kept,
        explanation: &Explanation,
        (series, calls): (&Series, u64),
    ) {
        // The entries that were not found would be taken for those of the other calls.
        let is_explained = explanation.unexplained_ns <= call.duration_ns / 20;
        call.parts.extend(explanation.parts.iter().map(|part| {
            let (id, timed) =
                (self.recorder.identity(part.series), explanation.gpu.parts.get(&part.series));
            SlowPart {
                usual_ns: self
                    .usual
                    .self_ns((&series.id, calls), &id, part.finished)
                    .filter(|_| is_explained),
                id,
                entries: part.entries,
                self_ns: part.self_ns,
                elsewhere_ns: part.elsewhere_ns,
                calls_ns: part.calls_ns,
                gpu_entries: timed.map_or(0, |&(entries, _)| entries),
                gpu_self_ns: timed.map(|&(_, self_ns)| self_ns),
            }
        }));
        let (ns, busy_ns) = (one.call.entry.ns, one.call.entry.self_ns);
        let usual_busy_ns = series.host_ns.saturating_sub(busy_ns) / calls.saturating_sub(1).max(1);
        let usual_between_ns = call.usual_ns.map(|ns| ns.saturating_sub(usual_busy_ns));
        call.parts.extend(SlowPart::named(BETWEEN_POLLS, ns - busy_ns, usual_between_ns));
        call.parts.extend(SlowPart::named(OTHER_SPANS, explanation.other_ns, None));
        call.parts.sort_by_key(|part| Reverse(part.self_ns));
    }

    fn add_links(&self, call: &mut SlowCall, from: &Kept) {
        if from.call.links.span != from.call.entry.span {
            return;
        }
        let links =
            from.explanation.iter().flat_map(|explanation| &explanation.links).take(MAX_LINKS);
        call.links.extend(links.filter_map(|link| {
            let id = self.recorder.identity(link.lineage.first()?.series);
            Some(SlowLink {
                id,
                details: named_details(&link.details, &self.recorder.schema.details),
            })
        }));
        call.links_left_out = from.call.links.count.saturating_sub(call.links.len() as u64);
    }

    fn add_slices(&self, call: &mut SlowCall, start_ns: u64, explanation: &Explanation) {
        let on_host = explanation.slices.iter().map(|slice| {
            let track = match slice.entry.kind {
                Kind::Call => Track::Calls,
                Kind::Wait => Track::Waits,
                _ => Track::Thread(slice.thread),
            };
            (slice.entry.series, track, slice.entry.start_ns(), slice.entry.ns)
        });
        let on_gpu = explanation.gpu.slices.iter();
        let on_gpu = on_gpu.filter_map(|work| {
            Some((work.series, Track::Stream(work.stream), work.began.known_ns()?, work.ns))
        });
        // Threads may share a name, so a track is known by a number.
        let mut tracks: Vec<Track> = Vec::new();
        let mut parts: HashMap<SeriesId, Option<usize>> = HashMap::default();
        for (series, track, began_ns, ns) in on_host.chain(on_gpu) {
            let part = *parts.entry(series).or_insert_with(|| {
                let (id, parts) = (self.recorder.identity(series), &call.parts);
                let others = || parts.iter().position(|part| part.name() == OTHER_SPANS);
                parts.iter().position(|part| part.id == id).or_else(others)
            });
            let Some(part) = part else { continue };
            let at = tracks.iter().position(|&known| known == track).unwrap_or_else(|| {
                tracks.push(track);
                call.tracks.push(self.track_name(track, explanation));
                tracks.len() - 1
            });
            call.slices.push(SlowSlice(part, at, began_ns.saturating_sub(start_ns), ns));
        }
        call.slices
            .sort_by_key(|&SlowSlice(_, track, offset_ns, ns)| (track, offset_ns, Reverse(ns)));
    }

    fn track_name(&self, track: Track, explanation: &Explanation) -> String {
        match track {
            Track::Thread(at) => explanation.threads[at as usize].name(),
            Track::Calls => "calls".to_owned(),
            Track::Waits => "waits".to_owned(),
            Track::Stream(number) => self
                .recorder
                .timeline()
                .map_or("", |timeline| timeline.stream_name(number))
                .to_owned(),
        }
    }

    fn add_kernels(&self, call: &mut SlowCall, gpu: &GpuShare) {
        call.gpu_ns = gpu.parts.values().map(|&(_, self_ns)| self_ns).reduce(u64::saturating_add);
        let mut rows = Vec::from_iter(gpu.kernels.iter().map(|(&(series, name), &(count, ns))| {
            (Reverse(ns), self.recorder.kernels.names.get(name), series.0, count)
        }));
        let kernels = rows.iter().filter(|(_, (_, kind), ..)| *kind == KernelKind::Kernel);
        call.kernel_ns = kernels.map(|(ns, ..)| ns.0).reduce(u64::saturating_add);
        rows.sort_unstable();
        call.kernels.extend(rows.into_iter().take(MAX_KERNELS).map(
            |(ns, (name, kind), series, count)| {
                let span = (series != 0).then(|| self.recorder.identity(SeriesId(series)));
                KernelTotals {
                    name: name.to_owned(),
                    kind,
                    count,
                    total_ns: ns.0,
                    bytes: None,
                    span,
                }
            },
        ));
    }
}
