//! The crate's one error type.

use std::panic::AssertUnwindSafe;
use std::{fmt, io};

use crate::snapshot::Snapshot;

/// Why an operation failed. The message names the variable, argument or file at fault, and the
/// cause.
///
/// If [`is_io`](Self::is_io) is true, [`source`](std::error::Error::source) gives the [`io::Error`]
/// of the first failure. The message has that error's words too, since many programs print only the
/// message. With the source, a program can tell a missing folder from a full disk:
///
/// ```
/// use std::{error::Error, io};
///
/// let error = tracing_gpu::builder().report_file("/no/such/folder/run.json").init().unwrap_err();
/// let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
/// assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::NotFound));
/// ```
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// An `io::Error` is not `UnwindSafe`. The wrapper keeps `Error` usable across `catch_unwind`.
    source: Option<AssertUnwindSafe<io::Error>>,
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
        Self { kind, message: message.into(), source: None, snapshot: None }
    }

    /// An error for an operation that the system refused. Its message is `action`, followed by the
    /// message of `cause`.
    pub(crate) fn io(action: impl fmt::Display, cause: io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("{action}: {cause}")).with_source(cause)
    }

    /// Joins several errors into one, which has all their messages, and the kind and the source of
    /// the first. It returns `None` for an empty list.
    pub(crate) fn join(errors: Vec<Self>) -> Option<Self> {
        errors.into_iter().reduce(|first, next| Self {
            message: format!("{}; {}", first.message, next.message),
            ..first
        })
    }

    pub(crate) fn with_source(mut self, cause: io::Error) -> Self {
        self.source = Some(AssertUnwindSafe(cause));
        self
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

    /// Whether a timer or a ledger refused an operation. A refused operation changes nothing.
    pub fn is_instrument(&self) -> bool {
        self.kind == ErrorKind::Instrument
    }

    /// Whether an OTLP collector did not accept an export. The other reports were still written.
    pub fn is_export(&self) -> bool {
        self.kind == ErrorKind::Export
    }

    /// Whether a snapshot could not be read, merged or subtracted.
    pub fn is_snapshot(&self) -> bool {
        self.kind == ErrorKind::Snapshot
    }

    /// The snapshot that [`finish`](crate::Profiler::finish) or [`flush`](crate::Profiler::flush)
    /// failed to deliver. The error carries it so that the totals are not lost.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Prints the message instead of the fields, because a `main` that returns an error prints it with
/// `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tracing-gpu: {}", self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.source.as_ref()?.0)
    }
}
