//! Works out where a slow call's time went, from the records in the flight recorder's ring.
//!
//! The ring has a record of each finished entry, wait and async call, and a *lane* has the records
//! of one thread. A record is a *member* of a call if it began during the call, and also
//!
//! - is one of the call's own entries,
//! - names the call's span among its ancestors, or
//! - ran inside another member on the same thread.
//!
//! A member that outlasts the call counts up to the call's end. That is common. Take a worker that
//! sends its result from inside a span: the result wakes the caller, which may well exit first.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use super::delayed::Waiter;
use super::gpu::GpuTimes;
use super::meanwhile::OverlappingEntry;
use crate::layer::LayerState;
use crate::record::SeriesId;
use crate::record::kernels::FunctionId;
use crate::record::timeline::{
    Direction, Entry, Kind, LongCall, ShardReader, SpanKey, Tail, ThreadName,
};

/// The most records that are read for one call, which is as many as a ring of the default size
/// holds.
pub(super) const MAX_RECORDS: usize = 1 << 19;
/// The most records that are read for one call once the allowance for reading has run out.
pub(super) const FEW_RECORDS: usize = 1 << 12;
// The most items that each list of an `Explanation` keeps.
const MAX_PARTS: usize = 32;
pub(super) const MAX_SLICES: usize = 100;
const MAX_LINKS: usize = 1024;
const MAX_DRIVER_CALLS: usize = 8;
/// A child that outlasts a call has its record written after the call's end. Records are read for
/// this many times the call's length past its end, to find such children.
const LATE_FACTOR: u64 = 10;

/// Whose records are read to explain a call. Fewer are read once the allowance has run out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ThreadsToRead {
    All,
    /// Only those of the thread on which the call ended.
    OnlyItsOwn,
    None,
}

/// Where one call's time went.
pub(super) struct Explanation {
    /// The members' times, summed by series, the largest first.
    pub(super) parts: Vec<Part>,
    /// The self time of the series that did not fit in `parts`.
    pub(super) other_ns: u64,
    /// The time for which the call's span was entered, and for which no records were found.
    pub(super) unexplained_ns: u64,
    /// The length of the first stretch of the call for which other threads' records were
    /// overwritten or not read. Children on other threads may be missing from that stretch.
    pub(super) unseen_ns: u64,
    /// The threads that the members ran on. The thread that ended the call comes first.
    pub(super) threads: Vec<ThreadName>,
    /// The longest members, which are drawn as the call's waterfall. An entry is no shorter than
    /// the entries inside it, so the members around each slice are in the list too.
    pub(super) slices: Vec<Member>,
    /// The spans that the call follows from, in the order in which the links were made.
    pub(super) links: Vec<Waiter>,
    pub(super) gpu: GpuTimes,
    /// The blocking calls that the members made to the CUDA driver, the longest first. Each pair of
    /// a series and a function comes with its count and its time.
    pub(super) driver_calls: Vec<((SeriesId, FunctionId), (u64, u64))>,
}

/// A number of entries or kernels, and their summed time.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) count: u64,
    pub(super) ns: u64,
}

/// The time that one series had within a call.
#[derive(Default)]
pub(super) struct Part {
    pub(super) series: SeriesId,
    pub(super) entries: u64,
    pub(super) self_ns: u64,
    /// The share of `self_ns` that passed outside the call's own entries: on other threads, or in a
    /// wait.
    pub(super) elsewhere_ns: u64,
    /// The summed length of the series' async calls, including the time between their polls.
    pub(super) calls_ns: Option<u64>,
    /// The entries that ended within the call, and their self time. Only these are sure to be in
    /// the series' totals, since an entry that outlasted the call may still be open.
    pub(super) finished: Tally,
}

