//! Credits each kernel, copy and set to the span that launched it. Nothing here knows of CUPTI.
//!
//! A source tells of each call to the driver on the calling thread, in `calls`. For a launch,
//! `launches` notes that thread's innermost span under the launch's id. The source's records come much
//! later, in any order, and carry that id. `deliveries` joins the two, and `awaited` knows which records
//! are still to come. `graphs` serves the nodes of a graph, which are captured once and run many times.

mod awaited;
mod calls;
mod clocks;
mod deliveries;
mod generations;
mod graphs;
mod launches;

use std::sync::{Arc, Mutex};

pub(crate) use self::calls::Function;
pub(crate) use self::clocks::Comparison;
use self::deliveries::Progress;
pub(crate) use self::deliveries::{Delivery, Record};
use self::graphs::Graphs;
use self::launches::Launches;
use crate::record::kernels::Site;
use crate::record::{Place, Recorder, VariantId};

/// Tells of the calling thread's entries. It knows nothing during one of our own hooks.
pub(crate) trait Stack: Send + Sync {
    fn site(&self) -> Option<Site>;

    /// The outermost comes first.
    fn entries(&self) -> Vec<(VariantId, Place)>;

    /// Credits a blocking call to the driver to the innermost entry.
    fn add_driver_call(&self, function: &str, start_ns: u64, end_ns: u64);
}

pub(crate) struct Attribution {
    pub(crate) recorder: Arc<Recorder>,
    stack: Arc<dyn Stack>,
    launches: Launches,
    graphs: Graphs,
    /// No launch takes this lock.
    progress: Mutex<Progress>,
}

impl Attribution {
    pub(crate) fn new(recorder: Arc<Recorder>, stack: Arc<dyn Stack>) -> Self {
        let (graphs, progress) = Default::default();
        Self { recorder, stack, launches: Launches::new(), graphs, progress }
    }
}
