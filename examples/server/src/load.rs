//! The service's clients: a random load, or the requests that standard input asks for.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Fallible;
use crate::batcher::Queue;
use crate::handler::{LONGEST_PROMPT, Request, request};

/// Sends about 100 requests a second, for ever. One in 200 has a prompt that is too long.
pub async fn random(queue: &Queue) -> Fallible {
    let exponential = |mean: f64| -mean * (1.0 - fastrand::f64()).ln();
    for request_id in 0.. {
        sleep(Duration::from_secs_f64(exponential(0.01))).await;
        let (model, answer_tokens) = if fastrand::bool() { ("chat", 30.0) } else { ("code", 60.0) };
        let input = Request {
            model: model.to_owned(),
            prompt_tokens: match fastrand::u32(..200) {
                0 => LONGEST_PROMPT + 1,
                _ => fastrand::u32(1..1000),
            },
            answer_tokens: exponential(answer_tokens) as u32,
        };
        let queue = queue.clone();
        tokio::spawn(async move { request(&queue, request_id, input).await });
    }
    Ok(())
}

#[derive(Deserialize)]
struct Order {
    /// When to send the request, counted from when its line was read.
    after_ms: u32,
    #[serde(flatten)]
    input: Request,
}

/// What a client saw, by its own clock. The profiler has no part in it.
#[derive(Serialize)]
struct Outcome {
    seconds: f64,
    /// It is `None` if the request failed.
    batch_id: Option<u64>,
}

/// Reads a list of orders from each line. When all are served, it prints their outcomes as a line.
///
/// ```text
/// [{"after_ms": 0, "model": "chat", "prompt_tokens": 100, "answer_tokens": 20}]
/// [{"seconds":0.027,"batch_id":0}]
/// ```
pub fn from_stdin(runtime: &Runtime, queue: &Queue) -> Fallible {
    let mut request_ids = 0..;
    for line in std::io::stdin().lines() {
        let orders: Vec<Order> = serde_json::from_str(&line?)
            .map_err(|error| format!("a line of input is no list of orders: {error}"))?;
        let start = Instant::now();
        let clients: Vec<_> = (orders.into_iter().zip(&mut request_ids))
            .map(|(order, id)| runtime.spawn(client(queue.clone(), id, order, start)))
            .collect();
        let outcomes = clients.into_iter().map(|client| runtime.block_on(client));
        println!("{}", serde_json::to_string(&outcomes.collect::<Result<Vec<_>, _>>()?)?);
    }
    Ok(())
}

async fn client(queue: Queue, request_id: u64, order: Order, start: Instant) -> Outcome {
    sleep_until(start + Duration::from_millis(order.after_ms.into())).await;
    let sent = Instant::now();
    let batch_id = request(&queue, request_id, order.input).await.ok();
    Outcome { seconds: sent.elapsed().as_secs_f64(), batch_id }
}
