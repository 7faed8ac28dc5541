//! Works out where a slow call's time went, from its descendants in the ring.
//!
//! An entry is a *member* of the call if it began within the call's time and is one of the call's own
//! entries, names the call's span among its ancestors, or ran inside another member on its thread.

use std::ops::Range;
use std::sync::Mutex;

use foldhash::{HashMap, HashSet};

use super::choice::{Candidate, Measure};
use super::entry::{Entry, Kind, SpanKey, ThreadName, records};
use super::joined::Joined;
use super::kept::{Call, Part, Slice};
use super::late::Late;
use super::{Ancestors, GpuWork, Links, Timeline, Writer, details};
use crate::base::sync::{OnceLock, lock};
use crate::record::{Recorder, SeriesId, Shard};

/// The most entries that are read for one call, which is as many as a ring of the default size holds.
/// That bounds the pause and the memory, whatever the ring's size.
const MAX_RECORDS: usize = 1 << 19;
/// The same for a call of many entries that is no stall. Hundreds of those end together when a model
/// is dropped, and each of them is as long as the whole run.
const MAX_RECORDS_OF_AN_ORDINARY_CALL: usize = 1 << 13;
/// The most kinds of descendant, and the most entries, that are kept of one call.
const MAX_PARTS: usize = 32;
pub(super) const MAX_SLICES: usize = 100;

/// What the thread that ends a call knows of it.
pub(crate) struct Facts<'a> {
    /// Its own details, and then those of the entries around it.
    pub(crate) details: Vec<u64>,
    pub(crate) links: Links,
    /// How long its span was entered in that time.
    pub(crate) busy_ns: u64,
    /// Whether its span's entries on other threads are a part of it. Those of a stored span are not.
    pub(crate) owns_its_span: bool,
    /// Gives those of any live span.
    pub(crate) ancestors_of: &'a dyn Fn(u64) -> Ancestors,
}

pub(super) struct Member {
    pub(super) entry: Entry,
    /// Its position in `threads`.
    pub(super) thread: u32,
    /// Whether it is inside no other member on its thread.
    pub(super) is_outermost: bool,
    /// Whether it ran inside an entry of the call itself, and so is a share of the call's own time.
    is_own: bool,
    /// Whether it outlasted the call, and was cut.
    is_late: bool,
}

/// The outermost member that a search is inside: its thread, its start, and whether it is the call's own.
type Inside = Option<(ThreadName, u64, bool)>;

/// Finds the members of one call.
struct Search<'a> {
    call: &'a Candidate,
    facts: &'a Facts<'a>,
    members: Vec<Member>,
    /// The thread that ended the call comes first.
    threads: Vec<ThreadName>,
    /// The spans of the members on that thread. A stored span is not its caller's child, so a job
    /// that it hands to another thread does not name the call among its ancestors.
    own_spans: HashSet<SpanKey>,
    records_read: usize,
    late_records_read: usize,
    max_records: usize,
}

