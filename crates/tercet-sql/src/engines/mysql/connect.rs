//! Opens sessions, and cancels running calls.

use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context};
use mysql_common::constants::CapabilityFlags as Can;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest,
};
use mysql_common::proto::MySerialize;

use super::settings::Settings;
use super::wire::{QUIT, Session, parse_error};
use crate::engine::SocketAddress;
use crate::network::driver::{ConnectError, Driver, open_connection};
use crate::network::password::PasswordCommand;
use crate::network::pool::PoolOptions;
use crate::network::socket::{Socket, TcpOptions};
use crate::network::tls::Encryption::{Off, Preferred, Required};
use crate::network::truncate_message;
use crate::{Result, SqlError};

/// Without `MULTI_STATEMENTS` the server runs one statement per query, and without `LOCAL_FILES`
/// it cannot request the client's files.
const CAPABILITIES: Can = Can::CLIENT_LONG_PASSWORD
    .union(Can::CLIENT_FOUND_ROWS)
    .union(Can::CLIENT_LONG_FLAG)
    .union(Can::CLIENT_PROTOCOL_41)
    .union(Can::CLIENT_TRANSACTIONS)
    .union(Can::CLIENT_SECURE_CONNECTION)
    .union(Can::CLIENT_MULTI_RESULTS)
    .union(Can::CLIENT_PS_MULTI_RESULTS)
    .union(Can::CLIENT_PLUGIN_AUTH)
    .union(Can::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

const MAX_PACKET_BYTES: u32 = 1 << 30;
const UTF8MB4: u8 = 45;
/// A server version for which `mysql_common` requests `utf8mb4` in the handshake.
const UTF8MB4_MIN_VERSION: (u16, u16, u16) = (5, 7, 0);

/// The errors of a login that do not concern its password: too many connections, and a database
/// that is denied or unknown.
const ERRORS_AFTER_PASSWORD: [u16; 3] = [1040, 1044, 1049];

impl Driver for Settings {
    type Connection = Session;

    const TERMINATE_MESSAGE: &[u8] = &[1, 0, 0, 0, QUIT];

    fn pool_options(&self) -> &PoolOptions {
        &self.pool
    }

    fn password_command(&self) -> Option<&PasswordCommand> {
        self.password_command.as_ref()
    }

    fn get_address(&self, _session: &Session) -> &SocketAddress {
        &self.address
    }

    fn list_addresses(&self) -> Vec<&SocketAddress> {
        vec![&self.address]
    }

    async fn connect(
        &self,
        _index: usize,
        password: Option<&str>,
    ) -> Result<Session, ConnectError> {
        let mut session =
            Session::new(Socket::connect(&self.address, &TcpOptions::default()).await?);
        let handshake = session.read_packet().await?;
        if handshake.first() == Some(&0xFF) {
            return Err(parse_error(&handshake).into());
        }
        let handshake: HandshakePacket = ParseBuf(&handshake)
            .parse(())
            .map_err(|_| SqlError::unavailable("invalid MySQL handshake"))?;
        session.id = handshake.connection_id();

        let mut capabilities = CAPABILITIES & handshake.capabilities();
        capabilities.set(Can::CLIENT_CONNECT_WITH_DB, self.database.is_some());
        match (&self.address, self.encryption, handshake.capabilities().contains(Can::CLIENT_SSL)) {
            (SocketAddress::Unix(_), ..) | (_, Off, _) | (_, Preferred, false) => {}
            (_, Required, false) => {
                let reason = "the server supports no TLS, which the URL requires";
                return Err(SqlError::unavailable(reason).into());
            }
            (SocketAddress::Tcp(host, _), ..) => {
                capabilities |= Can::CLIENT_SSL;
                let request = SslRequest::new(capabilities, MAX_PACKET_BYTES, UTF8MB4);
                session.send_packet(&serialize_packet(request)).await?;
                session.socket = session.socket.start_tls(&self.tls, host).await?;
            }
        }
        let password = password.unwrap_or(&self.password);
        self.authenticate(&mut session, &handshake, capabilities, password).await?;
        session.initialize_state(self).await?;
        Ok(session)
    }

    async fn cancel_call(&self, session: Session) {
        // Behind a load balancer, the same ID may identify an unrelated session on another server.
        for _ in 0..4 {
            let Ok(mut control) = open_connection(self).await else { return };
            let is_same_server = control.server_id == session.server_id;
            if is_same_server {
                let _ = control.query_rows(&format!("KILL {}", session.id)).await;
            }
            // After `QUIT`, the server does not count the connection as aborted.
            let _ = control.send_command(QUIT, "").await;
            if is_same_server {
                return;
            }
        }
    }
}

impl Settings {
    async fn authenticate(
        &self,
        session: &mut Session,
        handshake: &HandshakePacket<'_>,
        capabilities: Can,
        password: &str,
    ) -> Result<(), ConnectError> {
        use AuthPlugin::*;
        let is_tls = session.socket.certificate.is_some();
        let mut login = AuthContext { settings: self, password, is_tls, nonce: handshake.nonce() };
        let plugin = match handshake.auth_plugin() {
            Some(CachingSha2Password) => CachingSha2Password,
            _ => MysqlNativePassword,
        };
        let mut method = AuthProc::init(&plugin).map_err(SqlError::unavailable)?;
        let auth_data = method.run(&login, &login.nonce).map_err(SqlError::unavailable)?;
        let (user, database) = (self.user.as_bytes(), self.database.as_deref().map(str::as_bytes));
        let response = HandshakeResponse::new(
            auth_data.data(),
            UTF8MB4_MIN_VERSION,
            Some(user),
            database,
            Some(plugin),
            capabilities,
            None,
            MAX_PACKET_BYTES,
        );
        session.send_packet(&serialize_packet(response)).await?;
        loop {
            let packet = session.read_packet().await?;
            let reply = match &packet[..] {
                [0x00, ..] => return Ok(()),
                [0xFF, low, high, ..] => {
                    let code = u16::from_le_bytes([*low, *high]);
                    let is_password_rejected = !ERRORS_AFTER_PASSWORD.contains(&code);
                    return Err(ConnectError {
                        is_password_rejected,
                        ..parse_error(&packet).into()
                    });
                }
                [0xFE, ..] => {
                    let switch: AuthSwitchRequest = ParseBuf(&packet).parse(())?;
                    let plugin = switch.auth_plugin();
                    let is_weak = matches!(plugin, MysqlClearPassword | MysqlOldPassword);
                    if is_weak && !login.is_tls && matches!(self.address, SocketAddress::Tcp(..)) {
                        let reason = "the server's authentication plugin is insecure without TLS. \
                                      Add ssl-mode=VERIFY_IDENTITY to the URL";
                        return Err(SqlError::unavailable(reason).into());
                    }
                    if matches!(plugin, MysqlClearPassword) && !self.may_send_cleartext {
                        let reason =
                            "the server requests a cleartext password, which the URL forbids";
                        return Err(SqlError::unavailable(reason).into());
                    }
                    if matches!(plugin, Ed25519 | Parsec | Other(_)) {
                        return Err(SqlError::unavailable(format!(
                            "the user's plugin is {}, which is not supported. Connect as a user \
                             with caching_sha2_password or mysql_native_password",
                            truncate_message(&String::from_utf8_lossy(plugin.as_bytes()))
                        ))
                        .into());
                    }
                    method = AuthProc::init(&plugin).map_err(SqlError::unavailable)?;
                    login.nonce = switch.plugin_data().to_vec();
                    method.run(&login, &login.nonce)
                }
                [0x01, challenge @ ..] | challenge => method.run(&login, challenge),
            };
            if let Some(reply) = reply.map_err(SqlError::unavailable)?.data() {
                // `sha256_password` requests the public key with 1, `caching_sha2_password` with 2.
                if matches!(reply, [1 | 2]) && !self.may_request_public_key {
                    let reason = "without TLS authentication needs the server's public key, and the \
                                  URL forbids requesting it";
                    return Err(SqlError::unavailable(reason).into());
                }
                session.send_packet(reply).await?;
            }
        }
    }
}

struct AuthContext<'a> {
    settings: &'a Settings,
    password: &'a str,
    is_tls: bool,
    nonce: Vec<u8>,
}

impl Context for &AuthContext<'_> {
    fn pass(&self) -> &[u8] {
        self.password.as_bytes()
    }

    fn is_ipc_transport(&self) -> bool {
        matches!(self.settings.address, SocketAddress::Unix(_))
    }

    fn is_tls_transport(&self) -> bool {
        self.is_tls
    }

    fn scramble(&self) -> &[u8] {
        &self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

fn serialize_packet(packet: impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
