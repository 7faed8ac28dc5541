//! Shows spans as NVTX ranges, and events as NVTX marks, in a tool such as Nsight Systems.
//!
//! NVTX is NVIDIA's interface for annotating a program. Its calls do nothing unless such a tool is
//! attached to the process. It has two kinds of range. *Push/pop* ranges nest on one thread, and we
//! make one for each entry. A *start/end* range may end on any thread, and we call it an
//! [`Interval`].
//!
//! This uses `nvtx::sys`, whose calls take no lock. The `nvtx` crate's safe `Domain` takes a mutex,
//! and registers every message for good.

mod attributes;
mod ranges;
mod style;

use std::ffi::CString;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use nvtx::sys::{self, DomainHandle, EventAttributes, StringHandle};
use tracing_core::Event;

use self::attributes::{Message, attributes, default_color, opaque};
use self::ranges::{Interval, OpenIntervals};
pub(crate) use self::ranges::{Ranges, SpanState};
pub(crate) use self::style::Field;
use self::style::Style;
use crate::base::interner::Names;
use crate::base::paged::Paged;
use crate::base::sync::{OnceLock, lock};
use crate::base::text::{Bounded, MAX_BYTES, cut, printable};
use crate::base::value::{Value, Visitor};
use crate::record::{Recorder, VariantId};
use crate::snapshot::Error;

/// The most categories, and the most names of guards and timers, that we register. A tool keeps
/// each of them for good.
const MAX_NAMES: usize = 1000;
/// NVTX knows a category by a number. Categories that a span gives by name are numbered from here,
/// so that they do not clash with the small numbers that people choose themselves.
const FIRST_NAMED_CATEGORY: u32 = 1 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// The name of the NVTX domain, under which a tool groups our ranges.
    pub(crate) domain: String,
    /// Whether each event becomes an NVTX mark.
    pub(crate) marks: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { domain: "tracing-gpu".to_owned(), marks: false }
    }
}

/// The name of a span's range, and the colour that goes with it unless the span gives another.
#[derive(Clone, Copy)]
struct RangeName {
    /// The name is registered with the tool, because `nsys -c nvtx` triggers only on registered
    /// names.
    handle: StringHandle,
    color: u32,
}

/// Our connection to the tool that is attached to the process.
pub(crate) struct AttachedTool {
    domain: DomainHandle,
    /// A cache of `span_names`, by the span's variant, which is read with no lock.
    by_variant: Paged<OnceLock<RangeName>>,
    /// The registered names of spans. Labels are no part of a range's name, so many variants share
    /// one name.
    span_names: Mutex<HashMap<Box<str>, RangeName>>,
    /// The registered names of guards and timers.
    guard_names: Names<StringHandle>,
    categories: Names<()>,
    intervals: Arc<OpenIntervals>,
}

/// Makes text fit for NVTX, by cutting it and escaping the characters that cannot be printed.
fn c_string(text: &str) -> CString {
    CString::new(printable(cut(text, MAX_BYTES))).unwrap_or_default()
}

impl AttachedTool {
    /// Gives `None` if no tool is attached. NVTX looks for a tool only once, at its first call in
    /// the process.
    pub(crate) fn connect(settings: &Settings) -> Result<Option<Self>, Error> {
        if settings.domain.is_empty() {
            return Err(Error::config("nvtx_domain", "the name is empty"));
        }
        let domain = sys::domain_create_ascii(&c_string(&settings.domain));
        // With no tool, NVTX returns null handles. The `nvtx` crate lets us inspect only the handle
        // of a string, so we register one just to find out.
        let probe = sys::domain_register_string_ascii(domain, c"tracing-gpu");
        let is_attached = !sys::ffi::nvtxStringHandle_t::from(probe).is_null();
        Ok(is_attached.then(|| Self {
            domain,
            by_variant: Paged::default(),
            span_names: Mutex::default(),
            guard_names: Names::new(MAX_NAMES, []),
            categories: Names::new(MAX_NAMES, []),
            intervals: OpenIntervals::new(domain),
        }))
    }

    /// The name for the ranges of a span. It is registered the first time that it is needed.
    fn span_name(&self, recorder: &Recorder, variant: VariantId) -> RangeName {
        *self.by_variant.at(variant.0).get_or_init(|| {
            let text = recorder.variants.name(variant).unwrap_or_default();
            *lock(&self.span_names).entry(text.into()).or_insert_with(|| RangeName {
                handle: sys::domain_register_string_ascii(self.domain, &c_string(text)),
                color: default_color(text),
            })
        })
    }

    /// The number of the category that has this name, or `None` if there is no room for a new one.
    fn category(&self, name: &str) -> Option<u32> {
        let mut is_new = false;
        let id = FIRST_NAMED_CATEGORY + self.categories.number(name, || is_new = true)?;
        if is_new {
            sys::domain_name_category_ascii(self.domain, id, &c_string(name));
        }
        Some(id)
    }

    /// The attributes for the range of a guard or a timer.
    ///
    /// Past [`MAX_NAMES`], a name is not registered. The attributes then point into the `CString`
    /// that is returned with them, which the caller must keep for as long as it uses them.
    fn attributes_of(&self, name: &str, color: Option<u32>) -> (EventAttributes, Option<CString>) {
        let register = || sys::domain_register_string_ascii(self.domain, &c_string(name));
        let handle =
            self.guard_names.number(name, register).and_then(|at| self.guard_names.get(at));
        let (color, style) = (color.map_or_else(|| default_color(name), opaque), Style::default());
        match handle {
            Some(&handle) => (attributes(Message::Registered(handle), color, &style), None),
            None => {
                let text = c_string(name);
                (attributes(Message::Text(&text), color, &style), Some(text))
            }
        }
    }

    /// Starts the range of a timer, which ends when the result is dropped.
    pub(crate) fn interval(&self, name: &str) -> Interval {
        let (attributes, _text) = self.attributes_of(name, None);
        Interval::start(self, &attributes)
    }

    /// Ends the start/end ranges that are still open, which are those of timers and of spans with
    /// `nvtx.range = "lifetime"`. Nsight gives a false length to a range that never ends.
    pub(crate) fn finish(&self) {
        self.intervals.end_all();
    }

    /// Applies one field to a span. It returns false if an `nvtx.*` field has a value that we
    /// cannot use. A field without that prefix may be the application's own, so any value is fine
    /// there.
    pub(crate) fn set_field(&self, span: &SpanState, field: Field, value: Value<'_>) -> bool {
        let Some(parsed) = field.read(self, value) else { return field.is_unprefixed() };
        span.apply(field, parsed);
        true
    }

    /// Makes an NVTX mark for an event. Its text is not registered, since there is no limit to how
    /// many different messages a program may log.
    pub(crate) fn mark(&self, event: &Event<'_>) {
        let (mut style, mut message) = (Style::default(), Bounded::default());
        event.record(&mut Visitor(|field: &tracing_core::Field, value: Value<'_>| {
            if field.name() == "message" {
                value.write(&mut message);
            } else if let Some(field) = Field::named(field.name())
                && let Some(parsed) = field.read(self, value)
            {
                style.apply(field, parsed);
            }
        }));
        let metadata = event.metadata();
        let message = message.as_str();
        let text = c_string(if message.is_empty() { metadata.name() } else { message });
        let mark = attributes(Message::Text(&text), default_color(metadata.target()), &style);
        sys::domain_mark_ex(self.domain, &mark);
    }
}
