//! Determines a request's protocol revision, and what its client has declared.

use super::dispatch::get_string;
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{Id, Request};
use crate::protocol::{ClientCapabilities, LogLevel, Revision, RpcError, RpcResult, meta, method};

/// Limits `capabilities`, since a session stores them for its lifetime.
const MAX_CAPABILITIES_BYTES: usize = 16 << 10;

/// Declared once in `initialize`, or from revision 2026-07-28 in the `_meta` of every request.
#[derive(Clone, Debug)]
pub(super) struct NegotiatedParams {
    pub revision: Revision,
    pub capabilities: ClientCapabilities,
    pub log_level: Option<LogLevel>,
}

impl NegotiatedParams {
    pub(super) fn new(revision: Revision, capabilities: ClientCapabilities) -> Self {
        // In the handshake revisions, the server chooses the level until the client sets one.
        Self { revision, capabilities, log_level: Some(LogLevel::Info) }
    }

    fn from_meta(meta: &RawObject, version: &str) -> RpcResult<Self> {
        let revision =
            Revision::parse(version).ok_or_else(|| RpcError::unsupported_version(version))?;
        let capabilities = meta.get(meta::CAPABILITIES).cloned().and_then(ClientCapabilities::new);
        let capabilities =
            capabilities.ok_or_else(|| build_meta_error(meta::CAPABILITIES, "an object"))?;
        let log_level = meta.get_non_null(meta::LOG_LEVEL).map(RawJson::decode).transpose();
        let log_level = log_level.map_err(|_| build_meta_error(meta::LOG_LEVEL, "a log level"))?;
        Ok(Self { revision, capabilities, log_level })
    }

    /// Reads `params`. An unknown or non-handshake revision falls back to `LATEST_HANDSHAKE`.
    fn from_initialize(params: &RawObject) -> RpcResult<Self> {
        let requested = get_string(params, "protocolVersion")?;
        let revision = Revision::parse(&requested).filter(|revision| revision.has_handshake());
        let declared = params.get("capabilities").map(RawJson::text).unwrap_or_default();
        if declared.len() > MAX_CAPABILITIES_BYTES {
            let reason =
                format!("`capabilities` is over the limit of {MAX_CAPABILITIES_BYTES} bytes");
            return Err(RpcError::invalid_params(reason));
        }
        // Copies the text, since a slice would keep the whole message in memory.
        let capabilities = RawJson::parse(declared).ok().and_then(ClientCapabilities::new);
        let revision = revision.unwrap_or(Revision::LATEST_HANDSHAKE);
        Ok(Self::new(revision, capabilities.unwrap_or_default()))
    }
}

/// The negotiated parameters, `_meta` and progress token of one request.
pub(super) struct RequestMetadata {
    pub negotiated: NegotiatedParams,
    pub meta: RawObject,
    pub progress_token: Option<Id>,
}

impl RequestMetadata {
    /// Removes and returns the `_meta` of `request`, or an empty object if it has none.
    pub(super) fn take_meta(request: &mut Request) -> RpcResult<RawObject> {
        let meta = request.params.remove("_meta").filter(|meta| !meta.is_null());
        let meta = meta.map_or(Some(RawObject::new()), RawJson::into_object);
        meta.ok_or_else(|| RpcError::invalid_params("`_meta` must be an object"))
    }

    /// Reads `meta` if it names a revision, and otherwise uses the session's `get_negotiated`.
    pub(super) fn new(
        request: &Request,
        meta: RawObject,
        get_negotiated: impl FnOnce() -> Option<NegotiatedParams>,
    ) -> RpcResult<Self> {
        let negotiated = match (meta.get_str(meta::VERSION), &*request.method) {
            (Some(version), _) => Some(NegotiatedParams::from_meta(&meta, &version)?),
            (None, method::INITIALIZE) => Some(NegotiatedParams::from_initialize(&request.params)?),
            (None, method::DISCOVER) => None,
            (None, method::PING) => get_negotiated().or_else(|| {
                Some(NegotiatedParams::new(Revision::LATEST_HANDSHAKE, Default::default()))
            }),
            (None, _) => get_negotiated(),
        };
        let negotiated = negotiated.ok_or_else(|| {
            build_meta_error(meta::VERSION, "a revision, unless `initialize` came first")
        })?;
        let progress_token = meta.get_non_null(meta::PROGRESS_TOKEN).map(|token| {
            Id::new(token)
                .ok_or_else(|| build_meta_error(meta::PROGRESS_TOKEN, "a string or an integer"))
        });
        Ok(Self { negotiated, progress_token: progress_token.transpose()?, meta })
    }
}

fn build_meta_error(key: &str, expected: &str) -> RpcError {
    RpcError::invalid_params(format!("`{key}` in `_meta` must be {expected}"))
}
