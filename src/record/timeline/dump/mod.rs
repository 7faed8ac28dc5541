//! Reads the whole ring, the entries that are still open and the calls in flight, as the parts of a
//! [`Trace`].
//!
//! A dump holds one block at a time, and its reader may be slow, so writers can overtake it. It
//! therefore goes from the latest block back to the oldest. Writers then cost it only the far past,
//! and what it has is whole from there to its end.
//!
//! `plan` looks through the ring once, and puts the blocks in order. `unfinished` finds what has no
//! record yet, `gpu` places the GPU's work, and `legend` numbers the tracks and the series.

mod gpu;
mod legend;
mod plan;
mod unfinished;

use std::hash::BuildHasher;
use std::sync::Arc;

use self::gpu::GpuPlaces;
use self::legend::{Legend, NameKey, TrackKey};
use self::plan::{Purpose, Visit};
pub(crate) use self::unfinished::CallsInFlight;
#[cfg(feature = "timeline")]
pub(crate) use self::unfinished::UnfinishedCall;
use self::unfinished::{OpenDetails, Unfinished, UnfinishedSlice};
use super::entry::{Entry, Kind, SpanKey, Tail, ThreadName, records};
use super::ring::Copied;
use super::{GpuInterval, Timeline, What, details};
use crate::record::kernels::FunctionId;
use crate::record::{Control, Recorder};
use crate::snapshot::{Trace, TraceSlice};

/// A part has this many of the slices that have no end, which is about as many as a block holds.
const UNFINISHED_A_PART: usize = 128;

/// Where a record is drawn.
#[derive(Clone, Copy, PartialEq)]
enum Drawn {
    OnItsThread {
        is_timed: bool,
    },
    /// It is on its thread too, inside the entry that made the call.
    AsADriverCall,
    AmongWaits,
    AmongCalls,
    OnAStream,
}

/// The records of a block that a dump draws, which are those that began after the last clear.
fn drawn(words: &[u64], cleared_at: u64) -> impl Iterator<Item = (Drawn, Entry, Tail<'_>)> {
    records(words).filter_map(move |(entry, tail)| {
        let (place, began_ns) = match entry.kind {
            Kind::Entry | Kind::Again => (Drawn::OnItsThread { is_timed: false }, entry.start_ns()),
            Kind::Timed => (Drawn::OnItsThread { is_timed: true }, entry.start_ns()),
            Kind::Driver => (Drawn::AsADriverCall, entry.start_ns()),
            Kind::Wait => (Drawn::AmongWaits, entry.start_ns()),
            Kind::Call => (Drawn::AmongCalls, entry.start_ns()),
            Kind::Gpu => (Drawn::OnAStream, entry.end_ns),
            Kind::Link => return None,
        };
        (began_ns >= cleared_at).then_some((place, entry, tail))
    })
}

/// The [`TraceSlice::key`] of an entry.
fn key_of(span: SpanKey, start_ns: u64) -> u64 {
    foldhash::quality::FixedState::default().hash_one((span, start_ns))
}

/// Gives the parts of the timeline as it was when the dump began. There is at least one.
pub(crate) struct Dump {
    recorder: Arc<Recorder>,
    control: Control,
    // The times here are on the profiler's clock. Adding `to_unix` makes Unix times of them.
    to_unix: u64,
    end_ns: u64,
    lost_until_ns: u64,
    calls_left_out: u64,
    /// These two are still to be drawn, from their ends.
    unfinished: Vec<UnfinishedSlice>,
    visits: Vec<Visit>,
    gpu: GpuPlaces,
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
        self.settle_gaps();
        // An entry that exits meanwhile is then seen twice, which can be mended, and is not missed.
        let mut unfinished = Unfinished::new(self, in_flight);
        let mut gpu = GpuPlaces::default();
        let visits = plan::visits(&timeline.ring, control.cleared_at, &mut unfinished, &mut gpu);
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
            covered_ns: end_ns.saturating_sub(lost_until_ns.max(control.since)),
            lost_until_ns: (lost_until_ns > control.since)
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
        let rest = self.unfinished.len().saturating_sub(UNFINISHED_A_PART);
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
        let mut block = Copied::default();
        if !timeline.ring.copy(visit.serial, 0, &mut block) {
            // A writer has taken the block since the plan was made.
            self.lost_until_ns = self.lost_until_ns.max(visit.latest_ns);
            return;
        }
        block.words.truncate(visit.words.into());
        for (place, entry, tail) in drawn(&block.words, self.control.cleared_at) {
            match visit.purpose {
                Purpose::DrawEntries => {
                    slices.push(self.entry_slice(ThreadName(block.owner), place, &entry, tail));
                }
                Purpose::NoteTimedEntries => {
                    if place == (Drawn::OnItsThread { is_timed: true }) {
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
        place: Drawn,
        entry: &Entry,
        tail: Tail<'_>,
    ) -> TraceSlice {
        let (start_ns, ns) = (entry.start_ns(), Some(entry.ns));
        let (track, key, is_timed) = match place {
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
            What::Entry { .. } => (NameKey::Series(work.series), true),
            What::Kernel { name, .. } => (NameKey::Kernel(name), false),
            What::Idle(part) => (NameKey::Idle(part), false),
        };
        let (mut slice, place) =
            (self.slice(TrackKey::Stream(work.stream), name, &[]), self.gpu.place(work));
        if !place.is_start_known {
            slice.details = [("start".to_owned(), "not known".to_owned())].into();
        }
        TraceSlice {
            start_ns: place.start_ns,
            ns: Some(work.ns),
            from: place.from,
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