/// A record that belongs to a call.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) entry: Entry,
    /// The index of its thread in `Explanation::threads`.
    pub(super) thread: u32,
    /// Whether it is an entry that is inside no other member.
    pub(super) is_outermost: bool,
    /// Whether it is an entry of the call itself or ran inside one. If not, it ran beside the call,
    /// as a child on another thread does.
    pub(super) is_own: bool,
    /// Whether it outlasted the call, so that `entry` has been cut off at the call's end.
    is_cut_off: bool,
}

/// How a record belongs to a call. See `Member::is_own`.
#[derive(Clone, Copy, PartialEq)]
enum Membership {
    Own,
    Beside,
}

/// The search for the members of one call.
struct MemberSearch<'a> {
    call: &'a LongCall,
    now_ns: u64,
    members: Vec<Member>,
    threads: Vec<ThreadName>,
    /// The spans that the call follows from, each with the number of its link.
    links: Vec<(u64, Waiter)>,
    driver_calls: HashMap<(SeriesId, FunctionId), (u64, u64)>,
    /// The long entries of other threads that are not members.
    overlapping: Vec<OverlappingEntry>,
    /// The spans that were entered inside the call on its own thread. Their children on other
    /// threads are members too, even if they do not name the call among their ancestors. That
    /// happens under a span that the program made earlier and stored, since its parent is not its
    /// caller.
    own_spans: HashSet<SpanKey>,
    /// The latest outermost member that was found in the current lane. The records inside it come
    /// next.
    current_outermost: Option<Member>,
    /// How many more records from the time of the call may be read.
    records_left: usize,
    records_read: usize,
}

/// Explains a call. It also returns the long entries that other threads ran during the call, and
/// the cost of the search as a number of records.
pub(super) fn explain(
    layer_state: &LayerState,
    call: &LongCall,
    threads_to_read: ThreadsToRead,
) -> (Explanation, Vec<OverlappingEntry>, usize) {
    let (recorder, entry) = (&layer_state.recorder, call.entry);
    let mut search = MemberSearch::new(call, recorder.clock.now(), threads_to_read);
    let mut unseen_ns = 0;
    if entry.kind == Kind::Wait {
        // A wait is never entered, so it is its own only member.
        search.members.push(Member {
            entry,
            thread: 0,
            is_outermost: false,
            is_own: true,
            is_cut_off: false,
        });
    } else {
        search.read_threads(layer_state, threads_to_read);
        let has_read_all = threads_to_read == ThreadsToRead::All && search.records_left > 0;
        let unseen_until_ns = match recorder.timeline() {
            Some(timeline) if has_read_all => timeline.lost_until_ns(),
            _ => entry.end_ns,
        };
        let has_other_threads = recorder.lanes().nth(1).is_some();
        if has_other_threads || entry.kind == Kind::Call {
            unseen_ns = unseen_until_ns.min(entry.end_ns).saturating_sub(entry.start_ns());
        }
    }

    let MemberSearch {
        members, threads, mut links, driver_calls, overlapping, records_read, ..
    } = search;
    let explained_ns = members.iter().filter(|one| one.is_own).map(|one| one.entry.self_ns).sum();
    // Handling a member takes several times as long as skipping a record.
    let cost = records_read + 4 * members.len();
    let (parts, other_ns) = sum_by_series(&members);
    links.sort_by_key(|(number, _)| *number);
    let mut driver_calls = Vec::from_iter(driver_calls);
    driver_calls.sort_by_key(|&((series, function), (_, ns))| (Reverse(ns), series.0, function.0));
    driver_calls.truncate(MAX_DRIVER_CALLS);
    let explanation = Explanation {
        driver_calls,
        parts,
        other_ns,
        // The self time of a `LongCall` is the whole time for which its span was entered.
        unexplained_ns: entry.self_ns.saturating_sub(explained_ns),
        unseen_ns,
        gpu: GpuTimes::new(&members, &threads, recorder.kernels.has_a_source()),
        threads,
        slices: longest(members),
        links: links.into_iter().map(|(_, link)| link).collect(),
    };
    (explanation, overlapping, cost)
}

