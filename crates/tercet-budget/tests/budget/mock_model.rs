//! A minimal sentence model in ONNX format, and a mock hub that serves it.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tercet_testing::http::{MockServer, Response};

pub(crate) const COMMIT: &str = "cccccccccccccccccccccccccccccccccccccccc";

/// The words of a group have the same vector.
const SYNONYM_GROUPS: [&[&str]; 4] =
    [&["[UNK]"], &["car", "automobile"], &["rain", "drizzle"], &["dog", "puppy"]];

pub(crate) fn build_tokenizer() -> Vec<u8> {
    let vocabulary: Value = SYNONYM_GROUPS.concat().into_iter().zip(0..).collect();
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece", "vocab": vocabulary, "unk_token": "[UNK]",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
    });
    tokenizer.to_string().into()
}

/// Encodes a graph with one `Gather` from a table, in which each known group has its own axis.
pub(crate) fn build_weights() -> Vec<u8> {
    fn encode_varint(number: usize) -> Vec<u8> {
        if number < 128 {
            vec![number as u8]
        } else {
            [vec![number as u8 | 128], encode_varint(number >> 7)].concat()
        }
    }
    let encode_number =
        |field: usize, value: usize| [encode_varint(field << 3), encode_varint(value)].concat();
    let encode_bytes = |field: usize, value: &[u8]| {
        [encode_varint(field << 3 | 2), encode_varint(value.len()), value.into()].concat()
    };

    let rows =
        SYNONYM_GROUPS.iter().enumerate().flat_map(|(group, words)| vec![group; words.len()]);
    let values =
        rows.flat_map(|group| (1..SYNONYM_GROUPS.len()).map(move |axis| f32::from(axis == group)));
    let values: Vec<_> = values.flat_map(f32::to_le_bytes).collect();
    let shape = [
        encode_number(1, SYNONYM_GROUPS.concat().len()),
        encode_number(1, SYNONYM_GROUPS.len() - 1),
    ]
    .concat();
    let table =
        [shape, encode_number(2, 1), encode_bytes(8, b"table"), encode_bytes(9, &values)].concat();
    let node = [
        encode_bytes(1, b"table"),
        encode_bytes(1, b"input_ids"),
        encode_bytes(2, b"states"),
        encode_bytes(4, b"Gather"),
    ]
    .concat();
    let (input, output) = (encode_bytes(1, b"input_ids"), encode_bytes(1, b"states"));
    let graph = [
        encode_bytes(1, &node),
        encode_bytes(5, &table),
        encode_bytes(11, &input),
        encode_bytes(12, &output),
    ]
    .concat();
    [encode_number(1, 8), encode_bytes(7, &graph), encode_bytes(8, &encode_number(2, 17))].concat()
}

/// Starts a hub that serves the model under any name, with `served_weights` behind a redirect.
///
/// The model's owner selects a special case: `renamed` and `cyclic` redirect, `unversioned` reports
/// no commit, and `portal` has an HTML page as its tokenizer.
pub(crate) fn start_hub(served_weights: Vec<u8>) -> MockServer {
    let digest = Sha256::digest(build_weights());
    let hash: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    MockServer::start(move |request| {
        let path = request.path();
        let (owner, file_name) =
            (path.split('/').nth(1).unwrap(), path.rsplit('/').next().unwrap());
        let build_redirect = |location: &str| Response::new(307).with_header("location", location);
        let response = match (owner, file_name) {
            ("renamed", _) => return build_redirect(&path.replace("renamed", "mock")),
            ("cyclic", _) => return build_redirect(path),
            ("storage", _) => {
                let response = Response::new(200).with_body(served_weights.clone());
                return response.with_header("etag", format!("\"{}\"", "e".repeat(64)));
            }
            ("portal", _) => return Response::new(200).with_body("<html>"),
            (_, "tokenizer.json") => Response::new(200).with_body(build_tokenizer()),
            (_, "model.onnx") => {
                build_redirect("/storage/blob").with_header("x-linked-etag", format!("\"{hash}\""))
            }
            _ => Response::new(404),
        };
        if owner == "unversioned" {
            response
        } else {
            response.with_header("x-repo-commit", COMMIT)
        }
    })
}
