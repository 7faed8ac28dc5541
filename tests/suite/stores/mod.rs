//! The figures that reach a store, by every way that they can take.

mod buckets_are_chosen;
#[cfg(feature = "cuda")]
mod estimates_are_exported;
mod quantiles_are_close;
mod sources_that_are_down_show;

use tracing_gpu::Snapshot;

use crate::support::advance_ns;

const LIFETIME: &str = "lifetime";

/// Upper bounds, each with the count of all that is up to it.
type Buckets = Vec<(f64, f64)>;

fn call(seconds: f64) {
    tracing::info_span!("work").in_scope(|| advance_ns((seconds * 1e9) as i64));
}

/// The value of the one line of a scrape that begins with `tracing_gpu_` and this.
#[track_caller]
fn scraped(snapshot: &Snapshot, start: &str) -> f64 {
    let (text, start) = (snapshot.to_prometheus(), format!("tracing_gpu_{start}"));
    let [line] = Vec::from_iter(text.lines().filter(|line| line.starts_with(&start)))[..] else {
        panic!("there is not one {start} in {text}")
    };
    line.rsplit_once(' ').unwrap().1.parse().unwrap()
}

/// The classic buckets of the only row's `host` or `lifetime` histogram.
fn classic(snapshot: &Snapshot, histogram: &str) -> Buckets {
    let name = format!("tracing_gpu_span_{histogram}_duration_seconds_bucket");
    let bucket = |line: &str| {
        let (le, count) = line.strip_prefix(&name)?.split_once(",le=\"")?.1.split_once("\"} ")?;
        Some((le.parse().unwrap(), count.parse().unwrap()))
    };
    snapshot.to_prometheus().lines().filter_map(bucket).collect()
}

/// The same from an export with explicit buckets.
#[cfg(feature = "otlp")]
fn explicit(export: &crate::otlp::Export, histogram: &str) -> Buckets {
    use opentelemetry_proto::tonic::metrics::v1::metric::Data;

    let data = crate::otlp::data(export, &format!("span.{histogram}.duration"));
    let Some(Data::Histogram(found)) = data else { panic!("{data:?}") };
    let (point, mut seen) = (&found.data_points[0], 0);
    assert_eq!(point.bucket_counts.len(), point.explicit_bounds.len() + 1);
    let counts = point.bucket_counts.iter().map(|count| {
        seen += count;
        seen as f64
    });
    point.explicit_bounds.iter().copied().chain([f64::INFINITY]).zip(counts).collect()
}
