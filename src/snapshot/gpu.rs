//! The GPU figures that a series and a tree node share.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Figures;

/// Sums over the entries that were timed, which are never scaled up, and estimates for the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GpuSums {
    pub(crate) gpu_entries: u64,
    pub(crate) gpu_ns: Option<u64>,
    pub(crate) gpu_self_ns: Option<u64>,
    pub(crate) gpu_queue_ns: Option<u64>,
    /// How many delays are in `gpu_queue_ns`.
    pub(crate) gpu_queue_entries: u64,
    /// The part of `gpu_ns` in which the stream is known to have had work waiting.
    pub(crate) gpu_backlog_ns: Option<u64>,
    /// What the entries that sampling left out would add to `gpu_ns`. An estimate is revised as
    /// samples arrive, so in an interval this can be below zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_estimated_rest_ns: Option<i64>,
    /// What they would add to `gpu_self_ns`. It is below zero for a span that was timed while some
    /// of its children were left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu_estimated_rest_self_ns: Option<i64>,
}

impl GpuSums {
    pub(crate) fn mean_queue_delay(&self) -> Option<Duration> {
        self.gpu_queue_ns?.checked_div(self.gpu_queue_entries).map(Duration::from_nanos)
    }

    /// The GPU time of all entries, if sampling left some out.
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

    /// Whether its measured self time includes children that sampling left out.
    pub(crate) fn is_wrapper(&self) -> bool {
        self.gpu_estimated_rest_self_ns.is_some_and(|ns| ns < 0)
    }

    /// If all of a row's `entries` were timed, there is nothing to estimate, whatever the weights of
    /// their roots say. A wrapper's self time is the exception.
    pub(crate) fn drop_needless_estimates(&mut self, entries: u64) {
        let is_wrapper = entries > 0 && self.is_wrapper();
        if entries <= self.gpu_entries {
            self.gpu_estimated_rest_ns = is_wrapper.then_some(0);
            self.gpu_estimated_rest_self_ns.take_if(|_| !is_wrapper);
        }
    }
}

/// What GPU timing has cost the threads that it ran on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GpuCost {
    pub(crate) cost_ns: u64,
    /// The time of those threads, with each pause cut to a second.
    pub(crate) thread_ns: u64,
    /// The share of a thread's time that it was allowed.
    pub(crate) budget: Option<f64>,
}

impl GpuCost {
    /// The cost of two processes, which has a budget only if both have.
    pub(super) fn and(mut self, other: Self) -> Self {
        self.cost_ns.add(&other.cost_ns);
        self.thread_ns.add(&other.thread_ns);
        Self { budget: self.budget.zip(other.budget).map(|(one, other)| one.max(other)), ..self }
    }

    pub(super) fn since(mut self, earlier: Self) -> Option<Self> {
        self.cost_ns.subtract(&earlier.cost_ns);
        self.thread_ns.subtract(&earlier.thread_ns);
        (self.thread_ns > 0).then_some(self)
    }
}

/// Gives a type with a `gpu` field the accessors for it.
macro_rules! gpu_accessors {
    () => {
        /// How many entries were timed on the GPU. The measured GPU figures cover only these.
        pub fn gpu_entries(&self) -> u64 {
            self.gpu.gpu_entries
        }

        /// Time on the stream between each entry's two events. It includes idle gaps, and other
        /// threads' work on that stream.
        pub fn gpu_time(&self) -> Option<Duration> {
            self.gpu.gpu_ns.map(Duration::from_nanos)
        }

        /// GPU time less that of timed children on the same stream.
        pub fn gpu_self_time(&self) -> Option<Duration> {
            self.gpu.gpu_self_ns.map(Duration::from_nanos)
        }

        /// An estimate of the GPU time of all entries: that of the timed ones, plus what the others
        /// are likely to have taken. It is `None` unless a budget or sampling left some out, and
        /// [`gpu_time`](Self::gpu_time) is then the whole. It is also `None` while the entries that were
        /// left out count in [`Health::gpu_unestimated`](crate::Health::gpu_unestimated).
        pub fn estimated_gpu_time(&self) -> Option<Duration> {
            self.gpu.estimated_ns().map(Duration::from_nanos)
        }

        /// The same estimate for [`gpu_self_time`](Self::gpu_self_time).
        pub fn estimated_gpu_self_time(&self) -> Option<Duration> {
            self.gpu.estimated_self_ns().map(Duration::from_nanos)
        }

        /// The mean time from entering on the host until the stream reached that point.
        pub fn mean_queue_delay(&self) -> Option<Duration> {
            self.gpu.mean_queue_delay()
        }
    };
}

pub(super) use gpu_accessors;
