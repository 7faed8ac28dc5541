//! Measures for how long a device ran anything. Pieces of work overlap and are reported in any
//! order, so this is the length of the union of their intervals.

/// The most intervals that are kept. At this limit they are merged, and all but the latest half of
/// this number are reduced to a sum.
const MAX_INTERVALS: usize = 1 << 16;

pub(super) struct BusyTime {
    /// The start and the end of each recent piece of work. None starts before `summed_until_ns`.
    intervals: Vec<(u64, u64)>,
    /// The busy time of the earlier intervals, which are no longer kept.
    summed_ns: u64,
    /// Where those earlier intervals end. If a piece of work is reported after tens of thousands of
    /// later ones, any part of it before this time is lost.
    summed_until_ns: u64,
    /// The total length of the work whose start is not known.
    pub(super) unknown_start_ns: u64,
}

impl Default for BusyTime {
    fn default() -> Self {
        // All the room is allocated now, so that `add` never allocates.
        let intervals = Vec::with_capacity(MAX_INTERVALS);
        Self { intervals, summed_ns: 0, summed_until_ns: 0, unknown_start_ns: 0 }
    }
}

impl BusyTime {
    pub(super) fn add(&mut self, start_ns: Option<u64>, ns: u64) {
        let Some(start_ns) = start_ns else {
            self.unknown_start_ns = self.unknown_start_ns.saturating_add(ns);
            return;
        };
        if self.intervals.len() == MAX_INTERVALS {
            self.sum_all_but(MAX_INTERVALS / 2);
        }
        let end_ns = start_ns + ns;
        if end_ns > self.summed_until_ns {
            self.intervals.push((start_ns.max(self.summed_until_ns), end_ns));
        }
    }

    /// Keeps the total but forgets the intervals. Call it when the device's clock has jumped back,
    /// or new work would seem to overlap old work.
    pub(super) fn start_again(&mut self) {
        self.sum_all_but(0);
        self.summed_until_ns = 0;
    }

    /// Reduces all but the `latest` intervals to a sum.
    fn sum_all_but(&mut self, latest: usize) {
        self.merge_intervals();
        let earlier = self.intervals.len().saturating_sub(latest);
        for (start_ns, end_ns) in self.intervals.drain(..earlier) {
            self.summed_ns = self.summed_ns.saturating_add(end_ns - start_ns);
            self.summed_until_ns = end_ns;
        }
    }

    /// The time in which at least one piece of work was running. Work whose start is not known is
    /// left out.
    pub(super) fn union_ns(&mut self) -> u64 {
        self.merge_intervals();
        let lengths = self.intervals.iter().map(|(start_ns, end_ns)| end_ns - start_ns);
        lengths.fold(self.summed_ns, u64::saturating_add)
    }

    /// Sorts the intervals, and merges any that touch or overlap.
    fn merge_intervals(&mut self) {
        self.intervals.sort_unstable();
        self.intervals.dedup_by(|later, earlier| {
            let touches = later.0 <= earlier.1;
            if touches {
                earlier.1 = earlier.1.max(later.1);
            }
            touches
        });
    }
}
