//! A program that is built with `max_level_info`, and has some spans left.

use tracing_gpu::Snapshot;

fn main() -> Result<(), tracing_gpu::Error> {
    let profiler = tracing_gpu::builder().init()?;
    tracing::info_span!("request").in_scope(|| tracing::debug_span!("matmul").in_scope(|| {}));

    let report = Snapshot::from_json(&profiler.snapshot().to_json())?.to_string();
    assert!(report.contains("request") && !report.contains("matmul"), "{report}");
    let note = "note: DEBUG and TRACE spans are compiled out, by the feature `max_level_info`";
    assert!(report.contains(note), "{report}");

    // A filter that leaves those spans out has lost nothing.
    profiler.set_filter("info")?;
    let report = profiler.snapshot().to_string();
    assert!(!report.contains("compiled out"), "{report}");
    Ok(())
}
