//! These load a recording tool through NVTX's real injection path.

use std::collections::BTreeMap;

use tracing::{Instrument, info, info_span};

use crate::support::*;

#[derive(Debug)]
struct Call {
    thread: String,
    call: String,
    name: String,
    domain: String,
    color: String,
    category: String,
    payload: String,
    message_type: String,
    id: String,
}

/// Runs `body` under the tool, and checks that every thread's ranges balance.
fn record(body: impl FnOnce()) -> Vec<Call> {
    let child = Child::new(body);
    let folder = tempfile::tempdir().unwrap();
    let (tool, log) = (folder.path().join("tool.so"), folder.path().join("log"));
    library::build("nvtx_tool", &[], &tool);
    child.run(&[("NVTX_INJECTION64_PATH", &tool), ("NVTX_RECORDER_LOG", &log)]);

    let parse = |line: &str| {
        let mut cells = line.split('\t');
        let [thread, call, name, domain, color, category, payload, message_type, id] =
            std::array::from_fn(|_| cells.next().unwrap_or_default().to_owned());
        Call { thread, call, name, domain, color, category, payload, message_type, id }
    };
    let calls: Vec<Call> = std::fs::read_to_string(log).unwrap().lines().map(parse).collect();
    let mut depths: BTreeMap<&str, i64> = BTreeMap::new();
    for call in &calls {
        *depths.entry(&call.thread).or_default() +=
            i64::from(call.call == "push") - i64::from(call.call == "pop");
    }
    assert!(depths.values().all(|&depth| depth == 0), "unbalanced: {depths:?}");
    calls
}

fn of<'a>(calls: &'a [Call], kind: &str) -> Vec<&'a Call> {
    calls.iter().filter(|call| call.call == kind).collect()
}

/// `a(b())` for a range of b inside a range of a. A mark is `!text`.
fn shape(calls: &[Call]) -> String {
    let piece = |call: &Call| match call.call.as_str() {
        "push" => format!("{}(", call.name),
        "pop" => ")".to_owned(),
        "start" => format!("{}[", call.name),
        "end" => "]".to_owned(),
        "mark" => format!("!{} ", call.name),
        _ => String::new(),
    };
    calls.iter().map(piece).collect()
}

#[test]
fn every_entry_of_a_stored_span_is_a_registered_range() {
    let calls = record(|| {
        let profiler = install(mocked());
        let stored = info_span!("attn");
        info_span!("pass").in_scope(|| (0..1000).for_each(|_| stored.in_scope(|| advance(1))));
        assert_eq!(times(&profiler, "attn"), (1000, 1000, 1000));
    });
    assert_eq!(shape(&calls), format!("pass({})", "attn()".repeat(1000)));
    assert!(
        of(&calls, "push")
            .iter()
            .all(|c| c.message_type == "registered" && c.domain == "tracing-gpu")
    );
    assert_eq!(of(&calls, "register").iter().filter(|call| call.name == "attn").count(), 1);
}

#[test]
fn a_future_is_balanced_on_each_thread_and_may_have_a_lifetime_range() {
    let calls = record(|| {
        install(mocked());
        poll_on_changing_threads(
            three_polls().instrument(info_span!("f", nvtx.range = "lifetime")),
        );
    });
    assert_eq!(shape(&calls), "f[f()f()f()f()]");
    assert_eq!(of(&calls, "start")[0].id, of(&calls, "end")[0].id);
    assert_ne!(of(&calls, "push")[0].thread, of(&calls, "push")[1].thread);
}

#[test]
fn finish_ends_the_ranges_of_stored_spans_and_running_timers_once() {
    let calls = record(|| {
        let profiler = install(mocked().nvtx_marks(true));
        let stored = info_span!("model", nvtx.range = "lifetime");
        stored.in_scope(|| {});
        profiler.timers().start("serve").unwrap();
        profiler.finish().unwrap();
        info!("finished");
        drop(stored);
        profiler.timers().stop("serve").unwrap();
    });
    assert_eq!(shape(&calls), "model[model()serve[]]!finished ");
}

