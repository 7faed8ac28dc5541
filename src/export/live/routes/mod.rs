//! Answers one request.

mod page;
mod query;
mod service;

use std::io;
use std::net::IpAddr;
use std::sync::Mutex;

use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use self::query::Query;
use super::access::{Token, is_local};
use super::answer::{self, Answer, PERFETTO, Refusal, TEXT, answer, bad_request};
use super::history::History;
use super::{Control, Switches};
use crate::base::sync::lock_in_parent;
use crate::export::scrape::{self, Company};
use crate::export::{Dumps, Snapshots};
use crate::snapshot::{SlowCall, Snapshot};

const JSON: &str = "application/json";
const HTML: &str = "text/html; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const PROMETHEUS_PROTOBUF: &str =
    "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Metrics,
    Page,
    /// What the page asks for, each time that it refreshes itself.
    PageData,
    /// The plots of one series, which a paused page asks for.
    Trend,
    /// One slow call, which the page asks for when it is opened.
    Call,
    Snapshot,
    Report,
    Timeline,
    Control,
}

pub(super) struct Routes {
    /// The name at the top of the page.
    service: String,
    snapshots: Snapshots,
    dumps: Dumps,
    token: Option<Token>,
    control: Control,
    /// Only the listener's thread takes this lock.
    history: Mutex<History>,
}

impl Routes {
    pub(super) fn new(
        snapshots: Snapshots,
        dumps: Dumps,
        token: Option<Token>,
        control: Control,
    ) -> Self {
        Self {
            service: service::name(),
            snapshots,
            dumps,
            token,
            control,
            history: Mutex::default(),
        }
    }

    /// Finds a request's route, if its sender may use that. It comes before the body is read.
    pub(super) fn admit(&self, peer: IpAddr, request: &Parts) -> Result<Route, Refusal> {
        let route = match request.uri.path() {
            "/metrics" => Route::Metrics,
            "/" => Route::Page,
            "/page.json" => Route::PageData,
            "/trend.json" => Route::Trend,
            "/call.json" => Route::Call,
            "/snapshot.json" => Route::Snapshot,
            "/report.txt" => Route::Report,
            "/timeline.pftrace" => Route::Timeline,
            "/control" => Route::Control,
            _ => {
                let known = "the paths are /, /metrics, /snapshot.json, /report.txt, /timeline.pftrace \
                    and /control";
                return Err(Refusal(StatusCode::NOT_FOUND, known.to_owned()));
            }
        };
        let methods: &[Method] =
            if route == Route::Control { &[Method::POST] } else { &[Method::GET, Method::HEAD] };
        if !methods.contains(&request.method) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, format!("use {}", methods[0])));
        }
        let has_token = self.token.as_ref().is_some_and(|token| token.is_in(&request.headers));
        let (is_allowed, otherwise) = match route {
            Route::Metrics => (true, ""),
            Route::Control => (has_token, ""),
            _ => (has_token || is_local(peer, &request.headers), ", or a request to localhost"),
        };
        match self.token {
            _ if is_allowed => Ok(route),
            Some(_) => Err(Refusal(
                StatusCode::UNAUTHORIZED,
                format!("this needs the process's token in `Authorization: Bearer`{otherwise}"),
            )),
            None => Err(Refusal(
                StatusCode::FORBIDDEN,
                format!("this needs the process to be given a TRACING_GPU_TOKEN{otherwise}"),
            )),
        }
    }

    pub(super) fn answer(
        &self,
        route: Route,
        request: &Parts,
        body: &[u8],
    ) -> Result<Answer, Refusal> {
        let query = Query::of(request);
        Ok(match route {
            Route::Metrics if wants_protobuf(&request.headers) => {
                answer(PROMETHEUS_PROTOBUF, scrape::as_protobuf(&self.snapshot()?, Company::Alone))
            }
            Route::Metrics => {
                answer(PROMETHEUS_TEXT, scrape::as_text(&self.snapshot()?, Company::Alone))
            }
            Route::Page => answer(HTML, self.page(&query)?),
            Route::PageData => {
                answer(JSON, self.page_data(query.last(None)?, query.span()?)?.to_string())
            }
            Route::Trend => answer(JSON, self.trend(&query)?.to_string()),
            Route::Call => answer(JSON, self.call(&query)?.to_string()),
            Route::Snapshot => answer(JSON, self.recent(query)?.to_json() + "\n"),
            Route::Report => answer(TEXT, self.recent(query)?.to_string()),
            Route::Timeline => match request.uri.query().unwrap_or_default() {
                "" => answer::timeline(&self.dumps)?,
                query => answer(PERFETTO, self.one_call(query)?),
            },
            Route::Control => answer(JSON, self.change(body)?),
        })
    }

    fn snapshot(&self) -> Result<Snapshot, Refusal> {
        let gone = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "the profiler is gone".to_owned());
        (self.snapshots)().ok_or_else(gone)
    }

    /// Takes a snapshot, and adds it to the history.
    pub(super) fn tick(&self) -> Result<Snapshot, Refusal> {
        let mut now = self.snapshot()?;
        lock_in_parent(&self.history).add(&mut now)?;
        Ok(now)
    }

    fn recent(&self, query: Query) -> Result<Snapshot, Refusal> {
        let last = query.only("last")?.last(None)?;
        let now = self.tick()?;
        Ok(lock_in_parent(&self.history).recent(now, last)?)
    }

    /// With `call=7`, the file of the slow call that has that number.
    fn one_call(&self, query: &str) -> Result<Vec<u8>, Refusal> {
        let missing = |reason: &str| Refusal(StatusCode::NOT_FOUND, reason.to_owned());
        let number = query.strip_prefix("call=").and_then(|number| number.parse::<u64>().ok());
        let number =
            number.ok_or_else(|| bad_request("expected only `call`, with a slow call's number"))?;
        let calls = self.snapshot()?.slow_calls;
        let call = calls.iter().find(|call| call.number == number);
        call.map(SlowCall::to_pftrace).ok_or_else(|| missing("no slow call of that number is kept"))
    }

    fn change(&self, body: &[u8]) -> Result<String, Refusal> {
        let wanted: Switches = serde_json::from_slice(body).map_err(|error| {
            bad_request(format!(r#"expected JSON such as {{"filter": "info"}}: {error}"#))
        })?;
        let now = (self.control)(wanted).map_err(bad_request)?;
        Ok(serde_json::to_string(&now).map_err(io::Error::from)? + "\n")
    }
}

/// Whether a scraper ranks protobuf at least as high as any other format that it accepts.
fn wants_protobuf(headers: &HeaderMap) -> bool {
    let values = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let (mut protobuf, mut others) = (0.0_f32, 0.0_f32);
    for format in values.flat_map(|value| value.split(',')) {
        let mut parts = format.split(';').map(str::trim);
        let is_protobuf = parts.next() == Some("application/vnd.google.protobuf");
        let weight = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
        let best = if is_protobuf { &mut protobuf } else { &mut others };
        *best = best.max(weight);
    }
    protobuf > 0.0 && protobuf >= others
}
