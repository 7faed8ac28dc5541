//! Ledgers, which count the resources that a program holds or waits for.

use std::fmt;
use std::sync::Arc;

use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::base::text::{MAX_BYTES, cut};
use crate::record::instruments::Change;
use crate::snapshot::{Error, ErrorKind};

/// Counts whole amounts of resources, such as GPUs or megabytes, for one *scope*. A scope is a name
/// with dots, such as `root.etl.query7`. [`Profiler::ledger`] makes a ledger.
///
/// Each resource is counted under a *state*, such as `allocated`, `available`, `pending` or
/// `reserved`. You choose the names of both resources and states. A change in `root.etl` is also
/// seen in the scope above it, `root`. Amounts may go below zero.
///
/// An update makes all of its changes or none. It fails if an amount would overflow in this scope
/// or in a scope above it, or if a name is empty, over 256 bytes, or past the [limit on
/// names](crate::Builder::max_names).
///
/// Each update takes a lock. A profiler's ledgers can have 100 times as many rows as the limit on
/// names, where a row is one resource in one state of one scope. An update that needs a further row
/// fails.
///
/// # Example: hold a GPU for a while
///
/// ```
/// let profiler = tracing_gpu::builder().init()?;
/// let (root, etl) = (profiler.ledger("root")?, profiler.ledger("root.etl")?);
/// etl.increase_times("pending", &[("gpus", 1), ("gpu_mib", 20480)], 3)?;
/// assert_eq!(root.get("pending", "gpu_mib"), 61440);
///
/// let lease = etl.lease("allocated", &[("gpus", 1)])?;
/// assert_eq!(root.get("allocated", "gpus"), 1);
/// drop(lease);
/// assert_eq!(root.get("allocated", "gpus"), 0);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Ledger(Option<Arc<LedgerScope>>);

struct LedgerScope {
    sources: Arc<Sources>,
    scope: Box<str>,
    /// The number of this scope, followed by the numbers of the scopes above it.
    lineage: Vec<u32>,
}

fn error(scope: &str, problem: &str) -> Error {
    Error::new(ErrorKind::Instrument, format!("ledger {:?}: {problem}", cut(scope, MAX_BYTES)))
}

/// Resource ledgers.
impl Profiler {
    /// Returns the ledger of a scope such as `root.etl`.
    ///
    /// # Errors
    ///
    /// If a part between the dots is empty, if the scope is over 256 bytes, or if it is past the
    /// [limit on names](crate::Builder::max_names).
    pub fn ledger(&self, scope: &str) -> Result<Ledger, Error> {
        let Some(sources) = self.sources() else { return Ok(Ledger(None)) };
        let resources = &sources.recorder.instruments.resources;
        let lineage = resources.lineage(scope).map_err(|problem| error(scope, &problem))?;
        let ledger = LedgerScope { sources: sources.clone(), scope: scope.into(), lineage };
        Ok(Ledger(Some(Arc::new(ledger))))
    }
}

impl Ledger {
    fn update(
        &self,
        state: &str,
        amounts: &[(impl AsRef<str>, i64)],
        change: Change,
    ) -> Result<(), Error> {
        let Some(LedgerScope { sources, scope, lineage }) = self.0.as_deref() else {
            return Ok(());
        };
        let amounts = amounts.iter().map(|(resource, amount)| (resource.as_ref(), *amount));
        let updated = sources.recorder.instruments.resources.update(
            &sources.recorder,
            (lineage, state),
            amounts,
            change,
        );
        updated.map_err(|problem| error(scope, &problem))
    }

    /// Adds each amount to its resource, under `state`.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn increase(&self, state: &str, amounts: &[(&str, i64)]) -> Result<(), Error> {
        self.increase_times(state, amounts, 1)
    }

    /// Subtracts each amount from its resource, under `state`.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn decrease(&self, state: &str, amounts: &[(&str, i64)]) -> Result<(), Error> {
        self.decrease_times(state, amounts, 1)
    }

    /// Adds each amount multiplied by `times`, as when that many containers each need the same
    /// resources.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn increase_times(
        &self,
        state: &str,
        amounts: &[(&str, i64)],
        times: i64,
    ) -> Result<(), Error> {
        self.update(state, amounts, Change::Add(times.into()))
    }

    /// Subtracts each amount multiplied by `times`.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn decrease_times(
        &self,
        state: &str,
        amounts: &[(&str, i64)],
        times: i64,
    ) -> Result<(), Error> {
        self.update(state, amounts, Change::Add(-i128::from(times)))
    }

    /// Sets each resource so that [`get`](Self::get) returns the given amount. The scopes above
    /// this one change by the difference.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn set(&self, state: &str, amounts: &[(&str, i64)]) -> Result<(), Error> {
        self.update(state, amounts, Change::Set)
    }

    /// Returns the amount of a resource in this scope and the scopes under it. An amount that was
    /// never changed is zero.
    pub fn get(&self, state: &str, resource: &str) -> i64 {
        let Some(ledger) = &self.0 else { return 0 };
        let resources = &ledger.sources.recorder.instruments.resources;
        resources.value(ledger.lineage[0], state, resource).unwrap_or(0)
    }

    /// Adds each amount to its resource, and returns a lease that subtracts the amounts again when
    /// it is dropped.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn lease(&self, state: &str, amounts: &[(&str, i64)]) -> Result<Lease, Error> {
        self.increase(state, amounts)?;
        let owned =
            || amounts.iter().map(|&(resource, amount)| (resource.into(), amount)).collect();
        Ok(Lease { ledger: self.clone(), taken: self.0.as_ref().map(|_| (state.into(), owned())) })
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ledger").field(&self.0.as_ref().map_or("", |ledger| &ledger.scope)).finish()
    }
}

type Amounts = Vec<(Box<str>, i64)>;

/// A guard that subtracts the amounts which [`Ledger::lease`] added, when it is dropped. That can
/// be on any thread, and during a panic too.
#[derive(Debug)]
#[must_use = "the resources are given back when this is dropped"]
pub struct Lease {
    ledger: Ledger,
    /// The state and the amounts. It is `None` for the ledger of `Profiler::disabled()`.
    taken: Option<(Box<str>, Amounts)>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((state, amounts)) = &self.taken {
            // This cannot fail. The lease's names and rows already exist, and `Change::Return`
            // saturates where another change would overflow.
            let _ = self.ledger.update(state, amounts, Change::Return);
        }
    }
}
