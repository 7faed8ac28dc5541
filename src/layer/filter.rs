//! Which spans and events the layer asks `tracing` for.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use arc_swap::ArcSwap;
use tracing_core::subscriber::NoSubscriber;
use tracing_core::{Event, Interest, Level, LevelFilter, Metadata, callsite, dispatcher};
use tracing_log::NormalizeEvent;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Filter};

use super::callsite::address;
use crate::base::once_map::OnceMap;

/// The crates whose spans are the insides of a transport or an exporter. They are left out by
/// default, since one HTTP/2 client would otherwise make most of a service's series. A target is
/// matched by its start, so the colons keep `tower` from matching `tower_http`, whose `request` is
/// the span that users want most.
const PLUMBING: [&str; 13] = [
    "h2::",
    "h3::",
    "hyper::",
    "hyper_util::",
    "opentelemetry",
    "quinn::",
    "quinn_proto::",
    "reqwest::",
    "tokio::",
    "tokio_util::",
    "tonic::",
    "tower::",
    "tungstenite::",
];

/// Every span but those of [`PLUMBING`]. The ERROR events of those crates still count.
pub(crate) fn default_targets() -> Targets {
    let plumbing = PLUMBING.map(|target| (target, LevelFilter::ERROR));
    Targets::new().with_default(LevelFilter::TRACE).with_targets(plumbing)
}

/// The per-layer filter for a [`GpuLayer`](crate::GpuLayer). It turns on the chosen spans and their
/// targets' ERROR events, and other events only if they become NVTX marks.
///
/// [`Profiler::filter`](crate::Profiler::filter) makes it, and it follows
/// [`set_filter`](crate::Profiler::set_filter). It decides once for each callsite, so a `trace!`
/// that no other layer wants costs nothing.
#[derive(Clone)]
pub struct SpanFilter(Arc<Shared>);

struct Shared {
    targets: ArcSwap<Targets>,
    /// Whether `targets` admits each span callsite, by the callsite's address. This spares each
    /// span a search of the targets. The lowest bit is the answer, and the other bits are the value
    /// that `changes` had then, which tells whether the answer is still valid.
    answers: OnceMap<(usize, AtomicU64)>,
    /// How many times `targets` has been replaced.
    changes: AtomicU64,
    /// Whether events become NVTX marks.
    has_marks: bool,
}

impl SpanFilter {
    pub(crate) fn new(targets: Targets, has_marks: bool) -> Self {
        let (answers, targets) = (OnceMap::default(), ArcSwap::from_pointee(targets));
        Self(Arc::new(Shared { targets, answers, changes: 0.into(), has_marks }))
    }

    pub(crate) fn nothing() -> Self {
        Self::new(Targets::new(), false)
    }

    /// Replaces the targets, and makes `tracing` ask about every callsite again.
    pub(crate) fn replace(&self, targets: Targets) {
        self.0.targets.store(targets.into());
        self.0.changes.fetch_add(1, SeqCst);
        // A rebuild may ask only the calling thread's subscriber. If the thread has none, the
        // rebuild would turn every callsite off.
        if dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>()) {
            return;
        }
        // If another thread replaces the targets during our rebuild, our outdated answers could be
        // stored last. So rebuild until the targets have stayed the same throughout.
        let mut rebuilt_for = None;
        loop {
            let changes = Some(self.changes());
            if changes == rebuilt_for {
                break;
            }
            rebuilt_for = changes;
            callsite::rebuild_interest_cache();
        }
    }

    pub(crate) fn changes(&self) -> u64 {
        self.0.changes.load(SeqCst)
    }

    pub(crate) fn directives(&self) -> String {
        self.0.targets.load().to_string()
    }

    /// Whether the targets choose this target and level.
    fn admits(&self, metadata: &Metadata<'_>) -> bool {
        self.0.targets.load().would_enable(metadata.target(), metadata.level())
    }

    #[inline]
    fn stored_answer(&self, metadata: &Metadata<'_>) -> Option<&AtomicU64> {
        let address = address(metadata);
        self.0.answers.find(address, |(known, _)| *known == address).map(|(_, answer)| answer)
    }

    fn store_answer(&self, metadata: &'static Metadata<'static>) {
        let answer = self.changes() << 1 | u64::from(self.admits(metadata));
        match self.stored_answer(metadata) {
            Some(stored) => stored.store(answer, Relaxed),
            None => self.0.answers.insert(address(metadata), (address(metadata), answer.into())),
        }
    }

    /// The same as `admits`, and quick for a callsite that has been registered.
    #[inline]
    fn admits_span(&self, metadata: &Metadata<'_>) -> bool {
        match self.stored_answer(metadata).map(|answer| answer.load(Relaxed)) {
            Some(answer) if answer >> 1 == self.changes() => answer & 1 == 1,
            _ => self.admits(metadata),
        }
    }

    /// Whether the hooks have a use for a callsite. That is a chosen span, or an event of a chosen
    /// target that is an error or becomes an NVTX mark.
    #[inline]
    pub(crate) fn wants(&self, metadata: &Metadata<'_>) -> bool {
        let is_error = || *metadata.level() == Level::ERROR && !is_enabled_macro(metadata);
        (metadata.is_span() || self.0.has_marks || is_error()) && self.admits(metadata)
    }

    /// Whether an event becomes an NVTX mark.
    pub(crate) fn is_a_mark(&self, event: &Event<'_>) -> bool {
        self.0.has_marks && self.admits(event.metadata())
    }

    /// Whether an event counts as an error. An event that came from `log` has its real target in a
    /// field, from which `normalized_metadata` reads it.
    pub(crate) fn is_an_error(&self, event: &Event<'_>) -> bool {
        *event.metadata().level() == Level::ERROR
            && self.admits(event.normalized_metadata().as_ref().unwrap_or(event.metadata()))
    }

    /// Whether a callsite is to be on for our sake. We never turn on an `enabled!` macro, so that
    /// beside other layers it gives the answer that it would give without us.
    pub(crate) fn turns_on(&self, metadata: &Metadata<'_>) -> bool {
        self.wants(metadata) && !is_enabled_macro(metadata)
    }

    pub(crate) fn max_level(&self) -> LevelFilter {
        let targets = self.0.targets.load();
        let levels = targets.iter().map(|(_, level)| level);
        levels.chain(targets.default_level()).max().unwrap_or(LevelFilter::OFF)
    }
}

