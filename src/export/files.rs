//! The sink that writes report files, each of which is checked at start-up and replaced atomically.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use super::ticker::Ticker;
use super::{Delivery, Dumps, Ranks, Sink, Snapshots};
use crate::base::sync::lock_in_parent;
use crate::base::warn;
#[cfg(feature = "html")]
use crate::render::{Report, html};
use crate::snapshot::{Error, Snapshot};

pub(crate) struct Files {
    writer: Arc<Writer>,
    interval: Option<Duration>,
    ticker: Mutex<Option<Ticker>>,
}

struct Writer {
    files: Vec<ReportFile>,
    dumps: Dumps,
    /// The age of the snapshot in the files, which no older one may replace.
    written: Mutex<(u64, u64)>,
}

impl Files {
    pub(crate) fn new(
        files: Vec<ReportFile>,
        interval: Option<Duration>,
        dumps: Dumps,
    ) -> Result<Self, Error> {
        if interval.is_some() && files.is_empty() {
            return Err(Error::config(
                "report_interval or TRACING_GPU_REPORT_INTERVAL",
                "there is no file to rewrite; name one with report_file or TRACING_GPU_REPORT",
            ));
        }
        let writer = Arc::new(Writer { files, dumps, written: Mutex::default() });
        Ok(Self { writer, interval, ticker: Mutex::default() })
    }
}

impl Sink for Files {
    fn start(&mut self, snapshots: &Snapshots) -> Result<(), Error> {
        let Some(interval) = self.interval else { return Ok(()) };
        let (writer, snapshots, mut was_failing) = (self.writer.clone(), snapshots.clone(), false);
        let tick = move || {
            let Some(failures) = snapshots().and_then(|now| writer.write(&now, false)) else {
                return;
            };
            // It speaks as an outage begins and as it ends, not at each tick.
            failures.iter().filter(|_| !was_failing).for_each(warn);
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
        ticker.into_iter().for_each(Ticker::stop);
        let failures = self.writer.write(delivery.snapshot, delivery.is_last).unwrap_or_default();
        Error::join(failures).map_or(Ok(()), Err)
    }
}

impl Writer {
    /// Writes every file, and returns what went wrong. It gives `None` if they hold a newer snapshot.
    fn write(&self, snapshot: &Snapshot, is_last: bool) -> Option<Vec<Error>> {
        let (mut written, age) = (lock_in_parent(&self.written), snapshot.age());
        if age < *written && !is_last {
            return None;
        }
        *written = if is_last { (u64::MAX, u64::MAX) } else { age };
        Some(self.files.iter().filter_map(|file| file.write(snapshot, &self.dumps).err()).collect())
    }
}

pub(crate) struct ReportFile {
    /// It is absolute, since the program may change its working folder.
    path: PathBuf,
    render: Render,
}

/// Writes the contents of one kind of file.
type Render = fn(&mut dyn Write, &Snapshot, &Dumps) -> io::Result<()>;

/// The kind of file that a path's ending asks for, or what is wrong with the path.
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
        "pftrace" if cfg!(feature = "timeline") => Ok(|file, _, dumps| {
            dumps().into_iter().flatten().try_for_each(|piece| file.write_all(&piece))
        }),
        "pftrace" => Err("needs the `timeline` feature, which this build lacks"),
        _ => Err(
            "must end in .txt for the report or .json for the snapshot, or in .html for the page \
             or .pftrace for the timeline",
        ),
    }
}

impl ReportFile {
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
            stage(&file.path()).map(|_| file)
        };
        check().map_err(|error: io::Error| {
            Error::io(format!("{setting}: cannot write {path:?}"), error)
        })
    }

    fn path(&self) -> PathBuf {
        // Replace what a link points to, not the link.
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    fn write(&self, snapshot: &Snapshot, dumps: &Dumps) -> Result<(), Error> {
        let path = self.path();
        let replace = || {
            let mut staged = stage(&path)?;
            (self.render)(&mut staged, snapshot, dumps)?;
            staged.persist(&path)?;
            Ok(())
        };
        replace().map_err(|error| Error::io(format!("cannot write {path:?}"), error))
    }
}

/// A temporary file from which a rename can reach `path`.
fn stage(path: &Path) -> io::Result<NamedTempFile> {
    match path.metadata() {
        // A rename would fail on a folder, and would destroy a device or a pipe.
        Ok(found) if !found.is_file() => return Err(io::Error::other("it is not a plain file")),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    // Opened by hand so that it gets the usual permissions, where `tempfile` would keep it private.
    let create = |staged: &Path| std::fs::File::create_new(staged);
    tempfile::Builder::new().prefix(".tracing-gpu-").make_in(path.parent().unwrap_or(path), create)
}
