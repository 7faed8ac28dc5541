//! One run, reduced to what it did: its calls, how they ended, and where its time went.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::cli::gate::replays::Replays;
use crate::cli::gate::runs::{Run, Runs};
use crate::cli::gate::{Rules, Sides};
use crate::snapshot::{Identity, Series, Snapshot};

/// A span, with whatever labels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Span<'a> {
    pub(super) name: &'a str,
    pub(super) target: &'a str,
}

impl<'a> Span<'a> {
    pub(super) fn of(id: &'a Identity) -> Self {
        Self { name: &id.name, target: &id.target }
    }
}

/// A time by each of two clocks. The first is the time spent working: the longest of the host's,
/// the GPU's and the kernels'. The second is latency, which is all that a span that waits has.
pub(super) type Times = [f64; 2];

pub(super) fn add(sum: &mut Times, times: Times) {
    *sum = [sum[0] + times[0], sum[1] + times[1]];
}

/// The figures of one series, or the sums of those of one span.
#[derive(Clone, Copy, Default)]
pub(super) struct Figures {
    /// The calls that have ended. A span with no latency counts its entries, since it may be stored.
    pub(super) ended: f64,
    /// How many of `ended` failed.
    pub(super) failed: f64,
    /// The same as `ended`, unless a graph has replayed the span more often.
    pub(super) calls: f64,
    /// The calls that have not ended, apart from stored spans, which are not meant to.
    pub(super) in_flight: f64,
    pub(super) stuck: f64,
    pub(super) total_ns: Times,
    /// The part of `total_ns` that is in no child.
    pub(super) own_ns: Times,
}

pub(super) struct Row<'a> {
    pub(super) series: &'a Series,
    /// The place of the row under which the call tree first has it.
    pub(super) parent: Option<usize>,
    pub(super) figures: Figures,
}

impl<'a> Row<'a> {
    pub(super) fn span(&self) -> Span<'a> {
        Span::of(&self.series.id)
    }
}

pub(super) struct Outline<'a> {
    pub(super) run: &'a Run,
    /// A row comes after its parent.
    pub(super) rows: Vec<Row<'a>>,
    places: HashMap<&'a Identity, usize>,
    pub(super) spans: BTreeMap<Span<'a>, Figures>,
    /// The sum of each quantity, by its span and its field.
    pub(super) quantities: BTreeMap<Span<'a>, BTreeMap<&'a str, f64>>,
    /// All the run's time.
    pub(super) whole_ns: Times,
    /// A time under this has no share.
    min_ns: f64,
}

/// The series of each run. If the program has no spans, its metrics and timers stand in for them.
pub(super) fn tables(runs: &Runs) -> Sides<Vec<Cow<'_, [Series]>>> {
    let has_spans = runs.iter().flatten().any(|run| !run.snapshot.spans.is_empty());
    runs.each_ref().map(|side| {
        let snapshots = side.iter().map(|run| &run.snapshot);
        match has_spans {
            true => snapshots.map(|snapshot| Cow::Borrowed(snapshot.spans())).collect(),
            false => snapshots.map(|snapshot| instruments_as_series(snapshot).into()).collect(),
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

/// How to read a series. It is decided from all the runs, so that each is read the same way.
struct Reader<'a> {
    with_latency: HashSet<Span<'a>>,
    /// Earlier releases stored `errors`, which counts entries, and no `failed`.
    all_count_failed: bool,
}

pub(super) fn outlines<'a>(
    runs: &'a Runs,
    tables: &'a Sides<Vec<Cow<'_, [Series]>>>,
    rules: &Rules,
) -> Sides<Vec<Outline<'a>>> {
    let all = || tables.iter().flatten().flat_map(|table| table.iter());
    let with_latency = all().filter(|series| series.has_latency());
    let reader = Reader {
        with_latency: with_latency.map(|series| Span::of(&series.id)).collect(),
        all_count_failed: all().all(|series| series.failed.is_some()),
    };
    [0, 1].map(|side| {
        let each = runs[side].iter().zip(&tables[side]);
        each.map(|(run, table)| Outline::new(run, table, &reader, rules.min_ns)).collect()
    })
}

/// Its GPU time outside its children, with the estimate for entries that were not timed.
pub(super) fn own_gpu_ns(series: &Series) -> Option<u64> {
    series.gpu.estimated_self_ns().or(series.gpu.gpu_self_ns).or(series.gpu.gpu_ns)
}

