//! What a stall had to do with the rest of the program: the calls that it held up, and what other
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
    /// Whether they are tasks that the stalled thread was to poll.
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

    /// The details of up to three of them.
    pub fn examples(&self) -> &[BTreeMap<String, String>] {
        &self.examples
    }
}

impl ConcurrentEntry {
    /// The span's name, or its `gpu.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }

    /// The name of its thread.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// How long it took, or had taken so far when the stall was explained.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.duration_ns)
    }
}
