//! Follows how long each series' recent calls took, and keeps the series' *limit*: the length from
//! which a call is a stall.
//!
//! A series' histogram counts every call since the start, and does not say which are recent. So a
//! baseline saves a copy of the histogram now and then, and subtracts an old copy from the present
//! histogram. The calls between two copies are a *window*.

use foldhash::HashMap;

use super::stall_limit;
use crate::record::timeline::{LengthKind, Peers};
use crate::record::{Recorder, SeriesId};
use crate::snapshot::Distribution;

/// The number of calls in a full window. The recent calls are the last whole window and the one
/// that is filling. A young series has shorter windows, so that it soon forgets its warm-up.
pub(super) const WINDOW: u64 = 2000;
const SHORTEST_WINDOW: u64 = 400;
/// The calls that a series needs before its limit is reliable. A limit from fewer calls is still
/// falling fast, so the hooks do not use it to filter calls.
const CALLS_FOR_A_RELIABLE_LIMIT: u64 = 200;

/// The baselines of all series. A series may have two: one of its entries, and one of its whole
/// calls.
#[derive(Default)]
pub(super) struct Baselines {
    all: HashMap<Peers, Baseline>,
    /// It counts the calls of `begin_review`.
    review: u64,
}

/// The lengths of one series' calls, as of the last time that its histogram was read.
#[derive(Default)]
pub(super) struct Baseline {
    /// Copies of the histogram from the start of the previous window, and of the current one.
    window_starts: [Distribution; 2],
    /// How many calls the series had when they were last counted. Counting is far cheaper than
    /// reading the histogram, so the count decides when to read.
    calls_counted: u64,
    counted_in_review: u64,
    /// The value of `calls_counted` when the histogram was last read.
    pub(super) calls_read: u64,
    pub(super) recent_calls: u64,
    /// The median of the recent calls.
    pub(super) usual_ns: u64,
    /// The length from which a call is a stall. It is `None` while the series has too few calls.
    pub(super) limit_ns: Option<u64>,
    /// The lengths of all calls since the start.
    pub(super) all_lengths: Distribution,
    /// How many spans of the series had closed.
    closed: u64,
}

impl Baselines {
    /// Lets each series' calls be counted again. They are counted at most once in a review, so each
    /// histogram is read at most once too.
    pub(super) fn begin_review(&mut self) {
        self.review += 1;
    }

    /// Reads each series whose calls have doubled, or grown by a full window, since it was last
    /// read.
    pub(super) fn update_outdated(&mut self, recorder: &Recorder) {
        let Some(timeline) = recorder.timeline() else { return };
        for (peers, _) in timeline.inbox.all_series() {
            self.update(recorder, peers, |baseline| baseline.calls_read.min(WINDOW));
        }
    }

    /// A series' baseline, which is recent enough to judge a call by but may lack the latest calls.
    pub(super) fn fresh(&mut self, recorder: &Recorder, peers: Peers) -> &Baseline {
        self.update(recorder, peers, |baseline| baseline.recent_calls / 4)
    }

    /// A series' baseline, with every call that has been counted in this review.
    pub(super) fn exact(&mut self, recorder: &Recorder, peers: Peers) -> &Baseline {
        self.update(recorder, peers, |_| 0)
    }

    /// Whether more than one call of a series has ended. That is true of a span such as `request`,
    /// and false of one such as `main`.
    pub(super) fn has_finished_calls(&mut self, recorder: &Recorder, series: SeriesId) -> bool {
        for length_kind in [LengthKind::Lifetime, LengthKind::Entry] {
            let peers = (series, length_kind);
            let is_known = self.all.get(&peers).is_some_and(|baseline| baseline.closed > 1);
            if is_known || self.fresh(recorder, peers).closed > 1 {
                return true;
            }
        }
        false
    }

