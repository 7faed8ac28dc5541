//! Lines up what the runs have in common, and decides what is large enough to judge.

use std::collections::BTreeMap;

use super::measure::Measure;
use super::reading::Reading;
use super::replays::Replays;
use super::runs::Runs;
use super::{Rules, Sides, median};
use crate::cli::Fallible;
use crate::render::Report;
use crate::render::names::Names;
use crate::snapshot::{Identity, MetricTotals, Series, Snapshot, TimerTotals};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source<'a> {
    /// One series, or those of one span that matter only together.
    Span(Vec<&'a Identity>),
    Metric(&'a str),
    Timer(&'a str),
}

/// One row of the result: one kind of time of one source.
pub(super) struct Subject<'a> {
    pub(super) source: Source<'a>,
    pub(super) measure: Measure,
    /// One for each run that has it. Neither side is empty.
    pub(super) readings: Sides<Vec<Reading>>,
}

impl Subject<'_> {
    /// A figure in the median run of each side.
    pub(super) fn typical(&self, of: impl Fn(&Reading) -> f64) -> Sides<f64> {
        self.readings.each_ref().map(|side| median(side.iter().map(&of)).unwrap_or(0.0))
    }
}

/// What is not judged, by the reason.
#[derive(Default)]
pub(super) struct LeftOut<'a> {
    pub(super) came: Vec<Source<'a>>,
    pub(super) went: Vec<Source<'a>>,
    pub(super) too_small: Vec<Source<'a>>,
    pub(super) unfinished: Vec<Source<'a>>,
    pub(super) gpu_on_one_side: Vec<Source<'a>>,
    pub(super) kernels_on_one_side: Vec<Source<'a>>,
    /// These are judged, by the runs that have them.
    pub(super) in_some_runs: Vec<Source<'a>>,
}

/// A source's row in each run that has one, with that run's place.
type Rows<'a, T> = Sides<Vec<(usize, &'a T)>>;

fn line_up<'a, T, K: Ord>(
    runs: &'a Runs,
    list: fn(&Snapshot) -> &[T],
    key: fn(&'a T) -> K,
) -> BTreeMap<K, Rows<'a, T>> {
    let mut found: BTreeMap<K, Rows<'a, T>> = BTreeMap::new();
    for (side, runs) in runs.iter().enumerate() {
        for (at, run) in runs.iter().enumerate() {
            for row in list(&run.snapshot) {
                let rows = &mut found.entry(key(row)).or_default()[side];
                // A file from another program may name a metric twice, and is still one run.
                if rows.last().is_none_or(|&(last, _)| last != at) {
                    rows.push((at, row));
                }
            }
        }
    }
    found
}

fn read<T>(rows: &Rows<'_, T>, one: impl Fn(usize, &T) -> Option<Reading>) -> Sides<Vec<Reading>> {
    rows.each_ref().map(|side| side.iter().filter_map(|&(run, row)| one(run, row)).collect())
}

/// The times of one source, some of which a side may lack.
type Times = Vec<(Measure, Sides<Vec<Reading>>)>;

fn span_times(rows: &Rows<'_, Series>, replays: &Sides<Vec<Replays<'_>>>) -> Times {
    let any = |test: fn(&Series) -> bool| rows.iter().flatten().any(|(_, series)| test(series));
    // Every run is read the same way, so a function that has become async compares well.
    let is_async = any(Series::entries_are_polls);
    let of = |measure| read(rows, |run, series| Reading::of_span(run, series, measure, is_async));
    let (gpu, mut host) = (of(Measure::Gpu), of(Measure::Host));
    let open = hangs(&host[0], rows, |series| (series.entries == 0).then_some(series.open_ns));
    let latency = if any(Series::has_latency) { of(Measure::Latency) } else { Sides::default() };
    hide_launches(&mut host, &gpu);
    let kernels = [0, 1].map(|side| {
        let one = |&(run, series): &(usize, &Series)| {
            Reading::of_kernels(run, series, &replays[side][run], is_async)
        };
        rows[side].iter().filter_map(one).collect()
    });
    vec![
        (Measure::Gpu, gpu),
        (Measure::Kernel, kernels),
        (Measure::Host, host),
        (Measure::Latency, latency),
        (Measure::Open, open),
    ]
}

