//! Connection settings from a URL, the `PG*` variables and the password file, as in libpq.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use super::hosts::Host;
use crate::dialect::quote_identifier;
use crate::network::options::postgres::{RULES, VARIABLES};
use crate::network::options::{MILLISECOND, Options, SECOND, read_variable};
use crate::network::password::PasswordCommand;
use crate::network::pool::PoolOptions;
use crate::network::socket::TcpOptions;
use crate::network::tls::{Encryption, Tls, VerifyMode, parse_version};
use crate::network::url::{ConnectionUrl, UrlError};

/// The server settings that a URL can have as options, and that a pooler passes on at startup.
const STARTUP_SETTINGS: [&str; 3] = ["options", "TimeZone", "DateStyle"];
/// The server settings that a URL can have as options, and that a pooler would reject or drop.
const TRANSACTION_SETTINGS: [&str; 3] =
    ["lock_timeout", "idle_in_transaction_session_timeout", "work_mem"];

/// The methods of authentication that `require_auth` can name.
const AUTH_METHODS: [&str; 7] =
    ["password", "md5", "scram-sha-256", "none", "gss", "sspi", "oauth"];

pub(super) struct Settings {
    /// The hosts, in connection order.
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) database: String,
    /// Additional parameters of the startup message.
    pub(super) startup: Vec<(&'static str, String)>,
    /// The server settings that each transaction applies, other than the next two.
    pub(super) transaction_settings: Vec<(&'static str, String)>,
    pub(super) search_path: Option<String>,
    pub(super) statement_timeout: Option<Duration>,
    pub(super) encryption: Encryption,
    pub(super) tls: Tls,
    pub(super) channel_binding: Encryption,
    /// The methods of authentication that the server may request.
    pub(super) auth_methods: Vec<&'static str>,
    pub(super) pool: PoolOptions,
    pub(super) tcp: TcpOptions,
    pub(super) password_command: Option<PasswordCommand>,
    password: Option<String>,
    password_file: Option<PathBuf>,
}

impl Settings {
    pub(super) fn new(url: ConnectionUrl) -> Result<Self, UrlError> {
        let ConnectionUrl { user, password, password_command, hosts, path, mut options } = url;
        VARIABLES.iter().for_each(|(name, variable)| options.add_variable(name, variable));
        options.take_encoding("client_encoding")?;
        let hosts = Host::take_list(hosts, &mut options)?;
        let path = options
            .take(&["dbname", "database"])
            .or_else(|| Some(path.join("/")).filter(|joined| !joined.is_empty()));

        let fallback_application = options.take(&["fallback_application_name"]);
        let application = options.take(&["application_name"]).or(fallback_application);
        let mut startup = vec![("application_name", application.unwrap_or("tercet".into()))];
        startup.extend(take_settings(&mut options, STARTUP_SETTINGS));
        let mut transaction_settings = take_settings(&mut options, TRANSACTION_SETTINGS);
        for name in ["readOnly", "default_transaction_read_only"] {
            if options.take_flag(&[name])? == Some(true) {
                transaction_settings.push(("transaction_read_only", "on".into()));
            }
        }
        let single_schema = options.take(&["schema"]).map(build_search_path);
        let search_path = options.take(&["search_path", "currentSchema"]).or(single_schema);
        let statement_timeout = options.take_duration(&["statement_timeout"], MILLISECOND)?;

        let (encryption, tls) = take_tls(&mut options)?;
        let expected = "disable, prefer or require";
        let channel_binding =
            options.take_parsed(&["channel_binding"], expected, |value| match value {
                "disable" => Some(Encryption::Off),
                "prefer" => Some(Encryption::Preferred),
                "require" => Some(Encryption::Required),
                _ => None,
            })?;
        let expected = "a list such as scram-sha-256,md5, or one such as !password,!none";
        let auth_methods = options.take_parsed(&["require_auth"], expected, parse_auth_methods)?;
        let password_file = options.take(&["passfile"]).map(PathBuf::from);

        let connect_timeout =
            options.take_duration(&["connect_timeout", "loginTimeout"], SECOND)?;
        // The name has seconds in pgJDBC, and milliseconds in node-postgres.
        let query_timeout = match options.take_option(&["query_timeout"]) {
            Some(option) if option.name.contains('_') => option.to_duration(MILLISECOND)?,
            Some(option) => option.to_duration(SECOND)?,
            None => None,
        };
        let socket_timeout =
            options.take_duration(&["socket_timeout", "command_timeout"], SECOND)?;
        let call_timeout = query_timeout.into_iter().chain(socket_timeout).min();
        let pool = PoolOptions::take_from(&mut options, connect_timeout, call_timeout)?;
        let tcp = TcpOptions::take_from(&mut options)?;
        options.check_remaining(RULES)?;

        let user = (Some(user).filter(|user| !user.is_empty()))
            .or_else(|| {
                ["PGUSER", "USER", "LOGNAME", "USERNAME"].into_iter().find_map(read_variable)
            })
            .ok_or(UrlError::new("the URL has no user, and PGUSER is not set"))?;
        let database = path.or_else(|| read_variable("PGDATABASE")).unwrap_or_else(|| user.clone());
        Ok(Self {
            hosts,
            user,
            database,
            startup,
            transaction_settings,
            search_path,
            statement_timeout,
            encryption,
            tls,
            channel_binding: channel_binding.unwrap_or(Encryption::Preferred),
            auth_methods: auth_methods.unwrap_or(AUTH_METHODS.into()),
            pool,
            tcp,
            password_command,
            password: password.or_else(|| read_variable("PGPASSWORD")),
            password_file: password_file.or_else(|| find_home_file(".pgpass")),
        })
    }

    /// Returns the configured password, or else the first match for `host` in the password file.
    pub(super) fn get_password(&self, host: &Host) -> Option<String> {
        let find_in_file =
            || host.find_password(self.password_file.as_ref()?, &self.database, &self.user);
        self.password.clone().or_else(find_in_file)
    }
}

fn take_settings<const N: usize>(
    options: &mut Options,
    names: [&'static str; N],
) -> Vec<(&'static str, String)> {
    names.into_iter().filter_map(|name| Some((name, options.take(&[name])?))).collect()
}

/// Removes every driver's TLS options. Where they request different modes, the strictest applies.
fn take_tls(options: &mut Options) -> Result<(Encryption, Tls), UrlError> {
    const ENCRYPTED: (Encryption, VerifyMode) = (Encryption::Required, VerifyMode::Any);
    const VERIFIED: (Encryption, VerifyMode) = (Encryption::Required, VerifyMode::Host);
    let roots = options.take(&["sslrootcert"]);
    let uses_system_roots = roots.as_deref() == Some("system");
    let modes = "disable, allow, prefer, require, verify-ca or verify-full";
    // As in libpq, `PGREQUIRESSL` applies only without a mode.
    let default_mode =
        read_variable("PGREQUIRESSL").filter(|value| value == "1").and(Some(ENCRYPTED));
    let requested = [
        options.take_parsed(&["sslmode"], modes, parse_ssl_mode)?.or(default_mode),
        (options.take_flag(&["requiressl"])? == Some(true)).then_some(ENCRYPTED),
        // JDBC and node-postgres write `ssl=true`, and asyncpg gives `ssl` a mode.
        options.take(&["ssl"]).and_then(|mode| match &*mode {
            "false" | "0" => parse_ssl_mode("disable"),
            mode => parse_ssl_mode(mode).or(Some(VERIFIED)),
        }),
        // TLS is negotiated, at the cost of a round trip, but is required as with `direct`.
        take_condition(options, "sslnegotiation", ["direct", "postgres"])?.then_some(ENCRYPTED),
        take_condition(options, "sslaccept", ["strict", "accept_invalid_certs"])?
            .then_some(VERIFIED),
        uses_system_roots.then_some(VERIFIED),
    ];
    let strictest = requested.into_iter().flatten().max();
    let (encryption, trust) = strictest.unwrap_or((Encryption::Preferred, VerifyMode::Any));

    let roots = roots.map(PathBuf::from).or_else(|| find_home_file(".postgresql/root.crt"));
    let mut tls = Tls::new(trust, roots.filter(|_| !uses_system_roots));
    let identity = Tls::take_identity(options, ["sslcert", "sslkey", "sslrootcert"], |extension| {
        find_home_file(&format!(".postgresql/postgresql.{extension}"))
    });
    if !take_condition(options, "sslcertmode", ["disable", "allow"])? {
        tls.identity = identity?;
    }
    tls.has_sni = options.take_flag(&["sslsni"])?.unwrap_or(true);
    for (name, is_minimum) in
        [("ssl_min_protocol_version", true), ("ssl_max_protocol_version", false)]
    {
        let Some(option) = options.take_option(&[name]) else { continue };
        let limit = option.parse_value("TLSv1.2 or TLSv1.3", parse_version)?;
        let is_allowed = |version| if is_minimum { version >= limit } else { version <= limit };
        tls.retain_versions(&option.name, is_allowed)?;
    }
    Ok((encryption, tls))
}

/// Removes the option `name`, which has one of two `values`, and returns whether it has the first.
fn take_condition(
    options: &mut Options,
    name: &'static str,
    values: [&str; 2],
) -> Result<bool, UrlError> {
    let find_index = |value: &str| values.iter().position(|known| *known == value);
    Ok(options.take_parsed(&[name], &values.join(" or "), find_index)? == Some(0))
}

fn parse_ssl_mode(mode: &str) -> Option<(Encryption, VerifyMode)> {
    Some(match mode {
        "disable" => (Encryption::Off, VerifyMode::Any),
        "allow" | "prefer" => (Encryption::Preferred, VerifyMode::Any),
        "require" | "no-verify" => (Encryption::Required, VerifyMode::Any),
        "verify-ca" => (Encryption::Required, VerifyMode::Authority),
        "verify-full" => (Encryption::Required, VerifyMode::Host),
        _ => return None,
    })
}

/// Parses a list of the allowed methods, or of the forbidden ones, which each start with `!`.
fn parse_auth_methods(list: &str) -> Option<Vec<&'static str>> {
    let is_negated = list.starts_with('!');
    let names = list.split(',').map(|name| {
        let name = name.strip_prefix(if is_negated { "!" } else { "" })?;
        AUTH_METHODS.contains(&name).then_some(name)
    });
    let names: Vec<_> = names.collect::<Option<_>>()?;
    Some(AUTH_METHODS.into_iter().filter(|method| names.contains(method) != is_negated).collect())
}

/// Prisma's `schema` is an exact name, which a search path would fold to lower case.
fn build_search_path(schema: String) -> String {
    match (schema.contains(char::is_whitespace), schema.contains(char::is_uppercase)) {
        // The value is already a search path.
        _ if schema.contains([',', '"']) => schema,
        (true, _) => quote_identifier(&schema, '"'),
        (false, true) => format!("{}, {schema}", quote_identifier(&schema, '"')),
        (false, false) => schema,
    }
}

fn find_home_file(name: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(name)).filter(|file| file.exists())
}
