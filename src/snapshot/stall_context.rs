//! How a slow call relates to the rest of the program: the calls that it held up, and what other
//! threads did meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Identity;

/// The calls of one series that a [`SlowCall`](super::SlowCall) held up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DelayedCalls {
    #[serde(flatten)]
    pub(crate) id: Identity,
    pub(crate) calls: u64,
    #[serde(default, deserialize_with = "super::json::examples")]
    pub(crate) examples: Vec<BTreeMap<String, String>>,
    /// Whether they are async tasks that the stalled thread was due to poll.
    #[serde(default)]
    pub(crate) are_tasks: bool,
}

/// An unusually long entry of another thread during a [`SlowCall`](super::SlowCall).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConcurrentEntry {
    #[serde(flatten)]
    pub(crate) id: Identity,
    #[serde(default)]
    pub(crate) thread: String,
    pub(crate) duration_ns: u64,
}

impl DelayedCalls {
    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The span's own and inherited labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.id.labels
    }

    /// How many calls were held up.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The values of the `Builder::detail` fields, such as a request's id, for up to three of the
    /// calls.
    pub fn examples(&self) -> &[BTreeMap<String, String>] {
        &self.examples
    }
}

impl ConcurrentEntry {
    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The name of the thread that ran the entry.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// How long the entry took. If it was still open when the slow call was examined, this is its
    /// time until then.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.duration_ns)
    }
}
