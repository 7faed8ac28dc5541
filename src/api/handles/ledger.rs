//! Handles on the ledgers of resources.

use std::fmt;
use std::sync::Arc;

use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::base::text::{MAX_BYTES, cut};
use crate::record::instruments::Change;
use crate::snapshot::{Error, ErrorKind};

/// The integer resources of one dotted scope, such as `root.etl.query7`.
///
/// A resource is counted under a state, such as `allocated`, `available`, `pending` or `reserved`.
/// Both are any names. A change is seen in the scopes above too, and values may go below zero.
///
/// An update is all or nothing. It is an error if a value would overflow in this scope or one
/// above, or if a name is empty, over 256 bytes or past the [limit](crate::Builder::max_names).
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
    /// The scope's number, and then those of the scopes above it.
    lineage: Vec<u32>,
}

fn error(scope: &str, problem: &str) -> Error {
    Error::new(ErrorKind::Instrument, format!("ledger {:?}: {problem}", cut(scope, MAX_BYTES)))
}

/// Resource ledgers.
impl Profiler {
    /// The ledger of a dotted scope.
    ///
    /// # Errors
    ///
    /// If a part of the scope is empty, or it is too long or past the limit on names.
    pub fn ledger(&self, scope: &str) -> Result<Ledger, Error> {
        let open = |sources: &Arc<Sources>| {
            let lineage = sources
                .recorder
                .instruments
                .resources
                .lineage(scope)
                .map_err(|problem| error(scope, &problem))?;
            Ok(Arc::new(LedgerScope { sources: sources.clone(), scope: scope.into(), lineage }))
        };
        self.sources().map(open).transpose().map(Ledger)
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

    /// Adds to each resource.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn increase(&self, state: &str, amounts: &[(&str, i64)]) -> Result<(), Error> {
        self.increase_times(state, amounts, 1)
    }

    /// Takes from each resource.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn decrease(&self, state: &str, amounts: &[(&str, i64)]) -> Result<(), Error> {
        self.decrease_times(state, amounts, 1)
    }

    /// Adds each amount `times` times, as for that many containers.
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

    /// Takes each amount `times` times.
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

    /// Makes [`get`](Self::get) give these amounts. The scopes above change by the difference.
    ///
    /// # Errors
    ///
    /// See [`Ledger`].
    pub fn set(&self, state: &str, amounts: &[(&str, i64)]) -> Result<(), Error> {
        self.update(state, amounts, Change::Set)
    }

    /// The amount in this scope and those under it, which is zero until it is changed.
    pub fn get(&self, state: &str, resource: &str) -> i64 {
        let value = |ledger: &LedgerScope| {
            ledger.sources.recorder.instruments.resources.value(ledger.lineage[0], state, resource)
        };
        self.0.as_deref().and_then(value).unwrap_or(0)
    }

    /// Adds to each resource until the lease is dropped.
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

/// Gives back what [`Ledger::lease`] took when it is dropped, on any thread and in a panic too.
#[derive(Debug)]
#[must_use = "the resources are given back when this is dropped"]
pub struct Lease {
    ledger: Ledger,
    taken: Option<(Box<str>, Amounts)>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((state, amounts)) = &self.taken {
            // Its names and rows exist, and a return saturates, so nothing is left to fail.
            let _ = self.ledger.update(state, amounts, Change::Return);
        }
    }
}
