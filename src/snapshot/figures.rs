//! Tables that say how each *figure* adds up and where it is shown. A figure is one number or one
//! histogram of a row, such as the `entries` of a series.
//!
//! Merging, `since`, the sum over threads, the CSV, the reports' tables of spans and the exporters
//! all follow from these tables. If a row's struct has a field that its table lacks, the crate does
//! not compile.

use super::{
    Distribution, DriverCalls, Figures, GpuIdle, GpuSums, KernelDevice, KernelShare, KernelSums,
    KernelTotals, MetricTotals, ProcessShare, Series, TimerTotals, TreeNode,
};

/// The names under which one figure of a series is shown. Every such figure is also in the CSV and
/// in the data of the HTML page.
#[derive(Clone, Copy)]
#[cfg_attr(not(all(feature = "cli", feature = "otlp")), allow(dead_code))]
pub(crate) struct FigureInfo {
    /// Its key in the JSON. The figure is a time if the key ends in `_ns`.
    pub(crate) key: &'static str,
    /// Whether it is a gauge: a current value that can go down, such as the number of calls in
    /// flight.
    pub(crate) is_gauge: bool,
    /// Its heading in the report's table of spans, if it has a column there.
    pub(crate) heading: Option<&'static str>,
    /// If it is exported as a metric: the metric's name after `tracing_gpu.span.`, its unit and its
    /// description.
    pub(crate) metric: Option<(&'static str, &'static str, &'static str)>,
}

/// The value of a figure that is shown.
#[derive(Clone, Copy)]
#[cfg_attr(not(all(feature = "cli", feature = "otlp")), allow(dead_code))]
pub(crate) enum Value<'a> {
    /// A count or a time that is always known.
    Total(u64),
    /// A count or a time that is `None` if nothing was measured.
    Measured(Option<u64>),
    Distribution(&'a Distribution),
}

/// Implements [`Figures`] for a row. Each field has one of these rules:
///
/// - `total` is a running sum. It is added and subtracted.
/// - `gauge` is a current value. It is added but not subtracted, so an interval of a run has the
///   value at its end.
/// - `greatest` is a gauge for which adding takes the greater of the two values.
/// - `measured(count)` is a total that is `None` if nothing was measured. It becomes `None` again
///   in an interval in which the field `count` is zero.
/// - `known_total` and `known_gauge` are a total and a gauge that are `None` if they were not
///   counted at all, as in a file from an earlier release.
/// - `other` is left alone. The field is not a figure, or the caller adds and subtracts it.
macro_rules! figures {
    ($row:ident { $($field:ident: $rule:ident $(($count:ident))?),* $(,)? }) => {
        impl Figures for $row {
            fn add(&mut self, other: &Self) {
                let Self { $($field: _),* } = other;
                $(figures!(@add $rule self.$field, other.$field);)*
            }

            fn subtract(&mut self, earlier: &Self) {
                $(
                    figures!(@subtract $rule self.$field, earlier.$field);
                    $(if self.$count == 0 && self.$field.as_ref().is_some_and(Figures::is_nothing) {
                        self.$field = None;
                    })?
                )*
            }

            fn is_nothing(&self) -> bool {
                true $(&& figures!(@is_nothing $rule self.$field))*
            }
        }
    };
    (@add other $($rest:tt)*) => {};
    (@add greatest $own:expr, $other:expr) => { $own = $own.max($other) };
    (@add $rule:ident $sum:expr, $other:expr) => { Figures::add(&mut $sum, &$other) };
    (@subtract other $($rest:tt)*) => {};
    (@subtract gauge $($rest:tt)*) => {};
    (@subtract known_gauge $($rest:tt)*) => {};
    (@subtract greatest $($rest:tt)*) => {};
    (@subtract $rule:ident $total:expr, $earlier:expr) => { $total.subtract(&$earlier) };
    (@is_nothing other $value:expr) => { true };
    (@is_nothing known_total $value:expr) => { $value.unwrap_or(0) == 0 };
    (@is_nothing known_gauge $value:expr) => { $value.unwrap_or(0) == 0 };
    (@is_nothing $rule:ident $value:expr) => { $value.is_nothing() };
}

/// Does what `figures!` does, and also says where each figure of a series is shown, in a
/// [`FigureInfo`]. The order of the fields is the order of the columns. After its rule, each field
/// has one of these:
///
/// - `(heading, metric)` gives those two fields of [`FigureInfo`].
/// - `within` is for a field that has a table of its own, whose figures are shown in its place.
/// - `nowhere` is for a field that no output shows through this table.
macro_rules! shown_figures {
    ($row:ident { $($field:ident: $rule:ident $(($count:ident))?, $shown:tt;)* }) => {
        figures!($row { $($field: $rule $(($count))?,)* });

        impl $row {
            /// Calls `visit` for each figure that is shown.
            pub(crate) fn visit<'a>(&'a self, visit: &mut dyn FnMut(FigureInfo, Value<'a>)) {
                $(shown_figures!(@visit self.$field, stringify!($field), $rule, visit, $shown);)*
            }
        }
    };
    (@visit $value:expr, $key:expr, $rule:ident, $visit:ident, nowhere) => {};
    (@visit $value:expr, $key:expr, $rule:ident, $visit:ident, within) => { $value.visit($visit) };
    (@visit $value:expr, $key:expr, $rule:ident, $visit:ident, ($heading:expr, $metric:expr)) => {
        $visit(
            FigureInfo { key: $key, is_gauge: shown_figures!(@is_gauge $rule), heading: $heading, metric: $metric },
            Value::from(&$value),
        )
    };
    (@is_gauge gauge) => { true };
    (@is_gauge known_gauge) => { true };
    (@is_gauge greatest) => { true };
    (@is_gauge $rule:ident) => { false };
}

shown_figures!(Series {
    id: other, nowhere;
    entries: total,
        (Some("entries"), Some(("entries", "{entry}", "Times that a span was entered and exited")));
    errors: total, (Some("errors"), Some(("errors", "{error}", "Entries that failed")));
    host_ns: total, (Some("total"), Some(("host.time", "s", "Time entered, summed over threads")));
    host_self_ns: total,
        (Some("self"), Some(("host.self_time", "s", "Time as a thread's innermost entry")));
    open_ns: gauge, (Some("open"), None);
    host_distribution: total, (None, Some(("host.duration", "s", "Host time of an entry")));
    closed: total, (None, Some(("closed", "{span}", "Calls that have ended")));
    closed_reentered: total, nowhere;
    closed_in_turn: total, nowhere;
    closed_idle: known_total, nowhere;
    lifetime_ns: measured(closed),
        (None, Some(("lifetime.time", "s", "Summed length of the calls that have ended")));
    lifetime_distribution: total,
        (None, Some(("lifetime.duration", "s", "Length of a call")));
    gpu: total, within;
    gpu_distribution: total, (None, Some(("gpu.duration", "s", "Stream time of an entry")));
    gpu_queue_distribution: total,
        (None, Some(("gpu.queue_delay", "s", "From an enter until the stream reached it")));
    kernels: total, within;
    failed: known_total, (None, Some(("failed", "{call}", "Calls that ended having failed")));
    in_flight: known_gauge,
        (None, Some(("in_flight", "{call}", "Calls that have begun and not ended")));
    stuck: known_gauge,
        (None, Some(("stuck", "{call}", "Calls in flight that are far older than the finished ones")));
    oldest_ns: greatest, (None, Some(("oldest_age", "s", "Age of the oldest call in flight")));
    // These are maps and lists, which each output lays out in its own way.
    quantities: total, nowhere;
    gpu_quantities: total, nowhere;
    memory: total, nowhere;
    by_process: other, nowhere;
    kernel_ns_by_process: other, nowhere;
});

shown_figures!(GpuSums {
    gpu_entries: total, (None, Some(("gpu.entries", "{entry}", "Entries that were timed on the GPU")));
    gpu_ns: measured(gpu_entries), (None, Some(("gpu.time", "s", "Stream time of the timed entries")));
    gpu_self_ns: measured(gpu_entries),
        (None, Some(("gpu.self_time", "s", "Stream time outside timed children")));
    gpu_queue_entries: total, nowhere;
    gpu_queue_ns: measured(gpu_queue_entries), nowhere;
    gpu_backlog_ns: measured(gpu_entries), nowhere;
    // These are shown only when added to the measured times: see `GpuSums::whole_ns`.
    gpu_estimated_rest_ns: total, nowhere;
    gpu_estimated_rest_self_ns: total, nowhere;
});

shown_figures!(KernelSums {
    gpu_operations: total, nowhere;
    kernel_ns: measured(gpu_operations),
        (None, Some(("kernel.time", "s", "Run time of the kernels launched inside a span")));
    kernel_self_ns: measured(gpu_operations),
        (None, Some(("kernel.self_time", "s", "Run time of the kernels launched as the innermost span")));
    launches: measured(gpu_operations),
        (None, Some(("kernel.launches", "{kernel}", "Kernels launched inside a span")));
    copy_ns: measured(gpu_operations),
        (None, Some(("copy.time", "s", "Run time of the copies launched inside a span")));
    copy_bytes: measured(gpu_operations),
        (None, Some(("copy.size", "By", "Bytes of the copies launched inside a span")));
});

figures!(KernelTotals {
    name: other,
    kind: other,
    count: total,
    total_ns: total,
    bytes: measured(count),
    span: other,
});

figures!(KernelDevice {
    process: other,
    device: other,
    queue: other,
    busy_ns: total,
    observed_ns: total,
    searched_ns: known_total,
});

figures!(GpuIdle {
    process: other,
    device: other,
    queue: other,
    cause: other,
    span: other,
    total_ns: total,
    gaps: total,
    long_ns: total,
    waiting_ns: total,
});

figures!(DriverCalls { name: other, span: other, count: total, total_ns: total });

figures!(TreeNode {
    parent: other,
    id: other,
    entries: total,
    host_ns: total,
    host_self_ns: total,
    open_ns: gauge,
    open_before_ns: gauge,
    gpu: total,
    kernels: total,
    gpu_idle_self_ns: total,
});

figures!(ProcessShare {
    process: other,
    entries: total,
    host_ns: total,
    gpu_entries: total,
    gpu_ns: measured(gpu_entries),
});

figures!(KernelShare { process: other, kernel_ns: total });

figures!(MetricTotals {
    name: other,
    entries: total,
    host_time: total,
    host_self_time: total,
    host_active_time: total,
    gpu_entries: total,
    gpu_time: measured(gpu_entries),
});

figures!(TimerTotals { name: other, intervals: total, running: gauge, open_time: gauge });

impl Series {
    /// The value of the shown figure that has this key.
    #[cfg(any(feature = "otel", feature = "otlp", feature = "live"))]
    pub(crate) fn figure(&self, key: &str) -> Option<Value<'_>> {
        let mut found = None;
        self.visit(&mut |shown, value| {
            if found.is_none() && shown.key == key {
                found = Some(value);
            }
        });
        found
    }
}

impl FigureInfo {
    pub(crate) fn is_time(self) -> bool {
        self.key.ends_with("_ns")
    }
}

impl From<&u64> for Value<'_> {
    fn from(&total: &u64) -> Self {
        Self::Total(total)
    }
}

impl From<&Option<u64>> for Value<'_> {
    fn from(&total: &Option<u64>) -> Self {
        Self::Measured(total)
    }
}

impl<'a> From<&'a Distribution> for Value<'a> {
    fn from(distribution: &'a Distribution) -> Self {
        Self::Distribution(distribution)
    }
}
