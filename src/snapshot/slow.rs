//! The slowest calls of each series, and where their time went.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{ConcurrentEntry, DelayedCalls, DriverCalls, Identity, KernelTotals};

/// The names of the two parts that are no span.
pub(crate) const BETWEEN_POLLS: &str = "(between polls)";
#[cfg(feature = "timeline")]
pub(crate) const OTHER_SPANS: &str = "(other spans)";

/// The most calls that a merged snapshot keeps.
const MAX_MERGED: usize = 1024;

/// A *stall*, or one of the three longest calls of a series. The `timeline` feature records them.
///
/// A stall is listed once, under the outermost call that it made a stall too. `Display` gives the
/// report's lines on a call as one line, for a log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowCall {
    #[serde(flatten)]
    pub(crate) id: Identity,
    #[serde(default)]
    pub(crate) details: BTreeMap<String, String>,
    pub(crate) rank: Option<u32>,
    pub(crate) pid: Option<u32>,
    /// The id of its process.
    #[serde(default)]
    pub(crate) process: String,
    /// It counts up within a process, in the order in which calls are first listed.
    #[serde(default)]
    pub(crate) number: u64,
    #[serde(default)]
    pub(crate) thread: String,
    #[serde(default)]
    pub(crate) start_unix_ns: u64,
    pub(crate) duration_ns: u64,
    pub(crate) usual_ns: Option<u64>,
    /// Files from before this key was added have `None`. `stall_ns` judges their calls.
    pub(crate) is_stall: Option<bool>,
    #[serde(default = "yes")]
    pub(crate) is_finished: bool,
    /// Whether its duration is the host time of one entry, and not the length of a whole call.
    #[serde(default)]
    pub(crate) is_entry: bool,
    /// Whether it is one long poll of an async span, and not a whole call.
    #[serde(default)]
    pub(crate) is_poll: bool,
    /// The async descendant that had most of the time between its polls, if one did.
    pub(crate) awaited: Option<Identity>,
    #[serde(default)]
    pub(crate) unexplained_ns: u64,
    /// How much of its time, from its start on, the other threads' entries were not known for.
    #[serde(default)]
    pub(crate) unseen_ns: u64,
    /// The `number` of the stall of its process that held it up.
    pub(crate) waited_for: Option<u64>,
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) delayed: Vec<DelayedCalls>,
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) meanwhile: Vec<ConcurrentEntry>,
    pub(crate) running_ns: Option<u64>,
    pub(crate) runnable_ns: Option<u64>,
    pub(crate) blocked_ns: Option<u64>,
    /// Where a call that is stuck is waiting, as in [`OpenCall`](super::OpenCall).
    #[serde(
        default,
        deserialize_with = "super::json::list",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub(crate) inside: Vec<String>,
    pub(crate) gpu_ns: Option<u64>,
    pub(crate) kernel_ns: Option<u64>,
    #[serde(
        default,
        deserialize_with = "super::json::list",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub(crate) kernels: Vec<KernelTotals>,
    #[serde(
        default,
        deserialize_with = "super::json::list",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub(crate) driver_calls: Vec<DriverCalls>,
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) parts: Vec<SlowPart>,
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) links: Vec<SlowLink>,
    #[serde(default)]
    pub(crate) links_left_out: u64,
    /// The names of the threads and streams that `slices` are on.
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) tracks: Vec<String>,
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) slices: Vec<SlowSlice>,
}

fn yes() -> bool {
    true
}

/// The self time of one series within a [`SlowCall`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowPart {
    #[serde(flatten)]
    pub(crate) id: Identity,
    #[serde(default)]
    pub(crate) entries: u64,
    pub(crate) self_ns: u64,
    pub(crate) usual_ns: Option<u64>,
    /// The share of `self_ns` that passed beside the call: on other threads, or in a wait.
    #[serde(default)]
    pub(crate) elsewhere_ns: u64,
    /// The summed length of its async calls, with the time between their polls, if it had any.
    pub(crate) calls_ns: Option<u64>,
    #[serde(default)]
    pub(crate) gpu_entries: u64,
    pub(crate) gpu_self_ns: Option<u64>,
}

