//! The buffers that CUPTI writes its records to. We lend each to CUPTI, and use it again once it
//! has come back and been read.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::base::sync::lock;

/// The size of a buffer. Unless a flush is forced, CUPTI hands over a buffer only once all its
/// records are complete, so larger buffers would make the totals lag.
pub(super) const BYTES: usize = 256 << 10;
const MAX_SPARE: usize = 16;

/// A buffer is a `Vec<u64>`, because records must be aligned to 8 bytes.
struct Buffers {
    spare: Vec<Vec<u64>>,
    /// The buffers that CUPTI has, by address. Each has the time on our clock at which it was lent.
    lent: BTreeMap<usize, (Vec<u64>, u64)>,
    /// How many buffers have come back so far.
    returned: u64,
}

static BUFFERS: Mutex<Buffers> =
    Mutex::new(Buffers { spare: Vec::new(), lent: BTreeMap::new(), returned: 0 });

/// How many buffers CUPTI has.
pub(super) fn lent_count() -> usize {
    lock(&BUFFERS).lent.len()
}

/// How many buffers CUPTI has given back so far.
pub(super) fn returned_count() -> u64 {
    lock(&BUFFERS).returned
}

/// The time at which we lent the oldest of the buffers that CUPTI still has, not counting the
/// buffer that begins at `except`. CUPTI reserves room for a record when the work is launched. So
/// the records of all work that began before this time have been handed over.
pub(super) fn held_since_ns(except: *const u8) -> Option<u64> {
    let buffers = lock(&BUFFERS);
    let others = buffers.lent.iter().filter(|(address, _)| **address != except.addr());
    others.map(|(_, (_, lent_ns))| *lent_ns).min()
}

/// Gives the start of a buffer of [`BYTES`] bytes, which stays valid until [`take_back`].
pub(super) fn lend(now_ns: u64) -> *mut u8 {
    let spare = lock(&BUFFERS).spare.pop();
    let mut words = spare.unwrap_or_else(|| vec![0; BYTES / size_of::<u64>()]);
    let start = words.as_mut_ptr();
    lock(&BUFFERS).lent.insert(start.addr(), (words, now_ns));
    start.cast()
}

/// Takes back a buffer that CUPTI has returned, and leaves it alone if we did not lend it. CUPTI
/// has only one pair of callbacks for buffers, so we also get any buffer that an earlier client,
/// such as PyTorch's profiler, had given it.
pub(super) fn take_back(start: *mut u8) {
    let Buffers { spare, lent, returned } = &mut *lock(&BUFFERS);
    *returned += 1;
    if let Some((words, _)) = lent.remove(&start.addr())
        && spare.len() < MAX_SPARE
    {
        spare.push(words);
    }
}
