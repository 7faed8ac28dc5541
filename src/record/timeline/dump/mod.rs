//! Makes a *dump*, which turns the flight recorder's contents into the slices of a timeline. It
//! covers the whole ring, the entries that are still open and the calls in flight, and comes as a
//! series of parts, each a [`Trace`].
//!
//! A dump copies only one block at a time, and its consumer may be slow, so writers can overwrite
//! blocks before it has read them. It therefore goes from the latest block back to the oldest. Only
//! the oldest records can then be lost, and the timeline has no holes after them.
//!
//! `order` looks through the ring once, and decides in which order to read the blocks. `unfinished`
//! finds the entries and calls that have no record yet. `gpu` decides where the GPU's work is
//! drawn, and `legend` numbers the tracks and the series.

mod gpu;
mod legend;
mod order;
mod unfinished;

use std::hash::BuildHasher;
use std::sync::Arc;

use self::gpu::GpuLayout;
use self::legend::{Legend, NameKey, TrackKey};
use self::order::{Purpose, Visit};
pub(crate) use self::unfinished::CallsInFlight;
#[cfg(feature = "timeline")]
pub(crate) use self::unfinished::UnfinishedCall;
use self::unfinished::{OpenDetails, Unfinished, UnfinishedSlice};
use super::entry::{Entry, Kind, SpanKey, Tail, ThreadName, records};
use super::ring::BlockCopy;
use super::{GpuInterval, GpuIntervalKind, Timeline, details};
use crate::record::kernels::FunctionId;
use crate::record::{Control, Recorder};
use crate::snapshot::{Trace, TraceSlice};

/// How many unfinished slices go in one part. It is about as many records as a block holds.
const UNFINISHED_PER_PART: usize = 128;

/// Where a record is drawn.
#[derive(Clone, Copy, PartialEq)]
enum Drawn {
    OnItsThread {
        is_timed: bool,
    },
    /// On its thread's track too, inside the entry that made the call.
    AsADriverCall,
    AmongWaits,
    AmongCalls,
    OnAStream,
}

/// The records of a block that a dump draws, each with where it is drawn. Links are left out, and
/// so are records that began before the last clear.
fn drawn_records(words: &[u64], cleared_at: u64) -> impl Iterator<Item = (Drawn, Entry, Tail<'_>)> {
    records(words).filter_map(move |(entry, tail)| {
        let (drawn, began_ns) = match entry.kind {
            Kind::Entry | Kind::Again => (Drawn::OnItsThread { is_timed: false }, entry.start_ns()),
            Kind::Timed => (Drawn::OnItsThread { is_timed: true }, entry.start_ns()),
            Kind::Driver => (Drawn::AsADriverCall, entry.start_ns()),
            Kind::Wait => (Drawn::AmongWaits, entry.start_ns()),
            Kind::Call => (Drawn::AmongCalls, entry.start_ns()),
            Kind::Gpu => (Drawn::OnAStream, entry.end_ns),
            Kind::Link => return None,
        };
        (began_ns >= cleared_at).then_some((drawn, entry, tail))
    })
}

/// The [`TraceSlice::key`] of an entry.
fn key_of(span: SpanKey, start_ns: u64) -> u64 {
    foldhash::quality::FixedState::default().hash_one((span, start_ns))
}

/// An iterator over the parts of the timeline as it was when the dump began. There is at least one
/// part.
pub(crate) struct Dump {
    recorder: Arc<Recorder>,
    control: Control,
    /// Adding this to a time on the profiler's clock gives a Unix time. The other times in this
    /// struct are on the profiler's clock.
    to_unix: u64,
    end_ns: u64,
    lost_until_ns: u64,
    calls_left_out: u64,
    /// The unfinished slices that are still to be drawn. They are taken from the end.
    unfinished: Vec<UnfinishedSlice>,
    /// The readings of blocks that are still to be made. They too are taken from the end.
    visits: Vec<Visit>,
    gpu: GpuLayout,
    legend: Legend,
    has_ended: bool,
}

impl Recorder {
    /// Begins a dump of the flight recorder, if that is on. Threads go on writing meanwhile.
    pub(crate) fn dump(
        self: &Arc<Self>,
        in_flight: impl FnOnce() -> CallsInFlight,
        open_details: OpenDetails<'_>,
    ) -> Option<Dump> {
        let (timeline, control, end_ns) = (self.timeline()?, self.control(), self.clock.now());
        self.count_final_gaps();
        // The open entries are read before the ring. An entry that exits in between is then seen in
        // both, and `Unfinished` drops the duplicate. In the other order it would be seen in
        // neither.
        let mut unfinished = Unfinished::new(self, in_flight);
        let mut gpu = GpuLayout::default();
        let visits = order::visits(&timeline.ring, control.cleared_at, &mut unfinished, &mut gpu);
        Some(Dump {
            recorder: self.clone(),
            control,
            to_unix: self.unix_ns(end_ns).wrapping_sub(end_ns),
            end_ns,
            lost_until_ns: timeline.ring.lost_until_ns(),
            calls_left_out: unfinished.calls_left_out,
            unfinished: unfinished.into_slices(open_details, control.cleared_at),
            visits,
            gpu,
            legend: Legend::default(),
            has_ended: false,
        })
    }
}

