//! The flight recorder: the latest entries of every thread.
//!
//! Each finished entry goes to the `ring`, and `gpu` writes what the GPU did there too. A hook leaves
//! a `long_call` in the `inbox`. The thread of `slow/` takes it from there, and reads the `lanes`
//! to explain it. `dump` reads the whole ring.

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
use self::gpu::GpuLane;
#[cfg(feature = "timeline")]
pub(crate) use self::gpu::GpuPosition;
pub(crate) use self::gpu::{GpuInterval, IdlePart, What};
use self::inbox::Inbox;
pub(crate) use self::inbox::SHORTEST_KEPT_NS;
#[cfg(feature = "timeline")]
pub(crate) use self::inbox::{LEAST_STALL_FACTOR, LEAST_STALL_NS, LONGEST};
#[cfg(feature = "timeline")]
pub(crate) use self::lanes::{Direction, Lane};
pub(crate) use self::links::{LinkRange, SpanLinks};
#[cfg(feature = "timeline")]
pub(crate) use self::long_call::Peers;
pub(crate) use self::long_call::{Around, LengthKind, LongCall};
use self::ring::{Cursor, Ring};
use super::Shard;
use super::cell::Cell;
use crate::snapshot::Loss;

pub(crate) struct Timeline {
    ring: Ring,
    pub(crate) inbox: Inbox,
    gpu: GpuLane,
}

/// One thread's way to write to the ring.
pub(crate) struct Writer<'a> {
    ring: &'a Ring,
    cursor: Cursor,
    shard: &'a Shard,
    thread: ThreadName,
}

impl Timeline {
    /// `detail_fields` is how many fields the user has chosen as details.
    pub(crate) fn new(
        bytes: usize,
        detail_fields: usize,
    ) -> Result<Self, std::collections::TryReserveError> {
        Ok(Self { ring: Ring::new(bytes)?, inbox: Inbox::new(detail_fields), gpu: GpuLane::new() })
    }

    /// A writer for the calling thread, which has just taken `shard`.
    pub(crate) fn writer<'a>(&'a self, shard: &'a Shard) -> Writer<'a> {
        let thread = ThreadName::current();
        shard.lane.thread.iter().zip(thread.0).for_each(|(cell, word)| cell.set(word));
        Writer { ring: &self.ring, cursor: Cursor::default(), shard, thread }
    }
}

/// Writes a record to a new block, and adds that to a chain. It returns false if there is none to be had.
#[cold]
fn start_block<const PIECES: usize>(
    ring: &Ring,
    cursor: &mut Cursor,
    (chain, owner): (&Cell, &ThreadName),
    ns: u64,
    record: [&[u64]; PIECES],
) -> bool {
    ring.advance(cursor, chain, &owner.0);
    let is_written = ring.append(cursor, ns, record);
    if is_written {
        chain.set(cursor.serial());
    }
    is_written
}

impl Writer<'_> {
    pub(crate) fn thread(&self) -> ThreadName {
        self.thread
    }

    #[inline(always)]
    pub(crate) fn write(&mut self, entry: &Entry) {
        self.put(entry.end_ns, [&entry.head()]);
    }

    /// Writes a record that has a tail. A whole call may have ended long before `now_ns`, if a child
    /// kept its span open. A block is dated by its last record, and a reader relies on that order.
    pub(crate) fn write_with(&mut self, entry: &Entry, tail: Tail<'_>, now_ns: u64) {
        self.put(now_ns, [&entry.head_for(tail), tail.ancestors, tail.details]);
    }

    #[inline(always)]
    fn put<const PIECES: usize>(&mut self, ns: u64, record: [&[u64]; PIECES]) {
        let Self { ring, cursor, shard, thread } = self;
        if !ring.append(cursor, ns, record)
            && !start_block(ring, cursor, (&shard.lane.chain, thread), ns, record)
        {
            shard.count(Loss::TimelineDropped);
        }
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.ring.release(&mut self.cursor);
    }
}
