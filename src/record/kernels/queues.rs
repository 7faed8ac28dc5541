//! The queues of `Profiler::gpu_queue`, through which a program reports work that it has timed
//! itself, on any GPU.
//!
//! A piece of work is *pending* from `begin_work` until `end_work`. Its [`Ticket`] carries all that
//! is known of its launch, so the queue only has to count the pending pieces. A calibrated queue
//! also lists when they were launched, since pending work may yet fill any gap after its launch.
//! Finished work becomes a [`GpuOperation`], just as a kernel from CUPTI does.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::devices::Devices;
use super::idle::{DueGaps, Event, EventKind};
use super::queue_clock::{QueueClock, WorkTimes};
use super::stopwatch::Stopwatch;
use super::{Batch, Began, Device, GpuOperation, LaunchSite, MAX_AHEAD_NS, NameId};
use crate::base::interner::Names;
use crate::base::sync::{OnceLock, lock};
use crate::base::text::{MAX_BYTES, within};
use crate::record::Recorder;
use crate::snapshot::{Health, KernelKind, Loss, OVERFLOW_NAME};

/// The most queues that have a busy time of their own. Each takes up to 1 MiB.
const MAX_QUEUES: usize = 256;
/// The most pieces of work that may be pending on one queue.
const MAX_PENDING: u32 = 65_536;
const MAX_REASON_COLUMNS: usize = 1024;
const PENDING_AT_FINISH: &str = "work was still pending at `finish`, which does not wait for the GPU; \
    give that work its times first, as `Timer::collect` does for wgpu";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId(pub(super) u32);

impl QueueId {
    /// Stands for all the queues past the limit. Their clocks differ, so it has no busy time.
    pub(super) const OTHERS: Self = Self(0);
}

/// A piece of work that has begun, and is counted as pending.
pub(crate) struct Ticket {
    queue: QueueId,
    /// The round in which it began. See `PendingWork::round_and_count`.
    round: u32,
    name: NameId,
    /// It is `None` if the thread's spans could not be read.
    site: Option<LaunchSite>,
    /// Its launch time as listed in `PendingWork::launches`. It is `None` if the queue was not
    /// calibrated then.
    listed_ns: Option<u64>,
}

/// What became of a piece of work.
pub(crate) enum Outcome {
    /// It ran between these two times of the queue's clock.
    Ran { start_ns: u64, end_ns: u64 },
    /// It ran for this long, and its start is not known.
    Lasted { ns: u64 },
    /// It never ran.
    Cancelled,
    /// It may have run, but its times are not known.
    Untimed,
}

/// The part of the queues' state that threads can use without the lock of the kernels' totals.
pub(super) struct Queues {
    names: Names<PendingWork>,
    /// Whether `finish` has ended the timing of queues.
    is_finished: AtomicBool,
    /// The first reason that a program gave for a queue that cannot be timed.
    error: OnceLock<String>,
}

/// The queues' clocks and observed times, which are kept under the lock of the kernels' totals.
#[derive(Default)]
pub(super) struct QueueStates {
    /// It runs while the profiler is enabled, until `finish`.
    pub(super) enabled: Stopwatch,
    states: BTreeMap<QueueId, QueueState>,
}

#[derive(Default)]
struct QueueState {
    /// The reading of `QueueStates::enabled` when the queue was made. The queue has been observed
    /// since then.
    made_at_ns: u64,
    clock: QueueClock,
}

/// The work of one queue that has begun, and has not been given its times.
#[derive(Default)]
struct PendingWork {
    /// The number of the current *round* in the upper half, and the count of that round's pending
    /// work in the lower half. `clear` and `finish` start a new round, after which work from an
    /// earlier round no longer counts.
    round_and_count: AtomicU64,
    /// The launch times of the pending work, in order. A gap after the earliest of them may yet be
    /// filled, and so is not final. Gaps are found only on a calibrated queue, so only such a queue
    /// has this list.
    launches: OnceLock<Mutex<VecDeque<u64>>>,
}

impl PendingWork {
    fn count(&self) -> u64 {
        (self.round_and_count.load(Relaxed) as u32).into()
    }

    /// Counts one more piece as pending, and returns the current round. It returns `None` if too
    /// much work is pending already.
    fn add_one(&self) -> Option<u32> {
        let add = |word: u64| ((word as u32) < MAX_PENDING).then_some(word + 1);
        let before = self.round_and_count.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some((before >> 32) as u32)
    }

    /// Adds a launch to `launches` and returns its time. If the queue has not been calibrated, it
    /// does nothing and returns `None`.
    #[inline]
    fn list_launch(&self, launch_ns: impl FnOnce() -> u64) -> Option<u64> {
        let (launches, launch_ns) = (self.launches.get()?, launch_ns());
        let launches = &mut *lock(launches);
        // Work that the program never ends stays listed even after a clear has reset the count. It
        // must not make the list grow for ever.
        if launches.len() >= MAX_PENDING as usize {
            launches.pop_front();
        }
        launches.insert(launches.partition_point(|&ns| ns <= launch_ns), launch_ns);
        Some(launch_ns)
    }

