//! The limits that a client of `tercet serve` can reach.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Cost, Fixture, Limit, Measurement, Work};
use crate::client::{Client, Revision, build_listen_params, build_token_config, get_text};
use crate::server::Server;
use crate::usage::ResourceUsage;
use crate::{retry_until_ok, stored_results, tasks};

const BASE_CONFIG: &str = r#"
folders.files.path = "files"
databases.shop = { url = "demo:shop", ad_hoc = true, max_rows = 100000, max_bytes = 10000000 }
expose.echo = { description = "Echo.", text = "ok{x}", resource = "x://{x}", params.x = {} }
expose.ask = { description = "Ask.", text = "ok", tool = "ask", confirm = true }
expose.cat = { description = "Read.", command = ["cat", "result.txt"], tool = "cat" }
expose.quote = { description = "Quote.", text = "{text}", tool = "quote", params.text = {} }
"#;
/// Below the defaults, so that 16,384 open files suffice.
const HTTP_LIMITS: &str = "http.limits = { connections = 10000, subscriptions = 8192 }\n";

/// Sends requests of the given size, and returns the error message if they are rejected.
pub(super) type SendRequests = fn(&TestServer<'_>, usize) -> Result<Option<String>>;

const fn define_limit(
    name: &'static str,
    maximum: usize,
    expected_texts: &'static [&'static str],
    send: SendRequests,
) -> Limit {
    Limit::new(name, maximum, expected_texts, Work::Requests { send, needs_token: false })
}

