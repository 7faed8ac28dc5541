//! A program that blocks SIGTERM after it has started the profiler, in order to wait for it.

use tracing_gpu::Builder;

use crate::support::*;

/// It runs in a forked child, since the test harness has a second thread that takes signals too.
fn survives_sigterm(builder: impl FnOnce() -> Builder) -> bool {
    in_forked_child(|| {
        let _profiler = install(builder());
        let threads = std::fs::read_dir("/proc/self/task").unwrap().count();
        // SAFETY: the set is plain data, which outlives the calls.
        unsafe {
            let (mut set, mut before, mut taken) = (std::mem::zeroed(), std::mem::zeroed(), 0);
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGTERM);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut before);
            // A new thread blocks every signal until it has begun to run.
            std::thread::sleep(ms(100));
            libc::kill(libc::getpid(), libc::SIGTERM);
            libc::sigwait(&set, &mut taken);
            let was_left_open = libc::sigismember(&before, libc::SIGTERM) == 0;
            threads > 1 && was_left_open && taken == libc::SIGTERM
        }
    })
}

#[test]
fn the_thread_of_a_report_interval_takes_no_signal() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let builder = || mocked().report_file(folder.path().join("a.json")).report_interval(ms(10));
        assert!(survives_sigterm(builder));
    });
}

#[cfg(feature = "otlp")]
#[test]
fn the_export_thread_takes_no_signal() {
    isolated(|| {
        let collector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", collector.local_addr().unwrap());
        assert!(survives_sigterm(|| mocked().otlp_endpoint(url)));
    });
}
