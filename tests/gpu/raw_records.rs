//! Saves a buffer of real records beside this program, so that it can become a test file.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use libloading::Library;

use crate::Fallible;
use crate::figures::ms;
use crate::rig::Rig;

const WORDS: usize = 32 << 10;
static SAVED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

type Give = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Take = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

unsafe extern "C" fn give(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    let words = vec![0_u64; WORDS].leak();
    // SAFETY: CUPTI gives three places to write to.
    unsafe { (*buffer, *size, *most_records) = (words.as_mut_ptr().cast(), 8 * WORDS, 0) };
}

unsafe extern "C" fn take(_: *mut c_void, _: u32, buffer: *mut u8, _: usize, len: usize) {
    // SAFETY: CUPTI has filled that much of it.
    SAVED.lock().unwrap().extend(unsafe { std::slice::from_raw_parts(buffer, len) });
}

/// The profiler finds the library and turns the records on. This then takes its buffer callbacks.
pub fn are_saved(rig: &Rig) -> Fallible {
    let mut memory = rig.stream.alloc_zeros::<u8>(4096)?;
    rig.profiler.set_kernels(true)?;
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let path = paths.find(|path| path.contains("libcupti")).ok_or("no libcupti is loaded")?;
    let mut version = 0;
    // SAFETY: the library is loaded already, and these are the signatures in its headers.
    unsafe {
        let library = Library::new(path)?;
        library.get::<unsafe extern "C" fn(*mut u32) -> c_int>("cuptiGetVersion")?(&mut version);
        let register = library
            .get::<unsafe extern "C" fn(Give, Take) -> c_int>("cuptiActivityRegisterCallbacks")?;
        assert_eq!(register(give, take), 0);
    }
    rig.spin(ms(1))?;
    rig.stream.memcpy_htod(&vec![1; 4096], &mut memory)?;
    rig.stream.memset_zeros(&mut memory)?;
    rig.stream.synchronize()?;
    rig.profiler.flush()?;

    let saved = SAVED.lock().unwrap();
    assert!(!saved.is_empty(), "no record came");
    let file = std::env::current_exe()?.with_file_name(format!("cupti-{version}.records"));
    std::fs::write(&file, &*saved)?;
    println!("  {} holds a kernel of 1 ms, and a copy and a set of 4,096 bytes", file.display());
    Ok(())
}
