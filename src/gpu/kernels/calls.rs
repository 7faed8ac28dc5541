//! Watches the program's calls to the CUDA driver. It notes the span of each launch, times the
//! calls that block, and follows the capture of graphs.
//!
//! All this runs on the program's own thread and delays its call. So for a launch, it takes no lock
//! and allocates nothing.

use std::cell::Cell;

use super::attribution::Attribution;
use super::graphs::Graphs;
use crate::snapshot::DriverWork;

/// An asynchronous copy counts as blocking if it takes this long. It usually returns in a few
/// microseconds. But with pageable memory it may wait for all the work before it, and many programs
/// do their waiting for the GPU in that way.
const LEAST_BLOCKING_NS: u64 = 100_000;

thread_local! {
    /// The id of the call to the driver that the thread is in, and the time at which it began.
    static CURRENT_CALL: Cell<Option<(u32, u64)>> = const { Cell::new(None) };
}

/// One of the driver's functions that we watch.
#[derive(Clone, Copy)]
pub(crate) struct WatchedFunction {
    /// The function's name, without any suffix such as `_v2`.
    pub(crate) name: &'static str,
    is_launch: bool,
    /// A call that takes this long or longer has blocked the host. With `None`, calls are not
    /// timed.
    blocks_after_ns: Option<u64>,
    /// It is set if the function begins or ends the capture of a graph.
    capture: Option<Capture>,
}

#[derive(Clone, Copy)]
enum Capture {
    Begin,
    End,
}

impl WatchedFunction {
    /// Describes the driver's function of this name, or gives `None` if we do not watch it. We go
    /// by the start of the name, so that the new variants in a later driver are watched too.
    pub(crate) fn named(symbol: &'static str) -> Option<Self> {
        let name = symbol.split('_').next()?;
        let is = |start: &str| name.starts_with(start);
        let is_launch = is("cuLaunch") && !is("cuLaunchHostFunc")
            || is("cuGraphLaunch")
            || is("cuMemcpy")
            || is("cuMemset");
        let blocks_after_ns = match DriverWork::of(name) {
            Some(DriverWork::Copying) if name.ends_with("Async") => Some(LEAST_BLOCKING_NS),
            work => work.map(|_| 0),
        };
        let capture = if is("cuStreamBeginCapture") {
            Some(Capture::Begin)
        } else if is("cuStreamEndCapture") {
            Some(Capture::End)
        } else {
            None
        };
        let is_watched = is_launch || blocks_after_ns.is_some() || capture.is_some();
        is_watched.then_some(Self { name, is_launch, blocks_after_ns, capture })
    }

    pub(crate) fn begins_or_ends_capture(&self) -> bool {
        self.capture.is_some()
    }
}

impl Attribution {
    /// Notes that the calling thread is about to call the driver. `id` is CUPTI's id for the call.
    #[inline]
    pub(crate) fn begin_call(&self, function: &WatchedFunction, id: u32) {
        if let Some(capture) = function.capture {
            Graphs::note_capture(match capture {
                Capture::Begin => self.stack.entries(),
                Capture::End => Vec::new(),
            });
        } else if !function.is_launch {
            CURRENT_CALL.set(Some((id, self.recorder.clock.now())));
        } else if let Some(site) = self.stack.site() {
            self.launches.note(id, site);
            CURRENT_CALL.set(Some((id, site.origin.launch_ns)));
        }
    }

    /// Notes that a call to the driver is about to return.
    #[inline]
    pub(crate) fn end_call(&self, function: &WatchedFunction, id: u32, has_failed: bool) {
        let current = CURRENT_CALL.take().filter(|&(current, _)| current == id);
        let Some((_, start_ns)) = current else { return };
        // A launch that has failed will have no record, so it must not be waited for.
        if has_failed {
            self.launches.mark_done(id);
        }
        if let Some(least_ns) = function.blocks_after_ns {
            let end_ns = self.recorder.clock.now();
            if end_ns.saturating_sub(start_ns) >= least_ns {
                self.stack.add_driver_call(function.name, start_ns, end_ns);
            }
        }
    }

    /// Notes that the calling thread has added a node to a graph.
    pub(crate) fn note_graph_node(&self, node: u64) {
        // If the thread is in a launch, that launch is being captured. It makes this node instead
        // of running, and so will have no record.
        if let Some((id, _)) = CURRENT_CALL.get() {
            self.launches.mark_done(id);
        }
        self.graphs.note_node(node, &self.stack.entries());
    }

    pub(crate) fn note_graph_clone(&self, node: u64, original: u64) {
        self.graphs.note_clone(node, original);
    }
}
