//! Connection settings from a URL in the formats of MySQL's tools and of common drivers.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use crate::engine::SocketAddress;
use crate::network::options::mysql::RULES;
use crate::network::options::{MILLISECOND, Options, SECOND, parse_flag};
use crate::network::password::PasswordCommand;
use crate::network::pool::PoolOptions;
use crate::network::tls::Encryption::{self, Off, Preferred, Required};
use crate::network::tls::{Tls, VerifyMode, parse_version};
use crate::network::url::{ConnectionUrl, UrlError};

/// The boolean options that request a TLS mode, each with the value that requests it.
const TLS_FLAGS: &[(&str, bool, (Encryption, VerifyMode))] = &[
    ("ssl_disabled", true, (Off, VerifyMode::Any)),
    ("requireSSL", true, (Required, VerifyMode::Any)),
    ("verifyServerCertificate", true, (Required, VerifyMode::Authority)),
    ("ssl_verify_cert", true, (Required, VerifyMode::Authority)),
    ("trustServerCertificate", false, (Required, VerifyMode::Authority)),
    ("ssl_verify_identity", true, (Required, VerifyMode::Host)),
    ("ssl_check_hostname", true, (Required, VerifyMode::Host)),
    ("ssl-verify-server-cert", true, (Required, VerifyMode::Host)),
    ("disableSslHostnameVerification", false, (Required, VerifyMode::Host)),
];

pub(super) struct Settings {
    pub(super) address: SocketAddress,
    pub(super) user: String,
    pub(super) password: String,
    pub(super) password_command: Option<PasswordCommand>,
    pub(super) database: Option<String>,
    pub(super) encryption: Encryption,
    pub(super) tls: Tls,
    pub(super) pool: PoolOptions,
    pub(super) collation: Option<String>,
    pub(super) time_zone: Option<String>,
    /// Whether authentication without TLS may trust the public key that the server sends.
    pub(super) may_request_public_key: bool,
    /// Whether the server may request the password itself, over TLS or a Unix socket.
    pub(super) may_send_cleartext: bool,
}

impl Settings {
    pub(super) fn new(url: ConnectionUrl) -> Result<Self, UrlError> {
        let (host, port) = url.get_single_host()?;
        let ConnectionUrl { user, password, password_command, path, mut options, .. } = url;
        if user.is_empty() {
            return Err(UrlError::new("the URL has no user"));
        }
        if path.len() > 1 {
            let hint = "the URL path must be one database. In a password, write / as %2F";
            return Err(UrlError::new(hint));
        }
        let host = options.take(&["host"]).unwrap_or(host);
        let parse_port = |value: &str| value.parse().ok();
        let port = options.take_parsed(&["port"], "a number up to 65535", parse_port)?.or(port);
        let database = options.take(&["dbname", "database"]).or(path.into_iter().next());
        let address = match options.take(&["socket", "unix_socket", "socketPath", "localSocket"]) {
            Some(socket) => SocketAddress::Unix(socket.trim_matches(['(', ')']).into()),
            None if host.starts_with('/') => SocketAddress::Unix(host.into()),
            None => SocketAddress::Tcp(host, port.unwrap_or(3306)),
        };
        let (encryption, tls) = take_tls(&mut options)?;
        for name in ["characterEncoding", "charset", "encoding"] {
            options.take_encoding(name)?;
        }
        let connect_timeout =
            take_timeout(&mut options, "connect-timeout", &["timeout", "connection_timeout"])?;
        let call_timeout = take_timeout(&mut options, "socket_timeout", &["read_timeout"])?;
        let pool = PoolOptions::take_from(&mut options, connect_timeout, call_timeout)?;
        let collation = take_collation(&mut options)?;
        let time_zone = options.take(&["connectionTimeZone", "serverTimezone", "time_zone", "loc"]);
        let mut is_permitted = |names: [&'static str; 2]| {
            let flags = [options.take_flag(&names[..1])?, options.take_flag(&names[1..])?];
            Ok::<_, UrlError>(!flags.contains(&Some(false)))
        };
        let may_request_public_key =
            is_permitted(["allowPublicKeyRetrieval", "get-server-public-key"])?;
        let may_send_cleartext =
            is_permitted(["allowCleartextPasswords", "enable-cleartext-plugin"])?;
        options.check_remaining(RULES)?;
        Ok(Self {
            address,
            user,
            password: password.or_else(|| env::var("MYSQL_PWD").ok()).unwrap_or_default(),
            password_command,
            database,
            encryption,
            tls,
            pool,
            collation,
            time_zone: time_zone.and_then(|name| convert_time_zone(name.trim_matches('\'').into())),
            may_request_public_key,
            may_send_cleartext,
        })
    }
}

