//! Gives the flight recorder each entry that ends, and all that a slow call needs besides.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Thread;
use super::calls::EndedCall;
use crate::layer::slots::{IGNORED, Slot};
use crate::record::SeriesId;
use crate::record::timeline::{Ancestors, SHORTEST_SLOW_NS, SpanKey};
use crate::record::timeline::{Candidate, Details, Entry, Facts, Kind, MAX_ANCESTORS, Measure};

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

/// A whole call of a span, with all of its time as its own.
fn call(id: u64, series: SeriesId, end_ns: u64, ns: u64) -> Entry {
    Entry { kind: Kind::Entry, series, span: SpanKey::of(id), end_ns, ns, self_ns: ns }
}

impl Thread<'_> {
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
        let entry = Entry { kind: Kind::Entry, series, span, end_ns: now, ns, self_ns };
        let below = self.frames[..level].last().map_or(0, |below| below.id);
        let is_in_parent = slot.parent_id() == 0 || slot.parent_id() == below;
        if slot.call.is_entered_again() {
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
    fn busy_ns(&self, id: u64, slot: &Slot, start: u64) -> u64 {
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
        slot.extras().into_iter().for_each(|extras| extras.links.note_exit());
        match &mut self.writer {
            Some(writer) if ancestors.is_empty() && details.is_empty() => writer.write(&entry),
            Some(writer) => writer.write_with(&entry, &ancestors, &details),
            None => {}
        }
    }

    /// Keeps the entry at `level`, which is long and has just been written, if it is slow.
    #[cold]
    pub(super) fn consider_entry(&mut self, level: usize, now: u64, ns: u64) {
        let frame = self.frames[level];
        let call = call(frame.id, frame.cells.place.series, now, ns);
        let Some(slow) = self.judge(call, Measure::Entry) else { return };
        let is_first = frame.slot.call.first_enter() == Some(frame.start);
        let around = self.frames[..level].iter().rev().map(|frame| frame.slot);
        self.keep(slow, frame.slot, around, (ns, is_first));
    }

    /// Writes a call that was not just one entry, and keeps it if it is slow. It comes before the
    /// call's lifetime is recorded.
    #[inline(never)]
    pub(super) fn write_call(&mut self, id: u64, slot: &Slot, series: SeriesId, ended: &EndedCall) {
        let ns = ended.end.saturating_sub(ended.start);
        let entry = Entry { kind: ended.kind, ..call(id, series, ended.end, ns) };
        if ended.kind == Kind::Wait {
            self.write_in_full(slot, entry, 0, false);
        } else if let Some(writer) = &mut self.writer {
            let mut details = Details::new();
            slot.copy_details(&mut details);
            writer.write_call(&entry, &details, self.recorder.clock.now());
        }
        if let Some(slow) = self.judge(entry, Measure::Lifetime) {
            let busy_ns =
                if ended.kind == Kind::Wait { ns } else { self.busy_ns(id, slot, ended.start) };
            self.keep(slow, slot, self.ancestors(slot), (busy_ns.min(ns), true));
        }
    }

    /// Notes that one span follows from another.
    pub(in crate::layer) fn link(&mut self, id: u64, follows: u64) {
        let known = |id: u64| self.tracker.slots.get(id).filter(|slot| slot.variant() != IGNORED);
        let (Some(slot), other) = (known(id).filter(|_| self.control.enabled), known(follows))
        else {
            return;
        };
        let mut details = Details::new();
        other.into_iter().for_each(|other| other.copy_details(&mut details));
        let link = other.map(|other| (self.cells_of(other).place.series, &details[..]));
        slot.extras_or_init().links.add(link);
    }

    fn judge(&self, entry: Entry, measure: Measure) -> Option<Candidate> {
        let timeline = self.recorder.timeline().filter(|_| entry.ns >= SHORTEST_SLOW_NS)?;
        timeline.judge(self.recorder, entry, measure, self.control.clears)
    }

    fn ancestors<'s>(&'s self, slot: &Slot) -> impl Iterator<Item = &'s Slot> + use<'s> {
        self.tracker.slots.ancestors(slot).take(MAX_ANCESTORS)
    }

    fn ancestor_keys(&self, slot: &Slot) -> Ancestors {
        let children = [slot].into_iter().chain(self.ancestors(slot)).take(MAX_ANCESTORS);
        children.map(Slot::parent_id).filter(|&parent| parent != 0).map(SpanKey::of).collect()
    }

    /// `around` are the spans whose details it gets where it has none, the nearest first.
    fn keep<'s>(
        &self,
        slow: Candidate,
        slot: &'s Slot,
        around: impl Iterator<Item = &'s Slot>,
        (busy_ns, owns_its_span): (u64, bool),
    ) {
        let mut details = Vec::new();
        for slot in [slot].into_iter().chain(around) {
            let mut own = Details::new();
            slot.copy_details(&mut own);
            details.extend(own);
        }
        let links = slot.extras().map(|extras| extras.links.get(slow.measure)).unwrap_or_default();
        let ancestors_of = &|span: u64| {
            self.tracker.slots.get(span).map(|slot| self.ancestor_keys(slot)).unwrap_or_default()
        };
        if let Some((timeline, writer)) = self.recorder.timeline().zip(self.writer.as_ref()) {
            timeline.keep(
                self.recorder,
                writer,
                slow,
                Facts { details, links, busy_ns, owns_its_span, ancestors_of },
            );
        }
    }
}