#[test]
fn an_exit_out_of_order_ends_its_range_and_reopens_the_inner_ones() {
    let calls = record(|| {
        install(mocked().nvtx_marks(true));
        let a = info_span!("a").entered();
        let silent = info_span!("silent", nvtx.range = "none").entered();
        let b = info_span!("b").entered();
        info!("1");
        drop(a);
        info!("3");
        drop(silent);
        info!("7");
        drop(b);
    });
    assert_eq!(shape(&calls), "a(b(!1 ))b(!3 !7 )");
}

#[test]
fn a_guard_dropped_on_another_thread_pops_no_other_range() {
    let calls = record(|| {
        install(mocked().nvtx_marks(true));
        let held = info_span!("held");
        enter(&held);
        elsewhere(|| info_span!("other").in_scope(|| (exit(&held), info!("still"))));
        info_span!("next").in_scope(|| {});
    });
    assert_eq!(shape(&calls), "held(other(!still ))next()");
}

#[test]
fn panics_forgotten_guards_and_ending_threads_close_their_ranges() {
    let calls = record(|| {
        install(mocked());
        let fail =
            || info_span!("a").in_scope(|| info_span!("b").in_scope(|| panic!("on purpose")));
        assert!(std::panic::catch_unwind(fail).is_err());
        elsewhere(|| std::mem::forget(info_span!("c").entered()));
        std::mem::forget(info_span!("d").enter());
    });
    assert_eq!(shape(&calls), "a(b())c()d()");
}

#[test]
fn ranges_balance_through_disable_enable_and_clear() {
    let calls = record(|| {
        let profiler = install(mocked().nvtx_marks(true));
        info_span!("a").in_scope(|| {
            profiler.disable();
            info!("unheard");
            info_span!("b").in_scope(|| {
                profiler.enable();
                info_span!("c").in_scope(|| profiler.clear());
            });
            profiler.disable();
        });
    });
    assert_eq!(shape(&calls), "a(c())");
}

#[test]
fn fields_set_the_attributes_of_a_range() {
    let calls = record(|| {
        let profiler = install(mocked().nvtx_domain("engine"));
        let spans = [
            info_span!("s", nvtx.color = "teal", nvtx.category = "io", nvtx.payload = 7u64),
            info_span!("s", color = 0x123456, category = 3, payload = -7),
            info_span!(
                "s",
                nvtx.color = "#ff000080",
                color = "blue",
                category = "io",
                payload = 0.5
            ),
            info_span!("s", nvtx.color = "no colour", nvtx.range = "sometimes", payload = ?[1, 2]),
            info_span!("s", color = "the application's own", gpu.name = "kernel"),
        ];
        spans.iter().for_each(|span| span.in_scope(|| {}));
        spans[0].record("nvtx.payload", 8u64).in_scope(|| {});
        assert_eq!(profiler.snapshot().health().values_refused, 2);
    });
    let named = of(&calls, "category");
    assert_eq!((named.len(), named[0].name.as_str()), (1, "io"));
    let describe =
        |c: &&Call| format!("{} {} {} {} {}", c.domain, c.name, c.color, c.category, c.payload);
    let io = &named[0].category;
    // The default colours are pinned, since people compare timelines across releases.
    assert_eq!(
        of(&calls, "push").iter().map(describe).collect::<Vec<_>>(),
        [
            format!("engine s ff008080 {io} u7"),
            "engine s ff123456 3 i-7".to_owned(),
            format!("engine s 80ff0000 {io} d0.5"),
            "engine s fff6b26b 0 ".to_owned(),
            "engine kernel ffc3a6e8 0 ".to_owned(),
            format!("engine s ff008080 {io} u8"),
        ]
    );
}

