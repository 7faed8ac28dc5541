//! Finds the *subjects* to judge. It matches the spans, metrics and timers of all the runs, reads
//! each kind of time that they have, and keeps those that are large enough to matter.
//!
//! The subjects of a span are these:
//!
//! - A plain span has its host time per entry. A task that never ends counts as a plain span.
//! - An async span or a wait has its latency per call, and its mean host and GPU time per call.
//! - A span that is timed on a CUDA stream has its GPU time per timed call. `choose_host_readings`
//!   decides whether its host time counts.
//! - A span with kernel time also has its mean kernel time per call, with no fastest quarter.
//! - A span that never exited in a new run has its open time, as `open_time_readings` explains.
//! - A span that labels split into small series also has their sum, so that labels cannot hide a
//!   regression.

use std::collections::BTreeMap;

use super::reading::Reading;
use super::replays::ReplayedCalls;
use super::runs::Runs;
use super::time_kind::TimeKind;
use super::{NEW, OLD, Rules, Sides, median};
use crate::cli::Fallible;
use crate::render::Report;
use crate::render::names::Names;
use crate::snapshot::{Identity, MetricTotals, Series, Snapshot, TimerTotals};

/// A span, a metric or a timer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimedItem<'a> {
    /// One series, or several series of one span that are too small to be judged except together.
    Span(Vec<&'a Identity>),
    Metric(&'a str),
    Timer(&'a str),
}

/// One kind of time of one span, metric or timer. It becomes one row of the result.
pub(super) struct Subject<'a> {
    pub(super) item: TimedItem<'a>,
    pub(super) time_kind: TimeKind,
    /// A reading for each run that has this time. Neither side is empty.
    pub(super) readings: Sides<Vec<Reading>>,
}

impl Subject<'_> {
    /// For each side, the median of a figure over the runs.
    pub(super) fn typical(&self, of: impl Fn(&Reading) -> f64) -> Sides<f64> {
        self.readings.each_ref().map(|side| median(side.iter().map(&of)).unwrap_or(0.0))
    }
}

/// The items that are not judged, by the reason.
#[derive(Default)]
pub(super) struct LeftOut<'a> {
    pub(super) only_new: Vec<TimedItem<'a>>,
    pub(super) only_old: Vec<TimedItem<'a>>,
    pub(super) too_small: Vec<TimedItem<'a>>,
    /// On one side, no call of these has finished.
    pub(super) unfinished: Vec<TimedItem<'a>>,
    pub(super) gpu_on_one_side: Vec<TimedItem<'a>>,
    pub(super) kernels_on_one_side: Vec<TimedItem<'a>>,
    /// Some runs lack these. They are still judged, by the runs that have them.
    pub(super) in_some_runs: Vec<TimedItem<'a>>,
}

/// An item's row in the snapshot of each run that has the item, with the index of that run.
type RowsByRun<'a, T> = Sides<Vec<(usize, &'a T)>>;

/// Takes the `list` of rows from every run, and groups the rows that have the same `key`.
fn line_up<'a, T, K: Ord>(
    runs: &'a Runs,
    list: fn(&Snapshot) -> &[T],
    key: fn(&'a T) -> K,
) -> BTreeMap<K, RowsByRun<'a, T>> {
    let mut found: BTreeMap<K, RowsByRun<'a, T>> = BTreeMap::new();
    for (side, runs) in runs.iter().enumerate() {
        for (at, run) in runs.iter().enumerate() {
            for row in list(&run.snapshot) {
                let rows = &mut found.entry(key(row)).or_default()[side];
                // A file that another program wrote may list a metric twice. It must still count as
                // one run.
                if rows.last().is_none_or(|&(last, _)| last != at) {
                    rows.push((at, row));
                }
            }
        }
    }
    found
}

fn read<T>(
    rows: &RowsByRun<'_, T>,
    one: impl Fn(usize, &T) -> Option<Reading>,
) -> Sides<Vec<Reading>> {
    rows.each_ref().map(|side| side.iter().filter_map(|&(run, row)| one(run, row)).collect())
}

