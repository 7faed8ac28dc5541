//! What the streams of one CUDA context share: spare events, and the [`ClockAnchor`] that relates
//! the GPU's clock to the host's.

use std::sync::Mutex;

use super::driver::{Driver, Event, Handle, Outcome};
use super::exit_guard::is_exiting_or_forked;
use crate::base::clock::Clock;
use crate::base::sync::{lock, lock_in_parent};

/// The two clocks drift apart, so a reference event is replaced once it is this old.
const RENEW_AFTER_NS: u64 = 100_000_000;
/// If it could not be replaced, it is no longer used once it is this old.
const EXPIRE_AFTER_NS: u64 = 10 * RENEW_AFTER_NS;
/// How long we wait before we try again to replace it.
const RETRY_AFTER_NS: u64 = RENEW_AFTER_NS / 10;
/// A reference event must be seen to complete within this time of its record. We take the middle of
/// that interval for its time, so a queue delay is wrong by at most half of this.
const MAX_ROUND_TRIP_NS: u64 = 100_000;
/// How many events are recorded in one renewal at most, and how often each is queried at most.
const MAX_ATTEMPTS: usize = 3;
const MAX_QUERIES: usize = 1000;

pub(super) struct Context {
    pub(super) handle: Handle,
    /// CUDA's number for the context's device.
    pub(super) device: Option<i32>,
    /// The events that closed streams have left.
    spare_events: Mutex<Vec<Event>>,
    /// Only the collector takes this lock.
    pub(super) anchor: Mutex<ClockAnchor>,
}

impl Context {
    pub(super) fn new(handle: Handle, device: Option<i32>) -> Self {
        Self { handle, device, spare_events: Mutex::default(), anchor: Mutex::default() }
    }

    /// Gives a spare event, or else creates one. The context must be current.
    pub(super) fn take_event(&self, driver: &Driver) -> Outcome<Event> {
        let spare = lock(&self.spare_events).pop();
        match spare {
            Some(event) => Ok(event),
            None => driver.in_relaxed_capture_mode(|| driver.create_event()),
        }
    }

    pub(super) fn give_back(&self, events: impl Iterator<Item = Event>) {
        lock(&self.spare_events).extend(events);
    }

    /// Destroys the events and the stream that we made in the context. It stops early if the
    /// process begins to exit. The context must be current, and the thread in relaxed capture mode.
    pub(super) fn destroy_objects(&self, driver: &Driver) {
        let anchor = std::mem::take(&mut *lock_in_parent(&self.anchor));
        let spare_events = std::mem::take(&mut *lock(&self.spare_events));
        let reference = anchor.reference.map(|reference| reference.event);
        for event in spare_events.into_iter().chain(anchor.spare).chain(reference) {
            if is_exiting_or_forked() {
                return;
            }
            driver.destroy_event(event);
        }
        if let Some(stream) = anchor.stream
            && !is_exiting_or_forked()
        {
            driver.destroy_stream(stream);
        }
    }
}

/// Tells when an event completed on the host's clock, although the driver only gives the time
/// between two events. For that it keeps a *reference event*, whose time on the host is known
/// because we watched it complete between two close readings of the host's clock.
///
/// A queue delay is wrong by at most 50 µs, plus the drift between the two clocks in the 100 ms for
/// which a reference event is normally used.
#[derive(Default)]
pub(super) struct ClockAnchor {
    /// A non-blocking stream of our own, for the reference events. On the application's stream they
    /// would be late by the very delay that we want to measure, and on the legacy default stream
    /// they would synchronise with other streams.
    stream: Option<Handle>,
    reference: Option<ReferenceEvent>,
    /// The event to record in the next attempt. It may still be pending from the last attempt.
    spare: Option<Event>,
    /// When the latest renewal began, if it failed.
    failed_at_ns: Option<u64>,
}

struct ReferenceEvent {
    event: Event,
    /// When it completed, on the host's clock.
    host_ns: u64,
}

impl ClockAnchor {
    /// Replaces the reference event if it is missing or old. If that fails, the only harm is that
    /// queue delays become unknown.
    pub(super) fn renew(&mut self, driver: &Driver, clock: &Clock) {
        let now = clock.now();
        let age_ns = |then: u64| now.saturating_sub(then);
        if self.reference.as_ref().is_some_and(|known| age_ns(known.host_ns) < RENEW_AFTER_NS)
            || self.failed_at_ns.is_some_and(|then| age_ns(then) < RETRY_AFTER_NS)
        {
            return;
        }
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(driver, clock) {
                Ok(true) => {
                    self.failed_at_ns = None;
                    return;
                }
                Ok(false) => {}
                Err(_) => break,
            }
        }
        self.failed_at_ns = Some(now);
    }

    /// Records one event, and returns whether it completed soon enough to become the reference.
    fn attempt(&mut self, driver: &Driver, clock: &Clock) -> Outcome<bool> {
        let stream = match self.stream {
            Some(stream) => stream,
            None => *self.stream.insert(driver.create_stream()?),
        };
        let event = match &self.spare {
            Some(event) => event,
            None => &*self.spare.insert(driver.create_event()?),
        };
        // If the last record is stuck, do not add more behind it. They would fill the driver's
        // queue, and the next would then block this thread.
        if !driver.is_complete(event)? {
            return Ok(false);
        }
        let before_ns = clock.now();
        driver.record(event, stream)?;
        // The queries go on even when it is too late for this attempt, so that the next attempt
        // finds the stream warm and idle.
        for _ in 0..MAX_QUERIES {
            if driver.is_complete(event)? {
                let round_trip_ns = match clock.now().checked_sub(before_ns) {
                    Some(ns) if ns <= MAX_ROUND_TRIP_NS => ns,
                    _ => break,
                };
                let host_ns = before_ns + round_trip_ns / 2;
                let new = self.spare.take().map(|event| ReferenceEvent { event, host_ns });
                self.spare = std::mem::replace(&mut self.reference, new).map(|old| old.event);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The time from `recorded_at` on the host's clock until the GPU reached `event`, which must
    /// have completed. It is `None` if there is no fresh reference event.
    pub(super) fn delay_ns(
        &self,
        driver: &Driver,
        clock: &Clock,
        event: &Event,
        recorded_at: u64,
    ) -> Option<u64> {
        let reference = self.reference.as_ref()?;
        if clock.now().saturating_sub(reference.host_ns) >= EXPIRE_AFTER_NS {
            return None;
        }
        let since_reference_ns = driver.elapsed_ns(&reference.event, event).ok()?;
        let reached_at = reference.host_ns.saturating_add_signed(since_reference_ns);
        Some(reached_at.saturating_sub(recorded_at))
    }
}
