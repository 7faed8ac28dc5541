//! Works out which route a request is for, from its path and method.

use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use crate::export::live::answer::Refusal;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Metrics,
    Page,
    /// The data that the page asks for each time that it refreshes itself.
    PageData,
    /// The plots of one series, which a paused page asks for.
    Trend,
    /// One slow call, which the page asks for when its reader opens that call.
    Call,
    Snapshot,
    Report,
    Timeline,
    Control,
}

impl Route {
    pub(crate) fn at(path: &str) -> Option<Self> {
        Some(match path {
            "/metrics" => Self::Metrics,
            // An application's router strips its prefix from the path, which may leave it empty.
            "/" | "" => Self::Page,
            "/page.json" => Self::PageData,
            "/trend.json" => Self::Trend,
            "/call.json" => Self::Call,
            "/snapshot.json" => Self::Snapshot,
            "/report.txt" => Self::Report,
            "/timeline.pftrace" => Self::Timeline,
            "/control" => Self::Control,
            _ => return None,
        })
    }

    /// Returns a request's route, or a refusal if the path is unknown or the method is wrong.
    pub(in crate::export::live) fn of(request: &Parts) -> Result<Self, Refusal> {
        let Some(route) = Self::at(request.uri.path()) else {
            let known = "the paths are /, /metrics, /snapshot.json, /report.txt, /timeline.pftrace \
                and /control";
            return Err(Refusal(StatusCode::NOT_FOUND, known.to_owned()));
        };
        let methods: &[Method] =
            if route == Self::Control { &[Method::POST] } else { &[Method::GET, Method::HEAD] };
        if !methods.contains(&request.method) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, format!("use {}", methods[0])));
        }
        Ok(route)
    }

    /// Whether the listener's `Access` decides who may use this route. It does not for `/metrics`,
    /// which is open to all, or for `/control`, which always needs the user's token.
    pub(crate) fn is_for_readers(self) -> bool {
        !matches!(self, Self::Metrics | Self::Control)
    }
}
