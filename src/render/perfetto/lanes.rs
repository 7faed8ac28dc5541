//! Spreads the slices of one of our tracks over *lanes*, which are Perfetto's tracks.
//!
//! Perfetto has an event for each start and each end. It sorts them by time, keeps the file's order
//! among those of one time, and gives each end to the innermost slice of its lane. So slices on a lane
//! must nest, or they silently get wrong lengths. Entries that exit out of order do not nest, and nor
//! do whole calls, so a track has as many lanes as that takes.
//!
//! Slices should come with the latest end first. Any other order only takes more lanes. A slice's end
//! is written at once. Its start waits until no more ends can come at that time, since Perfetto would
//! give such an end to the slice that has just started.

use std::collections::BTreeMap;

use super::packets::Packets;
use crate::render::human::nanos;
use crate::snapshot::{TraceSlice, Track, TrackKind};

/// The most lanes that a slice looks for room in, where slices nest and where they lie side by side.
/// A lane past that number is left as it is, and no slice is lost.
const MAX_NESTED_LANES: usize = 256;
const MAX_FLAT_LANES: usize = 16_384;
/// Only in this many of the lanes side by side does a start wait, since a waiting slice takes memory.
const MAX_WAITING_CALLS: usize = 256;

/// A slice that has no end counts as ending last of all.
pub(super) fn end_ns(slice: &TraceSlice) -> u64 {
    slice.ns.map_or(u64::MAX, |ns| slice.start_ns.saturating_add(ns))
}

pub(super) struct Lanes {
    name: String,
    kind: TrackKind,
    first_id: Option<u64>,
    nested: Vec<NestedLane>,
    /// The lanes of whole calls, by the time up to which each is free and by its id. Each has its
    /// earliest slice, if that one's start is still waiting.
    flat: BTreeMap<(u64, u64), Option<Box<TraceSlice>>>,
}

struct NestedLane {
    id: u64,
    /// The lane has been drawn back to this time, and takes no slice that ends later.
    reached_ns: u64,
    /// The slices that start before `reached_ns`, the outermost first.
    around: Vec<TraceSlice>,
    /// The slices that start just at `reached_ns`, the outermost first.
    starting: Vec<TraceSlice>,
}

impl Lanes {
    pub(super) fn new(Track { mut name, kind, moved_ns }: Track) -> Self {
        if moved_ns > 0 {
            name += &format!(", moved {} later", nanos(moved_ns));
        }
        Self { name, kind, first_id: None, nested: Vec::new(), flat: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, mut slice: TraceSlice, out: &mut Packets) {
        out.arrows.lead_to(&mut slice);
        if self.kind == TrackKind::Calls {
            self.add_side_by_side(slice, out);
        } else if end_ns(&slice) == slice.start_ns {
            // It fits anywhere, as long as nothing comes between its two events.
            let lane = self.first_id.unwrap_or_else(|| self.add_nested_lane(out).id);
            write_whole(lane, slice, out);
        } else {
            match self.nested.iter_mut().position(|lane| lane.has_room(&slice, out)) {
                Some(at) => self.nested[at].add(slice, out),
                None => self.add_nested_lane(out).add(slice, out),
            }
        }
    }

    /// Writes the starts that are still waiting.
    pub(super) fn end(self, out: &mut Packets) {
        for lane in self.nested {
            lane.end(out);
        }
        for ((_, lane), waiting) in self.flat {
            if let Some(slice) = waiting {
                out.start_slice(lane, *slice);
            }
        }
    }

    /// Gives the slice a lane to itself for as long as it lasts.
    fn add_side_by_side(&mut self, slice: TraceSlice, out: &mut Packets) {
        let (start_ns, end_ns) = (slice.start_ns, end_ns(&slice));
        let closest = self.flat.range((end_ns, 0)..).next().map(|(&key, _)| key);
        let (lane, next) = match closest.and_then(|key| self.flat.remove_entry(&key)) {
            Some(((_, lane), next)) => (lane, next),
            None => (self.add_lane(out), None),
        };
        if start_ns < end_ns && self.flat.len() < MAX_WAITING_CALLS {
            if slice.ns.is_some() {
                out.end_slice(lane, end_ns);
            }
            self.flat.insert((start_ns, lane), Some(slice.into()));
        } else {
            write_whole(lane, slice, out);
            // Its start has been written, so no other slice may end at that very time.
            self.flat.insert((start_ns.saturating_sub(1), lane), None);
        }
        if let Some(next) = next {
            out.start_slice(lane, *next);
        }
        if self.flat.len() > MAX_FLAT_LANES
            && let Some(((_, lane), Some(slice))) = self.flat.pop_first()
        {
            out.start_slice(lane, *slice);
        }
    }

    fn add_nested_lane(&mut self, out: &mut Packets) -> &mut NestedLane {
        if self.nested.len() == MAX_NESTED_LANES {
            // The first lane stays, since it is the one that a reader looks at.
            self.nested.remove(1).end(out);
        }
        let (id, at) = (self.add_lane(out), self.nested.len());
        let (around, starting) = Default::default();
        self.nested.push(NestedLane { id, reached_ns: u64::MAX, around, starting });
        &mut self.nested[at]
    }

    /// Perfetto shows the lanes of one name as a group. A thread's later ones go under its first.
    fn add_lane(&mut self, out: &mut Packets) -> u64 {
        let id = match (self.kind, self.first_id) {
            (TrackKind::Thread(tid), None) => out.add_thread(&self.name, tid),
            (TrackKind::Thread(_), first_id) => out.add_lane(&self.name, first_id),
            _ => out.add_lane(&self.name, None),
        };
        self.first_id.get_or_insert(id);
        id
    }
}

fn write_whole(lane: u64, slice: TraceSlice, out: &mut Packets) {
    let end_ns = slice.ns.map(|_| end_ns(&slice));
    out.start_slice(lane, slice);
    if let Some(end_ns) = end_ns {
        out.end_slice(lane, end_ns);
    }
}

impl NestedLane {
    /// Draws the lane back to the slice's end, and says whether the slice nests there.
    fn has_room(&mut self, slice: &TraceSlice, out: &mut Packets) -> bool {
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
