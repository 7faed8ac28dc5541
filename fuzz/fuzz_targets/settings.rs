//! Any environment gives a profiler, or an error that names one of our variables.
//!
//! Each line of the input sets a variable. Nothing is written, sampled or exported.

#![no_main]

use std::ffi::CString;

use tracing_gpu::Builder;

const PREFIXES: [&str; 3] = ["TRACING_GPU", "OTEL_", "RANK"];

/// Its name, and the whole line.
fn variable(line: &[u8]) -> Option<(&str, CString)> {
    let name = str::from_utf8(&line[..line.iter().position(|&byte| byte == b'=')?]).ok()?;
    let is_read = PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    Some((name, CString::new(line).ok().filter(|_| is_read)?))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let variables: Vec<(&str, CString)> =
        input.split(|&byte| byte == b'\n').filter_map(variable).collect();
    for (_, line) in &variables {
        // `set_var` would keep every value for good, and so hide a leak of ours.
        // SAFETY: no other thread reads the environment, and the line leaves it before it is freed.
        unsafe { libc::putenv(line.as_ptr().cast_mut()) };
    }
    let has_files = std::env::var_os("TRACING_GPU_REPORT").is_some();
    let built = Builder::from_env().and_then(|builder| match has_files {
        true => Ok(()),
        false => {
            builder.otlp_enabled(false).sample_devices(false).timeline("off").build().map(drop)
        }
    });
    if let Err(error) = built {
        assert!(error.is_config() && error.to_string().contains("TRACING_GPU"), "{error}");
    }
    for (name, _) in &variables {
        // SAFETY: no other thread reads the environment.
        unsafe { std::env::remove_var(name) };
    }
});
