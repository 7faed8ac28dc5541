use std::fs;
use std::path::Path;

use serde_json::Value;
use tracing::info_span;

use crate::support::*;

fn entries(path: &Path) -> Option<u64> {
    let json: Value = serde_json::from_str(&fs::read_to_string(path).ok()?).expect("a whole file");
    json["spans"][0]["entries"].as_u64()
}

fn work() {
    info_span!("work").in_scope(|| advance(1));
}

#[test]
fn the_guard_of_init_prints_once_even_in_a_panic() {
    let stderr = isolated(|| {
        let run = || {
            let guard = tracing_gpu::init().unwrap();
            let _second = guard.finish_on_drop();
            info_span!("work").in_scope(|| panic!("on purpose"));
        };
        assert!(std::panic::catch_unwind(run).is_err());
    });
    assert_eq!(
        (stderr.matches("call tree").count(), stderr.matches("\nwork ").count()),
        (1, 2),
        "{stderr}"
    );
}

#[test]
fn a_plain_builder_ignores_the_environment_and_starts_no_thread() {
    let child = Child::new(|| {
        let threads = || fs::read_dir("/proc/self/task").map(Iterator::count).ok();
        let before = threads();
        let guard = tracing_gpu::builder().init().unwrap();
        work();
        assert_eq!(
            (guard.snapshot().spans().len(), guard.snapshot().rank(), threads()),
            (1, None, before)
        );
    });
    assert_eq!(
        child.run(&[("TRACING_GPU", "off"), ("TRACING_GPU_REPORT", "stderr"), ("RANK", "3")]),
        ""
    );
}

#[test]
fn a_profiler_that_is_off_is_silent() {
    let child = Child::new(|| {
        let guard = tracing_gpu::init().unwrap();
        work();
        guard.ledger("root").unwrap().increase("allocated", &[("gpus", 1)]).unwrap();
        guard.memory().allocated(tracing_gpu::MemoryKind::Host, 1, 1);
        assert!(!guard.is_enabled());
    });
    assert_eq!(child.run(&[("TRACING_GPU", "off")]), "");
}

#[test]
fn the_environment_chooses_spans_labels_and_files() {
    let child = Child::new(|| {
        let _guard = tracing_gpu::init().unwrap();
        info_span!(target: "kept", "pass", a = 1, b = 2)
            .in_scope(|| info_span!("dropped").in_scope(|| {}));
        eprint!("{}", std::process::id());
    });
    let folder = tempfile::tempdir().unwrap();
    let files = format!("{0}/r{{rank}}.txt, {0}/p{{pid}}.json", folder.path().display());
    let pid = child.run(&[
        ("TRACING_GPU", ""),
        ("TRACING_GPU_FILTER", "warn, kept=info"),
        ("TRACING_GPU_LABELS", "a, b"),
        ("TRACING_GPU_REPORT", &files),
        ("PMI_RANK", "7"),
        ("SLURM_PROCID", "0"),
    ]);
    let report = fs::read_to_string(folder.path().join("r7.txt")).unwrap();
    assert!(
        report.contains("rank 7") && report.contains("pass a=1 b=2") && !report.contains("dropped")
    );
    assert_eq!(entries(&folder.path().join(format!("p{pid}.json"))), Some(1));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2, "no temporary file is left");
}

#[test]
fn flush_goes_on_and_finish_acts_once() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        std::env::set_current_dir(&folder).unwrap();
        let profiler = install(mocked().report_file("out.json"));
        std::env::set_current_dir("/").unwrap();
        let path = folder.path().join("out.json");
        drop(profiler.clone());
        assert!(!path.exists());
        work();
        profiler.flush().unwrap();
        let reader_of_the_first = fs::File::open(&path).unwrap();
        work();
        assert_eq!(profiler.finish().unwrap().spans()[0].entries(), 2);
        work();
        profiler.flush().unwrap();
        assert_eq!(profiler.finish().unwrap().spans()[0].entries(), 3);
        drop(profiler.finish_on_drop());
        assert_eq!(entries(&path), Some(2));
        let first: Value = serde_json::from_reader(reader_of_the_first).unwrap();
        assert_eq!(first["spans"][0]["entries"], 1, "the file is replaced, not rewritten");
    });
}

#[test]
fn a_failed_finish_names_the_file_and_loses_nothing() {
    isolated(|| {
        let (lost, kept) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let builder =
            mocked().report_file(lost.path().join("a.txt")).report_file(kept.path().join("b.json"));
        let profiler = install(builder);
        work();
        drop(lost);
        let error = profiler.finish().unwrap_err();
        assert!(error.is_io() && error.to_string().contains("a.txt"), "{error}");
        let cause = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
        assert_eq!(cause.unwrap().kind(), std::io::ErrorKind::NotFound);
        assert_eq!(error.snapshot().unwrap().spans()[0].entries(), 1);
        assert_eq!(entries(&kept.path().join("b.json")), Some(1));
    });
}

#[test]
fn the_guard_says_why_it_failed() {
    let stderr = isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let _guard = mocked().report_file(folder.path().join("a.txt")).init().unwrap();
        drop(folder);
    });
    assert!(
        stderr.starts_with("tracing-gpu: cannot write") && stderr.lines().count() == 1,
        "{stderr}"
    );
}

#[test]
fn files_are_rewritten_at_an_interval_with_no_handle_kept() {
    let child = Child::new(|| {
        let path = std::path::PathBuf::from(std::env::var("FILE").unwrap());
        drop(install(mocked().report_stderr(true).report_file(&path).report_interval(ms(1))));
        for count in 1..=3 {
            work();
            let is_written = |_| (std::thread::sleep(ms(1)), entries(&path) == Some(count)).1;
            assert!((0..60_000).any(is_written));
        }
    });
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(child.run(&[("FILE", folder.path().join("live.json"))]), "");
}

#[cfg(unix)]
#[test]
fn a_report_keeps_links_and_gets_the_usual_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let [real, link] = ["real.txt", "link.txt"].map(|name| folder.path().join(name));
    fs::write(&real, "old").unwrap();
    let usual = real.metadata().unwrap().permissions();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    mocked().report_file(&link).build().unwrap().1.finish().unwrap();
    assert!(link.is_symlink() && fs::read_to_string(&real).unwrap().starts_with("tracing-gpu"));
    assert_eq!(real.metadata().unwrap().permissions(), usual);
}

#[test]
fn a_path_with_the_time_and_the_host_keeps_the_report_of_an_earlier_start() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let builder = mocked().report_file(folder.path().join("{host}_{time}.json"));
        builder.build().unwrap().1.finish().unwrap();
        // The time is to the millisecond.
        std::thread::sleep(ms(2));
    }
    let names = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let names: Vec<String> = names.map(|name| name.into_string().unwrap()).collect();
    assert_eq!(names.len(), 2);
    for name in names {
        let (host, time) = name.rsplit_once('_').unwrap();
        assert_eq!(host, gethostname::gethostname());
        let shape = time.replace(|c: char| c.is_ascii_digit(), "0");
        assert_eq!(shape, "0000-00-00T00-00-00.000Z.json");
    }
}
