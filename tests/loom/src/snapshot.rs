//! The values that cells are read into.

#[path = "../../../src/snapshot/arithmetic.rs"]
mod arithmetic;
#[path = "../../../src/snapshot/distribution.rs"]
mod distribution;
#[path = "../../../src/snapshot/health.rs"]
mod health;
#[path = "../../../src/snapshot/instruments.rs"]
mod instruments;
#[path = "../../../src/snapshot/number.rs"]
mod number;
#[path = "../../../src/snapshot/row.rs"]
mod row;
#[path = "../../../src/snapshot/unit.rs"]
mod unit;

pub(crate) use arithmetic::*;
pub(crate) use distribution::*;
pub(crate) use health::*;
pub(crate) use instruments::*;
pub(crate) use unit::*;
