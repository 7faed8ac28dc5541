//! The few calls that we make to the CUDA driver. None of them waits for the GPU.
//!
//! We look them up ourselves. cudarc panics on a missing library or symbol, which no one can
//! catch under `panic = "abort"`. Its safe events also synchronise, take the application's stored
//! error, and leave the context switched.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::ptr::null_mut;

use libloading::Library;

use crate::snapshot::MemoryPool;
use crate::snapshot::Placement;

/// A `CUresult` other than success. It is a plain integer, as a new driver may have new codes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Code(pub(super) c_int);

impl Code {
    pub(super) const SHUTTING_DOWN: Self = Self(4);
    pub(super) const STUB_LIBRARY: Self = Self(34);
    pub(super) const NOT_READY: Self = Self(600);
    pub(super) const NOT_SUPPORTED: Self = Self(801);
    /// This one is ours, for a later event that the driver says came first.
    pub(super) const NEGATIVE_TIME: Self = Self(-1);
    /// The legacy stream was named while a blocking stream is capturing.
    const CAPTURE_IMPLICIT: Self = Self(906);
}

pub(super) type Outcome<T> = Result<T, Code>;

fn check(status: c_int) -> Outcome<()> {
    if status == 0 { Ok(()) } else { Err(Code(status)) }
}

/// A driver handle. The driver's objects may be used from any thread.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Handle(*mut c_void);

// SAFETY: we never dereference a handle, and the driver API is thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub(super) const NULL: Self = Self(null_mut());
    pub(super) const LEGACY_STREAM: Self = Self(std::ptr::without_provenance_mut(1));
    /// It names a different stream on each thread.
    pub(super) const PER_THREAD_STREAM: Self = Self(std::ptr::without_provenance_mut(2));

    /// The stream and the context of `stream`, which stay valid for as long as it lives.
    pub(super) fn of(stream: &dyn super::Stream) -> (Self, Self) {
        let raw = Self(stream.raw_stream());
        (if raw == Self::NULL { Self::LEGACY_STREAM } else { raw }, Self(stream.raw_context()))
    }
}

/// An event of ours. It is not `Copy`, so it cannot be used once destroyed.
pub(crate) struct Event(Handle);

/// Each has the signature that `cuda.h` gives its symbol.
pub(super) struct Driver {
    get_context: unsafe extern "system" fn(*mut Handle) -> c_int,
    set_context: unsafe extern "system" fn(Handle) -> c_int,
    exchange_capture_mode: unsafe extern "system" fn(*mut c_int) -> c_int,
    is_capturing: unsafe extern "system" fn(Handle, *mut c_int) -> c_int,
    create_event: Create,
    destroy_event: Act,
    record: unsafe extern "system" fn(Handle, Handle) -> c_int,
    query: Act,
    elapsed: unsafe extern "system" fn(*mut f32, Handle, Handle) -> c_int,
    // Without one of these, only its own reading is lost.
    init: Option<unsafe extern "system" fn(c_uint) -> c_int>,
    #[cfg(feature = "kernels")]
    version: Option<unsafe extern "system" fn(*mut c_int) -> c_int>,
    own_streams: Option<(Create, Act)>,
    get_device: Option<unsafe extern "system" fn(*mut c_int) -> c_int>,
    get_uuid: Option<unsafe extern "system" fn(*mut [u8; 16], c_int) -> c_int>,
    get_pci_bus_id: Option<unsafe extern "system" fn(*mut c_char, c_int, c_int) -> c_int>,
    pools: Option<(GetPool, GetPoolAttribute)>,
    error_name: Option<unsafe extern "system" fn(c_int, *mut *const c_char) -> c_int>,
}

type Create = unsafe extern "system" fn(*mut Handle, c_uint) -> c_int;
type GetPool = unsafe extern "system" fn(*mut Handle, c_int) -> c_int;
type GetPoolAttribute = unsafe extern "system" fn(Handle, c_int, *mut u64) -> c_int;
type Act = unsafe extern "system" fn(Handle) -> c_int;

#[cfg(unix)]
fn open() -> Result<Library, libloading::Error> {
    use libloading::os::unix::{Library as Unix, RTLD_LAZY};
    // The one that the application has loaded comes first, since its handles are of that one.
    // A toolkit's stub may be on the path under the unversioned name.
    // SAFETY: the driver's initialisers are safe to run at any time.
    let open = |name: &str, flags: c_int| unsafe { Unix::open(Some(name), RTLD_LAZY | flags) };
    (open("libcuda.so.1", libc::RTLD_NOLOAD).or_else(|_| open("libcuda.so", libc::RTLD_NOLOAD)))
        .or_else(|_| open("libcuda.so.1", 0).or_else(|first| open("libcuda.so", 0).or(Err(first))))
        .map(Library::from)
}

