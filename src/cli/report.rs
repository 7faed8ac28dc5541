//! The `report` command, which merges snapshots and writes them in one of several formats.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;

use super::{Fallible, load, print};
use crate::render::folded::Weight;
use crate::render::{Report, call_times, csv, folded, html, markdown};
use crate::snapshot::{KernelKind, MAX_JSON_BYTES, Series, Snapshot};

/// Merge snapshots, such as those of a job's ranks, and report on them
#[derive(clap::Args)]
pub(super) struct ReportArguments {
    /// Snapshots, as TRACING_GPU_REPORT=run-{rank}.json writes them; `-` is standard input, and
    /// http://HOST:PORT a running process
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Of running processes, report on only about this much of the recent past, such as 60s
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    last: Option<Duration>,
    /// Subtract this earlier snapshot of the same processes; if repeated, they are merged first
    #[arg(long, value_name = "FILE", conflicts_with = "last")]
    since: Vec<PathBuf>,
    /// [default: by the ending of --output, or else text]
    #[arg(long, short)]
    format: Option<ReportFormat>,
    /// Write to this file, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Order the spans by this, the largest first
    #[arg(long, value_name = "KEY", default_value = "total")]
    sort: SortKey,
    /// Show only the first N spans
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Show only spans with this text in their name, their target or a `label=value`; if repeated,
    /// all must match
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Fold no rows and shorten no names
    #[arg(long)]
    all: bool,
    /// Weigh folded stacks by GPU time, and not by host time
    #[arg(long)]
    gpu: bool,
    /// Weigh folded stacks by kernel time, with the kernels as leaves
    #[arg(long, conflicts_with = "gpu")]
    kernels: bool,
    /// Weigh folded stacks by the time for which the GPU was idle
    #[arg(long, conflicts_with_all = ["gpu", "kernels"])]
    idle: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ReportFormat {
    Text,
    Json,
    Csv,
    #[value(alias = "md")]
    Markdown,
    Folded,
    #[value(alias = "htm")]
    Html,
}

#[derive(Clone, Copy, ValueEnum)]
enum SortKey {
    Total,
    #[value(name = "self")]
    Own,
    Entries,
    Mean,
    P99,
    Max,
    Errors,
    Gpu,
    GpuSelf,
    Kernel,
    KernelSelf,
    Name,
}

fn positive_time(text: &str) -> Result<Duration, &'static str> {
    crate::base::text::positive_time(text).ok_or("expected a time such as 60s or 15m")
}

fn sort(spans: &mut [&Series], key: SortKey) {
    let size = |series: &Series| match key {
        SortKey::Total => Some(series.host_and_open_ns().into()),
        SortKey::Own => Some(series.host_self_ns.into()),
        SortKey::Entries => Some(series.entries.into()),
        SortKey::Mean => call_times(series).mean().map(|time| time.as_nanos()),
        SortKey::P99 => call_times(series).quantile(0.99).map(|time| time.as_nanos()),
        SortKey::Max => call_times(series).longest().map(|time| time.as_nanos()),
        SortKey::Errors => Some(series.errors.into()),
        SortKey::Gpu => series.gpu.gpu_ns.map(u128::from),
        SortKey::GpuSelf => series.gpu.gpu_self_ns.map(u128::from),
        SortKey::Kernel => series.kernels.kernel_ns.map(u128::from),
        SortKey::KernelSelf => series.kernels.kernel_self_ns.map(u128::from),
        SortKey::Name => None,
    };
    let tie = |series: &Series| (!matches!(key, SortKey::Name)).then(|| series.host_and_open_ns());
    spans.sort_by_cached_key(|&series| (Reverse((size(series), tie(series))), &series.id));
}

/// Whether `text` is in the series' name, its target or one of its `label=value` pairs, in any
/// case.
fn matches(series: &Series, text: &str) -> bool {
    let labels = series.labels().iter().map(|(field, value)| format!("{field}={value}"));
    let mut parts =
        [series.name().to_owned(), series.target().to_owned()].into_iter().chain(labels);
    parts.any(|part| part.to_lowercase().contains(&text.to_lowercase()))
}

fn has_kernels(snapshot: &Snapshot) -> bool {
    snapshot.kernels.iter().any(|row| row.kind == KernelKind::Kernel)
        || snapshot.tree.iter().any(|node| node.kernels.kernel_ns > Some(0))
}

/// The snapshot as JSON, without the series that the report leaves out. The call tree and the idle
/// time stay whole, since a part of either would give wrong shares.
fn json(report: &Report<'_>) -> Fallible<String> {
    let spans = report.spans.iter().copied().cloned().collect();
    let is_cut = report.snapshot.is_cut || report.is_selection();
    let mut snapshot = Snapshot { spans, is_cut, ..report.snapshot.clone() };
    let is_shown = report.series_filter();
    snapshot.open_calls.retain(|call| is_shown(&call.id));
    snapshot.slow_calls.retain(|call| is_shown(&call.id));
    snapshot.kernels.retain(|row| row.span.as_ref().is_none_or(&is_shown));
    snapshot.driver_calls.retain(|row| row.span.as_ref().is_none_or(&is_shown));
    let json = snapshot.to_json() + "\n";
    if json.len() > MAX_JSON_BYTES {
        let problem = crate::base::text::too_large(MAX_JSON_BYTES);
        return Err(
            format!("the JSON could not be read back: {problem}; use --top or --filter").into()
        );
    }
    Ok(json)
}

