//! Recognises credential and configuration files by name.

use std::ffi::OsStr;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use super::SecretKind;

/// The words that editors, file managers and users add to the name of a copy.
const BACKUP_WORDS: [&str; 17] = [
    "backup", "bak", "bk", "bkp", "copy", "gz", "local", "new", "of", "old", "orig", "original",
    "prev", "save", "swp", "temp", "tmp",
];
const EXAMPLE_WORDS: [&str; 13] = [
    "dist", "example", "examples", "sample", "schema", "template", "tmpl", "tpl", "adoc", "html",
    "md", "mdx", "rst",
];
/// A pattern for the name of a deployment stage.
const STAGE: &str = "(?:dev|development|prod|production|staging)";

/// Matches the result of [`normalize_name`].
static CREDENTIAL_NAMES: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(&format!(
        r"id\.(rsa|dsa|ecdsa|ed25519|xmss)(\.sk)? | ssh\.host\.\w+\.key | secring\.gpg
        | (.+\.)?credentials(\.({STAGE}|tfrc))?
            \.(json|toml|ya?ml|ini|csv|xml|properties)
        | (aws\.|git\.)?credentials
        | ({STAGE}\.)?secrets(\.{STAGE})?\.(json|toml|ya?ml|ini|properties)
        | client\.secrets?(\..+)?\.json | (.+\.)?service\.?account(\.?key)?\.json
        | (.+\.)?accesskeys\.csv | master\.key | netrc | pgpass(\.conf)? | htpasswd
        | (.+\.)?kubeconfig",
    ))
});
/// Matches the result of [`normalize_name`], and captures the extension.
static CREDENTIAL_EXTENSIONS: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(&format!(
        r".+\.(env|p12|pfx|jks|keystore|ppk|kdbx|keytab|tfstate)(?:\.{STAGE})?"
    ))
});
/// Names of files that often, but not always, contain credentials.
static LIKELY_CREDENTIAL_NAMES: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"(.+\.)?(o?auth|tokens?|secrets?)\.(json|toml|ya?ml|ini) | .+\.tfvars(\.json)?
        | my\.cnf | pg\.service\.conf | rclone\.conf | npmrc | pypirc | s3cfg
        | env(\.(dev|development|prod|production|staging))?",
    )
});
static CONFIGURATION_NAMES: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"(.+\.)?tercet\.(.+\.)?toml(\..+)? | .+\.tercet\.json | claude\.json
        | claude\.desktop\.config\.json | mcp\.jsonc? | (cline\.)?mcp\.(config|settings)\.json",
    )
});

fn compile_pattern(pattern: &str) -> Regex {
    let pattern = format!("^(?:{pattern})$");
    RegexBuilder::new(&pattern).ignore_whitespace(true).build().expect("the pattern is valid")
}

/// Returns the kind of secret that the file name `name` indicates, if any.
pub(crate) fn classify_name(name: &OsStr) -> Option<SecretKind> {
    if name.eq_ignore_ascii_case("tercet.toml") {
        return Some(SecretKind::Configured);
    }
    let normalized = normalize_name(&name.to_string_lossy());
    let kind =
        if CREDENTIAL_NAMES.is_match(&normalized) || has_credential_extension(name, &normalized) {
            SecretKind::Credential
        } else if CONFIGURATION_NAMES.is_match(&normalized) {
            SecretKind::Configuration
        } else {
            return None;
        };
    (!is_example_name(name)).then_some(kind)
}

/// Whether `name` has the extension of a credential file. A last word after another separator, as
/// in the script `setup-env`, is not an extension.
fn has_credential_extension(name: &OsStr, normalized: &str) -> bool {
    CREDENTIAL_EXTENSIONS.captures(normalized).is_some_and(|captures| {
        name.to_string_lossy().to_lowercase().contains(&format!(".{}", &captures[1]))
    })
}

/// Whether a file called `name` is a credential file if it assigns a password or a token.
pub(super) fn is_likely_credential_name(name: &OsStr) -> bool {
    LIKELY_CREDENTIAL_NAMES.is_match(&normalize_name(&name.to_string_lossy()))
        && !is_example_name(name)
}

/// Like [`classify_name`], but also recognises the hidden files that usually contain credentials.
pub(crate) fn is_secret_name(name: &OsStr) -> bool {
    let text = name.to_string_lossy();
    classify_name(name).is_some()
        || [".env", ".npmrc", ".pypirc"].iter().any(|prefix| text.starts_with(prefix))
            && !is_example_name(name)
}

/// Whether `name` marks a template or a page of documentation, such as `env.example`.
pub(crate) fn is_example_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    let words: Vec<_> = split_words(&name).collect();
    // `example.com.p12` is named after a domain.
    let is_domain = |index: usize| matches!(words.get(index + 1), Some(&("com" | "net" | "org")));
    (0..words.len()).any(|index| EXAMPLE_WORDS.contains(&words[index]) && !is_domain(index))
}

/// Whether `name` is `original` with a backup marker, as in `token.txt.bak`, `audit.log.1` or
/// `shop copy.db`. Both must be in lower case.
pub(super) fn is_backup_name(name: &str, original: &str) -> bool {
    let (stem, extension) = original.split_at(original.rfind('.').unwrap_or(original.len()));
    let is_marker =
        |marker: &str| marker.starts_with(is_separator) && normalize_name(marker).is_empty();
    // A bare number before the extension usually names a different file: `sales-2026.db`.
    let is_word_marker = |marker: &str| is_marker(marker) && marker.contains(char::is_alphabetic);
    name.strip_prefix(original).is_some_and(is_marker)
        || name.strip_circumfix(stem, extension).is_some_and(is_word_marker)
}

/// Returns the words of `name` in lower case and joined by `.`, without numbers and backup words.
fn normalize_name(name: &str) -> String {
    let name = name.to_lowercase();
    let is_marker = |word: &str| {
        let letters = word.trim_matches(|character: char| character.is_ascii_digit());
        // `t` joins a date to a time, and `v` starts a version.
        letters.len() < word.len() && matches!(letters, "" | "t" | "v")
            || BACKUP_WORDS.contains(&letters)
    };
    let words: Vec<_> = split_words(&name).collect();
    // The stem of `backup.p12` is not a backup marker.
    let has_stem = !name.starts_with(is_separator) && words.len() == 2;
    let words = words
        .iter()
        .enumerate()
        .filter(|(index, word)| has_stem && *index == 0 || !is_marker(word));
    words.map(|(_, word)| *word).collect::<Vec<_>>().join(".")
}

fn split_words(name: &str) -> impl Iterator<Item = &str> {
    name.split(is_separator).filter(|word| !word.is_empty())
}

fn is_separator(character: char) -> bool {
    matches!(character, '.' | '_' | '-' | ' ' | '~' | '#' | '(' | ')' | ':')
}
