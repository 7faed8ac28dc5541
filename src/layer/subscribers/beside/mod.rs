//! The subscriber that `init_with` installs: the application's layers, and ours beside them.
//!
//! Say that the logger takes INFO and we profile everything. A TRACE span is then on only because
//! of us, and we call it *hidden*: the application's layers and their filters never hear of it. The
//! other spans are *visible*. The application's layers sit on a `Registry` of their own and get
//! exactly the calls that they would get without us, which keeps the log the same.
//!
//! Our layer runs as it does under `init`, on ids of its own. So a span can have another parent for
//! us than for the application, and our spans never keep one of the application's open.

mod current;
mod each_value;
mod interest;
mod log_bridge;
mod placeholders;
mod registry;
mod root_event;

use std::any::TypeId;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::{Layer, Registry};

use self::interest::Interests;
use self::placeholders::Placeholders;
use self::registry::{App, as_the_registry, is_the_registry_calling};
use super::ids::Ids;
use super::{GpuLayer, Standalone};
use crate::base::threads::is_unprofiled;
use crate::layer::table::SpanTable;

pub(crate) struct Beside<L> {
    app: App<L>,
    ours: Standalone,
    interests: Interests,
    id_mappings: SpanTable<IdMapping>,
    placeholders: Placeholders,
    joined: current::Joined,
}

/// Maps the id by which the program knows a span, which is the `Registry`'s, to our own id for it.
#[derive(Default)]
struct IdMapping {
    id: AtomicU64,
    ours: AtomicU64,
    is_hidden: AtomicBool,
}

/// Our id for a span, and whether the span is hidden.
struct Found {
    ours: Id,
    is_hidden: bool,
}

impl<L: Layer<Registry>> Beside<L> {
    pub(crate) fn new(ours: GpuLayer, theirs: L) -> Self {
        let interests = Interests::new(ours.layer_state.filter.clone());
        Self {
            app: App::new(theirs),
            ours: Standalone::new(ours),
            interests,
            id_mappings: SpanTable::default(),
            placeholders: Placeholders::default(),
            joined: current::Joined::default(),
        }
    }

    /// Sends `log` records to the application's layers. Call it once this is the global subscriber.
    pub(crate) fn bridge_log(&self) {
        self.interests.bridge_log();
    }

    /// Finds our id for a span from the program's id.
    ///
    /// Two kinds of span have no mapping, and keep the id that was passed. A span that the
    /// application's layers are still being told of has no id of ours yet, and its `Registry` id
    /// finds nothing among ours. A hidden span that got no placeholder is known to the program by
    /// our own id.
    #[inline]
    fn find(&self, span: &Id) -> Found {
        let id = span.into_u64();
        match self.id_mappings.get(id).filter(|mapping| mapping.id.load(Acquire) == id) {
            Some(mapping) => Found {
                ours: Id::from_u64(mapping.ours.load(Relaxed)),
                is_hidden: mapping.is_hidden.load(Relaxed),
            },
            None => Found { ours: span.clone(), is_hidden: Ids::is_ours(id) },
        }
    }

    /// Finds a span that the program names as a parent. A program that names parents may keep an id
    /// after its span has closed, so if this one is hidden, placeholders can no longer be reused.
    #[inline]
    fn find_parent(&self, parent: &Id) -> Found {
        let found = self.find(parent);
        if found.is_hidden {
            self.placeholders.start_renewing();
        }
        found
    }

    #[inline]
    fn map_id(&self, span: &Id, Found { ours, is_hidden }: Found) {
        let mapping = self.id_mappings.at(span.into_u64());
        mapping.ours.store(ours.into_u64(), Relaxed);
        mapping.is_hidden.store(is_hidden, Relaxed);
        mapping.id.store(span.into_u64(), Release);
    }

    fn new_visible_span(&self, attrs: &Attributes<'_>, parent: Option<&Found>) -> Id {
        // Without us a hidden parent would be off, and a span whose parent is off is a root. The
        // same goes for a parent that the `Registry` does not have. That may be a hidden span that
        // has closed, which we can no longer recognise, and naming it would make the `Registry`
        // panic.
        let is_off = |(id, found): (&Id, &Found)| found.is_hidden || !self.app.has(id);
        if attrs.parent().zip(parent).is_some_and(is_off) {
            self.app.new_span(&Attributes::new_root(attrs.metadata(), attrs.values()))
        } else {
            self.app.new_span(attrs)
        }
    }

