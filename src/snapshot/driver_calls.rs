//! The time that the host spent in the functions of the CUDA driver that can block it.

use std::cmp::Reverse;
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
    /// The kind of work that the function of this name does, or `None` if the function does not
    /// block. The name must not have a suffix such as `_v2`.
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
        // Since CUDA 12.2 a module is loaded lazily, often by the call that looks up one of its
        // functions, so those calls count as loading too. The `cuLink` functions compile PTX.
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

/// The calls to one function of the CUDA driver that were made while one series was the innermost
/// span.
///
/// Only functions that can block the host are timed: those that synchronise, copy, allocate, free
/// or load modules. An asynchronous copy counts only if the call blocked the host for 100 µs or
/// more, which can happen with pageable memory.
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

    /// The summed length of the calls. This time is included in the span's host self time.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.total_ns)
    }

    pub(crate) fn work(&self) -> Option<DriverWork> {
        DriverWork::of(&self.name)
    }

    /// The fields that tell this row from the others of a snapshot.
    pub(super) fn key(&self) -> (String, Option<Identity>) {
        (self.name.clone(), self.span.clone())
    }

    /// The sort key, which puts the largest time first.
    pub(crate) fn order(&self) -> impl Ord {
        (Reverse(self.total_ns), &self.name, &self.span)
    }
}
