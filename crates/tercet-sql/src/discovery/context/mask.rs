//! Removes the mentions of excluded tables and columns from comments, notes and metrics.

use std::collections::HashMap;

use crate::discovery::words::{get_bare_name, is_name_char};
use crate::schema::Table;

/// The words whose full stop does not end a sentence.
const ABBREVIATIONS: [&str; 9] =
    ["approx.", "ca.", "cf.", "e.g.", "eg.", "etc.", "i.e.", "incl.", "vs."];

/// The excluded names, in lower case and keyed by their first word.
#[derive(Default)]
pub(crate) struct Mask(HashMap<String, Vec<HiddenName>>);

struct HiddenName {
    table: String,
    column: Option<String>,
}

impl HiddenName {
    fn name(&self) -> &str {
        self.column.as_ref().unwrap_or(&self.table)
    }

    /// Whether one of `visible_tables` is, or has, an object that `qualifier.name` may refer to.
    fn has_visible_namesake(&self, qualifier: Option<&str>, visible_tables: &[Table]) -> bool {
        let is_qualifier = |name: &str| qualifier.is_none_or(|text| name.to_lowercase() == text);
        let is_name = |name: &str| name.to_lowercase() == self.name();
        visible_tables.iter().any(|table| match self.column {
            None => {
                is_name(&get_bare_name(table))
                    && is_qualifier(table.schema.as_deref().unwrap_or_default())
            }
            Some(_) => {
                is_qualifier(&get_bare_name(table))
                    && table.columns.iter().any(|column| is_name(&column.name()))
            }
        })
    }
}

impl Mask {
    /// Takes the excluded tables, and the excluded columns with their tables.
    pub(crate) fn new(hidden_names: Vec<(String, Option<String>)>) -> Self {
        let mut mask = Self::default();
        for (table, column) in hidden_names {
            let column = column.map(|column| column.to_lowercase());
            let hidden = HiddenName { table: table.to_lowercase(), column };
            let first_word = find_words(hidden.name()).next().map(|(_, word)| word.to_owned());
            mask.0.entry(first_word.unwrap_or_default()).or_default().push(hidden);
        }
        mask
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a table called `name`, which is in lower case, is excluded in any schema.
    pub(crate) fn has_table(&self, name: &str) -> bool {
        let candidates = find_words(name).next().and_then(|(_, word)| self.0.get(word));
        let is_match = |hidden: &HiddenName| hidden.column.is_none() && hidden.table == name;
        candidates.into_iter().flatten().any(is_match)
    }

    /// Whether `text` has an excluded name that does not refer to one of `visible_tables`.
    pub(crate) fn matches_text(&self, text: &str, visible_tables: &[Table]) -> bool {
        if self.is_empty() {
            return false;
        }
        let text = text.replace(['"', '`'], "").to_lowercase();
        find_words(&text).any(|(offset, word)| {
            let qualifier = text[..offset].strip_suffix('.');
            let qualifier = qualifier.and_then(|text| text.rsplit(|c| !is_name_char(c)).next());
            // Underscores around a word may be Markdown emphasis.
            let candidates = [word, word.trim_matches('_')].map(|word| self.0.get(word));
            candidates.into_iter().flatten().flatten().any(|hidden| {
                let names_table = || {
                    qualifier.is_none() && hidden.column.is_some() && text.contains(&hidden.table)
                };
                text.contains(hidden.name())
                    && (names_table() || !hidden.has_visible_namesake(qualifier, visible_tables))
            })
        })
    }

    /// Returns the sentences of `text` that have no excluded name, or `None` if none remains.
    pub(crate) fn filter_sentences(&self, text: &str, visible_tables: &[Table]) -> Option<String> {
        let is_permitted = |sentence: &&str| !self.matches_text(sentence, visible_tables);
        let text: String = split_sentences(text).filter(is_permitted).collect();
        Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
    }

    /// Removes the sentences that have an excluded name from the comments of `table`.
    pub(crate) fn filter_comments(&self, table: &mut Table) {
        if self.is_empty() {
            return;
        }
        let filter = |comment: &Option<String>| {
            self.filter_sentences(comment.as_ref()?, std::slice::from_ref(table))
        };
        let comments = Vec::from_iter(table.columns.iter().map(|column| filter(&column.comment)));
        table.comment = filter(&table.comment);
        for (column, comment) in table.columns.iter_mut().zip(comments) {
            column.comment = comment;
        }
    }
}

/// Returns the offset and the text of each run of identifier characters.
fn find_words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = text.split(|c| !is_name_char(c)).filter(|word| !word.is_empty());
    words.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// Splits `text` after each whitespace character that follows the end of a sentence.
pub(super) fn split_sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut word = String::new();
    text.split_inclusive(move |c: char| {
        if !c.is_whitespace() {
            word.push(c.to_ascii_lowercase());
            return c == '。';
        }
        let word = std::mem::take(&mut word);
        word.ends_with(['.', '!', '?']) && !ABBREVIATIONS.contains(&word.trim_prefix('('))
    })
}
