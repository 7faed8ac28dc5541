//! The hooks: what happens when a span is made, given a value, entered, exited or closed.
//!
//! Each hook finds the calling thread's state and leaves the work to `thread/`. `enter` first tries
//! the shortcut of `thread/fast.rs`, and falls back on the general code if that returns `None`.
//!
//! A span is named here by its id as a `u64`, and zero means no span.

use std::sync::Arc;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Metadata};

use super::fields::FieldReader;
use super::slots::{IGNORED, Parent, Sharing};
use super::{LayerState, local};
use crate::base::threads::is_unprofiled;
use crate::snapshot::Loss;

/// The questions that the hooks sometimes have to ask the subscriber about its spans.
pub(super) trait SpanLookup {
    /// Whether the calling thread is known to be in no span.
    fn is_outside(&self) -> bool;

    /// The span's nearest ancestor that no per-layer filter hides from us, or zero if it has none.
    fn parent(&self, span: u64) -> u64;

    fn metadata(&self, span: u64) -> Option<&'static Metadata<'static>>;

    /// Whether a span that is closing lost its last handle earlier, and closes now only because its
    /// last child has closed. Our own subscribers need not answer, since they end a span's call as
    /// soon as its last handle is dropped.
    fn is_closed_by_a_child(&self, _span: u64) -> bool {
        false
    }
}

impl LayerState {
    /// Whether the spans of a callsite have a label, a quantity or another field that we read.
    pub(super) fn reads_fields_of(self: &Arc<Self>, metadata: &'static Metadata<'static>) -> bool {
        local::with(self, |thread| thread.callsite_to_read(metadata)).flatten().is_some()
    }

    /// The hook for a new span. It gives the span a slot for its state, and reads its fields.
    #[inline(always)]
    pub(super) fn open(
        self: &Arc<Self>,
        attrs: &Attributes<'_>,
        span: u64,
        spans: &impl SpanLookup,
    ) {
        let callsite_to_read = local::with(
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
        if let Some(Some(callsite)) = callsite_to_read {
            self.read_new_fields(attrs, span, callsite);
        }
    }

    /// Finds a new span's parent when the thread's stack cannot tell. That is so if the span was
    /// made with `parent:`, or if the thread may be in a span that a filter hides from us.
    #[inline(never)]
    fn find_parent(&self, attrs: &Attributes<'_>, span: u64, spans: &impl SpanLookup) -> Parent {
        let id = match attrs.parent().map(Id::into_u64) {
            Some(named) if self.slots.get(named).is_some() => named,
            None if attrs.is_root() || spans.is_outside() => 0,
            _ => spans.parent(span),
        };
        Parent { id, is_named: !attrs.is_contextual() }
    }

    #[inline]
    fn read_new_fields(self: &Arc<Self>, attrs: &Attributes<'_>, span: u64, callsite: u32) {
        let reader = FieldReader { layer_state: self, span, sharing: Sharing::Alone };
        attrs.record(&mut reader.visitor(self.roles(callsite)));
    }

    /// The hook for `Span::record`.
    pub(super) fn record(
        self: &Arc<Self>,
        span: u64,
        values: &Record<'_>,
        spans: &impl SpanLookup,
    ) {
        let Some(metadata) = spans.metadata(span) else { return };
        if let Some(Some(callsite)) = local::with(self, |thread| thread.callsite_to_read(metadata))
        {
            match self.slots.get(span) {
                None => _ = self.adopt(span, spans),
                // The filter wants the callsite now, but left this span out when it was made.
                Some(slot) if slot.variant() == IGNORED => return,
                Some(_) => {}
            }
            let reader = FieldReader { layer_state: self, span, sharing: Sharing::Shared };
            values.record(&mut reader.visitor(self.roles(callsite)));
            local::with(self, |thread| thread.follow_record(span));
        }
    }

    /// The hook for `Span::follows_from`. Only the flight recorder uses such links, so the ids are
    /// looked up only if it is on. `our_ids` returns our id for the span, and then our id for the
    /// span that it follows from.
    pub(super) fn follows_from(self: &Arc<Self>, our_ids: impl FnOnce() -> [u64; 2]) {
        if self.recorder.timeline().is_some() {
            let [span, follows] = our_ids();
            local::with(self, |thread| thread.link(span, follows));
        }
    }

    #[inline(always)]
    pub(super) fn enter(self: &Arc<Self>, span: u64, spans: &impl SpanLookup) {
        let entered = local::with_latest(
            self,
            #[inline(always)]
            |thread| thread.enter_fast(span),
        );
        if entered.is_none() {
            self.enter_in_general(span, spans);
        }
    }

    #[cold]
    #[inline(never)]
    fn enter_in_general(self: &Arc<Self>, span: u64, spans: &impl SpanLookup) {
        let enter = || local::with(self, |thread| thread.enter(span)) == Some(true);
        if enter() || is_unprofiled() {
            return;
        }
        if self.adopt(span, spans).is_none() || !enter() {
            self.recorder.count(Loss::EntriesMissed);
        }
    }

    /// Gives a slot to a span that was made before the layer was there, as happens when the layer
    /// is added through `reload`. The values that its fields had are lost, which is counted if we
    /// would have read them.
    #[cold]
    fn adopt(self: &Arc<Self>, span: u64, spans: &impl SpanLookup) -> Option<()> {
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

    /// The hook for a span's close. It returns the id of the span's parent if this close may make
    /// the parent close too.
    #[inline(always)]
    pub(super) fn close(self: &Arc<Self>, span: u64, spans: &impl SpanLookup) -> Option<u64> {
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

    /// The hook for an event, which may count as an error of a span, or become an NVTX mark. If the
    /// event names a parent, `our_id` turns that parent's id into our id for the same span.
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
