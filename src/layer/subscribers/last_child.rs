//! Tells a layer whether a span closes because the program dropped it, or because its last
//! child has closed.
//!
//! A request takes 50 ms and spawns a task that runs for 10 s. The task's span keeps the request's
//! open, so a layer hears of both closes after 10 s. A `Registry` closes the parent while it clears
//! the child, and drops the child's extensions only after that. So we leave a marker among those
//! extensions: a parent that closes before the marker is dropped has been closed by that child.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tracing_subscriber::registry::{LookupSpan, SpanRef};

thread_local! {
    /// The parents of the closed spans that this thread's `Registry` is clearing, the latest first,
    /// padded with zeros. There can be several, since layers with different filters can see
    /// different parents of one span.
    static RELEASED: Cell<[u64; 4]> = const { Cell::new([0; 4]) };
}

/// Empties `RELEASED` when the child's extensions are dropped. It has no size, so storing it
/// allocates nothing in a steady state.
struct Marker;

impl Drop for Marker {
    fn drop(&mut self) {
        RELEASED.set([0; 4]);
    }
}

/// Notes that `child` is closing, and may be all that keeps `parent` open.
pub(super) fn watch<'a, S: LookupSpan<'a>>(child: &SpanRef<'a, S>, parent: u64) {
    // `extensions_mut` panics if another layer has panicked while it held them.
    let mark = || {
        let mut extensions = child.extensions_mut();
        if extensions.get_mut::<Marker>().is_none() {
            extensions.insert(Marker);
        }
    };
    if catch_unwind(AssertUnwindSafe(mark)).is_ok() {
        let [first, second, third, _] = RELEASED.get();
        RELEASED.set([parent, first, second, third]);
    }
}

/// Whether a span that is closing has been closed by a child that was given to [`watch`].
pub(super) fn has_closed(parent: u64) -> bool {
    RELEASED.get().contains(&parent)
}
