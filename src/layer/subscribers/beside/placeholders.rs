//! Gives each span that is hidden from the application's layers a *placeholder*: an empty span in
//! their `Registry`, by whose id the program knows the hidden span.
//!
//! OpenTelemetry's `span.set_parent(…)` looks its span up in the `Registry`, and panics if it is
//! missing. So a hidden span needs an id that is found there, though no layer hears of it.
//!
//! Making and closing a span in the `Registry` costs more than all our hooks do, and a thread that
//! does so takes up one of the `Registry`'s 4,096 places for threads. So placeholders are made in
//! batches, and each is reused for one span after another.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing_core::span::Id;
use tracing_core::{Callsite, Interest, Kind, Level, Metadata, metadata};
use tracing_subscriber::{Layer, Registry};

use super::registry::{
    App, RegistryStorage, is_the_registry_calling, known_threads, registry_storage,
};
use crate::base::sync::lock;

const BATCH: usize = 512;
/// A new batch is made when only this many placeholders are left. Those serve the threads that may
/// not use the `Registry`, and so cannot make any.
const RESERVE: usize = 64;
/// A thread that is new to the `Registry` may renew a placeholder only while the `Registry` has
/// fewer threads than this.
const MAX_THREADS_TO_RENEW: usize = 1024;
/// The same limit for making a batch. It is near the `Registry`'s own limit, since one thread makes
/// a whole batch, and a span that gets no placeholder cannot be looked up.
const MAX_THREADS_TO_FILL: usize = 4000;

/// The callsite of every placeholder. It is never registered.
struct PlaceholderCallsite;

static PLACEHOLDER: Metadata<'static> = metadata! {
    name: "(a span that is off)",
    target: "tracing_gpu",
    level: Level::TRACE,
    fields: &[],
    callsite: &PlaceholderCallsite,
    kind: Kind::SPAN,
};

impl Callsite for PlaceholderCallsite {
    fn set_interest(&self, _: Interest) {}

    fn metadata(&self) -> &Metadata<'_> {
        &PLACEHOLDER
    }
}

thread_local! {
    /// Whether the thread holds the lock of the unused placeholders. An allocator may open spans
    /// meanwhile, which must not take that lock again.
    static IS_TAKING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(super) struct Placeholders {
    unused: Mutex<Vec<Id>>,
    /// Whether a used placeholder is closed and replaced by a new one, instead of being reused.
    are_renewed: AtomicBool,
}

impl Placeholders {
    /// Stops reusing placeholders, so that each serves only one span from now on. Call it when the
    /// program shows that it could notice the reuse: it may leave data in a span's extensions, or
    /// keep an id after its span has closed.
    pub(super) fn start_renewing(&self) {
        if !self.are_renewed.load(Relaxed) {
            self.are_renewed.store(true, Relaxed);
        }
    }

    /// The placeholder for a new hidden span. `used` is a placeholder whose last span has closed,
    /// if the caller has one.
    #[inline]
    pub(super) fn next<L: Layer<Registry>>(&self, app: &App<L>, used: Option<Id>) -> Option<Id> {
        match used {
            Some(used) if self.are_renewed.load(Relaxed) => Some(renew(app, used)),
            Some(used) => Some(used),
            None => self.take_unused(app),
        }
    }

    #[cold]
    fn take_unused<L: Layer<Registry>>(&self, app: &App<L>) -> Option<Id> {
        if IS_TAKING.replace(true) {
            return None;
        }
        let mut unused = lock(&self.unused);
        if unused.len() <= RESERVE && may_use_the_registry(MAX_THREADS_TO_FILL) {
            unused.extend((0..BATCH).map_while(|_| app.new_unseen(&PLACEHOLDER)));
        }
        IS_TAKING.set(false);
        unused.pop()
    }
}

/// Whether the calling thread may make or close spans in the `Registry`, if that is to have no more
/// than `max_threads` threads.
fn may_use_the_registry(max_threads: usize) -> bool {
    match registry_storage() {
        RegistryStorage::Present => true,
        RegistryStorage::Absent => known_threads() < max_threads,
        RegistryStorage::Ending => false,
    }
}

/// Swaps a used placeholder for a new one, if the thread can do that at no risk to the program.
/// Otherwise it returns the used one.
#[inline(never)]
fn renew<L: Layer<Registry>>(app: &App<L>, used: Id) -> Id {
    // The `Registry` never frees a span that closes while the layers are closing another.
    if !may_use_the_registry(MAX_THREADS_TO_RENEW) || is_the_registry_calling() || IS_TAKING.get() {
        return used;
    }
    let Some(new) = app.new_unseen(&PLACEHOLDER) else { return used };
    app.close_unseen(used);
    new
}
