//! Our state for one stream that spans are timed on.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::thread::ThreadId;

use super::context::Context;
use super::driver::Handle;
use super::queue::{CollectorQueue, Inbox};
use super::stream::Stream;
use crate::record::StreamLabels;

pub(crate) struct TimedStream {
    pub(super) handle: Handle,
    /// CUDA's per-thread stream has one handle, which means a different stream on each thread. If
    /// this is such a stream, this is its thread.
    pub(super) thread: Option<ThreadId>,
    pub(super) context: Arc<Context>,
    /// The application's value, which keeps the handles valid. The collector takes it out when it
    /// closes the stream. Other threads only use `try_read`, so they never wait for this lock.
    pub(super) owner: RwLock<Option<Arc<dyn Stream>>>,
    /// A small number that no other open stream has. A stream with no name is called by it, as
    /// `#0`.
    pub(super) number: usize,
    /// The [`StreamLabels`] of the entries that are timed on it because it is attached to their
    /// thread, or zero for none.
    labels: AtomicU32,
    /// The flight recorder's number for the stream under its latest name, or zero for none.
    pub(super) timeline_number: AtomicU32,
    /// How many entries have started on it and have not been collected yet.
    pub(super) uncollected: AtomicUsize,
    pub(super) inbox: Mutex<Inbox>,
    /// Only the collector takes this lock.
    pub(super) queue: Mutex<CollectorQueue>,
}

impl TimedStream {
    pub(super) fn new(owner: Arc<dyn Stream>, context: Arc<Context>, number: usize) -> Self {
        let (handle, _) = Handle::stream_and_context(&*owner);
        Self {
            handle,
            thread: Self::thread_for(handle),
            context,
            owner: RwLock::new(Some(owner)),
            number,
            labels: AtomicU32::new(0),
            timeline_number: AtomicU32::new(0),
            uncollected: AtomicUsize::new(0),
            inbox: Mutex::default(),
            queue: Mutex::default(),
        }
    }

    /// The calling thread, if `handle` is that of the per-thread stream.
    pub(super) fn thread_for(handle: Handle) -> Option<ThreadId> {
        (handle == Handle::PER_THREAD_STREAM).then(|| std::thread::current().id())
    }

    /// What the stream is called in labels and in the timeline while the program has not named it.
    pub(super) fn default_name(&self) -> String {
        match self.handle {
            Handle::LEGACY_STREAM => "default".to_owned(),
            Handle::PER_THREAD_STREAM => "per-thread".to_owned(),
            _ => format!("#{}", self.number),
        }
    }

    pub(super) fn labels(&self) -> Option<StreamLabels> {
        NonZeroU32::new(self.labels.load(Relaxed)).map(StreamLabels)
    }

    pub(super) fn set_labels(&self, labels: Option<StreamLabels>) {
        self.labels.store(labels.map_or(0, |labels| labels.0.get()), Relaxed);
    }

    /// Whether the inbox has messages, or is locked by a thread that is about to leave one.
    pub(super) fn has_messages(&self) -> bool {
        !self.inbox.try_lock().is_ok_and(|inbox| inbox.messages.is_empty())
    }
}
