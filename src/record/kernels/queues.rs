//! The queues of `Profiler::gpu_queue`, on which a program times its own work for any GPU.
//!
//! A piece of work carries all that is known of its launch, so a queue only counts how many are
//! pending. A calibrated queue also lists when they were launched, to know which of its gaps are final.
//! Work that is done becomes a [`Run`], as one of CUPTI's kernels does.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::devices::Devices;
use super::idle::{Due, Event, EventKind};
use super::queue_clock::{QueueClock, Times};
use super::stopwatch::Stopwatch;
use super::{Batch, Began, Device, MAX_AHEAD_NS, NameId, Run, Site};
use crate::base::interner::Names;
use crate::base::sync::{OnceLock, lock};
use crate::base::text::{MAX_BYTES, within};
use crate::record::Recorder;
use crate::snapshot::{Health, KernelKind, Loss, OVERFLOW_NAME};

const MAX_QUEUES: usize = 256;
const MAX_PENDING: u32 = 65_536;
const MAX_REASON_BYTES: usize = 1024;
const PENDING_AT_FINISH: &str = "work was still pending at `finish`, which does not wait for the GPU; \
    give that work its times first, as `Timer::collect` does for wgpu";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId(pub(super) u32);

impl QueueId {
    /// It stands for the queues past the limit. Their clocks differ, so it has no busy time.
    pub(super) const OTHERS: Self = Self(0);
}

/// A piece of work that has begun, and is counted as pending.
pub(crate) struct Ticket {
    queue: QueueId,
    round: u32,
    name: NameId,
    /// It is `None` if the thread's spans could not be read.
    site: Option<Site>,
    /// The time under which it is in its queue's `launches`, if it is.
    listed_ns: Option<u64>,
}

/// What became of a piece of work.
pub(crate) enum Outcome {
    /// It ran between these two times of the queue's clock.
    Ran {
        start_ns: u64,
        end_ns: u64,
    },
    Lasted {
        ns: u64,
    },
    /// It never ran.
    Cancelled,
    Untimed,
}

/// What threads can read of the queues with no lock.
pub(super) struct Queues {
    names: Names<Pending>,
    is_finished: AtomicBool,
    /// The first reason that a program gave for a queue that cannot be timed.
    error: OnceLock<String>,
}

/// The queues' clocks and observed times, which are under the lock of the totals.
#[derive(Default)]
pub(super) struct QueueStates {
    /// It runs while the profiler is enabled, until `finish`.
    pub(super) enabled: Stopwatch,
    states: BTreeMap<QueueId, State>,
}

#[derive(Default)]
struct State {
    /// The reading of `enabled` when the queue was made.
    made_at_ns: u64,
    clock: QueueClock,
}

/// The work of one queue that has begun, and has not been given its times.
#[derive(Default)]
struct Pending {
    /// The number of a *round* in the upper half, and that round's pending work in the lower. `clear`
    /// and `finish` start a new round, and work from an earlier one no longer counts.
    word: AtomicU64,
    /// When each piece began, in order, since a gap after that time is not final yet. Only a queue
    /// that has been calibrated has gaps, so only that has this list.
    launches: OnceLock<Mutex<VecDeque<u64>>>,
}

impl Pending {
    fn count(&self) -> u64 {
        (self.word.load(Relaxed) as u32).into()
    }

    /// Returns the round, or `None` if too much work is pending.
    fn add_one(&self) -> Option<u32> {
        let add = |word: u64| ((word as u32) < MAX_PENDING).then_some(word + 1);
        self.word.fetch_update(Relaxed, Relaxed, add).ok().map(|word| (word >> 32) as u32)
    }

    /// Lists a launch, and returns its time, if the queue has been calibrated.
    #[inline]
    fn list(&self, launch_ns: impl FnOnce() -> u64) -> Option<u64> {
        let (launches, launch_ns) = (self.launches.get()?, launch_ns());
        let launches = &mut *lock(launches);
        // Work that was forgotten before a clear is still listed, and must not fill the list for ever.
        if launches.len() >= MAX_PENDING as usize {
            launches.pop_front();
        }
        launches.insert(launches.partition_point(|&ns| ns <= launch_ns), launch_ns);
        Some(launch_ns)
    }

    fn unlist(&self, launch_ns: u64) {
        if let Some(mut launches) = self.launches.get().map(lock)
            && let Ok(at) = launches.binary_search(&launch_ns)
        {
            launches.remove(at);
        }
    }

    /// Returns false if that round is over.
    fn take_one(&self, round: u32) -> bool {
        let take = |word: u64| ((word >> 32) as u32 == round).then(|| word - 1);
        self.word.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    /// Returns how much work was pending.
    fn start_a_round(&self) -> u64 {
        let next = |word: u64| Some((word | u64::from(u32::MAX)).wrapping_add(1));
        self.word.fetch_update(Relaxed, Relaxed, next).map_or(0, |word| (word as u32).into())
    }
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            names: Names::new(MAX_QUEUES, [Pending::default()]),
            is_finished: AtomicBool::new(false),
            error: OnceLock::new(),
        }
    }
}

