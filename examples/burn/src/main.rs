//! Profiles a model of unmodified burn, through cubecl's launch observer.

mod dispatches;
mod model;
mod observer;
#[cfg(test)]
mod tests;

use std::process::ExitCode;
use std::time::Instant;

use burn::tensor::{Device, DeviceKind, Tensor};
use tracing_gpu::{Builder, KernelTotals, Profiler, Snapshot};

use crate::model::Model;
use crate::observer::observe;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The passes in the report.
const PASSES: u64 = 5;
/// The pairs of passes over which the cost is measured. It is odd, so that one is the median.
const PAIRS: usize = 11;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    dispatches::install()?;
    let profiler = Builder::from_env()?.init()?;
    let device = Device::wgpu(DeviceKind::DefaultDevice);
    let adapter = device.identity().ok_or("burn does not name the adapter")?.name;
    println!("The adapter is {adapter}.\n");
    let (model, input) = (Model::new(&device), Model::random_input(&device));

    // The first pass makes the weights and compiles the kernels, so it is the warm-up.
    let unobserved = pass(&model, &input)?;
    let cost = Cost::measure(&profiler, &model, &input)?;
    profiler.clear();

    let observing = observe(&profiler)?;
    let (outputs, dispatches) = dispatches::count_during(|| {
        (0..PASSES).map(|_| pass(&model, &input)).collect::<Result<Vec<_>>>()
    });
    drop(observing);
    let snapshot = profiler.finish()?;

    println!();
    check_outputs(&outputs?, &unobserved)?;
    check_launches(&snapshot, dispatches)?;
    // A filter may leave out the layers' spans.
    if std::env::var_os("TRACING_GPU_FILTER").is_none() {
        check_spans(&snapshot)?;
    }
    cost.print(dispatches / PASSES);
    Ok(())
}

/// Reading the output waits for all of the pass's kernels.
fn pass(model: &Model, input: &Tensor<2>) -> Result<Vec<f32>> {
    Ok(model.forward(input.clone()).into_data().try_to_vec()?)
}

/// A NaN equals nothing, so a model that computes only those fails too.
fn check_outputs(observed: &[Vec<f32>], unobserved: &[f32]) -> Result<()> {
    if observed.iter().any(|output| output != unobserved) {
        return Err("the output differs with the observer".into());
    }
    println!("The output is the same with and without the observer.");
    Ok(())
}

fn check_launches(snapshot: &Snapshot, dispatches: u64) -> Result<()> {
    let launches: u64 = snapshot.kernels().iter().map(KernelTotals::count).sum();
    if launches != dispatches || launches == 0 {
        return Err(format!("the report has {launches} launches, and wgpu {dispatches}").into());
    }
    println!("The report's {launches} launches equal the {dispatches} dispatches in wgpu's log.");
    Ok(())
}

fn check_spans(snapshot: &Snapshot) -> Result<()> {
    for kernel in snapshot.kernels() {
        let (name, span) = (kernel.name(), kernel.span().map(|(span, _)| span));
        let is_right = match span {
            // These spans only hold layers, and launch nothing themselves.
            None | Some("forward" | "attention" | "mlp") => false,
            Some("residual") => name.contains("Add") && !name.contains("Mul"),
            Some("gate") => name.contains("Mul") && !name.contains("Add"),
            Some(_) => true,
        };
        if !is_right {
            return Err(format!("{name} is under {}", span.unwrap_or("no span")).into());
        }
    }
    for span in ["residual", "gate"] {
        let series = snapshot.find(span, &[]).ok_or(format!("{span} has no row"))?;
        if series.launches() != Some(series.entries()) {
            return Err(format!("{span} does not have one launch for each entry").into());
        }
    }
    println!("Each kernel is under a layer: residual has only Add, and gate only Mul.");
    Ok(())
}

/// The milliseconds that passes took, in ascending order.
struct Cost {
    unobserved: Vec<f64>,
    observed: Vec<f64>,
    /// How much longer the observed pass of each pair took.
    added: Vec<f64>,
}

impl Cost {
    /// The two kinds of pass take turns, so that a change in the machine's load slows both.
    fn measure(profiler: &Profiler, model: &Model, input: &Tensor<2>) -> Result<Self> {
        let timed_pass = || {
            let start = Instant::now();
            pass(model, input).map(|_| start.elapsed().as_secs_f64() * 1e3)
        };
        let mut cost = Self { unobserved: Vec::new(), observed: Vec::new(), added: Vec::new() };
        for _ in 0..PAIRS {
            let unobserved = timed_pass()?;
            let observing = observe(profiler)?;
            let observed = timed_pass()?;
            drop(observing);
            cost.unobserved.push(unobserved);
            cost.observed.push(observed);
            cost.added.push(observed - unobserved);
        }
        for times in [&mut cost.unobserved, &mut cost.observed, &mut cost.added] {
            times.sort_by(f64::total_cmp);
        }
        Ok(cost)
    }

    fn print(&self, launches: u64) {
        let (unobserved, observed) = (self.unobserved[PAIRS / 2], self.observed[PAIRS / 2]);
        println!(
            "A pass of {launches} launches takes {unobserved:.1} ms, \
             and {observed:.1} ms with the observer."
        );
        let [least, median, most] =
            [0, PAIRS / 2, PAIRS - 1].map(|at| self.added[at] / launches as f64);
        println!(
            "Timing costs {median:.3} ms a launch \
             (the median of {PAIRS} pairs, which range from {least:.3} to {most:.3})."
        );
    }
}
