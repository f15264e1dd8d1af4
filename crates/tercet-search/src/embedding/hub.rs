//! Fetches a model's files from a Hugging Face hub, through the cache of the hub's own clients.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use reqwest::header::{HeaderMap, LOCATION};
use reqwest::{Response, StatusCode, Url};
use tokio::task::spawn_blocking;

use super::encoder::{Encoder, ModelFile, TOKENIZER_PATH, WEIGHTS_PATHS};
use crate::semantic::ModelResult;

pub(super) const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
/// The default model is pinned to this commit, and to the files that have these SHA-256 hashes.
const PINNED_COMMIT: &str = "751bff37182d3f1213fa05d7196b954e230abad9";
const PINNED_HASHES: [(&str, &str); 2] = [
    (WEIGHTS_PATHS[0], "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"),
    (TOKENIZER_PATH, "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0"),
];

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
/// The size limit of the ONNX format.
const MAX_FILE_BYTES: u64 = 2 << 30;

/// Receives the number of bytes downloaded and, if it is known, the size of the file.
type ProgressCallback<'a> = &'a (dyn Fn(u64, Option<u64>) + Sync);

/// The hub that models are downloaded from, and their cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hub {
    /// The base URL of the hub.
    pub endpoint: String,
    /// The directory that caches models. With `None`, each process downloads the model.
    pub cache_directory: Option<PathBuf>,
    /// Whether downloads are forbidden.
    pub offline: bool,
}

impl Hub {
    /// Reads `HF_ENDPOINT`, `HF_HUB_CACHE`, `HF_HOME`, `XDG_CACHE_HOME` and `HF_HUB_OFFLINE`.
    pub fn from_env() -> Self {
        let get_text = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let get_path = |name| get_text(name).map(PathBuf::from);
        let root = get_path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = get_path("HF_HOME").or(root.map(|root| root.join("huggingface")));
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        Self {
            endpoint: get_text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache_directory: get_path("HF_HUB_CACHE").or(home.map(|home| home.join("hub"))),
            offline: get_text("HF_HUB_OFFLINE").is_some_and(is_true),
        }
    }

    /// Loads the model `name` from the cache or, if it is missing or corrupt there, from the hub.
    pub(super) async fn load_encoder(
        &self,
        name: &str,
        on_progress: ProgressCallback<'_>,
    ) -> ModelResult<Encoder> {
        let directory_name = format!("models--{}", name.replace('/', "--"));
        let repository = Repository {
            name: name.into(),
            url: format!("{}/{name}", self.endpoint.trim_end_matches('/')),
            directory: self.cache_directory.as_ref().map(|cache| cache.join(directory_name)),
            is_pinned: name == DEFAULT_MODEL,
            commit: (name == DEFAULT_MODEL).then(|| PINNED_COMMIT.into()),
        };
        let cached = repository.clone();
        let load_cached = move || cached.load_from_cache().ok_or("it is not in the cache")?;
        match spawn_blocking(load_cached).await.unwrap_or_else(|error| Err(error.into())) {
            Ok(encoder) => Ok(encoder),
            Err(error) if self.offline => Err(format!("{error}, and HF_HUB_OFFLINE is set").into()),
            Err(_) => repository.download_encoder(on_progress).await,
        }
    }
}

/// One model, on the hub and in the cache.
#[derive(Clone)]
struct Repository {
    name: String,
    url: String,
    directory: Option<PathBuf>,
    is_pinned: bool,
    /// The pinned commit or, after the first download, the one that the hub resolved `main` to.
    commit: Option<String>,
}

