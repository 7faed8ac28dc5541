//! The thread that owns the model, and runs the waiting requests through it together.

use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::Duration;
use std::{io, iter};

use tokio::sync::{mpsc, oneshot};
use tracing::{Id, Span, info_span, instrument};

use crate::MODEL_TIME;

const LONGEST_QUEUE: usize = 1024;
const LARGEST_BATCH: usize = 16;
/// How long the first request of a batch waits for others to join it.
const PATIENCE: Duration = Duration::from_millis(2);
const BATCHES_PER_STALL: u64 = 500;

pub type Queue = mpsc::Sender<Job>;

pub struct Job {
    pub prompt_tokens: u32,
    pub deadlocks: bool,
    /// It is an id, since a handle would make the request's call last as long as the job does.
    pub request: Option<Id>,
    pub waiting: Span,
    /// It gets the id of the job's batch, once that has run.
    pub done: oneshot::Sender<u64>,
}

/// Starts the thread, which ends when the queue is dropped.
pub fn start() -> io::Result<Queue> {
    let (queue, mut jobs) = mpsc::channel::<Job>(LONGEST_QUEUE);
    thread::Builder::new().name("batcher".into()).spawn(move || {
        for batch_id in 0.. {
            let Some(first) = jobs.blocking_recv() else { return };
            sleep(PATIENCE * MODEL_TIME);
            let others = iter::from_fn(|| jobs.try_recv().ok());
            // The client of a job may have hung up while that was in the queue.
            let wanted = iter::once(first).chain(others).filter(|job| !job.done.is_closed());
            run(batch_id, wanted.take(LARGEST_BATCH).collect());
        }
    })?;
    Ok(queue)
}

fn run(batch_id: u64, jobs: Vec<Job>) {
    if jobs.is_empty() {
        return;
    }
    let batch = info_span!("batch", batch_id, requests = jobs.len());
    let (mut tokens, mut deadlocks, mut callers) = (0, false, Vec::new());
    for job in jobs {
        drop(job.waiting);
        // A batch serves many requests, so none of them is its parent.
        batch.follows_from(job.request);
        tokens += job.prompt_tokens;
        deadlocks |= job.deadlocks;
        callers.push(job.done);
    }
    let entered = batch.entered();
    kv_alloc(batch_id, deadlocks);
    forward(tokens);
    drop(entered);
    for caller in callers {
        // A caller that has gone away needs no answer.
        let _ = caller.send(batch_id);
    }
}

/// It is nearly always quick. Now and then it stands for a cache that is full and must be compacted.
#[instrument(skip_all)]
fn kv_alloc(batch_id: u64, deadlocks: bool) {
    static CACHE: Mutex<()> = Mutex::new(());
    let _cache = CACHE.lock();
    if deadlocks {
        let _again = CACHE.lock();
    }
    if (batch_id + 1).is_multiple_of(BATCHES_PER_STALL) {
        sleep(Duration::from_millis(400) * MODEL_TIME);
    }
}

#[instrument]
fn forward(tokens: u32) {
    sleep((Duration::from_millis(3) + Duration::from_micros(2) * tokens) * MODEL_TIME);
}