impl Iterator for Dump {
    type Item = Trace;

    fn next(&mut self) -> Option<Trace> {
        let recorder = self.recorder.clone();
        let timeline = recorder.timeline().filter(|_| !self.has_ended)?;
        let mut slices = Vec::new();
        if !self.unfinished.is_empty() {
            self.draw_unfinished(&mut slices);
        } else if let Some(visit) = self.visits.pop() {
            self.visit(timeline, &visit, &mut slices);
        } else {
            self.has_ended = true;
        }
        for slice in &mut slices {
            slice.start_ns = slice.start_ns.wrapping_add(self.to_unix);
        }
        let Self { end_ns, lost_until_ns, to_unix, control, .. } = *self;
        Some(Trace {
            process: recorder.process(),
            end_ns: end_ns.wrapping_add(to_unix),
            covered_ns: end_ns.saturating_sub(lost_until_ns.max(control.began_at)),
            lost_until_ns: (lost_until_ns > control.began_at)
                .then(|| lost_until_ns.wrapping_add(to_unix)),
            calls_left_out: self.calls_left_out,
            arrows_left_out: self.gpu.arrows_left_out,
            tracks: self.legend.take_new_tracks(timeline, &self.gpu),
            series: self.legend.take_new_series(&recorder),
            slices,
        })
    }
}

impl Dump {
    fn draw_unfinished(&mut self, slices: &mut Vec<TraceSlice>) {
        let rest = self.unfinished.len().saturating_sub(UNFINISHED_PER_PART);
        for UnfinishedSlice { track, series, start_ns, key, details } in
            self.unfinished.split_off(rest)
        {
            let slice = self.slice(track, NameKey::Series(series), &details);
            slices.push(TraceSlice { start_ns, key, ..slice });
        }
        if self.unfinished.is_empty() {
            self.unfinished.shrink_to_fit();
        }
    }

    fn visit(&mut self, timeline: &Timeline, visit: &Visit, slices: &mut Vec<TraceSlice>) {
        let mut block = BlockCopy::default();
        if !timeline.ring.copy(visit.serial, 0, &mut block) {
            // A writer has claimed the block since the dump began.
            self.lost_until_ns = self.lost_until_ns.max(visit.latest_ns);
            return;
        }
        block.words.truncate(visit.words.into());
        for (drawn, entry, tail) in drawn_records(&block.words, self.control.cleared_at) {
            match visit.purpose {
                Purpose::DrawEntries => {
                    slices.push(self.entry_slice(ThreadName(block.owner), drawn, &entry, tail));
                }
                Purpose::NoteTimedEntries => {
                    if drawn == (Drawn::OnItsThread { is_timed: true }) {
                        self.gpu.note_timed_entry(&entry);
                    }
                }
                Purpose::DrawKernels | Purpose::DrawGpuTimes => {
                    let work = GpuInterval::read((entry, tail));
                    if Purpose::to_draw(&work) == visit.purpose {
                        slices.push(self.gpu_slice(&work));
                    }
                }
            }
        }
    }

    fn entry_slice(
        &mut self,
        thread: ThreadName,
        drawn: Drawn,
        entry: &Entry,
        tail: Tail<'_>,
    ) -> TraceSlice {
        let (start_ns, ns) = (entry.start_ns(), Some(entry.ns));
        let (track, key, is_timed) = match drawn {
            Drawn::AsADriverCall => {
                let name = NameKey::DriverFunction(FunctionId(entry.self_ns as u32));
                return TraceSlice {
                    start_ns,
                    ns,
                    ..self.slice(TrackKey::Thread(thread), name, &[])
                };
            }
            Drawn::OnItsThread { is_timed } => {
                (TrackKey::Thread(thread), Some(key_of(entry.span, start_ns)), is_timed)
            }
            Drawn::AmongWaits => (TrackKey::Waits, None, false),
            _ => (TrackKey::Calls, None, false),
        };
        let slice = self.slice(track, NameKey::Series(entry.series), tail.details);
        TraceSlice { start_ns, ns, key, is_timed, ..slice }
    }

    fn gpu_slice(&mut self, work: &GpuInterval) -> TraceSlice {
        let (name, is_timed) = match work.what {
            GpuIntervalKind::Entry { .. } => (NameKey::Series(work.series), true),
            GpuIntervalKind::Kernel { name, .. } => (NameKey::Kernel(name), false),
            GpuIntervalKind::Idle(part) => (NameKey::Idle(part), false),
        };
        let (mut slice, layout) =
            (self.slice(TrackKey::Stream(work.stream), name, &[]), self.gpu.lay_out(work));
        if !layout.is_start_known {
            slice.details = [("start".to_owned(), "not known".to_owned())].into();
        }
        TraceSlice {
            start_ns: layout.start_ns,
            ns: Some(work.ns),
            from: layout.from,
            is_timed,
            ..slice
        }
    }

    /// A slice that has no times yet.
    fn slice(&mut self, track: TrackKey, name: NameKey, details: &[u64]) -> TraceSlice {
        TraceSlice {
            track: self.legend.tracks.number(track),
            series: self.legend.series.number(name),
            details: details::named(details, &self.recorder.schema.details).into_iter().collect(),
            ..TraceSlice::default()
        }
    }
}
