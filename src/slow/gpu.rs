//! A slow call's GPU times and kernels, which may arrive before it ends or long after.

use foldhash::HashMap;

use super::explain::{MAX_SLICES, Member};
use crate::record::SeriesId;
use crate::record::kernels::{NameId, Origin};
use crate::record::timeline::{GpuInterval, Kind, ThreadName, What};

/// The most timed entries, and the most outermost ones, for which a call waits.
const MAX_ENTRIES: usize = 4096;
const MAX_KERNELS: usize = 256;

#[derive(Default)]
pub(super) struct GpuShare {
    /// How many timed entries of each series and end have no GPU time yet.
    waiting: HashMap<(SeriesId, u64), u32>,
    /// The thread, start and end of each outermost member, in order. A kernel belongs to the call
    /// if it was launched inside one.
    outermost: Vec<(u64, u64, u64)>,
    /// By series, how many entries have a GPU time, and their GPU self time.
    pub(super) parts: HashMap<SeriesId, (u64, u64)>,
    /// The count and the time of each kernel, copy and set.
    pub(super) kernels: HashMap<(SeriesId, NameId), (u64, u64)>,
    /// The longest pieces of work whose start is known, the longest first.
    pub(super) slices: Vec<GpuInterval>,
}

impl GpuShare {
    pub(super) fn new(members: &[Member], threads: &[ThreadName], has_kernels: bool) -> Self {
        let mut share = Self::default();
        for timed in
            members.iter().filter(|member| member.entry.kind == Kind::Timed).take(MAX_ENTRIES)
        {
            *share.waiting.entry((timed.entry.series, timed.entry.end_ns)).or_default() += 1;
        }
        let outermost =
            members.iter().filter(|member| has_kernels && member.is_outermost).take(MAX_ENTRIES);
        let place = |member: &Member| {
            (threads[member.thread as usize].id(), member.entry.start_ns(), member.entry.end_ns)
        };
        share.outermost.extend(outermost.map(place));
        share.outermost.sort_unstable();
        share
    }

    pub(super) fn expects_any(&self) -> bool {
        !self.waiting.is_empty() || !self.outermost.is_empty()
    }

    /// Adds a piece of work if it is the call's.
    pub(super) fn take(&mut self, work: &GpuInterval) {
        let (sums, ns) = match work.what {
            What::Entry { self_ns } if self.stop_waiting_for(work) => {
                (self.parts.entry(work.series).or_default(), self_ns)
            }
            What::Kernel { name, origin: Some(origin) } if self.launched(origin) => {
                let has_room = self.kernels.len() < MAX_KERNELS
                    || self.kernels.contains_key(&(work.series, name));
                let key =
                    if has_room { (work.series, name) } else { (SeriesId(0), NameId::OTHERS) };
                (self.kernels.entry(key).or_default(), work.ns)
            }
            _ => return,
        };
        *sums = (sums.0 + 1, sums.1.saturating_add(ns));
        let at = self.slices.partition_point(|longer| longer.ns >= work.ns);
        if work.began.known_ns().is_some() && at < MAX_SLICES / 2 {
            self.slices.truncate(MAX_SLICES / 2 - 1);
            self.slices.insert(at, *work);
        }
    }

    /// Returns whether it was waiting for that entry.
    fn stop_waiting_for(&mut self, work: &GpuInterval) -> bool {
        let key = (work.series, work.host_ns);
        let Some(count) = self.waiting.remove(&key) else { return false };
        if count > 1 {
            self.waiting.insert(key, count - 1);
        } else if self.waiting.is_empty() {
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
