//! Says when to do a job again, so that it takes a small share of a core however long it grows.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// The pause after a job is this many times the job's own length, within its bounds.
const PAUSE_PER_WORK: u32 = 400;

pub(super) struct Schedule {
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

    /// A test's clock may run far ahead of real time, or stand still, so both count.
    pub(super) fn is_due(&self, now_ns: u64) -> bool {
        let (then, then_ns) = self.done_at;
        then.elapsed().max(Duration::from_nanos(now_ns.saturating_sub(then_ns))) >= self.pause
    }

    pub(super) fn run(&mut self, now_ns: u64, job: impl FnOnce()) {
        let began = Instant::now();
        job();
        self.pause =
            (began.elapsed() * PAUSE_PER_WORK).clamp(*self.bounds.start(), *self.bounds.end());
        self.done_at = (Instant::now(), now_ns);
    }
}
