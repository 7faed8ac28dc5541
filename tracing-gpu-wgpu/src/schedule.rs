//! Chooses the encoders of the program's that read a batch's times.

use std::time::{Duration, Instant};

/// A reading costs as much as timing several passes. So a batch that is still being filled is read
/// only after this many encoders, or after this long.
const ENCODERS_APART: u32 = 8;
const TIME_APART: Duration = Duration::from_millis(50);
/// Past this many failures in a row, the count starts again, so that readings never get too rare.
const MAX_FAILURES: u32 = 64;

pub(crate) struct Schedule {
    /// When the batch was made or last read, and how many encoders have come since.
    last_reading: Instant,
    encoders_since: u32,
    /// How many readings in a row have brought no times.
    failures: u32,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { last_reading: Instant::now(), encoders_since: 0, failures: 0 }
    }
}

impl Schedule {
    /// Counts a new encoder, and returns whether it should read the batch.
    pub(crate) fn is_due(&mut self, is_filling: bool) -> bool {
        self.encoders_since = self.encoders_since.saturating_add(1);
        if self.failures > 0 {
            // A program may drop the first encoder of every frame. So each failure has one more
            // encoder passed over, until the reading lands on one that is submitted.
            return self.encoders_since > self.failures;
        }
        !is_filling
            || self.encoders_since >= ENCODERS_APART
            || self.last_reading.elapsed() >= TIME_APART
    }

    pub(crate) fn note_reading(&mut self, has_brought_times: bool) {
        let failures = if has_brought_times { 0 } else { self.failures % MAX_FAILURES + 1 };
        *self = Self { failures, ..Self::default() };
    }
}
