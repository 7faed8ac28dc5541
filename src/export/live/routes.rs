//! Answers one request.

use std::io;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::access::{Token, is_local};
use super::answer::{self, Answer, PERFETTO, Refusal, TEXT, answer, bad_request};
use super::history::History;
use super::{Control, Switches};
use crate::base::sync::lock_in_parent;
use crate::base::text::positive_time;
use crate::export::{Dumps, Snapshots};
use crate::render::{Report, html};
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

/// What follows the `?`.
#[derive(Default)]
struct Query {
    last: Option<Duration>,
    /// The key of the series that the page plots.
    span: Option<u64>,
}

impl Routes {
    pub(super) fn new(
        snapshots: Snapshots,
        dumps: Dumps,
        token: Option<Token>,
        control: Control,
    ) -> Self {
        Self {
            service: service_name(),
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
        let query = || Query::parse(request.uri.query().unwrap_or_default());
        Ok(match route {
            Route::Metrics if wants_protobuf(&request.headers) => {
                answer(PROMETHEUS_PROTOBUF, self.snapshot()?.to_prometheus_protobuf())
            }
            Route::Metrics => answer(PROMETHEUS_TEXT, self.snapshot()?.to_prometheus()),
            Route::Page => {
                answer(HTML, html::live::page(&self.page_data(query()?.or_a_minute(request))?))
            }
            Route::PageData => answer(JSON, self.page_data(query()?)?.to_string()),
            Route::Snapshot => answer(JSON, self.recent(&query()?)?.to_json() + "\n"),
            Route::Report => answer(TEXT, self.recent(&query()?)?.to_string()),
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

    fn recent(&self, query: &Query) -> Result<Snapshot, Refusal> {
        let now = self.tick()?;
        Ok(lock_in_parent(&self.history).recent(now, query.last)?)
    }

    fn page_data(&self, query: Query) -> Result<serde_json::Value, Refusal> {
        let now = self.tick()?;
        let history = lock_in_parent(&self.history);
        let recent = history.recent(now.clone(), query.last)?;
        let report = Report::new(&recent, true);
        let key =
            query.span.or_else(|| html::live::first_series(&now).map(|series| series.id.key()));
        let trend = match now.spans.iter().find(|series| Some(series.id.key()) == key) {
            Some(series) => Some((series, history.steps(&now, series, query.last)?)),
            None => None,
        };
        Ok(html::live::data(&self.service, &report, &now, query.last, trend))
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

impl Query {
    fn parse(query: &str) -> Result<Self, Refusal> {
        let mut parsed = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let refuse =
                |expected: &str| bad_request(format!("{name}={value}: expected {expected}"));
            match &*name {
                "last" if value == "all" => parsed.last = None,
                "last" => {
                    let last = positive_time(&value);
                    parsed.last =
                        Some(last.ok_or_else(|| refuse("a time such as 60s or 15m, or `all`"))?);
                }
                "span" => {
                    parsed.span =
                        Some(u64::from_str_radix(&value, 16).map_err(|_| refuse("a key"))?)
                }
                _ => return Err(refuse("only `last`")),
            }
        }
        Ok(parsed)
    }

    /// The page opens on the last minute, unless its address says otherwise.
    fn or_a_minute(self, request: &Parts) -> Self {
        let default = Self { last: Some(Duration::from_secs(60)), span: None };
        if request.uri.query().is_some() { self } else { default }
    }
}

/// The name that OpenTelemetry is told of, or else that of the program's file.
fn service_name() -> String {
    let given = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.trim().is_empty());
    let program = || Some(std::env::current_exe().ok()?.file_stem()?.display().to_string());
    given.or_else(program).unwrap_or_else(|| "tracing-gpu".to_owned())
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
