//! Names and sums the calls to the CUDA driver that can block the host. Each thread counts its own
//! calls in its shard, by the series that it was in and the number of the function.

use foldhash::HashMap;

use crate::base::interner::Names;
use crate::record::{Place, Recorder, SeriesId};
use crate::snapshot::{DriverCalls, Figures, OVERFLOW_NAME};

/// The driver has about 70 functions that can block.
const MAX_FUNCTIONS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(pub(crate) u32);

/// Numbers the driver's functions in the order in which they are first called. Zero stands for all
/// the functions past the limit.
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
    /// A snapshot's rows of driver calls. The caller must hold the guard of `hold_still`.
    pub(in crate::record) fn collect_driver_calls(&self) -> Vec<DriverCalls> {
        let mut sums: HashMap<(SeriesId, FunctionId), (u64, u64)> = HashMap::default();
        for (series, cells) in self.current_shards().flat_map(|shard| shard.used_series()) {
            for (function, count, ns) in cells.driver_calls() {
                let key = (SeriesId(series), FunctionId(function));
                let (total_count, total_ns) = sums.entry(key).or_default();
                total_count.add(&count);
                total_ns.add(&ns);
            }
        }
        sums.into_iter().map(|(key, sum)| self.name_driver_calls(key, sum)).collect()
    }

    /// Makes a snapshot's row for the calls that one series made to one function.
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
