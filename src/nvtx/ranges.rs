//! Opens and closes NVTX's ranges. [`Ranges`] keeps a thread's stack of push/pop ranges in step
//! with its entries, and an [`Interval`] is one start/end range.

use std::ffi::CString;
use std::sync::{Arc, Mutex};

use foldhash::HashSet;
use nvtx::sys::{self, DomainHandle, EventAttributes, RangeId};

use super::attributes::{Message, attributes};
use super::style::{Extent, Field, ParsedValue, Style};
use super::{AttachedTool, c_string};
use crate::base::sync::{OnceLock, lock};
use crate::record::{Recorder, VariantId};

/// What NVTX needs to keep for one span. It is allocated only when an NVTX field is recorded while
/// a tool is attached, so that no other span pays for its lock.
#[derive(Default)]
pub(crate) struct SpanState(OnceLock<Box<Mutex<SpanStyle>>>);

#[derive(Default)]
struct SpanStyle {
    style: Style,
    /// With `nvtx.range = "lifetime"`, the range from the span's first enter to its close.
    lifetime: Option<Interval>,
}

impl SpanState {
    pub(super) fn apply(&self, field: Field, value: ParsedValue) {
        lock(self.0.get_or_init(Box::default)).style.apply(field, value);
    }

    /// Forgets the fields, and ends the span's lifetime range.
    #[inline]
    pub(crate) fn reset(&self) {
        if let Some(styled) = self.0.get() {
            *lock(styled) = SpanStyle::default();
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

/// A start/end range, which ends when it is dropped, on any thread, unless [`AttachedTool::finish`]
/// has ended it already.
pub(crate) struct Interval(Arc<OpenIntervals>, RangeId);

impl Interval {
    pub(super) fn start(tool: &AttachedTool, attributes: &EventAttributes) -> Self {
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

/// A push/pop range that is open.
struct Range {
    /// The key by which the thread identifies the range's entry or guard.
    key: u64,
    domain: DomainHandle,
    attributes: EventAttributes,
    /// If the name is not registered, the attributes point into this text.
    _text: Option<CString>,
}

// We ignore the results of both calls, because Nsight Systems returns -1 even when they succeed.
impl Range {
    fn push(&self) {
        sys::domain_range_push_ex(self.domain, &self.attributes);
    }

    fn pop(&self) {
        sys::domain_range_pop(self.domain);
    }
}

/// The ranges that one thread has pushed and not popped, the outermost first.
#[derive(Default)]
pub(crate) struct Ranges {
    open: Vec<Range>,
    /// Whether we have told the tool this thread's name, or found that it has none.
    thread_is_named: bool,
}

impl Ranges {
    /// Pushes the range for an entry of a span, and starts the span's lifetime range if it needs
    /// one.
    #[inline(never)]
    pub(crate) fn push(
        &mut self,
        tool: &AttachedTool,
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
        let name = tool.span_name(recorder, variant);
        let attributes = attributes(Message::Registered(name.handle), name.color, &style);
        if style.extent == Extent::Lifetime
            && let Some(styled) = &mut styled
            && styled.lifetime.is_none()
        {
            styled.lifetime = Some(Interval::start(tool, &attributes));
        }
        drop(styled);
        self.open(Range { key, domain: tool.domain, attributes, _text: None });
    }

    /// Pushes the range of a guard, which belongs to no span.
    pub(crate) fn push_named(
        &mut self,
        tool: &AttachedTool,
        key: u64,
        name: &str,
        color: Option<u32>,
    ) {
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

    /// Pops the range that has this key. NVTX can pop only its innermost range, so any ranges
    /// inside this one are popped too, and then pushed again.
    pub(crate) fn remove(&mut self, key: u64) {
        let Some(at) = self.open.iter().rposition(|range| range.key == key) else { return };
        for range in &self.open[at..] {
            range.pop();
        }
        self.open.remove(at);
        for range in &self.open[at..] {
            range.push();
        }
    }
}
