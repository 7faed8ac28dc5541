//! The source of host time.

const FRACTION_BITS: u32 = 32;

/// Gives nanoseconds since an arbitrary origin. Every hook reads it, so it shares no cache line.
#[repr(align(64))]
pub(crate) struct Clock {
    /// The nanoseconds of a tick as a fraction of 2^64, if we can read the processor's time-stamp
    /// counter in place. `quanta` does that behind a call, and scales in five times the instructions.
    direct_scale: Option<u64>,
    /// That counter where it is stable, and the system's monotonic clock elsewhere.
    counter: quanta::Clock,
    /// The nanoseconds of one of its ticks, in fixed point.
    scale: u64,
    custom: Option<CustomClock>,
}

pub(crate) type CustomClock = Box<dyn Fn() -> u64 + Send + Sync>;

#[inline(always)]
#[allow(unsafe_code)]
fn time_stamp() -> Option<u64> {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    #[cfg(target_arch = "x86_64")]
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// `quanta` does not say which source it chose, but only that counter falls between two readings
/// of itself. A wrong "no" costs only speed.
fn reads_time_stamps(counter: &quanta::Clock) -> bool {
    let (before, ticks, after) = (time_stamp(), Some(counter.raw()), time_stamp());
    before <= ticks && ticks <= after
}

impl Clock {
    /// The first call in a process calibrates the counter, so that no span has to.
    pub(crate) fn new(custom: Option<CustomClock>) -> Self {
        let counter = quanta::Clock::new();
        let is_direct = custom.is_none() && reads_time_stamps(&counter);
        let scale = counter.delta_as_nanos(0, 1 << FRACTION_BITS);
        let direct_scale = scale.checked_mul(1 << (64 - FRACTION_BITS)).filter(|_| is_direct);
        Self { direct_scale, counter, scale, custom }
    }

    pub(crate) fn is_custom(&self) -> bool {
        self.custom.is_some()
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> u64 {
        match self.direct_scale.and_then(|scale| Some((time_stamp()?, scale))) {
            Some((ticks, scale)) => ((u128::from(ticks) * u128::from(scale)) >> 64) as u64,
            None => self.now_by_a_call(),
        }
    }

    #[cold]
    fn now_by_a_call(&self) -> u64 {
        match &self.custom {
            Some(now) => now(),
            None => {
                ((u128::from(self.counter.raw()) * u128::from(self.scale)) >> FRACTION_BITS) as u64
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Clock;

    #[test]
    fn a_direct_reading_is_on_the_same_scale_as_the_others() {
        let clock = Clock::new(None);
        let in_order = |_| [clock.now_by_a_call(), clock.now(), clock.now_by_a_call()].is_sorted();
        // A move to another core may upset a few.
        assert!((0..100).map(in_order).filter(|&is| is).count() > 90);
    }
}
