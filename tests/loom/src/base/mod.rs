//! Stands in for `src/base/mod.rs`.

#[path = "../../../../src/base/interner.rs"]
pub(crate) mod interner;
#[path = "../../../../src/base/once_map.rs"]
pub(crate) mod once_map;
#[path = "../../../../src/base/paged.rs"]
pub(crate) mod paged;
pub(crate) mod sync;
#[path = "../../../../src/base/text.rs"]
pub(crate) mod text;
