//! Tokens, OAuth and the state key, from the environment or from `[http]`.

use std::env::{self, VarError};

use indexmap::IndexMap;
use tercet::oauth::Url;
use tercet_config::format::{HttpConfig, TokenConfig};

use super::SetupError;
use super::reader::ValueReader;
use super::scopes::{is_valid_scope_name, require_scope};
use crate::{Algorithm, OAuth, Policy, Secret, Token};

pub(super) const TOKEN_VARIABLE: &str = "TERCET_TOKEN";
const KEY_VARIABLE: &str = "TERCET_STATE_KEY";
const MIN_SAFE_TOKEN_LENGTH: usize = 16;
const MIN_KEY_LENGTH: usize = 32;
const WEAK_TOKEN_WARNING: &str =
    "This token is short enough to guess. Make one with `openssl rand -hex 32`.";

/// The secrets in the environment, which cannot change while the server runs.
#[derive(Clone, Copy)]
pub(super) struct EnvironmentSecrets {
    pub(super) token: Option<Secret>,
    pub(super) state_key: Option<Secret>,
}

impl EnvironmentSecrets {
    pub(super) fn from_env() -> Result<Self, SetupError> {
        let read_secret = |name, parse: fn(&str) -> Result<Secret, &'static str>| {
            let secret = match env::var(name) {
                Err(VarError::NotPresent) => return Ok(None),
                Err(VarError::NotUnicode(_)) => Err("This is not UTF-8."),
                Ok(text) => parse(&text).inspect(|_| {
                    if is_weak(&text) {
                        tracing::warn!("{name}: {WEAK_TOKEN_WARNING}");
                    }
                }),
            };
            secret.map(Some).map_err(|cause| SetupError::InvalidVariable { name, cause })
        };
        Ok(Self {
            token: read_secret(TOKEN_VARIABLE, parse_token)?,
            state_key: read_secret(KEY_VARIABLE, parse_state_key)?,
        })
    }
}

/// Parses a static token. Whitespace is trimmed, since a token file usually ends in a newline.
fn parse_token(text: &str) -> Result<Secret, &'static str> {
    match text.trim() {
        "" => Err("The token is empty."),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(Secret::from_plaintext(token))
        }
        _ => Err("A token is one word of ASCII, without `Bearer` before it."),
    }
}

fn is_weak(token: &str) -> bool {
    token.trim().len() < MIN_SAFE_TOKEN_LENGTH
}

fn parse_state_key(text: &str) -> Result<Secret, &'static str> {
    match text.trim() {
        key if key.len() >= MIN_KEY_LENGTH => Ok(Secret::from_plaintext(key)),
        _ => Err("The key needs 32 characters or more. Make one with `openssl rand -hex 32`."),
    }
}

pub(super) fn load_state_key(reader: &mut ValueReader, http: &HttpConfig) -> Option<Secret> {
    let (keys, text) = match (&http.state_key, &http.state_key_file) {
        (None, None) => return None,
        (Some(text), None) => (["state_key"], reader.read_text(&["state_key"], text)?),
        (None, Some(file)) => (["state_key_file"], reader.read_file(&["state_key_file"], file)?),
        _ => reader
            .reject_value(&["state_key"], "Give `state_key` or `state_key_file`, not both.")?,
    };
    reader.check_result(&keys, parse_state_key(&text))
}

/// Loads the valid tokens. An undefined scope permits nothing.
pub(super) fn load_tokens(reader: &mut ValueReader, env_token: Option<Secret>) -> Vec<Token> {
    let wildcard = [Policy::WILDCARD_SCOPE.to_owned()];
    let env_token = env_token.map(|secret| (secret, (TOKEN_VARIABLE, Some(&wildcard[..]))));
    let mut owners = IndexMap::<_, _>::from_iter(env_token);
    for (name, settings) in reader.http.tokens.iter().flatten() {
        for (index, scope) in settings.scopes.iter().enumerate() {
            if scope != Policy::WILDCARD_SCOPE {
                require_scope(reader, &["tokens", name, "scopes", &index.to_string()], scope);
            }
        }
        let Some(secret) = load_secret(reader, name, settings) else { continue };
        let (first, scopes) = owners.entry(secret).or_insert((name, Some(&settings.scopes)));
        if first != name {
            let message = format!("`{first}` has the same token. Tokens must be unique.");
            *scopes = reader.reject_value(&["tokens", name], &message);
        }
    }
    let tokens = owners.into_iter();
    tokens
        .filter_map(|(secret, (name, scopes))| Some(Token::new(name, secret, scopes?.to_vec())))
        .collect()
}

