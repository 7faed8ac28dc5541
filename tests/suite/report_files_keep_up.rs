use crate::support::*;

#[cfg(feature = "html")]
#[test]
fn an_html_file_is_the_page_and_may_ask_no_server_for_more() {
    let child = Child::new(|| {
        let _profiler = tracing_gpu::init().unwrap();
        tracing::info_span!("span", gpu.name = "<img>forward").in_scope(|| {});
    });
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(child.run(&[("TRACING_GPU_REPORT", folder.path().join("run-{rank}.HTML"))]), "");
    let page = std::fs::read_to_string(folder.path().join("run-0.HTML")).unwrap();
    assert!(page.to_lowercase().starts_with("<!doctype html>") && page.contains("forward"));
    assert!(page.contains("default-src 'none'") && !page.contains("connect-src"));
    assert!(!page.contains("<img>"));
}

#[cfg(not(feature = "html"))]
#[test]
fn an_html_file_needs_its_feature() {
    let error = mocked().report_file("run.html").build().unwrap_err().to_string();
    assert!(error.contains("needs the `html` feature"), "{error}");
}

#[cfg(unix)]
#[test]
fn an_outage_is_told_once_as_it_begins_and_once_as_it_ends() {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    static READINGS: AtomicU64 = AtomicU64::new(0);

    let stderr = isolated(|| {
        let root = tempfile::tempdir().unwrap();
        let [folder, aside] = ["reports", "aside"].map(|name| root.path().join(name));
        std::fs::create_dir(&folder).unwrap();
        let builder = mocked().clock(|| READINGS.fetch_add(1, SeqCst)).report_interval(ms(1));
        let profiler = install(builder.report_file(folder.join("run.json")));
        // Each rewrite takes a snapshot, which reads the clock.
        let some_rewrites = || {
            let enough = READINGS.load(SeqCst) + 30;
            assert!(
                (0..60_000).any(|_| (std::thread::sleep(ms(1)), READINGS.load(SeqCst) > enough).1)
            );
        };
        std::fs::rename(&folder, &aside).unwrap();
        some_rewrites();
        std::fs::rename(&aside, &folder).unwrap();
        some_rewrites();
        profiler.finish().unwrap();
    });
    let [began, ended] = Vec::from_iter(stderr.lines())[..] else { panic!("{stderr}") };
    assert!(began.starts_with("tracing-gpu: cannot write "), "{stderr}");
    assert_eq!(ended, "tracing-gpu: the report files can be written again");
}