impl Timeline {
    /// Explains and keeps a call that has just ended on the writer's thread.
    pub(crate) fn keep(
        &self,
        recorder: &Recorder,
        writer: &Writer<'_>,
        candidate: Candidate,
        facts: Facts<'_>,
    ) {
        let mut search = Search {
            call: &candidate,
            facts: &facts,
            members: Vec::new(),
            threads: vec![writer.thread],
            own_spans: HashSet::default(),
            records_read: 0,
            late_records_read: 0,
            max_records: if candidate.entry.kind == Kind::Call && !candidate.is_stall() {
                MAX_RECORDS_OF_AN_ORDINARY_CALL
            } else {
                MAX_RECORDS
            },
        };
        let (entry, began_ns) = (candidate.entry, recorder.clock.now());
        if entry.kind == Kind::Wait {
            search.members.push(Member {
                entry,
                thread: 0,
                is_own: true,
                is_outermost: false,
                is_late: false,
            });
        } else {
            search.read_lane(self, writer.shard, true);
            let others =
                recorder.shards.iter().filter(|(_, shard)| !std::ptr::eq(&***shard, writer.shard));
            others.for_each(|(_, shard)| search.read_lane(self, shard, false));
        }
        let Search { members, threads, mut records_read, late_records_read, .. } = search;

        let (parts, other_ns) = parts(&members);
        let explained_ns = members.iter().filter(|m| m.is_own).map(|m| m.entry.self_ns).sum();
        let joined = Joined::new(&members, &threads, recorder.kernels.is_on());
        let expects_gpu = joined.expects_any();
        let mut own_details = Vec::new();
        details::fill(&mut own_details, &facts.details);
        let call = Call {
            number: 0,
            end_unix_ns: recorder.unix_ns(candidate.entry.end_ns),
            between_ns: candidate.entry.ns.saturating_sub(facts.busy_ns),
            unexplained_ns: facts.busy_ns.saturating_sub(explained_ns),
            awaited: None,
            late_stall: OnceLock::new(),
            other_ns,
            details: own_details,
            links: facts.links,
            slices: slices(&members),
            parts,
            threads,
            gpu: Mutex::new(joined),
            slow: candidate,
        };
        if let Some(call) = self.kept.add(call, &members).filter(|_| expects_gpu) {
            let joined = &mut *lock(&call.gpu);
            self.read_chain(&self.gpu.chain, entry.start_ns(), |block| {
                for work in records(&block.words).map(GpuWork::read) {
                    joined.take_old(&work);
                    records_read += 1;
                }
                records_read < 2 * MAX_RECORDS
            });
        }
        self.choice.pay(began_ns, recorder.clock.now(), records_read + late_records_read);
    }
}

impl Search<'_> {
    /// A lane has its entries in the order of their ends. So going backwards, an entry comes before
    /// those inside it.
    fn read_lane(&mut self, timeline: &Timeline, shard: &Shard, is_callers: bool) {
        let call = self.call.entry;
        let (late, mut inside) = self.add_late_members(timeline, shard);
        timeline.read_chain(&shard.lane.chain, call.start_ns(), |block| {
            let (thread, records) =
                (ThreadName(block.owner), Vec::from_iter(records(&block.words)));
            self.records_read += records.len();
            let mut position = None;
            let may_be_member = |entry: &Entry| entry.kind != Kind::Call && entry.is_within(&call);
            for (entry, tail) in records.into_iter().rev().filter(|(e, _)| may_be_member(e)) {
                let around =
                    inside.filter(|&(on, start, _)| on == thread && start <= entry.start_ns());
                let is_own = match around {
                    // A wait ends wherever it is dropped, which says nothing of whose it is.
                    _ if entry.kind == Kind::Wait => {
                        match self.claims(&entry, tail.ancestor_keys(), false) {
                            Some(_) => false,
                            None => continue,
                        }
                    }
                    Some((.., is_own)) => is_own,
                    None => {
                        let claim = self.claims(&entry, tail.ancestor_keys(), is_callers);
                        let Some(is_own) = claim else { continue };
                        inside = Some((thread, entry.start_ns(), is_own));
                        is_own
                    }
                };
                if is_callers && entry.span != call.span {
                    self.own_spans.insert(entry.span);
                }
                let thread = *position.get_or_insert_with(|| self.position_of(thread));
                let is_outermost = around.is_none() && entry.kind != Kind::Wait;
                self.members.push(Member { entry, thread, is_own, is_outermost, is_late: false });
            }
            self.records_read < self.max_records
        });
        let (late, finished) = self.members[late.start..].split_at_mut(late.len());
        for inner in finished.iter().filter(|inner| inner.entry.kind != Kind::Wait) {
            let is_around = |outer: &&mut Member| {
                outer.thread == inner.thread && inner.entry.is_within(&outer.entry)
            };
            if let Some(Member { entry, .. }) = late.iter_mut().rfind(is_around) {
                entry.self_ns = entry.self_ns.saturating_sub(inner.entry.self_ns);
            }
        }
    }

    /// Adds a shard's members that have outlasted the call, and returns their positions. Their self
    /// times still include the entries that finished inside them.
    fn add_late_members(&mut self, timeline: &Timeline, shard: &Shard) -> (Range<usize>, Inside) {
        let may_read = |records: usize| {
            self.late_records_read += records;
            self.late_records_read < MAX_RECORDS
        };
        let late =
            timeline.late_entries(shard, &self.call.entry, self.facts.ancestors_of, may_read);
        let (first, mut inside) = (self.members.len(), None);
        for Late { entry, thread, ancestors } in late {
            if inside.is_some() || self.claims(&entry, ancestors.into_iter(), false).is_some() {
                if let Some(outer) = self.members[first..].last_mut() {
                    outer.entry.self_ns -= entry.ns;
                }
                let (is_outermost, position) = (inside.is_none(), self.position_of(thread));
                inside.get_or_insert((thread, entry.start_ns(), false));
                self.members.push(Member {
                    entry,
                    thread: position,
                    is_own: false,
                    is_outermost,
                    is_late: true,
                });
            }
        }
        (first..self.members.len(), inside)
    }

    /// Whether an entry that is inside no member is one, and if so, whether it is the call's own.
    fn claims(
        &self,
        entry: &Entry,
        mut ancestors: impl Iterator<Item = SpanKey>,
        is_on_callers_thread: bool,
    ) -> Option<bool> {
        let (span, is_async) = (self.call.entry.span, self.call.measure == Measure::Lifetime);
        if entry.span == span {
            let is_own = is_async || is_on_callers_thread;
            return (is_own || self.facts.owns_its_span).then_some(is_own);
        }
        ancestors
            .any(|key| key == span || !is_async && self.own_spans.contains(&key))
            .then_some(false)
    }

    fn position_of(&mut self, thread: ThreadName) -> u32 {
        let known = self.threads.iter().position(|&known| known == thread);
        known.unwrap_or_else(|| (self.threads.len(), self.threads.push(thread)).0) as u32
    }
}

