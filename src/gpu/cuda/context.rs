//! What the streams of one context share: spare events, and a tie between the two clocks.

use std::sync::Mutex;

use super::driver::{Driver, Event, Handle, Outcome};
use super::exit_guard::is_exiting_or_forked;
use crate::base::clock::Clock;
use crate::base::sync::{lock, lock_in_parent};

/// The clocks drift apart, so an anchor is renewed at this age and given up at ten times that.
const ANCHOR_AGE_NS: u64 = 100_000_000;
/// The widest bracket that makes an anchor. A delay is wrong by at most half of it.
const MAX_BRACKET_NS: u64 = 100_000;
const MAX_QUERIES: usize = 1000;
const TRIES: usize = 3;

pub(super) struct Context {
    pub(super) handle: Handle,
    pub(super) device: Option<i32>,
    pool: Mutex<Vec<Event>>,
    /// Only the collector uses it.
    pub(super) anchor: Mutex<Anchor>,
}

impl Context {
    pub(super) fn new(handle: Handle, device: Option<i32>) -> Self {
        Self { handle, device, pool: Mutex::default(), anchor: Mutex::default() }
    }

    /// An event that a closed stream has left, or a new one. The context must be current.
    pub(super) fn take_event(&self, driver: &Driver) -> Outcome<Event> {
        let pooled = lock(&self.pool).pop();
        pooled.map_or_else(|| driver.relaxed(|| driver.create_event()), Ok)
    }

    pub(super) fn give_back(&self, events: impl Iterator<Item = Event>) {
        lock(&self.pool).extend(events);
    }

    /// Destroys all that we made in the context, which must be current, in relaxed mode.
    pub(super) fn empty(&self, driver: &Driver) {
        let anchor = std::mem::take(&mut *lock_in_parent(&self.anchor));
        let pool = std::mem::take(&mut *lock(&self.pool));
        let events = pool.into_iter().chain(anchor.spare).chain(anchor.point.map(|point| point.0));
        let may_go_on = || !is_exiting_or_forked();
        events.take_while(|_| may_go_on()).for_each(|event| driver.destroy_event(event));
        anchor
            .stream
            .into_iter()
            .filter(|_| may_go_on())
            .for_each(|stream| driver.destroy_stream(stream));
    }
}

/// An event whose host time is known, because it completed between two close readings of the clock.
///
/// It is recorded on a non-blocking stream of our own. On the application's stream it would be
/// late by the very delay that we measure, and on the legacy stream it would synchronise.
#[derive(Default)]
pub(super) struct Anchor {
    stream: Option<Handle>,
    point: Option<(Event, u64)>,
    /// For the next attempt. It may still be pending from the last.
    spare: Option<Event>,
    attempted_at: Option<u64>,
}

impl Anchor {
    /// Makes a new anchor if the old one is due. A failure only leaves queue delays unknown.
    pub(super) fn renew(&mut self, driver: &Driver, clock: &Clock) {
        let now = clock.now();
        let is_recent = |then: u64, age: u64| now.saturating_sub(then) < age;
        if self.point.as_ref().is_some_and(|point| is_recent(point.1, ANCHOR_AGE_NS))
            || self.attempted_at.is_some_and(|then| is_recent(then, ANCHOR_AGE_NS / 10))
        {
            return;
        }
        let made =
            (0..TRIES).map_while(|_| self.attempt(driver, clock).ok()).any(|is_tight| is_tight);
        self.attempted_at = (!made).then_some(now);
    }

    fn attempt(&mut self, driver: &Driver, clock: &Clock) -> Outcome<bool> {
        let stream = *self.stream.insert(self.stream.map_or_else(|| driver.create_stream(), Ok)?);
        let spare = self.spare.take().map_or_else(|| driver.create_event(), Ok)?;
        let event = self.spare.insert(spare);
        // Records that pile up behind a stuck one would in the end block this thread.
        if !driver.is_complete(event)? {
            return Ok(false);
        }
        let before = clock.now();
        driver.record(event, stream)?;
        // It goes on past a tight bracket, so that the next try finds the stream warm and idle.
        for _ in 0..MAX_QUERIES {
            if driver.is_complete(event)? {
                let width = clock.now().checked_sub(before).filter(|&ns| ns <= MAX_BRACKET_NS);
                let Some(width) = width else { break };
                let new = self.spare.take().map(|event| (event, before + width / 2));
                self.spare = std::mem::replace(&mut self.point, new).map(|old| old.0);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// From `recorded_at` on the host until the stream reached `event`, which has completed.
    pub(super) fn delay(
        &self,
        driver: &Driver,
        clock: &Clock,
        event: &Event,
        recorded_at: u64,
    ) -> Option<u64> {
        let is_fresh =
            |point: &&(Event, u64)| clock.now().saturating_sub(point.1) < 10 * ANCHOR_AGE_NS;
        let (anchor, host_ns) = self.point.as_ref().filter(is_fresh)?;
        let reached_at = host_ns.saturating_add_signed(driver.elapsed_ns(anchor, event).ok()?);
        Some(reached_at.saturating_sub(recorded_at))
    }
}
