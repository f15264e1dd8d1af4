//! The HTTP+SSE transport of 2024-11-05: one event stream, which names the URL for POSTs.

use std::sync::Arc;

use http::HeaderMap;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{Sender, resolve_in_origin};
use crate::client::error::ErrorKind;
use crate::client::transport::{Headers, SendFuture, Transport};
use crate::jsonrpc::Message;
use crate::jsonrpc::sse::EventParser;
use crate::protocol::Revision;

pub(crate) struct SseTransport {
    sender: Arc<Sender>,
    endpoint: SetOnce<Url>,
    /// The error that ended the event stream.
    stream_error: SetOnce<ErrorKind>,
    closing: CancellationToken,
}

impl SseTransport {
    pub(crate) fn open(sender: Arc<Sender>) -> Arc<dyn Transport> {
        let closing = sender.router.closing.child_token();
        let (endpoint, stream_error) = Default::default();
        let transport = Arc::new(Self { sender, endpoint, stream_error, closing });
        let reader = transport.clone();
        tokio::spawn(async move {
            let result = reader.closing.run_until_cancelled(reader.read_stream()).await;
            let Some(Err(error)) = result else { return };
            let _ = reader.stream_error.set(error);
            if reader.endpoint.initialized() {
                reader.sender.router.report_gap();
            }
        });
        transport
    }

    async fn read_stream(self: &Arc<Self>) -> Result<!, ErrorKind> {
        let (sender, mut parser) = (&self.sender, EventParser::default());
        let mut response = sender.get_events(HeaderMap::new()).await?;
        while let Some(event) = sender.read_event(&mut response, &mut parser).await? {
            if event.kind == "endpoint" {
                let url =
                    resolve_in_origin(&sender.url, String::from_utf8_lossy(&event.data).trim())
                        .ok_or_else(|| {
                            ErrorKind::Invalid("an endpoint at another origin".into())
                        })?;
                let _ = self.endpoint.set(url);
            } else if event.kind.is_empty()
                && let Some(reply) = sender.router.receive_message(event.data, None).await
            {
                sender.router.spawn_send(Some(Box::pin(self.clone().post_message(reply))));
            }
        }
        Err(ErrorKind::Disconnected("closed the connection".into()))
    }

    async fn post_message(self: Arc<Self>, message: Message) -> Result<(), ErrorKind> {
        let endpoint = self.endpoint.wait().await;
        match self.sender.post_message(endpoint, HeaderMap::new(), &message).await? {
            response if response.status().is_success() => Ok(()),
            response => Err(self.sender.read_error(response).await),
        }
    }
}

impl Transport for SseTransport {
    /// A request's reply arrives on the stream, so the request fails when the stream ends.
    fn send_message(
        self: Arc<Self>,
        message: Message,
        _: Revision,
        _: Headers,
    ) -> Option<SendFuture> {
        let is_request = matches!(message, Message::Request(_));
        Some(Box::pin(async move {
            tokio::select! {
                biased;
                error = self.stream_error.wait() => return Err(error.clone()),
                result = self.clone().post_message(message) => result?,
            }
            if is_request { Err(self.stream_error.wait().await.clone()) } else { Ok(()) }
        }))
    }

    fn is_closed(&self) -> bool {
        self.stream_error.initialized()
    }

    fn close_streams(&self) {
        self.closing.cancel();
    }
}
