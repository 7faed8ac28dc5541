//! The `tracing-gpu` program, run as a user runs it.

#[cfg(feature = "live")]
mod addresses_are_read_as_files;
mod devices_are_shown;
mod errors_and_stalls_are_listed;
mod gate;
mod kernels_are_reported;
mod reports_are_written;

use std::path::Path;
use std::process::{Command, Stdio};

/// A folder to run the program in.
pub struct Desk(tempfile::TempDir);

pub struct Outcome {
    pub status: i32,
    pub out: String,
    pub errors: String,
}

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn put(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path().join(name), contents).unwrap();
        self
    }

    /// The arguments are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tracing-gpu"));
        command
            .args(arguments.split(' '))
            .current_dir(self.path())
            .stdin(Stdio::null())
            .env_clear();
        command.env("PATH", self.path()).env("LD_LIBRARY_PATH", self.path());
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// What a run that succeeds prints.
    #[track_caller]
    pub fn out(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!((outcome.status, &*outcome.errors), (0, ""), "{}", outcome.out);
        outcome.out
    }

    /// What a run that fails with an error says.
    #[track_caller]
    pub fn error(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!((outcome.status, &*outcome.out), (2, ""), "{}", outcome.errors);
        outcome.errors
    }

    /// Runs it with a standard output that no one reads.
    pub fn run_into_closed_pipe(&self, arguments: &str) -> Outcome {
        let (_, writer) = std::io::pipe().unwrap();
        Outcome::of(self.command(arguments).stdout(writer))
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, errors] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), out, errors }
    }
}
