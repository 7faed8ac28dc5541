//! Ranges and marks for an attached tool, such as Nsight Systems.
//!
//! This uses `nvtx::sys`, whose calls take no lock. The crate's safe `Domain` takes a mutex and
//! registers every message for good.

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

/// A tool keeps every category and registered name for good.
const MAX_NAMES: usize = 1000;
/// Named categories are numbered from here, clear of the numbers that people pick.
const FIRST_NAMED_CATEGORY: u32 = 1 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) domain: String,
    pub(crate) marks: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { domain: "tracing-gpu".to_owned(), marks: false }
    }
}

#[derive(Clone, Copy)]
struct Name {
    /// Registered, because `nsys -c nvtx` triggers only on such names.
    handle: StringHandle,
    color: u32,
}

pub(crate) struct Tool {
    domain: DomainHandle,
    by_variant: Paged<OnceLock<Name>>,
    /// Labels are no part of a range's name, so many variants share one.
    names: Mutex<HashMap<Box<str>, Name>>,
    /// The names of guards and timers.
    given_names: Names<StringHandle>,
    categories: Names<()>,
    intervals: Arc<OpenIntervals>,
}

fn c_string(text: &str) -> CString {
    CString::new(printable(cut(text, MAX_BYTES))).unwrap_or_default()
}

impl Tool {
    /// `None` if no tool is attached. NVTX looks for one once, at its first call in the process.
    pub(crate) fn connect(settings: &Settings) -> Result<Option<Self>, Error> {
        if settings.domain.is_empty() {
            return Err(Error::config("nvtx_domain", "the name is empty"));
        }
        let domain = sys::domain_create_ascii(&c_string(&settings.domain));
        // With no tool, NVTX returns null handles. Only a string's can be inspected.
        let probe = sys::domain_register_string_ascii(domain, c"tracing-gpu");
        let attached = !sys::ffi::nvtxStringHandle_t::from(probe).is_null();
        Ok(attached.then(|| Self {
            domain,
            by_variant: Paged::default(),
            names: Mutex::default(),
            given_names: Names::new(MAX_NAMES, []),
            categories: Names::new(MAX_NAMES, []),
            intervals: OpenIntervals::new(domain),
        }))
    }

    fn name(&self, recorder: &Recorder, variant: VariantId) -> Name {
        *self.by_variant.at(variant.0).get_or_init(|| {
            let text = recorder.variants.name(variant).unwrap_or_default();
            *lock(&self.names).entry(text.into()).or_insert_with(|| Name {
                handle: sys::domain_register_string_ascii(self.domain, &c_string(text)),
                color: default_color(text),
            })
        })
    }

    fn category(&self, name: &str) -> Option<u32> {
        let mut is_new = false;
        let id = FIRST_NAMED_CATEGORY + self.categories.number(name, || is_new = true)?;
        if is_new {
            sys::domain_name_category_ascii(self.domain, id, &c_string(name));
        }
        Some(id)
    }

    /// Past the limit a name is not registered, and the attributes point to the text returned.
    fn attributes_of(&self, name: &str, color: Option<u32>) -> (EventAttributes, Option<CString>) {
        let register = || sys::domain_register_string_ascii(self.domain, &c_string(name));
        let handle =
            self.given_names.number(name, register).and_then(|at| self.given_names.get(at));
        let (color, style) = (color.map_or_else(|| default_color(name), opaque), Style::default());
        match handle {
            Some(&handle) => (attributes(Message::Registered(handle), color, &style), None),
            None => {
                let text = c_string(name);
                (attributes(Message::Text(&text), color, &style), Some(text))
            }
        }
    }

    pub(crate) fn interval(&self, name: &str) -> Interval {
        let (attributes, _text) = self.attributes_of(name, None);
        Interval::start(self, &attributes)
    }

    /// Ends the lifetime ranges and the timers' ranges that are still open. Nsight gives a false
    /// length to a range that never ends.
    pub(crate) fn finish(&self) {
        self.intervals.end_all();
    }

    /// Returns false if an `nvtx.*` field has a value that means nothing.
    pub(crate) fn set_field(&self, span: &SpanState, field: Field, value: Value<'_>) -> bool {
        match field.read(self, value) {
            Some(setting) => span.apply(field, setting),
            None => return field.is_bare(),
        }
        true
    }

    /// Messages vary without bound, so a mark's is not registered.
    pub(crate) fn mark(&self, event: &Event<'_>) {
        let (mut style, mut message) = (Style::default(), Bounded::default());
        event.record(&mut Visitor(|field: &tracing_core::Field, value: Value<'_>| {
            if field.name() == "message" {
                value.write(&mut message);
            } else if let Some(field) = Field::named(field.name())
                && let Some(setting) = field.read(self, value)
            {
                style.apply(field, setting);
            }
        }));
        let metadata = event.metadata();
        let message = message.as_str();
        let text = c_string(if message.is_empty() { metadata.name() } else { message });
        let mark = attributes(Message::Text(&text), default_color(metadata.target()), &style);
        sys::domain_mark_ex(self.domain, &mark);
    }
}
