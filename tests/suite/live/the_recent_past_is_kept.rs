use serde_json::Value;

use super::*;
use crate::support::allocator::bytes_held;
use crate::support::isolated;

/// One second with a call of this length. The request has the history take it in. So might the
/// listener's own tick, but only once the second is over, and so with the same totals.
fn a_second(client: Client, call_ms: u64) {
    work(call_ms);
    advance(1000 - call_ms);
    client.snapshot("");
}

/// The seconds that are covered, the calls in them, and their milliseconds.
fn recent(client: Client, last: &str) -> (u64, u64, u128) {
    let snapshot = client.snapshot(&format!("?last={last}"));
    let row = snapshot.find("work", &[]).cloned().unwrap_or_default();
    (snapshot.elapsed().as_secs(), row.entries(), row.host_time().as_millis())
}

#[test]
fn a_window_has_its_own_calls_and_says_what_it_covers() {
    isolated(|| {
        let (_profiler, client) = serve(listening());
        (0..90).for_each(|_| a_second(client, 1));
        (0..10).for_each(|_| a_second(client, 50));
        assert_eq!(recent(client, "10s"), (10, 10, 500));
        assert_eq!(recent(client, "1m"), (60, 60, 550));
        assert_eq!(recent(client, "1ms"), (1, 1, 50));
        assert_eq!([recent(client, "15m"), recent(client, "all")], [(100, 100, 590); 2]);
        let window = client.snapshot("?last=10s");
        assert!(window.is_interval());
        assert_eq!(client.text("/report.txt?last=10s"), window.to_string());

        let page: Value = serde_json::from_str(&client.text("/page.json?last=20s")).unwrap();
        let steps = page["live"]["trend"]["steps"].as_array().unwrap();
        let longest = Vec::from_iter(steps.iter().map(|step| step["max_ns"].as_u64().unwrap()));
        assert_eq!(longest, [[1_000_000; 10], [50_000_000; 10]].concat());

        advance(10_000);
        assert_eq!(recent(client, "10s"), (10, 0, 0));
    });
}

#[test]
fn a_window_that_has_ended_can_still_be_plotted() {
    isolated(|| {
        let (_profiler, client) = serve(listening());
        (1..=6).for_each(|call_ms| a_second(client, call_ms));
        let json = |path: &str| serde_json::from_str::<Value>(&client.text(path)).unwrap();
        let key = json("/page.json")["live"]["trend"]["key"].as_str().unwrap().to_owned();
        let longest_ms = |from_ms: u64, to_ms: u64| {
            let answer =
                json(&format!("/trend.json?span={key}&from={from_ms}000000&to={to_ms}000000"));
            let steps = answer["trend"]["steps"].as_array().unwrap();
            Vec::from_iter(steps.iter().map(|step| step["max_ns"].as_u64().unwrap() / 1_000_000))
        };
        assert_eq!(longest_ms(0, 2000), [1, 2]);
        assert_eq!(longest_ms(1900, 4200), [3, 4]);
        assert_eq!(longest_ms(4000, 99_000), [5, 6]);
        assert_eq!([longest_ms(3000, 1000), longest_ms(99_000, 99_000)], [[4], [6]]);
    });
}

#[test]
fn it_is_kept_though_no_one_asks() {
    isolated(|| {
        use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
        static READINGS: AtomicUsize = AtomicUsize::new(0);
        let clock = || (crate::support::now(), READINGS.fetch_add(1, SeqCst)).0;
        // The flight recorder's thread would read the clock too.
        let (_profiler, client) = serve(listening().timeline("off").clock(clock));
        work(1);
        advance(99_999);
        // Only the listener's ticks read the clock now. The second one to do so began after this line.
        for _ in 0..2 {
            std::thread::sleep(ms(200));
            let before = READINGS.load(SeqCst);
            soon(|| READINGS.load(SeqCst) > before);
        }
        client.text("/metrics");
        work(2);
        advance(9_998);
        assert_eq!(recent(client, "10s"), (10, 1, 2));
    });
}

#[test]
fn a_clear_begins_it_again() {
    isolated(|| {
        let (profiler, client) = serve(listening());
        (0..20).for_each(|_| a_second(client, 1));
        profiler.clear();
        (0..30).for_each(|_| a_second(client, 2));
        assert_eq!([recent(client, "15s"), recent(client, "60s")], [(15, 15, 30), (30, 30, 60)]);
    });
}

#[test]
fn thinning_leaves_a_start_near_to_every_window() {
    isolated(|| {
        let (_profiler, client) = serve(listening());
        (0..600).for_each(|_| a_second(client, 1));
        for seconds in [10, 60, 300, 500] {
            let (covered, calls, _) = recent(client, &format!("{seconds}s"));
            assert!(calls == covered && covered.abs_diff(seconds) <= seconds / 30, "{covered}");
        }
    });
}

#[test]
fn it_takes_at_most_32_mib_at_a_thousand_series() {
    isolated(|| {
        let (_profiler, client) = serve(listening().label("a").label("b"));
        a_thousand_large_series();
        client.text("/metrics");
        let before = bytes_held();
        // Each checkpoint has half a million random letters twice, so 48 would take over 34 MiB.
        for _ in 0..48 {
            advance(1000);
            client.text("/report.txt");
        }
        soon(|| bytes_held() <= before + (32 << 20));
        let covered = |seconds| client.snapshot(&format!("?last={seconds}s")).elapsed().as_secs();
        assert!((38..42).any(|seconds| covered(seconds) != seconds), "nothing had to be dropped");
        assert_eq!(covered(10), 10);
    });
}
