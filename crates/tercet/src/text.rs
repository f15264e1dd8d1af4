//! Helpers for names, and for the text of error messages.

use std::borrow::Cow;

const MAX_SUGGESTIONS: usize = 3;
/// Maximum length of a name that gets suggestions, since edit distance is quadratic.
const MAX_NAME_BYTES: usize = 256;
const MAX_QUOTE_BYTES: usize = 200;

/// Returns up to three `candidates` that are similar to `name`, most similar first.
///
/// ```
/// assert_eq!(tercet::suggest_names("ordrs", ["products", "Orders"]), ["Orders"]);
/// ```
pub fn suggest_names<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> Vec<S> {
    if name.len() > MAX_NAME_BYTES {
        return Vec::new();
    }
    let name = name.to_lowercase();
    let max_distance = (name.chars().count() / 3).max(1);
    let mut similar: Vec<(usize, S)> = candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len() <= MAX_NAME_BYTES)
        .filter_map(|candidate| {
            let lowercase = candidate.as_ref().to_lowercase();
            let distance = strsim::osa_distance(&name, &lowercase);
            let overlaps = name.len().min(lowercase.len()) >= 3
                && (lowercase.contains(&name) || name.contains(&lowercase));
            (distance <= max_distance || overlaps).then_some((distance, candidate))
        })
        .collect();
    similar.sort_by_key(|(distance, _)| *distance);
    similar.into_iter().take(MAX_SUGGESTIONS).map(|(_, candidate)| candidate).collect()
}

/// Returns a sentence with a leading space that suggests `candidates` similar to `name`, or `""`.
///
/// ```
/// assert_eq!(tercet::did_you_mean("ordrs", ["orders"]), " Did you mean `orders`?");
/// ```
pub fn did_you_mean<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let names: Vec<_> =
        suggest_names(name, candidates).iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if names.is_empty() { String::new() } else { format!(" Did you mean {}?", names.join(" or ")) }
}

/// Whether `text` matches `pattern`, in which `*` matches any text and all else is literal.
///
/// ```
/// assert!(tercet::matches_glob("get_*_by_*", "get_user_by_id"));
/// assert!(!tercet::matches_glob("ab*ba", "aba") && !tercet::matches_glob("get", "get_user"));
/// ```
pub fn matches_glob(pattern: &str, text: &str) -> bool {
    let mut literals = pattern.split('*');
    let Some(rest) = literals.next().and_then(|prefix| text.strip_prefix(prefix)) else {
        return false;
    };
    let Some(suffix) = literals.next_back() else { return rest.is_empty() };
    let skip_past = |rest, literal| Some(str::split_once(rest, literal)?.1);
    rest.strip_suffix(suffix).and_then(|rest| literals.try_fold(rest, skip_past)).is_some()
}

/// Returns `text` if it has at most `max_bytes`, and otherwise its first `max_bytes` and `…`.
///
/// ```
/// assert_eq!(tercet::truncate_text("naïve", 3), "na…");
/// ```
pub fn truncate_text(text: &str, max_bytes: usize) -> Cow<'_, str> {
    match text.len() <= max_bytes {
        true => text.into(),
        false => format!("{}…", &text[..text.floor_char_boundary(max_bytes)]).into(),
    }
}

/// Truncates an input that an error message quotes.
pub(crate) fn truncate_for_message(text: &str) -> Cow<'_, str> {
    truncate_text(text, MAX_QUOTE_BYTES)
}

/// Whether `host`, as a URL or a `Host` header writes it, is `localhost` or a loopback address.
pub fn is_loopback_host(host: &str) -> bool {
    let address = host.strip_circumfix('[', ']').unwrap_or(host);
    host.eq_ignore_ascii_case("localhost")
        || address.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}
