//! Writes a timeline as a file for Perfetto, a piece at a time.
//!
//! A timeline has *tracks*, such as one for each thread, and each track has *slices*, such as a
//! thread's entries. Perfetto can show the slices of one row only if they nest, so a track may need
//! several rows. Perfetto's own word for such a row is "track" too, but here it is always called a
//! *lane*.
//!
//! `lanes` decides which lane each slice goes on and when its start and end are written. `arrows`
//! joins entries to their work on the GPU, and `packets` encodes everything.

mod arrows;
mod lanes;
mod packets;
mod proto;

use std::cmp::Reverse;

use self::lanes::TrackLanes;
use self::packets::Packets;
use super::human::{count, nanos};
use crate::snapshot::{Process, SlowCall, SlowSlice, Trace, TraceSlice, Track, TrackKind};

/// A piece of the file is handed on as soon as it has at least this many bytes.
const PIECE_BYTES: usize = 32 << 10;

impl SlowCall {
    /// The call's longest entries as a file of its own, for [Perfetto](https://ui.perfetto.dev).
    ///
    /// The file has at most 100 entries from the host, and 50 from the GPU.
    pub fn to_pftrace(&self) -> Vec<u8> {
        let track =
            |name: &str| Track { name: name.to_owned(), kind: TrackKind::Other, moved_ns: 0 };
        let slice = |&SlowSlice { part, track, offset_ns, ns }: &SlowSlice| TraceSlice {
            track: track as u32,
            series: part as u32,
            start_ns: self.start_unix_ns.saturating_add(offset_ns),
            ns: Some(ns),
            ..TraceSlice::default()
        };
        let mut trace = Trace {
            process: Process { rank: self.rank, pid: self.pid, id: self.process.clone() },
            tracks: self.tracks.iter().map(|name| track(name)).collect(),
            series: self.parts.iter().map(|part| part.id.clone()).collect(),
            slices: self.slices.iter().rev().map(slice).collect(),
            ..Trace::default()
        };
        // An async call is not an entry, and so is not among the slices. The call itself therefore
        // gets a slice too, on a track of its own.
        let whole = slice(&SlowSlice {
            part: self.parts.len(),
            track: self.tracks.len(),
            offset_ns: 0,
            ns: self.duration_ns,
        });
        let details = self.details.clone().into_iter().collect();
        trace.slices.insert(0, TraceSlice { details, ..whole });
        trace.series.push(self.id.clone());
        trace.tracks.push(track("slow call"));

        let mut file = FileWriter::new(&trace.process, self.number);
        file.add(&mut trace);
        file.end(format!("{}: slow call {}", trace.process, self.number))
    }
}

/// Turns the flight recorder's contents, which come in `parts`, into the pieces of a Perfetto file.
/// It takes a part only when the next piece needs it, so the whole timeline is never in memory.
pub(crate) fn timeline(mut parts: impl Iterator<Item = Trace>) -> impl Iterator<Item = Vec<u8>> {
    let (mut file, mut latest): (Option<FileWriter>, Trace) = Default::default();
    std::iter::from_fn(move || {
        for part in &mut parts {
            latest = part;
            let file = file.get_or_insert_with(|| FileWriter::new(&latest.process, latest.end_ns));
            file.add(&mut latest);
            if file.packets.len() >= PIECE_BYTES {
                return Some(file.packets.take());
            }
        }
        Some(file.take()?.end_timeline(&latest))
    })
}

/// Writes one Perfetto file.
struct FileWriter {
    packets: Packets,
    /// The lanes of each track, indexed by [`TraceSlice::track`].
    tracks: Vec<TrackLanes>,
}

impl FileWriter {
    /// `number` tells this file from the other files of the same process.
    fn new(process: &Process, number: u64) -> Self {
        Self { packets: Packets::new(process, number), tracks: Vec::new() }
    }

    /// Moves the tracks, series and slices out of one part of the timeline, and writes them.
    fn add(&mut self, part: &mut Trace) {
        self.tracks.extend(part.tracks.drain(..).map(TrackLanes::new));
        for series in part.series.drain(..) {
            self.packets.add_series(series);
        }
        // The slices need the fewest lanes if the latest end comes first, and an outer slice comes
        // before those inside it.
        let mut slices = std::mem::take(&mut part.slices);
        slices.reverse();
        slices.sort_by_key(|slice| (Reverse(lanes::end_ns(slice)), slice.start_ns));
        for slice in slices {
            self.tracks[slice.track as usize].add(slice, &mut self.packets);
        }
    }

    /// Finishes the file of a timeline whose last part was `last`, and returns its last piece. The
    /// name of the process in the file says how far back the timeline reaches, which is known only
    /// now.
    fn end_timeline(mut self, last: &Trace) -> Vec<u8> {
        let reach = if last.lost_until_ns.is_some() { "the last" } else { "all" };
        let mut name = format!("{}: {reach} {}", last.process, nanos(last.covered_ns));
        let arrows_left_out = last.arrows_left_out + self.packets.arrows.left_out;
        for (left_out, kind) in
            [(last.calls_left_out, "calls in flight"), (arrows_left_out, "arrows")]
        {
            if left_out > 0 {
                name += &format!(", without {} of the {kind}", count(left_out));
            }
        }
        if let Some(ns) = last.lost_until_ns {
            self.packets.add_marker(ns, "entries before this have made way for later ones");
        }
        self.end(name)
    }

    /// Gives the process its name, and returns the file's last piece.
    fn end(mut self, name: String) -> Vec<u8> {
        for track in self.tracks {
            track.end(&mut self.packets);
        }
        self.packets.describe_process(Some(name));
        self.packets.take()
    }
}
