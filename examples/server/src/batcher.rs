//! The thread that owns the model, and runs the waiting requests through it together.

use std::thread::{self, sleep};
use std::time::Duration;
use std::{io, iter};

use tokio::sync::{mpsc, oneshot};
use tracing::{Span, info_span, instrument};

const LONGEST_QUEUE: usize = 1024;
const LARGEST_BATCH: usize = 16;
/// How long the first request of a batch waits for others to join it.
const PATIENCE: Duration = Duration::from_millis(2);
const BATCHES_PER_STALL: u64 = 500;

pub type Queue = mpsc::Sender<Job>;

pub struct Job {
    pub prompt_tokens: u32,
    pub request: Span,
    pub waiting: Span,
    /// It gets the id of the job's batch, once that has run.
    pub done: oneshot::Sender<u64>,
}

/// Starts the thread, which ends when the queue is dropped.
pub fn start() -> io::Result<Queue> {
    let (queue, mut jobs) = mpsc::channel(LONGEST_QUEUE);
    thread::Builder::new().name("batcher".into()).spawn(move || {
        for batch_id in 0.. {
            let Some(first) = jobs.blocking_recv() else { return };
            sleep(PATIENCE);
            let others = iter::from_fn(|| jobs.try_recv().ok());
            run(batch_id, iter::once(first).chain(others).take(LARGEST_BATCH));
        }
    })?;
    Ok(queue)
}

fn run(batch_id: u64, jobs: impl Iterator<Item = Job>) {
    let batch = info_span!("batch", batch_id);
    let (mut tokens, mut callers) = (0, Vec::new());
    for job in jobs {
        drop(job.waiting);
        // A batch serves many requests, so none of them is its parent.
        batch.follows_from(&job.request);
        tokens += job.prompt_tokens;
        callers.push(job.done);
    }
    let entered = batch.entered();
    kv_alloc(batch_id);
    forward(tokens);
    drop(entered);
    for caller in callers {
        // A caller that has gone away needs no answer.
        let _ = caller.send(batch_id);
    }
}

/// It is nearly always quick. Now and then it stands for a cache that is full and must be compacted.
#[instrument(skip_all)]
fn kv_alloc(batch_id: u64) {
    if (batch_id + 1).is_multiple_of(BATCHES_PER_STALL) {
        sleep(Duration::from_millis(400));
    }
}

#[instrument]
fn forward(tokens: u32) {
    sleep(Duration::from_millis(3) + Duration::from_micros(2) * tokens);
}
