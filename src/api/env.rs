//! [`Builder::from_env`], which takes the settings from environment variables. The variables of a
//! Cargo feature are read in that feature's file.

use super::Builder;
use super::variables::{parse_on_or_off, parse_seconds, read, read_field_names, split_list};
use crate::base::warn;
use crate::record::instruments::MetricLevel;
use crate::snapshot::Error;

/// The variables in which torchrun, Open MPI, MPICH and Slurm give a process its rank. Slurm's
/// comes last, because a launcher that runs inside a Slurm job knows the rank better than Slurm
/// does.
const RANK_VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
const LOCAL_RANK_VARIABLES: [&str; 4] =
    ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];

/// A Cargo feature that has environment variables of its own.
struct Feature {
    name: &'static str,
    is_built: bool,
    /// The variable that can turn the feature off, if there is one. When it says `off`, the
    /// feature's other variables have no effect in any build, so they need no warning.
    switch: Option<&'static str>,
    others: &'static [&'static str],
}

/// The features whose variables cause a warning in a build that lacks them. The `OTEL_*` variables
/// are not listed, since they may be meant for the application's own SDK.
const FEATURES: [Feature; 5] = [
    Feature {
        name: "cuda",
        is_built: cfg!(feature = "cuda-raw"),
        switch: Some("TRACING_GPU_CUDA_FILTER"),
        others: &["TRACING_GPU_CUDA_BUDGET", "TRACING_GPU_CUDA_SAMPLE_EVERY"],
    },
    Feature {
        name: "devices",
        is_built: cfg!(feature = "devices"),
        switch: Some("TRACING_GPU_DEVICES"),
        others: &["TRACING_GPU_DEVICE_INTERVAL"],
    },
    Feature {
        name: "kernels",
        is_built: cfg!(feature = "kernels"),
        switch: Some("TRACING_GPU_KERNELS"),
        others: &["TRACING_GPU_CUPTI"],
    },
    Feature {
        name: "live",
        is_built: cfg!(feature = "live"),
        switch: None,
        others: &["TRACING_GPU_LISTEN", "TRACING_GPU_TOKEN"],
    },
    Feature {
        name: "timeline",
        is_built: cfg!(feature = "timeline"),
        switch: Some("TRACING_GPU_TIMELINE"),
        others: &["TRACING_GPU_DETAILS"],
    },
];

impl Builder {
    /// Returns a builder that has the settings of the environment variables below. Later calls on
    /// the builder add to those settings or replace them.
    ///
    /// Unless `TRACING_GPU_REPORT` says otherwise, the profiler prints its report on standard
    /// error.
    ///
    /// | Variable | Effect |
    /// |---|---|
    /// | `TRACING_GPU` | `off` starts it [disabled](Self::enabled) |
    /// | `TRACING_GPU_FILTER` | [Which spans](Self::filter) |
    /// | `TRACING_GPU_LABELS` | [Label fields](Self::label), separated by commas |
    /// | `TRACING_GPU_REPORT` | `stderr`, `none`, or [files](Self::report_file), separated by commas |
    /// | `TRACING_GPU_REPORT_INTERVAL` | [Seconds between rewrites](Self::report_interval) of the files |
    /// | `TRACING_GPU_METRIC_LEVEL` | `essential`, `moderate` or `debug`: [which metrics](Self::metric_level) |
    /// | `TRACING_GPU_HISTOGRAMS` | [Which histograms](Self::histograms) are exported |
    /// | `TRACING_GPU_BUCKETS` | [The bounds](Self::buckets) of fixed buckets, in seconds, separated by commas |
    /// | `TRACING_GPU_LISTEN`, `TRACING_GPU_TOKEN` | `listen` and `token`, with the `live` feature |
    /// | `TRACING_GPU_TIMELINE`, `TRACING_GPU_DETAILS` | `timeline`, and `detail` fields separated by commas, with the `timeline` feature |
    /// | `TRACING_GPU_CUDA_BUDGET`, `TRACING_GPU_CUDA_FILTER`, `TRACING_GPU_CUDA_SAMPLE_EVERY` | `gpu_budget` as in `1%`, `gpu_filter` and `gpu_sample_every`, with the `cuda` feature |
    /// | `TRACING_GPU_KERNELS`, `TRACING_GPU_CUPTI` | `kernels` and `cupti_path`, with the `kernels` feature |
    /// | `TRACING_GPU_DEVICES`, `TRACING_GPU_DEVICE_INTERVAL` | `on`, `all` or `off`, and seconds: `sample_devices`, with the `devices` feature |
    /// | `RANK`, `OMPI_COMM_WORLD_RANK`, `PMI_RANK`, `SLURM_PROCID` | The first that is usable is the [rank](Self::rank) |
    /// | `LOCAL_RANK`, `OMPI_COMM_WORLD_LOCAL_RANK`, `MPI_LOCALRANKID`, `SLURM_LOCALID` | The same for the [local rank](Self::local_rank) |
    /// | `OTEL_*` | With the `otlp` feature, an endpoint turns export on |
    ///
    /// An empty variable counts as unset. A variable that needs a feature which this build lacks
    /// prints a warning, unless the variable only turns that feature off.
    ///
    /// # Errors
    ///
    /// If a `TRACING_GPU*` variable has a bad value. A cluster sets the other variables for every
    /// program, so a bad value in one of them only prints a warning.
    ///
    /// # Example: add a label to what the environment sets
    ///
    /// ```
    /// let profiler = tracing_gpu::Builder::from_env()?.label("phase").init()?;
    /// tracing::info_span!("forward", phase = "decode").in_scope(|| {});
    /// assert!(profiler.snapshot().find("forward", &[("phase", "decode")]).is_some());
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn from_env() -> Result<Self, Error> {
        let mut builder = Self::default().report_stderr(true);
        if let Some(value) = read("TRACING_GPU")? {
            builder = builder.enabled(parse_on_or_off("TRACING_GPU", &value)?);
        }
        if let Some(value) = read("TRACING_GPU_FILTER")? {
            builder = builder.filter_from("TRACING_GPU_FILTER", &value);
        }
        for field in read_field_names("TRACING_GPU_LABELS")? {
            builder = builder.label_from("TRACING_GPU_LABELS", field);
        }
        if let Some(value) = read("TRACING_GPU_REPORT")? {
            builder = set_reports(builder, &value);
        }
        if let Some(value) = read("TRACING_GPU_REPORT_INTERVAL")? {
            builder =
                builder.report_interval(parse_seconds("TRACING_GPU_REPORT_INTERVAL", &value)?);
        }
        if let Some(value) = read("TRACING_GPU_METRIC_LEVEL")? {
            builder = builder.metric_level(parse_metric_level("TRACING_GPU_METRIC_LEVEL", &value)?);
        }
        if let Some(value) = read("TRACING_GPU_HISTOGRAMS")? {
            builder = builder.histograms_from("TRACING_GPU_HISTOGRAMS", &value);
        }
        if let Some(value) = read("TRACING_GPU_BUCKETS")? {
            builder = builder.buckets_from("TRACING_GPU_BUCKETS", &value);
        }
        if let Some(rank) = RANK_VARIABLES.into_iter().find_map(read_rank) {
            builder = builder.rank(rank);
        }
        builder.local_rank = LOCAL_RANK_VARIABLES.into_iter().find_map(read_rank);
        #[cfg(feature = "otlp")]
        let builder = Self { otlp: crate::export::otlp::OtlpSettings::from_env(), ..builder };
        #[cfg(feature = "cuda-raw")]
        let builder = super::gpu::from_env(builder)?;
        #[cfg(feature = "devices")]
        let builder = super::devices::from_env(builder)?;
        #[cfg(feature = "live")]
        let builder = super::live::from_env(builder)?;
        #[cfg(feature = "timeline")]
        let builder = super::timeline::from_env(builder)?;
        #[cfg(feature = "kernels")]
        let builder = super::kernels::from_env(builder)?;
        warn_of_missing_features();
        builder.checked()
    }
}

