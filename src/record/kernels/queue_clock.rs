//! Converts times on the clock of a program's GPU queue to the host's clock. The timeline needs
//! that to draw the queue's work, and the gaps of a calibrated queue need it to be explained.
//!
//! `GpuQueue::calibrate` gives the offset between the two clocks. If the program has not called it,
//! the offset is estimated from two rules: work cannot start before `GpuQueue::work` was called,
//! and cannot end after `GpuWork::done` was. The estimate moves only when a piece of work would
//! break a rule, so the pieces keep their spacing.

use super::Began;

/// If the queue's clock jumps back by this much, it is taken to have wrapped round, since drift
/// cannot explain such a jump. A timestamp counter may have as few as 36 bits, and with ticks of a
/// nanosecond it then wraps every 68 seconds.
const LEAST_WRAP_NS: u64 = 30_000_000_000;

/// A calibration no longer holds once work seems to start this long before its launch, or to end
/// this long after `done`.
const MAX_DRIFT_NS: i128 = 1_000_000;

/// The times of one piece of work.
#[derive(Clone, Copy)]
pub(super) struct WorkTimes {
    /// The start and the end are on the queue's clock.
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    /// When `work` was called, and when `done` was, on the host's clock.
    pub(super) launch_ns: u64,
    pub(super) done_ns: u64,
}

impl WorkTimes {
    /// Whether the work fits between the calls of `work` and `done`. It does not if the program
    /// called `work` only after the work had run, and `launch_ns` is then no real launch.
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
    /// The piece of work that has the latest end on the queue's clock.
    latest_work: Option<WorkTimes>,
}

impl QueueClock {
    pub(super) fn calibrate(&mut self, queue_ns: u64, host_ns: u64) {
        self.offset_ns = Some(i128::from(host_ns) - i128::from(queue_ns));
        (self.is_calibrated, self.has_drifted) = (true, false);
    }

    /// Checks a piece of work against the calibration. It returns true if this or any earlier piece
    /// has shown that the clocks have drifted apart since, so far that a gap could be blamed on the
    /// wrong span.
    pub(super) fn check_for_drift(&mut self, work: WorkTimes) -> bool {
        let offset_ns = self.offset_ns.unwrap_or(0);
        let early_ns = i128::from(work.launch_ns) - (i128::from(work.start_ns) + offset_ns);
        let late_ns = i128::from(work.end_ns) + offset_ns - i128::from(work.done_ns);
        self.has_drifted |=
            work.could_have_run_since_launch() && early_ns.max(late_ns) > MAX_DRIFT_NS;
        self.has_drifted
    }

    /// Returns whether a piece of work shows that the queue's clock has wrapped round or restarted.
    /// It does if it was launched after another piece was done, and yet has earlier timestamps. The
    /// piece is remembered for the next check.
    pub(super) fn check_for_jump_back(&mut self, work: WorkTimes) -> bool {
        let latest_work = self.latest_work.unwrap_or(work);
        let least_jump_ns = if work.could_have_run_since_launch() { 0 } else { LEAST_WRAP_NS };
        let has_jumped_back = work.launch_ns >= latest_work.done_ns
            && latest_work.start_ns.saturating_sub(work.end_ns) > least_jump_ns;
        if has_jumped_back || work.end_ns >= latest_work.end_ns {
            self.latest_work = Some(work);
        }
        has_jumped_back
    }

    /// When the work began, on the host's clock. With no calibration, this also updates the
    /// estimate of the offset.
    pub(super) fn began(&mut self, work: WorkTimes) -> Began {
        let least_offset_ns = i128::from(work.launch_ns) - i128::from(work.start_ns);
        let greatest_offset_ns = i128::from(work.done_ns) - i128::from(work.end_ns);
        let offset_ns = self.offset_ns.unwrap_or(least_offset_ns);
        // A calibration from before the clock wrapped round is of no more use.
        self.is_calibrated &= least_offset_ns - offset_ns < i128::from(LEAST_WRAP_NS);
        if self.is_calibrated {
            return Began::from_offset(work.start_ns, offset_ns as u64);
        }
        let offset_ns = offset_ns.min(greatest_offset_ns).max(least_offset_ns);
        self.offset_ns = Some(offset_ns);
        Began::About(work.start_ns.wrapping_add(offset_ns as u64))
    }
}
