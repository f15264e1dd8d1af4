//! Ranks documents by keywords, and also by embeddings once those are ready.

use std::borrow::Cow;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use tercet::provider::Context;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::corpus::{Corpus, Document};
use crate::keywords::KeywordIndex;
use crate::query::Query;
use crate::semantic::{Embedder, SemanticSearchError, SemanticState, SemanticStatus};

/// How long after the first search of an index a search waits for its embeddings.
const GRACE_PERIOD: Duration = Duration::from_millis(600);
/// How long after a failure of the model an index is due for a retry.
const RETRY_DELAY: Duration = Duration::from_mins(5);
/// The keyword weight of each field that `get_fields` returns.
const FIELD_WEIGHTS: [f32; 6] = [3.0, 1.0, 1.0, 0.4, 0.4, 2.0];

/// A keyword index, and the embeddings that are computed for it in the background.
///
/// Dropping the index stops that computation.
pub struct SearchIndex {
    corpus: Arc<Corpus>,
    keywords: KeywordIndex,
    semantic_state: watch::Receiver<SemanticState>,
    grace_period_end: OnceLock<Instant>,
    failure_warning: Once,
}

impl SearchIndex {
    /// Starts `embedder` on `documents`, and blocks while it indexes their keywords.
    ///
    /// # Panics
    ///
    /// If `embedder` has a model, and this is called outside a Tokio runtime.
    pub fn new(documents: Vec<Document>, embedder: &Embedder) -> Self {
        let corpus = Arc::new(Corpus::new(documents));
        let semantic_state = embedder.start_indexing(&corpus);
        let fields =
            corpus.documents.iter().map(|document| (&document.group, get_fields(document)));
        let keywords = KeywordIndex::new(FIELD_WEIGHTS, fields);
        let (grace_period_end, failure_warning) = (OnceLock::new(), Once::new());
        Self { corpus, keywords, semantic_state, grace_period_end, failure_warning }
    }

    /// The documents, in their original order.
    pub fn documents(&self) -> &[Document] {
        &self.corpus.documents
    }

    /// The keyword index of the documents.
    pub fn keywords(&self) -> &KeywordIndex {
        &self.keywords
    }

    /// Whether the model failed more than five minutes ago. A new index tries the model again.
    pub fn is_due_for_retry(&self) -> bool {
        let state = self.semantic_state.borrow();
        matches!(&*state, SemanticState::Unavailable(_, Some(time)) if time.elapsed() > RETRY_DELAY)
    }

    /// Waits until the embeddings are ready, and reports progress to `cx`.
    ///
    /// # Errors
    ///
    /// If there is no model, or the model fails. The index then uses keywords only.
    pub async fn wait_for_embeddings(&self, cx: &Context) -> Result<(), SemanticSearchError> {
        let mut receiver = self.semantic_state.clone();
        loop {
            let state = receiver.borrow_and_update().clone();
            match state {
                SemanticState::Pending(progress) => cx.report_progress(progress).await,
                SemanticState::Ready(_) => return Ok(()),
                SemanticState::Unavailable(error, _) => return Err(error),
            }
            receiver.changed().await.map_err(|_| SemanticSearchError::Interrupted)?;
        }
    }

    /// Waits for the embeddings until 600 ms after the first call. Logs a failure of the model once.
    pub async fn wait_for_grace_period(&self, cx: &Context) {
        let deadline = *self.grace_period_end.get_or_init(|| Instant::now() + GRACE_PERIOD);
        let result = timeout_at(deadline, self.wait_for_embeddings(cx)).await;
        if let Ok(Err(error)) = result
            && !matches!(error, SemanticSearchError::Disabled(_))
        {
            self.failure_warning.call_once(|| tracing::warn!("search uses keywords only: {error}"));
        }
    }

    /// Returns a score of about 0 to 1 for each candidate, and whether the embeddings contributed.
    /// Blocks while the model runs.
    ///
    /// # Panics
    ///
    /// If a candidate is not the index of a document.
    pub fn score_documents(&self, query: &Query) -> (Vec<f32>, SemanticStatus) {
        let keyword_scores = self.keywords.score_documents(query);
        let state = self.semantic_state.borrow().clone();
        let status = match state {
            SemanticState::Pending(_) => SemanticStatus::Pending,
            SemanticState::Unavailable(..) => SemanticStatus::Unavailable,
            SemanticState::Ready(_) if query.text.is_empty() => SemanticStatus::Ready,
            SemanticState::Ready(scorer) => match scorer.score_documents(query, &keyword_scores) {
                Ok(scores) => return (scores, SemanticStatus::Ready),
                Err(error) => {
                    tracing::warn!("this search uses keywords only: {error}");
                    SemanticStatus::Unavailable
                }
            },
        };
        (keyword_scores, status)
    }
}

fn get_fields(document: &Document) -> [Cow<'_, str>; FIELD_WEIGHTS.len()] {
    let Document { group, name, description, details, category, examples } = document;
    let examples = examples.join("\n").into();
    [name.into(), group.into(), description.into(), details.into(), category.into(), examples]
}
