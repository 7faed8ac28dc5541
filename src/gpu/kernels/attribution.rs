//! The state with which one profiler credits the GPU's work to spans.

use std::sync::{Arc, Mutex};

use super::delivery_state::DeliveryState;
use super::graphs::Graphs;
use super::launches::Launches;
use crate::record::kernels::LaunchSite;
use crate::record::{Place, Recorder, VariantId};

/// Gives access to the calling thread's stack of entered spans, which `layer/` keeps. While that
/// thread is inside one of our own hooks, these methods find nothing and do nothing.
pub(crate) trait SpanStack: Send + Sync {
    /// The thread's innermost entry and the time, for a launch that it is making now.
    fn site(&self) -> Option<LaunchSite>;

    /// All the entries that the thread is in, the outermost first.
    fn entries(&self) -> Vec<(VariantId, Place)>;

    /// Credits a call to the driver that has blocked the thread to its innermost entry.
    fn add_driver_call(&self, function: &str, start_ns: u64, end_ns: u64);
}

/// Its methods for calls to the driver are in `calls.rs`, and those for records in `deliveries.rs`.
pub(crate) struct Attribution {
    pub(crate) recorder: Arc<Recorder>,
    pub(super) stack: Arc<dyn SpanStack>,
    pub(super) launches: Launches,
    pub(super) graphs: Graphs,
    /// A launch never takes this lock.
    pub(super) delivery_state: Mutex<DeliveryState>,
}

impl Attribution {
    pub(crate) fn new(recorder: Arc<Recorder>, stack: Arc<dyn SpanStack>) -> Self {
        let (graphs, delivery_state) = Default::default();
        Self { recorder, stack, launches: Launches::new(), graphs, delivery_state }
    }
}
