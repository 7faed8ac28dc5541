//! Spreads the slices of one track over *lanes*, which are the rows that Perfetto draws.
//!
//! In the file, a slice is two events: a start and an end. Perfetto sorts the events by time, and
//! keeps the file's order among events that have the same time. It then matches each end with the
//! innermost open slice of its lane. So the slices on a lane must nest, or they silently get wrong
//! lengths. Entries that exit out of order do not nest, and nor do whole calls, so a track gets as
//! many lanes as it needs.
//!
//! The file is written backwards in time: slices should arrive with the latest end first. Any other
//! order is correct too, but takes more lanes.
//!
//! A slice's end is written at once, but its start is held back. Say that slice A ends at 10 ms,
//! just as slice B starts. B arrives first. If B's start were written then, it would come before
//! A's end in the file, and Perfetto would take that end to be B's. So a start waits until no more
//! slices can arrive that end at the same time.

use std::collections::BTreeMap;

use super::packets::Packets;
use crate::render::human::nanos;
use crate::snapshot::{TraceSlice, Track, TrackKind};

/// The most lanes in which a slice that may nest looks for room. When one more is needed, an older
/// lane is closed to new slices. No slice is lost.
const MAX_NESTED_LANES: usize = 256;
/// The same limit for the lanes of whole calls, which lie side by side and never nest.
const MAX_SIDE_BY_SIDE_LANES: usize = 16_384;
/// A whole call's start is held back only while its track has fewer lanes than this, since a slice
/// that waits takes memory.
const MAX_WAITING_CALLS: usize = 256;

/// When a slice ends. A slice that is still open counts as ending after all others.
pub(super) fn end_ns(slice: &TraceSlice) -> u64 {
    slice.ns.map_or(u64::MAX, |ns| slice.start_ns.saturating_add(ns))
}

/// The lanes of one track.
pub(super) struct TrackLanes {
    name: String,
    kind: TrackKind,
    /// The id of the track's first lane, once it has one.
    first_lane: Option<u64>,
    /// The lanes of a track of any kind but [`TrackKind::Calls`].
    nested: Vec<NestedLane>,
    /// The lanes of a track of whole calls. The key is the time up to which the lane is free, and
    /// then the lane's id. The value is the lane's earliest slice, if that slice's start has yet to
    /// be written.
    side_by_side: BTreeMap<(u64, u64), Option<Box<TraceSlice>>>,
}

/// A lane on which slices may lie inside each other.
struct NestedLane {
    id: u64,
    /// How far back in time the lane has been written. It takes no slice that ends later than this.
    reached_ns: u64,
    /// The slices that span `reached_ns` and whose starts have yet to be written, the outermost
    /// first.
    around: Vec<TraceSlice>,
    /// The slices that start exactly at `reached_ns`, the outermost first. Their starts are still
    /// held back, since another slice may end at that time.
    starting: Vec<TraceSlice>,
}

