//! The passages of the owner's notes and the dbt metrics, with the tables that each names.

use std::collections::{BTreeSet, HashMap};

use tercet_search::{KeywordIndex, select_top_scores};

use super::TableNames;
use crate::discovery::context::notes::Passage;
use crate::discovery::words::{SearchTerms, find_names};

/// Maximum number of tables that one name in a passage refers to.
const MAX_TABLES_PER_NAME: usize = 8;
/// Minimum score of a match, as a fraction of the best one.
const MIN_RELATIVE_SCORE: f32 = 0.35;

/// The passages of the notes in order, followed by the metrics. An id is a position in `passages`.
pub(crate) struct PassageIndex {
    pub(crate) passages: Vec<Passage>,
    pub(crate) note_count: usize,
    /// The ids of the tables that each passage names.
    pub(crate) table_ids: Vec<BTreeSet<usize>>,
    keywords: KeywordIndex,
}

impl PassageIndex {
    pub(super) fn new(notes: Vec<Passage>, metrics: Vec<Passage>, names: &TableNames) -> Self {
        let note_count = notes.len();
        let passages = Vec::from_iter(notes.into_iter().chain(metrics));
        let find_tables = |name: String| {
            // The name may be that of a column, as in `sales.orders.total`.
            let table_name = name.rsplit_once('.').map_or("", |(table, _)| table);
            let ids = [&*name, table_name].map(|name| names.find_ids(name));
            ids.into_iter().find(|ids| (1..=MAX_TABLES_PER_NAME).contains(&ids.len()))
        };
        let table_ids = passages.iter().map(|Passage { heading, text }| {
            let names = find_names(heading).into_iter().chain(find_names(text));
            names.filter_map(find_tables).flatten().copied().collect()
        });
        let fields = passages.iter().map(|passage| ("", [&passage.heading, &passage.text]));
        let keywords = KeywordIndex::new([2.0, 1.0], fields);
        Self { table_ids: table_ids.collect(), note_count, keywords, passages }
    }

    /// Returns each table that a passage names, once.
    pub(super) fn iter_mentioned_tables(&self) -> impl Iterator<Item = usize> {
        BTreeSet::from_iter(self.table_ids.iter().flatten().copied()).into_iter()
    }

    /// Returns the id and the relative score of up to `limit` passages that match, best first.
    pub(crate) fn find_passages(&self, terms: &SearchTerms, limit: usize) -> Vec<(usize, f32)> {
        match_stems(&self.keywords, terms, limit)
    }
}

/// Ranks the documents of `keywords` by whole words only, and omits the weak matches.
pub(crate) fn match_stems(
    keywords: &KeywordIndex,
    terms: &SearchTerms,
    limit: usize,
) -> Vec<(usize, f32)> {
    let mut scores = HashMap::<usize, f32>::new();
    for &(id, score) in terms.stems.iter().flat_map(|stem| keywords.get_postings(stem)) {
        *scores.entry(id as usize).or_default() += score;
    }
    let best = select_top_scores(scores.into_iter().collect(), limit);
    let max_score = best.first().map_or(1.0, |&(_, score)| score);
    let relative_scores = best.into_iter().map(|(id, score)| (id, score / max_score));
    relative_scores.filter(|&(_, score)| score >= MIN_RELATIVE_SCORE).collect()
}
