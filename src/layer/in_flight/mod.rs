//! Finds the calls *in flight*, which have begun and not ended, by reading the slots of the live
//! spans.
//!
//! The hooks do nothing for this, and never wait for it. `for_snapshots.rs` counts the calls,
//! `stuck.rs` decides which are stuck, and `paths.rs` finds the span inside a call that it is
//! waiting in. `for_slow_calls.rs` answers the thread of `slow/`.

#[cfg(feature = "timeline")]
mod for_slow_calls;
mod for_snapshots;
mod paths;
mod stuck;

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::LayerState;
use super::slots::{IGNORED, SpanSlot};
use crate::record::timeline::Details;
use crate::record::{Inherited, Place, SeriesId, VariantId};

/// A call in flight. Its span may close at any moment, and its slot then passes to another span.
#[derive(Clone, Copy)]
struct Call<'a> {
    id: u64,
    slot: &'a SpanSlot,
    variant: VariantId,
    series: SeriesId,
    /// When the call began, or when the totals were last cleared if that was later.
    start: u64,
    stage: Stage,
}

/// How far a call in flight has got.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The span is a `gpu.wait` that has never been entered.
    Waiting,
    InFirstEntry,
    /// The span has been entered once, and has exited.
    AfterFirstEntry,
    EnteredAgain,
}

impl LayerState {
    /// Every call in flight, in no order.
    fn calls_in_flight(&self) -> impl Iterator<Item = Call<'_>> {
        // A layer that `reload` has dropped will never hear of its spans' closes.
        let is_attached = !self.is_detached.load(Relaxed);
        self.slots.table.iter().take_while(move |_| is_attached).filter_map(self.call_reader())
    }

    /// Returns a function that reads a slot's call, if the slot has one in flight. The function
    /// caches the series that it has looked up.
    fn call_reader<'a>(&'a self) -> impl FnMut(&'a SpanSlot) -> Option<Call<'a>> {
        let cleared_at = self.recorder.control().cleared_at;
        let mut places: HashMap<(Inherited, VariantId), Place> = HashMap::default();
        let mut place = move |inherited: Inherited, variant: VariantId| {
            *places
                .entry((inherited, variant))
                .or_insert_with(|| self.recorder.place(inherited, variant))
        };
        move |slot| {
            let (id, (start, stage, variant, inherited)) = slot.read_if_live(|| {
                let (start, stage) = start_and_stage(slot)?;
                let from_parent = || self.slots.inherited_from_parent(slot, &mut place).0;
                Some((start, stage, slot.variant(), slot.inherited().unwrap_or_else(from_parent)))
            })?;
            if variant == IGNORED {
                return None;
            }
            let series = place(inherited, variant).series;
            Some(Call { id, slot, variant, series, start: start.max(cleared_at), stage })
        }
    }

    /// The details of a call, with those that it inherits. It returns `None` if the call's span has
    /// closed.
    fn details_of(&self, call: &Call<'_>) -> Option<Vec<u64>> {
        let mut details = Details::new();
        self.slots.copy_inherited_details(call.slot, &mut details);
        call.slot.is_of(call.id).then(|| details.to_vec())
    }

    /// The calls that the timeline draws as unfinished slices. A call in its first entry is left
    /// out, since that open entry is drawn already.
    #[cfg(feature = "timeline")]
    pub(super) fn calls_for_timeline(&self) -> crate::record::timeline::CallsInFlight {
        use crate::record::timeline::{CallsInFlight, UnfinishedCall};
        /// Only this many of the oldest calls are drawn, since each needs a track of its own in
        /// Perfetto.
        const MAX_CALLS: usize = 10_000;

        let (mut oldest, mut left_out) = (Vec::new(), 0);
        let mut drop_youngest = |calls: &mut Vec<Call<'_>>| {
            calls.sort_unstable_by_key(|call| call.start);
            left_out += calls.drain(MAX_CALLS.min(calls.len())..).len() as u64;
        };
        for call in self.calls_in_flight().filter(|call| call.stage != Stage::InFirstEntry) {
            oldest.push(call);
            if oldest.len() == 2 * MAX_CALLS {
                drop_youngest(&mut oldest);
            }
        }
        drop_youngest(&mut oldest);
        let describe = |call: &Call<'_>| {
            Some(UnfinishedCall {
                span: call.id,
                series: call.series,
                start_ns: call.start,
                is_wait: call.stage == Stage::Waiting,
                details: self.details_of(call)?,
            })
        };
        CallsInFlight { oldest: oldest.iter().filter_map(describe).collect(), left_out }
    }
}

fn start_and_stage(slot: &SpanSlot) -> Option<(u64, Stage)> {
    let Some(start) = slot.call.first_enter() else {
        return Some((slot.wait_began()?, Stage::Waiting));
    };
    let stage = if slot.call.is_entered_again() {
        Stage::EnteredAgain
    } else if slot.call.has_exited() {
        Stage::AfterFirstEntry
    } else {
        Stage::InFirstEntry
    };
    Some((start, stage))
}
