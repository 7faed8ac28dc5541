//! The rows behind every [`Ledger`](crate::Ledger): checked updates, peaks and resource-seconds.

use std::collections::BTreeMap;
use std::sync::Mutex;

use foldhash::HashMap;

use crate::base::sync::lock;
use crate::base::text::MAX_BYTES;
use crate::record::Recorder;
use crate::snapshot::ResourceTotals;

/// Scopes, states and resources could multiply, so rows have a limit of their own.
const ROWS_PER_NAME: usize = 100;

/// The numbers of a scope's, a state's and a resource's names.
type Key = (u32, u32, u32);

#[derive(Clone, Copy)]
pub(crate) enum Change {
    /// Adds each amount this many times.
    Add(i128),
    Set,
    /// Takes back what a lease added. It cannot fail, so it saturates.
    Return,
}

#[derive(Clone, Copy, Default)]
struct Row {
    value: i64,
    peak: i64,
    /// In resource-nanoseconds, up to `settled_at`.
    held: i128,
    settled_at: u64,
}

impl Row {
    fn settle(&mut self, now: u64, enabled: bool) {
        if enabled {
            let held = i128::from(self.value) * i128::from(now.saturating_sub(self.settled_at));
            self.held = self.held.saturating_add(held);
        }
        self.settled_at = now;
    }
}

/// One kind of name.
#[derive(Default)]
struct Numbers {
    by_name: HashMap<Box<str>, u32>,
    names: Vec<Box<str>>,
}

impl Numbers {
    fn find(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    fn truncate(&mut self, len: usize) {
        for name in self.names.drain(len..) {
            self.by_name.remove(&name);
        }
    }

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
struct State {
    /// The switches that the rows reflect.
    disabled: bool,
    clears: u64,
    scopes: Numbers,
    states: Numbers,
    resources: Numbers,
    rows: HashMap<Key, Row>,
}

impl State {
    /// Runs `change`, and gives back the room of the names that it added if it fails.
    fn atomically<T>(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        let lens = [&self.scopes, &self.states, &self.resources].map(|numbers| numbers.names.len());
        change(self).inspect_err(|_| {
            for (numbers, len) in
                [&mut self.scopes, &mut self.states, &mut self.resources].into_iter().zip(lens)
            {
                numbers.truncate(len);
            }
        })
    }
}

pub(crate) struct Resources {
    max_names: usize,
    state: Mutex<State>,
}

impl Resources {
    pub(crate) fn new(max_names: usize) -> Self {
        Self { max_names, state: Mutex::default() }
    }

    /// The numbers of a dotted scope and of each above it.
    pub(crate) fn lineage(&self, scope: &str) -> Result<Vec<u32>, String> {
        if scope.len() > MAX_BYTES {
            return Err(format!("a scope may have at most {MAX_BYTES} bytes"));
        } else if scope.split('.').any(str::is_empty) {
            return Err("a scope is names joined by dots, and none may be empty".to_owned());
        }
        let above = scope.rmatch_indices('.').map(|(dot, _)| &scope[..dot]);
        let names = [scope].into_iter().chain(above);
        lock(&self.state).atomically(|books| {
            names.map(|name| books.scopes.number("scope", name, self.max_names)).collect()
        })
    }

    /// Changes every row of the lineage, or none.
    pub(crate) fn update<'a>(
        &self,
        recorder: &Recorder,
        (lineage, state): (&[u32], &str),
        amounts: impl Iterator<Item = (&'a str, i64)>,
        change: Change,
    ) -> Result<(), String> {
        lock(&self.state)
            .atomically(|books| self.apply(books, recorder, (lineage, state), amounts, change))
    }

    fn apply<'a>(
        &self,
        books: &mut State,
        recorder: &Recorder,
        (lineage, state): (&[u32], &str),
        amounts: impl Iterator<Item = (&'a str, i64)>,
        change: Change,
    ) -> Result<(), String> {
        let state = books.states.number("state", state, self.max_names)?;
        let mut staged: BTreeMap<Key, i64> = BTreeMap::new();
        for (name, amount) in amounts {
            let resource = books.resources.number("resource", name, self.max_names)?;
            let value = |staged: &BTreeMap<Key, i64>, scope: u32| {
                let key = (scope, state, resource);
                i128::from(
                    staged
                        .get(&key)
                        .copied()
                        .or(books.rows.get(&key).map(|row| row.value))
                        .unwrap_or(0),
                )
            };
            let delta = match change {
                Change::Add(times) => i128::from(amount) * times,
                Change::Set => i128::from(amount) - value(&staged, lineage[0]),
                Change::Return => -i128::from(amount),
            };
            for &scope in lineage {
                let new = match (value(&staged, scope) + delta, change) {
                    (new, Change::Return) => new.clamp(i64::MIN.into(), i64::MAX.into()),
                    (new, _) => new,
                };
                let overflow = |_| {
                    format!("{name:?} would overflow in {:?}", books.scopes.names[scope as usize])
                };
                staged.insert((scope, state, resource), new.try_into().map_err(overflow)?);
            }
        }
        let max_rows = self.max_names * ROWS_PER_NAME;
        if books.rows.len() + staged.keys().filter(|key| !books.rows.contains_key(key)).count()
            > max_rows
        {
            return Err(format!("it is past the limit of {max_rows} rows"));
        }
        let now = recorder.clock.now();
        for (key, value) in staged {
            let row = books.rows.entry(key).or_default();
            row.settle(now, !books.disabled);
            row.value = value;
            if !books.disabled {
                row.peak = row.peak.max(value);
            }
        }
        Ok(())
    }

    pub(crate) fn value(&self, scope: u32, state: &str, resource: &str) -> Option<i64> {
        let books = lock(&self.state);
        Some(
            books
                .rows
                .get(&(scope, books.states.find(state)?, books.resources.find(resource)?))?
                .value,
        )
    }

    /// Values stay as they are. Peaks and resource-seconds follow the switches.
    pub(crate) fn follow_control(&self, recorder: &Recorder) {
        let books = &mut *lock(&self.state);
        let (control, now) = (recorder.control(), recorder.clock.now());
        for row in books.rows.values_mut() {
            row.settle(now, !books.disabled);
            if control.clears != books.clears {
                (row.held, row.peak) = (0, row.value);
            } else if control.enabled {
                row.peak = row.peak.max(row.value);
            }
        }
        (books.disabled, books.clears) = (!control.enabled, control.clears);
    }

    pub(crate) fn totals(&self, recorder: &Recorder) -> Vec<ResourceTotals> {
        let books = lock(&self.state);
        let now = recorder.clock.now();
        let name = |numbers: &Numbers, number: u32| numbers.names[number as usize].to_string();
        let totals = books.rows.iter().filter_map(|(&(scope, state, resource), &(mut row))| {
            row.settle(now, !books.disabled);
            (row.value != 0 || row.peak != 0 || row.held != 0).then(|| ResourceTotals {
                scope: name(&books.scopes, scope),
                state: name(&books.states, state),
                resource: name(&books.resources, resource),
                value: row.value,
                peak: row.peak,
                resource_seconds: row.held as f64 / 1e9,
            })
        });
        totals.collect()
    }
}
