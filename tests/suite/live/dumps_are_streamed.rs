use std::net::TcpStream;

use super::client::Answer;
use super::*;
use crate::support::allocator::bytes_held;
use crate::support::{advance_ns, isolated};
use crate::timeline::pftrace;

const REQUEST: &str =
    "GET /timeline.pftrace HTTP/1.1\r\nAuthorization: Bearer s3cret-Tok3n\r\n\r\n";
/// The dump of a ring of this size does not fit in a socket's buffers.
const RING_BYTES: usize = 12 << 20;
/// This many steps are more than that ring holds.
const STEPS: u64 = 64_000;

/// Each step takes a microsecond, and has its number as a detail of the greatest length.
fn steps(numbers: std::ops::Range<u64>) {
    for number in numbers {
        let number = format!("{number:0128}");
        tracing::info_span!("step", number, padding = "x".repeat(24)).in_scope(|| advance_ns(1000));
    }
}

fn with_a_full_ring() -> (Profiler, Client) {
    let served =
        serve(listening().token(TOKEN).timeline(RING_BYTES).detail("number").detail("padding"));
    steps(0..STEPS);
    served
}

/// A client whose dump has begun, and which reads none of it.
fn stops_reading(client: Client) -> TcpStream {
    let stream = client.send(REQUEST);
    soon(|| stream.peek(&mut [0; 1000]).unwrap() == 1000);
    stream
}

#[test]
fn slow_clients_hold_little_memory_and_no_other_answer_and_all_get_the_whole_file() {
    isolated(|| {
        let (profiler, client) = with_a_full_ring();
        let (size, before) = (profiler.to_pftrace().unwrap().len(), bytes_held());
        let mut stalled = Vec::from_iter((0..4).map(|_| stops_reading(client)));
        let mut waiting = Vec::from_iter((0..40).map(|_| client.send(REQUEST)));
        assert!(client.get("/metrics").is_whole());
        let held = bytes_held().saturating_sub(before);
        assert!(held < RING_BYTES / 4, "{held} bytes");

        // The first of those that wait gets its turn when a dump ends.
        for stream in [stalled.remove(0), waiting.remove(0)] {
            let answer = Answer::read(stream);
            assert!(answer.is_whole() && answer.body.len().abs_diff(size) < size / 10);
        }
        profiler.finish().unwrap();
        assert!(stalled.into_iter().all(|stream| !Answer::read(stream).is_whole()));
    });
}

#[test]
fn a_dump_that_writers_overtake_has_the_latest_entries_and_claims_no_more() {
    isolated(|| {
        let (_profiler, client) = with_a_full_ring();
        let stalled = stops_reading(client);
        steps(STEPS..2 * STEPS);

        let trace = pftrace::read(&Answer::read(stalled).body);
        let numbers = trace.slices.iter().map(|step| step.fields["number"].parse::<u64>().unwrap());
        let count = trace.slices.len() as u64;
        assert!(count > 0 && count < STEPS / 2, "{count} steps");
        assert!(numbers.eq(STEPS - count..STEPS));
        assert_eq!(trace.instants[0].1, trace.slices[0].start);
        let (_, reach) = trace.processes[0].split_once(": the last ").unwrap();
        let (reach, unit) = reach.split_once(' ').unwrap();
        let reach_us = reach.parse::<f64>().unwrap() * if unit == "ms" { 1000.0 } else { 1.0 };
        assert!((reach_us / count as f64 - 1.0).abs() < 0.01, "{reach} {unit}, {count} steps");
    });
}
