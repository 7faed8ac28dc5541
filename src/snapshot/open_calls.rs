//! The calls that had begun and not ended when a snapshot was taken. They are said to be *in
//! flight*.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Identity, Process};

/// The most calls in flight that a snapshot lists for one series.
pub(crate) const MAX_OPEN_CALLS_PER_SERIES: usize = 8;

/// A call that has begun and not ended.
///
/// # Example: find the call that hangs
///
/// ```
/// use std::task::{Context, Waker};
/// use tracing::{Instrument, info_span};
///
/// let profiler = tracing_gpu::builder().init()?;
/// let connect = async { std::future::pending::<()>().instrument(info_span!("connect")).await };
/// let mut fetch = Box::pin(connect.instrument(info_span!("fetch")));
/// let _ = fetch.as_mut().poll(&mut Context::from_waker(Waker::noop()));
///
/// let snapshot = profiler.snapshot();
/// let call = snapshot.open_calls().iter().find(|call| call.name() == "fetch").unwrap();
/// assert_eq!(call.inside(), ["connect"]);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenCall {
    #[serde(flatten)]
    pub(crate) id: Identity,
    #[serde(default)]
    pub(crate) details: BTreeMap<String, String>,
    pub(crate) rank: Option<u32>,
    pub(crate) pid: Option<u32>,
    /// The `Process::id` of its process.
    #[serde(default)]
    pub(crate) process: String,
    pub(crate) age_ns: u64,
    pub(crate) usual_ns: Option<u64>,
    #[serde(default)]
    pub(crate) is_stuck: bool,
    /// Whether it is a `gpu.wait` span that has never been entered.
    #[serde(default)]
    pub(crate) is_wait: bool,
    /// Whether a thread has entered its span, so that the call holds up that thread.
    #[serde(default)]
    pub(crate) is_entered: bool,
    /// Whether it is stuck, and so is one of its ancestors.
    #[serde(default)]
    pub(crate) is_in_a_stuck_call: bool,
    #[serde(default, deserialize_with = "super::json::list")]
    pub(crate) inside: Vec<String>,
}

impl OpenCall {
    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The span's own and inherited labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.id.labels
    }

    /// The values of the fields that were chosen with `Builder::detail`, such as a request's id. If
    /// the span lacks one of those fields, the value comes from its nearest ancestor that has it.
    pub fn details(&self) -> &BTreeMap<String, String> {
        &self.details
    }

    /// The rank of the call's process, if it has one.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// The time since the call began, or since the last `clear` if that is shorter.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.age_ns)
    }

    /// The median length of the finished calls of the same series, or `None` if none has finished.
    pub fn usual(&self) -> Option<Duration> {
        self.usual_ns.map(Duration::from_nanos)
    }

    /// Whether the call seems to hang. It must be at least 2 s old, and past a limit that comes
    /// from the finished calls of its series:
    ///
    /// | Finished calls | The limit |
    /// |---|---|
    /// | None | There is none, so the call is not stuck |
    /// | Under 10 | A hundred times the longest call |
    /// | Up to 200 | Ten times their p95 |
    /// | Up to 10,000 | Ten times the eleventh longest |
    /// | More | Ten times their p99.9 |
    ///
    /// A call whose client timed out has finished too, so many timeouts raise the limit. If a call
    /// has not recorded one of its labels yet, its limit comes from all the series in which it may
    /// end.
    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    /// Where the call is waiting, as a path of span names. The path runs from the call's child down
    /// to its innermost descendant that has not ended either.
    pub fn inside(&self) -> &[String] {
        &self.inside
    }

    pub(crate) fn set_process(&mut self, process: &Process) {
        self.rank = process.rank;
        self.pid = process.pid;
        self.process = process.id.clone();
    }

    /// The sort key, which puts stuck calls first, and then the oldest. The other fields break
    /// ties, so that a merge has the same result whatever the order of its snapshots.
    pub(super) fn order(&self) -> impl Ord + use<'_> {
        let rest =
            (&self.details, &self.inside, [self.is_wait, self.is_entered, self.is_in_a_stuck_call]);
        (!self.is_stuck, Reverse(self.age_ns), &self.id, &self.process, rest)
    }
}

/// Inserts a call into `calls`, the sorted list for its series in a merge. The list keeps only as
/// many calls as a snapshot lists for one series.
pub(super) fn merge(calls: &mut Vec<OpenCall>, call: &OpenCall) {
    let at = calls.partition_point(|known| known.order() <= call.order());
    if at < MAX_OPEN_CALLS_PER_SERIES {
        calls.truncate(MAX_OPEN_CALLS_PER_SERIES - 1);
        calls.insert(at, call.clone());
    }
}