    fn unlist_launch(&self, launch_ns: u64) {
        if let Some(mut launches) = self.launches.get().map(lock)
            && let Ok(at) = launches.binary_search(&launch_ns)
        {
            launches.remove(at);
        }
    }

    /// Counts one piece fewer as pending. It returns false, and changes nothing, if the piece's
    /// round is over.
    fn remove_one(&self, round: u32) -> bool {
        let remove = |word: u64| ((word >> 32) as u32 == round).then(|| word - 1);
        self.round_and_count.fetch_update(Relaxed, Relaxed, remove).is_ok()
    }

    /// Starts a new round, and returns how many pieces were still pending in the old one.
    fn start_a_round(&self) -> u64 {
        let next = |word: u64| Some((word | u64::from(u32::MAX)).wrapping_add(1));
        self.round_and_count
            .fetch_update(Relaxed, Relaxed, next)
            .map_or(0, |word| (word as u32).into())
    }
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            names: Names::new(MAX_QUEUES, [PendingWork::default()]),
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

    fn all(&self) -> impl Iterator<Item = &PendingWork> {
        self.names.numbers().filter_map(|number| self.names.get(number))
    }

    /// Stops waiting for the pending work of every queue, and returns how many pieces there were.
    /// The caller must hold the lock of the kernels' totals.
    pub(super) fn give_up_pending(&self) -> u64 {
        self.all().map(PendingWork::start_a_round).sum()
    }

    /// Reports the pending work and the first error. The caller must hold the lock of the kernels'
    /// totals, so that each piece of work shows either as pending or as done.
    pub(super) fn add_to(&self, health: &mut Health) {
        health.kernels_pending = self.all().map(PendingWork::count).sum();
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
        let kernels = &self.kernels;
        if name.len() > MAX_BYTES {
            self.count(Loss::TextCut);
        }
        let Some(queue) = kernels.queues.names.number(name, PendingWork::default).map(QueueId)
        else {
            return QueueId::OTHERS;
        };
        let now_ns = self.clock.now();
        let QueueStates { enabled, states } = &mut lock(&kernels.totals).devices.queues;
        let made_at_ns = enabled.read(now_ns);
        states.entry(queue).or_insert_with(|| QueueState { made_at_ns, ..QueueState::default() });
        queue
    }

