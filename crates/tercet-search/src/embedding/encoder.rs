//! Loads a sentence model, runs it to get one vector per token of a text, and combines vectors.

use std::iter::zip;
use std::num::NonZero;
use std::ops::Add;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rten::{ModelOptions, NodeId, RunOptions, ThreadPool, Value};
use sha2::{Digest, Sha256};
use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};
use wide::f32x16;

use crate::semantic::ModelResult;

/// The possible paths of a model's weights, the faster format first.
pub(super) const WEIGHTS_PATHS: [&str; 2] = ["onnx/model_quantized.onnx", "onnx/model.onnx"];
pub(super) const TOKENIZER_PATH: &str = "tokenizer.json";
/// Longer input is truncated: its start identifies the topic, and run time grows with its length.
const MAX_TOKENS: usize = 64;

#[derive(Clone)]
pub(super) struct ModelFile {
    pub(super) bytes: Vec<u8>,
    pub(super) sha256: String,
}

impl ModelFile {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self { sha256: hex::encode(Sha256::digest(&bytes)), bytes }
    }
}

pub(super) struct Encoder {
    /// Identifies the contents of the model's files.
    pub(super) fingerprint: String,
    pub(super) dimensions: usize,
    tokenizer: Tokenizer,
    options: EncodeOptions,
    model: rten::Model,
    /// Separate from the threads of indexing, so that a query never waits for those.
    pub(super) query_pool: Arc<ThreadPool>,
}

impl Encoder {
    pub(super) fn new(weights: ModelFile, tokenizer: ModelFile) -> ModelResult<Self> {
        let fingerprint = format!("{}{}", &weights.sha256[..16], &tokenizer.sha256[..16]);
        let tokenizer = tokenizers::from_bytes(tokenizer.bytes)
            .map_err(|error| format!("its tokenizer.json cannot be used: {error}"))?;
        let model = (ModelOptions::with_all_ops().prepack_weights(true).load(weights.bytes))
            .map_err(|error| format!("its ONNX file cannot be used: {error}"))?;
        let mut options = EncodeOptions::default();
        options.padding = Override::Off;
        options.truncation = TruncationParams::new(MAX_TOKENS).into();
        let query_pool = Arc::new(ThreadPool::with_num_threads(count_cores().min(2)));

        let mut encoder =
            Self { fingerprint, dimensions: 0, tokenizer, options, model, query_pool };
        let tokens = encoder.encode_text("tool", &encoder.query_pool)?;
        encoder.dimensions = tokens.first().map_or(0, |token| token.0.len());
        Ok(encoder)
    }

    pub(super) fn from_directory(directory: &Path) -> ModelResult<Self> {
        let read_file = |path: PathBuf| {
            let file = std::fs::read(&path).map(ModelFile::new);
            file.map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let paths = WEIGHTS_PATHS.into_iter().flat_map(|path| [path, path.trim_prefix("onnx/")]);
        let weights_path = paths.map(|path| directory.join(path)).find(|path| path.exists());
        let weights_path = weights_path.ok_or("it has no model_quantized.onnx or model.onnx")?;
        let tokenizer = read_file(directory.join(TOKENIZER_PATH))?;
        Self::new(read_file(weights_path)?, tokenizer)
    }

    /// Returns one vector per token of `text`, computed on `pool`.
    ///
    /// Texts are not batched: a quantized model scales by the whole batch, so an embedding would
    /// depend on the other texts.
    pub(super) fn encode_text(
        &self,
        text: &str,
        pool: &Arc<ThreadPool>,
    ) -> ModelResult<Vec<Vector>> {
        let tokens = self.run_model(text, pool);
        Ok(tokens.map_err(|error| format!("inference failed: {error}"))?)
    }

    fn run_model(&self, text: &str, pool: &Arc<ThreadPool>) -> ModelResult<Vec<Vector>> {
        let encodings = self.tokenizer.encode(text, &self.options).wait()?;
        let ids = encodings.iter().flat_map(|encoding| encoding.ids());
        let ids: Vec<_> = ids.map(|&id| id as i32).collect();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let build_input = |&node: &NodeId| -> ModelResult<_> {
            let name = self.model.node_info(node).and_then(|info| info.name());
            let values = match name.unwrap_or_default() {
                "input_ids" => ids.clone(),
                "attention_mask" => vec![1; ids.len()],
                "token_type_ids" => vec![0; ids.len()],
                name => return Err(format!("it requires the unsupported input `{name}`").into()),
            };
            Ok((node, Value::from_shape([1, ids.len()], values)?.into()))
        };
        let inputs = self.model.input_ids().iter().map(build_input).collect::<Result<_, _>>()?;
        let output = *self.model.output_ids().first().ok_or("it has no output")?;
        let options = RunOptions::default().with_thread_pool(Some(pool.clone()));
        let [states] = self.model.run_n(inputs, [output], Some(options))?;
        let ([_, _, dimensions], values) = states.into_shape_vec::<f32, 3>()?;
        if dimensions == 0 || (self.dimensions != 0 && dimensions != self.dimensions) {
            return Err("its vectors have no fixed length".into());
        }
        Ok(values.chunks_exact(dimensions).map(|token| Vector(token.into())).collect())
    }
}

pub(super) fn count_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

#[derive(Clone)]
pub(super) struct Vector(Box<[f32]>);

impl Vector {
    pub(super) fn zeroed(dimensions: usize) -> Self {
        Self(vec![0.0; dimensions].into())
    }

    pub(super) fn from_sum(dimensions: usize, vectors: &[Self]) -> Self {
        vectors.iter().fold(Self::zeroed(dimensions), |sum, vector| sum.with_scaled(1.0, vector))
    }

    /// Returns `self + weight * other`.
    pub(super) fn with_scaled(mut self, weight: f32, other: &Self) -> Self {
        self.add_scaled(weight, other);
        self
    }

    /// Adds `weight * other`.
    pub(super) fn add_scaled(&mut self, weight: f32, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(value, other)| *value += weight * other);
    }

    /// Scales the vector to length 1. The zero vector is unchanged.
    pub(super) fn into_normalized(mut self) -> Self {
        let scale = self.dot(&self).sqrt().max(1e-6).recip();
        self.0.iter_mut().for_each(|value| *value *= scale);
        self
    }

    pub(super) fn dot(&self, other: &Self) -> f32 {
        let ((left, left_rest), (right, right_rest)) = (self.0.as_chunks(), other.0.as_chunks());
        let products =
            zip(left, right).map(|(a, b)| f32x16::from_array(*a) * f32x16::from_array(*b));
        let rest: f32 = zip(left_rest, right_rest).map(|(a, b)| a * b).sum();
        products.fold(f32x16::ZERO, Add::add).reduce_add() + rest
    }

    /// Encodes the vector's direction in one signed byte per dimension.
    pub(super) fn to_quantized(&self) -> Box<[u8]> {
        let max = self.0.iter().fold(f32::MIN_POSITIVE, |max, value| max.max(value.abs()));
        self.0.iter().map(|value| ((value / max * 127.0).round() as i8).cast_unsigned()).collect()
    }

    /// Decodes the result of [`to_quantized`](Self::to_quantized) as a unit vector.
    pub(super) fn from_quantized(bytes: &[u8]) -> Self {
        Self(bytes.iter().map(|byte| f32::from(byte.cast_signed())).collect()).into_normalized()
    }
}
