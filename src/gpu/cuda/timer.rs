//! What the hooks call to time entries on a stream. Each thread has a [`Timer`], which knows the
//! thread's attached stream and keeps a stack of its timed entries.
//!
//! To time an entry, the timer puts a *mark*, which is a CUDA event, on the stream at the enter and
//! at the exit. The guard of a metric is timed in the same way, and counts as an entry here. The
//! caller identifies each entry by a `key`, which is unique on its thread.
//!
//! The timer also applies sampling. That decides on each *root*, which is an outermost entry, and
//! the decision holds for all the entries inside that root. The exception is a *wrapper*, which is
//! a root with so many entries inside it that they are treated as roots themselves.

use std::sync::Arc;

use super::streams::Streams;
use super::timed_stream::TimedStream;
use crate::gpu::budget::{Budget, Decision, Pick};
use crate::gpu::nesting::{Ending, MarkCosts, Message, Serial};
use crate::gpu::sampling::{Sampling, TimedSpan};
use crate::gpu::settings::Settings;
use crate::gpu::stream_choice::{StreamChoice, StreamNames};
use crate::record::instruments::MetricList;
use crate::record::{Place, Recorder, Sample, SeriesId, Shard, StreamLabels, Weight};
use crate::snapshot::Loss;

/// Under a budget, a root becomes a wrapper once it holds more timed entries than this.
const MAX_ENTRIES_IN_ROOT: u64 = 2048;
/// A mark counts as costing at most this much. If it took longer, the thread has lost its core, or
/// has waited for the GPU as its next launch would have done anyway.
const MAX_MARK_COST_NS: u64 = 1_000_000;
/// The report gives the cost of timing as a share of the thread's time. A pause between two marks
/// adds at most this much to that time, so that long idle periods cannot hide a high cost.
const LONGEST_PAUSE_NS: u64 = 1_000_000_000;

/// One profiler's state for timing on streams, which the timers of all its threads share.
pub(crate) struct StreamTiming {
    pub(crate) stream_names: StreamNames,
    pub(crate) sampling: Sampling,
    pub(crate) streams: Streams,
}

impl StreamTiming {
    pub(crate) fn new(settings: Settings, recorder: &Arc<Recorder>) -> Self {
        recorder.gpu.set_budget(settings.budget);
        Self {
            stream_names: StreamNames::default(),
            sampling: Sampling::new(settings.targets, settings.sample_every, settings.budget),
            streams: Streams::new(settings.max_pending, recorder.clone()),
        }
    }
}

/// An entry that has its start mark on a stream, and has not exited.
struct TimedEntry {
    key: u64,
    stream: Arc<TimedStream>,
    serial: Serial,
    /// It is `None` for the guard of a metric, which has no effect on any span's self time.
    place: Option<Place>,
    metrics: MetricList,
    began_ns: u64,
    /// How long it took to make the start mark.
    start_mark_ns: u64,
    /// The entry's weight in the estimates. It is `None` while sampling is off.
    sample: Option<Sample>,
    kind: EntryKind,
}

impl TimedEntry {
    fn series(&self) -> Option<SeriesId> {
        self.place.map(|place| place.series)
    }
}

/// Whether a timed entry is a wrapper, in which case the entries directly inside it are roots.
#[derive(Clone, Copy, PartialEq)]
enum EntryKind {
    /// It is no wrapper, so all the entries inside it are timed with it.
    Ordinary,
    /// It has been a wrapper from its start. This series is charged for its two marks.
    Wrapper(SeriesId),
    /// It began as an ordinary entry, and was in progress when its root proved to be a wrapper. It
    /// is either that root or inside it.
    BecameWrapper,
}

/// A root that sampling has picked, and that is being timed with all the entries inside it.
struct PickedRoot {
    key: u64,
    series: SeriesId,
    weight: Weight,
    began_ns: u64,
    /// How many entries have begun in it so far, itself included.
    entries: u64,
    /// What the marks of those entries have cost.
    cost_ns: u64,
}

