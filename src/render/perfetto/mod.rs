//! A timeline as a file for Perfetto.
//!
//! Slices on one of its tracks must nest, or they silently get wrong lengths. Entries that exit out
//! of order do not, and nor do whole calls. So each track of ours has as many *lanes* as that takes.

mod proto;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use prost::Message;

use self::proto::{Annotation, Content, Event, Packet};
use super::human::{count, nanos};
use crate::snapshot::{Process, SlowCall, SlowSlice, Trace, TraceSlice, Track, TrackKind};

/// Slices look for room in this many of a track's latest lanes, so that the search stays short.
const LANES_TO_TRY: usize = 256;

impl SlowCall {
    /// The call's longest entries as a file of its own, for [Perfetto](https://ui.perfetto.dev).
    pub fn to_pftrace(&self) -> Vec<u8> {
        let track = |name: &String| Track { name: name.clone(), kind: TrackKind::Other };
        let mut trace = Trace {
            process: Process { rank: self.rank, pid: self.pid, id: self.process.clone() },
            tracks: self.tracks.iter().map(track).collect(),
            series: self.parts.iter().map(|part| part.id.clone()).collect(),
            ..Trace::default()
        };
        let mut add = |SlowSlice(part, track, offset_ns, ns): SlowSlice, details| {
            let start_ns = self.start_unix_ns.saturating_add(offset_ns);
            let (track, series) = (track as u32, part as u32);
            trace.slices.push(TraceSlice {
                track,
                series,
                start_ns,
                ns: Some(ns),
                from: None,
                details,
            });
        };
        self.slices.iter().rev().for_each(|&slice| add(slice, Box::default()));
        // An async call is no entry, so the call itself has a track too.
        let whole = SlowSlice(self.parts.len(), self.tracks.len(), 0, self.duration_ns);
        add(whole, self.details.clone().into_iter().collect());
        trace.series.push(self.id.clone());
        trace.tracks.push(track(&"slow call".to_owned()));
        file(&trace, &format!("slow call {}", self.number))
    }
}

/// The flight recorder's contents. The process's name says how far back they reach.
pub(crate) fn timeline(trace: &Trace) -> Vec<u8> {
    let reach = if trace.lost_until_ns.is_some() { "the last" } else { "all" };
    let mut subject = format!("{reach} {}", nanos(trace.covered_ns));
    if trace.calls_left_out > 0 {
        subject += &format!(", without {} of the calls in flight", count(trace.calls_left_out));
    }
    file(trace, &subject)
}

struct Writer<'a> {
    trace: &'a Trace,
    out: Vec<u8>,
    /// The id of the process's track. It is random, and all other ids count up from it, so that the
    /// files of several ranks have none in common.
    first_id: u64,
    last_id: u64,
    pid: i32,
    /// The positions of the slices on the GPU that each entry launched.
    launched: HashMap<u32, Vec<usize>>,
}

/// A track of Perfetto's, with the ends of the slices that have begun on it, the innermost last.
struct Lane {
    id: u64,
    ends: Vec<Option<u64>>,
}

fn file(trace: &Trace, subject: &str) -> Vec<u8> {
    let first_id =
        foldhash::quality::FixedState::default().hash_one((&trace.process.id, subject)) >> 1;
    let pid = trace.process.pid.unwrap_or(1) as i32;
    let mut launched: HashMap<u32, Vec<usize>> = HashMap::default();
    for (at, from) in
        trace.slices.iter().enumerate().filter_map(|(at, slice)| Some((at, slice.from?)))
    {
        launched.entry(from).or_default().push(at);
    }
    let mut writer = Writer { trace, out: Vec::new(), first_id, last_id: first_id, pid, launched };
    writer.begin(format!("{}: {subject}", trace.process));

    let mut order: Vec<usize> = (0..trace.slices.len()).collect();
    order.sort_unstable_by_key(|&at| {
        let slice = &trace.slices[at];
        (slice.track, slice.start_ns, Reverse((slice.ns.unwrap_or(u64::MAX), at)))
    });
    for on_track in order.chunk_by(|&a, &b| trace.slices[a].track == trace.slices[b].track) {
        let track = &trace.tracks[trace.slices[on_track[0]].track as usize];
        if track.kind == TrackKind::Calls {
            writer.write_side_by_side(track, on_track);
        } else {
            writer.write_track(track, on_track);
        }
    }
    writer.out
}

