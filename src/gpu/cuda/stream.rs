//! One stream that spans are timed on, and the inbox in which its threads leave their events.

use std::ffi::c_void;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::thread::ThreadId;

use super::context::Context;
use super::driver::{Event, Handle};
use super::queue::Queue;
use crate::gpu::nesting::{Message, Serial};
use crate::record::StreamLabels;

/// A CUDA stream that spans can be timed on.
///
/// With the `cuda` feature, `Arc<cudarc::driver::CudaStream>` of cudarc 0.19 is one. Implement it
/// for another binding's stream, or another version's.
///
/// # Safety
///
/// Both methods must always return the same handles, and the stream must belong to the context.
/// Both must stay valid for as long as the value or any clone of it lives. The profiler keeps a
/// clone until the stream's work is collected, and drops it on a thread of its own.
///
/// # Example: raw handles
///
/// ```
/// use std::ffi::c_void;
///
/// /// The legacy default stream of a context that is never destroyed.
/// #[derive(Clone)]
/// struct DefaultStream(usize);
///
/// // SAFETY: the context lives to the end of the process, and a null stream is always valid.
/// unsafe impl tracing_gpu::Stream for DefaultStream {
///     fn raw_context(&self) -> *mut c_void {
///         self.0 as *mut c_void
///     }
///
///     fn raw_stream(&self) -> *mut c_void {
///         std::ptr::null_mut()
///     }
/// }
/// ```
#[allow(unsafe_code)]
pub unsafe trait Stream: Send + Sync + 'static {
    /// The `CUcontext` of the stream.
    fn raw_context(&self) -> *mut c_void;

    /// The `CUstream` or `cudaStream_t`. It may be null or `CU_STREAM_LEGACY` for the legacy
    /// default stream, or `CU_STREAM_PER_THREAD`.
    fn raw_stream(&self) -> *mut c_void;
}

// SAFETY: the value lives as long as any clone of the `Arc`.
#[allow(unsafe_code)]
unsafe impl<T: Stream + ?Sized> Stream for Arc<T> {
    fn raw_context(&self) -> *mut c_void {
        T::raw_context(self)
    }

    fn raw_stream(&self) -> *mut c_void {
        T::raw_stream(self)
    }
}

/// What the threads that use a stream share with the collector. A thread holds its lock through a
/// record, which can block, so the collector only ever tries for it until it closes the stream.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) messages: Vec<Message<Event>>,
    /// Events that the collector has finished with.
    pub(super) spare: Vec<Event>,
    pub(super) last_serial: Serial,
    /// Whether the collector has let go of the stream, whose handles may then be invalid.
    pub(super) is_closed: bool,
}

pub(crate) struct TimedStream {
    pub(super) handle: Handle,
    /// The thread that it belongs to, if it is the per-thread stream.
    pub(super) thread: Option<ThreadId>,
    pub(super) context: Arc<Context>,
    /// The application's value, which keeps the handles valid. The collector takes it to close the
    /// stream, and readers never wait for it.
    pub(super) owner: RwLock<Option<Arc<dyn Stream>>>,
    /// Its number among the live streams, which stands for its name while it has none.
    pub(super) number: usize,
    /// The labels of its entries on a thread that it is attached to, or zero.
    labels: AtomicU32,
    /// The flight recorder's number for its latest name, or zero.
    pub(super) track: AtomicU32,
    /// How many entries have started and are not collected yet.
    pub(super) in_flight: AtomicUsize,
    pub(super) inbox: Mutex<Inbox>,
    /// Only the collector uses it.
    pub(super) queue: Mutex<Queue>,
}

impl TimedStream {
    pub(super) fn new(owner: Arc<dyn Stream>, context: Arc<Context>, number: usize) -> Self {
        let (handle, _) = Handle::of(&*owner);
        let (thread, owner) = (Self::thread_for(handle), RwLock::new(Some(owner)));
        let (labels, track, in_flight, inbox, queue) = Default::default();
        Self { handle, thread, context, owner, number, labels, track, in_flight, inbox, queue }
    }

    pub(super) fn thread_for(handle: Handle) -> Option<ThreadId> {
        (handle == Handle::PER_THREAD_STREAM).then(|| std::thread::current().id())
    }

    /// What it is called in labels while it has no name.
    pub(super) fn default_name(&self) -> String {
        match self.handle {
            Handle::LEGACY_STREAM => "default".to_owned(),
            Handle::PER_THREAD_STREAM => "per-thread".to_owned(),
            _ => format!("#{}", self.number),
        }
    }

    pub(in crate::gpu) fn labels(&self) -> Option<StreamLabels> {
        NonZeroU32::new(self.labels.load(Relaxed)).map(StreamLabels)
    }

    pub(super) fn set_labels(&self, labels: Option<StreamLabels>) {
        self.labels.store(labels.map_or(0, |labels| labels.0.get()), Relaxed);
    }

    /// Whether the inbox has messages, or a thread is about to leave one.
    pub(super) fn has_mail(&self) -> bool {
        !self.inbox.try_lock().is_ok_and(|inbox| inbox.messages.is_empty())
    }
}