/// The readings of one item, for each kind of time. A side that lacks a kind has no readings for
/// it.
type ReadingsByKind = Vec<(TimeKind, Sides<Vec<Reading>>)>;

fn span_readings(
    rows: &RowsByRun<'_, Series>,
    replays: &Sides<Vec<ReplayedCalls<'_>>>,
) -> ReadingsByKind {
    let any = |test: fn(&Series) -> bool| rows.iter().flatten().any(|(_, series)| test(series));
    // If the span is async in any run, it is read as async in all of them. A function that has
    // become async can then be compared with its old form.
    let is_async = any(Series::entries_are_polls);
    let of =
        |time_kind| read(rows, |run, series| Reading::of_span(run, series, time_kind, is_async));
    let (gpu, mut host) = (of(TimeKind::Gpu), of(TimeKind::Host));
    let open = open_time_readings(&host[OLD], rows, |series| {
        (series.entries == 0).then_some(series.open_ns)
    });
    let latency = if any(Series::has_latency) { of(TimeKind::Latency) } else { Sides::default() };
    choose_host_readings(&mut host, &gpu);
    let kernels = [OLD, NEW].map(|side| {
        let one = |&(run, series): &(usize, &Series)| {
            Reading::of_kernels(run, series, &replays[side][run], is_async)
        };
        rows[side].iter().filter_map(one).collect()
    });
    vec![
        (TimeKind::Gpu, gpu),
        (TimeKind::Kernel, kernels),
        (TimeKind::Host, host),
        (TimeKind::Latency, latency),
        (TimeKind::Open, open),
    ]
}

fn metric_readings(rows: &RowsByRun<'_, MetricTotals>) -> ReadingsByKind {
    let of = |time_kind| read(rows, |run, metric| Reading::of_metric(run, metric, time_kind));
    let (gpu, mut host) = (of(TimeKind::Gpu), of(TimeKind::Host));
    choose_host_readings(&mut host, &gpu);
    vec![(TimeKind::Gpu, gpu), (TimeKind::Host, host)]
}

fn timer_readings(rows: &RowsByRun<'_, TimerTotals>) -> ReadingsByKind {
    let host = read(rows, Reading::of_timer);
    let open = open_time_readings(&host[OLD], rows, |timer| {
        timer.intervals.is_empty().then_some(timer.open_time.as_nanos() as u64)
    });
    vec![(TimeKind::Host, host), (TimeKind::Open, open)]
}

/// Decides what to do with the host time of an item that has GPU time on both sides.
///
/// If the GPU takes longer than the host in the new runs, the host time is only that of launching,
/// and is not judged. If the host takes longer in the new runs, but the GPU did in the old, the new
/// host time is judged against the old GPU time.
fn choose_host_readings(host: &mut Sides<Vec<Reading>>, gpu: &Sides<Vec<Reading>>) {
    let typical = |side: &Vec<Reading>| median(side.iter().map(|reading| reading.mean_ns));
    let [Some(old_gpu), Some(new_gpu)] = gpu.each_ref().map(typical) else { return };
    if typical(&host[NEW]) <= Some(new_gpu) {
        *host = Sides::default();
    } else if typical(&host[OLD]) < Some(old_gpu) {
        host[OLD] = gpu[OLD].iter().map(|&old| Reading { is_gpu_for_host: true, ..old }).collect();
    }
}

/// The readings of open time, which show a hang.
///
/// A new run in which no call finished is compared with the total time of all calls in each old
/// run. Open time is summed over threads, so it is evidence of a hang only once it is longer than
/// every such total. A new run with less open time gets no reading.
fn open_time_readings<T>(
    old: &[Reading],
    rows: &RowsByRun<'_, T>,
    open_ns: fn(&T) -> Option<u64>,
) -> Sides<Vec<Reading>> {
    let old: Vec<Reading> =
        old.iter().filter_map(|old| Reading::from_total(old.run, 1, old.total_ns())).collect();
    let new = (rows[NEW].iter())
        .filter_map(|&(run, row)| Reading::from_total(run, 1, open_ns(row)? as f64))
        .filter(|new| old.iter().all(|old| new.mean_ns > old.mean_ns))
        .collect();
    [old, new]
}

