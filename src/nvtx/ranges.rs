//! Keeps NVTX's stack of ranges in step with a thread's entries.

use std::ffi::CString;
use std::sync::{Arc, Mutex};

use foldhash::HashSet;
use nvtx::sys::{self, DomainHandle, EventAttributes, RangeId};

use super::attributes::{Message, attributes};
use super::style::{Extent, Field, Setting, Style};
use super::{Tool, c_string};
use crate::base::sync::{OnceLock, lock};
use crate::record::{Recorder, VariantId};

/// A span's NVTX fields. Only an attached tool makes them worth a lock, so there are none otherwise.
#[derive(Default)]
pub(crate) struct SpanState(OnceLock<Box<Mutex<Styled>>>);

#[derive(Default)]
struct Styled {
    style: Style,
    lifetime: Option<Interval>,
}

impl SpanState {
    pub(super) fn apply(&self, field: Field, setting: Setting) {
        lock(self.0.get_or_init(Box::default)).style.apply(field, setting);
    }

    /// Forgets the fields, and ends the span's lifetime range.
    #[inline]
    pub(crate) fn reset(&self) {
        if let Some(styled) = self.0.get() {
            *lock(styled) = Styled::default();
        }
    }
}

/// The start/end ranges that have not ended.
pub(super) struct OpenIntervals {
    domain: DomainHandle,
    ids: Mutex<HashSet<RangeId>>,
}

impl OpenIntervals {
    pub(super) fn new(domain: DomainHandle) -> Arc<Self> {
        Arc::new(Self { domain, ids: Mutex::default() })
    }

    pub(super) fn end_all(&self) {
        let ids = std::mem::take(&mut *lock(&self.ids));
        for id in ids {
            sys::domain_range_end(self.domain, id);
        }
    }
}

/// A start/end range, which ends when it is dropped, on any thread, unless `finish` has ended it.
pub(crate) struct Interval(Arc<OpenIntervals>, RangeId);

impl Interval {
    pub(super) fn start(tool: &Tool, attributes: &EventAttributes) -> Self {
        let id = sys::domain_range_start_ex(tool.domain, attributes);
        lock(&tool.intervals.ids).insert(id);
        Self(tool.intervals.clone(), id)
    }
}

impl Drop for Interval {
    fn drop(&mut self) {
        let is_open = lock(&self.0.ids).remove(&self.1);
        if is_open {
            sys::domain_range_end(self.0.domain, self.1);
        }
    }
}

struct Range {
    /// Of its frame or guard.
    key: u64,
    domain: DomainHandle,
    attributes: EventAttributes,
    /// What the attributes point to, if the name is not registered.
    _text: Option<CString>,
}

// Neither result is looked at: Nsight Systems returns -1 for success.
impl Range {
    fn push(&self) {
        sys::domain_range_push_ex(self.domain, &self.attributes);
    }

    fn pop(&self) {
        sys::domain_range_pop(self.domain);
    }
}

/// The ranges that one thread has pushed.
#[derive(Default)]
pub(crate) struct Ranges {
    open: Vec<Range>,
    thread_is_named: bool,
}

impl Ranges {
    #[inline(never)]
    pub(crate) fn push(
        &mut self,
        tool: &Tool,
        recorder: &Recorder,
        key: u64,
        variant: VariantId,
        span: Option<&SpanState>,
    ) {
        let mut styled = span.and_then(|span| span.0.get()).map(|styled| lock(styled));
        let style = styled.as_ref().map_or_else(Style::default, |styled| styled.style);
        if style.extent == Extent::None {
            return;
        }
        let name = tool.name(recorder, variant);
        let attributes = attributes(Message::Registered(name.handle), name.color, &style);
        if let Some(styled) = styled.as_mut().filter(|_| style.extent == Extent::Lifetime) {
            let start = || Interval::start(tool, &attributes);
            styled.lifetime.get_or_insert_with(start);
        }
        drop(styled);
        self.open(Range { key, domain: tool.domain, attributes, _text: None });
    }

    /// Pushes a range that belongs to no span.
    pub(crate) fn push_named(&mut self, tool: &Tool, key: u64, name: &str, color: Option<u32>) {
        let (attributes, _text) = tool.attributes_of(name, color);
        self.open(Range { key, domain: tool.domain, attributes, _text });
    }

    fn open(&mut self, range: Range) {
        if !std::mem::replace(&mut self.thread_is_named, true)
            && let Some(name) = std::thread::current().name()
        {
            sys::name_os_thread_ascii(gettid::gettid() as u32, &c_string(name));
        }
        range.push();
        self.open.push(range);
    }

    /// NVTX pops only its innermost range, so any above this one are closed and opened again.
    pub(crate) fn remove(&mut self, key: u64) {
        if let Some(at) = self.open.iter().rposition(|range| range.key == key) {
            self.open[at..].iter().for_each(Range::pop);
            self.open.remove(at);
            self.open[at..].iter().for_each(Range::push);
        }
    }
}
