use std::io::Write;
use std::net::{Shutdown, TcpStream};

use super::client::Answer;
use super::*;
use crate::support::allocator::bytes_held;
use crate::support::isolated;

fn control_head(last_header: &str) -> String {
    format!("POST /control HTTP/1.1\r\nHost: localhost\r\n{BEARER}\r\n{last_header}\r\n\r\n")
}

/// A client whose answer has begun, and which reads none of it.
fn stops_reading(client: Client) -> TcpStream {
    let stream = client.send("GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
    stream.peek(&mut [0]).unwrap();
    stream
}

#[test]
fn malformed_and_oversized_requests_are_refused() {
    let profiler = listening().token(TOKEN).build().unwrap().1;
    let (client, long) = (Client::of(&profiler), "x".repeat(17 << 10));
    let chunked = control_head("Transfer-Encoding: chunked");
    for (request, status) in [
        ("hello\r\n\r\n".to_owned(), 400),
        ("\x16\x03\x01\x02\0\x01\0\x01".to_owned(), 400),
        ("GET /metrics HTTP/1.1\r\nno colon\r\n\r\n".to_owned(), 400),
        (format!("GET /metrics HTTP/1.1\r\nCookie: {long}\r\n\r\n"), 431),
        (format!("GET /metrics HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(200)), 431),
        (format!("GET /{long} HTTP/1.1\r\n\r\n"), 431),
        (control_head("Content-Length: -1"), 400),
        (control_head("Content-Length: 1000000000000"), 413),
        (format!("{chunked}{:x}\r\n{long}\r\n0\r\n\r\n", long.len()), 413),
        (format!("{chunked}no size\r\n"), 400),
    ] {
        assert_eq!(Answer::read(client.send(&request)).status, status, "{:.60}", request);
    }
    let cut_short = client.send(control_head("Content-Length: 20") + "{");
    cut_short.shutdown(Shutdown::Write).unwrap();
    assert_eq!(Answer::read(cut_short).status, 400);
    assert_eq!(client.get("/metrics").status, 200);
}

#[test]
fn silent_and_slow_clients_are_hung_up_on() {
    let profiler = listening().token(TOKEN).build().unwrap().1;
    let client = Client::of(&profiler);
    let [silent, half_a_head, half_a_body] =
        ["".to_owned(), "GET /metr".to_owned(), control_head("Content-Length: 20") + "{"]
            .map(|start| client.send(start));
    let mut dripping = client.send("GET /metrics HTTP/1.1\r\nCookie: ");
    assert_eq!(client.get("/metrics").status, 200);
    // Each byte that comes must not win it more time.
    soon(|| dripping.write_all(b"x").is_err());
    let statuses = [silent, half_a_head, half_a_body].map(|stream| Answer::read(stream).status);
    assert_eq!(statuses, [0, 0, 408]);
}

#[test]
fn a_crowd_of_silent_clients_takes_few_sockets_and_keeps_no_scrape_out() {
    isolated(|| {
        let (profiler, client) = serve(listening());
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        client.text("/metrics");
        let (before, mut crowd) = (descriptors(), Vec::new());
        for _ in 0..6 {
            crowd.extend((0..50).map(|_| client.send("")));
            assert_eq!(client.get("/metrics").status, 200);
            // The listener keeps 64, and may still be closing one or two more.
            assert!(descriptors() <= before + crowd.len() + 66);
        }
        profiler.finish().unwrap();
        assert!(crowd.into_iter().all(|stream| Answer::read(stream).status == 0));
    });
}

#[test]
fn clients_that_stop_reading_hold_bounded_memory_and_neither_a_scrape_nor_finish() {
    isolated(|| {
        let (profiler, client) =
            serve(listening().label("a").label("b").buckets("1,2,3,4,5,6,7,8,9"));
        a_thousand_large_series();
        let mib = client.get("/metrics").body.len() >> 20;
        assert!(
            (16..32).contains(&mib),
            "two must fit in the cap, and none in a socket: {mib} MiB"
        );
        let before = bytes_held();
        let mut stalled = Vec::from_iter((0..8).map(|_| stops_reading(client)));
        // An old answer is freed just after the new one has begun, and so before this one comes.
        assert_eq!(client.get("/none").status, 404);
        // Another snapshot may be under way, for the history.
        assert!(bytes_held() < before + (80 << 20), "{} MiB", (bytes_held() - before) >> 20);

        assert!(client.get("/metrics").is_whole());
        assert!(Answer::read(stalled.pop().unwrap()).is_whole(), "it was waiting all along");
        stalled.push(stops_reading(client));
        profiler.finish().unwrap();
        soon(|| std::net::TcpListener::bind(client.0).is_ok());
        assert!(stalled.into_iter().all(|stream| !Answer::read(stream).is_whole()));
    });
}
