//! For how long each device was observed, busy and idle. Everything here is kept under the lock of
//! the kernels' totals.

use std::collections::BTreeMap;

use super::busy::BusyTime;
use super::idle::{DueGaps, Event, EventKind, IdleTime};
use super::queues::QueueStates;
use super::stopwatch::Stopwatch;
use super::{Device, GpuOperation, QueueId};
use crate::record::Recorder;
use crate::snapshot::KernelDevice;

const MAX_CUDA_DEVICES: usize = 256;

#[derive(Default)]
pub(super) struct Devices {
    times: BTreeMap<Device, DeviceTimes>,
    /// The time for which the CUDA devices have been observed. It runs while CUPTI is timing
    /// kernels and the profiler is enabled.
    cuda_observed: Stopwatch,
    /// CUPTI has reported all the work that began before this time.
    pub(super) cuda_complete_until_ns: u64,
    pub(super) queues: QueueStates,
}

#[derive(Default)]
pub(super) struct DeviceTimes {
    /// Whether the device has run any work that is in the totals. Until it has, snapshots do not
    /// list it.
    has_run: bool,
    pub(super) busy: BusyTime,
    /// It is `None` until the device's first [`Event`]. A queue has events only once it is
    /// calibrated.
    pub(super) idle: Option<IdleTime>,
}

fn is_cuda(device: &Device) -> bool {
    matches!(device, Device::Cuda(_))
}

impl Devices {
    /// A device's times, which are added if the device is new. It is `None` for a device or a queue
    /// that is past the limit.
    pub(super) fn times_of(&mut self, device: Device) -> Option<&mut DeviceTimes> {
        let has_room = match device {
            Device::Cuda(_) => {
                self.times.contains_key(&device)
                    || self.times.keys().filter(|known| is_cuda(known)).count() < MAX_CUDA_DEVICES
            }
            Device::Queue(queue) => queue != QueueId::OTHERS,
        };
        if !has_room {
            return None;
        }
        Some(self.times.entry(device).or_default())
    }

    pub(super) fn add_run(&mut self, run: &GpuOperation) {
        if let Some(times) = self.times_of(run.device) {
            times.has_run = true;
            times.busy.add(run.start_ns, run.ns);
        }
    }

    /// Passes an event to a device's search for gaps. With no device, it goes to every CUDA device.
    pub(super) fn add_event(&mut self, device: Option<Device>, event: Event) {
        let Some(device) = device else {
            self.add_to_each(is_cuda, event);
            return;
        };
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

    /// Sets whether the CUDA devices are observed from now on, and whether the queues are.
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

    /// Counts the gaps that are `due` on every device.
    pub(super) fn count_gaps(&mut self, recorder: &Recorder, due: DueGaps) {
        for (&device, times) in &mut self.times {
            let Some(idle) = &mut times.idle else { continue };
            let complete_until_ns = match device {
                Device::Cuda(_) => self.cuda_complete_until_ns,
                Device::Queue(queue) => recorder.kernels.queues.complete_until_ns(queue),
            };
            idle.count_gaps((recorder, device), complete_until_ns, due);
        }
    }

    /// Each device that has run work, with its row for a snapshot and a copy of its idle time. The
    /// caller counts the remaining gaps in that copy, after it has released the lock.
    pub(super) fn rows(
        &mut self,
        recorder: &Recorder,
        now_ns: u64,
    ) -> Vec<(Device, KernelDevice, Option<IdleTime>)> {
        let row = |(&device, DeviceTimes { busy, idle, .. }): (&Device, &mut DeviceTimes)| {
            let union_ns = busy.union_ns();
            let (busy_ns, observed_ns) = match device {
                Device::Cuda(_) => (union_ns, self.cuda_observed.read(now_ns)),
                Device::Queue(queue) => {
                    // The queue's clock may run faster than the host's, and pieces of work whose
                    // start is not known may have overlapped. Neither may make the queue seem more
                    // than 100% busy.
                    let observed_ns = self.queues.observed_ns(queue, now_ns).max(union_ns);
                    (union_ns.saturating_add(busy.unknown_start_ns).min(observed_ns), observed_ns)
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
