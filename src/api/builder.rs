//! The [`Builder`], with the settings that need no Cargo feature. The other settings are in the
//! file of their feature.
//!
//! Some settings have a second method whose name ends in `_from`. Its `setting` argument is the
//! name of the public method or the environment variable that gave the value, so that an error can
//! say which of the two to correct.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tracing_subscriber::filter::Targets;

use crate::base::clock::CustomClock;
use crate::devices;
use crate::gpu;
use crate::layer::{default_targets, parse_targets};
use crate::nvtx;
use crate::record::instruments::MetricLevel;
use crate::record::{Limits, MAX_FIELDS, Schema};
use crate::snapshot::{
    Error, MAX_TREE_DEPTH, OVERFLOW_LABEL, Unit, histograms_left_out, parse_buckets,
};

/// The highest value that a `max_*` setting can have. It is far more than any program needs, and
/// lets every id fit in 32 bits.
const MAX_LIMIT: usize = 10_000_000;

/// Configures a profiler. Start with [`builder`](crate::builder) or [`Builder::from_env`].
///
/// The methods that change a setting never fail. If one is given a bad argument, the error comes
/// from [`build`](Self::build), [`init`](Self::init) or [`init_with`](Self::init_with).
///
/// # Example: profile beside a logger
///
/// ```
/// use tracing_gpu::Unit;
/// use tracing_subscriber::{filter::LevelFilter, fmt, prelude::*};
///
/// let profiler = tracing_gpu::builder()
///     .quantity("bytes", Unit::Bytes)
///     .init_with(fmt::layer().with_filter(LevelFilter::INFO))?;
///
/// tracing::trace_span!("copy", bytes = 4096).in_scope(|| {});
/// assert_eq!(profiler.snapshot().spans()[0].quantity("bytes"), Some(4096.0));
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[must_use]
pub struct Builder {
    /// The span fields that are labels, quantities or details.
    pub(super) schema: Schema,
    /// The filter that chooses the spans to profile.
    pub(super) targets: Targets,
    pub(super) limits: Limits,
    pub(super) enabled: bool,
    pub(super) rank: Option<u32>,
    pub(super) local_rank: Option<u32>,
    pub(super) clock: Option<CustomClock>,
    pub(super) report_stderr: bool,
    /// Each report file, after the name of the method or variable that gave it. An error about the
    /// file quotes that name.
    pub(super) report_files: Vec<(&'static str, PathBuf)>,
    pub(super) report_interval: Option<Duration>,
    pub(super) header: Option<String>,
    pub(super) finish_timeout: Duration,
    pub(super) max_names: usize,
    pub(super) metric_level: MetricLevel,
    pub(super) gpu: gpu::Settings,
    pub(super) devices: devices::Settings,
    #[cfg(feature = "otlp")]
    pub(super) otlp: crate::export::otlp::OtlpSettings,
    #[cfg(feature = "live")]
    pub(super) live: ListenerSettings,
    #[cfg(feature = "kernels")]
    pub(super) kernels: KernelSettings,
    /// The name of the method or variable that chose the flight recorder's size, and that size in
    /// bytes, which is zero for `off`. It is `None` if the user has not chosen.
    #[cfg(feature = "timeline")]
    pub(super) timeline: Option<(&'static str, usize)>,
    #[cfg(feature = "timeline")]
    pub(super) on_slow_call: Option<crate::slow::OnSlowCall>,
    /// The names of the histograms that are not to be exported.
    pub(super) histograms_left_out: Vec<&'static str>,
    /// The bounds of the exported histograms' fixed buckets, in seconds, if the user chose them.
    pub(super) buckets: Option<Arc<[f64]>>,
    pub(super) nvtx: nvtx::Settings,
    /// The error of the first bad argument, which `build` will return.
    pub(super) error: Option<Error>,
}

/// The settings of the `live` feature.
#[cfg(feature = "live")]
#[derive(Default)]
pub(super) struct ListenerSettings {
    /// The name of the method or variable that gave the address to listen on, and that address.
    pub(super) address: Option<(&'static str, String)>,
    pub(super) token: Option<crate::export::live::Token>,
}

/// The settings of the `kernels` feature.
#[cfg(feature = "kernels")]
#[derive(Default)]
pub(super) struct KernelSettings {
    pub(super) is_on: bool,
    pub(super) cupti_path: Option<PathBuf>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            schema: Schema::default(),
            targets: default_targets(),
            limits: Limits { series: 1000, tree_nodes: 20_000, tree_depth: 128 },
            enabled: true,
            rank: None,
            local_rank: None,
            clock: None,
            report_stderr: false,
            report_files: Vec::new(),
            report_interval: None,
            header: None,
            max_names: 1000,
            metric_level: MetricLevel::Moderate,
            finish_timeout: Duration::from_secs(5),
            gpu: gpu::Settings::default(),
            devices: devices::Settings::default(),
            #[cfg(feature = "otlp")]
            otlp: Default::default(),
            #[cfg(feature = "live")]
            live: Default::default(),
            #[cfg(feature = "kernels")]
            kernels: Default::default(),
            #[cfg(feature = "timeline")]
            timeline: None,
            #[cfg(feature = "timeline")]
            on_slow_call: None,
            histograms_left_out: Vec::new(),
            buckets: None,
            nvtx: nvtx::Settings::default(),
            error: None,
        }
    }
}

impl Builder {
    /// Makes a span field a *label*, which splits the span's totals by the field's value. With the
    /// label `phase`, for example, `forward` has one row for `phase = "prefill"` and another for
    /// `phase = "decode"`. A span's children inherit the value.
    ///
    /// Choose fields that have few values, because [`max_series`](Self::max_series) limits the
    /// number of rows.
    ///
    /// Every value becomes text, and a string that is recorded with `?` keeps its quotes. The label
    /// `type` reads the field `r#type`.
    ///
    /// An entry belongs to the labels that its span has at the exit, so you can record a value
    /// late. Children that have already exited keep the earlier labels, and so does the span's node
    /// in the call tree if it has children. In a recursion, record labels before you recurse, or
    /// some time may be counted twice or not at all.
    pub fn label(self, field: impl Into<String>) -> Self {
        self.label_from("label", field.into())
    }

