//! The process's one subscription to CUPTI, and the profiler that it serves at the moment.
//!
//! CUPTI allows one subscriber, and subscribing a second time is not safe. So the subscription is
//! made once and kept, and profilers take turns at owning it.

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
use crate::gpu::cuda;
use crate::gpu::kernels::{Attribution, Comparison, Delivery, Function};

/// The API version of CUDA 12.0, whose records are the oldest that we can read.
const OLDEST_VERSION: u32 = 18;
/// That of CUDA 13.0, from which each thread has a buffer of its own by default.
const FIRST_PER_THREAD_VERSION: u32 = 130_000;
/// That of 13.0 Update 1. Before it, a flush can crash.
const FIRST_SAFE_FLUSH_VERSION: u32 = 130_001;
/// That of CUDA 14.0. A new major version may move the fields that we read, one of which is a pointer.
const FIRST_UNKNOWN_VERSION: u32 = 140_000;
/// That of 13.4 Update 1. Before it, CUPTI's use of the CPU grows for as long as it is on.
const FIRST_STEADY_VERSION: u32 = 130_401;
/// The driver has under a thousand functions.
const MAX_CALLBACK_ID: u32 = 2048;
/// The one function whose callback we cannot do without. A CUPTI that is newer than the driver may
/// refuse the callbacks of functions that the driver does not have, and no program can call those.
const BASIC_LAUNCH: &str = "cuLaunchKernel";
/// Nsight Systems and Nsight Compute set these. Either would fail if we subscribed first.
const OTHER_TOOLS: [&str; 2] = ["CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"];

/// If CUPTI has refused us, this keeps the reason, and it is never called again.
static HUB: OnceLock<Result<Hub, String>> = OnceLock::new();
static OWNER: ArcSwapOption<Attribution> = ArcSwapOption::const_empty();
static HAS_HAD_FATAL_ERROR: AtomicBool = AtomicBool::new(false);
/// It is held while the hub starts or gets an owner. No callback takes it.
static STARTING: Mutex<()> = Mutex::new(());

pub(super) struct Hub {
    pub(super) api: Api,
    version: u32,
    subscriber: Subscriber,
    /// By callback id.
    functions: Box<[Option<Function>]>,
    /// The callback id of [`BASIC_LAUNCH`].
    basic_launch: u32,
}

pub(super) fn get() -> Option<&'static Hub> {
    HUB.get()?.as_ref().ok()
}

pub(super) fn owner() -> Option<Arc<Attribution>> {
    OWNER.load_full()
}

/// Starts CUPTI if need be, and has it serve the attribution that `make` gives.
pub(super) fn claim(
    path: Option<&Path>,
    make: impl FnOnce() -> Attribution,
) -> Result<&'static Hub, String> {
    let _starting = lock_in_parent(&STARTING);
    if OWNER.load().is_some() {
        return Err(
            "another profiler in this process is timing kernels; finish that one first".to_owned()
        );
    }
    let hub = match HUB.get() {
        Some(hub) => hub,
        None => {
            if let Some(variable) = OTHER_TOOLS
                .into_iter()
                .find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
            {
                return Err(format!(
                    "{variable} is set, so a tool such as Nsight has CUPTI; run without that tool"
                ));
            }
            let api = Api::load(path, cuda::start_driver()?)?;
            let hub = HUB.get_or_init(|| Hub::start(api));
            cuda::guard_exit_again();
            hub
        }
    };
    hub.as_ref().inspect(|_| OWNER.store(Some(make().into()))).map_err(String::clone)
}

