//! Answers requests, on the worker thread. `page.rs` has the routes that the live page uses.

mod formats;
mod page;
mod query;
mod route;
mod title;

use std::io;
use std::sync::Mutex;

use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use tokio::sync::OwnedSemaphorePermit;

use self::query::Query;
pub(super) use self::route::Route;
use super::answer::{Answer, HTML, Refusal, TEXT, answer, bad_request, with_headers};
use super::backend::{Backend, Switches};
use super::body::HttpBody;
use super::history::History;

use crate::base::sync::lock_in_parent;
use crate::export::scrape::{self, Served};
use crate::snapshot::{SlowCall, Snapshot, TIMELINE_IS_OFF};

const JSON: &str = "application/json";
const PERFETTO: &str = "application/octet-stream";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const PROMETHEUS_PROTOBUF: &str =
    "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited";

const DETAILS_ARE_HIDDEN: &str = "Details, such as the ids of requests, are left out. To see them, \
    open the address that the process printed when it started, or send its token as a bearer.";

/// Whether a reader may see the values of the fields that were chosen with `Builder::detail`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Details {
    Shown,
    Hidden,
}

/// A request that has been read in full, and has passed any check of access.
pub(super) struct AdmittedRequest {
    pub(super) route: Route,
    pub(super) request: Parts,
    pub(super) body: Bytes,
    pub(super) details: Details,
    /// For a dump of the timeline, the permit to run. Only a few dumps may run at once.
    pub(super) dump_permit: Option<OwnedSemaphorePermit>,
}

impl AdmittedRequest {
    /// Whether the request is for the whole timeline, and not for the timeline of one slow call.
    pub(super) fn is_for_a_dump(&self) -> bool {
        self.route == Route::Timeline && self.request.uri.query().unwrap_or_default().is_empty()
    }
}

/// The state that the routes need to make their answers.
pub(super) struct Routes {
    /// The name at the top of the page.
    title: String,
    backend: Backend,
    /// Only the worker thread takes this lock. The checkpoints hold no details, so any reader may
    /// use them.
    history: Mutex<History>,
}

impl Routes {
    pub(super) fn new(backend: Backend) -> Self {
        Self { title: title::of_this_service(), backend, history: Mutex::default() }
    }

    pub(super) fn answer(&self, admitted: AdmittedRequest) -> Result<Answer, Refusal> {
        if admitted.is_for_a_dump() {
            return self.dump(admitted);
        }
        let AdmittedRequest { route, request, body, details, .. } = admitted;
        let query = Query::of(&request);
        let mut answer = match route {
            Route::Metrics => self.metrics(&request)?,
            Route::Page => answer(HTML, self.page(&query, details)?),
            Route::PageData => {
                answer(JSON, self.page_data(query.last(None)?, query.span()?, details)?.to_string())
            }
            Route::Trend => answer(JSON, self.trend(&query, details)?.to_string()),
            Route::Call => answer(JSON, self.call(&query, details)?.to_string()),
            Route::Snapshot => answer(JSON, self.recent(query, details)?.to_json() + "\n"),
            Route::Report => answer(TEXT, self.report(query, details)?),
            Route::Timeline => answer(PERFETTO, self.one_call(&request, details)?),
            Route::Control => answer(JSON, self.control(&body)?),
        };
        if route == Route::Snapshot && details == Details::Hidden {
            // The JSON has no key to say that the details were left out, so a header says it. The
            // `tracing-gpu` program prints a warning when it sees this header.
            answer.headers_mut().insert("tracing-gpu-details", HeaderValue::from_static("hidden"));
        }
        formats::compress(&mut answer, &request.headers)?;
        Ok(answer)
    }

    /// Adds a checkpoint of the current totals to the history.
    pub(super) fn keep_history(&self) {
        let _ = self.snapshot_with_checkpoint(Details::Hidden);
    }

