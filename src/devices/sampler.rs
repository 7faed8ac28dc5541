//! The thread that samples devices. NVML can take seconds to start and can hang on a broken GPU,
//! so no other thread calls it, and no lock is held across a call.

use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use nvml_wrapper::Device;

use super::samples::Samples;
use super::{Gpu, nvml};
use crate::base::sync::lock_in_parent;
use crate::record::{Control, Recorder};
use crate::snapshot::{Error, Snapshot};

/// NVML is taken to hang once it has needed this long to start, or for one sample.
const PATIENCE_NS: u64 = 30_000_000_000;

pub(crate) struct Settings {
    pub(crate) is_on: bool,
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

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    pid: u32,
    recorder: Weak<Recorder>,
}

#[derive(Default)]
struct State {
    samples: Samples,
    /// How many samples were asked for out of turn, and how many of those have been taken.
    asked: u64,
    taken: u64,
    under_way: Option<UnderWay>,
    /// How many samples have been counted as late, and the number of clears before that count began.
    late: u64,
    clears: u64,
    is_stopped: bool,
}

/// The sample that is being taken. The first includes NVML's start.
#[derive(Default)]
struct UnderWay {
    began_ns: u64,
    /// Whether a `flush` or `finish` has given up waiting for it.
    is_given_up: bool,
    is_counted: bool,
}

impl UnderWay {
    fn begin(recorder: &Recorder) -> Self {
        Self { began_ns: recorder.clock.now(), ..Self::default() }
    }
}

impl State {
    /// Counts the sample under way if it is late. It stays counted once it has come, since an
    /// exported counter must not fall.
    fn count_if_late(&mut self, now: u64, clears: u64) {
        let is_cleared = std::mem::replace(&mut self.clears, clears) != clears;
        if is_cleared {
            self.late = 0;
        }
        let Some(sample) = &mut self.under_way else { return };
        let is_late = sample.is_given_up || now.saturating_sub(sample.began_ns) > PATIENCE_NS;
        if is_late && (is_cleared || !sample.is_counted) {
            sample.is_counted = true;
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

    /// A forked child has no sampler, and its lock may be held for good.
    fn shared(&self) -> Option<&Arc<Shared>> {
        self.0.as_ref().filter(|shared| shared.pid == std::process::id())
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Notes that the process has a stream on this device.
    #[cfg(feature = "cuda-raw")]
    pub(crate) fn attach(&self, placement: crate::snapshot::Placement) {
        if self
            .shared()
            .is_some_and(|shared| lock_in_parent(&shared.state).samples.attach(placement))
        {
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
        let is_due = |state: &mut State| state.taken < asked && !state.is_stopped;
        let waited = shared.changed.wait_timeout_while(state, timeout, is_due);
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
        let sampled = nvml::with(|nvml, count| {
            let devices: Vec<_> = (0..count).map(|index| nvml.device_by_index(index)).collect();
            let read = |index: usize, with: fn(&Device<'_>) -> Gpu| {
                devices[index].as_ref().map_or_else(nvml::unreadable, with)
            };
            let known = (0..devices.len()).map(|index| read(index, nvml::identity)).collect();
            lock_in_parent(&self.state).samples.list(known);
            self.repeat(interval, |control| {
                let wanted = lock_in_parent(&self.state).samples.wanted(control.enabled);
                for index in wanted {
                    let reading = read(index, nvml::sample);
                    lock_in_parent(&self.state).samples.record(index, &reading, control);
                }
            });
        });
        if let Err(cause) = sampled {
            lock_in_parent(&self.state).samples.fail(cause);
            self.repeat(Duration::MAX, |_| {});
        }
    }

    fn repeat(&self, interval: Duration, mut sample: impl FnMut(Control)) {
        loop {
            // Read first, so that a sample which answers a request sees the state that led to it.
            let asked = lock_in_parent(&self.state).asked;
            let begin = |recorder: Arc<Recorder>| (recorder.control(), UnderWay::begin(&recorder));
            let Some((control, under_way)) = self.recorder.upgrade().map(begin) else { return };
            lock_in_parent(&self.state).under_way.get_or_insert(under_way);
            sample(control);
            let mut state = lock_in_parent(&self.state);
            (state.taken, state.under_way) = (asked, None);
            self.changed.notify_all();
            let is_idle = |state: &mut State| state.asked == state.taken && !state.is_stopped;
            let waited = self.changed.wait_timeout_while(state, interval, is_idle);
            if waited.unwrap_or_else(PoisonError::into_inner).0.is_stopped {
                return;
            }
        }
    }
}
