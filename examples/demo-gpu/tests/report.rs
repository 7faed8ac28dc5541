use std::process::Command;

use tracing_gpu::Snapshot;

#[test]
fn the_demo_times_every_pass_and_writes_the_reports_that_the_variables_name() {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_demo-gpu"))
        .current_dir(&folder)
        .env("TRACING_GPU_REPORT", "run.json,run.html,run.pftrace")
        .env("TRACING_GPU_TIMELINE", "on")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let read = |name| {
        String::from_utf8_lossy(&std::fs::read(folder.path().join(name)).unwrap()).into_owned()
    };
    let snapshot = Snapshot::from_json(&read("run.json")).unwrap();
    let launches =
        ["request", "attention", "mlp"].map(|span| snapshot.find(span, &[]).unwrap().launches());
    assert_eq!(launches, [Some(20 * 4 * 6), Some(20 * 4 * 3), Some(20 * 4 * 2)]);
    assert!(snapshot.health().is_clean(), "{snapshot}");
    assert!(
        read("run.html").contains("weighted_mean") && read("run.pftrace").contains("weighted_mean")
    );
}
