//! Serves `/metrics`, the live page, and the control of a running process, over HTTP.
//!
//! A request goes to an [`HttpService`], which passes it to the *worker*, a background thread in
//! `worker.rs`. There `routes/` answers it. For a view such as "the last minute", the routes
//! subtract earlier totals, which `history.rs` keeps.
//!
//! Requests reach the service in two ways. An application can put the service on its own router. Or
//! the profiler opens a port of its own, where `listener.rs` takes the connections and `access.rs`
//! decides who may read what.

mod access;
mod address;
mod answer;
mod backend;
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
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use self::access::Access;
pub(crate) use self::backend::{Backend, Control, Switches};
pub use self::body::HttpBody;
pub use self::http_service::HttpService;
pub(crate) use self::listener::Listener;
pub(crate) use self::token::Token;
use self::worker::Worker;
use super::{Delivery, Output};
use crate::base::sync::lock_in_parent;
use crate::base::warn;
use crate::snapshot::Error;

/// The longest that `finish` waits for the port to close. The worker may be in the middle of an
/// answer.
const LONGEST_WAIT_TO_STOP: Duration = Duration::from_secs(1);

/// The HTTP server of one profiler. Its worker starts at once if there is a listener, and otherwise
/// when the application first asks for a service.
pub(crate) struct HttpServer {
    /// The address that the listener is bound to, if there is a listener.
    pub(crate) listen_address: Option<SocketAddr>,
    /// The URL of the listener's page, if there is a listener.
    pub(crate) page_address: Option<String>,
    state: Mutex<State>,
    /// The process that made the server.
    pid: u32,
}

enum State {
    Idle(Backend),
    Running(Worker),
    Stopped,
}

impl HttpServer {
    pub(crate) fn new(backend: Backend, listener: Option<Listener>) -> Result<Self, Error> {
        let listen_address = listener.as_ref().map(|listener| listener.address);
        let page_address =
            listener.as_ref().map(|listener| listener.access.page_address(listener.address));
        let state = match listener {
            None => State::Idle(backend),
            Some(listener) => {
                let address = listener.address;
                let failed =
                    |error: io::Error| Error::io(format!("cannot serve on {address}"), error);
                State::Running(Worker::start(backend, Some(listener)).map_err(failed)?)
            }
        };
        Ok(Self { listen_address, page_address, state: Mutex::new(state), pid: std::process::id() })
    }

    /// Returns a service for the application's router, and starts the worker if it is not running
    /// yet.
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

    /// Ends the worker, and waits at most `timeout` for its sockets to close.
    fn stop(&self, timeout: Duration) {
        if self.is_forked() {
            return;
        }
        let state = std::mem::replace(&mut *lock_in_parent(&self.state), State::Stopped);
        if let State::Running(worker) = state {
            worker.stop(timeout);
        }
    }

    /// Whether this process is a forked child. A child has no worker, and must not try to wake it:
    /// that could wait for ever for a lock that the worker held at the fork.
    fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        if self.is_forked() {
            // Dropping the worker's handle would try to wake the worker, so leak the handle.
            std::mem::forget(std::mem::replace(&mut self.state, Mutex::new(State::Stopped)));
        }
    }
}

/// The output that stops the server at `finish`, or when the profiler is dropped. It has no use for
/// the snapshots that it is given, since the routes take their own.
pub(crate) struct HttpOutput(pub(crate) Arc<HttpServer>);

impl Output for HttpOutput {
    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error> {
        if delivery.is_last {
            self.0.stop(delivery.deadline.time_left().min(LONGEST_WAIT_TO_STOP));
        }
        Ok(())
    }
}

impl Drop for HttpOutput {
    fn drop(&mut self) {
        self.0.stop(Duration::ZERO);
    }
}
