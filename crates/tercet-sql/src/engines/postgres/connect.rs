//! Opens sessions, and cancels running calls.

use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::time::timeout;

use super::auth::Rejection;
use super::hosts::{Host, Requirement};
use super::settings::Settings;
use super::wire::Session;
use crate::engine::SocketAddress;
use crate::network::driver::{ConnectError, Driver};
use crate::network::password::PasswordCommand;
use crate::network::pool::PoolOptions;
use crate::network::socket::Socket;
use crate::network::tls::Encryption;
use crate::{Result, SqlError};

/// The SQLSTATE for a connection that matches no line of `pg_hba.conf`.
const INVALID_AUTHORIZATION: &str = "28000";

/// The setting with which the server ends string literals where the lexer does.
pub(super) const STANDARD_STRINGS: &str = "standard_conforming_strings";

const REDSHIFT_REASON: &str = "the server has no standard_conforming_strings, so it is Amazon \
    Redshift or another derivative of PostgreSQL 8, which is not supported: it reads a backslash \
    in a string as an escape, so Tercet cannot check that a statement is read-only. Serve it \
    through Trino's Redshift connector";

impl Driver for Settings {
    type Connection = Session;

    const TERMINATE_MESSAGE: &[u8] = b"X\0\0\0\x04";

    fn pool_options(&self) -> &PoolOptions {
        &self.pool
    }

    fn password_command(&self) -> Option<&PasswordCommand> {
        self.password_command.as_ref()
    }

    fn list_addresses(&self) -> Vec<&SocketAddress> {
        self.hosts.iter().map(|host| &host.address).collect()
    }

    fn get_address(&self, session: &Session) -> &SocketAddress {
        &self.hosts[session.host_index].address
    }

    async fn connect(&self, index: usize, password: Option<&str>) -> Result<Session, ConnectError> {
        let host = &self.hosts[index];
        let mut session = Session::new(self.open_socket(host, self.encryption).await?, index);
        if let Err(rejection) = self.authenticate(&mut session, password).await? {
            // A password that was rejected under TLS is not sent again without it.
            let may_skip_tls = self.encryption == Encryption::Preferred
                && session.socket.certificate.is_some()
                && rejection.error.code == INVALID_AUTHORIZATION
                && !rejection.is_password_rejected;
            if !may_skip_tls {
                return Err(convert_rejection(rejection));
            }
            session = Session::new(self.open_socket(host, Encryption::Off).await?, index);
            self.authenticate(&mut session, password).await?.map_err(|second| {
                convert_rejection(if second.is_password_rejected { second } else { rejection })
            })?;
        }
        check_string_syntax(&session)?;
        session.initialize_state().await?;
        if let Some(Requirement { predicate, expected, option }) = &host.requirement {
            let rows = session.query_rows::<1>(&format!("SELECT {predicate}"), &[]).await?;
            if (rows == [["t"]]) != *expected {
                return Err(
                    SqlError::Unavailable(format!("the server does not match {option}")).into()
                );
            }
        }
        self.apply_settings(&mut session);
        Ok(session)
    }

    /// Retries until the connection closes, as the server ignores a cancel between statements.
    async fn cancel_call(&self, mut session: Session) {
        let mut request = BytesMut::new();
        frontend::cancel_request(session.cancel_key.0, session.cancel_key.1, &mut request);
        let is_tls = session.socket.certificate.is_some();
        let encryption = if is_tls { Encryption::Required } else { Encryption::Off };
        while let Ok(mut socket) =
            self.open_socket(&self.hosts[session.host_index], encryption).await
        {
            let _ = socket.send_bytes(&request).await;
            // PgBouncer drops a request whose client closes before it has been forwarded.
            socket.wait_until_closed().await;
            if timeout(Duration::from_millis(250), session.socket.close()).await.is_ok() {
                break;
            }
        }
    }
}

impl Settings {
    async fn open_socket(&self, host: &Host, encryption: Encryption) -> Result<Socket> {
        let mut socket = Socket::connect(&host.address, &self.tcp).await?;
        if encryption == Encryption::Off || matches!(host.address, SocketAddress::Unix(_)) {
            return Ok(socket);
        }
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.send_bytes(&request).await?;
        let is_optional = encryption == Encryption::Preferred;
        match &socket.read_array().await? {
            b"S" => match socket.start_tls(&self.tls, &host.name).await {
                // As in libpq, unless a named authority or an unreadable file could be the cause.
                Err(error)
                    if is_optional
                        && self.tls.roots.is_none()
                        && self.tls.build_config().is_ok() =>
                {
                    tracing::warn!(
                        "TLS with {} failed ({error}), so sslmode=prefer connects without it",
                        host.address
                    );
                    Ok(Socket::connect(&host.address, &self.tcp).await?)
                }
                result => Ok(result?),
            },
            b"N" if is_optional => Ok(socket),
            b"N" => {
                Err(SqlError::unavailable("the server supports no TLS, which the URL requires"))
            }
            _ => Err(SqlError::unavailable("invalid PostgreSQL handshake")),
        }
    }

    /// Makes each transaction of `session` apply the URL's server settings.
    fn apply_settings(&self, session: &mut Session) {
        let search_path = self.search_path.iter().map(|path| ("search_path", path));
        let others = self.transaction_settings.iter().map(|(name, value)| (*name, value));
        for (name, value) in search_path.chain(others) {
            let value = value.replace('\'', "''");
            session.extra_settings +=
                &format!(", pg_catalog.set_config('{name}', '{value}', true)");
        }
        session.search_path.clone_from(&self.search_path);
        if let Some(millis) = self.statement_timeout.map(|limit| limit.as_millis().max(1))
            && (session.timeout_millis == 0 || millis < session.timeout_millis)
        {
            session.timeout_millis = millis;
        }
    }
}

fn convert_rejection(Rejection { error, is_password_rejected }: Rejection) -> ConnectError {
    let mut reason = ConnectError::from(error).reason;
    if reason.contains(STANDARD_STRINGS) {
        reason = format!("{reason}: {REDSHIFT_REASON}");
    } else if reason.starts_with("unsupported startup parameter") {
        reason += ". A pooler does not pass on `options`, so write search_path, statement_timeout \
                   or lock_timeout as an option of the URL, or use ALTER ROLE … SET";
    }
    ConnectError { reason, is_password_rejected }
}

/// Fails if the server has accepted [`STANDARD_STRINGS`] without applying it, as a proxy can.
fn check_string_syntax(session: &Session) -> Result<()> {
    let get_parameter = |name| session.server_parameters.get(name).map_or("", String::as_str);
    if get_parameter("server_version").starts_with("8.0") {
        return Err(SqlError::unavailable(REDSHIFT_REASON));
    }
    (get_parameter(STANDARD_STRINGS) != "off").ok_or_else(|| {
        SqlError::unavailable(
            "the session has standard_conforming_strings off, so Tercet cannot check statements. \
             Set it with ALTER ROLE … SET standard_conforming_strings = on",
        )
    })
}
