//! The process's one subscription to CUPTI, and the functions that CUPTI calls back.
//!
//! CUPTI allows one subscriber, and subscribing a second time is not safe. So the subscription is
//! made once and kept for good, and profilers take turns at being its *owner*. The callbacks pass
//! each call to the driver, and each buffer of records, to the owner of the moment.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use arc_swap::ArcSwapOption;

use super::api::{Api, Code, DRIVER_DOMAIN, Outcome, RESOURCE_DOMAIN, STATE_DOMAIN, Subscriber};
use super::layout::{self, field};
use super::{buffers, records};
use crate::base::sync::lock_in_parent;
use crate::gpu::cuda::{self, ExitGuard};
use crate::gpu::kernels::{Attribution, ClockComparison, Delivery, WatchedFunction};

/// The API version of CUDA 12.0, whose records are the oldest that we can read.
const OLDEST_VERSION: u32 = 18;
/// The API version of CUDA 13.0, from which each thread has a buffer of its own by default.
const FIRST_PER_THREAD_VERSION: u32 = 130_000;
/// The API version of CUDA 13.0 Update 1. In earlier versions, a flush can crash.
const FIRST_SAFE_FLUSH_VERSION: u32 = 130_001;
/// The API version of CUDA 14.0. A new major version may move the fields that we read. One of those
/// is a pointer, so we refuse such a version.
const FIRST_UNKNOWN_VERSION: u32 = 140_000;
/// The API version of CUDA 13.4 Update 1. In earlier versions, CUPTI's use of the CPU grows for as
/// long as it is on.
const FIRST_STEADY_VERSION: u32 = 130_401;
/// We ask CUPTI for the name of each callback id below this. The driver has under a thousand
/// functions.
const MAX_CALLBACK_ID: u32 = 2048;
/// The one function whose callback we cannot do without. We ignore a refusal of any other callback.
/// A CUPTI that is newer than the driver may refuse the functions that the driver does not have,
/// and no program can call those.
const BASIC_LAUNCH: &str = "cuLaunchKernel";
/// Nsight Systems and Nsight Compute set these variables. Either tool would fail if we subscribed
/// before it did.
const OTHER_TOOLS: [&str; 2] = ["CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"];

/// If CUPTI has refused us, this keeps the reason, and we never call CUPTI again.
static SUBSCRIPTION: OnceLock<Result<Subscription, String>> = OnceLock::new();
/// The profiler that is timing kernels, if there is one.
static OWNER: ArcSwapOption<Attribution> = ArcSwapOption::const_empty();
static HAS_HAD_FATAL_ERROR: AtomicBool = AtomicBool::new(false);
/// This lock is held while the subscription is made or gets an owner. No callback takes it.
static STARTING: Mutex<()> = Mutex::new(());

pub(super) struct Subscription {
    pub(super) api: Api,
    version: u32,
    subscriber: Subscriber,
    /// The driver's functions by callback id, with `None` for those that we do not watch.
    functions: Box<[Option<WatchedFunction>]>,
    /// The callback id of [`BASIC_LAUNCH`].
    basic_launch: u32,
}

/// The subscription, if it has been made.
fn get() -> Option<&'static Subscription> {
    SUBSCRIPTION.get()?.as_ref().ok()
}

fn owner() -> Option<Arc<Attribution>> {
    OWNER.load_full()
}

/// Subscribes to CUPTI if that has not been done yet, and makes the result of `make_owner` the
/// owner. It fails if another profiler is the owner.
pub(super) fn claim(
    path: Option<&Path>,
    make_owner: impl FnOnce() -> Attribution,
) -> Result<&'static Subscription, String> {
    let _starting = lock_in_parent(&STARTING);
    if OWNER.load().is_some() {
        return Err(
            "another profiler in this process is timing kernels; finish that one first".to_owned()
        );
    }
    let subscription = match SUBSCRIPTION.get() {
        Some(subscription) => subscription,
        None => {
            if let Some(variable) = OTHER_TOOLS
                .into_iter()
                .find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
            {
                return Err(format!(
                    "{variable} is set, so a tool such as Nsight has CUPTI; run without that tool"
                ));
            }
            let api = Api::load(path, cuda::start_driver_for_cupti()?)?;
            let subscription = SUBSCRIPTION.get_or_init(|| Subscription::start(api));
            cuda::reinstall_exit_handler();
            subscription
        }
    };
    let subscription = subscription.as_ref().map_err(String::clone)?;
    OWNER.store(Some(make_owner().into()));
    Ok(subscription)
}