    pub(super) fn label_from(mut self, setting: &str, field: String) -> Self {
        if field.trim().is_empty() {
            return self.refuse(setting, "the field name is empty");
        } else if ["span.name", "span.target", OVERFLOW_LABEL].contains(&field.as_str()) {
            return self.refuse(setting, format!("{field:?} is an attribute that the export sets"));
        } else if self.schema.labels.contains(&field) {
            return self;
        } else if self.schema.labels.len() == MAX_FIELDS {
            return self.refuse(setting, format!("{field:?} is past the limit of {MAX_FIELDS}"));
        }
        self.schema.labels.push(field);
        self
    }

    /// Makes a span field a *quantity*, such as a number of bytes or tokens. Its values are summed,
    /// and the report also shows the sum per second.
    ///
    /// A value is added each time that it is given, when the span is made or by `Span::record`. A
    /// value that is negative or not a number is left out, and counted in
    /// [`Health`](crate::Health).
    ///
    /// Text is parsed as a number, and an infinite value is left out too. Sums are 64-bit floats,
    /// so whole numbers are exact up to 2<sup>53</sup>.
    ///
    /// A value counts under the labels that the span has at its next exit, or when its call ends.
    /// But take a request that is made with `tokens = 50, status = Empty`: its tokens belong in the
    /// row of its final `status`. So a value that is given at creation is held back until every
    /// label that the span declares has a value, or until the call ends.
    pub fn quantity(mut self, field: impl Into<String>, unit: Unit) -> Self {
        let field: String = field.into();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        if let Some(&(_, known)) = self.schema.quantities.iter().find(|(name, _)| *name == field) {
            if known == unit {
                return self;
            }
            let problem = format!("{field:?} is given as both {known:?} and {unit:?}");
            return self.refuse("quantity", problem);
        }
        if !(1..=200).contains(&field.len()) || !field.chars().all(is_allowed) {
            let problem = format!(
                "{field:?} goes in a metric's name, so it must be 1 to 200 ASCII letters, digits, \
                 `_`, `.` or `-`"
            );
            return self.refuse("quantity", problem);
        }
        if self.schema.quantities.len() == MAX_FIELDS {
            return self.refuse("quantity", format!("{field:?} is past the limit of {MAX_FIELDS}"));
        }
        self.schema.quantities.push((field, unit));
        self
    }

