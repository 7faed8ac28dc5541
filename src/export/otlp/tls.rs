//! The certificates that a connection trusts, and the one that it shows.
//!
//! TLS is the platform's own. With rustls we would have to turn on one of its providers, which
//! Cargo does for the whole program. A program that has the other provider would then panic in
//! `ClientConfig::builder()`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use native_tls::{Identity, TlsConnector};
use ureq::tls::{
    Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, TlsProvider, parse_pem,
};

use super::settings::Given;
use crate::base::text::too_large;

/// A system's whole bundle of roots takes about 200 kB.
const MAX_PEM_BYTES: usize = 16 << 20;

/// The PEM files that the settings name.
#[derive(Clone, Default)]
pub(crate) struct TlsFiles {
    /// The roots that replace the system's.
    pub(crate) roots: Option<Given<PathBuf>>,
    pub(crate) client_certificate: Option<Given<PathBuf>>,
    pub(crate) client_key: Option<Given<PathBuf>>,
}

/// What those files hold.
pub(super) struct Tls {
    roots: Option<Vec<Certificate<'static>>>,
    client: Option<ClientCert>,
}

impl TlsFiles {
    pub(super) fn has_any(&self) -> bool {
        self.roots.is_some() || self.client_certificate.is_some()
    }

    /// An error has the setting at fault, and the problem.
    pub(super) fn read(&self) -> Result<Tls, Given<String>> {
        let client = match (&self.client_certificate, &self.client_key) {
            (None, None) => None,
            (Some(chain), None) => return Err(chain.refuse("it needs a client key too")),
            (None, Some(key)) => return Err(key.refuse("it needs a client certificate too")),
            (Some(chain), Some(key)) => Some(client(chain, key)?),
        };
        Ok(Tls { roots: self.roots.as_ref().map(certificates).transpose()?, client })
    }
}

impl Tls {
    pub(super) fn for_http(&self) -> TlsConfig {
        let roots = self.roots.as_deref().map(RootCerts::new_with_certs);
        TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(roots.unwrap_or(RootCerts::PlatformVerifier))
            .client_cert(self.client.clone())
            .build()
    }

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

fn read(file: &Given<PathBuf>) -> Result<Vec<u8>, Given<String>> {
    let (path, mut pem) = (&file.value, Vec::new());
    let limit = MAX_PEM_BYTES as u64 + 1;
    let problem = match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut pem)) {
        Ok(len) if len <= MAX_PEM_BYTES => return Ok(pem),
        Ok(_) => too_large(MAX_PEM_BYTES),
        Err(error) => error.to_string(),
    };
    Err(file.refuse(format!("cannot read {path:?}: {problem}")))
}

/// The certificates in a file, up to its first damaged item.
fn certificates(file: &Given<PathBuf>) -> Result<Vec<Certificate<'static>>, Given<String>> {
    let certificate =
        |item| if let PemItem::Certificate(found) = item { Some(found) } else { None };
    let pem = read(file)?;
    let found: Vec<_> = parse_pem(&pem).map_while(Result::ok).filter_map(certificate).collect();
    if found.is_empty() {
        return Err(file.refuse(format!("{:?} holds no PEM certificate", file.value)));
    }
    Ok(found)
}

/// Reads the client's certificates and key, and checks that the platform takes them as a pair.
fn client(chain: &Given<PathBuf>, key: &Given<PathBuf>) -> Result<ClientCert, Given<String>> {
    let refuse_key = |problem: String| key.refuse(format!("{:?} {problem}", key.value));
    let certificates = certificates(chain)?;
    let secret = PrivateKey::from_pem(&read(key)?)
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

/// native-tls wants PEM with nothing before its first line, which a user's file may have.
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
