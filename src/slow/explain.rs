//! Works out where a call's time went, from the ring.
//!
//! A record is a *member* of a call if it began in the call's time, and is one of the call's own
//! entries, names the call's span among its ancestors, or ran inside another member on its thread.
//! A member that outlasts the call counts up to the call's end. Take a worker that sends its result
//! from inside a span: that wakes the caller, which may well exit first.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use super::delayed::Waiter;
use super::gpu::GpuShare;
use super::meanwhile::Neighbour;
use crate::layer::Tracker;
use crate::record::SeriesId;
use crate::record::kernels::FunctionId;
use crate::record::timeline::{Direction, Entry, Kind, Lane, LongCall, SpanKey, Tail, ThreadName};

/// The most records that are read for one call, which is as many as a ring of the default size holds.
pub(super) const MAX_RECORDS: usize = 1 << 19;
/// The most that are read for one call once the allowance has run out.
pub(super) const FEW_RECORDS: usize = 1 << 12;
/// The most kinds of descendant, and the most members, that are kept of one call.
const MAX_PARTS: usize = 32;
pub(super) const MAX_SLICES: usize = 100;
const MAX_LINKS: usize = 1024;
const MAX_DRIVER_CALLS: usize = 8;
/// A child that has outlasted a call is looked for until this many times the call's length after it.
const LATE_FACTOR: u64 = 10;

/// How much of the ring there is time to read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    AllThreads,
    ItsOwnThread,
    Nothing,
}

pub(super) struct Explanation {
    pub(super) parts: Vec<Part>,
    /// The self time of the series that did not fit in `parts`.
    pub(super) other_ns: u64,
    /// The time of its own entries that were not found.
    pub(super) unexplained_ns: u64,
    /// For how long from its start the other threads' records were not read.
    pub(super) unseen_ns: u64,
    /// The thread that ended the call comes first.
    pub(super) threads: Vec<ThreadName>,
    /// The longest members. An entry is no shorter than those inside it, so each has its ancestors.
    pub(super) slices: Vec<Member>,
    /// The spans that it follows from, in the order of the links.
    pub(super) links: Vec<Waiter>,
    pub(super) gpu: GpuShare,
    /// The count and the time of the blocking calls to the driver that its members made, the longest first.
    pub(super) driver_calls: Vec<((SeriesId, FunctionId), (u64, u64))>,
}

#[derive(Default)]
pub(super) struct Part {
    pub(super) series: SeriesId,
    pub(super) entries: u64,
    pub(super) self_ns: u64,
    pub(super) elsewhere_ns: u64,
    pub(super) calls_ns: Option<u64>,
    /// The entries and the self time that are surely in the totals. A late entry may not be yet.
    pub(super) finished: (u64, u64),
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) entry: Entry,
    /// Its position in `threads`.
    pub(super) thread: u32,
    /// Whether it is an entry that is inside no other member.
    pub(super) is_outermost: bool,
    /// Whether it ran inside an entry of the call itself, and so is a share of the call's own time.
    pub(super) is_own: bool,
    /// Whether it outlasted the call, and was cut.
    is_late: bool,
}

/// Finds the members of one call.
struct Search<'a> {
    call: &'a LongCall,
    now_ns: u64,
    members: Vec<Member>,
    threads: Vec<ThreadName>,
    links: Vec<(u64, Waiter)>,
    driver_calls: HashMap<(SeriesId, FunctionId), (u64, u64)>,
    /// The long entries of other threads that are no members.
    strangers: Vec<Neighbour>,
    /// The spans of the members on the call's thread. A stored span is not its caller's child, so a
    /// job that it hands to another thread does not name the call among its ancestors.
    own_spans: HashSet<SpanKey>,
    /// The outermost member that the search is inside.
    inside: Option<Member>,
    records_left: usize,
    work: usize,
}

