//! Ranks families for a search.
//!
//! A family's score has three parts: the keyword score of its names and comments, the share of its
//! name that the search contains, and what the best families pass along their joins.

use std::collections::{BTreeSet, HashMap, HashSet};

use tercet_search::text::{for_each_word, stem_word};
use tercet_search::{KeywordIndex, select_top_scores};

use super::families::Families;
use super::joins::JoinGraph;
use crate::discovery::words::{SearchTerms, get_bare_name, split_name};
use crate::schema::{Column, Table};

/// The weights of the name, the schema, the comment, the names of the columns, their comments, and
/// the names of the other members.
const FIELD_WEIGHTS: [f32; 6] = [3.0, 1.0, 1.5, 0.7, 0.25, 0.7];
/// The score of a name whose words are all in the search. The best keyword score is 1.
const NAME_WEIGHT: f32 = 1.2;
/// The share of a word of a name that a synonym covers, and that a word that it abbreviates does.
const SYNONYM_COVERAGE: f32 = 0.7;
const ABBREVIATION_COVERAGE: f32 = 0.6;
/// Minimum length in bytes of a word that is found inside another, as in `portbindings`.
const MIN_INFIX_BYTES: usize = 4;
const MAX_INFIX_COUNT: usize = 64;
/// The weight of the logarithm of the number of families that refer to a family.
const REFERRER_COUNT_WEIGHT: f32 = 0.1;

/// The number of best families that pass a score to their neighbours, and the number of rounds.
const SEED_COUNT: usize = 10;
const JOIN_ROUND_COUNT: usize = 2;
/// The share of a score that passes to a referenced family, and to a referring one.
const TARGET_WEIGHT: f32 = 0.7;
const REFERRER_WEIGHT: f32 = 0.6;
const INFERRED_JOIN_WEIGHT: f32 = 0.8;

pub(crate) struct Ranker {
    pub(crate) keywords: KeywordIndex,
    /// The distinct words of the leaders' names.
    pub(crate) vocabulary: Vec<NameWord>,
    /// The positions in `vocabulary` of the words of each family's name.
    name_words: Vec<Vec<usize>>,
}

pub(crate) struct NameWord {
    pub(crate) text: String,
    stem: String,
    /// The inverse document frequency among names.
    weight: f32,
}

impl Ranker {
    pub(super) fn new(tables: &[Table], families: &Families) -> Self {
        let (mut word_ids, mut name_counts) = (HashMap::<String, usize>::new(), Vec::new());
        let (mut name_words, mut documents) = (Vec::new(), Vec::new());
        for (family_id, table) in families.iter_leaders(tables).enumerate() {
            let members = families.get_members(family_id);
            let shards =
                members.iter().map(|&id| &tables[id]).filter(|shard| shard.parent.is_none());
            let is_sharded = shards.clone().nth(1).is_some();
            let bare_name = get_bare_name(table);
            let mut parts = split_name(&bare_name);
            parts.retain(|part| !is_sharded || !part.starts_with(char::is_numeric));

            let mut ids = BTreeSet::new();
            for_each_word(&parts.join(" "), |word| {
                let next_id = word_ids.len();
                ids.insert(*word_ids.entry(word.to_owned()).or_insert(next_id));
            });
            name_counts.resize(word_ids.len(), 0.0);
            ids.iter().for_each(|&id| name_counts[id] += 1.0);
            name_words.push(Vec::from_iter(ids));

            let mut shard_words = BTreeSet::new();
            for shard in shards.filter(|_| is_sharded) {
                shard_words.extend(shard.name.split(['.', '_']));
            }
            let join_columns = |get_text: fn(&Column) -> &str| {
                Vec::from_iter(table.columns.iter().map(get_text)).join(" ")
            };
            let fields = [
                if is_sharded { parts.join(" ") } else { bare_name.into_owned() },
                table.schema.clone().unwrap_or_default(),
                table.comment.clone().unwrap_or_default(),
                join_columns(|column| &column.identifier),
                join_columns(|column| match &column.comment {
                    // MySQL lists the labels in the type.
                    None if column.data_type.contains('\'') => &column.data_type,
                    comment => comment.as_deref().unwrap_or_default(),
                }),
                Vec::from_iter(shard_words).join(" "),
            ];
            documents.push(("", fields));
        }
        let mut words = Vec::from_iter(word_ids);
        words.sort_unstable_by_key(|&(_, id)| id);
        let vocabulary = words.into_iter().map(|(text, id)| {
            let weight = ((families.len() as f32 + 1.0) / (name_counts[id] + 0.5_f32)).ln();
            NameWord { stem: stem_word(&text), text, weight }
        });
        let keywords = KeywordIndex::new(FIELD_WEIGHTS, documents);
        Self { keywords, vocabulary: vocabulary.collect(), name_words }
    }

