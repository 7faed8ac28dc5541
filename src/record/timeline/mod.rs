//! The flight recorder: the latest entries of every thread, and the slow calls among them.
//!
//! Each finished entry goes to the `ring`. If it was long, `choice` decides whether it is slow,
//! `explain` reads its descendants back from the ring, `late` adds those that have outlasted it, and
//! `kept` holds the result, unless `rivals` finds that stall listed already. `collect` gives the kept
//! calls names for a snapshot.
//! `gpu` writes what the GPU did, and `joined` adds that to the calls.
//! `dump` reads the whole ring.

#![cfg_attr(not(feature = "timeline"), allow(dead_code))]

mod choice;
mod collect;
mod details;
mod dump;
mod entry;
mod explain;
mod gpu;
mod joined;
mod kept;
mod late;
mod links;
mod ring;
mod rivals;
mod usual;

use self::choice::Choice;
pub(crate) use self::choice::{Candidate, Measure, SHORTEST_SLOW_NS};
#[cfg(feature = "timeline")]
pub(crate) use self::details::MAX_DETAILS;
pub(crate) use self::details::{Details, MAX_DETAIL_BYTES, SpanDetails, named as named_details};
#[cfg(feature = "timeline")]
pub(crate) use self::dump::{CallsInFlight, UnfinishedCall};
pub(crate) use self::entry::{Entry, Kind, MAX_ANCESTORS, SpanKey};
use self::entry::{Tail, ThreadName};
pub(crate) use self::explain::Facts;
use self::gpu::GpuLane;
pub(crate) use self::gpu::{GpuWork, What};
use self::kept::Kept;
pub(crate) use self::late::Ancestors;
pub(crate) use self::links::{Links, SpanLinks};
use self::ring::{Copied, Cursor, Ring};
use super::Shard;
use super::cell::Cell;
use crate::snapshot::Loss;

pub(crate) struct Timeline {
    ring: Ring,
    choice: Choice,
    kept: Kept,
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
    pub(crate) fn new(bytes: usize) -> Result<Self, std::collections::TryReserveError> {
        Ok(Self {
            ring: Ring::new(bytes)?,
            choice: Choice::default(),
            kept: Kept::new(),
            gpu: GpuLane::new(),
        })
    }

    /// A writer for the calling thread, which has just taken `shard`.
    pub(crate) fn writer<'a>(&'a self, shard: &'a Shard) -> Writer<'a> {
        let thread = ThreadName::current();
        shard.lane.thread.iter().zip(thread.0).for_each(|(cell, word)| cell.set(word));
        Writer { ring: &self.ring, cursor: Cursor::default(), shard, thread }
    }

    /// Gives `read` the blocks of a chain that have records from `since_ns` on, the latest first, for as
    /// long as it returns true.
    fn read_chain(&self, chain: &Cell, since_ns: u64, mut read: impl FnMut(&Copied) -> bool) {
        let (mut serial, mut block) = (chain.get(), Copied::default());
        while self.ring.copy(serial, since_ns, &mut block) && read(&block) {
            serial = block.previous;
        }
    }
}

/// Writes a record to a new block, and adds that to a chain. It returns false if there is none to be had.
#[cold]
fn start_block(
    ring: &Ring,
    cursor: &mut Cursor,
    (chain, owner): (&Cell, &ThreadName),
    ns: u64,
    record: &[u64],
) -> bool {
    ring.advance(cursor, chain, &owner.0);
    let is_written = ring.append(cursor, ns, record);
    if is_written {
        chain.set(cursor.serial());
    }
    is_written
}

impl Writer<'_> {
    #[cfg(feature = "kernels")]
    pub(crate) fn thread_id(&self) -> u64 {
        self.thread.id()
    }

    #[inline(always)]
    pub(crate) fn write(&mut self, entry: &Entry) {
        self.put(entry.end_ns, &entry.head());
    }

    /// Writes an entry with the keys of its span's ancestors, or with details.
    pub(crate) fn write_with(&mut self, entry: &Entry, ancestors: &[SpanKey], details: &[u64]) {
        let keys = ancestors.iter().map(|key| key.0.into()).take(MAX_ANCESTORS);
        let ancestors = &arrayvec::ArrayVec::<u64, MAX_ANCESTORS>::from_iter(keys);
        self.put(entry.end_ns, &entry.with_tail(Tail { ancestors, details }));
    }

    /// Writes a whole call. It may have ended long before `now_ns`, if a child kept its span open.
    /// A block is dated by its last record, and a reader stops at the first block that is too old.
    pub(crate) fn write_call(&mut self, call: &Entry, details: &[u64], now_ns: u64) {
        self.put(now_ns, &call.with_tail(Tail { ancestors: &[], details }));
    }

    #[inline(always)]
    fn put(&mut self, ns: u64, record: &[u64]) {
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
