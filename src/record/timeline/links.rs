//! The spans that a span follows from, with their details as they were then.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::Measure;
use crate::base::sync::lock;
use crate::record::SeriesId;

const MAX_LINKS: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Links {
    /// Each link's series, and where its words end in `details`.
    list: Vec<(SeriesId, usize)>,
    details: Vec<u64>,
    /// How many more there were.
    pub(super) left_out: u64,
}

impl Links {
    pub(super) fn iter(&self) -> impl Iterator<Item = (SeriesId, &[u64])> {
        let starts = [0].into_iter().chain(self.list.iter().map(|&(_, end)| end));
        self.list
            .iter()
            .zip(starts)
            .map(|(&(series, end), start)| (series, &self.details[start..end]))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty() && self.left_out == 0
    }

    /// Drops the first `len` links, and sets the count of those left out.
    fn drop_first(&mut self, len: usize, left_out: u64) {
        let words = self.list.drain(..len).next_back().map_or(0, |(_, end)| end);
        self.details.drain(..words);
        self.list.iter_mut().for_each(|(_, end)| *end -= words);
        self.left_out = left_out;
    }
}

/// A live span's links. Their memory is kept for the slot's later spans.
///
/// An async call has all of its span's links. A stored span may follow from other requests in each
/// of its entries, so an entry has only the *fresh* ones, which were made since the exit before.
#[derive(Default)]
pub(crate) struct SpanLinks {
    state: Mutex<State>,
    is_used: AtomicBool,
    exits: AtomicU32,
}

#[derive(Default)]
struct State {
    all: Links,
    /// The number of exits before the fresh links; and the links, and those left out, that came earlier.
    exits: u32,
    earlier: (usize, u64),
}

impl SpanLinks {
    /// With `None`, the other span is one that we do not know, or that has closed.
    pub(crate) fn add(&self, link: Option<(SeriesId, &[u64])>) {
        let State { all, exits, earlier } = &mut *lock(&self.state);
        if !self.is_used.swap(true, Release) {
            all.drop_first(all.list.len(), 0);
            *earlier = (0, 0);
        }
        if std::mem::replace(exits, self.exits.load(Relaxed)) != *exits {
            *earlier = (all.list.len(), all.left_out);
        }
        // A link of an earlier entry makes way for a fresh one.
        if let (MAX_LINKS, (len @ 1.., left_out)) = (all.list.len(), *earlier) {
            all.drop_first(1, all.left_out + 1);
            *earlier = (len - 1, left_out + 1);
        }
        match link.filter(|_| all.list.len() < MAX_LINKS) {
            Some((series, details)) => {
                all.details.extend(details);
                all.list.push((series, all.details.len()));
            }
            None => all.left_out += 1,
        }
    }

    pub(crate) fn note_exit(&self) {
        self.exits.store(self.exits.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// The links of the whole call, or of the entry that has just exited.
    pub(crate) fn get(&self, measure: Measure) -> Links {
        if !self.is_used.load(Acquire) {
            return Links::default();
        }
        let State { all, exits, earlier: (len, left_out) } = &*lock(&self.state);
        let mut links = all.clone();
        match measure {
            Measure::Lifetime => {}
            _ if exits.wrapping_add(1) == self.exits.load(Relaxed) => {
                links.drop_first(*len, all.left_out - left_out)
            }
            _ => links = Links::default(),
        }
        links
    }

    /// The next link then replaces those of the span that has closed.
    pub(crate) fn reset(&self) {
        self.is_used.store(false, Relaxed);
    }
}
