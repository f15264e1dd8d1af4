//! Connection settings from a URL in the formats of Trino's JDBC driver and SQLAlchemy.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use crate::engine::SocketAddress;
use crate::network::options::trino::RULES;
use crate::network::options::{Options, read_variable};
use crate::network::password::PasswordCommand;
use crate::network::timeout::{describe_silence, watch_for_stall};
use crate::network::tls::{Tls, VerifyMode};
use crate::network::url::{ConnectionUrl, UrlError};
use crate::statement::to_text;
use crate::{Result, SqlError};

/// Client capabilities without which the server rounds times and intervals to milliseconds.
const CAPABILITIES: &str = "PARAMETRIC_DATETIME,PARAMETRIC_INTERVAL";

pub(super) struct Settings {
    pub(super) address: SocketAddress,
    /// The coordinator's origin, to which every request is sent.
    pub(super) origin: Url,
    /// The session user. Empty if only a token identifies the user.
    pub(super) user: String,
    pub(super) catalog: Option<String>,
    pub(super) schema: Option<String>,
    /// The headers of every request.
    pub(super) headers: HeaderMap,
    pub(super) tls: Tls,
    /// The source of the password of `login`, or of a token if `login` is empty.
    password_command: Option<PasswordCommand>,
    login: String,
}

impl Settings {
    pub(super) fn new(url: ConnectionUrl) -> Result<Self, UrlError> {
        let (host, port) = url.get_single_host()?;
        let ConnectionUrl { user: login, password, password_command, path, mut options, .. } = url;
        if path.len() > 2 {
            return Err(UrlError::new("the URL path must be CATALOG or CATALOG/SCHEMA"));
        }
        let catalog = options.take(&["catalog"]).or(path.first().cloned());
        let schema = options.take(&["schema"]).or(path.get(1).cloned());

        let password = password.or_else(|| read_variable("TRINO_PASSWORD"));
        let token = options.take_option(&["accessToken"]);
        let authorization = match (&password_command, token) {
            (Some(_), Some(token)) => {
                return Err(UrlError(format!("remove {}, or password_command", token.name)));
            }
            (Some(_), None) => None,
            (None, Some(token)) => Some(format!("Bearer {}", token.value)),
            (None, None) if login.is_empty() => return Err(UrlError::new("the URL has no user")),
            (None, None) => password.map(|password| {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{login}:{password}")))
            }),
        };

        let (tls, has_tls_options) = take_tls(&mut options)?;
        let needs_tls = authorization.is_some() || password_command.is_some() || has_tls_options;
        let scheme =
            options.take(&["http_scheme"]).map(|scheme| !scheme.eq_ignore_ascii_case("http"));
        let is_tls =
            options.take_flag(&["SSL"])?.max(scheme).unwrap_or(needs_tls || port == Some(443));
        if needs_tls && !is_tls {
            let reason = "a password, a token or a certificate check needs SSL=true";
            return Err(UrlError::new(reason));
        }
        let address = SocketAddress::Tcp(host, port.unwrap_or(if is_tls { 443 } else { 8080 }));
        let origin = Url::parse(&format!("{}://{address}", if is_tls { "https" } else { "http" }))
            .or(Err(UrlError::new("the host is not valid")))?;

        let user = options.take(&["sessionUser"]).unwrap_or(login.clone());
        let prefix = options.take(&["applicationNamePrefix"]).unwrap_or_default();
        let source = prefix + &options.take(&["source"]).unwrap_or("tercet".into());
        let mut take_pairs = |names: &[&'static str], format_value: fn(&str) -> String| {
            let parse = |list: &str| format_pairs(list, format_value);
            options.take_parsed(names, "NAME:VALUE;NAME:VALUE", parse)
        };
        let session = take_pairs(&["sessionProperties"], str::to_owned)?;
        let credentials = take_pairs(&["extraCredentials", "extra_credential"], str::to_owned)?;
        let roles = take_pairs(&["roles"], format_role)?;
        let mut headers = HeaderMap::new();
        for (name, value) in [
            ("authorization", authorization),
            ("x-trino-user", (!user.is_empty()).then(|| user.clone())),
            ("x-trino-catalog", catalog.clone()),
            ("x-trino-schema", schema.clone()),
            ("x-trino-source", Some(source)),
            ("x-trino-client-info", options.take(&["clientInfo"])),
            ("x-trino-client-tags", options.take(&["clientTags"]).map(format_tags)),
            ("x-trino-trace-token", options.take(&["traceToken"])),
            ("x-trino-time-zone", options.take(&["timezone"])),
            ("x-trino-language", options.take(&["locale"])),
            ("x-trino-session", session),
            ("x-trino-extra-credential", credentials),
            ("x-trino-role", roles),
            ("x-trino-client-capabilities", Some(CAPABILITIES.into())),
        ] {
            let Some(value) = value else { continue };
            let to_error = |_| UrlError(format!("invalid value for header {name}"));
            let mut value = HeaderValue::try_from(value).map_err(to_error)?;
            value.set_sensitive(matches!(name, "authorization" | "x-trino-extra-credential"));
            headers.insert(name, value);
        }
        options.check_remaining(RULES)?;
        Ok(Self { address, origin, user, catalog, schema, headers, tls, password_command, login })
    }

