//! A named thread that does something at an interval.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::snapshot::Error;

/// Dropping it ends the thread too, without waiting for it.
pub(crate) struct Ticker {
    keep_going: Sender<()>,
    thread: JoinHandle<()>,
}

impl Ticker {
    pub(crate) fn start(
        name: &str,
        interval: Duration,
        mut tick: impl FnMut() + Send + 'static,
    ) -> Result<Self, Error> {
        let (keep_going, stopped) = mpsc::channel();
        let run = move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        };
        match crate::base::threads::spawn(name, run) {
            Ok(thread) => Ok(Self { keep_going, thread }),
            Err(error) => Err(Error::io(format!("cannot start {name}"), error)),
        }
    }

    /// Waits for a tick that is under way.
    pub(crate) fn stop(self) {
        drop(self.keep_going);
        let _ = self.thread.join();
    }
}
