//! The few calls that we make to CUPTI, and the search for its library.
//!
//! We look the functions up ourselves. cudarc panics if one is missing, and can force the program
//! to link with CUPTI. We never finalize CUPTI, because doing so synchronises every context and has
//! been known to crash with graphs.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use libloading::Library;

/// A `CUptiResult` other than success. It is a plain integer, as a new library may have new codes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Code(pub(super) c_int);

impl Code {
    /// This code is not CUPTI's. Once CUPTI has had a fatal error we no longer call it, and give
    /// this as the result instead.
    pub(super) const FATAL: Self = Self(-1);
}

pub(super) type Outcome<T> = Result<T, Code>;

// CUPTI sorts its callbacks into *domains*. These are for calls to the driver, for objects such as
// the nodes of graphs, and for CUPTI's own state.
pub(super) const DRIVER_DOMAIN: u32 = 1;
pub(super) const RESOURCE_DOMAIN: u32 = 3;
pub(super) const STATE_DOMAIN: u32 = 6;

pub(super) type Callback = unsafe extern "system" fn(*mut c_void, u32, u32, *const c_void);
pub(super) type GiveBuffer = unsafe extern "system" fn(*mut *mut u8, *mut usize, *mut usize);
pub(super) type TakeBuffer = unsafe extern "system" fn(*mut c_void, u32, *mut u8, usize, usize);

/// A `CUpti_SubscriberHandle`, which is a pointer that we never dereference.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Subscriber(usize);

/// CUPTI's functions. Each has the signature that `cupti.h` gives its symbol.
pub(super) struct Api {
    version: unsafe extern "system" fn(*mut u32) -> c_int,
    result_string: unsafe extern "system" fn(c_int, *mut *const c_char) -> c_int,
    subscribe: unsafe extern "system" fn(*mut Subscriber, Callback, *mut c_void) -> c_int,
    callback_name: unsafe extern "system" fn(u32, u32, *mut *const c_char) -> c_int,
    enable_callback: unsafe extern "system" fn(u32, Subscriber, u32, u32) -> c_int,
    register_buffers: unsafe extern "system" fn(GiveBuffer, TakeBuffer) -> c_int,
    enable_activity: unsafe extern "system" fn(u32) -> c_int,
    disable_activity: unsafe extern "system" fn(u32) -> c_int,
    flush: unsafe extern "system" fn(u32) -> c_int,
    next_record: unsafe extern "system" fn(*mut u8, usize, *mut *const u8) -> c_int,
    dropped: unsafe extern "system" fn(*mut c_void, u32, *mut usize) -> c_int,
    timestamp: unsafe extern "system" fn(*mut u64) -> c_int,
    set_attribute: Option<unsafe extern "system" fn(u32, *mut usize, *mut c_void) -> c_int>,
    /// If this function is missing, a graph's kernels are credited to the span that launched the
    /// graph.
    graph_node_id: Option<unsafe extern "system" fn(*mut c_void, *mut u64) -> c_int>,
}

fn check(status: c_int) -> Outcome<()> {
    if status == 0 { Ok(()) } else { Err(Code(status)) }
}

/// The files in which to look for CUPTI, which is not installed with the driver. The newest version
/// that the driver can run comes first.
fn candidates(driver_major: Option<u32>) -> impl Iterator<Item = PathBuf> {
    let majors = [13, 12]
        .into_iter()
        .filter(move |&major| driver_major.is_none_or(|driver| major <= driver));
    let folders = ["", "/usr/local/cuda/lib64", "/usr/local/cuda/extras/CUPTI/lib64"];
    majors.flat_map(move |major| {
        folders.map(|folder| Path::new(folder).join(format!("libcupti.so.{major}")))
    })
}

