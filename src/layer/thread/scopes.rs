//! Adds up one thread's time in each metric.
//!
//! A *scope* is an entry of a span, or a metric guard, that names metrics or is a wait. Scopes
//! nest. A metric's host time runs while any scope names it. Its self time runs only while the
//! innermost scope that names any metric names this one, and its active time is the part of its
//! self time that is outside every wait.

use crate::layer::feeds::Feeds;
use crate::record::Shard;

/// The times so far of a metric that the thread is inside. They are added to the totals when the
/// metric's outermost scope ends.
#[derive(Clone, Copy, Default)]
struct Inside {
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
    feeds: Feeds,
}

#[derive(Default)]
pub(super) struct Scopes {
    stack: Vec<Scope>,
    /// The state of each metric, by its number.
    inside: Vec<Inside>,
    /// How many of the open scopes are waits.
    waits: u32,
    /// When the stack last changed.
    changed_at: u64,
}

impl Scopes {
    pub(super) fn get(&self, key: u64) -> Option<&Feeds> {
        self.stack.iter().rfind(|scope| scope.key == key).map(|scope| &scope.feeds)
    }

    /// Whether the thread is inside a `gpu.wait`.
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.waits > 0
    }

    /// Adds the time since the last change to the metrics of the innermost scope that names any.
    fn charge(&mut self, now: u64) {
        let ns = now.saturating_sub(std::mem::replace(&mut self.changed_at, now));
        let innermost = self.stack.iter().rfind(|scope| !scope.feeds.metrics.is_empty());
        for &metric in innermost.iter().flat_map(|scope| &scope.feeds.metrics) {
            let inside = &mut self.inside[metric as usize];
            inside.self_ns = inside.self_ns.saturating_add(ns);
            inside.active_ns =
                inside.active_ns.saturating_add(if self.waits == 0 { ns } else { 0 });
        }
    }

    pub(super) fn push(&mut self, key: u64, feeds: Feeds, now: u64) {
        self.charge(now);
        self.begin(&feeds, now);
        self.stack.push(Scope { key, began: now, feeds });
    }

    /// Ends a scope, which need not be the innermost. If `now` is `None`, its end is unknown, and
    /// it adds nothing to the totals.
    pub(super) fn remove(&mut self, key: u64, now: Option<u64>, shard: &Shard) {
        if let Some(at) = self.stack.iter().rposition(|scope| scope.key == key) {
            if let Some(now) = now {
                self.charge(now);
            }
            let feeds = self.stack.remove(at).feeds;
            self.end(&feeds, now, shard);
        }
    }

    /// Gives an open entry new options. If the entry was no scope until now, it is put on the stack
    /// under the scopes that are inside it. `is_inside` tells which those are, from a scope's key
    /// and start.
    pub(super) fn replace(
        &mut self,
        key: u64,
        feeds: Feeds,
        now: u64,
        is_inside: impl Fn(u64, u64) -> bool,
        shard: &Shard,
    ) {
        self.charge(now);
        // Begin the new metrics before ending the old, so that a metric which is in both goes on
        // unbroken.
        self.begin(&feeds, now);
        if let Some(scope) = self.stack.iter_mut().rfind(|scope| scope.key == key) {
            let old = std::mem::replace(&mut scope.feeds, feeds);
            self.end(&old, Some(now), shard);
            return;
        }
        let outside = self.stack.iter().rposition(|scope| !is_inside(scope.key, scope.began));
        self.stack.insert(outside.map_or(0, |at| at + 1), Scope { key, began: now, feeds });
    }

    fn begin(&mut self, feeds: &Feeds, now: u64) {
        self.waits += u32::from(feeds.is_wait);
        for &metric in &feeds.metrics {
            self.inside.resize(self.inside.len().max(metric as usize + 1), Inside::default());
            let inside = &mut self.inside[metric as usize];
            if inside.depth == 0 {
                *inside = Inside { since: now, ..Inside::default() };
            }
            inside.depth += 1;
        }
    }

    fn end(&mut self, feeds: &Feeds, now: Option<u64>, shard: &Shard) {
        self.waits -= u32::from(feeds.is_wait);
        for &metric in &feeds.metrics {
            let inside = &mut self.inside[metric as usize];
            inside.depth -= 1;
            if let (0, Some(now)) = (inside.depth, now) {
                let (cells, host_ns) = (shard.metrics.at(metric), now.saturating_sub(inside.since));
                cells.host_ns.add(host_ns);
                cells.self_ns.add(inside.self_ns.min(host_ns));
                cells.active_ns.add(inside.active_ns.min(host_ns));
                cells.entries.add(1);
            }
        }
    }

    /// Forgets the time before the clear at `at`. A scope that began after that moment keeps its
    /// own start.
    pub(super) fn clear(&mut self, at: u64) {
        self.changed_at = self.changed_at.max(at);
        for inside in &mut self.inside {
            *inside =
                Inside { depth: inside.depth, since: inside.since.max(at), ..Inside::default() };
        }
    }
}
