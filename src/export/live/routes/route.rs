//! Tells what a request is for.

use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use crate::export::live::answer::Refusal;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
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

impl Route {
    pub(crate) fn at(path: &str) -> Option<Self> {
        Some(match path {
            "/metrics" => Self::Metrics,
            // A router that has taken its prefix off may leave nothing.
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

    /// The route of a request that has a right path and method.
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

    /// Whether the listener's `Access` guards it. `/metrics` is open, and `/control` has its own rule.
    pub(crate) fn is_for_readers(self) -> bool {
        !matches!(self, Self::Metrics | Self::Control)
    }
}
