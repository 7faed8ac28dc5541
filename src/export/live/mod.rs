//! The listener: `/metrics`, the live page, and control of a running process.
//!
//! One thread does all of it. `server` takes the connections and caps them, `routes` answers a
//! request once `access` has let it in, and `history` keeps what is needed for "the last minute".

mod access;
mod address;
mod answer;
mod body;
mod checkpoint;
mod history;
mod routes;
mod server;

use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

pub(crate) use self::access::Token;
use self::routes::Routes;
use super::{Delivery, Dumps, Sink, Snapshots};
use crate::base::sync::lock_in_parent;
use crate::base::threads;
use crate::snapshot::{Error, ErrorKind};

/// How long `finish` waits for the port to close. The thread may be in the middle of an answer.
const PATIENCE: Duration = Duration::from_secs(1);

/// The settings that `POST /control` can change. In a request, `None` leaves one as it is.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Switches {
    pub(crate) enabled: Option<bool>,
    pub(crate) filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kernels: Option<bool>,
}

/// Makes all of the changes or none, and returns the settings as they are then.
pub(crate) type Control = Box<dyn Fn(Switches) -> Result<Switches, Error> + Send + Sync>;

/// The sink that serves HTTP. Its thread ends at `finish`, or when this is dropped.
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    /// What `start` gives to the thread.
    parts: Option<(TcpListener, Option<Token>, Control, Dumps)>,
    thread: Mutex<Option<Running>>,
    pid: u32,
}

struct Running {
    /// Dropping it ends the thread.
    keep_going: oneshot::Sender<()>,
    /// It is disconnected once the port is closed.
    is_open: Receiver<()>,
}

impl Listener {
    /// Takes the port. `setting` is the method or the variable that gave the address.
    pub(crate) fn bind(
        (setting, address): (&str, &str),
        rank: Option<u32>,
        token: Option<Token>,
        control: Control,
        dumps: Dumps,
    ) -> Result<Self, Error> {
        let (socket, address) = address::bind(setting, address, rank.unwrap_or(0))?;
        let parts = Some((socket, token, control, dumps));
        Ok(Self { address, parts, thread: Mutex::default(), pid: std::process::id() })
    }
}

impl Sink for Listener {
    fn start(&mut self, snapshots: &Snapshots) -> Result<(), Error> {
        let Some((socket, token, control, dumps)) = self.parts.take() else { return Ok(()) };
        let routes = Arc::new(Routes::new(snapshots.clone(), dumps, token, control));
        let ((keep_going, stop), (open, is_open)) = (oneshot::channel(), mpsc::channel());
        let start = || {
            let server = server::Server::new(socket)?;
            threads::spawn("tracing-gpu-web", move || {
                threads::leave_unprofiled();
                server.run(routes, stop);
                drop(open);
            })
        };
        start().map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot serve on {}: {error}", self.address))
        })?;
        self.thread = Mutex::new(Some(Running { keep_going, is_open }));
        Ok(())
    }

    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error> {
        let thread = lock_in_parent(&self.thread).take_if(|_| delivery.is_last);
        if let Some(Running { keep_going, is_open }) = thread {
            drop(keep_going);
            let _ = is_open.recv_timeout(delivery.deadline.time_left().min(PATIENCE));
        }
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A forked child has no such thread, and waking it could wait for a lock that it held.
        if self.pid != std::process::id() {
            std::mem::forget(std::mem::take(&mut self.thread));
        }
    }
}
