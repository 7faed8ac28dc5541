//! Decides where a piece of the GPU's work is drawn, and which entry its arrow comes from.
//!
//! The GPU's clock and the host's agree only roughly, so work can seem to begin before it was
//! launched. Such work is drawn later than it was reported, since Perfetto drops an arrow that
//! leads back in time.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::key_of;
use crate::record::kernels::MAX_LEAD_NS;
use crate::record::timeline::{Entry, GpuInterval, GpuIntervalKind, SpanKey};

/// The most timed entries that are remembered until their GPU time is drawn.
const MAX_TIMED: usize = 16_384;

#[derive(Default)]
pub(super) struct GpuLayout {
    /// For each stream, the longest time by which any of its kernels seems to start before its
    /// launch. All the stream's kernels are drawn that much later, so that they keep their spacing.
    leads_ns: HashMap<u32, u64>,
    /// The timed entries whose GPU times have not been drawn yet, each as its end, series, start
    /// and span key.
    timed: BTreeSet<(u64, u32, u64, u32)>,
    /// How many timed entries were dropped from `timed` for lack of room, and so get no arrow.
    pub(super) arrows_left_out: u64,
}

/// Where one slice on a GPU's track starts, and where its arrow comes from.
pub(super) struct SliceLayout {
    pub(super) start_ns: u64,
    pub(super) is_start_known: bool,
    /// The key of the entry that launched the work.
    pub(super) from: Option<u64>,
}

/// When a kernel was launched, if that was seen.
fn launch_ns(work: &GpuInterval) -> Option<u64> {
    matches!(work.what, GpuIntervalKind::Kernel { origin: Some(_), .. }).then_some(work.host_ns)
}

/// When the work began according to the GPU. It is `None` if that is not known, or is too long
/// before the launch to be believed.
fn reported_start_ns(work: &GpuInterval) -> Option<u64> {
    let earliest_ns = launch_ns(work).unwrap_or(0).saturating_sub(MAX_LEAD_NS);
    work.began.best_ns().filter(|&began_ns| began_ns >= earliest_ns)
}

impl GpuLayout {
    /// Notes how long before its launch a kernel seems to start. Every kernel must be noted before
    /// any is laid out.
    pub(super) fn note_kernel(&mut self, work: &GpuInterval) {
        if let Some((launch_ns, reported_start_ns)) = launch_ns(work).zip(reported_start_ns(work)) {
            let lead_ns = self.leads_ns.entry(work.stream).or_default();
            *lead_ns = launch_ns.saturating_sub(reported_start_ns).max(*lead_ns);
        }
    }

    /// Remembers a timed entry until its GPU time is laid out.
    pub(super) fn note_timed_entry(&mut self, entry: &Entry) {
        self.timed.insert((entry.end_ns, entry.series.0, entry.start_ns(), entry.span.0));
        if self.timed.len() > MAX_TIMED {
            // The dump goes back in time, so the entry with the latest end has waited longest. Its
            // GPU time may never have been written.
            self.timed.pop_last();
            self.arrows_left_out += 1;
        }
    }

    /// How much later than their reported starts the kernels of a stream are drawn.
    pub(super) fn moved_ns(&self, stream: u32) -> u64 {
        self.leads_ns.get(&stream).copied().unwrap_or(0)
    }

    /// Decides where an interval is drawn. If its start is not known, a kernel is drawn from its
    /// launch, and any other interval so that it ends at its `host_ns`.
    pub(super) fn lay_out(&mut self, work: &GpuInterval) -> SliceLayout {
        let reported_start_ns = reported_start_ns(work);
        let guess_ns = launch_ns(work).unwrap_or(work.host_ns.saturating_sub(work.ns));
        let (start_ns, from) = match work.what {
            GpuIntervalKind::Kernel { origin, .. } => {
                let moved_ns =
                    reported_start_ns.map(|ns| ns.saturating_add(self.moved_ns(work.stream)));
                let in_a_span = origin.filter(|from| from.span != SpanKey::of(0));
                let from = in_a_span.map(|from| key_of(from.span, from.entry_start_ns));
                (moved_ns.unwrap_or(guess_ns), from)
            }
            GpuIntervalKind::Idle(_) => (reported_start_ns.unwrap_or(guess_ns), None),
            GpuIntervalKind::Entry { .. } => {
                let entry = self.take_timed_entry(work);
                // An idle GPU can reach the event at an entry's start just before the host reads
                // its clock for that entry. So the GPU time is drawn from a nanosecond after the
                // entry's start at the earliest. If the two started together, Perfetto could take
                // the arrow's end before its beginning.
                let earliest_ns = entry.map_or(0, |(_, start_ns)| start_ns.saturating_add(1));
                let from = entry.map(|(span, start_ns)| key_of(span, start_ns));
                (reported_start_ns.unwrap_or(guess_ns).max(earliest_ns), from)
            }
        };
        let is_start_known = reported_start_ns.is_some() && work.began.known_ns().is_some();
        SliceLayout { start_ns, is_start_known, from }
    }

    /// Finds the entry that this GPU time belongs to, forgets it, and returns its span and its
    /// start. If several entries of one series end at the same time, the GPU time of the innermost
    /// comes first.
    fn take_timed_entry(&mut self, work: &GpuInterval) -> Option<(SpanKey, u64)> {
        let (end_ns, series) = (work.host_ns, work.series.0);
        let candidates = (end_ns, series, 0, 0)..=(end_ns, series, u64::MAX, u32::MAX);
        let found @ (_, _, start_ns, span) = *self.timed.range(candidates).next_back()?;
        self.timed.remove(&found);
        Some((SpanKey(span), start_ns))
    }
}
