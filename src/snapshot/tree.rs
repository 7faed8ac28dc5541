//! One node of the call tree.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gpu::gpu_accessors;
use super::kernels::kernel_accessors;
use super::{Figures, GpuSums, Identity, KernelSums};

/// One node of the call tree: the totals of a series' entries under one path of enclosing spans. A
/// span that is called from two places has two nodes, and one [`Series`](crate::Series).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TreeNode {
    pub(crate) parent: Option<usize>,
    #[serde(flatten)]
    pub(crate) id: Identity,
    pub(crate) entries: u64,
    pub(crate) host_ns: u64,
    #[serde(default)]
    pub(crate) host_self_ns: u64,
    #[serde(default)]
    pub(crate) open_ns: u64,
    /// In the result of `since`, the `open_ns` of the earlier snapshot. That time ends up in this
    /// node's `open_ns` or `host_ns`, though it is from before the interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) open_before_ns: Option<u64>,
    #[serde(flatten)]
    pub(crate) gpu: GpuSums,
    #[serde(flatten, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) kernels: KernelSums,
    #[serde(default, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) gpu_idle_self_ns: u64,
}

impl TreeNode {
    /// The parent's index in [`Snapshot::tree`](crate::Snapshot::tree), or `None` at the top level.
    pub fn parent(&self) -> Option<usize> {
        self.parent
    }

    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The span's target.
    pub fn target(&self) -> &str {
        &self.id.target
    }

    /// The span's own and inherited labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.id.labels
    }

    /// How many times the span was entered and exited at this place in the tree.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// The time for which the span was entered. If a node's children ran on other threads, their
    /// times can add up to more than its own.
    pub fn host_time(&self) -> Duration {
        Duration::from_nanos(self.host_ns)
    }

    /// The time for which the span was the innermost one on its thread. It includes the time of any
    /// descendants that the tree had no room for.
    pub fn host_self_time(&self) -> Duration {
        Duration::from_nanos(self.host_self_ns)
    }

    /// The time so far of entries that have not exited.
    pub fn open_time(&self) -> Duration {
        Duration::from_nanos(self.open_ns)
    }

    /// The time for which this span kept a GPU idle. The GPU was waiting for a thread to launch
    /// work, and this was that thread's innermost span. The time is summed over the GPUs.
    pub fn gpu_idle_self_time(&self) -> Duration {
        Duration::from_nanos(self.gpu_idle_self_ns)
    }

    gpu_accessors!();
    kernel_accessors!();
}
