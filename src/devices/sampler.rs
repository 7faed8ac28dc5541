//! The thread that takes a sample of the GPUs' readings at each interval, and whenever it is asked
//! to.
//!
//! NVML can take seconds to start, and can hang on a broken GPU. So only this thread calls it, and
//! it holds no lock during a call.

use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use nvml_wrapper::Device;

use super::samples::Samples;
use super::{Gpu, nvml};
use crate::base::sync::lock_in_parent;
use crate::record::{Control, Recorder};
use crate::snapshot::{Error, Snapshot};

/// A sample counts as late once NVML has needed this long for it, or this long to start.
const LATE_AFTER_NS: u64 = 30_000_000_000;

pub(crate) struct Settings {
    pub(crate) is_on: bool,
    /// Whether to sample every GPU, and not only those on which the process has attached a stream.
    pub(crate) all: bool,
    pub(crate) interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { is_on: false, all: false, interval: Duration::from_secs(1) }
    }
}

/// The handle on the sampling thread. It is empty unless sampling is on.
pub(crate) struct Sampler(Option<Arc<Shared>>);

/// What the handle shares with the sampling thread.
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// The process that has the thread. A forked child has another id.
    pid: u32,
    recorder: Weak<Recorder>,
}

#[derive(Default)]
struct State {
    samples: Samples,
    /// How many times a sample has been asked for, besides the regular ones.
    asked: u64,
    /// How many of those requests have been answered. One sample answers all that came before it.
    answered: u64,
    under_way: Option<UnderWay>,
    /// How many samples have been counted as late since the last clear.
    late: u64,
    /// How many times the totals had been cleared when `late` was last brought up to date.
    clears: u64,
    is_stopped: bool,
}

/// The sample that is being taken. The time of the first sample includes starting NVML.
#[derive(Default)]
struct UnderWay {
    began_ns: u64,
    /// Whether a `flush` or `finish` has given up waiting for it.
    is_given_up: bool,
    is_counted_as_late: bool,
}

impl UnderWay {
    fn begin(recorder: &Recorder) -> Self {
        Self { began_ns: recorder.clock.now(), ..Self::default() }
    }
}

impl State {
    /// Counts the sample under way if it is late. It stays counted even if NVML answers in the end,
    /// since an exported counter must not fall.
    fn count_if_late(&mut self, now: u64, clears: u64) {
        let is_cleared = std::mem::replace(&mut self.clears, clears) != clears;
        if is_cleared {
            self.late = 0;
        }
        let Some(sample) = &mut self.under_way else { return };
        let is_late = sample.is_given_up || now.saturating_sub(sample.began_ns) > LATE_AFTER_NS;
        if is_late && (is_cleared || !sample.is_counted_as_late) {
            sample.is_counted_as_late = true;
            self.late += 1;
        }
    }
}

impl Sampler {
    pub(crate) fn start(settings: Settings, recorder: &Arc<Recorder>) -> Result<Self, Error> {
        if !settings.is_on {
            return Ok(Self(None));
        }
        let (samples, under_way) = (Samples::new(settings.all), Some(UnderWay::begin(recorder)));
        let shared = Arc::new(Shared {
            state: Mutex::new(State { samples, under_way, ..State::default() }),
            changed: Condvar::new(),
            pid: std::process::id(),
            recorder: Arc::downgrade(recorder),
        });
        let for_thread = shared.clone();
        let run = move || for_thread.run(settings.interval);
        let failed = |error| Error::io("cannot start the sampler", error);
        crate::base::threads::spawn("tracing-gpu-dev", run).map_err(failed)?;
        Ok(Self(Some(shared)))
    }

