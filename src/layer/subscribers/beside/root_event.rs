//! Copies an event without its parent.
//!
//! `info!(parent: &span, …)` makes a root event when the span is off. When the span is on only for
//! the profiler's sake, the application's layers must still get a root event.

use tracing_core::Event;
use tracing_core::field::{Field, Value};

use super::each_value::EachValue;

/// The length of the array in which the copy's values are passed to `tracing`. Its macros cannot
/// expand to this many fields.
const MAX_FIELDS: usize = 256;

type Gathered<'a> = [(&'a Field, &'a dyn Value)];

/// Calls `send` with an event that has the same values and no parent.
#[cold]
pub(super) fn with_copy(event: &Event<'_>, send: &dyn Fn(&Event<'_>)) {
    gather(event, &[], send);
}

/// Collects the event's values after those in `gathered`, and then sends the copy.
///
/// An event lends each value only for one call to a visitor. So the visitor that is given a value
/// visits the event again, from inside that call, to get the next value. The innermost visit has
/// them all.
fn gather(event: &Event<'_>, gathered: &Gathered<'_>, send: &dyn Fn(&Event<'_>)) {
    let mut seen = 0;
    event.record(&mut EachValue(|field: &Field, value: &dyn Value| {
        if seen == gathered.len() {
            gather(event, &[gathered, &[(field, value)]].concat(), send);
        }
        seen += 1;
    }));
    if seen > gathered.len() {
        return;
    }
    let metadata = event.metadata();
    let root = |values: &_| send(&Event::new_child_of(None, metadata, values));
    match gathered.first() {
        None => root(&metadata.fields().value_set(&[])),
        Some(&(any_field, _)) => {
            let pair = |at: usize| gathered.get(at).map(|&(field, value)| (field, Some(value)));
            let pairs: [_; MAX_FIELDS] =
                std::array::from_fn(|at| pair(at).unwrap_or((any_field, None)));
            root(&metadata.fields().value_set(&pairs));
        }
    }
}
