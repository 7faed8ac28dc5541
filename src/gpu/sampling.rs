//! Chooses the entries that are timed on the GPU.
//!
//! The GPU filter leaves out whole callsites. Of the rest, the outermost entry on a thread is a
//! *root*, and a root is either timed with all that is inside it, or left out with all of that.
//!
//! Under a budget, a root that proves too large for that is a *wrapper*, as a span around the whole
//! program is. It is still timed, and the entries directly inside it are roots in their turn.

use std::num::NonZeroU32;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tracing_core::Metadata;
use tracing_subscriber::filter::Targets;

use super::budget::{Budget, Pick};
use crate::base::paged::Paged;
use crate::base::sync::lock;
use crate::record::SeriesId;

pub(crate) struct Sampling {
    targets: Option<Targets>,
    every: NonZeroU32,
    budget: Option<f64>,
    /// The budgets of threads that have ended. New threads take them over, or a thread for each job
    /// would never be in debt.
    idle_budgets: Mutex<Vec<Budget>>,
    /// Whether the GPU filter leaves each callsite out.
    excluded: Paged<AtomicBool>,
    /// How many roots each series has had.
    roots: Paged<AtomicU64>,
}

impl Sampling {
    pub(super) fn new(targets: Option<Targets>, every: NonZeroU32, budget: Option<f64>) -> Self {
        let (idle_budgets, excluded, roots) = Default::default();
        Self { targets, every, budget, idle_budgets, excluded, roots }
    }

    pub(crate) fn add_callsite(&self, callsite: u32, metadata: &Metadata<'_>) {
        if let Some(targets) = &self.targets {
            let is_chosen = targets.would_enable(metadata.target(), metadata.level());
            self.excluded.at(callsite).store(!is_chosen, Relaxed);
        }
    }

    pub(super) fn is_excluded(&self, callsite: u32) -> bool {
        self.excluded.get(callsite).is_some_and(|excluded| excluded.load(Relaxed))
    }

    /// Whether it may leave roots out.
    pub(super) fn is_on(&self) -> bool {
        self.budget.is_some() || self.every.get() > 1
    }

    /// A budget for the calling thread, if there is to be one.
    pub(super) fn take_budget(&self) -> Option<Budget> {
        let share = self.budget?;
        let idle = lock(&self.idle_budgets).pop();
        Some(idle.unwrap_or_else(|| Budget::new(share, self.every.get().into())))
    }

    pub(super) fn return_budget(&self, budget: Budget) {
        lock(&self.idle_budgets).push(budget);
    }

    /// With no budget, this picks one root from each run of `every`. Each series has its own count,
    /// so that roots which take turns are all sampled. The pick moves, so that it cannot keep step
    /// with a pattern in the work. The first root is always picked. It is often a slow one, and so
    /// stands for no others.
    pub(super) fn pick(&self, series: SeriesId) -> Option<Pick> {
        let every = u64::from(self.every.get());
        if every == 1 {
            return Some(Pick { others: None, is_wrapper: false });
        }
        let passed = self.roots.at(series.0).fetch_add(1, Relaxed);
        let jitter = (passed / every).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let others = (passed > 0).then_some(every - 1);
        (passed % every == (jitter * every) >> 32).then_some(Pick { others, is_wrapper: false })
    }
}