/// Combines the small series of one span into one subject.
///
/// Each series has the same weight in every run, which is its usual number of calls in the new
/// runs. So a different mix of labels does not look like a change in speed. If a run lacks some
/// series, it is taken to be as much slower or faster than usual in those as in the ones that it
/// has.
fn pool(parts: Vec<Subject<'_>>) -> Subject<'_> {
    let weights = parts.iter().map(|part| part.typical(|new| new.calls)[NEW]);
    // A series' usual time is taken from both sides alike, so that it favours neither.
    let usual = parts.iter().map(|part| part.typical(|one| one.mean_ns).iter().sum::<f64>());
    let weighed: Vec<(f64, f64)> = weights.zip(usual).collect();
    let mean_of = |some: &[(f64, f64)]| {
        let sum: f64 = some.iter().map(|(weight, ns)| weight * ns).sum();
        sum.max(f64::MIN_POSITIVE) / some.iter().map(|(weight, _)| weight).sum::<f64>()
    };
    let pooled = |side: usize| {
        let mut runs: BTreeMap<usize, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (part, &(weight, usual_ns)) in parts.iter().zip(&weighed) {
            for &reading in &part.readings[side] {
                let (readings, present) = runs.entry(reading.run).or_default();
                readings.push((weight, reading));
                present.push((weight, usual_ns));
            }
        }
        let one = |(run, (readings, present)): (usize, (Vec<_>, Vec<_>))| {
            Reading::pooled(run, &readings)
                .scaled((mean_of(&weighed) / mean_of(&present)).min(1e18))
        };
        runs.into_iter().map(one).collect()
    };
    Subject {
        item: TimedItem::Span(parts.iter().flat_map(|part| part.item.series()).copied().collect()),
        time_kind: parts[0].time_kind,
        readings: [OLD, NEW].map(pooled),
    }
}

impl<'a> TimedItem<'a> {
    /// The series of a span. A metric or a timer has none.
    pub(super) fn series(&self) -> &[&'a Identity] {
        if let Self::Span(series) = self { series } else { &[] }
    }
}

/// Sorts the items into the subjects to judge, and those that are left out.
struct Gathering<'a> {
    run_counts: Sides<usize>,
    /// The total time that a subject must have on at least one side to be judged.
    least_ns: Sides<f64>,
    subjects: Vec<Subject<'a>>,
    /// The series that are too small to be judged alone, by their span's target and name and their
    /// kind of time.
    small: BTreeMap<(&'a str, &'a str, TimeKind), Vec<Subject<'a>>>,
    left_out: LeftOut<'a>,
}

impl<'a> Gathering<'a> {
    fn matters(&self, subject: &Subject<'_>) -> bool {
        let [old, new] = subject.typical(Reading::total_ns);
        old >= self.least_ns[OLD] || new >= self.least_ns[NEW]
    }

