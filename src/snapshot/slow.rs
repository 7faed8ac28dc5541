//! The slow calls that a snapshot lists, and where their time went. The folder `src/slow` finds
//! them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{ConcurrentEntry, DelayedCalls, DriverCalls, Identity, KernelTotals};

/// The name of the [`SlowPart`] for the time in which no thread was polling an async call.
pub(crate) const BETWEEN_POLLS: &str = "(between polls)";
/// The name of the [`SlowPart`] that sums the smallest series, if a call has too many to list.
#[cfg(feature = "timeline")]
pub(crate) const OTHER_SPANS: &str = "(other spans)";

/// The most calls that a merged snapshot keeps.
const MAX_MERGED: usize = 1024;

/// One slow call, with an account of where its time went. The `timeline` feature records these.
///
/// It is either a *stall*, which took far longer than is usual for its series, or one of the three
/// longest calls of its series. [`is_stall`](Self::is_stall) tells which.
///
/// Each stall is listed once. If `kv_alloc` stalls, and so makes the `batch` around it a stall too,
/// then only `batch` is listed, and `kv_alloc` is among its [parts](Self::parts).
///
/// `Display` prints what the report says of the call, on one line, for use in a log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowCall {
    #[serde(flatten)]
    pub(crate) id: Identity,
    #[serde(default)]
    pub(crate) details: BTreeMap<String, String>,
    pub(crate) rank: Option<u32>,
    pub(crate) pid: Option<u32>,
    /// The `Process::id` of its process.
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
    /// It is `None` in a file from a release that lacked this key. `stall_ns` then judges by the
    /// length.
    pub(crate) is_stall: Option<bool>,
    #[serde(default = "yes")]
    pub(crate) is_finished: bool,
    /// Whether its duration is the host time of one entry, and not the length of a whole call.
    #[serde(default)]
    pub(crate) is_entry: bool,
    /// Whether it is one long poll of an async span, and not a whole call.
    #[serde(default)]
    pub(crate) is_poll: bool,
    /// For an async call, the async descendant or the wait that took most of its extra time, if one
    /// did.
    pub(crate) awaited: Option<Identity>,
    #[serde(default)]
    pub(crate) unexplained_ns: u64,
    /// The length of the first stretch of the call for which the entries of other threads were not
    /// known. Children on other threads may be missing from that stretch.
    #[serde(default)]
    pub(crate) unseen_ns: u64,
    /// The `number` of the stall, in the same process, that held it up.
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
    /// How many more spans it follows from than `links` lists.
    #[serde(default)]
    pub(crate) links_left_out: u64,
    /// The names of the rows of its waterfall, such as the threads and streams that `slices` are
    /// on.
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) tracks: Vec<String>,
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) slices: Vec<SlowSlice>,
}

fn yes() -> bool {
    true
}

/// One part of a [`SlowCall`]'s time: the self time that one series had within that call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowPart {
    #[serde(flatten)]
    pub(crate) id: Identity,
    #[serde(default)]
    pub(crate) entries: u64,
    pub(crate) self_ns: u64,
    pub(crate) usual_ns: Option<u64>,
    /// The share of `self_ns` that passed outside the call's own entries: on other threads, or in a
    /// wait.
    #[serde(default)]
    pub(crate) elsewhere_ns: u64,
    /// The summed length of the series' async calls, including the time between their polls.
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

/// One bar of a slow call's waterfall, which shows one of the longest entries in the call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredSlice", into = "StoredSlice")]
pub(crate) struct SlowSlice {
    /// An index into the call's `parts`.
    pub(crate) part: usize,
    /// An index into the call's `tracks`.
    pub(crate) track: usize,
    /// The time from the call's start to the bar's start.
    pub(crate) offset_ns: u64,
    pub(crate) ns: u64,
}

/// The JSON has a [`SlowSlice`] as a list of its fields.
type StoredSlice = (usize, usize, u64, u64);

impl From<StoredSlice> for SlowSlice {
    fn from((part, track, offset_ns, ns): StoredSlice) -> Self {
        Self { part, track, offset_ns, ns }
    }
}

impl From<SlowSlice> for StoredSlice {
    fn from(slice: SlowSlice) -> Self {
        (slice.part, slice.track, slice.offset_ns, slice.ns)
    }
}

