//! One piece of a GPU's work, and what is known of its launch.

use super::idle::{Bookmark, Launch};
use super::{NameId, QueueId};
use crate::record::Place;
use crate::record::timeline::SpanKey;
use crate::snapshot::KernelKind;

/// One kernel, copy or set of memory that the GPU has run. Work on a program's own queue counts as
/// a kernel.
#[derive(Clone, Copy)]
pub(crate) struct GpuOperation {
    pub(crate) name: NameId,
    pub(crate) kind: KernelKind,
    /// Where it is counted. It is `None` if it was launched in no span, or if its launch was not
    /// seen.
    pub(crate) place: Option<Place>,
    pub(crate) origin: Option<Origin>,
    pub(crate) device: Device,
    /// CUDA's number for the stream that ran it. It is zero on a program's own queue.
    pub(crate) stream: u32,
    /// Its start on the device's clock, or `None` if only its length is known.
    pub(crate) start_ns: Option<u64>,
    pub(crate) began: Began,
    pub(crate) ns: u64,
    pub(crate) bytes: u64,
}

/// The device or the queue that ran a piece of work. Each has its own clock and its own busy time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Device {
    /// A device that CUPTI watches, by CUDA's number for it.
    Cuda(u32),
    /// A queue from `Profiler::gpu_queue`.
    Queue(QueueId),
}

/// When the GPU began a piece of work, on the host's clock.
#[derive(Clone, Copy)]
pub(crate) enum Began {
    At(u64),
    /// The queue has not been calibrated, so this is an estimate.
    About(u64),
    Unknown,
}

impl Began {
    /// The time, unless it is unknown or only an estimate.
    pub(crate) fn known_ns(self) -> Option<u64> {
        match self {
            Self::At(ns) => Some(ns),
            Self::About(_) | Self::Unknown => None,
        }
    }

    /// The time, even if it is only an estimate.
    pub(crate) fn best_ns(self) -> Option<u64> {
        match self {
            Self::At(ns) | Self::About(ns) => Some(ns),
            Self::Unknown => None,
        }
    }

    /// Converts a start on the GPU's clock to the host's clock by adding `offset_ns`. A negative
    /// offset is given in two's complement. The result is `Unknown` for work from before the origin
    /// of the host's clock.
    pub(crate) fn from_offset(start_ns: u64, offset_ns: u64) -> Self {
        match start_ns.wrapping_add(offset_ns) {
            ns if ns as i64 > 0 => Self::At(ns),
            _ => Self::Unknown,
        }
    }
}

/// What is known of a thread at the moment when it launches work for the GPU.
#[derive(Clone, Copy)]
pub(crate) struct LaunchSite {
    /// The place of the thread's innermost entry, if it is in any.
    pub(crate) place: Option<Place>,
    pub(crate) origin: Origin,
    /// This moment in the thread's history of spans, if it keeps one.
    pub(crate) bookmark: Option<Bookmark>,
    /// How many times the totals had been cleared. It is `None` if the profiler was disabled.
    pub(crate) clears: Option<u64>,
}

impl LaunchSite {
    pub(crate) fn launch(self) -> Launch {
        Launch { ns: self.origin.launch_ns, bookmark: self.bookmark }
    }

    /// The entry that launched the work, if the thread was in one. The timeline draws an arrow from
    /// that entry to the work.
    pub(crate) fn origin_in_a_span(self) -> Option<Origin> {
        self.place.map(|_| self.origin)
    }
}

/// The time of a launch, and what the flight recorder needs to find the entry that made it.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) thread: u64,
    pub(crate) span: SpanKey,
    pub(crate) entry_start_ns: u64,
    pub(crate) launch_ns: u64,
}
