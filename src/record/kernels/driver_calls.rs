//! The calls to the CUDA driver that can block the host. Each thread counts its own, in its shard.

use foldhash::HashMap;

use crate::base::interner::Names;
use crate::record::{Place, Recorder, SeriesId};
use crate::snapshot::{DriverCalls, Figures, OVERFLOW_NAME};

/// The driver has about 70 such functions.
const MAX_FUNCTIONS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(pub(crate) u32);

/// Numbers the functions in the order in which they are first called.
pub(crate) struct DriverFunctions(Names<()>);

impl Default for DriverFunctions {
    fn default() -> Self {
        Self(Names::new(MAX_FUNCTIONS, [()]))
    }
}

impl DriverFunctions {
    pub(crate) fn number(&self, name: &str) -> FunctionId {
        FunctionId(self.0.number(name, || ()).unwrap_or(0))
    }

    pub(crate) fn name(&self, function: FunctionId) -> &str {
        self.0.name(function.0).unwrap_or(OVERFLOW_NAME)
    }
}

impl Recorder {
    /// The rows of a snapshot. The caller must `hold_still`.
    pub(in crate::record) fn collect_driver_calls(&self) -> Vec<DriverCalls> {
        let mut sums: HashMap<(SeriesId, FunctionId), (u64, u64)> = HashMap::default();
        for (series, cells) in self.current_shards().flat_map(|shard| shard.used_series()) {
            for (function, count, ns) in cells.driver_calls() {
                let sum = sums.entry((SeriesId(series), FunctionId(function))).or_default();
                sum.0.add(&count);
                sum.1.add(&ns);
            }
        }
        sums.into_iter().map(|(key, sum)| self.name_driver_calls(key, sum)).collect()
    }

    pub(crate) fn name_driver_calls(
        &self,
        (series, function): (SeriesId, FunctionId),
        (count, total_ns): (u64, u64),
    ) -> DriverCalls {
        DriverCalls {
            name: self.kernels.functions.name(function).to_owned(),
            span: (series != Place::NOWHERE.series).then(|| self.identity(series)),
            count,
            total_ns,
        }
    }
}
