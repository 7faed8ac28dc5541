//! Chooses the entries that are timed on the GPU.
//!
//! The GPU filter leaves out whole callsites. Among the other entries, the outermost one on a
//! thread is called a *root*. Sampling decides on roots only: a root is either timed together with
//! all the entries inside it, or left out together with them.
//!
//! That fails for a span around the whole program, which would be the only root. So under a budget,
//! a root that proves to hold very many entries becomes a *wrapper*. A wrapper is still timed, but
//! the entries directly inside it are roots too, and sampling decides on each of them.

use std::num::NonZeroU32;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tracing_core::Metadata;
use tracing_subscriber::filter::Targets;

use super::budget::{Budget, Pick};
use crate::base::paged::Paged;
use crate::base::sync::lock;
use crate::record::{Place, SeriesId};

/// What sampling needs to know of a span's entry. A metric's guard can be timed too, but it has no
/// callsite and no place.
#[derive(Clone, Copy)]
pub(crate) struct TimedSpan {
    pub(crate) callsite: u32,
    pub(crate) place: Place,
}

/// The part of sampling that all threads share.
pub(crate) struct Sampling {
    /// The GPU filter.
    targets: Option<Targets>,
    /// One in this many roots is timed, or fewer if a budget needs that.
    every: NonZeroU32,
    /// The share of each thread's time that timing may cost.
    budget: Option<f64>,
    /// The budgets of threads that have ended. New threads take them over, debts included.
    /// Otherwise a program that starts a thread for each job would never be held to the budget.
    idle_budgets: Mutex<Vec<Budget>>,
    /// By callsite, whether the GPU filter leaves it out.
    excluded: Paged<AtomicBool>,
    /// By series, how many roots it has had. They are counted only if there is no budget.
    roots: Paged<AtomicU64>,
}

impl Sampling {
    pub(super) fn new(targets: Option<Targets>, every: NonZeroU32, budget: Option<f64>) -> Self {
        let (idle_budgets, excluded, roots) = Default::default();
        Self { targets, every, budget, idle_budgets, excluded, roots }
    }

    /// Applies the GPU filter to a new callsite, and remembers the answer.
    pub(crate) fn add_callsite(&self, callsite: u32, metadata: &Metadata<'_>) {
        if let Some(targets) = &self.targets {
            let is_chosen = targets.would_enable(metadata.target(), metadata.level());
            self.excluded.at(callsite).store(!is_chosen, Relaxed);
        }
    }

    pub(super) fn is_excluded(&self, callsite: u32) -> bool {
        self.excluded.get(callsite).is_some_and(|excluded| excluded.load(Relaxed))
    }

    /// Whether the settings allow any root to be left out.
    pub(super) fn is_on(&self) -> bool {
        self.budget.is_some() || self.every.get() > 1
    }

    /// A budget for the calling thread, or `None` if the program has set no budget.
    pub(super) fn take_budget(&self) -> Option<Budget> {
        let share = self.budget?;
        let idle = lock(&self.idle_budgets).pop();
        Some(idle.unwrap_or_else(|| Budget::new(share, self.every.get().into())))
    }

    /// Keeps the budget of a thread that is ending, for a later thread.
    pub(super) fn return_budget(&self, budget: Budget) {
        lock(&self.idle_budgets).push(budget);
    }

    /// Decides on a root when there is no budget, and gives `None` if the root is left out.
    ///
    /// One root is picked from each group of `every` consecutive roots. Each series has its own
    /// count, so that series which take turns are all sampled. The position of the pick varies from
    /// group to group, so that it cannot keep step with a pattern in the work.
    ///
    /// The first root of a series is always picked. It is often a slow warm-up, so the estimates do
    /// not let it stand for other roots.
    pub(super) fn pick(&self, series: SeriesId) -> Option<Pick> {
        let every = u64::from(self.every.get());
        if every == 1 {
            return Some(Pick { others: None, is_wrapper: false });
        }
        let earlier_roots = self.roots.at(series.0).fetch_add(1, Relaxed);
        let (group, position) = (earlier_roots / every, earlier_roots % every);
        // The hash has 32 bits, and is zero for the first group.
        let hash = group.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let picked_position = (hash * every) >> 32;
        if position != picked_position {
            return None;
        }
        let others = (earlier_roots > 0).then_some(every - 1);
        Some(Pick { others, is_wrapper: false })
    }
}
