//! The hooks: what happens when a span is made, given a value, entered, exited or closed.
//!
//! Each hook finds the calling thread's state and leaves the work to `thread/`. `enter` tries the fast
//! way first, and takes the general way if that gives `None`.

use std::sync::Arc;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Metadata};

use super::fields::Reader;
use super::slots::{IGNORED, Parent, Sharing};
use super::{Tracker, local};
use crate::base::threads::is_unprofiled;
use crate::snapshot::Loss;

/// What the hooks now and then ask of the subscriber that keeps the spans.
pub(super) trait Spans {
    /// Whether the calling thread is known to be in no span.
    fn is_outside(&self) -> bool;

    /// The nearest ancestor that a per-layer filter does not keep from us, or zero.
    fn parent(&self, span: u64) -> u64;

    fn metadata(&self, span: u64) -> Option<&'static Metadata<'static>>;

    /// Whether a span that is closing lost its last handle earlier, and closes only because its
    /// last child has. Our own subscribers never say so, since they end a call with its handles.
    fn is_closed_by_a_child(&self, _span: u64) -> bool {
        false
    }
}

impl Tracker {
    /// Whether the spans of a callsite have a label, a quantity or another field that we read.
    pub(super) fn reads_fields_of(self: &Arc<Self>, metadata: &'static Metadata<'static>) -> bool {
        local::with(self, |thread| thread.plan_to_read(metadata)).flatten().is_some()
    }

    #[inline(always)]
    pub(super) fn open(self: &Arc<Self>, attrs: &Attributes<'_>, span: u64, spans: &impl Spans) {
        let plan_to_read = local::with(
            self,
            #[inline(always)]
            |thread| {
                let parent = match thread.current_span() {
                    Some(id) if attrs.is_contextual() => Parent { id, is_named: false },
                    _ => self.find_parent(attrs, span, spans),
                };
                thread.open(span, attrs.metadata(), parent)
            },
        );
        if let Some(Some(plan)) = plan_to_read {
            self.read_new_fields(attrs, span, plan);
        }
    }

    /// The parent of a span that names one, or whose thread may be in a span that we cannot see.
    #[inline(never)]
    fn find_parent(&self, attrs: &Attributes<'_>, span: u64, spans: &impl Spans) -> Parent {
        let id = match attrs.parent().map(Id::into_u64) {
            Some(named) if self.slots.get(named).is_some() => named,
            None if attrs.is_root() || spans.is_outside() => 0,
            _ => spans.parent(span),
        };
        Parent { id, is_named: !attrs.is_contextual() }
    }

    #[inline]
    fn read_new_fields(self: &Arc<Self>, attrs: &Attributes<'_>, span: u64, plan: u32) {
        let reader = Reader { tracker: self, span, sharing: Sharing::Alone };
        attrs.record(&mut reader.visitor(self.roles(plan)));
    }

    pub(super) fn record(self: &Arc<Self>, span: u64, values: &Record<'_>, spans: &impl Spans) {
        let Some(metadata) = spans.metadata(span) else { return };
        if let Some(Some(plan)) = local::with(self, |thread| thread.plan_to_read(metadata)) {
            match self.slots.get(span) {
                None => _ = self.adopt(span, spans),
                // It was made under another filter.
                Some(slot) if slot.variant() == IGNORED => return,
                Some(_) => {}
            }
            let reader = Reader { tracker: self, span, sharing: Sharing::Shared };
            values.record(&mut reader.visitor(self.roles(plan)));
            local::with(self, |thread| thread.follow_record(span));
        }
    }

    /// `our_ids` gives our ids for a span and for the one that it follows from.
    pub(super) fn follows_from(self: &Arc<Self>, our_ids: impl FnOnce() -> [u64; 2]) {
        if self.recorder.timeline().is_some() {
            let [span, follows] = our_ids();
            local::with(self, |thread| thread.link(span, follows));
        }
    }

    #[inline(always)]
    pub(super) fn enter(self: &Arc<Self>, span: u64, spans: &impl Spans) {
        local::with_latest(
            self,
            #[inline(always)]
            |thread| thread.enter_fast(span),
        )
        .unwrap_or_else(|| self.enter_in_general(span, spans));
    }

    #[cold]
    #[inline(never)]
    fn enter_in_general(self: &Arc<Self>, span: u64, spans: &impl Spans) {
        let enter = || local::with(self, |thread| thread.enter(span)) == Some(true);
        if enter() || is_unprofiled() {
            return;
        }
        if self.adopt(span, spans).is_none() || !enter() {
            self.recorder.count(Loss::EntriesMissed);
        }
    }

    /// Takes up a span that the layer did not see made, as when it was added through `reload`.
    #[cold]
    fn adopt(self: &Arc<Self>, span: u64, spans: &impl Spans) -> Option<()> {
        let metadata = spans.metadata(span)?;
        let parent = Parent { id: spans.parent(span), is_named: false };
        local::with(self, |thread| {
            if thread.open(span, metadata, parent).is_some() {
                thread.count(Loss::SpansSeenLate);
            }
        })
    }

    #[inline(always)]
    pub(super) fn exit(self: &Arc<Self>, span: u64) {
        local::with(
            self,
            #[inline(always)]
            |thread| thread.exit(span),
        );
    }

    /// Ends the call of a span that has lost its last handle, and that still has children.
    /// [`Thread::end_call`] explains `leaves_parent`.
    #[inline(never)]
    pub(super) fn end_call(self: &Arc<Self>, span: u64, leaves_parent: bool) {
        if local::with(self, |thread| thread.end_call(span, leaves_parent)).is_none()
            && let Some(slot) = self.slots.get(span)
        {
            slot.call.stop_counting();
            if leaves_parent {
                slot.forget_parent();
            }
        }
    }

    /// It returns the id of the span's parent, if that may be about to close because of this span.
    #[inline(always)]
    pub(super) fn close(self: &Arc<Self>, span: u64, spans: &impl Spans) -> Option<u64> {
        let closed = local::with(
            self,
            #[inline(always)]
            |thread| thread.close(span, spans),
        );
        if let Some(parent) = closed {
            return parent;
        }
        // A span may close on a thread whose state is out of reach. Its slot is freed even so.
        if let Some(slot) = self.slots.get(span) {
            slot.empty();
            slot.close(span);
        }
        None
    }

    /// `our_id` gives our id for the parent that the event may name.
    pub(super) fn event(self: &Arc<Self>, event: &Event<'_>, our_id: impl FnOnce(&Id) -> u64) {
        if self.filter.is_an_error(event) && !event.is_root() {
            let parent = event.parent().map(our_id);
            local::with(self, |thread| match parent {
                Some(span) => thread.fail_span(span),
                None => thread.fail_innermost(),
            });
        }
        if let Some(tool) = &self.nvtx
            && self.filter.is_a_mark(event)
            && local::with(self, |thread| thread.is_enabled()) == Some(true)
        {
            tool.mark(event);
        }
    }
}