/// A copy of CUPTI that the process has loaded already. We prefer such a copy, since two copies in
/// one process would conflict.
#[cfg(unix)]
fn already_loaded() -> Option<Library> {
    use libloading::os::unix::{Library as Unix, RTLD_LAZY};
    // SAFETY: `RTLD_NOLOAD` loads nothing and runs no code.
    let open =
        |name: PathBuf| unsafe { Unix::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
    candidates(None).find_map(open).map(Library::from)
}

#[cfg(not(unix))]
fn already_loaded() -> Option<Library> {
    None
}

fn open(path: Option<&Path>, driver_major: Option<u32>) -> Result<Library, String> {
    // SAFETY: CUPTI's initialisers are safe to run at any time, and a user who gives a path vouches
    // that the file is CUPTI.
    let load = |path: &Path| unsafe { Library::new(path) };
    if let Some(path) = path {
        return load(path).map_err(|error| {
            let cause =
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            format!("cannot load CUPTI from {path:?} ({cause}); set TRACING_GPU_CUPTI to the file libcupti.so")
        });
    }
    if let Some(library) = already_loaded() {
        return Ok(library);
    }
    if let Some(library) = candidates(driver_major).find_map(|name| load(&name).ok()) {
        return Ok(library);
    }
    let wheel = match driver_major {
        Some(..13) => "nvidia-cuda-cupti-cu12",
        _ => "nvidia-cuda-cupti",
    };
    Err(format!(
        "no libcupti.so.13 or .12 that suits this driver was found; install the CUDA toolkit or \
         the wheel {wheel}, and set TRACING_GPU_CUPTI to the library"
    ))
}

/// # Safety
///
/// `F` must be the function's type.
unsafe fn symbol<F: Copy>(library: &ManuallyDrop<Library>, name: &str) -> Result<F, String> {
    // SAFETY: the caller gives the type, and the library is never unloaded.
    let found = unsafe { library.get::<F>(name.as_bytes()) };
    found.map(|function| *function).map_err(|_| {
        format!("the library has no {name}; set TRACING_GPU_CUPTI to the libcupti.so of CUDA 12 or later")
    })
}

// SAFETY, for every call below: pointers are to live locals, and strings are CUPTI's static ones.
impl Api {
    /// Call it only once the driver has started. With no driver, CUPTI 13.2 crashes in its first
    /// call.
    pub(super) fn load(path: Option<&Path>, driver_major: Option<u32>) -> Result<Self, String> {
        let library = &ManuallyDrop::new(open(path, driver_major)?);
        // SAFETY: the fields have the types of these symbols.
        unsafe {
            Ok(Self {
                version: symbol(library, "cuptiGetVersion")?,
                result_string: symbol(library, "cuptiGetResultString")?,
                subscribe: symbol(library, "cuptiSubscribe")?,
                callback_name: symbol(library, "cuptiGetCallbackName")?,
                enable_callback: symbol(library, "cuptiEnableCallback")?,
                register_buffers: symbol(library, "cuptiActivityRegisterCallbacks")?,
                enable_activity: symbol(library, "cuptiActivityEnable")?,
                disable_activity: symbol(library, "cuptiActivityDisable")?,
                flush: symbol(library, "cuptiActivityFlushAll")?,
                next_record: symbol(library, "cuptiActivityGetNextRecord")?,
                dropped: symbol(library, "cuptiActivityGetNumDroppedRecords")?,
                timestamp: symbol(library, "cuptiGetTimestamp")?,
                set_attribute: symbol(library, "cuptiActivitySetAttribute").ok(),
                graph_node_id: symbol(library, "cuptiGetGraphNodeId").ok(),
            })
        }
    }

    pub(super) fn version(&self) -> Outcome<u32> {
        let mut version = 0;
        // SAFETY: see above.
        check(unsafe { (self.version)(&mut version) }).map(|()| version)
    }

    /// The cause of an error, and its remedy where we know one.
    pub(super) fn explain(&self, code: Code) -> String {
        let known = match code.0 {
            _ if code == Code::FATAL => {
                return "CUPTI has met a fatal error and shut down; restart the process".to_owned();
            }
            12 | 39 => "another tool, such as Nsight, is using CUPTI; run without that tool",
            15 => {
                "CUPTI could not start, most likely since it is newer than the driver; set \
                   TRACING_GPU_CUPTI to one of the driver's CUDA version"
            }
            33 | 40 => "CUPTI is not allowed on this virtual GPU; have its host allow profiling",
            35 => {
                "this process lacks the privileges that CUPTI needs here, as on Tegra; run it as root"
            }
            41 => {
                "CUPTI does not work under confidential computing; use `Profiler::attach` for GPU times"
            }
            _ => {
                let mut name = std::ptr::null();
                // SAFETY: see above.
                let name = unsafe {
                    static_c_str(check((self.result_string)(code.0, &mut name)).map(|()| name))
                };
                let name = name.map(CStr::to_string_lossy).unwrap_or("no name".into());
                return format!(
                    "CUPTI gave error {} ({name}); check that it is of the driver's CUDA version, or \
                     set TRACING_GPU_CUPTI to one that is",
                    code.0
                );
            }
        };
        format!("{known} (error {})", code.0)
    }

    pub(super) fn subscribe(&self, callback: Callback) -> Outcome<Subscriber> {
        let mut subscriber = Subscriber(0);
        // SAFETY: see above.
        check(unsafe { (self.subscribe)(&mut subscriber, callback, null_mut()) })
            .map(|()| subscriber)
    }

    /// The name of the driver's function that has this callback id.
    pub(super) fn driver_function(&self, id: u32) -> Option<&'static CStr> {
        let mut name = std::ptr::null();
        // SAFETY: see above.
        unsafe {
            static_c_str(check((self.callback_name)(DRIVER_DOMAIN, id, &mut name)).map(|()| name))
        }
    }

    pub(super) fn set_callback(
        &self,
        subscriber: Subscriber,
        (domain, id): (u32, u32),
        on: bool,
    ) -> Outcome<()> {
        // SAFETY: see above.
        check(unsafe { (self.enable_callback)(on.into(), subscriber, domain, id) })
    }

    /// Asks CUPTI to put the records of all threads in the same buffers. It must come before
    /// `register_buffers`. A CUPTI that refuses keeps a buffer for each thread.
    pub(super) fn share_buffers_between_threads(&self) {
        const PER_THREAD_ACTIVITY_BUFFER: u32 = 9;
        let (mut size, mut is_per_thread) = (1, 0_u8);
        if let Some(set) = self.set_attribute {
            // SAFETY: see above.
            unsafe { set(PER_THREAD_ACTIVITY_BUFFER, &mut size, (&raw mut is_per_thread).cast()) };
        }
    }

    pub(super) fn register_buffers(&self, give: GiveBuffer, take: TakeBuffer) -> Outcome<()> {
        // SAFETY: see above.
        check(unsafe { (self.register_buffers)(give, take) })
    }

    /// Has CUPTI start or stop making records of one kind.
    pub(super) fn set_activity(&self, kind: u32, on: bool) -> Outcome<()> {
        // SAFETY: see above.
        check(unsafe { (if on { self.enable_activity } else { self.disable_activity })(kind) })
    }

    /// Has CUPTI hand over the buffers whose records are all complete. It blocks, but waits for no
    /// GPU work. A forced flush hands over all other buffers too. Their unfinished records then
    /// have no times, and never come again.
    pub(super) fn flush(&self, is_forced: bool) -> Outcome<()> {
        // SAFETY: see above.
        check(unsafe { (self.flush)(is_forced.into()) })
    }

    /// Calls `read` with the start of each record in a buffer. The sizes of records differ between
    /// versions, so only CUPTI can find the next one. This returns false if CUPTI stopped before
    /// the end of the buffer, as it does at a record that is half written.
    ///
    /// # Safety
    ///
    /// CUPTI must have filled `len` bytes of `buffer`.
    pub(super) unsafe fn for_each_record(
        &self,
        buffer: *mut u8,
        len: usize,
        mut read: impl FnMut(*const u8),
    ) -> bool {
        const NO_MORE_RECORDS: Code = Code(12);
        let mut record = std::ptr::null();
        loop {
            // SAFETY: the caller vouches for the buffer, and `record` is null or the last one
            // given.
            match check(unsafe { (self.next_record)(buffer, len, &mut record) }) {
                Ok(()) => read(record),
                Err(code) => return code == NO_MORE_RECORDS || len == 0,
            }
        }
    }

    /// How many records have been dropped since the last call.
    pub(super) fn take_dropped(&self) -> u64 {
        let mut dropped = 0;
        // SAFETY: see above.
        check(unsafe { (self.dropped)(null_mut(), 0, &mut dropped) }).map_or(0, |()| dropped as u64)
    }

    /// The time on the clock with which CUPTI stamps its records. CUPTI can be told to use our
    /// clock instead, but we do not do that, since several versions then leave records without
    /// times.
    pub(super) fn now_ns(&self) -> Outcome<u64> {
        let mut ns = 0;
        // SAFETY: see above.
        check(unsafe { (self.timestamp)(&mut ns) }).map(|()| ns)
    }

    /// # Safety
    ///
    /// `node` must be one that CUPTI has given to the callback that is running.
    pub(super) unsafe fn graph_node_id(&self, node: *mut c_void) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the caller vouches for the node.
        check(unsafe { self.graph_node_id?(node, &mut id) }).ok().map(|()| id)
    }
}

/// # Safety
///
/// A pointer that is not null must be to a C string that is never freed.
unsafe fn static_c_str(pointer: Outcome<*const c_char>) -> Option<&'static CStr> {
    let pointer = pointer.ok().filter(|pointer| !pointer.is_null())?;
    // SAFETY: the caller vouches for the pointer.
    Some(unsafe { CStr::from_ptr(pointer) })
}
