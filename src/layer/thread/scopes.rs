//! Adds up one thread's time in each metric.
//!
//! A *scope* is an entry of a span, or a metric guard, that names metrics or is a wait. Scopes
//! nest. A metric's host time runs while any scope names it. Its self time runs only while the
//! innermost scope that names any metric names this one, and its active time is the part of its
//! self time that is outside every wait.

use crate::layer::metric_options::MetricOptions;
use crate::record::Shard;

/// The times so far of a metric that the thread is inside. They are added to the totals when the
/// metric's outermost scope ends.
#[derive(Clone, Copy, Default)]
struct OpenMetric {
    /// How many open scopes name the metric.
    depth: u32,
    /// When the outermost of those scopes began.
    since: u64,
    self_ns: u64,
    active_ns: u64,
}

struct Scope {
    /// The key of its frame or guard.
    key: u64,
    began: u64,
    metric_options: MetricOptions,
}

#[derive(Default)]
pub(super) struct Scopes {
    stack: Vec<Scope>,
    /// The state of each metric, by its number.
    by_metric: Vec<OpenMetric>,
    /// How many of the open scopes are waits.
    waits: u32,
    /// When the stack last changed.
    changed_at: u64,
}

impl Scopes {
    pub(super) fn get(&self, key: u64) -> Option<&MetricOptions> {
        self.stack.iter().rfind(|scope| scope.key == key).map(|scope| &scope.metric_options)
    }

    /// Whether the thread is inside a `gpu.wait`.
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.waits > 0
    }

    /// Adds the time since the last change to the metrics of the innermost scope that names any.
    fn charge(&mut self, now: u64) {
        let ns = now.saturating_sub(std::mem::replace(&mut self.changed_at, now));
        let innermost = self.stack.iter().rfind(|scope| !scope.metric_options.metrics.is_empty());
        for &metric in innermost.iter().flat_map(|scope| &scope.metric_options.metrics) {
            let open = &mut self.by_metric[metric as usize];
            open.self_ns = open.self_ns.saturating_add(ns);
            open.active_ns = open.active_ns.saturating_add(if self.waits == 0 { ns } else { 0 });
        }
    }

    pub(super) fn push(&mut self, key: u64, metric_options: MetricOptions, now: u64) {
        self.charge(now);
        self.begin(&metric_options, now);
        self.stack.push(Scope { key, began: now, metric_options });
    }

    /// Ends a scope, which need not be the innermost. If `now` is `None`, its end is unknown, and
    /// it adds nothing to the totals.
    pub(super) fn remove(&mut self, key: u64, now: Option<u64>, shard: &Shard) {
        if let Some(at) = self.stack.iter().rposition(|scope| scope.key == key) {
            if let Some(now) = now {
                self.charge(now);
            }
            let metric_options = self.stack.remove(at).metric_options;
            self.end(&metric_options, now, shard);
        }
    }

    /// Gives an open entry new options. If the entry was no scope until now, it is put on the stack
    /// under the scopes that are inside it. `is_inside` tells which those are, from a scope's key
    /// and start.
    pub(super) fn replace(
        &mut self,
        key: u64,
        metric_options: MetricOptions,
        now: u64,
        is_inside: impl Fn(u64, u64) -> bool,
        shard: &Shard,
    ) {
        self.charge(now);
        // Begin the new metrics before ending the old, so that a metric which is in both goes on
        // unbroken.
        self.begin(&metric_options, now);
        if let Some(scope) = self.stack.iter_mut().rfind(|scope| scope.key == key) {
            let old = std::mem::replace(&mut scope.metric_options, metric_options);
            self.end(&old, Some(now), shard);
            return;
        }
        let outside = self.stack.iter().rposition(|scope| !is_inside(scope.key, scope.began));
        self.stack
            .insert(outside.map_or(0, |at| at + 1), Scope { key, began: now, metric_options });
    }

    fn begin(&mut self, metric_options: &MetricOptions, now: u64) {
        self.waits += u32::from(metric_options.is_wait);
        for &metric in &metric_options.metrics {
            self.by_metric
                .resize(self.by_metric.len().max(metric as usize + 1), OpenMetric::default());
            let open = &mut self.by_metric[metric as usize];
            if open.depth == 0 {
                *open = OpenMetric { since: now, ..OpenMetric::default() };
            }
            open.depth += 1;
        }
    }

    fn end(&mut self, metric_options: &MetricOptions, now: Option<u64>, shard: &Shard) {
        self.waits -= u32::from(metric_options.is_wait);
        for &metric in &metric_options.metrics {
            let open = &mut self.by_metric[metric as usize];
            open.depth -= 1;
            if let (0, Some(now)) = (open.depth, now) {
                let (cells, host_ns) = (shard.metrics.at(metric), now.saturating_sub(open.since));
                cells.host_ns.add(host_ns);
                cells.self_ns.add(open.self_ns.min(host_ns));
                cells.active_ns.add(open.active_ns.min(host_ns));
                cells.entries.add(1);
            }
        }
    }

    /// Forgets the time before the clear at `at`. A scope that began after that moment keeps its
    /// own start.
    pub(super) fn clear(&mut self, at: u64) {
        self.changed_at = self.changed_at.max(at);
        for open in &mut self.by_metric {
            *open = OpenMetric {
                depth: open.depth,
                since: open.since.max(at),
                ..OpenMetric::default()
            };
        }
    }
}
