//! The times that spans took on a CUDA stream, as a series and a node of the call tree both hold
//! them, and the cost of measuring those times.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Figures;

/// The GPU times of a series or a tree node.
///
/// Under a budget or sampling, only some entries are timed on the GPU. The measured sums cover just
/// those entries, and are never scaled up. The estimates for the other entries have fields of their
/// own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GpuSums {
    pub(crate) gpu_entries: u64,
    pub(crate) gpu_ns: Option<u64>,
    pub(crate) gpu_self_ns: Option<u64>,
    /// The summed queue delay, which runs from an enter on the host until the stream reaches that
    /// point.
    pub(crate) gpu_queue_ns: Option<u64>,
    /// How many delays are in `gpu_queue_ns`.
    pub(crate) gpu_queue_entries: u64,
    /// The part of `gpu_ns` in which the stream is known to have had work waiting.
    pub(crate) gpu_backlog_ns: Option<u64>,
    /// An estimate of what the entries that sampling left out would add to `gpu_ns`. An estimate is
    /// revised as samples arrive, so the difference between two snapshots can be below zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_estimated_rest_ns: Option<i64>,
    /// The same estimate for `gpu_self_ns`. It is below zero for a span that was timed while some
    /// of its children were left out, because the measured self time then includes those children.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_estimated_rest_self_ns: Option<i64>,
}

impl GpuSums {
    pub(crate) fn mean_queue_delay(&self) -> Option<Duration> {
        self.gpu_queue_ns?.checked_div(self.gpu_queue_entries).map(Duration::from_nanos)
    }

    /// The estimated GPU time of all entries. It is `None` unless sampling left some out.
    pub(crate) fn estimated_ns(&self) -> Option<u64> {
        Some(self.gpu_ns.unwrap_or(0).saturating_add_signed(self.gpu_estimated_rest_ns?.max(0)))
    }

    pub(crate) fn estimated_self_ns(&self) -> Option<u64> {
        Some(self.gpu_self_ns.unwrap_or(0).saturating_add_signed(self.gpu_estimated_rest_self_ns?))
    }

    /// The GPU time of all entries: the estimate if there is one, and otherwise what was measured.
    #[cfg(any(feature = "cli", feature = "otel", feature = "otlp", feature = "live"))]
    pub(crate) fn whole_ns(&self) -> Option<u64> {
        self.estimated_ns().or(self.gpu_ns)
    }

    #[cfg(any(feature = "cli", feature = "otel", feature = "otlp", feature = "live"))]
    pub(crate) fn whole_self_ns(&self) -> Option<u64> {
        self.estimated_self_ns().or(self.gpu_self_ns)
    }

    /// Whether its measured self time includes children that sampling left out. That happens to a
    /// long span such as `main` or `epoch`, which is always timed while the spans inside it are
    /// sampled.
    pub(crate) fn self_time_has_untimed_children(&self) -> bool {
        self.gpu_estimated_rest_self_ns.is_some_and(|ns| ns < 0)
    }

    /// Removes the estimates if all of the row's `entries` were timed.
    ///
    /// Such a row can still get an estimate, because sampling scales up everything inside each
    /// outermost span that it timed. The exception is a row whose self time includes untimed
    /// children: it keeps the estimate that corrects its self time.
    pub(crate) fn drop_needless_estimates(&mut self, entries: u64) {
        if entries > self.gpu_entries {
            return;
        }
        if entries > 0 && self.self_time_has_untimed_children() {
            self.gpu_estimated_rest_ns = Some(0);
        } else {
            self.gpu_estimated_rest_ns = None;
            self.gpu_estimated_rest_self_ns = None;
        }
    }
}

/// How much host time the program's threads have spent on timing their spans on the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GpuCost {
    pub(crate) cost_ns: u64,
    /// The total time of those threads, which `cost_ns` is compared with. A pause counts for at
    /// most a second, so that an idle thread does not hide the cost.
    pub(crate) thread_ns: u64,
    /// The share of a thread's time that the timing was allowed to cost, if it had a budget.
    pub(crate) budget: Option<f64>,
}

impl GpuCost {
    /// The cost of two processes together. It has the larger budget, or none unless both have one.
    pub(super) fn plus(mut self, other: Self) -> Self {
        self.cost_ns.add(&other.cost_ns);
        self.thread_ns.add(&other.thread_ns);
        Self { budget: self.budget.zip(other.budget).map(|(one, other)| one.max(other)), ..self }
    }

    /// The cost since an earlier snapshot, or `None` if no thread's time was counted in between.
    pub(super) fn since(mut self, earlier: Self) -> Option<Self> {
        self.cost_ns.subtract(&earlier.cost_ns);
        self.thread_ns.subtract(&earlier.thread_ns);
        (self.thread_ns > 0).then_some(self)
    }
}

/// Defines the public accessors for a type's field `gpu`, which is a [`GpuSums`].
macro_rules! gpu_accessors {
    () => {
        /// How many entries were timed on the GPU. The measured GPU figures cover only these.
        pub fn gpu_entries(&self) -> u64 {
            self.gpu.gpu_entries
        }

        /// The time on the stream between the events that were recorded at each entry's enter and
        /// exit. It includes idle gaps, and other threads' work on that stream. It is `None` if no
        /// entry was timed.
        pub fn gpu_time(&self) -> Option<Duration> {
            self.gpu.gpu_ns.map(Duration::from_nanos)
        }

        /// The GPU time, less the GPU time of the children that were timed on the same stream.
        pub fn gpu_self_time(&self) -> Option<Duration> {
            self.gpu.gpu_self_ns.map(Duration::from_nanos)
        }

        /// An estimate of the GPU time of all entries, when a budget or sampling has left some
        /// untimed. It is the measured time, plus the time that the untimed entries are likely to
        /// have taken.
        ///
        /// It is `None` if no entry was left out, since [`gpu_time`](Self::gpu_time) then covers
        /// them all. It is also `None` while the untimed entries cannot be estimated yet, and count
        /// in [`Health::gpu_unestimated`](crate::Health::gpu_unestimated).
        ///
        /// Sampling takes the outermost entries of a series in consecutive groups. One of each
        /// group is drawn at random and timed, and stands for the others. The estimate leaves out
        /// the delay that the events added to the timed entry. A series' first entries may be a
        /// warm-up, so no estimate is based on them. A series with no timed entry takes the means
        /// of its span's other series.
        pub fn estimated_gpu_time(&self) -> Option<Duration> {
            self.gpu.estimated_ns().map(Duration::from_nanos)
        }

        /// The same estimate for [`gpu_self_time`](Self::gpu_self_time).
        pub fn estimated_gpu_self_time(&self) -> Option<Duration> {
            self.gpu.estimated_self_ns().map(Duration::from_nanos)
        }

        /// The mean time from when the host entered the span until the stream reached that point.
        pub fn mean_queue_delay(&self) -> Option<Duration> {
            self.gpu.mean_queue_delay()
        }
    };
}

pub(super) use gpu_accessors;
