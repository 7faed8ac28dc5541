use std::net::TcpListener;

use super::*;
use crate::support::{Child, isolated};

#[test]
fn a_bare_port_is_on_loopback_and_there_is_no_listener_unless_one_is_asked_for() {
    for address in ["0", "127.0.0.1:0", "localhost:0"] {
        let profiler = mocked().listen(address).build().unwrap().1;
        let got = profiler.listen_address().unwrap();
        assert!(got.ip().is_loopback() && got.port() != 0, "{got}");
        assert_eq!(Client(got).get("/metrics").status, 200);
    }
    assert_eq!(mocked().token(TOKEN).build().unwrap().1.listen_address(), None);
    assert_eq!(Profiler::disabled().listen_address(), None);
}

#[test]
fn a_bad_address_is_named() {
    let bad = ["", "http", "65536", "-1", ":80", "[::1]", "http://localhost:80", "80+{pid}"];
    for address in bad.into_iter().chain(["65535+{rank}"]) {
        let error = mocked().rank(1).listen(address).build().unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("listen: cannot read {address:?}: expected")),
            "{error}"
        );
    }
}

/// The port that it asks for shows in the error, so the test needs no free port of a known number.
#[test]
fn a_taken_address_is_named_and_the_rank_moves_the_port() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    for (builder, address) in [
        (mocked(), format!("{port}")),
        (mocked(), format!("{port}+{{rank}}")),
        (mocked().rank(3), format!("127.0.0.1:{}+{{rank}}", port - 3)),
        (mocked().rank(9).local_rank(1), format!("{}+{{local_rank}}", port - 1)),
        (mocked().rank(9), format!("{port}+{{local_rank}}")),
        (mocked().rank((port % 10).into()), format!("{}{{rank}}", port / 10)),
    ] {
        let error = builder.listen(&address).build().unwrap_err().to_string();
        let start = format!("listen: cannot listen on \"127.0.0.1:{port}\": ");
        assert!(error.starts_with(&start) && error.contains("in use"), "{address}: {error}");
    }
}

#[test]
fn the_variable_starts_the_listener_and_says_where_or_why_not() {
    let child = Child::new(|| match tracing_gpu::init() {
        Ok(profiler) => {
            let client = Client::of(&profiler);
            eprintln!("{} answers {}", client.0, client.get("/metrics").status);
        }
        Err(error) => eprintln!("{error}"),
    });
    let run = |address: &str| {
        child.run(&[("TRACING_GPU_LISTEN", address), ("TRACING_GPU_REPORT", "none"), ("RANK", "2")])
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let start = format!("TRACING_GPU_LISTEN: cannot listen on \"127.0.0.1:{port}\"");
    assert!(run(&format!("{}+{{rank}}", port - 2)).starts_with(&start));
    assert!(run("on").starts_with("TRACING_GPU_LISTEN: cannot read \"on\""));
    let stderr = run("0");
    let address = stderr.lines().last().unwrap().strip_suffix(" answers 200").unwrap();
    assert!(
        stderr.starts_with(&format!("tracing-gpu: listening on http://{address}\n")),
        "{stderr}"
    );
}

#[test]
fn each_launchers_local_rank_moves_the_port_and_names_a_file() {
    let child = Child::new(|| eprintln!("{:?}", tracing_gpu::init().err()));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let address = format!("{}+{{local_rank}}", port - 1);
    for variable in ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"]
    {
        // A launcher inside a Slurm job knows better than Slurm.
        let ranks = [("RANK", "9"), ("SLURM_LOCALID", "0"), (variable, "1")];
        let stderr = child.run(&[&ranks[..], &[("TRACING_GPU_LISTEN", &address)]].concat());
        assert!(stderr.contains(&format!("127.0.0.1:{port}")), "{variable}: {stderr}");

        let folder = tempfile::tempdir().unwrap();
        let path = format!("{}/{{rank}}-{{local_rank}}.json", folder.path().display());
        child.run(&[&ranks[..], &[("TRACING_GPU_REPORT", &path)]].concat());
        assert!(folder.path().join("9-1.json").exists(), "{variable}");
    }
}

#[test]
fn with_few_free_descriptors_it_serves_or_says_why_not() {
    isolated(|| {
        let limit = libc::rlimit { rlim_cur: 128, rlim_max: 128 };
        // SAFETY: it only lowers a limit of this test's own process.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        let starts_with = |free: usize| {
            let mut files =
                Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
            files.truncate(files.len() - free);
            let built = listening().build();
            drop(files);
            match built {
                Ok((_, profiler)) => {
                    assert_eq!(Client::of(&profiler).get("/metrics").status, 200, "{free} free");
                    profiler.finish().is_ok()
                }
                Err(error) => {
                    let error = error.to_string();
                    assert!(error.contains("127.0.0.1") && error.contains("open files"), "{error}");
                    false
                }
            }
        };
        // A runtime that we drop inside the application's must not panic.
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let outcomes = runtime.block_on(async { Vec::from_iter((0..10).map(starts_with)) });
        assert!(!outcomes[2] && outcomes[9], "{outcomes:?}");
    });
}

#[test]
fn the_port_is_served_until_finish_or_until_the_profiler_is_dropped() {
    isolated(|| {
        let (profiler, client) = serve(listening());
        profiler.flush().unwrap();
        assert_eq!(client.get("/metrics").status, 200);
        profiler.finish().unwrap();
        soon(|| TcpListener::bind(client.0).is_ok());

        let (layer, profiler) = listening().build().unwrap();
        let client = Client::of(&profiler);
        drop(profiler);
        assert_eq!(client.get("/metrics").status, 200);
        drop(layer);
        soon(|| TcpListener::bind(client.0).is_ok());
    });
}
