//! A process for each subscriber, which times work on request.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::subscribers::{self, Reader};
use crate::{Fallible, work};

/// Installs a subscriber, then answers each line of standard input with nanoseconds a span. A line
/// is a kind of work, who does it (`alone`, `pair` or `watched`), and a number of spans.
pub fn serve(subscriber: &str) -> Fallible<()> {
    let reader = subscribers::install(subscriber)?;
    for request in std::io::stdin().lines() {
        let request = request?;
        let [kind, threads, spans] = *request.split(' ').collect::<Vec<_>>() else {
            return Err(format!("cannot read the request {request:?}").into());
        };
        let spans = spans.parse()?;
        let ns = match (threads, &reader) {
            ("alone", _) | ("watched", None) => work::time(kind, spans, &|| ()),
            ("watched", Some(reader)) => watched(kind, spans, reader),
            ("pair", _) => pair(kind, spans),
            _ => return Err(format!("cannot read the request {request:?}").into()),
        };
        println!("{ns}");
    }
    Ok(())
}

fn pair(kind: &str, spans: usize) -> f64 {
    let both = Barrier::new(2);
    let run = || work::time(kind, spans, &|| _ = both.wait());
    std::thread::scope(|scope| {
        let other = scope.spawn(run);
        (run() + other.join().expect("a worker")) / 2.0
    })
}

/// While a second thread reads the totals with no pause.
fn watched(kind: &str, spans: usize, reader: &Reader) -> f64 {
    let (both, is_done) = (Barrier::new(2), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            both.wait();
            while !is_done.load(Relaxed) {
                reader();
            }
        });
        let ns = work::time(kind, spans, &|| _ = both.wait());
        is_done.store(true, Relaxed);
        ns
    })
}

/// This program again, with other arguments.
pub struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(args: &[&str]) -> Fallible<Self> {
        Self::start_as(std::env::current_exe()?, args)
    }

    pub fn start_as(program: std::path::PathBuf, args: &[&str]) -> Fallible<Self> {
        let mut command = Command::new(program);
        let mut child = command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().ok_or("no pipe")?);
        Ok(Self { child, answers })
    }

    pub fn time(&mut self, work: &str, spans: usize) -> Fallible<f64> {
        writeln!(self.child.stdin.as_ref().ok_or("no pipe")?, "{work} {spans}")?;
        self.answer()
    }

    pub fn answer(&mut self) -> Fallible<f64> {
        let mut answer = String::new();
        if self.answers.read_line(&mut answer)? == 0 {
            return Err("a process of the benchmark ended with no answer".into());
        }
        Ok(answer.trim().parse()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        let _ = self.child.wait();
    }
}
