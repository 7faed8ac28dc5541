//! One piece of a GPU's work, as CUPTI or a program's own queue tells of it.

use super::idle::{Bookmark, Launch};
use super::{NameId, QueueId};
use crate::record::Place;
use crate::record::timeline::SpanKey;
use crate::snapshot::KernelKind;

/// One kernel, copy or set that has run.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) name: NameId,
    pub(crate) kind: KernelKind,
    /// Where it is credited, unless that is to no span.
    pub(crate) place: Option<Place>,
    pub(crate) origin: Option<Origin>,
    pub(crate) device: Device,
    /// CUDA's number for its stream. It is zero on a program's own queue.
    pub(crate) stream: u32,
    /// Its start on the device's clock, or `None` if only its length is known.
    pub(crate) start_ns: Option<u64>,
    pub(crate) began: Began,
    pub(crate) ns: u64,
    pub(crate) bytes: u64,
}

/// What ran the work. Each has a clock and a busy time of its own.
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

    /// Moves a time of the GPU's clock by `offset_ns`, which may have wrapped round. Work from before
    /// our clock's origin has no time on that clock.
    pub(crate) fn from_offset(start_ns: u64, offset_ns: u64) -> Self {
        match start_ns.wrapping_add(offset_ns) {
            ns if ns as i64 > 0 => Self::At(ns),
            _ => Self::Unknown,
        }
    }
}

/// Where a thread is as it launches something.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    /// The place of its innermost entry, if it is in one.
    pub(crate) place: Option<Place>,
    pub(crate) origin: Origin,
    /// How far the thread's history had come, if it keeps one.
    pub(crate) bookmark: Option<Bookmark>,
    /// The number of clears, or `None` while the profiler is disabled.
    pub(crate) clears: Option<u64>,
}

impl Site {
    pub(crate) fn launch(self) -> Launch {
        Launch { ns: self.origin.launch_ns, bookmark: self.bookmark }
    }

    /// The entry that the work's arrow comes from in the timeline, if the thread was in one.
    pub(crate) fn origin_in_a_span(self) -> Option<Origin> {
        self.place.map(|_| self.origin)
    }
}

/// The entry in which a run was launched, as the flight recorder knows it.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) thread: u64,
    pub(crate) span: SpanKey,
    pub(crate) entry_start_ns: u64,
    pub(crate) launch_ns: u64,
}
