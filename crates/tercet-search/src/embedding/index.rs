//! Builds one vector per document, and scores a query against those vectors.
//!
//! A document's vector is the sum of three embeddings: of its text as a sentence, of its single
//! words, and of its examples. The sentence captures the overall topic, and the single words
//! preserve rare terms that mean pooling dilutes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::encoder::{Encoder, Vector};
use crate::corpus::{Corpus, Postings, add_posting};
use crate::query::{Query, select_top_scores};
use crate::semantic::{ModelResult, SemanticScorer};
use crate::text::{for_each_word, get_prefix, is_cjk, to_single_line, to_spaced_words};

/// Descriptions and queries are truncated to this length before they are embedded.
const MAX_TEXT_BYTES: usize = 600;
/// Single words are taken from a prefix of this length.
const WORD_PREFIX_BYTES: usize = 400;
/// The weight of a word in the name of a document or group, relative to one in the description.
const NAME_WEIGHT: f32 = 3.0;

/// The weight of the similarity between the whole query and the document.
const QUERY_WEIGHT: f32 = 0.28;
/// The weight of the similarity between the whole query and the centroid of the document's group.
const GROUP_WEIGHT: f32 = 0.08;
/// The weight of the highest similarity between a phrase of the query and the document.
const PHRASE_WEIGHT: f32 = 0.53;
const KEYWORD_WEIGHT: f32 = 0.11;
const TOKENS_PER_PHRASE: usize = 2;
/// Phrases are compared with this many documents, those with the highest estimated scores.
const MIN_RERANK_COUNT: usize = 60;

/// The texts to embed for a corpus.
#[derive(Default)]
pub(super) struct CorpusTexts {
    sentences: Vec<String>,
    examples: Vec<Vec<String>>,
    words: BTreeMap<String, Postings>,
}

impl CorpusTexts {
    pub(super) fn new(corpus: &Corpus) -> Self {
        let mut texts = Self::default();
        let to_line = |text: &String| to_single_line(text, MAX_TEXT_BYTES);
        for (index, document) in corpus.documents.iter().enumerate() {
            let (group, name) = (to_spaced_words(&document.group), to_spaced_words(&document.name));
            let title =
                if group.is_empty() || group == name { name } else { format!("{group}: {name}") };
            let description = to_line(&document.description);
            for (text, weight) in [(&title, NAME_WEIGHT), (&description, 1.0)] {
                for_each_word(get_prefix(text, WORD_PREFIX_BYTES), |word| {
                    if word.len() > 1 && word.chars().all(|c| c.is_alphabetic() && !is_cjk(c)) {
                        add_posting(texts.words.entry(word.into()).or_default(), index, weight);
                    }
                });
            }
            texts.sentences.push(format!("{}. {description}", get_prefix(&title, MAX_TEXT_BYTES)));
            texts.examples.push(document.examples.iter().map(to_line).collect());
        }
        texts
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        let examples = self.examples.iter().flatten();
        self.sentences.iter().chain(examples).chain(self.words.keys()).map(String::as_str)
    }
}

pub(super) struct EmbeddingIndex {
    encoder: Arc<Encoder>,
    corpus: Arc<Corpus>,
    document_vectors: Vec<Vector>,
    group_centroids: Vec<Vector>,
}

impl EmbeddingIndex {
    /// `get_vector` returns the embedding of any of `texts`.
    pub(super) fn new(
        encoder: Arc<Encoder>,
        corpus: Arc<Corpus>,
        texts: &CorpusTexts,
        get_vector: impl Fn(&String) -> Vector,
    ) -> Self {
        let dimensions = encoder.dimensions;
        let words: Vec<_> = texts.words.keys().map(&get_vector).collect();
        let word_sum = Vector::from_sum(dimensions, &words);
        let mean_scale = 1.0 / words.len().max(1) as f32;
        let mut word_vectors = vec![Vector::zeroed(dimensions); corpus.documents.len()];
        for (word, postings) in words.into_iter().zip(texts.words.values()) {
            // Subtracting the mean removes the component that all single words share.
            let word = word.with_scaled(-mean_scale, &word_sum).into_normalized();
            let idf = corpus.groups.compute_idf(postings);
            for &(index, weight) in postings {
                word_vectors[index as usize].add_scaled(weight * idf, &word);
            }
        }

        let mut group_sums = vec![Vector::zeroed(dimensions); corpus.groups.count];
        let mut document_vectors = Vec::new();
        for (index, words) in word_vectors.into_iter().enumerate() {
            let sentence = get_vector(&texts.sentences[index]);
            let content = words.into_normalized().with_scaled(1.0, &sentence).into_normalized();
            group_sums[corpus.groups.ids[index]].add_scaled(1.0, &content);
            let examples: Vec<_> = texts.examples[index].iter().map(&get_vector).collect();
            let examples = Vector::from_sum(dimensions, &examples).into_normalized();
            document_vectors.push(content.with_scaled(1.0, &examples).into_normalized());
        }
        let group_centroids = group_sums.into_iter().map(Vector::into_normalized).collect();
        Self { encoder, corpus, document_vectors, group_centroids }
    }
}

impl SemanticScorer for EmbeddingIndex {
    /// Also scores each phrase, since a few words of a long query often identify the document. The
    /// phrases reuse the query's token vectors, so the model runs only once.
    fn score_documents(&self, query: &Query, keyword_scores: &[f32]) -> ModelResult<Vec<f32>> {
        let (Query { text, candidates, limit }, encoder) = (query, &self.encoder);
        let tokens = encoder.encode_text(get_prefix(text, MAX_TEXT_BYTES), &encoder.query_pool)?;
        let pool_tokens =
            |tokens: &[Vector]| Vector::from_sum(encoder.dimensions, tokens).into_normalized();
        let query = pool_tokens(&tokens);
        let tokens: Vec<_> = tokens.into_iter().map(Vector::into_normalized).collect();
        let phrases: Vec<_> = tokens.windows(TOKENS_PER_PHRASE).map(pool_tokens).collect();

        let documents = Vec::from_iter(candidates.iter().map(|&id| &self.document_vectors[id]));
        let query_scores = Vec::from_iter(documents.iter().map(|document| query.dot(document)));
        let group_scores =
            Vec::from_iter(self.group_centroids.iter().map(|group| query.dot(group)));
        let compute_score = |index: usize, phrase_score: f32| {
            QUERY_WEIGHT * query_scores[index]
                + GROUP_WEIGHT * group_scores[self.corpus.groups.ids[candidates[index]]]
                + PHRASE_WEIGHT * phrase_score
                + KEYWORD_WEIGHT * keyword_scores[index]
        };
        let estimate_score = |index| (index, compute_score(index, query_scores[index] / 2.0));
        let estimates = (0..candidates.len()).map(estimate_score).collect();
        let mut scores = vec![0.0; candidates.len()];
        for (index, _) in select_top_scores(estimates, MIN_RERANK_COUNT.max(*limit)) {
            let phrase_scores = phrases.iter().map(|phrase| phrase.dot(documents[index]));
            let phrase_score = phrase_scores.reduce(f32::max).unwrap_or(query_scores[index]);
            scores[index] = compute_score(index, phrase_score);
        }
        Ok(scores)
    }
}
