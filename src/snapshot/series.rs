//! [`Series`], the main row of a snapshot: the totals of all spans with one target, name and set of
//! labels.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gpu::gpu_accessors;
use super::kernels::kernel_accessors;
use super::number::sums;
use super::{
    Distribution, Figures, GpuSums, KernelShare, KernelSums, MemoryKind, MemoryUse, ProcessShare,
};

/// Once there are too many series, a span's new sets of labels all go to one overflow row. This is
/// that row's only label. OpenTelemetry marks its own overflow with the same label.
pub(crate) const OVERFLOW_LABEL: &str = "otel.metric.overflow";

/// The name, target and labels that tell one series from all others.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) target: String,
    #[serde(default)]
    pub(crate) labels: BTreeMap<String, String>,
}

impl Identity {
    /// A hash by which the live page recognises a series from one refresh to the next.
    #[cfg(feature = "html")]
    pub(crate) fn key(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), self)
    }
}

/// The totals of all the spans that have one target, name and set of labels.
///
/// A series counts two things:
///
/// - An *entry* runs from one enter of a span to its exit, on one thread. *Host time* is the time
///   in entries.
/// - A *call* is one span, from its first enter until the program drops its last handle. Its length
///   is its *lifetime*.
///
/// A call of a plain function has one entry, and lasts just as long as that entry. A call of an
/// async function has an entry for each poll, so its lifetime is its latency, and its host time is
/// only the time spent polling.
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
    /// How many of the calls that have ended were entered more than once.
    #[serde(default, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) closed_reentered: u64,
    /// How many of the `closed_reentered` calls began only after another such call had ended. Two
    /// calls are compared only if they ended on the same thread. A service's requests follow each
    /// other like that. The spans that a model stores and reuses do not, since they are all alive
    /// at once.
    #[serde(default, skip_serializing_if = "Figures::is_nothing")]
    pub(crate) closed_in_turn: u64,
    /// How many spans closed long after their last exit, as stored spans do and futures do not.
    /// Only a file from an earlier release has this count, and `entries_are_polls` uses it for such
    /// a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) closed_idle: Option<u64>,
    /// `failed`, `in_flight` and `stuck` are `None` only in a file from a release that did not
    /// count them.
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
    /// The part of `quantities` that came from the entries which were timed on the GPU.
    #[serde(default, with = "sums", skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) gpu_quantities: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) memory: BTreeMap<MemoryKind, MemoryUse>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) by_process: Vec<ProcessShare>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) kernel_ns_by_process: Vec<KernelShare>,
}

/// The rate of `amount` over the time `ns`, or `None` if that time is zero.
pub(crate) fn per_second(amount: f64, ns: u64) -> Option<f64> {
    (ns > 0).then(|| amount / (ns as f64 / 1e9))
}

impl Series {
    pub(crate) fn named(self, id: Identity) -> Self {
        Self { id, ..self }
    }

    /// The host time, plus the time so far of the entries that are still open. Series are sorted by
    /// it.
    pub(crate) fn host_and_open_ns(&self) -> u64 {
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

    /// Whether this is a span's overflow row. Once the limit on series has been reached, that row
    /// takes the span's entries for every new set of labels.
    pub fn is_overflow(&self) -> bool {
        self.id.labels.contains_key(OVERFLOW_LABEL)
    }

    /// How many times the span was entered and exited. Each poll of a future is an entry.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// How many entries failed. An entry fails if it has an ERROR event directly inside it, such as
    /// `#[instrument(err)]` emits, if its span is given `otel.status_code = "error"`, or if a panic
    /// ends it.
    ///
    /// An event counts in the span that it names as `parent:`, or else in the nearest span around
    /// it that is profiled. If that span is not entered on the event's thread, the error counts at
    /// the span's next exit or at its close, unless the span has already failed.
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

    /// The time for which the span was entered, summed over threads. In a recursion, only the
    /// outermost entry counts.
    pub fn host_time(&self) -> Duration {
        Duration::from_nanos(self.host_ns)
    }

    /// The time for which the span was the innermost one on its thread, summed over threads.
    pub fn host_self_time(&self) -> Duration {
        Duration::from_nanos(self.host_self_ns)
    }

    /// The histogram of the entries' host times. In a recursion, only the outermost entry counts.
    pub fn host_distribution(&self) -> &Distribution {
        &self.host_distribution
    }

    /// The time so far of the entries that have not exited. No other figure includes this time.
    pub fn open_time(&self) -> Duration {
        Duration::from_nanos(self.open_ns)
    }

    /// How many calls have ended. A call is one span, from its first enter until the program drops
    /// its last handle.
    ///
    /// `tracing` does not say that a future was cancelled. To tell such calls apart, declare a
    /// label as `Empty`, and record it on each way out of the function. The calls that end without
    /// that label were cancelled or panicked.
    pub fn closed(&self) -> u64 {
        self.closed
    }

    /// How many of the calls that have ended had an [error](Self::errors). A call counts once,
    /// however many errors it had.
    pub fn failed(&self) -> u64 {
        self.failed.unwrap_or(0)
    }

    /// How many calls have begun and not ended.
    /// [`Snapshot::open_calls`](crate::Snapshot::open_calls) lists the oldest.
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

    /// The summed length of the calls that have ended, or `None` if none has. A span with
    /// `gpu.wait = true` that is never entered counts too, from its creation to its close.
    pub fn lifetime(&self) -> Option<Duration> {
        self.lifetime_ns.map(Duration::from_nanos)
    }

    /// The histogram of the lengths of the calls that have ended. For an async function, this is
    /// its latency.
    pub fn lifetime_distribution(&self) -> &Distribution {
        &self.lifetime_distribution
    }

    /// The sum of a field that was chosen with [`Builder::quantity`](crate::Builder::quantity), or
    /// `None` if no span of the series had a value for it.
    pub fn quantity(&self, field: &str) -> Option<f64> {
        self.quantities.get(field).copied()
    }

    /// The sum of a [quantity](Self::quantity), per second of host time.
    pub fn rate(&self, field: &str) -> Option<f64> {
        per_second(self.quantity(field)?, self.host_ns)
    }

    /// The allocations of one kind of memory that were made in the series' spans and their
    /// children, or `None` if there were none.
    pub fn memory(&self, kind: MemoryKind) -> Option<MemoryUse> {
        self.memory.get(&kind).copied()
    }

    /// The share of each process that entered the span. The list is empty unless the snapshot was
    /// [merged](crate::Snapshot::merge) from several processes.
    pub fn by_process(&self) -> &[ProcessShare] {
        &self.by_process
    }

    gpu_accessors!();
    kernel_accessors!();

    /// The histogram of the timed entries' GPU times. In a recursion, only the outermost entry
    /// counts.
    pub fn gpu_distribution(&self) -> &Distribution {
        &self.gpu_distribution
    }

    /// The histogram of the timed entries' queue delays, where those are known. A queue delay runs
    /// from when the host enters the span until the stream reaches that point. Delays near zero
    /// mean that the GPU is waiting for the host.
    pub fn queue_delay_distribution(&self) -> &Distribution {
        &self.gpu_queue_distribution
    }

    /// The sum of a [quantity](Self::quantity) over the entries that were timed on the GPU, per
    /// second of their GPU time.
    pub fn gpu_rate(&self, field: &str) -> Option<f64> {
        per_second(*self.gpu_quantities.get(field)?, self.gpu.gpu_ns?)
    }
}
