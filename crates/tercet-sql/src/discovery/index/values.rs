//! Finds the columns that contain a phrase of a search as a value.

use std::collections::HashMap;

use tercet_search::text::for_each_word;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::SchemaIndex;
use crate::discovery::words::SearchTerms;
use crate::schema::ColumnValues;

/// Maximum number of words in a value that is found within a longer search.
const MAX_PHRASE_WORDS: usize = 10;
/// Maximum number of columns that are reported for one phrase.
const MAX_COLUMNS_PER_PHRASE: usize = 8;
/// The strength of a one-word value that a question has in lower case, which may be a coincidence.
const LOWERCASE_WORD_STRENGTH: f32 = 0.3;
/// The strength of a value that only contains the search.
const PARTIAL_STRENGTH: f32 = 0.5;

pub(crate) struct ValueIndex {
    /// The table id, the column's position and the values of each column.
    columns: Vec<(usize, usize, Vec<String>)>,
    /// Every value in normal form, each on a line that starts and ends with a space.
    text: String,
    /// The offset in `text` of each line, with its column and its value.
    lines: Vec<(usize, u32, u32)>,
    /// The positions in `lines`, sorted by the text of the line.
    sorted_lines: Vec<u32>,
}

pub(crate) struct ValueMatch<'a> {
    pub(crate) table_id: usize,
    pub(crate) column_index: usize,
    pub(crate) value: &'a str,
    /// From 0 to 1.
    pub(crate) strength: f32,
}

impl ValueIndex {
    pub(crate) fn new(sampled: Vec<ColumnValues>, schema: &SchemaIndex) -> Self {
        let columns = Vec::from_iter(sampled.into_iter().filter_map(|entry| {
            let table_id = schema.table_names.get_id(&entry.table)?;
            let columns = &schema.tables[table_id].columns;
            let index = columns.iter().position(|column| column.identifier == entry.column)?;
            Some((table_id, index, entry.values))
        }));
        let (mut text, mut lines) = (String::new(), Vec::new());
        for ((.., values), column_id) in columns.iter().zip(0..) {
            for (value, value_id) in values.iter().zip(0..) {
                lines.push((text.len(), column_id, value_id));
                text.extend([&*normalize_words(split_words(value)), "\n"]);
            }
        }
        let mut sorted_lines = Vec::from_iter(0..lines.len() as u32);
        let index = Self { columns, text, lines, sorted_lines: Vec::new() };
        sorted_lines.sort_by_key(|&line_id| index.get_line(line_id));
        Self { sorted_lines, ..index }
    }

    /// Returns the values that equal a phrase of the search, the strongest first. If a short search
    /// is not a value, returns the values that contain it.
    pub(crate) fn find_values(&self, terms: &SearchTerms) -> Vec<ValueMatch<'_>> {
        let words = Vec::from_iter(split_words(terms.text));
        let whole_search = normalize_words(words.iter().copied());
        let mut matches = Vec::from_iter(self.find_equal(&whole_search, 1.0));
        if !matches.is_empty() || words.is_empty() {
            return matches;
        }
        let mut start = 0;
        while start < words.len() {
            let ends = (start + 1..=words.len().min(start + MAX_PHRASE_WORDS)).rev();
            let mut next_start = start + 1;
            for end in ends {
                let phrase = normalize_words(words[start..end].iter().copied());
                let is_name = start > 0 && words[start].contains(char::is_uppercase);
                let strength = match count_content_words(&phrase) {
                    0 if is_name && end - start > 1 => 1.0,
                    0 => continue,
                    1 if !is_name && !terms.is_short() => LOWERCASE_WORD_STRENGTH,
                    _ => 1.0,
                };
                let previous_count = matches.len();
                matches.extend(self.find_equal(&phrase, strength));
                if matches.len() > previous_count {
                    // A weak match may overlap the start of a name, as `of Iron` would.
                    next_start = if strength < 1.0 { next_start } else { end };
                    break;
                }
            }
            start = next_start;
        }
        if terms.is_short() && !terms.words.is_empty() {
            // Chinese and Japanese have no spaces between words.
            let has_ideographs = whole_search.contains(|character| character >= '\u{2E80}');
            let phrase = if has_ideographs { whole_search.trim() } else { &whole_search };
            matches.extend(self.find_containing(phrase));
        }
        matches.sort_by(|a, b| b.strength.total_cmp(&a.strength));
        matches
    }

    fn find_equal(&self, phrase: &str, strength: f32) -> impl Iterator<Item = ValueMatch<'_>> {
        let start = self.sorted_lines.partition_point(|&id| self.get_line(id) < phrase);
        let ids =
            self.sorted_lines[start..].iter().take_while(move |&&id| self.get_line(id) == phrase);
        ids.take(MAX_COLUMNS_PER_PHRASE).map(move |&id| self.build_match(id as usize, strength))
    }

    /// Returns the first value that contains `phrase` in each of a few columns.
    fn find_containing(&self, phrase: &str) -> Vec<ValueMatch<'_>> {
        let mut line_ids = HashMap::new();
        for (offset, _) in self.text.match_indices(phrase).take(1_000) {
            let line_id = self.lines.partition_point(|&(start, ..)| start <= offset) - 1;
            line_ids.entry(self.lines[line_id].1).or_insert(line_id);
        }
        let mut line_ids = Vec::from_iter(line_ids.into_values());
        line_ids.sort_unstable();
        line_ids.truncate(MAX_COLUMNS_PER_PHRASE);
        line_ids.into_iter().map(|id| self.build_match(id, PARTIAL_STRENGTH)).collect()
    }

    fn get_line(&self, line_id: u32) -> &str {
        let line_id = line_id as usize;
        let end = self.lines.get(line_id + 1).map_or(self.text.len(), |&(start, ..)| start);
        &self.text[self.lines[line_id].0..end - 1]
    }

    fn build_match(&self, line_id: usize, strength: f32) -> ValueMatch<'_> {
        let (_, column_id, value_id) = self.lines[line_id];
        let (table_id, column_index, ref values) = self.columns[column_id as usize];
        ValueMatch { table_id, column_index, value: &values[value_id as usize], strength }
    }
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Joins `words` in lower case and without diacritics, with a space before and after each.
fn normalize_words<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let mut text = String::from(" ");
    words.for_each(|word| text.extend([word, " "]));
    match text.to_lowercase() {
        text if text.is_ascii() => text,
        text => text.nfd().filter(|&character| !is_combining_mark(character)).collect(),
    }
}

fn count_content_words(phrase: &str) -> usize {
    let mut count = 0;
    for_each_word(phrase, |_| count += 1);
    count
}
