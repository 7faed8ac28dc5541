//! Compares the time per call of two runs' spans.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::replays::Replays;
use crate::render::Report;
use crate::render::human::total;
use crate::snapshot::{Distribution, Identity, Series};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure {
    Host,
    Gpu,
    Kernel,
    Latency,
    /// The time in entries that have not exited, where the new run has no other.
    Open,
}

impl Measure {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Gpu => "GPU",
            Self::Kernel => "kernel",
            Self::Latency => "latency",
            Self::Open => "still open",
        }
    }
}

pub(super) struct Rules {
    /// A regression is a growth of more than this part.
    pub(super) fail_over: f64,
    /// A span matters if, in either run, it has this part of the time in spans, and this long.
    pub(super) min_share: f64,
    pub(super) min_ns: f64,
}

impl Rules {
    /// The least time in all that makes a span matter in this run.
    pub(super) fn least_ns(&self, run: &Report<'_>) -> f64 {
        self.min_ns.max(run.longest_busy_ns() as f64 * self.min_share)
    }
}

/// One span's time in one run.
#[derive(Clone, Copy)]
pub(super) struct Time {
    pub(super) per_call_ns: f64,
    pub(super) calls: u64,
}

impl Time {
    fn total_ns(self) -> f64 {
        self.per_call_ns * self.calls as f64
    }
}

pub(super) struct Change<'a> {
    /// One series, or those of one span that matter only together.
    pub(super) series: Vec<&'a Series>,
    pub(super) measure: Measure,
    pub(super) old: Time,
    pub(super) new: Time,
    /// The time per call that a regression has to outgrow.
    allowed_ns: f64,
}

impl Change<'_> {
    pub(super) fn is_regression(&self, rules: &Rules) -> bool {
        // Rounding must not push a growth that is just at the limit over it.
        self.new.per_call_ns > self.allowed_ns * (1.0 + rules.fail_over + 1e-9)
    }

    /// 0.1 for a tenth slower.
    pub(super) fn growth(&self) -> f64 {
        let (old, new) = (self.old.per_call_ns, self.new.per_call_ns);
        if old == new { 0.0 } else { (new - old) / old }
    }
}

#[derive(Default)]
pub(super) struct Comparison<'a> {
    /// The greatest growth first.
    pub(super) changes: Vec<Change<'a>>,
    pub(super) came: Vec<&'a Series>,
    pub(super) went: Vec<&'a Series>,
    pub(super) too_small: Vec<&'a Series>,
    /// Those with no finished call in one of the runs.
    pub(super) unfinished: Vec<&'a Series>,
    /// Those that only one of the runs timed on the GPU.
    pub(super) gpu_in_one: Vec<&'a Series>,
    /// Those that have kernel time in only one.
    pub(super) kernels_in_one: Vec<&'a Series>,
}

/// A recursion is one call, as in the total. A file may lack the distribution that counts those.
fn outermost(distribution: &Distribution, entries: u64) -> u64 {
    if distribution.is_empty() { entries } else { distribution.count() }
}

pub(super) fn time(series: &Series, measure: Measure, is_async: bool) -> Option<Time> {
    let entries = outermost(&series.host_distribution, series.entries);
    let calls = Some(if is_async { series.closed } else { entries }).filter(|&calls| calls > 0)?;
    let total_ns = match measure {
        Measure::Host => series.host_ns as f64,
        Measure::Latency => series.lifetime_ns.filter(|_| is_async)? as f64,
        Measure::Kernel => series.kernels.kernel_ns? as f64,
        Measure::Open => return None,
        // Sampling may have timed only some entries, and their mean stands for all.
        Measure::Gpu => {
            let timed = outermost(&series.gpu_distribution, series.gpu.gpu_entries);
            series.gpu.gpu_ns.filter(|_| timed > 0)? as f64 / timed as f64 * entries as f64
        }
    };
    Some(Time { per_call_ns: total_ns / calls as f64, calls })
}

/// Its kernel time, in a run that has these replays.
pub(super) fn kernel_time(series: &Series, replays: &Replays<'_>, is_async: bool) -> Option<Time> {
    let Some(calls) = replays.calls(&series.id) else {
        return time(series, Measure::Kernel, is_async);
    };
    let total_ns = series.kernels.kernel_ns.filter(|_| calls > 0)?;
    Some(Time { per_call_ns: total_ns as f64 / calls as f64, calls })
}

