//! The setting itself, and the bridge. The other exporters are tested in `otlp/` and `live/`.

use crate::support::*;

#[test]
fn a_bad_choice_is_named() {
    let child = Child::new(|| eprint!("{}", tracing_gpu::Builder::from_env().unwrap_err()));
    let error = child.run(&[("TRACING_GPU_HISTOGRAMS", "host,latency")]);
    assert!(error.starts_with("TRACING_GPU_HISTOGRAMS: ") && error.ends_with(r#"not "latency""#));
    for choice in ["", "all,host", "host,"] {
        let error = mocked().histograms(choice).build().unwrap_err().to_string();
        assert!(error.starts_with("histograms: expected `all`, `none`, or some of"), "{error}");
    }
}

#[test]
fn snapshots_keep_them_all() {
    isolated(|| {
        let profiler = install(mocked().histograms("none"));
        tracing::info_span!("work").in_scope(|| advance(3));
        assert_eq!(row(&profiler, "work", &[]).host_distribution().max(), Some(ms(3)));
    });
}

#[cfg(feature = "otel")]
#[test]
fn the_bridge_ships_only_the_chosen_ones_and_every_counter() {
    use opentelemetry_sdk::metrics::Temporality;

    let child = Child::new(|| {
        let profiler = install(tracing_gpu::Builder::from_env().unwrap());
        let sdk = crate::bridge_exports_the_totals::Sdk::new(&profiler, Temporality::Cumulative);
        tracing::info_span!("work").in_scope(|| tracing::error!("failed"));
        let points = sdk.collect();
        assert_eq!(points["span.errors {error} span.name=work"], 1.0);
        for kind in ["host", "lifetime"] {
            if points.keys().any(|name| name.starts_with(&format!("span.{kind}.duration"))) {
                eprint!("{kind} ");
            }
        }
    });
    let shipped = ["", "host", "none"].map(|one| child.run(&[("TRACING_GPU_HISTOGRAMS", one)]));
    assert_eq!(shipped, ["host lifetime ", "host ", ""]);
}
