//! Removes secrets from the body of a response, since an API can echo a request.

use serde::de::IgnoredAny;
use tercet::process::Secrets;
use tercet_sources::Data;

/// Replaces `secrets` in `data`. JSON stays valid.
pub(crate) fn redact_body(data: &mut Data, secrets: &Secrets) {
    if secrets.max_length() == 0 {
        return;
    }
    let text = String::from_utf8_lossy(&data.bytes);
    let is_json = match data.is_truncated {
        true => data.mime_type.as_ref().is_some_and(|name| name.ends_with("json")),
        false => serde_json::from_str::<IgnoredAny>(text.trim_prefix('\u{feff}')).is_ok(),
    };
    let mut redacted =
        if is_json { redact_json(&text, secrets) } else { secrets.redact(text.to_string()) };
    if data.is_truncated && !data.is_binary() {
        // The limit can have split a secret.
        let end = redacted.len().saturating_sub(secrets.max_length());
        redacted.truncate(redacted.floor_char_boundary(end));
    }
    if redacted != text {
        data.bytes = redacted.into();
    }
}

/// Redacts each string by its decoded text, since encoders escape different characters, and each
/// number that is a secret as a whole.
fn redact_json(mut text: &str, secrets: &Secrets) -> String {
    let mut redacted = String::with_capacity(text.len());
    while let Some(start) = text.find(|c: char| c == '"' || c.is_ascii_digit()) {
        let (before, rest) = text.split_at(start);
        redacted += before;
        if !rest.starts_with('"') {
            let is_part = |c: char| c.is_ascii_digit() || "+-.eE".contains(c);
            let number;
            (number, text) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
            let is_secret = secrets.redact(number.into()) == "[hidden]" && !before.ends_with('-');
            redacted += if is_secret { "\"[hidden]\"" } else { number };
            continue;
        }
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let Some(Ok(decoded)) = strings.next() else {
            // The string is truncated, or has half of a surrogate pair.
            return redacted + &secrets.redact(rest.into());
        };
        let literal;
        (literal, text) = rest.split_at(strings.byte_offset());
        match secrets.redact(decoded.clone()) {
            cleaned if cleaned == decoded => redacted += literal,
            cleaned => redacted += &serde_json::Value::from(cleaned).to_string(),
        }
    }
    redacted + text
}