impl Hub {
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
        // The driver's callbacks cover the runtime API, cuBLAS and NCCL too.
        let function = |id: u32| Function::named(api.driver_function(id)?.to_str().ok()?);
        let functions: Box<[_]> = (0..MAX_CALLBACK_ID).map(function).collect();
        let is_basic =
            |function: &Option<Function>| function.is_some_and(|f| f.name == BASIC_LAUNCH);
        let Some(basic_launch) = functions.iter().position(is_basic) else {
            return Err(
                "CUPTI names no function that launches kernels; set TRACING_GPU_CUPTI to one \
                        of the driver's CUDA version"
                    .to_owned(),
            );
        };
        if version >= FIRST_PER_THREAD_VERSION {
            // A thread that launches seldom would take minutes to fill a buffer of its own, and its
            // device's gaps could not be counted until then.
            api.share_buffers_between_threads();
        }
        api.register_buffers(records::give_buffer, records::take_buffer)
            .map_err(|code| api.explain(code))?;
        Ok(Self { api, version, subscriber, functions, basic_launch: basic_launch as u32 })
    }

    /// Why it should not be left on, if it should not.
    pub(super) fn caution(&self) -> Option<String> {
        (self.version < FIRST_STEADY_VERSION).then(|| {
            format!(
                "this CUPTI (API version {}) uses more and more CPU while kernel timing is on; keep to \
                 short looks, or set TRACING_GPU_CUPTI to that of CUDA 13.4 Update 1 or later",
                self.version
            )
        })
    }

    pub(super) fn compare_clocks(&self, owner: &Attribution) -> Option<Comparison> {
        let clock = &owner.recorder.clock;
        Some(Comparison {
            before_ns: clock.now(),
            source_ns: self.api.now_ns().ok()?,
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
        // Callbacks come first, so that no record is of a launch that was not seen.
        let launches = || self.set_driver_callbacks(|function| !function.is_of_capture(), on);
        let records = || all(layout::RECORDS.map(|record| self.api.set_activity(record.kind, on)));
        if on { launches().and_then(|()| records()) } else { records().and(launches()) }
    }

    /// Graphs are followed between short looks too, since that costs nothing at a launch.
    pub(super) fn follow_graphs(&self, on: bool) -> Outcome<()> {
        check_alive()?;
        // Without these callbacks, a graph's kernels go to the span that launches it.
        for id in [layout::GRAPH_NODE_CREATED, layout::GRAPH_NODE_CLONED] {
            let _ = self.api.set_callback(self.subscriber, (RESOURCE_DOMAIN, id), on);
        }
        self.set_driver_callbacks(Function::is_of_capture, on)
    }

    /// It fails only if CUPTI refuses the callback of the basic launch.
    fn set_driver_callbacks(&self, is_chosen: fn(&Function) -> bool, on: bool) -> Outcome<()> {
        let mut outcome = Ok(());
        for (id, function) in (0..).zip(&self.functions) {
            if function.as_ref().is_some_and(is_chosen) {
                let own = self.api.set_callback(self.subscriber, (DRIVER_DOMAIN, id), on);
                if id == self.basic_launch {
                    outcome = own;
                }
            }
        }
        outcome
    }

    /// Turns everything off, takes the last records, and lets another profiler have the hub.
    pub(super) fn release(&self) -> Outcome<()> {
        let outcome = all([self.switch(false), self.follow_graphs(false), self.flush(true)]);
        OWNER.store(None);
        outcome
    }

    pub(super) fn flush(&self, is_forced: bool) -> Outcome<()> {
        check_alive()?;
        let outcome = self.api.flush(is_forced);
        self.tell_progress();
        outcome
    }

    /// Tells the owner which buffers CUPTI still has, and of records that were dropped with no buffer
    /// to follow.
    fn tell_progress(&self) {
        let (dropped, held_since_ns) =
            (self.api.take_dropped(), buffers::held_since_ns(std::ptr::null()));
        if let Some(owner) = owner() {
            owner.take(&Delivery { dropped, held_since_ns, ..Delivery::default() });
        }
    }
}

/// After a fatal error our subscription is gone, and a call might start CUPTI afresh.
pub(super) fn check_alive() -> Outcome<()> {
    if HAS_HAD_FATAL_ERROR.load(Relaxed) { Err(Code::FATAL) } else { Ok(()) }
}

/// The first error, once every call has been made.
fn all(outcomes: impl IntoIterator<Item = Outcome<()>>) -> Outcome<()> {
    outcomes.into_iter().reduce(Result::and).unwrap_or(Ok(()))
}

/// It runs on the thread that calls the driver, and must not call the driver itself.
unsafe extern "system" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if (domain, id) == (STATE_DOMAIN, layout::FATAL_ERROR) {
        return HAS_HAD_FATAL_ERROR.store(true, Relaxed);
    }
    let (owner, data) = (OWNER.load(), data.cast::<u8>());
    let Some((hub, owner)) = get().zip(owner.as_deref()).filter(|_| !data.is_null()) else {
        return;
    };
    // SAFETY: the domain says which structure `data` is, and its nodes live through the callback.
    unsafe {
        match (domain, id) {
            (DRIVER_DOMAIN, _) => {
                let Some(Some(function)) = hub.functions.get(id as usize) else { return };
                let call = field(data, layout::CALL_CORRELATION);
                if field::<u32>(data, layout::CALL_SITE) == 0 {
                    owner.begin_call(function, call);
                } else {
                    let result = field::<*const u32>(data, layout::CALL_RESULT).as_ref();
                    owner.end_call(function, call, result.is_some_and(|&code| code != 0));
                }
            }
            (RESOURCE_DOMAIN, layout::GRAPH_NODE_CREATED | layout::GRAPH_NODE_CLONED) => {
                let graph = Some(field::<*const u8>(data, layout::RESOURCE_DESCRIPTOR))
                    .filter(|graph| !graph.is_null());
                let node = |offset: usize| hub.api.graph_node_id(field(graph?, offset));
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