impl Subscription {
    fn start(api: Api) -> Result<Self, String> {
        let version = api.version().map_err(|code| api.explain(code))?;
        if version < OLDEST_VERSION {
            return Err(format!(
                "CUPTI is too old (API version {version}); set TRACING_GPU_CUPTI to that of CUDA 12 or later"
            ));
        }
        if version >= FIRST_UNKNOWN_VERSION {
            return Err(format!(
                "CUPTI is too new (API version {version}), and its records may be laid out differently; \
                 set TRACING_GPU_CUPTI to that of CUDA 12 or 13, or use a newer tracing-gpu"
            ));
        }
        let subscriber = api.subscribe(on_callback).map_err(|code| api.explain(code))?;
        // The oldest versions do not have this callback.
        let _ = api.set_callback(subscriber, (STATE_DOMAIN, layout::FATAL_ERROR), true);
        // We need only the driver's functions, since the runtime API, cuBLAS and NCCL all call
        // those.
        let function = |id: u32| WatchedFunction::named(api.driver_function(id)?.to_str().ok()?);
        let functions: Box<[_]> = (0..MAX_CALLBACK_ID).map(function).collect();
        let is_basic =
            |function: &Option<WatchedFunction>| function.is_some_and(|f| f.name == BASIC_LAUNCH);
        let Some(basic_launch) = functions.iter().position(is_basic) else {
            return Err(
                "CUPTI names no function that launches kernels; set TRACING_GPU_CUPTI to one \
                        of the driver's CUDA version"
                    .to_owned(),
            );
        };
        if version >= FIRST_PER_THREAD_VERSION {
            // A thread that launches seldom would take minutes to fill a buffer of its own, and its
            // device's idle time could not be counted until that buffer came back.
            api.share_buffers_between_threads();
        }
        api.register_buffers(give_buffer, take_buffer).map_err(|code| api.explain(code))?;
        Ok(Self { api, version, subscriber, functions, basic_launch: basic_launch as u32 })
    }

    /// A warning for the user, if this version of CUPTI should not be left on for long.
    pub(super) fn warning(&self) -> Option<String> {
        (self.version < FIRST_STEADY_VERSION).then(|| {
            format!(
                "this CUPTI (API version {}) uses more and more CPU while kernel timing is on; keep to \
                 short looks, or set TRACING_GPU_CUPTI to that of CUDA 13.4 Update 1 or later",
                self.version
            )
        })
    }

    fn compare_clocks(&self, owner: &Attribution) -> Option<ClockComparison> {
        let clock = &owner.recorder.clock;
        Some(ClockComparison {
            before_ns: clock.now(),
            cupti_ns: self.api.now_ns().ok()?,
            after_ns: clock.now(),
        })
    }

    pub(super) fn can_crash_in_a_flush(&self) -> bool {
        self.version < FIRST_SAFE_FLUSH_VERSION
    }

    /// Turns the records, and the callbacks of launches and of blocking calls, on or off.
    pub(super) fn switch(&self, on: bool) -> Outcome<()> {
        check_alive()?;
        if let Some(owner) = owner() {
            owner.note_switch(on, self.compare_clocks(&owner));
        }
        let switch_callbacks =
            || self.set_driver_callbacks(|function| !function.begins_or_ends_capture(), on);
        let switch_records =
            || first_error(layout::RECORDS.map(|record| self.api.set_activity(record.kind, on)));
        // The callbacks come on first and go off last, so that we see the launch of every record.
        if on {
            switch_callbacks()?;
            switch_records()
        } else {
            first_error([switch_records(), switch_callbacks()])
        }
    }

    /// Turns the callbacks for the capture of graphs on or off. They stay on while kernel timing is
    /// switched off for a time, since they cost nothing at a launch, and a graph that is captured
    /// then may be launched later.
    pub(super) fn follow_graphs(&self, on: bool) -> Outcome<()> {
        check_alive()?;
        // If CUPTI refuses these, a graph's kernels are simply credited to the span that launches
        // it.
        for id in [layout::GRAPH_NODE_CREATED, layout::GRAPH_NODE_CLONED] {
            let _ = self.api.set_callback(self.subscriber, (RESOURCE_DOMAIN, id), on);
        }
        self.set_driver_callbacks(WatchedFunction::begins_or_ends_capture, on)
    }

    /// Turns the callbacks of the chosen functions on or off. It fails only if CUPTI refuses the
    /// callback of [`BASIC_LAUNCH`].
    fn set_driver_callbacks(
        &self,
        is_chosen: fn(&WatchedFunction) -> bool,
        on: bool,
    ) -> Outcome<()> {
        let mut outcome = Ok(());
        for (id, function) in (0..).zip(&self.functions) {
            if function.as_ref().is_some_and(is_chosen) {
                let result = self.api.set_callback(self.subscriber, (DRIVER_DOMAIN, id), on);
                if id == self.basic_launch {
                    outcome = result;
                }
            }
        }
        outcome
    }

    /// Turns everything off, takes the last records, and lets another profiler become the owner.
    pub(super) fn release(&self) -> Outcome<()> {
        let outcome =
            first_error([self.switch(false), self.follow_graphs(false), self.flush(true)]);
        OWNER.store(None);
        outcome
    }

