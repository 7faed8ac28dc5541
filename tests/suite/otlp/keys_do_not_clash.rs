use tracing::info_span;
use tracing_gpu::{MemoryKind, Unit};

use super::collector::Collector;
use super::*;
use crate::support::*;

#[test]
fn labels_that_would_clash_get_a_number() {
    isolated(|| {
        // Each has the label, and the key that is exported for it.
        let labels = [
            ("memory.kind", "memory.kind_2"),
            ("job", "job_3"),
            ("job_2", "job_2"),
            ("instance", "instance_2"),
            ("le", "le_2"),
            ("span_name", "span_name_2"),
            ("otel_metric_overflow", "otel_metric_overflow_2"),
            ("otel.scope.name", "otel.scope.name_2"),
            ("__name__", "__name___2"),
            ("a_b", "a_b_2"),
            ("a.b", "a.b"),
            ("phase", "phase"),
        ];
        let collector = Collector::start();
        let builder = mocked().otlp_endpoint(&collector.url);
        let profiler = install(labels.iter().fold(builder, |all, (label, _)| all.label(*label)));
        let span = info_span!(
            "work",
            memory.kind = "memory.kind",
            job = "job",
            job_2 = "job_2",
            instance = "instance",
            le = "le",
            span_name = "span_name",
            otel_metric_overflow = "otel_metric_overflow",
            otel.scope.name = "otel.scope.name",
            __name__ = "__name__",
            a_b = "a_b",
            a.b = "a.b",
            phase = "phase",
        );
        span.in_scope(|| profiler.memory().allocated(MemoryKind::Host, 1, 64));
        drop(span);
        assert_eq!(profiler.finish().unwrap().spans()[0].label("job"), Some("job"));

        let export = collector.only().export;
        let mut expected: BTreeMap<_, _> = labels.map(|(label, key)| (key, label.into())).into();
        expected.extend([("span.name", "work".into()), ("span.target", module_path!().into())]);
        assert_eq!(attributes(&numbers(&export, "span.entries")[0].attributes), expected);
        expected.insert("memory.kind", "host".into());
        let pairs = &numbers(&export, "span.memory.allocated")[0].attributes;
        assert_eq!((attributes(pairs), pairs.len()), (expected.clone(), expected.len()));
    });
}

#[test]
fn a_key_is_the_same_whichever_rows_exist() {
    isolated(|| {
        let collector = Collector::start();
        let builder = mocked().otlp_endpoint(&collector.url);
        let profiler = install(builder.label("a.b").label("a_b").label("memory.kind"));
        info_span!("work", a_b = 1, memory.kind = 2).in_scope(|| {});
        profiler.finish().unwrap();
        let export = collector.only().export;
        assert_eq!(
            Vec::from_iter(attributes(&numbers(&export, "span.entries")[0].attributes).into_keys()),
            ["a_b_2", "memory.kind_2", "span.name", "span.target"]
        );
    });
}

#[test]
fn quantities_that_would_clash_get_a_number() {
    isolated(|| {
        let collector = Collector::start();
        let builder = (mocked().otlp_endpoint(&collector.url))
            .quantity("total_tokens", Unit::Count)
            .quantity("tokens", Unit::Count)
            .quantity("read", Unit::Bytes)
            .quantity("read_bytes", Unit::Count)
            // Their units tell these two apart.
            .quantity("a.b", Unit::Bytes)
            .quantity("a_b", Unit::Seconds);
        let profiler = install(builder);
        info_span!(
            "work",
            total_tokens = 1,
            tokens = 2,
            read = 3,
            read_bytes = 4,
            a.b = 5,
            a_b = 6
        )
        .in_scope(|| {});
        profiler.finish().unwrap();
        let export = collector.only().export;
        assert_eq!(
            ["total_tokens_2", "tokens", "read", "read_bytes_2", "a.b", "a_b"]
                .map(|name| total(&export, &format!("span.quantity.{name}"))),
            [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
        );
    });
}
