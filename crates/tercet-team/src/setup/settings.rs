//! Converts `[http]` into a policy and settings. It fails closed by omitting invalid entries.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tercet::http_client::is_loopback;
use tercet::oauth::Url;
use tercet::server::HttpLimits;
use tercet_config::format::{AuditConfig, HttpConfig};
use tercet_config::text_file::FileSnapshot;
use tercet_config::{ConfigFile, Diagnostics, EntryTriggers, Error, Origin, Section};

use super::credentials::{self, EnvironmentSecrets, TOKEN_VARIABLE};
use super::reader::ValueReader;
use super::scopes::{ServedLists, load_scopes};
use crate::{Certificate, CertificateError, Policy, Secret};

/// The access settings in one version of the configuration files.
#[derive(Clone)]
pub(super) struct AccessConfig {
    pub(super) http: Section<HttpConfig>,
    /// The declared entries of all files.
    entries: BTreeSet<EntryTriggers>,
}

pub(super) struct LoadedSettings {
    pub(super) policy: Policy,
    pub(super) certificate: Option<Certificate>,
    pub(super) url: Option<Url>,
    pub(super) fixed: FixedSettings,
    pub(super) secret_files: Vec<FileSnapshot>,
    pub(super) errors: Diagnostics,
    pub(super) warnings: Diagnostics,
}

/// The settings that an edit cannot change while the server runs.
#[derive(PartialEq)]
pub(super) struct FixedSettings {
    pub(super) limits: HttpLimits,
    pub(super) drain_delay: Duration,
    pub(super) origins: Vec<String>,
    pub(super) state_key: Option<Secret>,
    pub(super) has_tls: bool,
    audit: Option<AuditConfig>,
}

impl AccessConfig {
    /// Reads `[http]` from `files`, skipping invalid keys, which validation of the file reports.
    pub(super) fn from_files(files: &[Arc<ConfigFile>]) -> Result<Self, Error> {
        let mut http = Section {
            name: String::new(),
            settings: HttpConfig::default(),
            origin: Origin::CommandLine(String::new()),
        };
        for file in files {
            let Some(section) = file.get_valid_http()? else { continue };
            if let Some(first) = http.file() {
                let message = format!("{} has `[http]` too. Keep one.", first.path().display());
                return Err(section.build_diagnostic(&[""; 0], message).into());
            }
            http = section;
        }
        let entries = files.iter().flat_map(|file| file.list_entry_triggers()).collect();
        Ok(Self { http, entries })
    }

    /// Reads the secret files. `served_config` is the version that the sources are served from.
    pub(super) fn load_settings(
        &self,
        served_config: &Self,
        served: &ServedLists,
        environment: EnvironmentSecrets,
    ) -> LoadedSettings {
        let (http, mut reader) = (&self.http.settings, ValueReader::new(&self.http));
        let url = http.url.as_ref().and_then(|url| Some(reader.read_url(&["url"], url)?.0));
        let entries = &self.entries | &served_config.entries;
        let mut policy = Policy {
            scopes: load_scopes(&mut reader, &served_config.http.settings, &entries, served),
            tokens: credentials::load_tokens(&mut reader, environment.token),
            oauth: credentials::load_oauth(&mut reader, url.clone()),
            is_open: allows_anonymous(&mut reader, environment.token, url.as_ref()),
            ..Policy::default()
        };
        policy.limits.rate = http.limits.caller_rate.unwrap_or(policy.limits.rate);
        policy.limits.max_open = http.limits.caller_requests.unwrap_or(policy.limits.max_open);
        let fixed = FixedSettings {
            limits: build_limits(http),
            drain_delay: Duration::from_secs_f64(http.limits.drain_delay.unwrap_or_default()),
            origins: load_origins(&mut reader, http),
            state_key: credentials::load_state_key(&mut reader, http).or(environment.state_key),
            has_tls: http.tls.is_some(),
            audit: http.audit.clone(),
        };
        let certificate = load_certificate(&mut reader, http);
        let ValueReader { errors, warnings, files: secret_files, .. } = reader;
        LoadedSettings { policy, certificate, url, fixed, secret_files, errors, warnings }
    }
}

/// Whether no token is required, which is true only if no `[http]` key implies authentication.
fn allows_anonymous(
    reader: &mut ValueReader,
    env_token: Option<Secret>,
    url: Option<&Url>,
) -> bool {
    let HttpConfig { tokens, oauth, scopes, .. } = reader.http;
    let has_tokens = tokens.as_ref().is_some_and(|tokens| !tokens.is_empty());
    if has_tokens || oauth.is_some() || env_token.is_some() {
        return false;
    }
    let auth_keys = [
        ("tokens", tokens.is_some()),
        ("scopes", !scopes.is_empty()),
        ("url", url.is_some_and(|url| !is_loopback(url))),
    ];
    let Some((key, _)) = auth_keys.into_iter().find(|(_, is_set)| *is_set) else { return true };
    let message = format!(
        "No token is set. Add `[http.tokens.NAME]` or `[http.oauth]`, or set {TOKEN_VARIABLE}."
    );
    reader.reject_value(&[key], &message).unwrap_or(false)
}

fn build_limits(http: &HttpConfig) -> HttpLimits {
    let (configured, mut limits) = (http.limits, HttpLimits::default());
    limits.connections = configured.connections.unwrap_or(limits.connections);
    limits.requests = configured.requests.unwrap_or(limits.requests);
    limits.subscriptions = configured.subscriptions.unwrap_or(limits.subscriptions);
    limits.client_timeout =
        configured.client_timeout.map_or(limits.client_timeout, Duration::from_secs_f64);
    limits.idle_timeout =
        configured.idle_timeout.map_or(limits.idle_timeout, Duration::from_secs_f64);
    limits.drain_timeout =
        configured.drain_timeout.map_or(limits.drain_timeout, Duration::from_secs_f64);
    limits
}

fn load_origins(reader: &mut ValueReader, http: &HttpConfig) -> Vec<String> {
    const NOT_AN_ORIGIN: &str = "An origin is a scheme and a host: `https://app.example.com`.";
    let parse_origin = |(index, raw): (usize, &String)| {
        let keys = ["origins", &index.to_string()];
        let text = reader.read_text(&keys, raw)?;
        match Url::parse(&text).ok().filter(|url| url.has_host() && !text.contains('*')) {
            Some(url) if url.origin().is_tuple() && url.path() == "/" => {
                Some(url.origin().ascii_serialization())
            }
            // Browser extensions and desktop applications use custom schemes.
            Some(url) if url.path().is_empty() => Some(text),
            _ => reader.reject_value(&keys, NOT_AN_ORIGIN),
        }
    };
    http.origins.iter().enumerate().filter_map(parse_origin).collect()
}

fn load_certificate(reader: &mut ValueReader, http: &HttpConfig) -> Option<Certificate> {
    let tls = http.tls.as_ref()?;
    let (chain_keys, key_keys) = (["tls", "certificate_file"], ["tls", "key_file"]);
    let chain = reader.read_file(&chain_keys, &tls.certificate_file);
    let key = reader.read_file(&key_keys, &tls.key_file);
    match Certificate::from_pem(&chain?, &key?) {
        chain @ Err(CertificateError::NoCertificate) => reader.check_result(&chain_keys, chain),
        other => reader.check_result(&key_keys, other),
    }
}
