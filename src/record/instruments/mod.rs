//! The storage of the instruments: metrics, statistics, timers, ledgers and memory.

mod account;
pub(super) mod cells;
mod memory;
mod metrics;
mod resources;
mod stats;
mod timers;

pub(crate) use self::account::{Account, Accounts};
pub(crate) use self::memory::Held;
pub use self::metrics::MetricLevel;
pub(crate) use self::metrics::{MAX_METRICS_A_SCOPE, MetricList, Metrics, OVERFLOW_METRIC};
pub(crate) use self::resources::Change;
pub(crate) use self::timers::{TimerKey, timer_key};
use super::Recorder;
use crate::base::text::MAX_BYTES;
use crate::snapshot::{Loss, Snapshot};

/// What the handles of one profiler share.
pub(crate) struct Instruments {
    pub(crate) metrics: Metrics,
    pub(crate) stats: stats::Stats,
    pub(crate) timers: timers::TimerTable,
    pub(crate) resources: resources::Resources,
    pub(crate) memory: memory::MemoryTable,
}

impl Instruments {
    pub(crate) fn new(max_names: usize, metric_level: MetricLevel) -> Self {
        Self {
            metrics: Metrics::new(max_names, metric_level),
            stats: stats::Stats::new(max_names),
            timers: timers::TimerTable::new(max_names),
            resources: resources::Resources::new(max_names),
            memory: memory::MemoryTable::default(),
        }
    }

    /// Follows an `enable`, a `disable` or a `clear` that has just been made.
    pub(super) fn follow_control(&self, recorder: &Recorder) {
        self.resources.follow_control(recorder);
        self.memory.follow_control(recorder);
    }

    pub(super) fn add_to(&self, snapshot: &mut Snapshot, recorder: &Recorder) {
        snapshot.metrics = self.metrics.totals(recorder);
        (snapshot.stats, snapshot.throughputs) = self.stats.totals(recorder);
        snapshot.timers = self.timers.totals(recorder);
        snapshot.resources = self.resources.totals(recorder);
        snapshot.memory = self.memory.totals(recorder);
    }
}

/// Counts a name that is too long, or that got no number.
fn check_name(recorder: &Recorder, name: &str, has_number: bool) {
    if name.len() > MAX_BYTES {
        recorder.count(Loss::TextCut);
    }
    if !has_number {
        recorder.count(Loss::NamesOverflowed);
    }
}
