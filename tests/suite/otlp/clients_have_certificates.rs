//! Mutual TLS, against collectors that let in one client.

use rcgen::{CertifiedKey, KeyPair};
use tempfile::NamedTempFile;
use tracing_gpu::Builder;

use super::collector::Collector;
use super::*;
use crate::support::*;

pub const CERTIFICATE: &str = "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE";
pub const KEY: &str = "OTEL_EXPORTER_OTLP_METRICS_CLIENT_KEY";

pub struct Client {
    pub certified: CertifiedKey<KeyPair>,
    pub certificate: NamedTempFile,
    pub key: NamedTempFile,
}

impl Client {
    pub fn new() -> Self {
        let ((certified, certificate), key) = (certificate(), NamedTempFile::new().unwrap());
        // Tools write such lines before a key.
        let pem = format!("Bag Attributes\r\n{}", certified.signing_key.serialize_pem());
        std::fs::write(&key, pem).unwrap();
        Self { certified, certificate, key }
    }
}

pub fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

fn program() -> Child {
    Child::new(|| {
        let builder = Builder::from_env().unwrap().finish_timeout(ms(60_000));
        let _guard = builder.report_stderr(false).init().unwrap();
    })
}

#[test]
fn the_variables_give_the_certificate_that_the_collector_asks_for() {
    let (program, client, (server, trusted)) = (program(), Client::new(), certificate());
    let collector = Collector::with_mutual_tls(&server, &client.certified);
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str());
    let roots = ("OTEL_EXPORTER_OTLP_CERTIFICATE", path(&trusted));
    let stderr = program.run(&[endpoint, roots, ("OTEL_EXPORTER_OTLP_TIMEOUT", "500")]);
    assert!(stderr.contains("cannot export") && collector.all().is_empty(), "{stderr}");
    let (certificate, key) = ((CERTIFICATE, path(&client.certificate)), (KEY, path(&client.key)));
    assert_eq!(program.run(&[endpoint, roots, certificate, key]), "");
    collector.only();
}

#[test]
fn an_unusable_pair_is_named_and_nothing_is_sent() {
    let (program, client, other) = (program(), Client::new(), Client::new());
    let (server, trusted) = certificate();
    let collector = Collector::with_tls(&server);
    let (certificate, key) = (path(&client.certificate), path(&client.key));
    let older_format = NamedTempFile::new().unwrap();
    let empty_key = "-----BEGIN RSA PRIVATE KEY-----\nMAA=\n-----END RSA PRIVATE KEY-----\n";
    std::fs::write(&older_format, empty_key).unwrap();
    let cases = [
        (certificate, path(&older_format), KEY, "`openssl pkcs8 -topk8 -nocrypt` converts a key"),
        (certificate, "", CERTIFICATE, "needs a client key"),
        ("", key, KEY, "needs a client certificate"),
        (key, key, CERTIFICATE, "holds no PEM certificate"),
        (certificate, certificate, KEY, "holds no unencrypted PEM key"),
        (certificate, "/no/such/file", KEY, "cannot read"),
        (certificate, path(&other.key), KEY, "is not the key of"),
    ];
    for (certificate, key, variable, words) in cases {
        let stderr = program.run(&[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str()),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", path(&trusted)),
            (CERTIFICATE, certificate),
            (KEY, key),
        ]);
        let is_named = stderr.contains(&format!("not exporting, because of {variable}: "));
        assert!(is_named && stderr.contains(words) && stderr.lines().count() == 1, "{stderr}");
    }
    assert!(collector.all().is_empty());
}

#[test]
fn with_no_tls_a_warning_says_that_it_is_not_used() {
    let (program, collector) = (program(), Collector::start());
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str());
    let stderr = program.run(&[endpoint, (CERTIFICATE, "/no/such/file")]);
    assert_eq!(stderr, format!("tracing-gpu: ignoring {CERTIFICATE}: the endpoint is not https\n"));
    collector.only();
}

#[test]
fn renewed_certificates_are_read_after_a_failure() {
    let (old, new) = (Client::new(), Client::new());
    let ((server, new_roots), (_, old_roots)) = (certificate(), certificate());
    let collector = Collector::with_mutual_tls(&server, &new.certified);
    let builder = mocked()
        .otlp_endpoint(&collector.url)
        .otlp_certificate(old_roots.path())
        .otlp_client_certificate(old.certificate.path(), old.key.path())
        .finish_timeout(ms(60_000));
    let profiler = builder.build().unwrap().1;
    assert!(profiler.flush().unwrap_err().is_export());
    std::fs::copy(&new_roots, &old_roots).unwrap();
    std::fs::copy(&new.certificate, &old.certificate).unwrap();
    std::fs::copy(&new.key, &old.key).unwrap();
    profiler.finish().unwrap();
    collector.only();
}
