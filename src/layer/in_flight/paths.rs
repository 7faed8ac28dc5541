//! Finds where a call in flight is waiting: the path from it to the innermost span under it.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::Call;
use crate::layer::LayerState;
use crate::record::SeriesId;

/// The spans that the threads are in.
pub(super) struct Stacks {
    /// Each thread's entered spans, the outermost first, with their ids and series.
    stacks: Vec<Vec<(u64, SeriesId)>>,
    /// For each entered span, the index of its stack in `stacks`, and its level in that stack.
    positions: HashMap<u64, (usize, usize)>,
}

impl Stacks {
    pub(super) fn read(layer_state: &LayerState) -> Self {
        let stacks = layer_state.recorder.open_stacks();
        let mut positions = HashMap::default();
        for (at, stack) in stacks.iter().enumerate() {
            for (level, &(span, _)) in stack.iter().enumerate() {
                positions.entry(span).or_insert((at, level));
            }
        }
        Self { stacks, positions }
    }

    pub(super) fn is_entered(&self, span: u64) -> bool {
        self.positions.contains_key(&span)
    }

    /// The series of the spans that are entered inside this one, the outermost first.
    fn inside(&self, span: u64) -> Vec<SeriesId> {
        let Some(&(at, level)) = self.positions.get(&span) else { return Vec::new() };
        let others = self.stacks[at][level..].iter().filter(|&&(other, _)| other != span);
        others.map(|&(_, series)| series).collect()
    }
}

impl LayerState {
    /// For each of the `calls`, the series of the spans from it down to its deepest descendant in
    /// flight. The spans that a thread has entered inside a call count too, even if they are not
    /// its descendants, since a stored span is no child of the call that enters it.
    pub(super) fn paths_inside(
        &self,
        calls: &HashSet<u64>,
        stacks: &Stacks,
    ) -> HashMap<u64, Vec<SeriesId>> {
        let (innermost, mut reader) = (self.innermost_descendants(calls), self.call_reader());
        let path = |&call: &u64| {
            let mut descendants = Vec::new();
            if let Some(&(depth, last)) = innermost.get(&call) {
                let between = self.slots.ancestors(last.slot).take(depth).filter_map(&mut reader);
                descendants.extend([last].into_iter().chain(between).map(|call| call.series));
                descendants.reverse();
                descendants.extend(stacks.inside(last.id));
            }
            let entered = stacks.inside(call);
            let continues_the_stack = descendants.starts_with(&entered);
            (call, if continues_the_stack { descendants } else { entered })
        };
        calls.iter().map(path).collect()
    }

    /// For each of the `calls`, its deepest descendant in flight, with the number of spans between
    /// the two. Of several descendants that are equally deep, the oldest is chosen.
    fn innermost_descendants(&self, calls: &HashSet<u64>) -> HashMap<u64, (usize, Call<'_>)> {
        let mut innermost: HashMap<u64, (usize, Call<'_>)> = HashMap::default();
        if calls.is_empty() {
            return innermost;
        }
        let children = self.slots.table.iter().filter(|slot| slot.parent_id() != 0);
        for call in children.filter_map(self.call_reader()) {
            let ancestors = self.slots.ancestor_ids(call.slot).enumerate();
            for (depth, ancestor) in ancestors.filter(|(_, ancestor)| calls.contains(ancestor)) {
                let best = innermost.entry(ancestor).or_insert((depth, call));
                if (depth, Reverse(call.start)) > (best.0, Reverse(best.1.start)) {
                    *best = (depth, call);
                }
            }
        }
        innermost
    }
}
