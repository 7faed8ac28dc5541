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
use super::records;
use crate::base::sync::lock_in_parent;
use crate::gpu::cuda;
use crate::gpu::kernels::Attribution;

/// The API version of CUDA 12.0, whose records are the oldest that we can read.
const OLDEST_VERSION: u32 = 18;
/// That of 13.4 Update 1. Before it, CUPTI's use of the CPU grows for as long as it is on.
const FIRST_STEADY_VERSION: u32 = 130_401;
/// The driver has under a thousand functions.
const MAX_CALLBACK_ID: u32 = 2048;
/// Nsight Systems and Nsight Compute set these. Either would fail if we subscribed first.
const OTHER_TOOLS: [&str; 2] = ["CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"];

/// If CUPTI has refused us, this keeps the reason, and it is never called again.
static HUB: OnceLock<Result<Hub, String>> = OnceLock::new();
static OWNER: ArcSwapOption<Attribution> = ArcSwapOption::const_empty();
static HAS_HAD_FATAL_ERROR: AtomicBool = AtomicBool::new(false);
/// It is held while the hub starts or gets an owner. No callback takes it.
static STARTING: Mutex<()> = Mutex::new(());

/// What one of the driver's functions means to us.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Launch,
    BeginCapture,
    EndCapture,
}

pub(super) struct Hub {
    pub(super) api: Api,
    version: u32,
    subscriber: Subscriber,
    /// By callback id.
    roles: Box<[Option<Role>]>,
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

/// The driver's callbacks cover the runtime API, cuBLAS and NCCL too. Ids are found by name, so that
/// those of a newer driver are included.
fn role_of(function: &[u8]) -> Option<Role> {
    let is = |start: &str| function.starts_with(start.as_bytes());
    if is("cuLaunch") && !is("cuLaunchHostFunc")
        || is("cuGraphLaunch")
        || is("cuMemcpy")
        || is("cuMemset")
    {
        Some(Role::Launch)
    } else if is("cuStreamBeginCapture") {
        Some(Role::BeginCapture)
    } else {
        is("cuStreamEndCapture").then_some(Role::EndCapture)
    }
}

impl Hub {
    fn start(api: Api) -> Result<Self, String> {
        let version = api.version().map_err(|code| api.explain(code))?;
        if version < OLDEST_VERSION {
            return Err(format!(
                "CUPTI is too old (API version {version}); set TRACING_GPU_CUPTI to that of CUDA 12 or later"
            ));
        }
        let subscriber = api.subscribe(on_callback).map_err(|code| api.explain(code))?;
        // The oldest versions do not have this callback.
        let _ = api.set_callback(subscriber, (STATE_DOMAIN, layout::FATAL_ERROR), true);
        let roles: Box<[_]> =
            (0..MAX_CALLBACK_ID).map(|id| role_of(api.driver_function(id)?.to_bytes())).collect();
        if !roles.contains(&Some(Role::Launch)) {
            return Err(
                "CUPTI names no function that launches kernels; set TRACING_GPU_CUPTI to one \
                        of the driver's CUDA version"
                    .to_owned(),
            );
        }
        api.register_buffers(records::give_buffer, records::take_buffer)
            .map_err(|code| api.explain(code))?;
        Ok(Self { api, version, subscriber, roles })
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

    /// Turns the records and the launches' callbacks on or off.
    pub(super) fn switch(&self, on: bool) -> Outcome<()> {
        check_alive()?;
        // Callbacks come first, so that no record is of a launch that was not seen.
        let launches = || self.set_driver_callbacks(|role| role == Role::Launch, on);
        let records = || all(layout::RECORDS.map(|record| self.api.set_activity(record.kind, on)));
        if on { launches().and_then(|()| records()) } else { records().and(launches()) }
    }

    /// Graphs are followed between short looks too, since that costs nothing at a launch.
    pub(super) fn follow_graphs(&self, on: bool) -> Outcome<()> {
        check_alive()?;
        let set = |id: u32| self.api.set_callback(self.subscriber, (RESOURCE_DOMAIN, id), on);
        let nodes = all([layout::GRAPH_NODE_CREATED, layout::GRAPH_NODE_CLONED].map(set));
        nodes.and(self.set_driver_callbacks(|role| role != Role::Launch, on))
    }

    fn set_driver_callbacks(&self, is_chosen: impl Fn(Role) -> bool, on: bool) -> Outcome<()> {
        let ids = (0..).zip(&self.roles).filter(|(_, role)| role.is_some_and(&is_chosen));
        all(ids.map(|(id, _)| self.api.set_callback(self.subscriber, (DRIVER_DOMAIN, id), on)))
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
        // Records may have been dropped with no buffer to follow.
        if let (dropped @ 1.., Some(owner)) = (self.api.take_dropped(), owner()) {
            owner.take(&[], dropped, 0);
        }
        outcome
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
            (DRIVER_DOMAIN, _) if field::<u32>(data, layout::CALL_SITE) == 0 => {
                match hub.roles.get(id as usize).copied().flatten() {
                    Some(Role::Launch) => owner.note_launch(field(data, layout::CALL_CORRELATION)),
                    Some(role) => owner.note_capture(role == Role::BeginCapture),
                    None => {}
                }
            }
            (RESOURCE_DOMAIN, layout::GRAPH_NODE_CREATED | layout::GRAPH_NODE_CLONED) => {
                let graph = Some(field::<*const u8>(data, layout::RESOURCE_DESCRIPTOR))
                    .filter(|graph| !graph.is_null());
                let node = |offset: usize| hub.api.graph_node_id(field(graph?, offset));
                match node(layout::GRAPH_NODE) {
                    Some(new) if id == layout::GRAPH_NODE_CREATED => owner.note_graph_node(new),
                    Some(new) => node(layout::ORIGINAL_GRAPH_NODE)
                        .into_iter()
                        .for_each(|original| owner.note_graph_clone(new, original)),
                    None => {}
                }
            }
            _ => {}
        }
    }
}
