//! For how long each device was observed, busy and idle. All of it is under the lock of the totals.

use std::collections::BTreeMap;

use super::busy::Busy;
use super::idle::{Due, Event, EventKind, Idle};
use super::queues::QueueStates;
use super::stopwatch::Stopwatch;
use super::{Device, QueueId, Run};
use crate::record::Recorder;
use crate::snapshot::KernelDevice;

const MAX_CUDA_DEVICES: usize = 256;

#[derive(Default)]
pub(super) struct Devices {
    times: BTreeMap<Device, Times>,
    /// It runs while CUPTI is timing kernels and the profiler is enabled.
    cuda_observed: Stopwatch,
    /// CUPTI has given all the work that began before this time.
    pub(super) cuda_complete_until_ns: u64,
    pub(super) queues: QueueStates,
}

#[derive(Default)]
pub(super) struct Times {
    /// Whether any work that counts has run. A device has no row until then.
    has_run: bool,
    pub(super) busy: Busy,
    /// It is `None` until some work has had times on the host's clock.
    pub(super) idle: Option<Idle>,
}

fn is_cuda(device: &Device) -> bool {
    matches!(device, Device::Cuda(_))
}

impl Devices {
    /// A device's times, unless it is past the limit.
    pub(super) fn times_of(&mut self, device: Device) -> Option<&mut Times> {
        let has_room = match device {
            Device::Cuda(_) => {
                self.times.contains_key(&device)
                    || self.times.keys().filter(|known| is_cuda(known)).count() < MAX_CUDA_DEVICES
            }
            Device::Queue(queue) => queue != QueueId::OTHERS,
        };
        has_room.then(|| self.times.entry(device).or_default())
    }

    pub(super) fn add_run(&mut self, run: &Run) {
        if let Some(times) = self.times_of(run.device) {
            times.has_run = true;
            times.busy.add(run.start_ns, run.ns);
        }
    }

    /// With no device, the event is for every CUDA device.
    pub(super) fn add_event(&mut self, device: Option<Device>, event: Event) {
        let Some(device) = device else { return self.add_to_each(is_cuda, event) };
        if let Some(times) = self.times_of(device) {
            times.idle.get_or_insert_default().add(event);
        }
    }

    fn add_to_each(&mut self, is_chosen: fn(&Device) -> bool, event: Event) {
        let chosen = self.times.iter_mut().filter(|(device, _)| is_chosen(device));
        for idle in chosen.filter_map(|(_, times)| times.idle.as_mut()) {
            idle.add(event);
        }
    }

    /// Says whether the CUDA devices, and whether the queues, are observed from now on.
    pub(super) fn observe(&mut self, cuda: bool, queues: bool, now_ns: u64) {
        let resumed = Event { ns: now_ns, kind: EventKind::Resumed };
        if cuda && !self.cuda_observed.is_running() {
            self.add_to_each(is_cuda, resumed);
        }
        if queues && !self.queues.enabled.is_running() {
            self.add_to_each(|device| !is_cuda(device), resumed);
        }
        self.cuda_observed.set_running(cuda, now_ns);
        self.queues.enabled.set_running(queues, now_ns);
    }

    pub(super) fn clear(&mut self, now_ns: u64) {
        self.times.clear();
        self.cuda_observed.reset(now_ns);
        self.queues.clear(now_ns);
    }

    /// Counts the gaps of every device.
    pub(super) fn settle(&mut self, recorder: &Recorder, due: Due) {
        for (&device, times) in &mut self.times {
            let Some(idle) = &mut times.idle else { continue };
            let complete_until_ns = match device {
                Device::Cuda(_) => self.cuda_complete_until_ns,
                Device::Queue(queue) => recorder.kernels.queues.complete_until_ns(queue),
            };
            idle.settle((recorder, device), complete_until_ns, due);
        }
    }

    /// Each device with its row, and a copy of its gaps that can be counted once the lock is released.
    pub(super) fn rows(
        &mut self,
        recorder: &Recorder,
        now_ns: u64,
    ) -> Vec<(Device, KernelDevice, Option<Idle>)> {
        let row = |(&device, Times { busy, idle, .. }): (&Device, &mut Times)| {
            let union_ns = busy.union_ns();
            let (busy_ns, observed_ns) = match device {
                Device::Cuda(_) => (union_ns, self.cuda_observed.read(now_ns)),
                Device::Queue(queue) => {
                    // The queue's clock may run faster than ours, and work that has only a length
                    // may have overlapped. Neither may make the queue more than 100% busy.
                    let observed_ns = self.queues.observed_ns(queue, now_ns).max(union_ns);
                    (union_ns.saturating_add(busy.unplaced_ns).min(observed_ns), observed_ns)
                }
            };
            let (process, (number, queue)) =
                (recorder.process(), recorder.kernels.describe(device));
            let row = KernelDevice {
                process,
                device: number,
                queue,
                busy_ns,
                observed_ns,
                searched_ns: None,
            };
            (device, row, idle.clone())
        };
        self.times.iter_mut().filter(|(_, times)| times.has_run).map(row).collect()
    }
}
