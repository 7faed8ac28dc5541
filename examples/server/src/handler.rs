//! The async side of the service: what an HTTP handler would call.

use std::time::Duration;

use serde::Deserialize;
use tokio::sync::oneshot;
use tracing::{Span, info_span, instrument};

use crate::batcher::{Job, Queue};

pub const LONGEST_PROMPT: u32 = 4096;
const TIME_PER_TOKEN: Duration = Duration::from_millis(1);

#[derive(Deserialize)]
pub struct Request {
    /// The models are fine-tunes of one base, so they can share a batch.
    pub model: String,
    pub prompt_tokens: u32,
    pub answer_tokens: u32,
}

/// Serves one request, and returns the id of the batch that it was in.
///
/// `err` logs a failure as an ERROR event, which is also what makes the profiler count it.
#[instrument(skip(queue, input), fields(model = input.model), err)]
pub async fn request(queue: &Queue, request_id: u64, input: Request) -> Result<u64, &'static str> {
    if input.prompt_tokens > LONGEST_PROMPT {
        return Err("the prompt is too long");
    }
    let (done, batch_id) = oneshot::channel();
    let job = Job {
        prompt_tokens: input.prompt_tokens,
        request: Span::current(),
        // No code runs in this span. Since it is a wait, it is timed from here until it is dropped.
        waiting: info_span!("queue", gpu.wait = true),
        done,
    };
    queue.send(job).await.map_err(|_| "the batcher has stopped")?;
    let batch_id = batch_id.await.map_err(|_| "the batcher dropped the request")?;
    stream(input.answer_tokens).await;
    Ok(batch_id)
}

#[instrument]
async fn stream(tokens: u32) {
    tokio::time::sleep(TIME_PER_TOKEN * tokens).await;
}
