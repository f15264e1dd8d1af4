//! The parameters of a search, and the selection of its results.

use std::sync::Arc;

use crate::text::get_prefix;

const MAX_QUERY_BYTES: usize = 4000;

/// The parameters of one search.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Query {
    /// The words to search for.
    pub text: String,
    /// The indices of the documents to score.
    pub candidates: Arc<[usize]>,
    /// Only the `limit` highest scores are certain to be exact.
    pub limit: usize,
}

impl Query {
    /// Creates a query from the first 4,000 bytes of `text`.
    pub fn new(text: &str, candidates: Arc<[usize]>, limit: usize) -> Self {
        Self { text: get_prefix(text.trim(), MAX_QUERY_BYTES).into(), candidates, limit }
    }
}

/// Returns the `limit` pairs of index and score with the highest scores, in descending order. The
/// lower index wins a tie.
pub fn select_top_scores(mut scores: Vec<(usize, f32)>, limit: usize) -> Vec<(usize, f32)> {
    let compare = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if limit < scores.len() {
        scores.select_nth_unstable_by(limit, compare);
        scores.truncate(limit);
    }
    scores.sort_unstable_by(compare);
    scores
}
