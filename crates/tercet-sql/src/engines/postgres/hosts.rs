//! The hosts of a URL, the kind of server that each must be, and their lines in the password file.

use std::fs;
use std::path::{Path, PathBuf};

use crate::engine::SocketAddress;
use crate::network::options::{Options, read_variable};
use crate::network::url::UrlError;

/// The default socket directories of libpq: on Debian and Red Hat, and upstream.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

const IS_STANDBY: &str = "pg_catalog.pg_is_in_recovery()";
const IS_READ_ONLY: &str = "pg_catalog.current_setting('transaction_read_only') = 'on'";

#[derive(Clone)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) port: u16,
    pub(super) address: SocketAddress,
    pub(super) requirement: Option<Requirement>,
}

/// The state in which a server must be.
#[derive(Clone)]
pub(super) struct Requirement {
    /// An SQL expression, which must have the value `expected`.
    pub(super) predicate: &'static str,
    pub(super) expected: bool,
    /// The option as the user wrote it, such as `target_session_attrs=primary`.
    pub(super) option: String,
}

impl Host {
    /// Returns the hosts in the order in which they are tried. The options `host` and `port`
    /// override `url_hosts`, and `PGHOST` and `PGPORT` supply missing values.
    pub(super) fn take_list(
        url_hosts: Vec<(String, Option<u16>)>,
        options: &mut Options,
    ) -> Result<Vec<Self>, UrlError> {
        let (names, ports): (Vec<_>, Vec<_>) = url_hosts.into_iter().unzip();
        let (host, port) = (options.take(&["host"]), options.take(&["port"]));
        let names = match host.or_else(|| read_variable("PGHOST").filter(|_| names == [""])) {
            Some(list) => list.split(',').map(str::to_owned).collect(),
            None => names,
        };
        let ports = match port.or_else(|| read_variable("PGPORT").filter(|_| ports == [None])) {
            Some(list) => (list.split(',').map(|port| port.parse().map(Some)))
                .collect::<Result<_, _>>()
                .or(Err(UrlError::new("the port is not a number up to 65535")))?,
            None => ports,
        };
        let hostaddr = options.take(&["hostaddr"]);
        let to_host = |(index, mut name): (usize, String)| {
            let port = ports.get(index).unwrap_or(&ports[0]).unwrap_or(5432);
            let socket = |directory: &str| PathBuf::from(format!("{directory}/.s.PGSQL.{port}"));
            let ip = hostaddr.as_deref().and_then(|list| list.split(',').nth(index));
            if name.is_empty() {
                let directory =
                    SOCKET_DIRECTORIES.into_iter().find(|directory| socket(directory).exists());
                name = ip.or(directory).unwrap_or("localhost").to_owned();
            }
            let address = match ip {
                None if name.starts_with('/') => SocketAddress::Unix(socket(&name)),
                _ => SocketAddress::Tcp(ip.unwrap_or(&name).to_owned(), port),
            };
            Self { name, port, address, requirement: None }
        };
        apply_requirement(names.into_iter().enumerate().map(to_host).collect(), options)
    }

    /// Returns the first password in a `.pgpass` file for this host, `database` and `user`. A file
    /// that other users can access is ignored.
    pub(super) fn find_password(&self, file: &Path, database: &str, user: &str) -> Option<String> {
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&fs::metadata(file).ok()?) & 0o077 != 0 {
            return None;
        }
        let name = if SOCKET_DIRECTORIES.contains(&&*self.name) { "localhost" } else { &self.name };
        let expected = [name, &self.port.to_string(), database, user];
        fs::read_to_string(file).ok()?.lines().map(split_fields).find_map(|fields| {
            let matches =
                fields.iter().zip(expected).all(|(field, value)| field == "*" || field == value);
            fields.into_iter().nth(4).filter(|_| matches)
        })
    }
}

/// Applies libpq's `target_session_attrs`, or pgJDBC's `targetServerType`. With a preference, each
/// host is listed a second time, without the requirement.
fn apply_requirement(hosts: Vec<Host>, options: &mut Options) -> Result<Vec<Host>, UrlError> {
    let option = options.take_option(&["target_session_attrs", "targetServerType"]);
    let Some(option) = option.filter(|option| option.value != "any") else { return Ok(hosts) };
    let values = "any, read-write, read-only, primary, standby or prefer-standby";
    let (predicate, expected) = option.parse_value(values, |value| match value {
        "primary" | "master" | "preferPrimary" => Some((IS_STANDBY, false)),
        "standby" | "prefer-standby" | "secondary" | "preferSecondary" | "slave"
        | "preferSlave" => Some((IS_STANDBY, true)),
        "read-write" => Some((IS_READ_ONLY, false)),
        "read-only" => Some((IS_READ_ONLY, true)),
        _ => None,
    })?;
    let fallbacks = if option.value.starts_with("prefer") { hosts.clone() } else { Vec::new() };
    let option = format!("{}={}", option.name, option.value);
    let requirement = Some(Requirement { predicate, expected, option });
    let restricted =
        hosts.into_iter().map(|host| Host { requirement: requirement.clone(), ..host });
    Ok(restricted.chain(fallbacks).collect())
}

/// Splits `line` at unescaped colons.
fn split_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(chars.next()),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}
