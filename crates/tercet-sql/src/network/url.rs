//! Connection URLs. Errors never quote a part that could belong to a password.
//!
//! A general URL parser would misread unescaped `#`, `@` and `/` in passwords, and would reject
//! the empty and multiple hosts of libpq.

use percent_encoding::percent_decode_str;

use super::options::Options;
#[cfg(feature = "network")]
use super::password::PasswordCommand;

/// An invalid or unsupported connection URL.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UrlError(pub(crate) String);

impl UrlError {
    /// Creates an error. `reason` is `'static`, so that it cannot quote a password.
    pub(crate) fn new(reason: &'static str) -> Self {
        Self(reason.into())
    }
}

/// The decoded parts of a URL. An omitted part is empty.
pub(crate) struct ConnectionUrl {
    pub(crate) user: String,
    pub(crate) password: Option<String>,
    /// The source of the password, which replaces `password`.
    #[cfg(feature = "network")]
    pub(crate) password_command: Option<PasswordCommand>,
    pub(crate) hosts: Vec<(String, Option<u16>)>,
    pub(crate) path: Vec<String>,
    pub(crate) options: Options,
}

impl ConnectionUrl {
    /// Parses `url`. A separate `password` replaces the URL's.
    pub(crate) fn parse(url: &str, password: Option<&str>) -> Result<Self, UrlError> {
        let rest = url.trim().split_once("://").map_or(url, |(_, rest)| rest);
        let starts_option = |&(index, _): &(usize, &str)| {
            let is_name_char = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
            let tail = &rest[index + 1..];
            // JDBC's `?ssl` has no value.
            let is_ssl_flag = tail.split('&').next() == Some("ssl") && !tail.contains('@');
            is_ssl_flag || tail.trim_start_matches(is_name_char).starts_with('=')
        };
        let (rest, query) = match rest.match_indices('?').find(starts_option) {
            Some((index, _)) => (&rest[..index], &rest[index + 1..]),
            None => (rest.trim_suffix('?'), ""),
        };
        let (login, target) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, url_password) = login.split_once(':').unwrap_or((login, ""));
        let mut options = Options::parse(query);
        let (hosts, path) = target.split_once('/').unwrap_or((target, ""));
        if target.contains(['?', '#']) {
            let hint = "write each option as name=value, and any other ? or # as %3F or %23";
            return Err(UrlError::new(hint));
        }
        let url_password =
            options.take(&["password", "pwd"]).unwrap_or_else(|| decode_text(url_password));
        Ok(Self {
            user: options.take(&["user"]).unwrap_or_else(|| decode_text(user)),
            password: Some(password.map_or(url_password, str::to_owned))
                .filter(|text| !text.is_empty()),
            #[cfg(feature = "network")]
            password_command: None,
            hosts: hosts.split(',').map(parse_host).collect::<Result<_, _>>()?,
            path: path.split('/').filter(|part| !part.is_empty()).map(decode_text).collect(),
            options,
        })
    }

    /// Returns the host, or `localhost`, for engines that accept only one host.
    pub(crate) fn get_single_host(&self) -> Result<(String, Option<u16>), UrlError> {
        match &self.hosts[..] {
            [(host, port)] if host.is_empty() => Ok(("localhost".into(), *port)),
            [host] => Ok(host.clone()),
            _ => Err(UrlError::new("the URL must have only one host")),
        }
    }
}

fn parse_host(text: &str) -> Result<(String, Option<u16>), UrlError> {
    // Go's MySQL driver wraps the address in its network type.
    let text = text.strip_circumfix("tcp(", ')').unwrap_or(text);
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.trim_prefix(':')),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    let port_error = "the port is not a number up to 65535. The form is USER:PASSWORD@HOST:PORT, and \
                    in a password ? is written %3F";
    let port = (!port.is_empty()).then(|| port.parse()).transpose();
    Ok((decode_text(host), port.or(Err(UrlError::new(port_error)))?))
}

/// Percent-decodes `text`. If a `%` starts no valid escape, `text` is returned unchanged.
pub(super) fn decode_text(text: &str) -> String {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => decoded.into_owned(),
        _ => text.to_owned(),
    }
}
