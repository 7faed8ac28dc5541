//! Adds the kept calls to a [`Snapshot`], with names in place of numbers.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};

use super::choice::Measure;
use super::joined::GpuTimes;
use super::kept::{Call, Slice};
use super::usual::Usual;
use super::{Timeline, details};
use crate::base::sync::lock;
use crate::record::{Recorder, SeriesId};
use crate::snapshot::{
    BETWEEN_POLLS, Identity, KernelKind, KernelTotals, OTHER_SPANS, Series, SlowCall, SlowLink,
    SlowPart, SlowSlice, Snapshot, is_stall,
};

/// How many of its kernels a call names.
const MAX_KERNELS: usize = 8;

impl Timeline {
    /// The snapshot must have its series and its tree.
    pub(in crate::record) fn add_to(&self, snapshot: &mut Snapshot, recorder: &Recorder) {
        self.choice.snapshots.fetch_add(1, Relaxed);
        let calls = self.kept.select(|call| call.slow.clears == snapshot.clears);
        if calls.is_empty() {
            return;
        }
        let callers: HashSet<Identity> =
            calls.iter().map(|call| recorder.identity(call.slow.entry.series)).collect();
        let usual = Usual::new(snapshot, |id| callers.contains(id));
        let process = &snapshot.processes[0];
        let name = |call: &Call| {
            let series = usual.series(&recorder.identity(call.slow.entry.series))?;
            let call = self.name(call, series, &usual, recorder)?;
            Some(SlowCall {
                rank: process.rank,
                pid: process.pid,
                process: process.id.clone(),
                ..call
            })
        };
        snapshot.slow_calls = calls.iter().filter_map(|call| name(call)).collect();
    }

    /// It gives `None` for a poll that was merely among the longest, since it is calls that count.
    fn name(
        &self,
        call: &Call,
        series: &Series,
        usual: &Usual<'_>,
        recorder: &Recorder,
    ) -> Option<SlowCall> {
        let (entry, is_lifetime) = (&call.slow.entry, call.slow.measure == Measure::Lifetime);
        let is_poll = !is_lifetime && series.is_async();
        let times =
            if is_lifetime { &series.lifetime_distribution } else { &series.host_distribution };
        // A poll's parts are held against those of a whole call, as its time is.
        let calls = if is_poll { series.closed } else { times.count() };
        let usual_busy_ns = series.host_ns.saturating_sub(entry.ns - call.between_ns)
            / calls.saturating_sub(1).max(1);
        let median_ns = times.median_ns().filter(|_| calls > 1);
        let usual_ns = if is_poll { median_ns.map(|ns| ns.max(usual_busy_ns)) } else { median_ns };
        if is_poll && !usual_ns.is_some_and(|usual_ns| is_stall(entry.ns, usual_ns)) {
            return None;
        }
        let (gpu, fields) = (lock(&call.gpu).times.clone(), &recorder.schema.details);

        let mut parts = Vec::from_iter(call.parts.iter().map(|part| {
            let (id, timed) = (recorder.identity(part.series), gpu.parts.get(&part.series));
            SlowPart {
                usual_ns: usual.self_ns((&series.id, calls), &id, part.finished),
                id,
                entries: part.entries,
                self_ns: part.self_ns,
                elsewhere_ns: part.elsewhere_ns,
                calls_ns: None,
                gpu_entries: timed.map_or(0, |&(entries, _)| entries),
                gpu_self_ns: timed.map(|&(_, self_ns)| self_ns),
            }
        }));
        let usual_between_ns = usual_ns.map(|ns| ns.saturating_sub(usual_busy_ns));
        parts.extend(SlowPart::named(BETWEEN_POLLS, call.between_ns, usual_between_ns));
        parts.extend(SlowPart::named(OTHER_SPANS, call.other_ns, None));
        parts.sort_by_key(|part| std::cmp::Reverse(part.self_ns));

        let link = |(series, words): (SeriesId, &[u64])| SlowLink {
            id: recorder.identity(series),
            details: details::named(words, fields),
        };
        let (mut details, mut links) = (call.details.clone(), &call.links);
        if let Some((late_details, late_links)) = call.late_stall.get() {
            details::fill(&mut details, late_details);
            links = if links.is_empty() { late_links } else { links };
        }
        let mut named = SlowCall {
            id: series.id.clone(),
            details: details::named(&details, fields),
            number: call.number,
            thread: call.threads[0].name(),
            start_unix_ns: call.end_unix_ns.saturating_sub(entry.ns),
            duration_ns: entry.ns,
            usual_ns,
            is_poll,
            is_entry: !is_lifetime,
            is_finished: true,
            awaited: call.awaited.map(|series| recorder.identity(series)),
            unexplained_ns: call.unexplained_ns,
            gpu_ns: gpu.parts.values().map(|&(_, self_ns)| self_ns).reduce(u64::saturating_add),
            parts,
            links: links.iter().map(link).collect(),
            links_left_out: links.left_out,
            ..SlowCall::default()
        };
        self.add_slices(&mut named, call, &gpu, recorder);
        add_kernels(&mut named, &gpu, recorder);
        Some(named)
    }

    fn add_slices(&self, named: &mut SlowCall, call: &Call, gpu: &GpuTimes, recorder: &Recorder) {
        // Threads may share a name, so a track is known by a number.
        let mut tracks: Vec<(u8, u32)> = Vec::new();
        let mut parts: HashMap<SeriesId, Option<usize>> = HashMap::default();
        let on_host = call.slices.iter().map(|slice| (slice, u8::from(slice.is_wait)));
        for (slice, kind) in on_host.chain(gpu.slices.iter().map(|slice| (slice, 2))) {
            let Slice { series, track, start_ns, ns, is_wait } = *slice;
            let key = (kind, if is_wait { 0 } else { track });
            let track = tracks.iter().position(|&known| known == key).unwrap_or_else(|| {
                tracks.push(key);
                named.tracks.push(match kind {
                    0 => call.threads[track as usize].name(),
                    1 => "waits".to_owned(),
                    _ => self.stream_name(track).to_owned(),
                });
                tracks.len() - 1
            });
            let part = *parts.entry(series).or_insert_with(|| {
                let (id, parts) = (recorder.identity(series), &named.parts);
                let others = || parts.iter().position(|part| part.name() == OTHER_SPANS);
                parts.iter().position(|part| part.id == id).or_else(others)
            });
            if let Some(part) = part {
                let offset_ns = start_ns.saturating_sub(call.slow.entry.start_ns());
                named.slices.push(SlowSlice(part, track, offset_ns, ns));
            }
        }
        named.slices.sort_by_key(|&SlowSlice(_, track, offset_ns, ns)| (track, offset_ns, !ns));
    }
}

fn add_kernels(named: &mut SlowCall, gpu: &GpuTimes, recorder: &Recorder) {
    let mut rows = Vec::from_iter(gpu.kernels.iter().map(|(&(series, name), &(count, ns))| {
        (std::cmp::Reverse(ns), recorder.kernels.names.get(name), series.0, count)
    }));
    let kernels = rows.iter().filter(|(_, (_, kind), ..)| *kind == KernelKind::Kernel);
    named.kernel_ns = kernels.map(|(ns, ..)| ns.0).reduce(u64::saturating_add);
    rows.sort_unstable();
    named.kernels.extend(rows.into_iter().take(MAX_KERNELS).map(
        |(ns, (name, kind), series, count)| {
            let span = (series != 0).then(|| recorder.identity(SeriesId(series)));
            KernelTotals { name: name.to_owned(), kind, count, total_ns: ns.0, bytes: None, span }
        },
    ));
}
