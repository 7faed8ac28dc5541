//! The oldest calls in flight.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Identity, Process};

/// How many of a series' calls in flight are listed.
pub(crate) const OPEN_CALLS_A_SERIES: usize = 8;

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
    /// The id of its process.
    #[serde(default)]
    pub(crate) process: String,
    pub(crate) age_ns: u64,
    pub(crate) usual_ns: Option<u64>,
    #[serde(default)]
    pub(crate) is_stuck: bool,
    /// Whether it is a `gpu.wait` span that has never been entered.
    #[serde(default)]
    pub(crate) is_wait: bool,
    /// Whether a thread is inside it, and so can do nothing else.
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

    /// The values of the fields chosen with `Builder::detail`. Where the span has none, it is that
    /// of its nearest ancestor.
    pub fn details(&self) -> &BTreeMap<String, String> {
        &self.details
    }

    /// The rank of its process.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// How long it has been in flight, or the time since the last `clear` if that is shorter.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.age_ns)
    }

    /// The median of its series' finished calls, if any has finished.
    pub fn usual(&self) -> Option<Duration> {
        self.usual_ns.map(Duration::from_nanos)
    }

    /// Whether it is at least 2 s old, and ten times as old as nearly all of its series' finished
    /// calls were at their end. While fewer than ten have finished, it must be a hundred times as old.
    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    /// Where it is waiting: the names of the spans from its child down to its innermost descendant
    /// that is in flight too.
    pub fn inside(&self) -> &[String] {
        &self.inside
    }

    pub(crate) fn set_process(&mut self, process: &Process) {
        (self.rank, self.pid, self.process) = (process.rank, process.pid, process.id.clone());
    }

    /// The stuck come first, and then the oldest. The other keys make the order of a merge certain.
    pub(super) fn order(&self) -> impl Ord + use<'_> {
        let rest =
            (&self.details, &self.inside, [self.is_wait, self.is_entered, self.is_in_a_stuck_call]);
        (!self.is_stuck, Reverse(self.age_ns), &self.id, &self.process, rest)
    }
}

/// Adds one call to those of its series in a merge, and keeps the first few in their order.
pub(super) fn merge(calls: &mut Vec<OpenCall>, call: &OpenCall) {
    let at = calls.partition_point(|known| known.order() <= call.order());
    if at < OPEN_CALLS_A_SERIES {
        calls.truncate(OPEN_CALLS_A_SERIES - 1);
        calls.insert(at, call.clone());
    }
}
