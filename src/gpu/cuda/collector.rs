//! The thread that collects completed events and adds their times to the totals. It polls the
//! driver, and never waits for the GPU. It also closes the streams that are no longer used.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::{Arc, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::driver::{Code, Event, Outcome};
use super::queue::CollectorQueue;
use super::session::Session;
use super::stream::Stream;
use super::timed_stream::TimedStream;
use crate::base::sync::{lock, lock_in_parent};
use crate::base::threads;
use crate::gpu::nesting::{MarkReader, Message};
use crate::record::Recorder;

/// The pause between two polls while events are completing.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// The pause doubles up to this while no event completes. Only after that, and if no event is
/// waiting, does the thread sleep until it is woken. So a program that times entries steadily never
/// pays for waking it.
const LONGEST_PAUSE: Duration = Duration::from_millis(32);
/// How long an unused stream stays open. A program that attaches a stream for each job then need
/// not create its events again each time.
const KEEP_UNUSED_FOR: Duration = Duration::from_millis(500);

/// Starts the session's collector. It ends when the session stops or the recorder is dropped.
pub(super) fn start(session: &Arc<Session>, recorder: Weak<Recorder>) -> Result<(), String> {
    let for_thread = session.clone();
    let thread = threads::spawn("tracing-gpu", move || run(&for_thread, &recorder))
        .map_err(|error| format!("cannot start the collecting thread: {error}"))?;
    session.collector.get_or_init(|| thread);
    Ok(())
}

fn run(session: &Session, recorder: &Weak<Recorder>) {
    let mut pause = SHORTEST_PAUSE;
    while let Some(recorder) = recorder.upgrade()
        && !session.must_stop()
    {
        let streams = lock(&session.streams).clone();
        let (mut handled, mut waiting) = (0, 0);
        for stream in streams {
            let mut queue = lock_in_parent(&stream.queue);
            queue.exchange(&stream.inbox);
            if !queue.waiting.is_empty() {
                queue.unused_since = None;
                handled += collect(session, &recorder, &stream, &mut queue);
                waiting += queue.waiting.len();
            }
        }
        drop(recorder);
        close_unused(session);

        pause = if handled > 0 || session.is_draining() { SHORTEST_PAUSE } else { pause * 2 };
        if pause > LONGEST_PAUSE && waiting == 0 && sleep_until_woken(session) {
            pause = SHORTEST_PAUSE;
        } else {
            pause = pause.min(LONGEST_PAUSE);
            std::thread::park_timeout(pause);
        }
    }
    let streams = std::mem::take(&mut *lock(&session.streams));
    close(session, &streams, &[]);
}

/// Adds the entries of one stream whose events have completed to the totals, and returns how many
/// messages it handled. If the stream's context cannot be used, every waiting entry counts as
/// failed.
fn collect(
    session: &Session,
    recorder: &Recorder,
    stream: &TimedStream,
    queue: &mut CollectorQueue,
) -> usize {
    let mut reader = EventReader { session, recorder, stream, status: Ok(()) };
    let is_complete = |event: &Event| {
        if session.must_stop() { Ok(false) } else { session.driver.is_complete(event) }
    };
    let context = stream.context.handle;
    match session.call_driver(context, || handle_completed(queue, &mut reader, is_complete)) {
        Ok(handled) => handled,
        Err(code) => handle_completed(queue, &mut reader, |_| Err(code)),
    }
}

/// Handles the waiting messages up to the first whose event has not completed, and returns how many
/// those were.
fn handle_completed(
    queue: &mut CollectorQueue,
    reader: &mut EventReader<'_>,
    is_complete: impl Fn(&Event) -> Outcome<bool>,
) -> usize {
    let EventReader { session, recorder, stream, .. } = *reader;
    let (mut handled, mut ended, mut cancelled) = (0, 0, 0);
    while let Some(message) = queue.waiting.pop_front() {
        reader.status = match message.mark().map_or(Ok(true), &is_complete) {
            Ok(true) => Ok(()),
            Ok(false) => {
                queue.waiting.push_front(message);
                break;
            }
            Err(code) => Err(code),
        };
        handled += 1;
        ended += usize::from(matches!(message, Message::End { .. }));
        cancelled += usize::from(matches!(message, Message::Cancel { .. }));
        if let Err(code) = queue.nesting.handle(message, reader, recorder) {
            session.note_error(code);
            recorder.gpu.count_failure();
        }
    }
    queue.exchange(&stream.inbox);
    stream.uncollected.fetch_sub(ended + cancelled, Relaxed);
    // This comes after the totals are updated, so that a snapshot with no pending entry has them
    // all.
    session.pending.fetch_sub(ended as u64, Release);
    handled
}

