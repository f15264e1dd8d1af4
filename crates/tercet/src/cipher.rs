//! Authenticated encryption of values that a client stores and sends back.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};

/// A nonce of [`TokenCipher`]. One key must not use it for two different plaintexts.
pub type Nonce = [u8; 24];

/// Encrypts bytes into a URL-safe token that a client can neither read nor change.
pub struct TokenCipher(XChaCha20Poly1305);

impl TokenCipher {
    /// Creates a cipher with the secret `key`.
    pub fn new(key: [u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(&key.into()))
    }

    /// Encrypts `plaintext` into a token that is valid only with the same `associated_data`.
    pub fn encrypt_token(&self, nonce: Nonce, plaintext: &[u8], associated_data: &[u8]) -> String {
        let payload = Payload { msg: plaintext, aad: associated_data };
        let ciphertext =
            self.0.encrypt(&nonce.into(), payload).expect("plaintext is under 256 GiB");
        BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &ciphertext].concat())
    }

    /// Returns the nonce and the plaintext of `token`, or `None` if authentication fails.
    pub fn decrypt_token(&self, token: &str, associated_data: &[u8]) -> Option<(Nonce, Vec<u8>)> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (nonce, ciphertext): (&Nonce, _) = bytes.split_first_chunk()?;
        let payload = Payload { msg: ciphertext, aad: associated_data };
        Some((*nonce, self.0.decrypt(&(*nonce).into(), payload).ok()?))
    }
}
