//! Reduces each run to an *outline* of what it did: its calls, how they ended, and where its time
//! went.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::cli::gate::replays::ReplayedCalls;
use crate::cli::gate::runs::{Run, Runs};
use crate::cli::gate::{NEW, OLD, Rules, Sides};
use crate::snapshot::{Identity, Series, Snapshot};

/// Names a span. All the series of one span have the same name and target, and differ in their
/// labels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SpanName<'a> {
    pub(super) name: &'a str,
    pub(super) target: &'a str,
}

impl<'a> SpanName<'a> {
    pub(super) fn of(id: &'a Identity) -> Self {
        Self { name: &id.name, target: &id.target }
    }
}

/// Two times in nanoseconds, at the indexes [`BUSY`] and [`LATENCY`]. Both are needed, since a span
/// that only waits has latency but no busy time.
pub(super) type BusyAndLatency = [f64; 2];

/// The time spent working, which is the longest of the host time, the GPU time and the kernel time.
pub(super) const BUSY: usize = 0;
/// The time from the start of each call to its end.
pub(super) const LATENCY: usize = 1;

pub(super) fn add(sum: &mut BusyAndLatency, times: BusyAndLatency) {
    *sum = [sum[BUSY] + times[BUSY], sum[LATENCY] + times[LATENCY]];
}

/// The figures of one series, or the sums of those of one span.
#[derive(Clone, Copy, Default)]
pub(super) struct CallTotals {
    /// The calls that have ended. For a span that is not timed by its latency, this counts entries,
    /// since a model may store such a span and enter it many times.
    pub(super) ended: f64,
    /// How many of `ended` failed.
    pub(super) failed: f64,
    /// The same as `ended`, unless a CUDA graph has replayed the span's kernels more often than
    /// that.
    pub(super) calls: f64,
    /// The calls that have not ended. Spans that a model stores are not counted, since they are not
    /// meant to end.
    pub(super) in_flight: f64,
    pub(super) stuck: f64,
    pub(super) total_ns: BusyAndLatency,
    /// The self time: the part of `total_ns` that is not in any child.
    pub(super) self_ns: BusyAndLatency,
}

/// One series of a run.
pub(super) struct Row<'a> {
    pub(super) series: &'a Series,
    /// The index of the row that is this series' parent where the call tree first has the series.
    pub(super) parent: Option<usize>,
    pub(super) figures: CallTotals,
}

impl<'a> Row<'a> {
    pub(super) fn span(&self) -> SpanName<'a> {
        SpanName::of(&self.series.id)
    }
}

pub(super) struct Outline<'a> {
    pub(super) run: &'a Run,
    /// A row for each series. Each comes after its parent.
    pub(super) rows: Vec<Row<'a>>,
    /// The index in `rows` of each series.
    row_indexes: HashMap<&'a Identity, usize>,
    pub(super) spans: BTreeMap<SpanName<'a>, CallTotals>,
    /// The sum of each quantity, by its span and its field.
    pub(super) quantities: BTreeMap<SpanName<'a>, BTreeMap<&'a str, f64>>,
    /// The self time of all rows together.
    pub(super) whole_ns: BusyAndLatency,
    /// A time under this counts as a share of zero.
    min_ns: f64,
}

/// The series of each run. If the program has no spans, its metrics and timers stand in for them.
pub(super) fn tables(runs: &Runs) -> Sides<Vec<Cow<'_, [Series]>>> {
    let has_spans = runs.iter().flatten().any(|run| !run.snapshot.spans.is_empty());
    runs.each_ref().map(|side| {
        let snapshots = side.iter().map(|run| &run.snapshot);
        if has_spans {
            snapshots.map(|snapshot| Cow::Borrowed(snapshot.spans())).collect()
        } else {
            snapshots.map(|snapshot| instruments_as_series(snapshot).into()).collect()
        }
    })
}

