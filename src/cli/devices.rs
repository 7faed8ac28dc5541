//! The `devices` command, which lists the machine's GPUs and their readings.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{Fallible, print_text};
use crate::devices::Inventory;

/// Show the GPUs of this machine, or of a saved `nvidia-smi -q -x`
#[derive(clap::Args)]
pub(super) struct DevicesArguments {
    /// Read this output of `nvidia-smi -q -x`; `-` is standard input
    #[arg(long, value_name = "FILE")]
    xml: Option<PathBuf>,
    /// Print every reading, as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &DevicesArguments) -> Fallible<ExitCode> {
    let inventory = match &arguments.xml {
        None => Inventory::read()?,
        Some(path) if path.as_os_str() == "-" => Inventory::from_xml(std::io::stdin().lock())
            .map_err(|error| format!("standard input: {error}"))?,
        Some(path) => Inventory::from_xml_file(path)?,
    };
    print_text(if arguments.json { inventory.to_json() + "\n" } else { inventory.to_string() })?;
    Ok(ExitCode::SUCCESS)
}
