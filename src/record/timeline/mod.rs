//! The flight recorder, which keeps the latest entries of every thread in a fixed amount of memory.
//!
//! A thread writes a record of each finished entry to the `ring`, in the layout of `entry`. `gpu`
//! writes the GPU's work to the same ring. When a call is unusually long, the hook also leaves a
//! `long_call` in the `inbox`. The thread of `slow/` takes the call from there, and explains it by
//! reading the ring back through `lanes`. `dump` reads the whole ring, for a timeline file.

#![cfg_attr(not(feature = "timeline"), allow(dead_code))]

mod details;
mod dump;
mod entry;
mod gpu;
mod inbox;
mod lanes;
mod links;
mod long_call;
mod ring;

pub(crate) use self::details::{Details, MAX_DETAIL_BYTES, SpanDetails, named as named_details};
#[cfg(feature = "timeline")]
pub(crate) use self::details::{MAX_DETAILS, fill as fill_details};
#[cfg(feature = "timeline")]
pub(crate) use self::dump::{CallsInFlight, UnfinishedCall};
pub(crate) use self::entry::{Ancestor, Entry, Kind, MAX_ANCESTORS, SpanKey, Tail, ThreadName};
use self::gpu::GpuChain;
#[cfg(feature = "timeline")]
pub(crate) use self::gpu::GpuPosition;
pub(crate) use self::gpu::{GpuInterval, GpuIntervalKind, IdlePart};
use self::inbox::Inbox;
pub(crate) use self::inbox::SHORTEST_KEPT_NS;
#[cfg(feature = "timeline")]
pub(crate) use self::inbox::{LEAST_STALL_FACTOR, LEAST_STALL_NS, LONGEST_CALLS_KEPT};
#[cfg(feature = "timeline")]
pub(crate) use self::lanes::{Direction, ShardReader};
pub(crate) use self::links::{LinkRange, SpanLinks};
#[cfg(feature = "timeline")]
pub(crate) use self::long_call::Peers;
pub(crate) use self::long_call::{Around, LengthKind, LongCall};
use self::ring::{Cursor, Ring};
use super::Shard;
use super::cell::Cell;
use crate::snapshot::Loss;

/// The flight recorder of one profiler.
pub(crate) struct Timeline {
    ring: Ring,
    pub(crate) inbox: Inbox,
    gpu: GpuChain,
}

/// The handle through which one thread writes to the ring.
pub(crate) struct RingWriter<'a> {
    ring: &'a Ring,
    cursor: Cursor,
    shard: &'a Shard,
    thread: ThreadName,
}

impl Timeline {
    /// Allocates a ring of `bytes`. `detail_fields` is how many fields the user has chosen as
    /// details.
    pub(crate) fn new(
        bytes: usize,
        detail_fields: usize,
    ) -> Result<Self, std::collections::TryReserveError> {
        Ok(Self { ring: Ring::new(bytes)?, inbox: Inbox::new(detail_fields), gpu: GpuChain::new() })
    }

    /// A writer for the calling thread, which has just taken `shard`.
    pub(crate) fn writer<'a>(&'a self, shard: &'a Shard) -> RingWriter<'a> {
        let thread = ThreadName::current();
        for (cell, word) in shard.timeline.thread.iter().zip(thread.0) {
            cell.set(word);
        }
        RingWriter { ring: &self.ring, cursor: Cursor::default(), shard, thread }
    }
}

/// Claims a new block, writes a record to it, and makes it the writer's `latest_block`. It returns
/// false if no block could be claimed.
#[cold]
fn start_block<const PIECES: usize>(
    ring: &Ring,
    cursor: &mut Cursor,
    (latest_block, owner): (&Cell, &ThreadName),
    ns: u64,
    record: [&[u64]; PIECES],
) -> bool {
    ring.advance(cursor, latest_block, &owner.0);
    let is_written = ring.append(cursor, ns, record);
    if is_written {
        latest_block.set(cursor.serial());
    }
    is_written
}

impl RingWriter<'_> {
    pub(crate) fn thread(&self) -> ThreadName {
        self.thread
    }

    /// Writes a record that has no tail.
    #[inline(always)]
    pub(crate) fn write(&mut self, entry: &Entry) {
        self.put(entry.end_ns, [&entry.head()]);
    }

    /// Writes a record that has a tail, and dates it `now_ns`.
    ///
    /// Readers rely on the dates of a thread's blocks being in order, and a block has the date of
    /// its last record. So the record's own end cannot always serve as its date: a whole call is
    /// written long after its end if a child kept its span open.
    pub(crate) fn write_with(&mut self, entry: &Entry, tail: Tail<'_>, now_ns: u64) {
        self.put(now_ns, [&entry.head_for(tail), tail.ancestors, tail.details]);
    }

    #[inline(always)]
    fn put<const PIECES: usize>(&mut self, ns: u64, record: [&[u64]; PIECES]) {
        let Self { ring, cursor, shard, thread } = self;
        if !ring.append(cursor, ns, record)
            && !start_block(ring, cursor, (&shard.timeline.latest_block, thread), ns, record)
        {
            shard.count(Loss::TimelineDropped);
        }
    }
}

impl Drop for RingWriter<'_> {
    fn drop(&mut self) {
        self.ring.release(&mut self.cursor);
    }
}
