//! The settings of a profiler.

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

/// The highest that a limit can be set. It is far past any use, and lets every id fit in 32 bits.
const MAX_LIMIT: usize = 10_000_000;

/// Configures a profiler. Start with [`builder`](crate::builder) or [`Builder::from_env`].
///
/// A bad argument is reported by [`build`](Self::build) or [`init`](Self::init).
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
    pub(super) schema: Schema,
    pub(super) targets: Targets,
    pub(super) limits: Limits,
    pub(super) enabled: bool,
    pub(super) rank: Option<u32>,
    pub(super) local_rank: Option<u32>,
    pub(super) clock: Option<CustomClock>,
    pub(super) report_stderr: bool,
    /// Each file has the setting that named it, for errors.
    pub(super) report_files: Vec<(&'static str, PathBuf)>,
    pub(super) report_interval: Option<Duration>,
    pub(super) header: Option<String>,
    pub(super) finish_timeout: Duration,
    pub(super) max_names: usize,
    pub(super) metric_level: MetricLevel,
    pub(super) gpu: gpu::Settings,
    pub(super) devices: devices::Settings,
    #[cfg(feature = "otlp")]
    pub(super) otlp: crate::export::otlp::Settings,
    #[cfg(feature = "live")]
    pub(super) live: super::live::Settings,
    #[cfg(feature = "kernels")]
    pub(super) kernels: super::kernels::Settings,
    #[cfg(feature = "timeline")]
    pub(super) timeline: super::timeline::Choice,
    #[cfg(feature = "timeline")]
    pub(super) on_slow_call: Option<crate::slow::OnSlowCall>,
    /// The names of the histograms that no exporter ships.
    pub(super) histograms_left_out: Vec<&'static str>,
    /// The bounds of fixed buckets, if they are not the default ones.
    pub(super) buckets: Option<Arc<[f64]>>,
    pub(super) nvtx: nvtx::Settings,
    /// The first bad argument.
    pub(super) error: Option<Error>,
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
    /// Splits the totals by the value of this span field. A span's children inherit the value.
    ///
    /// Choose fields with few values: see [`max_series`](Self::max_series).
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

    /// Sums this span field, and reports it per second.
    ///
    /// A value is added once each time it is given, at creation or by `record`. One that is
    /// negative or not a number is left out, and counted in [`Health`](crate::Health).
    pub fn quantity(mut self, field: impl Into<String>, unit: Unit) -> Self {
        let field: String = field.into();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        let known = self.schema.quantities.iter().find(|(known, _)| *known == field);
        let problem = match known {
            Some(&(_, known)) if known == unit => return self,
            Some((_, known)) => format!("{field:?} is given as both {known:?} and {unit:?}"),
            None if !(1..=200).contains(&field.len()) || !field.chars().all(is_allowed) => format!(
                "{field:?} goes in a metric's name, so it must be 1 to 200 ASCII letters, digits, \
                 `_`, `.` or `-`"
            ),
            None if self.schema.quantities.len() == MAX_FIELDS => {
                format!("{field:?} is past the limit of {MAX_FIELDS}")
            }
            None => {
                self.schema.quantities.push((field, unit));
                return self;
            }
        };
        self.refuse("quantity", problem)
    }

    /// Chooses the spans to profile, in [`Targets`] syntax: `"info,candle_transformers=trace"`.
    /// The default is every span at every level, except the insides of transports and exporters such
    /// as h2, hyper, tonic and tokio. `"trace"` has those too.
    /// [`Profiler::set_filter`](crate::Profiler::set_filter) changes it later.
    pub fn filter(self, directives: &str) -> Self {
        self.filter_from("filter", directives)
    }

    pub(super) fn filter_from(self, setting: &str, directives: &str) -> Self {
        match parse_targets(directives) {
            Ok(targets) => Self { targets, ..self },
            Err(problem) => self.refuse(setting, problem),
        }
    }

    /// With `false`, records nothing until [`Profiler::enable`](crate::Profiler::enable).
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Sets the rank of this process in its job, for the snapshot and for `{rank}` in paths.
    pub fn rank(self, rank: u32) -> Self {
        Self { rank: Some(rank), ..self }
    }

    /// Sets its rank among the job's processes on this host, for `{local_rank}` in paths and ports.
    pub fn local_rank(self, local_rank: u32) -> Self {
        Self { local_rank: Some(local_rank), ..self }
    }

    /// Whether `flush`, `finish` and the guard print the report on standard error.
    pub fn report_stderr(self, on: bool) -> Self {
        Self { report_stderr: on, ..self }
    }

    /// Adds a file for `flush`, `finish` and the guard to write: the report if it ends in `.txt`,
    /// or the snapshot if it ends in `.json`. The `html` feature adds `.html` for the page, and the
    /// `timeline` feature `.pftrace` for Perfetto.
    ///
    /// `{pid}`, `{host}`, `{rank}`, `{local_rank}` and `{time}` are filled in. A rank is 0 if there is
    /// none, and the time is that of `build` in UTC, as in `2026-01-31T23-59-59.123Z`. The file is
    /// replaced atomically, and its folder must exist.
    pub fn report_file(self, path: impl Into<PathBuf>) -> Self {
        self.report_file_from("report_file", path.into())
    }

    pub(super) fn report_file_from(mut self, setting: &'static str, path: PathBuf) -> Self {
        self.report_files.push((setting, path));
        self
    }

    /// Also rewrites the report files at this interval, on a thread of its own. A server that is
    /// killed never drops its guard.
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

    /// Records the metrics up to this level; the default is [`MetricLevel::Moderate`].
    pub fn metric_level(mut self, level: MetricLevel) -> Self {
        self.metric_level = level;
        self
    }

    /// Chooses the histograms that every exporter ships, since they make most of a store's series.
    ///
    /// Give `all`, which is the default, `none`, or some of `host`, `lifetime`, `gpu`, `queue` and
    /// `timer`, separated by commas. Snapshots and reports keep them all.
    pub fn histograms(self, choice: &str) -> Self {
        self.histograms_from("histograms", choice)
    }

    pub(super) fn histograms_from(self, setting: &str, choice: &str) -> Self {
        match histograms_left_out(choice) {
            Ok(histograms_left_out) => Self { histograms_left_out, ..self },
            Err(problem) => self.refuse(setting, problem),
        }
    }

    /// Sets the bounds of every classic Prometheus histogram, and of OTLP's explicit buckets. Give
    /// up to 200 rising numbers of seconds, separated by commas. `+Inf` is always added.
    ///
    /// By default the latency of calls has 49 bounds in a scrape, which put a quantile within 1.5
    /// times of the truth from 1 ms to an hour. The other histograms have 16.
    ///
    /// The profiler's own buckets are 9% wide, so a time within 4.5% of a bound that you choose may
    /// be counted on the wrong side of it.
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

    /// How long `finish` and the guard may wait in all, for GPU work to complete and for the
    /// collector; the default is 5 s. `flush` waits as long for the collector.
    ///
    /// It does not cover writing the reports, which is never given up. On a slow disk `finish`
    /// takes as long as that does, after any write that [an interval](Self::report_interval) has begun.
    pub fn finish_timeout(self, timeout: Duration) -> Self {
        Self { finish_timeout: timeout, ..self }
    }

    /// Limits the series that have labels or a `gpu.name`; the default is 1,000. A callsite
    /// always gets its first 16. Past that, a span's entries go to its overflow row.
    pub fn max_series(mut self, limit: usize) -> Self {
        self.limits.series = limit.min(MAX_LIMIT);
        self
    }

    /// Limits the nodes of the call tree; the default is 20,000. Past that, an entry is folded
    /// into its nearest ancestor, and one that has no ancestor still gets a node. The totals of
    /// every series stay exact.
    pub fn max_tree_nodes(mut self, limit: usize) -> Self {
        self.limits.tree_nodes = limit.min(MAX_LIMIT);
        self
    }

    /// Limits the depth of the call tree in the same way; the default is 128, and the most is 1,000.
    pub fn max_tree_depth(mut self, limit: usize) -> Self {
        self.limits.tree_depth = limit.min(MAX_TREE_DEPTH);
        self
    }

    /// Limits the names of each kind of instrument; the default is 1,000. Past that, metrics,
    /// timers and statistics go to an overflow row, and a ledger gives an error.
    pub fn max_names(mut self, limit: usize) -> Self {
        self.max_names = limit.min(MAX_LIMIT);
        self
    }

    /// Replaces the clock with one that returns nanoseconds, so that a test's times are exact.
    /// It is called inside the layer's hooks, so it must not panic or use `tracing`.
    pub fn clock(self, now: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self { clock: Some(Box::new(now)), ..self }
    }

    pub(super) fn refuse(mut self, setting: &str, problem: impl fmt::Display) -> Self {
        self.error.get_or_insert_with(|| Error::config(setting, problem));
        self
    }

    pub(super) fn checked(mut self) -> Result<Self, Error> {
        self.error.take().map_or(Ok(self), Err)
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
