//! Numbers that one thread writes and any thread reads.
//!
//! With a single writer, an addition can be a plain load and store, which costs far less than an
//! atomic read-modify-write.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::base::sync::AtomicU64;

/// An integer that only one thread at a time may write. A reader that sees a value also sees all
/// that the writer wrote before that value.
#[derive(Default)]
pub(crate) struct Cell(AtomicU64);

impl Cell {
    pub(crate) fn new(value: u64) -> Self {
        Self(AtomicU64::new(value))
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Release);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.0.load(Relaxed).wrapping_add(amount));
    }

    /// Sets it to zero, and returns what it was.
    #[inline]
    pub(crate) fn take(&self) -> u64 {
        let value = self.0.load(Relaxed);
        self.set(0);
        value
    }
}

/// The sum of a quantity, as a float. It has no value until something is added. Only the methods
/// whose names end in `_shared` allow several writers.
pub(crate) struct Amount(AtomicU64);

/// The bits of an [`Amount`] that has no value.
const ABSENT: u64 = f64::NAN.to_bits();

#[inline]
fn decode(bits: u64) -> Option<f64> {
    (bits != ABSENT).then(|| f64::from_bits(bits))
}

/// Adds to a sum, and stops at the largest finite number, since JSON has no infinity.
#[inline]
fn finite_sum(sum: Option<f64>, amount: f64) -> f64 {
    (sum.unwrap_or(0.0) + amount).min(f64::MAX)
}

impl Default for Amount {
    fn default() -> Self {
        Self(AtomicU64::new(ABSENT))
    }
}

impl Amount {
    #[inline]
    pub(crate) fn get(&self) -> Option<f64> {
        decode(self.0.load(Acquire))
    }

    #[inline]
    pub(crate) fn add(&self, amount: f64) {
        self.0.store(finite_sum(self.get(), amount).to_bits(), Release);
    }

    #[inline]
    pub(crate) fn reset(&self) {
        self.0.store(ABSENT, Release);
    }

    /// Like `add`, for an amount with several writers.
    pub(crate) fn add_shared(&self, amount: f64) {
        let add = |bits: u64| Some(finite_sum(decode(bits), amount).to_bits());
        let _ = self.0.fetch_update(Release, Relaxed, add);
    }

    /// Empties an amount that has several writers, and returns its value.
    #[inline]
    pub(crate) fn take_shared(&self) -> Option<f64> {
        // An empty amount costs only this load, and not the dearer swap.
        self.get()?;
        decode(self.0.swap(ABSENT, Acquire))
    }
}
