//! Which span each thread was in, moment by moment, for the recent past.
//!
//! A gap on the GPU is found only when the records of its work arrive, by which time the launching
//! thread has moved on. So each thread writes a *step* whenever its innermost entry changes, and a
//! launch keeps a [`Bookmark`] among those steps. The gap is explained by reading back from there.
//!
//! Every thread has a short ring of steps, since any thread may come to launch. A thread that has
//! launched gets a long ring. It also sums each block of steps by span, and keeps those *summaries*
//! for longer still, since a gap may be long just because the host ran millions of spans in it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arrayvec::ArrayVec;

use crate::base::paged::Chunked;
use crate::base::sync::OnceLock;
use crate::record::places::NodeId;
use crate::record::{Place, SeriesId};

/// A step takes 16 bytes, and a summary 256.
const SHORT_STEPS: usize = 1 << 12;
const LONG_STEPS: usize = 1 << 18;
const SUMMARIES: usize = 1 << 12;
/// The first threads that launch get a long ring at once. The other rings are for those that need one, so
/// that a pool which copies a model's weights cannot take them all.
const EAGER_LONG_RINGS: usize = 8;
const MAX_LONG_RINGS: usize = 24;

const STEPS_A_BLOCK: u64 = 1 << 10;
/// If a block has more spans than this, the time of the others is left out of its summary.
const SPANS_A_SUMMARY: usize = 15;

/// Where a thread is: its innermost entry's series and node, and whether it is inside a `gpu.wait`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Whereabouts(u64);

impl Whereabouts {
    /// It is zero, so that a part of a ring that was never written says nothing.
    const UNKNOWN: Self = Self(0);
    const IS_KNOWN: u64 = 1 << 63;
    const IS_WAITING: u64 = 1 << 62;

    #[inline]
    pub(crate) fn new(innermost: Option<Place>, is_waiting: bool) -> Self {
        let place = innermost.unwrap_or(Place::NOWHERE);
        let flags = Self::IS_KNOWN | if is_waiting { Self::IS_WAITING } else { 0 };
        Self(flags | u64::from(place.series.0) << 32 | u64::from(place.node().0))
    }

    /// The series, unless the thread is in no span.
    pub(super) fn series(self) -> Option<SeriesId> {
        let series = SeriesId(((self.0 & !Self::IS_KNOWN & !Self::IS_WAITING) >> 32) as u32);
        (series != Place::NOWHERE.series).then_some(series)
    }

    pub(super) fn node(self) -> NodeId {
        NodeId(self.0 as u32)
    }

    pub(super) fn is_waiting(self) -> bool {
        self.0 & Self::IS_WAITING != 0
    }
}

/// A moment in one thread's history.
#[derive(Clone, Copy)]
pub(crate) struct Bookmark {
    /// The number of the thread's shard.
    pub(crate) shard: u32,
    /// How many steps had been written by then.
    pub(crate) steps: u64,
}

/// Some time that a thread spent in one place.
pub(super) struct Stay {
    pub(super) whereabouts: Whereabouts,
    pub(super) ns: u64,
    /// It is `None` if the time is a sum from a summary.
    pub(super) start_ns: Option<u64>,
}

/// Two words. In a step they are its time and its whereabouts. A summary is a pair with the start and
/// the end of its block, and then a pair with a length and whereabouts for each span.
type Pair = [AtomicU64; 2];
type Summary = [Pair; 1 + SPANS_A_SUMMARY];

#[inline]
fn store(pair: &Pair, [first, second]: [u64; 2]) {
    pair[0].store(first, Release);
    pair[1].store(second, Release);
}

fn load(pair: &Pair) -> [u64; 2] {
    [pair[0].load(Acquire), pair[1].load(Acquire)]
}

fn zeros<T: Default>(len: usize) -> Box<[T]> {
    (0..len).map(|_| T::default()).collect()
}

/// The histories of all threads, by the numbers of their shards.
#[derive(Default)]
pub(crate) struct Histories {
    all: Chunked<OnceLock<Box<History>>>,
    long_rings: AtomicUsize,
}

/// One thread writes it and any thread reads it, with no lock. A reader checks `written` after each
/// read, and gives up if the writer may have overwritten what it read.
#[repr(align(64))]
struct History {
    written: AtomicU64,
    has_launched: AtomicBool,
    short: Box<[Pair]>,
    long: OnceLock<Long>,
}

struct Long {
    steps: Box<[Pair]>,
    summaries: Box<[Summary]>,
}

