//! Answers one request, on our thread.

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
use super::body::HttpBody;
use super::history::History;
use super::{Backend, Switches};
use crate::base::sync::lock_in_parent;
use crate::export::scrape::{self, Company};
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

/// A whole request, which has been let in.
pub(super) struct Question {
    pub(super) route: Route,
    pub(super) request: Parts,
    pub(super) body: Bytes,
    pub(super) details: Details,
    /// Its place among the dumps of the timeline that may be under way at once.
    pub(super) dump_turn: Option<OwnedSemaphorePermit>,
}

impl Question {
    /// Whether it asks for the whole timeline, and not for one call.
    pub(super) fn is_for_a_dump(&self) -> bool {
        self.route == Route::Timeline && self.request.uri.query().unwrap_or_default().is_empty()
    }
}

pub(super) struct Routes {
    /// The name at the top of the page.
    title: String,
    backend: Backend,
    /// Only our thread takes this lock. The checkpoints have no details.
    history: Mutex<History>,
}

impl Routes {
    pub(super) fn new(backend: Backend) -> Self {
        Self { title: title::of_this_service(), backend, history: Mutex::default() }
    }

    pub(super) fn answer(&self, question: Question) -> Result<Answer, Refusal> {
        if question.is_for_a_dump() {
            return self.dump(question);
        }
        let Question { route, request, body, details, .. } = question;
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
            Route::Control => answer(JSON, self.change(&body)?),
        };
        if route == Route::Snapshot && details == Details::Hidden {
            // The JSON has no place to say so, and `tracing-gpu` warns of it.
            answer.headers_mut().insert("tracing-gpu-details", HeaderValue::from_static("hidden"));
        }
        formats::compress(&mut answer, &request.headers)?;
        Ok(answer)
    }

    pub(super) fn keep_history(&self) {
        let _ = self.tick(Details::Hidden);
    }

    /// Every answer but a dump is made from this, so none can have details that its reader may not see.
    fn snapshot(&self, details: Details) -> Result<Snapshot, Refusal> {
        let gone = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "the profiler is gone".to_owned());
        let mut snapshot = (self.backend.snapshots)().ok_or_else(gone)?;
        if details == Details::Hidden {
            snapshot.remove_details();
        }
        Ok(snapshot)
    }

    /// Takes a snapshot, and adds it to the history.
    fn tick(&self, details: Details) -> Result<Snapshot, Refusal> {
        let mut now = self.snapshot(details)?;
        lock_in_parent(&self.history).add(&mut now)?;
        Ok(now)
    }

    fn metrics(&self, request: &Parts) -> Result<Answer, Refusal> {
        // The exemplars need a valid `trace_id`. No other detail is in either format.
        let snapshot = self.snapshot(Details::Shown)?;
        Ok(if formats::wants_protobuf(&request.headers) {
            answer(PROMETHEUS_PROTOBUF, scrape::as_protobuf(&snapshot, Company::Alone))
        } else {
            answer(PROMETHEUS_TEXT, scrape::as_text(&snapshot, Company::Alone))
        })
    }

    fn recent(&self, query: Query, details: Details) -> Result<Snapshot, Refusal> {
        let last = query.only("last")?.last(None)?;
        let now = self.tick(details)?;
        Ok(lock_in_parent(&self.history).recent(now, last)?)
    }

    fn report(&self, query: Query, details: Details) -> Result<String, Refusal> {
        let report = self.recent(query, details)?;
        Ok(match details {
            Details::Shown => report.to_string(),
            Details::Hidden => format!("{report}\n{DETAILS_ARE_HIDDEN}\n"),
        })
    }

    /// The flight recorder's contents, which are read only as the client takes them.
    fn dump(&self, question: Question) -> Result<Answer, Refusal> {
        let dumps = match question.details {
            Details::Shown => &self.backend.dumps,
            Details::Hidden => &self.backend.dumps_without_details,
        };
        let is_off = || Refusal(StatusCode::NOT_FOUND, TIMELINE_IS_OFF.to_owned());
        let body = HttpBody::streamed(dumps().ok_or_else(is_off)?, question.dump_turn);
        Ok(with_headers(PERFETTO, body))
    }

    /// With `call=7`, the file of the slow call that has that number.
    fn one_call(&self, request: &Parts, details: Details) -> Result<Vec<u8>, Refusal> {
        let missing = |reason: &str| Refusal(StatusCode::NOT_FOUND, reason.to_owned());
        let number = request.uri.query().and_then(|query| query.strip_prefix("call="));
        let number = (number.and_then(|number| number.parse::<u64>().ok()))
            .ok_or_else(|| bad_request("expected only `call`, with a slow call's number"))?;
        let calls = self.snapshot(details)?.slow_calls;
        let call = calls.iter().find(|call| call.number == number);
        call.map(SlowCall::to_pftrace).ok_or_else(|| missing("no slow call of that number is kept"))
    }

    fn change(&self, body: &[u8]) -> Result<String, Refusal> {
        let wanted: Switches = serde_json::from_slice(body).map_err(|error| {
            bad_request(format!(r#"expected JSON such as {{"filter": "info"}}: {error}"#))
        })?;
        let now = (self.backend.control)(wanted).map_err(bad_request)?;
        Ok(serde_json::to_string(&now).map_err(io::Error::from)? + "\n")
    }
}
