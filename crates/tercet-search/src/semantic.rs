//! The interface between an index and a sentence model. It exists without the feature `embeddings`.

use std::error::Error;
use std::sync::Arc;

use tercet::protocol::ProgressUpdate;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::corpus::Corpus;
use crate::query::Query;

/// The reason that search uses keywords only.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SemanticSearchError {
    /// No model is configured, for the given reason.
    #[error("{0}")]
    Disabled(String),
    /// The model could not be downloaded, loaded or run.
    #[error("cannot use the model {model}: {cause}")]
    Model {
        /// The model's name, or `in` followed by its directory.
        model: String,
        /// The underlying error.
        cause: Arc<dyn Error + Send + Sync>,
    },
    /// The indexing task ended without a result.
    #[error("indexing stopped")]
    Interrupted,
}

/// Whether a search used embeddings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SemanticStatus {
    /// It used them.
    Ready,
    /// They are still being computed.
    Pending,
    /// No model is configured, or the model failed.
    Unavailable,
}

/// A shared sentence model, or the reason that there is none.
#[derive(Clone)]
pub struct Embedder(Result<Arc<dyn SemanticIndexer>, SemanticSearchError>);

impl Embedder {
    /// Creates an embedder that runs `model`.
    #[cfg(feature = "embeddings")]
    pub fn new(model: crate::Model) -> Self {
        Self(Ok(Arc::new(model)))
    }

    /// Creates an embedder that fails with [`SemanticSearchError::Disabled`] and `reason`.
    pub fn disabled(reason: impl Into<String>) -> Self {
        Self(Err(SemanticSearchError::Disabled(reason.into())))
    }

    /// Whether this embedder has a model.
    pub fn is_enabled(&self) -> bool {
        self.0.is_ok()
    }

    pub(crate) fn start_indexing(&self, corpus: &Arc<Corpus>) -> watch::Receiver<SemanticState> {
        match self.0.clone() {
            Ok(indexer) => indexer.start_indexing(corpus.clone()),
            Err(error) => watch::channel(SemanticState::Unavailable(error, None)).1,
        }
    }
}

pub(crate) trait SemanticIndexer: Send + Sync {
    /// Embeds `corpus` in the background, until it is done or every receiver is dropped.
    fn start_indexing(self: Arc<Self>, corpus: Arc<Corpus>) -> watch::Receiver<SemanticState>;
}

/// The state of an index's embeddings.
#[derive(Clone)]
#[cfg_attr(not(feature = "embeddings"), allow(dead_code))]
pub(crate) enum SemanticState {
    Pending(ProgressUpdate),
    Ready(Arc<dyn SemanticScorer>),
    /// The error and, if a retry can succeed, the time of the failure.
    Unavailable(SemanticSearchError, Option<Instant>),
}

pub(crate) trait SemanticScorer: Send + Sync {
    /// Returns a score of about 0 to 1 for each candidate, including its entry in `keyword_scores`.
    fn score_documents(&self, query: &Query, keyword_scores: &[f32]) -> ModelResult<Vec<f32>>;
}

/// Each error message is written to follow `cannot use the model NAME: `.
pub(crate) type ModelResult<T> = Result<T, Box<dyn Error + Send + Sync>>;
