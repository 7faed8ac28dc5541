//! The totals of the instruments that a program can use beside spans: metrics, timers, statistics,
//! ledgers and memory.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Distribution;
use super::number::{float, float_or_null, nanos, nanos_or_null};
use crate::snapshot::Unit;

/// The name of the row that takes the totals of all further names, once there are too many names.
pub(crate) const OVERFLOW_NAME: &str = "(overflow)";

/// The totals of a [`Metric`](crate::Metric). A *scope* of a metric is a guard that was started for
/// it, or an entry of a span that names it in `gpu.metrics`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MetricTotals {
    /// The metric's name. The row `(overflow)` sums all the metrics past the limit on names.
    pub name: String,
    /// How many of the metric's scopes have ended, not counting those inside another of its scopes.
    pub entries: u64,
    /// The time inside the metric's scopes, summed over threads.
    #[serde(rename = "host_ns", with = "nanos")]
    pub host_time: Duration,
    /// The host time, less the time in nested scopes that name only other metrics.
    #[serde(rename = "host_self_ns", with = "nanos")]
    pub host_self_time: Duration,
    /// The self time, less the time in waits: spans with `gpu.wait = true`, and guards made with
    /// `wait`.
    #[serde(rename = "host_active_ns", with = "nanos")]
    pub host_active_time: Duration,
    /// How many scopes `gpu_time` covers.
    pub gpu_entries: u64,
    /// The GPU time of the metric's outermost timed scopes on each stream, or `None` if none was
    /// timed.
    #[serde(rename = "gpu_ns", with = "nanos_or_null")]
    pub gpu_time: Option<Duration>,
}

/// The totals of one timer of [`Timers`](crate::Timers).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TimerTotals {
    /// The timer's label. The row `(overflow)` sums all the timers past the limit on names.
    pub name: String,
    /// The lengths of the intervals that have been stopped.
    pub intervals: Distribution,
    /// How many intervals are running. In one process, only the overflow row can have more than
    /// one.
    pub running: u64,
    /// The time so far of the running intervals, which is not included in `intervals`.
    #[serde(rename = "open_ns", with = "nanos")]
    pub open_time: Duration,
}

/// The totals of a [`Stat`](crate::Stat).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StatTotals {
    /// The statistic's name. Past the limit on names, statistics are summed in one row named
    /// `(overflow)` for each unit.
    pub name: String,
    /// The unit of its values.
    pub unit: Unit,
    /// How many values were added.
    pub count: u64,
    /// The sum of the values.
    #[serde(deserialize_with = "float")]
    pub sum: f64,
    /// The least value. It may be `None` in a snapshot from [`since`](crate::Snapshot::since).
    #[serde(default, deserialize_with = "float_or_null")]
    pub min: Option<f64>,
    /// The greatest value. It may be `None` in a snapshot from [`since`](crate::Snapshot::since).
    #[serde(default, deserialize_with = "float_or_null")]
    pub max: Option<f64>,
}

impl StatTotals {
    pub(crate) fn empty(name: String, unit: Unit) -> Self {
        Self { name, unit, count: 0, sum: 0.0, min: None, max: None }
    }

    /// The mean value, or `None` if there are no values.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

/// Two statistics that [`Profiler::throughput`](crate::Profiler::throughput) has paired. The report
/// shows the sum of the one divided by the sum of the other, as a rate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Throughput {
    /// The name of the statistic that is the amount.
    pub amount: String,
    /// The name of the statistic that is the time.
    pub time: String,
}

/// The amount of one resource in one state, in one scope of a [`Ledger`](crate::Ledger). It
/// includes the scopes below that one, so `root` includes `root.etl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResourceTotals {
    /// The ledger's scope, such as `root.etl`.
    pub scope: String,
    /// The resource's state, such as `allocated` or `pending`.
    pub state: String,
    /// The resource's name.
    pub resource: String,
    /// The amount now.
    pub value: i64,
    /// The highest that the amount has been.
    pub peak: i64,
    /// The amount multiplied by how long it was held.
    #[serde(deserialize_with = "float")]
    pub resource_seconds: f64,
}

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the GPU.
    Device,
    /// On the host, and page-locked.
    Pinned,
    /// On the host.
    Host,
}

impl MemoryKind {
    pub(crate) const ALL: [Self; 3] = [Self::Device, Self::Pinned, Self::Host];

    pub(crate) fn name(self) -> &'static str {
        ["device", "pinned", "host"][self as usize]
    }
}

/// The allocations of one kind that were made in a span, or in the whole process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemoryUse {
    /// How many allocations were made.
    pub allocations: u64,
    /// The summed size of the allocations, whether or not they have been freed.
    pub total_bytes: u64,
    /// The most bytes that were held at once. For a series, it is the most that any one of its
    /// spans held.
    pub peak_bytes: u64,
}

/// The process's use of one kind of memory, as it was reported to [`Memory`](crate::Memory).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryTotals {
    /// The kind of memory.
    pub kind: MemoryKind,
    /// The bytes that are held now.
    pub current_bytes: u64,
    /// The number of allocations, their summed size, and the peak.
    #[serde(flatten)]
    pub used: MemoryUse,
}

/// The CUDA driver's own figures for a device's memory pool, from which `cuMemAllocAsync`
/// allocates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryPool {
    /// The device's CUDA ordinal.
    pub device: i32,
    /// The bytes of the pool that the application holds now.
    pub used_bytes: u64,
    /// The highest that `used_bytes` has been. The driver keeps this peak, so `clear` does not
    /// reset it.
    pub peak_used_bytes: u64,
    /// The bytes that the pool has taken from the device, whether or not they are in use.
    pub reserved_bytes: u64,
    /// The highest that `reserved_bytes` has been.
    pub peak_reserved_bytes: u64,
}
