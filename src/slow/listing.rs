//! Chooses the kept calls that a snapshot lists, and gives them their numbers.

use foldhash::HashSet;

use super::describe::Describer;
use super::kept::Kept;
use super::stories::{self, Story};
use crate::record::Recorder;
use crate::snapshot::{SlowCall, Snapshot};

/// A call gets its number when it is first listed or told. So the calls that are new in an interval
/// are those with higher numbers than any at its start.
#[derive(Default)]
pub(super) struct Numbers(u64);

impl Numbers {
    pub(super) fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    /// Numbers those of the calls at `positions` that have no number yet.
    pub(super) fn give(&mut self, kept: &mut [Kept], positions: impl Iterator<Item = usize>) {
        let mut new = Vec::from_iter(positions.filter(|&at| kept[at].number.is_none()));
        new.sort_by_key(|&at| kept[at].call.entry.end_ns);
        for at in new {
            kept[at].number = Some(self.next());
        }
    }
}

/// The head of each story, and the longest calls of each series that no head stands for.
pub(super) fn list(
    recorder: &Recorder,
    totals: &Snapshot,
    kept: &mut [Kept],
    numbers: &mut Numbers,
) -> Vec<SlowCall> {
    let stories = stories::find(kept);
    let listed = Vec::from_iter(
        stories.iter().filter(|story| story.waited_for.is_none() || kept[story.head].is_longest),
    );
    let mut others = longest_that_are_no_stalls(recorder, kept, &listed);
    for story in &stories {
        // A head cannot stand for a call that is much longer than itself.
        let head_ns = kept[story.head].call.entry.ns;
        let is_longer =
            |&&at: &&usize| kept[at].is_longest && kept[at].call.entry.ns > head_ns + head_ns / 8;
        others.extend(
            story
                .members
                .iter()
                .filter(is_longer)
                .map(|&at| (at, story.waited_for.or(Some(story.head)))),
        );
    }

    let positions =
        || listed.iter().map(|story| story.head).chain(others.iter().map(|&(at, _)| at));
    numbers.give(kept, positions());
    let describer = Describer::new(recorder, totals, kept, positions());
    let others = others.iter().filter_map(|&(at, cause)| {
        let waited_for = cause.and_then(|head| kept[head].number);
        Some(SlowCall { waited_for, ..describer.call(&kept[at], false)? })
    });
    listed.iter().filter_map(|story| describer.story(story)).chain(others).collect()
}

/// Each comes with the head of the story that it waited for, if it waited for one.
fn longest_that_are_no_stalls(
    recorder: &Recorder,
    kept: &[Kept],
    stories: &[&Story],
) -> Vec<(usize, Option<usize>)> {
    let causes = Vec::from_iter(
        stories.iter().filter(|story| kept[story.with_most_delayed].delayed.calls() > 0),
    );
    let stalls = kept.iter().filter(|one| one.is_stall).map(|one| one.call.entry);
    let stalls: HashSet<_> = stalls.map(|entry| (entry.span, entry.start_ns())).collect();
    // `main` is the only call of its series, and would only repeat the stalls inside it.
    let only_wraps_a_stall = |one: &Kept| {
        let mut slices = one.explanation.iter().flat_map(|explanation| &explanation.slices);
        slices.any(|slice| stalls.contains(&(slice.entry.span, slice.entry.start_ns())))
            && recorder.count_of(one.call.peers()) == 1
    };
    let with_cause = |(at, one): (usize, &Kept)| {
        let causes = causes
            .iter()
            .filter(|story| kept[story.with_most_delayed].held_up(one, one.call.entry.ns / 2));
        (at, causes.map(|story| story.head).max_by_key(|&head| kept[head].excess_ns()))
    };
    let longest = kept
        .iter()
        .enumerate()
        .filter(|(_, one)| one.is_longest && !one.is_stall && !only_wraps_a_stall(one));
    longest.map(with_cause).collect()
}