impl Queues {
    pub(super) fn name(&self, queue: QueueId) -> Option<&str> {
        self.names.name(queue.0)
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.names.numbers().any(|number| QueueId(number) != QueueId::OTHERS)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished.load(Relaxed)
    }

    pub(super) fn is_any_calibrated(&self) -> bool {
        self.all().any(|pending| pending.launches.get().is_some())
    }

    /// The time before which all the work that began on a queue has been given its times.
    pub(super) fn complete_until_ns(&self, queue: QueueId) -> u64 {
        let launches = self.names.get(queue.0).and_then(|pending| pending.launches.get());
        launches.and_then(|launches| lock(launches).front().copied()).unwrap_or(u64::MAX)
    }

    fn all(&self) -> impl Iterator<Item = &Pending> {
        self.names.numbers().filter_map(|number| self.names.get(number))
    }

    /// Gives up the pending work, and returns how much there was. The caller holds the lock of the totals.
    pub(super) fn give_up_pending(&self) -> u64 {
        self.all().map(Pending::start_a_round).sum()
    }

    /// The caller holds the lock of the totals, so no work is both pending and done, or neither.
    pub(super) fn add_to(&self, health: &mut Health) {
        health.kernels_pending = self.all().map(Pending::count).sum();
        health.queue_error = self.error.get().cloned();
    }
}

impl QueueStates {
    pub(super) fn observed_ns(&self, queue: QueueId, now_ns: u64) -> u64 {
        let made_at_ns = self.states.get(&queue).map_or(0, |state| state.made_at_ns);
        self.enabled.read(now_ns).saturating_sub(made_at_ns)
    }

    pub(super) fn clear(&mut self, now_ns: u64) {
        self.enabled.reset(now_ns);
        for state in self.states.values_mut() {
            state.made_at_ns = 0;
        }
    }
}

impl Recorder {
    /// The queue of this name, which is made if it is new.
    pub(crate) fn queue(&self, name: &str) -> QueueId {
        let book = &self.kernels;
        if name.len() > MAX_BYTES {
            self.count(Loss::TextCut);
        }
        let Some(queue) = book.queues.names.number(name, Pending::default).map(QueueId) else {
            return QueueId::OTHERS;
        };
        let now_ns = self.clock.now();
        let QueueStates { enabled, states } = &mut lock(&book.totals).devices.queues;
        let made_at_ns = enabled.read(now_ns);
        states.entry(queue).or_insert_with(|| State { made_at_ns, ..State::default() });
        queue
    }

    pub(crate) fn calibrate_queue(&self, queue: QueueId, queue_ns: u64) {
        let now_ns = self.clock.now();
        match lock(&self.kernels.totals).devices.queues.states.get_mut(&queue) {
            Some(state) => state.clock.calibrate(queue_ns, now_ns),
            None => return,
        }
        if let Some(pending) = self.kernels.queues.names.get(queue.0) {
            pending.launches.get_or_init(Mutex::default);
        }
        self.follow_kernel_switches();
    }

    pub(crate) fn note_queue_error(&self, queue: QueueId, reason: &str) {
        let queues = &self.kernels.queues;
        queues.error.get_or_init(|| {
            let name = queues.name(queue).unwrap_or(OVERFLOW_NAME);
            format!("GPU queue {name}: {}", within(reason, MAX_REASON_BYTES))
        });
    }

    /// Counts a piece of work as pending, unless its times are not wanted.
    #[inline]
    pub(crate) fn begin_work(
        &self,
        queue: QueueId,
        name: &str,
        site: impl FnOnce() -> Option<Site>,
    ) -> Option<Ticket> {
        let book = &self.kernels;
        if !self.is_enabled() || book.queues.is_finished() {
            return None;
        }
        let pending = book.queues.names.get(queue.0)?;
        let Some(round) = pending.add_one() else {
            self.count(Loss::KernelsDropped);
            return None;
        };
        let as_it_is = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let name = book.names.number(KernelKind::Kernel, name.as_bytes(), as_it_is);
        let site = site();
        let listed_ns =
            pending.list(|| site.map_or_else(|| self.clock.now(), |site| site.origin.launch_ns));
        Some(Ticket { queue, round, name, site, listed_ns })
    }

