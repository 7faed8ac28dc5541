//! Acts a trace out in its own order, on a thread for each of its threads, and on a mock clock.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::cupti::{self, Memory, Work};
use crate::trace::{Operation, Trace};

/// Steps at the same instant are taken in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// A blocking call returns, unless it took no time.
    Return {
        index: usize,
    },
    /// The annotation that began last ends first.
    Exit {
        began: Reverse<u64>,
        index: Reverse<usize>,
    },
    /// The annotation that will end last begins first.
    Enter {
        ends: Reverse<u64>,
        index: usize,
    },
    Launch {
        correlation: u32,
        is_graph: bool,
    },
    Call {
        index: usize,
    },
    /// A record comes when its work ends, which may be long after its span has closed.
    Record {
        index: usize,
    },
}

/// Each step's time, and its thread. Records have a thread of their own.
fn steps(trace: &Trace) -> Vec<(u64, Step, Option<&str>)> {
    let mut steps = Vec::new();
    for (index, each) in trace.annotations.iter().enumerate().filter(|each| !each.1.time.is_empty())
    {
        let (start, end, thread) = (each.time.start, each.time.end, Some(&*each.thread));
        steps.push((start, Step::Enter { ends: Reverse(end), index }, thread));
        steps.push((end, Step::Exit { began: Reverse(start), index: Reverse(index) }, thread));
    }
    let mut launches = HashMap::<_, _>::from_iter(&trace.launches);
    for (index, call) in trace.blocking_calls.iter().enumerate() {
        launches.remove(&call.correlation);
        steps.push((call.time.start, Step::Call { index }, Some(&*call.thread)));
        if !call.time.is_empty() {
            steps.push((call.time.end, Step::Return { index }, Some(&*call.thread)));
        }
    }
    for (&correlation, launch) in launches {
        let step = Step::Launch { correlation, is_graph: launch.is_graph };
        steps.push((launch.time, step, Some(&*launch.thread)));
    }
    for (index, operation) in trace.operations.iter().enumerate() {
        // The GPU's clock may be a little behind the host's.
        let launched = trace.launches.get(&operation.correlation).map_or(0, |launch| launch.time);
        steps.push((operation.time.end.max(launched), Step::Record { index }, None));
    }
    steps.sort();
    steps
}

fn memory(name: &str) -> Memory {
    match name.trim_end_matches(')') {
        "Pageable" => Memory::Pageable,
        "Pinned" => Memory::Pinned,
        "Device" => Memory::Device,
        _ => Memory::Unknown,
    }
}

struct Player<'a> {
    trace: &'a Trace,
    /// What to add to a time of the trace to get CUPTI's.
    shift: u64,
    spans: HashMap<usize, tracing::span::EnteredSpan>,
    /// CUPTI keeps one copy of each name for ever.
    names: HashMap<&'a str, &'static CStr>,
}

impl<'a> Player<'a> {
    fn take(&mut self, step: Step) {
        match step {
            Step::Enter { index, .. } => {
                let name = &*self.trace.annotations[index].name;
                self.spans
                    .insert(index, tracing::info_span!("annotation", gpu.name = name).entered());
            }
            Step::Exit { index, .. } => drop(self.spans.remove(&index.0)),
            Step::Launch { correlation, is_graph } => {
                cupti::test_set_next_id(correlation);
                cupti::call(if is_graph { c"cuGraphLaunch" } else { c"cuLaunchKernel" });
            }
            Step::Call { index } => {
                let call = &self.trace.blocking_calls[index];
                cupti::test_enter(cupti::test_function(call.function.as_ptr()), call.correlation);
                if call.time.is_empty() {
                    self.take(Step::Return { index });
                }
            }
            Step::Return { index } => {
                let call = &self.trace.blocking_calls[index];
                cupti::test_leave(
                    cupti::test_function(call.function.as_ptr()),
                    call.correlation,
                    0,
                );
            }
            Step::Record { index } => self.work(&self.trace.operations[index]).record(),
        }
    }

    fn work(&mut self, operation: &'a Operation) -> Work {
        let Operation { name, time, bytes, correlation: id, .. } = operation;
        let work = match operation.kind {
            "kernel" => {
                let keep =
                    || &*Box::leak(CString::new(&**name).unwrap_or_default().into_boxed_c_str());
                Work::kernel(self.names.entry(name).or_insert_with(keep), 0)
            }
            "set" => Work::set(*bytes, 0),
            _ if name.contains("PtoP") => Work::peer_copy(*bytes, 0),
            // The name is like `Memcpy HtoD (Pageable -> Device)`.
            _ => {
                let ends = name.split_once('(').and_then(|(_, ends)| ends.split_once(" -> "));
                let (from, to) = ends.unwrap_or_default();
                Work::copy(memory(from), memory(to), *bytes, 0)
            }
        };
        // A trace does not say which node of a graph ran, and has no capture to look it up in.
        let is_node = self.trace.launches.get(id).is_some_and(|launch| launch.is_graph);
        let [start, end] = [time.start, time.end].map(|time| time.wrapping_add(self.shift));
        let work = Work { start, end, id: *id, node: u64::from(is_node) << 32, ..work };
        work.on(operation.device, operation.stream)
    }
}

pub fn play(trace: &Trace) {
    let steps = steps(trace);
    let first_work = trace.operations.iter().map(|each| each.time.start).min().unwrap_or(0);
    let mut now = first_work.min(steps[0].0);
    let shift = cupti::test_timestamp().wrapping_sub(now);
    std::thread::scope(|scope| {
        let mut threads: HashMap<Option<&str>, (Sender<Step>, Receiver<()>)> = HashMap::new();
        for (time, step, thread) in steps {
            cupti::test_advance(time - std::mem::replace(&mut now, time));
            let (to_thread, from_thread) = threads.entry(thread).or_insert_with(|| {
                let ((to_thread, steps), (done, from_thread)) = (channel(), channel());
                scope.spawn(move || {
                    let mut player =
                        Player { trace, shift, spans: HashMap::new(), names: HashMap::new() };
                    steps.iter().map(|step| player.take(step)).try_for_each(|()| done.send(()))
                });
                (to_thread, from_thread)
            });
            to_thread.send(step).unwrap();
            from_thread.recv().unwrap();
        }
    });
}