/// A span that a [`SlowCall`] follows from, such as a request that waited for a batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowLink {
    #[serde(flatten)]
    pub(crate) id: Identity,
    #[serde(default)]
    pub(crate) details: BTreeMap<String, String>,
}

/// One of a call's longest entries: its part, its track, its start after the call's, and its length.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlowSlice(pub(crate) usize, pub(crate) usize, pub(crate) u64, pub(crate) u64);

impl SlowCall {
    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The span's own and inherited labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.id.labels
    }

    /// The values of the fields chosen with `Builder::detail`. Where the span has none, it is that
    /// of the nearest entry around it, or else that of the stall inside it.
    pub fn details(&self) -> &BTreeMap<String, String> {
        &self.details
    }

    /// The rank of its process.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// The name of the thread on which it ended.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// When it began, by the wall clock.
    pub fn start(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.start_unix_ns)
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.duration_ns)
    }

    /// The median of its series in its process, unless it is the only call.
    pub fn usual(&self) -> Option<Duration> {
        self.usual_ns.map(Duration::from_nanos)
    }

    /// Whether it is far outside the distribution of its series, and no other stall held it up.
    /// These are the calls that a report tells of.
    pub fn is_stall(&self) -> bool {
        self.stall_ns().is_some()
    }

    /// It is false only for a call that is stuck, as `Builder::on_slow_call` is given. Its duration
    /// is then its age.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Its number, which counts up within a process.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The [number](Self::number) of the stall that held it up, if one did.
    pub fn waited_for(&self) -> Option<u64> {
        self.waited_for
    }

    /// The calls that it held up, by series, the most first.
    pub fn delayed(&self) -> &[DelayedCalls] {
        &self.delayed
    }

    /// The unusually long entries of other threads during it, such as that of a lock's holder.
    pub fn meanwhile(&self) -> &[ConcurrentEntry] {
        &self.meanwhile
    }

    /// How long its thread ran, in the part of it that was watched.
    pub fn running(&self) -> Option<Duration> {
        self.running_ns.map(Duration::from_nanos)
    }

    /// How long its thread waited for a core, in the part of it that was watched.
    pub fn runnable(&self) -> Option<Duration> {
        self.runnable_ns.map(Duration::from_nanos)
    }

    /// How long its thread slept, as on a lock or a read, in the part of it that was watched.
    pub fn blocked(&self) -> Option<Duration> {
        self.blocked_ns.map(Duration::from_nanos)
    }

    /// For a call that is stuck, the names of the spans from its child down to where it is waiting.
    pub fn inside(&self) -> &[String] {
        &self.inside
    }

    /// The self times of it and its descendants, the largest first. An async call has a part named
    /// `(between polls)`. With children on other threads, they add up to more than its duration.
    pub fn parts(&self) -> &[SlowPart] {
        &self.parts
    }

    /// The time of those of its entries that had already left the flight recorder when it ended.
    pub fn unexplained(&self) -> Duration {
        Duration::from_nanos(self.unexplained_ns)
    }

    /// The GPU time of its timed entries, as far as that has arrived.
    pub fn gpu_time(&self) -> Option<Duration> {
        self.gpu_ns.map(Duration::from_nanos)
    }

    /// The summed run time of the kernels that it launched, as far as they have arrived.
    pub fn kernel_time(&self) -> Option<Duration> {
        self.kernel_ns.map(Duration::from_nanos)
    }

    /// The eight kernels, copies or sets that took longest in it. They do not have their bytes.
    pub fn kernels(&self) -> &[KernelTotals] {
        &self.kernels
    }

    /// The eight blocking functions of the CUDA driver that it spent longest in, each with its span.
    pub fn driver_calls(&self) -> &[DriverCalls] {
        &self.driver_calls
    }

    /// Up to 64 of the spans that it follows from.
    pub fn links(&self) -> &[SlowLink] {
        &self.links
    }

    /// How much longer than usual it took, if it is a stall.
    pub(crate) fn stall_ns(&self) -> Option<u64> {
        // The release that wrote no `is_stall` showed a call that took half as long again as usual.
        let by_its_length =
            || self.usual_ns.is_some_and(|ns| self.duration_ns >= ns.saturating_add(ns / 2));
        let is_stall = self.is_stall.unwrap_or_else(by_its_length);
        is_stall.then(|| self.duration_ns.saturating_sub(self.usual_ns.unwrap_or(0)))
    }

    /// The parts that each account for at least a twentieth of its extra time, the largest first.
    pub(crate) fn causes(&self) -> Vec<&SlowPart> {
        let extra_ns = |part: &SlowPart| part.self_ns.saturating_sub(part.usual_ns.unwrap_or(0));
        let least_ns = (self.stall_ns().unwrap_or(self.duration_ns) / 20).max(1);
        let mut causes =
            Vec::from_iter(self.parts.iter().filter(|part| extra_ns(part) >= least_ns));
        // It would say nothing new that a call with no children took its own time.
        causes.retain(|part| self.parts.len() > 1 || part.self_ns != self.duration_ns);
        causes.sort_by_key(|part| Reverse(extra_ns(part)));
        causes
    }

    /// All that `since` needs of one process's earlier calls: an empty one with their latest number.
    #[cfg(feature = "live")]
    pub(crate) fn latest_number(calls: &[Self]) -> Option<Self> {
        let latest = calls.iter().max_by_key(|call| call.number)?;
        Some(Self { process: latest.process.clone(), number: latest.number, ..Self::default() })
    }

    pub(super) fn order(&self) -> impl Ord {
        (Reverse(self.duration_ns), &self.process, self.number)
    }

    /// Whether each slice has a part and a track.
    pub(super) fn is_whole(&self) -> bool {
        self.slices.iter().all(|slice| slice.0 < self.parts.len() && slice.1 < self.tracks.len())
    }
}

