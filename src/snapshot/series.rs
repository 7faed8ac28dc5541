//! One row of the totals.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gpu::gpu_accessors;
use super::kernels::kernel_accessors;
use super::number::sums;
use super::{
    Distribution, Figures, GpuSums, KernelShare, KernelSums, MemoryKind, MemoryUse, ProcessShare,
};

/// The only label of a row that stands for the series past the limit. OpenTelemetry uses the same.
pub(crate) const OVERFLOW_LABEL: &str = "otel.metric.overflow";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) target: String,
    #[serde(default)]
    pub(crate) labels: BTreeMap<String, String>,
}

impl Identity {
    /// A number by which the live page knows a series from one refresh to the next.
    #[cfg(feature = "html")]
    pub(crate) fn key(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), self)
    }
}

/// The totals of the spans with one target, name and set of labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    #[serde(flatten)]
    pub(crate) id: Identity,
    pub(crate) entries: u64,
    #[serde(default)]
    pub(crate) errors: u64,
    pub(crate) host_ns: u64,
    #[serde(default)]
    pub(crate) host_self_ns: u64,
    #[serde(default)]
    pub(crate) open_ns: u64,
    #[serde(flatten)]
    pub(crate) gpu: GpuSums,
    #[serde(flatten, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) kernels: KernelSums,
    #[serde(default)]
    pub(crate) closed: u64,
    /// The closed calls that were entered more than once.
    #[serde(default, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) closed_reentered: u64,
    /// Those of them that began after another such call of the series had ended, on the thread that
    /// ended both. A service's requests take turns like that, and the spans that a model stores do not.
    #[serde(default, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) closed_in_turn: u64,
    /// Only a file from an earlier release has it. `polls.rs` says what it is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) closed_idle: Option<u64>,
    /// This and the next two are `None` only in a file from an earlier release.
    pub(crate) failed: Option<u64>,
    pub(crate) in_flight: Option<u64>,
    pub(crate) stuck: Option<u64>,
    pub(crate) oldest_ns: Option<u64>,
    pub(crate) lifetime_ns: Option<u64>,
    #[serde(default, with = "sums")]
    pub(crate) quantities: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "Distribution::is_empty")]
    pub(crate) host_distribution: Distribution,
    #[serde(default, skip_serializing_if = "Distribution::is_empty")]
    pub(crate) lifetime_distribution: Distribution,
    #[serde(default, skip_serializing_if = "Distribution::is_empty")]
    pub(crate) gpu_distribution: Distribution,
    #[serde(default, skip_serializing_if = "Distribution::is_empty")]
    pub(crate) gpu_queue_distribution: Distribution,
    /// The part of `quantities` that timed entries gave.
    #[serde(default, with = "sums", skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) gpu_quantities: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) memory: BTreeMap<MemoryKind, MemoryUse>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) by_process: Vec<ProcessShare>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) kernel_ns_by_process: Vec<KernelShare>,
}

/// `None` if no time was measured.
pub(crate) fn per_second(amount: f64, ns: u64) -> Option<f64> {
    (ns > 0).then(|| amount / (ns as f64 / 1e9))
}

impl Series {
    pub(crate) fn named(self, id: Identity) -> Self {
        Self { id, ..self }
    }

    /// Host time with that of open entries, for ordering.
    pub(crate) fn busy_ns(&self) -> u64 {
        self.host_ns.saturating_add(self.open_ns)
    }

    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The span's target, which is its module path by default.
    pub fn target(&self) -> &str {
        &self.id.target
    }

