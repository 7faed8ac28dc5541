//! What docs/reference/figures.md says, written down with no cache, shortcut or repair.

use std::collections::BTreeMap;

pub const THREADS: usize = 3;

pub type Id = usize;
/// Empty for no label.
pub type Label = &'static str;
/// A name and a label.
pub type Key<'a> = (&'a str, &'a str);
/// `None` where the manual leaves it open: an entry that began while the profiler was disabled may
/// find its place at any time until a counted one needs it.
type Inherited = Option<Label>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub entries: u64,
    pub host: u64,
    pub own: u64,
    /// How many times are in the distribution.
    pub outermost: u64,
    pub longest: u64,
    pub closed: u64,
    pub lifetime: u64,
    pub errors: u64,
    pub failed: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Span {
    pub name: &'static str,
    pub label: Label,
    pub parent: Option<Id>,
    pub has_explicit_parent: bool,
    /// Given since the last exit.
    pub bytes: u64,
    pub life: Life,
}

#[derive(Default)]
pub struct Life {
    /// Each entry has a handle too.
    handles: usize,
    children: usize,
    entries: usize,
    has_ended: bool,
    has_failed: bool,
    /// As of the entry that began or ended last.
    inherited: Option<Inherited>,
    first_enter: Option<u64>,
    last_exit: Option<u64>,
    has_gap: bool,
}

struct Entry {
    span: Id,
    counted: bool,
    inherited: Inherited,
    /// Whether it inherits from the entry below.
    stacked: bool,
    /// Whether it, or an entry above it, has counted.
    settled: bool,
    /// Whether it has had its name to itself on the thread.
    alone: bool,
    start: u64,
    /// When the thread came to be inside its series.
    since: u64,
    own: u64,
    has_failed: bool,
}

#[derive(Default)]
pub struct Model {
    /// Whether the profiler is a mere layer, which is not told when a handle is dropped.
    pub is_a_layer: bool,
    pub now: u64,
    pub disabled: bool,
    pub totals: BTreeMap<Key<'static>, Totals>,
    spans: BTreeMap<Id, Span>,
    stacks: [Vec<Entry>; THREADS],
}

impl Model {
    pub fn pass(&mut self, ns: u64) {
        self.now += ns;
        for stack in &mut self.stacks {
            if let Some(innermost) = stack.iter_mut().rfind(|entry| entry.counted) {
                innermost.own += ns;
            }
        }
    }

    pub fn make(&mut self, id: Id, span: Span) {
        span.parent.into_iter().for_each(|parent| self.span(parent).life.children += 1);
        self.spans.insert(id, span);
        self.hold(id);
    }

    pub fn hold(&mut self, id: Id) {
        self.span(id).life.handles += 1;
    }

    pub fn release(&mut self, id: Id) {
        let (now, is_a_layer, life) = (self.now, self.is_a_layer, &mut self.span(id).life);
        life.handles -= 1;
        if life.handles == 0 && (life.children == 0 || !is_a_layer) {
            self.end_call(id, Some(now));
            self.close_if_unused(id);
        }
    }

    fn close_if_unused(&mut self, id: Id) {
        let life = &self.spans[&id].life;
        if life.handles + life.children > 0 {
            return;
        }
        if !life.has_ended {
            self.end_call(id, life.last_exit);
        }
        if let Some(parent) = self.spans.remove(&id).unwrap().parent {
            self.span(parent).life.children -= 1;
            self.close_if_unused(parent);
        }
    }

    /// `end` is when the last handle was dropped, as far as the profiler can know.
    fn end_call(&mut self, id: Id, end: Option<u64>) {
        let label = self.label(id, self.inherited_by(id));
        let Span { name, bytes, life, .. } = self.spans.get_mut(&id).unwrap();
        life.has_ended = true;
        let end = if life.entries == 1 { life.last_exit } else { end };
        if let (Some(first), Some(end), false) = (life.first_enter, end, life.has_gap) {
            let totals = self.totals.entry((*name, label.unwrap())).or_default();
            totals.closed += 1;
            totals.failed += u64::from(life.has_failed);
            totals.lifetime += end - first;
        }
        if *bytes > 0 && !self.disabled {
            self.totals.entry((*name, label.unwrap())).or_default().bytes += *bytes;
        }
    }

    /// An ERROR event or a panic in the thread's innermost entry.
    pub fn fail(&mut self, thread: usize) {
        let entry = self.stacks[thread].last_mut().unwrap();
        if entry.counted {
            entry.has_failed = true;
            self.spans.get_mut(&entry.span).unwrap().life.has_failed = true;
        }
    }

    /// How many calls are in flight, and the age of the oldest. It is by name, as `open_times` is.
    pub fn in_flight(&self) -> BTreeMap<&str, (u64, u64)> {
        let mut by_name: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
        for Span { name, life, .. } in self.spans.values() {
            if let (Some(first), false) = (life.first_enter, life.has_gap || life.has_ended) {
                let (calls, oldest) = by_name.entry(name).or_default();
                (*calls, *oldest) = (*calls + 1, (self.now - first).max(*oldest));
            }
        }
        by_name
    }

    /// Whether the manual says which series an entry would be in.
    pub fn may_enter(&self, thread: usize, id: Id) -> bool {
        self.disabled || self.label(id, self.inheritance(thread, id).0).is_some()
    }

