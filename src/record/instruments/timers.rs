//! The labeled timers that are running, and the totals of those that have stopped.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::check_name;
use crate::base::sync::{Guard, lock};
use crate::base::text::{MAX_BYTES, cut};
use crate::record::{Control, Recorder};
use crate::snapshot::{Distribution, Error, ErrorKind, OVERFLOW_NAME, TimerTotals};

/// The most timers that may run at once, so that timers which are never stopped cannot use up
/// memory.
const MAX_RUNNING: usize = 100_000;

/// Identifies a running timer. It has the label cut to the longest length that is kept, and a hash
/// of the part that was cut off. Two long labels that begin alike can then run at the same time,
/// though they share a row of the totals.
pub(crate) type TimerKey = (Box<str>, u64);

pub(crate) fn timer_key(label: &str) -> TimerKey {
    let kept = cut(label, MAX_BYTES);
    (kept.into(), FixedState::default().hash_one(&label[kept.len()..]))
}

struct RunningTimer {
    /// Tells this interval from earlier and later intervals that have the same label.
    serial: u64,
    start: u64,
    /// False if it started while the profiler was disabled.
    is_counted: bool,
    /// Its NVTX range, which ends when it is dropped.
    _range: Option<Box<dyn Send>>,
}

#[derive(Default)]
struct TimerState {
    /// How many clears had happened when `totals` was last emptied.
    clears: u64,
    last_serial: u64,
    running: HashMap<TimerKey, RunningTimer>,
    totals: BTreeMap<Box<str>, Distribution>,
    /// The intervals of all the labels that are past the limit on names.
    overflow: Distribution,
}

pub(crate) struct TimerTable {
    max_names: usize,
    state: Mutex<TimerState>,
}

impl TimerTable {
    pub(super) fn new(max_names: usize) -> Self {
        Self { max_names, state: Mutex::default() }
    }

    /// Locks the timers, and first empties their totals if there has been a clear.
    fn lock(&self, recorder: &Recorder) -> (Guard<MutexGuard<'_, TimerState>>, Control) {
        let mut state = lock(&self.state);
        let control = recorder.control();
        if std::mem::replace(&mut state.clears, control.clears) != control.clears {
            // The labels stay in the map and still count towards the limit. An exporter then sees a
            // bounded number of labels over the whole run.
            for intervals in state.totals.values_mut() {
                *intervals = Distribution::default();
            }
            state.overflow = Distribution::default();
        }
        (state, control)
    }

    /// Starts a timer, and returns its key and the serial number of this interval.
    pub(crate) fn start(
        &self,
        recorder: &Recorder,
        label: &str,
        start_range: impl FnOnce() -> Option<Box<dyn Send>>,
    ) -> Result<(TimerKey, u64), Error> {
        let key = timer_key(label);
        let refuse = |problem: &str| {
            Err(Error::new(ErrorKind::Instrument, format!("timer {:?} {problem}", key.0)))
        };
        let (mut state, control) = self.lock(recorder);
        if state.running.contains_key(&key) {
            return refuse("is already running");
        } else if state.running.len() >= MAX_RUNNING {
            return refuse(&format!("cannot start: {MAX_RUNNING} are running, which is the limit"));
        }
        state.last_serial += 1;
        let (serial, is_counted) = (state.last_serial, control.enabled);
        let _range = if is_counted { start_range() } else { None };
        state.running.insert(
            key.clone(),
            RunningTimer { serial, start: recorder.clock.now(), is_counted, _range },
        );
        Ok((key, serial))
    }

    /// Stops a timer, and returns how long it ran. If `serial` is given, the timer is stopped only
    /// if it is still in the interval that has that number.
    pub(crate) fn stop(
        &self,
        recorder: &Recorder,
        key: &TimerKey,
        serial: Option<u64>,
    ) -> Option<Duration> {
        let now = recorder.clock.now();
        let (mut state, control) = self.lock(recorder);
        let running_serial = state.running.get(key)?.serial;
        if serial.is_some_and(|serial| serial != running_serial) {
            return None;
        }
        let running = state.running.remove(key)?;
        if running.is_counted {
            let has_room = state.totals.len() < self.max_names || state.totals.contains_key(&key.0);
            check_name(recorder, &key.0, has_room);
            let totals = if has_room {
                state.totals.entry(key.0.clone()).or_default()
            } else {
                &mut state.overflow
            };
            totals.record(now.saturating_sub(running.start.max(control.cleared_at)));
        }
        Some(Duration::from_nanos(now.saturating_sub(running.start)))
    }

    /// The sum of a label's intervals that have stopped.
    pub(crate) fn total(&self, recorder: &Recorder, label: &str) -> Option<Duration> {
        self.lock(recorder).0.totals.get(cut(label, MAX_BYTES)).map(Distribution::sum)
    }

    pub(super) fn totals(&self, recorder: &Recorder) -> Vec<TimerTotals> {
        let (state, control) = self.lock(recorder);
        let now = recorder.clock.now();
        let row = |name: &str, intervals: &Distribution| TimerTotals {
            name: name.to_owned(),
            intervals: intervals.clone(),
            ..TimerTotals::default()
        };
        let mut rows: BTreeMap<&str, TimerTotals> =
            state.totals.iter().map(|(name, intervals)| (&**name, row(name, intervals))).collect();
        let mut overflow = row(OVERFLOW_NAME, &state.overflow);
        for ((name, _), running) in state.running.iter().filter(|(_, running)| running.is_counted) {
            let timer = if rows.len() < self.max_names || rows.contains_key(&**name) {
                rows.entry(name).or_insert_with(|| row(name, &Distribution::default()))
            } else {
                &mut overflow
            };
            timer.running += 1;
            timer.open_time +=
                Duration::from_nanos(now.saturating_sub(running.start.max(control.cleared_at)));
        }
        let has_run = |timer: &TimerTotals| timer.running > 0 || !timer.intervals.is_empty();
        rows.into_values().chain([overflow]).filter(has_run).collect()
    }
}