/// The timing of one thread.
///
/// An entry that is not timed needs only the first three fields. `repr(C)` keeps those together at
/// the start, so that such an entry touches little memory.
#[repr(C)]
pub(crate) struct Timer<'a> {
    /// The stream on which an entry is timed if it names no stream.
    attached: Option<Arc<TimedStream>>,
    /// The key of the root that the thread is in, if sampling has left that root out.
    skipped_root: Option<u64>,
    /// Whether the totals are split by stream or by device.
    has_stream_labels: bool,
    /// The root that the thread is in, if sampling has picked that root.
    picked_root: Option<PickedRoot>,
    /// The timed entries that the thread is in, the outermost first.
    stack: Vec<TimedEntry>,
    /// It is `None` until the thread's first root, and stays so if no budget is set.
    budget: Option<Box<Budget>>,
    /// The thread's time up to this moment has been added to its shard's `thread_ns`.
    counted_until_ns: Option<u64>,
    gpu: &'a StreamTiming,
    recorder: &'a Recorder,
    shard: &'a Shard,
}

impl<'a> Timer<'a> {
    pub(crate) fn new(gpu: &'a StreamTiming, recorder: &'a Recorder, shard: &'a Shard) -> Self {
        let is_stream_label = |label: &String| label == "gpu.stream" || label == "gpu.device";
        Self {
            attached: None,
            skipped_root: None,
            has_stream_labels: recorder.schema.labels.iter().any(is_stream_label),
            picked_root: None,
            stack: Vec::new(),
            budget: None,
            counted_until_ns: None,
            gpu,
            recorder,
            shard,
        }
    }

    /// Replaces the thread's attached stream. With `None`, the thread has none.
    pub(crate) fn attach(&mut self, stream: Option<Arc<TimedStream>>) {
        if let Some(earlier) = std::mem::replace(&mut self.attached, stream) {
            self.gpu.streams.release(earlier);
        }
    }

    /// Whether an entry with this choice of stream needs a call to `start`.
    #[inline(always)]
    pub(crate) fn may_time(&self, stream_choice: StreamChoice) -> bool {
        if stream_choice == StreamChoice::default() {
            return self.attached.is_some() && self.skipped_root.is_none();
        }
        !stream_choice.is_untimed() && self.skipped_root.is_none()
    }

    /// Whether the totals are split by stream or by device, so that a stream labels its entries.
    pub(crate) fn has_stream_labels(&self) -> bool {
        self.has_stream_labels
    }

    /// The labels that an entry with this choice of stream gets from its stream.
    #[inline(always)]
    pub(crate) fn stream_labels(&self, stream_choice: StreamChoice) -> Option<StreamLabels> {
        if !self.has_stream_labels {
            return None;
        }
        match stream_choice.name_number() {
            Some(name) => self.gpu.streams.labels_of_name(name),
            None => self.attached.as_ref()?.labels(),
        }
    }

    /// Puts an entry's start mark on its stream, unless the filter or sampling leaves the entry
    /// out. `span` is `None` for the guard of a metric.
    pub(crate) fn start(
        &mut self,
        key: u64,
        stream_choice: StreamChoice,
        span: Option<TimedSpan>,
        metrics: &MetricList,
        clears: u64,
    ) {
        let StreamTiming { sampling, streams, .. } = self.gpu;
        if !streams.is_timing() || span.is_some_and(|span| sampling.is_excluded(span.callsite)) {
            return;
        }
        let mut named_stream = None;
        if let Some(name) = stream_choice.name_number() {
            named_stream = streams.stream_of_name(name);
            if named_stream.is_none() {
                self.shard.count(Loss::GpuUnknownStream);
                return;
            }
        }

        let place = span.map(|span| span.place);
        let series = place.unwrap_or(Place::NOWHERE).series;
        let is_root = self.picked_root.is_none()
            && self.stack.last().is_none_or(|outer| outer.kind != EntryKind::Ordinary);
        let (pick, began_ns) = if is_root {
            let Some((pick, now)) = self.pick_root(series, span.map(|span| span.callsite)) else {
                self.skipped_root = Some(key);
                self.shard.gpu.left_out.at(series.0).add(1);
                if let Some(stream) = named_stream {
                    streams.release(stream);
                }
                return;
            };
            (Some(pick), now)
        } else {
            (None, self.recorder.clock.now())
        };
        let Some(stream) = named_stream.or_else(|| self.attached.clone()) else { return };

        let root_weight = pick.map(|pick| pick.weight(series));
        let sample = if sampling.is_on() { self.sample(root_weight) } else { None };
        let is_wrapper = pick.is_some_and(|pick| pick.is_wrapper);
        if !is_wrapper && let Some(root_weight) = root_weight {
            let weight = sample.map_or(root_weight, |sample| sample.weight);
            let root = PickedRoot { key, series, weight, began_ns, entries: 0, cost_ns: 0 };
            self.picked_root = Some(root);
        }

        let marked = streams.mark_start(&stream, began_ns, clears);
        let start_mark_ns = self.count_mark_cost(began_ns);
        match marked {
            Ok(serial) => self.stack.push(TimedEntry {
                key,
                stream,
                serial,
                place,
                metrics: metrics.clone(),
                began_ns,
                start_mark_ns,
                sample,
                kind: if is_wrapper { EntryKind::Wrapper(series) } else { EntryKind::Ordinary },
            }),
            Err(loss) => {
                if let Some(loss) = loss {
                    self.shard.count(loss);
                }
                streams.release(stream);
            }
        }
        self.count_entry_in_root(began_ns);
    }

