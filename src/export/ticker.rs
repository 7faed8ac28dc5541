//! A background thread that calls a function at an interval.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::snapshot::Error;

/// The handle of the thread. Dropping it ends the thread, without waiting for it as `stop` does.
pub(crate) struct Ticker {
    /// Nothing is ever sent on this channel. The thread ends when the sender is dropped.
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

    /// Ends the thread, and waits for any tick that is under way.
    pub(crate) fn stop(self) {
        drop(self.keep_going);
        let _ = self.thread.join();
    }
}
