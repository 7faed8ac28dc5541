//! Writes each entry, call and link to the flight recorder's ring.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayvec::ArrayVec;

use super::Thread;
use super::calls::EndedCall;
use crate::layer::slots::{IGNORED, Slot};
use crate::record::SeriesId;
use crate::record::timeline::{Ancestor, Details, Entry, Kind, MAX_ANCESTORS, SpanKey, Tail};

/// The words of a tail's ancestors.
type Ancestors = ArrayVec<u64, MAX_ANCESTORS>;

/// How long a span has been entered in all. It is written from a span's second entry on, so that a
/// plain call never touches it.
#[derive(Default)]
pub(in crate::layer) struct Busy {
    /// Tells its span from the earlier ones in its place.
    stamp: AtomicU64,
    ns: AtomicU64,
}

impl Busy {
    fn stamp(id: u64, start: u64, clears: u64) -> u64 {
        id ^ start ^ clears.rotate_left(32)
    }
}

impl<'a> Thread<'a> {
    #[inline(always)]
    pub(super) fn has_timeline(&self) -> bool {
        cfg!(feature = "timeline") && self.writer.is_some()
    }

    /// Writes the entry at `level`, before its slot has been told of the exit.
    #[inline(always)]
    pub(super) fn write_entry(&mut self, level: usize, now: u64, ns: u64, self_ns: u64) {
        let frame = &self.frames[level];
        let (id, slot) = (frame.id, frame.slot);
        let (series, span) = (frame.cells.place.series, SpanKey::of(id));
        let mut entry = Entry { kind: Kind::Entry, series, span, end_ns: now, ns, self_ns };
        let below = self.frames[..level].last().map_or(0, |below| below.id);
        let is_in_parent = slot.parent_id() == 0 || slot.parent_id() == below;
        if slot.call.is_entered_again() {
            entry.kind = Kind::Again;
            self.add_busy(level, ns);
        }
        if frame.key != 0 || !is_in_parent || !slot.state().is_empty() {
            self.write_in_full(slot, entry, frame.key, is_in_parent);
        } else if let Some(writer) = &mut self.writer {
            writer.write(&entry);
        }
    }

    #[inline(never)]
    fn add_busy(&self, level: usize, ns: u64) {
        let (frame, control) = (&self.frames[level], &self.control);
        let (Some(table), Some(first_enter)) = (&self.tracker.busy, frame.slot.call.first_enter())
        else {
            return;
        };
        // An entry right inside another of its span, as under `in_current_span`, adds no time.
        let is_nested = self.frames[..level].last().is_some_and(|below| below.id == frame.id);
        let (busy, start) = (table.at(frame.id), first_enter.max(control.cleared_at));
        let earlier_ns = self.busy_ns(frame.id, frame.slot, start);
        busy.ns.store(earlier_ns.saturating_add(if is_nested { 0 } else { ns }), Relaxed);
        busy.stamp.store(Busy::stamp(frame.id, start, control.clears), Relaxed);
    }

    /// The time of the finished entries of a call that began at `start`.
    pub(super) fn busy_ns(&self, id: u64, slot: &Slot, start: u64) -> u64 {
        let clears = self.control.clears;
        match self.tracker.busy.as_ref().and_then(|table| table.get(id)) {
            Some(busy) if busy.stamp.load(Relaxed) == Busy::stamp(id, start, clears) => {
                busy.ns.load(Relaxed)
            }
            // At most its first entry has finished.
            _ => slot.call.last_exit(clears).map_or(0, |exit| exit.saturating_sub(start)),
        }
    }

    /// `is_in_parent` says that its place on the stack is enough to tell whose child it is.
    #[inline(never)]
    fn write_in_full(&mut self, slot: &Slot, mut entry: Entry, key: u64, is_in_parent: bool) {
        if key != 0 && self.timer.is_timing(key) {
            entry.kind = Kind::Timed;
        }
        let ancestors = if is_in_parent { Ancestors::new() } else { self.ancestor_keys(slot) };
        let mut details = Details::new();
        slot.copy_details(&mut details);
        match &mut self.writer {
            Some(writer) if ancestors.is_empty() && details.is_empty() => writer.write(&entry),
            _ => self.write_with(&entry, &ancestors, &details, entry.end_ns),
        }
    }

    /// Writes a wait, or a call that was not just one entry.
    #[inline(never)]
    pub(super) fn write_call(
        &mut self,
        id: u64,
        slot: &'a Slot,
        series: SeriesId,
        ended: &EndedCall,
    ) {
        let (call, mut details) = (ended.as_record(id, series), Details::new());
        if call.kind == Kind::Wait {
            // A stall may have held it up, and will then want to name the request that it was for.
            let ancestors = self.lineage(slot.parent_id());
            self.tracker.slots.copy_inherited_details(slot, &mut details);
            self.write_with(&call, &ancestors, &details, call.end_ns);
        } else {
            slot.copy_details(&mut details);
            self.write_with(&call, &self.ancestor_keys(slot), &details, self.recorder.clock.now());
        }
    }

    /// Notes that one span follows from another. If the other has closed, the link is only counted.
    pub(in crate::layer) fn link(&mut self, id: u64, follows: u64) {
        let slots = &self.tracker.slots;
        let known = |id: u64| slots.get(id).filter(|slot| slot.variant() != IGNORED);
        let Some(slot) = known(id).filter(|_| self.control.enabled) else { return };
        let end_ns = self.recorder.clock.now();
        let number = slot.extras_or_init().links.add(end_ns);
        if let Some(other) = known(follows) {
            let (series, span) = (self.cells_of(other).place.series, SpanKey::of(id));
            let link = Entry { kind: Kind::Link, series, span, end_ns, ns: 0, self_ns: number };
            let (ancestors, mut details) = (self.lineage(follows), Details::new());
            slots.copy_inherited_details(other, &mut details);
            self.write_with(&link, &ancestors, &details, end_ns);
        }
    }

    fn write_with(&mut self, entry: &Entry, ancestors: &[u64], details: &[u64], now_ns: u64) {
        if let Some(writer) = &mut self.writer {
            writer.write_with(entry, Tail { ancestors, details }, now_ns);
        }
    }

    fn ancestor_keys(&self, slot: &Slot) -> Ancestors {
        let ids = self.tracker.slots.ancestor_ids(slot).take(MAX_ANCESTORS);
        ids.map(|id| SpanKey::of(id).0.into()).collect()
    }

    /// A span and its ancestors, each with its series.
    fn lineage(&mut self, mut id: u64) -> Ancestors {
        let (slots, mut words) = (&self.tracker.slots, Ancestors::new());
        while let Some(slot) = slots.get(id).filter(|_| id != 0 && !words.is_full()) {
            let (span, series) = (SpanKey::of(id), self.cells_of(slot).place.series);
            words.push(Ancestor { span, series, has_details: slot.has_details() }.word());
            id = slot.parent_id();
        }
        words
    }
}
