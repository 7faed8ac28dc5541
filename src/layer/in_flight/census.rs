//! Counts each series' calls in flight for a snapshot, finds the stuck ones, and lists the oldest.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};

use super::whereabouts::Stacks;
use super::{Call, Stage};
use crate::layer::Tracker;
use crate::record::SeriesId;
use crate::record::timeline::named_details;
use crate::snapshot::{FinishedCalls, Identity, OPEN_CALLS_A_SERIES, OpenCall};
use crate::snapshot::{Series, Snapshot, YOUNGEST_STUCK_NS};

/// What has been found of one series.
#[derive(Default)]
struct Tally<'a> {
    in_flight: u64,
    stuck: u64,
    oldest_ns: u64,
    /// The calls to list, each with whether it is stuck. The stuck come first, and then the oldest.
    listed: Vec<(bool, Call<'a>)>,
}

struct Census<'a> {
    tracker: &'a Tracker,
    now: u64,
    stacks: Stacks,
    /// The snapshot's series by their target and name.
    by_name: HashMap<(&'a str, &'a str), Vec<&'a Series>>,
    /// By series, and by whether a label is still to come.
    finished: HashMap<(SeriesId, bool), Option<FinishedCalls>>,
    may_have_ended: OnceCell<HashSet<u64>>,
}

impl Tracker {
    /// Adds the calls in flight to a snapshot that has the totals. The caller must `hold_still`.
    pub(crate) fn add_calls_in_flight(&self, snapshot: &mut Snapshot) {
        let mut census = Census::new(self, &snapshot.spans);
        let mut tallies: HashMap<SeriesId, Tally<'_>> = HashMap::default();
        for call in self.calls_in_flight() {
            let (age_ns, is_stuck) = (census.age_ns(&call), census.is_stuck(&call));
            tallies.entry(call.series).or_default().add(call, age_ns, is_stuck);
        }
        let listed = Vec::from_iter(tallies.values().flat_map(|tally| &tally.listed).copied());
        let mut open_calls = census.describe(&listed);
        for call in &mut open_calls {
            call.set_process(&snapshot.processes[0]);
        }
        snapshot.open_calls = open_calls;

        let mut tallies: HashMap<Identity, Tally<'_>> =
            tallies.into_iter().map(|(id, tally)| (self.recorder.identity(id), tally)).collect();
        for series in &mut snapshot.spans {
            tallies.remove(&series.id).unwrap_or_default().write_to(series);
        }
        for (id, tally) in tallies {
            let mut series = Series::default().named(id);
            tally.write_to(&mut series);
            snapshot.spans.push(series);
        }
    }
}

impl<'a> Tally<'a> {
    fn add(&mut self, call: Call<'a>, age_ns: u64, is_stuck: bool) {
        self.in_flight += 1;
        self.stuck += u64::from(is_stuck);
        self.oldest_ns = self.oldest_ns.max(age_ns);
        let rank = |is_stuck: bool, call: &Call<'_>| (!is_stuck, call.start);
        let at = self
            .listed
            .partition_point(|(stuck, other)| rank(*stuck, other) <= rank(is_stuck, &call));
        if at < OPEN_CALLS_A_SERIES {
            self.listed.truncate(OPEN_CALLS_A_SERIES - 1);
            self.listed.insert(at, (is_stuck, call));
        }
    }

    fn write_to(&self, series: &mut Series) {
        series.failed.get_or_insert(0);
        (series.in_flight, series.stuck) = (Some(self.in_flight), Some(self.stuck));
        series.oldest_ns = (self.in_flight > 0).then_some(self.oldest_ns);
    }
}

impl<'a> Census<'a> {
    fn new(tracker: &'a Tracker, spans: &'a [Series]) -> Self {
        let mut by_name: HashMap<_, Vec<&Series>> = HashMap::default();
        for series in spans {
            by_name.entry((series.target(), series.name())).or_default().push(series);
        }
        Self {
            tracker,
            now: tracker.recorder.clock.now(),
            stacks: Stacks::read(tracker),
            by_name,
            finished: HashMap::default(),
            may_have_ended: OnceCell::new(),
        }
    }