impl Histories {
    /// Starts the history of the thread that has this shard. It has been at `whereabouts` since
    /// `since_ns`, and nothing is known of the time before.
    pub(crate) fn writer(&self, shard: u32, since_ns: u64, whereabouts: Whereabouts) -> Writer<'_> {
        let history = &**self.all.at(shard).get_or_init(|| {
            let (written, has_launched, long) = Default::default();
            Box::new(History { written, has_launched, short: zeros(SHORT_STEPS), long })
        });
        let written = history.written.load(Relaxed);
        let mut writer = Writer {
            ring: history.steps(),
            written,
            next_upkeep: written,
            latest: Whereabouts::UNKNOWN,
            history,
            histories: self,
            shard,
        };
        writer.write(0, Whereabouts::UNKNOWN);
        writer.write(since_ns, whereabouts);
        writer
    }

    /// Gives `visit` where a thread was from `from_ns` until `until_ns`, which is no later than its
    /// bookmark, from the end backwards. The time that can no longer be told is left out.
    pub(super) fn read(
        &self,
        bookmark: Bookmark,
        (from_ns, until_ns): (u64, u64),
        visit: &mut impl FnMut(Stay),
    ) {
        let Some(history) = self.all.get(bookmark.shard).and_then(OnceLock::get) else { return };
        let (mut end, mut end_ns) = (bookmark.steps, until_ns);
        while end > 0 && end_ns > from_ns {
            // A block that is only partly left must not be read twice, so each block is read in one way.
            let first = (end - 1) / STEPS_A_BLOCK * STEPS_A_BLOCK;
            if !history.will_keep(first)
                && let Some(start_ns) = history.read_summary(first..end, (from_ns, end_ns), visit)
            {
                end_ns = start_ns;
            } else {
                end_ns = history.read_steps(first..end, (from_ns, end_ns), visit);
            }
            if history.has_forgotten(first) {
                return;
            }
            end = first;
        }
    }

    /// The time before which some launching thread's steps are halfway to being overwritten.
    pub(crate) fn fading_until_ns(&self) -> u64 {
        let histories = self.all.iter().filter_map(|(_, history)| history.get());
        let halfway = |history: &History| {
            let half = history.steps().len() as u64 / 2;
            Some(history.step(history.written.load(Acquire).checked_sub(half)?)?.0)
        };
        let launching = histories.filter(|history| history.has_launched.load(Relaxed));
        launching.filter_map(|history| halfway(history)).max().unwrap_or(0)
    }
}

impl History {
    fn steps(&self) -> &[Pair] {
        self.long.get().map_or(&self.short, |long| &long.steps)
    }

    /// How many steps have been written since this one, itself included.
    fn age(&self, step: u64) -> u64 {
        self.written.load(Acquire) - step
    }

    /// Whether a step is far enough from being overwritten that its block can be read.
    fn will_keep(&self, step: u64) -> bool {
        self.age(step) + 2 * STEPS_A_BLOCK < self.steps().len() as u64
    }

    /// Whether nothing is left of a step, not even in a summary.
    fn has_forgotten(&self, step: u64) -> bool {
        let kept = match self.long.get() {
            Some(_) => SUMMARIES as u64 * STEPS_A_BLOCK,
            None => SHORT_STEPS as u64,
        };
        self.age(step) >= kept
    }

    /// A step's time and whereabouts, unless it has been overwritten.
    fn step(&self, step: u64) -> Option<(u64, Whereabouts)> {
        let ring = self.steps();
        let [ns, whereabouts] = load(&ring[step as usize & (ring.len() - 1)]);
        (self.age(step) < ring.len() as u64).then_some((ns, Whereabouts(whereabouts)))
    }

    /// Visits the stays that begin with `steps`, as far as they lie between the two times. It returns
    /// the time that it has gone back to.
    fn read_steps(
        &self,
        steps: std::ops::Range<u64>,
        (from_ns, mut end_ns): (u64, u64),
        visit: &mut impl FnMut(Stay),
    ) -> u64 {
        for (ns, whereabouts) in steps.rev().map_while(|step| self.step(step)) {
            let start_ns = ns.max(from_ns).min(end_ns);
            if start_ns < end_ns && whereabouts != Whereabouts::UNKNOWN {
                visit(Stay { whereabouts, ns: end_ns - start_ns, start_ns: Some(start_ns) });
            }
            end_ns = start_ns;
            if end_ns == from_ns {
                break;
            }
        }
        end_ns
    }