    /// The span's own and inherited labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.id.labels
    }

    /// The value of one label.
    pub fn label(&self, field: &str) -> Option<&str> {
        self.id.labels.get(field).map(String::as_str)
    }

    /// Whether this row holds the span's entries whose series were past the limit.
    pub fn is_overflow(&self) -> bool {
        self.id.labels.contains_key(OVERFLOW_LABEL)
    }

    /// How many times the span was entered and exited. Each poll of a future is an entry.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// How many entries had an ERROR event directly inside them, as `#[instrument(err)]` emits, or
    /// were of a span that was given `otel.status_code = "error"`, or were ended by a panic.
    ///
    /// ```
    /// #[tracing::instrument(err)]
    /// fn parse(text: &str) -> Result<u8, std::num::ParseIntError> {
    ///     text.parse()
    /// }
    ///
    /// let profiler = tracing_gpu::builder().init()?;
    /// let _ = ["1", "two", "3"].map(parse);
    /// assert_eq!(profiler.snapshot().spans()[0].errors(), 1);
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn errors(&self) -> u64 {
        self.errors
    }

    /// Time entered, summed over threads. A series entered inside itself counts once.
    pub fn host_time(&self) -> Duration {
        Duration::from_nanos(self.host_ns)
    }

    /// Time as the innermost entry of a thread.
    pub fn host_self_time(&self) -> Duration {
        Duration::from_nanos(self.host_self_ns)
    }

    /// The host time of each outermost entry.
    pub fn host_distribution(&self) -> &Distribution {
        &self.host_distribution
    }

    /// The time so far of entries that have not exited. It is in no other figure.
    pub fn open_time(&self) -> Duration {
        Duration::from_nanos(self.open_ns)
    }

    /// How many calls have ended. A call is one span, from its first enter until the program drops
    /// its last handle.
    pub fn closed(&self) -> u64 {
        self.closed
    }

    /// How many of those calls had an [error](Self::errors). A call fails at most once.
    pub fn failed(&self) -> u64 {
        self.failed.unwrap_or(0)
    }

    /// How many calls have begun and not ended. [`Snapshot::open_calls`](crate::Snapshot::open_calls)
    /// lists the oldest.
    pub fn in_flight(&self) -> u64 {
        self.in_flight.unwrap_or(0)
    }

    /// How many of the calls in flight are [stuck](crate::OpenCall::is_stuck).
    pub fn stuck(&self) -> u64 {
        self.stuck.unwrap_or(0)
    }

    /// The age of the oldest call in flight, if there is one.
    pub fn oldest(&self) -> Option<Duration> {
        self.oldest_ns.map(Duration::from_nanos)
    }

    /// The summed length of the calls that have ended. `None` until one has. A span with
    /// `gpu.wait = true` that is never entered counts too, from its creation to its close.
    pub fn lifetime(&self) -> Option<Duration> {
        self.lifetime_ns.map(Duration::from_nanos)
    }

    /// The length of each call that has ended: the latency of an async function.
    pub fn lifetime_distribution(&self) -> &Distribution {
        &self.lifetime_distribution
    }

    /// The sum of a quantity, if any span of the series gave it.
    pub fn quantity(&self, field: &str) -> Option<f64> {
        self.quantities.get(field).copied()
    }

    /// A quantity per second of host time.
    pub fn rate(&self, field: &str) -> Option<f64> {
        per_second(self.quantity(field)?, self.host_ns)
    }

    /// What its spans and their children allocated of one kind of memory, if anything.
    pub fn memory(&self, kind: MemoryKind) -> Option<MemoryUse> {
        self.memory.get(&kind).copied()
    }

    /// In a [merged](crate::Snapshot::merge) snapshot of several processes, the part of each that
    /// entered it. Otherwise it is empty.
    pub fn by_process(&self) -> &[ProcessShare] {
        &self.by_process
    }

    gpu_accessors!();
    kernel_accessors!();

    /// The GPU time of each outermost timed entry.
    pub fn gpu_distribution(&self) -> &Distribution {
        &self.gpu_distribution
    }

    /// The queue delay of each of them, where it is known. Near zero, the host starves the GPU.
    pub fn queue_delay_distribution(&self) -> &Distribution {
        &self.gpu_queue_distribution
    }

    /// What the timed entries gave of a quantity, per second of their GPU time.
    pub fn gpu_rate(&self, field: &str) -> Option<f64> {
        per_second(*self.gpu_quantities.get(field)?, self.gpu.gpu_ns?)
    }
}
