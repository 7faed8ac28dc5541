//! Decides which entry an error is counted in.

use super::Thread;
use crate::layer::slots::IGNORED;

impl Thread<'_> {
    /// Marks the innermost entry as failed, for an ERROR event that names no parent.
    pub(in crate::layer) fn fail_innermost(&mut self) {
        if let Some(level) = self.frames.iter().rposition(|frame| !frame.is_left_out) {
            self.fail_entry(level);
        }
    }

    /// Marks a span as failed. If this thread is in the span, that entry counts the error.
    /// Otherwise the span's next exit or its close does.
    pub(in crate::layer) fn fail_span(&mut self, id: u64) {
        if let Some(level) = self.frames.iter().rposition(|frame| frame.id == id) {
            self.fail_entry(level);
        } else if let Some(slot) = self.slot(id).filter(|slot| slot.variant() != IGNORED)
            && self.control.enabled
            && self.cache.is_wanted(slot.variant())
        {
            slot.fail_outside();
        }
    }

    /// Fails the innermost entry of a span that is exiting, if a panic is unwinding through it.
    #[inline]
    pub(super) fn fail_if_unwinding(&mut self, id: u64) {
        if std::thread::panicking()
            && let Some(level) = self.frames.iter().rposition(|frame| frame.id == id)
            && !self.frames[level].began_in_a_panic
        {
            self.fail_entry(level);
        }
    }

    fn fail_entry(&mut self, level: usize) {
        let frame = &mut self.frames[level];
        if frame.is_counted && frame.slot.is_of(frame.id) {
            frame.has_failed = true;
            frame.slot.fail_in_entry();
        }
    }
}