impl SlowCall {
    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The span's own and inherited labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.id.labels
    }

    /// The values of the fields that were chosen with `Builder::detail`, such as a request's id. If
    /// the span lacks one of those fields, the value comes from the nearest span around it that has
    /// the field, or else from a stall inside it.
    pub fn details(&self) -> &BTreeMap<String, String> {
        &self.details
    }

    /// The rank of the call's process, if it has one.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// The name of the thread on which the call ended.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// When the call began, by the wall clock.
    pub fn start(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.start_unix_ns)
    }

    /// How long the call took.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.duration_ns)
    }

    /// The median length of the calls of the same series in the same process. It is `None` if this
    /// is the only such call.
    pub fn usual(&self) -> Option<Duration> {
        self.usual_ns.map(Duration::from_nanos)
    }

    /// Whether the call took far longer than is usual for its series, and no other stall held it
    /// up. The text report shows only such calls.
    ///
    /// A stall is all of these:
    ///
    /// - **Far out.** It takes at least three times as long as the ordinary calls of its series,
    ///   and more if they vary widely or are still few.
    /// - **Rare.** Only about 2% of the last 2,000 to 4,000 calls can be stalls.
    /// - **Sudden.** It follows quicker calls, so a warm-up is no stall. A series' first call is a
    ///   stall only if it makes other calls stall.
    /// - **Costly.** It takes at least 5 ms longer than the median.
    ///
    /// If one incident holds up so many calls that they are not rare, the longest of them becomes a
    /// stall when the series is back to normal.
    pub fn is_stall(&self) -> bool {
        self.stall_ns().is_some()
    }

    /// Whether the call has ended. It is false only for a stuck call that is passed to
    /// `Builder::on_slow_call`, whose [duration](Self::duration) is then its age so far.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// A number that identifies this slow call within its process. A call that is found later gets
    /// a higher number.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The [number](Self::number) of the stall that held this call up, if one did.
    pub fn waited_for(&self) -> Option<u64> {
        self.waited_for
    }

    /// The calls that this call held up, grouped by series, the largest group first.
    ///
    /// A call counts as held up only if one of these holds:
    ///
    /// - The stalled span `follows_from` the call, or a span inside the call.
    /// - The call spent longer than usual in a `gpu.wait` span that the stalled thread ended.
    /// - The call is a task that had already been polled, and the stalled thread polled it again
    ///   right after the stall.
    pub fn delayed(&self) -> &[DelayedCalls] {
        &self.delayed
    }

    /// The unusually long entries that other threads ran during the call. One of them may be the
    /// cause, for example because it held a lock.
    pub fn meanwhile(&self) -> &[ConcurrentEntry] {
        &self.meanwhile
    }

    /// For how long the call's thread was running on a core.
    ///
    /// This, [`runnable`](Self::runnable) and [`blocked`](Self::blocked) come from samples of the
    /// thread, which are taken on Linux once an entry has been open too long. They cover only the
    /// sampled part of the call, and are `None` if the call was not sampled.
    pub fn running(&self) -> Option<Duration> {
        self.running_ns.map(Duration::from_nanos)
    }

    /// For how long the call's thread waited for a core, in the sampled part of the call.
    pub fn runnable(&self) -> Option<Duration> {
        self.runnable_ns.map(Duration::from_nanos)
    }

    /// For how long the call's thread slept, as on a lock or a read, in the sampled part of the
    /// call.
    pub fn blocked(&self) -> Option<Duration> {
        self.blocked_ns.map(Duration::from_nanos)
    }

    /// For a call that is stuck, the names of the spans from its child down to where it is waiting.
    pub fn inside(&self) -> &[String] {
        &self.inside
    }

    /// Where the time went: the self time of the span and of each series below it, the largest
    /// first.
    ///
    /// An async call also has a part named `(between polls)`. If children ran on other threads, the
    /// parts can add up to more than the call's duration.
    ///
    /// Only the 32 largest series have a part of their own. The rest are summed as `(other spans)`.
    pub fn parts(&self) -> &[SlowPart] {
        &self.parts
    }

    /// The time that no [part](Self::parts) accounts for, because the flight recorder had already
    /// overwritten those entries, or because they were too many to read.
    pub fn unexplained(&self) -> Duration {
        Duration::from_nanos(self.unexplained_ns)
    }

    /// The GPU time of the call's timed entries. It can grow in a later snapshot, since the GPU may
    /// finish after the call has ended.
    pub fn gpu_time(&self) -> Option<Duration> {
        self.gpu_ns.map(Duration::from_nanos)
    }

    /// The summed run time of the kernels that the call launched. It can grow in a later snapshot,
    /// since the GPU may finish after the call has ended.
    pub fn kernel_time(&self) -> Option<Duration> {
        self.kernel_ns.map(Duration::from_nanos)
    }

    /// The eight kernels, copies or sets that took the most time in the call. Their
    /// [`bytes`](KernelTotals::bytes) are always `None`.
    pub fn kernels(&self) -> &[KernelTotals] {
        &self.kernels
    }

    /// The eight blocking functions of the CUDA driver in which the call spent the most time, each
    /// with the span that called it.
    pub fn driver_calls(&self) -> &[DriverCalls] {
        &self.driver_calls
    }

    /// The first 64 of the spans that the call was linked to with `Span::follows_from`.
    pub fn links(&self) -> &[SlowLink] {
        &self.links
    }

    /// How much longer than usual it took, if it is a stall.
    pub(crate) fn stall_ns(&self) -> Option<u64> {
        // A file with no `is_stall` is judged by the rule of the release that wrote it: a stall
        // took at least one and a half times as long as usual.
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
        // A call with no children has one part that is its whole duration, which explains nothing.
        causes.retain(|part| self.parts.len() > 1 || part.self_ns != self.duration_ns);
        causes.sort_by_key(|part| Reverse(extra_ns(part)));
        causes
    }

    /// A small stand-in for all of one process's `calls`: an empty call that has their highest
    /// number. `since` needs no more than that from the slow calls of the earlier snapshot.
    #[cfg(feature = "live")]
    pub(crate) fn latest_number(calls: &[Self]) -> Option<Self> {
        let latest = calls.iter().max_by_key(|call| call.number)?;
        Some(Self { process: latest.process.clone(), number: latest.number, ..Self::default() })
    }

    /// The sort key, which puts the longest call first.
    pub(super) fn order(&self) -> impl Ord {
        (Reverse(self.duration_ns), &self.process, self.number)
    }

    /// Whether every slice refers to a part and a track that exist.
    pub(super) fn has_valid_slices(&self) -> bool {
        let is_valid = |&SlowSlice { part, track, .. }: &SlowSlice| {
            part < self.parts.len() && track < self.tracks.len()
        };
        self.slices.iter().all(is_valid)
    }
}

