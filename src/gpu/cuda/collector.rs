//! The thread that collects completed events. It polls, and never synchronises.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::stream::TimedStream;
use super::{Session, Stream};
use crate::base::sync::{lock, lock_in_parent};
use crate::record::Recorder;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// The pause doubles up to this while nothing completes. With nothing waiting either, the thread
/// then sleeps until it is woken, so a steady loop never pays for a wake-up.
const LONGEST_PAUSE: Duration = Duration::from_millis(32);
/// How long an unused stream is kept, so that attaching for each job does not rebuild its events.
const GRACE: Duration = Duration::from_millis(500);

pub(super) fn run(session: &Session, recorder: &Weak<Recorder>) {
    let mut pause = SHORTEST_PAUSE;
    while let Some(recorder) = recorder.upgrade().filter(|_| !session.is_stopping()) {
        let streams = lock(&session.streams).clone();
        let (mut settled, mut waiting) = (0, 0);
        for stream in streams {
            let mut queue = lock_in_parent(&stream.queue);
            queue.exchange(&stream);
            if queue.len() > 0 {
                queue.unused_since = None;
                settled += queue.settle(session, &recorder, &stream);
                waiting += queue.len();
            }
        }
        drop(recorder);
        close_unused(session);

        pause = if settled > 0 || session.is_draining() { SHORTEST_PAUSE } else { pause * 2 };
        if pause > LONGEST_PAUSE && waiting == 0 && sleep(session) {
            pause = SHORTEST_PAUSE;
        } else {
            pause = pause.min(LONGEST_PAUSE);
            std::thread::park_timeout(pause);
        }
    }
    let streams = std::mem::take(&mut *lock(&session.streams));
    close(session, &streams, &[]);
}

/// Sleeps until it is woken. It returns false at once if there turns out to be something to do.
fn sleep(session: &Session) -> bool {
    // Whoever sends a message or lets go of a stream looks at this afterwards.
    session.is_asleep.store(true, SeqCst);
    let has_work = |stream: &Arc<TimedStream>| stream.has_mail() || is_unused(stream);
    let is_idle = !lock(&session.streams).iter().any(has_work);
    if is_idle {
        std::thread::park();
    }
    session.is_asleep.store(false, SeqCst);
    is_idle
}

/// Whether no thread, name or entry has it.
fn is_unused(stream: &Arc<TimedStream>) -> bool {
    Arc::strong_count(stream) == 1 && stream.in_flight.load(SeqCst) == 0
}

fn close_unused(session: &Session) {
    let has_expired = |stream: &mut Arc<TimedStream>| {
        let since = &mut lock_in_parent(&stream.queue).unused_since;
        *since = is_unused(stream).then(|| since.unwrap_or_else(Instant::now));
        since.is_some_and(|since| since.elapsed() >= GRACE)
    };
    let mut streams = lock(&session.streams);
    let unused: Vec<Arc<TimedStream>> = streams.extract_if(.., has_expired).collect();
    if !unused.is_empty() {
        let others = streams.clone();
        drop(streams);
        close(session, &unused, &others);
    }
}

/// Lets go of `streams`, and empties the contexts that none of the `others` is in.
fn close(session: &Session, streams: &[Arc<TimedStream>], others: &[Arc<TimedStream>]) {
    streams.iter().for_each(|stream| lock_in_parent(&stream.queue).close(stream));
    // This does not go through `sync`, since a reader of it may be waiting for a fork.
    let take_owner = |stream: &Arc<TimedStream>| {
        stream.owner.write().unwrap_or_else(PoisonError::into_inner).take()
    };
    let mut owners: Vec<Arc<dyn Stream>> = streams.iter().filter_map(take_owner).collect();
    for context in streams.iter().map(|stream| &stream.context) {
        if !others.iter().any(|other| Arc::ptr_eq(&other.context, context)) {
            let _ = session.call(context.handle, || context.empty(&session.driver));
        }
    }
    // Dropping the last of cudarc's handles switches the context and destroys the stream. That is
    // why it happens on this thread, in relaxed mode, and not at all if the driver is going away.
    let release = || {
        owners.clear();
        session.driver.leave_context()
    };
    let _ = session.visit().and_then(|_visit| session.driver.relaxed(release));
    owners.into_iter().for_each(std::mem::forget);
}
