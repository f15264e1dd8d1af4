//! Matching of URIs against a grant's patterns, in which `*` matches any text.
//!
//! A source may decode a URI twice, drop its query or ignore its case. So a URI is allowed only if
//! every interpretation of it is, and is excepted if any interpretation is.

use std::iter::successors;

use percent_encoding::percent_decode_str;
use tercet::matches_glob;
use unicode_normalization::UnicodeNormalization;

/// Marks the variable part of a URI that represents a set of URIs.
pub(crate) const PLACEHOLDER: &str = "\u{fffc}";
const MAX_DECODING_ROUNDS: usize = 4;
const MAX_SERVER_PREFIXES: usize = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct UriPatterns {
    pub(super) allowed: Vec<String>,
    /// Folded by [`fold_uri`]. Each also matches the URIs below it.
    pub(super) excepted: Vec<String>,
    /// Patterns of database names. If it is set, the URIs of other databases are excepted.
    pub(super) databases: Option<Vec<String>>,
}

/// How much of one database a grant's resource patterns cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    /// Every table.
    Full,
    /// Some tables, but not all of the schema.
    Partial,
    /// No table.
    Nothing,
}

/// The interpretations of one URI, after each round of percent-decoding.
pub(super) struct NormalizedUri {
    decoded: Vec<String>,
    without_query: Vec<String>,
    folded: Vec<String>,
}

impl UriPatterns {
    pub(super) fn new(allowed: &[String], excepted: &[String]) -> Self {
        let allowed = allowed.iter().map(|pattern| match decode_uri(pattern) {
            directory if directory.ends_with('/') => directory + "*",
            pattern => pattern,
        });
        let excepted = (excepted.iter().flat_map(|pattern| expand_globstars(pattern)))
            .map(|pattern| fold_uri(&decode_uri(&pattern)).trim_suffix("*/").to_owned() + "*");
        Self { allowed: allowed.collect(), excepted: excepted.collect(), databases: None }
    }

    pub(super) fn is_everything(&self) -> bool {
        !self.has_exceptions() && self.allowed.iter().any(|pattern| pattern == "*")
    }

    pub(super) fn has_exceptions(&self) -> bool {
        !self.excepted.is_empty() || self.databases.is_some()
    }

    /// Whether `databases` is unset, or matches the database at `base_uri`.
    pub(super) fn has_database(&self, base_uri: &str) -> bool {
        let name = base_uri.strip_prefix("db://").and_then(|rest| rest.split('/').next());
        let is_match =
            |pattern: &String| name.is_some_and(|n| matches_glob(pattern, &decode_uri(n)));
        self.databases.as_ref().is_none_or(|patterns| patterns.iter().any(is_match))
    }

    /// Whether some interpretation of `uri` is in a database that `databases` does not match.
    fn is_other_database(&self, uri: &NormalizedUri) -> bool {
        let Some(patterns) = &self.databases else { return false };
        let is_listed = |rest: &str| {
            let name = rest.split_inclusive('/').next().unwrap_or_default();
            patterns.iter().any(|pattern| matches_glob(&fold_uri(pattern), name))
        };
        uri.folded.iter().filter_map(|text| text.strip_prefix("db:/")).any(|rest| !is_listed(rest))
            || uri.decoded.iter().any(|text| text.starts_with("db://") && !self.has_database(text))
    }

    pub(super) fn contains(&self, uri: &NormalizedUri) -> bool {
        let is_match = |pattern: &String| {
            let others = if pattern.contains(['?', '#']) { &[][..] } else { &uri.without_query };
            uri.decoded.iter().chain(others).all(|text| matches_glob(pattern, text))
        };
        self.allowed.iter().any(is_match) && !self.is_excepted(uri)
    }

    /// Whether the patterns allow `uri` with some text in place of each [`PLACEHOLDER`].
    pub(super) fn contains_some(&self, uri: &NormalizedUri) -> bool {
        let text = &uri.without_query[0];
        let affixes = text.split_once(PLACEHOLDER).zip(text.rsplit_once(PLACEHOLDER));
        let is_match = |pattern: &String| match affixes {
            Some(((prefix, _), (_, suffix))) => can_match(pattern, prefix, suffix),
            None => matches_glob(pattern, text),
        };
        self.allowed.iter().any(is_match) && !self.is_excepted(uri)
    }

    /// Returns the patterns' coverage of the database at `base_uri`, such as `db://shop/`, or
    /// `None` if no pattern could match a `db:` URI.
    pub(crate) fn get_coverage(&self, base_uri: &str) -> Option<Coverage> {
        let mut patterns = self.allowed.iter().chain(&self.excepted);
        if self.databases.is_none() && !patterns.any(|pattern| can_match(pattern, "db:", "")) {
            return None;
        }
        let schema = NormalizedUri::new(&format!("{base_uri}schema"));
        let tables = NormalizedUri::new(&format!("{base_uri}tables/{PLACEHOLDER}"));
        Some(match schema.zip(tables) {
            _ if self.is_everything() => Coverage::Full,
            Some((schema, _)) if self.contains(&schema) => Coverage::Full,
            // An exception for any table also hides the schema.
            Some((schema, tables)) if self.contains(&tables) && !self.is_excepted(&schema) => {
                Coverage::Full
            }
            Some((_, tables)) if self.contains_some(&tables) => Coverage::Partial,
            // Naming the database gives the tools access, also without its resources.
            Some((schema, _)) if self.databases.is_some() && !self.is_excepted(&schema) => {
                Coverage::Full
            }
            _ => Coverage::Nothing,
        })
    }