/// Explains a call. It also returns the long entries of other threads during the call, and about
/// how many records it has read.
pub(super) fn explain(
    tracker: &Tracker,
    call: &LongCall,
    reach: Reach,
) -> (Explanation, Vec<Neighbour>, usize) {
    let (recorder, entry) = (&tracker.recorder, call.entry);
    let mut search = Search::new(call, recorder.clock.now(), reach);
    let mut unseen_ns = 0;
    if entry.kind == Kind::Wait {
        search.members.push(Member {
            entry,
            thread: 0,
            is_outermost: false,
            is_own: true,
            is_late: false,
        });
    } else {
        let own = recorder.lane(call.shard).filter(|_| reach != Reach::Nothing);
        let others = recorder.lanes().filter(|lane| lane.shard_number != call.shard);
        for lane in own.into_iter().chain(others.filter(|_| reach == Reach::AllThreads)) {
            search.read_lane(tracker, lane);
        }
        if reach == Reach::AllThreads && entry.kind == Kind::Call {
            search.add_unfinished_children(tracker);
        }
        let lost_until_ns = match recorder.timeline() {
            Some(timeline) if reach == Reach::AllThreads && search.records_left > 0 => {
                timeline.lost_until_ns()
            }
            _ => entry.end_ns,
        };
        if recorder.lanes().nth(1).is_some() || entry.kind == Kind::Call {
            unseen_ns = lost_until_ns.min(entry.end_ns).saturating_sub(entry.start_ns());
        }
    }

    let Search { members, threads, mut links, driver_calls, strangers, work, .. } = search;
    let explained_ns = members.iter().filter(|one| one.is_own).map(|one| one.entry.self_ns).sum();
    // A member takes several times as long as a record that is only passed over.
    let work = work + 4 * members.len();
    let (parts, other_ns) = parts(&members);
    links.sort_by_key(|(number, _)| *number);
    let mut driver_calls = Vec::from_iter(driver_calls);
    driver_calls.sort_by_key(|&((series, function), (_, ns))| (Reverse(ns), series.0, function.0));
    driver_calls.truncate(MAX_DRIVER_CALLS);
    let explanation = Explanation {
        driver_calls,
        parts,
        other_ns,
        unexplained_ns: entry.self_ns.saturating_sub(explained_ns),
        unseen_ns,
        gpu: GpuShare::new(&members, &threads, recorder.kernels.has_a_source()),
        threads,
        slices: longest(members),
        links: links.into_iter().map(|(_, link)| link).collect(),
    };
    (explanation, strangers, work)
}

impl<'a> Search<'a> {
    fn new(call: &'a LongCall, now_ns: u64, reach: Reach) -> Self {
        Self {
            call,
            now_ns,
            members: Vec::new(),
            threads: vec![call.thread],
            links: Vec::new(),
            driver_calls: HashMap::default(),
            strangers: Vec::new(),
            own_spans: HashSet::default(),
            inside: None,
            records_left: if reach == Reach::AllThreads { MAX_RECORDS } else { FEW_RECORDS },
            work: 0,
        }
    }

