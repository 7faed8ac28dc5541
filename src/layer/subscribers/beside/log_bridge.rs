//! Turns the records of the `log` crate into events, and keeps `log`'s level at the highest level
//! that the application's layers ask for.
//!
//! The profiler raises `tracing`'s own level, usually to TRACE. If `log` followed that level, every
//! `log::debug!` in the process would evaluate its arguments.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tracing_core::{LevelFilter, Metadata};
use tracing_log::{AsLog, LogTracer, log};

/// The highest level that the application's layers ask for.
#[derive(Default)]
pub(super) struct AppLevel {
    /// The number of a `log::LevelFilter`.
    level: AtomicUsize,
    /// Whether `log`'s logger is our bridge. Only then do we set `log`'s level.
    is_bridged: AtomicBool,
}

impl AppLevel {
    /// Stores the application's level, and passes it to `log` if it has changed. If it has not,
    /// `log` keeps any level that the program has given it meanwhile.
    pub(super) fn set(&self, level: LevelFilter) {
        let level = level.as_log() as usize;
        if self.level.swap(level, Relaxed) != level {
            self.pass_to_log();
        }
    }

    /// Turns `log` records into events. A program that has set a logger of its own keeps it.
    pub(super) fn bridge_log(&self) {
        let is_first = log::set_boxed_logger(Box::new(LogTracer::new())).is_ok();
        self.is_bridged.store(is_first, Relaxed);
        self.pass_to_log();
    }

    fn pass_to_log(&self) {
        let level = log::LevelFilter::iter().nth(self.level.load(Relaxed));
        if let Some(level) = level.filter(|_| self.is_bridged.load(Relaxed)) {
            log::set_max_level(level);
        }
    }

    pub(super) fn admits(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level().as_log() as usize <= self.level.load(Relaxed)
    }

    /// The same as `admits`, for metadata that may be a `log` record's. Reloading a filter sets
    /// `log`'s level to `tracing`'s, which is too high. The first record that gets here because of
    /// that sets `log`'s level back.
    pub(super) fn admits_record(&self, metadata: &Metadata<'_>) -> bool {
        let is_admitted = self.admits(metadata);
        if !is_admitted {
            self.pass_to_log();
        }
        is_admitted
    }
}
