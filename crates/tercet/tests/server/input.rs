//! Input requests from handlers, on every transport and revision.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::{Capabilities, InputRequest, InputRequired, Outcome, ToolResult};
use tercet::provider::Catalog;
use tercet::{RawJson, async_trait};

use crate::support::*;

#[derive(Debug, Deserialize, JsonSchema)]
struct Age {
    #[schemars(range(max = 150))]
    age: u8,
}

async fn elicit_age(input: Input) -> String {
    match input.elicit("age", "How old?").await {
        Elicited::Accepted(Age { age }) => age.to_string(),
        other => format!("{other:?}"),
    }
}

fn create_server() -> Server {
    build_server(
        Router::new()
            .tool("t", "T", elicit_age)
            .prompt("t", "P", elicit_age)
            .resource("a://b", "R", elicit_age),
    )
}

fn build_acceptance(content: Value) -> Value {
    json!({"action": "accept", "content": content})
}

async fn call_with_input(client: &mut Client, respond: impl FnMut(&Value) -> Value) -> Value {
    client.request_with_input("tools/call", json!({"name": "t"}), respond).await
}

#[tokio::test(start_paused = true)]
async fn tools_prompts_and_resources_can_request_input() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        for (method, params, pointer) in [
            ("tools/call", json!({"name": "t"}), "/result/content/0/text"),
            ("prompts/get", json!({"name": "t"}), "/result/messages/0/content/text"),
            ("resources/read", json!({"uri": "a://b"}), "/result/contents/0/text"),
        ] {
            let respond = |request: &Value| {
                assert_eq!(request["method"], "elicitation/create");
                assert_eq!(request["params"]["message"], "How old?");
                assert_eq!(request["params"]["requestedSchema"]["required"], json!(["age"]));
                build_acceptance(json!({"age": 41}))
            };
            let reply = client.request_with_input(method, params, respond).await;
            assert_eq!(reply.pointer(pointer), Some(&json!("41")), "{reply}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn handler_receives_decline_and_cancel() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        for (action, expected) in [("decline", "Declined"), ("cancel", "Cancelled")] {
            assert_eq!(
                get_text(&call_with_input(&mut client, |_| json!({"action": action})).await),
                expected
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn invalid_input_response_is_requested_again() {
    for mode in MODES {
        let mut responses = [
            json!({}),
            build_acceptance(json!({"age": 200})),
            build_acceptance(json!({})),
            build_acceptance(json!({"age": 7})),
        ]
        .into_iter();
        let reply = call_with_input(&mut mode.connect(create_server()).await, |_| {
            responses.next().unwrap()
        })
        .await;
        assert_eq!(get_text(&reply), "7");
    }
}

#[tokio::test(start_paused = true)]
async fn earlier_responses_and_once_results_are_reused() {
    async fn create_order(input: Input, State(run_count): State<Arc<AtomicUsize>>) -> String {
        let ticket =
            input.once("ticket", async { run_count.fetch_add(1, Ordering::Relaxed) }).await;
        let first = input.confirm("first", "First?").await;
        let confirmations =
            tokio::join!(input.confirm("second", "Second?"), input.confirm("third", "Third?"));
        format!("{ticket} {first} {confirmations:?} {}", run_count.load(Ordering::Relaxed))
    }
    for mode in MODES {
        let router =
            Router::new().state(Arc::new(AtomicUsize::new(0))).tool("t", "T", create_order);
        let mut messages = Vec::new();
        let respond = |request: &Value| {
            let message = request["params"]["message"].as_str().unwrap();
            messages.push(message.to_owned());
            json!({"action": if message == "Second?" { "decline" } else { "accept" }})
        };
        let reply = call_with_input(&mut mode.connect(build_server(router)).await, respond).await;
        assert_eq!(get_text(&reply), "0 true (false, true) 1");
        assert_eq!(messages, ["First?", "Second?", "Third?"]);
    }
}

#[tokio::test(start_paused = true)]
async fn input_request_does_not_abort_concurrent_work() {
    async fn create_order(input: Input, State(run_count): State<Arc<AtomicUsize>>) -> String {
        let reserve = async || {
            let run = run_count.fetch_add(1, Ordering::Relaxed);
            wait_until_idle().await;
            run
        };
        let work = async { (input.once("a", reserve()).await, input.once("b", reserve()).await) };
        let (is_confirmed, run_ids) = tokio::join!(input.confirm("sure", "Sure?"), work);
        let nested = input.once("c", input.confirm("inside", "Really?")).await;
        format!("{is_confirmed} {run_ids:?} {nested}")
    }
    for mode in MODES {
        let router =
            Router::new().state(Arc::new(AtomicUsize::new(0))).tool("t", "T", create_order);
        let reply = call_with_input(&mut mode.connect(build_server(router)).await, |_| {
            build_acceptance(json!({}))
        })
        .await;
        assert_eq!(get_text(&reply), "true (0, 1) true");
    }
}

#[tokio::test(start_paused = true)]
async fn consent_applies_only_to_displayed_message() {
    async fn clear_drafts(input: Input, State(draft_count): State<Arc<AtomicUsize>>) -> String {
        let message = format!("Delete {}?", draft_count.load(Ordering::Relaxed));
        input.confirm("sure", &message).await.to_string()
    }
    for mode in MODES {
        let draft_count = Arc::new(AtomicUsize::new(1));
        let router = Router::new().state(draft_count.clone()).tool("t", "T", clear_drafts);
        let respond = |request: &Value| {
            draft_count.store(500, Ordering::Relaxed);
            let is_accepted = request["params"]["message"] == "Delete 1?";
            json!({"action": if is_accepted { "accept" } else { "decline" }})
        };
        assert_eq!(
            get_text(
                &call_with_input(&mut mode.connect(build_server(router)).await, respond).await
            ),
            "false"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn sampling_and_roots_are_input_requests() {
    let handler = async |input: Input| {
        let sample = input.ask("sample", InputRequest::sample("Hi", 5)).await;
        format!("{sample} {}", input.ask("roots", InputRequest::roots()).await)
    };
    for mode in MODES {
        let server = build_server(Router::new().tool("t", "T", handler));
        let mut client = mode.connect_with(server, json!({"sampling": {}, "roots": {}})).await;
        let respond = |request: &Value| match request["method"].as_str().unwrap() {
            "sampling/createMessage" => json!({"content": request["params"]["maxTokens"]}),
            "roots/list" => json!({"roots": []}),
            other => panic!("{other}"),
        };
        assert_eq!(
            get_text(&call_with_input(&mut client, respond).await),
            r#"{"content":5} {"roots":[]}"#
        );
    }
}

#[tokio::test(start_paused = true)]
async fn input_request_requires_client_capability() {
    for mode in MODES {
        for capabilities in [json!({}), json!({"elicitation": {"url": {}}})] {
            let reply = mode
                .connect_with(create_server(), capabilities)
                .await
                .call_tool("t", json!({}))
                .await;
            assert_error(&reply, -32021, "elicitation");
            let required = &reply["error"]["data"]["requiredCapabilities"];
            assert_eq!(required, &json!({"elicitation": {"form": {}}}));
        }
    }
}

/// Requires one retry with this state and no input request, then returns the state it received.
struct RetryProvider(Option<&'static str>, AtomicUsize);

#[async_trait]
impl Provider for RetryProvider {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, RpcError> {
        Ok(Catalog::default())
    }

    async fn call(
        &self,
        _: &str,
        _: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        if self.1.fetch_add(1, Ordering::Relaxed) > 0 {
            return Ok(Outcome::Done(Ok(ToolOutput::text(format!("{:?}", cx.state())))));
        }
        let mut input = InputRequired::default();
        input.state = self.0.map(Into::into);
        Ok(Outcome::NeedsInput(input))
    }
}

#[tokio::test(start_paused = true)]
async fn provider_receives_its_state_unchanged() {
    for mode in MODES {
        for state in [None, Some(""), Some("step 2")] {
            let server = Server::from_provider("test", "1", RetryProvider(state, 0.into()));
            let reply = call_with_input(&mut mode.connect(server).await, |_| unreachable!()).await;
            assert_eq!(get_text(&reply), format!("{state:?}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn handshake_client_without_valid_input_response_gets_error() {
    for mode in ClientMode::for_revision(HANDSHAKE_REVISION) {
        let mut client = mode.connect(create_server()).await;
        assert_error(&call_with_input(&mut client, |_| json!({})).await, -32603, "32 rounds");

        client.start_request("tools/call", json!({"name": "t"})).await;
        let id = client.receive_message().await["id"].take();
        let error = json!({"code": -1, "message": "No screen"});
        client.send_message(json!({"jsonrpc": "2.0", "id": id, "error": error})).await;
        assert_error(&client.receive_message().await, -32603, "No screen");

        client.start_request("tools/call", json!({"name": "t"})).await;
        let id = client.receive_message().await["id"].take();
        let cancellation = build_notification("notifications/cancelled", json!({"requestId": id}));
        assert_eq!(client.receive_message().await, cancellation);
        assert_error(&client.receive_message().await, -32603, "timed out");
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_request_cancels_its_input_request() {
    for mode in ClientMode::for_revision(HANDSHAKE_REVISION) {
        let mut client = mode.connect(create_server()).await;
        let request_id = client.start_request("tools/call", json!({"name": "t"})).await;
        let input_request_id = client.receive_message().await["id"].take();
        client.cancel_request(request_id).await;
        let cancellation =
            build_notification("notifications/cancelled", json!({"requestId": input_request_id}));
        assert_eq!(client.drain_messages().await, [cancellation]);
    }
}
