//! The slow calls that are kept: how each is judged to be a stall, and which are dropped again.

use std::cmp::Reverse;
use std::time::Instant;

use super::baseline::{Baselines, WINDOW};
use super::delayed::Delayed;
use super::explain::Explanation;
use super::meanwhile::OverlappingEntry;
use super::pile_up::PileUp;
use super::sampler::ThreadTimes;
use crate::record::Recorder;
use crate::record::timeline::{Kind, LONGEST_CALLS_KEPT, LongCall};
use crate::snapshot::Loss;

/// The length of a stall's *aftermath*: the time after it in which the calls that it made slow are
/// expected to end.
pub(super) const AFTERMATH_NS: u64 = 500_000_000;
/// How many times a stall's length its thread may need to clear the work that piled up during the
/// stall. A thread that is normally busy for four fifths of its time needs this long.
pub(super) const BACKLOG_FACTOR: u64 = 4;
/// How many calls must follow a stall before it is certain not to be the start of a change of load.
const CALLS_TO_BE_SURE: u64 = 200;
/// For how long a call that looks ordinary is still judged again. Many calls that end late together
/// look ordinary until the series is back to normal, and may then turn out to be stalls.
const DOUBT_NS: u64 = 2_000_000_000;
/// The most calls that are kept besides the longest of each series.
const MAX_OTHERS: usize = 4096;

/// A call from the inbox, with all that has been found out about it. Its series, threads and
/// details are still in the recorder's compact form, which `describe` turns into text.
pub(super) struct KeptCall {
    pub(super) call: LongCall,
    /// The values of its `Builder::detail` fields, packed into words.
    pub(super) details: Vec<u64>,
    pub(super) end_unix_ns: u64,
    /// Its public `SlowCall::number`, which it gets when it is first listed or announced.
    pub(super) number: Option<u64>,
    /// Whether it is among the three longest calls of its series.
    pub(super) is_longest: bool,
    /// The latest verdict, which may change while `is_undecided` is true.
    pub(super) is_stall: bool,
    /// The median of its series when it was last judged.
    pub(super) usual_ns: Option<u64>,
    /// Whether each review still judges it again.
    is_undecided: bool,
    /// How many calls its series had when it was first judged, and their summed length.
    series_when_first_judged: Option<(u64, u64)>,
    /// Whether the later calls of its series have been about as slow, as after a change of load.
    pub(super) is_followed_by_slow_calls: bool,
    /// It is set while the call is the longest of a pile-up that is not over yet.
    pub(super) pile_up: Option<PileUp>,
    /// Where its time went. It is `None` until the call has been explained.
    pub(super) explanation: Option<Box<Explanation>>,
    /// The calls that it held up.
    pub(super) delayed: Delayed,
    /// The entries of other threads that may have caused it.
    pub(super) meanwhile: Vec<OverlappingEntry>,
    pub(super) thread_times: Option<ThreadTimes>,
    /// When it arrived, or was last found to have delayed more calls, in real time.
    pub(super) changed_at: Instant,
    /// Whether `announce` has dealt with its group of stalls, and so will not send that group to
    /// `on_slow_call` again. It is set even if the application has no such function.
    pub(super) is_announced: bool,
}

impl KeptCall {
    pub(super) fn new(
        call: LongCall,
        details: Vec<u64>,
        end_unix_ns: u64,
        thread_times: Option<ThreadTimes>,
    ) -> Self {
        Self {
            is_undecided: call.may_be_stall,
            series_when_first_judged: None,
            is_followed_by_slow_calls: false,
            call,
            details,
            end_unix_ns,
            number: None,
            is_longest: false,
            is_stall: false,
            usual_ns: None,
            pile_up: None,
            explanation: None,
            delayed: Delayed::default(),
            meanwhile: Vec::new(),
            thread_times,
            changed_at: Instant::now(),
            is_announced: false,
        }
    }

    /// Whether there is still a reason to keep it.
    pub(super) fn is_wanted(&self) -> bool {
        self.is_longest || self.is_stall || self.is_undecided
    }

    /// Judges by its series' latest calls whether it is a stall, unless that is already decided.
    ///
    /// One verdict is not enough. The first call after a change of load looks like a stall, and so
    /// does the first miss of a cache, until more calls like them have come.
    pub(super) fn judge(&mut self, baselines: &mut Baselines, recorder: &Recorder, now_ns: u64) {
        if !self.is_undecided {
            return;
        }
        let (entry, peers) = (self.call.entry, self.call.peers());
        // An announcement cannot be taken back, so it is worth the cost of an exact baseline.
        let may_be_announced = !self.is_announced
            && baselines
                .fresh(recorder, peers)
                .is_past_limit(entry.ns, self.call.recent_average_ns);
        let baseline = if may_be_announced || self.pile_up.is_some() {
            baselines.exact(recorder, peers)
        } else {
            baselines.fresh(recorder, peers)
        };
        self.is_stall = baseline.is_past_limit(entry.ns, self.call.recent_average_ns);
        self.usual_ns = Some(baseline.usual_ns);

        let (calls, total_ns) = (baseline.calls_read, baseline.all_lengths.sum_ns);
        let (calls_then, total_then_ns) =
            *self.series_when_first_judged.get_or_insert((calls, total_ns));
        let calls_since = calls.saturating_sub(calls_then);
        let mean_since_ns = total_ns.saturating_sub(total_then_ns).checked_div(calls_since);
        self.is_followed_by_slow_calls = mean_since_ns.is_some_and(|ns| ns >= entry.ns / 2);

        let age_ns = now_ns.saturating_sub(entry.end_ns);
        if let Some(pile_up) = &mut self.pile_up {
            if pile_up.is_over(&entry, baseline, now_ns) {
                self.is_stall = true;
                self.is_undecided = false;
                self.is_followed_by_slow_calls = false;
                self.pile_up = None;
            } else if age_ns >= DOUBT_NS.saturating_add(2 * entry.ns) {
                // The series has not recovered in time, so from now on the call is judged like any
                // other.
                self.pile_up = None;
            }
        } else if self.is_stall {
            self.is_undecided = age_ns < AFTERMATH_NS
                || calls_since < CALLS_TO_BE_SURE
                || baseline.recent_calls < WINDOW;
        } else {
            self.is_undecided = age_ns < DOUBT_NS.saturating_add(entry.ns);
        }
    }

