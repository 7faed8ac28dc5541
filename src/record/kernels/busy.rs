//! The time in which a device ran anything, from runs that overlap and that come in any order.

/// When it holds this many intervals, the earlier half of them becomes a plain sum.
const MAX_INTERVALS: usize = 1 << 16;

pub(super) struct Busy {
    /// Starts and ends, none of them before `settled_until_ns`.
    intervals: Vec<(u64, u64)>,
    settled_ns: u64,
    /// What a run adds before this time is lost, if it comes after tens of thousands of later ones.
    settled_until_ns: u64,
    /// The summed lengths of the runs whose start is not known.
    pub(super) unplaced_ns: u64,
}

impl Default for Busy {
    fn default() -> Self {
        // With all its room from the start, adding a run never allocates.
        let intervals = Vec::with_capacity(MAX_INTERVALS);
        Self { intervals, settled_ns: 0, settled_until_ns: 0, unplaced_ns: 0 }
    }
}

impl Busy {
    pub(super) fn add(&mut self, start_ns: Option<u64>, ns: u64) {
        let Some(start_ns) = start_ns else {
            self.unplaced_ns = self.unplaced_ns.saturating_add(ns);
            return;
        };
        if self.intervals.len() == MAX_INTERVALS {
            self.settle_all_but(MAX_INTERVALS / 2);
        }
        let end_ns = start_ns + ns;
        if end_ns > self.settled_until_ns {
            self.intervals.push((start_ns.max(self.settled_until_ns), end_ns));
        }
    }

    /// Keeps the total, and forgets where the runs were, since the device's clock has stepped back.
    pub(super) fn start_again(&mut self) {
        self.settle_all_but(0);
        self.settled_until_ns = 0;
    }

    fn settle_all_but(&mut self, latest: usize) {
        self.join();
        let earlier = self.intervals.len().saturating_sub(latest);
        for (start_ns, end_ns) in self.intervals.drain(..earlier) {
            self.settled_ns = self.settled_ns.saturating_add(end_ns - start_ns);
            self.settled_until_ns = end_ns;
        }
    }

    /// The time that at least one of the runs with a known start covers.
    pub(super) fn union_ns(&mut self) -> u64 {
        self.join();
        let lengths = self.intervals.iter().map(|(start_ns, end_ns)| end_ns - start_ns);
        lengths.fold(self.settled_ns, u64::saturating_add)
    }

    /// Sorts the intervals, and makes one of any that touch.
    fn join(&mut self) {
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
