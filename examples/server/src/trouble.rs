//! What a request can ask to go wrong, so that you can see how that looks.

use std::time::Duration;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tracing::instrument;

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    /// The model's thread deadlocks in this request's batch.
    Deadlock,
    /// The handler waits for an upstream that never answers.
    Hang,
    Panic,
    /// The handler tries an upstream three times, logs each error, and gives up.
    Errors,
}

impl Trouble {
    pub async fn strike_the_handler(self) -> Result<(), StatusCode> {
        match self {
            Self::Deadlock => Ok(()),
            Self::Hang => fetch().await,
            Self::Panic => panic!("the request asked for a panic"),
            Self::Errors => {
                for attempt in 1..=3 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    tracing::error!(attempt, "the upstream refused");
                }
                Err(StatusCode::BAD_GATEWAY)
            }
        }
    }
}

#[instrument]
async fn fetch() -> Result<(), StatusCode> {
    std::future::pending().await
}
