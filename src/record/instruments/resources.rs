//! The rows behind every [`Ledger`](crate::Ledger).
//!
//! A row is for one scope, one state and one resource, such as `root.etl`, `allocated` and `gpus`.
//! It has the current value, the peak, and the value summed over time as resource-seconds.

use std::collections::BTreeMap;
use std::sync::Mutex;

use foldhash::HashMap;

use crate::base::sync::lock;
use crate::base::text::MAX_BYTES;
use crate::record::Recorder;
use crate::snapshot::ResourceTotals;

/// The limit on rows is this many times the limit on names. Rows need a limit of their own, since
/// each combination of a scope, a state and a resource can have one.
const ROWS_PER_NAME: usize = 100;

/// The numbers of a scope's, a state's and a resource's names.
type RowKey = (u32, u32, u32);

/// What an update does with each of its amounts.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    /// Adds each amount this many times.
    Add(i128),
    /// Sets the scope's value to the amount, and changes the scopes above by the same difference.
    Set,
    /// Takes back what a lease added. Dropping a lease cannot fail, so a value that would overflow
    /// stops at its limit.
    Return,
}

#[derive(Clone, Copy, Default)]
struct ResourceRow {
    value: i64,
    peak: i64,
    /// The value multiplied by the nanoseconds for which it was held, summed up to `counted_until`.
    resource_ns: i128,
    counted_until: u64,
}

impl ResourceRow {
    /// Brings `resource_ns` up to `now`. Time in which the profiler was not `enabled` adds nothing.
    fn count_time_until(&mut self, now: u64, enabled: bool) {
        if enabled {
            let resource_ns =
                i128::from(self.value) * i128::from(now.saturating_sub(self.counted_until));
            self.resource_ns = self.resource_ns.saturating_add(resource_ns);
        }
        self.counted_until = now;
    }
}

/// Numbers the names of one kind: scopes, states or resources.
#[derive(Default)]
struct NameTable {
    by_name: HashMap<Box<str>, u32>,
    names: Vec<Box<str>>,
}

impl NameTable {
    fn find(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    fn truncate(&mut self, len: usize) {
        for name in self.names.drain(len..) {
            self.by_name.remove(&name);
        }
    }

    /// The number of a name, which is added if it is new. `kind` is the word for it in error
    /// messages.
    fn number(&mut self, kind: &str, name: &str, limit: usize) -> Result<u32, String> {
        match self.find(name) {
            None if name.len() > MAX_BYTES => {
                Err(format!("the {kind} has a name of over {MAX_BYTES} bytes"))
            }
            Some(number) => Ok(number),
            None if name.is_empty() => Err(format!("the {kind} has no name")),
            None if self.names.len() >= limit => {
                Err(format!("the {kind} {name:?} is past the limit of {limit} names"))
            }
            None => {
                self.by_name.insert(name.into(), self.names.len() as u32);
                self.names.push(name.into());
                Ok(self.names.len() as u32 - 1)
            }
        }
    }
}

#[derive(Default)]
struct Ledgers {
    /// This and `clears` are the profiler's settings as of the last `follow_control`.
    disabled: bool,
    clears: u64,
    scopes: NameTable,
    states: NameTable,
    resources: NameTable,
    rows: HashMap<RowKey, ResourceRow>,
}

impl Ledgers {
    /// Runs `change`. If that fails, it removes the names that `change` added, so that they do not
    /// count towards the limit.
    fn atomically<T>(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        let lens = [&self.scopes, &self.states, &self.resources].map(|table| table.names.len());
        change(self).inspect_err(|_| {
            for (table, len) in
                [&mut self.scopes, &mut self.states, &mut self.resources].into_iter().zip(lens)
            {
                table.truncate(len);
            }
        })
    }
}

pub(crate) struct Resources {
    max_names: usize,
    ledgers: Mutex<Ledgers>,
}

impl Resources {
    pub(crate) fn new(max_names: usize) -> Self {
        Self { max_names, ledgers: Mutex::default() }
    }

    /// The numbers of a dotted scope and of each scope above it. For `a.b.c` those are `a.b.c`,
    /// `a.b` and `a`.
    pub(crate) fn lineage(&self, scope: &str) -> Result<Vec<u32>, String> {
        if scope.len() > MAX_BYTES {
            return Err(format!("a scope may have at most {MAX_BYTES} bytes"));
        } else if scope.split('.').any(str::is_empty) {
            return Err("a scope is names joined by dots, and none may be empty".to_owned());
        }
        let above = scope.rmatch_indices('.').map(|(dot, _)| &scope[..dot]);
        let names = [scope].into_iter().chain(above);
        lock(&self.ledgers).atomically(|ledgers| {
            names.map(|name| ledgers.scopes.number("scope", name, self.max_names)).collect()
        })
    }