/// All that can be compared of a series that both runs have.
fn changes<'a>(then: &Series, now: &'a Series, replays: &[Replays<'_>; 2]) -> Vec<Change<'a>> {
    // Both runs are read the same way, so a function that has become async compares well.
    let is_async = then.is_async() || now.is_async();
    let read = |series: &Series, side: usize, measure: Measure| match measure {
        Measure::Kernel => kernel_time(series, &replays[side], is_async),
        _ => time(series, measure, is_async),
    };
    let both = |measure: Measure| {
        let (old, new) = read(then, 0, measure).zip(read(now, 1, measure))?;
        Some(Change { series: vec![now], measure, old, new, allowed_ns: old.per_call_ns })
    };
    let (gpu, mut host) = (both(Measure::Gpu), both(Measure::Host));
    // While the GPU takes longer, the host's time is only that of launching, and is hidden.
    if let Some(gpu) = &gpu {
        host.take_if(|host| host.new.per_call_ns <= gpu.new.per_call_ns);
        host.iter_mut().for_each(|host| host.allowed_ns = host.allowed_ns.max(gpu.allowed_ns));
    }
    // Open time is summed over threads, so it shows a hang only once it is over all the old calls.
    let open = time(then, Measure::Host, is_async)
        .filter(|old| now.entries == 0 && now.open_ns as f64 > old.total_ns())
        .map(|old| {
            let new = Time { per_call_ns: now.open_ns as f64, calls: 1 };
            Change {
                series: vec![now],
                measure: Measure::Open,
                old,
                new,
                allowed_ns: old.total_ns(),
            }
        });
    [gpu, both(Measure::Kernel), host, both(Measure::Latency), open].into_iter().flatten().collect()
}

/// Both runs are weighed by the new one's calls, so that another mix of labels is no change.
fn pool(parts: Vec<Change<'_>>) -> Change<'_> {
    let calls = |of: fn(&Change<'_>) -> Time| total(parts.iter().map(|part| of(part).calls));
    let (old_calls, new_calls) = (calls(|part| part.old), calls(|part| part.new));
    let mean = |of: fn(&Change<'_>) -> f64| {
        parts.iter().map(|part| of(part) * part.new.calls as f64).sum::<f64>() / new_calls as f64
    };
    Change {
        series: parts.iter().flat_map(|part| part.series.iter().copied()).collect(),
        measure: parts[0].measure,
        old: Time { per_call_ns: mean(|part| part.old.per_call_ns), calls: old_calls },
        new: Time { per_call_ns: mean(|part| part.new.per_call_ns), calls: new_calls },
        allowed_ns: mean(|part| part.allowed_ns),
    }
}

pub(super) fn compare<'a>(old: &Report<'a>, new: &Report<'a>, rules: &Rules) -> Comparison<'a> {
    let [old_least_ns, new_least_ns] = [old, new].map(|run| rules.least_ns(run));
    let matters = |change: &Change<'_>| {
        change.old.total_ns() >= old_least_ns || change.new.total_ns() >= new_least_ns
    };
    let mut earlier: HashMap<&Identity, &Series> = old.spans.iter().map(|&s| (&s.id, s)).collect();
    let mut small: BTreeMap<(&str, &str, Measure), Vec<Change<'a>>> = BTreeMap::new();
    let replays = [old, new].map(|run| Replays::of(run.snapshot));
    let mut found = Comparison::default();
    for &series in &new.spans {
        let Some(then) = earlier.remove(&series.id) else {
            found.came.push(series);
            continue;
        };
        let changes = changes(then, series, &replays);
        if changes.is_empty() { &mut found.unfinished } else { &mut found.too_small }.push(series);
        if then.gpu.gpu_ns.is_some() != series.gpu.gpu_ns.is_some() {
            found.gpu_in_one.push(series);
        }
        if then.kernels.kernel_ns.is_some() != series.kernels.kernel_ns.is_some() {
            found.kernels_in_one.push(series);
        }
        for change in changes {
            let key = (series.target(), series.name(), change.measure);
            if matters(&change) { &mut found.changes } else { small.entry(key).or_default() }
                .push(change);
        }
    }
    // Labels can split a large span into rows that are all small.
    found.changes.extend(small.into_values().map(pool).filter(matters));
    let compared: HashSet<&Identity> =
        found.changes.iter().flat_map(|change| &change.series).map(|&series| &series.id).collect();
    found.too_small.retain(|series| !compared.contains(&series.id));
    found.went =
        old.spans.iter().copied().filter(|series| earlier.contains_key(&series.id)).collect();
    found.changes.sort_by(|a, b| b.growth().total_cmp(&a.growth()));
    found
}
