//! Writes each entry, call and link to the flight recorder's ring.

use arrayvec::ArrayVec;

use super::Thread;
use super::calls::EndedCall;
use crate::layer::slots::{IGNORED, SpanSlot};
use crate::record::SeriesId;
use crate::record::timeline::{Ancestor, Details, Entry, Kind, MAX_ANCESTORS, SpanKey, Tail};

/// The ancestors that are written with a record, the parent first, each encoded as one word.
type Ancestors = ArrayVec<u64, MAX_ANCESTORS>;

impl<'a> Thread<'a> {
    #[inline(always)]
    pub(super) fn has_timeline(&self) -> bool {
        cfg!(feature = "timeline") && self.writer.is_some()
    }

    /// Writes the record of the entry at `level`. Call it before the span's slot is told of the
    /// exit.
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
            // An entry directly inside another of the same span, as under `in_current_span`, adds
            // no time, since the outer entry includes it.
            slot.call.add_busy(if below == id { 0 } else { ns }, &self.control);
        }
        if frame.key != 0 || !is_in_parent || !slot.state().is_empty() {
            self.write_in_full(slot, entry, frame.key, is_in_parent);
        } else if let Some(writer) = &mut self.writer {
            writer.write(&entry);
        }
    }

    /// Writes the record of an entry that may have ancestors or details, or be timed on the GPU.
    /// `is_in_parent` says that the span has no parent or was entered directly inside it, so that a
    /// reader needs no list of its ancestors.
    #[inline(never)]
    fn write_in_full(&mut self, slot: &SpanSlot, mut entry: Entry, key: u64, is_in_parent: bool) {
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

    /// Writes the record of a wait that was never entered, or of a call that had several entries.
    #[inline(never)]
    pub(super) fn write_call(
        &mut self,
        id: u64,
        slot: &'a SpanSlot,
        series: SeriesId,
        ended: &EndedCall,
    ) {
        let (call, mut details) = (ended.as_record(id, series), Details::new());
        if call.kind == Kind::Wait {
            // A stall may have held this wait up. The stall's report then names the request that
            // was waiting, for which it needs the ancestors' series and details.
            let ancestors = self.lineage(slot.parent_id());
            self.layer_state.slots.copy_inherited_details(slot, &mut details);
            self.write_with(&call, &ancestors, &details, call.end_ns);
        } else {
            slot.copy_details(&mut details);
            self.write_with(&call, &self.ancestor_keys(slot), &details, self.recorder.clock.now());
        }
    }

    /// Records that the span `id` follows from the span `follows`. If `follows` has closed, the
    /// link is only counted.
    pub(in crate::layer) fn link(&mut self, id: u64, follows: u64) {
        let slots = &self.layer_state.slots;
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

    /// A span's ancestors, without their series.
    fn ancestor_keys(&self, slot: &SpanSlot) -> Ancestors {
        let ids = self.layer_state.slots.ancestor_ids(slot).take(MAX_ANCESTORS);
        ids.map(|id| SpanKey::of(id).0.into()).collect()
    }

    /// A span and its ancestors, each with its series.
    fn lineage(&mut self, mut id: u64) -> Ancestors {
        let (slots, mut words) = (&self.layer_state.slots, Ancestors::new());
        while let Some(slot) = slots.get(id).filter(|_| id != 0 && !words.is_full()) {
            let (span, series) = (SpanKey::of(id), self.cells_of(slot).place.series);
            words.push(Ancestor { span, series, has_details: slot.has_details() }.word());
            id = slot.parent_id();
        }
        words
    }
}
