//! Lends out the values of an event or a record, in a form that can be passed on to a layer.

use std::error::Error;
use std::fmt;

use tracing_core::field::{Field, Value, Visit, debug};

/// A visitor that calls a closure with each value, whose type it keeps.
pub(super) struct EachValue<F: FnMut(&Field, &dyn Value)>(pub(super) F);

macro_rules! visit_each_type {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.0(field, &value);
        }
    )*};
}

impl<F: FnMut(&Field, &dyn Value)> Visit for EachValue<F> {
    visit_each_type! {
        record_f64: f64, record_i64: i64, record_u64: u64, record_i128: i128, record_u128: u128,
        record_bool: bool, record_str: &str, record_bytes: &[u8], record_error: &(dyn Error + 'static)
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0(field, &debug(value));
    }
}
