//! JSON-RPC messages and their framing. The envelope's members alone determine a message's kind,
//! and payloads stay unparsed.

mod lines;
#[cfg(feature = "web")]
pub(crate) mod sse;

use std::borrow::Cow;

use crate::json::scan::{self, Scanner, SplitKeys};
use crate::json::{RawJson, RawObject, Text};
use crate::protocol::{RpcError, method};

pub(crate) use lines::LineReader;

/// How much of an oversized message is searched for its id.
const MAX_ID_SEARCH_BYTES: usize = 64 << 10;
/// The objects that every consumer of a message splits, and so are split in the first pass.
const SPLIT_KEYS: SplitKeys<'_> = &[&["params", "result"], &["_meta"]];
/// Maximum number of members of those objects and items of a batch, since each takes memory.
const MAX_PARTS: usize = 250_000;

/// Limits on the messages that a peer may send.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Maximum size of one message. The default is 32 MiB.
    pub message_bytes: usize,
    /// Maximum nesting depth of arrays and objects in a message. The default is 128.
    pub nesting: usize,
    /// Maximum concurrent requests on one stdio connection, or in one batch. The default is 1,024.
    pub requests_in_flight: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message_bytes: 32 << 20, nesting: 128, requests_in_flight: 1024 }
    }
}

/// A request id or progress token: a string, or an integer of any size. It is echoed verbatim.
#[derive(Clone, Debug)]
pub(crate) struct Id(RawJson);

impl Id {
    pub(crate) fn new(json: &RawJson) -> Option<Self> {
        let text = json.text();
        let is_valid =
            text.starts_with('"') || text.bytes().all(|b| b.is_ascii_digit() || b == b'-');
        is_valid.then(|| Self(json.clone()))
    }

    /// Returns the id if it is a `u64`, as all ids that this crate issues are.
    pub(crate) fn as_u64(&self) -> Option<u64> {
        self.0.text().parse().ok()
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        match (self.0.as_str(), other.0.as_str()) {
            (None, None) => self.0 == other.0,
            (left, right) => left == right,
        }
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self(number.into())
    }
}

impl From<Id> for RawJson {
    fn from(id: Id) -> Self {
        id.0
    }
}

#[derive(Debug)]
pub(crate) enum Message {
    Request(Request),
    Notification(Notification),
    Response(Response),
    /// A batch, which only revision 2025-03-26 has. The items are not yet validated as messages.
    Batch(Vec<RawJson>),
}

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub id: Id,
    pub method: Cow<'static, str>,
    pub params: RawObject,
}

#[derive(Debug)]
pub(crate) struct Notification {
    pub method: Cow<'static, str>,
    pub params: RawObject,
}

#[derive(Debug)]
pub(crate) struct Response {
    /// `None` if the request was malformed and had no readable id.
    pub id: Option<Id>,
    pub result: Result<RawJson, RpcError>,
}

impl Message {
    pub(crate) fn notification(method: &'static str, params: RawObject) -> Self {
        Self::Notification(Notification { method: method.into(), params })
    }

    pub(crate) fn error(id: Option<Id>, error: RpcError) -> Self {
        Self::Response(Response { id, result: Err(error) })
    }

