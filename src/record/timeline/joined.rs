//! A slow call's GPU times and kernels, which may arrive before it ends or long after.
//!
//! What came before is in the ring, where the call looks for it once it has been kept. What comes
//! later finds the call. Work that arrives just then does both, and is counted once.

use foldhash::HashMap;

use super::entry::{Kind, ThreadName};
use super::explain::{MAX_SLICES, Member};
use super::gpu::{GpuWork, What};
use super::kept::Slice;
use crate::record::SeriesId;
use crate::record::kernels::{NameId, Origin};

/// The most timed entries, and the most outermost ones, for which a call waits.
const MAX_ENTRIES: usize = 4096;
const MAX_KERNELS: usize = 256;

#[derive(Default)]
pub(super) struct Joined {
    /// How many timed entries of each series and end have no GPU time yet.
    waiting: HashMap<(SeriesId, u64), u32>,
    /// The thread, start and end of each outermost member, in order. A kernel belongs to the call
    /// if it was launched inside one.
    outermost: Vec<(u64, u64, u64)>,
    /// The numbers of the first kernel that has found the call, and of the last that it found in the ring.
    first_new: Option<u64>,
    last_old: u64,
    pub(super) times: GpuTimes,
}

#[derive(Clone, Default)]
pub(super) struct GpuTimes {
    /// By series, how many entries have a GPU time, and their GPU self time.
    pub(super) parts: HashMap<SeriesId, (u64, u64)>,
    /// The count and the time of each kernel, copy and set.
    pub(super) kernels: HashMap<(SeriesId, NameId), (u64, u64)>,
    /// The longest come first.
    pub(super) slices: Vec<Slice>,
}

impl Joined {
    pub(super) fn new(members: &[Member], threads: &[ThreadName], has_kernels: bool) -> Self {
        let mut joined = Self::default();
        for timed in
            members.iter().filter(|member| member.entry.kind == Kind::Timed).take(MAX_ENTRIES)
        {
            *joined.waiting.entry((timed.entry.series, timed.entry.end_ns)).or_default() += 1;
        }
        let outermost =
            members.iter().filter(|member| has_kernels && member.is_outermost).take(MAX_ENTRIES);
        let place = |member: &Member| {
            (threads[member.thread as usize].id(), member.entry.start_ns(), member.entry.end_ns)
        };
        joined.outermost.extend(outermost.map(place));
        joined.outermost.sort_unstable();
        joined
    }

    pub(super) fn expects_any(&self) -> bool {
        !self.waiting.is_empty() || !self.outermost.is_empty()
    }

    /// Takes work that has just arrived.
    pub(super) fn take_new(&mut self, all: &[GpuWork]) {
        for work in all {
            match work.what {
                What::Kernel { number, .. } if number <= self.last_old => continue,
                What::Kernel { number, .. } => _ = self.first_new.get_or_insert(number),
                What::Entry { .. } => {}
            }
            self.take(work);
        }
    }

    /// Takes work from the ring. The caller holds the lock until it has given all of that.
    pub(super) fn take_old(&mut self, work: &GpuWork) {
        match work.what {
            What::Kernel { number, .. } if self.first_new.is_some_and(|first| number >= first) => {
                return;
            }
            What::Kernel { number, .. } => self.last_old = self.last_old.max(number),
            What::Entry { .. } => {}
        }
        self.take(work);
    }

    fn take(&mut self, work: &GpuWork) {
        let (sums, ns) = match work.what {
            What::Entry { self_ns } if self.stop_waiting_for(work) => {
                (self.times.parts.entry(work.series).or_default(), self_ns)
            }
            What::Kernel { name, origin: Some(origin), .. } if self.launched(origin) => {
                let kernels = &mut self.times.kernels;
                let has_room =
                    kernels.len() < MAX_KERNELS || kernels.contains_key(&(work.series, name));
                let key =
                    if has_room { (work.series, name) } else { (SeriesId(0), NameId::OTHERS) };
                (kernels.entry(key).or_default(), work.ns)
            }
            _ => return,
        };
        *sums = (sums.0 + 1, sums.1.saturating_add(ns));
        let slices = &mut self.times.slices;
        let at = slices.partition_point(|longer| longer.ns >= work.ns);
        if let Some(start_ns) = work.began_ns.filter(|_| at < MAX_SLICES / 2) {
            slices.truncate(MAX_SLICES / 2 - 1);
            slices.insert(
                at,
                Slice {
                    series: work.series,
                    track: work.stream,
                    start_ns,
                    ns: work.ns,
                    is_wait: false,
                },
            );
        }
    }

    /// Returns whether it was waiting for that entry.
    fn stop_waiting_for(&mut self, work: &GpuWork) -> bool {
        let key = (work.series, work.host_ns);
        let Some(count) = self.waiting.remove(&key) else { return false };
        self.waiting.extend((count > 1).then_some((key, count - 1)));
        if self.waiting.is_empty() {
            self.waiting.shrink_to_fit();
        }
        true
    }

    fn launched(&self, Origin { thread, entry_start_ns, launch_ns, .. }: Origin) -> bool {
        let later = self
            .outermost
            .partition_point(|&(on, start_ns, _)| (on, start_ns) <= (thread, entry_start_ns));
        let around = self.outermost[..later].last();
        around.is_some_and(|&(on, _, end_ns)| {
            on == thread && launch_ns <= end_ns && entry_start_ns < end_ns
        })
    }
}
