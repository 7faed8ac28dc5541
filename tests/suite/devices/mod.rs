//! Devices, against the test library in `tests/libnvml`, loaded as the real one is.

mod nvml_is_read;
mod samples_add_up;
mod xml_is_read;

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;
use std::sync::LazyLock;

use libloading::Library;

use crate::support::Child;
use crate::support::library::{self, controls};

pub const OLD: &str = include_str!("old.xml");
pub const NEW: &str = include_str!("new.xml");

const NO_PERMISSION: c_int = 4;
const DRIVER_NOT_LOADED: c_int = 9;
const GPU_IS_LOST: c_int = 15;
const HANG: c_int = -1;
/// In place of a GPU, for the functions that take none.
const SYSTEM: c_int = -1;

static NVML: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the test library has no initialiser.
    unsafe { Library::new("libnvidia-ml.so.1") }.unwrap()
});

controls! {
    NVML;
    fn test_nvml_fail(gpu: c_int, part: *const c_char, code: c_int) -> ();
    fn test_nvml_set(gpu: c_int, busy: u64, used: u64, milliwatts: u64, celsius: u64, throttle: u64) -> ();
    fn test_nvml_count(gpu: c_int, millijoules: u64, ecc_errors: u64) -> ();
    fn test_nvml_reads(gpu: c_int) -> u64;
    fn test_nvml_users() -> c_int;
}

fn fail(gpu: c_int, part: &'static CStr, code: c_int) {
    test_nvml_fail(gpu, part.as_ptr(), code);
}

pub fn build_nvml(flags: &[&str], folder: &Path) {
    library::build("libnvml", flags, &folder.join("libnvidia-ml.so.1"));
}

/// Runs `body` with these variables, and with the libraries that `build` puts in a folder, which
/// is its `PATH` too.
fn with_libraries(
    build: impl FnOnce(&Path),
    variables: &[(&str, &str)],
    body: impl FnOnce(),
) -> String {
    let child = Child::new(body);
    let folder = tempfile::tempdir().unwrap();
    build(folder.path());
    let path = folder.path().to_str().unwrap();
    child.run(&[&[("LD_LIBRARY_PATH", path), ("PATH", path)], variables].concat())
}

fn with_nvml(body: impl FnOnce()) -> String {
    with_libraries(|folder| build_nvml(&[], folder), &[], body)
}

/// Runs `body` as in a container that was given a part of the GPU under MIG, and no privileges.
fn without_privileges(body: impl FnOnce()) -> String {
    with_libraries(|folder| build_nvml(&["-DUNPRIVILEGED"], folder), &[], body)
}

/// A file that cannot be loaded stands in front of any real NVML that the machine has.
pub fn hide_nvml(folder: &Path) {
    std::fs::write(folder.join("libnvidia-ml.so.1"), "").unwrap();
}
