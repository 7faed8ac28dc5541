//! The real files of `src/record`, over `loom`'s atomics. Only `base::sync` is replaced.

#![cfg(test)]
#![allow(dead_code, reason = "the rest of the product is not here to use it")]

mod base;
mod record;
mod snapshot;
