//! Arrays that grow without moving their elements, so that readers need no lock.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::sync::OnceLock;

/// How many elements the first page has.
const FIRST_PAGE: u64 = 16;
/// Each page is twice as long as the one before, so this many pages cover every `u32` index.
const PAGES: usize = 29;

/// An array that is allocated in pages, each twice as long as the one before.
pub(crate) struct Paged<T> {
    pages: [OnceLock<Box<[T]>>; PAGES],
}

impl<T> Default for Paged<T> {
    fn default() -> Self {
        Self { pages: std::array::from_fn(|_| OnceLock::new()) }
    }
}

/// The page that holds `index`, and the position in that page.
#[inline]
fn locate(index: u32) -> (usize, usize) {
    let shifted = u64::from(index) + FIRST_PAGE;
    let page = shifted.ilog2() - FIRST_PAGE.ilog2();
    (page as usize, (shifted - (FIRST_PAGE << page)) as usize)
}

impl<T: Default> Paged<T> {
    /// The element at `index`, whose page is allocated on first use.
    #[inline]
    pub(crate) fn at(&self, index: u32) -> &T {
        let (page, offset) = locate(index);
        &self.pages[page].get().map_or_else(|| self.add_page(page), Box::as_ref)[offset]
    }

    #[cold]
    fn add_page(&self, page: usize) -> &[T] {
        // The page is allocated before `get_or_init`, and not inside it. The program's allocator
        // may open a span, whose hook could ask for this same page and would then deadlock.
        let elements = (0..FIRST_PAGE << page).map(|_| T::default()).collect();
        self.pages[page].get_or_init(|| elements)
    }
}

impl<T> Paged<T> {
    /// The element at `index`, if its page exists.
    #[inline(always)]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let (page, offset) = locate(index);
        self.pages[page].get()?.get(offset)
    }

    /// The elements of every page that exists, with their indices.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.pages.iter().enumerate().flat_map(|(page, elements)| {
            let first = ((FIRST_PAGE << page) - FIRST_PAGE) as u32;
            (first..=u32::MAX).zip(elements.get().into_iter().flatten())
        })
    }
}

/// An array that is allocated in small chunks of one size. Use it for a table that can grow large
/// inside a hook, where doubling a [`Paged`] array would cause a long pause.
pub(crate) struct Chunked<T> {
    /// The first chunks, each of which is found with one load. Most tables need no others.
    first: [Chunk<T>; FIRST_CHUNKS as usize],
    later: Paged<Chunk<T>>,
}

type Chunk<T> = OnceLock<Box<[T; CHUNK]>>;

/// How many elements a chunk has.
pub(crate) const CHUNK: usize = 32;
const FIRST_CHUNKS: u32 = 64;

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self { first: std::array::from_fn(|_| OnceLock::new()), later: Paged::default() }
    }
}

impl<T: Default> Chunked<T> {
    /// The element at `index`, whose chunk is allocated on first use.
    #[inline]
    pub(crate) fn at(&self, index: u32) -> &T {
        self.get(index).unwrap_or_else(|| self.add_chunk(index))
    }

    #[cold]
    fn add_chunk(&self, index: u32) -> &T {
        // As in `Paged::add_page`, the allocation must not happen inside `get_or_init`.
        let (new, number) = (Box::default(), index / CHUNK as u32);
        let chunk =
            self.first.get(number as usize).unwrap_or_else(|| self.later.at(number - FIRST_CHUNKS));
        &chunk.get_or_init(|| new)[index as usize % CHUNK]
    }

    /// The element at `index`, if its chunk exists.
    #[inline(always)]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let number = index / CHUNK as u32;
        let chunk =
            self.first.get(number as usize).or_else(|| self.later.get(number - FIRST_CHUNKS))?;
        Some(&chunk.get()?[index as usize % CHUNK])
    }

    /// The elements of every chunk that exists, with their indices.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let later = self.later.iter().map(|(number, chunk)| (number + FIRST_CHUNKS, chunk));
        let chunks = (0..).zip(&self.first).chain(later);
        let chunks = chunks.filter_map(|(number, chunk)| Some((number, chunk.get()?)));
        chunks.flat_map(|(number, chunk)| (number * CHUNK as u32..).zip(chunk.iter()))
    }
}

/// A list that only grows, and whose values never change.
pub(crate) struct AppendOnly<T> {
    values: Chunked<OnceLock<T>>,
    len: AtomicU32,
}

impl<T> Default for AppendOnly<T> {
    fn default() -> Self {
        Self { values: Chunked::default(), len: 0.into() }
    }
}

impl<T> AppendOnly<T> {
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed) as usize
    }

    pub(crate) fn push(&self, value: T) -> u32 {
        self.push_and_get(value).0
    }

    pub(crate) fn push_and_get(&self, value: T) -> (u32, &T) {
        let index = self.len.fetch_add(1, Relaxed);
        (index, self.values.at(index).get_or_init(|| value))
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        self.values.get(index)?.get()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.values.iter().filter_map(|(index, value)| Some((index, value.get()?)))
    }
}
