//! The profiler beside loggers: it loses no span, and they write what they would without it.

mod hidden_spans_can_be_looked_up;
mod other_layers_work_as_alone;
mod random_programs_log_the_same;
mod spans_in_arguments_count;

use tracing_gpu::{Builder, Profiler};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, fmt, registry};

use crate::support::Child;

pub type Layers = Box<dyn Layer<Registry> + Send + Sync>;

/// A logger whose lines are the same in every run.
pub fn logger() -> impl Layer<Registry> {
    fmt::layer().without_time().with_ansi(false).with_writer(std::io::stderr)
}

pub fn at_info() -> impl Layer<Registry> {
    logger().with_filter(LevelFilter::INFO)
}

/// Installs `layers` in the way that the variable SETUP names. There is no profiler in `without`.
pub fn set_up(builder: Builder, layers: impl Layer<Registry> + Send + Sync) -> Option<Profiler> {
    match std::env::var("SETUP").unwrap().as_str() {
        "without" => registry().with(layers).init(),
        "init_with" => {
            let guard = std::mem::ManuallyDrop::new(builder.init_with(layers).unwrap());
            return Some(Profiler::clone(&guard));
        }
        order @ ("layer first" | "layer last") => {
            let (ours, profiler) = builder.build().unwrap();
            let filter = profiler.filter();
            match order {
                "layer first" => {
                    registry().with(vec![ours.with_filter(filter).boxed(), layers.boxed()]).init()
                }
                _ => registry().with(layers).with(ours.with_filter(filter)).init(),
            }
            return Some(profiler);
        }
        other => panic!("no set-up is called {other}"),
    }
    None
}

/// Runs the child without us and under `init_with`, and returns the log that both must write.
#[track_caller]
pub fn same_log(child: &Child, variables: &[(&str, &str)]) -> String {
    let run = |setup| child.run(&[variables, &[("SETUP", setup)]].concat());
    let (without, with) = (run("without"), run("init_with"));
    for (line, (without, with)) in without.lines().zip(with.lines()).enumerate() {
        assert_eq!(without, with, "line {line} with {variables:?}");
    }
    assert_eq!(without, with, "{variables:?}");
    with
}