    fn add<T>(
        &mut self,
        item: TimedItem<'a>,
        rows: &RowsByRun<'_, T>,
        read_rows: impl Fn(&RowsByRun<'_, T>) -> ReadingsByKind,
    ) {
        let counts = rows.each_ref().map(Vec::len);
        if counts[OLD] == 0 {
            self.left_out.only_new.push(item);
            return;
        }
        if counts[NEW] == 0 {
            self.left_out.only_old.push(item);
            return;
        }
        let (mut is_finished, mut matters) = (false, false);
        for (time_kind, readings) in read_rows(rows) {
            let [has_old, has_new] = readings.each_ref().map(|side| !side.is_empty());
            if time_kind == TimeKind::Gpu && has_old != has_new {
                self.left_out.gpu_on_one_side.push(item.clone());
            } else if time_kind == TimeKind::Kernel && has_old != has_new {
                self.left_out.kernels_on_one_side.push(item.clone());
            }
            if !(has_old && has_new) {
                continue;
            }
            is_finished = true;
            let subject = Subject { item: item.clone(), time_kind, readings };
            if self.matters(&subject) {
                matters = true;
                self.subjects.push(subject);
            } else if let &[id] = item.series() {
                self.small.entry((&id.target, &id.name, time_kind)).or_default().push(subject);
            }
        }
        if !is_finished {
            self.left_out.unfinished.push(item);
        } else if !matters {
            self.left_out.too_small.push(item);
        } else if counts != self.run_counts {
            self.left_out.in_some_runs.push(item);
        }
    }

    fn finish(mut self) -> (Vec<Subject<'a>>, LeftOut<'a>) {
        // Labels can split a large span into series that are all small, so those are judged
        // together.
        let pools = std::mem::take(&mut self.small).into_values().map(pool);
        let pools: Vec<Subject<'a>> = pools.filter(|pool| self.matters(pool)).collect();
        let pooled: foldhash::HashSet<&Identity> =
            pools.iter().flat_map(|pool| pool.item.series()).copied().collect();
        (self.left_out.too_small)
            .retain(|item| !item.series().iter().any(|id| pooled.contains(id)));
        self.subjects.extend(pools);
        (self.subjects, self.left_out)
    }
}

/// The error for sides that have no span in common. It names a span of each side with its target,
/// since the usual cause is a renamed crate or module.
fn nothing_in_common(old: &TimedItem<'_>, new: Option<&TimedItem<'_>>) -> String {
    let names = Names::among(std::iter::empty(), false);
    let example = |item: &TimedItem<'_>| {
        let id = item.series()[0];
        format!("{} in {:?}", names.of(id, None), names.text(&id.target))
    };
    format!(
        "no span has the same target, name and labels on both sides, so nothing can be compared: \
         the old one has {}, and the new one {}",
        example(old),
        new.map_or_else(|| "no spans".to_owned(), example)
    )
}

pub(super) fn gather<'a>(
    runs: &'a Runs,
    rules: &Rules,
) -> Fallible<(Vec<Subject<'a>>, LeftOut<'a>)> {
    let least_ns = runs.each_ref().map(|side| {
        let each =
            side.iter().map(|run| Report::new(&run.snapshot, false).longest_busy_ns() as f64);
        rules.min_ns.max(median(each).unwrap_or(0.0) * rules.min_share)
    });
    let mut all = Gathering {
        run_counts: runs.each_ref().map(Vec::len),
        least_ns,
        subjects: Vec::new(),
        small: BTreeMap::new(),
        left_out: LeftOut::default(),
    };
    let spans = line_up(runs, Snapshot::spans, |series| &series.id);
    let replays = runs
        .each_ref()
        .map(|side| side.iter().map(|run| ReplayedCalls::of(&run.snapshot)).collect());
    for (&id, rows) in &spans {
        all.add(TimedItem::Span(vec![id]), rows, |rows| span_readings(rows, &replays));
    }
    // A gate with nothing to judge must not pass.
    let LeftOut { only_new, only_old, .. } = &all.left_out;
    if let Some(gone) = only_old.first().filter(|_| only_new.len() + only_old.len() == spans.len())
    {
        return Err(nothing_in_common(gone, only_new.first()).into());
    }
    let metrics = line_up(runs, Snapshot::metrics, |metric| metric.name.as_str());
    for (&name, rows) in &metrics {
        all.add(TimedItem::Metric(name), rows, metric_readings);
    }
    let timers = line_up(runs, Snapshot::timers, |timer| timer.name.as_str());
    for (&name, rows) in &timers {
        all.add(TimedItem::Timer(name), rows, timer_readings);
    }
    let LeftOut { only_new, only_old, .. } = &all.left_out;
    if only_new.len() + only_old.len() == spans.len() + metrics.len() + timers.len() {
        return Err("the old and the new runs have no span, metric or timer in common".into());
    }
    Ok(all.finish())
}
