//! Reads a stretch of time back from the ring, one thread's lane at a time.

use std::ops::{ControlFlow, RangeInclusive};

use super::Timeline;
use super::entry::{Entry, Tail, ThreadName, records};
use super::ring::Copied;
use crate::record::collect::OpenEntry;
use crate::record::{Recorder, Shard};

/// The entries of one shard. Threads that have had the shard in turn share a lane.
#[derive(Clone, Copy)]
pub(crate) struct Lane<'a> {
    pub(crate) shard_number: u32,
    timeline: &'a Timeline,
    recorder: &'a Recorder,
    shard: &'a Shard,
}

/// A lane has its records in the order of their ends. So going backwards, an entry comes before
/// those inside it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Forwards,
    Backwards,
}

impl Recorder {
    pub(crate) fn lanes(&self) -> impl Iterator<Item = Lane<'_>> {
        (0..self.shards.len() as u32).filter_map(|number| self.lane(number))
    }

    pub(crate) fn lane(&self, shard_number: u32) -> Option<Lane<'_>> {
        let (timeline, shard) = (self.timeline()?, self.shards.get(shard_number)?);
        Some(Lane { shard_number, timeline, recorder: self, shard })
    }
}

impl<'a> Lane<'a> {
    /// The thread that has the lane now.
    pub(crate) fn thread(&self) -> ThreadName {
        ThreadName::of(self.shard)
    }

    /// The entries that its thread is in, the outermost first.
    pub(crate) fn open_entries(self) -> impl Iterator<Item = OpenEntry> + 'a {
        self.recorder.open_entries_of(self.shard)
    }

    /// Visits the records that were written in `time`, and a few on either side. It returns a measure
    /// of the work that it did, which is about the number of records.
    pub(crate) fn read(
        &self,
        time: RangeInclusive<u64>,
        direction: Direction,
        mut visit: impl FnMut(ThreadName, Entry, Tail<'_>) -> ControlFlow<()>,
    ) -> usize {
        let ring = &self.timeline.ring;
        let chain = ring.chain_from(self.shard.lane.chain.get());
        let mut blocks =
            Vec::from_iter(chain.take_while(|(_, latest_ns)| latest_ns >= time.start()));
        let mut work = 1 + blocks.len();
        let too_late = blocks.partition_point(|(_, latest_ns)| latest_ns > time.end());
        // The oldest block that ends too late may still begin in time.
        blocks.drain(..too_late.saturating_sub(1));
        if direction == Direction::Forwards {
            blocks.reverse();
        }
        let mut block = Copied::default();
        for (serial, _) in blocks {
            if !ring.copy(serial, 0, &mut block) {
                continue;
            }
            let thread = ThreadName(block.owner);
            let mut all = records(&block.words).inspect(|_| work += 1);
            let visit = |(entry, tail)| visit(thread, entry, tail);
            let flow = match direction {
                Direction::Forwards => all.try_for_each(visit),
                Direction::Backwards => {
                    let mut list = Vec::with_capacity(block.words.len() / 4);
                    list.extend(all);
                    list.into_iter().rev().try_for_each(visit)
                }
            };
            if flow.is_break() {
                break;
            }
        }
        work
    }
}

impl Timeline {
    /// The time up to which records may have made way for later ones, or zero if none has.
    pub(crate) fn lost_until_ns(&self) -> u64 {
        self.ring.lost_until_ns()
    }

    /// A number that grows by one each time that the ring has been filled.
    pub(crate) fn laps(&self) -> f64 {
        self.ring.laps()
    }
}
