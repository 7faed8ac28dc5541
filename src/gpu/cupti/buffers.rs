//! The buffers that CUPTI fills. They are lent to it, and used again once they have been read.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::base::sync::lock;

/// A plain flush hands over a buffer only once all its records are complete, so a large one would
/// make the totals lag.
pub(super) const BYTES: usize = 256 << 10;
const MAX_SPARE: usize = 16;

/// They are of words, since records are aligned to 8.
struct Buffers {
    spare: Vec<Vec<u64>>,
    /// By address.
    lent: BTreeMap<usize, Vec<u64>>,
}

static BUFFERS: Mutex<Buffers> = Mutex::new(Buffers { spare: Vec::new(), lent: BTreeMap::new() });

/// How many buffers CUPTI has.
pub(super) fn lent() -> usize {
    lock(&BUFFERS).lent.len()
}

/// The start of [`BYTES`] bytes, which stay there until [`take_back`].
pub(super) fn lend() -> *mut u8 {
    let spare = lock(&BUFFERS).spare.pop();
    let mut words = spare.unwrap_or_else(|| vec![0; BYTES / size_of::<u64>()]);
    let start = words.as_mut_ptr();
    lock(&BUFFERS).lent.insert(start.addr(), words);
    start.cast()
}

/// It leaves alone a buffer that is not ours. CUPTI has one pair of buffer callbacks, so we also get
/// any that an earlier client, such as PyTorch's profiler, had given it.
pub(super) fn take_back(start: *mut u8) {
    let Buffers { spare, lent } = &mut *lock(&BUFFERS);
    let words = lent.remove(&start.addr());
    spare.extend(words.filter(|_| spare.len() < MAX_SPARE));
}
