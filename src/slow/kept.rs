//! A call that is kept, whether it is a stall, and which calls make way.

use std::cmp::Reverse;
use std::time::Instant;

use super::baseline::{Baselines, WINDOW};
use super::delayed::Delayed;
use super::explain::Explanation;
use super::meanwhile::Neighbour;
use super::pile_up::PileUp;
use super::sampler::ThreadTimes;
use crate::record::Recorder;
use crate::record::timeline::{Kind, LONGEST, LongCall};
use crate::snapshot::Loss;

/// How long after a stall the calls that it made slow are expected to end.
pub(super) const AFTERMATH_NS: u64 = 500_000_000;
/// A thread that is busy for four fifths of its time takes this many times a stall to clear its backlog.
pub(super) const BACKLOG_FACTOR: u64 = 4;
/// The calls that have to follow a stall before it is sure not to be the start of a change of load.
const CALLS_TO_BE_SURE: u64 = 200;
/// How long a call that looks ordinary may yet turn out to be a stall. Many calls that end late
/// together look ordinary until the series has got back to normal.
const DOUBT_NS: u64 = 2_000_000_000;
/// The most calls that are kept besides each series' longest.
const MAX_OTHERS: usize = 4096;

/// A slow call, with numbers where a snapshot has names.
pub(super) struct Kept {
    pub(super) call: LongCall,
    pub(super) details: Vec<u64>,
    pub(super) end_unix_ns: u64,
    pub(super) number: Option<u64>,
    pub(super) is_longest: bool,
    pub(super) is_stall: bool,
    /// The median of its series when it was last judged.
    pub(super) usual_ns: Option<u64>,
    /// Whether it is still being judged.
    is_on_trial: bool,
    /// How many calls its series had when it was first judged, and their summed length.
    series_then: Option<(u64, u64)>,
    /// Whether the calls since then have been about as slow, as they are after a change of load.
    pub(super) is_followed_by_slow_calls: bool,
    /// It is there if the call leads a pile-up.
    pub(super) pile_up: Option<PileUp>,
    pub(super) explanation: Option<Box<Explanation>>,
    pub(super) delayed: Delayed,
    pub(super) meanwhile: Vec<Neighbour>,
    pub(super) thread_times: Option<ThreadTimes>,
    /// When it arrived, or was last found to have delayed more calls.
    pub(super) changed_at: Instant,
    /// Whether its story is complete, and has been given to the application.
    pub(super) is_told: bool,
}