    /// Takes a snapshot, and removes its details if the reader may not see them. Every answer with
    /// figures is made from this, except a dump of the timeline, so no route can leak the details.
    fn snapshot(&self, details: Details) -> Result<Snapshot, Refusal> {
        let gone = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "the profiler is gone".to_owned());
        let mut snapshot = (self.backend.take_snapshot)().ok_or_else(gone)?;
        if details == Details::Hidden {
            snapshot.remove_details();
        }
        Ok(snapshot)
    }

    /// Takes a snapshot, and adds it to the history.
    fn snapshot_with_checkpoint(&self, details: Details) -> Result<Snapshot, Refusal> {
        let mut now = self.snapshot(details)?;
        lock_in_parent(&self.history).add(&mut now)?;
        Ok(now)
    }

    fn metrics(&self, request: &Parts) -> Result<Answer, Refusal> {
        // `/metrics` is open to all, but its exemplars need the `trace_id` detail. That is exported
        // only if it is a valid trace id, and neither format has any other detail.
        let snapshot = self.snapshot(Details::Shown)?;
        Ok(if formats::wants_protobuf(&request.headers) {
            answer(PROMETHEUS_PROTOBUF, scrape::as_protobuf(&snapshot, Served::Alone))
        } else {
            answer(PROMETHEUS_TEXT, scrape::as_text(&snapshot, Served::Alone))
        })
    }

    /// The snapshot of the window that the `last` parameter asks for, or of the whole run.
    fn recent(&self, query: Query, details: Details) -> Result<Snapshot, Refusal> {
        let last = query.only("last")?.last(None)?;
        let now = self.snapshot_with_checkpoint(details)?;
        Ok(lock_in_parent(&self.history).recent(now, last)?)
    }

    fn report(&self, query: Query, details: Details) -> Result<String, Refusal> {
        let report = self.recent(query, details)?;
        Ok(match details {
            Details::Shown => report.to_string(),
            Details::Hidden => format!("{report}\n{DETAILS_ARE_HIDDEN}\n"),
        })
    }

    /// Answers with the flight recorder's contents, which are read only as fast as the client takes
    /// them.
    fn dump(&self, admitted: AdmittedRequest) -> Result<Answer, Refusal> {
        let dump_timeline = match admitted.details {
            Details::Shown => &self.backend.dump_timeline,
            Details::Hidden => &self.backend.dump_timeline_without_details,
        };
        let is_off = || Refusal(StatusCode::NOT_FOUND, TIMELINE_IS_OFF.to_owned());
        let body = HttpBody::streamed(dump_timeline().ok_or_else(is_off)?, admitted.dump_permit);
        Ok(with_headers(PERFETTO, body))
    }

    /// Answers `/timeline.pftrace?call=7` with a file for Perfetto that shows the slow call of that
    /// number.
    fn one_call(&self, request: &Parts, details: Details) -> Result<Vec<u8>, Refusal> {
        let missing = |reason: &str| Refusal(StatusCode::NOT_FOUND, reason.to_owned());
        let number = request.uri.query().and_then(|query| query.strip_prefix("call="));
        let number = (number.and_then(|number| number.parse::<u64>().ok()))
            .ok_or_else(|| bad_request("expected only `call`, with a slow call's number"))?;
        let calls = self.snapshot(details)?.slow_calls;
        let call = calls.iter().find(|call| call.number == number);
        call.map(SlowCall::to_pftrace).ok_or_else(|| missing("no slow call of that number is kept"))
    }

    /// Carries out `POST /control`, and returns the settings as they are afterwards.
    fn control(&self, body: &[u8]) -> Result<String, Refusal> {
        let wanted: Switches = serde_json::from_slice(body).map_err(|error| {
            bad_request(format!(r#"expected JSON such as {{"filter": "info"}}: {error}"#))
        })?;
        let now = (self.backend.control)(wanted).map_err(bad_request)?;
        Ok(serde_json::to_string(&now).map_err(io::Error::from)? + "\n")
    }
}
