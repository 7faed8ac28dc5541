use super::collector::Collector;
use super::*;
use crate::support::*;

#[test]
fn a_fork_exports_and_writes_the_totals_once() {
    isolated(|| {
        let (collector, folder) = (Collector::start(), tempfile::tempdir().unwrap());
        let builder =
            mocked().otlp_endpoint(&collector.url).report_file(folder.path().join("{pid}.json"));
        let profiler = install(
            builder.finish_timeout(std::time::Duration::MAX).report_interval(ms(3_600_000)),
        );
        (0..10).for_each(|_| work(1));
        assert!(in_forked_child(|| profiler.flush().is_ok() && profiler.finish().is_ok()));
        assert_eq!((collector.all().len(), folder.path().read_dir().unwrap().count()), (0, 0));
        profiler.finish().unwrap();
        assert_eq!(
            (
                total(&collector.only().export, "span.entries"),
                folder.path().read_dir().unwrap().count()
            ),
            (10.0, 1)
        );
    });
}

#[test]
fn finish_works_inside_a_current_thread_runtime() {
    let collector = Collector::start();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        mocked().otlp_endpoint(&collector.url).build().unwrap().1.finish().unwrap()
    });
    collector.only();
}

#[test]
fn a_profiler_that_is_off_exports_nothing_and_a_dropped_one_ends_its_thread() {
    isolated(|| {
        let collector = Collector::start();
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        let (layer, profiler) =
            mocked().otlp_endpoint(&collector.url).enabled(false).build().unwrap();
        profiler.flush().unwrap();
        assert_eq!((threads(), collector.all().len()), (before + 1, 0));
        drop((layer, profiler));
        assert!((0..60_000).any(|_| (std::thread::sleep(ms(1)), threads() == before).1));
    });
}

#[test]
fn under_init_with_the_exporter_writes_nothing_in_the_programs_log() {
    let stderr = isolated(|| {
        let collector = Collector::start();
        let builder = mocked().otlp_endpoint(&collector.url);
        let profiler = builder.init_with(crate::logs::logger()).unwrap();
        log::trace!(target: "app", "every level is on");
        work(1);
        profiler.finish().unwrap();
        collector.only();
    });
    assert_eq!(stderr, "TRACE app: every level is on\n");
}
