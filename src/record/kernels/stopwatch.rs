//! A stopwatch, which measures for how long a device has been observed.

/// Sums the periods in which it was running. It has no clock, so the caller passes in the time.
#[derive(Clone, Copy, Default)]
pub(super) struct Stopwatch {
    earlier_ns: u64,
    running_since: Option<u64>,
}

impl Stopwatch {
    pub(super) fn read(&self, now_ns: u64) -> u64 {
        self.earlier_ns + self.running_since.map_or(0, |since| now_ns.saturating_sub(since))
    }

    pub(super) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub(super) fn set_running(&mut self, is_running: bool, now_ns: u64) {
        *self = Self { earlier_ns: self.read(now_ns), running_since: is_running.then_some(now_ns) };
    }

    /// Sets it to zero. If it is running, it keeps running.
    pub(super) fn reset(&mut self, now_ns: u64) {
        *self = Self { earlier_ns: 0, running_since: self.running_since.map(|_| now_ns) };
    }
}
