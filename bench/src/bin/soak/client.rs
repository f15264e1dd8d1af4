//! A client for the modern or the handshake revision, with one request in flight.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::http::{Connection, ResponseHead};

pub(crate) const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
/// The number of callers, each of which has its own token.
pub(crate) const CALLER_COUNT: usize = 7;

/// Returns the token that `caller` sends with every request.
fn get_token(caller: usize) -> String {
    format!("the-token-of-soak-caller-{caller}")
}

/// Returns the lines of a configuration that give each caller access to everything.
pub(crate) fn build_token_config() -> String {
    let format_line = |caller| {
        format!("http.tokens.c{caller} = {{ token = '{}', scopes = ['*'] }}\n", get_token(caller))
    };
    (0..CALLER_COUNT).map(format_line).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Revision {
    Modern,
    Handshake,
}

impl Revision {
    pub(crate) fn alternate(index: usize) -> Self {
        [Self::Modern, Self::Handshake][index % 2]
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Modern => "2026-07-28",
            Self::Handshake => "2025-11-25",
        }
    }
}

pub(crate) struct Client {
    pub(crate) revision: Revision,
    pub(crate) connection: Connection,
    /// Every client counts from 1, so that ids collide as they do in production.
    pub(crate) last_id: u64,
    address: SocketAddr,
    caller: usize,
    session: Option<String>,
}

impl Client {
    pub(crate) fn connect(address: SocketAddr, revision: Revision, caller: usize) -> Result<Self> {
        let connection = Connection::open(address)?;
        let mut client = Self { revision, connection, last_id: 0, address, caller, session: None };
        if revision == Revision::Handshake {
            let params = json!({
                "protocolVersion": revision.as_str(),
                "capabilities": {"elicitation": {}},
                "clientInfo": {"name": "soak", "version": "1"},
            });
            client.send_request("initialize", params)?;
            let (head, reply) = client.read_reply()?;
            client.session = Some(head.session.with_context(|| format!("no session: {reply}"))?);
            client.send_notification("notifications/initialized", json!({}))?;
        }
        Ok(client)
    }

    /// Returns a client with the same session on a new connection.
    pub(crate) fn reconnect(&self) -> Result<Self> {
        let (connection, session) = (Connection::open(self.address)?, self.session.clone());
        Ok(Self { connection, session, ..*self })
    }

    /// Returns a new client of the modern revision, for the same caller.
    pub(crate) fn connect_modern(&self) -> Result<Self> {
        Self::connect(self.address, Revision::Modern, self.caller)
    }

    /// Returns a new client of the modern revision, for a different caller.
    pub(crate) fn connect_other_caller(&self) -> Result<Self> {
        Self::connect(self.address, Revision::Modern, (self.caller + 1) % CALLER_COUNT)
    }

    /// Sends a request, and returns the whole JSON-RPC response after checking its id.
    pub(crate) fn get_reply(&mut self, method: &str, params: Value) -> Result<Value> {
        self.send_request(method, params)?;
        let (head, reply) = self.read_reply()?;
        ensure!(reply["id"] == self.last_id, "HTTP {} with the wrong id: {reply}", head.status);
        Ok(reply)
    }