    /// Decides whether to time a root, and gives `None` if it is left out. With the pick it gives
    /// the current time, so that the caller need not read the clock again.
    fn pick_root(&mut self, series: SeriesId, callsite: Option<u32>) -> Option<(Pick, u64)> {
        let (sampling, clock) = (&self.gpu.sampling, &self.recorder.clock);
        if self.budget.is_none() {
            self.budget = sampling.take_budget().map(Box::new);
        }
        let Some(budget) = &mut self.budget else {
            return Some((sampling.pick(series)?, clock.now()));
        };
        let now = clock.now();
        let Decision { pick, has_planned } = budget.decide(series, callsite, now);
        // If the root is timed, the planning is counted with its start mark, which begins at `now`.
        if has_planned && pick.is_none() {
            let cost_ns = clock.now().saturating_sub(now).min(MAX_MARK_COST_NS);
            budget.charge_planning(series, cost_ns);
            self.shard.gpu.cost_ns.add(cost_ns);
        }
        self.count_thread_time(now);
        Some((pick?, now))
    }

    /// The weight in the estimates of an entry that is beginning. A root has a `root_weight`, which
    /// is combined with that of any wrapper around it. Any other entry has the weight of its root.
    fn sample(&self, root_weight: Option<Weight>) -> Option<Sample> {
        let outer = self.stack.last().and_then(|outer| Some(outer.sample?.weight));
        let weight = match root_weight {
            Some(own) => outer.map_or(own, |wrapper| own.within(wrapper)),
            None => self.picked_root.as_ref().map(|root| root.weight).or(outer)?,
        };
        Some(Sample { weight, as_root: root_weight, wrapper: None })
    }

    /// Counts the cost of a mark that was begun at `began_ns` and has just been made. It returns
    /// how long the mark really took, which may be more than was counted.
    fn count_mark_cost(&mut self, began_ns: u64) -> u64 {
        let now = self.recorder.clock.now();
        let took_ns = now.saturating_sub(began_ns);
        let cost_ns = took_ns.min(MAX_MARK_COST_NS);
        self.shard.gpu.cost_ns.add(cost_ns);
        if let Some(root) = &mut self.picked_root {
            root.cost_ns += cost_ns;
        }
        self.counted_until_ns.get_or_insert(began_ns);
        self.count_thread_time(now);
        took_ns
    }

    /// Adds the time since the last call to the thread's time, with which the cost is compared.
    fn count_thread_time(&mut self, now: u64) {
        let since = self.counted_until_ns.replace(now).unwrap_or(now);
        self.shard.gpu.thread_ns.add(now.saturating_sub(since).min(LONGEST_PAUSE_NS));
    }

    /// Counts an entry that has begun in the picked root. If that root now holds too many entries
    /// for the budget, it becomes a wrapper, and so does each entry that is in progress inside it.
    fn count_entry_in_root(&mut self, now: u64) {
        let (Some(budget), Some(root)) = (&mut self.budget, &mut self.picked_root) else { return };
        root.entries += 1;
        if root.entries > MAX_ENTRIES_IN_ROOT {
            budget.charge_wrapper(root.series, root.cost_ns, now.saturating_sub(root.began_ns));
            self.picked_root = None;
            for entry in &mut self.stack {
                if entry.kind == EntryKind::Ordinary {
                    entry.kind = EntryKind::BecameWrapper;
                }
            }
        }
    }

    /// Whether this entry has a start mark.
    pub(crate) fn is_timing(&self, key: u64) -> bool {
        self.stack.iter().rev().any(|entry| entry.key == key)
    }

    /// Moves an entry to another series, because a label was recorded while it was in progress.
    pub(crate) fn move_to(&mut self, key: u64, series: SeriesId) {
        if let Some(entry) = self.stack.iter_mut().rfind(|entry| entry.key == key) {
            entry.place = Some(Place { series, ..entry.place.unwrap_or(Place::NOWHERE) });
        }
    }