    /// Has CUPTI hand over its complete buffers, or all its buffers if `is_forced`.
    pub(super) fn flush(&self, is_forced: bool) -> Outcome<()> {
        check_alive()?;
        let outcome = self.api.flush(is_forced);
        self.report_progress();
        outcome
    }

    /// Gives the owner a delivery with no records. It says since when CUPTI has held its oldest
    /// buffer, and how many records have been dropped since the last buffer came back.
    fn report_progress(&self) {
        let (dropped, held_since_ns) =
            (self.api.take_dropped(), buffers::held_since_ns(std::ptr::null()));
        if let Some(owner) = owner() {
            owner.add_delivery(&Delivery { dropped, held_since_ns, ..Delivery::default() });
        }
    }
}

/// Fails if CUPTI has had a fatal error. Our subscription is gone then, and CUPTI must not be
/// called, since a call might start it afresh.
pub(super) fn check_alive() -> Outcome<()> {
    if HAS_HAD_FATAL_ERROR.load(Relaxed) { Err(Code::FATAL) } else { Ok(()) }
}

/// The first error among the outcomes of several calls, all of which have been made.
fn first_error(outcomes: impl IntoIterator<Item = Outcome<()>>) -> Outcome<()> {
    outcomes.into_iter().reduce(Result::and).unwrap_or(Ok(()))
}

/// CUPTI calls this before and after each watched call to the driver, for each new node of a graph,
/// and at a fatal error. It runs on the thread that calls the driver, and must not call the driver
/// itself.
unsafe extern "system" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if (domain, id) == (STATE_DOMAIN, layout::FATAL_ERROR) {
        HAS_HAD_FATAL_ERROR.store(true, Relaxed);
        return;
    }
    let (owner, data) = (OWNER.load(), data.cast::<u8>());
    let (Some(subscription), Some(owner)) = (get(), owner.as_deref()) else { return };
    if data.is_null() {
        return;
    }
    // SAFETY: the domain says which structure `data` is, and its nodes live through the callback.
    unsafe {
        match (domain, id) {
            (DRIVER_DOMAIN, _) => {
                let Some(Some(function)) = subscription.functions.get(id as usize) else { return };
                let call = field(data, layout::CALL_CORRELATION);
                if field::<u32>(data, layout::CALL_SITE) == 0 {
                    owner.begin_call(function, call);
                } else {
                    let result = field::<*const u32>(data, layout::CALL_RESULT).as_ref();
                    owner.end_call(function, call, result.is_some_and(|&code| code != 0));
                }
            }
            (RESOURCE_DOMAIN, layout::GRAPH_NODE_CREATED | layout::GRAPH_NODE_CLONED) => {
                let graph = field::<*const u8>(data, layout::RESOURCE_DESCRIPTOR);
                if graph.is_null() {
                    return;
                }
                let node = |offset: usize| subscription.api.graph_node_id(field(graph, offset));
                let Some(new) = node(layout::GRAPH_NODE) else { return };
                if id == layout::GRAPH_NODE_CREATED {
                    owner.note_graph_node(new);
                } else if let Some(original) = node(layout::ORIGINAL_GRAPH_NODE) {
                    owner.note_graph_clone(new, original);
                }
            }
            _ => {}
        }
    }
}

/// CUPTI calls this when it needs an empty buffer. We never decline, since that crashes CUPTI
/// before version 12.9.
unsafe extern "system" fn give_buffer(
    buffer: *mut *mut u8,
    size: *mut usize,
    most_records: *mut usize,
) {
    let now_ns = owner().map_or(u64::MAX, |owner| owner.recorder.clock.now());
    // SAFETY: CUPTI gives three places to write to.
    unsafe { (*buffer, *size, *most_records) = (buffers::lend(now_ns), buffers::BYTES, 0) };
}

/// CUPTI calls this to hand back a buffer whose first `len` bytes hold records. It runs on a thread
/// of CUPTI's, or on our own inside a flush.
unsafe extern "system" fn take_buffer(
    _: *mut c_void,
    _: u32,
    buffer: *mut u8,
    _: usize,
    len: usize,
) {
    if buffer.is_null() {
        return;
    }
    if let (Some(subscription), Some(owner), Some(_exit_guard)) =
        (get(), owner(), ExitGuard::take())
    {
        let names = &owner.recorder.kernels.names;
        // SAFETY: CUPTI has filled `len` bytes of the buffer.
        let (records, dropped) =
            unsafe { records::read_buffer(&subscription.api, buffer, len, names) };
        let clocks = subscription.compare_clocks(&owner);
        let held_since_ns = buffers::held_since_ns(buffer);
        owner.add_delivery(&Delivery { records: &records, dropped, clocks, held_since_ns });
    }
    buffers::take_back(buffer);
}
