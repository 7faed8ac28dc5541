//! The time in which a device ran anything, from runs that overlap and that come in any order.

/// When it holds this many intervals, the earlier half of them becomes a plain sum.
const MAX_INTERVALS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Busy {
    /// Starts and ends, none of them before `settled_until_ns`.
    intervals: Vec<(u64, u64)>,
    settled_ns: u64,
    /// What a run adds before this time is lost, if it comes after tens of thousands of later ones.
    settled_until_ns: u64,
}

impl Busy {
    pub(super) fn add(&mut self, start_ns: u64, end_ns: u64) {
        if self.intervals.len() == MAX_INTERVALS {
            self.join();
            let extra = self.intervals.len().saturating_sub(MAX_INTERVALS / 2);
            for (start_ns, end_ns) in self.intervals.drain(..extra) {
                self.settled_ns = self.settled_ns.saturating_add(end_ns - start_ns);
                self.settled_until_ns = end_ns;
            }
        }
        if end_ns > self.settled_until_ns {
            self.intervals.push((start_ns.max(self.settled_until_ns), end_ns));
        }
    }

    pub(super) fn total_ns(&mut self) -> u64 {
        self.join();
        let lengths = self.intervals.iter().map(|(start_ns, end_ns)| end_ns - start_ns);
        lengths.fold(self.settled_ns, u64::saturating_add)
    }

    /// Sorts the intervals, and makes one of any that touch.
    fn join(&mut self) {
        self.intervals.sort();
        self.intervals.dedup_by(|later, earlier| {
            let touches = later.0 <= earlier.1;
            if touches {
                earlier.1 = earlier.1.max(later.1);
            }
            touches
        });
    }
}
