//! The clock from which all host times are read.

/// How many bits of `Clock::scale` come after the binary point.
const FRACTION_BITS: u32 = 32;

/// Gives nanoseconds since an arbitrary origin. Every hook reads it, so it is aligned to keep other
/// data off its cache lines.
#[repr(align(64))]
pub(crate) struct Clock {
    /// The nanoseconds in one tick, times 2^64. It is set only if we can read the processor's
    /// time-stamp counter directly, with one inlined instruction. `quanta` reads the same counter,
    /// but behind a function call, and takes five times as many instructions to scale the reading.
    direct_scale: Option<u64>,
    /// Reads the time-stamp counter where that is stable, and the system's monotonic clock
    /// elsewhere.
    counter: quanta::Clock,
    /// The nanoseconds in one tick of `counter`, in fixed point.
    scale: u64,
    /// A clock that replaces the real one, such as a test's mock clock.
    custom: Option<CustomClock>,
}

pub(crate) type CustomClock = Box<dyn Fn() -> u64 + Send + Sync>;

/// Reads the processor's time-stamp counter. It gives `None` on any processor but x86-64.
#[inline(always)]
#[allow(unsafe_code)]
fn time_stamp() -> Option<u64> {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    #[cfg(target_arch = "x86_64")]
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Whether `quanta` has chosen the time-stamp counter as its source. It does not say, so we check
/// that its reading falls between two of our own readings of that counter. A wrong "no" costs only
/// speed.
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

    /// Reads the custom clock or `quanta`, when the time-stamp counter cannot be read directly.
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
