//! Revision negotiation, and the translation of messages for older revisions.

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::InputRequest;

use crate::support::*;

const HANDSHAKE_REVISIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

#[tokio::test(start_paused = true)]
async fn initialize_selects_requested_or_latest_handshake_revision() {
    let cases = HANDSHAKE_REVISIONS
        .map(|revision| (revision, revision))
        .into_iter()
        .chain([("1999-01-01", HANDSHAKE_REVISION)]);
    for (requested, expected) in cases {
        for mode in ClientMode::for_revision(requested) {
            assert_eq!(
                mode.connect(build_server(create_basic_router())).await.server_info["protocolVersion"],
                expected
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_connection_serves_modern_and_handshake_requests() {
    for mode in ClientMode::for_revision(HANDSHAKE_REVISION) {
        let mut client = mode.connect(build_server(create_basic_router())).await;
        client.send_message(build_modern_request(50, "tools/list", json!({}))).await;
        assert_eq!(client.receive_message().await["result"]["resultType"], "complete");
        let result = &client.send_request("tools/list", json!({})).await["result"];
        assert_eq!(result.as_object().unwrap().keys().collect::<Vec<_>>(), ["tools"]);
    }
}

#[tokio::test(start_paused = true)]
async fn method_of_other_revision_is_not_found() {
    for mode in MODES {
        let mut client = mode.connect(build_server(create_basic_router())).await;
        let unsupported_methods = if mode.is_modern() {
            &["ping", "initialize", "logging/setLevel", "resources/subscribe"][..]
        } else {
            &["subscriptions/listen"]
        };
        for method in unsupported_methods {
            assert_error(&client.send_request(method, json!({})).await, -32601, method);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn request_without_valid_metadata_is_rejected() {
    for mode in ClientMode::for_revision(MODERN_REVISION) {
        let mut client = mode.connect(build_server(create_basic_router())).await;
        for (key, value, code) in [
            ("io.modelcontextprotocol/protocolVersion", json!("2099-01-01"), -32022),
            ("io.modelcontextprotocol/clientCapabilities", json!(null), -32602),
            ("io.modelcontextprotocol/logLevel", json!("loud"), -32602),
            ("progressToken", json!(1.5), -32602),
        ] {
            let mut request = build_modern_request(1, "tools/list", json!({}));
            request["params"]["_meta"][key] = value;
            client.send_message(request).await;
            let reply = client.receive_message().await;
            assert_error(&reply, code, if code == -32022 { "2099-01-01" } else { key });
            assert_eq!(reply["id"], 1);
        }
    }
    let mut client = MODES[0].connect(build_server(create_basic_router())).await;
    client.send_message(build_request(1, "tools/list", json!({}))).await;
    assert_error(&client.receive_message().await, -32602, "`initialize`");
}

#[tokio::test(start_paused = true)]
async fn message_without_role_reaches_old_client_with_user_role() {
    let router = Router::new().prompt("p", "P", async || {
        let message = tercet::RawObject::new().with("content", Content::text("a"));
        PromptResult::new([]).with("messages", tercet::RawJson::from_iter([message]))
    });
    for mode in ClientMode::for_revision("2024-11-05") {
        let mut client = mode.connect(build_server(router.clone())).await;
        assert_eq!(
            client.send_request("prompts/get", json!({"name": "p"})).await["result"]["messages"],
            json!([{"role": "user", "content": {"type": "text", "text": "a"}}])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn unsupported_content_type_is_converted_to_text() {
    let blocks = || [Content::audio([1], "audio/wav"), Content::link(Resource::new("a://b", "b"))];
    let router = Router::new().tool("t", "T", move || async move { blocks().to_vec() }).prompt(
        "t",
        "P",
        move || async move { blocks().map(PromptMessage::user).to_vec() },
    );
    for (revision, types) in [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ] {
        for mode in ClientMode::for_revision(revision) {
            let mut client = mode.connect(build_server(router.clone())).await;
            let tool = &client.call_tool("t", json!({})).await["result"]["content"];
            let prompt = &client.send_request("prompts/get", json!({"name": "t"})).await["result"];
            for (index, kind) in types.into_iter().enumerate() {
                assert_eq!(tool[index]["type"], kind);
                assert_eq!(prompt["messages"][index]["content"], tool[index]);
            }
            assert!(tool[1].to_string().contains("a://b"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_latest_revision_gets_bare_arrays_and_boolean_schemas() {
    let schema = json!({"type": "object", "properties": {"any": true, "none": false}});
    let router = Router::new().add_tool(Tool::raw("t", "T", schema), async || Json([1, 2]));
    for mode in MODES {
        let mut client = mode.connect(build_server(router.clone())).await;
        let tool = &client.send_request("tools/list", json!({})).await["result"]["tools"][0];
        let reply = client.call_tool("t", json!({})).await;
        assert_eq!(get_text(&reply), "[1,2]");
        assert_eq!(tool.get("outputSchema").is_some(), mode.is_modern());
        assert_eq!(reply["result"].get("structuredContent").is_some(), mode.is_modern());
        let expected = if mode.is_modern() {
            json!({"any": true, "none": false})
        } else {
            json!({"any": {}, "none": {"not": {}}})
        };
        assert_eq!(tool["inputSchema"]["properties"], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn input_request_format_depends_on_revision() {
    let visit = async |input: Input| {
        input.ask("visit", InputRequest::url("Sign in", "https://a.invalid")).await.to_string()
    };
    let confirm = async |input: Input| input.confirm("sure", "Sure?").await.to_string();
    let router = Router::new().tool("visit", "T", visit).tool("confirm", "T", confirm);
    for (revision, tool, members) in [
        ("2025-06-18", "confirm", &["message", "requestedSchema"][..]),
        ("2025-11-25", "confirm", &["mode", "message", "requestedSchema"]),
        ("2025-11-25", "visit", &["mode", "message", "url", "elicitationId"]),
    ] {
        let capabilities = json!({"elicitation": {"form": {}, "url": {}}});
        let mut client = ClientMode::for_revision(revision)[0]
            .connect_with(build_server(router.clone()), capabilities)
            .await;
        client.start_request("tools/call", json!({"name": tool})).await;
        let request = client.receive_message().await;
        assert_eq!(request["params"].as_object().unwrap().keys().collect::<Vec<_>>(), members);
    }
}

#[tokio::test(start_paused = true)]
async fn only_2025_03_26_has_batches() {
    for revision in HANDSHAKE_REVISIONS.into_iter().chain([MODERN_REVISION]) {
        for mode in ClientMode::for_revision(revision) {
            let mut client = mode.connect(build_server(create_basic_router())).await;
            client.send_message(json!([build_request(1, "ping", json!({}))])).await;
            let reply = client.receive_message().await;
            if revision == "2025-03-26" {
                assert_eq!(reply, json!([{"jsonrpc": "2.0", "id": 1, "result": {}}]));
            } else {
                assert_error(&reply, -32600, "2025-03-26");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn batch_items_are_validated_independently() {
    for mode in ClientMode::for_revision("2025-03-26") {
        let server = build_server(create_basic_router())
            .limits(build_limits(|limits| limits.requests_in_flight = 6));
        let mut client = mode.connect(server).await;
        let roots_changed = build_notification("notifications/roots/list_changed", json!({}));
        let echo =
            build_request(1, "tools/call", json!({"name": "echo", "arguments": {"text": "hi"}}));
        let nested = json!([echo]);
        let modern_request = build_modern_request(2, "tools/list", json!({}));
        client
            .send_message(json!([
                echo,
                roots_changed,
                7,
                nested,
                build_initialize(HANDSHAKE_REVISION, &json!({})),
                modern_request
            ]))
            .await;
        let replies = client.receive_message().await;
        assert_eq!(get_text(&replies[0]), "hi");
        let summarize_reply = |reply: &Value| json!([reply["id"], reply["error"]["code"]]);
        let rejections: Value =
            replies.as_array().unwrap()[1..].iter().map(summarize_reply).collect();
        assert_eq!(rejections, json!([[null, -32600], [null, -32600], [0, -32600], [2, -32600]]));

        client.send_message(json!([roots_changed])).await;
        assert!(client.drain_messages().await.is_empty());
        for size in [0, 7] {
            client.send_message(vec![echo.clone(); size].into()).await;
            assert_error(&client.receive_message().await, -32600, "1 to 6");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn batch_item_can_be_cancelled() {
    for mode in ClientMode::for_revision("2025-03-26") {
        let (router, mut calls) = create_hanging_router();
        let mut client = mode.connect(build_server(router)).await;
        let hang = build_request(1, "tools/call", json!({"name": "hang"}));
        client.send_message(json!([hang, build_request(2, "ping", json!({}))])).await;
        calls.recv().await;
        client.cancel_request(1).await;
        assert_eq!(
            client.receive_message().await,
            json!([{"jsonrpc": "2.0", "id": 2, "result": {}}])
        );
    }
}