    /// Makes it a stall because it held up other stalls, though its series has too few calls to say
    /// what is usual.
    pub(super) fn blame(&mut self) {
        self.is_stall = true;
        self.is_undecided = false;
        self.usual_ns = None;
    }

    /// Stops treating it as a stall. From now on it is kept only if it is among the longest of its
    /// series.
    pub(super) fn dismiss(&mut self) {
        self.is_stall = false;
        self.is_undecided = false;
        self.delayed = Delayed::default();
        self.meanwhile = Vec::new();
    }

    /// How much longer than usual it took.
    pub(super) fn excess_ns(&self) -> u64 {
        self.call.entry.ns.saturating_sub(self.usual_ns.unwrap_or(0))
    }

    /// Whether this call is the reason why `other` took `excess_ns` longer than usual. It must have
    /// delayed `other` or a call around `other`, and be long enough to explain the excess.
    pub(super) fn held_up(&self, other: &Self, excess_ns: u64) -> bool {
        let (stall, victim) = (&self.call.entry, &other.call.entry);
        if self.has_in_its_backlog(other, excess_ns) {
            return true;
        }
        if victim.end_ns < stall.start_ns()
            || victim.start_ns() > self.delayed.until_ns
            || stall.ns < excess_ns / 3
        {
            return false;
        }
        let is_in_a_delayed_call =
            || other.call.around.iter().any(|&span| self.delayed.includes(span));
        self.delayed.includes(victim.span)
            || (victim.overlap_ns(stall) >= excess_ns / 2 && is_in_a_delayed_call())
    }

    /// Whether `other` is an entry in which this call's thread caught up on the work that had piled
    /// up. For example, the batches right after a stall are full, and so take longer than usual
    /// themselves.
    fn has_in_its_backlog(&self, other: &Self, excess_ns: u64) -> bool {
        let (stall, entry) = (&self.call.entry, &other.call.entry);
        let catching_up = stall.end_ns..=self.delayed.until_ns + stall.ns / 100;
        entry.kind == Kind::Entry
            && other.call.thread == self.call.thread
            && self.delayed.left_a_backlog
            && catching_up.contains(&entry.start_ns())
            && excess_ns <= stall.ns / 4
    }

    /// The time since it ended, or since its thread reached the last call that it delayed,
    /// whichever was later.
    fn quiet_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.call.entry.end_ns.max(self.delayed.until_ns))
    }

    /// Whether it has been over, and has delayed no more calls, for `ns`. A test's clock may stand
    /// still, so real time counts too.
    pub(super) fn has_been_quiet_for(&self, ns: u64, now_ns: u64) -> bool {
        self.quiet_ns(now_ns) >= ns || self.changed_at.elapsed().as_nanos() >= ns.into()
    }

    /// Whether, by the profiler's clock, it is too late for this call to delay any more calls.
    pub(super) fn is_aftermath_over(&self, now_ns: u64) -> bool {
        self.quiet_ns(now_ns) >= AFTERMATH_NS
    }

    /// Whether its aftermath is over by the profiler's clock or in real time, so that it can be
    /// announced.
    pub(super) fn is_aftermath_over_by_either_clock(&self, now_ns: u64) -> bool {
        self.has_been_quiet_for(AFTERMATH_NS, now_ns)
    }
}

/// Marks the longest calls of each series, and drops every other call that is neither a stall nor
/// undecided. If more than `MAX_OTHERS` would be left besides the longest, it drops the surplus
/// too.
pub(super) fn prune(kept: &mut Vec<KeptCall>, recorder: &Recorder) {
    let mut by_series_and_length = Vec::from_iter(0..kept.len());
    by_series_and_length.sort_by_cached_key(|&at| {
        let entry = &kept[at].call.entry;
        (entry.series.0, entry.length_kind() as u8, Reverse(entry.ns), entry.end_ns)
    });
    // The index of each wanted call besides the longest, and its rank by length within its series.
    let mut others = Vec::new();
    let mut rank = 0;
    for (nth, &at) in by_series_and_length.iter().enumerate() {
        let is_same_series =
            nth > 0 && kept[by_series_and_length[nth - 1]].call.peers() == kept[at].call.peers();
        rank = if is_same_series { rank + 1 } else { 0 };
        kept[at].is_longest = rank < LONGEST_CALLS_KEPT;
        if !kept[at].is_longest && kept[at].is_wanted() {
            others.push((at, rank));
        }
    }
    if others.len() > MAX_OTHERS {
        // Calls that are not stalls are dropped first, and then stalls that have not been
        // announced. Within each kind, the series that has the most calls loses its shortest first.
        others.sort_by_key(|&(at, rank)| (!kept[at].is_stall, !kept[at].is_announced, rank));
        for &(at, _) in &others[MAX_OTHERS..] {
            if kept[at].is_stall && !kept[at].is_announced {
                recorder.count(Loss::SlowCallsSkipped);
            }
            kept[at].dismiss();
        }
    }
    // The order of the calls does not matter, and `swap_remove` moves fewer of them than `retain`.
    for at in (0..kept.len()).rev() {
        if !kept[at].is_wanted() {
            kept.swap_remove(at);
        }
    }
}
