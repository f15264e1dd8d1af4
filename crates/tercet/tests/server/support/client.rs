//! One client for every transport and revision, so that a test is written once.

use std::collections::HashMap;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tercet::Server;
use tercet::server::{HttpService, MemoryPeer, Source};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{
    HANDSHAKE_REVISION, MODERN_REVISION, Post, build_initialize, build_modern_request,
    build_notification, build_request, with_timeout,
};

#[derive(Clone, Copy, Debug)]
enum Transport {
    Stream,
    HttpConnection,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ClientMode {
    transport: Transport,
    revision: &'static str,
}

pub(crate) const MODES: [ClientMode; 4] = [
    ClientMode { transport: Transport::Stream, revision: MODERN_REVISION },
    ClientMode { transport: Transport::HttpConnection, revision: MODERN_REVISION },
    ClientMode { transport: Transport::Stream, revision: HANDSHAKE_REVISION },
    ClientMode { transport: Transport::HttpConnection, revision: HANDSHAKE_REVISION },
];

impl ClientMode {
    /// Returns the modes of both transports at `revision`.
    pub(crate) fn for_revision(revision: &'static str) -> [Self; 2] {
        [Transport::Stream, Transport::HttpConnection].map(|transport| Self { transport, revision })
    }

    pub(crate) fn is_modern(self) -> bool {
        self.revision == MODERN_REVISION
    }

    pub(crate) async fn connect(self, server: Server<impl Source>) -> Client {
        self.connect_with(server, json!({"elicitation": {}})).await
    }

    pub(crate) async fn connect_with(
        self,
        server: Server<impl Source>,
        capabilities: Value,
    ) -> Client {
        // The output of a failing test then ends with its mode.
        println!("{self:?}");
        let connection = match self.transport {
            Transport::Stream => Connection::Stream(server.in_memory().unwrap()),
            Transport::HttpConnection => {
                Connection::HttpConnection(HttpConnection::new(server.into_service().unwrap()))
            }
        };
        let mut client =
            Client { mode: self, connection, capabilities, last_id: 0, server_info: json!({}) };
        client.server_info = client.negotiate_revision().await["result"].take();
        client
    }
}

pub(crate) struct Client {
    /// The result of `server/discover` or `initialize`.
    pub server_info: Value,
    mode: ClientMode,
    connection: Connection,
    capabilities: Value,
    last_id: u64,
}

enum Connection {
    Stream(MemoryPeer),
    HttpConnection(HttpConnection),
}

impl Client {
    async fn negotiate_revision(&mut self) -> Value {
        if self.mode.is_modern() {
            return self.send_request("server/discover", json!({})).await;
        }
        let request = build_initialize(self.mode.revision, &self.capabilities);
        let reply = if let Connection::HttpConnection(http) = &mut self.connection {
            let mut reply = Post::new(&request).send_to(&http.service).await;
            http.session_id = reply.header("mcp-session-id").map(Into::into);
            http.start_exchange(Post::from_method(Method::GET));
            reply.expect_message().await
        } else {
            self.send_message(request).await;
            self.receive_message().await
        };
        self.send_message(build_notification("notifications/initialized", json!({}))).await;
        reply
    }

    pub(crate) async fn send_message(&mut self, message: Value) {
        match &mut self.connection {
            Connection::Stream(peer) => peer.send(message.to_string()).await.unwrap(),
            Connection::HttpConnection(http) if message.is_array() && self.mode.is_modern() => {
                http.start_exchange(
                    Post::new(&message).with_header("mcp-protocol-version", MODERN_REVISION),
                );
            }
            Connection::HttpConnection(http) => http.start_exchange(Post::new(&message)),
        }
    }

    pub(crate) async fn receive_message(&mut self) -> Value {
        match &mut self.connection {
            Connection::Stream(peer) => super::read_message(peer).await,
            Connection::HttpConnection(http) => with_timeout(http.receiver.recv()).await.unwrap(),
        }
    }

