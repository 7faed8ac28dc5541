//! How the time of `tracing-gpu report` grows with the number of ranks, and that of `diff` with the
//! number of slower series. It fails if either grows out of proportion.

mod support;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use serde_json::{Value, json};
use tracing_gpu::Snapshot;
use tracing_subscriber::prelude::*;

type Fallible<T> = Result<T, Box<dyn Error>>;

const SERIES: u64 = 1000;
const ENTRIES_A_SERIES: u64 = 50;
const RANKS: [usize; 2] = [100, 1000];
const SLOWER_SERIES: [usize; 3] = [2_500, 10_000, 40_000];
const ROUNDS: usize = 3;

static NOW: AtomicU64 = AtomicU64::new(0);

fn write_rank(folder: &Path, rank: u32) -> Fallible<PathBuf> {
    let builder = tracing_gpu::builder().label("id").rank(rank).clock(|| NOW.load(Relaxed));
    let (layer, profiler) = builder.build()?;
    let mut rng = fastrand::Rng::with_seed(rank.into());
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        for id in (0..SERIES * ENTRIES_A_SERIES).map(|entry| entry % SERIES) {
            tracing::info_span!("kernel", id)
                .in_scope(|| NOW.fetch_add(rng.u64(100_000..400_000), Relaxed));
        }
    });
    let path = folder.join(format!("{rank}.json"));
    std::fs::write(&path, profiler.snapshot().to_json())?;
    Ok(path)
}

/// The seconds that it takes to merge the files into one.
fn merge(files: &[PathBuf], output: &Path) -> Fallible<f64> {
    let start = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tracing-gpu"));
    assert!(command.arg("report").args(files).arg("-o").arg(output).status()?.success());
    let seconds = start.elapsed().as_secs_f64();
    let merged = Snapshot::from_json(&std::fs::read_to_string(output)?)?;
    let entries: u64 = merged.spans().iter().map(|series| series.entries()).sum();
    assert_eq!(entries, files.len() as u64 * SERIES * ENTRIES_A_SERIES);
    Ok(seconds)
}

/// The median seconds that `run` takes at each size. It gets the size's place, and the sizes take turns.
fn medians(sizes: &[usize], run: impl Fn(usize) -> Fallible<f64>) -> Fallible<Vec<f64>> {
    let mut times = vec![Vec::new(); sizes.len()];
    for _ in 0..ROUNDS {
        for (at, times) in times.iter_mut().enumerate() {
            times.push(run(at)?);
        }
    }
    Ok(times.into_iter().map(|times| support::median(times.into_iter())).collect())
}

/// The time for each item at one size, as a ratio to that at the first.
fn ratio(sizes: &[usize], seconds: &[f64], at: usize) -> f64 {
    seconds[at] / sizes[at] as f64 / (seconds[0] / sizes[0] as f64)
}

fn ranks(folder: &Path) -> Fallible<()> {
    let write = |rank: u32| write_rank(folder, rank);
    let files: Vec<PathBuf> = (0..RANKS[1] as u32).map(write).collect::<Fallible<_>>()?;
    let seconds = medians(&RANKS, |at| merge(&files[..RANKS[at]], &folder.join("merged.json")))?;
    println!("| Ranks | Read | Time | Time per rank, as a ratio to the first |\n|---|---|---|---|");
    for (at, ranks) in RANKS.into_iter().enumerate() {
        let mib = (files[0].metadata()?.len() * ranks as u64) >> 20;
        let ratio = ratio(&RANKS, &seconds, at);
        println!("| {ranks} | {mib} MiB | {:.2} s | {ratio:.2} |", seconds[at]);
    }
    Ok(support::check_growth("ranks", 10.0, seconds[1] / seconds[0])?)
}

/// A run in which each of `parents` spans calls a child of its own. A new run calls it twice as often,
/// so each parent is slower for a cause of its own, which is the most work for the gate.
fn gate_run(parents: usize, is_new: bool, number: u64) -> String {
    let child_entries = if is_new { 200 } else { 100 };
    let child_ns = child_entries * (1_000_000 + 1000 * number);
    let pair = |at: usize| {
        [
            json!({"name": format!("parent-{at}"), "entries": 100, "host_ns": child_ns}),
            json!({
                "name": format!("child-{at}"), "parent": 2 * at, "entries": child_entries,
                "host_ns": child_ns, "host_self_ns": child_ns,
            }),
        ]
    };
    let rows: Vec<Value> = (0..parents).flat_map(pair).collect();
    json!({"version": 1, "spans": rows, "tree": rows}).to_string()
}

/// Writes three runs a side, and returns the arguments that compare them.
fn write_sides(folder: &Path, series: usize) -> Fallible<Vec<PathBuf>> {
    let mut arguments = Vec::new();
    for side in ["old", "new"] {
        arguments.push(format!("--{side}").into());
        for number in 0..3 {
            let path = folder.join(format!("{side}-{series}-{number}.json"));
            std::fs::write(&path, gate_run(series, side == "new", number))?;
            arguments.push(path);
        }
    }
    Ok(arguments)
}

/// The seconds that it takes to find this many series slower.
fn diff(sides: &[PathBuf], series: usize) -> Fallible<f64> {
    let start = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tracing-gpu"));
    let output = command.args(["diff", "--min-share", "0%"]).args(sides).output()?;
    let seconds = start.elapsed().as_secs_f64();
    let text = String::from_utf8(output.stdout)?.replace(',', "");
    assert!(text.starts_with(&format!("regression: {series} slower")), "{:?}", text.lines().next());
    Ok(seconds)
}

fn slower_series(folder: &Path) -> Fallible<()> {
    let write = |&series: &usize| write_sides(folder, series);
    let sides: Vec<Vec<PathBuf>> = SLOWER_SERIES.iter().map(write).collect::<Fallible<_>>()?;
    let seconds = medians(&SLOWER_SERIES, |at| diff(&sides[at], SLOWER_SERIES[at]))?;
    println!("| Slower series | Time | Time per series, as a ratio to the first |\n|---|---|---|");
    for (at, series) in SLOWER_SERIES.into_iter().enumerate() {
        let ratio = ratio(&SLOWER_SERIES, &seconds, at);
        println!("| {series} | {:.2} s | {ratio:.2} |", seconds[at]);
    }
    Ok(support::check_growth("slower series", 16.0, seconds[2] / seconds[0])?)
}

fn main() -> Fallible<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    slower_series(folder.path())?;
    println!();
    ranks(folder.path())
}