    /// Drops one reference to a visible span, and returns whether the `Registry` has closed the
    /// span.
    ///
    /// The `Registry` counts a span's children among its handles, but a child must not lengthen its
    /// parent's call. So we count the program's handles ourselves, and leave out the references
    /// that the `Registry` gives up on its own.
    fn try_close_visible(&self, span: Id, ours: Id) -> bool {
        let has_ended = !is_the_registry_calling() && self.ours.try_close(ours.clone());
        if has_ended {
            // Children may keep the span in the `Registry` until our id has been reused for another
            // span. So map it to an id that finds nothing among ours.
            self.id_mappings.at(span.into_u64()).ours.store(span.into_u64(), Relaxed);
        }
        let is_closed = self.app.try_close(span);
        if is_closed && !has_ended {
            // One of the application's layers may have dropped a real handle during a call to the
            // `Registry`, which we then took for one of the `Registry`'s own references.
            self.ours.drop_all_handles(&ours);
        }
        is_closed
    }
}

impl<L: Layer<Registry>> Subscriber for Beside<L> {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.app.layers().on_register_dispatch(dispatch);
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.interests.max_level(self.app.layers()))
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.interests.register(self.app.layers(), metadata)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !is_unprofiled() && self.interests.enabled(self.app.layers(), metadata)
    }

    fn new_span(&self, attrs: &Attributes<'_>) -> Id {
        let (metadata, values) = (attrs.metadata(), attrs.values());
        let is_hidden = !self.interests.app_takes(metadata) || is_unprofiled();
        let parent = attrs.parent().map(|parent| self.find_parent(parent));
        let visible = (!is_hidden).then(|| self.new_visible_span(attrs, parent.as_ref()));
        let with_our_parent =
            parent.map(|found| Attributes::child_of(found.ours, metadata, values));
        let ours = self.ours.new_span(with_our_parent.as_ref().unwrap_or(attrs));
        let placeholder = || self.ours.hide(&ours, |used| self.placeholders.next(&self.app, used));
        let Some(id) = visible.or_else(placeholder) else { return ours };
        self.map_id(&id, Found { ours, is_hidden });
        id
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        let Found { ours, is_hidden } = self.find(span);
        if !is_hidden {
            // Values whose fields are of another callsite came through a handle from
            // `Span::current()` that stands for two spans. `current.rs` explains those.
            let is_of_another = |own: &&Metadata<'_>| {
                !values.is_empty() && !own.fields().iter().any(|field| values.contains(&field))
            };
            if let Some(own) = self.ours.metadata(&ours).filter(is_of_another) {
                self.record_on_both((span, own), values);
                return;
            }
            self.app.layers().record(span, values);
        }
        self.ours.record(&ours, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        let [found, followed] = [span, follows].map(|span| self.find(span));
        if !found.is_hidden && !followed.is_hidden {
            as_the_registry(|| self.app.layers().record_follows_from(span, follows));
        }
        self.ours.layer_state().follows_from(|| {
            if followed.is_hidden {
                self.placeholders.start_renewing();
            }
            [found.ours.into_u64(), followed.ours.into_u64()]
        });
    }

    fn event(&self, event: &Event<'_>) {
        // Events on our own threads, such as those of the exporter's HTTP client, would not be in
        // the log without us.
        if is_unprofiled() {
            return;
        }
        let log = |event: &Event<'_>| {
            if self.app.layers().event_enabled(event) {
                self.app.layers().event(event);
            }
        };
        if self.interests.app_takes(event.metadata()) {
            match event.parent() {
                Some(parent) if self.find(parent).is_hidden => root_event::with_copy(event, &log),
                _ => log(event),
            }
        }
        self.ours.layer_state().event(event, |parent| self.find_parent(parent).ours.into_u64());
    }

    // Our layer is entered last and exited first, so that the other layers' work is not in the
    // span's time.
    fn enter(&self, span: &Id) {
        let Found { ours, is_hidden } = self.find(span);
        if !is_hidden {
            self.app.layers().enter(span);
        }
        self.ours.enter(&ours);
    }

    fn exit(&self, span: &Id) {
        let Found { ours, is_hidden } = self.find(span);
        self.ours.exit(&ours);
        if !is_hidden {
            as_the_registry(|| self.app.layers().exit(span));
        }
    }

    fn clone_span(&self, span: &Id) -> Id {
        let Found { ours, is_hidden } = self.find(span);
        self.ours.clone_span(&ours);
        if is_hidden { span.clone() } else { self.app.layers().clone_span(span) }
    }

    fn try_close(&self, span: Id) -> bool {
        // Look the span up before closing it, since a closed span's id can go to another thread's
        // span at once.
        let Found { ours, is_hidden } = self.find(&span);
        if is_hidden { self.ours.try_close(ours) } else { self.try_close_visible(span, ours) }
    }

    fn current_span(&self) -> Current {
        self.current()
    }

    #[allow(unsafe_code)]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        if App::<L>::has_spans_as(id) {
            self.placeholders.start_renewing();
        }
        // SAFETY: the pointer is into the application's subscriber, which lives as long as we do.
        unsafe { self.app.layers().downcast_raw(id) }
    }
}