    /// Goes through a lane so that each entry comes before those inside it.
    fn read_lane(&mut self, tracker: &Tracker, lane: Lane<'_>) {
        let (call, links, first) = (self.call.entry, self.call.links, self.members.len());
        self.inside = None;
        // The open entries come first, so that one which exits meanwhile is seen twice and not missed.
        let mut open: Vec<(SpanKey, u64)> = Vec::new();
        for one in lane.open_entries().filter(|one| one.start_ns < call.end_ns) {
            let (span, end_ns) = (SpanKey::of(one.span), self.now_ns.max(call.end_ns + 1));
            let ns = end_ns - one.start_ns;
            let entry =
                Entry { kind: Kind::Entry, series: one.series, span, end_ns, ns, self_ns: ns };
            // As in the ring, an entry right inside its parent belongs to whoever has that entry.
            let mut ancestors = tracker.ancestors_of(one.span);
            if open.last().is_some_and(|(below, _)| ancestors.first() == Some(&below.0.into())) {
                ancestors.clear();
            }
            self.visit(lane.thread(), entry, Tail { ancestors: &ancestors, details: &[] });
            open.push((span, one.start_ns));
        }
        let since_ns =
            if links.count > 0 { links.since_ns.min(call.start_ns()) } else { call.start_ns() };
        let time = since_ns..=call.end_ns.saturating_add(call.ns.saturating_mul(LATE_FACTOR));
        self.work += lane.read(time, Direction::Backwards, |thread, entry, tail| {
            if entry.end_ns <= call.end_ns {
                self.records_left = self.records_left.saturating_sub(1);
            } else if entry.kind.is_entry() && open.contains(&(entry.span, entry.start_ns())) {
                return ControlFlow::Continue(());
            }
            self.visit(thread, entry, tail);
            if self.records_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        set_late_self_times(&mut self.members[first..]);
    }

    fn visit(&mut self, thread: ThreadName, whole: Entry, tail: Tail<'_>) {
        let (call, links) = (self.call.entry, self.call.links);
        if whole.kind == Kind::Link {
            let is_ours = whole.span == links.span
                && (links.first..links.first + links.count).contains(&whole.self_ns);
            if is_ours && whole.end_ns >= links.since_ns && self.links.len() < MAX_LINKS {
                self.links.push((whole.self_ns, Waiter::new(tail.each_ancestor(), tail.details)));
            }
            return;
        }
        if whole.kind == Kind::Driver {
            return self.add_driver_call(thread, whole);
        }
        let began_in_time =
            whole.is_within(&call) || (call.start_ns()..call.end_ns).contains(&whole.start_ns());
        let is_member = began_in_time && self.add_if_member(thread, whole, tail);
        let is_long = whole.kind.is_entry() && whole.overlap_ns(&call) >= call.ns / 4;
        if !is_member && is_long && thread != self.call.thread {
            self.strangers.push(Neighbour { entry: whole, thread });
        }
    }

    /// Adds a call to the driver if a member made it, as far as it lies within the call.
    fn add_driver_call(&mut self, thread: ThreadName, record: Entry) {
        let around = self.inside.filter(|outer| self.threads[outer.thread as usize] == thread);
        let ns = around.map_or(0, |outer| outer.entry.overlap_ns(&record));
        if ns > 0 {
            let key = (record.series, FunctionId(record.self_ns as u32));
            let (count, total_ns) = self.driver_calls.entry(key).or_default();
            *count += 1;
            *total_ns += ns;
        }
    }

    fn add_if_member(&mut self, thread: ThreadName, whole: Entry, tail: Tail<'_>) -> bool {
        let call = self.call.entry;
        // A wait or a whole call ends wherever it is dropped, which says nothing of whose it is.
        let around = self.inside.filter(|outer| {
            whole.kind.is_entry()
                && self.threads[outer.thread as usize] == thread
                && outer.entry.start_ns() <= whole.start_ns()
        });
        let Some(is_own) =
            around.map(|outer| outer.is_own).or_else(|| self.claims(thread, &whole, tail))
        else {
            return false;
        };
        let (is_late, mut entry) = (whole.end_ns > call.end_ns, whole);
        if is_late {
            let ns = call.end_ns - whole.start_ns();
            entry = Entry { end_ns: call.end_ns, ns, self_ns: ns, ..whole };
        }
        let is_outermost = around.is_none() && entry.kind.is_entry();
        let member =
            Member { entry, thread: self.position_of(thread), is_outermost, is_own, is_late };
        if is_outermost {
            self.inside = Some(member);
        }
        if is_own && call.kind == Kind::Entry && entry.span != call.span {
            self.own_spans.insert(entry.span);
        }
        self.members.push(member);
        true
    }

    /// Whether a record that is inside no member is one, and if so, whether it is the call's own.
    fn claims(&self, thread: ThreadName, entry: &Entry, tail: Tail<'_>) -> Option<bool> {
        let call = self.call.entry;
        if entry.span != call.span {
            let is_ours = |span| span == call.span || self.own_spans.contains(&span);
            return tail.each_ancestor().any(|ancestor| is_ours(ancestor.span)).then_some(false);
        }
        if !entry.kind.is_entry() {
            None
        } else if call.kind == Kind::Call {
            Some(true)
        } else if thread == self.call.thread {
            ((entry.end_ns, entry.ns) == (call.end_ns, call.ns)).then_some(true)
        } else {
            self.call.owns_its_span.then_some(false)
        }
    }

    /// An async child that is still in flight has no record of its whole call yet.
    fn add_unfinished_children(&mut self, tracker: &Tracker) {
        let call = self.call.entry;
        let (children, slots_read) =
            tracker.unfinished_under(call.span, call.start_ns()..call.end_ns);
        self.work += slots_read;
        let members = children.into_iter().map(|entry| Member {
            entry,
            thread: 0,
            is_outermost: false,
            is_own: false,
            is_late: true,
        });
        self.members.extend(members);
    }

    fn position_of(&mut self, thread: ThreadName) -> u32 {
        let known = self.threads.iter().rposition(|&known| known == thread);
        known.unwrap_or_else(|| {
            self.threads.push(thread);
            self.threads.len() - 1
        }) as u32
    }
}

/// An entry that was cut has all of its time as its own. This takes off that of the entries inside
/// it. `members` are those of one lane, each before those inside it.
fn set_late_self_times(members: &mut [Member]) {
    for at in (0..members.len()).rev() {
        let Member { entry, thread, is_late, .. } = members[at];
        if is_late && entry.kind.is_entry() {
            let is_inside = |inner: &&Member| {
                inner.entry.kind.is_entry()
                    && inner.thread == thread
                    && inner.entry.is_within(&entry)
            };
            let inside_ns =
                members[at + 1..].iter().filter(is_inside).map(|inner| inner.entry.self_ns).sum();
            members[at].entry.self_ns = entry.ns.saturating_sub(inside_ns);
        }
    }
}

/// The members' times by series, the largest first, and the self time of those that do not fit.
fn parts(members: &[Member]) -> (Vec<Part>, u64) {
    let mut by_series: HashMap<SeriesId, Part> = HashMap::default();
    for Member { entry, is_own, is_late, .. } in members {
        let part = by_series
            .entry(entry.series)
            .or_insert(Part { series: entry.series, ..Part::default() });
        if entry.kind == Kind::Call {
            *part.calls_ns.get_or_insert(0) += entry.ns;
            continue;
        }
        part.entries += 1;
        part.self_ns += entry.self_ns;
        part.elsewhere_ns += if *is_own { 0 } else { entry.self_ns };
        if !is_late {
            part.finished = (part.finished.0 + 1, part.finished.1 + entry.self_ns);
        }
    }
    let mut parts: Vec<Part> = by_series.into_values().collect();
    parts
        .sort_by_key(|part| (Reverse(part.self_ns.max(part.calls_ns.unwrap_or(0))), part.series.0));
    let other_ns = parts.drain(MAX_PARTS.min(parts.len())..).map(|part| part.self_ns).sum();
    parts.shrink_to_fit();
    (parts, other_ns)
}

/// The longest members, in the order that they had.
fn longest(members: Vec<Member>) -> Vec<Member> {
    let mut positions = Vec::from_iter(0..members.len());
    if positions.len() > MAX_SLICES {
        positions.select_nth_unstable_by_key(MAX_SLICES, |&at| (Reverse(members[at].entry.ns), at));
        positions.truncate(MAX_SLICES);
        positions.sort_unstable();
    }
    positions.iter().map(|&at| members[at]).collect()
}