impl Writer<'_> {
    fn begin(&mut self, name: String) {
        let names = (1..).zip(&self.trace.series);
        let names = names.map(|(id, series)| proto::Name { id, name: series.name.clone() });
        self.write(None, Content::Names(proto::Names { of_events: names.collect() }));
        let process = Some(proto::Process { pid: self.pid, name });
        self.write(
            None,
            Content::Track(proto::Track { id: self.first_id, process, ..Default::default() }),
        );
        if let Some(ns) = self.trace.lost_until_ns {
            let name = "entries before this have made way for later ones".to_owned();
            let event =
                Event { kind: proto::INSTANT, track: self.first_id, name, ..Event::default() };
            self.write(Some(ns), Content::Event(event));
        }
    }

    /// The slices come by their starts, the outer ones first.
    fn write_track(&mut self, track: &Track, slices: &[usize]) {
        let mut lanes: Vec<Lane> = Vec::new();
        for &position in slices {
            let slice = &self.trace.slices[position];
            let end_ns = slice.ns.map(|ns| slice.start_ns.saturating_add(ns));
            let mut latest = lanes.len().saturating_sub(LANES_TO_TRY)..lanes.len();
            let fits = |&at: &usize| {
                self.end_slices(&mut lanes[at], slice.start_ns);
                let outer_ns = lanes[at].ends.last().copied().flatten();
                outer_ns.is_none_or(|outer_ns| end_ns.is_some_and(|end_ns| end_ns <= outer_ns))
            };
            let found = latest.find(fits);
            let at = found.unwrap_or_else(|| {
                lanes.push(self.add_lane(track, lanes.first().map(|lane| lane.id)));
                lanes.len() - 1
            });
            self.begin_slice(lanes[at].id, position);
            lanes[at].ends.push(end_ns);
        }
        lanes.iter_mut().for_each(|lane| self.end_slices(lane, u64::MAX));
    }

    /// Gives each slice a lane to itself for as long as it lasts. The slices come by their starts.
    fn write_side_by_side(&mut self, track: &Track, slices: &[usize]) {
        let mut lanes: Vec<Lane> = Vec::new();
        // The end of each lane's latest slice, with the lane's position.
        let mut free_at: BinaryHeap<Reverse<(u64, usize)>> = BinaryHeap::new();
        for &position in slices {
            let slice = &self.trace.slices[position];
            let at = match free_at.peek() {
                Some(&Reverse((end_ns, at))) if end_ns <= slice.start_ns => {
                    free_at.pop();
                    self.end_slices(&mut lanes[at], end_ns);
                    at
                }
                _ => {
                    lanes.push(self.add_lane(track, None));
                    lanes.len() - 1
                }
            };
            self.begin_slice(lanes[at].id, position);
            let end_ns = slice.ns.map(|ns| slice.start_ns.saturating_add(ns));
            lanes[at].ends.push(end_ns);
            free_at.extend(end_ns.map(|end_ns| Reverse((end_ns, at))));
        }
        lanes.iter_mut().for_each(|lane| self.end_slices(lane, u64::MAX));
    }

    /// Perfetto shows the lanes of one name as a group. A thread's later ones go under its first.
    fn add_lane(&mut self, track: &Track, first: Option<u64>) -> Lane {
        self.last_id += 1;
        let (id, name) = (self.last_id, track.name.clone());
        let lane = match (track.kind, first) {
            (TrackKind::Thread(tid), None) => {
                let thread = Some(proto::Thread { pid: self.pid, tid: tid as i32, name });
                proto::Track { id, thread, ..Default::default() }
            }
            (TrackKind::Thread(_), Some(parent)) => {
                proto::Track { id, name, parent, ..Default::default() }
            }
            _ => proto::Track { id, name, parent: self.first_id, ..Default::default() },
        };
        self.write(None, Content::Track(lane));
        Lane { id, ends: Vec::new() }
    }

    fn begin_slice(&mut self, lane: u64, at: usize) {
        let slice = &self.trace.slices[at];
        let labels = self.trace.series[slice.series as usize].labels.iter();
        let fields = labels.chain(slice.details.iter().map(|(name, value)| (name, value)));
        let annotation = |(name, value): (&String, &String)| Annotation {
            name: name.clone(),
            value: value.clone(),
        };
        // A flow has the id of the slice that it leads to.
        let flow = |to: usize| self.first_id + to as u64;
        let launched = self.launched.get(&(at as u32)).into_iter().flatten();
        let event = Event {
            kind: proto::BEGIN,
            track: lane,
            name_id: u64::from(slice.series) + 1,
            annotations: fields.map(annotation).collect(),
            flows: launched.copied().map(flow).collect(),
            ended_flow: slice.from.map(|_| flow(at)),
            ..Event::default()
        };
        self.write(Some(slice.start_ns), Content::Event(event));
    }

    /// Ends the lane's slices that are over by `now_ns`.
    fn end_slices(&mut self, lane: &mut Lane, now_ns: u64) {
        while let Some(end_ns) = lane.ends.pop_if(|end| end.is_some_and(|end| end <= now_ns)) {
            self.write(
                end_ns,
                Content::Event(Event { kind: proto::END, track: lane.id, ..Event::default() }),
            );
        }
    }

    fn write(&mut self, timestamp: Option<u64>, content: Content) {
        let sequence_flags = match &content {
            Content::Names(_) => proto::FORGETS_EARLIER_NAMES,
            Content::Event(event) if event.name_id != 0 => proto::USES_NAMES,
            _ => 0,
        };
        // A short number keeps the file small, and each file of a joined one forgets the last one's names.
        let sequence = 2 + (self.first_id % 16_000) as u32;
        let packet = Packet { timestamp, sequence, content: Some(content), sequence_flags };
        // A `Vec` always has room.
        let _ = proto::File { packet }.encode(&mut self.out);
    }
}