    /// Appends the message to `out` as one line, without a line ending.
    pub(crate) fn write_to(&self, out: &mut Vec<u8>) {
        let write_prefix = |id: Option<&Id>, key: &str, out: &mut Vec<u8>| {
            out.extend_from_slice(br#"{"jsonrpc":"2.0""#);
            if let Some(Id(id)) = id {
                out.extend_from_slice(br#","id":"#);
                id.write_to(out);
            }
            out.extend_from_slice(key.as_bytes());
        };
        let write_call = |id, method: &str, params: &RawObject, out: &mut Vec<u8>| {
            write_prefix(id, r#","method":"#, out);
            crate::json::write_string(method, out);
            if !params.is_empty() {
                out.extend_from_slice(br#","params":"#);
                params.write_to(out);
            }
        };
        match self {
            Self::Request(call) => write_call(Some(&call.id), &call.method, &call.params, out),
            Self::Notification(call) => write_call(None, &call.method, &call.params, out),
            Self::Response(Response { id, result: Ok(result) }) => {
                write_prefix(id.as_ref(), r#","result":"#, out);
                result.write_to(out);
            }
            Self::Response(Response { id, result: Err(error) }) => {
                write_prefix(id.as_ref(), r#","error":"#, out);
                error.to_json().write_to(out);
            }
            Self::Batch(items) => return items.iter().cloned().collect::<RawJson>().write_to(out),
        }
        out.push(b'}');
    }

    /// Estimates the size of the results in a reply, in bytes. It is 0 for other messages.
    pub(crate) fn estimate_result_size(&self) -> usize {
        match self {
            Self::Response(Response { result: Ok(result), .. }) => result.size_hint(),
            Self::Batch(replies) => replies.iter().map(RawJson::size_hint).sum(),
            _ => 0,
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(1024);
        self.write_to(&mut out);
        out
    }
}

impl From<Message> for RawJson {
    fn from(message: Message) -> Self {
        let text = String::from_utf8(message.to_bytes()).expect("JSON is written from strings");
        Self::from_validated(text.into())
    }
}

/// Input that is not a valid message, with the envelope fields that could be recovered.
#[derive(Debug)]
pub(crate) struct MalformedMessage {
    pub id: Option<Id>,
    /// If true, `id` refers to an outgoing request, and must not be echoed in a reply.
    pub is_response: bool,
    pub error: RpcError,
}

impl MalformedMessage {
    fn new(members: &RawObject, error: RpcError) -> Self {
        let has_key = |key| members.get(key).is_some();
        let is_response = !has_key("method") && (has_key("result") || has_key("error"));
        Self { id: members.get("id").and_then(Id::new), is_response, error }
    }

    fn from_raw_bytes(bytes: &[u8], error: RpcError) -> Self {
        let mut members = RawObject::new();
        let text = Text::from(String::from_utf8_lossy(bytes).into_owned());
        let _ = Scanner::new(&text).with_part_budget(MAX_PARTS).scan_object(&mut members, &[]);
        Self::new(&members, error)
    }

    /// Builds the error for a message over the size limit, of which `prefix` has been read.
    pub(crate) fn too_large(prefix: &[u8], limits: &Limits) -> Self {
        let reason = format!(
            "The message is over the limit of {} bytes (`message_bytes`)",
            limits.message_bytes
        );
        Self::from_raw_bytes(
            &prefix[..prefix.len().min(MAX_ID_SEARCH_BYTES)],
            RpcError::invalid_request(reason),
        )
    }

    pub(crate) fn into_reply(self) -> Message {
        Message::error(self.id.filter(|_| !self.is_response), self.error)
    }
}

impl Message {
    /// Parses a message. All of `bytes` is validated, so every part of it is valid JSON.
    pub(crate) fn parse(
        bytes: impl AsRef<[u8]>,
        limits: &Limits,
    ) -> Result<Self, MalformedMessage> {
        Self::from_bytes(bytes, Some(limits))
    }

    /// Like [`parse`](Self::parse), but parses a large message on a blocking thread.
    #[cfg(any(feature = "client", feature = "http-server"))]
    pub(crate) async fn parse_by_size(
        bytes: impl AsRef<[u8]> + Send + 'static,
        limits: Limits,
    ) -> Result<Self, MalformedMessage> {
        crate::run_by_size(bytes.as_ref().len(), move || Self::parse(bytes, &limits)).await
    }

    /// Like [`parse`](Self::parse), but accepts any nesting, and lone surrogates. The caller must
    /// check each part that it passes on.
    #[cfg(feature = "client")]
    pub(crate) fn parse_leniently(bytes: &[u8]) -> Option<Self> {
        Self::from_bytes(bytes, None).ok()
    }

    /// Without `limits`, neither nesting nor surrogate pairs are checked.
    fn from_bytes(
        bytes: impl AsRef<[u8]>,
        limits: Option<&Limits>,
    ) -> Result<Self, MalformedMessage> {
        let text = simdutf8::basic::from_utf8(bytes.as_ref()).map_err(|_| {
            let error = RpcError::parse_error("the message is not valid UTF-8");
            MalformedMessage::from_raw_bytes(bytes.as_ref(), error)
        })?;
        // Some Windows shells prepend a byte order mark to piped text.
        Self::from_text(&text.trim_start_matches('\u{FEFF}').trim_ascii().into(), limits)
    }

    fn from_text(text: &Text, limits: Option<&Limits>) -> Result<Self, MalformedMessage> {
        let (mut scanner, mut members, mut batch) =
            (Scanner::new(text).with_part_budget(MAX_PARTS), RawObject::new(), None);
        let scan_result = match text.as_bytes().first() {
            Some(b'{') => scanner.scan_object(&mut members, SPLIT_KEYS),
            Some(b'[') => scanner.scan_array().map(|items| batch = Some(items)),
            _ => scanner.scan_value().map(drop),
        };
        let error = if scan_result.and_then(|()| scanner.expect_end()).is_err() {
            RpcError::parse_error(scan::find_syntax_error(text))
        } else if let Some(limits) = limits.filter(|limits| scanner.max_depth > limits.nesting) {
            let reason = format!(
                "The message nests deeper than the limit of {} (`nesting`)",
                limits.nesting
            );
            RpcError::invalid_request(reason)
        } else if scanner.part_budget == 0 {
            let reason = format!("The message's envelope has {MAX_PARTS} parts or more");
            RpcError::invalid_request(reason)
        } else if scanner.has_lone_surrogate && limits.is_some() {
            RpcError::parse_error("a string contains half of a surrogate pair")
        } else if scanner.has_line_break {
            return Self::from_text(&scan::minify_json(text), limits);
        } else {
            return batch
                .map_or_else(|| Self::from_members(members), |items| Ok(Self::Batch(items)));
        };
        Err(MalformedMessage::new(&members, error))
    }

    /// Parses one item of a batch.
    pub(crate) fn from_item(item: &RawJson) -> Result<Self, MalformedMessage> {
        Self::from_members(item.to_object().unwrap_or_default())
    }

    fn from_members(mut members: RawObject) -> Result<Self, MalformedMessage> {
        take_message(&mut members).map_err(|reason| {
            let error = RpcError::invalid_request(format!("Invalid message: {reason}"));
            MalformedMessage::new(&members, error)
        })
    }
}

/// Builds a message from `members`. On an error, those that [`MalformedMessage`] reads remain.
fn take_message(members: &mut RawObject) -> Result<Message, &'static str> {
    if members.get_str("jsonrpc").as_deref() != Some("2.0") {
        return Err(r#"it must be an object with "jsonrpc":"2.0""#);
    }
    let parse_id = |id: &RawJson| Id::new(id).ok_or("`id` must be a string or an integer");
    // Some serialisers write both `result` and `error`, with `null` for the unused one.
    let (result, error) = match (members.get("result"), members.get("error")) {
        (Some(result), Some(error)) if error.is_null() => (Some(result), None),
        (Some(result), Some(error)) if result.is_null() => (None, Some(error)),
        pair => pair,
    };
    let error = match (members.get("method"), result, error) {
        (Some(name), None, None) => {
            let name = name.as_str().ok_or("`method` must be a string")?;
            let method =
                method::find_known(&name).map_or_else(|| name.into_owned().into(), Cow::Borrowed);
            let params = match members.remove("params").filter(|params| !params.is_null()) {
                Some(params) => params.into_object().ok_or("`params` must be an object")?,
                None => RawObject::new(),
            };
            return Ok(match members.get("id") {
                Some(id) => Message::Request(Request { id: parse_id(id)?, method, params }),
                None => Message::Notification(Notification { method, params }),
            });
        }
        (None, Some(_), None) if members.get("id").is_some() => None,
        (None, Some(_), None) => return Err("a result needs an `id`"),
        (None, None, Some(error)) => {
            Some(RpcError::from_json(error).ok_or("`error` needs a `code` and a `message`")?)
        }
        _ => return Err("it must have exactly one of `method`, `result` and `error`"),
    };
    let id = members.get_non_null("id").map(parse_id).transpose()?;
    let result = error.map_or_else(|| Ok(members.remove("result").expect("it was matched")), Err);
    Ok(Message::Response(Response { id, result }))
}
