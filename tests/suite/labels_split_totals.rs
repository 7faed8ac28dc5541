use tracing::field::Empty;
use tracing::{Span, info_span};
use tracing_gpu::Unit;

use crate::support::*;

#[test]
fn every_kind_of_value_is_a_label() {
    isolated(|| {
        let profiler = install(mocked().label("v"));
        for _ in 0..3 {
            let spans = [
                info_span!("s", v = "text"),
                info_span!("s", v = ""),
                info_span!("s", v = -1),
                info_span!("s", v = u64::MAX),
                info_span!("s", v = 1),
                info_span!("s", v = true),
                info_span!("s", v = 0.5),
                info_span!("s", v = u128::MAX),
                info_span!("s", v = %std::net::Ipv4Addr::LOCALHOST),
                info_span!("s", v = ?Some(3)),
                info_span!("s", v = Empty, other = 1),
            ];
            spans.iter().for_each(|span| span.in_scope(|| advance(1)));
        }
        let (wide, widest) = (u64::MAX.to_string(), u128::MAX.to_string());
        for value in ["text", "", "-1", &wide, "1", "true", "0.5", &widest, "127.0.0.1", "Some(3)"]
        {
            assert_eq!(row(&profiler, "s", &[("v", value)]).entries(), 3, "{value}");
        }
        assert_eq!(times(&profiler, "s"), (3, 3, 3));
    });
}

#[test]
fn values_that_differ_in_any_one_byte_are_told_apart() {
    isolated(|| {
        let profiler = install(mocked().label("v"));
        let differing = |len| {
            (0..=len).map(move |at| (0..len).map(|i| if i == at { 'b' } else { 'a' }).collect())
        };
        let values: Vec<String> = (0..20).flat_map(differing).collect();
        for value in values.iter().flat_map(|value| [value, value]) {
            info_span!("s", v = value.as_str()).in_scope(|| advance(1));
        }
        let snapshot = profiler.snapshot();
        assert_eq!(snapshot.spans().len(), values.len());
        assert!(snapshot.spans().iter().all(|series| series.entries() == 2));
    });
}

#[test]
fn children_inherit_labels_and_may_replace_them() {
    isolated(|| {
        let profiler = install(mocked().label("phase").label("layer"));
        info_span!("pass", phase = "decode", layer = 0).in_scope(|| {
            info_span!("block", layer = 7)
                .in_scope(|| info_span!("matmul").in_scope(|| advance(2)));
        });
        assert_eq!(
            row(&profiler, "matmul", &[("phase", "decode"), ("layer", "7")]).host_time(),
            ms(2)
        );
    });
}

#[test]
fn a_stolen_job_belongs_to_its_named_parent() {
    isolated(|| {
        let profiler = install(mocked().label("phase"));
        let owner = info_span!("owner", phase = "decode");
        info_span!("outer", phase = "prefill").in_scope(|| {
            advance(6);
            info_span!(parent: &owner, "job").in_scope(|| advance(4));
            info_span!(parent: None, "rootless").in_scope(|| {});
        });
        assert_eq!(
            tree(&profiler.snapshot()),
            [
                "outer:prefill 1 10 6",
                "owner:decode 0 0 0",
                "owner:decode/job:decode 1 4 4",
                "rootless 1 0 0"
            ]
        );
        assert!(profiler.snapshot().find("owner", &[("phase", "decode")]).is_none());
    });
}

#[test]
fn a_spawned_task_inherits_from_where_it_was_made() {
    isolated(|| {
        let profiler = install(mocked().label("phase"));
        let stored = info_span!("stored");
        let task = info_span!("pass", phase = "decode")
            .in_scope(|| stored.in_scope(|| info_span!("task")));
        elsewhere(|| task.in_scope(|| advance(3)));
        assert_eq!(row(&profiler, "task", &[("phase", "decode")]).host_time(), ms(3));
    });
}

