use tracing_gpu::{Builder, Unit, builder};

use crate::support::*;

#[test]
fn a_bad_argument_is_an_error_that_names_it() {
    let many_labels = (0..65).fold(builder(), |builder, i| builder.label(format!("l{i}")));
    let cases = [
        (builder().label(""), "label: the field name is empty"),
        (builder().label("span.name"), "label: \"span.name\" is an attribute"),
        (many_labels, "label: \"l64\" is past the limit of 64"),
        (builder().quantity("a b", Unit::Count), "quantity: \"a b\""),
        (builder().quantity("n", Unit::Count).quantity("n", Unit::Bytes), "both Count and Bytes"),
        (builder().filter("app=loud"), "filter: cannot read \"app=loud\""),
        (builder().filter("app[span]=info"), "filter: cannot read"),
        (builder().filter(" , "), "filter: it names no target"),
        (builder().report_file("out.csv"), "report_file: \"out.csv\" must end in .txt"),
        (builder().report_file("{user}.txt"), "only the placeholders {rank}, {pid}"),
        (builder().report_interval(ms(0)), "report_interval: it must be longer than zero"),
        (builder().report_interval(ms(1)), "there is no file to rewrite"),
    ];
    for (builder, message) in cases {
        let error = builder.build().unwrap_err();
        assert!(error.is_config() && error.to_string().contains(message), "{error}");
    }
}

#[test]
fn a_path_that_cannot_be_written_is_an_error_at_start_up() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("folder.txt")).unwrap();
    std::fs::write(folder.path().join("file"), "").unwrap();
    for name in ["missing/a.txt", "folder.txt", "file/a.json", &format!("{}.txt", "x".repeat(300))]
    {
        let error = builder().report_file(folder.path().join(name)).build().unwrap_err();
        assert!(error.is_io() && error.to_string().contains(name), "{error}");
    }
}

#[test]
fn a_bad_variable_is_an_error_that_names_it() {
    let child = Child::new(|| eprint!("{}", tracing_gpu::init().unwrap_err()));
    let cases = [
        ("TRACING_GPU", "maybe"),
        ("TRACING_GPU_FILTER", "a=b=c"),
        ("TRACING_GPU_LABELS", "phase layer"),
        ("TRACING_GPU_LABELS", "span.target"),
        ("TRACING_GPU_REPORT", "stdout"),
        ("TRACING_GPU_REPORT", ","),
        ("TRACING_GPU_REPORT", "none,stderr"),
        ("TRACING_GPU_REPORT", "/no/such/folder/a.txt"),
        ("TRACING_GPU_REPORT_INTERVAL", "-1"),
        ("TRACING_GPU_REPORT_INTERVAL", "1e99"),
        ("TRACING_GPU_REPORT_INTERVAL", "5"),
    ];
    for (variable, value) in cases {
        let error = child.run(&[(variable, value)]);
        assert!(error.contains(&format!("{variable}: ")), "{variable}={value}: {error}");
    }
    #[cfg(unix)]
    {
        let not_text: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"\xff");
        assert!(child.run(&[("TRACING_GPU_FILTER", not_text)]).starts_with("TRACING_GPU_FILTER: "));
    }
}

#[test]
fn a_bad_rank_gives_one_warning_and_start_up_goes_on() {
    let child = Child::new(|| {
        assert_eq!(Builder::from_env().unwrap().build().unwrap().1.snapshot().rank(), Some(4));
    });
    let stderr =
        child.run(&[("RANK", "first"), ("OMPI_COMM_WORLD_RANK", ""), ("SLURM_PROCID", "4")]);
    assert_eq!(stderr, "tracing-gpu: ignoring RANK: \"first\" is not a rank\n");
}

#[test]
fn code_outranks_the_environment() {
    let child = Child::new(|| {
        let guard =
            Builder::from_env().unwrap().rank(1).enabled(true).report_stderr(false).init().unwrap();
        assert_eq!((guard.snapshot().rank(), guard.is_enabled()), (Some(1), true));
    });
    assert_eq!(child.run(&[("RANK", "5"), ("TRACING_GPU", "off")]), "");
}

#[test]
fn a_second_init_is_an_error_and_harms_nothing() {
    let stderr = isolated(|| {
        let first = builder().init().unwrap();
        let error = tracing_gpu::init().unwrap_err();
        assert!(error.is_subscriber_set() && error.to_string().contains("already set"));
        tracing::info_span!("s").in_scope(|| {});
        assert_eq!(row(&first, "s", &[]).entries(), 1);
    });
    assert_eq!(stderr, "");
}

/// Run it with `--no-default-features` too, where every one of these features is missing.
#[test]
fn a_variable_warns_only_if_it_asks_for_a_feature_that_the_build_lacks() {
    let child = Child::new(|| drop(Builder::from_env().unwrap()));
    let cuda = ("cuda", cfg!(feature = "cuda-raw"));
    let devices = ("devices", cfg!(feature = "devices"));
    let kernels = ("kernels", cfg!(feature = "kernels"));
    let live = ("live", cfg!(feature = "live"));
    let timeline = ("timeline", cfg!(feature = "timeline"));
    for (name, value, (feature, is_built)) in [
        ("CUDA_BUDGET", "1%", cuda),
        ("CUDA_FILTER", "info", cuda),
        ("CUDA_SAMPLE_EVERY", "10", cuda),
        ("DEVICES", "all", devices),
        ("DEVICE_INTERVAL", "2", devices),
        ("KERNELS", "1", kernels),
        ("CUPTI", "libcupti.so", kernels),
        ("LISTEN", "0", live),
        ("TOKEN", "s3cret-Tok3n-of-some-length", live),
        ("TIMELINE", "1MiB", timeline),
        ("DETAILS", "request_id", timeline),
    ] {
        let variable = format!("TRACING_GPU_{name}");
        let warning =
            format!("tracing-gpu: ignoring {variable}: this build lacks the `{feature}` feature\n");
        assert_eq!(child.run(&[(&variable, value)]), if is_built { "" } else { &warning });
    }
    for off in ["off", "OFF", "0", "false"] {
        let variables = [
            ("TRACING_GPU_DEVICES", off),
            ("TRACING_GPU_KERNELS", off),
            ("TRACING_GPU_CUPTI", "libcupti.so"),
            ("TRACING_GPU_TIMELINE", off),
            ("TRACING_GPU_CUDA_FILTER", "off"),
            ("TRACING_GPU_LISTEN", " "),
        ];
        assert_eq!(child.run(&variables), "");
    }
}
