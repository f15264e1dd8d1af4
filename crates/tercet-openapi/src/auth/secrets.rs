//! Decides which configured values are secrets, which are redacted from all output.

use std::collections::VecDeque;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use tercet::process::Secrets;
use tercet::truncate_text;
use tercet_sources::http::Url;

use super::encode_login;
use crate::settings::{Credential, Settings};

/// The number of access tokens that are redacted. An older one has expired.
const MAX_TOKENS: usize = 16;
/// A header or parameter with one of these in its name is a setting, whose value is also data. So
/// is a number, such as the id of an account.
const SETTING_NAMES: [&str; 7] =
    ["accept", "content-type", "format", "language", "locale", "user-agent", "version"];

/// The configured secrets and the recent access tokens, each with the name of its setting.
pub(super) struct SecretSet {
    configured: Vec<(String, String)>,
    state: Mutex<(VecDeque<String>, Arc<Secrets>)>,
}

impl SecretSet {
    pub(super) fn new(settings: &Settings, document_url: Option<&Url>) -> Self {
        let mut pairs = Vec::from_iter(settings.headers.iter().chain(&settings.query).cloned());
        let mut add_secret = |value: &str| pairs.push(("secret".into(), value.into()));
        for (_, credential) in &settings.credentials {
            match credential {
                Credential::Token(token) => add_secret(token),
                Credential::Basic { username, password } => {
                    add_secret(&format!("Basic {}", encode_login(username, password)));
                }
                Credential::Client { client_id, client_secret, .. } => {
                    add_secret(&format!("Basic {}", encode_login(client_id, client_secret)));
                }
            }
        }
        for url in settings.url.iter().chain(document_url) {
            let login = url.password().map(|password| encode_login(url.username(), password));
            pairs.extend(login.map(|login| ("secret".into(), format!("Basic {login}"))));
            pairs.extend(url.query_pairs().into_owned());
        }
        pairs.retain(|(name, value)| {
            let name = name.to_ascii_lowercase();
            tercet::process::is_secret_name(&name)
                || !SETTING_NAMES.iter().any(|part| name.contains(part))
                    && value.parse::<u64>().is_err()
        });
        let split = |(name, value): &(String, String)| {
            Vec::from_iter(list_parts(value.trim()).into_iter().map(|part| (name.clone(), part)))
        };
        let configured = Vec::from_iter(pairs.iter().flat_map(split));
        let secrets = Arc::new(Secrets::from_command(&[], configured.clone()));
        Self { configured, state: Mutex::new((VecDeque::new(), secrets)) }
    }

    pub(super) fn add_token(&self, token: &str) {
        let (tokens, secrets) = &mut *self.state.lock();
        tokens.truncate(MAX_TOKENS - 1);
        tokens.push_front(token.into());
        let parts = tokens.iter().flat_map(|token| list_parts(token));
        let pairs = parts.map(|part| ("token".into(), part)).chain(self.configured.clone());
        *secrets = Arc::new(Secrets::from_command(&[], pairs));
    }

    pub(super) fn get_secrets(&self) -> Arc<Secrets> {
        self.state.lock().1.clone()
    }
}

/// Lists the parts of `value` that a server can quote: the token after a scheme, the password in a
/// basic login, and the value of each cookie. JSON from PHP has each `/` escaped.
fn list_parts(value: &str) -> Vec<String> {
    let (scheme, token) = value.split_once(' ').unwrap_or(("", value));
    let has_scheme = scheme.bytes().all(|byte| byte.is_ascii_alphabetic());
    let mut parts = vec![if has_scheme { token.trim() } else { value }.to_owned()];
    if scheme.eq_ignore_ascii_case("basic")
        && let Ok(Ok(login)) = BASE64_STANDARD.decode(token.trim()).map(String::from_utf8)
        && let Some((username, password)) = login.split_once(':')
    {
        // Some APIs take their key as the user name.
        parts.push(if password.len() > 1 { password } else { username }.into());
    }
    let cookies = value.split(';').filter_map(|pair| Some(pair.split_once('=')?.1.trim()));
    parts.extend(cookies.filter(|value| value.len() >= 8).map(String::from));
    let escaped =
        parts.iter().filter(|part| part.contains('/')).map(|part| part.replace('/', r"\/"));
    let escaped = Vec::from_iter(escaped);
    [parts, escaped].concat()
}

/// Returns a document's `text` without `secrets`, and truncated to `max_bytes`.
pub(crate) fn abridge_text(text: &str, max_bytes: usize, secrets: &Secrets) -> String {
    // Truncating first would leave part of a secret.
    let prefix = &text[..text.ceil_char_boundary(max_bytes + secrets.max_length() + 1)];
    match secrets.redact(prefix.into()) {
        redacted if redacted.len() <= max_bytes && prefix.len() == text.len() => redacted,
        redacted => truncate_text(&redacted, max_bytes).into(),
    }
}
