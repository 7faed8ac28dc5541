//! The spans that the calling thread is in.
//!
//! The layer's frames cannot serve: they leave out some spans and threads, and `Span::current`
//! must not. A thread whose storage is gone is in no span.

use std::cell::RefCell;

/// Forgotten guards would grow the stack for ever. At this height it loses its middle.
const MAX_HEIGHT: usize = 1 << 16;

thread_local! {
    static STACK: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Also `None` in an allocator that growing the stack has called.
#[inline(always)]
fn with<R>(act: impl FnOnce(&mut Vec<u64>) -> Option<R>) -> Option<R> {
    STACK.try_with(|stack| act(&mut *stack.try_borrow_mut().ok()?)).ok()?
}

#[inline]
pub(super) fn push(span: u64) {
    with(|stack| {
        if stack.len() == stack.capacity() {
            make_room(stack);
        }
        stack.push(span);
        Some(())
    });
}

#[cold]
fn make_room(stack: &mut Vec<u64>) {
    if stack.len() >= MAX_HEIGHT {
        stack.drain(MAX_HEIGHT / 4..MAX_HEIGHT / 4 * 3);
    }
}

#[inline]
pub(super) fn remove(span: u64) {
    with(|stack| stack.pop_if(|top| *top == span).or_else(|| remove_from_below(stack, span)));
}

#[cold]
fn remove_from_below(stack: &mut Vec<u64>, span: u64) -> Option<u64> {
    let level = stack.iter().rposition(|&other| other == span)?;
    Some(stack.remove(level))
}

/// It drops the spans on top that are not open, whose exits went missing.
#[inline]
pub(super) fn innermost(is_open: impl Fn(u64) -> bool) -> Option<u64> {
    with(|stack| {
        while !is_open(*stack.last()?) {
            stack.pop();
        }
        stack.last().copied()
    })
}

/// The span that the thread entered `depth` entries before its innermost.
pub(super) fn at_depth(depth: usize) -> Option<u64> {
    with(|stack| stack.iter().rev().nth(depth).copied())
}
