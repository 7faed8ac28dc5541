//! The few calls that we make to the CUDA driver. None of them waits for the GPU.
//!
//! We load the driver and look its functions up ourselves, and do not use cudarc for that. cudarc
//! panics on a missing library or symbol, which no one can catch under `panic = "abort"`. Its safe
//! wrappers for events also wait for the GPU, take the error that cudarc has stored for the
//! application, and leave the thread in another context.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::ptr::null_mut;

use libloading::Library;

use super::stream::Stream;
use crate::snapshot::{CudaDeviceIds, MemoryPool};

/// A `CUresult` other than success. It is a plain integer, as a new driver may have new codes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Code(pub(super) c_int);

impl Code {
    pub(super) const SHUTTING_DOWN: Self = Self(4);
    pub(super) const STUB_LIBRARY: Self = Self(34);
    pub(super) const NOT_READY: Self = Self(600);
    pub(super) const NOT_SUPPORTED: Self = Self(801);
    /// This code is not the driver's. We use it if the driver says that an entry's end event came
    /// before its start event.
    pub(super) const NEGATIVE_TIME: Self = Self(-1);
    /// A call was made on the legacy default stream while a blocking stream is capturing a graph.
    const CAPTURE_IMPLICIT: Self = Self(906);
}

pub(super) type Outcome<T> = Result<T, Code>;

fn check(status: c_int) -> Outcome<()> {
    if status == 0 { Ok(()) } else { Err(Code(status)) }
}

/// The driver's handle for a context, a stream, an event or a memory pool. Any thread may use it.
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
    /// This handle means a different stream on each thread.
    pub(super) const PER_THREAD_STREAM: Self = Self(std::ptr::without_provenance_mut(2));

    /// The handles of a stream and of its context, which stay valid for as long as `stream` lives.
    pub(super) fn stream_and_context(stream: &dyn Stream) -> (Self, Self) {
        let raw = Self(stream.raw_stream());
        (if raw == Self::NULL { Self::LEGACY_STREAM } else { raw }, Self(stream.raw_context()))
    }
}

/// A CUDA event that we have created. It is not `Copy`, so it cannot be used once destroyed.
pub(crate) struct Event(Handle);

/// The driver's functions. Each has the signature that `cuda.h` gives its symbol.
pub(super) struct Driver {
    get_context: unsafe extern "system" fn(*mut Handle) -> c_int,
    set_context: unsafe extern "system" fn(Handle) -> c_int,
    exchange_capture_mode: unsafe extern "system" fn(*mut c_int) -> c_int,
    is_capturing: unsafe extern "system" fn(Handle, *mut c_int) -> c_int,
    create_event: CreateHandle,
    destroy_event: UseHandle,
    record: unsafe extern "system" fn(Handle, Handle) -> c_int,
    query: UseHandle,
    elapsed: unsafe extern "system" fn(*mut f32, Handle, Handle) -> c_int,
    // The rest are optional. If one is missing, we lose only what that function would have told us.
    init: Option<unsafe extern "system" fn(c_uint) -> c_int>,
    #[cfg(feature = "kernels")]
    version: Option<unsafe extern "system" fn(*mut c_int) -> c_int>,
    /// The functions that create and destroy a stream.
    own_streams: Option<(CreateHandle, UseHandle)>,
    get_device: Option<unsafe extern "system" fn(*mut c_int) -> c_int>,
    get_uuid: Option<unsafe extern "system" fn(*mut [u8; 16], c_int) -> c_int>,
    get_pci_bus_id: Option<unsafe extern "system" fn(*mut c_char, c_int, c_int) -> c_int>,
    pools: Option<(GetPool, GetPoolAttribute)>,
    error_name: Option<unsafe extern "system" fn(c_int, *mut *const c_char) -> c_int>,
}

type CreateHandle = unsafe extern "system" fn(*mut Handle, c_uint) -> c_int;
type GetPool = unsafe extern "system" fn(*mut Handle, c_int) -> c_int;
type GetPoolAttribute = unsafe extern "system" fn(Handle, c_int, *mut u64) -> c_int;
type UseHandle = unsafe extern "system" fn(Handle) -> c_int;

