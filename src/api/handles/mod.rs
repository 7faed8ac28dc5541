//! The handles of the instruments, which an application keeps by hand beside its spans.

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
