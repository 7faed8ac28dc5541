//! Watches the entries that are open too long, to tell whether their threads run, wait for a core or sleep.
//!
//! Linux counts each thread's time on a core and in the run queue. Reading that costs the thread nothing.

use std::fs;

use foldhash::HashMap;

use super::baseline::Baselines;
use crate::record::Recorder;
use crate::record::timeline::{LEAST_STALL_NS, LengthKind, LongCall, SpanKey};

/// The most entries that are watched at once.
const MAX_WATCHED: usize = 256;
/// An entry is forgotten this long after it was last seen. By then its call has been taken in.
const MEMORY_NS: u64 = 2_000_000_000;

/// What a thread did in the part of a stall that was watched.
#[derive(Clone, Copy)]
pub(super) struct ThreadTimes {
    pub(super) running_ns: u64,
    pub(super) runnable_ns: u64,
    pub(super) blocked_ns: u64,
}

impl ThreadTimes {
    pub(super) fn watched_ns(&self) -> u64 {
        self.running_ns + self.runnable_ns + self.blocked_ns
    }
}

#[derive(Default)]
pub(super) struct Sampler {
    /// By the id of the thread, the span, and the start of the entry.
    watched: HashMap<(u64, SpanKey, u64), Watch>,
}

struct Watch {
    first: Sample,
    last: Sample,
    /// How long the thread has been in the run queue by `last`. Linux counts that only once it is over.
    waiting_ns: u64,
    seen_ns: u64,
}

#[derive(Clone, Copy)]
struct Sample {
    at_ns: u64,
    running_ns: u64,
    runnable_ns: u64,
    /// Whether it was on a core or in the run queue.
    is_awake: bool,
}

impl Sampler {
    pub(super) fn sample(&mut self, recorder: &Recorder, baselines: &Baselines) {
        // The kernel's times cannot be held against a clock that a test has given us.
        if recorder.clock.is_custom() {
            return;
        }
        let now_ns = recorder.clock.now();
        self.watched.retain(|_, watch| now_ns.saturating_sub(watch.seen_ns) < MEMORY_NS);
        for lane in recorder.lanes() {
            let (thread, mut taken) = (lane.thread().id(), None);
            for open in lane.open_entries() {
                let (age_ns, peers) =
                    (now_ns.saturating_sub(open.start_ns), (open.series, LengthKind::Entry));
                if age_ns < LEAST_STALL_NS
                    || baselines.limit_ns(peers).is_none_or(|limit_ns| age_ns < limit_ns / 2)
                {
                    continue;
                }
                let key = (thread, SpanKey::of(open.span), open.start_ns);
                let is_due = match self.watched.get_mut(&key) {
                    Some(watch) => watch.is_due(now_ns, age_ns),
                    None => self.watched.len() < MAX_WATCHED,
                };
                let is_still_open = || {
                    lane.open_entries()
                        .any(|other| (other.span, other.start_ns) == (open.span, open.start_ns))
                };
                if is_due
                    && let Some(sample) =
                        *taken.get_or_insert_with(|| Sample::take(thread, recorder))
                    && is_still_open()
                {
                    let new = Watch { first: sample, last: sample, waiting_ns: 0, seen_ns: now_ns };
                    self.watched.entry(key).and_modify(|watch| watch.add(sample)).or_insert(new);
                }
            }
        }
    }

    /// What the thread of an entry that has ended did, if it was watched.
    pub(super) fn take(&mut self, call: &LongCall) -> Option<ThreadTimes> {
        let key = (call.thread.id(), call.entry.span, call.entry.start_ns());
        let Watch { first, last, waiting_ns, .. } = self.watched.remove(&key)?;
        let watched_ns = last.at_ns.checked_sub(first.at_ns).filter(|&ns| ns > 0)?;
        let running_ns = last.running_ns.saturating_sub(first.running_ns).min(watched_ns);
        let runnable_ns = (last.runnable_ns.saturating_sub(first.runnable_ns) + waiting_ns)
            .min(watched_ns - running_ns);
        Some(ThreadTimes {
            running_ns,
            runnable_ns,
            blocked_ns: watched_ns - running_ns - runnable_ns,
        })
    }
}

impl Watch {
    /// Notes that the entry is still open. The older it is, the less often it needs a sample.
    fn is_due(&mut self, now_ns: u64, age_ns: u64) -> bool {
        self.seen_ns = now_ns;
        now_ns.saturating_sub(self.last.at_ns) >= age_ns / 32
    }

    fn add(&mut self, sample: Sample) {
        let has_waited =
            sample.is_awake && self.last.is_awake && sample.running_ns == self.last.running_ns;
        let passed_ns = sample.at_ns.saturating_sub(self.last.at_ns);
        self.waiting_ns = if has_waited { self.waiting_ns + passed_ns } else { 0 };
        self.last = sample;
    }
}

impl Sample {
    /// It gives `None` on a system that does not count these times.
    fn take(thread: u64, recorder: &Recorder) -> Option<Self> {
        let read = |file: &str| fs::read(format!("/proc/self/task/{thread}/{file}")).ok();
        let (status, times) = (read("stat")?, read("schedstat")?);
        let at_ns = recorder.clock.now();
        // The state follows the thread's name, which is in brackets and may hold any byte.
        let is_awake = status.rsplit(|&byte| byte == b')').next()?.starts_with(b" R");
        let mut times = str::from_utf8(&times).ok()?.split(' ').map(|ns| ns.parse().ok());
        let (running_ns, runnable_ns) = (times.next()?.filter(|&ns| ns > 0)?, times.next()??);
        Some(Self { at_ns, running_ns, runnable_ns, is_awake })
    }
}
