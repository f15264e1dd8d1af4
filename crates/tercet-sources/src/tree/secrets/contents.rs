//! Recognises private keys and configuration files by content.
//!
//! Source code and documentation quote the markers of keys, so a marker counts only at the start of
//! a file or around key material.

use std::ffi::OsStr;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::bytes::{Regex, RegexBuilder};
use tercet::encoding::decode_text;

use super::SecretKind;
use super::names::{is_example_name, is_likely_credential_name};

/// Maximum bytes of an armored key that are scanned.
const MAX_ARMOR_BYTES: usize = 16 << 10;
/// The length of the shortest key in Base64, an Ed25519 key, less its padding and some margin.
const MIN_KEY_LENGTH: usize = 56;
/// Minimum length of key material that is detected without an end marker.
const MIN_TRUNCATED_KEY_LENGTH: usize = 256;

/// Defines lazily compiled patterns on bytes, in which whitespace is insignificant.
macro_rules! define_patterns {
    ($($(#[$attribute:meta])* $name:ident = $pattern:expr;)*) => {$(
        $(#[$attribute])*
        static $name: LazyLock<Regex> = LazyLock::new(|| {
            let mut builder = RegexBuilder::new($pattern);
            builder.unicode(false).ignore_whitespace(true).build().expect("the pattern is valid")
        });
    )*};
}

define_patterns! {
    /// The start of a private key in PEM, OpenSSH, SSH2, PGP, OpenVPN or NATS armor.
    ARMOR_START = r"---\ ?BEGIN\ (?:[A-Z0-9\ ]{0,40}(?:PRIVATE|SECRET)\ KEY(?:\ BLOCK)?
        | OpenVPN\ [\w\ -]{0,40}key(?:\ V1)? | [A-Z]+\ NKEY\ SEED)\ ?-{4,}";
    ARMOR_END = r"---\ ?(?:END|BEGIN)\ ";
    /// A line of Base64 or hexadecimal. JSON can escape its slashes.
    KEY_MATERIAL = r"(?:[A-Za-z0-9+/=]|\\/){32,}";
    /// The start of a file of PEM blocks, as OpenSSL writes them.
    PEM_FILE_START = r"\A\s*(?:-{4,}\ ?BEGIN\ |Bag\ Attributes)";
    /// The start of a key file in a format without armor.
    KEY_FILE_START = r"\A(?:
        \s*(?: PuTTY-User-Key-File-\d: | SSH\ PRIVATE\ KEY\ FILE\ FORMAT
            | (?:\#.*\n\s*)*AGE-SECRET-KEY-\w
            | untrusted\ comment:\ .*secret\ key
            | (?:Created:.*\n)?(?:Key:\ )?\((?:\d+:)?(?:protected-|shadowed-)?private-key )
        | openssh-key-v1\x00
        # DER: a sequence with the version of PKCS 1, PKCS 8, SEC 1 or PKCS 12, and its first field.
        | \x30(?:[\x20-\x7f]|\x81(?s:.)|\x82(?s:..))\x02\x01
            (?: [\x00\x01]\x30(?s:.)\x06 | \x00\x02[\x41\x81\x82] | \x01\x04[\x20\x30\x42] | \x03\x30 )
        # DER: an encrypted PKCS 8 key, which starts with the identifier of a password-based scheme.
        | \x30(?s:.{1,3})\x30(?s:.{1,2})\x06[\x09\x0a]\x2a\x86\x48\x86\xf7\x0d\x01[\x05\x0c]
        # OpenPGP: a secret-key packet of version 4 to 6, its time and its algorithm.
        | (?:\x94(?s:.)|\x95(?s:..)|\xc5[\x00-\xbf]|\xc5[\xc0-\xdf](?s:.))[\x04-\x06](?s:....)
            [\x01\x11\x13\x16\x1b\x1c]
    )";
    /// Key material with a label: age, PuTTY, WireGuard and .NET's XML.
    LABELLED_KEY = r"AGE-SECRET-KEY-(?:PQ-)?1[02-9AC-HJ-NP-Z]{58}
        | Private-Lines:\ \d+(?:\s|\\[rn])+[A-Za-z0-9+/]{40}
        | PrivateKey\ ?=\ ?[A-Za-z0-9+/]{43}=
        | </InverseQ>\s*<D>[A-Za-z0-9+/]{40}";
    /// Base64 on one or more lines that encodes armor, as in a kubeconfig or a Kubernetes secret,
    /// or JSON that starts with `"type"`, as a service account's file does.
    ENCODED_ARMOR = r"(?:LS0tLS1CRUdJTi|ewogICJ0eXBlIj|eyJ0eXBlIj)[A-Za-z0-9+/]*
        (?:\r?\n[\ \t]*[A-Za-z0-9+/]+)*";
    /// A literal password or token. In JSON it needs a digit, to exclude translated labels.
    CREDENTIAL_ASSIGNMENT = r#"(?i)(?:password|passwd|secret|token|(?:api|access|secret)[_-]?key)
        (?: "\s*:\s*"[^"\s$<{]*\d[^"\s]*" | [\ \t]*[=:][\ \t]*["']?(?:\{"|[^\s"'$<{]{4}) )"#;
    JSON_START = r"\A\s*(?://.*\n\s*|/\*(?s:.*?)\*/\s*)*[\[{]\s*[\x22/{]";
    /// In JSON: a service account's key, a private JSON Web Key, or a user's OAuth login.
    JSON_KEY = r#""private_key"\s*:\s*"-----BEGIN\ [A-Z\ ]*PRIVATE\ KEY-----\\n[A-Za-z0-9+/=]+\\n
        | "kty"[^{}]*"d"\s*:\s*"[\w-]{40} | "d"\s*:\s*"[\w-]{40}[^{}]*"kty"
        | "refresh_token"\s*:\s*"1//[\w-]{20}"#;
    /// In JSON: a host's table of servers, and the key that makes an entry a server.
    /// Other formats have `servers` too, so there the key must be directly in one of its entries.
    JSON_SERVERS = &{
        let scalar = r#"[^{}"] | "(?:[^"\\]|\\.)*""#;
        let members = format!(r"(?: {scalar} | \{{ (?: {scalar} | \{{ (?:{scalar})* \}} )* \}} )*");
        format!(
            r#""mcpServers"\s*:\s*\{{(?s:.*?)"(?:command|url|httpUrl|serverUrl)"\s*:\s*"
            | "servers"\s*:\s*\{{ {members} \{{ {members}
                (?: "command"\s*:\s*" | "type"\s*:\s*"(?:http|sse)" )"#
        )
    };
    /// TOML lines up to a table that only Codex or Tercet has.
    TOML_CONFIGURATION = r#"\A(?:[\ \t]*(?:[\#"'\]].*|\[.*\].*|[\w."-]+[\ \t]*=.*)?\r?\n)*
        \[(?: mcp_servers\. | http\.tokens[.\]] | expose\.
            | databases\.[^\]\n]+\](?:.*\n(?:[^\[\n].*\n|\n)*)?[\ \t]*url\s*=
            | servers\.[^\]\n]+\]\s*(?:\#.*\n\s*)*(?:command|url)\s*= )"#;
}

/// Returns the kind of secret that a file called `name` with these `bytes` is, if any.
pub(crate) fn classify_contents(name: &OsStr, bytes: &[u8]) -> Option<SecretKind> {
    let decoded = has_byte_order_mark(bytes)
        .then(|| decode_text(bytes, None).unwrap_or_else(|error| error.into_lossy_text().into()));
    let bytes = decoded.as_ref().map_or(bytes, |text| text.as_bytes());
    let is_json = JSON_START.is_match(bytes);
    if KEY_FILE_START.is_match(bytes)
        || has_armored_key(bytes)
        || LABELLED_KEY.is_match(bytes)
        || has_encoded_key(bytes)
        || is_json && JSON_KEY.is_match(bytes)
    {
        return Some(SecretKind::PrivateKey);
    }
    if is_likely_credential_name(name) && CREDENTIAL_ASSIGNMENT.is_match(bytes) {
        return Some(SecretKind::Credential);
    }
    let configuration = if is_json { &JSON_SERVERS } else { &TOML_CONFIGURATION };
    (configuration.is_match(bytes) && !is_example_name(name)).then_some(SecretKind::Configuration)
}

/// Whether `bytes` start with the byte order mark of UTF-8 or UTF-16.
pub(crate) fn has_byte_order_mark(bytes: &[u8]) -> bool {
    matches!(bytes, [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

fn has_armored_key(bytes: &[u8]) -> bool {
    let mut markers = ARMOR_START.find_iter(bytes).peekable();
    if markers.peek().is_some() && PEM_FILE_START.is_match(bytes) {
        return true;
    }
    markers.any(|marker| {
        let tail = &bytes[marker.end()..bytes.len().min(marker.end() + MAX_ARMOR_BYTES)];
        let end = ARMOR_END.find(tail);
        let body = &tail[..end.map_or(tail.len(), |end| end.start())];
        let is_placeholder = |line: &[u8]| line.iter().skip(1).all(|byte| b"xX=".contains(byte));
        let lines = KEY_MATERIAL.find_iter(body).filter(|line| !is_placeholder(line.as_bytes()));
        let key_length: usize = lines.map(|line| line.len()).sum();
        let text_length = body.iter().filter(|byte| !byte.is_ascii_whitespace()).count();
        let is_elided = memchr::memmem::find(body, b"...").is_some();
        let is_complete = end.is_some() && !is_elided && key_length >= MIN_KEY_LENGTH;
        (is_complete || key_length >= MIN_TRUNCATED_KEY_LENGTH) && 3 * key_length >= text_length
    })
}

fn has_encoded_key(bytes: &[u8]) -> bool {
    ENCODED_ARMOR.find_iter(bytes).any(|encoded| {
        let is_key = |armor: Vec<u8>| armor.len() > 2 * MIN_KEY_LENGTH && has_armored_key(&armor);
        let mut digits = encoded.as_bytes().to_vec();
        digits.retain(|byte| !byte.is_ascii_whitespace());
        digits.truncate(digits.len() / 4 * 4);
        BASE64_STANDARD.decode(digits).is_ok_and(is_key)
    })
}
