//! What happens on the program's thread, as it calls the driver. All of it holds that call up, so a
//! launch takes no lock and allocates nothing.

use std::cell::Cell;

use super::Attribution;
use super::graphs::Graphs;
use crate::snapshot::DriverWork;

/// An asynchronous copy usually returns in a few microseconds. With pageable memory it may instead wait
/// for all the work before it, and that is how many programs wait for the GPU.
const LEAST_BLOCKING_NS: u64 = 100_000;

thread_local! {
    /// The id of the call to the driver that the thread is in, and the time at which it began.
    static CURRENT_CALL: Cell<Option<(u32, u64)>> = const { Cell::new(None) };
}

/// One of the driver's functions that we watch.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    /// It has no suffix such as `_v2`.
    pub(crate) name: &'static str,
    is_launch: bool,
    /// A call that takes this long or longer has blocked the host. With `None`, calls are not timed.
    blocks_after_ns: Option<u64>,
    /// Whether a capture is under way after it, if it begins or ends one.
    is_capturing: Option<bool>,
}

impl Function {
    /// What a function means to us, if anything. Functions are told by the starts of their names, so
    /// that those of a newer driver are included.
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
        let begins_capture = is("cuStreamBeginCapture");
        let is_capturing = (begins_capture || is("cuStreamEndCapture")).then_some(begins_capture);
        let is_watched = is_launch || blocks_after_ns.is_some() || is_capturing.is_some();
        is_watched.then_some(Self { name, is_launch, blocks_after_ns, is_capturing })
    }

    /// Whether it begins or ends the capture of a graph.
    pub(crate) fn is_of_capture(&self) -> bool {
        self.is_capturing.is_some()
    }
}

impl Attribution {
    /// Notes that the calling thread is about to call the driver. The call has this id.
    #[inline]
    pub(crate) fn begin_call(&self, function: &Function, id: u32) {
        if let Some(is_capturing) = function.is_capturing {
            Graphs::note_capture(if is_capturing { self.stack.entries() } else { Vec::new() });
        } else if !function.is_launch {
            CURRENT_CALL.set(Some((id, self.recorder.clock.now())));
        } else if let Some(site) = self.stack.site() {
            self.launches.note(id, site);
            CURRENT_CALL.set(Some((id, site.origin.launch_ns)));
        }
    }

    /// Notes that a call to the driver is about to return.
    #[inline]
    pub(crate) fn end_call(&self, function: &Function, id: u32, has_failed: bool) {
        let current = CURRENT_CALL.take().filter(|&(current, _)| current == id);
        let Some((_, start_ns)) = current else { return };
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

    pub(crate) fn note_graph_node(&self, node: u64) {
        // A launch that is captured makes a node, and never has a record.
        if let Some((id, _)) = CURRENT_CALL.get() {
            self.launches.mark_done(id);
        }
        self.graphs.note_node(node, &self.stack.entries());
    }

    pub(crate) fn note_graph_clone(&self, node: u64, original: u64) {
        self.graphs.note_clone(node, original);
    }
}