impl<'a> MemberSearch<'a> {
    fn new(call: &'a LongCall, now_ns: u64, threads: ThreadsToRead) -> Self {
        Self {
            call,
            now_ns,
            members: Vec::new(),
            threads: vec![call.thread],
            links: Vec::new(),
            driver_calls: HashMap::default(),
            overlapping: Vec::new(),
            own_spans: HashSet::default(),
            current_outermost: None,
            records_left: if threads == ThreadsToRead::All { MAX_RECORDS } else { FEW_RECORDS },
            records_read: 0,
        }
    }

    /// Searches the chosen threads. The call's own thread goes first, since that fills `own_spans`.
    fn read_threads(&mut self, layer_state: &LayerState, threads: ThreadsToRead) {
        let (recorder, call) = (&layer_state.recorder, self.call);
        if threads != ThreadsToRead::None
            && let Some(own) = recorder.lane(call.shard)
        {
            self.read_lane(layer_state, own);
        }
        if threads == ThreadsToRead::All {
            for lane in recorder.lanes().filter(|lane| lane.shard_number != call.shard) {
                self.read_lane(layer_state, lane);
            }
            if call.entry.kind == Kind::Call {
                self.add_unfinished_children(layer_state);
            }
        }
    }

    /// Visits one thread's entries, each before the entries inside it: first those that are still
    /// open, and then its records from the latest back.
    fn read_lane(&mut self, layer_state: &LayerState, lane: ShardReader<'_>) {
        let (call, links) = (self.call.entry, self.call.links);
        let first_member = self.members.len();
        self.current_outermost = None;
        // An entry may exit while the lane is being read. Because the open entries are read first,
        // such an entry is seen twice instead of being missed, and its record is skipped below.
        let open = self.visit_open_entries(layer_state, lane);
        // The call's links may have been made before it began.
        let since_ns =
            if links.count > 0 { links.since_ns.min(call.start_ns()) } else { call.start_ns() };
        let time = since_ns..=call.end_ns.saturating_add(call.ns.saturating_mul(LATE_FACTOR));
        self.records_read += lane.read(time, Direction::Backwards, |thread, entry, tail| {
            if entry.end_ns <= call.end_ns {
                self.records_left = self.records_left.saturating_sub(1);
            } else if entry.kind.is_entry() && open.contains(&(entry.span, entry.start_ns())) {
                return ControlFlow::Continue(());
            }
            self.visit(thread, entry, tail);
            if self.records_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        set_self_times_of_cut_entries(&mut self.members[first_member..]);
    }

    /// Visits the entries of a thread that began before the call's end and are still open, as if
    /// they had just exited. It returns the span and the start of each.
    fn visit_open_entries(
        &mut self,
        layer_state: &LayerState,
        lane: ShardReader<'_>,
    ) -> Vec<(SpanKey, u64)> {
        let call = self.call.entry;
        let mut visited: Vec<(SpanKey, u64)> = Vec::new();
        for open in lane.open_entries().filter(|open| open.start_ns < call.end_ns) {
            let (span, end_ns) = (SpanKey::of(open.span), self.now_ns.max(call.end_ns + 1));
            let ns = end_ns - open.start_ns;
            let entry =
                Entry { kind: Kind::Entry, series: open.series, span, end_ns, ns, self_ns: ns };
            // A record in the ring names no ancestors if the entry ran directly inside its parent,
            // and so is a member only if that outer entry is. The same must hold for an open entry.
            let mut ancestors = layer_state.ancestors_of(open.span);
            if visited.last().is_some_and(|(outer, _)| ancestors.first() == Some(&outer.0.into())) {
                ancestors.clear();
            }
            self.visit(lane.thread(), entry, Tail { ancestors: &ancestors, details: &[] });
            visited.push((span, open.start_ns));
        }
        visited
    }

    /// Files one record as a link, a call to the driver, a member or an overlapping entry, or skips
    /// it. `tail` has the record's ancestors and details.
    fn visit(&mut self, thread: ThreadName, record: Entry, tail: Tail<'_>) {
        match record.kind {
            Kind::Link => self.add_link(record, tail),
            Kind::Driver => self.add_driver_call(thread, record),
            _ => {
                let call = self.call.entry;
                let began_during_call = record.is_within(&call)
                    || (call.start_ns()..call.end_ns).contains(&record.start_ns());
                let is_member = began_during_call && self.add_if_member(thread, record, tail);
                let is_long = record.kind.is_entry() && record.overlap_ns(&call) >= call.ns / 4;
                if !is_member && is_long && thread != self.call.thread {
                    self.overlapping.push(OverlappingEntry { entry: record, thread });
                }
            }
        }
    }

    /// Adds the record of a `follows_from`, if it is one of the call's links.
    fn add_link(&mut self, record: Entry, tail: Tail<'_>) {
        let links = self.call.links;
        // A link's record keeps the link's number in place of a self time.
        let number = record.self_ns;
        let is_of_the_call = record.span == links.span
            && (links.first..links.first + links.count).contains(&number)
            && record.end_ns >= links.since_ns;
        if is_of_the_call && self.links.len() < MAX_LINKS {
            self.links.push((number, Waiter::new(tail.each_ancestor(), tail.details)));
        }
    }

    /// Adds a call to the driver if a member made it, but only its time up to the slow call's end.
    fn add_driver_call(&mut self, thread: ThreadName, record: Entry) {
        let outer =
            self.current_outermost.filter(|outer| self.threads[outer.thread as usize] == thread);
        let ns = outer.map_or(0, |outer| outer.entry.overlap_ns(&record));
        if ns > 0 {
            // This kind of record keeps the function's number in place of a self time.
            let key = (record.series, FunctionId(record.self_ns as u32));
            let (count, total_ns) = self.driver_calls.entry(key).or_default();
            *count += 1;
            *total_ns += ns;
        }
    }

    /// Adds a record that began during the call if it is a member, and returns whether it is.
    fn add_if_member(&mut self, thread: ThreadName, record: Entry, tail: Tail<'_>) -> bool {
        let call = self.call.entry;
        // Only an entry becomes a member by lying inside another member. A wait or an async call is
        // recorded wherever its span is dropped, which says nothing about the call that it belongs
        // to.
        let outer = self.current_outermost.filter(|outer| {
            record.kind.is_entry()
                && self.threads[outer.thread as usize] == thread
                && outer.entry.start_ns() <= record.start_ns()
        });
        let is_own = if let Some(outer) = outer {
            outer.is_own
        } else if let Some(membership) = self.membership_by_span(thread, &record, tail) {
            membership == Membership::Own
        } else {
            return false;
        };
        let is_cut_off = record.end_ns > call.end_ns;
        let mut entry = record;
        if is_cut_off {
            let ns = call.end_ns - record.start_ns();
            entry = Entry { end_ns: call.end_ns, ns, self_ns: ns, ..record };
        }
        let is_outermost = outer.is_none() && entry.kind.is_entry();
        let member =
            Member { entry, thread: self.thread_index(thread), is_outermost, is_own, is_cut_off };
        if is_outermost {
            self.current_outermost = Some(member);
        }
        if is_own && call.kind == Kind::Entry && entry.span != call.span {
            self.own_spans.insert(entry.span);
        }
        self.members.push(member);
        true
    }

    /// Decides from its span and its ancestors how a record that lies inside no member belongs to
    /// the call. The result is `None` if it does not.
    fn membership_by_span(
        &self,
        thread: ThreadName,
        record: &Entry,
        tail: Tail<'_>,
    ) -> Option<Membership> {
        let call = self.call.entry;
        if record.span != call.span {
            let is_in_the_call = |span| span == call.span || self.own_spans.contains(&span);
            let is_descendant = tail.each_ancestor().any(|ancestor| is_in_the_call(ancestor.span));
            return is_descendant.then_some(Membership::Beside);
        }
        if !record.kind.is_entry() {
            None
        } else if call.kind == Kind::Call {
            // It is one of the polls of an async call.
            Some(Membership::Own)
        } else if thread == self.call.thread {
            let is_the_call_itself = (record.end_ns, record.ns) == (call.end_ns, call.ns);
            is_the_call_itself.then_some(Membership::Own)
        } else {
            // Another thread has entered the same span. That is a part of this call, unless the
            // span is one that the program stores and enters for many calls.
            self.call.owns_its_span.then_some(Membership::Beside)
        }
    }

    /// Adds the async children and the waits that are still in flight. They have no records yet, so
    /// they are read from the live spans.
    fn add_unfinished_children(&mut self, layer_state: &LayerState) {
        let call = self.call.entry;
        let (children, spans_read) =
            layer_state.unfinished_under(call.span, call.start_ns()..call.end_ns);
        self.records_read += spans_read;
        let members = children.into_iter().map(|entry| Member {
            entry,
            thread: 0,
            is_outermost: false,
            is_own: false,
            is_cut_off: true,
        });
        self.members.extend(members);
    }

    /// The index of a thread in `threads`, to which it is added if it is new.
    fn thread_index(&mut self, thread: ThreadName) -> u32 {
        if let Some(at) = self.threads.iter().rposition(|&known| known == thread) {
            return at as u32;
        }
        self.threads.push(thread);
        (self.threads.len() - 1) as u32
    }
}

/// Corrects the self times of the entries that were cut off at the call's end. Each starts out with
/// its whole length as its self time, and this subtracts the self times of the entries inside it.
///
/// `members` must be those of one lane, with each entry before the entries inside it.
fn set_self_times_of_cut_entries(members: &mut [Member]) {
    for at in (0..members.len()).rev() {
        let Member { entry, thread, is_cut_off, .. } = members[at];
        if is_cut_off && entry.kind.is_entry() {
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

/// Sums the members' times by series. It returns the `MAX_PARTS` largest sums, the largest first,
/// and the self time of all the other series together.
fn sum_by_series(members: &[Member]) -> (Vec<Part>, u64) {
    let mut by_series: HashMap<SeriesId, Part> = HashMap::default();
    for Member { entry, is_own, is_cut_off, .. } in members {
        let part = by_series
            .entry(entry.series)
            .or_insert(Part { series: entry.series, ..Part::default() });
        // The polls of an async call are members too, so only its length is taken from its own
        // record.
        if entry.kind == Kind::Call {
            *part.calls_ns.get_or_insert(0) += entry.ns;
            continue;
        }
        part.entries += 1;
        part.self_ns += entry.self_ns;
        if !is_own {
            part.elsewhere_ns += entry.self_ns;
        }
        if !is_cut_off {
            part.finished.count += 1;
            part.finished.ns += entry.self_ns;
        }
    }
    let mut parts: Vec<Part> = by_series.into_values().collect();
    parts
        .sort_by_key(|part| (Reverse(part.self_ns.max(part.calls_ns.unwrap_or(0))), part.series.0));
    let other_ns = parts.drain(MAX_PARTS.min(parts.len())..).map(|part| part.self_ns).sum();
    parts.shrink_to_fit();
    (parts, other_ns)
}

/// The `MAX_SLICES` longest members, in their original order.
fn longest(members: Vec<Member>) -> Vec<Member> {
    let mut indices = Vec::from_iter(0..members.len());
    if indices.len() > MAX_SLICES {
        indices.select_nth_unstable_by_key(MAX_SLICES, |&at| (Reverse(members[at].entry.ns), at));
        indices.truncate(MAX_SLICES);
        indices.sort_unstable();
    }
    indices.iter().map(|&at| members[at]).collect()
}
