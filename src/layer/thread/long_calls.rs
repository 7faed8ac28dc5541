//! Hands a call to the thread of `slow/` if it may be a stall, or is among the longest of its
//! series.
//!
//! A *stall* is a call that took far longer than is usual for its series. The work here is small
//! and bounded, whatever happened inside the call. All judging and explaining is done in `slow/`.

use super::Thread;
use super::calls::EndedCall;
use super::frame::Frame;
use crate::layer::slots::SpanSlot;
use crate::record::Cells;
use crate::record::timeline::{Around, Details, Entry, Kind, LengthKind, LinkRange, LongCall};
use crate::record::timeline::{MAX_ANCESTORS, SHORTEST_KEPT_NS, SpanKey};
use crate::snapshot::Loss;

/// How many of the entries around a call are searched for the details that the call itself lacks.
const MAX_FRAMES_READ: usize = 128;

impl Thread<'_> {
    /// Hands over the entry at `level` if it is long enough. It has just been added to the totals,
    /// and took `ns`.
    #[inline(always)]
    pub(super) fn consider_entry(&self, level: usize, now: u64, ns: u64) {
        let recent_average_ns =
            self.frames[level].cells.series.recent_average[LengthKind::Entry as usize].add(ns);
        if ns >= SHORTEST_KEPT_NS || recent_average_ns.is_none() {
            self.consider_long_entry(level, now, ns, recent_average_ns);
        }
    }

    /// The rest of `consider_entry`, for an entry that is long enough to be kept, or is the
    /// thread's first of its series.
    #[cold]
    #[inline(never)]
    fn consider_long_entry(
        &self,
        level: usize,
        end_ns: u64,
        ns: u64,
        recent_average_ns: Option<f64>,
    ) {
        let Frame { id, slot, cells, start, .. } = self.frames[level];
        let (series, span) = (cells.place.series, SpanKey::of(id));
        let entry = Entry { kind: Kind::Entry, series, span, end_ns, ns, self_ns: ns };
        self.hand_over(entry, recent_average_ns, slot, &self.frames[..level], |call| {
            call.owns_its_span = slot.call.first_enter() == Some(start);
            let fresh =
                |frame: &Frame<'_>| Some(frame.slot.extras()?.links.fresh(SpanKey::of(frame.id)));
            let mut nearest =
                self.frames[..=level].iter().rev().take(MAX_ANCESTORS).filter_map(fresh);
            call.links = nearest.find(|links| links.count > 0).unwrap_or_default();
        });
    }

    /// The same as `consider_entry`, for a wait that was never entered or a call that had several
    /// entries.
    #[inline(never)]
    pub(super) fn consider_call(
        &self,
        id: u64,
        slot: &SpanSlot,
        cells: Cells<'_>,
        ended: &EndedCall,
    ) {
        let entry = ended.as_record(id, cells.place.series);
        let recent_average_ns =
            cells.series.recent_average[LengthKind::Lifetime as usize].add(entry.ns);
        if entry.ns < SHORTEST_KEPT_NS && recent_average_ns.is_some() {
            return;
        }
        self.hand_over(entry, recent_average_ns, slot, &[], |call| {
            if entry.kind == Kind::Call {
                call.entry.self_ns =
                    slot.call.busy_ns(ended.start, self.control.clears).min(entry.ns);
            }
            call.links =
                slot.extras().map(|extras| extras.links.all(entry.span)).unwrap_or_default();
        });
    }

    /// Puts a call in its series' inbox, if it may be a stall or is among the longest.
    ///
    /// `recent_average_ns` is the average length of the thread's latest calls of the series, or
    /// `None` if this is its first. `below` are the entries around the call. `complete` fills in
    /// the rest of the [`LongCall`], and runs only if the call is handed over.
    fn hand_over(
        &self,
        entry: Entry,
        recent_average_ns: Option<f64>,
        slot: &SpanSlot,
        below: &[Frame<'_>],
        complete: impl FnOnce(&mut LongCall),
    ) {
        let Some((timeline, writer)) = self.recorder.timeline().zip(self.writer.as_ref()) else {
            return;
        };
        let series_inbox = timeline.inbox.of_series((entry.series, entry.length_kind()));
        let (is_first, recent_average_ns) =
            (recent_average_ns.is_none(), recent_average_ns.unwrap_or(0.0) as u64);
        let may_be_stall = timeline.inbox.may_be_stall(
            series_inbox,
            entry.start_ns(),
            entry.ns,
            recent_average_ns,
        );
        if is_first {
            series_inbox.note_first_end(entry.end_ns);
        }
        if !may_be_stall
            && (entry.ns < SHORTEST_KEPT_NS || series_inbox.beaten_by(entry.ns).is_none())
        {
            return;
        }

        let (slots, mut details) = (&self.layer_state.slots, Details::new());
        slot.copy_details(&mut details);
        for frame in below.iter().rev().take(MAX_FRAMES_READ) {
            frame.slot.copy_details(&mut details);
        }
        slots.copy_inherited_details(slot, &mut details);
        let on_the_stack = below.iter().rev().map(|frame| frame.id).take(MAX_ANCESTORS);
        let around = on_the_stack.chain(slots.ancestor_ids(slot).take(MAX_ANCESTORS));
        let mut call = LongCall {
            entry,
            recent_average_ns,
            clears: self.control.clears,
            thread: writer.thread(),
            shard: self.shard_number,
            depth: below.len(),
            owns_its_span: true,
            may_be_stall,
            links: LinkRange::default(),
            around: Around::from_iter(around.map(SpanKey::of)),
        };
        complete(&mut call);
        if !timeline.inbox.put(series_inbox, &call, &details) {
            self.shard.count(Loss::SlowCallsSkipped);
        }
    }
}