    /// Chooses the spans to profile, in the syntax of [`Targets`], such as
    /// `"info,candle_transformers=trace"`.
    ///
    /// By default every span at every level is profiled, except the internal spans of transports
    /// and exporters such as h2, hyper, tonic and tokio. The filter `"trace"` includes their spans
    /// too. [`Profiler::set_filter`](crate::Profiler::set_filter) changes the filter while the
    /// program runs.
    pub fn filter(self, directives: &str) -> Self {
        self.filter_from("filter", directives)
    }

    pub(super) fn filter_from(self, setting: &str, directives: &str) -> Self {
        match parse_targets(directives) {
            Ok(targets) => Self { targets, ..self },
            Err(problem) => self.refuse(setting, problem),
        }
    }

    /// Sets whether the profiler records from the start; the default is `true`. With `false`, it
    /// records nothing until you call [`Profiler::enable`](crate::Profiler::enable).
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Sets the rank of this process, which is its number in a job of several processes. The rank
    /// is stored in snapshots, and replaces `{rank}` in the paths of report files.
    pub fn rank(self, rank: u32) -> Self {
        Self { rank: Some(rank), ..self }
    }

    /// Sets the rank of this process among the job's processes on this host. It replaces
    /// `{local_rank}` in the paths of report files and in the address to listen on.
    pub fn local_rank(self, local_rank: u32) -> Self {
        Self { local_rank: Some(local_rank), ..self }
    }

    /// Sets whether the report is printed on standard error at [`flush`](crate::Profiler::flush),
    /// at [`finish`](crate::Profiler::finish), and when the [guard](crate::ProfilerGuard) is
    /// dropped.
    pub fn report_stderr(self, on: bool) -> Self {
        Self { report_stderr: on, ..self }
    }

    /// Adds a file that is written at [`flush`](crate::Profiler::flush), at
    /// [`finish`](crate::Profiler::finish), and when the [guard](crate::ProfilerGuard) is dropped.
    /// The file is replaced atomically, and its folder must exist.
    ///
    /// The path's ending chooses the contents:
    ///
    /// - `.txt` for the report
    /// - `.json` for the snapshot
    /// - `.html` for the page, with the `html` feature
    /// - `.pftrace` for the timeline, which Perfetto opens, with the `timeline` feature
    ///
    /// The path may hold the placeholders `{pid}`, `{host}`, `{rank}`, `{local_rank}` and `{time}`.
    /// A rank that was not set counts as 0. The time is when the profiler was built, in UTC, as in
    /// `2026-01-31T23-59-59.123Z`.
    ///
    /// A disabled profiler writes its files too, so that an earlier run's files cannot be mistaken
    /// for this run's.
    pub fn report_file(self, path: impl Into<PathBuf>) -> Self {
        self.report_file_from("report_file", path.into())
    }

    pub(super) fn report_file_from(mut self, setting: &'static str, path: PathBuf) -> Self {
        self.report_files.push((setting, path));
        self
    }

    /// Also rewrites the [report files](Self::report_file) at this interval, on a background
    /// thread. There must be at least one such file.
    ///
    /// Use this for a server. A process that is killed never drops its guard, and would otherwise
    /// leave no report.
    pub fn report_interval(self, interval: Duration) -> Self {
        if interval.is_zero() {
            return self.refuse("report_interval", "it must be longer than zero");
        }
        Self { report_interval: Some(interval), ..self }
    }

    /// Puts a line, such as "Statistics of the last run", at the top of every report.
    pub fn report_header(self, header: impl Into<String>) -> Self {
        Self { header: Some(header.into()), ..self }
    }

    /// Sets the most detailed level of [metric](crate::Metric) that is recorded; the default is
    /// [`MetricLevel::Moderate`]. [`Profiler::metric_at`](crate::Profiler::metric_at) gives a
    /// metric its level.
    pub fn metric_level(mut self, level: MetricLevel) -> Self {
        self.metric_level = level;
        self
    }

    /// Chooses which histograms are exported, by every exporter. Histograms make most of the series
    /// in a metrics store, so leaving some out makes the export much smaller.
    ///
    /// Give `all`, which is the default, `none`, or some of `host`, `lifetime`, `gpu`, `queue` and
    /// `timer`, separated by commas. Snapshots and reports always have all the histograms.
    pub fn histograms(self, choice: &str) -> Self {
        self.histograms_from("histograms", choice)
    }

    pub(super) fn histograms_from(self, setting: &str, choice: &str) -> Self {
        match histograms_left_out(choice) {
            Ok(histograms_left_out) => Self { histograms_left_out, ..self },
            Err(problem) => self.refuse(setting, problem),
        }
    }