/// Whether the output file is also an input. That happens when a pattern such as `*.json` matches
/// the output of an earlier command.
fn is_an_input(output: &Path, inputs: &[PathBuf]) -> bool {
    let is_input = |output: PathBuf| {
        inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == output))
    };
    output.canonicalize().is_ok_and(is_input)
}

/// The format that a file's ending names. An unknown ending gets text, but that of a picture is an
/// error.
fn format_by_ending(output: &Path) -> Fallible<ReportFormat> {
    match output.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        ending @ ("svg" | "png" | "pdf") => Err(format!(
            "{}: there is no {ending} format; for a flame graph, write .html, or .folded for inferno",
            output.display()
        )
        .into()),
        ending => Ok(ReportFormat::from_str(ending, false).unwrap_or(ReportFormat::Text)),
    }
}

/// Fails if an option that weighs folded stacks is given with another format.
fn check_weight_suits_format(
    arguments: &ReportArguments,
    format: ReportFormat,
) -> Result<(), &'static str> {
    if format == ReportFormat::Folded {
        Ok(())
    } else if arguments.gpu {
        Err("--gpu goes only with --format folded; the others show GPU time anyway")
    } else if arguments.kernels {
        Err("--kernels goes only with --format folded; the others show kernels anyway")
    } else if arguments.idle {
        Err("--idle goes only with --format folded; the others show idle time anyway")
    } else {
        Ok(())
    }
}

/// The kind of time by which folded stacks are weighed. It fails if the snapshot has none of the
/// kind that was asked for.
fn folded_weight(arguments: &ReportArguments, snapshot: &Snapshot) -> Result<Weight, &'static str> {
    if arguments.gpu {
        if snapshot.spans.iter().all(|series| series.gpu_time().is_none()) {
            return Err("--gpu: no span has GPU time");
        }
        Ok(Weight::Gpu)
    } else if arguments.kernels {
        if !has_kernels(snapshot) {
            return Err(
                "--kernels: no kernel was timed; set TRACING_GPU_KERNELS=on in a CUDA program, or use `Profiler::gpu_queue`",
            );
        }
        Ok(Weight::Kernel)
    } else if arguments.idle {
        if snapshot.gpu_idle.is_empty() {
            return Err(
                "--idle: no device was seen to be idle; set TRACING_GPU_KERNELS=on in a CUDA program, or call `GpuQueue::calibrate`",
            );
        }
        Ok(Weight::Idle)
    } else {
        Ok(Weight::Host)
    }
}

pub(super) fn run(arguments: &ReportArguments) -> Fallible<ExitCode> {
    let output = arguments.output.as_deref().filter(|&path| path != Path::new("-"));
    let format = match arguments.format {
        Some(format) => format,
        None => output.map_or(Ok(ReportFormat::Text), format_by_ending)?,
    };
    let inputs = [&arguments.files[..], &arguments.since].concat();
    check_weight_suits_format(arguments, format)?;
    if let Some(path) = output
        && is_an_input(path, &inputs)
    {
        return Err(format!(
            "{}: it is one of the inputs, and would be overwritten",
            path.display()
        )
        .into());
    }

    load::check_standard_input(&inputs)?;
    let (mut snapshot, shortest_ns) = load::merged(&arguments.files, arguments.last)?;
    if !arguments.since.is_empty() {
        let (earlier, _) = load::merged(&arguments.since, None)?;
        snapshot = snapshot.since(&earlier).map_err(|error| format!("--{error}"))?;
    }
    let mut report = Report::new(
        &snapshot,
        arguments.all || matches!(format, ReportFormat::Html | ReportFormat::Folded),
    );
    report.shortest_window_ns = arguments.last.map(|_| shortest_ns);
    report.full |= arguments.top.is_some();
    report.spans.retain(|series| arguments.filter.iter().all(|text| matches(series, text)));
    if report.spans.is_empty() && !arguments.filter.is_empty() {
        return Err(format!("no span matches --filter {:?}", arguments.filter.join(" ")).into());
    }
    let weight = folded_weight(arguments, &snapshot)?;
    sort(&mut report.spans, arguments.sort);
    report.spans.truncate(arguments.top.map_or(usize::MAX, NonZeroUsize::get));

    // The checks that can fail come first, so that a failure leaves an existing output file as it
    // was.
    if format == ReportFormat::Csv {
        csv::check(&report)?;
    }
    let json = if format == ReportFormat::Json { json(&report)? } else { String::new() };
    let write = |out: &mut dyn Write| -> io::Result<()> {
        match format {
            ReportFormat::Text => write!(out, "{report}"),
            ReportFormat::Json => out.write_all(json.as_bytes()),
            ReportFormat::Csv => csv::write(out, &report),
            ReportFormat::Markdown => markdown::report(out, &report),
            ReportFormat::Folded => folded::write(out, &report, weight),
            ReportFormat::Html => out.write_all(html::page(&report).as_bytes()),
        }
    };
    let write_file = |path: &Path| {
        let mut file = BufWriter::new(File::create(path)?);
        write(&mut file).and_then(|()| file.flush())
    };
    match output {
        None => print(write)?,
        Some(path) => {
            write_file(path).map_err(|error| format!("cannot write {}: {error}", path.display()))?
        }
    }
    Ok(ExitCode::SUCCESS)
}
