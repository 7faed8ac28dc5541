//! Decides which calls in flight are *stuck*, which means far older than nearly all the finished
//! calls of their series got.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};

use super::paths::Stacks;
use super::{Call, Stage};
use crate::layer::LayerState;
use crate::record::SeriesId;
use crate::snapshot::{Figures, Series};

/// A call that is younger than this is never stuck, since a busy machine can hold up any call for a
/// moment.
const YOUNGEST_STUCK_NS: u64 = 2_000_000_000;

/// What the finished calls of a series lead us to expect of a call that is in flight.
#[derive(Clone, Copy)]
pub(super) struct FinishedCalls {
    /// Their median length.
    pub(super) usual_ns: u64,
    /// The age from which a call may be stuck.
    stuck_after_ns: u64,
    /// Whether more than a tenth of them were entered again after their first entry.
    outlast_an_entry: bool,
    /// Whether their spans look like those that a model stores and enters for each request.
    may_be_stored: bool,
}

impl FinishedCalls {
    /// Sums the finished calls of `rows`. It returns `None` if no call has finished, as with a
    /// stored span or a task that runs for ever.
    fn of<'a>(rows: impl Iterator<Item = &'a Series>) -> Option<Self> {
        let mut all = Series::default();
        for row in rows {
            all.add(row);
        }
        let (lengths, calls) = (&all.lifetime_distribution, all.closed);
        // The very longest calls are left out, so that a hang which has ended hides no later one.
        let left_out = (calls / 20).min(10).max(calls / 1000);
        // A few calls say little about how long the next may be.
        let factor = if calls < 10 { 100 } else { 10 };
        Some(Self {
            usual_ns: lengths.median_ns()?,
            stuck_after_ns: lengths.nth_ns(calls - left_out)?.saturating_mul(factor),
            outlast_an_entry: all.closed_reentered > calls / 10,
            may_be_stored: all.may_be_stored(),
        })
    }
}

/// Judges the calls of one snapshot.
pub(super) struct StuckJudge<'a> {
    layer_state: &'a LayerState,
    stacks: &'a Stacks,
    now: u64,
    clears: u64,
    /// The snapshot's series by their target and name.
    by_name: HashMap<(&'a str, &'a str), Vec<&'a Series>>,
    /// The answers of [`Self::finished`], by the call's series and by whether it still lacks a
    /// label.
    finished: HashMap<(SeriesId, bool), Option<FinishedCalls>>,
    /// The spans that may be open only because of a descendant. They are looked for when they are
    /// first needed.
    kept_open: Option<HashSet<u64>>,
}

impl<'a> StuckJudge<'a> {
    pub(super) fn new(
        layer_state: &'a LayerState,
        stacks: &'a Stacks,
        totals: &'a [Series],
    ) -> Self {
        let mut by_name: HashMap<_, Vec<&Series>> = HashMap::default();
        for series in totals {
            by_name.entry((series.target(), series.name())).or_default().push(series);
        }
        let (now, clears) =
            (layer_state.recorder.clock.now(), layer_state.recorder.control().clears);
        Self {
            layer_state,
            stacks,
            now,
            clears,
            by_name,
            finished: HashMap::default(),
            kept_open: None,
        }
    }

    pub(super) fn age_ns(&self, call: &Call<'_>) -> u64 {
        self.now.saturating_sub(call.start)
    }

    /// The finished calls that a call is compared with.
    ///
    /// Take a request that is given its `status` label as its last act. Until then it is in the row
    /// with no status, where hardly any call ends. So a call that lacks a label is compared with
    /// every row that it may yet end in.
    pub(super) fn finished(&mut self, call: &Call<'_>) -> Option<FinishedCalls> {
        let recorder = &self.layer_state.recorder;
        let lacks_a_label = recorder.variants.lacks_a_label(call.variant);
        *self.finished.entry((call.series, lacks_a_label)).or_insert_with(|| {
            let id = recorder.identity(call.series);
            let may_end_in = |series: &&Series| {
                (lacks_a_label || series.labels().len() == id.labels.len())
                    && id.labels.iter().all(|(field, value)| series.label(field) == Some(value))
            };
            let rows = self.by_name.get(&(&*id.target, &*id.name))?;
            FinishedCalls::of(rows.iter().copied().filter(may_end_in))
        })
    }

    pub(super) fn is_stuck(&mut self, call: &Call<'_>) -> bool {
        self.is_overdue(call) && !self.may_have_ended(call)
    }

    pub(super) fn has_a_stuck_ancestor(&mut self, call: &Call<'_>) -> bool {
        let layer_state = self.layer_state;
        let mut ancestors =
            layer_state.slots.ancestors(call.slot).filter_map(layer_state.call_reader());
        ancestors.any(|ancestor| self.is_stuck(&ancestor))
    }

    /// Whether a call has been in flight for much longer than its series' finished calls took.
    fn is_overdue(&mut self, call: &Call<'_>) -> bool {
        let age_ns = self.age_ns(call);
        if age_ns < YOUNGEST_STUCK_NS {
            return false;
        }
        let Some(finished) = self.finished(call) else { return false };
        // A function may keep its span long after the only entry. If the series' spans are seldom
        // entered again, the call most likely ended with that entry.
        let is_only_kept = call.stage == Stage::AfterFirstEntry && !finished.outlast_an_entry;
        // A model may live far longer than the model that it replaced. Its stored spans are not
        // stuck as long as they have exited in the later half of their life.
        let used_ns = call.slot.call.last_exit(self.clears).unwrap_or(0).saturating_sub(call.start);
        let is_a_model_in_use = finished.may_be_stored && used_ns > age_ns / 2;
        age_ns >= finished.stuck_after_ns && !is_only_kept && !is_a_model_in_use
    }

    /// Whether the call may have ended without our knowing.
    ///
    /// A layer is not told when a span loses its last handle. So a span that has spawned a task may
    /// be waiting for that task, or may have ended long ago. We do not call such a span stuck.
    fn may_have_ended(&mut self, call: &Call<'_>) -> bool {
        if self.layer_state.sees_handles.load(Relaxed) || self.stacks.is_entered(call.id) {
            return false;
        }
        let kept_open = self.kept_open.take().unwrap_or_else(|| self.find_kept_open());
        self.kept_open.insert(kept_open).contains(&call.id)
    }

    /// The ancestors of every span that may outlive its parent's call. Such a span is a task that
    /// has run outside its parent, a span that has no call in flight, or a wait that is not overdue
    /// itself.
    fn find_kept_open(&mut self) -> HashSet<u64> {
        let (layer_state, mut kept_open) = (self.layer_state, HashSet::default());
        let mut read_call = layer_state.call_reader();
        for slot in layer_state.slots.table.iter().filter(|slot| slot.is_live()) {
            let has_its_own_life = match read_call(slot) {
                Some(call) if call.stage == Stage::Waiting => !self.is_overdue(&call),
                Some(_) => slot.state().runs_apart(),
                None => true,
            };
            if has_its_own_life {
                for ancestor in layer_state.slots.ancestor_ids(slot) {
                    if !kept_open.insert(ancestor) {
                        break;
                    }
                }
            }
        }
        kept_open
    }
}