    /// Returns the score of each family's own names and comments.
    pub(crate) fn score_families(&self, terms: &SearchTerms) -> Vec<f32> {
        let mut scores = vec![0.0; self.name_words.len()];
        for (weight, postings) in self.keywords.match_terms(terms.text) {
            postings.iter().for_each(|&(id, score)| scores[id as usize] += weight * score);
        }
        normalize_scores(&mut scores);
        let coverage = self.compute_coverage(terms);
        for (score, word_ids) in scores.iter_mut().zip(&self.name_words) {
            let weights = word_ids.iter().map(|&id| (self.vocabulary[id].weight, coverage[id]));
            let (total, covered) = weights
                .fold((f32::MIN_POSITIVE, 0.0), |sums, (weight, share)| {
                    (sums.0 + weight, sums.1 + weight * share)
                });
            *score += NAME_WEIGHT * (covered / total).powi(2);
        }
        scores
    }

    /// Returns the share of each word of the vocabulary that the search contains.
    fn compute_coverage(&self, terms: &SearchTerms) -> Vec<f32> {
        let compounds = terms.words.array_windows().map(|[a, b]| stem_word(&format!("{a}{b}")));
        let parts = terms.words.iter().flat_map(|word| split_name(word));
        let stems: HashSet<_> = compounds.chain(parts).chain(terms.stems.iter().cloned()).collect();
        let mut infixes = Vec::new();
        for word in terms.words.iter().filter(|word| word.len() >= MIN_INFIX_BYTES) {
            for infix in [stem_word(word), word.clone()] {
                let is_new = infix.len() >= MIN_INFIX_BYTES && !infixes.contains(&infix);
                infixes.extend((is_new && infixes.len() < MAX_INFIX_COUNT).then_some(infix));
            }
        }
        Vec::from_iter(self.vocabulary.iter().map(|NameWord { text, stem, .. }| {
            if stems.contains(stem) {
                return 1.0;
            }
            if text.starts_with(char::is_numeric) {
                let is_requested = text.parse().is_ok_and(|number| terms.numbers.contains(&number));
                return f32::from(is_requested && text.len() == 4);
            }
            let mut coverage = if terms.synonyms.contains(stem) { SYNONYM_COVERAGE } else { 0.0 };
            // One bit for each byte of the word, which has at most 40 characters.
            let mut covered_bytes = 0_u128;
            for infix in &infixes {
                if infix.len() > text.len() {
                    if text.len() >= 3 && infix.starts_with(text) {
                        coverage = coverage.max(ABBREVIATION_COVERAGE);
                    }
                } else if text.contains(infix) {
                    let start = text.find(infix).unwrap_or_default();
                    covered_bytes |=
                        (start..start + infix.len()).fold(0, |bits, i| bits | 1 << (i % 128));
                }
            }
            coverage.max(covered_bytes.count_ones() as f32 / text.len() as f32)
        }))
    }
}

/// Adds to `scores` what the best families pass to those that they join, and scales the best to 1.
///
/// Contributions add in quadrature, so a family between two matches gains most.
pub(crate) fn add_join_scores(scores: &mut [f32], joins: &JoinGraph) {
    for (score, referrers) in scores.iter_mut().zip(&joins.referrers) {
        *score *= 1.0 + REFERRER_COUNT_WEIGHT * (referrers.len() as f32).ln_1p();
    }
    normalize_scores(scores);
    let direct_scores = scores.to_vec();
    for _ in 0..JOIN_ROUND_COUNT {
        let mut squares = vec![0.0_f32; scores.len()];
        let matches = scores.iter().copied().enumerate().filter(|&(_, score)| score > 0.0);
        for (seed_id, score) in select_top_scores(matches.collect(), SEED_COUNT) {
            let mut add_score = |id: usize, weight: f32, is_inferred| {
                let weight = if is_inferred { weight * INFERRED_JOIN_WEIGHT } else { weight };
                squares[id] += (weight * score.powi(2)).powi(2);
            };
            let mut distinct_ids = HashSet::new();
            for join in &joins.targets[seed_id] {
                if distinct_ids.insert(join.target_family_id) {
                    add_score(join.target_family_id, TARGET_WEIGHT, join.inferred_column.is_some());
                }
            }
            let referrers = &joins.referrers[seed_id];
            let weight = REFERRER_WEIGHT / (referrers.len() as f32).powf(0.25);
            referrers.iter().for_each(|&(id, is_inferred)| add_score(id, weight, is_inferred));
        }
        for ((score, direct_score), square) in scores.iter_mut().zip(&direct_scores).zip(squares) {
            *score = direct_score + square.sqrt();
        }
        normalize_scores(scores);
    }
}

fn normalize_scores(scores: &mut [f32]) {
    let max_score = scores.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    scores.iter_mut().for_each(|score| *score /= max_score);
}
