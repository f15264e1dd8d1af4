//! TLS configuration for the three verification modes of database URLs.

mod verifier;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, ClientConfig, Error, RootCertStore, SupportedProtocolVersion};

use self::verifier::Verifier;
use super::options::Options;
use super::url::UrlError;

/// The requirement level for TLS or channel binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Encryption {
    Off,
    Preferred,
    Required,
}

/// How the server's certificate is verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum VerifyMode {
    Any,
    /// The certificate must be signed by a trusted authority.
    Authority,
    /// The certificate must also match the host name.
    Host,
}

pub(crate) struct Tls {
    pub(crate) trust: VerifyMode,
    /// A PEM file of root certificates that replace the system's. It is enforced at any `trust`.
    pub(crate) roots: Option<PathBuf>,
    /// The PEM files of the client's certificate and key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
    /// Whether the handshake names the host (Server Name Indication).
    pub(crate) has_sni: bool,
    pub(crate) versions: Vec<&'static SupportedProtocolVersion>,
}

impl Tls {
    pub(crate) fn new(trust: VerifyMode, roots: Option<PathBuf>) -> Self {
        Self { trust, roots, identity: None, has_sni: true, versions: vec![&TLS13, &TLS12] }
    }

    /// Removes the options `certificate_name` and `key_name`, and returns the client's identity.
    /// `find_default` returns the file with a given extension that is used without its option.
    pub(crate) fn take_identity(
        options: &mut Options,
        [certificate_name, key_name, roots_name]: [&'static str; 3],
        find_default: impl Fn(&str) -> Option<PathBuf>,
    ) -> Result<Option<(PathBuf, PathBuf)>, UrlError> {
        let certificate = options.take_option(&[certificate_name]);
        let key = options.take(&[key_name]).map(PathBuf::from).or_else(|| find_default("key"));
        let name =
            certificate.as_ref().map_or("postgresql.crt".into(), |option| option.name.clone());
        match (certificate.map(|option| option.value.into()).or_else(|| find_default("crt")), key) {
            (Some(_), None) => Err(UrlError(format!(
                "{name} is a client certificate, and needs its key in {key_name}. Name the \
                 certificate of the server's authority in {roots_name} instead"
            ))),
            (certificate, key) => Ok(certificate.zip(key)),
        }
    }

    /// Retains the versions whose minor number, such as 3 for TLS 1.3, `is_allowed`. Fails if none
    /// remains, because of the option `name`.
    pub(crate) fn retain_versions(
        &mut self,
        name: &str,
        is_allowed: impl Fn(u8) -> bool,
    ) -> Result<(), UrlError> {
        self.versions.retain(|&version| is_allowed(if *version == TLS13 { 3 } else { 2 }));
        (!self.versions.is_empty()).ok_or(UrlError(format!("{name} must allow TLSv1.2 or TLSv1.3")))
    }

    /// Builds the configuration. It rereads the files, so a renewed certificate needs no restart.
    pub(crate) fn build_config(&self) -> io::Result<ClientConfig> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is simple to build"
        )]
        let provider = crypto::ring::default_provider();
        let (trust, trusted) = match (self.trust, &self.roots) {
            (VerifyMode::Any, None) => (VerifyMode::Any, Vec::new()),
            (trust, Some(file)) => (trust.max(VerifyMode::Authority), read_certificates(file)?),
            // Public authorities issue certificates to anyone, so the host name must be verified.
            (_, None) => (VerifyMode::Host, rustls_native_certs::load_native_certs().certs),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let verifier =
            Verifier { trust, trusted, roots, roots_file: self.roots.clone(), algorithms };
        let identity = self.identity.as_ref();
        let identity =
            identity.map(|(certificate, key)| read_identity(certificate, key, &provider));
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&self.versions)
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity.transpose()? {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.has_sni;
        Ok(config)
    }
}

/// Adds the fix to the `error` of a handshake, if no trusted authority signed the certificate.
pub(super) fn add_authority_hint(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            io::Error::other(format!(
                "{error}. Name the PEM file of the authority that signed the server's certificate \
                 in the URL's option sslrootcert, or ssl-ca for MySQL"
            ))
        }
        _ => error,
    }
}

/// Returns the minor number of a TLS version such as `TLSv1.3`.
pub(crate) fn parse_version(name: &str) -> Option<u8> {
    let names = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
    names
        .into_iter()
        .zip(0..)
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|pair| pair.1)
}

/// Reads the client's certificate and key. Only the server verifies the certificate, so one that
/// rustls cannot parse, such as X.509 version 1, is accepted.
fn read_identity(
    certificate: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> io::Result<CertifiedKey> {
    let build_error = |problem: &str| io::Error::other(format!("{} {problem}", key.display()));
    // The parser's error message could quote the key.
    let der = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| build_error("is not an unencrypted PEM key"))?;
    let signing_key = (provider.key_provider.load_private_key(der)).map_err(|_| {
        build_error("is not an RSA key of 2048 bits or more, or an ECDSA or EdDSA key")
    })?;
    let identity = CertifiedKey::new(read_certificates(certificate)?, signing_key);
    match identity.keys_match() {
        Err(Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err(build_error(&format!("is not the key of {}", certificate.display())))
        }
        _ => Ok(identity),
    }
}

fn read_certificates(file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let to_error =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("{}: {cause}", file.display()));
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certs) if certs.is_empty() => Err(to_error(&"no PEM certificate found")),
        certs => certs.map_err(|error| to_error(&error)),
    }
}
