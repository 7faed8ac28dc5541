//! Saves a buffer of real records among the results, so that it can become a test file.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::Mutex;

use crate::figures::ms;
use crate::rig::Rig;
use crate::{Fallible, machine};

const WORDS: usize = 32 << 10;
static SAVED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

type Give = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Take = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
type Register = unsafe extern "C" fn(Give, Take) -> c_int;

unsafe extern "C" fn give(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    let words = vec![0_u64; WORDS].leak();
    // SAFETY: CUPTI gives three places to write to.
    unsafe { (*buffer, *size, *most_records) = (words.as_mut_ptr().cast(), 8 * WORDS, 0) };
}

unsafe extern "C" fn take(_: *mut c_void, _: u32, buffer: *mut u8, _: usize, len: usize) {
    if buffer.is_null() {
        return;
    }
    // SAFETY: CUPTI has filled that much of it.
    SAVED.lock().unwrap().extend(unsafe { std::slice::from_raw_parts(buffer, len) });
}

/// The profiler finds the library and turns the records on. This then takes its buffer callbacks.
pub fn are_saved(folder: &Path) -> Fallible {
    let rig = Rig::new()?;
    let mut memory = rig.stream.alloc_zeros::<u8>(4096)?;
    rig.profiler.set_kernels(true)?;
    let (cupti, version) = (machine::cupti()?, machine::cupti_version()?);
    // SAFETY: this is the signature in `cupti_activity.h`.
    let status = unsafe { cupti.get::<Register>("cuptiActivityRegisterCallbacks")?(give, take) };
    assert_eq!(status, 0, "CUPTI refused the callbacks");
    rig.spin(ms(1))?;
    rig.stream.memcpy_htod(&vec![1; 4096], &mut memory)?;
    rig.stream.memset_zeros(&mut memory)?;
    rig.stream.synchronize()?;
    // Its flush is a forced one, so the records come even where a plain flush gives none.
    rig.profiler.finish()?;

    let saved = SAVED.lock().unwrap();
    assert!(!saved.is_empty(), "no record came");
    let file = folder.join(format!("cupti-{version}.records"));
    std::fs::write(&file, &*saved)?;
    println!("  {} holds a kernel of 1 ms, and a copy and a set of 4,096 bytes", file.display());
    Ok(())
}
