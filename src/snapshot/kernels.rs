//! The totals of the work that the GPU ran, by span and by name. The work is kernels, copies, and
//! *sets*, which fill memory with one value.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Figures, Identity, Process};

/// The suffix that a copy's name gets if its host memory is not pinned.
pub(crate) const PAGEABLE: &str = " (pageable)";

/// The totals of the GPU work that was launched inside a series or a tree node. The optional fields
/// are either all `Some` or all `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KernelSums {
    /// How many kernels, copies and sets there were.
    pub(crate) gpu_operations: u64,
    pub(crate) kernel_ns: Option<u64>,
    pub(crate) kernel_self_ns: Option<u64>,
    pub(crate) launches: Option<u64>,
    pub(crate) copy_ns: Option<u64>,
    pub(crate) copy_bytes: Option<u64>,
}

/// Defines the public accessors for a type's field `kernels`, which is a [`KernelSums`].
macro_rules! kernel_accessors {
    () => {
        /// The summed run time of the kernels that were launched inside the span or its
        /// descendants.
        ///
        /// This and the other figures of kernels and copies are `None` unless kernel timing or a
        /// [`GpuQueue`](crate::GpuQueue) has timed some work that the span launched.
        pub fn kernel_time(&self) -> Option<Duration> {
            self.kernels.kernel_ns.map(Duration::from_nanos)
        }

        /// The summed run time of the kernels that were launched while this was the innermost span.
        pub fn kernel_self_time(&self) -> Option<Duration> {
            self.kernels.kernel_self_ns.map(Duration::from_nanos)
        }

        /// How many kernels were launched inside the span. Each kernel of a CUDA graph counts.
        pub fn launches(&self) -> Option<u64> {
            self.kernels.launches
        }

        /// The summed run time of the copies that were launched inside the span.
        pub fn copy_time(&self) -> Option<Duration> {
            self.kernels.copy_ns.map(Duration::from_nanos)
        }

        /// The summed size of the copies that were launched inside the span.
        pub fn copy_bytes(&self) -> Option<u64> {
            self.kernels.copy_bytes
        }
    };
}

pub(super) use kernel_accessors;

/// A kind of work for the GPU.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KernelKind {
    /// A kernel.
    #[default]
    Kernel,
    /// A copy of memory.
    Copy,
    /// A fill of memory with one value.
    Set,
}

/// The totals of one kernel, or of one kind of copy or set, over the launches that were made while
/// one series was the innermost span.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelTotals {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) kind: KernelKind,
    pub(crate) count: u64,
    pub(crate) total_ns: u64,
    pub(crate) bytes: Option<u64>,
    pub(crate) span: Option<Identity>,
}

impl KernelTotals {
    /// The kernel's full name, demangled. A copy or a set has a description, such as `copy to the
    /// device`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a kernel, a copy or a set.
    pub fn kind(&self) -> KernelKind {
        self.kind
    }

    /// How many times it ran.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Its summed run time.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.total_ns)
    }

    /// The bytes that were copied or set. It is `None` for a kernel.
    pub fn bytes(&self) -> Option<u64> {
        self.bytes
    }

    /// The span's name and labels. It is `None` for work that was launched outside any span, or
    /// whose launch was not seen.
    pub fn span(&self) -> Option<(&str, &BTreeMap<String, String>)> {
        self.span.as_ref().map(|id| (&*id.name, &id.labels))
    }

    pub(crate) fn is_pageable_copy(&self) -> bool {
        self.kind == KernelKind::Copy && self.name.ends_with(PAGEABLE)
    }

    /// The fields that tell this row from the others of a snapshot.
    pub(crate) fn key(&self) -> (String, KernelKind, Option<Identity>) {
        (self.name.clone(), self.kind, self.span.clone())
    }

    /// The sort key, which puts the largest time first.
    pub(super) fn order(&self) -> impl Ord {
        (Reverse(self.total_ns), &self.name, self.kind, &self.span)
    }
}

/// How busy one process kept one CUDA device, or one `GpuQueue`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KernelDevice {
    #[serde(default)]
    pub(crate) process: Process,
    /// CUDA's number for the device in that process, or the number of the queue.
    pub(crate) device: u32,
    /// The name that was given to `Profiler::gpu_queue`. A CUDA device has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) queue: Option<String>,
    /// The time in which the device was running at least one kernel, copy or set of the process.
    pub(crate) busy_ns: u64,
    /// The time for which kernel timing was on, or for which the queue has existed.
    pub(crate) observed_ns: u64,
    /// The time that has been searched for the idle gaps in `gpu_idle`, which starts at the
    /// device's first work. It is `None` if gaps are not looked for, as on a queue that has not
    /// been calibrated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) searched_ns: Option<u64>,
}

impl KernelDevice {
    /// The fields that tell this row from the others of a snapshot.
    pub(super) fn key(&self) -> (Process, Option<String>, u32) {
        (self.process.clone(), self.queue.clone(), self.device)
    }
}

/// Collects rows of kernels, and adds up those that have the same name, kind and span.
#[derive(Default)]
pub(crate) struct KernelRows(
    foldhash::HashMap<(String, KernelKind, Option<Identity>), KernelTotals>,
);

impl KernelRows {
    pub(crate) fn add(&mut self, row: &KernelTotals) {
        self.0.entry(row.key()).or_default().add(row);
    }

    pub(crate) fn finish(self) -> Vec<KernelTotals> {
        let named = |((name, kind, span), sums)| KernelTotals { name, kind, span, ..sums };
        self.0.into_iter().map(named).collect()
    }
}
