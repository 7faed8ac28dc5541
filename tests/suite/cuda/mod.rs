//! GPU timing, against the strict test driver in `tests/libcuda`, loaded as the real one is.

mod budget_is_kept;
mod cost_is_bounded;
mod faults_are_survived;
mod instruments_see_the_gpu;
mod program_is_unchanged;
mod report_names_the_limit;
mod streams_are_routed;
#[cfg(feature = "timeline")]
mod timeline_has_the_gpu;
mod times_are_right;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use cudarc::driver::{CudaContext, CudaStream};
use libloading::Library;
use tracing_gpu::{Builder, Profiler, Snapshot};

pub use crate::support::eventually;
use crate::support::library::{self, controls};
use crate::support::{Child, ms, row};

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the test driver has no initialiser that could do harm.
    unsafe { Library::new("libcuda.so") }.unwrap()
});

controls! {
    DRIVER;
    fn test_now() -> u64;
    fn test_advance(ns: u64) -> ();
    fn test_forbid_waits(on: c_int) -> ();
    fn test_launch(stream: *mut c_void, ns: u64) -> c_int;
    fn test_set_drift_ppm(ppm: i64) -> ();
    fn test_set_query_latency(ns: u64) -> ();
    fn test_set_record_cost(ns: u64) -> ();
    fn test_fail(function: *const c_char, code: c_int, times: u64) -> ();
    fn test_calls(function: *const c_char) -> u64;
    fn test_calls_on_this_thread() -> u64;
    fn test_live_events() -> u64;
    fn test_live_streams() -> u64;
    fn test_first_breach() -> *const c_char;
    fn test_context_depth() -> c_int;
    fn test_capture_mode() -> c_int;
}

pub fn calls(function: &CStr) -> u64 {
    test_calls(function.as_ptr())
}

pub fn fail(function: &CStr, code: c_int, times: u64) {
    test_fail(function.as_ptr(), code, times);
}

/// Lets time pass, for the host and the GPU alike.
pub fn pass(ms: u64) {
    test_advance(ms * 1_000_000);
}

/// Queues a kernel that runs for this long. `u64::MAX` never ends.
pub fn launch(stream: &CudaStream, ms: u64) {
    let handle = stream.cu_stream();
    if (handle as usize) <= 2 {
        stream.context().bind_to_thread().unwrap();
    }
    assert_eq!(test_launch(handle.cast(), ms.saturating_mul(1_000_000)), 0);
}

/// Lets all queued work end, and waits until it is collected.
#[track_caller]
pub fn settle(profiler: &Profiler) -> Snapshot {
    pass(1000);
    eventually(|| profiler.snapshot().health().gpu_pending == 0);
    profiler.snapshot()
}

/// Timed entries, GPU time and GPU self time, to the nearest millisecond.
#[track_caller]
pub fn gpu(profiler: &Profiler, name: &str) -> (u64, u64, u64) {
    let row = row(profiler, name, &[]);
    (row.gpu_entries(), round(row.gpu_time()), round(row.gpu_self_time()))
}

/// The driver's times are `f32`, so they are exact only to a microsecond or so.
#[track_caller]
pub fn round(time: Option<std::time::Duration>) -> u64 {
    let ms = time.expect("it was measured").as_secs_f64() * 1e3;
    assert!((ms - ms.round()).abs() < 0.002, "{ms} ms");
    ms.round() as u64
}

pub struct Rig {
    pub profiler: Profiler,
    pub context: Arc<CudaContext>,
    /// Attached to the test's thread.
    pub stream: Arc<CudaStream>,
    pub other: Arc<CudaStream>,
}

pub fn build_driver(flags: &[&str], folder: &Path) {
    library::build(
        "libcuda",
        &[flags, &["-Wl,-soname,libcuda.so.1"]].concat(),
        &folder.join("libcuda.so.1"),
    );
    std::os::unix::fs::symlink("libcuda.so.1", folder.join("libcuda.so")).unwrap();
}

/// Runs `body` with a driver built with `flags`.
pub fn with_driver(flags: &[&str], body: impl FnOnce()) -> String {
    static PLAIN: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
        build_driver(&[], &folder);
        folder
    });
    let child = Child::new(body);
    if flags.is_empty() {
        return child.run(&[("LD_LIBRARY_PATH", &*PLAIN)]);
    }
    let folder = tempfile::tempdir().unwrap();
    build_driver(flags, folder.path());
    child.run(&[("LD_LIBRARY_PATH", folder.path())])
}

/// Runs `body` on the driver's clock, and fails on any wait, leak or breach of capture.
pub fn strictly(configure: impl FnOnce(Builder) -> Builder, body: impl FnOnce(&Rig)) {
    with_driver(&[], || run_strictly(configure, body));
}

pub fn run_strictly(configure: impl FnOnce(Builder) -> Builder, body: impl FnOnce(&Rig)) {
    let profiler = crate::support::install(configure(tracing_gpu::builder().clock(test_now)));
    let context = CudaContext::new(0).unwrap();
    let (stream, other) = (context.new_stream().unwrap(), context.new_stream().unwrap());
    test_forbid_waits(1);
    profiler.attach(&stream).unwrap();
    let rig = Rig { profiler: profiler.clone(), context, stream, other };
    body(&rig);

    pass(1000);
    profiler.finish().unwrap();
    eventually(|| collectors() == 0);
    drop(rig);
    let breach = test_first_breach();
    // SAFETY: a breach is a C string that the driver keeps.
    assert!(breach.is_null(), "breach: {:?}", unsafe { CStr::from_ptr(breach) });
    assert_eq!((test_live_events(), test_live_streams()), (0, 0), "leak");
}

/// The threads that are named as the collector is.
pub fn collector_tasks() -> Vec<std::path::PathBuf> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    tasks
        .filter(|task| {
            std::fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "tracing-gpu\n")
        })
        .collect()
}

pub fn collectors() -> usize {
    collector_tasks().len()
}

#[test]
#[should_panic(expected = "breach")]
fn the_rig_fails_on_a_wait() {
    strictly(|builder| builder, |rig| rig.stream.synchronize().unwrap());
}

#[test]
#[should_panic(expected = "leak")]
fn the_rig_fails_on_a_leak() {
    strictly(|builder| builder, |rig| std::mem::forget(rig.context.new_event(None).unwrap()));
}

#[test]
#[should_panic(expected = "breach")]
fn the_rig_fails_on_a_query_during_a_global_capture() {
    strictly(
        |builder| builder,
        |rig| {
            let event = rig.other.record_event(None).unwrap();
            program_is_unchanged::begin_capture(&rig.stream);
            crate::support::elsewhere(|| event.is_complete());
        },
    );
}