impl Kept {
    pub(super) fn new(
        call: LongCall,
        details: Vec<u64>,
        end_unix_ns: u64,
        thread_times: Option<ThreadTimes>,
    ) -> Self {
        Self {
            is_on_trial: call.is_suspect,
            series_then: None,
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
            is_told: false,
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.is_longest || self.is_stall || self.is_on_trial
    }

    /// Judges it again by its series' latest calls. The first call after a change of load looks like
    /// a stall, and so does the first miss of a cache, until more like them have come.
    pub(super) fn judge(&mut self, baselines: &mut Baselines, recorder: &Recorder, now_ns: u64) {
        let (entry, peers) = (self.call.entry, self.call.peers());
        if !self.is_on_trial {
            return;
        }
        let may_be_told = !self.is_told
            && baselines.fresh(recorder, peers).is_exceeded(entry.ns, self.call.pace_ns);
        let baseline = if may_be_told || self.pile_up.is_some() {
            baselines.exact(recorder, peers)
        } else {
            baselines.fresh(recorder, peers)
        };
        self.is_stall = baseline.is_exceeded(entry.ns, self.call.pace_ns);
        self.usual_ns = Some(baseline.usual_ns);

        let (calls_then, total_then_ns) =
            *self.series_then.get_or_insert((baseline.calls_read, baseline.ever.sum_ns));
        let calls_since = baseline.calls_read.saturating_sub(calls_then);
        let mean_since_ns =
            baseline.ever.sum_ns.saturating_sub(total_then_ns).checked_div(calls_since);
        self.is_followed_by_slow_calls = mean_since_ns.is_some_and(|ns| ns >= entry.ns / 2);
        let age_ns = now_ns.saturating_sub(entry.end_ns);
        if let Some(pile_up) = &mut self.pile_up {
            if pile_up.is_over(&entry, baseline, now_ns) {
                (self.is_stall, self.is_on_trial, self.is_followed_by_slow_calls) =
                    (true, false, false);
            } else if age_ns < DOUBT_NS.saturating_add(2 * entry.ns) {
                return;
            }
            self.pile_up = None;
            return;
        }
        self.is_on_trial = if self.is_stall {
            age_ns < AFTERMATH_NS
                || calls_since < CALLS_TO_BE_SURE
                || baseline.recent_calls < WINDOW
        } else {
            age_ns < DOUBT_NS.saturating_add(entry.ns)
        };
    }

    /// Makes it a stall because of the calls that it held up, though it has no usual time.
    pub(super) fn blame(&mut self) {
        (self.is_stall, self.is_on_trial, self.usual_ns) = (true, false, None);
    }

    /// From now on it is kept only if it is among the longest of its series.
    pub(super) fn dismiss(&mut self) {
        (self.is_stall, self.is_on_trial) = (false, false);
        (self.delayed, self.meanwhile) = Default::default();
    }

    /// How much longer than usual it took.
    pub(super) fn excess_ns(&self) -> u64 {
        self.call.entry.ns.saturating_sub(self.usual_ns.unwrap_or(0))
    }

    /// Whether it delayed another call, and is long enough to explain that one's `excess_ns`.
    pub(super) fn held_up(&self, other: &Self, excess_ns: u64) -> bool {
        let (stall, entry) = (&self.call.entry, &other.call.entry);
        if self.has_in_its_backlog(other, excess_ns) {
            return true;
        }
        if entry.end_ns < stall.start_ns()
            || entry.start_ns() > self.delayed.until_ns
            || stall.ns < excess_ns / 3
        {
            return false;
        }
        let is_in_a_delayed_call =
            || other.call.around.iter().any(|&span| self.delayed.includes(span));
        self.delayed.includes(entry.span)
            || entry.overlap_ns(stall) >= excess_ns / 2 && is_in_a_delayed_call()
    }

    /// The batches that clear a stall's backlog are full, and so take longer than usual themselves.
    fn has_in_its_backlog(&self, other: &Self, excess_ns: u64) -> bool {
        let (stall, entry) = (&self.call.entry, &other.call.entry);
        let backlog = stall.end_ns..=self.delayed.until_ns + stall.ns / 100;
        entry.kind == Kind::Entry
            && other.call.thread == self.call.thread
            && self.delayed.left_a_backlog
            && backlog.contains(&entry.start_ns())
            && excess_ns <= stall.ns / 4
    }

    /// Whether the profiler's clock is past the time in which it may have delayed more calls.
    pub(super) fn is_over(&self, now_ns: u64) -> bool {
        self.quiet_ns(now_ns) >= AFTERMATH_NS
    }

    /// The time since it ended, or since its thread got round to the last call that it delayed.
    fn quiet_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.call.entry.end_ns.max(self.delayed.until_ns))
    }

    /// Whether it has ended, and has delayed no more calls, for `ns`. A test's clock may stand
    /// still, so real time counts too.
    pub(super) fn has_waited(&self, ns: u64, now_ns: u64) -> bool {
        self.quiet_ns(now_ns) >= ns || self.changed_at.elapsed().as_nanos() >= ns.into()
    }

    /// Whether nothing more is to be expected of it.
    pub(super) fn is_ripe(&self, now_ns: u64) -> bool {
        self.has_waited(AFTERMATH_NS, now_ns)
    }
}

/// Drops the calls that are not stalls, on trial, or among the longest of their series.
pub(super) fn tidy(kept: &mut Vec<Kept>, recorder: &Recorder) {
    let mut by_length = Vec::from_iter(0..kept.len());
    by_length.sort_by_cached_key(|&at| {
        let entry = &kept[at].call.entry;
        (entry.series.0, entry.measure() as u8, Reverse(entry.ns), entry.end_ns)
    });
    // Each call besides the longest, with its rank in its series.
    let (mut others, mut rank) = (Vec::new(), 0);
    for (nth, &at) in by_length.iter().enumerate() {
        let follows_a_peer =
            nth > 0 && kept[by_length[nth - 1]].call.peers() == kept[at].call.peers();
        rank = if follows_a_peer { rank + 1 } else { 0 };
        kept[at].is_longest = rank < LONGEST;
        if !kept[at].is_longest && kept[at].is_wanted() {
            others.push((at, rank));
        }
    }
    if others.len() > MAX_OTHERS {
        // Stalls stay before calls on trial, and the series that have the most make way first.
        others.sort_by_key(|&(at, rank)| (!kept[at].is_stall, !kept[at].is_told, rank));
        for &(at, _) in &others[MAX_OTHERS..] {
            if kept[at].is_stall && !kept[at].is_told {
                recorder.count(Loss::SlowCallsSkipped);
            }
            kept[at].dismiss();
        }
    }
    // The calls are in no order, which spares moving them all.
    for at in (0..kept.len()).rev() {
        if !kept[at].is_wanted() {
            kept.swap_remove(at);
        }
    }
}