/// Opens the driver's library. A copy that the application has loaded already comes first, since
/// the application's handles belong to that copy. The name with a version comes before the plain
/// name, which may lead to a toolkit's stub.
#[cfg(unix)]
fn open() -> Result<Library, libloading::Error> {
    use libloading::os::unix::{Library as Unix, RTLD_LAZY};
    // SAFETY: the driver's initialisers are safe to run at any time.
    let open = |name: &str, flags: c_int| unsafe { Unix::open(Some(name), RTLD_LAZY | flags) };
    for name in ["libcuda.so.1", "libcuda.so"] {
        if let Ok(loaded) = open(name, libc::RTLD_NOLOAD) {
            return Ok(loaded.into());
        }
    }
    match open("libcuda.so.1", 0) {
        Ok(library) => Ok(library.into()),
        Err(first_error) => open("libcuda.so", 0).map(Library::from).or(Err(first_error)),
    }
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
                // `_v2` came with CUDA 12.8. Both give the same time for completed events.
                elapsed: symbol(library, "cuEventElapsedTime_v2")
                    .or_else(|_| symbol(library, "cuEventElapsedTime"))?,
                init: symbol(library, "cuInit").ok(),
                #[cfg(feature = "kernels")]
                version: symbol(library, "cuDriverGetVersion").ok(),
                own_streams: symbol(library, "cuStreamCreate")
                    .ok()
                    .zip(symbol(library, "cuStreamDestroy_v2").ok()),
                get_device: symbol(library, "cuCtxGetDevice").ok(),
                // Under MIG this gives the whole GPU's UUID, whereas `_v2` gives the instance's.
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

    /// Runs `calls` with `context` current, and then puts back the thread's previous context.
    pub(super) fn in_context<T>(
        &self,
        context: Handle,
        calls: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        let mut previous = Handle::NULL;
        // SAFETY: see above.
        check(unsafe { (self.get_context)(&mut previous) })?;
        if previous == context {
            return calls();
        }
        // SAFETY: see above. This replaces the top of the thread's stack of contexts, or starts it.
        check(unsafe { (self.set_context)(context) })?;
        let outcome = calls();
        // SAFETY: `previous` was current a moment ago. Null empties the stack again.
        unsafe { (self.set_context)(previous) };
        outcome
    }

    /// Leaves the thread with no current context.
    pub(super) fn leave_context(&self) -> Outcome<()> {
        // SAFETY: null is allowed, and pops the thread's context if it has one.
        check(unsafe { (self.set_context)(Handle::NULL) })
    }

    /// Runs `calls` in relaxed capture mode. In any other mode, creating or querying an event can
    /// ruin a capture that is under way on any thread.
    pub(super) fn in_relaxed_capture_mode<T>(
        &self,
        calls: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        const RELAXED: c_int = 2;
        let mut mode = RELAXED;
        // SAFETY: see above.
        check(unsafe { (self.exchange_capture_mode)(&mut mode) })?;
        let outcome = calls();
        // SAFETY: see above.
        unsafe { (self.exchange_capture_mode)(&mut mode) };
        outcome
    }

    /// Whether an event that is recorded on `stream` now would go into a graph that is being
    /// captured, or ruin that capture.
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

    /// Destroys an event. It returns at once even if the event is pending.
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

    /// The time between two completed events. The driver gives it as `f32` milliseconds, which are
    /// good to about 0.5 µs.
    pub(super) fn elapsed_ns(&self, start: &Event, end: &Event) -> Outcome<i64> {
        let mut ms = 0.0;
        // SAFETY: see above.
        check(unsafe { (self.elapsed)(&mut ms, start.0, end.0) })?;
        Ok((f64::from(ms) * 1e6).round() as i64)
    }

    /// Creates a stream that does not synchronise with the legacy default stream.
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
    pub(super) fn device(&self) -> CudaDeviceIds {
        let (mut device, mut uuid, mut pci) = (0, [0; 16], [0u8; 32]);
        // SAFETY: see above.
        if self.get_device.is_none_or(|get| unsafe { get(&mut device) } != 0) {
            return CudaDeviceIds::default();
        }
        // SAFETY: see above. A `CUuuid` is 16 bytes.
        let has_uuid = self.get_uuid.is_some_and(|get| unsafe { get(&mut uuid, device) } == 0);
        let (text, len) = (pci.as_mut_ptr().cast(), pci.len() as c_int);
        // SAFETY: see above. It writes at most `len` bytes.
        let has_pci = self.get_pci_bus_id.is_some_and(|get| unsafe { get(text, len, device) } == 0);
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        let pci = CStr::from_bytes_until_nul(&pci).ok().filter(|_| has_pci);
        CudaDeviceIds {
            ordinal: Some(device),
            uuid: has_uuid.then(|| format!("GPU-{}", groups.join("-"))),
            pci_bus_id: pci.map(|id| id.to_string_lossy().into_owned()),
        }
    }

    /// Reads the device's current memory pool. The numbers 5 to 8 are `CUmemPool_attribute`s.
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
