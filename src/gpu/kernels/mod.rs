//! Credits each kernel, copy and set to the span that launched it. Nothing here knows of CUPTI.
//!
//! A source tells of each launch on the launching thread, and `launches` notes that thread's innermost
//! span under the launch's id. The source's records come much later, in any order, and carry that
//! id. `graphs` does the same for the nodes of a graph, which are captured once and run many times.

mod graphs;
mod launches;

use std::sync::Arc;

use self::graphs::Graphs;
use self::launches::{CLEARS_MASK, Launches};
use crate::record::kernels::{Batch, Began, Device, NameId, Run, Site};
use crate::record::{Place, Recorder, VariantId};
use crate::snapshot::KernelKind;

/// A launch that was noted longer ago is taken for an earlier one with the same id.
const MAX_AGE_NS: u64 = 3_600_000_000_000;

/// Tells of the calling thread's entries. It knows nothing during one of our own hooks.
pub(crate) trait Stack: Send + Sync {
    fn site(&self) -> Option<Site>;

    /// The outermost comes first.
    fn entries(&self) -> Vec<(VariantId, Place)>;
}

/// What a source knows of one kernel, copy or set that has run.
pub(crate) struct Record {
    pub(crate) name: NameId,
    pub(crate) kind: KernelKind,
    pub(crate) launch: u32,
    /// It is zero unless it is a node of a graph.
    pub(crate) graph_node: u64,
    pub(crate) device: u32,
    pub(crate) stream: u32,
    /// These are on the source's clock. They are zero if it could not time the work.
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) bytes: u64,
}

pub(crate) struct Attribution {
    pub(crate) recorder: Arc<Recorder>,
    stack: Arc<dyn Stack>,
    launches: Launches,
    graphs: Graphs,
}

impl Attribution {
    pub(crate) fn new(recorder: Arc<Recorder>, stack: Arc<dyn Stack>) -> Self {
        Self { recorder, stack, launches: Launches::new(), graphs: Graphs::default() }
    }

    /// It holds up the launch, so it takes no lock and allocates nothing.
    #[inline]
    pub(crate) fn note_launch(&self, id: u32) {
        self.stack.site().into_iter().for_each(|site| self.launches.note(id, site));
    }

    pub(crate) fn note_capture(&self, is_beginning: bool) {
        Graphs::note_capture(if is_beginning { self.stack.entries() } else { Vec::new() });
    }

    pub(crate) fn note_graph_node(&self, node: u64) {
        self.graphs.note_node(node, &self.stack.entries());
    }

    pub(crate) fn note_graph_clone(&self, node: u64, original: u64) {
        self.graphs.note_clone(node, original);
    }

    /// Adds records to the totals. `source_now_ns` is a reading of their clock that was just taken.
    pub(crate) fn take(&self, records: &[Record], dropped: u64, source_now_ns: u64) {
        let (now_ns, control) = (self.recorder.clock.now(), self.recorder.control());
        let (mut runs, mut untimed, mut unseen) = (Vec::with_capacity(records.len()), 0, 0);
        let is_fresh = |site: &Site| now_ns.saturating_sub(site.origin.launch_ns) < MAX_AGE_NS;
        for record in records {
            let Record { name, kind, launch, graph_node, device, stream, start_ns, end_ns, bytes } =
                *record;
            let site = self.launches.find(launch).filter(is_fresh);
            // Work counts if it was launched since the last clear, while the profiler was enabled.
            if !site
                .map_or(control.enabled, |site| site.clears == Some(control.clears & CLEARS_MASK))
            {
                continue;
            }
            let Some(ns) = end_ns.checked_sub(start_ns).filter(|_| start_ns > 0) else {
                untimed += 1;
                continue;
            };
            unseen += u64::from(site.is_none());
            let place = site.and_then(|site| match graph_node {
                0 => site.place,
                node => self.graphs.place_of(&self.recorder, node, site.place),
            });
            runs.push(Run {
                name,
                kind,
                place,
                origin: site.and_then(Site::origin_in_a_span),
                device: Device::Cuda(device),
                stream,
                start_ns: Some(start_ns),
                began: Began::from_offset(start_ns, now_ns.wrapping_sub(source_now_ns)),
                ns,
                bytes,
            });
        }
        let dropped = if control.enabled { dropped } else { 0 };
        self.recorder.add_kernels(&Batch { runs: &runs, dropped, untimed, unseen }, control.clears);
    }
}
