//! The words of identifiers, and the terms of a search.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use tercet_search::text::{for_each_word, get_prefix, stem_word};

use crate::schema::{Table, unquote_identifier};

/// Maximum length of a search in bytes. The rest is ignored.
const MAX_SEARCH_BYTES: usize = 4_000;
const YEARS: RangeInclusive<u64> = 1700..=2199;
const MONTHS: &str =
    "january february march april may june july august september october november december";

/// Words that questions and table names use for the same thing, one group on each line.
const SYNONYMS: &str = "\
    person people employee staff worker member user
    customer client buyer account
    supplier vendor seller
    sale sell sold revenue spend spent order purchase bought invoice
    payment paid transaction
    product item article merchandise
    stock inventory
    shipment delivery
    organization org company
    department dept
    course class subject
    ticket issue incident
    vm instance server
    host node machine";

/// Returns the unquoted name of `table`, without its schema.
pub(super) fn get_bare_name(table: &Table) -> Cow<'_, str> {
    let (mut start, mut open_quote) = (0, None);
    for (offset, c) in table.identifier.char_indices() {
        match (open_quote, c) {
            (None, '"' | '`') => open_quote = Some(c),
            (None, '.') => start = offset + 1,
            (Some(quote), _) if quote == c => open_quote = None,
            _ => {}
        }
    }
    unquote_identifier(&table.identifier[start..])
}

/// Splits `InvoiceLine_2024q1` into `invoice`, `line`, `2024`, `q` and `1`.
pub(super) fn split_name(name: &str) -> Vec<String> {
    let (mut parts, mut previous) = (Vec::<String>::new(), ' ');
    for c in name.chars() {
        if c.is_alphanumeric() {
            let is_continuation = previous.is_alphanumeric()
                && previous.is_numeric() == c.is_numeric()
                && !(previous.is_lowercase() && c.is_uppercase());
            match parts.last_mut() {
                Some(part) if is_continuation => part.extend(c.to_lowercase()),
                _ => parts.push(c.to_lowercase().collect()),
            }
        }
        previous = c;
    }
    parts
}

/// Whether `c` can be in an unquoted identifier.
pub(super) fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Returns the possible identifiers in `text`, in lower case and with their qualifiers.
pub(super) fn find_names(text: &str) -> Vec<String> {
    let text = text.replace(['"', '`'], "").to_lowercase();
    let names = text.split(|c| !is_name_char(c) && c != '.').map(|name| name.trim_matches('.'));
    names.filter(|name| !name.is_empty()).map(String::from).collect()
}

/// Returns the numbers in `text`. `20240131` and `202401` give their year, month and day.
pub(super) fn find_numbers(text: &str) -> Vec<u64> {
    let mut numbers = Vec::new();
    for digits in text.split(|c: char| !c.is_ascii_digit()) {
        let Ok(number) = digits.parse::<u64>() else { continue };
        match digits.len() {
            6 if YEARS.contains(&(number / 100)) => numbers.extend([number / 100, number % 100]),
            8 if YEARS.contains(&(number / 10_000)) => {
                numbers.extend([number / 10_000, number / 100 % 100, number % 100]);
            }
            _ => numbers.push(number),
        }
    }
    numbers
}

/// The parts of one search.
pub(super) struct SearchTerms<'a> {
    pub(super) text: &'a str,
    /// The words in lower case and in order, without stop words.
    pub(super) words: Vec<String>,
    pub(super) stems: BTreeSet<String>,
    /// The stems of the synonyms of the words.
    pub(super) synonyms: HashSet<String>,
    /// The numbers, with those of named months and the years within a range.
    pub(super) numbers: HashSet<u64>,
}

impl<'a> SearchTerms<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let text = get_prefix(text.trim(), MAX_SEARCH_BYTES);
        let mut words = Vec::new();
        for_each_word(text, |word| words.push(word.to_owned()));
        let stems = BTreeSet::from_iter(words.iter().map(|word| stem_word(word)));
        let groups = SYNONYMS.lines().map(|line| line.split_whitespace().map(stem_word));
        let groups = groups.filter(|group| group.clone().any(|stem| stems.contains(&stem)));
        let synonyms = groups.flatten().collect();
        Self { text, words, stems, synonyms, numbers: collect_numbers(text) }
    }

    /// Whether the search is a few keywords, and not a question.
    pub(super) fn is_short(&self) -> bool {
        self.words.len() <= 3
    }
}

fn collect_numbers(text: &str) -> HashSet<u64> {
    let mut numbers = HashSet::from_iter(find_numbers(text));
    let parts = split_name(text);
    let months = MONTHS.split(' ').zip(1..);
    numbers.extend(months.filter_map(|(month, number)| {
        parts.iter().any(|part| part == month || *part == month[..3]).then_some(number)
    }));
    let years = Vec::from_iter(parts.iter().enumerate().filter_map(|(index, part)| {
        Some((index, part.parse().ok().filter(|year| YEARS.contains(year))?))
    }));
    for &[(start, first_year), (end, last_year)] in years.array_windows() {
        let is_range_word =
            |part: &String| matches!(&**part, "to" | "through" | "until" | "between");
        let is_range = parts[start.saturating_sub(3)..end].iter().any(is_range_word)
            || text.contains(&format!("{first_year}-{last_year}"));
        if is_range && end - start <= 5 {
            numbers.extend(first_year..=last_year);
        }
    }
    numbers
}
