//! What earlier deltas have carried, for delta mode.
//!
//! A delta is the total now less the total that was last put in a request, whatever became of that
//! request. So no two deltas overlap, and the points that wait through an outage take the memory of
//! one snapshot. Only the counts of failed exports outlive a refusal: see [`FailureCounts`].

use foldhash::HashMap;

use crate::export::catalogue::exemplars::Exemplar;
use crate::export::catalogue::{Attributes, Instrument, Kind, Point};
use crate::snapshot::{Distribution, Loss, Snapshot};

#[derive(Clone)]
pub(super) enum Value {
    Count(u64),
    Sum(f64),
    Level(f64),
    Holding(f64),
    Histogram(Distribution, Vec<Exemplar>),
}

/// One point's total.
pub(super) struct Reading {
    pub(super) instrument: usize,
    pub(super) attributes: Attributes,
    total: Value,
}

/// What is sent for a reading.
pub(super) struct Change {
    pub(super) reading: Reading,
    pub(super) value: Value,
    pub(super) start_unix_ns: u64,
}

/// What a request adds to the counters of failed exports and dropped points, by instrument. If it is
/// refused, the next one carries these too. Otherwise a store would hear only of an outage's last failure.
#[derive(Default)]
pub(super) struct FailureCounts(Vec<(usize, u64)>);

fn counts_failures(instrument: &Instrument) -> bool {
    let keys = [Loss::ExportFailed.key(), Loss::ExportPointsDropped.key()];
    instrument.name.strip_prefix("tracing_gpu.health.").is_some_and(|key| keys.contains(&key))
}

#[derive(Default)]
pub(super) struct History {
    clears: u64,
    /// By instrument: each point's last total that was sent, and when that was.
    sent: Vec<HashMap<Attributes, (Value, u64)>>,
    /// The last export that sent all its points, or came before a clear. A point that is new since
    /// then starts there.
    whole_at: u64,
}

impl History {
    /// Every point, less what was sent. Those that have not changed are left out.
    pub(super) fn changes(
        &mut self,
        instruments: &[Instrument],
        snapshot: &Snapshot,
        last_sent_at: u64,
        has_exemplars: bool,
    ) -> Vec<Change> {
        if self.clears != snapshot.clears {
            *self = Self { clears: snapshot.clears, whole_at: last_sent_at, ..Self::default() };
        }
        self.sent.resize_with(instruments.len(), HashMap::default);
        let mut changes = Vec::new();
        for (instrument, known) in instruments.iter().enumerate() {
            let mut candidates =
                if has_exemplars { known.exemplars(snapshot) } else { Default::default() };
            for (attributes, point) in (known.points)(snapshot) {
                let total = match point {
                    Point::Count(count) => Value::Count(count),
                    Point::Sum(sum) => Value::Sum(sum),
                    Point::Level(level) if known.kind == Kind::Holding => Value::Holding(level),
                    Point::Level(level) => Value::Level(level),
                    Point::Histogram(values) => {
                        Value::Histogram(values.clone(), candidates.take(&attributes, values))
                    }
                };
                let earlier = self.sent[instrument].get(&attributes);
                let since = if matches!(known.kind, Kind::Level | Kind::Holding) {
                    0
                } else {
                    earlier.map_or(self.whole_at, |earlier| earlier.1)
                };
                let reading = Reading { instrument, attributes, total };
                changes.extend(change(
                    reading,
                    earlier.map(|earlier| &earlier.0),
                    since.max(snapshot.start_unix_ns),
                ));
            }
        }
        changes
    }

    pub(super) fn note_sent(
        &mut self,
        instruments: &[Instrument],
        readings: Vec<Reading>,
        time_unix_ns: u64,
    ) -> FailureCounts {
        let count = |total: &Value| if let Value::Count(count) = total { *count } else { 0 };
        let mut failures = FailureCounts::default();
        for Reading { instrument, attributes, total } in readings {
            let now = count(&total);
            let earlier = self.sent[instrument].insert(attributes, (total, time_unix_ns));
            if counts_failures(&instruments[instrument]) {
                let then = earlier.map_or(0, |(total, _)| count(&total));
                failures.0.push((instrument, now.saturating_sub(then)));
            }
        }
        failures
    }

    /// Has the next delta carry these counts. It still starts where the refused one ended.
    pub(super) fn note_refused(&mut self, failures: FailureCounts) {
        for (instrument, refused) in failures.0 {
            for (total, _) in self.sent[instrument].values_mut() {
                if let Value::Count(sent) = total {
                    *sent = sent.saturating_sub(refused);
                }
            }
        }
    }

    pub(super) fn note_whole_export(&mut self, time_unix_ns: u64) {
        self.whole_at = time_unix_ns;
    }
}

fn change(reading: Reading, earlier: Option<&Value>, start_unix_ns: u64) -> Option<Change> {
    let value = match (&reading.total, earlier) {
        (Value::Count(now), Some(Value::Count(then))) => {
            (now > then).then(|| Value::Count(now - then))?
        }
        (Value::Sum(now), Some(Value::Sum(then))) => {
            (now > then).then(|| Value::Sum(now - then))?
        }
        (Value::Histogram(now, exemplars), Some(Value::Histogram(then, sent))) => {
            let times = (now.count() > then.count()).then(|| now.since(then))?;
            let latest = sent.iter().map(|exemplar| exemplar.number).max();
            let is_new =
                |exemplar: &Exemplar| Some(exemplar.number) > latest && exemplar.is_in(&times);
            let exemplars = exemplars.iter().copied().filter(is_new).collect();
            Value::Histogram(times, exemplars)
        }
        _ => reading.total.clone(),
    };
    Some(Change { reading, value, start_unix_ns })
}
