//! Model settings, retries and token counts.

use serde_json::json;
use tercet::Router;
use tercet_host::{Error, Model, ToolTokens, Unattended};
use tercet_testing::assert_contains;
use tercet_testing::http::{MockServer, Response};
use tercet_testing::model::{API_KEY, ModelEndpoint};

use crate::support::*;

#[tokio::test]
async fn base_url_accepts_optional_path_suffixes() {
    for (api, full_path) in [("anthropic", "/v1/messages"), ("openai", "/v1/chat/completions")] {
        for path in ["", "/", "/v1", "/v1/", full_path, "/v1?api-version=1"] {
            let endpoint = ModelEndpoint::start(json!([{ "say": "Hello." }]));
            send_hello(model_builder(api, &endpoint).base_url(format!("{}{path}", endpoint.url())))
                .await
                .unwrap();
        }
    }
}

/// Building a model sends nothing.
#[test]
fn invalid_setting_error_names_cause() {
    let local = || Model::named("openai:m").base_url("http://127.0.0.1:1");
    let remote = || Model::named("openai:m").base_url("http://models.invalid").key(API_KEY);
    for (model, cause) in [
        (Model::named("llama3:8b"), "is not anthropic:NAME or openai:NAME"),
        (Model::named("anthropic:"), "is not anthropic:NAME"),
        (Model::named("anthropic:m"), "Set ANTHROPIC_API_KEY"),
        (Model::named("openai:m").key(" "), "Set OPENAI_API_KEY"),
        (local().base_url("localhost:8080"), "such as http://"),
        (local().base_url("").key(API_KEY), "such as http://"),
        (local().key(format!("{API_KEY}\n{API_KEY}")), "an invalid character"),
        (local().field("messages", "x"), "`messages`"),
        (remote(), "unencrypted"),
        (remote().key("").header(format!("X-Key: {API_KEY}")), "`x-key` would be sent to"),
        (local().header(API_KEY), "the form `NAME: VALUE`"),
        (local().header(format!("Bearer {API_KEY}: 1")), "the form `NAME: VALUE`"),
        (local().header(format!("X-Key: {API_KEY}\r\nHost: a")), "an invalid character"),
        (local().header("X-Key: "), "`x-key` has no value"),
        (local().header("Content-Length: 1"), "`content-length` is reserved"),
    ] {
        let message = model.build().unwrap_err().to_string();
        assert_contains(&message, cause);
        assert!(!message.contains(API_KEY));
    }
    assert_eq!(format!("{:?}", remote().key_over_http(true).build().unwrap()), "openai:m");
}

#[tokio::test]
async fn request_has_cache_markers_and_custom_fields() {
    let endpoint = ModelEndpoint::start(json!([{ "say": "One." }, { "say": "Two." }]));
    send_hello(model_builder("anthropic", &endpoint).max_tokens(9).field("speed", "fast"))
        .await
        .unwrap();
    send_hello(model_builder("anthropic", &endpoint).field("cache_control", json!(null)))
        .await
        .unwrap();
    let [first, second] = endpoint.requests().try_into().unwrap();
    let marker = json!({ "type": "ephemeral" });
    assert_eq!([&first["cache_control"], &first["tools"][0]["cache_control"]], [&marker; 2]);
    assert_eq!((&first["max_tokens"], &first["speed"]), (&json!(9), &json!("fast")));
    assert_eq!(second.get("cache_control"), None);
}

#[tokio::test]
async fn extra_headers_replace_defaults_and_are_redacted() {
    let server = MockServer::start(|request| {
        let [token, tenant] =
            ["authorization", "x-tenant"].map(|name| request.header(name).unwrap());
        let message = format!("{} is not valid for {tenant}", token.trim_prefix("Basic "));
        Response::from_json(403, &json!({ "error": { "message": message } }))
    });
    let model = Model::named("anthropic:m").base_url(server.url()).key(API_KEY);
    let model = model.header("Authorization: Basic dXNlcjpwYXNz").header("X-Tenant:north wing");
    let error = send_hello(model.header("anthropic-version: 2023-06-01")).await.unwrap_err();
    assert_contains(error, "403: [a header's value] is not valid for [a header's value].");
    let request = server.requests().remove(0);
    assert_eq!(request.header("anthropic-version"), Some("2023-06-01"));
    assert_eq!(request.header("x-tenant"), Some("north wing"));
    assert!(!request.to_text().contains(API_KEY));
}

