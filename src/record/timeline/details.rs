//! Stores a span's *details*, which are the values of the fields chosen with `Builder::detail`,
//! such as a request's id. They are kept as 64-bit words, so that any thread can copy them with no
//! lock.
//!
//! In a list of details, each value is one word with its field's position and its length in bytes,
//! followed by its text at eight bytes to a word.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arrayvec::ArrayVec;

use crate::base::sync::OnceLock;

pub(crate) const MAX_DETAILS: usize = 8;
pub(crate) const MAX_DETAIL_BYTES: usize = 128;
/// The most words that one value takes in a list of details.
pub(super) const WORDS_PER_VALUE: usize = 1 + MAX_DETAIL_BYTES / 8;

/// A list of details, with the values one after another.
pub(crate) type Details = ArrayVec<u64, { MAX_DETAILS * WORDS_PER_VALUE }>;

// The low byte of a `DetailCell`'s state is the text's length plus one, or zero if there is no
// value. `BUSY` is set during a write. The bits above count the writes, so that a reader can tell
// if the text changed while it read.
const LEN_MASK: u64 = 0xff;
const BUSY: u64 = 0x100;
const ONE_CHANGE: u64 = 0x200;

/// A live span's details, which any thread may set or read. It has a cell for each detail field.
#[derive(Default)]
pub(crate) struct SpanDetails(OnceLock<Box<[DetailCell]>>);

impl SpanDetails {
    /// Sets the value of the detail field at `position`. `fields` is how many detail fields there
    /// are.
    pub(crate) fn set(&self, position: usize, fields: usize, text: &str) {
        let cells = self.0.get().unwrap_or_else(|| {
            // The cells are allocated before `get_or_init`, and not inside it. The program's
            // allocator may open a span, whose hook could come back here and would then deadlock.
            let new = (0..fields).map(|_| DetailCell::default()).collect();
            self.0.get_or_init(|| new)
        });
        cells[position].set(text);
    }

    /// Appends the span's values to `details`, except for fields that have a value there already.
    /// `fields` has a bit set for the position of each field to copy.
    pub(crate) fn copy_to(&self, fields: u8, details: &mut Details) {
        for (position, cell) in self.cells(fields) {
            if !has_value(details, position) {
                cell.copy_to(position, details);
            }
        }
    }

    /// Empties the cells of a span that has closed. `fields` has a bit set for each cell to empty.
    pub(crate) fn reset(&self, fields: u8) {
        for (_, cell) in self.cells(fields) {
            cell.reset();
        }
    }

    /// The cells whose bits are set in `fields`, with their positions. The other cells are not
    /// touched, since each would cost one more cache miss.
    fn cells(&self, fields: u8) -> impl Iterator<Item = (usize, &DetailCell)> {
        let all = self.0.get().map_or(&[][..], Box::as_ref).iter().enumerate();
        all.filter(move |(position, _)| fields >> position & 1 != 0)
    }
}

#[derive(Default)]
struct DetailCell {
    state: AtomicU64,
    text: [AtomicU64; WORDS_PER_VALUE - 1],
}

impl DetailCell {
    /// Sets the text. If another thread is setting it at that moment, this value is dropped.
    fn set(&self, text: &str) {
        let before = self.state.fetch_or(BUSY, Acquire);
        if before & BUSY == 0 {
            for (cell, word) in self.text.iter().zip(pack(text)) {
                cell.store(word, Release);
            }
            let len = text.len().min(MAX_DETAIL_BYTES) as u64;
            self.state.store((before & !LEN_MASK).wrapping_add(ONE_CHANGE) | (len + 1), Release);
        }
    }

    fn reset(&self) {
        self.state.store(self.state.load(Relaxed) & !(LEN_MASK | BUSY), Release);
    }

    /// Appends the cell's value to `details`, as the value of the field at `position`. It appends
    /// nothing if the cell is empty, or is being written at this moment.
    fn copy_to(&self, position: usize, details: &mut Details) {
        let (state, before) = (self.state.load(Acquire), details.len());
        let Some(len) = (state & LEN_MASK).checked_sub(1).filter(|_| state & BUSY == 0) else {
            return;
        };
        details.push((position as u64) << 32 | len);
        for word in &self.text[..len.div_ceil(8) as usize] {
            details.push(word.load(Acquire));
        }
        if self.state.load(Acquire) != state {
            details.truncate(before);
        }
    }
}

/// Decodes a list of details into a map from each field's name to its value. `fields` has the names
/// by position.
pub(crate) fn named(mut words: &[u64], fields: &[String]) -> BTreeMap<String, String> {
    let mut named = BTreeMap::new();
    while let Some((position, value)) = take_first_value(&mut words) {
        named.insert(fields[position].clone(), unpack(&value[1..], value[0] as u32 as usize));
    }
    named
}

/// Appends the values in `from` to `details`, except for fields that have a value there already.
pub(crate) fn fill(details: &mut Vec<u64>, mut from: &[u64]) {
    while let Some((position, value)) = take_first_value(&mut from) {
        if !has_value(details, position) {
            details.extend(value);
        }
    }
}

/// Whether there is a value for the field at `position`.
fn has_value(mut words: &[u64], position: usize) -> bool {
    std::iter::from_fn(|| take_first_value(&mut words)).any(|(known, _)| known == position)
}

/// Removes the first value from a list of details, and returns its field's position and all of its
/// words.
fn take_first_value<'a>(words: &mut &'a [u64]) -> Option<(usize, &'a [u64])> {
    let first = *words.first()?;
    let value = words.split_off(..1 + (first as u32).div_ceil(8) as usize)?;
    Some(((first >> 32) as usize, value))
}

/// Packs text into words, eight bytes to a word. The last word is padded with zeros.
pub(super) fn pack(text: &str) -> impl Iterator<Item = u64> {
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    text.as_bytes().chunks(8).map(word)
}

/// The text in the first `len` bytes of `words`.
pub(super) fn unpack(words: &[u64], len: usize) -> String {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).take(len).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
