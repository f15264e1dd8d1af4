//! A `jsonwebtoken` crypto provider based on ring, which TLS already uses.

use ::ring::signature::{self as ring, RsaPublicKeyComponents, UnparsedPublicKey};
use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::signature::{Error, Verifier};
use jsonwebtoken::{Algorithm as JwtAlgorithm, DecodingKey, DecodingKeyKind};

/// An asymmetric JWT signature algorithm. Shared secrets and `none` are never accepted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Algorithm(pub(super) JwtAlgorithm);

impl Algorithm {
    /// All supported algorithms.
    pub const ALL: [Self; 9] = [
        Self(JwtAlgorithm::RS256),
        Self(JwtAlgorithm::RS384),
        Self(JwtAlgorithm::RS512),
        Self(JwtAlgorithm::PS256),
        Self(JwtAlgorithm::PS384),
        Self(JwtAlgorithm::PS512),
        Self(JwtAlgorithm::ES256),
        Self(JwtAlgorithm::ES384),
        Self(JwtAlgorithm::EdDSA),
    ];

    /// Returns the `alg` header value, such as `RS256`.
    pub fn name(self) -> String {
        format!("{:?}", self.0)
    }
}

/// Installs ring as the default provider, unless the application has installed another.
pub(super) fn install_provider() {
    static RING: CryptoProvider = CryptoProvider {
        signer_factory: |_, _| Err(ErrorKind::UnsupportedAlgorithm.into()),
        verifier_factory: |algorithm, key| Ok(Box::new(RingVerifier(*algorithm, key.clone()))),
        key_utils: KeyUtils::new_unimplemented(),
    };
    let _ = RING.install_default();
}

struct RingVerifier(JwtAlgorithm, DecodingKey);

impl JwtVerifier for RingVerifier {
    fn algorithm(&self) -> JwtAlgorithm {
        self.0
    }
}

impl Verifier<Vec<u8>> for RingVerifier {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        let verified = match self.1.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                let padding = match self.0 {
                    JwtAlgorithm::RS256 => &ring::RSA_PKCS1_2048_8192_SHA256,
                    JwtAlgorithm::RS384 => &ring::RSA_PKCS1_2048_8192_SHA384,
                    JwtAlgorithm::RS512 => &ring::RSA_PKCS1_2048_8192_SHA512,
                    JwtAlgorithm::PS256 => &ring::RSA_PSS_2048_8192_SHA256,
                    JwtAlgorithm::PS384 => &ring::RSA_PSS_2048_8192_SHA384,
                    JwtAlgorithm::PS512 => &ring::RSA_PSS_2048_8192_SHA512,
                    _ => return Err(Error::new()),
                };
                // Some issuers write the modulus with a sign byte, which ring rejects.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                RsaPublicKeyComponents { n, e }.verify(padding, message, signature)
            }
            DecodingKeyKind::SecretOrDer(point) => {
                let curve: &'static dyn ring::VerificationAlgorithm = match self.0 {
                    JwtAlgorithm::ES256 => &ring::ECDSA_P256_SHA256_FIXED,
                    JwtAlgorithm::ES384 => &ring::ECDSA_P384_SHA384_FIXED,
                    JwtAlgorithm::EdDSA => &ring::ED25519,
                    _ => return Err(Error::new()),
                };
                UnparsedPublicKey::new(curve, point).verify(message, signature)
            }
        };
        verified.map_err(|_| Error::new())
    }
}
