//! Tells NVTX, the GPU timer and the metrics when an entry or a metric guard begins and ends.
//! A *metric guard* is the public [`Scope`](crate::Scope), which times metrics without a span.
//!
//! Each of the three keeps a stack of its own, which has both entries and guards on it. An entry or
//! a guard is identified on all three stacks by its *key*, a number that the thread gives out.

use super::{Frame, Inheritance, Thread};
use crate::gpu::TimedSpan;
use crate::layer::metric_options::MetricOptions;
use crate::layer::slots::SpanSlot;
use crate::snapshot::Loss;

/// Guards that are forgotten must not use up memory.
const MAX_GUARDS: usize = 4096;

impl<'a> Thread<'a> {
    /// The thread's GPU timer, to which a stream can be attached.
    #[cfg(feature = "cuda-raw")]
    pub(crate) fn timer(&mut self) -> &mut crate::gpu::Timer<'a> {
        &mut self.timer
    }

    fn new_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    fn metric_options_of(&self, slot: &SpanSlot) -> MetricOptions {
        let metrics = &self.recorder.instruments.metrics;
        slot.extras().map(|extras| extras.metric_options.get(metrics)).unwrap_or_default()
    }

    /// Begins the top frame's NVTX range, GPU timing and metrics, as far as it has any, and starts
    /// its clock.
    #[inline(never)]
    pub(super) fn begin_nvtx_gpu_metrics(&mut self) {
        let level = self.frames.len() - 1;
        let Frame { slot, variant, from: Inheritance { stream_choice, .. }, cells, .. } =
            self.frames[level];
        let (key, metric_options) = (self.new_key(), self.metric_options_of(slot));
        self.frames[level].key = key;
        if let Some(tool) = &self.layer_state.nvtx {
            let state = slot.extras().map(|extras| &extras.nvtx);
            self.ranges.push(tool, self.recorder, key, variant, state);
        }
        if self.timer.may_time(stream_choice) {
            let callsite = self.recorder.variants.callsite(variant);
            let span = TimedSpan { callsite, place: cells.place };
            self.timer.start(
                key,
                stream_choice,
                Some(span),
                &metric_options.metrics,
                self.control.clears,
            );
        }
        let start = self.frames[level].start_clock(&self.recorder.clock);
        if !metric_options.is_empty() {
            self.scopes.push(key, metric_options, start);
        }
        self.update_history(|_| start);
    }

    /// Ends the NVTX range, GPU timing and metrics of the entry at `level`. If `now` is `None`, the
    /// entry's end is unknown, and it adds nothing to the GPU time or the metrics.
    #[inline(never)]
    pub(super) fn end_nvtx_gpu_metrics(&mut self, level: usize, now: Option<u64>) {
        let frame = &self.frames[level];
        let amounts = frame.slot.pending.since_last_exit();
        self.timer.end(frame.key, now, Some(frame.cells.place), amounts);
        self.scopes.remove(frame.key, now, self.shard);
        self.ranges.remove(frame.key);
    }

    /// Applies a `gpu.metrics` or a `gpu.wait` that was just recorded on a span to its innermost
    /// entry. It counts from now on.
    pub(super) fn apply_metric_options(&mut self, id: u64) {
        let Some(level) = self.frames.iter().rposition(|frame| frame.id == id && frame.is_counted)
        else {
            return;
        };
        let metric_options = self.metric_options_of(self.frames[level].slot);
        if self
            .scopes
            .get(self.frames[level].key)
            .map_or(metric_options.is_empty(), |old| *old == metric_options)
        {
            return;
        }
        if self.frames[level].key == 0 {
            self.frames[level].key = self.new_key();
        }
        let (key, now) = (self.frames[level].key, self.recorder.clock.now());
        let (below, start) = (&self.frames[..level], self.frames[level].start);
        let is_inside =
            |other: u64, began: u64| began >= start && below.iter().all(|frame| frame.key != other);
        self.scopes.replace(key, metric_options, now, is_inside, self.shard);
        self.update_history(|_| now);
    }

    pub(in crate::layer) fn has_guards(&self) -> bool {
        !self.guards.is_empty()
    }

    /// Begins a metric guard, and returns its key. `range` is the name and the colour of its NVTX
    /// range, if it has one.
    pub(crate) fn begin_guard(
        &mut self,
        metric_options: MetricOptions,
        range: Option<(&str, Option<u32>)>,
    ) -> u64 {
        if self.guards.len() >= MAX_GUARDS {
            self.abandon_last_guard();
        }
        let key = self.new_key();
        self.guards.push(key);
        if let (Some(tool), Some((name, color))) = (&self.layer_state.nvtx, range) {
            self.ranges.push_named(tool, key, name, color);
        }
        let stream_choice =
            self.frames.last().map(|top| top.from.stream_choice).unwrap_or_default();
        if !metric_options.metrics.is_empty() && self.timer.may_time(stream_choice) {
            self.timer.start(
                key,
                stream_choice,
                None,
                &metric_options.metrics,
                self.control.clears,
            );
        }
        self.scopes.push(key, metric_options, self.recorder.clock.now());
        self.update_history_now();
        key
    }

    pub(crate) fn end_guard(&mut self, key: u64) {
        if let Some(at) = self.guards.iter().rposition(|&guard| guard == key) {
            self.remove_guard(at, Some(self.recorder.clock.now()));
        }
    }

    /// Gives up the newest guard without counting its time, on the assumption that it will never
    /// end.
    pub(super) fn abandon_last_guard(&mut self) {
        self.remove_guard(self.guards.len() - 1, None);
        self.count(Loss::EntriesAbandoned);
    }

    fn remove_guard(&mut self, at: usize, now: Option<u64>) {
        let key = self.guards.remove(at);
        self.timer.end(key, now, None, std::iter::empty());
        self.scopes.remove(key, now, self.shard);
        self.ranges.remove(key);
        self.update_history_now();
    }
}