/// Reads the times of one stream's events. While `status` is `Ok` it calls the driver, so it must
/// then be used inside [`Session::call_driver`].
struct EventReader<'a> {
    session: &'a Session,
    recorder: &'a Recorder,
    stream: &'a TimedStream,
    /// The error, if there was one, from asking whether the current message's event had completed.
    status: Outcome<()>,
}

impl MarkReader<Event> for EventReader<'_> {
    type Error = Code;

    fn delay_ns(&mut self, host_ns: u64, event: &Event) -> Option<u64> {
        if self.status.is_err() {
            return None;
        }
        let (driver, clock) = (&self.session.driver, &self.recorder.clock);
        let mut anchor = lock_in_parent(&self.stream.context.anchor);
        anchor.renew(driver, clock);
        anchor.delay_ns(driver, clock, event, host_ns)
    }

    fn between_ns(&self, start: &Event, end: &Event) -> Outcome<u64> {
        self.status?;
        let ns = self.session.driver.elapsed_ns(start, end)?;
        ns.try_into().or(Err(Code::NEGATIVE_TIME))
    }

    fn timeline_number(&self) -> u32 {
        self.stream.timeline_number.load(Relaxed)
    }
}

/// Sleeps until another thread wakes the collector, and returns true. If there turns out to be work
/// to do, it returns false at once.
fn sleep_until_woken(session: &Session) -> bool {
    // A thread first leaves its message or releases its stream, and then reads this flag. We first
    // set the flag, and then look for work. So at least one of us sees what the other did.
    session.is_collector_asleep.store(true, SeqCst);
    let has_work = |stream: &Arc<TimedStream>| stream.has_messages() || is_unused(stream);
    let is_idle = !lock(&session.streams).iter().any(has_work);
    if is_idle {
        std::thread::park();
    }
    session.is_collector_asleep.store(false, SeqCst);
    is_idle
}

/// Whether a stream is attached to no thread, has no name, and has no entry left to collect. The
/// one reference that remains then is in the session's list.
fn is_unused(stream: &Arc<TimedStream>) -> bool {
    Arc::strong_count(stream) == 1 && stream.uncollected.load(SeqCst) == 0
}

/// Closes the streams that have been unused for [`KEEP_UNUSED_FOR`].
fn close_unused(session: &Session) {
    let has_expired = |stream: &mut Arc<TimedStream>| {
        let mut queue = lock_in_parent(&stream.queue);
        if !is_unused(stream) {
            queue.unused_since = None;
            return false;
        }
        queue.unused_since.get_or_insert_with(Instant::now).elapsed() >= KEEP_UNUSED_FOR
    };
    let mut streams = lock(&session.streams);
    let expired: Vec<Arc<TimedStream>> = streams.extract_if(.., has_expired).collect();
    if !expired.is_empty() {
        let still_open = streams.clone();
        drop(streams);
        close(session, &expired, &still_open);
    }
}

/// Closes `streams`, and drops the application's values that kept them alive. It also destroys our
/// events in each of their contexts, unless a stream in `still_open` is in that context too.
fn close(session: &Session, streams: &[Arc<TimedStream>], still_open: &[Arc<TimedStream>]) {
    for stream in streams {
        lock_in_parent(&stream.queue).close(&stream.inbox, &stream.context);
    }
    // This lock is not taken through `base::sync`, which would make a fork wait for us. A thread
    // that is reading `owner` may itself be waiting for that fork.
    let take_owner = |stream: &Arc<TimedStream>| {
        stream.owner.write().unwrap_or_else(PoisonError::into_inner).take()
    };
    let mut owners: Vec<Arc<dyn Stream>> = streams.iter().filter_map(take_owner).collect();
    for context in streams.iter().map(|stream| &stream.context) {
        if !still_open.iter().any(|other| Arc::ptr_eq(&other.context, context)) {
            let _ =
                session.call_driver(context.handle, || context.destroy_objects(&session.driver));
        }
    }
    // Dropping the last of cudarc's handles on a stream switches the thread's context and destroys
    // the stream. That is why the owners are dropped on this thread, in relaxed capture mode.
    if let Ok(_exit_guard) = session.guard_exit() {
        let _ = session.driver.in_relaxed_capture_mode(|| {
            owners.clear();
            session.driver.leave_context()
        });
    }
    // Owners are left only if the driver could not be called, as when it is shutting down. Dropping
    // them would call it, so they are leaked.
    for owner in owners {
        std::mem::forget(owner);
    }
}
