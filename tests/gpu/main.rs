//! The checks of the hardware suite. They need an NVIDIA GPU and its driver, and fail without them.
//!
//! `run.sh` in this folder starts this program once for each check. So a check gets a global
//! dispatcher and a fresh context, and a ruined capture or a hang cannot reach the next one.

mod capture;
mod checks;
mod costs;
mod cublas;
mod device;
mod devices;
mod figures;
mod graphs;
mod idle;
mod kernels;
mod launches;
mod machine;
mod raw_records;
mod report;
mod rig;
mod sharing;
mod streams;
mod switching;
mod times;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

type Fallible<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const USAGE: &str = "run the suite with run.sh, or give --list, --describe, --start-cupti, or \
                     --check NAME FOLDER";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        ["--list"] => {
            checks::list();
            Ok(())
        }
        ["--describe"] => machine::describe(),
        ["--start-cupti"] => machine::start_cupti(),
        ["--check", name, folder] => checks::run(name, Path::new(folder)),
        _ => Err(USAGE.into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