    /// Returns a series' baseline. If that lacks more calls than `max_missing_calls` allows, it
    /// reads the histogram again first.
    fn update(
        &mut self,
        recorder: &Recorder,
        peers: Peers,
        max_missing_calls: fn(&Baseline) -> u64,
    ) -> &Baseline {
        let baseline = self.all.entry(peers).or_default();
        if baseline.counted_in_review != self.review {
            baseline.counted_in_review = self.review;
            baseline.calls_counted = recorder.count_of(peers);
        }
        let missing_calls = baseline.calls_counted.saturating_sub(baseline.calls_read);
        if missing_calls > max_missing_calls(baseline) {
            baseline.read(recorder, peers);
        }
        baseline
    }

    /// Whether an entry that has been open for `age_ns` is past its series' limit.
    pub(super) fn is_overdue(&self, series: SeriesId, age_ns: u64) -> bool {
        self.limit_ns((series, LengthKind::Entry)).is_some_and(|limit_ns| age_ns >= limit_ns)
    }

    /// A series' limit as of its last reading, if the series had enough calls to rely on it.
    pub(super) fn reliable_limit_ns(&self, peers: Peers) -> Option<u64> {
        let baseline = self.all.get(&peers)?;
        if baseline.calls_read >= CALLS_FOR_A_RELIABLE_LIMIT { baseline.limit_ns } else { None }
    }

    /// A series' limit as of its last reading.
    pub(super) fn limit_ns(&self, peers: Peers) -> Option<u64> {
        self.all.get(&peers)?.limit_ns
    }
}

impl Baseline {
    /// Reads the series' histogram, works out the limit from it, and passes that on to the hooks.
    fn read(&mut self, recorder: &Recorder, peers: Peers) {
        let (series, length_kind) = peers;
        let totals = recorder.totals_of(series);
        let all = match length_kind {
            LengthKind::Entry => &totals.host_distribution,
            LengthKind::Lifetime => &totals.lifetime_distribution,
        };
        let window = (all.count() / 2).clamp(SHORTEST_WINDOW, WINDOW);
        if all.count() >= self.window_starts[1].count() + window {
            self.window_starts.swap(0, 1);
            self.window_starts[1].clone_from(all);
        }
        let recent = all.since(&self.window_starts[0]);
        // Take a request that has one long poll and a hundred quick ones. The long poll is rare
        // among the entries, but it is ordinary, since every request has one. So for the polls of
        // futures, rarity is judged against the number of whole calls.
        let are_polls = length_kind == LengthKind::Entry && totals.closed_in_turn >= 10;
        let entries_per_call = if are_polls { totals.entries / totals.closed.max(1) } else { 1 };
        let whole_calls = recent.count() / entries_per_call.max(1);
        self.limit_ns = stall_limit::limit_ns(&recent, all, whole_calls);
        self.closed = totals.closed;
        self.usual_ns = recent.median_ns().unwrap_or(0);
        self.calls_read = self.calls_counted;
        self.recent_calls = recent.count();
        self.all_lengths.clone_from(all);

        if let Some(timeline) = recorder.timeline()
            && let Some(limit_ns) = self.limit_ns
            && all.count() >= CALLS_FOR_A_RELIABLE_LIMIT
        {
            // The hooks hand over a call as a possible stall only if it reaches this threshold.
            // That is a quarter below the limit, which may fall a little before the next reading.
            // It must not be much lower: the last long call before a fall in load would then be
            // handed over, and be judged by the quick calls after it.
            timeline.inbox.of_series(peers).set_threshold(limit_ns - limit_ns / 4);
        }
    }

    /// Whether a call that took `ns` is past the limit.
    ///
    /// `recent_average_ns` is how long the calls just before it took on its thread, or zero to
    /// ignore them. If they took over twice as long as usual, as in a warm-up, the limit grows in
    /// proportion.
    pub(super) fn is_past_limit(&self, ns: u64, recent_average_ns: u64) -> bool {
        let slowness = (recent_average_ns as f64 / (2 * self.usual_ns.max(1)) as f64).max(1.0);
        self.limit_ns.is_some_and(|limit_ns| ns as f64 >= limit_ns as f64 * slowness)
    }
}
