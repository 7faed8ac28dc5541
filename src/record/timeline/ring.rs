//! The flight recorder's memory: a ring of blocks, which threads fill with no lock.
//!
//! A writer claims the oldest block, has it to itself until it is full, and then claims the next.
//! So memory is fixed however many threads there are, and a busy thread can use nearly all of it.
//! A reader copies a block and then checks that no one has claimed it meanwhile.

use std::collections::TryReserveError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::base::sync::AtomicU64;
use crate::record::cell::Cell;

/// The words that say whose a block is.
pub(super) type Owner = [u64; 5];

/// With these a block takes 4 KiB.
const BLOCK_WORDS: usize = 504;
const WORDS_A_LINE: usize = 8;

// A block's state has the number of words written in its low bits, and its serial in the top ones.
const LEN: u64 = (1 << 10) - 1;
/// A writer has it.
const HELD: u64 = 1 << 10;
/// It was held for so long that it is no longer the oldest, and so is passed over once.
const LATE: u64 = 1 << 11;
const SERIAL_SHIFT: u32 = 12;

/// After it has found every block held, a writer drops this many records before it looks again.
const RECORDS_TO_REST: u32 = 4096;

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
    /// Each try at a block takes the next serial, which also says where that block is.
    next_serial: AtomicU64,
    /// The time of the latest record that has made way.
    lost_until_ns: AtomicU64,
}

/// One writer's place in the ring.
#[derive(Default)]
pub(super) struct Cursor {
    index: usize,
    /// The state of the block that it holds, or zero.
    state: u64,
    resting: u32,
}

/// A reader's copy of a block.
#[derive(Default)]
pub(super) struct Copied {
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
    /// All of its memory is touched here, so that no hook meets a page fault.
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

    /// The time up to which records may have made way, or zero if none has.
    pub(super) fn lost_until_ns(&self) -> u64 {
        self.lost_until_ns.load(Acquire)
    }

    /// Adds a record that dates from `ns`, and is given in pieces. It returns false if the cursor's
    /// block has no room.
    #[inline(always)]
    pub(super) fn append<const PIECES: usize>(
        &self,
        cursor: &mut Cursor,
        ns: u64,
        record: [&[u64]; PIECES],
    ) -> bool {
        let (block, used) = (&self.blocks[cursor.index], (cursor.state & LEN) as usize);
        let len: usize = record.iter().map(|piece| piece.len()).sum();
        let Some(mut room) = block.words.get(used..used + len).filter(|_| cursor.state != 0) else {
            return false;
        };
        for piece in record {
            room.iter().zip(piece).for_each(|(cell, &word)| cell.set(word));
            room = &room[piece.len()..];
        }
        block.latest_ns.set(ns);
        cursor.state += len as u64;
        block.state.store(cursor.state, Release);
        true
    }

    /// Moves the cursor to an empty block, unless other writers hold them all. `chain` has the
    /// serial of the writer's latest block, from which a reader can find the earlier ones.
    #[cold]
    pub(super) fn advance(&self, cursor: &mut Cursor, chain: &Cell, owner: &Owner) {
        self.release(cursor);
        if cursor.resting > 0 {
            return cursor.resting -= 1;
        }
        // The first round may do no more than take `LATE` off the blocks.
        let Some((index, state)) = (0..2 * self.blocks.len()).find_map(|_| self.claim()) else {
            return cursor.resting = RECORDS_TO_REST;
        };
        let block = &self.blocks[index];
        self.lost_until_ns.fetch_max(block.latest_ns.get(), AcqRel);
        block.previous.set(chain.get());
        block.owner.iter().zip(owner).for_each(|(cell, &word)| cell.set(word));
        // The block has long left the cache. Its lines come back far sooner together than one by one.
        block.words.iter().step_by(WORDS_A_LINE).for_each(|cell| cell.set(0));
        *cursor = Cursor { index, state, resting: 0 };
    }

    fn claim(&self) -> Option<(usize, u64)> {
        let serial = self.next_serial.fetch_add(1, Relaxed);
        let (index, claimed) = (self.index_of(serial), serial << SERIAL_SHIFT | HELD);
        let change = |state: u64| match state & (HELD | LATE) {
            0 => Some(claimed),
            LATE => Some(state - LATE),
            _ => None,
        };
        let before = self.blocks[index].state.fetch_update(AcqRel, Acquire, change).ok()?;
        (before & LATE == 0).then_some((index, claimed))
    }

    /// Lets other writers have the cursor's block, once it is the oldest.
    pub(super) fn release(&self, cursor: &mut Cursor) {
        if cursor.state != 0 {
            let age = self.next_serial.load(Relaxed).saturating_sub(cursor.serial());
            let late = if age > self.blocks.len() as u64 / 2 { LATE } else { 0 };
            self.blocks[cursor.index].state.store(cursor.state & !HELD | late, Release);
            cursor.state = 0;
        }
    }

    fn index_of(&self, serial: u64) -> usize {
        (serial % self.blocks.len() as u64) as usize
    }

    /// Copies a block, if it is still there and has a record from `since_ns` or later.
    pub(super) fn copy(&self, serial: u64, since_ns: u64, to: &mut Copied) -> bool {
        let block = &self.blocks[self.index_of(serial)];
        let state = block.state.load(Acquire);
        // The owner of an empty block may not be written yet.
        if state >> SERIAL_SHIFT != serial || state & LEN == 0 || block.latest_ns.get() < since_ns {
            return false;
        }
        (to.serial, to.previous) = (serial, block.previous.get());
        to.owner = block.owner.each_ref().map(Cell::get);
        to.words.clear();
        to.words.extend(block.words[..(state & LEN) as usize].iter().map(Cell::get));
        // Whoever has read a word of a later writer's now sees that writer's claim too.
        block.state.load(Acquire) >> SERIAL_SHIFT == serial
    }

    /// The blocks of a chain that are still there, from this one back, each with the time of its
    /// latest record.
    pub(super) fn chain_from(&self, mut next: u64) -> impl Iterator<Item = (u64, u64)> {
        std::iter::from_fn(move || {
            let (serial, block) = (next, &self.blocks[self.index_of(next)]);
            let latest_ns = block.latest_ns.get();
            next = block.previous.get();
            let is_there = serial != 0 && block.state.load(Acquire) >> SERIAL_SHIFT == serial;
            is_there.then_some((serial, latest_ns))
        })
    }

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
    /// The serial of the block that it holds, or zero.
    pub(super) fn serial(&self) -> u64 {
        self.state >> SERIAL_SHIFT
    }
}
