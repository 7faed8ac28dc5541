use tracing_gpu::{Builder, builder};

use super::collector::{Answer, Collector};
use super::*;
use crate::support::*;

fn program() -> Child {
    Child::new(|| {
        let _guard = Builder::from_env().unwrap().report_stderr(false).clock(now).init().unwrap();
        work(1);
    })
}

#[test]
fn an_endpoint_is_all_it_takes_and_the_resource_tells_processes_apart() {
    let (program, collector) = (program(), Collector::start());
    let resource = |rank| {
        assert_eq!(
            program.run(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url), ("RANK", rank)]),
            ""
        );
        let export = collector.only().export;
        assert_eq!(total(&export, "span.entries"), 1.0);
        export.resource_metrics[0].resource.clone().unwrap().attributes
    };
    let (first, second) = (resource("0"), resource("1"));
    let (first, second) = (attributes(&first), attributes(&second));
    assert!(
        first["service.name"].starts_with("unknown_service:suite")
            && !first["host.name"].is_empty()
    );
    assert!(
        ["service.instance.id", "process.pid", "process.rank"]
            .iter()
            .all(|key| first[key] != second[key])
    );
}

#[test]
fn the_variables_for_metrics_outrank_the_general_ones() {
    let (program, collector) = (program(), Collector::start());
    let stderr = program.run(&[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{}/general", collector.url).as_str()),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &format!("{}/as/it/is", collector.url)),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "general=1"),
        ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", " Authorization = Basic%20YQ== ,x=a%2Cb,"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP"),
        ("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", ""),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "Delta"),
        ("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "explicit_bucket_histogram"),
        ("OTEL_METRICS_EXPORTER", "prometheus, otlp"),
        ("OTEL_SERVICE_NAME", "named"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=outranked,host.name=node%207"),
    ]);
    let request = collector.only();
    assert_eq!((&*stderr, &*request.line), ("", "POST /as/it/is HTTP/1.1"));
    let headers = ["authorization", "x", "content-encoding", "general"]
        .map(|name| request.headers.get(name).map(String::as_str));
    assert_eq!(headers, [Some("Basic YQ=="), Some("a,b"), Some("gzip"), None]);
    assert!(
        matches!(data(&request.export, "span.host.duration"), Some(Data::Histogram(h)) if h.aggregation_temporality == 1)
    );
    let resource =
        attributes(&request.export.resource_metrics[0].resource.as_ref().unwrap().attributes);
    assert_eq!((&*resource["service.name"], &*resource["host.name"]), ("named", "node 7"));

    program.run(&[("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{}/base/?k=v", collector.url))]);
    assert_eq!(collector.only().line, "POST /base/v1/metrics?k=v HTTP/1.1");
}

#[test]
fn the_interval_and_both_timeouts_are_read() {
    let program = Child::new(|| {
        let guard = Builder::from_env().unwrap().finish_timeout(ms(50)).init().unwrap();
        assert!((0..6000).any(|_| {
            (std::thread::sleep(ms(1)), guard.snapshot().health().export_failed > 1).1
        }));
    });
    let collector = Collector::start();
    collector.answer([Answer::Hang]);
    for (request, export) in [("20", "0"), ("0", "20")] {
        let stderr = program.run(&[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
            ("OTEL_METRIC_EXPORT_INTERVAL", "1"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", request),
            ("OTEL_METRIC_EXPORT_TIMEOUT", export),
        ]);
        assert!(stderr.contains("timeout"), "{stderr}");
    }
}

#[test]
fn when_it_is_off_there_is_no_thread_and_no_request() {
    let program = Child::new(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let (before, _guard) =
            (threads(), Builder::from_env().unwrap().report_stderr(false).init().unwrap());
        assert_eq!(threads(), before);
    });
    let collector = Collector::start();
    for off in [
        ("OTEL_SDK_DISABLED", "TRUE"),
        ("OTEL_METRICS_EXPORTER", "none"),
        ("OTEL_METRICS_EXPORTER", "otlp/stdout"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", ""),
    ] {
        assert_eq!(program.run(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url), off]), "");
    }
    assert!(collector.all().is_empty());
}