    pub(super) fn is_excepted(&self, uri: &NormalizedUri) -> bool {
        self.is_other_database(uri)
            || uri.folded.iter().any(|text| {
                let included_prefix = get_included_prefix(text);
                self.excepted.iter().any(|pattern| {
                    matches_glob(pattern, text)
                        || included_prefix
                            .as_ref()
                            .is_some_and(|prefix| can_match(pattern, prefix, ""))
                })
            })
    }
}

impl NormalizedUri {
    /// Returns `None` if `uri` has a dot segment, or too many encodings or server prefixes.
    pub(super) fn new(uri: &str) -> Option<Self> {
        let decoded = decode_repeatedly(uri)?;
        let is_dot_segment = |segment: &str| {
            segment.contains('.') && segment.chars().all(|c| c == '.' || c == ' ' || c.is_control())
        };
        if decoded.iter().any(|text| text.split(['/', '\\', '?', '#', ';']).any(is_dot_segment)) {
            return None;
        }
        let without_query = decode_repeatedly(uri.split(['?', '#']).next()?)?;
        // A source may also look for the query only after it has decoded.
        let truncated =
            decoded.iter().filter_map(|text| Some(text.split_once(['?', '#', '\0'])?.0));
        let texts = decoded.iter().chain(&without_query).map(String::as_str).chain(truncated);
        let mut folded: Vec<_> = texts.map(fold_uri).collect();
        folded.dedup();
        // A server prefix gives the same resource a second URI, so exceptions apply after it too.
        if let Some(unprefixed) = strip_server_prefix(uri) {
            let mut suffixes = successors(Some(unprefixed.clone()), |uri| strip_server_prefix(uri));
            if suffixes.nth(MAX_SERVER_PREFIXES).is_some() {
                return None;
            }
            folded.extend(Self::new(&unprefixed)?.folded);
        }
        Some(Self { decoded, without_query, folded })
    }
}

/// Whether `pattern` matches some text that starts with `prefix` and ends with `suffix`.
fn can_match(pattern: &str, prefix: &str, suffix: &str) -> bool {
    match pattern.split_once('*').zip(pattern.rsplit_once('*')) {
        Some(((first, _), (_, last))) => {
            (first.starts_with(prefix) || prefix.starts_with(first))
                && (last.ends_with(suffix) || suffix.ends_with(last))
        }
        None => pattern.strip_prefix(prefix).is_some_and(|rest| rest.ends_with(suffix)),
    }
}

/// The prefix of the other resources whose content `folded_uri` can include: a directory's history
/// includes its files, and a database's schema its tables.
fn get_included_prefix(folded_uri: &str) -> Option<String> {
    let (scheme, rest) = folded_uri.split_once('/')?;
    match (scheme, rest.split_once('/')?) {
        ("git:", (directory, _)) => Some(format!("file:/{directory}/")),
        ("db:", (database, "schema/")) => Some(format!("db:/{database}/tables/")),
        _ => None,
    }
}

/// Returns `uri` without the prefix that a gateway gives a server's URIs: `tercet://SERVER/` before
/// it, or `tercet.SERVER/` after the scheme of a view or a skill.
pub(crate) fn strip_server_prefix(uri: &str) -> Option<String> {
    let (scheme, rest) = uri.split_once("://")?;
    let (authority, path) = rest.split_once('/')?;
    match scheme {
        "tercet" => Some(path.into()),
        "ui" | "skill" if authority.starts_with("tercet.") => Some(format!("{scheme}://{path}")),
        _ => None,
    }
}

/// Replaces each `/**/` with both `/*/` and `/`, as `.gitignore` interprets it.
fn expand_globstars(pattern: &str) -> Vec<String> {
    let Some((prefix, rest)) = pattern.split_once("/**/") else { return vec![pattern.into()] };
    let expand = |rest| [format!("{prefix}/*/{rest}"), format!("{prefix}/{rest}")];
    expand_globstars(rest).into_iter().flat_map(expand).collect()
}

fn decode_uri(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Returns `text` after one round of decoding, and after each further round that changes it.
fn decode_repeatedly(text: &str) -> Option<Vec<String>> {
    let decode_again = |last: &String| Some(decode_uri(last)).filter(|next| next != last);
    let rounds: Vec<_> =
        successors(Some(decode_uri(text)), decode_again).take(MAX_DECODING_ROUNDS + 1).collect();
    (rounds.len() <= MAX_DECODING_ROUNDS).then_some(rounds)
}

/// Maps all URIs that some file system or URL parser treats as equal to one string, in which each
/// segment ends in `/`.
fn fold_uri(uri: &str) -> String {
    let chars = uri.chars().filter(|c| !c.is_control());
    let lowercase: String = match uri.is_ascii() {
        true => chars.map(|c| c.to_ascii_lowercase()).collect(),
        false => chars.nfd().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect(),
    };
    let lowercase = lowercase.trim_start();
    let local = lowercase.strip_prefix("file://localhost/").map(|path| format!("file:/{path}"));
    let segments = local.as_deref().unwrap_or(lowercase).split(['/', '\\']);
    let segments = segments.map(|segment| segment.trim_end_matches(['.', ' ']));
    segments.filter(|segment| !segment.is_empty()).flat_map(|segment| [segment, "/"]).collect()
}
