//! One thread's part in GPU timing: its attached stream, and its stack of timed entries.

use std::sync::Arc;

use super::Gpu;
use super::budget::{Budget, Decision, Pick};
use super::cuda::TimedStream;
use super::nesting::{Ending, MarkCosts, Message, Serial};
use super::route::Route;
use crate::record::instruments::MetricList;
use crate::record::{Place, Recorder, Sample, SeriesId, Shard, StreamLabels, Weight};
use crate::snapshot::Loss;

/// Under a budget, a root with more timed entries than this is a wrapper.
const LARGEST_ROOT: u64 = 2048;
/// A mark that takes longer has lost its core, or has waited for the GPU as a launch would have.
const DEAREST_MARK_NS: u64 = 1_000_000;
/// Only this much of a pause counts as the thread's time, so that idling hides no cost.
const LONGEST_PAUSE_NS: u64 = 1_000_000_000;

/// What sampling needs to know of a span's entry. A metric guard has neither.
#[derive(Clone, Copy)]
pub(crate) struct TimedSpan {
    pub(crate) callsite: u32,
    pub(crate) place: Place,
}

/// An entry whose first mark is on its stream.
struct Timed {
    key: u64,
    stream: Arc<TimedStream>,
    serial: Serial,
    /// It is `None` for a guard, which is no part of any span's self time.
    place: Option<Place>,
    metrics: MetricList,
    began_ns: u64,
    /// What its first mark cost.
    cost_ns: u64,
    /// It is `None` while sampling is off.
    sample: Option<Sample>,
    role: RootKind,
}

impl Timed {
    fn series(&self) -> Option<SeriesId> {
        self.place.map(|place| place.series)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum RootKind {
    /// All that is inside it is timed with it.
    Whole,
    /// It was picked as a wrapper of this series.
    Wrapper(SeriesId),
    /// It was in progress when its root proved to be a wrapper, so roots begin inside it too.
    Opened,
}

/// A root that is being timed with all that is inside it.
struct Root {
    key: u64,
    series: SeriesId,
    weight: Weight,
    began_ns: u64,
    entries: u64,
    /// What the marks of those entries have cost.
    cost_ns: u64,
}

/// What an entry that is left out reads comes first.
#[repr(C)]
pub(crate) struct Timer<'a> {
    attached: Option<Arc<TimedStream>>,
    /// The key of the root that the thread is in, if sampling has left that root out.
    skipped_root: Option<u64>,
    /// Whether the totals are split by stream or by device.
    has_stream_labels: bool,
    /// The root that the thread is in, if sampling has picked that root.
    picked_root: Option<Root>,
    timed: Vec<Timed>,
    /// It is `None` until the first root, and always if no budget is set.
    budget: Option<Box<Budget>>,
    /// The thread's time has been counted up to this.
    counted_until_ns: Option<u64>,
    gpu: &'a Gpu,
    recorder: &'a Recorder,
    shard: &'a Shard,
}

impl<'a> Timer<'a> {
    pub(crate) fn new(gpu: &'a Gpu, recorder: &'a Recorder, shard: &'a Shard) -> Self {
        let is_of_stream = |label: &String| label == "gpu.stream" || label == "gpu.device";
        Self {
            attached: None,
            skipped_root: None,
            has_stream_labels: recorder.schema.labels.iter().any(is_of_stream),
            picked_root: None,
            timed: Vec::new(),
            budget: None,
            counted_until_ns: None,
            gpu,
            recorder,
            shard,
        }
    }

    pub(crate) fn attach(&mut self, stream: Option<Arc<TimedStream>>) {
        if let Some(earlier) = std::mem::replace(&mut self.attached, stream) {
            self.gpu.streams.let_go(earlier);
        }
    }

    /// Whether an entry with this route needs a call to `start`.
    #[inline(always)]
    pub(crate) fn may_time(&self, route: Route) -> bool {
        if route == Route::default() {
            return self.attached.is_some() && self.skipped_root.is_none();
        }
        !route.is_untimed() && self.skipped_root.is_none()
    }

    /// Whether any stream may give labels to its entries.
    pub(crate) fn has_stream_labels(&self) -> bool {
        self.has_stream_labels
    }

    /// The labels that an entry with this route gets from its stream.
    #[inline(always)]
    pub(crate) fn stream_labels(&self, route: Route) -> Option<StreamLabels> {
        if !self.has_stream_labels {
            return None;
        }
        match route.name() {
            Some(name) => self.gpu.streams.labels_of_name(name),
            None => self.attached.as_ref()?.labels(),
        }
    }

