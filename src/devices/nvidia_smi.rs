//! Runs `nvidia-smi` and reads its output, with a timeout, since it can hang for good on a broken
//! GPU.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::{Inventory, xml};
use crate::base::text::excerpt;

/// Reads a pipe to its end on a new thread, so that the caller can stop waiting for it. It reads at
/// most one byte more than the XML may have, which is enough to show that the output is too long.
fn read_on_a_thread(
    pipe: Option<impl Read + Send + 'static>,
) -> io::Result<mpsc::Receiver<Vec<u8>>> {
    let (send, output) = mpsc::channel();
    crate::base::threads::spawn("tracing-gpu-smi", move || {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            let _ = pipe.take(xml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        }
        send.send(bytes)
    })?;
    Ok(output)
}

/// Waits for the child to end. It gives the child's status, standard output and standard error, or
/// `None` if the time ran out.
fn wait(child: &mut Child, timeout: Duration) -> io::Result<Option<(ExitStatus, [Vec<u8>; 2])>> {
    let start = Instant::now();
    let time_left = || timeout.saturating_sub(start.elapsed());
    let pipes = [read_on_a_thread(child.stdout.take())?, read_on_a_thread(child.stderr.take())?];
    let [Ok(output), Ok(errors)] = pipes.map(|pipe| pipe.recv_timeout(time_left())) else {
        return Ok(None);
    };
    while child.try_wait()?.is_none() && !time_left().is_zero() {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(child.try_wait()?.map(|status| (status, [output, errors])))
}

pub(super) fn inventory(timeout: Duration) -> Result<Inventory, String> {
    let cannot_run = |error: io::Error| format!("cannot run it: {error}");
    let mut child = Command::new("nvidia-smi")
        .args(["-q", "-x"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_run)?;
    let ended = wait(&mut child, timeout);
    if !matches!(ended, Ok(Some(_))) {
        let _ = child.kill();
        // A process that is stuck in the driver does not die, so another thread waits for it.
        let _ = crate::base::threads::spawn("tracing-gpu-smi", move || child.wait());
    }
    let (status, [output, errors]) =
        ended.map_err(cannot_run)?.ok_or_else(|| format!("it did not end in {timeout:?}"))?;
    // The name of anyone's process can hold bytes that are not UTF-8, and that must not cost us the
    // whole inventory.
    let text = String::from_utf8_lossy(&output);
    // If one GPU is lost, `nvidia-smi` fails but still reports the others. So we look at its status
    // only if the output cannot be read.
    xml::read(text.as_bytes()).map_err(|problem| {
        if status.success() || output.len() > xml::MAX_BYTES {
            return problem;
        }
        let said = String::from_utf8_lossy(if errors.is_empty() { &output } else { &errors });
        format!("it failed ({status}) and said {}", excerpt(said.trim()))
    })
}