fn instruments_as_series(snapshot: &Snapshot) -> Vec<Series> {
    let series = |name: &str, kind: &str, entries: u64, time: std::time::Duration| {
        let id = Identity { name: format!("{name} ({kind})"), ..Identity::default() };
        Series { id, entries, host_ns: time.as_nanos() as u64, ..Series::default() }
    };
    let metrics = (snapshot.metrics.iter())
        .map(|metric| series(&metric.name, "metric", metric.entries, metric.host_self_time));
    let timers = (snapshot.timers.iter())
        .map(|timer| series(&timer.name, "timer", timer.intervals.count(), timer.intervals.sum()));
    metrics.chain(timers).collect()
}

/// Says how to read a series. It is decided from all the runs together, so that every run is read
/// the same way.
struct SeriesReader<'a> {
    /// The spans that are timed by their latency in any run.
    with_latency: HashSet<SpanName<'a>>,
    /// Whether every snapshot counts failed calls. Earlier releases stored only `errors`, which
    /// counts entries.
    all_count_failed: bool,
}

pub(super) fn outlines<'a>(
    runs: &'a Runs,
    tables: &'a Sides<Vec<Cow<'_, [Series]>>>,
    rules: &Rules,
) -> Sides<Vec<Outline<'a>>> {
    let all = || tables.iter().flatten().flat_map(|table| table.iter());
    let with_latency = all().filter(|series| series.has_latency());
    let reader = SeriesReader {
        with_latency: with_latency.map(|series| SpanName::of(&series.id)).collect(),
        all_count_failed: all().all(|series| series.failed.is_some()),
    };
    [OLD, NEW].map(|side| {
        let each = runs[side].iter().zip(&tables[side]);
        each.map(|(run, table)| Outline::new(run, table, &reader, rules.min_ns)).collect()
    })
}

/// A series' GPU self time, which includes the estimate for the entries that were not timed.
pub(super) fn gpu_self_ns(series: &Series) -> Option<u64> {
    series.gpu.estimated_self_ns().or(series.gpu.gpu_self_ns).or(series.gpu.gpu_ns)
}

impl SeriesReader<'_> {
    /// `children_ns` is the sum of [`Self::lengths_ns`] over the series' children.
    fn figures(
        &self,
        series: &Series,
        replays: &ReplayedCalls<'_>,
        children_ns: BusyAndLatency,
    ) -> CallTotals {
        let has_latency = self.has_latency(series);
        let ended = if has_latency { series.closed } else { series.entries.max(series.failed()) };
        let failed = if has_latency && self.all_count_failed {
            series.failed()
        } else {
            series.errors.max(series.failed())
        };
        let is_stored = !has_latency && series.may_be_stored();
        let [host_ns, length_ns] = self.lengths_ns(series);
        // An entry that is still open has no self time yet, so it is worked out from the children's
        // time.
        let host_self_ns = match series.host_self_ns {
            0 => (host_ns - children_ns[BUSY]).max(0.0),
            ns => ns as f64,
        };
        let device_self_ns = gpu_self_ns(series).max(series.kernels.kernel_self_ns).unwrap_or(0);
        let gpu_ns = series.gpu.estimated_ns().or(series.gpu.gpu_ns);
        let device_ns = gpu_ns.max(series.kernels.kernel_ns).unwrap_or(0);
        let latency_ns = if has_latency { length_ns } else { 0.0 };
        CallTotals {
            ended: ended as f64,
            failed: failed.min(ended) as f64,
            calls: ended.max(replays.calls(&series.id).unwrap_or(0)) as f64,
            in_flight: if is_stored { 0.0 } else { series.in_flight() as f64 },
            stuck: series.stuck() as f64,
            total_ns: [host_ns.max(device_ns as f64), latency_ns],
            self_ns: [
                host_self_ns.max(device_self_ns as f64),
                (latency_ns - children_ns[LATENCY]).max(0.0),
            ],
        }
    }

    fn has_latency(&self, series: &Series) -> bool {
        self.with_latency.contains(&SpanName::of(&series.id))
    }

    /// A series' host time, and the total length of its calls. That length is its latency if it is
    /// timed by that, and otherwise its host time again.
    fn lengths_ns(&self, series: &Series) -> BusyAndLatency {
        let latency_ns = series.lifetime_ns.filter(|_| self.has_latency(series));
        [series.host_and_open_ns(), latency_ns.unwrap_or(series.host_and_open_ns())]
            .map(|ns| ns as f64)
    }
}