    /// Marks the start of an entry or a guard on its stream, if it is to be timed.
    pub(crate) fn start(
        &mut self,
        key: u64,
        route: Route,
        span: Option<TimedSpan>,
        metrics: &MetricList,
        clears: u64,
    ) {
        let Gpu { sampling, streams, .. } = self.gpu;
        if !streams.is_timing() || span.is_some_and(|span| sampling.is_excluded(span.callsite)) {
            return;
        }
        let named = match route.name().map(|name| streams.named(name)) {
            Some(None) => return self.shard.count(Loss::GpuUnknownStream),
            named => named.flatten(),
        };
        let place = span.map(|span| span.place);
        let series = place.unwrap_or(Place::NOWHERE).series;
        let is_root = self.picked_root.is_none()
            && self.timed.last().is_none_or(|outer| outer.role != RootKind::Whole);
        let callsite = span.map(|span| span.callsite);
        let (pick, began_ns) = match is_root.then(|| self.pick(series, callsite)) {
            None => (None, self.recorder.clock.now()),
            Some(Some((pick, now))) => (Some(pick), now),
            Some(None) => {
                self.skipped_root = Some(key);
                self.shard.gpu.left_out.at(series.0).add(1);
                return named.into_iter().for_each(|stream| streams.let_go(stream));
            }
        };
        let Some(stream) = named.or_else(|| self.attached.clone()) else { return };

        let own = pick.map(|pick| Weight::new(series, pick.others));
        let sample = sampling.is_on().then(|| self.sample(own)).flatten();
        let is_wrapper = pick.is_some_and(|pick| pick.is_wrapper);
        if let Some(own) = own.filter(|_| !is_wrapper) {
            let weight = sample.map_or(own, |sample| sample.weight);
            self.picked_root = Some(Root { key, series, weight, began_ns, entries: 0, cost_ns: 0 });
        }
        let marked = streams.mark_start(&stream, began_ns, clears);
        let cost_ns = self.count_mark(began_ns);
        match marked {
            Ok(serial) => {
                let role = if is_wrapper { RootKind::Wrapper(series) } else { RootKind::Whole };
                let metrics = metrics.clone();
                let timed =
                    Timed { key, stream, serial, place, metrics, began_ns, cost_ns, sample, role };
                self.timed.push(timed);
            }
            Err(loss) => {
                loss.into_iter().for_each(|loss| self.shard.count(loss));
                streams.let_go(stream);
            }
        }
        self.count_in_root(began_ns);
    }

    /// Decides on a root. If it is to be timed, this also gives the time.
    fn pick(&mut self, series: SeriesId, callsite: Option<u32>) -> Option<(Pick, u64)> {
        let (sampling, clock) = (&self.gpu.sampling, &self.recorder.clock);
        if self.budget.is_none() {
            self.budget = sampling.take_budget().map(Box::new);
        }
        let Some(budget) = &mut self.budget else {
            return Some((sampling.pick(series)?, clock.now()));
        };
        let now = clock.now();
        let Decision { pick, has_planned } = budget.decide(series, callsite, now);
        // For a root that is timed, the planning counts as a part of its first mark.
        if has_planned && pick.is_none() {
            let cost_ns = clock.now().saturating_sub(now).min(DEAREST_MARK_NS);
            budget.charge_planning(series, cost_ns);
            self.shard.gpu.cost_ns.add(cost_ns);
        }
        self.count_time(now);
        Some((pick?, now))
    }

    /// What a new entry stands for. A root has a weight of its `own`.
    fn sample(&self, own: Option<Weight>) -> Option<Sample> {
        let outer = self.timed.last().and_then(|outer| Some(outer.sample?.weight));
        let weight = match own {
            Some(own) => outer.map_or(own, |outer| own.within(outer)),
            None => self.picked_root.as_ref().map(|root| root.weight).or(outer)?,
        };
        Some(Sample { weight, as_root: own, wrapper: None })
    }

    /// Counts a mark that was begun at that time and is now done, and returns how long it took.
    fn count_mark(&mut self, began_ns: u64) -> u64 {
        let now = self.recorder.clock.now();
        let took_ns = now.saturating_sub(began_ns);
        let cost_ns = took_ns.min(DEAREST_MARK_NS);
        self.shard.gpu.cost_ns.add(cost_ns);
        self.picked_root.iter_mut().for_each(|root| root.cost_ns += cost_ns);
        self.counted_until_ns.get_or_insert(began_ns);
        self.count_time(now);
        took_ns
    }

    fn count_time(&mut self, now: u64) {
        let since = self.counted_until_ns.replace(now).unwrap_or(now);
        self.shard.gpu.thread_ns.add(now.saturating_sub(since).min(LONGEST_PAUSE_NS));
    }