fn metric_times(rows: &Rows<'_, MetricTotals>) -> Times {
    let of = |measure| read(rows, |run, metric| Reading::of_metric(run, metric, measure));
    let (gpu, mut host) = (of(Measure::Gpu), of(Measure::Host));
    hide_launches(&mut host, &gpu);
    vec![(Measure::Gpu, gpu), (Measure::Host, host)]
}

fn timer_times(rows: &Rows<'_, TimerTotals>) -> Times {
    let host = read(rows, Reading::of_timer);
    let open = hangs(&host[0], rows, |timer| {
        timer.intervals.is_empty().then_some(timer.open_time.as_nanos() as u64)
    });
    vec![(Measure::Host, host), (Measure::Open, open)]
}

/// While the GPU takes longer, the host's time is only that of launching, and is not judged. If the
/// host has become the limit, it is judged against whatever was the limit before.
fn hide_launches(host: &mut Sides<Vec<Reading>>, gpu: &Sides<Vec<Reading>>) {
    let typical = |side: &Vec<Reading>| median(side.iter().map(|reading| reading.mean_ns));
    let [Some(old_gpu), Some(new_gpu)] = gpu.each_ref().map(typical) else { return };
    if typical(&host[1]) <= Some(new_gpu) {
        *host = Sides::default();
    } else if typical(&host[0]) < Some(old_gpu) {
        host[0] = gpu[0].iter().map(|&old| Reading { is_gpu_for_host: true, ..old }).collect();
    }
}

/// The new runs in which no call finished, against all the calls of each old run together. Open
/// time is summed over threads, so it shows a hang only once it is over those.
fn hangs<T>(
    old: &[Reading],
    rows: &Rows<'_, T>,
    open_ns: fn(&T) -> Option<u64>,
) -> Sides<Vec<Reading>> {
    let old: Vec<Reading> =
        old.iter().filter_map(|old| Reading::plain(old.run, 1, old.total_ns())).collect();
    let new = (rows[1].iter())
        .filter_map(|&(run, row)| Reading::plain(run, 1, open_ns(row)? as f64))
        .filter(|new| old.iter().all(|old| new.mean_ns > old.mean_ns))
        .collect();
    [old, new]
}

/// Small series of one span as one subject. Every run is weighed by the same numbers of calls, so
/// that another mix of labels is no change. A run that lacks some series is taken to be as slow in
/// those as in the ones that it has.
fn pool(parts: Vec<Subject<'_>>) -> Subject<'_> {
    let weights = parts.iter().map(|part| part.typical(|new| new.calls)[1]);
    // What a series usually takes is judged by both sides alike, so that it favours neither.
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
                runs.entry(reading.run)
                    .or_default()
                    .extend([((weight, reading), (weight, usual_ns))]);
            }
        }
        let one = |(run, (readings, present)): (usize, (Vec<_>, Vec<_>))| {
            Reading::pooled(run, &readings).times((mean_of(&weighed) / mean_of(&present)).min(1e18))
        };
        runs.into_iter().map(one).collect()
    };
    Subject {
        source: Source::Span(parts.iter().flat_map(|part| part.source.series()).copied().collect()),
        measure: parts[0].measure,
        readings: [0, 1].map(pooled),
    }
}

impl<'a> Source<'a> {
    /// Empty for a metric or a timer.
    pub(super) fn series(&self) -> &[&'a Identity] {
        if let Self::Span(series) = self { series } else { &[] }
    }
}

struct Gathering<'a> {
    run_counts: Sides<usize>,
    /// The time in all that makes a subject matter.
    least_ns: Sides<f64>,
    subjects: Vec<Subject<'a>>,
    /// The series that do not matter alone, by their span's target and name.
    small: BTreeMap<(&'a str, &'a str, Measure), Vec<Subject<'a>>>,
    left_out: LeftOut<'a>,
}

