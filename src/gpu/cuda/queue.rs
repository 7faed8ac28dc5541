//! The collector's side of one stream: the messages whose events the GPU has not reached yet.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Instant;

use super::Session;
use super::driver::{Code, Event, Outcome};
use super::stream::TimedStream;
use crate::base::sync::lock_in_parent;
use crate::gpu::nesting::{MarkReader, Message, Nesting};
use crate::record::Recorder;

#[derive(Default)]
pub(super) struct Queue {
    /// A stream runs in order, so only the first of these is worth a query.
    waiting: VecDeque<Message<Event>>,
    /// An empty list to swap for the inbox's, so that its lock is held for a moment only.
    received: Vec<Message<Event>>,
    nesting: Nesting<Event>,
    pub(super) unused_since: Option<Instant>,
}

/// Measures the events of one stream. Its context must be current, in relaxed mode.
struct Events<'a> {
    session: &'a Session,
    recorder: &'a Recorder,
    stream: &'a TimedStream,
    /// What the driver said of the latest event.
    status: Outcome<()>,
}

impl MarkReader<Event> for Events<'_> {
    type Error = Code;

    fn delay_ns(&mut self, host_ns: u64, event: &Event) -> Option<u64> {
        let (driver, clock) = (&self.session.driver, &self.recorder.clock);
        let mut anchor = self.status.ok().map(|()| lock_in_parent(&self.stream.context.anchor))?;
        anchor.renew(driver, clock);
        anchor.delay(driver, clock, event, host_ns)
    }

    fn between_ns(&self, start: &Event, end: &Event) -> Outcome<u64> {
        let ns = self.status.and_then(|()| self.session.driver.elapsed_ns(start, end))?;
        ns.try_into().or(Err(Code::NEGATIVE_TIME))
    }

    fn track(&self) -> u32 {
        self.stream.track.load(Relaxed)
    }
}

impl Queue {
    /// Takes the inbox's messages, and gives it the spent events, unless a thread is recording.
    pub(super) fn exchange(&mut self, stream: &TimedStream) {
        if let Ok(mut inbox) = stream.inbox.try_lock() {
            std::mem::swap(&mut inbox.messages, &mut self.received);
            inbox.spare.append(&mut self.nesting.spent);
        }
        self.waiting.extend(self.received.drain(..));
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Adds the entries whose events have completed to the totals, and returns how many messages
    /// it took. If the context cannot be used, all that is waiting counts as failed.
    pub(super) fn settle(
        &mut self,
        session: &Session,
        recorder: &Recorder,
        stream: &TimedStream,
    ) -> usize {
        let mut events = Events { session, recorder, stream, status: Ok(()) };
        let is_complete = |event: &Event| match session.is_stopping() {
            true => Ok(false),
            false => session.driver.is_complete(event),
        };
        let taken = session.call(stream.context.handle, || self.take(&mut events, is_complete));
        taken.unwrap_or_else(|code| self.take(&mut events, |_| Err(code)))
    }

    fn take(
        &mut self,
        events: &mut Events<'_>,
        is_complete: impl Fn(&Event) -> Outcome<bool>,
    ) -> usize {
        let Events { session, recorder, stream, .. } = *events;
        let (before, mut ended, mut cancelled) = (self.waiting.len(), 0, 0);
        while let Some(message) = self.waiting.pop_front() {
            let status = message.mark().map_or(Ok(true), &is_complete);
            if status == Ok(false) {
                self.waiting.push_front(message);
                break;
            }
            events.status = status.map(drop);
            ended += usize::from(matches!(message, Message::End { .. }));
            cancelled += usize::from(matches!(message, Message::Cancel { .. }));
            if let Err(code) = self.nesting.take(message, events, recorder) {
                session.note(code);
                recorder.gpu.count_failure();
            }
        }
        let taken = before - self.waiting.len();
        self.exchange(stream);
        stream.in_flight.fetch_sub(ended + cancelled, Relaxed);
        // It comes after the totals, so that a snapshot which shows none pending has them all.
        session.pending.fetch_sub(ended as u64, Release);
        taken
    }

    /// Closes the inbox, and gives every event back to the context, collected or not.
    pub(super) fn close(&mut self, stream: &TimedStream) {
        let mut inbox = lock_in_parent(&stream.inbox);
        inbox.is_closed = true;
        self.nesting.abandon(self.waiting.drain(..).chain(inbox.messages.drain(..)));
        self.nesting.spent.append(&mut inbox.spare);
        drop(inbox);
        stream.context.give_back(self.nesting.spent.drain(..));
    }
}
