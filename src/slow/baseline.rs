//! What each series' recent calls took, and the limit that follows from that.
//!
//! The histograms count from the start. The recent calls are those totals less an earlier copy.

use foldhash::HashMap;

use super::rule;
use crate::record::timeline::{LengthKind, Peers};
use crate::record::{Recorder, SeriesId};
use crate::snapshot::Distribution;

/// A baseline has between one and two windows of calls. A young series has shorter windows, so
/// that it soon forgets its warm-up.
pub(super) const WINDOW: u64 = 2000;
const SHORTEST_WINDOW: u64 = 400;
/// A limit from fewer calls is still falling fast, so the hooks are not given it.
const FEWEST_TO_SETTLE: u64 = 200;

#[derive(Default)]
pub(super) struct Baselines {
    all: HashMap<Peers, Baseline>,
    round: u64,
}

#[derive(Default)]
pub(super) struct Baseline {
    /// The totals as they were when the window before this one began, and when this one did.
    window_starts: [Distribution; 2],
    /// How many calls the series had when it was last counted, and when it was last read.
    calls: u64,
    pub(super) calls_read: u64,
    counted_in_round: u64,
    pub(super) recent_calls: u64,
    /// The median of the recent calls.
    pub(super) usual_ns: u64,
    pub(super) limit_ns: Option<u64>,
    /// All calls so far.
    pub(super) ever: Distribution,
    /// How many spans of the series had closed.
    closed: u64,
}

impl Baselines {
    /// A baseline is brought up to date at most once between two calls of this.
    pub(super) fn begin_round(&mut self) {
        self.round += 1;
    }

    /// Reads the series that have had a window's worth of calls since they were last read.
    pub(super) fn sweep(&mut self, recorder: &Recorder) {
        for (peers, _) in
            recorder.timeline().into_iter().flat_map(|timeline| timeline.inbox.gates())
        {
            self.update(recorder, peers, |baseline| baseline.calls_read.min(WINDOW));
        }
    }

    /// A baseline that is good enough to judge a call by.
    pub(super) fn fresh(&mut self, recorder: &Recorder, peers: Peers) -> &Baseline {
        self.update(recorder, peers, |baseline| baseline.recent_calls / 4)
    }

    /// A baseline that has every call so far.
    pub(super) fn exact(&mut self, recorder: &Recorder, peers: Peers) -> &Baseline {
        self.update(recorder, peers, |_| 0)
    }

    /// Whether a series' calls come to an end, as those of `request` do and that of `main` does not.
    pub(super) fn has_finished_calls(&mut self, recorder: &Recorder, series: SeriesId) -> bool {
        [LengthKind::Lifetime, LengthKind::Entry].into_iter().any(|measure| {
            let is_known =
                self.all.get(&(series, measure)).is_some_and(|baseline| baseline.closed > 1);
            is_known || self.fresh(recorder, (series, measure)).closed > 1
        })
    }

    /// Reads a series again if its baseline lacks more calls than `may_lack` allows.
    fn update(
        &mut self,
        recorder: &Recorder,
        peers: Peers,
        may_lack: fn(&Baseline) -> u64,
    ) -> &Baseline {
        let baseline = self.all.entry(peers).or_default();
        if std::mem::replace(&mut baseline.counted_in_round, self.round) != self.round {
            baseline.calls = recorder.count_of(peers);
        }
        if baseline.calls.saturating_sub(baseline.calls_read) > may_lack(baseline) {
            baseline.read(recorder, peers);
        }
        baseline
    }

    /// Whether an entry that has been open for `age_ns` is past its series' limit.
    pub(super) fn is_overdue(&self, series: SeriesId, age_ns: u64) -> bool {
        self.limit_ns((series, LengthKind::Entry)).is_some_and(|limit_ns| age_ns >= limit_ns)
    }

    /// A series' limit as of its last reading, if that came from enough calls to rely on.
    pub(super) fn settled_limit_ns(&self, peers: Peers) -> Option<u64> {
        self.all.get(&peers).filter(|baseline| baseline.calls_read >= FEWEST_TO_SETTLE)?.limit_ns
    }

    /// A series' limit as of its last reading.
    pub(super) fn limit_ns(&self, peers: Peers) -> Option<u64> {
        self.all.get(&peers)?.limit_ns
    }
}

impl Baseline {
    fn read(&mut self, recorder: &Recorder, peers @ (series, measure): Peers) {
        let totals = recorder.totals_of(series);
        let ever = match measure {
            LengthKind::Entry => &totals.host_distribution,
            LengthKind::Lifetime => &totals.lifetime_distribution,
        };
        let window = (ever.count() / 2).clamp(SHORTEST_WINDOW, WINDOW);
        if ever.count() >= self.window_starts[1].count() + window {
            self.window_starts.swap(0, 1);
            self.window_starts[1].clone_from(ever);
        }
        let recent = ever.since(&self.window_starts[0]);
        // Take a request that has one long poll and a hundred quick ones. The long poll is rare among
        // the entries, but it is ordinary, since every call has one.
        let is_polled = measure == LengthKind::Entry && totals.closed_in_turn >= 10;
        let entries_a_call = if is_polled { totals.entries / totals.closed.max(1) } else { 1 };
        self.limit_ns = rule::limit_ns(&recent, ever, recent.count() / entries_a_call.max(1));
        self.closed = totals.closed;
        self.usual_ns = recent.median_ns().unwrap_or(0);
        (self.calls_read, self.recent_calls) = (self.calls, recent.count());
        self.ever.clone_from(ever);

        if let Some((timeline, limit_ns)) = recorder.timeline().zip(self.limit_ns)
            && ever.count() >= FEWEST_TO_SETTLE
        {
            // The limit may fall a little before the series is read again. With more slack than this,
            // the last long call before a fall in load would be judged by the quick calls after it.
            timeline.inbox.gate(peers).set_threshold(limit_ns - limit_ns / 4);
        }
    }

    /// Whether a call of `ns` is past the limit. If the calls just before it took far longer than
    /// usual, as in a warm-up, the limit grows with their `pace_ns`.
    pub(super) fn is_exceeded(&self, ns: u64, pace_ns: u64) -> bool {
        let slowness = (pace_ns as f64 / (2 * self.usual_ns.max(1)) as f64).max(1.0);
        self.limit_ns.is_some_and(|limit_ns| ns as f64 >= limit_ns as f64 * slowness)
    }
}
