use std::net::TcpListener;
use std::process::Command;

use super::collector::Collector;
use super::*;
use crate::support::*;

/// Cargo turns a feature on for the whole program, and rustls panics if it has two providers.
#[test]
fn our_dependencies_choose_no_provider_for_rustls() {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--all-features", "--edges=normal", "--prefix=none"])
        .arg("--format={p} {f}")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let tree = String::from_utf8(output.stdout).unwrap();
    assert!(tree.contains("\nureq v"), "{}", String::from_utf8_lossy(&output.stderr));
    let features =
        tree.lines().filter(|line| line.starts_with("rustls v")).flat_map(|l| l.split([' ', ',']));
    let providers: Vec<&str> =
        features.filter(|name| ["aws_lc_rs", "custom-provider", "ring"].contains(name)).collect();
    assert!(providers.is_empty(), "{providers:?}");
}

#[test]
fn a_program_with_ring_keeps_its_provider_after_an_export() {
    isolated(|| {
        let (certified, trusted) = certificate();
        let collector = Collector::with_tls(&certified);
        let builder = mocked().otlp_endpoint(&collector.url).otlp_certificate(trusted.path());
        builder.finish_timeout(ms(60_000)).build().unwrap().1.finish().unwrap();
        collector.only();
        assert!(rustls::crypto::CryptoProvider::get_default().is_none());
        // This panics unless exactly one provider's feature is on.
        #[allow(deprecated)]
        rustls::ClientConfig::builder();
    });
}

#[test]
fn the_systems_roots_are_trusted_unless_a_certificate_replaces_them() {
    let program = Child::new(|| {
        let builder = tracing_gpu::Builder::from_env().unwrap().finish_timeout(ms(60_000));
        let _guard = builder.report_stderr(false).init().unwrap();
    });
    let ((certified, trusted), (_, other)) = (certificate(), certificate());
    let collector = Collector::with_tls(&certified);
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str());
    let system = ("SSL_CERT_FILE", trusted.path().to_str().unwrap());
    let given = ("OTEL_EXPORTER_OTLP_CERTIFICATE", other.path().to_str().unwrap());
    assert!(program.run(&[endpoint, system, given]).contains("certificate"));
    assert_eq!(program.run(&[endpoint, system]), "");
    collector.only();
}

#[test]
fn a_certificate_for_another_host_is_refused() {
    let (certified, trusted) = certificate();
    let collector = Collector::with_tls(&certified);
    let url = collector.url.replace("127.0.0.1", "localhost");
    let builder = mocked().otlp_endpoint(url).otlp_certificate(trusted.path());
    let error = builder.finish_timeout(ms(60_000)).build().unwrap().1.finish().unwrap_err();
    assert!(error.to_string().contains("certificate") && collector.all().is_empty(), "{error}");
}

#[test]
fn a_handshake_that_is_cut_short_is_tried_again() {
    let (certified, trusted) = certificate();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = mocked()
        .otlp_endpoint(format!("https://{}", listener.local_addr().unwrap()))
        .otlp_certificate(trusted.path())
        .finish_timeout(ms(60_000));
    let finish = std::thread::spawn(|| builder.build().unwrap().1.finish().map(drop));
    let (first, _) = listener.accept().unwrap();
    first.shutdown(std::net::Shutdown::Write).unwrap();
    let collector = Collector::on(listener, Some(&certified));
    finish.join().unwrap().unwrap();
    collector.only();
}