#[tokio::test]
async fn retries_depend_on_status_and_headers() {
    let build_failure =
        |status: u16| json!({ "status": status, "headers": { "retry-after-ms": "1" } });
    for (failure, requests) in [
        (build_failure(408), 3),
        (build_failure(409), 3),
        (build_failure(429), 3),
        (build_failure(503), 3),
        (build_failure(400), 1),
        (build_failure(413), 1),
        (
            json!({ "status": 400, "headers": { "x-should-retry": "true", "retry-after": "0.001" } }),
            3,
        ),
        (json!({ "status": 500, "headers": { "x-should-retry": "false" } }), 1),
        (json!({ "say": "Hello", "breaks": "cut", "headers": { "x-should-retry": "false" } }), 1),
        (json!({ "status": 429, "headers": { "retry-after": "3600" } }), 1),
        (
            json!({ "status": 429, "headers": { "retry-after": "Fri, 01 Jan 2100 00:00:00 GMT" } }),
            1,
        ),
    ] {
        let endpoint = ModelEndpoint::start(json!([failure, failure, failure, failure]));
        assert!(matches!(send_hello(model_builder("openai", &endpoint)).await, Err(Error::Api(_))));
        assert_eq!(endpoint.requests().len(), requests, "{failure}");
    }
}

#[tokio::test]
async fn backoff_doubles_unless_retry_after_is_set() {
    let rate_limit = json!({ "status": 429, "headers": { "retry-after": "0.02" } });
    let script = json!([rate_limit, { "status": 529 }, { "say": "Hello." }]);
    let ((mut conversation, _), user) =
        (start_chat("anthropic", echo_router(), script).await, RecordingUser::default());
    conversation.say("Hello", &user).await.unwrap();
    assert!(matches!(user.delays.lock().unwrap()[..], [20, 750..=1000]));
}

#[tokio::test]
async fn rejected_message_is_rolled_back() {
    for api in APIS {
        let script = json!([{ "say": "One." }, { "status": 400 }, { "say": "Three." }]);
        let (mut conversation, endpoint) = start_chat(api, echo_router(), script).await;
        for (text, succeeds) in [("First", true), ("Poison", false), ("Third", true)] {
            assert_eq!(conversation.say(text, &Unattended).await.is_ok(), succeeds);
        }
        assert!(!endpoint.requests()[2].to_string().contains("Poison"));
    }
}

#[tokio::test]
async fn cost_sums_api_usage_and_connection_is_reused() {
    for api in APIS {
        let script = json!([{ "calls": [["echo", {}]] }, { "say": "Done." }]);
        let (mut conversation, endpoint) = start_chat(api, echo_router(), script).await;
        conversation.say("Go", &Unattended).await.unwrap();
        assert_eq!(endpoint.connection_count(), 1);
        let (requests, usage) = (conversation.cost().requests, conversation.cost().usage);
        let counts = [usage.input, usage.cache_read, usage.cache_write, usage.output];
        assert_eq!((requests, counts), (2, [110 + 130, 6, 4, 14]));
        match conversation.tool_share().await.unwrap() {
            ToolTokens::Counted(tokens) => assert!(api != "openai" && tokens == 100),
            ToolTokens::Estimated(tokens) => assert!(api == "openai" && (1..110).contains(&tokens)),
        }
    }
}

/// The other tests rely on this validation.
#[tokio::test]
async fn mock_endpoint_rejects_invalid_requests() {
    let endpoint = ModelEndpoint::start(json!([{ "say": "Hello." }]));
    let result = send_hello(model_builder("anthropic", &endpoint).field("temperature", 1)).await;
    assert_contains(result.unwrap_err(), "400: temperature: Extra inputs");

    let (mut conversation, _) =
        start_chat("openai", Router::new(), json!([{ "say": "One." }, {}])).await;
    conversation.say("One", &Unattended).await.unwrap();
    conversation.clear();
    assert_contains(
        conversation.say("Two", &Unattended).await.unwrap_err(),
        "an earlier message has changed",
    );
}
