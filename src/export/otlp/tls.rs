//! The certificates that a connection trusts.
//!
//! TLS is the platform's own. With rustls we would have to turn on one of its providers, which
//! Cargo does for the whole program. A program that has the other provider would then panic in
//! `ClientConfig::builder()`.

use ureq::tls::{Certificate, PemItem, parse_pem};

/// The certificates in a PEM file, up to its first damaged item.
pub(super) fn certificates(pem: &[u8]) -> Vec<Certificate<'static>> {
    let certificate =
        |item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None };
    parse_pem(pem).map_while(|item| item.is_ok().then_some(item)).filter_map(certificate).collect()
}

/// A TLS client for gRPC, which trusts the PEM file `roots`, or else the system's roots.
#[cfg(feature = "otlp-grpc")]
pub(super) fn for_grpc(roots: Option<&[u8]>) -> native_tls::Result<native_tls::TlsConnector> {
    let mut builder = native_tls::TlsConnector::builder();
    builder.request_alpns(&["h2"]).disable_built_in_roots(roots.is_some());
    // As over HTTP, a root that cannot be parsed is left out.
    let roots = roots.map(certificates).unwrap_or_default();
    for root in roots.iter().flat_map(|root| native_tls::Certificate::from_der(root.der())) {
        builder.add_root_certificate(root);
    }
    builder.build()
}
