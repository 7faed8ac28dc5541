//! The totals of metrics, timers, statistics, ledgers and memory.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Distribution;
use super::number::{float, float_or_null, nanos, nanos_or_null};
use crate::snapshot::Unit;

/// The name of a row that stands for the names past the limit.
pub(crate) const OVERFLOW_NAME: &str = "(overflow)";

/// The totals of a [`Metric`](crate::Metric).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MetricTotals {
    /// Its name, or `(overflow)` for all those past the limit.
    pub name: String,
    /// How many outermost scopes of it have ended.
    pub entries: u64,
    /// Time inside a scope that names it, summed over threads.
    #[serde(rename = "host_ns", with = "nanos")]
    pub host_time: Duration,
    /// Time while the innermost scope that names any metric names this one.
    #[serde(rename = "host_self_ns", with = "nanos")]
    pub host_self_time: Duration,
    /// Self time outside waits.
    #[serde(rename = "host_active_ns", with = "nanos")]
    pub host_active_time: Duration,
    /// How many scopes are in `gpu_time`.
    pub gpu_entries: u64,
    /// The GPU time of its outermost timed scopes on each stream.
    #[serde(rename = "gpu_ns", with = "nanos_or_null")]
    pub gpu_time: Option<Duration>,
}

/// The totals of one label of the [`Timers`](crate::Timers).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TimerTotals {
    /// Its label, or `(overflow)` for all those past the limit.
    pub name: String,
    /// The intervals that have stopped: their count, sum and spread.
    pub intervals: Distribution,
    /// How many are running. Only the overflow row can have more than one.
    pub running: u64,
    /// Their time so far, which is not in `intervals`.
    #[serde(rename = "open_ns", with = "nanos")]
    pub open_time: Duration,
}

/// The totals of a [`Stat`](crate::Stat).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StatTotals {
    /// Its name, or `(overflow)` for all those of this unit past the limit.
    pub name: String,
    /// The unit of its values.
    pub unit: Unit,
    /// How many values were added.
    pub count: u64,
    /// Their sum.
    #[serde(deserialize_with = "float")]
    pub sum: f64,
    /// The least. An interval may not know it.
    #[serde(default, deserialize_with = "float_or_null")]
    pub min: Option<f64>,
    /// The greatest. An interval may not know it.
    #[serde(default, deserialize_with = "float_or_null")]
    pub max: Option<f64>,
}

impl StatTotals {
    pub(crate) fn empty(name: String, unit: Unit) -> Self {
        Self { name, unit, count: 0, sum: 0.0, min: None, max: None }
    }

    /// The mean.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

/// Two statistics that [`Profiler::throughput`](crate::Profiler::throughput) has paired.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Throughput {
    /// The name of the statistic that is the amount.
    pub amount: String,
    /// The name of the statistic that is the time.
    pub time: String,
}

/// One resource in one state, in a scope of a [`Ledger`](crate::Ledger) and those under it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResourceTotals {
    /// The dotted scope.
    pub scope: String,
    /// Such as `allocated` or `pending`.
    pub state: String,
    /// The resource's name.
    pub resource: String,
    /// The amount now.
    pub value: i64,
    /// The most that it has been.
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
    /// How many were made.
    pub allocations: u64,
    /// Their sum.
    pub total_bytes: u64,
    /// The most of them that was held at once. For a series, by any one of its spans.
    pub peak_bytes: u64,
}

/// The process's use of one kind of memory, as told to [`Memory`](crate::Memory).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryTotals {
    /// The kind.
    pub kind: MemoryKind,
    /// What is held now.
    pub current_bytes: u64,
    /// The count, total and peak.
    #[serde(flatten)]
    pub used: MemoryUse,
}

/// The driver's own figures for a device's memory pool, which `cuMemAllocAsync` draws on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryPool {
    /// The device's CUDA ordinal.
    pub device: i32,
    /// What the application holds.
    pub used_bytes: u64,
    /// The most that it has held. The driver keeps this, so `clear` does not reset it.
    pub peak_used_bytes: u64,
    /// What the pool has taken from the device.
    pub reserved_bytes: u64,
    /// The most that it has taken.
    pub peak_reserved_bytes: u64,
}
