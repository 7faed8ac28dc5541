//! Sends each group of stalls to the application's `on_slow_call`, once, when no more is to be
//! learnt about it. It also sends each call that has become stuck.

use foldhash::HashSet;

use super::callback::Callback;
use super::describe::{self, Describer};
use super::kept::KeptCall;
use super::listing::CallNumbers;
use super::review::Reviewer;
use super::stall_groups::{self, StallGroup};
use crate::layer::LayerState;
use crate::record::Recorder;
use crate::record::timeline::{Kind, Peers};

/// The longest that a stall is held back while it may yet turn out to be the victim of another
/// stall, or the start of a change of load.
const MAX_HOLD_BACK_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub(super) struct Announcer {
    /// It is `None` if the application has no `on_slow_call`.
    pub(super) callback: Option<Callback>,
    pub(super) numbers: CallNumbers,
    /// The span's id and the start of each stuck call that has been announced.
    announced_stuck_calls: HashSet<(u64, u64)>,
}

impl Announcer {
    pub(super) fn new(callback: Option<Callback>) -> Self {
        Self { callback, ..Self::default() }
    }

    /// Announces the groups of stalls that are complete, or every group if `is_last` says that
    /// there will be no later chance.
    ///
    /// It then dismisses the groups that were only held up by another, and the least important
    /// groups if there are too many. So it must run even if there is no callback.
    pub(super) fn announce_stalls(
        &mut self,
        reviewer: &mut Reviewer,
        recorder: &Recorder,
        is_last: bool,
    ) {
        let Reviewer { kept, overdue_since_ns, .. } = reviewer;
        let now_ns = recorder.clock.now();
        // A series whose calls have stayed slow since a stall may have a new usual length.
        let changing_series: HashSet<Peers> = kept
            .iter()
            .filter(|one| one.is_stall && !one.is_announced && one.is_followed_by_slow_calls)
            .map(|one| one.call.peers())
            .collect();
        let is_ready = |one: &KeptCall| {
            // A request may time out while the batch that it waits for is still stalled. The
            // request can be seen to be a victim only after that batch has ended.
            let entry = &one.call.entry;
            let may_be_a_victim =
                entry.kind != Kind::Entry && overdue_since_ns.is_some_and(|ns| ns < entry.end_ns);
            let is_held_back = (may_be_a_victim || changing_series.contains(&one.call.peers()))
                && !one.has_been_quiet_for(MAX_HOLD_BACK_NS, now_ns);
            one.is_announced
                || is_last
                || (one.is_aftermath_over_by_either_clock(now_ns) && !is_held_back)
        };
        if !kept.iter().any(|one| one.is_stall && !one.is_announced && is_ready(one)) {
            return;
        }
        let groups = stall_groups::find(kept);
        let (mut to_send, mut victims) = (Vec::new(), Vec::new());
        for group in &groups {
            if !group.stalls.iter().all(|&at| is_ready(&kept[at])) {
                continue;
            }
            if group.waited_for.is_some() {
                victims.push(group);
            } else if !group.stalls.iter().any(|&at| kept[at].is_announced) {
                to_send.push(group);
            }
            for &at in &group.stalls {
                kept[at].is_announced = true;
            }
        }
        self.send(to_send, kept, recorder);
        for group in stall_groups::surplus(&groups, kept, now_ns).into_iter().chain(victims) {
            for &at in &group.stalls {
                kept[at].dismiss();
            }
        }
    }

    /// Sends one `SlowCall` for each group to the callback, if there is one, in the order of their
    /// ends.
    fn send(&mut self, mut groups: Vec<&StallGroup>, kept: &mut [KeptCall], recorder: &Recorder) {
        let Some(callback) = &self.callback else { return };
        if groups.is_empty() {
            return;
        }
        groups.sort_by_key(|group| kept[group.representative].call.entry.end_ns);
        let representatives = || groups.iter().map(|group| group.representative);
        self.numbers.assign(kept, representatives());
        let totals = recorder.excerpt(describe::series_needed(&groups, kept).into_iter());
        let describer = Describer::new(recorder, &totals, kept, representatives());
        for group in &groups {
            if let Some(call) = describer.describe_group(group) {
                callback.send(call);
            }
        }
    }

    /// Sends the calls that have become stuck since the last time to the callback, if there is one.
    pub(super) fn announce_stuck_calls(&mut self, layer_state: &LayerState) {
        let Some(callback) = &self.callback else { return };
        let recorder = &layer_state.recorder;
        let _still = recorder.hold_still();
        let totals = recorder.snapshot(&|_, _| true);
        for call in layer_state.newly_stuck(&totals.spans, &mut self.announced_stuck_calls) {
            callback.send(describe::stuck_call(call, self.numbers.next(), recorder, &totals));
        }
    }
}
