//! The values of the fields chosen with `Builder::detail`, as words that need no lock to copy.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arrayvec::ArrayVec;

use crate::base::sync::OnceLock;

pub(crate) const MAX_DETAILS: usize = 8;
pub(crate) const MAX_DETAIL_BYTES: usize = 128;
/// The most words that one value takes. The first has its field's position and its length.
pub(super) const WORDS: usize = 1 + MAX_DETAIL_BYTES / 8;

/// The values that a span has, one after another.
pub(crate) type Details = ArrayVec<u64, { MAX_DETAILS * WORDS }>;

// A cell's state has the length plus one in its low bits, or zero, and counts changes above them.
const LEN: u64 = 0xff;
const BUSY: u64 = 0x100;
const CHANGE: u64 = 0x200;

/// A live span's details, which any thread may set or read. It has a cell for each detail field.
#[derive(Default)]
pub(crate) struct SpanDetails(OnceLock<Box<[DetailCell]>>);

impl SpanDetails {
    /// Sets the value of the detail at `position`, among `fields` of them.
    pub(crate) fn set(&self, position: usize, fields: usize, text: &str) {
        // They are allocated outside the cell, since an allocator that opens spans may come back here.
        let new =
            self.0.get().is_none().then(|| (0..fields).map(|_| DetailCell::default()).collect());
        self.0.get_or_init(|| new.unwrap_or_default())[position].set(text);
    }

    /// Adds the values of those `fields` that `details` has none for. `fields` has a bit for each position.
    pub(crate) fn copy_to(&self, fields: u8, details: &mut Details) {
        for (position, cell) in self.cells(fields) {
            if !has(details, position) {
                cell.copy_to(position, details);
            }
        }
    }

    /// Empties those `fields` of a span that has closed.
    pub(crate) fn reset(&self, fields: u8) {
        self.cells(fields).for_each(|(_, cell)| cell.reset());
    }

    /// The other cells are not touched, since each would be one more miss of the cache.
    fn cells(&self, fields: u8) -> impl Iterator<Item = (usize, &DetailCell)> {
        let all = self.0.get().map_or(&[][..], Box::as_ref).iter().enumerate();
        all.filter(move |(position, _)| fields >> position & 1 != 0)
    }
}

#[derive(Default)]
struct DetailCell {
    state: AtomicU64,
    text: [AtomicU64; WORDS - 1],
}

impl DetailCell {
    /// If two threads set it at once, one of the values stays.
    fn set(&self, text: &str) {
        let before = self.state.fetch_or(BUSY, Acquire);
        if before & BUSY == 0 {
            self.text.iter().zip(pack(text)).for_each(|(cell, word)| cell.store(word, Release));
            let len = text.len().min(MAX_DETAIL_BYTES) as u64;
            self.state.store((before & !LEN).wrapping_add(CHANGE) | (len + 1), Release);
        }
    }

    fn reset(&self) {
        self.state.store(self.state.load(Relaxed) & !(LEN | BUSY), Release);
    }

    /// Adds its value as that of the field at `position`, unless that is changing at this moment.
    fn copy_to(&self, position: usize, details: &mut Details) {
        let (state, before) = (self.state.load(Acquire), details.len());
        let Some(len) = (state & LEN).checked_sub(1).filter(|_| state & BUSY == 0) else { return };
        details.push((position as u64) << 32 | len);
        for word in &self.text[..len.div_ceil(8) as usize] {
            details.push(word.load(Acquire));
        }
        if self.state.load(Acquire) != state {
            details.truncate(before);
        }
    }
}

/// The values by the names of their `fields`.
pub(crate) fn named(mut words: &[u64], fields: &[String]) -> BTreeMap<String, String> {
    let mut named = BTreeMap::new();
    while let Some((position, value)) = next(&mut words) {
        named.insert(fields[position].clone(), unpack(&value[1..], value[0] as u32 as usize));
    }
    named
}

/// Adds the values of the fields that `details` has none for.
pub(crate) fn fill(details: &mut Vec<u64>, mut from: &[u64]) {
    while let Some((position, value)) = next(&mut from) {
        if !has(details, position) {
            details.extend(value);
        }
    }
}

/// Whether there is a value for the field at `position`.
fn has(mut words: &[u64], position: usize) -> bool {
    std::iter::from_fn(|| next(&mut words)).any(|(known, _)| known == position)
}

/// Takes off the first value, and returns its field's position and all of its words.
fn next<'a>(words: &mut &'a [u64]) -> Option<(usize, &'a [u64])> {
    let first = *words.first()?;
    let value = words.split_off(..1 + (first as u32).div_ceil(8) as usize)?;
    Some(((first >> 32) as usize, value))
}

pub(super) fn pack(text: &str) -> impl Iterator<Item = u64> {
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    text.as_bytes().chunks(8).map(word)
}

pub(super) fn unpack(words: &[u64], len: usize) -> String {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).take(len).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
