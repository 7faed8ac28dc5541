//! What the service's clients ask for: a random load, or the requests that standard input orders.

use std::time::Duration;

use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Fallible;
use crate::client::{Client, Order};
use crate::handler::{MODELS, Prompt};

/// Sends about 100 requests a second, for ever. A client hangs up after 3 s, and one in 20 after a
/// quarter of a second.
pub async fn random(client: Client) -> Fallible {
    let exponential = |mean: f64| -mean * (1.0 - fastrand::f64()).ln();
    for request_id in 0.. {
        sleep(Duration::from_secs_f64(exponential(0.01))).await;
        let (model, mean_tokens) =
            if fastrand::bool() { (MODELS[0], 4.0) } else { (MODELS[1], 8.0) };
        let prompt = Prompt {
            prompt_tokens: fastrand::u32(1..1000),
            answer_tokens: 1 + exponential(mean_tokens) as u32,
            trouble: None,
        };
        let timeout_ms = Some(if fastrand::u32(..20) == 0 { 250 } else { 3000 });
        let order = Order { model: model.to_owned(), prompt, timeout_ms };
        tokio::spawn(client.clone().send(request_id, order));
    }
    Ok(())
}

#[derive(Deserialize)]
struct TimedOrder {
    /// When to send the request, counted from when its line was read.
    after_ms: u64,
    #[serde(flatten)]
    order: Order,
}

/// Reads a list of orders from each line. When all of a line's clients are done, it prints their
/// outcomes as a line. Later lines do not wait for that.
///
/// ```text
/// [{"after_ms": 0, "model": "chat", "prompt_tokens": 100, "answer_tokens": 2, "timeout_ms": 2000}]
/// [{"request_id":0,"seconds":0.027,"status":200,"batch_id":0,"tokens":2,"has_hung_up":false}]
/// ```
pub async fn from_stdin(client: Client) -> Fallible {
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        std::io::stdin().lines().try_for_each(|line| sender.blocking_send(line))
    });
    let mut request_ids = 0..;
    while let Some(line) = lines.recv().await {
        let orders: Vec<TimedOrder> = serde_json::from_str(&line?)
            .map_err(|error| format!("a line of input is no list of orders: {error}"))?;
        let start = Instant::now();
        let send = |(TimedOrder { after_ms, order }, request_id)| {
            let sending = client.clone().send(request_id, order);
            tokio::spawn(async move {
                sleep_until(start + Duration::from_millis(after_ms)).await;
                sending.await
            })
        };
        let clients = Vec::from_iter(orders.into_iter().zip(&mut request_ids).map(send));
        tokio::spawn(async move {
            let mut outcomes = Vec::new();
            for client in clients {
                outcomes.extend(client.await);
            }
            println!("{}", serde_json::json!(outcomes));
        });
    }
    Ok(())
}
