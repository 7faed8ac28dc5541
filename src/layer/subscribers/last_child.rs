//! Tells a layer whether a span closes because the program dropped it, or because its last child did.
//!
//! A request takes 50 ms and spawns a task that runs for 10 s. The task's span keeps the request's
//! open, so a layer hears of both closes after 10 s. A `Registry` closes the parent while it clears
//! the child, and drops the child's extensions only after that. So we leave a marker among those
//! extensions: a parent that closes before the marker is dropped has been closed by that child.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tracing_subscriber::registry::{LookupSpan, SpanRef};

thread_local! {
    /// The parent of the span that this thread is clearing, or zero.
    static RELEASED_PARENT: Cell<u64> = const { Cell::new(0) };
}

/// It has no size, so storing it allocates nothing in a steady state.
struct Marker;

impl Drop for Marker {
    fn drop(&mut self) {
        RELEASED_PARENT.set(0);
    }
}

/// Call it at the close of a child that may be all that keeps `parent` open.
pub(super) fn watch<'a, S: LookupSpan<'a>>(child: &SpanRef<'a, S>, parent: u64) {
    // `extensions_mut` panics if another layer has panicked while it held them.
    let mark = || drop(child.extensions_mut().replace(Marker));
    if catch_unwind(AssertUnwindSafe(mark)).is_ok() {
        RELEASED_PARENT.set(parent);
    }
}

pub(super) fn is_closing(parent: u64) -> bool {
    RELEASED_PARENT.get() == parent
}
