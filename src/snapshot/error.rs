//! The crate's one error type.

use std::fmt;

use crate::snapshot::Snapshot;

/// Why an operation failed. The message names the variable, argument or file at fault.
pub struct Error {
    kind: ErrorKind,
    message: String,
    snapshot: Option<Box<Snapshot>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ErrorKind {
    Config,
    SubscriberSet,
    Io,
    Cuda,
    Devices,
    Instrument,
    Export,
    Snapshot,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), snapshot: None }
    }

    pub(crate) fn config(setting: &str, problem: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, format!("{setting}: {problem}"))
    }

    pub(crate) fn with_snapshot(mut self, snapshot: Snapshot) -> Self {
        self.snapshot = Some(Box::new(snapshot));
        self
    }

    /// Whether an argument or an environment variable was unusable.
    pub fn is_config(&self) -> bool {
        self.kind == ErrorKind::Config
    }

    /// Whether `init` found that the process already has a global subscriber.
    pub fn is_subscriber_set(&self) -> bool {
        self.kind == ErrorKind::SubscriberSet
    }

    /// Whether the system refused something, such as a write to a report file.
    pub fn is_io(&self) -> bool {
        self.kind == ErrorKind::Io
    }

    /// Whether the CUDA driver is missing or unusable, or refused a stream.
    pub fn is_cuda(&self) -> bool {
        self.kind == ErrorKind::Cuda
    }

    /// Whether the GPUs could not be listed, or `nvidia-smi`'s XML could not be read.
    pub fn is_devices(&self) -> bool {
        self.kind == ErrorKind::Devices
    }

    /// Whether a timer or a ledger refused an operation, and so changed nothing.
    pub fn is_instrument(&self) -> bool {
        self.kind == ErrorKind::Instrument
    }

    /// Whether the collector did not take an export, though the reports were written.
    pub fn is_export(&self) -> bool {
        self.kind == ErrorKind::Export
    }

    /// Whether a snapshot could not be read, merged or subtracted.
    pub fn is_snapshot(&self) -> bool {
        self.kind == ErrorKind::Snapshot
    }

    /// The totals that [`finish`](crate::Profiler::finish) or [`flush`](crate::Profiler::flush)
    /// failed to deliver, so that they are not lost.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The message alone, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tracing-gpu: {}", self.message)
    }
}

impl std::error::Error for Error {}
