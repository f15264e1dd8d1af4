//! Keyword ranking with BM25F.

use std::collections::{BTreeMap, HashMap};

use crate::corpus::{Groups, Postings, add_posting};
use crate::query::{Query, select_top_scores};
use crate::text::{for_each_word, stem_word};

/// The saturation of term frequency.
const BM25_K1: f32 = 2.0;
/// The strength of field length normalization.
const BM25_B: f32 = 0.5;
/// Words with a common prefix match weakly, which covers typos and what stemming misses.
const PREFIX_CHARS: usize = 4;
const PREFIX_WEIGHT: f32 = 0.5;
/// The weight of two adjacent query words as one term: `file system` as `filesystem`.
const COMPOUND_WEIGHT: f32 = 0.5;
/// The weight of the mean score of a document's group.
const GROUP_WEIGHT: f32 = 0.4;

/// An inverted index of documents that have weighted fields.
///
/// Words match by their English stems, and weakly by their first four letters. Identifiers in
/// `snake_case` and `camelCase` are split into words. Stop words are ignored.
pub struct KeywordIndex {
    term_ids: HashMap<String, usize>,
    /// The postings of each term. A weight is the term's contribution to the document's score.
    postings: Vec<Postings>,
    groups: Groups,
}

impl KeywordIndex {
    /// Indexes `documents`, each a group name and `N` fields. `weights` has each field's weight.
    ///
    /// A match ranks higher when the other documents of its group match too. The group's name is
    /// not searched unless it is also a field. A weight of 1 suits prose, and 3 suits a name.
    pub fn new<const N: usize>(
        weights: [f32; N],
        documents: impl IntoIterator<Item = (impl AsRef<str>, [impl AsRef<str>; N])>,
    ) -> Self {
        let documents = Vec::from_iter(documents);
        let groups = Groups::new(documents.iter().map(|(group, _)| group.as_ref()));
        let texts = documents.iter().flat_map(|(_, fields)| fields).map(AsRef::as_ref);
        Self::from_texts(&weights, &Vec::from_iter(texts), groups)
    }

    /// `texts` has the fields of all documents. Not generic, so that this crate's profile applies.
    fn from_texts(weights: &[f32], texts: &[&str], groups: Groups) -> Self {
        let mut term_ids = HashMap::new();
        let mut ids_by_word: HashMap<String, [usize; 2]> = HashMap::new();
        let field_terms = Vec::from_iter(texts.iter().map(|text| {
            let mut terms = Vec::new();
            for_each_word(text, |word| {
                terms.extend(ids_by_word.get(word).copied().unwrap_or_else(|| {
                    let ids = derive_terms(word).map(|term| {
                        let next_id = term_ids.len();
                        *term_ids.entry(term).or_insert(next_id)
                    });
                    ids_by_word.insert(word.into(), ids);
                    ids
                }));
            });
            terms
        }));
        let documents = field_terms.chunks(weights.len().max(1));

        let mean_lengths = Vec::from_iter((0..weights.len()).map(|field| {
            let lengths = documents.clone().map(|fields| fields[field].len());
            let nonempty_count = lengths.clone().filter(|&length| length > 0).count();
            lengths.sum::<usize>() as f32 / nonempty_count.max(1) as f32
        }));
        let mut postings = vec![Postings::default(); term_ids.len()];
        for (index, fields) in documents.enumerate() {
            for ((terms, weight), mean_length) in fields.iter().zip(weights).zip(&mean_lengths) {
                let weight = weight / (1.0 - BM25_B + BM25_B * terms.len() as f32 / mean_length);
                terms.iter().for_each(|&term| add_posting(&mut postings[term], index, weight));
            }
        }
        for postings in &mut postings {
            let idf = groups.compute_idf(postings);
            postings.iter_mut().for_each(|(_, tf)| *tf = idf * *tf / (*tf + BM25_K1));
        }
        Self { term_ids, postings, groups }
    }

    /// Returns the index and score of the best `limit` documents that match `text`, best first.
    pub fn find_documents(&self, text: &str, limit: usize) -> Vec<(usize, f32)> {
        let query = Query::new(text, (0..self.groups.ids.len()).collect(), limit);
        let scores = self.score_documents(&query).into_iter().enumerate();
        select_top_scores(scores.filter(|(_, score)| *score > 0.0).collect(), limit)
    }

    /// Returns the postings of `stem`, a result of [`stem_word`]: the index of each document that
    /// contains the stem, in ascending order, with its BM25F score, which is not normalized.
    pub fn get_postings(&self, stem: &str) -> &[(u32, f32)] {
        self.term_ids.get(stem).map_or_default(|&id| &*self.postings[id])
    }

    /// Returns the query weight and the postings of each term of `text`: the stem and the prefix
    /// of each word, and each pair of adjacent words as one word.
    pub fn match_terms(&self, text: &str) -> impl Iterator<Item = (f32, &[(u32, f32)])> {
        weigh_query_terms(text).map(|(term, weight)| (weight, self.get_postings(&term)))
    }

    /// Returns a score for each candidate: 1 for the best, and 0 if no term matches.
    ///
    /// # Panics
    ///
    /// If a candidate is not the index of a document.
    pub fn score_documents(&self, query: &Query) -> Vec<f32> {
        let mut scores = vec![0.0; self.groups.ids.len()];
        for (query_weight, postings) in self.match_terms(&query.text) {
            for &(index, weight) in postings {
                scores[index as usize] += query_weight * weight;
            }
        }
        let mut group_totals = vec![(0.0, 0.0); self.groups.count];
        for &index in query.candidates.iter() {
            let (sum, count) = &mut group_totals[self.groups.ids[index]];
            (*sum, *count) = (*sum + scores[index], *count + 1.0);
        }
        let scores = Vec::from_iter(query.candidates.iter().map(|&index| {
            let (sum, count) = group_totals[self.groups.ids[index]];
            if scores[index] > 0.0 { scores[index] + GROUP_WEIGHT * sum / count } else { 0.0 }
        }));
        let max_score = scores.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        scores.into_iter().map(|score| score / max_score).collect()
    }
}

/// Returns the stem of `word`, and the prefix term of that stem.
fn derive_terms(word: &str) -> [String; 2] {
    let stem = stem_word(word);
    let prefix = stem.chars().take(PREFIX_CHARS).chain(['*']).collect();
    [stem, prefix]
}

fn weigh_query_terms(query: &str) -> impl Iterator<Item = (String, f32)> {
    // Weights add in quadrature, so a repeated word weighs less than two distinct words.
    let mut squares = BTreeMap::new();
    let mut add_term = |term, weight: f32| *squares.entry(term).or_insert(0.0) += weight * weight;
    let mut previous_word = String::new();
    for_each_word(query, |word| {
        let [stem, prefix] = derive_terms(word);
        add_term(stem, 1.0);
        add_term(prefix, PREFIX_WEIGHT);
        if !previous_word.is_empty() {
            add_term(stem_word(&format!("{previous_word}{word}")), COMPOUND_WEIGHT);
        }
        previous_word = word.into();
    });
    squares.into_iter().map(|(term, square)| (term, f32::sqrt(square)))
}
