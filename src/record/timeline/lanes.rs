//! Reads one thread's records for a period of time back from the ring.

use std::ops::{ControlFlow, RangeInclusive};

use super::Timeline;
use super::entry::{Entry, Tail, ThreadName, records};
use super::ring::BlockCopy;
use crate::record::collect::OpenEntry;
use crate::record::{Recorder, Shard};

/// A reader of the records that were written for one shard. Those are one thread's records, or
/// those of several threads if the shard has passed from one to the next.
#[derive(Clone, Copy)]
pub(crate) struct ShardReader<'a> {
    pub(crate) shard_number: u32,
    timeline: &'a Timeline,
    recorder: &'a Recorder,
    shard: &'a Shard,
}

/// The order in which to read records. A thread writes them in the order of their ends, so going
/// backwards gives an entry before the entries inside it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Forwards,
    Backwards,
}

impl Recorder {
    pub(crate) fn lanes(&self) -> impl Iterator<Item = ShardReader<'_>> {
        (0..self.shards.len() as u32).filter_map(|number| self.lane(number))
    }

    pub(crate) fn lane(&self, shard_number: u32) -> Option<ShardReader<'_>> {
        let (timeline, shard) = (self.timeline()?, self.shards.get(shard_number)?);
        Some(ShardReader { shard_number, timeline, recorder: self, shard })
    }
}

impl<'a> ShardReader<'a> {
    /// The thread that has the shard now.
    pub(crate) fn thread(&self) -> ThreadName {
        ThreadName::of(self.shard)
    }

    /// The entries that the shard's thread is in, the outermost first.
    pub(crate) fn open_entries(self) -> impl Iterator<Item = OpenEntry> + 'a {
        self.recorder.open_entries_of(self.shard)
    }

    /// Visits the records that were written in `time`, until `visit` breaks. Blocks are read whole,
    /// so it also visits some records on either side. It returns the cost of the reading, which is
    /// about the number of records that it decoded.
    pub(crate) fn read(
        &self,
        time: RangeInclusive<u64>,
        direction: Direction,
        mut visit: impl FnMut(ThreadName, Entry, Tail<'_>) -> ControlFlow<()>,
    ) -> usize {
        let ring = &self.timeline.ring;
        let chain = ring.chain_from(self.shard.timeline.latest_block.get());
        let mut blocks =
            Vec::from_iter(chain.take_while(|(_, latest_ns)| latest_ns >= time.start()));
        let mut cost = 1 + blocks.len();
        let too_late = blocks.partition_point(|(_, latest_ns)| latest_ns > time.end());
        // The blocks are listed newest first. Of those that end after `time`, keep the oldest,
        // since it may begin within `time`.
        blocks.drain(..too_late.saturating_sub(1));
        if direction == Direction::Forwards {
            blocks.reverse();
        }
        let mut block = BlockCopy::default();
        for (serial, _) in blocks {
            if !ring.copy(serial, 0, &mut block) {
                continue;
            }
            let thread = ThreadName(block.owner);
            let flow = match direction {
                Direction::Forwards => records(&block.words).try_for_each(|(entry, tail)| {
                    cost += 1;
                    visit(thread, entry, tail)
                }),
                Direction::Backwards => {
                    // Records differ in length, so they can be decoded only from the first on.
                    let mut list = Vec::with_capacity(block.words.len() / 4);
                    list.extend(records(&block.words));
                    cost += list.len();
                    list.into_iter().rev().try_for_each(|(entry, tail)| visit(thread, entry, tail))
                }
            };
            if flow.is_break() {
                break;
            }
        }
        cost
    }
}

impl Timeline {
    /// The time up to which records may have been overwritten, or zero if none has been.
    pub(crate) fn lost_until_ns(&self) -> u64 {
        self.ring.lost_until_ns()
    }

    /// How many times the writers have gone round the ring.
    pub(crate) fn laps(&self) -> f64 {
        self.ring.laps()
    }
}
