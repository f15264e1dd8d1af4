//! Request headers. The value of any extra header can be a credential, so no message contains one.

use std::cmp::Reverse;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use crate::Error;
use crate::api::ApiInfo;

/// The headers in which the hosted APIs accept a key.
pub(super) const KEY_HEADERS: [&str; 2] = ["authorization", "x-api-key"];
/// A shorter value is a placeholder, and redacting it would corrupt ordinary words.
const MIN_SECRET_LENGTH: usize = 5;
/// The headers that frame a request or its reply.
const RESERVED_HEADERS: [&str; 6] = [
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
];

/// Builds the headers that the API needs, with `key` as a bearer token.
pub(super) fn build_default_headers(info: &ApiInfo, key: Option<&str>) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for (name, value) in info.headers {
        headers.insert(*name, HeaderValue::from_static(value));
    }
    if let Some(key) = key {
        let bearer = HeaderValue::try_from(format!("Bearer {key}")).ok();
        let message = format!("the key has an invalid character. Check {}.", info.key_variables[0]);
        let mut bearer = bearer.filter(|_| key.is_ascii()).ok_or(Error::Settings(message))?;
        bearer.set_sensitive(true);
        headers.insert(AUTHORIZATION, bearer);
    }
    Ok(headers)
}

/// Parses `lines` of the form `NAME: VALUE`. An error names their `source`.
pub(super) fn parse_headers<'a>(
    lines: impl Iterator<Item = &'a str>,
    source: &str,
) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    for line in lines {
        // A line with an invalid name may be only a value, so the error quotes no part of it.
        let (name, value) = line.split_once(':').unwrap_or_default();
        let name = HeaderName::try_from(name.trim())
            .map_err(|_| Error::Settings(format!("{source} must have the form `NAME: VALUE`.")))?;
        let build_error = |cause| Error::Settings(format!("the header `{name}` {cause}."));
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(build_error("is reserved, and cannot be set"));
        } else if value.trim().is_empty() {
            return Err(build_error("has no value"));
        }
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| build_error("has an invalid character in its value"))?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}

/// Lists the secrets that a server may quote, longest first, each with its replacement: `key`, each
/// value of `headers`, and the last word of a value, as in `Bearer TOKEN`.
pub(super) fn list_secrets(key: Option<&str>, headers: &HeaderMap) -> Vec<(String, &'static str)> {
    let mut secrets = Vec::from_iter(key.map(|key| (key.to_owned(), "[the key]")));
    for value in headers.values() {
        let value = String::from_utf8_lossy(value.as_bytes());
        let last_word = value.rsplit_once(' ').map(|(_, word)| word);
        let texts = last_word.into_iter().chain([&*value]);
        secrets.extend(texts.map(|text| (text.to_owned(), "[a header's value]")));
    }
    secrets.retain(|(secret, _)| secret.len() >= MIN_SECRET_LENGTH);
    secrets.sort_by_key(|(secret, _)| Reverse(secret.len()));
    secrets
}