#[test]
fn a_named_thread_is_named_once() {
    let calls = record(|| {
        install(mocked());
        let work = || (0..3).for_each(|_| info_span!("s").in_scope(|| {}));
        std::thread::Builder::new().name("decoder-0".into()).spawn(work).unwrap().join().unwrap();
        elsewhere(work);
    });
    assert_eq!(
        of(&calls, "thread").iter().map(|call| &call.name).collect::<Vec<_>>(),
        ["decoder-0"]
    );
}

#[test]
fn events_are_marks_only_on_request() {
    let calls = record(|| {
        let (layer, _) = mocked().build().unwrap();
        use tracing_subscriber::prelude::*;
        tracing_subscriber::registry().with(layer).init();
        info_span!("s").in_scope(|| info!("unheard"));
    });
    assert_eq!(shape(&calls), "s()");
}

#[test]
fn a_mark_has_its_message_and_fields_and_obeys_the_filter() {
    let calls = record(|| {
        let _guard = mocked().nvtx_marks(true).filter("info").init().unwrap();
        info!(nvtx.payload = 3, "step {} done", 3);
        tracing::debug!("unheard");
    });
    let marks = of(&calls, "mark");
    assert_eq!(
        (marks.len(), marks[0].name.as_str(), marks[0].payload.as_str()),
        (1, "step 3 done", "i3")
    );
    assert_eq!(marks[0].message_type, "text");
}

#[test]
fn with_no_tool_marks_turn_on_no_events() {
    isolated(|| {
        install(mocked().nvtx_marks(true));
        // `event_enabled!` would not tell, since our filter never turns a question on.
        let mut is_evaluated = false;
        info!(step = (is_evaluated = true, 1).1);
        assert!(!is_evaluated);
    });
}

#[test]
fn floods_of_values_register_a_bounded_number_of_strings() {
    let calls = record(|| {
        install(mocked().label("id").max_series(10));
        for id in 0..5000 {
            info_span!("labeled", id).in_scope(|| {});
            info_span!("named", gpu.name = id, nvtx.category = %format_args!("c{id}"))
                .in_scope(|| {});
        }
    });
    assert_eq!(of(&calls, "push").iter().filter(|call| call.name == "labeled").count(), 5000);
    assert!(of(&calls, "register").len() <= 100, "{}", of(&calls, "register").len());
    assert_eq!(of(&calls, "category").len(), 1000);
}

#[test]
fn odd_names_reach_the_tool_as_text() {
    let calls = record(|| {
        install(mocked());
        for name in ["a\0b\n\x1b[31m行", &"é".repeat(500_000)] {
            info_span!("s", gpu.name = name).in_scope(|| {});
        }
    });
    assert_eq!(shape(&calls), format!("a\\0b\\n\\u{{1b}}[31m行(){}()", "é".repeat(128)));
}

#[test]
fn guards_and_timers_have_ranges_among_those_of_spans() {
    let calls = record(|| {
        let profiler = install(mocked());
        let silent = profiler.metric("m").start();
        let span = info_span!("span").entered();
        let guard = profiler.scope().range("guard").color(0x123456).start();
        profiler.timers().start("timer").unwrap();
        drop((span, silent));
        elsewhere(|| profiler.timers().stop("timer").unwrap());
        drop(guard);
        elsewhere(|| std::mem::forget(profiler.scope().range("lost").start()));
        profiler.disable();
        drop((profiler.scope().range("off").start(), profiler.timers().guard("off")));
    });
    assert_eq!(shape(&calls), "span(guard(timer[))guard(])lost()");
    assert_eq!(of(&calls, "push")[1].color, "ff123456");
}

#[test]
fn a_flood_of_timer_labels_is_named_in_full_but_not_registered() {
    let calls = record(|| {
        let timers = install(mocked()).timers();
        (0..1500).for_each(|i| drop(timers.guard(&format!("t{i}")).unwrap()));
    });
    let last = *of(&calls, "start").last().unwrap();
    assert_eq!(
        (last.name.as_str(), last.message_type.as_str(), of(&calls, "register").len()),
        ("t1499", "text", 1001)
    );
}
