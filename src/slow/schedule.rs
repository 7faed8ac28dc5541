//! Decides when a repeated job runs next. A job that takes longer runs less often, so that it keeps
//! to a small share of a core.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// The pause after a job is this many times as long as the job took, within the schedule's bounds.
const PAUSE_PER_WORK: u32 = 400;

pub(super) struct Schedule {
    /// The shortest and the longest pause.
    bounds: RangeInclusive<Duration>,
    pub(super) pause: Duration,
    /// When the job was last done, in real time and by the profiler's clock.
    done_at: (Instant, u64),
}

impl Schedule {
    pub(super) fn new(shortest_ms: u64, longest_ms: u64) -> Self {
        let pause = Duration::from_millis(shortest_ms);
        Self {
            bounds: pause..=Duration::from_millis(longest_ms),
            pause,
            done_at: (Instant::now(), 0),
        }
    }

    /// Whether the pause is over, either in real time or by the profiler's clock, which reads
    /// `now_ns`. Both count, because a test's clock may run far ahead of real time, or stand still.
    pub(super) fn is_due(&self, now_ns: u64) -> bool {
        let (then, then_ns) = self.done_at;
        then.elapsed().max(Duration::from_nanos(now_ns.saturating_sub(then_ns))) >= self.pause
    }

    /// Runs the job now, and sets the next pause from how long it took.
    pub(super) fn run(&mut self, now_ns: u64, job: impl FnOnce()) {
        let began = Instant::now();
        job();
        self.pause =
            (began.elapsed() * PAUSE_PER_WORK).clamp(*self.bounds.start(), *self.bounds.end());
        self.done_at = (Instant::now(), now_ns);
    }
}