    fn age_ns(&self, call: &Call<'_>) -> u64 {
        self.now.saturating_sub(call.start)
    }

    /// The finished calls that a call is held against. Take a request that is given its `status`
    /// label as its last act. Until then it is in the row with no status, where hardly any call
    /// ends. So a call that lacks a label is held against every row that it may yet end in.
    fn finished(&mut self, call: &Call<'_>) -> Option<FinishedCalls> {
        let recorder = &self.tracker.recorder;
        let lacks_a_label = recorder.variants.lacks_a_label(call.variant);
        *self.finished.entry((call.series, lacks_a_label)).or_insert_with(|| {
            let id = recorder.identity(call.series);
            let may_end_in = |series: &&Series| {
                (lacks_a_label || series.labels().len() == id.labels.len())
                    && id.labels.iter().all(|(field, value)| series.label(field) == Some(value))
            };
            let rows = self.by_name.get(&(&*id.target, &*id.name))?;
            FinishedCalls::of(rows.iter().copied().filter(may_end_in))
        })
    }

    fn is_stuck(&mut self, call: &Call<'_>) -> bool {
        let age_ns = self.age_ns(call);
        if age_ns < YOUNGEST_STUCK_NS {
            return false;
        }
        let Some(finished) = self.finished(call) else { return false };
        // A function may keep its span long after the only entry, and the call is just that entry.
        let is_only_kept = call.stage == Stage::AfterFirstEntry && !finished.outlast_an_entry;
        age_ns >= finished.stuck_after_ns && !is_only_kept && !self.may_have_ended(call)
    }

    /// A layer is not told when a span loses its last handle. So a span that has spawned a task
    /// may be waiting for that task, or may have ended long ago. We do not call such a span stuck.
    fn may_have_ended(&self, call: &Call<'_>) -> bool {
        if self.tracker.sees_handles.load(Relaxed) || self.stacks.is_entered(call.id) {
            return false;
        }
        let spawners = self.may_have_ended.get_or_init(|| {
            let mut spawners = HashSet::default();
            let calls = self.tracker.calls_in_flight();
            for task in calls.filter(|call| call.slot.state().runs_apart()) {
                for ancestor in self.tracker.ancestor_ids(task.slot) {
                    if !spawners.insert(ancestor) {
                        break;
                    }
                }
            }
            spawners
        });
        spawners.contains(&call.id)
    }

    /// Describes the listed calls, each of which comes with whether it is stuck.
    fn describe(&mut self, listed: &[(bool, Call<'_>)]) -> Vec<OpenCall> {
        let Tracker { recorder, .. } = self.tracker;
        let ids = HashSet::from_iter(listed.iter().map(|(_, call)| call.id));
        let mut paths = self.tracker.paths_inside(&ids, &self.stacks);
        let describe = |(is_stuck, call): &(bool, Call<'_>)| {
            let path = paths.remove(&call.id).unwrap_or_default();
            Some(OpenCall {
                id: recorder.identity(call.series),
                details: named_details(&self.tracker.details_of(call)?, &recorder.schema.details),
                age_ns: self.age_ns(call),
                usual_ns: self.finished(call).map(|finished| finished.usual_ns),
                is_stuck: *is_stuck,
                is_wait: call.stage == Stage::Waiting,
                is_entered: self.stacks.is_entered(call.id),
                is_in_a_stuck_call: *is_stuck && self.is_in_a_stuck_call(call),
                inside: path.into_iter().map(|series| recorder.identity(series).name).collect(),
                ..OpenCall::default()
            })
        };
        listed.iter().filter_map(describe).collect()
    }

    fn is_in_a_stuck_call(&mut self, call: &Call<'_>) -> bool {
        let (tracker, mut reader) = (self.tracker, self.tracker.call_reader());
        let mut ancestors = tracker.slots.ancestors(call.slot).filter_map(&mut reader);
        ancestors.any(|ancestor| self.is_stuck(&ancestor))
    }
}
