//! Records the two CUDA events of a timed entry, on the thread that enters and exits it, and sends
//! them to the collector. Each event is a *mark* on the stream, whose time the GPU notes.

use std::sync::atomic::Ordering::Relaxed;

use super::driver::{Event, Outcome};
use super::exit_guard::is_exiting_or_forked;
use super::queue::Inbox;
use super::session::Session;
use super::streams::Streams;
use super::timed_stream::TimedStream;
use crate::base::sync::lock_in_parent;
use crate::gpu::nesting::{Ending, Message, Serial};
use crate::snapshot::Loss;

/// The result of putting a mark on a stream. An error holds the loss that the caller must count. It
/// holds `None` if timing has ended, which is no loss.
type MarkResult<T> = Result<T, Option<Loss>>;

impl Streams {
    /// Records the start of an entry, and returns the serial number by which to end it.
    pub(super) fn mark_start(
        &self,
        stream: &TimedStream,
        host_ns: u64,
        clears: u64,
    ) -> MarkResult<Serial> {
        if stream.uncollected.load(Relaxed) >= self.max_pending {
            return Err(Some(Loss::GpuDropped));
        }
        self.mark(stream, |_, inbox, mark| {
            stream.uncollected.fetch_add(1, Relaxed);
            inbox.last_serial += 1;
            let serial = inbox.last_serial;
            inbox.messages.push(Message::Start { serial, mark, host_ns, clears });
            serial
        })
    }

    /// Records the end of an entry. The messages in `details`, which are the entry's amounts and
    /// metrics, are sent just before the end.
    pub(super) fn mark_end(
        &self,
        stream: &TimedStream,
        details: impl Iterator<Item = Message<Event>>,
        mut ending: Ending,
    ) -> MarkResult<()> {
        self.mark(stream, |session, inbox, mark| {
            if ending.sample.is_some() {
                ending.costs.end_ns = self.recorder.clock.now().saturating_sub(ending.host_ns);
            }
            session.pending.fetch_add(1, Relaxed);
            for message in details {
                inbox.messages.push(message);
            }
            inbox.messages.push(Message::End { mark, ending });
        })
    }

    /// Sends the collector a message that has no event.
    pub(super) fn send(&self, stream: &TimedStream, message: Message<Event>) {
        // In a forked child, the inbox may be locked by a thread that exists only in the parent.
        if let Some(session) = self.session.get()
            && !is_exiting_or_forked()
        {
            lock_in_parent(&stream.inbox).messages.push(message);
            session.wake_after_message();
        }
    }

    /// Records an event on `stream`, and calls `send` to leave that event in the inbox. The inbox
    /// is locked through both steps, so its messages are in the same order as the stream's events.
    #[inline]
    fn mark<T>(
        &self,
        stream: &TimedStream,
        send: impl FnOnce(&Session, &mut Inbox, Event) -> T,
    ) -> MarkResult<T> {
        let Some(session) = self.session.get() else { return Err(None) };
        let note_failure = |code| {
            session.note_error(code);
            Some(Loss::GpuFailed)
        };
        let _exit_guard = session.guard_exit().map_err(note_failure)?;
        let mut inbox = lock_in_parent(&stream.inbox);
        if inbox.is_closed {
            return Err(None);
        }
        let Some(event) = record_event(session, stream, &mut inbox).map_err(note_failure)? else {
            return Err(Some(Loss::GpuSkippedInCapture));
        };
        let sent = send(session, &mut inbox, event);
        drop(inbox);
        session.wake_after_message();
        Ok(sent)
    }
}

/// Records an event on a stream. It gives `None` if a graph is being captured there, since the
/// event would go into that graph or ruin it. This check cannot be made safe against another thread
/// that begins a capture between the check and the record.
fn record_event(
    session: &Session,
    stream: &TimedStream,
    inbox: &mut Inbox,
) -> Outcome<Option<Event>> {
    let driver = &session.driver;
    driver.in_context(stream.context.handle, || {
        if driver.is_capturing(stream.handle)? {
            return Ok(None);
        }
        let event = match inbox.spare_events.pop() {
            Some(event) => event,
            None => stream.context.take_event(driver)?,
        };
        match driver.record(&event, stream.handle) {
            Ok(()) => Ok(Some(event)),
            Err(code) => {
                inbox.spare_events.push(event);
                Err(code)
            }
        }
    })
}
