//! One client of the service, which sends a request over HTTP and times it by its own clock.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use crate::handler::Prompt;

#[derive(Deserialize)]
pub struct Order {
    pub model: String,
    #[serde(flatten)]
    pub prompt: Prompt,
    /// When the client hangs up, if the answer has not ended by then.
    pub timeout_ms: Option<u64>,
}

/// What a client saw. The profiler has no part in it.
#[derive(Default, Serialize)]
pub struct Outcome {
    request_id: u64,
    seconds: f64,
    /// It is `None` if no answer began.
    status: Option<u16>,
    batch_id: Option<u64>,
    pub tokens: usize,
    has_hung_up: bool,
}

#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    connections: legacy::Client<HttpConnector, Body>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, connections: legacy::Client::builder(TokioExecutor::new()).build_http() }
    }

    pub async fn send(self, request_id: u64, order: Order) -> Outcome {
        let (sent, mut outcome) = (Instant::now(), Outcome { request_id, ..Outcome::default() });
        let patience = order.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let has_hung_up = timeout(patience, self.read_answer(&order, &mut outcome)).await.is_err();
        Outcome { seconds: sent.elapsed().as_secs_f64(), has_hung_up, ..outcome }
    }

    /// It gives `None` if the connection fails, as it does when the handler panics.
    async fn read_answer(&self, order: &Order, outcome: &mut Outcome) -> Option<()> {
        let (trace_id, parent_id) = (fastrand::u128(1..), fastrand::u64(1..));
        let request = Request::post(format!("http://{}/{}", self.address, order.model))
            .header("content-type", "application/json")
            .header("x-request-id", outcome.request_id)
            .header("traceparent", format!("00-{trace_id:032x}-{parent_id:016x}-01"))
            .body(Body::from(serde_json::to_vec(&order.prompt).ok()?));
        let (head, mut body) = self.connections.request(request.ok()?).await.ok()?.into_parts();
        outcome.status = Some(head.status.as_u16());
        outcome.batch_id = head.headers.get("x-batch-id")?.to_str().ok()?.parse().ok();
        while let Some(frame) = body.frame().await {
            let lines = frame.ok()?.into_data().unwrap_or_default();
            outcome.tokens += lines.iter().filter(|&&byte| byte == b'\n').count();
        }
        Some(())
    }
}
