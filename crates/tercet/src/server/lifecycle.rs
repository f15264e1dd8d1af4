//! Handles a client's messages on any transport: cancellation, panics and batches.

use std::panic::AssertUnwindSafe;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, poll_immediate};

use super::metadata::RequestMetadata;
use super::peer::Peer;
use super::{handshake, modern};
use crate::json::RawJson;
use crate::jsonrpc::{Id, Message, Request, Response};
use crate::protocol::{Revision, RpcError, meta, method};

impl Peer {
    /// Handles `message`, and returns the response if one is due.
    pub(super) async fn handle_message(&self, message: Message) -> Option<Message> {
        match message {
            Message::Request(mut request) => {
                let get_negotiated = || self.session.as_ref()?.negotiated();
                let metadata = RequestMetadata::take_meta(&mut request)
                    .and_then(|meta| RequestMetadata::new(&request, meta, get_negotiated));
                return match metadata {
                    Ok(metadata) => self.handle_request(request, metadata).await,
                    Err(error) => Some(Message::error(Some(request.id), error)),
                };
            }
            Message::Batch(items) => return self.handle_batch(items).await,
            Message::Response(response) => self.session.as_ref()?.deliver_response(response),
            Message::Notification(notification) => match &*notification.method {
                method::INITIALIZED => {
                    self.session.as_ref()?.mark_initialized();
                    self.refresh_roots();
                }
                method::ROOTS_CHANGED => self.refresh_roots(),
                method::CANCELLED => {
                    let id = Id::new(notification.params.get("requestId")?)?;
                    self.session.as_ref()?.cancel_request(&id);
                }
                _ => {}
            },
        }
        None
    }

    /// Handles `request`. Returns `None` if the client cancels it. A panic becomes an error.
    pub(super) async fn handle_request(
        &self,
        request: Request,
        metadata: RequestMetadata,
    ) -> Option<Message> {
        let revision = metadata.negotiated.revision;
        let mut cx = self.create_context(&request, metadata);
        let cancellation = cx.cancellation().clone();
        let _cancel_on_drop = cancellation.drop_guard_ref();
        let future = async {
            match revision.has_handshake() {
                true => handshake::handle_request(self, &request, revision, &mut cx).await,
                false => modern::handle_request(self, &request, &mut cx).await,
            }
        };
        let mut future = pin!(AssertUnwindSafe(future).catch_unwind());

        let session = self.session.as_ref();
        let register = || Some(session?.register_request(&request.id, &cancellation));
        // Most requests finish on the first poll. On a stream, no cancellation is read meanwhile.
        let registration = if self.is_stream { None } else { register() };
        let result = match poll_immediate(&mut future).await {
            Some(result) => result,
            None => {
                let _registration = registration.or_else(register);
                tokio::select! {
                    biased;
                    () = cancellation.cancelled() => {
                        let message =
                            "This request was cancelled because the connection is closing";
                        let error = RpcError::new(RpcError::INTERNAL_ERROR, message);
                        session?.has_ended().then_some(Ok(Err(error)))?
                    }
                    result = future => result,
                }
            }
        };
        let result = result.unwrap_or_else(|_| {
            Err(RpcError::internal(format_args!("`{}` panicked", request.method)))
        });
        let id = Some(request.id.clone());
        Some(Message::Response(Response { id, result: result.map(Into::into) }))
    }

    /// The future is boxed because it is recursive.
    fn handle_batch(&self, items: Vec<RawJson>) -> BoxFuture<'_, Option<Message>> {
        let reject =
            |id, reason: String| Some(Message::error(id, RpcError::invalid_request(reason)));
        Box::pin(async move {
            let negotiated = self.session.as_ref().and_then(|session| session.negotiated());
            if negotiated.is_none_or(|negotiated| negotiated.revision != Revision::V2025_03_26) {
                return reject(None, "Only revision 2025-03-26 has batches".into());
            }
            let max_count = self.endpoint.settings.limits.requests_in_flight;
            if !(1..=max_count).contains(&items.len()) {
                return reject(None, format!("A batch must have 1 to {max_count} messages"));
            }
            let responses = items.iter().map(async |item| match Message::from_item(item) {
                Ok(Message::Request(request)) if declares_revision(&request) => {
                    reject(Some(request.id), "This request cannot be part of a batch".into())
                }
                Ok(message) => self.handle_message(message).await,
                Err(malformed) => Some(malformed.into_reply()),
            });
            let responses: Vec<RawJson> =
                join_all(responses).await.into_iter().flatten().map(Into::into).collect();
            (!responses.is_empty()).then_some(Message::Batch(responses))
        })
    }
}

fn declares_revision(request: &Request) -> bool {
    request.method == method::INITIALIZE
        || request.params.get("_meta").is_some_and(|meta| meta.get(meta::VERSION).is_some())
}
