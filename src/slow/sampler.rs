//! Samples the threads whose entries have been open too long, to tell whether a stalled thread was
//! running, waiting for a core, or blocked.
//!
//! Linux counts each thread's time on a core and in the run queue. Reading those counts from
//! `/proc` costs the sampled thread nothing.

use std::fs;

use foldhash::HashMap;

use super::baseline::Baselines;
use crate::record::Recorder;
use crate::record::timeline::{LEAST_STALL_NS, LengthKind, LongCall, SpanKey};

/// The most entries that are watched at once.
const MAX_WATCHED: usize = 256;
/// An entry's samples are dropped this long after it was last seen open. If the entry was a slow
/// call, a review has taken its samples by then.
const FORGET_AFTER_NS: u64 = 2_000_000_000;

/// How a thread spent the part of a stall between its first sample and its last.
#[derive(Clone, Copy)]
pub(super) struct ThreadTimes {
    pub(super) running_ns: u64,
    /// The time in which it was ready to run, and waited for a core.
    pub(super) runnable_ns: u64,
    pub(super) blocked_ns: u64,
}

impl ThreadTimes {
    pub(super) fn watched_ns(&self) -> u64 {
        self.running_ns + self.runnable_ns + self.blocked_ns
    }
}

#[derive(Default)]
pub(super) struct ThreadSampler {
    /// The key is the thread's id, the span, and the start of the entry.
    watched: HashMap<(u64, SpanKey, u64), WatchedEntry>,
}

/// The samples that were taken of a thread while one of its entries was open.
struct WatchedEntry {
    first: Sample,
    last: Sample,
    /// For how long the thread had been waiting for a core when `last` was taken. Linux counts such
    /// a wait only once it is over, so this time is missing from `last.runnable_ns`.
    uncounted_runnable_ns: u64,
    /// When the entry was last seen open.
    seen_ns: u64,
}

/// One reading of a thread's counters, which run from the thread's start.
#[derive(Clone, Copy)]
struct Sample {
    at_ns: u64,
    running_ns: u64,
    runnable_ns: u64,
    /// Whether the thread was on a core or in the run queue.
    is_awake: bool,
}

impl ThreadSampler {
    /// Samples each thread that has an open entry which is at least halfway to being a stall.
    pub(super) fn sample(&mut self, recorder: &Recorder, baselines: &Baselines) {
        // Linux counts real time, which cannot be compared with the times of a test's clock.
        if recorder.clock.is_custom() {
            return;
        }
        let now_ns = recorder.clock.now();
        self.watched.retain(|_, entry| now_ns.saturating_sub(entry.seen_ns) < FORGET_AFTER_NS);
        for lane in recorder.lanes() {
            let thread = lane.thread().id();
            // One reading of the thread serves all of its open entries.
            let mut reading = None;
            for open in lane.open_entries() {
                let age_ns = now_ns.saturating_sub(open.start_ns);
                let peers = (open.series, LengthKind::Entry);
                if age_ns < LEAST_STALL_NS
                    || baselines.limit_ns(peers).is_none_or(|limit_ns| age_ns < limit_ns / 2)
                {
                    continue;
                }
                let key = (thread, SpanKey::of(open.span), open.start_ns);
                let is_due = match self.watched.get_mut(&key) {
                    Some(entry) => {
                        entry.seen_ns = now_ns;
                        entry.is_sample_due(now_ns, age_ns)
                    }
                    None => self.watched.len() < MAX_WATCHED,
                };
                // If the entry exited while `/proc` was being read, the sample is not of that
                // entry.
                let is_still_open = || {
                    lane.open_entries()
                        .any(|other| (other.span, other.start_ns) == (open.span, open.start_ns))
                };
                if is_due
                    && let Some(sample) =
                        *reading.get_or_insert_with(|| Sample::read(thread, recorder))
                    && is_still_open()
                {
                    let new = WatchedEntry {
                        first: sample,
                        last: sample,
                        uncounted_runnable_ns: 0,
                        seen_ns: now_ns,
                    };
                    self.watched.entry(key).and_modify(|entry| entry.add(sample)).or_insert(new);
                }
            }
        }
    }

    /// Stops watching a call that has ended, and returns how its thread spent the time. The result
    /// is `None` unless the thread was sampled at least twice during the call.
    pub(super) fn take(&mut self, call: &LongCall) -> Option<ThreadTimes> {
        let key = (call.thread.id(), call.entry.span, call.entry.start_ns());
        let WatchedEntry { first, last, uncounted_runnable_ns, .. } = self.watched.remove(&key)?;
        let watched_ns = last.at_ns.checked_sub(first.at_ns).filter(|&ns| ns > 0)?;
        let running_ns = last.running_ns.saturating_sub(first.running_ns).min(watched_ns);
        let counted_runnable_ns = last.runnable_ns.saturating_sub(first.runnable_ns);
        let runnable_ns =
            (counted_runnable_ns + uncounted_runnable_ns).min(watched_ns - running_ns);
        Some(ThreadTimes {
            running_ns,
            runnable_ns,
            blocked_ns: watched_ns - running_ns - runnable_ns,
        })
    }
}

impl WatchedEntry {
    /// Whether it is time for another sample. The older the entry is, the less often it needs one.
    fn is_sample_due(&self, now_ns: u64, age_ns: u64) -> bool {
        now_ns.saturating_sub(self.last.at_ns) >= age_ns / 32
    }

    fn add(&mut self, sample: Sample) {
        let is_waiting_for_a_core =
            sample.is_awake && self.last.is_awake && sample.running_ns == self.last.running_ns;
        if is_waiting_for_a_core {
            self.uncounted_runnable_ns += sample.at_ns.saturating_sub(self.last.at_ns);
        } else {
            self.uncounted_runnable_ns = 0;
        }
        self.last = sample;
    }
}

impl Sample {
    /// Reads the counters of the thread that has this id. It gives `None` on a system that does not
    /// count these times.
    fn read(thread: u64, recorder: &Recorder) -> Option<Self> {
        let read = |file: &str| fs::read(format!("/proc/self/task/{thread}/{file}")).ok();
        let (stat, schedstat) = (read("stat")?, read("schedstat")?);
        let at_ns = recorder.clock.now();
        // In `stat` the state follows the thread's name, which is in parentheses and may hold any
        // byte.
        let is_awake = stat.rsplit(|&byte| byte == b')').next()?.starts_with(b" R");
        let mut times = str::from_utf8(&schedstat).ok()?.split(' ').map(|ns| ns.parse().ok());
        let running_ns = times.next()?.filter(|&ns| ns > 0)?;
        let runnable_ns = times.next()??;
        Some(Self { at_ns, running_ns, runnable_ns, is_awake })
    }
}