impl TrackLanes {
    pub(super) fn new(Track { mut name, kind, moved_ns }: Track) -> Self {
        if moved_ns > 0 {
            name += &format!(", moved {} later", nanos(moved_ns));
        }
        Self { name, kind, first_lane: None, nested: Vec::new(), side_by_side: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, mut slice: TraceSlice, out: &mut Packets) {
        out.arrows.lead_to(&mut slice);
        if self.kind == TrackKind::Calls {
            self.add_side_by_side(slice, out);
        } else if end_ns(&slice) == slice.start_ns {
            // A slice of no length fits on any lane, as long as its start and end are written
            // together.
            let lane = match self.first_lane {
                Some(lane) => lane,
                None => self.add_nested_lane(out).id,
            };
            write_whole(lane, slice, out);
        } else {
            match self.nested.iter_mut().position(|lane| lane.rewind_to_fit(&slice, out)) {
                Some(at) => self.nested[at].add(slice, out),
                None => self.add_nested_lane(out).add(slice, out),
            }
        }
    }

    /// Writes the starts that are still held back.
    pub(super) fn end(self, out: &mut Packets) {
        for lane in self.nested {
            lane.end(out);
        }
        for ((_, lane), waiting) in self.side_by_side {
            if let Some(slice) = waiting {
                out.start_slice(lane, *slice);
            }
        }
    }

    /// Puts a whole call on a lane that has no other slice for as long as the call lasts. It is not
    /// nested in another call, since a call that lies within another's time need have nothing to do
    /// with it.
    fn add_side_by_side(&mut self, slice: TraceSlice, out: &mut Packets) {
        let (start_ns, end_ns) = (slice.start_ns, end_ns(&slice));
        let closest = self.side_by_side.range((end_ns, 0)..).next().map(|(&key, _)| key);
        let (lane, held_back) = match closest.and_then(|key| self.side_by_side.remove_entry(&key)) {
            Some(((_, lane), held_back)) => (lane, held_back),
            None => (self.add_lane(out), None),
        };
        if start_ns < end_ns && self.side_by_side.len() < MAX_WAITING_CALLS {
            if slice.ns.is_some() {
                out.end_slice(lane, end_ns);
            }
            self.side_by_side.insert((start_ns, lane), Some(slice.into()));
        } else {
            write_whole(lane, slice, out);
            // The slice's start is in the file already, so no other slice on this lane may end at
            // that time.
            self.side_by_side.insert((start_ns.saturating_sub(1), lane), None);
        }
        if let Some(held_back) = held_back {
            out.start_slice(lane, *held_back);
        }
        if self.side_by_side.len() > MAX_SIDE_BY_SIDE_LANES
            && let Some(((_, lane), Some(slice))) = self.side_by_side.pop_first()
        {
            out.start_slice(lane, *slice);
        }
    }

    fn add_nested_lane(&mut self, out: &mut Packets) -> &mut NestedLane {
        if self.nested.len() == MAX_NESTED_LANES {
            // The second lane is closed. The first stays open, since it is the one that a reader
            // looks at.
            self.nested.remove(1).end(out);
        }
        let (id, at) = (self.add_lane(out), self.nested.len());
        let (around, starting) = Default::default();
        self.nested.push(NestedLane { id, reached_ns: u64::MAX, around, starting });
        &mut self.nested[at]
    }

    /// Describes a new lane to Perfetto, and returns its id. Perfetto groups the lanes that have
    /// the same name. A thread's later lanes are put under its first.
    fn add_lane(&mut self, out: &mut Packets) -> u64 {
        let id = match (self.kind, self.first_lane) {
            (TrackKind::Thread(tid), None) => out.add_thread_lane(&self.name, tid),
            (TrackKind::Thread(_), first_lane) => out.add_lane(&self.name, first_lane),
            _ => out.add_lane(&self.name, None),
        };
        self.first_lane.get_or_insert(id);
        id
    }
}

/// Writes a slice's start and end together.
fn write_whole(lane: u64, slice: TraceSlice, out: &mut Packets) {
    let end_ns = slice.ns.map(|_| end_ns(&slice));
    out.start_slice(lane, slice);
    if let Some(end_ns) = end_ns {
        out.end_slice(lane, end_ns);
    }
}

impl NestedLane {
    /// Writes the lane back to the time at which `slice` ends, and returns whether the slice nests
    /// in what is open on the lane then.
    fn rewind_to_fit(&mut self, slice: &TraceSlice, out: &mut Packets) -> bool {
        let end_ns = end_ns(slice);
        if end_ns < self.reached_ns {
            let later = self.around.partition_point(|outer| outer.start_ns <= end_ns);
            for started in self.starting.drain(..).chain(self.around.drain(later..)) {
                out.start_slice(self.id, started);
            }
            let at_the_end = self.around.partition_point(|outer| outer.start_ns < end_ns);
            self.starting.extend(self.around.drain(at_the_end..));
            self.reached_ns = end_ns;
        }
        end_ns == self.reached_ns
            && self.around.last().is_none_or(|outer| outer.start_ns <= slice.start_ns)
    }

    fn add(&mut self, slice: TraceSlice, out: &mut Packets) {
        self.reached_ns = end_ns(&slice);
        if slice.ns.is_some() {
            out.end_slice(self.id, self.reached_ns);
        }
        self.around.push(slice);
    }

    fn end(self, out: &mut Packets) {
        for slice in self.around.into_iter().chain(self.starting) {
            out.start_slice(self.id, slice);
        }
    }
}
