//! The processes whose totals a snapshot holds, and each one's share of a series in a merged
//! snapshot.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Series;
use crate::base::text::{cut, printable};

/// One process of a job. If a process has several profilers, each counts as a process of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub(crate) rank: Option<u32>,
    pub(crate) pid: Option<u32>,
    /// A random id. The other fields are not unique: containers share pids, and runs share ranks.
    pub(crate) id: String,
}

impl Process {
    /// The process's rank in its job, if it has one.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// The operating system's id for the process.
    pub fn pid(&self) -> Option<u32> {
        self.pid
    }
}

/// Prints a name such as `rank 2`, or `pid 4711` if the process has no rank.
impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.rank, self.pid) {
            (Some(rank), _) => write!(f, "rank {rank}"),
            (None, Some(pid)) => write!(f, "pid {pid}"),
            (None, None) => write!(f, "process {}", printable(cut(&self.id, 8))),
        }
    }
}

/// One process's part of a series in a [merged](crate::Snapshot::merge) snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredShare", into = "StoredShare")]
pub struct ProcessShare {
    pub(crate) process: u32,
    pub(crate) entries: u64,
    pub(crate) host_ns: u64,
    pub(crate) gpu_entries: u64,
    pub(crate) gpu_ns: Option<u64>,
}

/// A [`ProcessShare`] is stored as a list of its fields. An object with keys would triple the size
/// of the file for a job of a thousand ranks.
type StoredShare = (u32, u64, u64, u64, Option<u64>);

impl From<StoredShare> for ProcessShare {
    fn from((process, entries, host_ns, gpu_entries, gpu_ns): StoredShare) -> Self {
        Self { process, entries, host_ns, gpu_entries, gpu_ns }
    }
}

impl From<ProcessShare> for StoredShare {
    fn from(share: ProcessShare) -> Self {
        (share.process, share.entries, share.host_ns, share.gpu_entries, share.gpu_ns)
    }
}

impl ProcessShare {
    /// The share of the only process of a snapshot, which is the whole series.
    pub(crate) fn whole(series: &Series) -> Self {
        (0, series.entries, series.host_ns, series.gpu.gpu_entries, series.gpu.gpu_ns).into()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries == 0 && self.gpu_entries == 0
    }

    /// The process's index in [`Snapshot::processes`](crate::Snapshot::processes).
    pub fn process(&self) -> usize {
        self.process as usize
    }

    /// How many entries of the series this process had.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// The host time of this process's entries.
    pub fn host_time(&self) -> Duration {
        Duration::from_nanos(self.host_ns)
    }

    /// How many of this process's entries were timed on the GPU.
    pub fn gpu_entries(&self) -> u64 {
        self.gpu_entries
    }

    /// The GPU time of this process's timed entries, or `None` if none was timed.
    pub fn gpu_time(&self) -> Option<Duration> {
        self.gpu_ns.map(Duration::from_nanos)
    }
}

/// One process's part of a series' kernel time.
///
/// It is not a field of [`ProcessShare`], for two reasons. That type's stored list has a fixed
/// length. And a span that only a CUDA graph has replayed has kernel time but no entries, and so
/// has no `ProcessShare`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u32, u64)", into = "(u32, u64)")]
pub(crate) struct KernelShare {
    pub(crate) process: u32,
    pub(crate) kernel_ns: u64,
}

impl From<(u32, u64)> for KernelShare {
    fn from((process, kernel_ns): (u32, u64)) -> Self {
        Self { process, kernel_ns }
    }
}

impl From<KernelShare> for (u32, u64) {
    fn from(share: KernelShare) -> Self {
        (share.process, share.kernel_ns)
    }
}
