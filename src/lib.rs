//! A [`tracing`](https://docs.rs/tracing) layer that turns spans into NVTX ranges, labeled totals
//! and OpenTelemetry metrics.
//!
//! ```
//! #[tracing::instrument(skip_all)]
//! fn attention() { /* launch kernels */ }
//!
//! let profiler = tracing_gpu::init()?; // prints the report when dropped
//! attention();
//! assert_eq!(profiler.snapshot().find("attention", &[]).unwrap().entries(), 1);
//! # Ok::<(), tracing_gpu::Error>(())
//! ```
//!
//! [`init`] takes its settings from [environment variables](Builder::from_env). To choose settings
//! in code, use the [`Builder`]. A program that has logs starts with [`Builder::init_with`].
//!
//! A [`Profiler`] gives a [`Snapshot`] of the totals at any time. The snapshots of a job's
//! processes [merge](Snapshot::merge) into one, whose report names any process that lags behind.
//!
//! The profiler also hands out *instruments*, which you record to by explicit calls: a [`Metric`],
//! [`Timers`], a [`Stat`], a [`Ledger`] and [`Memory`]. A [`GpuQueue`] takes timestamps from any
//! GPU API, and credits that work to spans.
//!
//! These pages use three words for what is counted:
//!
//! - An *entry* is the time from entering a span to exiting it. An async span has an entry for each
//!   poll.
//! - A *call* is one use of a span, such as one request. Its length is its *lifetime*, or latency.
//! - A *series* is one row of totals: the spans that have the same name, target and labels.
//!
//! # Span fields
//!
//! | Field | Effect |
//! |---|---|
//! | any given to [`Builder::label`] | Splits the totals of the span and its children |
//! | any given to [`Builder::quantity`] | Is summed, and the sum is also shown per second |
//! | any given to `Builder::detail` | Is kept with slow calls and in the timeline |
//! | `gpu.name` | Replaces the span's name in totals and ranges |
//! | `gpu.metrics = "a,b"` | Adds the span's time to these [metrics](Metric) |
//! | `gpu.wait = true` | Marks the span as a wait, which is left out of the metrics' active time. If the span is never entered, its lifetime runs from its creation to its close. |
//! | `otel.status_code = "error"` | Counts an [error](Series::errors) |
//! | `gpu.stream` | Times the span and its children on the stream of that name, on any thread |
//! | `gpu.timing = false` | No GPU time for the span and its children |
//! | `nvtx.color`, `nvtx.category`, `nvtx.payload` | Attributes of the span's NVTX range |
//! | `nvtx.range` | `"entry"` (the default), `"lifetime"` or `"none"` |
//!
//! # Features
//!
//! | Feature | Brings | Default |
//! |---|---|---|
//! | `nvtx` | Ranges for Nsight. Building it needs libclang and a C compiler. | yes |
//! | `cuda` | GPU time, through `Profiler::attach` and cudarc 0.19 | no |
//! | `cuda-raw` | The same on raw handles, with no cudarc | no |
//! | `kernels` | The time of every kernel and copy, by span, through CUPTI: `Builder::kernels` | no |
//! | `devices` | The `devices` module, and `Builder::sample_devices` | no |
//! | `otel` | `otel::register`, a bridge to an opentelemetry 0.33 `Meter` | no |
//! | `otlp`, `otlp-grpc` | Direct export with whole histograms, when `OTEL_EXPORTER_OTLP_ENDPOINT` is set | no |
//! | `html` | `.html` among the report files | no |
//! | `timeline` | The flight recorder: [slow calls](SlowCall), `Builder::detail`, and files for Perfetto | no |
//! | `live` | `Builder::listen`, which serves `/metrics` and a live page, and `Snapshot::to_prometheus` | no |
//! | `cli` | The `tracing-gpu` program | no |

#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(unsafe_code)]
#![warn(unreachable_pub, missing_debug_implementations)]

// Each part imports only those that come before it in ARCHITECTURE.md, and a test holds them to it.
mod api;
mod base;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "devices")]
pub mod devices;
#[cfg(not(feature = "devices"))]
#[path = "devices/off.rs"]
mod devices;
mod export;
mod gpu;
mod layer;
#[cfg_attr(not(feature = "nvtx"), path = "nvtx/off.rs")]
mod nvtx;
mod record;
mod render;
#[cfg(feature = "timeline")]
mod slow;
mod snapshot;

pub use api::handles::{
    Allocation, GpuQueue, GpuWork, Lease, Ledger, Memory, Metric, Scope, ScopeBuilder, Stat,
    TimerGuard, Timers, Tracked,
};
#[cfg(feature = "otel")]
pub use api::otel;
pub use api::{Builder, HasProfiler, Profiler, ProfilerGuard};
#[cfg(feature = "cli")]
pub use cli::cli_main;
#[cfg(feature = "live")]
pub use export::live::{HttpBody, HttpService};
#[cfg(feature = "cuda-raw")]
pub use gpu::cuda::Stream;
pub use layer::{GpuLayer, SpanFilter};
pub use record::instruments::MetricLevel;
pub use snapshot::{
    ConcurrentEntry, DelayedCalls, DeviceTotals, Distribution, DriverCalls, Error, GpuIdle, Health,
    IdleCause, KernelKind, KernelTotals, MemoryKind, MemoryPool, MemoryTotals, MemoryUse,
    MetricTotals, OpenCall, Process, ProcessShare, Readings, ResourceTotals, Series, SlowCall,
    SlowLink, SlowPart, Snapshot, StatTotals, Throughput, TimerTotals, TreeNode, Unit,
};

/// Returns a builder with the default settings. It reads no environment variables, and its profiler
/// prints and writes nothing unless you tell it to.
///
/// ```
/// let profiler = tracing_gpu::builder().label("phase").init()?;
/// tracing::info_span!("forward", phase = "decode").in_scope(|| {});
/// assert_eq!(profiler.snapshot().spans()[0].label("phase"), Some("decode"));
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
pub fn builder() -> Builder {
    Builder::default()
}

/// Installs a profiler as the global subscriber, with the settings of the [environment
/// variables](Builder::from_env). The guard that it returns writes the report when it is dropped,
/// so keep the guard to the end of `main`.
///
/// # Errors
///
/// If a `TRACING_GPU*` variable is bad, a report file cannot be written, or the process already
/// has a global subscriber.
///
/// ```
/// let _profiler = tracing_gpu::init()?;
/// assert!(tracing_gpu::init().unwrap_err().is_subscriber_set());
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
pub fn init() -> Result<ProfilerGuard, Error> {
    Builder::from_env()?.init()
}

/// Runs the manual's examples as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../docs/ranks.md")]
    struct Ranks;
    #[doc = include_str!("../docs/reference/settings.md")]
    struct Settings;
    #[doc = include_str!("../docs/reference/figures.md")]
    struct Figures;
    #[cfg(feature = "live")]
    #[doc = include_str!("../docs/reference/outputs.md")]
    struct Outputs;
}
