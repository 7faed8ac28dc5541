//! Decides which callsites are on, and for whom.
//!
//! A callsite is on if the application or we want it. `tracing` asks about a span, then evaluates
//! its fields, and only then makes it. By then we have to know again whether the application wanted
//! it, and cannot ask twice, because per-layer filters keep state from the question to the span.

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

const NEVER: u8 = 0;
const SOMETIMES: u8 = 1;
const ALWAYS: u8 = 2;
/// It is added to one of those once `set_filter` has left the callsite out. The application's interest
/// is kept even then, for a span that was let through just before.
const NO_LONGER_OURS: u8 = 4;

/// How many answers a thread keeps. More are waiting only if a field's expression keeps panicking.
const MAX_ANSWERS: usize = 32;

thread_local! {
    /// What the application said of the spans and events whose fields are being evaluated, by the
    /// address of their callsite. Those fields can make spans of their own, so it is a stack.
    /// It has no destructor, and so can be used until the thread is gone.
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
        // Without us, `tracing` would stop at the level and never ask.
        let theirs = match self.app_level.admits(metadata) {
            true => app.register_callsite(metadata),
            false => Interest::never(),
        };
        let (code, combined) = match theirs {
            _ if theirs.is_never() => (NEVER, Interest::always()),
            _ if theirs.is_always() => (ALWAYS, Interest::always()),
            _ => (SOMETIMES, Interest::sometimes()),
        };
        if !self.filter.turns_on(metadata) {
            self.stored_interest(metadata)
                .inspect(|stored| stored.store(code | NO_LONGER_OURS, Relaxed));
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

    pub(super) fn enabled(&self, app: &impl Subscriber, metadata: &Metadata<'_>) -> bool {
        let ask_app = || self.app_level.admits_record(metadata) && app.enabled(metadata);
        match self.app_interest(metadata) {
            Some(NEVER) => true,
            Some(code) if code & NO_LONGER_OURS != 0 => ask_app(),
            // A span's callsite is unknown while another thread is registering it.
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
