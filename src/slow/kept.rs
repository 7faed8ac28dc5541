//! A call that is kept, whether it is a stall, and which calls make way.

use std::cmp::Reverse;
use std::time::Instant;

use super::baseline::{Baseline, WINDOW};
use super::delayed::Delayed;
use super::explain::Explanation;
use super::meanwhile::Neighbour;
use super::sampler::ThreadTimes;
use crate::record::Recorder;
use crate::record::timeline::{LONGEST, LongCall};
use crate::snapshot::Loss;

/// How long after a stall the calls that it made slow are expected to end.
pub(super) const AFTERMATH_NS: u64 = 500_000_000;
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
    /// It is given when the call is first listed, so an interval has the calls that are new in it.
    pub(super) number: Option<u64>,
    pub(super) is_longest: bool,
    pub(super) is_stall: bool,
    /// The median of its series when it was last judged.
    pub(super) usual_ns: u64,
    /// While it is still being judged, the number of calls that its series had at its arrival.
    on_trial: Option<u64>,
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
        series_calls: u64,
        thread_times: Option<ThreadTimes>,
    ) -> Self {
        Self {
            on_trial: call.is_suspect.then_some(series_calls),
            call,
            details,
            end_unix_ns,
            number: None,
            is_longest: false,
            is_stall: false,
            usual_ns: 0,
            explanation: None,
            delayed: Delayed::default(),
            meanwhile: Vec::new(),
            thread_times,
            changed_at: Instant::now(),
            is_told: false,
        }
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.on_trial.is_some()
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.is_longest || self.is_stall || self.is_on_trial()
    }

    /// Judges it again by its series' latest calls. The first call after a change of load looks like
    /// a stall, and so does the first miss of a cache, until more like them have come.
    pub(super) fn judge(&mut self, baseline: &Baseline, now_ns: u64) {
        let (entry, Some(calls_then)) = (self.call.entry, self.on_trial) else { return };
        self.is_stall = baseline.is_exceeded(entry.ns, self.call.pace_ns);
        self.usual_ns = baseline.usual_ns;
        let age_ns = now_ns.saturating_sub(entry.end_ns);
        let is_sure = if self.is_stall {
            age_ns >= AFTERMATH_NS
                && baseline.calls >= calls_then + CALLS_TO_BE_SURE
                && baseline.recent_calls >= WINDOW
        } else {
            age_ns >= DOUBT_NS.saturating_add(entry.ns)
        };
        if is_sure {
            self.on_trial = None;
        }
    }

    /// From now on it is kept only if it is among the longest of its series.
    pub(super) fn dismiss(&mut self) {
        (self.is_stall, self.on_trial) = (false, None);
        (self.delayed, self.meanwhile) = Default::default();
    }

    /// How much longer than usual it took.
    pub(super) fn excess_ns(&self) -> u64 {
        self.call.entry.ns.saturating_sub(self.usual_ns)
    }

    /// Whether the profiler's clock is past the time in which it may have delayed more calls.
    pub(super) fn is_over(&self, now_ns: u64) -> bool {
        now_ns >= self.call.entry.end_ns.max(self.delayed.until_ns).saturating_add(AFTERMATH_NS)
    }

    /// Whether nothing more is to be expected of it. A test's clock may stand still, so real time counts too.
    pub(super) fn is_ripe(&self, now_ns: u64) -> bool {
        self.is_over(now_ns) || self.changed_at.elapsed().as_nanos() >= AFTERMATH_NS.into()
    }
}

/// Drops the calls that are not stalls, on trial, or among the longest of their series.
pub(super) fn tidy(kept: &mut Vec<Kept>, recorder: &Recorder) {
    let mut order = Vec::from_iter(kept.iter().enumerate().map(|(at, one)| {
        let (series, measure) = one.call.peers();
        ((series.0, measure as u8), Reverse(one.call.entry.ns), at)
    }));
    order.sort_unstable();
    // Each call besides the longest, with its rank in its series.
    let mut others = Vec::new();
    for peers in order.chunk_by(|a, b| a.0 == b.0) {
        for (rank, &(.., at)) in peers.iter().enumerate() {
            let one = &mut kept[at];
            one.is_longest = rank < LONGEST;
            if !one.is_longest && one.is_wanted() {
                others.push((!one.is_stall, !one.is_told, rank, at));
            }
        }
    }
    others.sort_unstable();
    for &(.., at) in others.iter().skip(MAX_OTHERS) {
        if kept[at].is_stall && !kept[at].is_told {
            recorder.count(Loss::SlowCallsSkipped);
        }
        kept[at].dismiss();
    }
    kept.retain(Kept::is_wanted);
}