    /// Sends `request` with the output of the password command, if there is one. If the server
    /// rejects that, the command is run again. After an outer error, nothing was executed.
    pub(super) async fn send_authorized(
        &self,
        request: RequestBuilder,
    ) -> Result<reqwest::Result<Response>> {
        let Some(command) = &self.password_command else {
            return Ok(self.send_once(request).await);
        };
        let mut rejected = None;
        for request in request.try_clone().into_iter().chain([request]) {
            let secret = command.get_password(rejected.as_ref()).await?;
            if rejected.as_ref() == Some(&secret) {
                break;
            }
            let request = match &*self.login {
                "" => request.bearer_auth(&secret),
                login => request.basic_auth(login, Some(&secret)),
            };
            match self.send_once(request).await {
                Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {}
                result => return Ok(result),
            }
            rejected = Some(secret);
        }
        let kind = match &*self.login {
            "" => "a token. To send it as a password, add a user to the URL",
            _ => "a password. To send it as a token, remove the user from the URL",
        };
        Err(SqlError::Unavailable(format!(
            "{}: HTTP 401 Unauthorized for the output of password_command as {kind}",
            self.address
        )))
    }

    async fn send_once(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let (client, request) = request.build_split();
        let request = request?;
        // Trino answers a submission at once, but holds the request for a page of a slow query.
        if request.method() != Method::POST {
            return client.execute(request).await;
        }
        watch_for_stall(client.execute(request), || describe_silence(&self.address)).await
    }
}

/// Removes the certificate options, and also returns whether the URL has any.
fn take_tls(options: &mut Options) -> Result<(Tls, bool), UrlError> {
    let mut roots = options.take(&["SSLTrustStorePath"]).map(PathBuf::from);
    let mut trust = options.take_parsed(&["SSLVerification"], "FULL, CA or NONE", |mode| {
        match &*mode.to_ascii_uppercase() {
            "FULL" => Some(VerifyMode::Host),
            "CA" => Some(VerifyMode::Authority),
            "NONE" => Some(VerifyMode::Any),
            _ => None,
        }
    })?;
    match options.take(&["verify"]).as_deref() {
        None => {}
        Some("true") => trust = Some(VerifyMode::Host),
        Some("false") => trust = trust.or(Some(VerifyMode::Any)),
        Some(file) => roots = Some(file.trim_matches('"').into()),
    }
    // A PEM key store has both the certificate and its key.
    let key_store = options.take(&["SSLKeyStorePath"]).map(PathBuf::from);
    let names = ["cert", "key", "SSLTrustStorePath"];
    let identity = Tls::take_identity(options, names, |_| key_store.clone())?;
    let has_options = roots.is_some() || trust.is_some() || identity.is_some();
    Ok((Tls { identity, ..Tls::new(trust.unwrap_or(VerifyMode::Host), roots) }, has_options))
}

/// Converts `a:1;b:2`, a JSON object or a JSON list of pairs to the header value `a=1,b=2`.
fn format_pairs(list: &str, format_value: fn(&str) -> String) -> Option<String> {
    let object = serde_json::from_str::<BTreeMap<String, Value>>(list).map(Vec::from_iter);
    let pairs = match object.or_else(|_| serde_json::from_str::<Vec<(String, Value)>>(list)) {
        Ok(pairs) => pairs,
        Err(_) => (list.split(';').map(|pair| pair.split_once(':')))
            .map(|pair| pair.map(|(name, value)| (name.into(), value.into())))
            .collect::<Option<_>>()?,
    };
    let format_pair = |(name, value): &(String, Value)| {
        format!("{name}={}", utf8_percent_encode(&format_value(&to_text(value)), NON_ALPHANUMERIC))
    };
    Some(Vec::from_iter(pairs.iter().map(format_pair)).join(","))
}

fn format_role(role: &str) -> String {
    match &*role.to_ascii_uppercase() {
        keyword @ ("ALL" | "NONE") => keyword.into(),
        _ => format!("ROLE{{{role}}}"),
    }
}

/// Converts a JSON list to the header value `a,b`.
fn format_tags(list: String) -> String {
    serde_json::from_str::<Vec<String>>(&list).map_or(list, |tags| tags.join(","))
}
