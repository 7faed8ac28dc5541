//! Relates the clock of a program's queue to the host's, so that the timeline can draw its work,
//! and so that the gaps of a calibrated queue can be explained.
//!
//! If the program has not called `calibrate`, the offset between them is estimated. Work cannot
//! start before `work` was called, or end after `done` was. The estimate moves only when a piece of work
//! would break one of those rules, so the pieces keep their spacing.

use super::Began;

/// A timestamp counter may have as few as 36 bits, which with ticks of a nanosecond wrap round every
/// 68 seconds. A jump of this size cannot come from drift, so it is taken for such a wrap.
const LEAST_STEP_BACK_NS: u64 = 30_000_000_000;

/// A calibration no longer holds once work seems to start this long before its launch, or to end this long
/// after `done`.
const MAX_DRIFT_NS: i128 = 1_000_000;

/// The times of one piece of work.
#[derive(Clone, Copy)]
pub(super) struct Times {
    /// The start and the end are on the queue's clock.
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    /// When `work` was called, and when `done` was, on the host's clock.
    pub(super) launch_ns: u64,
    pub(super) done_ns: u64,
}

impl Times {
    /// It is false if the program called `work` only once it had the times.
    pub(super) fn could_have_run_since_launch(&self) -> bool {
        self.done_ns.saturating_sub(self.launch_ns) >= self.end_ns - self.start_ns
    }
}

#[derive(Default)]
pub(super) struct QueueClock {
    /// The host's time minus the queue's.
    offset_ns: Option<i128>,
    is_calibrated: bool,
    /// Whether some work has shown that the latest calibration no longer holds.
    has_drifted: bool,
    /// The work that has ended latest by the queue's clock.
    latest: Option<Times>,
}

impl QueueClock {
    pub(super) fn calibrate(&mut self, queue_ns: u64, host_ns: u64) {
        self.offset_ns = Some(i128::from(host_ns) - i128::from(queue_ns));
        (self.is_calibrated, self.has_drifted) = (true, false);
    }

    /// Notes a piece of work, and returns whether the clocks have drifted so far apart since the
    /// calibration that a gap could be given to the wrong span.
    pub(super) fn has_drifted(&mut self, work: Times) -> bool {
        let offset_ns = self.offset_ns.unwrap_or(0);
        let early_ns = i128::from(work.launch_ns) - (i128::from(work.start_ns) + offset_ns);
        let late_ns = i128::from(work.end_ns) + offset_ns - i128::from(work.done_ns);
        self.has_drifted |=
            work.could_have_run_since_launch() && early_ns.max(late_ns) > MAX_DRIFT_NS;
        self.has_drifted
    }

    /// Notes a piece of work, and returns whether the queue's clock has wrapped round or restarted.
    /// That shows in work that was launched after another had ended, and is stamped before it.
    pub(super) fn has_stepped_back(&mut self, work: Times) -> bool {
        let latest = self.latest.unwrap_or(work);
        let least_step_ns = if work.could_have_run_since_launch() { 0 } else { LEAST_STEP_BACK_NS };
        let has_stepped_back = work.launch_ns >= latest.done_ns
            && latest.start_ns.saturating_sub(work.end_ns) > least_step_ns;
        if has_stepped_back || work.end_ns >= latest.end_ns {
            self.latest = Some(work);
        }
        has_stepped_back
    }

    /// When the work began, on the host's clock.
    pub(super) fn began(&mut self, work: Times) -> Began {
        let least = i128::from(work.launch_ns) - i128::from(work.start_ns);
        let most = i128::from(work.done_ns) - i128::from(work.end_ns);
        let offset_ns = self.offset_ns.unwrap_or(least);
        // A calibration from before the clock wrapped round is of no more use.
        self.is_calibrated &= least - offset_ns < i128::from(LEAST_STEP_BACK_NS);
        if self.is_calibrated {
            return Began::from_offset(work.start_ns, offset_ns as u64);
        }
        let offset_ns = offset_ns.min(most).max(least);
        self.offset_ns = Some(offset_ns);
        Began::About(work.start_ns.wrapping_add(offset_ns as u64))
    }
}