    pub(crate) fn call_tool(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        self.get_reply("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub(crate) fn send_request(&mut self, method: &str, params: Value) -> Result<()> {
        let request = self.encode_request(method, params);
        self.connection.send_bytes(&request)
    }

    /// Reads an HTTP response that contains exactly one message.
    pub(crate) fn read_reply(&mut self) -> Result<(ResponseHead, Value)> {
        let head = self.connection.read_head()?;
        let mut messages = self.connection.read_messages(&head)?;
        ensure!(messages.len() == 1, "HTTP {} with {messages:?}", head.status);
        Ok((head, messages.remove(0)))
    }

    pub(crate) fn send_notification(&mut self, method: &str, params: Value) -> Result<()> {
        let message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        self.connection.send_bytes(&self.encode_http_request("POST", "", &message.to_string()))?;
        let status = self.connection.read_head()?.status;
        ensure!(status == 202, "{method} got HTTP {status}");
        Ok(())
    }

    /// Turns the connection into a stream of changes to the tool list and to `uri`.
    pub(crate) fn subscribe(&mut self, uri: &str) -> Result<()> {
        match self.revision {
            Revision::Modern => {
                self.send_request("subscriptions/listen", build_listen_params([uri]))?
            }
            Revision::Handshake => {
                let reply = self.get_reply("resources/subscribe", json!({"uri": uri}))?;
                ensure!(reply["result"].is_object(), "no subscription: {reply}");
                self.connection.send_bytes(&self.encode_http_request("GET", "", ""))?;
            }
        }
        let status = self.connection.read_head()?.status;
        ensure!(status == 200, "a subscription got HTTP {status}");
        if self.revision == Revision::Modern {
            self.wait_for_message("notifications/subscriptions/acknowledged")?;
        }
        Ok(())
    }

    /// Reads the stream up to the next message with this method.
    pub(crate) fn wait_for_message(&mut self, method: &str) -> Result<Value> {
        loop {
            let message = self.connection.read_event()?.context("the stream ended")?;
            if message["method"] == method {
                return Ok(message);
            }
        }
    }

    /// Ends the session, if there is one.
    pub(crate) fn close_session(mut self) -> Result<()> {
        if self.session.is_some() {
            self.connection.send_bytes(&self.encode_http_request("DELETE", "", ""))?;
            let status = self.connection.read_head()?.status;
            ensure!(matches!(status, 200 | 204), "ending a session got HTTP {status}");
        }
        Ok(())
    }

    /// Encodes a request with the next id.
    pub(crate) fn encode_request(&mut self, method: &str, mut params: Value) -> Vec<u8> {
        let mut mcp_headers = String::new();
        if self.revision == Revision::Modern {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = self.revision.as_str().into();
            if meta[CAPABILITIES_KEY].is_null() {
                meta[CAPABILITIES_KEY] = json!({});
            }
            mcp_headers = format!("mcp-method: {method}\r\n");
            if let Some(name) =
                ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str())
            {
                mcp_headers += &format!("mcp-name: {name}\r\n");
            }
        }
        self.last_id += 1;
        let id = self.last_id;
        let body =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
        self.encode_http_request("POST", &mcp_headers, &body)
    }

    pub(crate) fn encode_http_request(
        &self,
        http_method: &str,
        headers: &str,
        body: &str,
    ) -> Vec<u8> {
        let session = self.session.as_ref().map(|id| format!("mcp-session-id: {id}\r\n"));
        format!(
            "{http_method} /mcp HTTP/1.1\r\nhost: {}\r\naccept: application/json, text/event-stream\r\n\
             authorization: Bearer {}\r\ncontent-type: application/json\r\n\
             mcp-protocol-version: {}\r\n{}{headers}content-length: {}\r\n\r\n{body}",
            self.address,
            get_token(self.caller),
            self.revision.as_str(),
            session.unwrap_or_default(),
            body.len(),
        )
        .into_bytes()
    }
}

/// Builds the parameters of `subscriptions/listen`, for the tool list and `uris`.
pub(crate) fn build_listen_params(uris: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    let uris = Value::from_iter(uris);
    json!({"notifications": {"toolsListChanged": true, "resourceSubscriptions": uris}})
}

/// Returns the first text of a tool, resource or prompt result, or `None` for an error.
pub(crate) fn get_text(reply: &Value) -> Option<&str> {
    let result = Some(&reply["result"]).filter(|result| result["isError"] != true)?;
    [&result["content"][0], &result["contents"][0], &result["messages"][0]["content"]]
        .into_iter()
        .find_map(|block| block["text"].as_str())
}