impl SlowPart {
    /// A part that belongs to no span, such as `(between polls)`. It is `None` if `self_ns` is
    /// zero.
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

    /// The series' self time within the slow call.
    pub fn self_time(&self) -> Duration {
        Duration::from_nanos(self.self_ns)
    }

    /// An estimate of the series' self time within an ordinary call, for comparison. It is `None`
    /// if there has been no other call, or if much of the slow call is
    /// [unexplained](SlowCall::unexplained).
    pub fn usual(&self) -> Option<Duration> {
        self.usual_ns.map(Duration::from_nanos)
    }

    /// The summed length of the series' async calls within the slow call, including the time
    /// between their polls. It is `None` if there were no such calls.
    pub fn call_time(&self) -> Option<Duration> {
        self.calls_ns.map(Duration::from_nanos)
    }

    /// The GPU self time of the series' timed entries within the slow call. It can grow in a later
    /// snapshot.
    pub fn gpu_self_time(&self) -> Option<Duration> {
        self.gpu_self_ns.map(Duration::from_nanos)
    }
}

impl SlowLink {
    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The values of the span's `Builder::detail` fields, as they were when the link was made.
    pub fn details(&self) -> &BTreeMap<String, String> {
        &self.details
    }
}

/// Adds another process's calls to a merge. If there are too many, the stalls with the most extra
/// time are kept. The result does not depend on the order in which the processes are added.
pub(super) fn merge(calls: &mut Vec<SlowCall>, more: &[SlowCall]) {
    calls.extend_from_slice(more);
    if calls.len() > MAX_MERGED {
        calls.sort_by(|a, b| {
            b.stall_ns().cmp(&a.stall_ns()).then_with(|| a.order().cmp(&b.order()))
        });
        calls.truncate(MAX_MERGED);
    }
}

/// Keeps only the calls that are new since `earlier`. A call is new if its number is higher than
/// that of every call of the same process in `earlier`.
pub(super) fn subtract(calls: &mut Vec<SlowCall>, earlier: &[SlowCall]) {
    let mut latest: HashMap<&str, u64> = HashMap::default();
    for call in earlier {
        let number = latest.entry(&call.process).or_default();
        *number = call.number.max(*number);
    }
    calls.retain(|call| latest.get(&*call.process).is_none_or(|&latest| call.number > latest));
}