impl Reader<'_> {
    /// `children_ns` is the host time of the series' children, and the length of their calls.
    fn figures(&self, series: &Series, replays: &Replays<'_>, children_ns: Times) -> Figures {
        let has_latency = self.has_latency(series);
        let ended = if has_latency { series.closed } else { series.entries.max(series.failed()) };
        let failed = match has_latency && self.all_count_failed {
            true => series.failed(),
            false => series.errors.max(series.failed()),
        };
        let is_stored = !has_latency && series.may_be_stored();
        let [host_ns, length_ns] = self.lengths_ns(series);
        // An entry that is still open has no self time yet.
        let own_host_ns = match series.host_self_ns {
            0 => (host_ns - children_ns[0]).max(0.0),
            ns => ns as f64,
        };
        let own_device_ns = own_gpu_ns(series).max(series.kernels.kernel_self_ns).unwrap_or(0);
        let gpu_ns = series.gpu.estimated_ns().or(series.gpu.gpu_ns);
        let device_ns = gpu_ns.max(series.kernels.kernel_ns).unwrap_or(0);
        let latency_ns = if has_latency { length_ns } else { 0.0 };
        Figures {
            ended: ended as f64,
            failed: failed.min(ended) as f64,
            calls: ended.max(replays.calls(&series.id).unwrap_or(0)) as f64,
            in_flight: if is_stored { 0.0 } else { series.in_flight() as f64 },
            stuck: series.stuck() as f64,
            total_ns: [host_ns.max(device_ns as f64), latency_ns],
            own_ns: [own_host_ns.max(own_device_ns as f64), (latency_ns - children_ns[1]).max(0.0)],
        }
    }

    fn has_latency(&self, series: &Series) -> bool {
        self.with_latency.contains(&Span::of(&series.id))
    }

    /// Its host time, and the length of its calls.
    fn lengths_ns(&self, series: &Series) -> Times {
        let latency_ns = series.lifetime_ns.filter(|_| self.has_latency(series));
        [series.busy_ns(), latency_ns.unwrap_or(series.busy_ns())].map(|ns| ns as f64)
    }
}

impl<'a> Outline<'a> {
    fn new(run: &'a Run, table: &'a [Series], reader: &Reader<'_>, min_ns: f64) -> Self {
        let mut outline = Self {
            run,
            rows: Vec::new(),
            places: HashMap::default(),
            spans: BTreeMap::new(),
            quantities: BTreeMap::new(),
            whole_ns: [0.0; 2],
            min_ns,
        };
        outline.arrange(table);
        let mut children_ns = vec![[0.0; 2]; outline.rows.len()];
        let replays = Replays::of(&run.snapshot);
        for (at, row) in outline.rows.iter_mut().enumerate().rev() {
            row.figures = reader.figures(row.series, &replays, children_ns[at]);
            if let Some(parent) = row.parent {
                add(&mut children_ns[parent], reader.lengths_ns(row.series));
            }
            add(&mut outline.whole_ns, row.figures.own_ns);
            outline.spans.entry(row.span()).or_default().add(row.figures);
            for (field, sum) in &row.series.quantities {
                *outline.quantities.entry(row.span()).or_default().entry(field).or_default() += sum;
            }
        }
        // A few short waits are no large share of a program that mostly works.
        outline.whole_ns[1] = outline.whole_ns[1].max(outline.whole_ns[0]);
        outline
    }

    /// Makes a row for each series, in the order of the call tree. Those that are not in it come last.
    fn arrange(&mut self, table: &'a [Series]) {
        let mut unplaced: HashMap<&Identity, &'a Series> =
            table.iter().map(|series| (&series.id, series)).collect();
        let tree = &self.run.snapshot.tree;
        let nodes = tree.iter().map(|node| (&node.id, node.parent.map(|at| &tree[at].id)));
        for (id, parent) in nodes.chain(table.iter().map(|series| (&series.id, None))) {
            if let Some(series) = unplaced.remove(id) {
                let parent = parent.and_then(|parent| self.places.get(parent)).copied();
                self.places.insert(id, self.rows.len());
                self.rows.push(Row { series, parent, figures: Figures::default() });
            }
        }
    }

    pub(super) fn row(&self, id: &Identity) -> Option<&Row<'a>> {
        self.places.get(id).map(|&at| &self.rows[at])
    }

    /// All zeros if the run lacks the series.
    pub(super) fn of_series(&self, id: &Identity) -> Figures {
        self.row(id).map(|row| row.figures).unwrap_or_default()
    }

    /// All zeros if the run lacks the span.
    pub(super) fn of_span(&self, span: Span<'a>) -> Figures {
        self.spans.get(&span).copied().unwrap_or_default()
    }

    /// The part of the run's time that `ns` is, by the clock that makes it the larger.
    pub(super) fn share(&self, ns: Times) -> f64 {
        let is_enough = |clock: &usize| ns[*clock] > 0.0 && ns[*clock] >= self.min_ns;
        (0..2).filter(is_enough).map(|clock| ns[clock] / self.whole_ns[clock]).fold(0.0, f64::max)
    }

    /// The part of the run's time that is these rows' own.
    pub(super) fn share_of(&self, rows: &[&Row<'_>]) -> f64 {
        let mut ns = [0.0; 2];
        for row in rows {
            add(&mut ns, row.figures.own_ns);
        }
        self.share(ns)
    }
}

impl Figures {
    fn add(&mut self, other: Self) {
        self.ended += other.ended;
        self.failed += other.failed;
        self.calls += other.calls;
        self.in_flight += other.in_flight;
        self.stuck += other.stuck;
        add(&mut self.total_ns, other.total_ns);
        add(&mut self.own_ns, other.own_ns);
    }
}
