//! What the thread of `slow/` asks about the spans that are still alive.

use std::ops::Range;

use foldhash::HashSet;

use super::Stage;
use super::for_snapshots::Listed;
use super::paths::Stacks;
use super::stuck::StuckJudge;
use crate::layer::LayerState;
use crate::layer::slots::SpanSlot;
use crate::record::timeline::{Entry, Kind, MAX_ANCESTORS, SpanKey};
use crate::snapshot::{OpenCall, Series};

/// The most stuck calls that one call of `newly_stuck` describes. The next call finds the others.
const MAX_NEWLY_STUCK: usize = 256;

impl LayerState {
    /// A live span's ancestors, encoded as they are in a record of the flight recorder.
    pub(crate) fn ancestors_of(&self, span: u64) -> Vec<u64> {
        let ids = self.slots.get(span).into_iter().flat_map(|slot| self.slots.ancestor_ids(slot));
        ids.take(MAX_ANCESTORS).map(|id| SpanKey::of(id).0.into()).collect()
    }

    /// Finds the descendants of `span` that began during `time` and are still in flight, except
    /// those that are in their first entry. It returns the record that each would leave if it ended
    /// at `time.end`, and how many slots it has read.
    pub(crate) fn unfinished_under(&self, span: SpanKey, time: Range<u64>) -> (Vec<Entry>, usize) {
        let is_under = |slot: &SpanSlot| {
            let start = slot.call.first_enter().or_else(|| slot.wait_began());
            start.is_some_and(|ns| time.contains(&ns))
                && self
                    .slots
                    .ancestor_ids(slot)
                    .take(MAX_ANCESTORS)
                    .any(|id| SpanKey::of(id) == span)
        };
        let (mut found, mut slots_read) = (Vec::new(), 0);
        let mut read_call = self.call_reader();
        for slot in self.slots.table.iter() {
            slots_read += 1;
            if !is_under(slot) {
                continue;
            }
            let Some(call) = read_call(slot) else { continue };
            let kind = match call.stage {
                Stage::InFirstEntry => continue,
                Stage::Waiting => Kind::Wait,
                Stage::AfterFirstEntry | Stage::EnteredAgain => Kind::Call,
            };
            let (span, ns) = (SpanKey::of(call.id), time.end.saturating_sub(call.start));
            found.push(Entry {
                kind,
                series: call.series,
                span,
                end_ns: call.start + ns,
                ns,
                self_ns: ns,
            });
        }
        (found, slots_read)
    }

    /// The stuck calls that have not been reported yet, except those inside another stuck call.
    ///
    /// `known` has the span and the start of each call that has been reported. The new calls are
    /// added to it, and the calls that have ended are removed. The caller must have the guard of
    /// `Recorder::hold_still`.
    pub(crate) fn newly_stuck(
        &self,
        totals: &[Series],
        known: &mut HashSet<(u64, u64)>,
    ) -> Vec<OpenCall> {
        let stacks = Stacks::read(self);
        let mut judge = StuckJudge::new(self, &stacks, totals);
        let (mut new, earlier) = (Vec::new(), std::mem::take(known));
        for call in self.calls_in_flight() {
            if earlier.contains(&(call.id, call.start)) {
                known.insert((call.id, call.start));
            } else if new.len() < MAX_NEWLY_STUCK
                && judge.is_stuck(&call)
                && !judge.has_a_stuck_ancestor(&call)
            {
                known.insert((call.id, call.start));
                new.push(Listed { call, is_stuck: true });
            }
        }
        // A call that a thread is inside comes first, since the others are likely to be waiting for
        // it.
        new.sort_by_key(|Listed { call, .. }| (!stacks.is_entered(call.id), call.start));
        self.describe(&new, &stacks, &mut judge)
    }
}
