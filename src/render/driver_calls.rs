//! The table and the sentences about calls to the CUDA driver that blocked the host.

use foldhash::HashMap;

use super::Report;
use super::human::{nanos, several};
use super::kernels::span_name;
use super::table::{Cell, Table};
use crate::snapshot::{DriverCalls, DriverWork, Identity, SlowCall};

/// The most sentences about spans that were blocked in the driver.
const MAX_SENTENCES: usize = 3;
/// The most driver functions that the explanation of one slow call names.
const MAX_IN_A_SLOW_CALL: usize = 2;

pub(super) fn table(report: &Report<'_>) -> Table {
    let is_shown = report.series_filter();
    let all = report.snapshot.driver_calls.iter();
    let rows = Vec::from_iter(all.filter(|row| row.span.as_ref().is_none_or(&is_shown)));
    Table::of(["blocking driver call", "calls", "total", "mean"], &rows, report.full, |row| {
        let name =
            format!("{} in {}", report.names.text(&row.name), span_name(report, row.span.as_ref()));
        let mean = Cell::mean_nanos(row.total_ns, row.count);
        [name.into(), Cell::count(row.count), Cell::nanos(row.total_ns), mean]
    })
    .ordered_by("total")
}

/// Whether the calls return only once the GPU has done its earlier work.
pub(super) fn waits_for_the_gpu(calls: &DriverCalls) -> bool {
    calls.work() == Some(DriverWork::Synchronizing) || calls.name.starts_with("cuMemcpyDtoH")
}

/// Words for what the host was doing during these calls.
fn doing(calls: &DriverCalls) -> &'static str {
    match calls.work() {
        Some(DriverWork::Synchronizing) => "waiting for the GPU",
        Some(DriverWork::Copying) => "waiting for the GPU or for a copy",
        Some(DriverWork::Memory) => "allocating or freeing memory",
        Some(DriverWork::LoadingModules) => "loading modules",
        None => "waiting for the driver",
    }
}

impl Report<'_> {
    /// A sentence for each span that spent a quarter or more of its host time in one driver
    /// function, if that is also over 2% of all the time in spans.
    pub(super) fn blocked_span_sentences(&self) -> Vec<String> {
        if self.snapshot.driver_calls.is_empty() {
            return Vec::new();
        }
        let host_times: HashMap<&Identity, u64> =
            self.spans.iter().map(|series| (&series.id, series.host_and_open_ns())).collect();
        let least_ns = self.busy_ns() / 50;
        let sentence = |calls: &DriverCalls| {
            let id = calls.span.as_ref()?;
            let host_ns = calls.total_ns.max(*host_times.get(id)?);
            if calls.total_ns <= least_ns || calls.total_ns < host_ns / 4 {
                return None;
            }
            Some(format!(
                "{} spent {} of its {} {}, in {}",
                self.names.of(id, None),
                nanos(calls.total_ns),
                nanos(host_ns),
                doing(calls),
                self.names.text(&calls.name),
            ))
        };
        self.snapshot.driver_calls.iter().filter_map(sentence).take(MAX_SENTENCES).collect()
    }

    /// A clause for each driver function that took over a tenth of a slow call's extra time, which
    /// is the time beyond what the call usually takes. For a call that is no stall, its whole time
    /// counts.
    pub(super) fn driver_call_clauses(&self, call: &SlowCall) -> Vec<String> {
        let least_ns = call.stall_ns().unwrap_or(call.duration_ns) / 10;
        let clause = |calls: &DriverCalls| {
            let times = several(calls.count, "calls");
            let place = self.under_span(calls.span.as_ref(), call);
            let (time, name) = (nanos(calls.total_ns), self.names.text(&calls.name));
            format!("it spent {time} {}, in {times}{name}{place}", doing(calls))
        };
        let long = call.driver_calls.iter().filter(|calls| calls.total_ns > least_ns);
        long.take(MAX_IN_A_SLOW_CALL).map(clause).collect()
    }
}