#[test]
fn an_unusable_variable_gives_one_warning_and_start_up_goes_on() {
    let (program, collector) = (program(), Collector::start());
    let cases = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", 1),
        ("OTEL_EXPORTER_OTLP_HEADERS", "s3cret", 1),
        ("OTEL_EXPORTER_OTLP_HEADERS", "key=s3cret%0A", 1),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd", 1),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "-1", 1),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0", 1),
        ("OTEL_METRIC_EXPORT_TIMEOUT", "30s", 1),
        ("OTEL_METRICS_EXEMPLAR_FILTER", "off", 1),
        ("OTEL_CONFIG_FILE", "otel.yaml", 1),
        ("OTEL_EXPERIMENTAL_CONFIG_FILE", "otel.yaml", 1),
        ("OTEL_RESOURCE_ATTRIBUTES", "a=%ff", 1),
        ("OTEL_SDK_DISABLED", "yes", 1),
        ("OTEL_METRICS_EXPORTER", "otpl", 1),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/no/such/file", 0),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "s3cret", 0),
    ];
    for (variable, value, requests) in cases {
        let stderr =
            program.run(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url), (variable, value)]);
        assert!(
            stderr.lines().count() == 1 && stderr.contains(variable) && !stderr.contains("s3cret"),
            "{stderr}"
        );
        assert_eq!(collector.all().len(), requests, "{variable}");
    }
}

#[test]
fn a_bad_argument_is_an_error_that_names_it() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    let collector = Collector::start();
    let cases = [
        (builder().otlp_endpoint("no scheme"), "otlp_endpoint: expected an http"),
        (builder().otlp_endpoint("ftp://127.0.0.1"), "otlp_endpoint: "),
        (builder().otlp_metrics_endpoint("http://127.0.0.1:99999"), "otlp_metrics_endpoint: "),
        (
            builder().otlp_endpoint(&collector.url).otlp_certificate(empty.path()),
            "holds no PEM certificate",
        ),
        (builder().otlp_header("key", "line\nbreak"), "otlp_header: a header's value"),
        (builder().otlp_interval(ms(0)), "otlp_interval: "),
        (builder().otlp_timeout(ms(0)), "otlp_timeout: "),
        (builder().otlp_export_timeout(ms(0)), "otlp_export_timeout: "),
    ];
    for (builder, words) in cases {
        let error = builder.build().unwrap_err();
        assert!(error.is_config() && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn secrets_appear_nowhere_even_if_the_server_echoes_them() {
    let collector = Collector::start();
    collector.answer([Answer::Http("401 No", b"bad token s3cret-a, at ?key=s3cret-b".to_vec())]);
    let url = collector.url.replace("//", "//user:s3cret-c@") + "?key=s3cret-b";
    let builder = builder()
        .otlp_endpoint(url)
        .otlp_header("tenant", "3")
        .otlp_header("authorization", "Bearer s3cret-a");
    let mut shown = format!("{builder:?}");
    let (layer, profiler) = builder.build().unwrap();
    let (error, snapshot) = (profiler.flush().unwrap_err(), profiler.snapshot());
    shown += &format!(
        "{layer:?} {profiler:?} {error} {error:?} {snapshot} {snapshot:?} {}",
        snapshot.to_json()
    );
    assert!(shown.contains("bad token <hidden>") && !shown.contains("s3cret"), "{shown}");
    assert_eq!(collector.only().headers["authorization"], "Bearer s3cret-a");
}

#[test]
fn a_proxy_does_not_come_between_us_and_a_local_collector() {
    let (program, collector, proxy) = (program(), Collector::start(), Collector::start());
    let stderr = program
        .run(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url), ("HTTPS_PROXY", &proxy.url)]);
    assert_eq!((&*stderr, collector.all().len()), ("", 1));
}
