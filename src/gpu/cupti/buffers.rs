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
    /// By address, each with the time on the profiler's clock at which it was lent.
    lent: BTreeMap<usize, (Vec<u64>, u64)>,
    /// How many have come back so far.
    returned: u64,
}

static BUFFERS: Mutex<Buffers> =
    Mutex::new(Buffers { spare: Vec::new(), lent: BTreeMap::new(), returned: 0 });

/// How many buffers CUPTI has.
pub(super) fn lent() -> usize {
    lock(&BUFFERS).lent.len()
}

/// How many buffers CUPTI has given back so far.
pub(super) fn returned() -> u64 {
    lock(&BUFFERS).returned
}

/// When the oldest buffer that CUPTI has was lent, leaving out the one that begins at `except`. CUPTI
/// makes room for a record at its launch, so all the work that began before that time has been handed over.
pub(super) fn held_since_ns(except: *const u8) -> Option<u64> {
    let buffers = lock(&BUFFERS);
    let others = buffers.lent.iter().filter(|(address, _)| **address != except.addr());
    others.map(|(_, (_, lent_ns))| *lent_ns).min()
}

/// The start of [`BYTES`] bytes, which stay there until [`take_back`].
pub(super) fn lend(now_ns: u64) -> *mut u8 {
    let spare = lock(&BUFFERS).spare.pop();
    let mut words = spare.unwrap_or_else(|| vec![0; BYTES / size_of::<u64>()]);
    let start = words.as_mut_ptr();
    lock(&BUFFERS).lent.insert(start.addr(), (words, now_ns));
    start.cast()
}

/// It leaves alone a buffer that is not ours. CUPTI has one pair of buffer callbacks, so we also get
/// any that an earlier client, such as PyTorch's profiler, had given it.
pub(super) fn take_back(start: *mut u8) {
    let Buffers { spare, lent, returned } = &mut *lock(&BUFFERS);
    *returned += 1;
    let words = lent.remove(&start.addr()).map(|(words, _)| words);
    spare.extend(words.filter(|_| spare.len() < MAX_SPARE));
}
