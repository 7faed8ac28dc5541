//! The flight recorder's memory: a ring of 4 KiB blocks, which threads fill with no lock.
//!
//! A writer claims the oldest block, has it to itself until it is full, and then claims the block
//! that is oldest by then. So the memory is fixed however many threads there are, and a busy thread
//! can use nearly all of it. A reader copies a block, and then checks that no writer has claimed it
//! meanwhile.
//!
//! Each claim gives the block a new *serial* number, by which readers refer to it. A block also
//! stores the serial of its writer's previous block. Those links make a *chain*, along which a
//! reader can go back through one writer's records.

use std::collections::TryReserveError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::base::sync::AtomicU64;
use crate::record::cell::Cell;

/// The words that identify a block's writer.
pub(super) type Owner = [u64; 5];

/// How many words of records a block holds. With its other fields, a block then takes 4 KiB.
const BLOCK_WORDS: usize = 504;
const WORDS_PER_CACHE_LINE: usize = 8;

// A block's state is one word. It has the number of words written in its low bits, then the two
// flags below, and then the block's serial.
const LEN_MASK: u64 = (1 << 10) - 1;
/// A writer is filling the block, so no other may claim it.
const HELD: u64 = 1 << 10;
/// The block was held for over half a turn of the ring. Its records are therefore newer than its
/// position suggests, and the next writer that comes to it passes it over.
const SKIP_ONCE: u64 = 1 << 11;
const SERIAL_SHIFT: u32 = 12;

/// A writer that has found every block held drops this many records before it searches again.
const RECORDS_DROPPED_BEFORE_RETRY: u32 = 4096;

struct Block<const WORDS: usize> {
    state: AtomicU64,
    /// The serial of the block before it in its chain, or zero.
    previous: Cell,
    /// The time of its latest record.
    latest_ns: Cell,
    owner: [Cell; 5],
    words: [Cell; WORDS],
}

/// Only `tests/loom` has blocks of another size.
pub(super) struct Ring<const WORDS: usize = BLOCK_WORDS> {
    blocks: Box<[Block<WORDS>]>,
    /// Each attempt to claim a block takes the next serial. The serial modulo the number of blocks
    /// is the index of the block to try.
    next_serial: AtomicU64,
    /// The time of the latest record that has been overwritten.
    lost_until_ns: AtomicU64,
}

/// One writer's position in the ring.
#[derive(Default)]
pub(super) struct Cursor {
    index: usize,
    /// The state of the block that the writer holds, or zero if it holds none.
    state: u64,
    /// How many more records the writer drops before it searches for a block again.
    records_to_drop: u32,
}

/// A reader's copy of a block.
#[derive(Default)]
pub(super) struct BlockCopy {
    pub(super) serial: u64,
    pub(super) previous: u64,
    pub(super) owner: Owner,
    pub(super) words: Vec<u64>,
}

impl Ring {
    pub(super) fn new(bytes: usize) -> Result<Self, TryReserveError> {
        Self::with_blocks(bytes / size_of::<Block<BLOCK_WORDS>>())
    }
}

impl<const WORDS: usize> Ring<WORDS> {
    /// Allocates a ring of `len` blocks. It writes to all the memory now, so that no hook meets a
    /// page fault.
    pub(super) fn with_blocks(len: usize) -> Result<Self, TryReserveError> {
        let block = || Block {
            state: AtomicU64::new(0),
            previous: Cell::new(0),
            latest_ns: Cell::new(0),
            owner: std::array::from_fn(|_| Cell::new(0)),
            words: std::array::from_fn(|_| Cell::new(0)),
        };
        let mut blocks = Vec::new();
        blocks.try_reserve_exact(len)?;
        blocks.resize_with(len, block);
        let (next_serial, lost_until_ns) = (AtomicU64::new(1), AtomicU64::new(0));
        Ok(Self { blocks: blocks.into(), next_serial, lost_until_ns })
    }

    /// The time up to which records may have been overwritten, or zero if none has been.
    pub(super) fn lost_until_ns(&self) -> u64 {
        self.lost_until_ns.load(Acquire)
    }

    /// Adds a record to the cursor's block, and dates the block `ns`. The record is given as slices
    /// that are written one after another. It returns false if the cursor has no block, or if the
    /// block has no room.
    #[inline(always)]
    pub(super) fn append<const PIECES: usize>(
        &self,
        cursor: &mut Cursor,
        ns: u64,
        record: [&[u64]; PIECES],
    ) -> bool {
        let (block, used) = (&self.blocks[cursor.index], (cursor.state & LEN_MASK) as usize);
        let len: usize = record.iter().map(|piece| piece.len()).sum();
        let Some(mut room) = block.words.get(used..used + len).filter(|_| cursor.state != 0) else {
            return false;
        };
        for piece in record {
            for (cell, &word) in room.iter().zip(piece) {
                cell.set(word);
            }
            room = &room[piece.len()..];
        }
        block.latest_ns.set(ns);
        cursor.state += len as u64;
        block.state.store(cursor.state, Release);
        true
    }

