//! The startup message and the methods of authentication.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use ring::digest;
use rustls::pki_types::CertificateDer;
use rustls::server::ParsedCertificate;

use super::connect::STANDARD_STRINGS;
use super::settings::Settings;
use super::wire::{ServerError, Session};
use crate::network::socket::Socket;
use crate::network::tls::Encryption;
use crate::{Result, SqlError};

/// The server's rejection of a new session.
pub(super) struct Rejection {
    pub(super) error: ServerError,
    /// Whether the server requested a password, and did not accept it.
    pub(super) is_password_rejected: bool,
}

impl Settings {
    /// Sends the startup message and authenticates. A `password` replaces the configured one.
    pub(super) async fn authenticate(
        &self,
        session: &mut Session,
        password: Option<&str>,
    ) -> Result<Result<(), Rejection>> {
        let fixed = [
            ("user", &*self.user),
            ("database", &self.database),
            ("client_encoding", "UTF8"),
            (STANDARD_STRINGS, "on"),
        ];
        let custom = self.startup.iter().map(|(name, value)| (*name, value.as_str()));
        frontend::startup_message(custom.chain(fixed), &mut session.out)?;

        let host = &self.hosts[session.host_index];
        let no_password = "the server requires a password. Set it in the URL or in PGPASSWORD, or \
                           set password_command in tercet.toml";
        let password = || {
            let password = password.map(str::to_owned).or_else(|| self.get_password(host));
            password.ok_or_else(|| SqlError::unavailable(no_password))
        };
        let must_bind = self.channel_binding == Encryption::Required;
        let (mut scram, mut is_server_verified, mut is_authenticated) = (None, false, false);
        let mut is_password_requested = false;
        loop {
            session.flush().await?;
            let (tag, body) = session.read_message().await?;
            let method = match (tag, &body[..]) {
                (b'R', [0, 0, 0, 0]) if !is_password_requested => Some("none"),
                (b'R', [0, 0, 0, 3]) => Some("password"),
                (b'R', [0, 0, 0, 5, ..]) => Some("md5"),
                (b'R', [0, 0, 0, 10, ..]) => Some("scram-sha-256"),
                _ => None,
            };
            if let Some(method) = method {
                self.check_method(method)?;
                is_password_requested |= method != "none";
            }
            let out = &mut session.out;
            match (tag, &body[..]) {
                (b'E', _) => {
                    let is_password_rejected = is_password_requested && !is_authenticated;
                    let error = ServerError::parse(&body);
                    return Ok(Err(Rejection { error, is_password_rejected }));
                }
                (b'R', [0, 0, 0, 0 | 3 | 5, ..]) if must_bind && !is_server_verified => {
                    return Err(build_binding_error());
                }
                (b'R', [0, 0, 0, 0]) if scram.is_none() || is_server_verified => {
                    is_authenticated = true
                }
                (b'R', [0, 0, 0, 3]) => frontend::password_message(password()?.as_bytes(), out)?,
                (b'R', &[0, 0, 0, 5, a, b, c, d]) => {
                    let hash = md5_hash(self.user.as_bytes(), password()?.as_bytes(), [a, b, c, d]);
                    frontend::password_message(hash.as_bytes(), out)?;
                }
                (b'R', [0, 0, 0, 10, mechanisms @ ..]) => {
                    let (mechanism, binding) =
                        self.select_mechanism(mechanisms, &session.socket)?;
                    let scram = scram.insert(ScramSha256::new(password()?.as_bytes(), binding));
                    frontend::sasl_initial_response(mechanism, scram.message(), out)?;
                }
                (b'R', [0, 0, 0, step @ (11 | 12), data @ ..]) => {
                    let out_of_order = || SqlError::unavailable("unexpected SASL message");
                    let scram = scram.as_mut().ok_or_else(out_of_order)?;
                    if *step == 11 {
                        scram.update(data)?;
                        frontend::sasl_response(scram.message(), out)?;
                    } else {
                        scram.finish(data)?;
                        is_server_verified = true;
                    }
                }
                (b'K', &[a, b, c, d, e, f, g, h]) => {
                    session.cancel_key =
                        (i32::from_be_bytes([a, b, c, d]), i32::from_be_bytes([e, f, g, h]));
                }
                (b'S', _) => session.record_parameter(&body),
                (b'Z', _) if is_authenticated => return Ok(Ok(())),
                (b'R' | b'Z', _) => {
                    let reason = "the server's authentication method is not supported";
                    return Err(SqlError::unavailable(reason));
                }
                _ => {}
            }
        }
    }

    fn check_method(&self, method: &str) -> Result<()> {
        self.auth_methods.contains(&method).ok_or_else(|| {
            SqlError::Unavailable(format!(
                "the server's method of authentication is {method}, which require_auth forbids"
            ))
        })
    }

    fn select_mechanism(
        &self,
        mechanisms: &[u8],
        socket: &Socket,
    ) -> Result<(&'static str, ChannelBinding)> {
        let is_offered =
            mechanisms.split(|&byte| byte == 0).any(|name| name == SCRAM_SHA_256_PLUS.as_bytes());
        let is_enabled = self.channel_binding != Encryption::Off;
        match socket.certificate.as_ref().filter(|_| is_enabled).and_then(hash_certificate) {
            Some(hash) if is_offered => {
                Ok((SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)))
            }
            _ if self.channel_binding == Encryption::Required => Err(build_binding_error()),
            Some(_) => Ok((SCRAM_SHA_256, ChannelBinding::unrequested())),
            None => Ok((SCRAM_SHA_256, ChannelBinding::unsupported())),
        }
    }
}

/// Hashes `certificate` with the hash function of its RSA or ECDSA signature (RFC 5929).
fn hash_certificate(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01";
    const ECDSA: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03";
    // The server has not proved possession of the key of an unparsable certificate.
    ParsedCertificate::try_from(certificate).ok()?;
    // Only the version and the serial number precede the signature algorithm's OID.
    let prefix = certificate.get(..64)?;
    let find_last_arc = |family: &[u8]| {
        prefix.windows(family.len() + 1).find_map(|window| window.strip_prefix(family))
    };
    let algorithm = match (find_last_arc(RSA), find_last_arc(ECDSA)) {
        (Some([5 | 11]), _) | (_, Some([2])) => &digest::SHA256,
        (Some([12]), _) | (_, Some([3])) => &digest::SHA384,
        (Some([13]), _) | (_, Some([4])) => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, certificate).as_ref().to_vec())
}

fn build_binding_error() -> SqlError {
    SqlError::unavailable("authentication cannot use channel binding, which the URL requires")
}
