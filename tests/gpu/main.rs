//! The hardware suite. It needs an NVIDIA GPU and its driver, and fails without them.
//!
//! Each check has a process of its own, so it gets a global dispatcher and a fresh context, and a
//! ruined capture or a hang cannot reach the next. They run one at a time, since processes that
//! share a GPU take turns on it. Arguments choose the checks whose names contain them.

mod capture;
mod costs;
mod device;
mod devices;
mod figures;
mod kernels;
mod raw_records;
mod rig;
mod sharing;
mod streams;
mod times;

use std::error::Error;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use crate::device::Device;
use crate::rig::Rig;

type Fallible<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;
type Check = (&'static str, fn(&Rig) -> Fallible);

const TIME_LIMIT: Duration = Duration::from_secs(60);

macro_rules! checks {
    ($($check:path),* $(,)?) => { &[$((stringify!($check), $check)),*] };
}

const CHECKS: &[Check] = checks![
    times::match_kernels_of_known_length,
    times::match_plain_events,
    times::self_time_leaves_out_children,
    times::queue_delay_is_the_wait_behind_a_kernel,
    times::queue_delay_is_small_on_an_idle_stream,
    capture::on_this_thread_is_unchanged,
    capture::on_this_thread_survives_pending_events,
    capture::on_another_thread_survives_pending_events,
    streams::two_threads_have_their_own_per_thread_streams,
    streams::two_streams_are_timed_apart,
    sharing::one_connection_gives_no_wrong_delay,
    sharing::a_green_context_is_timed_or_counted_as_failed,
    devices::nvml_and_nvidia_smi_agree,
    devices::the_attached_device_is_sampled_while_it_works,
    costs::host_time_per_entry,
    costs::slowdown_of_a_loop,
    costs::records_that_fit_behind_a_kernel,
    costs::a_budget_is_kept_and_its_estimate_is_right,
    kernels::ids_come_with_callbacks_alone,
    kernels::match_events_on_kernels_of_known_length,
    kernels::cublas_is_seen,
    kernels::a_graph_keeps_its_layers,
    kernels::a_graph_keeps_its_layers_in_a_second_look,
    kernels::a_flush_does_not_ruin_a_capture,
    kernels::cost_of_a_launch,
    kernels::a_million_records_of_graphs_leak_nothing,
    kernels::an_exit_with_work_in_flight_is_clean,
    kernels::finish_does_not_wait_for_a_kernel,
    raw_records::are_saved,
];

fn run_here(name: &str) -> Fallible {
    let (_, check) = CHECKS.iter().find(|check| check.0 == name).ok_or("there is no such check")?;
    check(&Rig::new()?)
}

fn run_in_child(arguments: &[&str]) -> Fallible {
    let mut command = Command::new(std::env::current_exe()?);
    if arguments.contains(&"sharing::one_connection_gives_no_wrong_delay") {
        command.env("CUDA_DEVICE_MAX_CONNECTIONS", "1");
    }
    let mut child = command.args(arguments).spawn()?;
    let start = Instant::now();
    while start.elapsed() < TIME_LIMIT {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(status.to_string().into()),
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    }
    child.kill()?;
    child.wait()?;
    Err(format!("it did not end in {TIME_LIMIT:?}").into())
}

fn run_all(filters: &[&str]) -> Fallible {
    let is_chosen = |name: &&str| filters.is_empty() || filters.iter().any(|f| name.contains(f));
    let names: Vec<&str> = CHECKS.iter().map(|check| check.0).filter(is_chosen).collect();
    if names.is_empty() {
        return Err(format!("no check's name contains any of {filters:?}").into());
    }
    // In a child too: a context here would lock the checks out of a GPU in exclusive mode.
    run_in_child(&["--describe"])
        .map_err(|_| "the hardware suite needs a working NVIDIA GPU; no check was run")?;

    let mut failed = Vec::new();
    for &name in &names {
        println!("\n{name}");
        match run_in_child(&["--check", name]) {
            Ok(()) => println!("  ok"),
            Err(error) => {
                println!("  FAILED ({error})");
                failed.push(name);
            }
        }
    }
    println!("\n{} passed, {} failed", names.len() - failed.len(), failed.len());
    if failed.is_empty() { Ok(()) } else { Err(format!("failed: {}", failed.join(", ")).into()) }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        ["--describe"] => Device::open().and_then(|device| device.describe()),
        ["--check", name] => run_here(name),
        _ => run_all(&arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
