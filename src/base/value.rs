//! The value of a span's or an event's field. `tracing` passes each type of value to a different
//! method of a visitor, and [`Value`] lets one closure handle all of them.

use std::fmt::{self, Write};

use tracing_core::field::{Field, Visit};

use crate::base::text::Bounded;

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Text(&'a str),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Bool(bool),
    /// A `%` or `?` value. Formatting it runs the application's code.
    Debug(&'a dyn fmt::Debug),
}

impl Value<'_> {
    /// Appends the value to `to` as text. It returns false if the value's `Debug` failed or
    /// panicked.
    #[inline]
    pub(crate) fn write(self, to: &mut Bounded) -> bool {
        match self {
            Self::Text(text) => to.push(text),
            Self::Signed(number) => to.push(itoa::Buffer::new().format(number)),
            Self::Unsigned(number) => to.push(itoa::Buffer::new().format(number)),
            Self::Bool(flag) => to.push(if flag { "true" } else { "false" }),
            Self::Float(number) => return write!(to, "{number}").is_ok(),
            Self::Debug(value) => return to.push_debug(value),
        }
        true
    }

    /// Formats the value, and gives the text to `parse`. The quotes that `?` puts around a string
    /// are taken off first. It returns `None` if formatting or parsing fails.
    pub(crate) fn read<T>(self, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut text = Bounded::default();
        if self.write(&mut text) { parse(text.as_str().trim_matches('"')) } else { None }
    }

    /// The value as a number. A boolean is 0 or 1, and text is parsed.
    #[inline]
    pub(crate) fn number(self) -> Option<f64> {
        match self {
            Self::Signed(number) => Some(number as f64),
            Self::Unsigned(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Bool(flag) => Some(f64::from(flag)),
            Self::Text(_) | Self::Debug(_) => self.read(|text| text.trim().parse().ok()),
        }
    }
}

/// Turns a closure into a visitor of fields.
pub(crate) struct Visitor<F>(pub(crate) F);

impl<F: FnMut(&Field, Value<'_>)> Visit for Visitor<F> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0(field, Value::Text(value));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0(field, Value::Signed(value));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0(field, Value::Unsigned(value));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0(field, Value::Float(value));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0(field, Value::Bool(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0(field, Value::Debug(value));
    }
}
