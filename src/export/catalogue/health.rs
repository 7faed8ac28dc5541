//! The metrics that say what the profiler could not measure.

use std::sync::Arc;

use super::metric::{ExportedMetric, MetricGroup};
use super::point::{Attributes, MetricKind, Point, to_attributes};
use crate::snapshot::{Health, Loss, Snapshot};

/// For each source of GPU figures, whether it is down: the program asked for it, and it gives
/// nothing.
///
/// - `kernels` is down if kernel timing could not start, or has had a fatal error.
/// - `streams` is down if the latest `attach` or `name_stream` was refused while there was no other
///   stream.
/// - `queues` is down if the program has reported an error of a `GpuQueue`, and no queue has had
///   any times.
/// - `devices` is down if sampling has had an error or a hang, and no device has been read.
fn sources_down(snapshot: &Snapshot) -> Vec<(Attributes, &bool)> {
    let health = snapshot.health();
    let has_queue_times = snapshot.kernel_devices.iter().any(|device| device.queue.is_some());
    let sources = [
        ("kernels", health.is_kernel_timing_down),
        ("streams", health.is_stream_timing_down),
        ("queues", health.queue_error.is_some() && !has_queue_times),
        ("devices", health.device_error.is_some() && snapshot.devices().is_empty()),
    ];
    let row = |(source, is_down)| {
        (to_attributes([("source", source)]), if is_down { &true } else { &false })
    };
    sources.map(row).into()
}

pub(super) fn add(all: &mut Vec<ExportedMetric>) {
    const PREFIX: &str = "tracing_gpu.health";
    let mut group = MetricGroup::<Health> {
        all,
        prefix: PREFIX,
        rows: Arc::new(|snapshot| vec![(Vec::new(), snapshot.health())]),
    };
    for loss in Loss::ALL {
        let about = format!("Counts {}", loss.meaning());
        group = group.add(loss.key(), (MetricKind::Count, "1"), &about, move |health| {
            Some(Point::Count(health.get(loss)))
        });
    }
    let about = "Entries whose GPU work has not been collected yet";
    let group =
        group.gauge("gpu_pending", "{entry}", about, |health| Some(health.gpu_pending as f64));
    let about =
        "Pieces of work on the program's GPU queues that have not been given their times yet";
    let group = group
        .gauge("kernels_pending", "{run}", about, |health| Some(health.kernels_pending as f64));
    let about = "Outermost entries that sampling left out, and that are in no estimate yet";
    group.gauge("gpu_unestimated", "{entry}", about, |health| Some(health.gpu_unestimated as f64));
    MetricGroup { all, prefix: PREFIX, rows: Arc::new(sources_down) }.gauge(
        "source_down",
        "",
        "1 if a source was asked for, and could not start or has stopped",
        |&is_down| Some(f64::from(is_down)),
    );
}
