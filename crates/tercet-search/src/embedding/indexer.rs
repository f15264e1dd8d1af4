//! Computes embeddings on background threads, and caches them in one file per model.
//!
//! The file is `MAGIC`, then a key and a quantized vector per text, then the SHA-256 of all that.
//! It is replaced atomically, so processes can share it. A corrupt file is treated as empty.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rten::ThreadPool;
use sha2::{Digest, Sha256};

use super::encoder::{Encoder, Vector, count_cores};
use super::index::{CorpusTexts, EmbeddingIndex};
use crate::corpus::Corpus;
use crate::semantic::ModelResult;

const MAX_THREADS: usize = 8;
/// Periodic saves let a process that is stopped early resume from its partial results.
const SAVE_INTERVAL: Duration = Duration::from_secs(3);

/// A change to how a text is embedded needs a new version, here and in `FILE_EXTENSION`.
const MAGIC: &[u8] = b"tercet vectors 1\n";
const FILE_EXTENSION: &str = "v1";
/// Unused vectors are evicted when the cache has more entries than this.
const MAX_CACHED_VECTORS: usize = 50_000;

/// The first bytes of a text's SHA-256.
type CacheKey = [u8; 16];
/// Receives the work done and the total work. An error cancels indexing.
type ProgressCallback<'a> = &'a dyn Fn(u64, u64) -> ModelResult<()>;

/// A loaded model, and its cached embeddings.
pub(super) struct Indexer {
    encoder: Arc<Encoder>,
    path: Option<PathBuf>,
    vectors: HashMap<CacheKey, Box<[u8]>>,
    /// The keys in the file, the most recently used first.
    recent_keys: Vec<CacheKey>,
}

impl Indexer {
    /// Without a `cache_directory`, embeddings are cached in memory only.
    pub(super) fn new(encoder: Encoder, cache_directory: Option<PathBuf>) -> Self {
        let file_name = format!("{}.{FILE_EXTENSION}", encoder.fingerprint);
        let path = cache_directory.map(|directory| directory.join(file_name));
        let (encoder, vectors) = (Arc::new(encoder), HashMap::new());
        let mut indexer = Self { encoder, path, vectors, recent_keys: Vec::new() };
        indexer.merge_file();
        indexer
    }

    /// Embeds the texts of `corpus` that are not cached, and builds its index. Blocks.
    pub(super) fn build_index(
        &mut self,
        corpus: Arc<Corpus>,
        on_progress: ProgressCallback<'_>,
    ) -> ModelResult<EmbeddingIndex> {
        let (texts, mut seen) = (CorpusTexts::new(&corpus), HashSet::new());
        let entries = texts.iter().map(|text| (compute_key(text), text));
        let mut entries: Vec<_> = entries.filter(|(key, _)| seen.insert(*key)).collect();
        let used_keys: Vec<_> = entries.iter().map(|(key, _)| *key).collect();
        entries.retain(|(key, _)| !self.vectors.contains_key(key));
        tracing::info!("embedding {} of {} texts", entries.len(), used_keys.len());

        if !entries.is_empty() {
            let result = self.embed_texts(&entries, &used_keys, on_progress);
            if let Err(error) = self.save_file(&used_keys) {
                tracing::warn!("cannot cache embeddings, so each start recomputes them: {error}");
            }
            result?;
        }
        let get_vector = |text: &String| Vector::from_quantized(&self.vectors[&compute_key(text)]);
        Ok(EmbeddingIndex::new(self.encoder.clone(), corpus, &texts, get_vector))
    }

    fn embed_texts(
        &mut self,
        entries: &[(CacheKey, &str)],
        used_keys: &[CacheKey],
        on_progress: ProgressCallback<'_>,
    ) -> ModelResult<()> {
        let (encoder, next_index) = (&*self.encoder.clone(), AtomicUsize::new(0));
        let take_entry = &|| entries.get(next_index.fetch_add(1, Ordering::Relaxed));
        // The run time is a constant plus a term in the length of the text.
        let estimate_work = |text: &str| 30 + text.len().min(300) as u64;
        let total_work = entries.iter().map(|(_, text)| estimate_work(text)).sum();
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for sender in vec![sender; count_cores().min(MAX_THREADS)] {
                scope.spawn(move || {
                    // Only on Linux does this apply to the thread, not to the whole process.
                    #[cfg(target_os = "linux")]
                    let _ = rustix::process::nice(10);
                    let pool = Arc::new(ThreadPool::with_num_threads(1));
                    // Running the loop inside the pool avoids a thread switch per text.
                    pool.clone().run(move || {
                        while let Some(&(key, text)) = take_entry()
                            && sender.send((key, text, encoder.encode_text(text, &pool))).is_ok()
                        {
                        }
                    });
                });
            }

            let (mut work_done, mut saved_at) = (0, Instant::now());
            for (key, text, tokens) in results {
                let vector = Vector::from_sum(encoder.dimensions, &tokens?);
                self.vectors.insert(key, vector.to_quantized());
                work_done += estimate_work(text);
                on_progress(work_done, total_work)?;
                if saved_at.elapsed() > SAVE_INTERVAL {
                    // The final save reports any error.
                    let _ = self.save_file(used_keys);
                    saved_at = Instant::now();
                }
            }
            Ok(())
        })
    }

    /// Adds the vectors that are currently in the file.
    fn merge_file(&mut self) {
        let Some(bytes) = self.path.as_ref().and_then(|path| fs::read(path).ok()) else { return };
        let record_size = size_of::<CacheKey>() + self.encoder.dimensions;
        let records = (bytes.split_last_chunk::<32>())
            .filter(|(body, checksum)| Sha256::digest(body)[..] == checksum[..])
            .and_then(|(body, _)| body.strip_prefix(MAGIC))
            .filter(|records| records.len() % record_size == 0);
        let Some(records) = records else {
            return tracing::info!("the embedding cache is corrupt, and will be rebuilt");
        };
        self.recent_keys.clear();
        for (key, vector) in records.chunks(record_size).filter_map(<[u8]>::split_first_chunk) {
            self.vectors.entry(*key).or_insert_with(|| vector.into());
            self.recent_keys.push(*key);
        }
    }

    /// Writes the vectors of `used_keys`, and the most recent others up to the size limit.
    fn save_file(&mut self, used_keys: &[CacheKey]) -> io::Result<()> {
        // Another process may have added vectors.
        self.merge_file();
        let mut retained = HashSet::new();
        let keys = (used_keys.iter().chain(&self.recent_keys).copied())
            .filter(|key| self.vectors.contains_key(key) && retained.insert(*key));
        self.recent_keys = keys.take(MAX_CACHED_VECTORS.max(used_keys.len())).collect();
        self.vectors.retain(|key, _| retained.contains(key));

        let Some(path) = &self.path else { return Ok(()) };
        let records = self.recent_keys.iter().flat_map(|key| [&key[..], &self.vectors[key]]);
        let mut bytes = Vec::from_iter([MAGIC].into_iter().chain(records)).concat();
        bytes.extend(Sha256::digest(&bytes));
        tercet::fs::replace_private_file(path, &bytes)
    }
}

fn compute_key(text: &str) -> CacheKey {
    *Sha256::digest(text).first_chunk().expect("a SHA-256 has 32 bytes")
}
