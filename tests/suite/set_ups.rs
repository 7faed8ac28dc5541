//! Runs one test under each of the three ways to install the profiler.

use tracing_gpu::{Builder, Profiler};
use tracing_subscriber::{EnvFilter, Layer};

use crate::logs::{logger, set_up};
use crate::support::Child;

/// Installs the profiler as the variable SETUP says. Except under `init`, a logger with this filter
/// is beside it.
pub fn install_beside(log_filter: &str, builder: Builder) -> Profiler {
    match std::env::var("SETUP").unwrap().as_str() {
        "init" => Profiler::clone(&std::mem::ManuallyDrop::new(builder.init().unwrap())),
        _ => set_up(builder, logger().with_filter(EnvFilter::new(log_filter))).unwrap(),
    }
}

/// Runs `body` in a process for each set-up, and returns the logs of the two that have a logger.
pub fn in_each_set_up(body: impl FnOnce()) -> [String; 2] {
    let child = Child::new(body);
    assert_eq!(child.run(&[("SETUP", "init")]), "");
    ["init_with", "layer last"].map(|setup| child.run(&[("SETUP", setup)]))
}
