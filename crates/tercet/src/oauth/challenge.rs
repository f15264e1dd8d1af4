//! The `Bearer` challenge of a `WWW-Authenticate` header (RFC 9110, section 11.6.1).
//! The parser is lenient, because servers leave URLs and scopes unquoted and omit commas.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use regex::Regex;

/// A scheme or a parameter. The groups are its name, and its value with or without quotes.
static ITEM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"([^=, \t]*)(?:\s*=\s*(?:"((?:\\.|[^"\\])*)\\?"?|([^, \t]*)))?"#;
    Regex::new(pattern).expect("the pattern is valid")
});
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("a valid pattern"));

pub(super) type Scopes = BTreeSet<String>;

/// The parameters of a `Bearer` challenge.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Challenge {
    pub(super) resource_metadata: Option<String>,
    pub(super) scopes: Scopes,
    pub(super) error: Option<String>,
    pub(super) description: Option<String>,
}

impl Challenge {
    /// Parses the first `Bearer` challenge, or returns `None` if there are only other schemes.
    /// A missing header, which revision 2025-03-26 allows, is an empty challenge.
    pub(super) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter();
        let values: Vec<_> =
            values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        let mut items = values.iter().flat_map(|value| parse_items(value)).peekable();
        if items.peek().is_some() {
            items.find(|(name, value)| value.is_none() && name.eq_ignore_ascii_case("bearer"))?;
        }

        let mut challenge = Self::default();
        for (name, value) in items.map_while(|(name, value)| Some((name, value?))) {
            match name.to_ascii_lowercase().as_str() {
                "resource_metadata" => challenge.resource_metadata = Some(value),
                "scope" => challenge.scopes = parse_scopes([value]),
                "error" => challenge.error = Some(value),
                "error_description" => challenge.description = Some(value),
                _ => {}
            }
        }
        Some(challenge)
    }
}

/// Iterates over the items of a header `value`. A scheme has no value, and a parameter has one.
fn parse_items(value: &str) -> impl Iterator<Item = (String, Option<String>)> {
    ITEM.captures_iter(value).filter(|item| !item[0].is_empty()).map(|item| {
        let quoted = item.get(2).map(|text| ESCAPE.replace_all(text.as_str(), "$1").into());
        (item[1].into(), quoted.or(item.get(3).map(|text| text.as_str().into())))
    })
}

/// Collects the scopes in `lists`, each of which is separated by spaces.
pub(super) fn parse_scopes(lists: impl IntoIterator<Item = impl AsRef<str>>) -> Scopes {
    let mut scopes = Scopes::new();
    for list in lists {
        scopes.extend(list.as_ref().split_whitespace().map(str::to_owned));
    }
    scopes
}

pub(super) fn format_scopes(scopes: &Scopes) -> String {
    Vec::from_iter(scopes.iter().map(String::as_str)).join(" ")
}
