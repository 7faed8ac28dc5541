//! Decides how often a query set is read. We submit nothing ourselves, so a *reading* is a few
//! commands that we add to one of the program's encoders. This file chooses those encoders.

use std::time::{Duration, Instant};

/// A reading costs as much as timing several passes. So a batch that is still being filled is read
/// only after this many encoders, or after this long.
const ENCODERS_APART: u32 = 8;
const TIME_APART: Duration = Duration::from_millis(50);
/// After this many failed readings in a row, their count starts again from one, so that readings
/// never get too rare.
const MAX_FAILURES: u32 = 64;

pub(crate) struct Schedule {
    /// When the batch was made or last read.
    last_reading: Instant,
    /// How many new encoders we have seen since then.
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
    /// Counts a new encoder, and returns whether it should read the batch. `is_filling` says
    /// whether new passes are still being added to the batch.
    pub(crate) fn is_due(&mut self, is_filling: bool) -> bool {
        self.encoders_since = self.encoders_since.saturating_add(1);
        if self.failures > 0 {
            // A program may drop the first encoder of every frame. So we skip one more encoder
            // after each failure, until a reading lands on an encoder that is submitted.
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
