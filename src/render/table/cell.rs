//! One cell of a table.

use std::time::Duration;

use crate::render::human;
use crate::render::names::Names;
use crate::snapshot::{Identity, Unit};

/// A cell's text, and the further facts about it that only the HTML page uses.
///
/// A plain `String` converts to a cell, but has no `value`. The page can sort a column of numbers
/// only if its cells are made by the constructors here.
#[derive(Clone, Default)]
#[cfg_attr(not(feature = "html"), allow(dead_code))]
pub(crate) struct Cell {
    pub(in crate::render) text: String,
    /// The number that the text shows.
    pub(in crate::render) value: Option<f64>,
    /// The key of the series that the text names.
    pub(in crate::render) span: Option<u64>,
    /// For a GPU time that covers only some entries, a sentence that says so.
    pub(in crate::render) caveat: Option<String>,
    /// If the text is a shortened name, the whole name.
    pub(in crate::render) whole_name: Option<String>,
}

impl Cell {
    pub(crate) fn number(text: String, value: f64) -> Self {
        Self { text, value: Some(value), ..Self::default() }
    }

    pub(crate) fn count(count: u64) -> Self {
        Self::number(human::count(count), count as f64)
    }

    /// A count, or a blank for zero.
    pub(crate) fn unless_zero(count: u64) -> Self {
        if count > 0 { Self::count(count) } else { Self::default() }
    }

    pub(crate) fn nanos(ns: u64) -> Self {
        Self::number(human::nanos(ns), ns as f64)
    }

    /// The mean of `count` times that add up to `total_ns`, or a blank if the count is zero.
    pub(crate) fn mean_nanos(total_ns: u64, count: u64) -> Self {
        total_ns.checked_div(count).map(Self::nanos).unwrap_or_default()
    }

    pub(crate) fn time(time: Duration) -> Self {
        Self::number(human::time(time), time.as_nanos() as f64)
    }

    /// A time, or a blank if it was not measured.
    pub(crate) fn measured(time: Option<Duration>) -> Self {
        time.map(Self::time).unwrap_or_default()
    }

    pub(crate) fn bytes(bytes: u64) -> Self {
        Self::number(human::bytes(bytes), bytes as f64)
    }

    pub(crate) fn amount(amount: f64, unit: Unit) -> Self {
        Self::number(human::amount(amount, unit), amount)
    }

    pub(crate) fn rate(per_second: f64, unit: Unit) -> Self {
        Self::number(human::rate(per_second, unit), per_second)
    }

    /// The name of a series. On the page, a click on a row that has this cell chooses that series.
    pub(crate) fn span(names: &Names<'_>, id: &Identity) -> Self {
        Self {
            text: names.of(id, None),
            #[cfg(feature = "html")]
            span: Some(id.key()),
            ..Self::default()
        }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}
