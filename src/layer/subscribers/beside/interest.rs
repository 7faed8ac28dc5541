//! Decides which callsites are on, and whether the application's layers get their spans and events.
//!
//! A callsite is on if the application or the profiler wants it. `tracing` asks whether a span is
//! enabled, then evaluates its fields, and only then makes it. At that point we need to know again
//! whether the application wanted the span. We cannot ask it twice, because per-layer filters keep
//! state from the question until the span is made. So each thread remembers the answers.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use tracing_core::{Interest, LevelFilter, Metadata, Subscriber};

use super::log_bridge::AppLevel;
use crate::base::once_map::OnceMap;
use crate::layer::SpanFilter;
use crate::layer::callsite::address;

// The application's `Interest` in a callsite, as it is stored.
const NEVER: u8 = 0;
const SOMETIMES: u8 = 1;
const ALWAYS: u8 = 2;
/// A flag that is added to the stored interest once `set_filter` has left the callsite out. The
/// application's interest is kept even then, for a span that was let through just before the
/// change.
const NO_LONGER_OURS: u8 = 4;

/// How many answers a thread keeps. More pile up only if a field's expression keeps panicking, so
/// that its span is never made.
const MAX_ANSWERS: usize = 32;

thread_local! {
    /// Whether the application wanted each span or event whose fields are being evaluated, with the
    /// address of its callsite. Those fields can make spans of their own, so this is a stack. It
    /// has no destructor, and so can be used until the thread is gone.
    static ANSWERS: RefCell<ManuallyDrop<ArrayVec<(usize, bool), MAX_ANSWERS>>> =
        const { RefCell::new(ManuallyDrop::new(ArrayVec::new_const())) };
}

pub(super) struct Interests {
    filter: SpanFilter,
    app_level: AppLevel,
    /// The application's interest in each callsite that we have wanted, by its address.
    app_interests: OnceMap<(usize, AtomicU8)>,
}

impl Interests {
    pub(super) fn new(filter: SpanFilter) -> Self {
        Self { filter, app_level: AppLevel::default(), app_interests: OnceMap::default() }
    }

    pub(super) fn bridge_log(&self) {
        self.app_level.bridge_log();
    }

    /// The highest level that anyone wants. `tracing` asks this before it registers the callsites.
    pub(super) fn max_level(&self, app: &impl Subscriber) -> LevelFilter {
        let theirs = app.max_level_hint().unwrap_or(LevelFilter::TRACE);
        self.app_level.set(theirs);
        theirs.max(self.filter.max_level())
    }

    pub(super) fn register(
        &self,
        app: &impl Subscriber,
        metadata: &'static Metadata<'static>,
    ) -> Interest {
        // Without us, `tracing` would never ask the application about a callsite that is above the
        // application's level.
        let theirs = if self.app_level.admits(metadata) {
            app.register_callsite(metadata)
        } else {
            Interest::never()
        };
        let (code, combined) = if theirs.is_never() {
            (NEVER, Interest::always())
        } else if theirs.is_always() {
            (ALWAYS, Interest::always())
        } else {
            (SOMETIMES, Interest::sometimes())
        };
        if !self.filter.turns_on(metadata) {
            if let Some(stored) = self.stored_interest(metadata) {
                stored.store(code | NO_LONGER_OURS, Relaxed);
            }
            return theirs;
        }
        match self.stored_interest(metadata) {
            Some(stored) => stored.store(code, Relaxed),
            None => self.app_interests.insert(address(metadata), (address(metadata), code.into())),
        }
        combined
    }

    #[inline]
    fn stored_interest(&self, metadata: &Metadata<'_>) -> Option<&AtomicU8> {
        let address = address(metadata);
        self.app_interests.find(address, |(known, _)| *known == address).map(|(_, code)| code)
    }

    #[inline]
    fn app_interest(&self, metadata: &Metadata<'_>) -> Option<u8> {
        self.stored_interest(metadata).map(|code| code.load(Relaxed))
    }

    /// Whether the application or the profiler wants a span or an event. If the profiler does, the
    /// application's answer is remembered for `app_takes`.
    pub(super) fn enabled(&self, app: &impl Subscriber, metadata: &Metadata<'_>) -> bool {
        let ask_app = || self.app_level.admits_record(metadata) && app.enabled(metadata);
        match self.app_interest(metadata) {
            Some(NEVER) => true,
            Some(code) if code & NO_LONGER_OURS != 0 => ask_app(),
            // A span's callsite has no stored interest while another thread is still registering
            // it, so ask the filter then.
            known if known.is_some() || metadata.is_span() && self.filter.turns_on(metadata) => {
                let answer = (address(metadata), ask_app());
                ANSWERS.with_borrow_mut(|answers| {
                    if answers.is_full() {
                        answers.remove(0);
                    }
                    answers.push(answer);
                });
                true
            }
            _ => ask_app(),
        }
    }

    /// Whether the span or event that is being made would be on without us.
    #[inline]
    pub(super) fn app_takes(&self, metadata: &Metadata<'_>) -> bool {
        let answer = ANSWERS.with_borrow_mut(|answers| {
            let at = answers.iter().rposition(|&(asked, _)| asked == address(metadata))?;
            answers.drain(at..).next().map(|(_, answer)| answer)
        });
        answer.unwrap_or_else(|| {
            self.app_interest(metadata).is_none_or(|code| code & !NO_LONGER_OURS != NEVER)
        })
    }
}
