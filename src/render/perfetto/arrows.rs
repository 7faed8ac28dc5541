//! Gives an id to each arrow that Perfetto draws from an entry to its work on the GPU. Perfetto
//! calls an arrow a *flow*.
//!
//! The start event of an entry lists the ids of all the arrows that leave the entry. If the entry's
//! key is 100, the arrow to its time on a stream has the id 100, and the arrows to its kernels have
//! 101, 102 and so on. So only the number of each entry's kernels has to be remembered.

use foldhash::HashMap;

use crate::snapshot::TraceSlice;

/// The most entries that are remembered at once. An entry is remembered from when its first kernel
/// is written until its own start is written.
const MAX_WAITING_ENTRIES: usize = 28_000;
/// The most kernels that get an arrow from one entry.
const MAX_KERNELS_AN_ENTRY: u64 = 10_000;

#[derive(Default)]
pub(super) struct Arrows {
    /// How many kernels have an arrow from each entry, by the entry's key.
    kernels: HashMap<u64, u64>,
    /// How many kernels got no arrow, because one of the limits above was reached.
    pub(super) left_out: u64,
}

impl Arrows {
    /// If the slice is a kernel, replaces its `from`, which is the key of the entry that launched
    /// it, with the id of a new arrow. This must be called before that entry's start is written.
    pub(super) fn lead_to(&mut self, slice: &mut TraceSlice) {
        // The arrow to an entry's time on a stream has the entry's key as its id already.
        if slice.is_timed {
            return;
        }
        let Some(key) = slice.from else { return };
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

    /// Returns the ids of the arrows that leave a slice, and forgets the slice.
    pub(super) fn leaving(&mut self, slice: &TraceSlice) -> impl Iterator<Item = u64> + use<> {
        let kernels = slice.key.and_then(|key| self.kernels.remove(&key)).unwrap_or(0);
        let first = if slice.is_timed && slice.key.is_some() { 0 } else { 1 };
        let key = slice.key.unwrap_or(0);
        (first..=kernels).map(move |number| key.wrapping_add(number))
    }
}
