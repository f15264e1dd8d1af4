//! Verifies a server's certificate to the extent of a [`VerifyMode`].

use std::path::{Path, PathBuf};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};

use super::VerifyMode;

#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) trust: VerifyMode,
    pub(super) trusted: Vec<CertificateDer<'static>>,
    pub(super) roots: RootCertStore,
    pub(super) roots_file: Option<PathBuf>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Whether `certificate` is unparsable, as X.509 version 1 is, and verification is off.
    fn can_skip_signature(&self, certificate: &CertificateDer<'_>) -> bool {
        self.trust == VerifyMode::Any && ParsedCertificate::try_from(certificate).is_err()
    }

    /// Builds the error for a server's `certificate` that has this `defect`, which OpenSSL accepts.
    fn build_reissue_error(
        &self,
        certificate: &CertificateDer<'_>,
        defect: &str,
        host: &ServerName<'_>,
    ) -> Error {
        let kind = if matches!(host, ServerName::IpAddress(_)) { "IP" } else { "DNS" };
        let (host, file) = (host.to_str(), self.roots_file.as_deref().map(Path::display));
        let file = file.map(|file| file.to_string());
        let roots = file.as_deref().unwrap_or("the system's authorities");
        // A certificate that is itself trusted has no separate authority.
        let (copy_step, signer) = match self.trusted.contains(certificate) {
            true => (format!(", which must then replace {roots},"), String::new()),
            false => (
                String::new(),
                format!(" -CA {} -CAkey ca.key", file.as_deref().unwrap_or("ca.crt")),
            ),
        };
        let message = format!(
            "the server's certificate cannot be verified against {roots}, because it {defect}. \
             Reissue the server's certificate file{copy_step} with: openssl req -x509 -key \
             server.key -out server.crt -days 365 -subj /CN={host} -addext \
             subjectAltName={kind}:{host} -addext basicConstraints=CA:FALSE{signer}"
        );
        Error::Other(OtherError(Box::<dyn std::error::Error + Send + Sync>::from(message).into()))
    }
}

/// Returns the cause of `error`, if rustls has no variant of its own for it.
fn get_webpki_error(error: &Error) -> Option<&webpki::Error> {
    let Error::InvalidCertificate(CertificateError::Other(cause)) = error else { return None };
    cause.0.downcast_ref()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trust == VerifyMode::Any {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate).map_err(|error| {
            match get_webpki_error(&error) {
                Some(webpki::Error::UnsupportedCertVersion) => self.build_reissue_error(
                    certificate,
                    "is X.509 version 1, and not version 3",
                    host,
                ),
                _ => error,
            }
        })?;
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms) {
            // A self-signed certificate that is itself trusted. Its dates were checked before this.
            Err(error)
                if matches!(get_webpki_error(&error), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.trusted.iter().any(|trusted| trusted == certificate) => {}
            result => result?,
        }
        if self.trust == VerifyMode::Host {
            verify_server_name(&parsed, host).map_err(|error| match &error {
                Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                    presented,
                    ..
                }) if presented.is_empty() => {
                    self.build_reissue_error(certificate, "has no subject alternative name", host)
                }
                _ => error,
            })?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.can_skip_signature(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.can_skip_signature(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