    /// Notes that the queue's clock reads `queue_ns` now. From here on, the queue's gaps are found
    /// and explained.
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
            format!("GPU queue {name}: {}", within(reason, MAX_REASON_COLUMNS))
        });
    }

    /// Counts a piece of work as pending. It returns `None` if the work's times are not wanted,
    /// because the profiler is disabled or finished, or because too much work is pending.
    #[inline]
    pub(crate) fn begin_work(
        &self,
        queue: QueueId,
        name: &str,
        site: impl FnOnce() -> Option<LaunchSite>,
    ) -> Option<Ticket> {
        let kernels = &self.kernels;
        if !self.is_enabled() || kernels.queues.is_finished() {
            return None;
        }
        let pending = kernels.queues.names.get(queue.0)?;
        let Some(round) = pending.add_one() else {
            self.count(Loss::KernelsDropped);
            return None;
        };
        let unchanged = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let name = kernels.names.number(KernelKind::Kernel, name.as_bytes(), unchanged);
        let site = site();
        let listed_ns = pending
            .list_launch(|| site.map_or_else(|| self.clock.now(), |site| site.origin.launch_ns));
        Some(Ticket { queue, round, name, site, listed_ns })
    }

    /// Adds a piece of work to the totals. It is left out if it began before the last `clear`, or
    /// if `finish` has stopped waiting for it.
    pub(crate) fn end_work(&self, ticket: Ticket, outcome: Outcome) {
        let Ticket { queue, round, name, site, listed_ns } = ticket;
        let (kernels, done_ns, device) = (&self.kernels, self.clock.now(), Device::Queue(queue));
        let Some(pending) = kernels.queues.names.get(queue.0) else { return };
        let mut totals = lock(&kernels.totals);
        if let Some(launch_ns) = listed_ns {
            pending.unlist_launch(launch_ns);
        }
        if !pending.remove_one(round) {
            // The work does not count. But it may have kept the queue busy after the clear, so the
            // gaps until now have no known cause.
            let kind = EventKind::Lost { until_ns: done_ns };
            let leftover =
                listed_ns.filter(|_| !kernels.queues.is_finished()).map(|ns| Event { ns, kind });
            self.add_queue_event(&mut totals.devices, queue, leftover);
            return;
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
                self.add_queue_event(&mut totals.devices, queue, lost);
                return;
            }
        };

        let (began, event) = match start_ns {
            Some(start_ns) => {
                let launch_ns =
                    site.map_or(done_ns.saturating_sub(ns), |site| site.origin.launch_ns);
                let times = WorkTimes { start_ns, end_ns: start_ns + ns, launch_ns, done_ns };
                convert_to_host_clock(&mut totals.devices, queue, times, site)
            }
            None => (Began::Unknown, None),
        };
        self.add_queue_event(&mut totals.devices, queue, event.or(lost));
        let runs = &[GpuOperation {
            name,
            kind: KernelKind::Kernel,
            place: site.and_then(|site| site.place),
            origin: site.and_then(LaunchSite::origin_in_a_span),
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
        self.write_runs_to_timeline(runs);
    }

    /// Passes an event, if there is one, to a queue's search for gaps, and counts the gaps that are
    /// due.
    fn add_queue_event(&self, devices: &mut Devices, queue: QueueId, event: Option<Event>) {
        let (Some(event), device) = (event, Device::Queue(queue)) else { return };
        let Some(times) = devices.times_of(device) else { return };
        let idle = times.idle.get_or_insert_default();
        idle.add(event);
        // For a queue, no background thread comes by to count a gap before the launching thread's
        // history is overwritten. So final gaps are counted at once.
        //
        // The exception is an event with no launch, as from a program that calls `work` only once
        // it has the times. Its unreported work is not pending, so gaps that seem final may yet be
        // filled, and they wait for as long as they can.
        let due = match event.kind {
            EventKind::Work { launch: Some(_), .. } => DueGaps::All,
            _ => DueGaps::Urgent { at_risk_until_ns: 0 },
        };
        idle.count_gaps((self, device), self.kernels.queues.complete_until_ns(queue), due);
    }

    /// Ends the timing of queues. The work that is still pending counts as untimed.
    pub(crate) fn finish_queues(&self) {
        let kernels = &self.kernels;
        kernels.queues.is_finished.store(true, Relaxed);
        self.follow_kernel_switches();
        let mut queues = kernels.queues.names.numbers();
        let has_pending = |&number: &u32| {
            kernels.queues.names.get(number).is_some_and(|pending| pending.count() > 0)
        };
        if let Some(number) = queues.find(has_pending) {
            self.note_queue_error(QueueId(number), PENDING_AT_FINISH);
        }
        let mut totals = lock(&kernels.totals);
        // Work that is still pending may have run in any gap after its launch.
        for queue in kernels.queues.names.numbers().map(QueueId) {
            let (ns, kind) =
                (kernels.queues.complete_until_ns(queue), EventKind::Lost { until_ns: u64::MAX });
            let still_running = (ns < u64::MAX).then_some(Event { ns, kind });
            self.add_queue_event(&mut totals.devices, queue, still_running);
        }
        for launches in kernels.queues.all().filter_map(|pending| pending.launches.get()) {
            lock(launches).clear();
        }
        totals.add(&Batch { untimed: kernels.queues.give_up_pending(), ..Batch::default() });
    }
}

/// Finds when a piece of work began on the host's clock, and makes its event for the search for
/// gaps. It also deals with any drift or jump of the queue's clock that the work shows.
fn convert_to_host_clock(
    devices: &mut Devices,
    queue: QueueId,
    times: WorkTimes,
    mut site: Option<LaunchSite>,
) -> (Began, Option<Event>) {
    let Some(QueueState { clock, .. }) = devices.queues.states.get_mut(&queue) else {
        return (Began::Unknown, None);
    };
    let began = clock.began(times);
    if site.is_some() && clock.check_for_drift(times) {
        // With no launch, the gap before the work gets an unknown cause, and not a wrong one.
        site = None;
    }
    if clock.check_for_jump_back(times)
        && let Some(device) = devices.times_of(Device::Queue(queue))
    {
        device.busy.start_again();
    }
    (began, work_event(began, times, site))
}

/// The event for a piece of work, if its start on the host's clock is known and plausible.
fn work_event(began: Began, times: WorkTimes, site: Option<LaunchSite>) -> Option<Event> {
    let start_ns = began.known_ns()?;
    let end_ns = start_ns.saturating_add(times.end_ns - times.start_ns);
    // Some programs call `work` only after the work has run. That call is not the work's launch.
    let is_launch = times.launch_ns <= end_ns || times.could_have_run_since_launch();
    let launch = site.filter(|_| is_launch).map(LaunchSite::launch);
    (end_ns <= times.done_ns.saturating_add(MAX_AHEAD_NS))
        .then_some(Event { ns: start_ns, kind: EventKind::Work { end_ns, launch } })
}
