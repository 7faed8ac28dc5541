//! One node of the call tree.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gpu::gpu_accessors;
use super::kernels::kernel_accessors;
use super::{Figures, GpuSums, Identity, KernelSums};

/// The entries of one series that were reached by one path of spans.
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
    /// In an interval, what `open_ns` was at its start.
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

    /// How many entries exited here.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// Time entered. Children on other threads can add up to more than their parent.
    pub fn host_time(&self) -> Duration {
        Duration::from_nanos(self.host_ns)
    }

    /// Time as the innermost entry, with that of any descendants that the tree had no room for.
    pub fn host_self_time(&self) -> Duration {
        Duration::from_nanos(self.host_self_ns)
    }

    /// The time so far of entries that have not exited.
    pub fn open_time(&self) -> Duration {
        Duration::from_nanos(self.open_ns)
    }

    /// The time in which a device waited for the host, and this was the innermost entry of the thread
    /// that it waited for. It is summed over the devices.
    pub fn gpu_idle_self_time(&self) -> Duration {
        Duration::from_nanos(self.gpu_idle_self_ns)
    }

    gpu_accessors!();
    kernel_accessors!();
}
