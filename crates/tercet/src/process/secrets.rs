//! Redacts the secrets of a program or server from the messages that quote its output.

use std::cmp::Reverse;
use std::path::{self, Path};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::environment::list_proxy_credentials;

const PLACEHOLDER: &str = "[hidden]";
/// Minimum length in bytes of a value that may be secret. A shorter one would match unrelated text.
const MIN_LENGTH: usize = 8;
/// Minimum length of a value whose name marks it as secret.
const MIN_NAMED_LENGTH: usize = 4;
/// Minimum length of a word that is classified as a key by its characters alone.
const MIN_TOKEN_LENGTH: usize = 16;
/// An option, variable or parameter whose name contains one of these has a secret value.
const SECRET_NAMES: [&str; 9] =
    ["auth", "bearer", "cookie", "credential", "key", "pass", "pwd", "secret", "token"];
/// Values of such options that are settings.
const SETTINGS: [&str; 7] = ["basic", "bearer", "false", "none", "null", "oauth", "true"];

/// Values to redact from text.
///
/// ```
/// # use tercet::process::Secrets;
/// let secrets = Secrets::from_command(&["server".into(), "--api-key=s3cret".into()], []);
/// assert_eq!(secrets.redact("invalid key s3cret".into()), "invalid key [hidden]");
/// ```
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Treats each of `values` that has 8 bytes or more as a secret.
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        Self::from_values(values.into_iter().filter(|value| value.len() >= MIN_LENGTH))
    }

    /// Finds the secrets of a command line and its variables: each variable's value, the value of
    /// an option such as `--api-key`, a URL's password, and a word that looks like a key. Other
    /// words, such as paths, are needed to diagnose an error. The password of a proxy, whose
    /// variable every program inherits, is included.
    pub fn from_command(
        words: &[String],
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let mut values = find_in_words(words);
        for credentials in list_proxy_credentials() {
            values.extend(credentials.split_once(':').map(|(_, password)| password.into()));
            values.push(credentials);
        }
        for (name, value) in variables {
            values.extend(find_in_words(&[format!("{name}={value}")]));
            values.extend((value.len() >= MIN_LENGTH).then_some(value));
        }
        Self::from_values(values)
    }

    /// Finds what looks secret in a program's `output`: a word that looks like a key, a URL's
    /// password, a bearer token, and the value in `NAME=VALUE` or `"NAME": "VALUE"` if the name
    /// marks it as secret. Prose such as `invalid token: expired` is needed to diagnose an error.
    pub fn from_output(output: &str) -> Self {
        let words = Vec::from_iter(output.split_whitespace());
        let is_punctuation = |c: char| "\"'`,;.(){}".contains(c);
        let mut values = Vec::new();
        for (index, word) in words.iter().enumerate() {
            let is_json_key = word.ends_with("\":") && is_secret_name(word);
            let next = words.get(index + 1).filter(|_| is_json_key || word.ends_with("Bearer"));
            values.extend(next.map(|value| value.trim_matches(is_punctuation).to_owned()));
            let word = word.trim_matches(is_punctuation);
            // In `file:12:3` and `module::item`, a colon is no assignment.
            if word.contains('=') || word.contains("://") || word.contains("\":") {
                values.extend(find_in_words(&[word.into()]));
            }
            let parts = word.split(|c| is_punctuation(c) || c == ':');
            values.extend(parts.filter(|part| is_token(part)).map(String::from));
        }
        Self::new(values)
    }

    /// Adds the encodings in which a program may print each of `values`.
    fn from_values(values: impl IntoIterator<Item = String>) -> Self {
        let mut encodings = Vec::new();
        for value in values {
            let json = serde_json::Value::from(&*value).to_string();
            let decoded = percent_decode_str(&value).decode_utf8_lossy();
            let encoded = utf8_percent_encode(&value, URL_COMPONENT).to_string();
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_LENGTH);
            encodings.extend(lines.map(String::from));
            let escaped = json[1..json.len() - 1].into();
            encodings.extend([escaped, decoded.into(), encoded, value.clone()]);
        }
        encodings.retain(|encoding| encoding.len() >= MIN_NAMED_LENGTH);
        // One secret can contain another.
        encodings.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        encodings.dedup();
        Self(encodings)
    }

    /// Returns `text` with each secret replaced by `[hidden]`.
    pub fn redact(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secret| match text.contains(secret) {
            true => text.replace(secret, PLACEHOLDER),
            false => text,
        })
    }

    /// The length in bytes of the longest secret.
    pub fn max_length(&self) -> usize {
        self.0.first().map_or(0, String::len)
    }
}

