//! The time that the host spent in those calls to the CUDA driver that can block it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Identity;

/// What a driver function does while it blocks the host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DriverWork {
    Synchronizing,
    Copying,
    /// It allocates, pins or frees memory.
    Memory,
    LoadingModules,
}

impl DriverWork {
    /// What the function of this name does, or `None` if it does not block. The name must not have a
    /// suffix such as `_v2`.
    pub(crate) fn of(function: &str) -> Option<Self> {
        const MEMORY: [&str; 15] = [
            "cuMemAlloc",
            "cuMemFree",
            "cuMemHostAlloc",
            "cuMemHostRegister",
            "cuMemHostUnregister",
            "cuMemCreate",
            "cuMemRelease",
            "cuMemMap",
            "cuMemUnmap",
            "cuMemSetAccess",
            "cuMemPoolTrimTo",
            "cuArrayCreate",
            "cuArray3DCreate",
            "cuArrayDestroy",
            "cuDeviceGraphMemTrim",
        ];
        // Modules are loaded lazily since CUDA 12.2, so it is often the search for a function that
        // does the work. `cuLink` compiles PTX.
        const MODULES: [&str; 9] = [
            "cuModuleLoad",
            "cuModuleUnload",
            "cuLibraryLoad",
            "cuLibraryUnload",
            "cuLibraryGetModule",
            "cuKernelGetFunction",
            "cuFuncLoad",
            "cuLinkAdd",
            "cuLinkComplete",
        ];
        let begins_with_any =
            |starts: &[&str]| starts.iter().any(|start| function.starts_with(start));
        if function.ends_with("Synchronize") {
            Some(Self::Synchronizing)
        } else if function.starts_with("cuMemcpy") {
            Some(Self::Copying)
        } else if begins_with_any(&MEMORY) {
            Some(Self::Memory)
        } else if begins_with_any(&MODULES) || function == "cuModuleGetFunction" {
            Some(Self::LoadingModules)
        } else {
            None
        }
    }
}

/// The calls to one function of the CUDA driver that one series made as the innermost span.
///
/// Only functions that can block the host are timed: those that synchronise, copy, allocate, free or
/// load modules. A call to an asynchronous copy counts only if it held the host for 100 µs or more, as
/// one with pageable memory can.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriverCalls {
    pub(crate) name: String,
    pub(crate) span: Option<Identity>,
    pub(crate) count: u64,
    pub(crate) total_ns: u64,
}

impl DriverCalls {
    /// The function's name, such as `cuMemAlloc`, without a suffix such as `_v2` or `_ptsz`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The span's name and labels. It is `None` for calls that were made outside any span.
    pub fn span(&self) -> Option<(&str, &BTreeMap<String, String>)> {
        self.span.as_ref().map(|id| (&*id.name, &id.labels))
    }

    /// How many calls have returned.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their summed length. It is a part of the span's host self time.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.total_ns)
    }

    pub(crate) fn work(&self) -> Option<DriverWork> {
        DriverWork::of(&self.name)
    }

    pub(super) fn key(&self) -> (String, Option<Identity>) {
        (self.name.clone(), self.span.clone())
    }

    pub(crate) fn order(&self) -> impl Ord {
        (!self.total_ns, &self.name, &self.span)
    }
}
