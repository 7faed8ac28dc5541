//! Unloads the library right after it has started a profiler. If its code were unmapped, the
//! profiler's thread would crash the process.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use libloading::{Library, library_filename};

/// Whether the thread has begun before the library goes is a race, so one run would prove little.
const RUNS: usize = 100;

fn load_and_unload() {
    let path = std::env::current_exe().unwrap().with_file_name(library_filename("profiled_plugin"));
    // SAFETY: the library has no initialisers of its own, and `start` has this type.
    unsafe {
        let library = Library::new(&path).unwrap();
        library.get::<extern "C" fn()>(b"start").unwrap()();
        library.close().unwrap();
    }
    // A report from before the unloading would say nothing of the thread after it.
    let _ = std::fs::remove_file("report.json");
    let is_written = |_| {
        std::thread::sleep(Duration::from_millis(1));
        Path::new("report.json").exists()
    };
    assert!((0..60_000).any(is_written), "the profiler's thread has stopped");
}

fn main() {
    if std::env::args().any(|argument| argument == "--child") {
        return load_and_unload();
    }
    for run in 0..RUNS {
        let folder = tempfile::tempdir().unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        let status = child.arg("--child").current_dir(&folder).status().unwrap();
        assert!(status.success(), "run {run} ended with {status}");
    }
    println!("the library was unloaded {RUNS} times, with no crash");
}
