//! Reads the whole ring, the entries that are still open and the calls in flight into a [`Trace`].

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::entry::{Entry, Kind, SpanKey, Tail, ThreadName, records};
use super::ring::Copied;
use super::{Details, GpuWork, Timeline, What, details};
use crate::record::cell::Cell;
use crate::record::kernels::NameId;
use crate::record::{Recorder, SeriesId};
use crate::snapshot::{Identity, Trace, TraceSlice, Track, TrackKind};

/// Gives the details of an open entry's span, or `None` if the entry can no longer exit. It is given
/// the span's id and the entry's start.
pub(crate) type OpenDetails<'a> = &'a dyn Fn(u64, u64) -> Option<Details>;

/// The calls in flight that are not just an open entry.
pub(crate) struct CallsInFlight {
    pub(crate) oldest: Vec<UnfinishedCall>,
    /// How many more there are.
    pub(crate) left_out: u64,
}

pub(crate) struct UnfinishedCall {
    pub(crate) span: u64,
    pub(crate) series: SeriesId,
    pub(crate) start_ns: u64,
    pub(crate) is_wait: bool,
    pub(crate) details: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum TrackKey {
    Thread(ThreadName),
    Waits,
    Calls,
    Stream(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameKey {
    Series(SeriesId),
    Kernel(NameId),
}

/// A trace in the making. Its times are on the profiler's clock until the end.
struct Dump<'a> {
    recorder: &'a Recorder,
    timeline: &'a Timeline,
    trace: Trace,
    tracks: HashMap<TrackKey, u32>,
    names: HashMap<NameKey, u32>,
    /// The slices of timed entries that have not met their GPU time, by series and end.
    timed: HashMap<(SeriesId, u64), VecDeque<u32>>,
    /// The entries that launched kernels, by span and start, each with its slice once that is found.
    launchers: HashMap<(SpanKey, u64), Option<u32>>,
}

impl Recorder {
    /// The flight recorder's contents, if it is on. Threads go on writing meanwhile.
    pub(crate) fn trace(
        &self,
        in_flight: impl FnOnce() -> CallsInFlight,
        open_details: OpenDetails<'_>,
    ) -> Option<Trace> {
        let (timeline, control) = (self.timeline()?, self.control());
        let (trace, tracks, names, timed, launchers) = Default::default();
        let mut dump = Dump { recorder: self, timeline, trace, tracks, names, timed, launchers };

        // An entry that exits meanwhile is then seen twice, which can be mended, and is not missed.
        let (mut open, in_flight) = (self.open_entries(), in_flight());
        let mut unfinished: HashSet<(SpanKey, u64)> =
            in_flight.oldest.iter().map(|call| (SpanKey::of(call.span), call.start_ns)).collect();
        let blocks = copy_all(timeline, control.cleared_at);
        let on_gpu = blocks.iter().flat_map(|block| records(&block.words));
        let on_gpu = on_gpu
            .filter(|(entry, _)| entry.kind == Kind::Gpu && entry.end_ns >= control.cleared_at);
        let on_gpu = Vec::from_iter(on_gpu.map(GpuWork::read));
        for work in &on_gpu {
            if let What::Kernel { origin: Some(from), .. } = work.what {
                dump.launchers.insert((from.span, from.entry_start_ns), None);
            }
        }
        for block in blocks {
            let thread = ThreadName(block.owner);
            for (entry, tail) in records(&block.words) {
                if !matches!(entry.kind, Kind::Gpu | Kind::Link)
                    && entry.start_ns() >= control.cleared_at
                {
                    if entry.ns > 0 && matches!(entry.kind, Kind::Call | Kind::Wait) {
                        unfinished.remove(&(entry.span, entry.start_ns()));
                    } else if entry.ns > 0 {
                        open.remove(&(thread, entry.series, entry.start_ns()));
                    }
                    dump.add_entry(thread, &entry, tail);
                }
            }
        }
        for ((thread, series, start_ns), span) in open {
            if let Some(details) = open_details(span, start_ns) {
                let start_ns = start_ns.max(control.cleared_at);
                let at = dump.add(
                    TrackKey::Thread(thread),
                    NameKey::Series(series),
                    (start_ns, None),
                    &details,
                );
                dump.note_launcher(SpanKey::of(span), start_ns, at);
            }
        }
        for call in &in_flight.oldest {
            // A plain call that was met between its exit and its close leaves no record of a call.
            let is_live = || open_details(call.span, call.start_ns).is_some();
            if unfinished.contains(&(SpanKey::of(call.span), call.start_ns)) && is_live() {
                let track = if call.is_wait { TrackKey::Waits } else { TrackKey::Calls };
                dump.add(track, NameKey::Series(call.series), (call.start_ns, None), &call.details);
            }
        }
        on_gpu.iter().for_each(|work| dump.add_gpu(work));

        let (now_ns, lost_until_ns) = (self.clock.now(), timeline.ring.lost_until_ns());
        let to_unix = self.unix_ns(now_ns).wrapping_sub(now_ns);
        let mut trace = dump.trace;
        trace
            .slices
            .iter_mut()
            .for_each(|slice| slice.start_ns = slice.start_ns.wrapping_add(to_unix));
        trace.process = self.process();
        trace.calls_left_out = in_flight.left_out;
        trace.covered_ns = now_ns.saturating_sub(lost_until_ns.max(control.since));
        trace.lost_until_ns =
            (lost_until_ns > control.since).then(|| lost_until_ns.wrapping_add(to_unix));
        Some(trace)
    }

    /// The span of each open entry, by its thread, series and start.
    fn open_entries(&self) -> HashMap<(ThreadName, SeriesId, u64), u64> {
        let mut open = HashMap::default();
        for (_, shard) in self.shards.iter() {
            let thread = ThreadName(shard.lane.thread.each_ref().map(Cell::get));
            let of_node =
                |(node, cells): (u32, _)| Some((self.places.nodes.values.get(node)?.series, cells));
            let nodes =
                shard.nodes.iter().map(|(node, cells)| (node, &cells.open)).filter_map(of_node);
            // An entry that the tree has no room for shows only in its series.
            let series = shard.used_series().map(|(series, cells)| (SeriesId(series), &cells.open));
            for (series, entries) in nodes.chain(series) {
                open.extend(
                    entries.outermost().map(|(span, start)| ((thread, series, start), span)),
                );
            }
        }
        open
    }
}

/// Copies the blocks, the oldest first, before any is decoded. Busy writers then overtake few of them.
fn copy_all(timeline: &Timeline, since_ns: u64) -> Vec<Copied> {
    let copy = |serial: u64| {
        let mut block = Copied::default();
        timeline.ring.copy(serial, since_ns, &mut block).then_some(block)
    };
    timeline.ring.serials().into_iter().filter_map(copy).collect()
}

impl Dump<'_> {
    fn add_entry(&mut self, thread: ThreadName, entry: &Entry, tail: Tail<'_>) {
        let track = match entry.kind {
            Kind::Wait => TrackKey::Waits,
            Kind::Call => TrackKey::Calls,
            _ => TrackKey::Thread(thread),
        };
        let at = self.add(
            track,
            NameKey::Series(entry.series),
            (entry.start_ns(), Some(entry.ns)),
            tail.details,
        );
        if entry.kind != Kind::Call {
            self.note_launcher(entry.span, entry.start_ns(), at);
        }
        if entry.kind == Kind::Timed {
            self.timed.entry((entry.series, entry.end_ns)).or_default().push_back(at);
        }
    }

    fn note_launcher(&mut self, span: SpanKey, start_ns: u64, at: u32) {
        if let Some(launcher) = self.launchers.get_mut(&(span, start_ns)) {
            *launcher = Some(at);
        }
    }

    /// If it is not known when the GPU began, the slice ends at its time on the host, and says so.
    fn add_gpu(&mut self, work: &GpuWork) {
        let times = (work.began_ns.unwrap_or(work.host_ns.saturating_sub(work.ns)), Some(work.ns));
        let (name, from) = match work.what {
            What::Entry { .. } => {
                let timed = self.timed.get_mut(&(work.series, work.host_ns));
                (NameKey::Series(work.series), timed.and_then(VecDeque::pop_front))
            }
            What::Kernel { name, origin, .. } => {
                let launcher =
                    origin.and_then(|from| self.launchers.get(&(from.span, from.entry_start_ns)));
                (NameKey::Kernel(name), launcher.copied().flatten())
            }
        };
        let at = self.add(TrackKey::Stream(work.stream), name, times, &[]);
        // An idle GPU can reach an entry's first mark just before the entry's clock is read, and
        // Perfetto drops a flow that leads back in time.
        let earliest_ns = from.map_or(0, |from| self.trace.slices[from as usize].start_ns);
        let slice = &mut self.trace.slices[at as usize];
        (slice.from, slice.start_ns) = (from, slice.start_ns.max(earliest_ns));
        if work.began_ns.is_none() {
            slice.details = [("start".to_owned(), "not known".to_owned())].into();
        }
    }

    /// Adds a slice, and returns its position.
    fn add(
        &mut self,
        track: TrackKey,
        name: NameKey,
        (start_ns, ns): (u64, Option<u64>),
        details: &[u64],
    ) -> u32 {
        let Self { recorder, timeline, trace, .. } = self;
        let track = *self.tracks.entry(track).or_insert_with(|| {
            trace.tracks.push(match track {
                TrackKey::Thread(thread) => {
                    Track { name: thread.name(), kind: TrackKind::Thread(thread.id()) }
                }
                TrackKey::Waits => Track { name: "waits".to_owned(), kind: TrackKind::Calls },
                TrackKey::Calls => Track { name: "calls".to_owned(), kind: TrackKind::Calls },
                TrackKey::Stream(number) => {
                    Track { name: timeline.stream_name(number).to_owned(), kind: TrackKind::Other }
                }
            });
            trace.tracks.len() as u32 - 1
        });
        let series = *self.names.entry(name).or_insert_with(|| {
            trace.series.push(match name {
                NameKey::Series(series) => recorder.identity(series),
                NameKey::Kernel(name) => Identity {
                    name: recorder.kernels.names.get(name).0.to_owned(),
                    ..Identity::default()
                },
            });
            trace.series.len() as u32 - 1
        });
        let details = details::named(details, &recorder.schema.details).into_iter().collect();
        trace.slices.push(TraceSlice { track, series, start_ns, ns, from: None, details });
        trace.slices.len() as u32 - 1
    }
}
