//! The `tracing-gpu` program, which has the commands `report`, `diff` and `devices`.
//!
//! In this folder, the doc comments on the types that derive from clap are the program's help text.

mod devices;
mod diff;
mod fetch;
mod gate;
mod load;
mod report;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::base::text::printable;

/// Reads the snapshots that the tracing-gpu layer writes, and shows this machine's GPUs.
///
/// The exit status is 0 when all is well, 1 for a regression, and 2 for an error.
#[derive(Parser)]
#[command(name = "tracing-gpu", version)]
enum Command {
    Report(report::ReportArguments),
    Diff(diff::DiffArguments),
    Devices(devices::DevicesArguments),
}

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// Writes to standard output. It is no error if the reader closes the pipe early, as `head` does.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Fallible<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

fn print_text(text: impl Display) -> Fallible<()> {
    print(|out| write!(out, "{text}"))
}

/// The `main` of the `tracing-gpu` program. It is not part of the API.
#[doc(hidden)]
pub fn cli_main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Report(arguments) => report::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Devices(arguments) => devices::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        crate::base::warn(printable(&error.to_string()));
        ExitCode::from(2)
    })
}
