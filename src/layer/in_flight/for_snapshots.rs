//! Counts each series' calls in flight for a snapshot, and lists the oldest of them.

use foldhash::{HashMap, HashSet};

use super::paths::Stacks;
use super::stuck::StuckJudge;
use super::{Call, Stage};
use crate::base::sync::lock;
use crate::layer::LayerState;
use crate::record::SeriesId;
use crate::record::timeline::named_details;
use crate::snapshot::{Identity, MAX_OPEN_CALLS_PER_SERIES, OpenCall, Series, Snapshot};

/// The counts of one series' calls in flight.
#[derive(Default)]
struct Tally<'a> {
    in_flight: u64,
    stuck: u64,
    oldest_ns: u64,
    /// The few calls that the snapshot lists. The stuck ones come first, and within each group the
    /// oldest.
    listed: Vec<Listed<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Listed<'a> {
    pub(super) call: Call<'a>,
    pub(super) is_stuck: bool,
}

impl LayerState {
    /// Adds the calls in flight to a snapshot that has the totals. The caller must have the guard
    /// of `Recorder::hold_still`.
    pub(crate) fn add_calls_in_flight(&self, snapshot: &mut Snapshot) {
        let stacks = Stacks::read(self);
        let mut judge = StuckJudge::new(self, &stacks, &snapshot.spans);
        let mut tallies: HashMap<SeriesId, Tally<'_>> = HashMap::default();
        for call in self.calls_in_flight() {
            let listed = Listed { call, is_stuck: judge.is_stuck(&call) };
            tallies.entry(call.series).or_default().add(listed, judge.age_ns(&call));
        }
        let listed = Vec::from_iter(tallies.values().flat_map(|tally| &tally.listed).copied());
        snapshot.open_calls = self.describe(&listed, &stacks, &mut judge);
        for call in &mut snapshot.open_calls {
            call.set_process(&snapshot.processes[0]);
        }
        self.keep_rows_that_were_stuck(&mut tallies, snapshot.clears);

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

    /// Adds an empty tally for each series that has had a stuck call since the last clear.
    ///
    /// Say that a stuck wait is given a label just before it ends. It is then counted in another
    /// series, and the series that it was stuck in has no figures left. That row must stay even so,
    /// or a metrics store would go on showing its last count of stuck calls.
    fn keep_rows_that_were_stuck(&self, tallies: &mut HashMap<SeriesId, Tally<'_>>, clears: u64) {
        let were_stuck = &mut *lock(&self.were_stuck);
        were_stuck.retain(|_, at_clears| *at_clears == clears);
        let are_stuck = tallies.iter().filter(|(_, tally)| tally.stuck > 0);
        were_stuck.extend(are_stuck.map(|(&series, _)| (series, clears)));
        for &series in were_stuck.keys() {
            tallies.entry(series).or_default();
        }
    }

    /// Turns calls into the [`OpenCall`]s of a snapshot. A call whose span has closed meanwhile is
    /// left out.
    pub(super) fn describe(
        &self,
        listed: &[Listed<'_>],
        stacks: &Stacks,
        judge: &mut StuckJudge<'_>,
    ) -> Vec<OpenCall> {
        let recorder = &self.recorder;
        let ids = HashSet::from_iter(listed.iter().map(|listed| listed.call.id));
        let mut paths = self.paths_inside(&ids, stacks);
        let describe = |Listed { call, is_stuck }: &Listed<'_>| {
            let path = paths.remove(&call.id).unwrap_or_default();
            Some(OpenCall {
                id: recorder.identity(call.series),
                details: named_details(&self.details_of(call)?, &recorder.schema.details),
                age_ns: judge.age_ns(call),
                usual_ns: judge.finished(call).map(|finished| finished.usual_ns),
                is_stuck: *is_stuck,
                is_wait: call.stage == Stage::Waiting,
                is_entered: stacks.is_entered(call.id),
                is_in_a_stuck_call: *is_stuck && judge.has_a_stuck_ancestor(call),
                inside: path.into_iter().map(|series| recorder.identity(series).name).collect(),
                ..OpenCall::default()
            })
        };
        listed.iter().filter_map(describe).collect()
    }
}

impl<'a> Tally<'a> {
    fn add(&mut self, new: Listed<'a>, age_ns: u64) {
        self.in_flight += 1;
        self.stuck += u64::from(new.is_stuck);
        self.oldest_ns = self.oldest_ns.max(age_ns);
        let rank = |listed: &Listed<'_>| (!listed.is_stuck, listed.call.start);
        let at = self.listed.partition_point(|known| rank(known) <= rank(&new));
        if at < MAX_OPEN_CALLS_PER_SERIES {
            self.listed.truncate(MAX_OPEN_CALLS_PER_SERIES - 1);
            self.listed.insert(at, new);
        }
    }

    fn write_to(&self, series: &mut Series) {
        series.failed.get_or_insert(0);
        (series.in_flight, series.stuck) = (Some(self.in_flight), Some(self.stuck));
        series.oldest_ns = (self.in_flight > 0).then_some(self.oldest_ns);
    }
}