#[cfg(not(unix))]
fn open() -> Result<Library, libloading::Error> {
    // SAFETY: the driver's initialisers are safe to run at any time.
    unsafe { Library::new("nvcuda.dll") }
}

/// # Safety
///
/// `F` must be the function's type.
unsafe fn symbol<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller gives the type, and the library is never unloaded.
    let found = unsafe { library.get::<F>(name.as_bytes()) };
    found
        .map(|function| *function)
        .map_err(|_| format!("the CUDA driver is too old: it has no {name}"))
}

// SAFETY, for every call below: pointers are to live locals, events and our own streams are used
// only until they are destroyed, and the application's handles only while their `Stream` is held.
impl Driver {
    pub(super) fn load() -> Result<Self, String> {
        let library = open().map_err(|error| {
            let cause =
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            format!("cannot load the CUDA driver: {cause}")
        })?;
        // The driver has threads and exit handlers of its own, so it must stay loaded.
        let library: &'static Library = Box::leak(Box::new(library));
        // SAFETY: the fields have the types of these symbols.
        unsafe {
            Ok(Self {
                get_context: symbol(library, "cuCtxGetCurrent")?,
                set_context: symbol(library, "cuCtxSetCurrent")?,
                exchange_capture_mode: symbol(library, "cuThreadExchangeStreamCaptureMode")?,
                is_capturing: symbol(library, "cuStreamIsCapturing")?,
                create_event: symbol(library, "cuEventCreate")?,
                destroy_event: symbol(library, "cuEventDestroy_v2")?,
                record: symbol(library, "cuEventRecord")?,
                query: symbol(library, "cuEventQuery")?,
                // The second version came with CUDA 12.8. They agree on completed events.
                elapsed: symbol(library, "cuEventElapsedTime_v2")
                    .or_else(|_| symbol(library, "cuEventElapsedTime"))?,
                init: symbol(library, "cuInit").ok(),
                #[cfg(feature = "kernels")]
                version: symbol(library, "cuDriverGetVersion").ok(),
                own_streams: symbol(library, "cuStreamCreate")
                    .ok()
                    .zip(symbol(library, "cuStreamDestroy_v2").ok()),
                get_device: symbol(library, "cuCtxGetDevice").ok(),
                // Under MIG this gives the whole GPU's UUID, and the second version the instance's.
                get_uuid: symbol(library, "cuDeviceGetUuid").ok(),
                get_pci_bus_id: symbol(library, "cuDeviceGetPCIBusId").ok(),
                pools: symbol(library, "cuDeviceGetMemPool")
                    .ok()
                    .zip(symbol(library, "cuMemPoolGetAttribute").ok()),
                error_name: symbol(library, "cuGetErrorName").ok(),
            })
        }
    }

    pub(super) fn init(&self) -> Outcome<()> {
        // SAFETY: see above.
        self.init.map_or(Ok(()), |init| check(unsafe { init(0) }))
    }

    #[cfg(feature = "kernels")]
    pub(super) fn major_version(&self) -> Option<u32> {
        let mut version = 0;
        // SAFETY: see above.
        check(unsafe { self.version?(&mut version) }).ok().map(|()| version as u32 / 1000)
    }

    /// Runs `calls` with `context` current, and then puts back the thread's own.
    pub(super) fn in_context<T>(
        &self,
        context: Handle,
        calls: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        let mut theirs = Handle::NULL;
        // SAFETY: see above.
        check(unsafe { (self.get_context)(&mut theirs) })?;
        if theirs == context {
            return calls();
        }
        // SAFETY: see above. This replaces the top of the thread's stack of contexts, or starts it.
        check(unsafe { (self.set_context)(context) })?;
        let outcome = calls();
        // SAFETY: `theirs` was current a moment ago. Null empties the stack again.
        unsafe { (self.set_context)(theirs) };
        outcome
    }

    /// Leaves the thread with no current context.
    pub(super) fn leave_context(&self) -> Outcome<()> {
        // SAFETY: null is allowed, and pops the thread's context if it has one.
        check(unsafe { (self.set_context)(Handle::NULL) })
    }

    /// Runs `calls` in relaxed capture mode. In any other mode, creating or querying an event can
    /// ruin a capture that is under way on any thread.
    pub(super) fn relaxed<T>(&self, calls: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        const RELAXED: c_int = 2;
        let mut mode = RELAXED;
        // SAFETY: see above.
        check(unsafe { (self.exchange_capture_mode)(&mut mode) })?;
        let outcome = calls();
        // SAFETY: see above.
        unsafe { (self.exchange_capture_mode)(&mut mode) };
        outcome
    }

