//! Works out what an entry inherits: its parent in the call tree, its labels and its GPU stream.
//!
//! An entry normally inherits from the entry around it on the same thread, and not from its span's
//! parent. A model may store a span and enter it for each request, and that span's parent is merely
//! whatever was current when the model loaded.
//!
//! An entry inherits from its span's parent in two cases: when the span was made with `parent:`, as
//! for a job that another thread may steal, and when the stack is empty, as for a spawned task.

use super::{Frame, Thread};
use crate::gpu::StreamChoice;
use crate::layer::slots::{SlotState, SpanSlot};
use crate::record::{Cells, Inherited, StreamLabels};

/// All that an entry gets from the entries or spans around it.
#[derive(Clone, Copy)]
pub(super) struct Inheritance {
    /// The entry's parent in the call tree, and its inherited labels. `stream_labels` have been
    /// applied to those.
    pub(super) inherited: Inherited,
    pub(super) stream_choice: StreamChoice,
    pub(super) stream_labels: Option<StreamLabels>,
    /// Whether all this comes from the frame below, rather than from the span's parent.
    pub(super) is_from_frame_below: bool,
}

impl Inheritance {
    /// What an entry with no parent gets.
    #[inline(always)]
    pub(super) fn nothing() -> Self {
        Self {
            inherited: Inherited::NOTHING,
            stream_choice: StreamChoice(0),
            stream_labels: None,
            is_from_frame_below: false,
        }
    }
}

impl Frame<'_> {
    /// Notes that this entry has a child, and returns what that child inherits.
    #[inline(always)]
    pub(super) fn pass_on(&mut self) -> Inheritance {
        self.has_children = true;
        let (inherited, stream_choice) = (self.cells.place.for_children, self.from.stream_choice);
        Inheritance { inherited, stream_choice, stream_labels: None, is_from_frame_below: true }
    }
}

impl<'a> Thread<'a> {
    /// What an entry of a span inherits at `level` of the stack.
    #[inline(always)]
    pub(super) fn inherit(
        &mut self,
        slot: &SpanSlot,
        state: SlotState,
        level: usize,
    ) -> Inheritance {
        let mut from = Inheritance::nothing();
        match self.frames[..level].last_mut() {
            Some(below) if !state.has_named_parent() || slot.parent_id() == below.id => {
                from = below.pass_on();
            }
            _ if slot.parent_id() == 0 => {}
            _ => (from.inherited, from.stream_choice) = self.inherit_from_parent(slot),
        }
        slot.set_inherited_stream_choice(from.stream_choice);
        if state.has_extras() {
            from.stream_choice = slot.stream_choice_within(from.stream_choice);
        }
        from.stream_labels = self.timer.stream_labels(from.stream_choice);
        if let Some(labels) = from.stream_labels {
            from.inherited = self.cache.on_stream(from.inherited, labels);
        }
        from
    }

    #[inline(never)]
    pub(super) fn inherit_from_parent(&mut self, slot: &SpanSlot) -> (Inherited, StreamChoice) {
        let mut place = |inherited, variant| self.cache.cells(inherited, variant).place;
        self.layer_state.slots.inherited_from_parent(slot, &mut place)
    }

    /// The cells in which a span would be counted now, even if it has never been entered.
    #[inline]
    pub(super) fn cells_of(&mut self, slot: &SpanSlot) -> Cells<'a> {
        let inherited = slot.inherited().unwrap_or_else(|| self.inherit_from_parent(slot).0);
        self.cache.cells(inherited, slot.variant())
    }
}