fn load_secret(reader: &mut ValueReader, name: &str, settings: &TokenConfig) -> Option<Secret> {
    if name.trim().is_empty() || name.contains(char::is_control) || name == TOKEN_VARIABLE {
        return reader.reject_value(&["tokens", name], "This token name is invalid.");
    }
    let keys = |key| ["tokens", name, key];
    let (keys, text) = match (&settings.token, &settings.token_file, &settings.sha256) {
        (Some(text), None, None) => (keys("token"), reader.read_text(&keys("token"), text)?),
        (None, Some(file), None) => {
            (keys("token_file"), reader.read_file(&keys("token_file"), file)?)
        }
        (None, None, Some(hex)) => {
            let digest = Secret::from_hex(reader.read_text(&keys("sha256"), hex)?.trim());
            let digest = digest.ok_or("This must be 64 hexadecimal digits.");
            return reader.check_result(&keys("sha256"), digest);
        }
        _ => {
            let message = "Give one of `token`, `token_file` and `sha256`.";
            return reader.reject_value(&["tokens", name], message);
        }
    };
    // Anyone who has read the file could send this literal text.
    if text.starts_with('$') && settings.token.as_ref() == Some(&text) {
        return reader.reject_value(&keys, "Write a variable as `${NAME}`, with the braces.");
    }
    let secret = reader.check_result(&keys, parse_token(&text))?;
    if is_weak(&text) {
        reader.add_warning(&keys, WEAK_TOKEN_WARNING);
    }
    Some(secret)
}

/// Loads `[http.oauth]`, or returns `None` on any error. An undefined scope permits nothing.
pub(super) fn load_oauth(reader: &mut ValueReader, resource: Option<Url>) -> Option<OAuth> {
    let settings = reader.http.oauth.as_ref()?;
    for (index, scope) in settings.scopes.iter().enumerate() {
        require_scope(reader, &["oauth", "scopes", &index.to_string()], scope);
    }
    let error_count = reader.errors.0.len();
    if reader.http.url.is_none() {
        let message = "OAuth needs `url` under `[http]`: where clients reach this server.";
        reader.add_error(&["oauth"], message);
    }
    if !settings.default_scopes.iter().flatten().all(|scope| is_valid_scope_name(scope)) {
        reader.add_error(&["oauth", "default_scopes"], "Each scope is one word of ASCII.");
    }
    let issuer = reader.read_url(&["oauth", "issuer"], &settings.issuer);
    if issuer.as_ref().is_some_and(|(_, text)| text.contains("{tenantid}")) {
        let message = "Replace `{tenantid}` with the id of the tenant whose tokens are accepted.";
        reader.add_error(&["oauth", "issuer"], message);
    }
    let keys_url = settings.jwks_url.as_ref();
    let keys_url = keys_url.and_then(|url| Some(reader.read_url(&["oauth", "jwks_url"], url)?.0));
    let audience = settings.audience.as_ref();
    let audience = audience.and_then(|text| reader.read_text(&["oauth", "audience"], text));
    let algorithms = settings.algorithms.as_ref().and_then(|names| parse_algorithms(reader, names));

    let mut oauth = OAuth::new(resource?, issuer?.1, settings.scopes.clone());
    oauth.jwks_url = keys_url;
    oauth.audience = audience.unwrap_or(oauth.audience);
    oauth.algorithms = algorithms.unwrap_or(oauth.algorithms);
    if let Some(claim) = &settings.scope_claim {
        oauth.scope_claims = vec![claim.clone()];
        // An authorization server rejects a request for a role or a group as an unknown scope.
        oauth.default_scopes.clear();
    }
    oauth.default_scopes = settings.default_scopes.clone().unwrap_or(oauth.default_scopes);
    (reader.errors.0.len() == error_count).then_some(oauth)
}

fn parse_algorithms(reader: &mut ValueReader, names: &[String]) -> Option<Vec<Algorithm>> {
    let find_algorithm =
        |name: &String| Algorithm::ALL.into_iter().find(|entry| entry.name() == *name);
    names.iter().map(find_algorithm).collect::<Option<_>>().or_else(|| {
        let supported = Algorithm::ALL.map(Algorithm::name).join(", ");
        reader.reject_value(&["oauth", "algorithms"], format!("Each must be one of: {supported}."))
    })
}