    /// Releases the cursor's block and claims a new one. If other writers hold every block, the
    /// cursor is left with none. `latest_block` has the serial of the writer's latest block, to
    /// which the new block links back.
    #[cold]
    pub(super) fn advance(&self, cursor: &mut Cursor, latest_block: &Cell, owner: &Owner) {
        self.release(cursor);
        if cursor.records_to_drop > 0 {
            cursor.records_to_drop -= 1;
            return;
        }
        // Go round the ring twice, since the first turn may only clear the blocks' `SKIP_ONCE`
        // flags.
        let Some((index, state)) = (0..2 * self.blocks.len()).find_map(|_| self.claim()) else {
            cursor.records_to_drop = RECORDS_DROPPED_BEFORE_RETRY;
            return;
        };
        let block = &self.blocks[index];
        self.lost_until_ns.fetch_max(block.latest_ns.get(), AcqRel);
        block.previous.set(latest_block.get());
        for (cell, &word) in block.owner.iter().zip(owner) {
            cell.set(word);
        }
        // The block left the cache long ago. Touch each of its cache lines now, because the
        // processor fetches them far faster together than one at a time.
        for cell in block.words.iter().step_by(WORDS_PER_CACHE_LINE) {
            cell.set(0);
        }
        *cursor = Cursor { index, state, records_to_drop: 0 };
    }

    /// Tries to claim the next block of the ring, and returns its index and its new state.
    fn claim(&self) -> Option<(usize, u64)> {
        let serial = self.next_serial.fetch_add(1, Relaxed);
        let (index, claimed) = (self.index_of(serial), serial << SERIAL_SHIFT | HELD);
        let change = |state: u64| match state & (HELD | SKIP_ONCE) {
            0 => Some(claimed),
            SKIP_ONCE => Some(state - SKIP_ONCE),
            _ => None,
        };
        let before = self.blocks[index].state.fetch_update(AcqRel, Acquire, change).ok()?;
        (before & SKIP_ONCE == 0).then_some((index, claimed))
    }

    /// Gives up the cursor's block. Its records stay readable until another writer comes round to
    /// claim it.
    pub(super) fn release(&self, cursor: &mut Cursor) {
        if cursor.state != 0 {
            let age = self.next_serial.load(Relaxed).saturating_sub(cursor.serial());
            let skip = if age > self.blocks.len() as u64 / 2 { SKIP_ONCE } else { 0 };
            self.blocks[cursor.index].state.store(cursor.state & !HELD | skip, Release);
            cursor.state = 0;
        }
    }

    fn index_of(&self, serial: u64) -> usize {
        (serial % self.blocks.len() as u64) as usize
    }

    /// Copies the block that has this serial into `to`. It returns false if the block has been
    /// claimed again, is empty, or has no record from `since_ns` or later.
    pub(super) fn copy(&self, serial: u64, since_ns: u64, to: &mut BlockCopy) -> bool {
        let block = &self.blocks[self.index_of(serial)];
        let state = block.state.load(Acquire);
        // The owner of an empty block may not be written yet.
        if state >> SERIAL_SHIFT != serial
            || state & LEN_MASK == 0
            || block.latest_ns.get() < since_ns
        {
            return false;
        }
        (to.serial, to.previous) = (serial, block.previous.get());
        to.owner = block.owner.each_ref().map(Cell::get);
        to.words.clear();
        to.words.extend(block.words[..(state & LEN_MASK) as usize].iter().map(Cell::get));
        // If the copy has any word from a later writer, this load is sure to see that writer's
        // claim.
        block.state.load(Acquire) >> SERIAL_SHIFT == serial
    }

    /// Follows a writer's chain back from the block whose serial is `next`, until it reaches a
    /// block that has been claimed again. It gives each block's serial and the time of its latest
    /// record.
    pub(super) fn chain_from(&self, mut next: u64) -> impl Iterator<Item = (u64, u64)> {
        std::iter::from_fn(move || {
            let (serial, block) = (next, &self.blocks[self.index_of(next)]);
            let latest_ns = block.latest_ns.get();
            next = block.previous.get();
            let is_there = serial != 0 && block.state.load(Acquire) >> SERIAL_SHIFT == serial;
            is_there.then_some((serial, latest_ns))
        })
    }

    /// How many times the writers have gone round the ring.
    pub(super) fn laps(&self) -> f64 {
        self.next_serial.load(Relaxed) as f64 / self.blocks.len() as f64
    }

    /// The serials of all blocks, the oldest first.
    pub(super) fn serials(&self) -> Vec<u64> {
        let serial = |block: &Block<WORDS>| block.state.load(Acquire) >> SERIAL_SHIFT;
        let mut serials: Vec<u64> = self.blocks.iter().map(serial).collect();
        serials.sort_unstable();
        serials
    }
}

impl Cursor {
    /// The serial of the block that the writer holds, or zero if it holds none.
    pub(super) fn serial(&self) -> u64 {
        self.state >> SERIAL_SHIFT
    }
}