impl<'a> Gathering<'a> {
    fn matters(&self, subject: &Subject<'_>) -> bool {
        let [old, new] = subject.typical(Reading::total_ns);
        old >= self.least_ns[0] || new >= self.least_ns[1]
    }

    fn add<T>(
        &mut self,
        source: Source<'a>,
        rows: &Rows<'_, T>,
        times: impl Fn(&Rows<'_, T>) -> Times,
    ) {
        let counts = rows.each_ref().map(Vec::len);
        match counts {
            [0, _] => return self.left_out.came.push(source),
            [_, 0] => return self.left_out.went.push(source),
            _ => {}
        }
        let (mut is_finished, mut matters) = (false, false);
        for (measure, readings) in times(rows) {
            let [has_old, has_new] = readings.each_ref().map(|side| !side.is_empty());
            if measure == Measure::Gpu && has_old != has_new {
                self.left_out.gpu_on_one_side.push(source.clone());
            } else if measure == Measure::Kernel && has_old != has_new {
                self.left_out.kernels_on_one_side.push(source.clone());
            }
            if !(has_old && has_new) {
                continue;
            }
            is_finished = true;
            let subject = Subject { source: source.clone(), measure, readings };
            if self.matters(&subject) {
                matters = true;
                self.subjects.push(subject);
            } else if let &[id] = source.series() {
                self.small.entry((&id.target, &id.name, measure)).or_default().push(subject);
            }
        }
        if !is_finished {
            self.left_out.unfinished.push(source);
        } else if !matters {
            self.left_out.too_small.push(source);
        } else if counts != self.run_counts {
            self.left_out.in_some_runs.push(source);
        }
    }

    fn finish(mut self) -> (Vec<Subject<'a>>, LeftOut<'a>) {
        // Labels can split a large span into rows that are all small.
        let pools = std::mem::take(&mut self.small).into_values().map(pool);
        let pools: Vec<Subject<'a>> = pools.filter(|pool| self.matters(pool)).collect();
        let pooled: foldhash::HashSet<&Identity> =
            pools.iter().flat_map(|pool| pool.source.series()).copied().collect();
        (self.left_out.too_small)
            .retain(|source| !source.series().iter().any(|id| pooled.contains(id)));
        self.subjects.extend(pools);
        (self.subjects, self.left_out)
    }
}

/// It names a span of each side with its target, since a renamed crate or module is the usual cause.
fn nothing_in_common(old: &Source<'_>, new: Option<&Source<'_>>) -> String {
    let names = Names::among(std::iter::empty(), false);
    let example = |source: &Source<'_>| {
        let id = source.series()[0];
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
    let replays =
        runs.each_ref().map(|side| side.iter().map(|run| Replays::of(&run.snapshot)).collect());
    for (&id, rows) in &spans {
        all.add(Source::Span(vec![id]), rows, |rows| span_times(rows, &replays));
    }
    // A gate with nothing to judge must not pass.
    let LeftOut { came, went, .. } = &all.left_out;
    if let Some(gone) = went.first().filter(|_| came.len() + went.len() == spans.len()) {
        return Err(nothing_in_common(gone, came.first()).into());
    }
    let metrics = line_up(runs, Snapshot::metrics, |metric| metric.name.as_str());
    for (&name, rows) in &metrics {
        all.add(Source::Metric(name), rows, metric_times);
    }
    let timers = line_up(runs, Snapshot::timers, |timer| timer.name.as_str());
    for (&name, rows) in &timers {
        all.add(Source::Timer(name), rows, timer_times);
    }
    let LeftOut { came, went, .. } = &all.left_out;
    if came.len() + went.len() == spans.len() + metrics.len() + timers.len() {
        return Err("the old and the new runs have no span, metric or timer in common".into());
    }
    Ok(all.finish())
}
