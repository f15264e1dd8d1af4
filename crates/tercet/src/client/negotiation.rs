//! Protocol version negotiation, by `server/discover` or by the `initialize` handshake.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::timeout;

use super::builder::Builder;
use super::channel::{Channel, Request};
use super::error::ErrorKind;
use super::lists::Definition;
use super::message_router::{MessageRouter, Reply};
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::Message;
use crate::protocol::{
    Capabilities, Feature, Implementation, Prompt, Resource, Revision, RpcError, Tool, meta, method,
};
use crate::provider::Requester;
use crate::text::truncate_for_message;

/// The delay after which `initialize` is sent too. Some old servers ignore unknown methods.
const HANDSHAKE_DELAY: Duration = Duration::from_millis(500);
/// Over HTTP nearly all servers respond, and latency can be high.
const HTTP_HANDSHAKE_DELAY: Duration = Duration::from_secs(5);
/// The timeout of a request for a list that the server has not declared, and may never answer.
const UNDECLARED_LIST_TIMEOUT: Duration = Duration::from_secs(3);

/// The negotiated revision, and what the server declares about itself.
pub(super) struct ServerInfo {
    pub revision: Revision,
    pub capabilities: Capabilities,
    pub extensions: RawObject,
    /// Whether a tool call can be a task of revision 2025-11-25.
    pub has_legacy_tasks: bool,
    pub instructions: Option<String>,
    pub implementation: Option<Implementation>,
}

impl ServerInfo {
    fn new(revision: Revision, result: &RawObject, implementation: Option<RawJson>) -> Self {
        let declared = result.get("capabilities").and_then(RawJson::to_object).unwrap_or_default();
        // One malformed capability must not discard the others.
        let decode_feature = |name| {
            declared
                .get_non_null(name)
                .map(|feature| feature.decode::<Feature>().unwrap_or_default())
        };
        Self {
            revision,
            capabilities: Capabilities {
                tools: decode_feature("tools"),
                resources: decode_feature("resources"),
                prompts: decode_feature("prompts"),
                completions: decode_feature("completions"),
                logging: decode_feature("logging"),
            },
            extensions: declared.get("extensions").and_then(RawJson::to_object).unwrap_or_default(),
            has_legacy_tasks: revision.has_handshake() && declared.get_non_null("tasks").is_some(),
            instructions: result.get_str("instructions").map(Into::into),
            implementation: implementation.and_then(|json| json.try_into().ok()),
        }
    }
}

/// The result of `server/discover`.
enum Discovery {
    Stateless(ServerInfo),
    /// The server needs a handshake, in which to request this revision.
    Handshake(Revision),
    /// The server responded with this 401 or 403. Some do so to any request before `initialize`.
    Unauthorized(ErrorKind),
}

pub(super) struct Negotiator<'a> {
    pub channel: &'a Arc<Channel>,
    pub settings: &'a Builder,
}