/// The members' self times by series, the largest first, and the sum of those that do not fit.
fn parts(members: &[Member]) -> (Vec<Part>, u64) {
    let mut by_series: HashMap<SeriesId, Part> = HashMap::default();
    for Member { entry, is_own, is_late, .. } in members {
        let part = by_series.entry(entry.series).or_insert_with(|| Part::of(entry.series));
        part.entries += 1;
        part.self_ns += entry.self_ns;
        if !is_late {
            part.finished = (part.finished.0 + 1, part.finished.1 + entry.self_ns);
        }
        part.elsewhere_ns += if *is_own { 0 } else { entry.self_ns };
    }
    let mut parts: Vec<Part> = by_series.into_values().collect();
    parts.sort_by_key(|part| (std::cmp::Reverse(part.self_ns), part.series.0));
    let other_ns = parts.drain(MAX_PARTS.min(parts.len())..).map(|part| part.self_ns).sum();
    parts.shrink_to_fit();
    (parts, other_ns)
}

/// The longest members. An entry is no shorter than those inside it, so each has its ancestors.
fn slices(members: &[Member]) -> Vec<Slice> {
    let mut longest: Vec<usize> = (0..members.len()).collect();
    if longest.len() > MAX_SLICES {
        longest.select_nth_unstable_by_key(MAX_SLICES, |&at| (!members[at].entry.ns, at));
        longest.truncate(MAX_SLICES);
        longest.sort_unstable();
    }
    let slice = |at: usize| {
        let Member { entry, thread, .. } = &members[at];
        let (series, start_ns, ns) = (entry.series, entry.start_ns(), entry.ns);
        Slice { series, track: *thread, start_ns, ns, is_wait: entry.kind == Kind::Wait }
    };
    longest.into_iter().map(slice).collect()
}