    /// Adds a piece of work to the totals, unless it began before a `clear` or `finish` has given it up.
    pub(crate) fn end_work(&self, ticket: Ticket, outcome: Outcome) {
        let Ticket { queue, round, name, site, listed_ns } = ticket;
        let (book, done_ns, device) = (&self.kernels, self.clock.now(), Device::Queue(queue));
        let Some(pending) = book.queues.names.get(queue.0) else { return };
        let mut totals = lock(&book.totals);
        if let Some(launch_ns) = listed_ns {
            pending.unlist(launch_ns);
        }
        if !pending.take_one(round) {
            // It does not count, but it may have run on after the clear.
            let kind = EventKind::Lost { until_ns: done_ns };
            let leftover =
                listed_ns.filter(|_| !book.queues.is_finished()).map(|ns| Event { ns, kind });
            return self.add_queue_event(&mut totals.devices, queue, leftover);
        }
        let lost = listed_ns.map(Event::lost);
        let (start_ns, ns) = match outcome {
            Outcome::Cancelled => return,
            Outcome::Ran { start_ns, end_ns } if 0 < start_ns && start_ns <= end_ns => {
                (Some(start_ns), end_ns - start_ns)
            }
            Outcome::Lasted { ns } if ns > 0 => (None, ns),
            _ => {
                totals.add(&Batch { untimed: 1, ..Batch::default() });
                return self.add_queue_event(&mut totals.devices, queue, lost);
            }
        };

        let (mut began, mut event) = (Began::Unknown, lost);
        let state = totals.devices.queues.states.get_mut(&queue);
        if let (Some(start_ns), Some(state)) = (start_ns, state) {
            let launch_ns = site.map_or(done_ns.saturating_sub(ns), |site| site.origin.launch_ns);
            let times = Times { start_ns, end_ns: start_ns + ns, launch_ns, done_ns };
            began = state.clock.began(times);
            event =
                work_event(began, times, site.filter(|_| !state.clock.has_drifted(times))).or(lost);
            if state.clock.has_stepped_back(times)
                && let Some(times) = totals.devices.times_of(device)
            {
                times.busy.start_again();
            }
        }
        self.add_queue_event(&mut totals.devices, queue, event);
        let runs = &[Run {
            name,
            kind: KernelKind::Kernel,
            place: site.and_then(|site| site.place),
            origin: site.and_then(Site::origin_in_a_span),
            device,
            stream: 0,
            start_ns,
            began,
            ns,
            bytes: 0,
        }];
        totals.add(&Batch { runs, unseen: site.is_none().into(), ..Batch::default() });
        drop(totals);
        if queue == QueueId::OTHERS {
            self.count(Loss::QueuesOverflowed);
        }
        self.draw_kernels(runs);
    }

    /// Gives the search for gaps an event of a queue, if there is one.
    fn add_queue_event(&self, devices: &mut Devices, queue: QueueId, event: Option<Event>) {
        let (Some(event), device) = (event, Device::Queue(queue)) else { return };
        let Some(times) = devices.times_of(device) else { return };
        let idle = times.idle.get_or_insert_default();
        idle.add(event);
        // No thread of ours comes by to count a gap before its history fades, so it is counted at once.
        // But if work is begun only when its times are known, the pending work says nothing of what
        // may still come.
        let due = match event.kind {
            EventKind::Work { launch: Some(_), .. } => Due::All,
            _ => Due::Urgent { fading_until_ns: 0 },
        };
        idle.settle((self, device), self.kernels.queues.complete_until_ns(queue), due);
    }

    /// Ends the timing of queues. The work that is still pending counts as untimed.
    pub(crate) fn finish_queues(&self) {
        let book = &self.kernels;
        book.queues.is_finished.store(true, Relaxed);
        self.follow_kernel_switches();
        let mut queues = book.queues.names.numbers();
        let has_pending = |&number: &u32| {
            book.queues.names.get(number).is_some_and(|pending| pending.count() > 0)
        };
        if let Some(number) = queues.find(has_pending) {
            self.note_queue_error(QueueId(number), PENDING_AT_FINISH);
        }
        let mut totals = lock(&book.totals);
        for queue in book.queues.names.numbers().map(QueueId) {
            let (ns, kind) =
                (book.queues.complete_until_ns(queue), EventKind::Lost { until_ns: u64::MAX });
            let still_running = (ns < u64::MAX).then_some(Event { ns, kind });
            self.add_queue_event(&mut totals.devices, queue, still_running);
        }
        for launches in book.queues.all().filter_map(|pending| pending.launches.get()) {
            lock(launches).clear();
        }
        totals.add(&Batch { untimed: book.queues.give_up_pending(), ..Batch::default() });
    }
}

/// The event for a piece of work, if its start on the host's clock is known and can be true.
fn work_event(began: Began, times: Times, site: Option<Site>) -> Option<Event> {
    let start_ns = began.known_ns()?;
    let end_ns = start_ns.saturating_add(times.end_ns - times.start_ns);
    // Some programs call `work` only once they have the times, and that call is no launch.
    let is_launch = times.launch_ns <= end_ns || times.could_have_run_since_launch();
    let launch = site.filter(|_| is_launch).map(Site::launch);
    (end_ns <= times.done_ns.saturating_add(MAX_AHEAD_NS))
        .then_some(Event { ns: start_ns, kind: EventKind::Work { end_ns, launch } })
}
