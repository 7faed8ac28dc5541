//! The stack of the spans that the calling thread is in, from which our subscribers answer
//! `Span::current`.
//!
//! The stack of `thread/` cannot serve for that, since it leaves out some spans and some threads.

use std::cell::{Cell, RefCell};

/// How many levels are kept in a fixed array. Few threads are ever in more spans than this.
const LOW_LEVELS: usize = 64;
/// Forgotten guards would grow the stack for ever. At this height, its middle half is dropped, so
/// `Span::current` forgets those spans.
const MAX_HEIGHT: usize = 1 << 16;

/// The height of the stack, and its lowest levels. They need no destructor and no borrow, which
/// spares each hook the checks for those.
struct Low {
    height: Cell<usize>,
    spans: [Cell<u64>; LOW_LEVELS],
}

thread_local! {
    static LOW: Low =
        const { Low { height: Cell::new(0), spans: [const { Cell::new(0) }; LOW_LEVELS] } };
    /// The levels from `LOW_LEVELS` up.
    static HIGH: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Runs `act` on the high levels. It returns `None` if the thread's storage has been destroyed, or
/// if they are in use, as when growing them calls an allocator that opens spans.
#[cold]
#[inline(never)]
fn with_high<R>(act: impl FnOnce(&mut Vec<u64>) -> Option<R>) -> Option<R> {
    HIGH.try_with(|high| act(&mut *high.try_borrow_mut().ok()?)).ok()?
}

#[inline(always)]
pub(super) fn push(span: u64) {
    LOW.with(|Low { height, spans }| match spans.get(height.get()) {
        Some(level) => {
            height.set(height.get() + 1);
            level.set(span);
        }
        None => {
            with_high(move |high| {
                if height.get() >= MAX_HEIGHT {
                    high.drain(MAX_HEIGHT / 4..MAX_HEIGHT / 4 * 3);
                }
                high.push(span);
                height.set(LOW_LEVELS + high.len());
                Some(())
            });
        }
    });
}

#[inline(always)]
pub(super) fn remove(span: u64) {
    LOW.with(|Low { height, spans }| {
        let top = height.get().wrapping_sub(1);
        match spans.get(top) {
            Some(level) if level.get() == span => height.set(top),
            _ => _ = remove_in_general(span),
        }
    });
}

/// Removes the innermost occurrence of a span, at any level, and moves the spans above it down.
#[cold]
#[inline(never)]
fn remove_in_general(span: u64) -> Option<()> {
    let remove_high =
        |high: &mut Vec<u64>| Some(high.remove(high.iter().rposition(|&other| other == span)?));
    LOW.with(|Low { height, spans }| {
        if with_high(remove_high).is_none() {
            let low = &spans[..height.get().min(LOW_LEVELS)];
            let level = low.iter().rposition(|other| other.get() == span)?;
            let lowest_high = with_high(|high| (!high.is_empty()).then(|| high.remove(0)));
            if lowest_high.is_none() {
                // A thread that is ending may have lost the high levels.
                height.set(low.len());
            }
            let mut above = lowest_high.unwrap_or(span);
            for cell in low[level..].iter().rev() {
                above = cell.replace(above);
            }
        }
        height.set(height.get() - 1);
        Some(())
    })
}

/// The innermost span for which `is_open` returns true. Any spans above it have closed without
/// exiting on this thread, and are removed.
#[inline(always)]
pub(super) fn innermost(is_open: impl Fn(u64) -> bool) -> Option<u64> {
    let top = at_depth(0)?;
    if is_open(top) { Some(top) } else { innermost_below(top, is_open) }
}

#[cold]
#[inline(never)]
fn innermost_below(mut top: u64, is_open: impl Fn(u64) -> bool) -> Option<u64> {
    loop {
        remove_in_general(top)?;
        top = at_depth(0)?;
        if is_open(top) {
            return Some(top);
        }
    }
}

/// The span that is `depth` levels below the innermost one.
#[inline(always)]
pub(super) fn at_depth(depth: usize) -> Option<u64> {
    LOW.with(|Low { height, spans }| {
        let level = height.get().checked_sub(depth + 1)?;
        match spans.get(level) {
            Some(span) => Some(span.get()),
            None => with_high(move |high| high.get(level - LOW_LEVELS).copied()),
        }
    })
}
