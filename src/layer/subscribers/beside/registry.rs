//! The application's layers on their `Registry`, and a way to make and close spans in that
//! `Registry` without telling the layers.

use std::any::TypeId;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Identity, Layered, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

/// The application's subscriber.
pub(super) struct App<L> {
    layers: Arc<Layered<L, Registry>>,
    /// Closes spans without telling the application's layers. A `Registry` frees a closed span only
    /// when the close comes through a layer, so this has one that does nothing.
    closer: Layered<Identity, WithoutLayers<L>>,
}

/// Whether a thread has storage in the `Registry`. The `Registry` keeps storage for each thread
/// that makes or closes a span there, and panics once 4,096 live threads have some.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RegistryStorage {
    /// The thread has no such storage.
    Absent,
    Present,
    /// The thread is ending. Its storage may have been destroyed, and a new span would then panic.
    Ending,
}

/// How many live threads have storage in the `Registry`.
static KNOWN_THREADS: AtomicUsize = AtomicUsize::new(0);

/// Notes that its thread is ending.
struct ThreadEnd;

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        REGISTRY_STORAGE.set(RegistryStorage::Ending);
        KNOWN_THREADS.fetch_sub(1, Relaxed);
    }
}

thread_local! {
    static REGISTRY_STORAGE: Cell<RegistryStorage> = const { Cell::new(RegistryStorage::Absent) };
    /// This is first used just after the `Registry`'s thread-local storage is, and so is destroyed
    /// just before that storage.
    static THREAD_END: ThreadEnd = const { ThreadEnd };
    static IS_THE_REGISTRY_CALLING: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(super) fn registry_storage() -> RegistryStorage {
    REGISTRY_STORAGE.get()
}

pub(super) fn known_threads() -> usize {
    KNOWN_THREADS.load(Relaxed)
}

/// Runs `call` with [`is_the_registry_calling`] set, so that a `try_close` during it is not taken
/// for the program's dropping of a handle.
///
/// The `Registry` gives up references of its own through our `try_close`, as it does with the
/// parent of a span that it clears. Some of its versions also hold a reference while a span is
/// entered.
#[inline]
pub(super) fn as_the_registry<R>(call: impl FnOnce() -> R) -> R {
    /// Puts the flag back, even if a layer panics.
    struct Before(bool);

    impl Drop for Before {
        #[inline]
        fn drop(&mut self) {
            IS_THE_REGISTRY_CALLING.set(self.0);
        }
    }
    let _before = Before(IS_THE_REGISTRY_CALLING.replace(true));
    call()
}

#[inline]
pub(super) fn is_the_registry_calling() -> bool {
    IS_THE_REGISTRY_CALLING.get()
}

/// Notes that the thread has storage in the `Registry`. Call it after the thread has made or closed
/// a span there.
#[inline]
fn note_use() {
    if REGISTRY_STORAGE.get() == RegistryStorage::Absent {
        REGISTRY_STORAGE.set(RegistryStorage::Present);
        KNOWN_THREADS.fetch_add(1, Relaxed);
        THREAD_END.with(|_| ());
    }
}

impl<L: Layer<Registry>> App<L> {
    pub(super) fn new(layers: L) -> Self {
        let layers = Arc::new(Registry::default().with(layers));
        Self { closer: WithoutLayers(layers.clone()).with(Identity::new()), layers }
    }

    /// The subscriber that the application would have without us.
    pub(super) fn layers(&self) -> &Layered<L, Registry> {
        &self.layers
    }

    /// Whether a caller who downcasts the subscriber to this type can look spans up in the result.
    pub(super) fn has_spans_as(id: TypeId) -> bool {
        id == TypeId::of::<Registry>() || id == TypeId::of::<Layered<L, Registry>>()
    }

    pub(super) fn has(&self, span: &Id) -> bool {
        as_the_registry(|| self.layers.span_data(span).is_some())
    }

    pub(super) fn new_span(&self, attrs: &Attributes<'_>) -> Id {
        let id = self.layers.new_span(attrs);
        note_use();
        id
    }

    pub(super) fn try_close(&self, span: Id) -> bool {
        let is_closed = as_the_registry(|| self.layers.try_close(span));
        if is_closed {
            note_use();
        }
        is_closed
    }

    /// Makes a root span that no layer hears of.
    pub(super) fn new_unseen(&self, metadata: &'static Metadata<'static>) -> Option<Id> {
        let values = metadata.fields().value_set(&[]);
        let id = self
            .layers
            .downcast_ref::<Registry>()?
            .new_span(&Attributes::new_root(metadata, &values));
        note_use();
        Some(id)
    }

    pub(super) fn close_unseen(&self, span: Id) {
        as_the_registry(|| self.closer.try_close(span));
    }
}

/// The application's `Registry`, seen past its layers. It is used only to close spans.
struct WithoutLayers<L>(Arc<Layered<L, Registry>>);

impl<L: Layer<Registry>> Subscriber for WithoutLayers<L> {
    fn try_close(&self, span: Id) -> bool {
        self.0.downcast_ref::<Registry>().is_some_and(|registry| registry.try_close(span))
    }

    #[allow(unsafe_code)]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        let registry = self.0.downcast_ref::<Registry>().filter(|_| id == TypeId::of::<Registry>());
        registry.map(|registry| std::ptr::from_ref(registry).cast())
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        false
    }

    fn new_span(&self, attrs: &Attributes<'_>) -> Id {
        self.0.new_span(attrs)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
