//! Reads snapshots from files and from running processes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::Fallible;
use super::fetch::Address;
use crate::base::input;
use crate::snapshot::{MAX_JSON_BYTES, Merger, Snapshot};

/// A merge shows a progress bar only once it has taken this long.
const TIME_BEFORE_PROGRESS: Duration = Duration::from_millis(300);

/// What to call an input in messages. An address is given without its token and login.
pub(super) fn name(path: &Path) -> String {
    match address(path) {
        Some(address) => address.to_string(),
        None if path == Path::new("-") => "standard input".to_owned(),
        None => path.display().to_string(),
    }
}

/// Fails if `-` is given more than once, since a second read of standard input would find it empty.
pub(super) fn check_standard_input(paths: &[impl AsRef<Path>]) -> Fallible<()> {
    match paths.iter().filter(|path| path.as_ref() == Path::new("-")).count() {
        0 | 1 => Ok(()),
        _ => Err("`-` is given more than once, but standard input holds one snapshot".into()),
    }
}

/// The argument as an address, such as `http://host:9464`, if it is one.
fn address(path: &Path) -> Option<Address<'_>> {
    Address::parse(path.to_str()?)
}

/// Reads one snapshot from a file, standard input or an address. With `last`, it asks for about
/// that much of the recent past, which only a running process can give.
pub(super) fn one(path: &Path, last: Option<Duration>) -> Fallible<Snapshot> {
    let read = || -> Fallible<Snapshot> {
        let text = match address(path) {
            Some(address) => address.snapshot_json(last)?,
            None if last.is_some() => {
                return Err("--last goes only with addresses; for files, use --since".into());
            }
            None if path == Path::new("-") => input::text(std::io::stdin().lock(), MAX_JSON_BYTES)?,
            None => input::file_text(File::open(path)?, MAX_JSON_BYTES)?,
        };
        Ok(Snapshot::from_json(&text)?)
    };
    read().map_err(|error| format!("{}: {error}", name(path)).into())
}

/// Reads and merges snapshots, with only one of them in memory at a time. It also returns the
/// length in nanoseconds of the shortest time that any of them covers.
pub(super) fn merged(paths: &[PathBuf], last: Option<Duration>) -> Fallible<(Snapshot, u64)> {
    if let [only] = paths {
        let snapshot = one(only, last)?;
        let elapsed_ns = snapshot.elapsed_ns;
        return Ok((snapshot, elapsed_ns));
    }
    let progress =
        ProgressBar::with_draw_target(Some(paths.len() as u64), ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template("merging {pos}/{len} {wide_bar} {eta}")?)
            .with_finish(ProgressFinish::AndClear);
    let (mut merger, mut shortest_ns) = (Merger::default(), u64::MAX);
    for path in paths {
        let snapshot = one(path, last)?;
        merger.add(&name(path), &snapshot)?;
        shortest_ns = shortest_ns.min(snapshot.elapsed_ns);
        if progress.is_hidden() && progress.elapsed() > TIME_BEFORE_PROGRESS {
            // The bar is drawn only if standard error is a terminal.
            progress.set_draw_target(ProgressDrawTarget::stderr());
        }
        progress.inc(1);
    }
    Ok((merger.finish(), shortest_ns))
}