    /// Whether a record on `stream` would go into a graph, or ruin one.
    pub(super) fn is_capturing(&self, stream: Handle) -> Outcome<bool> {
        let mut status = 0;
        // SAFETY: see above.
        match check(unsafe { (self.is_capturing)(stream, &mut status) }) {
            Err(Code::CAPTURE_IMPLICIT) => Ok(true),
            outcome => outcome.map(|()| status != 0),
        }
    }

    pub(super) fn create_event(&self) -> Outcome<Event> {
        const WITH_TIMING: c_uint = 0;
        let mut event = Handle::NULL;
        // SAFETY: see above.
        check(unsafe { (self.create_event)(&mut event, WITH_TIMING) }).map(|()| Event(event))
    }

    /// It returns at once even if the event is pending.
    pub(super) fn destroy_event(&self, event: Event) {
        // SAFETY: see above.
        unsafe { (self.destroy_event)(event.0) };
    }

    pub(super) fn record(&self, event: &Event, stream: Handle) -> Outcome<()> {
        // SAFETY: see above.
        check(unsafe { (self.record)(event.0, stream) })
    }

    pub(super) fn is_complete(&self, event: &Event) -> Outcome<bool> {
        // SAFETY: see above.
        match check(unsafe { (self.query)(event.0) }) {
            Err(Code::NOT_READY) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Between two completed events. The driver gives `f32` milliseconds, good to about 0.5 µs.
    pub(super) fn elapsed_ns(&self, start: &Event, end: &Event) -> Outcome<i64> {
        let mut ms = 0.0;
        // SAFETY: see above.
        check(unsafe { (self.elapsed)(&mut ms, start.0, end.0) })?;
        Ok((f64::from(ms) * 1e6).round() as i64)
    }

    /// A stream that does not synchronise with the legacy one.
    pub(super) fn create_stream(&self) -> Outcome<Handle> {
        const NON_BLOCKING: c_uint = 1;
        let (create, _) = self.own_streams.ok_or(Code::NOT_SUPPORTED)?;
        let mut stream = Handle::NULL;
        // SAFETY: see above.
        check(unsafe { create(&mut stream, NON_BLOCKING) }).map(|()| stream)
    }

    pub(super) fn destroy_stream(&self, stream: Handle) {
        if let Some((_, destroy)) = self.own_streams {
            // SAFETY: see above.
            unsafe { destroy(stream) };
        }
    }

    /// The current context's device.
    pub(super) fn device(&self) -> Placement {
        let (mut device, mut uuid, mut pci) = (0, [0; 16], [0u8; 32]);
        // SAFETY: see above.
        if self.get_device.is_none_or(|get| unsafe { get(&mut device) } != 0) {
            return Placement::default();
        }
        // SAFETY: see above. A `CUuuid` is 16 bytes.
        let has_uuid = self.get_uuid.is_some_and(|get| unsafe { get(&mut uuid, device) } == 0);
        let (text, len) = (pci.as_mut_ptr().cast(), pci.len() as c_int);
        // SAFETY: see above. It writes at most `len` bytes.
        let has_pci = self.get_pci_bus_id.is_some_and(|get| unsafe { get(text, len, device) } == 0);
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        let pci = CStr::from_bytes_until_nul(&pci).ok().filter(|_| has_pci);
        Placement {
            ordinal: Some(device),
            uuid: has_uuid.then(|| format!("GPU-{}", groups.join("-"))),
            pci_bus_id: pci.map(|id| id.to_string_lossy().into_owned()),
        }
    }

    pub(super) fn memory_pool(&self, device: c_int) -> Option<MemoryPool> {
        let (get_pool, get_attribute) = self.pools?;
        let mut pool = Handle::NULL;
        // SAFETY: see above.
        check(unsafe { get_pool(&mut pool, device) }).ok()?;
        let bytes = |attribute: c_int| {
            let mut bytes = 0;
            // SAFETY: see above. These four attributes are all `cuuint64_t`.
            check(unsafe { get_attribute(pool, attribute, &mut bytes) }).ok().map(|()| bytes)
        };
        Some(MemoryPool {
            device,
            reserved_bytes: bytes(5)?,
            peak_reserved_bytes: bytes(6)?,
            used_bytes: bytes(7)?,
            peak_used_bytes: bytes(8)?,
        })
    }

    pub(super) fn describe(&self, code: Code) -> impl fmt::Display {
        let mut name: *const c_char = std::ptr::null();
        // SAFETY: see above.
        let is_known = self.error_name.is_some_and(|get| unsafe { get(code.0, &mut name) } == 0);
        let name = match code {
            Code::STUB_LIBRARY => "libcuda is the toolkit's stub, not a driver".into(),
            // SAFETY: on success the driver gives a static C string.
            _ if is_known && !name.is_null() => unsafe { CStr::from_ptr(name) }.to_string_lossy(),
            _ => "the driver has no name for it".into(),
        };
        format!("CUDA error {} ({name})", code.0)
    }
}
