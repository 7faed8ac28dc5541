//! The highest level that the application's layers ask for, which is also the level for `log`.
//!
//! `tracing`'s own level is raised by ours, usually to TRACE. If `log` followed that, every
//! `log::debug!` in the process would evaluate its arguments.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tracing_core::{LevelFilter, Metadata};
use tracing_log::{AsLog, LogTracer, log};

#[derive(Default)]
pub(super) struct AppLevel {
    /// The number of a `log::LevelFilter`.
    level: AtomicUsize,
    /// Whether `log`'s logger is our bridge, which makes its level ours to set.
    is_bridged: AtomicBool,
}

impl AppLevel {
    /// If it is the same as before, any level that the program has given to `log` since then stays.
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

    /// The same, for what may be a `log` record. A `reload` of a filter sets `log`'s level to
    /// `tracing`'s, and the first record that gets through because of that sets it back.
    pub(super) fn admits_record(&self, metadata: &Metadata<'_>) -> bool {
        let is_admitted = self.admits(metadata);
        if !is_admitted {
            self.pass_to_log();
        }
        is_admitted
    }
}