impl Repository {
    fn get_pinned_hash(&self, path: &str) -> Option<&'static str> {
        let entry = PINNED_HASHES.into_iter().find(|(pinned_path, _)| *pinned_path == path);
        entry.filter(|_| self.is_pinned).map(|(_, hash)| hash)
    }

    /// Returns the paths of weights to try. A pinned model has only those with a pinned hash.
    fn get_weights_paths(&self) -> &'static [&'static str] {
        if self.is_pinned { &WEIGHTS_PATHS[..1] } else { &WEIGHTS_PATHS }
    }

    fn load_from_cache(&self) -> Option<ModelResult<Encoder>> {
        let directory = self.directory.as_ref()?;
        let read_ref = || fs::read_to_string(directory.join("refs/main")).ok();
        let commit = self.commit.clone().or_else(read_ref)?;
        let snapshot = directory.join("snapshots").join(commit.trim());
        let read_file = |path: &str| {
            let file = ModelFile::new(fs::read(snapshot.join(path)).ok()?);
            self.get_pinned_hash(path).is_none_or(|hash| hash == file.sha256).then_some(file)
        };
        let weights = self.get_weights_paths().iter().copied().find_map(read_file)?;
        Some(Encoder::new(weights, read_file(TOKENIZER_PATH)?))
    }

    /// Writes the snapshot, then the ref. Other clients trust both, so the commit must be known.
    fn write_cache(&self, files: [(&str, ModelFile); 2]) -> io::Result<()> {
        let Some(directory) = &self.directory else { return Ok(()) };
        let Some(commit) = &self.commit else {
            return Err(io::Error::other("the hub sent no X-Repo-Commit header"));
        };
        for (path, file) in files {
            write_cache_file(&directory.join("snapshots").join(commit).join(path), &file.bytes)?;
        }
        if !self.is_pinned {
            write_cache_file(&directory.join("refs/main"), commit.as_bytes())?;
        }
        Ok(())
    }

    async fn download_encoder(mut self, on_progress: ProgressCallback<'_>) -> ModelResult<Encoder> {
        let tokenizer = self.download_file(TOKENIZER_PATH, &|_, _| {}).await?;
        let tokenizer =
            tokenizer.ok_or("the hub has no such model, or it has no tokenizer.json")?;
        tracing::warn!("downloading {}, once, for semantic search", self.name);
        for path in self.get_weights_paths() {
            let Some(weights) = self.download_file(path, on_progress).await? else { continue };
            let load_and_cache = move || {
                // Loading comes first, since a file without a hash can be a proxy's error page.
                let encoder = Encoder::new(weights.clone(), tokenizer.clone())?;
                if let Err(error) = self.write_cache([(path, weights), (TOKENIZER_PATH, tokenizer)])
                {
                    tracing::warn!("cannot cache the model, so each start downloads it: {error}");
                }
                Ok(encoder)
            };
            return spawn_blocking(load_and_cache).await?;
        }
        Err("the hub has neither onnx/model_quantized.onnx nor onnx/model.onnx for it".into())
    }

    /// Downloads and verifies the file at `path`. Returns `None` if the hub does not have it.
    async fn download_file(
        &mut self,
        path: &'static str,
        on_progress: ProgressCallback<'_>,
    ) -> ModelResult<Option<ModelFile>> {
        let revision = self.commit.as_deref().unwrap_or("main");
        let url = Url::parse(&format!("{}/resolve/{revision}/{path}", self.url))
            .map_err(|error| format!("HF_ENDPOINT is not a URL: {error}"))?;
        let (mut response, metadata) = follow_redirects(url).await?;
        match response.status() {
            StatusCode::OK => {}
            // The hub sends 401 both for a private model and for one that does not exist.
            StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED => return Ok(None),
            status => return Err(format!("the hub returned {status}").into()),
        }
        self.commit = self.commit.take().or(parse_hex_header(&metadata, "x-repo-commit", 40));
        let parse_hash = |name| parse_hex_header(&metadata, name, 64);
        let hub_hash = parse_hash("x-linked-etag").or(parse_hash("etag"));

        let (mut bytes, total_bytes) = (Vec::new(), response.content_length());
        while let Some(chunk) = response.chunk().await.map_err(format_download_error)? {
            if total_bytes.unwrap_or(0).max((bytes.len() + chunk.len()) as u64) > MAX_FILE_BYTES {
                return Err(format!("{path} is larger than {} GiB", MAX_FILE_BYTES >> 30).into());
            }
            bytes.extend_from_slice(&chunk);
            on_progress(bytes.len() as u64, total_bytes);
        }
        let file = spawn_blocking(|| ModelFile::new(bytes)).await?;
        let expected_hash = self.get_pinned_hash(path).or(hub_hash.as_deref());
        if expected_hash.is_some_and(|hash| hash != file.sha256) {
            return Err(format!("the download of {path} does not match its SHA-256 hash").into());
        }
        Ok(Some(file))
    }
}

/// Requests `url`. Returns the final response, and the headers in which the hub describes the file.
///
/// Those headers can be on any hop: a redirect for a renamed model comes before them, and the
/// storage host after them has an `ETag` that is not the file's hash. Without them, the first
/// response's headers are returned.
async fn follow_redirects(mut url: Url) -> ModelResult<(Response, HeaderMap)> {
    let describes_file = |headers: &HeaderMap| {
        headers.contains_key("x-repo-commit") || headers.contains_key("x-linked-etag")
    };
    let mut hops = Vec::new();
    while hops.len() <= MAX_REDIRECTS {
        let builder = tercet::http_client::client_builder(&url).connect_timeout(TIMEOUT);
        // Building a client reads the system's certificates.
        let client = spawn_blocking(|| builder.read_timeout(TIMEOUT).build()).await?;
        let request = client.map_err(format_download_error)?.get(url);
        let response = request.send().await.map_err(format_download_error)?;
        hops.push(response.headers().clone());
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let Some(next_url) = location.and_then(|location| response.url().join(location).ok())
        else {
            let index = hops.iter().position(describes_file).unwrap_or(0);
            return Ok((response, hops.swap_remove(index)));
        };
        url = next_url;
    }
    Err("the download failed: too many redirects".into())
}

fn format_download_error(error: reqwest::Error) -> String {
    format!("the download failed: {}", tercet::http_client::format_root_cause(error))
}

/// Returns the header `name` if it has exactly `digit_count` hexadecimal digits, quoted or not.
fn parse_hex_header(headers: &HeaderMap, name: &str, digit_count: usize) -> Option<String> {
    let value = headers.get(name)?.to_str().ok()?.trim_matches('"');
    (value.len() == digit_count && value.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| value.to_lowercase())
}

/// Atomically gives `path` these `contents`, unless it already has them.
fn write_cache_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old_contents| old_contents == contents) {
        return Ok(());
    }
    // Another client's link points to a blob that is named by its hash, and must not be written.
    if path.is_symlink() {
        fs::remove_file(path)?;
    }
    path.parent().map(fs::create_dir_all).transpose()?;
    tercet::fs::Replacement::stage_public(path, contents)?.commit()
}
