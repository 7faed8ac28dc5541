//! Gives an id to each arrow from an entry to its work on the GPU. Perfetto calls an arrow a *flow*.
//!
//! The start of an entry lists the ids of all the arrows that leave it. The arrow to its time on a
//! stream has the entry's key as its id, and the arrows to its kernels count up from there.

use foldhash::HashMap;

use crate::snapshot::TraceSlice;

/// The most entries whose kernels have been written, and whose starts have not.
const MAX_WAITING_ENTRIES: usize = 28_000;
const MAX_KERNELS_AN_ENTRY: u64 = 10_000;

#[derive(Default)]
pub(super) struct Arrows {
    /// How many kernels have an arrow from each entry, by the entry's key.
    kernels: HashMap<u64, u64>,
    pub(super) left_out: u64,
}

impl Arrows {
    /// Replaces the slice's `from` with the id of the arrow that leads to it. A kernel must come here
    /// before the start of its entry is written.
    pub(super) fn lead_to(&mut self, slice: &mut TraceSlice) {
        let Some(key) = slice.from.filter(|_| !slice.is_timed) else { return };
        let has_room = match self.kernels.get(&key) {
            Some(&kernels) => kernels < MAX_KERNELS_AN_ENTRY,
            None => self.kernels.len() < MAX_WAITING_ENTRIES,
        };
        if has_room {
            let kernels = self.kernels.entry(key).or_default();
            *kernels += 1;
            slice.from = Some(key.wrapping_add(*kernels));
        } else {
            slice.from = None;
            self.left_out += 1;
        }
    }

    /// The ids of the arrows that leave a slice.
    pub(super) fn leaving(&mut self, slice: &TraceSlice) -> impl Iterator<Item = u64> + use<> {
        let kernels = slice.key.and_then(|key| self.kernels.remove(&key)).unwrap_or(0);
        let first = if slice.is_timed && slice.key.is_some() { 0 } else { 1 };
        let key = slice.key.unwrap_or(0);
        (first..=kernels).map(move |number| key.wrapping_add(number))
    }
}