    /// Sets the bucket bounds of every classic Prometheus histogram, and of OTLP's explicit
    /// buckets. Give up to 200 numbers of seconds, in rising order and separated by commas. `+Inf`
    /// is always added.
    ///
    /// By default, a scrape has 49 bounds for the latency of calls. From 1 ms to an hour, a
    /// quantile that is computed from them is within a factor of 1.5 of the true one. The other
    /// histograms have 16 bounds.
    ///
    /// The profiler counts in buckets of its own, which are 9% wide. So a time within 4.5% of a
    /// bound that you choose may be counted on the wrong side of that bound.
    ///
    /// A bound may be from 1e-9 to 1e9, and one that is a power of two is exact.
    ///
    /// The default bounds are the powers of four from 3.8 µs to 68 minutes. The latency of calls
    /// also has the powers of √2 from 1 ms on. OTLP's explicit buckets add the powers of two from 1
    /// µs to 64 s.
    ///
    /// ```
    /// let _profiler = tracing_gpu::builder().buckets("0.05,0.1,0.3,1,5").init()?;
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn buckets(self, seconds: &str) -> Self {
        self.buckets_from("buckets", seconds)
    }

    pub(super) fn buckets_from(self, setting: &str, seconds: &str) -> Self {
        match parse_buckets(seconds) {
            Ok(bounds) => Self { buckets: Some(bounds), ..self },
            Err(problem) => self.refuse(setting, problem),
        }
    }

    /// Sets how long [`finish`](crate::Profiler::finish) may wait in all, for GPU work to complete
    /// and for the OTLP collector to answer; the default is 5 s. The same limit applies when the
    /// guard is dropped, and when [`flush`](crate::Profiler::flush) waits for the collector.
    ///
    /// The limit does not cover writing the reports, which is never given up. On a slow disk,
    /// `finish` waits for any [periodic write](Self::report_interval) that has begun, and then for
    /// its own write.
    pub fn finish_timeout(self, timeout: Duration) -> Self {
        Self { finish_timeout: timeout, ..self }
    }

    /// Limits the number of series (rows of totals) that have labels or a `gpu.name`; the default
    /// is 1,000. Each callsite can always have 16 series, whatever the limit. Past the limit, an
    /// entry that would need a new series is counted in its span's overflow row.
    pub fn max_series(mut self, limit: usize) -> Self {
        self.limits.series = limit.min(MAX_LIMIT);
        self
    }

    /// Limits the number of nodes in the call tree; the default is 20,000. Past the limit, an entry
    /// that would need a new node is counted in the node of its nearest ancestor. An entry with no
    /// ancestor still gets a node. The totals of every series stay exact.
    pub fn max_tree_nodes(mut self, limit: usize) -> Self {
        self.limits.tree_nodes = limit.min(MAX_LIMIT);
        self
    }

    /// Limits the depth of the call tree; the default is 128, and the most is 1,000. A deeper entry
    /// is counted in the node of its nearest ancestor.
    pub fn max_tree_depth(mut self, limit: usize) -> Self {
        self.limits.tree_depth = limit.min(MAX_TREE_DEPTH);
        self
    }

    /// Limits how many names each kind of instrument can have; the default is 1,000. Past the
    /// limit, a new metric, timer or statistic is counted in an overflow row, and a ledger returns
    /// an error.
    pub fn max_names(mut self, limit: usize) -> Self {
        self.max_names = limit.min(MAX_LIMIT);
        self
    }

    /// Replaces the profiler's clock with a function that returns the time in nanoseconds, so that
    /// a test can have exact times.
    ///
    /// The function is called while spans are made, entered and exited, so it must not panic or use
    /// `tracing`.
    pub fn clock(self, now: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self { clock: Some(Box::new(now)), ..self }
    }

    /// Notes that `setting` was given a bad value. Only the first such error is kept.
    pub(super) fn refuse(mut self, setting: &str, problem: impl fmt::Display) -> Self {
        self.error.get_or_insert_with(|| Error::config(setting, problem));
        self
    }

    /// Returns the error of the first bad argument, or the builder if every argument was good.
    pub(super) fn checked(mut self) -> Result<Self, Error> {
        match self.error.take() {
            Some(error) => Err(error),
            None => Ok(self),
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("labels", &self.schema.labels)
            .field("quantities", &self.schema.quantities)
            .field("filter", &self.targets)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
