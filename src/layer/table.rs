//! A table with an element for each live span, which is found from the span's id with no lock.
//!
//! A `Registry` makes an id from three numbers: a position in a thread's slab, that thread's
//! number, and a generation. No two live spans have the same position and thread, and freed
//! positions are soon used again, so those two numbers make a dense index. The ids that our own
//! subscribers give out are laid out in the same way.
//!
//! An element outlives its span and passes to a later span, so each element has to store the whole
//! id of the span that it belongs to now. Generations wrap after 8,191 spans, so an id tells apart
//! only spans that are alive together.

use crate::base::paged::Chunked;
use crate::base::sync::OnceLock;

/// How many of an id's low bits hold the position. The thread's number comes next.
const POSITION_BITS: u32 = usize::BITS / 2 + 6;
const THREADS: u64 = if usize::BITS == 64 { 4096 } else { 128 };
/// The most positions for one thread. Its live spans would fill the address space, or half a
/// terabyte, before there were this many.
const SPANS_PER_THREAD: u64 = if usize::BITS == 64 { 1 << 32 } else { 1 << 22 };

/// The top bit of the position. It is never set in an id, since no slab grows that far.
pub(super) const SPARE_BIT: u64 = 1 << (POSITION_BITS - 1);

/// The thread's number and the position that are in an id.
#[inline]
fn locate(id: u64) -> (usize, u32) {
    (((id >> POSITION_BITS) % THREADS) as usize, (id % SPANS_PER_THREAD) as u32)
}

pub(super) struct SpanTable<T>(Box<[OnceLock<Box<Chunked<T>>>]>);

impl<T> Default for SpanTable<T> {
    fn default() -> Self {
        Self((0..THREADS).map(|_| OnceLock::new()).collect())
    }
}

impl<T: Default> SpanTable<T> {
    /// The element for an id, if it has been allocated. It may still be an earlier span's.
    #[inline(always)]
    pub(super) fn get(&self, id: u64) -> Option<&T> {
        let (thread, position) = locate(id);
        self.0.get(thread)?.get()?.get(position)
    }

    /// Every element that has been allocated.
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let threads = self.0.iter().filter_map(OnceLock::get);
        threads.flat_map(|elements| elements.iter().map(|(_, element)| element))
    }

    /// The element for an id, which is allocated if need be.
    #[inline]
    pub(super) fn at(&self, id: u64) -> &T {
        self.get(id).unwrap_or_else(|| self.allocate(id))
    }

    #[cold]
    fn allocate(&self, id: u64) -> &T {
        let (thread, position) = locate(id);
        // Allocate before `get_or_init`, since an allocator that opens spans may come back here.
        let new = Box::default();
        self.0[thread].get_or_init(|| new).at(position)
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use super::SpanTable;

    #[test]
    fn spans_of_one_thread_that_are_millions_apart_have_elements_of_their_own() {
        let table = SpanTable::<u8>::default();
        assert!(!std::ptr::eq(table.at(5), table.at(5 + (1 << 22))));
    }
}