/// Returns `text` without the credentials in the proxy URLs of this process. Unlike
/// [`Secrets::redact`], it matches only a whole `USER:PASSWORD@`, and so alters no other data.
pub fn redact_proxy_urls(text: String) -> String {
    list_proxy_credentials().fold(text, |text, credentials| {
        text.replace(&format!("{credentials}@"), &format!("{PLACEHOLDER}@"))
    })
}

const URL_COMPONENT: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Lists the parts of `words` that look secret. A word can itself be a command line, a header, a
/// connection string or JSON.
fn find_in_words(words: &[String]) -> Vec<String> {
    let is_separator = |c: char| c.is_whitespace() || "\"'`;&?,{}".contains(c);
    let parts = words.iter().flat_map(|word| word.split(is_separator));
    let parts = Vec::from_iter(parts.filter(|part| !matches!(*part, "" | ":")));
    let whole_words = Vec::from_iter(words.iter().map(String::as_str));

    let mut values = Vec::new();
    for words in [&whole_words, &parts] {
        for (index, word) in words.iter().enumerate() {
            let next = words.get(index + 1).filter(|next| !next.starts_with("--")).copied();
            // In `--env=KEY=value` and `--header=X-Key:value`, the second name counts.
            let mut assignments = word.match_indices(['=', ':']).take(2).map(|(end, _)| end);
            let is_scheme = ["bearer", "basic"].iter().any(|name| word.eq_ignore_ascii_case(name));
            let is_option = word.starts_with('-') && !word.contains('=') && is_secret_name(word);
            match assignments.find(|&end| is_secret_name(&word[..end])) {
                Some(end) if end + 1 < word.len() => values.push(word[end + 1..].trim()),
                Some(_) => values.extend(next),
                None => values.extend(next.filter(|_| is_scheme || is_option)),
            }
            let Some((_, address)) = word.split_once("://") else {
                values.extend(word.split(['=', ':']).filter(|part| is_token(part)));
                continue;
            };
            let userinfo =
                address.rsplit_once('@').and_then(|(userinfo, _)| userinfo.split_once(':'));
            values.extend(userinfo.map(|(_, password)| password));
            values.extend(address.split(['/', '@', ':', '=']).filter(|part| is_token(part)));
        }
    }
    values.retain(|value| !SETTINGS.iter().any(|setting| setting.eq_ignore_ascii_case(value)));
    values.into_iter().map(Into::into).collect()
}

/// Whether an option, variable or parameter with this `name` has a secret value.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !name.contains('/')
        && !name.starts_with("--no-")
        && SECRET_NAMES.iter().any(|part| name.contains(part))
}

/// Whether `word` looks like a generated token: long, with letters and digits, and not a path.
fn is_token(word: &str) -> bool {
    word.len() >= MIN_TOKEN_LENGTH
        && !word.starts_with('-')
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_+".contains(&byte))
        && word.bytes().any(|byte| byte.is_ascii_alphabetic())
        && word.bytes().filter(u8::is_ascii_digit).count() >= 2
}

/// Returns the name of the program `command`, for a message.
///
/// A `command` that is not a file may be a whole command line, an assignment or a URL, any of which
/// can contain a secret. It is truncated, with `…`, at the first character unusual in a path.
///
/// ```
/// # use tercet::process::describe_program;
/// assert_eq!(describe_program("./bin/server"), "./bin/server");
/// assert_eq!(describe_program("server --api-key s3cret"), "server …");
/// assert_eq!(describe_program("KEY=s3cret server"), "KEY=…");
/// ```
pub fn describe_program(command: &str) -> String {
    let existing = Path::new(command).ancestors().find(|path| path.exists());
    let (directory, suffix) = command.split_at(existing.map_or(0, |path| path.as_os_str().len()));
    let is_unusual =
        |c: char| !c.is_alphanumeric() && !path::is_separator(c) && !"._-@+~".contains(c);
    let indentation = suffix.len() - suffix.trim_start().len();
    match suffix.match_indices(is_unusual).find(|(index, _)| *index >= indentation) {
        Some((index, character)) => format!("{directory}{}…", &suffix[..index + character.len()]),
        None => command.into(),
    }
}