impl Negotiator<'_> {
    /// Negotiates `revision` or, without one, the newest that the server supports.
    pub(super) async fn negotiate(
        &self,
        revision: Option<Revision>,
    ) -> Result<ServerInfo, ErrorKind> {
        match revision {
            None => self.negotiate_newest().await,
            Some(revision) if revision.has_handshake() => self.send_initialize(revision).await,
            Some(revision) => match self.send_discover().await? {
                Discovery::Stateless(server) => Ok(server),
                Discovery::Unauthorized(error) => Err(error),
                Discovery::Handshake(_) => {
                    Err(ErrorKind::Invalid(format!("no confirmation that it supports {revision}")))
                }
            },
        }
    }

    async fn negotiate_newest(&self) -> Result<ServerInfo, ErrorKind> {
        let is_http = self.channel.transport.is_streamable_http();
        let delay = if is_http { HTTP_HANDSHAKE_DELAY } else { HANDSHAKE_DELAY };
        let mut discovery = pin!(self.send_discover());
        if let Ok(result) = timeout(delay, &mut discovery).await {
            return match result? {
                Discovery::Stateless(server) => Ok(server),
                Discovery::Handshake(revision) => self.send_initialize(revision).await,
                Discovery::Unauthorized(error) => {
                    self.send_initialize(Revision::LATEST_HANDSHAKE).await.or(Err(error))
                }
            };
        }

        // The server either ignores `server/discover` or is still starting, so both requests race.
        let handshake = pin!(self.send_initialize(Revision::LATEST_HANDSHAKE));
        match select(discovery, handshake).await {
            Either::Left((result, handshake)) => match result? {
                Discovery::Handshake(_) => handshake.await,
                Discovery::Unauthorized(error) => handshake.await.or(Err(error)),
                Discovery::Stateless(server) if is_http => Ok(server),
                Discovery::Stateless(server) => {
                    let Ok(Ok(initialized)) = timeout(delay, handshake).await else {
                        return Ok(server);
                    };
                    // A server that supports both may stay in the revision that it negotiated last.
                    match timeout(delay, self.send_discover()).await {
                        Ok(Ok(Discovery::Stateless(server))) => Ok(server),
                        _ => Ok(initialized),
                    }
                }
            },
            Either::Right((
                Err(error @ (ErrorKind::Rpc(_) | ErrorKind::Status { .. })),
                discovery,
            )) => {
                // On HTTP, `server/discover` may be waiting for the user to log in.
                let delay = if is_http { self.settings.timeouts.request() } else { delay };
                match timeout(delay, discovery).await {
                    Ok(Ok(Discovery::Stateless(server))) => Ok(server),
                    _ => Err(error),
                }
            }
            Either::Right((result, _)) => result,
        }
    }

    /// Any response other than that of revision 2026-07-28 indicates a handshake revision.
    async fn send_discover(&self) -> Result<Discovery, ErrorKind> {
        let params = RawObject::new().with("_meta", self.build_meta());
        let request = Request::new(method::DISCOVER, params);
        let is_http = self.channel.transport.is_streamable_http();
        // A rejection that lists this revision as supported is retried once.
        for _ in 0..2 {
            let reply = self.send_request(request.clone(), Revision::LATEST).await;
            let versions: Option<Vec<String>> = match &reply {
                Ok(result) => result.get_decoded("supportedVersions"),
                Err(ErrorKind::Rpc(error)) if error.code() == RpcError::UNSUPPORTED_VERSION => {
                    error.data().and_then(|data| data.get("supported")?.decode().ok())
                }
                Err(error) if is_unauthorized(error) => {
                    return Ok(Discovery::Unauthorized(error.clone()));
                }
                Err(ErrorKind::Rpc(_) | ErrorKind::Invalid(_) | ErrorKind::Status { .. }) => None,
                // On HTTP, a dropped connection does not affect the next request.
                Err(ErrorKind::Disconnected(_)) if is_http => None,
                Err(error) => return Err(error.clone()),
            };
            let Some(versions) = versions else { break };
            let newest = versions.iter().filter_map(|name| Revision::parse(name)).max();
            let revision = newest.ok_or_else(|| build_version_error(&versions.join(", ")))?;
            if revision.has_handshake() {
                return Ok(Discovery::Handshake(revision));
            } else if let Ok(result) = reply {
                let implementation = result.get("_meta").and_then(|meta| meta.get(meta::SERVER));
                return Ok(Discovery::Stateless(ServerInfo::new(
                    revision,
                    &result,
                    implementation,
                )));
            }
        }
        Ok(Discovery::Handshake(Revision::LATEST_HANDSHAKE))
    }

    async fn send_initialize(&self, requested: Revision) -> Result<ServerInfo, ErrorKind> {
        let roots =
            self.settings.roots.as_ref().map(|_| RawObject::new().with("listChanged", true));
        let capabilities = self.settings.capabilities.as_json().to_object().unwrap_or_default();
        let params = RawObject::new()
            .with("protocolVersion", requested.as_str())
            .with("capabilities", capabilities.with_some("roots", roots))
            .with("clientInfo", self.settings.client_info.clone());
        let result = self.send_request(Request::new(method::INITIALIZE, params), requested).await?;
        let version = result.get_str("protocolVersion").ok_or_else(|| {
            ErrorKind::Invalid("a reply to `initialize` without a `protocolVersion`".into())
        })?;
        let revision = Revision::parse(&version).ok_or_else(|| build_version_error(&version))?;
        let initialized = Message::notification(method::INITIALIZED, RawObject::new());
        if let Some(future) = self.channel.send_message(initialized, revision) {
            future.await?;
        }
        Ok(ServerInfo::new(revision, &result, result.get("serverInfo").cloned()))
    }

    /// Adds the capability for tools if `server` lists some without it. A server that declares no
    /// list at all is also asked for its prompts and resources.
    pub(super) async fn add_undeclared_features(&self, server: &mut ServerInfo) {
        let Capabilities { tools, prompts, resources, .. } = &mut server.capabilities;
        if tools.is_some() {
            return;
        }
        let revision = server.revision;
        let declares_no_list = prompts.is_none() && resources.is_none();
        let detect_tools = self.detect_feature::<Tool>(revision);
        if declares_no_list {
            let detect_prompts = self.detect_feature::<Prompt>(revision);
            let detect_resources = self.detect_feature::<Resource>(revision);
            (*tools, *prompts, *resources) =
                tokio::join!(detect_tools, detect_prompts, detect_resources);
        } else {
            *tools = detect_tools.await;
        }
    }

    /// Returns the capability for the list of `T`, if the first page of that list has an item.
    async fn detect_feature<T: Definition>(&self, revision: Revision) -> Option<Feature> {
        let meta = (!revision.has_handshake()).then(|| self.build_meta());
        let request = Request::new(T::METHOD, RawObject::new().with_some("_meta", meta));
        let limit = UNDECLARED_LIST_TIMEOUT.min(self.settings.timeouts.request());
        let page = timeout(limit, self.send_request(request, revision)).await.ok()?.ok()?;
        (!page.get(T::LIST_KEY)?.to_array()?.is_empty()).then_some(Feature::STATIC)
    }

    fn build_meta(&self) -> RawObject {
        add_protocol_meta(RawObject::new(), &self.channel.router, RawJson::EMPTY_OBJECT)
    }

    /// Sends a negotiation request, for which the server is never sent a cancellation.
    async fn send_request(&self, request: Request<'_>, revision: Revision) -> Reply {
        let id =
            self.channel.router.register_request(request.method, Requester::default(), false)?;
        let mut exchange = self.channel.start_exchange(id, request, revision);
        exchange.sends_cancellation = false;
        exchange.wait_for_reply().await.map_err(|error| match error {
            ErrorKind::Rejected { error, .. } => ErrorKind::Rpc(error),
            error => error,
        })
    }
}

/// Whether `error` is a 401 or 403 response that has not started a login.
fn is_unauthorized(error: &ErrorKind) -> bool {
    matches!(error, ErrorKind::Status { status, .. } if matches!(status.as_u16(), 401 | 403))
        || error.is_unanswered_challenge()
}

fn build_version_error(versions: &str) -> ErrorKind {
    ErrorKind::Incompatible(truncate_for_message(versions).into())
}

/// Adds the `_meta` keys that revision 2026-07-28 requires in every request.
pub(super) fn add_protocol_meta(
    meta: RawObject,
    router: &MessageRouter,
    capabilities: RawJson,
) -> RawObject {
    meta.with(meta::VERSION, RawJson::from_static(r#""2026-07-28""#))
        .with_some(meta::CLIENT, router.client_info.clone())
        .with(meta::CAPABILITIES, capabilities)
}