/// Prints a warning for each variable that needs a feature which this build lacks. A warning never
/// quotes the value, because `TRACING_GPU_TOKEN` is a secret.
fn warn_of_missing_features() {
    let is_set = |variable: &str| !matches!(read(variable), Ok(None));
    let is_off = |variable: &str| {
        let value = read(variable).ok().flatten();
        value.is_some_and(|value| matches!(parse_on_or_off(variable, &value), Ok(false)))
    };
    for feature in FEATURES.iter().filter(|feature| !feature.is_built) {
        if feature.switch.is_some_and(is_off) {
            continue;
        }
        for variable in feature.switch.iter().chain(feature.others).filter(|name| is_set(name)) {
            warn(format_args!(
                "ignoring {variable}: this build lacks the `{}` feature",
                feature.name
            ));
        }
    }
}

fn parse_metric_level(variable: &str, value: &str) -> Result<MetricLevel, Error> {
    match value.to_ascii_lowercase().as_str() {
        "essential" => Ok(MetricLevel::Essential),
        "moderate" => Ok(MetricLevel::Moderate),
        "debug" => Ok(MetricLevel::Debug),
        _ => Err(Error::config(
            variable,
            format!("expected `essential`, `moderate` or `debug`, not {value:?}"),
        )),
    }
}

/// Applies the `value` of `TRACING_GPU_REPORT`, such as `stderr,run.json`.
fn set_reports(builder: Builder, value: &str) -> Builder {
    const VARIABLE: &str = "TRACING_GPU_REPORT";
    let mut builder = builder.report_stderr(false);
    let items: Vec<&str> = split_list(value).collect();
    if items.is_empty() {
        return builder.refuse(VARIABLE, "it names no report; `none` asks for none");
    }
    for &item in &items {
        builder = match item {
            "none" if items.len() == 1 => builder,
            "none" => builder.refuse(VARIABLE, "`none` cannot go with other reports"),
            "stderr" => builder.report_stderr(true),
            word if !word.contains('.') => builder.refuse(
                VARIABLE,
                format!(
                    "expected `stderr`, `none`, or a path such as run.txt or run.json, not {word:?}"
                ),
            ),
            path => builder.report_file_from(VARIABLE, path.into()),
        };
    }
    builder
}

/// Reads a rank. A bad value prints a warning, and counts as unset.
fn read_rank(variable: &str) -> Option<u32> {
    let error = match read(variable) {
        Ok(None) => return None,
        Ok(Some(value)) => match value.parse() {
            Ok(rank) => return Some(rank),
            Err(_) => Error::config(variable, format!("{value:?} is not a rank")),
        },
        Err(error) => error,
    };
    warn(format_args!("ignoring {error}"));
    None
}