/// Removes the timeouts `name` and `aliases`, and returns the shortest. They count seconds, except
/// that `name` without a separator, as JDBC and Node.js write it, counts milliseconds.
fn take_timeout(
    options: &mut Options,
    name: &'static str,
    aliases: &[&'static str],
) -> Result<Option<Duration>, UrlError> {
    let timeout = match options.take_option(&[name]) {
        Some(option) if option.name.contains(['-', '_']) => option.to_duration(SECOND)?,
        Some(option) => option.to_duration(MILLISECOND)?,
        None => None,
    };
    Ok(timeout.into_iter().chain(options.take_duration(aliases, SECOND)?).min())
}

/// Returns the `utf8mb4` equivalent of the URL's collation. Under the three-byte `utf8`, the
/// server replaces each four-byte character in a literal or a bound value with `?`.
fn take_collation(options: &mut Options) -> Result<Option<String>, UrlError> {
    let expected = "a collation for UTF-8, such as utf8mb4_unicode_ci";
    options.take_parsed(&["collation", "connectionCollation"], expected, |name| {
        match name.to_ascii_lowercase().split_once('_')? {
            ("utf8" | "utf8mb3" | "utf8mb4", rules) => Some(format!("utf8mb4_{rules}")),
            _ => None,
        }
    })
}

/// Converts a driver's name of a zone to a value of `time_zone`. `None` keeps the server's zone.
fn convert_time_zone(name: String) -> Option<String> {
    let uppercase = name.to_ascii_uppercase();
    // An offset needs no time zone tables on the server.
    let offset = ["ETC/UTC", "UTC", "GMT"].iter().find_map(|prefix| uppercase.strip_prefix(prefix));
    match offset.unwrap_or(&uppercase) {
        "LOCAL" | "SERVER" => None,
        "" | "Z" => Some("+00:00".into()),
        offset if offset.starts_with(['+', '-', ' ']) => {
            // A `+` in a URL may have been decoded as a space.
            let offset = offset.replace(' ', "+");
            Some(if offset.contains(':') { offset } else { offset + ":00" })
        }
        _ => Some(name),
    }
}

fn take_tls(options: &mut Options) -> Result<(Encryption, Tls), UrlError> {
    let roots = options.take(&["ssl-ca", "serverSslCert"]).map(PathBuf::from);
    let default = if roots.is_some() { Required } else { Preferred };
    let (encryption, trust) = take_ssl_mode(options)?.unwrap_or((default, VerifyMode::Any));
    let mut tls = Tls::new(trust, roots);
    tls.identity = Tls::take_identity(options, ["ssl-cert", "ssl-key", "ssl-ca"], |_| None)?;
    for name in ["tls-version", "tlsVersions", "enabledTLSProtocols", "enabledSslProtocolSuites"] {
        let Some(option) = options.take_option(&[name]) else { continue };
        let names = option.value.trim_matches(['[', ']']).split(',');
        let versions = Vec::from_iter(names.filter_map(|name| parse_version(name.trim())));
        tls.retain_versions(&option.name, |version| versions.contains(&version))?;
    }
    Ok((encryption, tls))
}

/// Removes every driver's TLS mode from `options`, and returns the strictest mode.
fn take_ssl_mode(options: &mut Options) -> Result<Option<(Encryption, VerifyMode)>, UrlError> {
    let mut strictest = None;
    for &(name, value, mode) in TLS_FLAGS {
        strictest = strictest.max((options.take_flag(&[name])? == Some(value)).then_some(mode));
    }
    for name in ["ssl-mode", "ssl", "tls", "sslaccept", "useSSL"] {
        let Some(option) = options.take_option(&[name]) else { continue };
        let flag = parse_flag(&option.value).filter(|_| name != "ssl-mode");
        let value = flag.map_or(option.value, |flag| flag.to_string());
        let requested = match &*value.to_ascii_lowercase().replace('_', "-") {
            "disabled" | "disable" | "false" => (Off, VerifyMode::Any),
            "preferred" | "prefer" => (Preferred, VerifyMode::Any),
            "true" if name == "useSSL" => (Required, VerifyMode::Any),
            "required" | "require" | "trust" | "skip-verify" => (Required, VerifyMode::Any),
            "accept-invalid-certs" | r#"{"rejectunauthorized":false}"# => {
                (Required, VerifyMode::Any)
            }
            "verify-ca" => (Required, VerifyMode::Authority),
            "verify-identity" | "verify-full" | "strict" => (Required, VerifyMode::Host),
            "true" | r#"{"rejectunauthorized":true}"# => (Required, VerifyMode::Host),
            _ => {
                return Err(UrlError(format!(
                    "the value of {} is not supported. Use ssl-mode with DISABLED, PREFERRED, \
                     REQUIRED, VERIFY_CA or VERIFY_IDENTITY, and name an authority in ssl-ca",
                    option.name
                )));
            }
        };
        strictest = strictest.max(Some(requested));
    }
    Ok(strictest)
}
