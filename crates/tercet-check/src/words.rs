//! Splits text into words, and normalizes case, accents and homoglyphs.

use std::ops::Range;

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

/// A normalized word, and its byte range in the original text.
#[derive(Debug)]
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) span: Range<usize>,
}

/// Splits `text` into words. Identifiers are split at `_`, `-` and capitals, and each Chinese or
/// Japanese character is a word.
pub(crate) fn split_words(text: &str) -> Vec<Word> {
    let (mut words, mut is_in_word, mut previous) = (Vec::<Word>::new(), false, ' ');
    for (offset, original) in text.char_indices() {
        decompose_compatible(original, |c| {
            if !c.is_ascii() && (is_combining_mark(c) || is_zero_width(c)) {
                return;
            }
            let has_ideograph = is_ideograph(c) || is_ideograph(previous);
            let is_camel_case = c.is_uppercase() && previous.is_lowercase();
            let is_continuation = is_in_word && !has_ideograph && !is_camel_case;
            (is_in_word, previous) = (c.is_alphanumeric(), c);
            if is_in_word && !is_continuation {
                words.push(Word { text: String::new(), span: offset..offset });
            }
            if let Some(word) = words.last_mut().filter(|_| is_in_word) {
                word.text.extend(c.to_lowercase().map(map_homoglyph));
                word.span.end = offset + original.len_utf8();
            }
        });
    }
    words
}

/// Returns the words of `text` without their spans.
pub(crate) fn extract_words(text: &str) -> Vec<String> {
    split_words(text).into_iter().map(|word| word.text).collect()
}

/// Returns the first sentence of the first line of `text`.
pub(crate) fn get_first_sentence(text: &str) -> &str {
    let line = text.trim_start().lines().next().unwrap_or_default();
    line.split_once(". ").map_or(line, |(sentence, _)| sentence)
}

/// Returns whether the space-separated `list` contains `word`.
pub(crate) fn contains_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// Removes the inflection of a word such as "deletes", "fetches" or "queries".
pub(crate) fn to_singular(word: &str) -> String {
    match word.strip_suffix("es") {
        Some(stem) if stem.len() > 2 && stem.ends_with('i') => {
            format!("{}y", stem.trim_suffix('i'))
        }
        Some(stem) if ["ch", "sh", "ss", "x"].iter().any(|end| stem.ends_with(end)) => stem.into(),
        _ if word.ends_with("ss") || word.len() < 4 => word.into(),
        _ => word.trim_suffix('s').into(),
    }
}

fn is_ideograph(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

/// Whether `c` can be inserted into a word without changing its appearance.
fn is_zero_width(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}')
}

/// Maps a Cyrillic or Greek homoglyph to its Latin letter.
fn map_homoglyph(c: char) -> char {
    const HOMOGLYPHS: &str = "аαсϲԁеεһіιıјкκоοрρѕтτυνхχу";
    const LATIN: &[u8; 26] = b"aaccdeehiiijkkooppsttuvxxy";

    let index = (!c.is_ascii()).then(|| HOMOGLYPHS.chars().position(|other| other == c));
    index.flatten().map_or(c, |index| LATIN[index].into())
}
