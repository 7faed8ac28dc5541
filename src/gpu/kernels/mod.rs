//! Credits each kernel, copy and set to the span that launched it.
//!
//! `gpu/cupti/` reports two things to an [`Attribution`], and nothing here calls CUPTI itself:
//!
//! 1. Each call to the driver, on the thread that makes it (`calls`). If the call launches work,
//!    `launches` notes the thread's innermost span under the launch's id.
//! 2. A *record* of each piece of work that has run, with its times and the id of its launch.
//!    Records come much later, and in any order. `deliveries` looks up the span of each by that id.
//!
//! `awaited` knows which launches have had no record yet, and `clocks` moves a record's times to
//! our clock. `graphs` finds the spans for the nodes of a graph, which are captured once and then
//! run many times.

mod attribution;
mod awaited;
mod calls;
mod clocks;
mod deliveries;
mod delivery_state;
mod generations;
mod graphs;
mod launches;

pub(crate) use self::attribution::{Attribution, SpanStack};
pub(crate) use self::calls::WatchedFunction;
pub(crate) use self::clocks::ClockComparison;
pub(crate) use self::deliveries::{Delivery, Record};
