//! Finds where a piece of the GPU's work is drawn, and which entry its arrow comes from.
//!
//! The GPU's clock and the host's agree only roughly, so work can seem to begin before it was
//! launched. It is then moved, since Perfetto drops an arrow that leads back in time.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::key_of;
use crate::record::kernels::MAX_LEAD_NS;
use crate::record::timeline::{Entry, GpuInterval, SpanKey, What};

/// The most timed entries that are remembered until their GPU time is drawn.
const MAX_TIMED: usize = 16_384;

#[derive(Default)]
pub(super) struct GpuPlaces {
    /// For each stream, the most that any of its kernels is stamped before its launch. All of them are
    /// moved by that much, so that they keep their spacing.
    leads_ns: HashMap<u32, u64>,
    /// The end, series, start and span of each timed entry that has not met its GPU time.
    timed: BTreeSet<(u64, u32, u64, u32)>,
    pub(super) arrows_left_out: u64,
}

pub(super) struct GpuPlace {
    pub(super) start_ns: u64,
    pub(super) is_start_known: bool,
    /// The key of the entry that launched the work.
    pub(super) from: Option<u64>,
}

/// When a kernel was launched, if that was seen.
fn launch_ns(work: &GpuInterval) -> Option<u64> {
    matches!(work.what, What::Kernel { origin: Some(_), .. }).then_some(work.host_ns)
}

/// When the GPU says that the work began, if that can be believed.
fn stamp_ns(work: &GpuInterval) -> Option<u64> {
    let earliest_ns = launch_ns(work).unwrap_or(0).saturating_sub(MAX_LEAD_NS);
    work.began.best_ns().filter(|&began_ns| began_ns >= earliest_ns)
}

impl GpuPlaces {
    /// Every kernel must be noted before any is placed.
    pub(super) fn note_kernel(&mut self, work: &GpuInterval) {
        if let Some((launch_ns, stamp_ns)) = launch_ns(work).zip(stamp_ns(work)) {
            let lead_ns = self.leads_ns.entry(work.stream).or_default();
            *lead_ns = launch_ns.saturating_sub(stamp_ns).max(*lead_ns);
        }
    }

    pub(super) fn note_timed_entry(&mut self, entry: &Entry) {
        self.timed.insert((entry.end_ns, entry.series.0, entry.start_ns(), entry.span.0));
        if self.timed.len() > MAX_TIMED {
            // The latest has waited longest, and its GPU time may never have been written.
            self.timed.pop_last();
            self.arrows_left_out += 1;
        }
    }

    /// How much later than they are stamped the kernels of a stream are drawn.
    pub(super) fn moved_ns(&self, stream: u32) -> u64 {
        self.leads_ns.get(&stream).copied().unwrap_or(0)
    }

    /// If it is not known when the GPU began, a kernel starts at its launch. Other work ends at its
    /// time on the host.
    pub(super) fn place(&mut self, work: &GpuInterval) -> GpuPlace {
        let stamp_ns = stamp_ns(work);
        let guess_ns = launch_ns(work).unwrap_or(work.host_ns.saturating_sub(work.ns));
        let (start_ns, from) = match work.what {
            What::Kernel { origin, .. } => {
                let moved_ns = stamp_ns.map(|ns| ns.saturating_add(self.moved_ns(work.stream)));
                let in_a_span = origin.filter(|from| from.span != SpanKey::of(0));
                let from = in_a_span.map(|from| key_of(from.span, from.entry_start_ns));
                (moved_ns.unwrap_or(guess_ns), from)
            }
            What::Idle(_) => (stamp_ns.unwrap_or(guess_ns), None),
            What::Entry { .. } => {
                let entry = self.take_timed_entry(work);
                // An idle GPU can reach an entry's first mark just before the entry's clock is read.
                // At the very same time Perfetto could take the arrow's end before its beginning.
                let earliest_ns = entry.map_or(0, |(_, start_ns)| start_ns.saturating_add(1));
                let from = entry.map(|(span, start_ns)| key_of(span, start_ns));
                (stamp_ns.unwrap_or(guess_ns).max(earliest_ns), from)
            }
        };
        let is_start_known = stamp_ns.is_some() && work.began.known_ns().is_some();
        GpuPlace { start_ns, is_start_known, from }
    }

    /// The span and the start of the entry whose GPU time this is. Of several entries of one series
    /// that end together, the innermost has its GPU time first.
    fn take_timed_entry(&mut self, work: &GpuInterval) -> Option<(SpanKey, u64)> {
        let (end_ns, series) = (work.host_ns, work.series.0);
        let candidates = (end_ns, series, 0, 0)..=(end_ns, series, u64::MAX, u32::MAX);
        let found @ (_, _, start_ns, span) = *self.timed.range(candidates).next_back()?;
        self.timed.remove(&found);
        Some((SpanKey(span), start_ns))
    }
}