    /// Puts an entry's end mark on its stream, if the entry has a start mark.
    ///
    /// `now` is the time of the exit. If it is `None`, the entry's end is unknown, and the entry
    /// gets no GPU time. `amounts` says how much of each quantity the entry handled.
    pub(crate) fn end(
        &mut self,
        key: u64,
        now: Option<u64>,
        place: Option<Place>,
        amounts: impl Iterator<Item = (u8, f64)>,
    ) {
        if self.skipped_root == Some(key) {
            self.skipped_root = None;
        }
        if let Some(at) = self.stack.iter().rposition(|entry| entry.key == key) {
            let TimedEntry { began_ns, start_mark_ns, kind, .. } = self.stack[at];
            self.mark_end(at, now, place, amounts);
            let end_mark_ns = match now {
                Some(now) => self.count_mark_cost(now),
                None => 0,
            };
            if let EntryKind::Wrapper(series) = kind {
                let cost_ns =
                    start_mark_ns.min(MAX_MARK_COST_NS) + end_mark_ns.min(MAX_MARK_COST_NS);
                self.charge(series, cost_ns, began_ns, now);
            }
        }
        if let Some(root) = self.picked_root.take_if(|root| root.key == key) {
            self.charge(root.series, root.cost_ns, root.began_ns, now);
        }
    }

    /// Charges the budget, if there is one, for a root or a wrapper that has ended.
    fn charge(&mut self, series: SeriesId, cost_ns: u64, began_ns: u64, now: Option<u64>) {
        if let Some(budget) = &mut self.budget {
            budget.charge(series, cost_ns, now.unwrap_or(u64::MAX).saturating_sub(began_ns));
        }
    }

    /// Takes the entry at index `at` off the stack, and puts its end mark on its stream. If that
    /// fails, or if there is no `now`, it tells the collector to cancel the entry.
    #[inline]
    fn mark_end(
        &mut self,
        at: usize,
        now: Option<u64>,
        place: Option<Place>,
        amounts: impl Iterator<Item = (u8, f64)>,
    ) {
        let entry = self.stack.remove(at);
        let series = entry.series();
        let TimedEntry { stream, serial, metrics, start_mark_ns, mut sample, .. } = entry;

        // Only entries on the same stream are related. `inner` is empty unless this exit is out of
        // order. Both begin with the nearest entry.
        let (below, above) = self.stack.split_at(at);
        let is_on_stream = |other: &&TimedEntry| Arc::ptr_eq(&other.stream, &stream);
        let outer = below.iter().rev().filter(is_on_stream);
        let mut inner = above.iter().filter(is_on_stream);
        // The guard of a metric is neither a parent nor a child.
        let are_both_spans = |other: &&TimedEntry| series.is_some() && other.place.is_some();
        let parent = outer.clone().find(are_both_spans);
        if let (Some(sample), Some(parent)) = (&mut sample, parent)
            && parent.kind != EntryKind::Ordinary
            && let (Some(place), Some(parent_sample)) = (parent.place, parent.sample)
        {
            sample.wrapper = Some((place, sample.weight.beyond(parent_sample.weight)));
        }
        let parent = parent.map(|parent| parent.serial);

        let streams = &self.gpu.streams;
        let marked = if let Some(host_ns) = now {
            let ending = Ending {
                serial,
                host_ns,
                place,
                is_nested: outer.clone().any(|outer| outer.series() == series),
                parent,
                outlasted_by: inner.find(are_both_spans).map(|inner| inner.serial),
                sample,
                costs: MarkCosts { start_ns: start_mark_ns, end_ns: 0 },
            };
            let amounts =
                amounts.map(|(quantity, amount)| Message::Amount { serial, quantity, amount });
            // If an outer entry feeds the same metric, its time includes this entry's already.
            let is_outermost =
                |metric: &u32| !outer.clone().any(|outer| outer.metrics.contains(metric));
            let metrics = metrics.iter().copied().filter(is_outermost);
            let metrics = metrics.map(|metric| Message::Metric { serial, metric });
            streams.mark_end(&stream, amounts.chain(metrics), ending)
        } else {
            Err(None)
        };
        if let Err(loss) = marked {
            if let Some(loss) = loss {
                self.shard.count(loss);
            }
            streams.send(&stream, Message::Cancel { serial, parent });
        }
        streams.release(stream);
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.attach(None);
        if let Some(budget) = self.budget.take() {
            self.gpu.sampling.return_budget(*budget);
        }
    }
}
