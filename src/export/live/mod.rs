//! `/metrics`, the live page, and control of a running process, over HTTP.
//!
//! A request goes to an [`HttpService`], which passes it to the thread of `worker`. There `routes`
//! answers it, with the `history` that "the last minute" needs. An application can put that service
//! on its own router. Our own port is one more user of it: `listener` takes the connections, and
//! `access` decides who may read what.

mod access;
mod address;
mod answer;
mod body;
mod checkpoint;
mod history;
mod http_service;
mod listener;
mod login;
mod routes;
mod token;
mod worker;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::access::Access;
pub use self::body::HttpBody;
pub use self::http_service::HttpService;
pub(crate) use self::listener::Listener;
pub(crate) use self::token::Token;
use self::worker::Worker;
use super::{Delivery, Dumps, Sink, Snapshots};
use crate::base::sync::lock_in_parent;
use crate::base::warn;
use crate::snapshot::Error;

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
    /// In an answer, why the change may not be what its sender meant.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub(crate) warning: Option<String>,
}

/// Makes all of the changes or none, and returns the settings as they are then.
pub(crate) type Control = Arc<dyn Fn(Switches) -> Result<Switches, Error> + Send + Sync>;

/// What the routes read and change. None of it keeps the profiler alive.
#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) snapshots: Snapshots,
    pub(crate) dumps: Dumps,
    pub(crate) dumps_without_details: Dumps,
    pub(crate) control: Control,
    /// The token that the user set, which `/control` needs.
    pub(crate) token: Option<Token>,
}

/// One profiler's thread for HTTP. It starts with the listener, or else when the application first
/// asks for a service.
pub(crate) struct Web {
    state: Mutex<State>,
    pid: u32,
}

enum State {
    Idle(Backend),
    Running(Worker),
    Stopped,
}

impl Web {
    pub(crate) fn new(backend: Backend, listener: Option<Listener>) -> Result<Self, Error> {
        let state = match listener {
            None => State::Idle(backend),
            Some(listener) => {
                let address = listener.address;
                let failed =
                    |error: io::Error| Error::io(format!("cannot serve on {address}"), error);
                State::Running(Worker::start(backend, Some(listener)).map_err(failed)?)
            }
        };
        Ok(Self { state: Mutex::new(state), pid: std::process::id() })
    }

    pub(crate) fn service(&self) -> HttpService {
        if self.is_forked() {
            return HttpService::unavailable(http_service::IS_FORKED);
        }
        let state = &mut *lock_in_parent(&self.state);
        if let State::Idle(backend) = state {
            match Worker::start(backend.clone(), None) {
                Ok(worker) => *state = State::Running(worker),
                Err(error) => {
                    let problem = format!("cannot start the thread of `http_service`: {error}");
                    warn(&problem);
                    return HttpService::unavailable(&problem);
                }
            }
        }
        match state {
            State::Running(worker) => worker.service.clone(),
            _ => HttpService::unavailable(http_service::HAS_FINISHED),
        }
    }

    fn stop(&self, patience: Duration) {
        if self.is_forked() {
            return;
        }
        let state = std::mem::replace(&mut *lock_in_parent(&self.state), State::Stopped);
        if let State::Running(worker) = state {
            worker.stop(patience);
        }
    }

    /// A forked child has no such thread, and waking it could wait for a lock that it held.
    fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        if self.is_forked() {
            std::mem::forget(std::mem::replace(&mut self.state, Mutex::new(State::Stopped)));
        }
    }
}

/// The sink that ends the thread at `finish`, or when the profiler is dropped.
pub(crate) struct WebSink(pub(crate) Arc<Web>);

impl Sink for WebSink {
    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error> {
        if delivery.is_last {
            self.0.stop(delivery.deadline.time_left().min(PATIENCE));
        }
        Ok(())
    }
}

impl Drop for WebSink {
    fn drop(&mut self) {
        self.0.stop(Duration::ZERO);
    }
}
