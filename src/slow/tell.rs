//! Decides when a story is complete, and gives it to the application once.

use foldhash::HashSet;

use super::callback::Callback;
use super::describe::{self, Describer};
use super::kept::Kept;
use super::listing::Numbers;
use super::review::Reviewer;
use super::stories;
use crate::layer::Tracker;
use crate::record::Recorder;
use crate::record::timeline::{Kind, Peers};

/// The longest that a story is held back because it may yet turn out to be no stall of its own.
const PATIENCE_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub(super) struct Teller {
    pub(super) callback: Option<Callback>,
    pub(super) numbers: Numbers,
    /// The span and the start of each stuck call that the application has heard of.
    stuck: HashSet<(u64, u64)>,
}

impl Teller {
    pub(super) fn new(callback: Option<Callback>) -> Self {
        Self { callback, ..Self::default() }
    }

    /// Tells of the stories that are complete, or with `is_last` of all, and lets the least of the old ones go.
    pub(super) fn settle(&mut self, reviewer: &mut Reviewer, recorder: &Recorder, is_last: bool) {
        let Reviewer { kept, overdue_since_ns, .. } = reviewer;
        let now_ns = recorder.clock.now();
        // A series whose calls have stayed slow since a stall may have a new usual length.
        let untold = kept.iter().filter(|one| one.is_stall && !one.is_told);
        let changing: HashSet<Peers> = untold
            .filter(|one| one.is_followed_by_slow_calls)
            .map(|one| one.call.peers())
            .collect();
        let is_ready = |one: &Kept| {
            // A request may time out while the batch that it waits for is still stalled.
            let entry = &one.call.entry;
            let may_be_a_victim =
                entry.kind != Kind::Entry && overdue_since_ns.is_some_and(|ns| ns < entry.end_ns);
            let is_in_doubt = (may_be_a_victim || changing.contains(&one.call.peers()))
                && !one.has_waited(PATIENCE_NS, now_ns);
            one.is_told || is_last || one.is_ripe(now_ns) && !is_in_doubt
        };
        if !kept.iter().any(|one| one.is_stall && !one.is_told && is_ready(one)) {
            return;
        }
        let stories = stories::find(kept);
        let (mut to_tell, mut victims) = (Vec::new(), Vec::new());
        for story in &stories {
            if !story.members.iter().all(|&at| is_ready(&kept[at])) {
                continue;
            }
            if story.waited_for.is_some() {
                victims.push(story);
            } else if !story.members.iter().any(|&at| kept[at].is_told) {
                to_tell.push(story);
            }
            story.members.iter().for_each(|&at| kept[at].is_told = true);
        }
        if let Some(callback) = self.callback.as_ref().filter(|_| !to_tell.is_empty()) {
            to_tell.sort_by_key(|story| kept[story.head].call.entry.end_ns);
            let heads = || to_tell.iter().map(|story| story.head);
            self.numbers.give(kept, heads());
            let totals = recorder.excerpt(describe::series_in(&to_tell, kept).into_iter());
            let describer = Describer::new(recorder, &totals, kept, heads());
            to_tell
                .iter()
                .filter_map(|story| describer.story(story))
                .for_each(|call| callback.send(call));
        }
        for story in stories::surplus(&stories, kept, now_ns).into_iter().chain(victims) {
            story.members.iter().for_each(|&at| kept[at].dismiss());
        }
    }

    pub(super) fn tell_of_stuck_calls(&mut self, tracker: &Tracker) {
        let Some(callback) = &self.callback else { return };
        let _still = tracker.recorder.hold_still();
        let totals = tracker.recorder.snapshot(&|_, _| true);
        for call in tracker.newly_stuck(&totals.spans, &mut self.stuck) {
            callback.send(describe::stuck(call, self.numbers.next(), &tracker.recorder, &totals));
        }
    }
}
