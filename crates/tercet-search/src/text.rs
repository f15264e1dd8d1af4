//! Splits identifiers and prose into words, and truncates text.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use tercet::truncate_text;

/// English function words, followed by the words of polite requests.
const STOP_WORDS: &str = "\
    a about above after again all also am an and any are as at be because been before being below \
    between both but by can could d did do does doing don for from had has have having he her here \
    him his how i if in into is it its just let ll m me might more most must my no nor not of on \
    once only or other our ours over own re s same shall she should so some such t than that the \
    their them then there these they this those through to too until us ve very was we were what \
    when where which while who whom why will with would you your \
    able give hello hey hi kindly know like looking need please possible provide tell thanks want";

/// Maximum word length in bytes. Longer words are not indexed.
const MAX_WORD_BYTES: usize = 40;

/// Returns the longest prefix of `text` that has at most `max_bytes`.
pub fn get_prefix(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Collapses each run of whitespace and control characters to a space, and truncates the result.
pub fn to_single_line(text: &str, max_bytes: usize) -> String {
    let prefix = get_prefix(text.trim_start(), 4 * max_bytes);
    let words = prefix.split(|c: char| c.is_whitespace() || c.is_control());
    let line = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    truncate_text(&line, max_bytes).into_owned()
}

/// Whether `c` is Chinese, Japanese or Korean, where spaces do not delimit every word.
pub(crate) fn is_cjk(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// Splits `text` before each `c` for which `is_boundary(previous, c, rest)` is true.
fn split_at_boundaries(
    mut text: &str,
    is_boundary: fn(char, char, &str) -> bool,
) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut pairs = text.chars().zip(text.char_indices().skip(1));
        let boundary = pairs.find(|&(previous, (start, c))| {
            is_boundary(previous, c, &text[start + c.len_utf8()..])
        });
        let part;
        (part, text) = text.split_at(boundary.map_or(text.len(), |(_, (start, _))| start));
        (!part.is_empty()).then_some(part)
    })
}

/// Returns the alphanumeric runs of `text`. Either all characters of a run are CJK, or none is.
fn split_runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
        .flat_map(|run| split_at_boundaries(run, |previous, c, _| is_cjk(previous) != is_cjk(c)))
}

/// Splits `getHTTPStatus` into `get`, `HTTP` and `Status`. `URLs` is not split.
fn split_camel_case(run: &str) -> impl Iterator<Item = &str> {
    split_at_boundaries(run, |previous, c, rest| {
        c.is_uppercase()
            && (!previous.is_uppercase()
                || rest.chars().take_while(|c| c.is_lowercase()).nth(1).is_some())
    })
}

/// Converts `getHTTPStatus_v2` to `get HTTP Status v2`.
#[cfg(feature = "embeddings")]
pub(crate) fn to_spaced_words(identifier: &str) -> String {
    split_runs(identifier).flat_map(split_camel_case).collect::<Vec<_>>().join(" ")
}

/// Calls `visit` with each word of `text` in lower case, except for stop words.
///
/// `YouTube` yields its parts and the whole word. CJK text yields character bigrams.
pub fn for_each_word(text: &str, mut visit: impl FnMut(&str)) {
    static STOP_SET: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());

    for run in split_runs(text) {
        if run.starts_with(is_cjk) {
            // Each CJK character has three bytes.
            let bigram_offsets = (0..run.len().max(6) - 3).step_by(3);
            bigram_offsets.for_each(|offset| visit(get_prefix(&run[offset..], 6)));
            continue;
        }
        let is_lower = run.bytes().all(|byte| byte.is_ascii_lowercase());
        let parts = (!is_lower).then(|| split_camel_case(run).filter(|part| *part != run));
        for word in parts.into_iter().flatten().chain([run]) {
            let lowercase: Cow<'_, str> =
                if is_lower { word.into() } else { word.to_lowercase().into() };
            if word.len() <= MAX_WORD_BYTES && !STOP_SET.contains(&*lowercase) {
                visit(&lowercase);
            }
        }
    }
}

/// Returns the English stem of `word`.
pub fn stem_word(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}