    /// Visits the sums of a block, if `steps` are all of it and it lies between the two times. If the
    /// block has a summary, it returns the time at which the block begins.
    fn read_summary(
        &self,
        steps: std::ops::Range<u64>,
        (from_ns, until_ns): (u64, u64),
        visit: &mut impl FnMut(Stay),
    ) -> Option<u64> {
        let summary =
            &self.long.get()?.summaries[(steps.start / STEPS_A_BLOCK) as usize % SUMMARIES];
        let [[start_ns, end_ns], spans @ ..] = summary.each_ref().map(load);
        if self.has_forgotten(steps.start) {
            return None;
        }
        if steps.count() as u64 == STEPS_A_BLOCK && from_ns <= start_ns && end_ns <= until_ns {
            for [ns, whereabouts] in spans.into_iter().filter(|[ns, _]| *ns > 0) {
                visit(Stay { whereabouts: Whereabouts(whereabouts), ns, start_ns: None });
            }
        }
        Some(start_ns.min(until_ns))
    }
}

/// One thread's way to write its history.
pub(crate) struct Writer<'a> {
    ring: &'a [Pair],
    written: u64,
    /// The number of the step after which `keep_up` has to run.
    next_upkeep: u64,
    latest: Whereabouts,
    history: &'a History,
    histories: &'a Histories,
    shard: u32,
}

impl Writer<'_> {
    /// Notes where the thread is from `ns` on.
    #[inline]
    pub(crate) fn note(&mut self, ns: u64, whereabouts: Whereabouts) {
        if whereabouts != self.latest {
            self.write(ns, whereabouts);
        }
    }

    /// The bookmark for a launch. A launch must not allocate, so the long ring is left to the next step.
    #[inline]
    pub(crate) fn bookmark(&mut self) -> Bookmark {
        if !self.history.has_launched.load(Relaxed) {
            self.history.has_launched.store(true, Relaxed);
            self.next_upkeep = self.written;
        }
        Bookmark { shard: self.shard, steps: self.written }
    }

    #[inline]
    fn write(&mut self, ns: u64, whereabouts: Whereabouts) {
        let step = self.written;
        store(&self.ring[step as usize & (self.ring.len() - 1)], [ns, whereabouts.0]);
        (self.written, self.latest) = (step + 1, whereabouts);
        self.history.written.store(self.written, Release);
        if step == self.next_upkeep {
            self.keep_up(step, ns);
        }
    }

    /// Gives a thread that has launched its long ring, and sums the block that `step` has just ended.
    #[cold]
    #[inline(never)]
    fn keep_up(&mut self, step: u64, ns: u64) {
        let history = self.history;
        self.next_upkeep = (step + 1).next_multiple_of(STEPS_A_BLOCK);
        if history.long.get().is_none() && history.has_launched.load(Relaxed) {
            self.lengthen();
        }
        let (Some(long), Some(first)) = (history.long.get(), step.checked_sub(STEPS_A_BLOCK))
        else {
            return;
        };
        if !step.is_multiple_of(STEPS_A_BLOCK) {
            return;
        }
        let mut spans: ArrayVec<[u64; 2], SPANS_A_SUMMARY> = ArrayVec::new();
        let mut add = |stay: Stay| {
            let known =
                spans.iter_mut().find(|[_, whereabouts]| *whereabouts == stay.whereabouts.0);
            match known {
                Some([sum_ns, _]) => *sum_ns += stay.ns,
                None => _ = spans.try_push([stay.ns, stay.whereabouts.0]),
            }
        };
        let start_ns = history.read_steps(first..step, (0, ns), &mut add);
        let words = [[start_ns, ns]].into_iter().chain(spans).chain(std::iter::repeat([0; 2]));
        let summary = &long.summaries[(first / STEPS_A_BLOCK) as usize % SUMMARIES];
        for (pair, words) in summary.iter().zip(words) {
            store(pair, words);
        }
    }

    fn lengthen(&mut self) {
        let is_needed = self.written > SHORT_STEPS as u64 / 2;
        let most = if is_needed { MAX_LONG_RINGS } else { EAGER_LONG_RINGS };
        let one_more = |rings: usize| (rings < most).then_some(rings + 1);
        if self.histories.long_rings.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            return;
        }
        let long = Long { steps: zeros(LONG_STEPS), summaries: zeros(SUMMARIES) };
        for step in self.written.saturating_sub(SHORT_STEPS as u64)..self.written {
            let step = step as usize;
            store(&long.steps[step % LONG_STEPS], load(&self.ring[step % SHORT_STEPS]));
        }
        self.ring = &self.history.long.get_or_init(|| long).steps;
    }
}
