//! The storage behind the instruments, which a program uses through handles and not through spans:
//! metrics, statistics, timers, ledgers of resources, and memory.

mod account;
pub(super) mod cells;
mod memory;
mod metrics;
mod resources;
mod stats;
mod timers;

pub(crate) use self::account::{Account, Accounts};
pub(crate) use self::memory::HeldAllocation;
pub use self::metrics::MetricLevel;
pub(crate) use self::metrics::{MAX_METRICS_PER_SCOPE, MetricList, Metrics, OVERFLOW_METRIC};
pub(crate) use self::resources::Change;
pub(crate) use self::timers::{TimerKey, timer_key};
use super::Recorder;
use crate::base::text::MAX_BYTES;
use crate::snapshot::{Loss, Snapshot};

/// The state of all of one profiler's instruments, which their handles share.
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

    /// Brings the instruments up to date after an `enable`, a `disable` or a `clear`.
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

/// Counts a loss if an instrument's name is so long that it is cut, and another if the name got no
/// row of its own because of the limit on names.
fn check_name(recorder: &Recorder, name: &str, has_own_row: bool) {
    if name.len() > MAX_BYTES {
        recorder.count(Loss::TextCut);
    }
    if !has_own_row {
        recorder.count(Loss::NamesOverflowed);
    }
}
