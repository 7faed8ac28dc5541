//! Records the two events of a timed entry, on the thread that enters and exits it.

use std::sync::atomic::Ordering::Relaxed;

use super::driver::{Event, Outcome};
use super::exit_guard::is_exiting_or_forked;
use super::stream::{Inbox, TimedStream};
use super::{Session, Streams};
use crate::base::sync::lock_in_parent;
use crate::gpu::nesting::{Ending, Message, Serial};
use crate::snapshot::Loss;

/// The outcome of marking a stream. An error is the loss to count, or `None` if timing has ended.
type Marked<T> = Result<T, Option<Loss>>;

impl Streams {
    /// Records the start of an entry, and returns the serial number by which to end it.
    pub(in crate::gpu) fn mark_start(
        &self,
        stream: &TimedStream,
        host_ns: u64,
        clears: u64,
    ) -> Marked<Serial> {
        if stream.in_flight.load(Relaxed) >= self.max_pending {
            return Err(Some(Loss::GpuDropped));
        }
        self.mark(stream, |_, inbox, mark| {
            stream.in_flight.fetch_add(1, Relaxed);
            inbox.last_serial += 1;
            inbox.messages.push(Message::Start {
                serial: inbox.last_serial,
                mark,
                host_ns,
                clears,
            });
            inbox.last_serial
        })
    }

    /// Records the end of an entry, and sends it after the messages in `before`.
    pub(in crate::gpu) fn mark_end(
        &self,
        stream: &TimedStream,
        before: impl Iterator<Item = Message<Event>>,
        mut ending: Ending,
    ) -> Marked<()> {
        self.mark(stream, |session, inbox, mark| {
            if ending.sample.is_some() {
                ending.costs.end_ns = self.recorder.clock.now().saturating_sub(ending.host_ns);
            }
            session.pending.fetch_add(1, Relaxed);
            before.for_each(|message| inbox.messages.push(message));
            inbox.messages.push(Message::End { mark, ending });
        })
    }

    /// Sends a message that has no event.
    pub(in crate::gpu) fn send(&self, stream: &TimedStream, message: Message<Event>) {
        // In a forked child, the lock may be held by a thread that is not there.
        if let Some(session) = self.session.get().filter(|_| !is_exiting_or_forked()) {
            lock_in_parent(&stream.inbox).messages.push(message);
            session.wake_for_mail();
        }
    }

    /// Records an event and gives it to `send`, which leaves it in the inbox.
    #[inline]
    fn mark<T>(
        &self,
        stream: &TimedStream,
        send: impl FnOnce(&Session, &mut Inbox, Event) -> T,
    ) -> Marked<T> {
        let session = self.session.get().ok_or(None)?;
        let failed = |code| {
            session.note(code);
            Some(Loss::GpuFailed)
        };
        let _visit = session.visit().map_err(failed)?;
        let mut inbox = lock_in_parent(&stream.inbox);
        if inbox.is_closed {
            return Err(None);
        }
        let event = record(session, stream, &mut inbox).map_err(failed)?;
        let sent = send(session, &mut inbox, event.ok_or(Some(Loss::GpuSkippedInCapture))?);
        drop(inbox);
        session.wake_for_mail();
        Ok(sent)
    }
}

/// Records an event on a stream, or gives `None` if that would touch a graph that is being captured.
/// Another thread can still begin a capture between the check and the record.
fn record(session: &Session, stream: &TimedStream, inbox: &mut Inbox) -> Outcome<Option<Event>> {
    let driver = &session.driver;
    driver.in_context(stream.context.handle, || {
        if driver.is_capturing(stream.handle)? {
            return Ok(None);
        }
        let event = inbox.spare.pop().map_or_else(|| stream.context.take_event(driver), Ok)?;
        match driver.record(&event, stream.handle) {
            Ok(()) => Ok(Some(event)),
            Err(code) => {
                inbox.spare.push(event);
                Err(code)
            }
        }
    })
}