    /// Counts an entry that has begun in a picked root, which may show that root to be a wrapper.
    fn count_in_root(&mut self, now: u64) {
        let (Some(budget), Some(root)) = (&mut self.budget, &mut self.picked_root) else { return };
        root.entries += 1;
        if root.entries > LARGEST_ROOT {
            budget.charge_wrapper(root.series, root.cost_ns, now.saturating_sub(root.began_ns));
            self.picked_root = None;
            let whole = self.timed.iter_mut().filter(|timed| timed.role == RootKind::Whole);
            whole.for_each(|timed| timed.role = RootKind::Opened);
        }
    }

    /// Whether the start of this entry has been marked.
    pub(crate) fn is_timing(&self, key: u64) -> bool {
        self.timed.iter().rev().any(|timed| timed.key == key)
    }

    /// Follows labels that were recorded in the middle of an entry.
    pub(crate) fn move_to(&mut self, key: u64, series: SeriesId) {
        if let Some(timed) = self.timed.iter_mut().rfind(|timed| timed.key == key) {
            timed.place = Some(Place { series, ..timed.place.unwrap_or(Place::NOWHERE) });
        }
    }

    /// Marks the end of an entry or a guard, if its start was marked. `amounts` are its quantities.
    /// With no `now`, its end is unknown, and its start is cancelled.
    pub(crate) fn end(
        &mut self,
        key: u64,
        now: Option<u64>,
        place: Option<Place>,
        amounts: impl Iterator<Item = (u8, f64)>,
    ) {
        self.skipped_root.take_if(|root| *root == key);
        if let Some(at) = self.timed.iter().rposition(|timed| timed.key == key) {
            let Timed { began_ns, cost_ns: start_cost_ns, role, .. } = self.timed[at];
            self.mark_end(at, now, place, amounts);
            let end_cost_ns = now.map_or(0, |now| self.count_mark(now));
            if let RootKind::Wrapper(series) = role {
                let cost_ns = start_cost_ns.min(DEAREST_MARK_NS) + end_cost_ns.min(DEAREST_MARK_NS);
                self.charge(series, cost_ns, began_ns, now);
            }
        }
        if let Some(root) = self.picked_root.take_if(|root| root.key == key) {
            self.charge(root.series, root.cost_ns, root.began_ns, now);
        }
    }

    fn charge(&mut self, series: SeriesId, cost_ns: u64, began_ns: u64, now: Option<u64>) {
        if let Some(budget) = &mut self.budget {
            budget.charge(series, cost_ns, now.unwrap_or(u64::MAX).saturating_sub(began_ns));
        }
    }

    /// Takes the entry at `at` off the stack, and sends its end to its stream.
    #[inline]
    fn mark_end(
        &mut self,
        at: usize,
        now: Option<u64>,
        place: Option<Place>,
        amounts: impl Iterator<Item = (u8, f64)>,
    ) {
        let timed = self.timed.remove(at);
        let series = timed.series();
        let Timed { stream, serial, metrics, cost_ns, mut sample, .. } = timed;

        let (below, above) = self.timed.split_at(at);
        let is_on_stream = |other: &&Timed| Arc::ptr_eq(&other.stream, &stream);
        let outer = below.iter().rev().filter(is_on_stream);
        let as_span = |other: &Timed| other.place.and(series).map(|_| other.serial);
        let parent = outer.clone().find_map(as_span);
        if let Some(sample) = sample.as_mut().filter(|_| parent.is_some()) {
            let parent = outer.clone().find(|outer| Some(outer.serial) == parent);
            let wrapper = parent.filter(|parent| parent.role != RootKind::Whole);
            sample.wrapper = wrapper.and_then(|wrapper| {
                Some((wrapper.place?, sample.weight.beyond(wrapper.sample?.weight)))
            });
        }
        let mark = |host_ns: u64| {
            let ending = Ending {
                serial,
                host_ns,
                place,
                is_nested: outer.clone().any(|outer| outer.series() == series),
                parent,
                outlasted_by: above.iter().filter(is_on_stream).find_map(as_span),
                sample,
                costs: MarkCosts { start_ns: cost_ns, end_ns: 0 },
            };
            let amounts =
                amounts.map(|(quantity, amount)| Message::Amount { serial, quantity, amount });
            let is_outermost =
                |metric: &u32| !outer.clone().any(|outer| outer.metrics.contains(metric));
            let metrics = metrics.iter().copied().filter(is_outermost);
            let metrics = metrics.map(|metric| Message::Metric { serial, metric });
            self.gpu.streams.mark_end(&stream, amounts.chain(metrics), ending)
        };
        if let Err(loss) = now.ok_or(None).and_then(mark) {
            loss.into_iter().for_each(|loss| self.shard.count(loss));
            self.gpu.streams.send(&stream, Message::Cancel { serial, parent });
        }
        self.gpu.streams.let_go(stream);
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.attach(None);
        self.budget.take().into_iter().for_each(|budget| self.gpu.sampling.return_budget(*budget));
    }
}
