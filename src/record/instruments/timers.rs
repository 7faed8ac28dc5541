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

/// Timers that are started and never stopped must not use up memory.
const MAX_RUNNING: usize = 100_000;

/// A label, cut to length, and a hash of the rest, so that long labels stay apart while they run.
pub(crate) type TimerKey = (Box<str>, u64);

pub(crate) fn timer_key(label: &str) -> TimerKey {
    let kept = cut(label, MAX_BYTES);
    (kept.into(), FixedState::default().hash_one(&label[kept.len()..]))
}

struct Running {
    serial: u64,
    start: u64,
    /// False if it started while the profiler was disabled.
    counted: bool,
    /// Its NVTX range, which ends when it is dropped.
    _range: Option<Box<dyn Send>>,
}

#[derive(Default)]
struct State {
    /// The number of clears that the totals reflect.
    clears: u64,
    last_serial: u64,
    running: HashMap<TimerKey, Running>,
    totals: BTreeMap<Box<str>, Distribution>,
    overflow: Distribution,
}

pub(crate) struct TimerTable {
    max_names: usize,
    state: Mutex<State>,
}

impl TimerTable {
    pub(super) fn new(max_names: usize) -> Self {
        Self { max_names, state: Mutex::default() }
    }

    fn lock(&self, recorder: &Recorder) -> (Guard<MutexGuard<'_, State>>, Control) {
        let mut state = lock(&self.state);
        let control = recorder.control();
        if std::mem::replace(&mut state.clears, control.clears) != control.clears {
            // The labels keep their room, so that an exporter meets a bounded number in all.
            state.totals.values_mut().for_each(|intervals| *intervals = Distribution::default());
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
        let (serial, counted) = (state.last_serial, control.enabled);
        let _range = counted.then(start_range).flatten();
        state
            .running
            .insert(key.clone(), Running { serial, start: recorder.clock.now(), counted, _range });
        Ok((key, serial))
    }

    /// Stops a timer, and returns its interval. With a `serial`, it stops only that interval.
    pub(crate) fn stop(
        &self,
        recorder: &Recorder,
        key: &TimerKey,
        serial: Option<u64>,
    ) -> Option<Duration> {
        let now = recorder.clock.now();
        let (mut state, control) = self.lock(recorder);
        state
            .running
            .get(key)
            .filter(|running| serial.is_none_or(|serial| serial == running.serial))?;
        let running = state.running.remove(key)?;
        if running.counted {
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
        for ((name, _), running) in state.running.iter().filter(|(_, running)| running.counted) {
            let timer = match rows.len() < self.max_names || rows.contains_key(&**name) {
                true => rows.entry(name).or_insert_with(|| row(name, &Distribution::default())),
                false => &mut overflow,
            };
            timer.running += 1;
            timer.open_time +=
                Duration::from_nanos(now.saturating_sub(running.start.max(control.cleared_at)));
        }
        let has_run = |timer: &TimerTotals| timer.running > 0 || !timer.intervals.is_empty();
        rows.into_values().chain([overflow]).filter(has_run).collect()
    }
}
