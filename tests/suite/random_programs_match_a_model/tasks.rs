//! The steps that run real futures: they finish, fail, panic, are dropped with and without a last
//! enter, lend their span, and start children that outlive them. Any thread may poll one.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tracing::instrument::Instrumented;
use tracing::{Instrument, info_span};

use super::model::{Id, Span};
use super::program::{Handle, MAX_HANDLES, Program};
use crate::support::advance_ns;

const MAX_TASKS: usize = 6;

#[derive(Clone, Copy, Debug, Default)]
enum Act {
    #[default]
    Wait,
    Finish,
    Fail,
    Panic,
    Lend,
    Spawn,
}

/// A future that works for a while and then does as it is told.
#[derive(Default)]
struct Puppet {
    ns: u64,
    act: Act,
    child: Option<tracing::Span>,
}

impl Future for Puppet {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        advance_ns(self.ns as i64);
        match self.act {
            Act::Wait | Act::Lend => {}
            Act::Finish => return Poll::Ready(()),
            Act::Fail => (0..2).for_each(|_| tracing::error!("it failed")),
            Act::Panic => resume_unwind(Box::new("on purpose")),
            Act::Spawn => self.child = Some(info_span!("child")),
        }
        Poll::Pending
    }
}

pub struct Task {
    id: Id,
    future: Instrumented<Puppet>,
}

impl Program {
    fn add_task(&mut self, Handle { id, span }: Handle) {
        self.tasks.push(Task { id, future: Puppet::default().instrument(span) });
    }

    pub(super) fn start_a_task(&mut self) -> Option<()> {
        let handle = (self.tasks.len() < MAX_TASKS).then(|| self.make())?;
        self.add_task(handle);
        Some(())
    }

    /// Takes out a task that this thread can enter now.
    fn take_a_task(&mut self) -> Option<Task> {
        let at = self.rng.choice(0..self.tasks.len())?;
        let id = self.tasks[at].id;
        // The registry does not take a span that is entered again for the current one.
        let is_entered = self.entered[self.thread].iter().any(|entry| entry.id == id);
        (!is_entered && self.model.may_enter(self.thread, id)).then(|| self.tasks.swap_remove(at))
    }

    pub(super) fn poll_a_task(&mut self) -> Option<()> {
        use Act::*;
        let (mut task, thread) = (self.take_a_task()?, self.thread);
        let act =
            self.rng.choice([Wait, Wait, Wait, Finish, Fail, Fail, Panic, Lend, Spawn, Spawn])?;
        let (id, ns) = (task.id, self.rng.u64(..1000));
        self.note(format_args!("poll {id}: {ns} ns, then {act:?}"));
        *task.future.inner_mut() = Puppet { ns, act, child: None };
        let poll = || Pin::new(&mut task.future).poll(&mut Context::from_waker(Waker::noop()));
        let outcome = catch_unwind(AssertUnwindSafe(poll));

        self.model.enter(thread, id);
        self.model.pass(ns);
        if matches!(act, Fail | Panic) {
            self.model.fail(thread);
        }
        if let Some(span) = task.future.inner_mut().child.take() {
            self.made += 1;
            self.model.make(self.made, Span { name: "child", parent: Some(id), ..Span::default() });
            self.add_task(Handle { id: self.made, span });
        }
        if matches!(act, Lend) && self.kept.len() < MAX_HANDLES {
            self.model.hold(id);
            self.kept.push(Handle { id, span: task.future.span().clone() });
        }
        self.model.exit(thread, id);
        if matches!(outcome, Ok(Poll::Pending)) {
            self.tasks.push(task);
        } else {
            self.drop_task(task);
        }
        Some(())
    }

    pub(super) fn cancel_a_task(&mut self) -> Option<()> {
        let task = self.take_a_task()?;
        self.drop_task(task);
        Some(())
    }

    /// A future enters its span once more as it is dropped.
    fn drop_task(&mut self, Task { id, future }: Task) {
        self.note(format_args!("drop the task {id}"));
        drop(future);
        self.model.enter(self.thread, id);
        self.model.exit(self.thread, id);
        self.model.release(id);
    }

    /// tower-http's futures do not.
    pub(super) fn drop_a_task_with_no_enter(&mut self) -> Option<()> {
        let Task { id, future } = self.tasks.swap_remove(self.rng.choice(0..self.tasks.len())?);
        self.note(format_args!("drop the task {id} with no enter"));
        drop(future.into_inner());
        self.model.release(id);
        Some(())
    }
}
