//! Carries a stream's messages from the program's threads to the collector, and carries used events
//! back, so that they can be recorded again.
//!
//! A thread leaves each message in the stream's [`Inbox`]. The collector moves the messages to its
//! own [`CollectorQueue`], where they wait until the GPU has reached their events.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Instant;

use super::context::Context;
use super::driver::Event;
use crate::base::sync::lock_in_parent;
use crate::gpu::nesting::{Message, Nesting, Serial};

/// What the threads that use a stream share with the collector.
///
/// A thread holds the inbox's lock while it records an event, and that call can block. So the
/// collector only uses `try_lock`, except when it closes the stream.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) messages: Vec<Message<Event>>,
    /// Events that the collector has finished with.
    pub(super) spare_events: Vec<Event>,
    /// The serial number of the latest entry that started on the stream.
    pub(super) last_serial: Serial,
    /// Whether the collector has closed the stream, whose handles may then be invalid.
    pub(super) is_closed: bool,
}

/// What the collector keeps for one stream.
#[derive(Default)]
pub(super) struct CollectorQueue {
    /// The messages that have not been handled, the oldest first. A stream runs in order, so it is
    /// enough to ask the driver about the first event among them.
    pub(super) waiting: VecDeque<Message<Event>>,
    /// An empty list to swap for the inbox's list, so that the inbox is locked for a moment only.
    received: Vec<Message<Event>>,
    pub(super) nesting: Nesting<Event>,
    /// Since when nothing has used the stream.
    pub(super) unused_since: Option<Instant>,
}

impl CollectorQueue {
    /// Takes the inbox's messages, and gives it the events that can be used again. If a thread has
    /// the inbox locked, this does nothing.
    pub(super) fn exchange(&mut self, inbox: &Mutex<Inbox>) {
        if let Ok(mut inbox) = inbox.try_lock() {
            std::mem::swap(&mut inbox.messages, &mut self.received);
            inbox.spare_events.append(&mut self.nesting.spent);
        }
        self.waiting.extend(self.received.drain(..));
    }

    /// Closes the inbox, and gives all the stream's events back to its context. The entries that
    /// have not been collected get no time.
    pub(super) fn close(&mut self, inbox: &Mutex<Inbox>, context: &Context) {
        let mut inbox = lock_in_parent(inbox);
        inbox.is_closed = true;
        self.nesting.abandon(self.waiting.drain(..).chain(inbox.messages.drain(..)));
        self.nesting.spent.append(&mut inbox.spare_events);
        drop(inbox);
        context.give_back(self.nesting.spent.drain(..));
    }
}
