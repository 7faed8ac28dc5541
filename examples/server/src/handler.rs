//! The HTTP side of the service: `POST /chat` and `POST /code` stream an answer, a token a line.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tower_http::trace::TraceLayer;
use tracing::field::Empty;
use tracing::{Instrument, Span, info_span};

use crate::MODEL_TIME;
use crate::batcher::{Job, Queue};
use crate::trouble::Trouble;

/// They are fine-tunes of one base, so they can share a batch.
pub const MODELS: [&str; 2] = ["chat", "code"];
pub const LONGEST_PROMPT: u32 = 4096;
const TIME_PER_TOKEN: Duration = Duration::from_millis(20);

#[derive(Deserialize, Serialize)]
pub struct Prompt {
    pub prompt_tokens: u32,
    pub answer_tokens: u32,
    pub trouble: Option<Trouble>,
}

pub fn router(queue: Queue) -> Router {
    let routes = MODELS
        .iter()
        .fold(Router::new(), |routes, model| routes.route(&format!("/{model}"), post(generate)));
    routes.with_state(queue).layer(TraceLayer::new_for_http().make_span_with(request_span))
}

/// tower-http keeps this span until the answer's last byte, or until the client hangs up.
fn request_span(request: &Request) -> Span {
    let header = |name: &str| request.headers().get(name)?.to_str().ok();
    // A label must have few values, so it never takes a client's own text.
    let model =
        MODELS.into_iter().find(|model| request.uri().path().strip_prefix('/') == Some(model));
    let trace_id = header("traceparent").and_then(|parent| parent.split('-').nth(1));
    info_span!("request", model, request_id = header("x-request-id"), trace_id)
}

async fn generate(
    State(queue): State<Queue>,
    Json(prompt): Json<Prompt>,
) -> Result<([(&'static str, String); 1], Body), StatusCode> {
    if prompt.prompt_tokens > LONGEST_PROMPT {
        return Err(StatusCode::PAYLOAD_TOO_LARGE);
    }
    if let Some(trouble) = prompt.trouble {
        trouble.strike_the_handler().await?;
    }
    let request = Span::current().id();
    let batch_id = prefill(&queue, &prompt, request).instrument(info_span!("first_token")).await;
    let headers = [("x-batch-id", batch_id.ok_or(StatusCode::SERVICE_UNAVAILABLE)?.to_string())];

    let (sender, mut tokens) = mpsc::channel(16);
    tokio::spawn(
        stream(prompt.answer_tokens, sender).instrument(info_span!("stream", outcome = Empty)),
    );
    let lines = futures_util::stream::poll_fn(move |context| tokens.poll_recv(context));
    Ok((headers, Body::from_stream(lines)))
}

/// Waits for the model to take the prompt, and returns the id of the batch that it was in.
async fn prefill(queue: &Queue, prompt: &Prompt, request: Option<tracing::Id>) -> Option<u64> {
    let (done, batch_id) = oneshot::channel();
    let job = Job {
        prompt_tokens: prompt.prompt_tokens,
        deadlocks: prompt.trouble == Some(Trouble::Deadlock),
        request,
        // No code runs in this span. Since it is a wait, it is timed from here until it is dropped.
        waiting: info_span!("queue", gpu.wait = true),
        done,
    };
    queue.send(job).await.ok()?;
    batch_id.await.ok()
}

/// The first token is ready at once, since the batch has made it.
async fn stream(tokens: u32, lines: mpsc::Sender<Result<String, Infallible>>) {
    for at in 0..tokens {
        if at > 0 {
            tokio::time::sleep(TIME_PER_TOKEN * MODEL_TIME)
                .instrument(info_span!("next_token", tokens = 1))
                .await;
        }
        if lines.send(Ok(format!("token {at}\n"))).await.is_err() {
            Span::current().record("outcome", "cancelled");
            return;
        }
    }
    Span::current().record("outcome", "finished");
}
