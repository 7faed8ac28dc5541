//! Collects the GPU times and the kernels of one slow call. Their records may arrive before the
//! call ends, or long after.

use foldhash::HashMap;

use super::explain::{MAX_SLICES, Member, Tally};
use crate::record::SeriesId;
use crate::record::kernels::{NameId, Origin};
use crate::record::timeline::{GpuInterval, GpuIntervalKind, Kind, ThreadName};

/// The most entries of a call whose GPU time is looked for, and also the most whose kernels are.
const MAX_ENTRIES: usize = 4096;
/// The most pairs of a series and a kernel's name that are summed apart. The rest share one row.
const MAX_KERNELS: usize = 256;

/// The work on the GPU that belongs to one call, as far as it has arrived.
#[derive(Default)]
pub(super) struct GpuTimes {
    /// The call's entries that were timed on a stream, and whose GPU time has not arrived yet. A
    /// GPU time names its entry by the series and the time of the exit, so they are counted by that
    /// key.
    pending_entries: HashMap<(SeriesId, u64), u32>,
    /// The thread's id, the start and the end of each of the call's outermost entries, sorted. A
    /// kernel belongs to the call if it was launched inside one of them.
    outermost_entries: Vec<(u64, u64, u64)>,
    /// By series, how many entries have a GPU time, and their GPU self time.
    pub(super) parts: HashMap<SeriesId, Tally>,
    /// The runs of each kernel, copy and set, by the series that launched it and by its name.
    pub(super) kernels: HashMap<(SeriesId, NameId), Tally>,
    /// The longest pieces of work whose start is known, the longest first.
    pub(super) slices: Vec<GpuInterval>,
}

impl GpuTimes {
    /// Prepares to collect the GPU work of the call that consists of `members`.
    pub(super) fn new(members: &[Member], threads: &[ThreadName], are_kernels_timed: bool) -> Self {
        let mut times = Self::default();
        let timed = members.iter().filter(|member| member.entry.kind == Kind::Timed);
        for Member { entry, .. } in timed.take(MAX_ENTRIES) {
            *times.pending_entries.entry((entry.series, entry.end_ns)).or_default() += 1;
        }
        if are_kernels_timed {
            let outermost = members.iter().filter(|member| member.is_outermost);
            for Member { entry, thread, .. } in outermost.take(MAX_ENTRIES) {
                let thread = threads[*thread as usize].id();
                times.outermost_entries.push((thread, entry.start_ns(), entry.end_ns));
            }
            times.outermost_entries.sort_unstable();
        }
        times
    }

    /// Whether any GPU work could belong to the call.
    pub(super) fn expects_any(&self) -> bool {
        !self.pending_entries.is_empty() || !self.outermost_entries.is_empty()
    }

    /// Adds a piece of work if it belongs to the call, and otherwise ignores it.
    pub(super) fn add_if_from_the_call(&mut self, work: &GpuInterval) {
        let (tally, ns) = match work.what {
            GpuIntervalKind::Entry { self_ns } if self.take_pending_entry(work) => {
                (self.parts.entry(work.series).or_default(), self_ns)
            }
            GpuIntervalKind::Kernel { name, origin: Some(origin) }
                if self.was_launched_in_call(origin) =>
            {
                let has_room = self.kernels.len() < MAX_KERNELS
                    || self.kernels.contains_key(&(work.series, name));
                let key =
                    if has_room { (work.series, name) } else { (SeriesId(0), NameId::OTHERS) };
                (self.kernels.entry(key).or_default(), work.ns)
            }
            _ => return,
        };
        tally.count += 1;
        tally.ns = tally.ns.saturating_add(ns);
        let at = self.slices.partition_point(|longer| longer.ns >= work.ns);
        if work.began.known_ns().is_some() && at < MAX_SLICES / 2 {
            self.slices.truncate(MAX_SLICES / 2 - 1);
            self.slices.insert(at, *work);
        }
    }

    /// Removes the entry whose GPU time `work` is from the pending entries. It returns false if
    /// that entry was not among them.
    fn take_pending_entry(&mut self, work: &GpuInterval) -> bool {
        let key = (work.series, work.host_ns);
        let Some(count) = self.pending_entries.remove(&key) else { return false };
        if count > 1 {
            self.pending_entries.insert(key, count - 1);
        } else if self.pending_entries.is_empty() {
            self.pending_entries.shrink_to_fit();
        }
        true
    }

    /// Whether a kernel was launched inside one of the call's outermost entries.
    fn was_launched_in_call(&self, origin: Origin) -> bool {
        let Origin { thread, entry_start_ns, launch_ns, .. } = origin;
        // Only the last outermost entry that began no later than the launching entry can hold it.
        let later = self.outermost_entries.partition_point(|&(outer_thread, start_ns, _)| {
            (outer_thread, start_ns) <= (thread, entry_start_ns)
        });
        self.outermost_entries[..later].last().is_some_and(|&(outer_thread, _, end_ns)| {
            outer_thread == thread && launch_ns <= end_ns && entry_start_ns < end_ns
        })
    }
}
