//! The time in which a GPU had nothing to run, split by its cause and by the span that the host was
//! in.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Figures, Identity, Process};

/// The length from which a gap between two pieces of work counts as long. The latency of a launch
/// cannot explain such a gap.
pub(crate) const LONG_GAP_NS: u64 = 1_000_000;

/// Why a device was idle during one part of a gap. A *gap* runs from the end of all of a device's
/// earlier work to the start of its next piece of work.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum IdleCause {
    /// The host had not begun to launch the next piece of work.
    Host,
    /// The host had begun to launch the next piece of work. The time is the launch's latency, or a
    /// wait for another stream or process.
    Launched,
    /// The launch was not seen, or it is no longer known what happened in that time.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The time for which one device was idle for one cause. The cause [`IdleCause::Host`] is split
/// further, with a row for each span that the host was in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuIdle {
    /// It is `None` in a snapshot of one process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) process: Option<Process>,
    pub(crate) device: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) queue: Option<String>,
    pub(crate) cause: IdleCause,
    pub(crate) span: Option<Identity>,
    pub(crate) total_ns: u64,
    #[serde(default)]
    pub(crate) gaps: u64,
    /// The part of `total_ns` that was in gaps of [`LONG_GAP_NS`] or more.
    #[serde(default, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) long_ns: u64,
    /// The part of `total_ns` in which the launching thread was inside a `gpu.wait`.
    #[serde(default, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) waiting_ns: u64,
}

impl GpuIdle {
    /// The process that the device belongs to, in a [merged](crate::Snapshot::merge) snapshot.
    pub fn process(&self) -> Option<&Process> {
        self.process.as_ref()
    }

    /// CUDA's number for the device, or the number of the [queue](Self::queue).
    pub fn device(&self) -> u32 {
        self.device
    }

    /// The name of the [`GpuQueue`](crate::GpuQueue) that was idle. It is `None` for a CUDA device.
    pub fn queue(&self) -> Option<&str> {
        self.queue.as_deref()
    }

    /// Why the device was idle.
    pub fn cause(&self) -> IdleCause {
        self.cause
    }

    /// The name and the labels of the span that kept the device waiting. That is the innermost
    /// span, during the idle time, of the thread that went on to launch the next piece of work.
    ///
    /// It is `None` if that thread was in no span, and for every cause but [`IdleCause::Host`].
    pub fn span(&self) -> Option<(&str, &BTreeMap<String, String>)> {
        self.span.as_ref().map(|id| (&*id.name, &id.labels))
    }

    /// For how long the device was idle.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.total_ns)
    }

    /// How many gaps that time was spread over.
    pub fn gaps(&self) -> u64 {
        self.gaps
    }

    /// The fields that tell this row from the others of a snapshot.
    pub(super) fn key(
        &self,
    ) -> (Option<Process>, Option<String>, u32, IdleCause, Option<Identity>) {
        (self.process.clone(), self.queue.clone(), self.device, self.cause, self.span.clone())
    }

    /// The sort key, which puts the largest time first.
    pub(super) fn order(&self) -> impl Ord {
        (Reverse(self.total_ns), &self.process, &self.queue, self.device, self.cause, &self.span)
    }
}
