//! Kernel time, against the strict double of CUPTI in `tests/libcupti`, loaded as the real one is.

#[path = "../../libcupti/controls.rs"]
mod cupti;

mod cost_is_bounded;
mod driver_calls_are_timed;
mod failures_are_explained;
mod graphs_keep_their_spans;
mod idle;
mod it_can_be_switched;
mod program_is_undisturbed;
mod records_may_be_bad;
mod snapshots_add_up;
#[cfg(feature = "timeline")]
mod timeline_has_the_kernels;
mod work_finds_its_span;

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use tracing::info_span;
use tracing_gpu::{Builder, Profiler, Snapshot};

use self::cupti::*;
use crate::support::{Child, elsewhere, eventually, install, kernel_lines, library};

fn build_cupti(flags: &[&str], file: &Path) {
    library::build("libcupti", &[flags, &["-O1", "-Wl,-soname,libcupti.so.12"]].concat(), file);
}

/// The folder that has both doubles.
fn doubles() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
        crate::cuda::build_driver(&[], &folder);
        build_cupti(&[], &folder.join("libcupti.so.12"));
        folder
    });
    &FOLDER
}

fn load_doubles() {
    load(Path::new("libcuda.so.1"), Path::new("libcupti.so.12"));
}

/// Runs `body` in a process that has the doubles and these variables, and fails on any breach. It
/// returns the standard error.
fn with_variables(variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    let child = Child::new(|| {
        load_doubles();
        body();
        assert_eq!(first_breach(), None, "breach");
    });
    child.run(&[variables, &[("LD_LIBRARY_PATH", doubles().to_str().unwrap())]].concat())
}

fn with_doubles(body: impl FnOnce()) -> String {
    with_variables(&[], body)
}

/// A builder on the doubles' clock, which waits for a flush however busy the machine is.
fn timing_kernels() -> Builder {
    tracing_gpu::builder().clock(test_now).finish_timeout(Duration::from_secs(240)).kernels(true)
}

/// Runs `body` with kernel timing on. Nothing may be printed, and `finish` must leave CUPTI off.
fn strictly(configure: impl FnOnce(Builder) -> Builder, body: impl FnOnce(&Profiler)) {
    let stderr = with_doubles(|| {
        let profiler = install(configure(timing_kernels()));
        assert_eq!(test_kinds_on(), ALL_KINDS);
        body(&profiler);
        finish(&profiler);
        assert_eq!((test_kinds_on(), test_callbacks_on()), (0, 0));
    });
    assert_eq!(stderr, "");
}

fn plainly(body: impl FnOnce(&Profiler)) {
    strictly(|builder| builder, body);
}

const ALL_KINDS: u64 = 1 << KERNEL | 1 << COPY | 1 << SET | 1 << PEER_COPY;

fn finish(profiler: &Profiler) -> Snapshot {
    test_allow_forced_flush();
    profiler.finish().unwrap()
}

fn flushed(profiler: &Profiler) -> Snapshot {
    profiler.flush().unwrap();
    profiler.snapshot()
}

/// Launches a kernel whose record is ready at once.
fn run(name: &'static CStr, ns: u64) {
    Work::kernel(name, ns).run();
}

fn name(text: String) -> &'static CStr {
    Box::leak(CString::new(text).unwrap().into_boxed_c_str())
}

fn ns(time: Option<Duration>) -> u64 {
    time.map_or(0, |time| time.as_nanos() as u64)
}

/// A series' kernel time, its self time, and its launches.
#[track_caller]
fn times(snapshot: &Snapshot, name: &str, labels: &[(&str, &str)]) -> (u64, u64, u64) {
    let row = snapshot.find(name, labels).unwrap_or_else(|| panic!("no {name} in\n{snapshot}"));
    (ns(row.kernel_time()), ns(row.kernel_self_time()), row.launches().unwrap_or(0))
}

fn rows(snapshot: &Snapshot) -> Vec<String> {
    kernel_lines(snapshot, Duration::as_nanos)
}

/// A sorted line for each node that has kernels: its path, kernel time and self time.
fn tree(snapshot: &Snapshot) -> Vec<String> {
    let (mut paths, mut lines) = (Vec::<String>::new(), Vec::new());
    for node in snapshot.tree() {
        let above = node.parent().map(|parent| format!("{}/", paths[parent])).unwrap_or_default();
        let labels: String = node.labels().values().map(|value| format!(":{value}")).collect();
        let path = format!("{above}{}{labels}", node.name());
        if node.kernel_time().is_some() {
            lines.push(format!(
                "{path} {} {}",
                ns(node.kernel_time()),
                ns(node.kernel_self_time())
            ));
        }
        paths.push(path);
    }
    lines.sort();
    lines
}

/// What was dropped, had no times, had no launch, and overflowed.
fn losses(snapshot: &Snapshot) -> [u64; 4] {
    let health = snapshot.health();
    [
        health.kernels_dropped,
        health.kernels_untimed,
        health.kernels_launch_unseen,
        health.kernel_rows_overflowed,
    ]
}

/// Each device's number, busy time and observed time.
fn devices(snapshot: &Snapshot) -> Vec<[u64; 3]> {
    let json: serde_json::Value = serde_json::from_str(&snapshot.to_json()).unwrap();
    let rows = json["kernel_devices"].as_array().into_iter().flatten();
    rows.map(|row| ["device", "busy_ns", "observed_ns"].map(|key| row[key].as_u64().unwrap()))
        .collect()
}

#[test]
#[should_panic(expected = "a forced flush loses")]
fn the_rig_fails_on_a_breach() {
    plainly(|profiler| drop(profiler.finish()));
}
