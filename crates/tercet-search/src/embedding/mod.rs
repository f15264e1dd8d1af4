//! Semantic search, with a sentence model that runs in this process.
//!
//! `hub` fetches the model's files, `encoder` runs the model, `indexer` computes and caches
//! embeddings, and `index` scores documents with them.

mod encoder;
mod hub;
mod index;
mod indexer;

use std::path::PathBuf;
use std::sync::Arc;

use tercet::protocol::ProgressUpdate;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use self::encoder::Encoder;
pub use self::hub::Hub;
use self::index::EmbeddingIndex;
use self::indexer::Indexer;
use crate::corpus::Corpus;
use crate::semantic::{ModelResult, SemanticIndexer, SemanticSearchError, SemanticState};

/// Progress counts the steps of the download, and then those of indexing.
const DOWNLOAD_STEPS: u64 = 100;
const INDEXING_STEPS: u64 = 200;

type StateSender = watch::Sender<SemanticState>;

/// A sentence model in ONNX format, whose first output is one vector per token.
///
/// The constructors do no I/O. The model is read or downloaded when the first index needs it.
pub struct Model {
    source: ModelSource,
    cache_directory: Option<PathBuf>,
    /// Locked during indexing, so that the next corpus reuses the embeddings of this one.
    indexer: Arc<Mutex<Option<Indexer>>>,
}

#[derive(Clone)]
enum ModelSource {
    Hub(Hub, String),
    Directory(PathBuf),
}

impl Model {
    /// The name of the default model. Its files are verified against hashes in this crate.
    pub const DEFAULT: &str = hub::DEFAULT_MODEL;

    /// Creates the model `OWNER/NAME` on `hub`. Returns `None` if `name` does not have that form.
    pub fn from_hub(name: &str, hub: Hub) -> Option<Self> {
        let is_valid = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        };
        let (owner, model) = name.split_once('/')?;
        (is_valid(owner) && is_valid(model)).then(|| Self::new(ModelSource::Hub(hub, name.into())))
    }

    /// Creates the model in `directory`, which must contain `tokenizer.json`, and
    /// `model_quantized.onnx` or `model.onnx` either directly or under `onnx/`.
    pub fn from_directory(directory: impl Into<PathBuf>) -> Self {
        Self::new(ModelSource::Directory(directory.into()))
    }

    /// Sets the directory that caches embeddings between runs. `None` disables that cache.
    ///
    /// The default is `tercet/vectors` in the user's cache directory.
    #[must_use]
    pub fn with_cache_directory(self, cache_directory: Option<PathBuf>) -> Self {
        Self { cache_directory, ..self }
    }

    fn new(source: ModelSource) -> Self {
        let cache_directory = dirs::cache_dir().map(|root| root.join("tercet").join("vectors"));
        Self { source, cache_directory, indexer: Arc::default() }
    }

    async fn load_indexer(&self, sender: &StateSender) -> ModelResult<Indexer> {
        let encoder = match self.source.clone() {
            ModelSource::Directory(path) => {
                spawn_blocking(move || Encoder::from_directory(&path)).await??
            }
            ModelSource::Hub(hub, name) => {
                let on_progress = |received: u64, total: Option<u64>| {
                    let step = received * DOWNLOAD_STEPS / total.unwrap_or(u64::MAX).max(1);
                    let megabytes = total.unwrap_or(received).div_ceil(1_000_000);
                    report_progress(sender, step, format!("Downloading {name} ({megabytes} MB)"));
                };
                hub.load_encoder(&name, &on_progress).await?
            }
        };
        let cache_directory = self.cache_directory.clone();
        Ok(spawn_blocking(|| Indexer::new(encoder, cache_directory)).await?)
    }

    async fn build_index(
        &self,
        corpus: Arc<Corpus>,
        sender: StateSender,
    ) -> ModelResult<EmbeddingIndex> {
        let mut guard = self.indexer.clone().lock_owned().await;
        let indexer = match guard.take() {
            Some(indexer) => indexer,
            None => self.load_indexer(&sender).await?,
        };
        let on_progress = move |done: u64, total: u64| -> ModelResult<()> {
            let step = DOWNLOAD_STEPS + done * INDEXING_STEPS / total;
            report_progress(&sender, step, "Indexing the tools".into());
            // The channel closes when the search index is dropped.
            Ok((!sender.is_closed()).ok_or("the tools have changed")?)
        };
        spawn_blocking(move || guard.insert(indexer).build_index(corpus, &on_progress)).await?
    }
}

impl SemanticIndexer for Model {
    fn start_indexing(self: Arc<Self>, corpus: Arc<Corpus>) -> watch::Receiver<SemanticState> {
        let (sender, receiver) = watch::channel(build_pending_state(0, "Loading the model".into()));
        tokio::spawn(async move {
            let state = match self.build_index(corpus, sender.clone()).await {
                Ok(index) => SemanticState::Ready(Arc::new(index)),
                Err(cause) => {
                    let model = match &self.source {
                        ModelSource::Hub(_, name) => name.clone(),
                        ModelSource::Directory(path) => format!("in {}", path.display()),
                    };
                    let error = SemanticSearchError::Model { model, cause: cause.into() };
                    SemanticState::Unavailable(error, Some(Instant::now()))
                }
            };
            sender.send_replace(state);
        });
        receiver
    }
}

/// Publishes `step` as [`SemanticState::Pending`] if it exceeds the last one.
fn report_progress(sender: &StateSender, step: u64, message: String) {
    let done = Some(step as f64);
    if matches!(&*sender.borrow(), SemanticState::Pending(last) if last.done() < done) {
        sender.send_replace(build_pending_state(step, message));
    }
}

fn build_pending_state(step: u64, message: String) -> SemanticState {
    let total = (DOWNLOAD_STEPS + INDEXING_STEPS) as f64;
    SemanticState::Pending(ProgressUpdate::new(step as f64).with_total(total).with_message(message))
}