pub(super) const LIMITS: &[Limit] = &[
    define_limit("message, bytes", 32 << 20, &["33554432", "message_bytes"], |target, size| {
        let remaining_bytes = size - build_ping(r#""x":[]"#).len();
        let items =
            "[1],".repeat((remaining_bytes - 1) / 4) + &"1".repeat((remaining_bytes - 1) % 4 + 1);
        target.post_body(&build_ping(&format!(r#""x":[{items}]"#)))
    }),
    define_limit("nesting", 128, &["128", "nesting"], |target, size| {
        target.post_body(&build_ping(&format!(
            r#""x":{}{}"#,
            "[".repeat(size - 2),
            "]".repeat(size - 2)
        )))
    }),
    define_limit("envelope, parts", 249_999, &["250000 parts"], |target, size| {
        let members: Vec<_> = (4..size).map(|index| format!(r#""{index}":0"#)).collect();
        target.post_body(&build_ping(&members.join(",")))
    }),
    define_limit("URI, bytes", 64 << 10, &["URI", "65536"], |target, size| {
        let uri = format!("x://{}", "a".repeat(size - "x://".len()));
        target.send_request("resources/read", json!({"uri": uri}))
    }),
    define_limit("file, bytes", 16 << 20, &["16777216"], |target, size| {
        fs::write(target.directory.join("files/a.txt"), &"A line.\n".repeat(size / 8 + 1)[..size])?;
        target.send_request("resources/read", json!({"uri": "file:///files/a.txt"}))
    }),
    define_limit("configuration, bytes", 16 << 20, &["16 MiB"], |target, size| {
        target.apply_config(size)
    }),
    define_limit("query, bytes", 1 << 20, &["1 MiB"], |target, size| {
        let query = format!("SELECT 0 IN ({}1)", "1,".repeat(size / 2 - 10));
        let query = " ".repeat(size - query.len()) + &query;
        target.send_request(
            "tools/call",
            json!({"name": "run_sql_query", "arguments": {"query": query}}),
        )
    }),
    define_limit("result, rows", 100_000, &["row limit of 100000"], |target, size| {
        target.select_rows(size)
    }),
    define_limit("resources in a subscription", 10_000, &["10000"], |target, size| {
        let uris = (0..size).map(|index| format!("file:///files/{index}"));
        let mut client = target.server.connect_client(Revision::Modern)?;
        client.send_request("subscriptions/listen", build_listen_params(uris))?;
        let head = client.connection.read_head()?;
        match head.is_stream() {
            true => Ok(get_rejection(&client.connection.read_event()?.context("no event")?)),
            false => Ok(client.connection.read_messages(&head)?.first().and_then(get_rejection)),
        }
    }),
    define_limit("connections", 10_000, &["10000", "connections"], |target, size| {
        target.hold_connections(size, Revision::Modern, 503, |client| {
            client.send_request("server/discover", json!({}))
        })
    }),
    // Each request waits for the response to its elicitation.
    define_limit("requests", 4096, &["4096", "requests"], |target, size| {
        let params = json!({"name": "ask", "arguments": {}});
        target.hold_connections(size, Revision::Handshake, 503, |client| {
            client.send_request("tools/call", params.clone())
        })
    }),
    define_limit("subscriptions", 8192, &["8192", "subscriptions"], |target, size| {
        target.hold_connections(size, Revision::Modern, 503, subscribe)
    }),
    Limit::new(
        "one caller's requests",
        1024,
        &["1024", "caller_requests"],
        Work::Requests {
            send: |target, size| target.hold_connections(size, Revision::Modern, 429, subscribe),
            needs_token: true,
        },
    ),
    // Each ` a` is one token. A larger result is stored, which is not an error.
    define_limit("result, tokens", 10_000, &["result://"], |target, size| {
        let mut client = target.server.connect_client(Revision::Modern)?;
        let reply = client.call_tool("quote", json!({"text": " a".repeat(size)}))?;
        Ok(stored_results::get_result_uri(&reply).map(Into::into))
    }),
    // The preview shows the last line, which is the note if the output is truncated.
    define_limit("stored result, bytes", 32 << 20, &["33554432"], |target, size| {
        let reply = target.store_results(1, size)?;
        let last_line = get_text(&reply).and_then(|preview| preview.lines().next_back());
        Ok(last_line.filter(|line| !line.ends_with('!')).map(Into::into))
    }),
    define_limit("stored results of 16 MB", 16, &["256 MiB"], |target, size| {
        target.read_result(&target.store_results(size, 16_000_000)?)
    }),
    define_limit("stored results", 10_000, &["10000"], |target, size| {
        target
            .server
            .write_config(&[BASE_CONFIG, HTTP_LIMITS, "budget.result_tokens = 500"].concat())?;
        let mut client = target.server.connect_client(Revision::Modern)?;
        let first_reply = retry_until_ok(|| stored_results::store_filler(&mut client, "quote"))?;
        (1..size).try_for_each(|_| stored_results::store_filler(&mut client, "quote").map(drop))?;
        target.read_result(&first_reply)
    }),
    // A call beyond the limit is not an error: its client waits, here until the entry's timeout.
    define_limit("one caller's tasks", 1000, &["8 s"], |target, size| {
        let start_call = |_| {
            let mut client = target.server.connect_client(Revision::Modern)?;
            let params = tasks::declare_extension(json!({"name": "wait", "arguments": {}}));
            client.send_request("tools/call", params).map(|()| client)
        };
        let mut clients = (0..size).map(start_call).collect::<Result<Vec<_>>>()?;
        let replies = clients.iter_mut().map(|client| Ok(client.read_reply()?.1));
        let mut replies = replies.collect::<Result<Vec<_>>>()?;
        replies.retain(|reply| reply["result"]["resultType"] != "task");
        ensure!(replies.len() <= 1, "{} calls did not become tasks: {}", replies.len(), replies[0]);
        Ok(replies.first().map(Value::to_string))
    }),
];

/// Runs `send` on a new server, and measures the CPU time and the peak memory that it adds.
pub(super) fn measure_requests(
    fixture: &Fixture<'_>,
    send: SendRequests,
    needs_token: bool,
    size: usize,
) -> Result<Measurement> {
    let target = TestServer::start(fixture, needs_token)?;
    let before = ResourceUsage::from_pid(target.server.id())?;
    let rejection = send(&target, size)?;
    let after = ResourceUsage::from_pid(target.server.id())?;
    let cost = Cost::new(after.cpu - before.cpu, after.peak_megabytes - before.peak_megabytes);
    Ok(Measurement { cost, rejection })
}

pub(super) struct TestServer<'a> {
    server: Server,
    directory: &'a Path,
}

impl<'a> TestServer<'a> {
    fn start(fixture: &Fixture<'a>, needs_token: bool) -> Result<Self> {
        let Fixture { tercet, directory, api_url } = *fixture;
        fs::create_dir(directory.join("files"))?;
        let tokens = if needs_token { build_token_config() } else { String::new() };
        let config = format!(
            "{BASE_CONFIG}{HTTP_LIMITS}{tokens}expose.wait = \
             {{ description = 'Wait.', http.url = '{api_url}/wait', timeout = 8, tool = 'wait' }}"
        );
        let server = Server::start(tercet, &directory.join("tercet.toml"), &config, 0)?;
        Ok(Self { server, directory })
    }

    /// Stores `count` results of `byte_count` bytes that end in `!`, and returns the first reply.
    fn store_results(&self, count: usize, byte_count: usize) -> Result<Value> {
        let text = &"A line of a large result.\n".repeat(byte_count / 26 + 1)[..byte_count - 1];
        fs::write(self.directory.join("result.txt"), format!("{text}!"))?;
        let mut client = self.server.connect_client(Revision::Modern)?;
        let first_reply = client.call_tool("cat", json!({}))?;
        (1..count).try_for_each(|_| client.call_tool("cat", json!({})).map(drop))?;
        Ok(first_reply)
    }

    /// Reads a page of the result that `reply` is the preview of.
    fn read_result(&self, reply: &Value) -> Result<Option<String>> {
        let uri = stored_results::get_result_uri(reply).context("the result was not stored")?;
        self.send_request("tools/call", json!({"name": "read_result", "arguments": {"uri": uri}}))
    }

    fn post_body(&self, body: &str) -> Result<Option<String>> {
        let mut client = self.server.connect_client(Revision::Handshake)?;
        client.connection.send_bytes(&client.encode_http_request("POST", "", body))?;
        Ok(get_rejection(&client.read_reply()?.1))
    }

    fn send_request(&self, method: &str, params: Value) -> Result<Option<String>> {
        Ok(get_rejection(
            &self.server.connect_client(Revision::Handshake)?.get_reply(method, params)?,
        ))
    }

    fn select_rows(&self, row_count: usize) -> Result<Option<String>> {
        let query = format!(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {row_count}) \
             SELECT i, 'row ' || i FROM n"
        );
        let mut client = self.server.connect_client(Revision::Modern)?;
        let reply = client.call_tool("run_sql_query", json!({"query": query}))?;
        let result = &reply["result"]["structuredContent"];
        let is_complete = result["rows"][row_count - 1][0] == row_count;
        Ok((!is_complete).then(|| result["note"].to_string()))
    }

    /// Writes a configuration of `size` bytes, and waits until it is applied or rejected.
    fn apply_config(&self, size: usize) -> Result<Option<String>> {
        let entry = |index| {
            let text = "Some words about {topic}. ".repeat(10);
            format!("[expose.e{index:06}]\ndescription = 'An entry.'\ntext = '{text}'\n")
                + &format!("tool = 'e{index:06}'\nparams.topic.maxLength = 80\n")
        };
        let entries = (0..(size - HTTP_LIMITS.len()) / entry(0).len()).map(entry);
        let entries = HTTP_LIMITS.to_owned() + &String::from_iter(entries);
        let log_length = self.server.read_log()?.len();
        self.server.write_config(&("\n".repeat(size - entries.len()) + &entries))?;
        let mut client = self.server.connect_client(Revision::Modern)?;
        retry_until_ok(|| {
            if get_text(&client.call_tool("e000000", json!({"topic": "size"}))?).is_some() {
                return Ok(None);
            }
            let new_log = self.server.read_log()?.split_off(log_length);
            ensure!(new_log.ends_with('\n'), "the configuration was neither applied nor rejected");
            Ok(Some(new_log))
        })
    }

    /// Starts `count` requests on connections that stay open. Only the last may be rejected.
    fn hold_connections(
        &self,
        count: usize,
        revision: Revision,
        status: u16,
        start_request: impl Fn(&mut Client) -> Result<()>,
    ) -> Result<Option<String>> {
        let mut clients = vec![self.server.connect_client(revision)?];
        loop {
            let is_last = clients.len() == count;
            let client = clients.last_mut().expect("`clients` is never empty");
            start_request(client)?;
            let head = client.connection.read_head()?;
            if head.status != 200 {
                let message =
                    client.connection.read_messages(&head)?.first().and_then(get_rejection);
                let is_expected = is_last && head.status == status && head.has_retry_after;
                ensure!(
                    is_expected,
                    "request {} got HTTP {}: {message:?}",
                    clients.len(),
                    head.status
                );
                return Ok(message);
            }
            if is_last {
                return Ok(None);
            }
            let next = client.reconnect()?;
            clients.push(next);
        }
    }
}

fn subscribe(client: &mut Client) -> Result<()> {
    client.send_request("subscriptions/listen", build_listen_params(["x://a"]))
}

fn build_ping(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":0,"method":"ping","params":{{{params}}}}}"#)
}

/// Returns the JSON-RPC error or the tool error in `reply`.
fn get_rejection(reply: &Value) -> Option<String> {
    let tool_error = (reply["result"]["isError"] == true).then_some(&reply["result"]["content"]);
    reply.get("error").or(tool_error).map(Value::to_string)
}
