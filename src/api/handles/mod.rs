//! The handles of the instruments. An instrument is something that an application records to by
//! explicit calls, beside its spans: a metric, a timer, a statistic, a ledger, memory or a GPU
//! queue.
//!
//! Each handle holds an `Option`, which is `None` if the handle came from `Profiler::disabled()`.
//! Its methods then do nothing.

mod gpu_queue;
mod ledger;
mod memory;
mod metric;
mod scope;
mod stat;
mod timers;

pub use self::gpu_queue::{GpuQueue, GpuWork};
pub use self::ledger::{Lease, Ledger};
pub use self::memory::{Allocation, Memory, Tracked};
pub use self::metric::Metric;
pub use self::scope::{Scope, ScopeBuilder};
pub use self::stat::Stat;
pub use self::timers::{TimerGuard, Timers};