    /// The shared state, or `None` if sampling is off or this is a forked child. A child has no
    /// sampling thread, and the state's lock may have been held at the fork.
    fn shared(&self) -> Option<&Arc<Shared>> {
        self.0.as_ref().filter(|shared| shared.pid == std::process::id())
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Notes that the process has a stream on this device. If the device is new, it is sampled at
    /// once.
    #[cfg(feature = "cuda-raw")]
    pub(crate) fn attach(&self, placement: crate::snapshot::CudaDeviceIds) {
        let Some(shared) = self.shared() else { return };
        let is_new = lock_in_parent(&shared.state).samples.attach(placement);
        if is_new {
            self.sample(Duration::ZERO);
        }
    }

    /// Has a sample taken now, and waits at most `timeout` for it.
    pub(crate) fn sample(&self, timeout: Duration) {
        let Some(shared) = self.shared() else { return };
        let mut state = lock_in_parent(&shared.state);
        state.asked += 1;
        shared.changed.notify_all();
        let asked = state.asked;
        let must_wait = |state: &mut State| state.answered < asked && !state.is_stopped;
        let waited = shared.changed.wait_timeout_while(state, timeout, must_wait);
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Some(sample) = &mut state.under_way {
            sample.is_given_up |= wait.timed_out() && !timeout.is_zero();
        }
    }

    pub(crate) fn stop(&self) {
        if let Some(shared) = self.shared() {
            lock_in_parent(&shared.state).is_stopped = true;
            shared.changed.notify_all();
        }
    }

    /// Adds the devices' totals, and the samples that were missed, to a snapshot.
    pub(crate) fn add_to(&self, snapshot: &mut Snapshot) {
        let Some(shared) = self.shared() else { return };
        let now = shared.recorder.upgrade().map_or(0, |recorder| recorder.clock.now());
        let mut state = lock_in_parent(&shared.state);
        state.samples.add_to(snapshot);
        state.count_if_late(now, snapshot.clears);
        if state.late > 0 {
            snapshot.health.miss_device_samples(state.late, "NVML: it has not answered in time");
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn run(&self, interval: Duration) {
        let sampled = nvml::with_library(|nvml, count| {
            let devices: Vec<_> = (0..count).map(|index| nvml.device_by_index(index)).collect();
            let read = |index: usize, reader: fn(&Device<'_>) -> Gpu| {
                devices[index].as_ref().map_or_else(nvml::unreadable, reader)
            };
            let identities = (0..devices.len()).map(|index| read(index, nvml::identity)).collect();
            lock_in_parent(&self.state).samples.set_devices(identities);
            self.repeat(interval, |control| {
                let wanted = lock_in_parent(&self.state).samples.devices_to_read(control.enabled);
                for index in wanted {
                    let reading = read(index, nvml::sample);
                    lock_in_parent(&self.state).samples.record(index, &reading, control);
                }
            });
        });
        if let Err(cause) = sampled {
            lock_in_parent(&self.state).samples.fail(cause);
            // Requests must still be answered, or each `flush` would wait for its whole timeout.
            self.repeat(Duration::MAX, |_| {});
        }
    }

    /// Calls `sample` at each interval and at each request, until the sampler is stopped.
    fn repeat(&self, interval: Duration, mut sample: impl FnMut(Control)) {
        loop {
            // This is read before the profiler's state. So a sample that answers a request also
            // sees the change, such as a `disable`, that led to the request.
            let asked = lock_in_parent(&self.state).asked;
            let begin = |recorder: Arc<Recorder>| (recorder.control(), UnderWay::begin(&recorder));
            let Some((control, under_way)) = self.recorder.upgrade().map(begin) else { return };
            lock_in_parent(&self.state).under_way.get_or_insert(under_way);
            sample(control);
            let mut state = lock_in_parent(&self.state);
            (state.answered, state.under_way) = (asked, None);
            self.changed.notify_all();
            let is_idle = |state: &mut State| state.asked == state.answered && !state.is_stopped;
            let waited = self.changed.wait_timeout_while(state, interval, is_idle);
            if waited.unwrap_or_else(PoisonError::into_inner).0.is_stopped {
                return;
            }
        }
    }
}