impl fmt::Debug for SpanFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SpanFilter").field(&self.directives()).finish()
    }
}

/// Whether a callsite is that of an `enabled!` macro. Only its name shows this, which is "enabled "
/// followed by its file and line.
fn is_enabled_macro(metadata: &Metadata<'_>) -> bool {
    let place = metadata.name().strip_prefix("enabled ");
    place.zip(metadata.file()).is_some_and(|(place, file)| place.starts_with(file))
}

// tracing-subscriber keeps each filter's last answer in one flag for the thread, from the call of
// `enabled` until the span or event is made. The flag can end up applying to the wrong callsite:
// when a field's expression makes a span of its own in between, or when an `enabled!` asks and then
// makes nothing. These methods are written so that this does no harm.
impl<S> Filter<S> for SpanFilter {
    /// This says no only to a span that is about to be made, because making the span resets the
    /// flag. Saying yes to anything else turns nothing on: a callsite that we do not want gets here
    /// only if another layer wants it.
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        !metadata.is_span() || self.admits_span(metadata) || is_enabled_macro(metadata)
    }

    /// Unwanted events are refused here and not in `enabled`, since their fields have been
    /// evaluated by now.
    fn event_enabled(&self, event: &Event<'_>, _: &Context<'_, S>) -> bool {
        self.is_a_mark(event) || self.is_an_error(event)
    }

    /// This never answers `always`. With `always`, a span would be made without asking any filter,
    /// and so would get the flags that another callsite had left.
    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.is_span() {
            self.store_answer(metadata);
        }
        if self.turns_on(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.max_level())
    }
}

/// Parses directives in the syntax of `Targets`. It refuses those that `Targets` would accept and
/// then never match, such as `EnvFilter`'s `[span]`.
pub(crate) fn parse_targets(directives: &str) -> Result<Targets, String> {
    let parts: Vec<&str> = directives.split(',').map(str::trim).filter(|d| !d.is_empty()).collect();
    if parts.is_empty() {
        return Err("it names no target or level; `off` chooses no spans".to_owned());
    }
    let expected = "expected `level`, `target` or `target=level`, separated by commas";
    for part in &parts {
        if part.contains(['[', ']', '{', '}', ' ']) || part.starts_with('=') {
            return Err(format!("cannot read {part:?}: {expected}"));
        }
        if let Err(error) = part.parse::<Targets>() {
            return Err(format!("cannot read {part:?} ({error}): {expected}"));
        }
    }
    parts.join(",").parse().map_err(|error| format!("{error}: {expected}"))
}

#[cfg(feature = "live")]
impl super::LayerState {
    /// Returns a warning if these directives look like a mistake, judging by the callsites that the
    /// hooks have met so far.
    ///
    /// An unknown `target=level` gets no warning if another directive matches something. The
    /// earlier filter may be the only reason that we have met none of that target's spans.
    pub(crate) fn filter_warning(&self, directives: &str) -> Option<String> {
        use crate::base::text::excerpt;

        let known = || self.callsites.values.iter().map(|(_, info)| info.metadata);
        // A misspelt level is read as a target.
        let is_unknown = |word: &&str| {
            !word.is_empty()
                && !word.contains('=')
                && word.parse::<LevelFilter>().is_err()
                && !known().any(|span| span.target().starts_with(word))
        };
        if let Some(word) = directives.split(',').map(str::trim).find(is_unknown) {
            let word = excerpt(word);
            return Some(format!("{word} is no level, and as a target it matches no known span"));
        }
        let targets = parse_targets(directives).ok()?;
        let mut levels = targets.iter().map(|(_, level)| level).chain(targets.default_level());
        let is_in_vain = levels.any(|level| level != LevelFilter::OFF)
            && known().next().is_some()
            && !known().any(|span| targets.would_enable(span.target(), span.level()));
        is_in_vain
            .then(|| "the filter matches no known span, so nothing may be recorded".to_owned())
    }
}