impl<'a> Outline<'a> {
    fn new(run: &'a Run, table: &'a [Series], reader: &SeriesReader<'_>, min_ns: f64) -> Self {
        let mut outline = Self {
            run,
            rows: Vec::new(),
            row_indexes: HashMap::default(),
            spans: BTreeMap::new(),
            quantities: BTreeMap::new(),
            whole_ns: [0.0; 2],
            min_ns,
        };
        outline.arrange(table);
        let mut children_ns = vec![[0.0; 2]; outline.rows.len()];
        let replays = ReplayedCalls::of(&run.snapshot);
        for (at, row) in outline.rows.iter_mut().enumerate().rev() {
            row.figures = reader.figures(row.series, &replays, children_ns[at]);
            if let Some(parent) = row.parent {
                add(&mut children_ns[parent], reader.lengths_ns(row.series));
            }
            add(&mut outline.whole_ns, row.figures.self_ns);
            outline.spans.entry(row.span()).or_default().add(row.figures);
            for (field, sum) in &row.series.quantities {
                *outline.quantities.entry(row.span()).or_default().entry(field).or_default() += sum;
            }
        }
        // A share of latency is taken of at least the whole busy time. Otherwise a few short waits
        // would be a large share of a program that mostly works.
        outline.whole_ns[LATENCY] = outline.whole_ns[LATENCY].max(outline.whole_ns[BUSY]);
        outline
    }

    /// Makes a row for each series, in the order of the call tree. The series that are not in the
    /// tree come last.
    fn arrange(&mut self, table: &'a [Series]) {
        let mut unplaced: HashMap<&Identity, &'a Series> =
            table.iter().map(|series| (&series.id, series)).collect();
        let tree = &self.run.snapshot.tree;
        let nodes = tree.iter().map(|node| (&node.id, node.parent.map(|at| &tree[at].id)));
        for (id, parent) in nodes.chain(table.iter().map(|series| (&series.id, None))) {
            if let Some(series) = unplaced.remove(id) {
                let parent = parent.and_then(|parent| self.row_indexes.get(parent)).copied();
                self.row_indexes.insert(id, self.rows.len());
                self.rows.push(Row { series, parent, figures: CallTotals::default() });
            }
        }
    }

    pub(super) fn row(&self, id: &Identity) -> Option<&Row<'a>> {
        self.row_indexes.get(id).map(|&at| &self.rows[at])
    }

    /// The figures of a series, which are all zero if the run lacks it.
    pub(super) fn of_series(&self, id: &Identity) -> CallTotals {
        self.row(id).map(|row| row.figures).unwrap_or_default()
    }

    /// The figures of a span, summed over its series. They are all zero if the run lacks it.
    pub(super) fn of_span(&self, span: SpanName<'a>) -> CallTotals {
        self.spans.get(&span).copied().unwrap_or_default()
    }

    /// The share of the run's time that `ns` is, by busy time or by latency, whichever share is
    /// larger.
    pub(super) fn share(&self, ns: BusyAndLatency) -> f64 {
        let is_enough = |clock: &usize| ns[*clock] > 0.0 && ns[*clock] >= self.min_ns;
        [BUSY, LATENCY]
            .into_iter()
            .filter(is_enough)
            .map(|clock| ns[clock] / self.whole_ns[clock])
            .fold(0.0, f64::max)
    }

    /// The share of the run's time that is the self time of these rows.
    pub(super) fn share_of(&self, rows: &[&Row<'_>]) -> f64 {
        let mut ns = [0.0; 2];
        for row in rows {
            add(&mut ns, row.figures.self_ns);
        }
        self.share(ns)
    }
}

impl CallTotals {
    fn add(&mut self, other: Self) {
        self.ended += other.ended;
        self.failed += other.failed;
        self.calls += other.calls;
        self.in_flight += other.in_flight;
        self.stuck += other.stuck;
        add(&mut self.total_ns, other.total_ns);
        add(&mut self.self_ns, other.self_ns);
    }
}