impl SlowPart {
    /// A part that is no span, unless it has no time.
    #[cfg(feature = "timeline")]
    pub(crate) fn without_span(name: &str, self_ns: u64, usual_ns: Option<u64>) -> Option<Self> {
        let id = Identity { name: name.to_owned(), ..Identity::default() };
        (self_ns > 0).then(|| Self { id, self_ns, usual_ns, ..Self::default() })
    }

    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The span's own and inherited labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.id.labels
    }

    /// Its self time in this call.
    pub fn self_time(&self) -> Duration {
        Duration::from_nanos(self.self_ns)
    }

    /// An estimate of its self time in an ordinary call, if there have been others.
    pub fn usual(&self) -> Option<Duration> {
        self.usual_ns.map(Duration::from_nanos)
    }

    /// The summed length of its async calls in this call, with the time between their polls.
    pub fn call_time(&self) -> Option<Duration> {
        self.calls_ns.map(Duration::from_nanos)
    }

    /// The GPU self time of its timed entries, as far as that has arrived.
    pub fn gpu_self_time(&self) -> Option<Duration> {
        self.gpu_self_ns.map(Duration::from_nanos)
    }
}

impl SlowLink {
    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// Its details, as they were when the link was made.
    pub fn details(&self) -> &BTreeMap<String, String> {
        &self.details
    }
}

/// Adds another process's calls. If there are too many, the worst stalls stay, in whatever order they came.
pub(super) fn merge(calls: &mut Vec<SlowCall>, more: &[SlowCall]) {
    calls.extend_from_slice(more);
    if calls.len() > MAX_MERGED {
        calls.sort_by(|a, b| {
            b.stall_ns().cmp(&a.stall_ns()).then_with(|| a.order().cmp(&b.order()))
        });
        calls.truncate(MAX_MERGED);
    }
}

/// Leaves the calls that were kept after the latest one of their process in `earlier`.
pub(super) fn subtract(calls: &mut Vec<SlowCall>, earlier: &[SlowCall]) {
    let mut latest: HashMap<&str, u64> = HashMap::default();
    for call in earlier {
        let number = latest.entry(&call.process).or_default();
        *number = call.number.max(*number);
    }
    calls.retain(|call| latest.get(&*call.process).is_none_or(|&latest| call.number > latest));
}
