//! The output that writes report files. Each path is checked at start-up, so that a mistake shows
//! before the run and not after it, and each write replaces the file atomically.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use super::ticker::Ticker;
use super::{Delivery, DumpTimeline, Output, Ranks, TakeSnapshot};
use crate::base::sync::lock_in_parent;
use crate::base::warn;
#[cfg(feature = "html")]
use crate::render::{Report, html};
use crate::snapshot::{Error, Snapshot};

/// Writes all the report files at `flush` and `finish`, and at an interval if one was set.
pub(crate) struct ReportFiles {
    writer: Arc<Writer>,
    interval: Option<Duration>,
    ticker: Mutex<Option<Ticker>>,
}

/// The part of [`ReportFiles`] that the ticker's thread shares.
struct Writer {
    files: Vec<ReportFile>,
    dump_timeline: DumpTimeline,
    /// The `Snapshot::sequence_key` of the snapshot that the files hold, which is higher for a
    /// later snapshot. The ticker and `flush` can race, and an earlier snapshot must not replace a
    /// later one.
    written: Mutex<(u64, u64)>,
}

impl ReportFiles {
    pub(crate) fn new(
        files: Vec<ReportFile>,
        interval: Option<Duration>,
        dump_timeline: DumpTimeline,
    ) -> Result<Self, Error> {
        if interval.is_some() && files.is_empty() {
            return Err(Error::config(
                "report_interval or TRACING_GPU_REPORT_INTERVAL",
                "there is no file to rewrite; name one with report_file or TRACING_GPU_REPORT",
            ));
        }
        let writer = Arc::new(Writer { files, dump_timeline, written: Mutex::default() });
        Ok(Self { writer, interval, ticker: Mutex::default() })
    }
}

impl Output for ReportFiles {
    fn start(&mut self, take_snapshot: &TakeSnapshot) -> Result<(), Error> {
        let Some(interval) = self.interval else { return Ok(()) };
        let (writer, take_snapshot) = (self.writer.clone(), take_snapshot.clone());
        let mut was_failing = false;
        let tick = move || {
            let Some(failures) = take_snapshot().and_then(|now| writer.write(&now, false)) else {
                return;
            };
            // Warn when writes begin to fail and when they work again, and not at every tick.
            if !was_failing {
                for failure in &failures {
                    warn(failure);
                }
            }
            if was_failing && failures.is_empty() {
                warn("the report files can be written again");
            }
            was_failing = !failures.is_empty();
        };
        self.ticker = Mutex::new(Some(Ticker::start("tracing-gpu-out", interval, tick)?));
        Ok(())
    }

    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error> {
        let ticker = lock_in_parent(&self.ticker).take_if(|_| delivery.is_last);
        if let Some(ticker) = ticker {
            ticker.stop();
        }
        let failures = self.writer.write(delivery.snapshot, delivery.is_last).unwrap_or_default();
        match Error::join(failures) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

impl Writer {
    /// Writes every file, and returns the errors. If the files already hold a later snapshot, it
    /// writes nothing and returns `None`. The snapshot of `finish` is always written, and is never
    /// replaced.
    fn write(&self, snapshot: &Snapshot, is_last: bool) -> Option<Vec<Error>> {
        let (mut written, sequence_key) = (lock_in_parent(&self.written), snapshot.sequence_key());
        if sequence_key < *written && !is_last {
            return None;
        }
        *written = if is_last { (u64::MAX, u64::MAX) } else { sequence_key };
        Some(
            self.files
                .iter()
                .filter_map(|file| file.write(snapshot, &self.dump_timeline).err())
                .collect(),
        )
    }
}

/// One report file, whose path has had its placeholders filled in.
pub(crate) struct ReportFile {
    /// The path is absolute, since the program may change its working folder later.
    path: PathBuf,
    render: Render,
}

/// A function that writes the contents of one kind of file.
type Render = fn(&mut dyn Write, &Snapshot, &DumpTimeline) -> io::Result<()>;

/// Chooses the kind of file from a path's ending, such as `json`. The error says what is wrong with
/// the path.
fn render_for(ending: &str) -> Result<Render, &'static str> {
    match ending.to_ascii_lowercase().as_str() {
        "txt" => Ok(|file, snapshot, _| file.write_all(snapshot.to_string().as_bytes())),
        "json" => Ok(|file, snapshot, _| file.write_all((snapshot.to_json() + "\n").as_bytes())),
        #[cfg(feature = "html")]
        "html" => Ok(|file, snapshot, _| {
            file.write_all(html::page(&Report::new(snapshot, true)).as_bytes())
        }),
        #[cfg(not(feature = "html"))]
        "html" => Err("needs the `html` feature, which this build lacks"),
        "pftrace" if cfg!(feature = "timeline") => Ok(|file, _, dump_timeline| {
            if let Some(pieces) = dump_timeline() {
                for piece in pieces {
                    file.write_all(&piece)?;
                }
            }
            Ok(())
        }),
        "pftrace" => Err("needs the `timeline` feature, which this build lacks"),
        _ => Err(
            "must end in .txt for the report or .json for the snapshot, or in .html for the page \
             or .pftrace for the timeline",
        ),
    }
}

impl ReportFile {
    /// Fills in the placeholders of `path`, and checks that the file can be written. `setting` is
    /// the method or variable that gave the path, for errors.
    pub(crate) fn new(setting: &str, path: PathBuf, ranks: Ranks) -> Result<Self, Error> {
        let refuse = |problem: &str| Error::config(setting, format!("{path:?} {problem}"));
        let text = path.to_str().ok_or_else(|| refuse("is not valid UTF-8"))?;
        let render = render_for(text.rsplit_once('.').unwrap_or_default().1).map_err(refuse)?;
        // The time has no colons, which some file systems refuse.
        let time =
            humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "-");
        let host = gethostname::gethostname().to_string_lossy().replace(['/', '\\', '{', '}'], "_");
        let filled = ranks
            .fill_in(text)
            .replace("{time}", &time)
            .replace("{host}", &host)
            .replace("{pid}", &std::process::id().to_string());
        if filled.contains(['{', '}']) {
            return Err(refuse(
                "may hold only the placeholders {rank}, {pid}, {host}, {time} and {local_rank}",
            ));
        }
        let check = || {
            let file = Self { path: std::path::absolute(&filled)?, render };
            create_temporary_beside(&file.resolved_path())?;
            Ok(file)
        };
        check().map_err(|error: io::Error| {
            Error::io(format!("{setting}: cannot write {path:?}"), error)
        })
    }

    /// The path with symbolic links followed, so that a write replaces a link's target and not the
    /// link.
    fn resolved_path(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    fn write(&self, snapshot: &Snapshot, dump_timeline: &DumpTimeline) -> Result<(), Error> {
        let path = self.resolved_path();
        let replace = || {
            let mut temporary = create_temporary_beside(&path)?;
            (self.render)(&mut temporary, snapshot, dump_timeline)?;
            temporary.persist(&path)?;
            Ok(())
        };
        replace().map_err(|error| Error::io(format!("cannot write {path:?}"), error))
    }
}

/// Creates a temporary file in the same folder as `path`, so that it can be renamed to `path`.
fn create_temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    match path.metadata() {
        // A rename would fail on a folder, and would destroy a device or a pipe.
        Ok(found) if !found.is_file() => return Err(io::Error::other("it is not a plain file")),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    // Create the file here so that it gets the usual permissions. `tempfile` would make it private.
    let create = |temporary: &Path| std::fs::File::create_new(temporary);
    tempfile::Builder::new().prefix(".tracing-gpu-").make_in(path.parent().unwrap_or(path), create)
}