    pub fn enter(&mut self, thread: usize, id: Id) {
        let (now, counted) = (self.now, !self.disabled);
        let (inherited, stacked) = self.inheritance(thread, id);
        let is_news = inherited != self.inherited_by(id);
        let mut alone = true;
        for below in self.stacks[thread].iter_mut().filter(|_| counted) {
            below.settled = true;
            if below.counted && self.spans[&below.span].name == self.spans[&id].name {
                (below.alone, alone) = (false, false);
            }
        }
        self.stacks[thread].push(Entry {
            span: id,
            counted,
            inherited,
            stacked,
            settled: counted,
            alone,
            start: now,
            since: now,
            own: 0,
            has_failed: false,
        });
        self.hold(id);
        let life = &mut self.span(id).life;
        life.entries += 1;
        if counted {
            life.first_enter.get_or_insert(now);
            life.inherited = Some(inherited);
        } else {
            life.has_gap = true;
            life.inherited = if is_news { Some(None) } else { life.inherited };
        }
        self.follow_labels();
    }

    pub fn exit(&mut self, thread: usize, id: Id) {
        let (now, stack) = (self.now, &mut self.stacks[thread]);
        let level = stack.iter().rposition(|entry| entry.span == id).unwrap();
        let entry = stack.remove(level);
        if let Some(above) = stack.get_mut(level) {
            above.stacked = false;
            above.inherited = above.inherited.filter(|_| above.settled);
        }
        let bytes = std::mem::take(&mut self.span(id).bytes);
        if let Some(key) = self.key(&entry) {
            let life = &mut self.span(id).life;
            (life.last_exit, life.inherited) = (Some(now), Some(entry.inherited));
            let heir = self.stacks[thread].iter().position(|other| self.key(other) == Some(key));
            let totals = self.totals.entry(key).or_default();
            totals.entries += 1;
            totals.errors += u64::from(entry.has_failed);
            totals.own += entry.own;
            totals.bytes += bytes;
            if let Some(heir) = heir.map(|level| &mut self.stacks[thread][level]) {
                heir.since = heir.since.min(entry.since);
            } else {
                totals.outermost += 1;
                totals.host += now - entry.since;
                totals.longest = totals.longest.max(now - entry.since);
            }
        }
        self.release(id);
        self.follow_labels();
    }

    /// Whether the manual says what a label given by `thread` does. It does not for a recursion,
    /// nor for the children that another thread is inside.
    pub fn may_label(&self, thread: usize, id: Id) -> bool {
        let is_plain = |entry: &Entry| {
            entry.alone && (!entry.counted || self.inherited_by(entry.span) == entry.inherited)
        };
        self.stacks.iter().enumerate().all(|(other, stack)| {
            let level = stack.iter().position(|entry| entry.span == id);
            let touched = &stack[level.unwrap_or(stack.len())..];
            (other == thread || touched.len() < 2) && touched.iter().all(is_plain)
        })
    }

    pub fn set_label(&mut self, id: Id, label: Label) {
        self.span(id).label = label;
        self.follow_labels();
    }

    pub fn is_entered(&self, id: Id) -> bool {
        self.stacks.iter().flatten().any(|entry| entry.span == id)
    }

    pub fn clear(&mut self) {
        let now = self.now;
        self.totals.clear();
        for entry in self.stacks.iter_mut().flatten() {
            (entry.start, entry.since, entry.own) = (now, now, 0);
        }
        for Span { life, .. } in self.spans.values_mut() {
            (life.first_enter, life.last_exit) = (life.first_enter.map(|_| now), None);
        }
    }

    /// By name, since a label from another thread shows only at the entry's next hook.
    pub fn open_times(&self) -> BTreeMap<&str, u64> {
        let mut times = BTreeMap::new();
        for stack in &self.stacks {
            let start = |entry: &Entry| Some((self.key(entry)?, entry.start));
            let outermost: BTreeMap<Key<'_>, u64> = stack.iter().rev().filter_map(start).collect();
            for ((name, _), start) in outermost.into_iter().filter(|&(_, at)| at < self.now) {
                *times.entry(name).or_default() += self.now - start;
            }
        }
        times
    }

    pub fn span(&mut self, id: Id) -> &mut Span {
        self.spans.get_mut(&id).unwrap()
    }

    /// `None` if the entry does not count.
    fn key(&self, entry: &Entry) -> Option<Key<'static>> {
        let label = || self.label(entry.span, entry.inherited).unwrap();
        entry.counted.then(|| (self.spans[&entry.span].name, label()))
    }

    fn label(&self, id: Id, inherited: Inherited) -> Option<Label> {
        Some(self.spans[&id].label).filter(|own| !own.is_empty()).or(inherited)
    }

    /// What a new entry inherits, and whether that is from the one below.
    fn inheritance(&self, thread: usize, id: Id) -> (Inherited, bool) {
        let span = &self.spans[&id];
        match self.stacks[thread].last() {
            Some(below) if !span.has_explicit_parent || span.parent == Some(below.span) => {
                (self.label(below.span, below.inherited), true)
            }
            _ => (self.label_of_parent(id), false),
        }
    }

    fn inherited_by(&self, id: Id) -> Inherited {
        self.spans[&id].life.inherited.unwrap_or_else(|| self.label_of_parent(id))
    }

    fn label_of_parent(&self, id: Id) -> Inherited {
        self.spans[&id].parent.map_or(Some(""), |id| self.label(id, self.inherited_by(id)))
    }

    fn follow_labels(&mut self) {
        for thread in 0..THREADS {
            for level in 0..self.stacks[thread].len() {
                let stack = &self.stacks[thread];
                let Entry { span, counted, inherited: old, stacked, settled, .. } = stack[level];
                let new = match stacked {
                    true => self.label(stack[level - 1].span, stack[level - 1].inherited),
                    false => old.filter(|_| settled || old == self.label_of_parent(span)),
                };
                self.stacks[thread][level].inherited = new;
                if counted && new != old {
                    self.span(span).life.inherited = Some(new);
                }
            }
        }
    }
}