#[test]
fn an_entry_belongs_to_the_labels_it_has_at_exit() {
    isolated(|| {
        let profiler = install(mocked().label("status"));
        for _ in 0..2 {
            let request = info_span!("request", status = Empty).entered();
            info_span!("parse").in_scope(|| advance(1));
            info_span!("handle").in_scope(|| {
                request.record("status", 200);
                info_span!("reply").in_scope(|| advance(2));
            });
        }
        let request = row(&profiler, "request", &[("status", "200")]);
        assert_eq!((request.entries(), request.host_time(), request.closed()), (2, ms(6), 2));
        assert_eq!(times(&profiler, "parse"), (2, 2, 2));
        assert_eq!(row(&profiler, "handle", &[("status", "200")]).entries(), 2);
        assert!(profiler.snapshot().find("request", &[]).is_none(), "an empty series has no row");
        assert_eq!(
            tree(&profiler.snapshot()),
            [
                "request 2 6 0",
                "request/handle:200 2 4 0",
                "request/handle:200/reply:200 2 4 4",
                "request/parse 2 2 2"
            ],
            "a node that has children stays with them"
        );
    });
}

#[test]
fn a_label_recorded_on_another_thread_reaches_the_exit() {
    isolated(|| {
        let profiler = install(mocked().label("status"));
        for _ in 0..3 {
            let span = info_span!("request", status = Empty);
            span.in_scope(|| elsewhere(|| (advance(1), span.record("status", "late").is_none())));
        }
        assert_eq!(tree(&profiler.snapshot()), ["request:late 3 3 3"]);
    });
}

/// The stack's memory grows at that depth, which is when a thread looks over its frames.
#[test]
fn a_label_from_another_thread_moves_a_childless_entry_sixteen_deep() {
    isolated(|| {
        let profiler = install(mocked().label("status"));
        let outer = info_span!("request", status = Empty).entered();
        let guards: Vec<_> = (0..14).map(|_| info_span!("step").entered()).collect();
        let last = info_span!("last").entered();
        let request = &*outer;
        elsewhere(|| _ = request.record("status", "late"));
        info_span!("leaf").in_scope(|| advance(1));
        drop(last);
        guards.into_iter().rev().for_each(drop);
        let tree = tree(&profiler.snapshot());
        assert!(tree.iter().any(|row| row.ends_with("/last:late 1 1 0")), "{tree:#?}");
    });
}

#[test]
fn gpu_name_replaces_the_name() {
    isolated(|| {
        let profiler = install(mocked());
        for kernel in ["gemm", "a_softmax_with_a_long_name", "gemm"] {
            info_span!("launch", gpu.name = kernel).in_scope(|| advance(1));
        }
        info_span!("launch", gpu.name = Empty).in_scope(|| {
            Span::current().record("gpu.name", "gemm");
            advance(1);
        });
        info_span!("launch", gpu.name = "").in_scope(|| advance(1));
        assert_eq!(
            tree(&profiler.snapshot()),
            ["a_softmax_with_a_long_name 1 1 1", "gemm 3 3 3", "launch 1 1 1"]
        );
    });
}

#[test]
fn a_quantity_is_added_each_time_it_is_given_and_never_per_entry() {
    isolated(|| {
        let profiler = install(mocked().label("phase").quantity("bytes", Unit::Bytes));
        let span = info_span!("copy", bytes = 100, phase = "in");
        (0..4).for_each(|_| span.in_scope(|| advance(125)));
        span.record("bytes", 20).record("bytes", "3").record("bytes", tracing::field::debug(0.5));
        span.record("phase", "out");
        drop(span);
        drop(info_span!("unentered", bytes = 0));

        let entered = row(&profiler, "copy", &[("phase", "in")]);
        assert_eq!((entered.quantity("bytes"), entered.rate("bytes")), (Some(100.0), Some(200.0)));
        let at_close = row(&profiler, "copy", &[("phase", "out")]);
        assert_eq!((at_close.quantity("bytes"), at_close.rate("bytes")), (Some(23.5), None));
        let unentered = row(&profiler, "unentered", &[]);
        assert_eq!((unentered.quantity("bytes"), unentered.closed()), (Some(0.0), 0));
    });
}