    /// Returns all messages received until none arrives for one second of the paused clock.
    pub(crate) async fn drain_messages(&mut self) -> Vec<Value> {
        let mut messages = Vec::new();
        while let Ok(message) =
            tokio::time::timeout(Duration::from_secs(1), self.receive_message()).await
        {
            messages.push(message);
        }
        messages
    }

    /// Sends a request without waiting for its reply, and returns its id.
    pub(crate) async fn start_request(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        if self.mode.is_modern() {
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
            self.send_message(build_modern_request(id, method, params)).await;
        } else {
            self.send_message(build_request(id, method, params)).await;
        }
        if let Connection::HttpConnection(http) = &mut self.connection {
            http.request_tasks.insert(id, http.response_tasks.pop().unwrap());
        }
        id
    }

    /// Sends a request, and returns its reply. Panics if another message arrives first.
    pub(crate) async fn send_request(&mut self, method: &str, params: Value) -> Value {
        let id = self.start_request(method, params).await;
        let reply = self.receive_message().await;
        assert!(reply["id"] == id && reply.get("method").is_none(), "not the reply: {reply}");
        reply
    }

    pub(crate) async fn call_tool(&mut self, tool: &str, arguments: Value) -> Value {
        self.send_request("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    pub(crate) async fn read_resource(&mut self, uri: &str) -> Value {
        self.send_request("resources/read", json!({"uri": uri})).await
    }

    /// Cancels the request `id`, with the mechanism of this transport and revision.
    pub(crate) async fn cancel_request(&mut self, id: u64) {
        match &mut self.connection {
            Connection::HttpConnection(http) if self.mode.is_modern() => {
                drop(http.request_tasks.remove(&id))
            }
            _ => {
                self.send_message(build_notification(
                    "notifications/cancelled",
                    json!({"requestId": id}),
                ))
                .await
            }
        }
    }

    /// Sends a request, passes each input request to `respond`, and returns the final reply.
    pub(crate) async fn request_with_input(
        &mut self,
        method: &str,
        mut params: Value,
        mut respond: impl FnMut(&Value) -> Value,
    ) -> Value {
        self.start_request(method, params.clone()).await;
        loop {
            let message = self.receive_message().await;
            if message.get("method").is_some() {
                assert!(!self.mode.is_modern(), "the server sent a request: {message}");
                let result = respond(&message);
                self.send_message(json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
                    .await;
            } else if message["result"]["resultType"] == "input_required" {
                assert!(self.mode.is_modern(), "a handshake revision has no retries: {message}");
                let input_requests =
                    message["result"]["inputRequests"].as_object().into_iter().flatten();
                params["inputResponses"] = Value::Object(
                    input_requests.map(|(key, request)| (key.clone(), respond(request))).collect(),
                );
                params["requestState"] = message["result"]["requestState"].clone();
                self.start_request(method, params.clone()).await;
            } else {
                return message;
            }
        }
    }
}

/// Merges the messages of all open responses into one channel, with backpressure.
struct HttpConnection {
    service: HttpService,
    session_id: Option<String>,
    sender: mpsc::Sender<Value>,
    receiver: mpsc::Receiver<Value>,
    response_tasks: Vec<AbortOnDropHandle<()>>,
    request_tasks: HashMap<u64, AbortOnDropHandle<()>>,
}

impl HttpConnection {
    fn new(service: HttpService) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let (response_tasks, request_tasks) = Default::default();
        Self { service, session_id: None, sender, receiver, response_tasks, request_tasks }
    }

    fn start_exchange(&mut self, post: Post) {
        let post = self.session_id.iter().fold(post, |post, id| post.with_session(id));
        let (service, sender) = (self.service.clone(), self.sender.clone());
        self.response_tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut reply = post.send_to(&service).await;
            while let Some(message) = reply.next_message().await
                && sender.send(message).await.is_ok()
            {}
        })));
    }
}