    /// Applies a change to a state's resources in every scope of `lineage`. If any part of it
    /// fails, nothing is changed.
    pub(crate) fn update<'a>(
        &self,
        recorder: &Recorder,
        (lineage, state): (&[u32], &str),
        amounts: impl Iterator<Item = (&'a str, i64)>,
        change: Change,
    ) -> Result<(), String> {
        lock(&self.ledgers)
            .atomically(|ledgers| self.apply(ledgers, recorder, (lineage, state), amounts, change))
    }

    fn apply<'a>(
        &self,
        ledgers: &mut Ledgers,
        recorder: &Recorder,
        (lineage, state): (&[u32], &str),
        amounts: impl Iterator<Item = (&'a str, i64)>,
        change: Change,
    ) -> Result<(), String> {
        let state = ledgers.states.number("state", state, self.max_names)?;
        // Work out all the new values first, so that an error leaves every row as it was.
        let mut staged: BTreeMap<RowKey, i64> = BTreeMap::new();
        for (name, amount) in amounts {
            let resource = ledgers.resources.number("resource", name, self.max_names)?;
            let value = |staged: &BTreeMap<RowKey, i64>, scope: u32| {
                let key = (scope, state, resource);
                let stored = ledgers.rows.get(&key).map_or(0, |row| row.value);
                i128::from(staged.get(&key).copied().unwrap_or(stored))
            };
            let delta = match change {
                Change::Add(times) => i128::from(amount) * times,
                Change::Set => i128::from(amount) - value(&staged, lineage[0]),
                Change::Return => -i128::from(amount),
            };
            for &scope in lineage {
                let mut new = value(&staged, scope) + delta;
                if matches!(change, Change::Return) {
                    new = new.clamp(i64::MIN.into(), i64::MAX.into());
                }
                let overflow = |_| {
                    format!("{name:?} would overflow in {:?}", ledgers.scopes.names[scope as usize])
                };
                staged.insert((scope, state, resource), new.try_into().map_err(overflow)?);
            }
        }
        let max_rows = self.max_names * ROWS_PER_NAME;
        let new_rows = staged.keys().filter(|key| !ledgers.rows.contains_key(key)).count();
        if ledgers.rows.len() + new_rows > max_rows {
            return Err(format!("it is past the limit of {max_rows} rows"));
        }
        let now = recorder.clock.now();
        for (key, value) in staged {
            let row = ledgers.rows.entry(key).or_default();
            row.count_time_until(now, !ledgers.disabled);
            row.value = value;
            if !ledgers.disabled {
                row.peak = row.peak.max(value);
            }
        }
        Ok(())
    }

    pub(crate) fn value(&self, scope: u32, state: &str, resource: &str) -> Option<i64> {
        let ledgers = lock(&self.ledgers);
        let key = (scope, ledgers.states.find(state)?, ledgers.resources.find(resource)?);
        Some(ledgers.rows.get(&key)?.value)
    }

    /// Brings the rows up to date after an `enable`, a `disable` or a `clear`. Values never change
    /// here. Peaks and resource-seconds stand still while the profiler is disabled, and start again
    /// at a clear.
    pub(crate) fn follow_control(&self, recorder: &Recorder) {
        let ledgers = &mut *lock(&self.ledgers);
        let (control, now) = (recorder.control(), recorder.clock.now());
        for row in ledgers.rows.values_mut() {
            row.count_time_until(now, !ledgers.disabled);
            if control.clears != ledgers.clears {
                (row.resource_ns, row.peak) = (0, row.value);
            } else if control.enabled {
                row.peak = row.peak.max(row.value);
            }
        }
        (ledgers.disabled, ledgers.clears) = (!control.enabled, control.clears);
    }

    pub(crate) fn totals(&self, recorder: &Recorder) -> Vec<ResourceTotals> {
        let ledgers = lock(&self.ledgers);
        let now = recorder.clock.now();
        let name = |table: &NameTable, number: u32| table.names[number as usize].to_string();
        let totals = ledgers.rows.iter().filter_map(|(&(scope, state, resource), &(mut row))| {
            row.count_time_until(now, !ledgers.disabled);
            (row.value != 0 || row.peak != 0 || row.resource_ns != 0).then(|| ResourceTotals {
                scope: name(&ledgers.scopes, scope),
                state: name(&ledgers.states, state),
                resource: name(&ledgers.resources, resource),
                value: row.value,
                peak: row.peak,
                resource_seconds: row.resource_ns as f64 / 1e9,
            })
        });
        totals.collect()
    }
}