#[test]
fn a_quantity_that_is_no_amount_is_refused_and_counted() {
    isolated(|| {
        let profiler = install(mocked().quantity("n", Unit::Count));
        info_span!("s", n = 5).in_scope(|| {
            let span = Span::current();
            span.record("n", -1)
                .record("n", f64::NAN)
                .record("n", f64::INFINITY)
                .record("n", "many");
        });
        (0..2).for_each(|_| info_span!("huge", n = f64::MAX).in_scope(|| {}));
        assert_eq!(row(&profiler, "s", &[]).quantity("n"), Some(5.0));
        assert_eq!(row(&profiler, "huge", &[]).quantity("n"), Some(f64::MAX));
        assert_eq!(profiler.snapshot().health().values_refused, 4);
    });
}

#[test]
fn the_limit_on_series_is_exact_with_many_labels() {
    isolated(|| {
        let builder =
            ["a", "b", "c", "d", "e"].into_iter().fold(mocked(), |builder, f| builder.label(f));
        let profiler = install(builder.max_series(100));
        for i in 0..110 {
            info_span!("s", a = i, b = i, c = i, d = i, e = i).in_scope(|| advance(1));
        }
        assert_eq!(profiler.snapshot().spans().len(), 101);
        assert_eq!(row(&profiler, "s", &[("otel.metric.overflow", "true")]).host_time(), ms(10));
        assert_eq!(profiler.snapshot().health().series_overflowed, 10);
    });
}

#[test]
fn a_flood_of_names_leaves_the_childrens_labels_alone() {
    isolated(|| {
        let profiler = install(mocked().label("phase").max_series(0));
        let _pass = info_span!("pass", phase = "decode").entered();
        for i in 0..500 {
            info_span!("kernel", gpu.name = i)
                .in_scope(|| info_span!("copy").in_scope(|| advance(1)));
        }
        assert_eq!(
            row(&profiler, "kernel", &[("otel.metric.overflow", "true")]).entries(),
            500 - 16
        );
        assert_eq!(row(&profiler, "copy", &[("phase", "decode")]).entries(), 500);
    });
}

#[test]
fn a_recursion_that_labels_each_call_as_it_returns_counts_once() {
    fn descend(levels: u32, outermost_outcome: &str) {
        let span = info_span!("descend", outcome = Empty).entered();
        advance(10);
        if levels > 1 {
            descend(levels - 1, "ok");
        }
        span.record("outcome", outermost_outcome);
    }
    isolated(|| {
        let profiler = install(mocked().label("outcome"));
        let host = |outcome| {
            let row = row(&profiler, "descend", &[("outcome", outcome)]);
            (row.entries(), row.host_distribution().count(), row.host_time())
        };
        descend(5, "ok");
        assert_eq!(host("ok"), (5, 1, ms(50)));
        descend(5, "failed");
        assert_eq!((host("ok"), host("failed")), ((9, 2, ms(90)), (1, 1, ms(50))));
    });
}

#[test]
fn a_quantity_given_at_creation_waits_for_the_labels_that_its_span_declares() {
    isolated(|| {
        let profiler = install(mocked().label("status").quantity("tokens", Unit::Count));
        let request = |status: Option<&str>| {
            let span = info_span!("request", tokens = 50, status = Empty);
            span.in_scope(|| advance(1));
            span.in_scope(|| (advance(499), status.map(|status| span.record("status", status))));
        };
        let tokens = |labels| row(&profiler, "request", labels).quantity("tokens");
        request(Some("ok"));
        assert_eq!((tokens(&[("status", "ok")]), tokens(&[])), (Some(50.0), None));
        // If the label never comes, the close counts them.
        request(None);
        assert_eq!((tokens(&[("status", "ok")]), tokens(&[])), (Some(50.0), Some(50.0)));
    });
}

/// tracing 0.1.41 leaves the `r#` in the name of a field, as the quoted form does in any version.
#[test]
fn a_raw_identifier_is_the_field_of_its_plain_name() {
    isolated(|| {
        let profiler = install(mocked().label("type").quantity("in", Unit::Count));
        info_span!("call", r#type = "a", r#in = 1).in_scope(|| {});
        info_span!("call", "r#type" = "a", "r#in" = 2).in_scope(|| {});
        let row = row(&profiler, "call", &[("type", "a")]);
        assert_eq!((row.entries(), row.quantity("in")), (2, Some(3.0)));
    });
}
