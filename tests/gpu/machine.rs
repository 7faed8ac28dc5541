//! Says which card, driver and libraries the checks run on.

use std::ffi::c_int;
use std::path::PathBuf;

use cudarc::driver::sys;
use libloading::Library;

use crate::Fallible;
use crate::device::Device;

/// `run.sh` reads the driver's version from the line that begins with "driver".
pub fn describe() -> Fallible {
    let device = Device::open()?;
    let (major, minor) = driver_version()?;
    println!("  card: {}", device.context.name()?);
    println!("  driver: CUDA {major}.{minor}, {}", loaded_library("libcuda.so")?.display());
    let error = device.spin_error(&*device.stream()?)?;
    println!("  a kernel may be {error:.1?} from its nominal length");
    Ok(())
}

/// Fails unless the profiler can start CUPTI. `run.sh` tries each copy of the library with it.
pub fn start_cupti() -> Fallible {
    let profiler = crate::rig::builder().init()?;
    profiler.set_kernels(true)?;
    let path = loaded_library("libcupti")?;
    println!("  CUPTI: API version {}, {}", cupti_version()?, path.display());
    Ok(())
}

/// The newest version of CUDA that the driver can run, as its major and minor numbers.
pub fn driver_version() -> Fallible<(c_int, c_int)> {
    let mut version = 0;
    // SAFETY: the pointer is to a live local.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    Ok((version / 1000, version % 1000 / 10))
}

/// The path of the library in this process whose file name begins with `name`.
pub fn loaded_library(name: &str) -> Fallible<PathBuf> {
    for line in std::fs::read_to_string("/proc/self/maps")?.lines() {
        let Some(start) = line.find('/') else { continue };
        let path = PathBuf::from(&line[start..]);
        if path.file_name().is_some_and(|file| file.to_string_lossy().starts_with(name)) {
            return Ok(path);
        }
    }
    Err(format!("no {name} is loaded").into())
}

/// The copy of CUPTI that the profiler has loaded.
pub fn cupti() -> Fallible<Library> {
    // SAFETY: the library is loaded already, so no initialiser runs.
    Ok(unsafe { Library::new(loaded_library("libcupti")?) }?)
}

pub fn cupti_version() -> Fallible<u32> {
    type GetVersion = unsafe extern "C" fn(*mut u32) -> c_int;
    let mut version = 0;
    // SAFETY: this is the signature in `cupti_version.h`, and the pointer is to a live local.
    let status = unsafe { cupti()?.get::<GetVersion>("cuptiGetVersion")?(&mut version) };
    if status == 0 { Ok(version) } else { Err(format!("CUPTI gave error {status}").into()) }
}
