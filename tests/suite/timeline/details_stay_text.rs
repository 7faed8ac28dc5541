use super::*;

#[test]
fn whatever_they_hold_and_they_are_cut_between_characters() {
    isolated(|| {
        let profiler = install(recording());
        ordinary(0..10);
        let (hostile, long) = ("</script>\"\n\u{1b}[2J\0", "é".repeat(100));
        let span = info_span!(target: "suite::timeline", "batch", batch_id = hostile, request_id = tracing::field::Empty);
        span.in_scope(|| (advance(50), span.record("request_id", format!("x{long}"))));
        let (snapshot, call) = (profiler.snapshot(), slowest(&profiler));
        assert_eq!(call.details()["batch_id"], hostile);
        assert_eq!(call.details()["request_id"], format!("x{}", "é".repeat(63)));
        assert_eq!(snapshot.health().text_cut, 1);
        assert!(snapshot.to_string().contains(r#"batch_id=</script>"\n\u{1b}[2J\0"#), "{snapshot}");
        let trace = pftrace::read(&profiler.to_pftrace().unwrap());
        assert_eq!(&trace.named("batch")[10].fields, call.details());
        assert_eq!(snapshot.spans().len(), 3);
        #[cfg(feature = "live")]
        assert!(
            !snapshot.to_prometheus().contains("batch_id")
                && !snapshot.to_prometheus().contains("script")
        );
    });
}

#[test]
fn only_the_chosen_fields_are_kept_and_none_passes_to_a_later_span() {
    isolated(|| {
        let profiler = install(recording());
        info_span!("first", batch_id = 1, password = "secret").in_scope(|| advance(2));
        info_span!("second", request_id = 2).in_scope(|| advance(1));
        let snapshot = profiler.snapshot();
        let details = snapshot.slow_calls().iter().map(|call| format!("{:?}", call.details()));
        assert_eq!(Vec::from_iter(details), [r#"{"batch_id": "1"}"#, r#"{"request_id": "2"}"#]);
    });
}

#[test]
fn links_are_capped_and_the_rest_are_counted() {
    isolated(|| {
        let profiler = install(recording());
        ordinary(0..10);
        let batch = info_span!(target: "suite::timeline", "batch");
        (0..100).for_each(|request_id| _ = batch.follows_from(&info_span!("request", request_id)));
        batch.in_scope(|| advance(50));
        assert_eq!(slowest(&profiler).links().len(), 64);
        assert!(profiler.snapshot().to_json().contains(r#""links_left_out":36"#));
        assert!(profiler.snapshot().to_string().contains("it delayed 100 calls of request"));
    });
}

#[test]
fn the_variables_choose_them_and_bad_settings_are_named() {
    let child = Child::new(|| match Builder::from_env() {
        Ok(builder) => {
            let _profiler = builder.clock(now).init().unwrap();
            ordinary(0..10);
            batch(10, 50);
        }
        Err(error) => eprintln!("{error}"),
    });
    let run = |timeline, details| {
        child.run(&[("TRACING_GPU_TIMELINE", timeline), ("TRACING_GPU_DETAILS", details)])
    };
    assert!(run("1MiB", "other, batch_id").contains("slow call: batch batch_id=10 took 52.0 ms"));
    assert!(!run("off", "batch_id").contains("slow call"));
    for bad in ["soon", "100", "-1MiB", "9TiB"] {
        assert!(run(bad, "").starts_with("TRACING_GPU_TIMELINE: expected `on`, `off`, or a size"));
    }
    assert!(run("on", "a b").starts_with("TRACING_GPU_DETAILS: \"a b\" is no field name"));
    assert!(run("on", "a,b,c,d,e,f,g,h,i").contains("\"i\" is past the limit of 8"));
}
