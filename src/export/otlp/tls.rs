//! Reads the root certificates that a connection trusts, and the client certificate that it
//! presents.
//!
//! The exporter uses the platform's own TLS. To use rustls, this crate would have to turn on one of
//! rustls's cryptography providers, and Cargo does that for the whole program. A program that uses
//! the other provider would then panic in `ClientConfig::builder()`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use native_tls::{Identity, TlsConnector};
use ureq::tls::{
    Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider, parse_pem,
};

use super::settings::{BadSetting, Given, TlsFiles};
use crate::base::text::too_large;

/// The limit on the size of a PEM file. A system's whole bundle of roots takes only about 200 kB.
const MAX_PEM_BYTES: usize = 16 << 20;

/// The certificates and the key that were read from the [`TlsFiles`].
pub(super) struct Tls {
    roots: Option<Vec<Certificate<'static>>>,
    client: Option<ClientCert>,
}

impl Tls {
    pub(super) fn read(files: &TlsFiles) -> Result<Self, BadSetting> {
        let client = match (&files.client_certificate, &files.client_key) {
            (None, None) => None,
            (Some(chain), None) => return Err(chain.refuse("it needs a client key too")),
            (None, Some(key)) => return Err(key.refuse("it needs a client certificate too")),
            (Some(chain), Some(key)) => Some(read_client_certificate(chain, key)?),
        };
        Ok(Self { roots: files.roots.as_ref().map(read_certificates).transpose()?, client })
    }

    /// The settings for ureq.
    pub(super) fn for_http(&self) -> TlsConfig {
        let roots = self.roots.as_deref().map(RootCerts::new_with_certs);
        TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(roots.unwrap_or(RootCerts::PlatformVerifier))
            .client_cert(self.client.clone())
            .build()
    }

    /// The connector for tonic.
    #[cfg(feature = "otlp-grpc")]
    pub(super) fn for_grpc(&self) -> native_tls::Result<TlsConnector> {
        let mut builder = TlsConnector::builder();
        builder.request_alpns(&["h2"]).disable_built_in_roots(self.roots.is_some());
        // As over HTTP, a root that cannot be parsed is left out.
        let roots = self.roots.iter().flatten();
        for root in roots.flat_map(|root| native_tls::Certificate::from_der(root.der())) {
            builder.add_root_certificate(root);
        }
        if let Some(client) = &self.client {
            builder.identity(identity(client)?);
        }
        builder.build()
    }
}

fn read_pem(file: &Given<PathBuf>) -> Result<Vec<u8>, BadSetting> {
    let (path, mut pem) = (&file.value, Vec::new());
    let limit = MAX_PEM_BYTES as u64 + 1;
    let problem = match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut pem)) {
        Ok(len) if len <= MAX_PEM_BYTES => return Ok(pem),
        Ok(_) => too_large(MAX_PEM_BYTES),
        Err(error) => error.to_string(),
    };
    Err(file.refuse(format!("cannot read {path:?}: {problem}")))
}

/// Reads the certificates in a file, up to the first damaged item.
fn read_certificates(file: &Given<PathBuf>) -> Result<Vec<Certificate<'static>>, BadSetting> {
    let certificate =
        |item| if let PemItem::Certificate(found) = item { Some(found) } else { None };
    let pem = read_pem(file)?;
    let found: Vec<_> = parse_pem(&pem).map_while(Result::ok).filter_map(certificate).collect();
    if found.is_empty() {
        return Err(file.refuse(format!("{:?} holds no PEM certificate", file.value)));
    }
    Ok(found)
}

/// Reads the client's certificates and key, and checks that the platform takes them as a pair.
fn read_client_certificate(
    chain: &Given<PathBuf>,
    key: &Given<PathBuf>,
) -> Result<ClientCert, BadSetting> {
    let refuse_key = |problem: String| key.refuse(format!("{:?} {problem}", key.value));
    let certificates = read_certificates(chain)?;
    let secret = PrivateKey::from_pem(&read_pem(key)?)
        .map_err(|_| refuse_key("holds no unencrypted PEM key".to_owned()))?;
    let client = ClientCert::new_with_certs(&certificates, secret);
    let identity = identity(&client).map_err(|_| {
        let remedy = "`openssl pkcs8 -topk8 -nocrypt` converts a key";
        refuse_key(format!("is not in the PKCS #8 format, or its certificate is damaged; {remedy}"))
    })?;
    match TlsConnector::builder().identity(identity).build() {
        Ok(_) => Ok(client),
        Err(error) => Err(refuse_key(format!("is not the key of {:?} ({error})", chain.value))),
    }
}

/// Converts the client's certificates and key for native-tls. It writes them out as PEM afresh,
/// because native-tls refuses PEM that has text before its first line, as a user's file may.
fn identity(client: &ClientCert) -> native_tls::Result<Identity> {
    let pem = |label: &str, der: &[u8]| {
        let lines: String =
            der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
    };
    let chain: String = client.certs().iter().map(|one| pem("CERTIFICATE", one.der())).collect();
    let key = pem("PRIVATE KEY", client.private_key().der());
    Identity::from_pkcs8(chain.as_bytes(), key.as_bytes())
}
