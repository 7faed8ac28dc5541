use std::io::{Read, Write};
use std::net::TcpListener;

use tracing_subscriber::{EnvFilter, Layer};

use super::*;
use crate::logs::{logger, same_log, set_up};
use crate::support::{Child, in_forked_child, isolated};

#[test]
fn it_works_inside_the_programs_runtime_even_while_that_is_blocked() {
    isolated(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(async {
            drop(listening().build().unwrap());
            let (profiler, client) = serve(listening());
            work(1);
            assert_eq!(client.snapshot("").spans()[0].entries(), 1);
            profiler.finish().unwrap();
            soon(|| TcpListener::bind(client.0).is_ok());
        });
    });
}

#[test]
fn it_and_its_flight_recorder_take_a_thread_each_and_give_them_back() {
    isolated(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        let (profiler, client) = serve(listening());
        let _waiting = [(); 10].map(|()| client.send(""));
        client.text("/");
        assert_eq!(threads(), before + 2);
        profiler.finish().unwrap();
        soon(|| threads() == before);
    });
}

#[test]
fn a_forked_child_neither_serves_nor_stops_its_parent() {
    isolated(|| {
        let (layer, profiler) = listening().build().unwrap();
        let client = Client::of(&profiler);
        client.text("/metrics");
        let mut ours = Some((layer, profiler));
        assert!(in_forked_child(|| ours.take().unwrap().1.finish().is_ok()));
        assert!(in_forked_child(|| ours.take().is_some()));
        assert_eq!(client.get("/metrics").status, 200);
    });
}

#[test]
fn a_forked_child_does_not_keep_the_port() {
    isolated(|| {
        let (profiler, client) = serve(listening());
        let _connected_at_the_fork = client.send("");
        client.text("/metrics");
        let (mut here, mut there) = std::os::unix::net::UnixStream::pair().unwrap();
        let child = std::thread::spawn(move || {
            in_forked_child(|| there.write_all(b"!").and(there.read_exact(&mut [0])).is_ok())
        });
        here.read_exact(&mut [0]).unwrap();
        profiler.finish().unwrap();
        soon(|| TcpListener::bind(client.0).is_ok());
        here.write_all(b"!").unwrap();
        assert!(child.join().unwrap(), "the child lived until then");
    });
}

#[test]
fn a_logger_sees_nothing_of_ours_and_we_profile_nothing_of_our_own() {
    let child = Child::new(|| {
        let logger = logger().with_filter(EnvFilter::from_default_env());
        let profiler = set_up(listening().token(TOKEN), logger);
        let step = || {
            tracing::trace_span!("step").in_scope(|| tracing::info!(target: "app", "a line"));
            log::debug!(target: "app", "a record");
        };
        step();
        if let Some(client) = profiler.as_ref().map(Client::of) {
            ["/", "/metrics", "/report.txt", "/none"]
                .into_iter()
                .for_each(|path| _ = client.get(path));
            client::Answer::read(client.send("rubbish\r\n\r\n"));
            assert_eq!(client.control(r#"{"filter": "trace"}"#).status, 200);
        }
        step();
        if let Some(last) = profiler.map(|profiler| profiler.finish().unwrap()) {
            assert!(last.spans().len() == 1 && last.health().is_clean(), "{last}");
        }
    });
    for (filter, lines) in [("info", 2), ("trace", 4)] {
        let log = same_log(&child, &[("RUST_LOG", filter)]);
        assert_eq!(log.lines().count(), lines);
        assert_eq!(child.run(&[("RUST_LOG", filter), ("SETUP", "layer last")]), log);
    }
}
