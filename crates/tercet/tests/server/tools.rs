//! Calling tools: validation, content, and the two error channels.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tercet::RawJson;
use tercet::prelude::*;

use crate::support::*;

fn create_raw_server(schema: Value) -> Server {
    let echo = async |Args(arguments): Args<RawJson>| arguments.to_string();
    build_server(Router::new().add_tool(Tool::raw("raw", "Raw", schema), echo))
}

#[tokio::test(start_paused = true)]
async fn typed_result_is_sent_as_structured_content_and_text() {
    for mode in MODES {
        let reply = mode
            .connect(build_server(create_basic_router()))
            .await
            .call_tool("add", json!({"a": 2, "b": 3}))
            .await;
        assert_eq!(reply["result"]["structuredContent"], json!({"sum": 5}));
        assert_eq!(reply["result"]["content"], json!([{"type": "text", "text": r#"{"sum":5}"#}]));
        assert_eq!(reply["result"].get("isError"), None);
    }
}

#[tokio::test(start_paused = true)]
async fn argument_below_minimum_never_reaches_handler() {
    #[derive(Deserialize, JsonSchema)]
    struct Order {
        #[schemars(range(min = 1))]
        quantity: usize,
    }
    async fn create_order(
        Args(create_order): Args<Order>,
        State(total): State<Arc<AtomicUsize>>,
    ) -> String {
        total.fetch_add(100 + create_order.quantity, Ordering::Relaxed).to_string()
    }
    for mode in MODES {
        let total = Arc::new(AtomicUsize::new(0));
        let router = Router::new().state(total.clone()).tool("order", "Order", create_order);
        let mut client = mode.connect(build_server(router)).await;
        let reply = client.call_tool("order", json!({"quantity": 0})).await;
        assert_tool_error(&reply, &["`quantity`", "minimum of 1"]);
        client.call_tool("order", json!({"quantity": 1})).await;
        assert_eq!(total.load(Ordering::Relaxed), 101);
    }
}

#[tokio::test(start_paused = true)]
async fn validation_error_names_field_and_expected_value() {
    let schema = json!({"type": "object", "required": ["size"], "properties": {
        "size": {"enum": ["small", "large"]},
        "lines": {"type": "array", "items": {"properties": {"sku": {"type": "string"}}}},
        "when": {"anyOf": [{"type": "integer"}, {"const": "now"}]},
    }});
    for mode in MODES {
        let mut client = mode.connect(create_raw_server(schema.clone())).await;
        for (arguments, fragments) in [
            (json!({}), &["size", "required"][..]),
            (json!({"size": "huge"}), &["`size`", r#"["small","large"]"#]),
            (json!({"size": "small", "lines": [{"sku": 7}]}), &["`lines.0.sku`", "string"]),
            (json!({"size": "small", "when": "later"}), &["`when`", "integer", "now"]),
            (json!({"size": 1, "lines": 2}), &["`size`", "`lines`"]),
        ] {
            assert_tool_error(&client.call_tool("raw", arguments).await, fragments);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn error_for_large_invalid_argument_is_truncated() {
    let mut client = MODES[0].connect(build_server(create_basic_router())).await;
    let reply = client.call_tool("add", json!({"a": "x".repeat(100_000), "b": 1})).await;
    assert_tool_error(&reply, &["`a`", "integer"]);
    assert!(get_text(&reply).len() < 500);
}

#[tokio::test(start_paused = true)]
async fn deserialization_error_names_field() {
    let mut client = MODES[0].connect(build_server(create_basic_router())).await;
    let reply = client.call_tool("add", json!({"a": 1, "b": u64::MAX})).await;
    assert_tool_error(&reply, &["`b`", "i64"]);
    assert!(!get_text(&reply).contains("column"), "{reply}");
}

#[tokio::test(start_paused = true)]
async fn float_with_zero_fraction_is_accepted_as_integer() {
    #[derive(Deserialize, JsonSchema)]
    struct Repeat {
        text: String,
        times: Vec<usize>,
    }
    let repeat = async |Args(Repeat { text, times })| text.repeat(times.iter().sum());
    let mut client =
        MODES[0].connect(build_server(Router::new().tool("repeat", "Repeat", repeat))).await;
    let reply = client.call_tool("repeat", json!({"text": "\"1.0,\\", "times": [1.0, 1.0]})).await;
    assert_eq!(get_text(&reply), "\"1.0,\\\"1.0,\\");
    let reply = client.call_tool("repeat", json!({"text": "", "times": [1.05]})).await;
    assert_tool_error(&reply, &["`times.0`", "integer"]);
}

#[tokio::test(start_paused = true)]
async fn raw_arguments_preserve_digits_and_order() {
    let mut peer = create_raw_server(json!({"type": "object"})).in_memory().unwrap();
    let arguments = r#"{"z":123456789012345678901234567890,"a":1.10}"#;
    let request =
        build_modern_request(1, "tools/call", json!({"name": "raw", "arguments": "here"}));
    peer.send(request.to_string().replace(r#""here""#, arguments)).await.unwrap();
    assert_eq!(get_text(&read_message(&mut peer).await), arguments);
}

#[tokio::test(start_paused = true)]
async fn dialect_is_2020_12_unless_draft_07_is_declared() {
    let arguments = json!({"pair": [1]});
    let mut schema =
        json!({"type": "object", "properties": {"pair": {"prefixItems": [{"type": "string"}]}}});
    let reply = MODES[0]
        .connect(create_raw_server(schema.clone()))
        .await
        .call_tool("raw", arguments.clone())
        .await;
    assert_tool_error(&reply, &["`pair.0`"]);

    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    let reply = MODES[0]
        .connect(create_raw_server(schema.clone()))
        .await
        .call_tool("raw", arguments.clone())
        .await;
    assert_eq!(get_text(&reply), arguments.to_string());

    schema["properties"]["pair"] = json!({"items": [{"type": "string"}]});
    let reply = MODES[0].connect(create_raw_server(schema)).await.call_tool("raw", arguments).await;
    assert_tool_error(&reply, &["`pair.0`"]);
}

#[tokio::test(start_paused = true)]
async fn tool_without_parameters_rejects_arguments() {
    for mode in MODES {
        let mut client =
            mode.connect(build_server(Router::new().tool("t", "T", async || "ok"))).await;
        assert_eq!(get_text(&client.send_request("tools/call", json!({"name": "t"})).await), "ok");
        assert_eq!(get_text(&client.call_tool("t", Value::Null).await), "ok");
        assert_tool_error(&client.call_tool("t", json!({"extra": 1})).await, &["extra"]);
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_tool_or_malformed_request_is_protocol_error() {
    for mode in MODES {
        let mut client = mode.connect(build_server(create_basic_router())).await;
        assert_error(&client.call_tool("ecko", json!({})).await, -32602, "Did you mean `echo`?");
        assert_error(&client.call_tool("echo", json!([1])).await, -32602, "`arguments`");
        assert_error(&client.send_request("tools/call", json!({})).await, -32602, "`name`");
        assert_error(&client.send_request("tools/fly", json!({})).await, -32601, "tools/fly");
    }
}

#[tokio::test(start_paused = true)]
async fn tool_error_omits_its_cause() {
    let open = async || Err::<String, _>("/etc/secret").or_tool_error("Try another file.");
    for mode in MODES {
        let mut client = mode.connect(build_server(Router::new().tool("open", "Open", open))).await;
        let reply = client.call_tool("open", json!({})).await;
        assert_tool_error(&reply, &["Try another file."]);
        assert!(!reply.to_string().contains("secret"));
    }
}

#[tokio::test(start_paused = true)]
async fn panic_or_output_schema_violation_is_internal_error() {
    async fn panic_immediately() -> String {
        panic!("secret")
    }
    async fn panic_after_await() -> String {
        wait_until_idle().await;
        panic!("secret")
    }
    let build_tool = |name| {
        Tool::new(name, "Promise").with_output_schema(json!({"type": "object", "required": ["n"]}))
    };
    let router = create_basic_router()
        .tool("at_once", "Panic", panic_immediately)
        .tool("later", "Panic", panic_after_await)
        .add_tool(build_tool("wrong"), async || Json(json!({"secret": 1})))
        .add_tool(build_tool("missing"), async || "secret")
        .add_tool(build_tool("failing"), async || ToolError::new("No luck."));
    for mode in MODES {
        let mut client = mode.connect(build_server(router.clone())).await;
        for tool in ["at_once", "later", "wrong", "missing"] {
            let reply = client.call_tool(tool, json!({})).await;
            assert_eq!(reply["error"], json!({"code": -32603, "message": "Internal error"}));
        }
        assert_tool_error(&client.call_tool("failing", json!({})).await, &["No luck."]);
    }
}

#[tokio::test(start_paused = true)]
async fn all_content_types_are_delivered() {
    let return_all_types = async || {
        vec![
            Content::text("hi").with_annotations(Annotations::new().audience([Role::User])),
            Content::image([1, 2, 3], "image/png"),
            Content::audio([4, 5, 6], "audio/wav"),
            Content::link(Resource::new("a://b", "b")),
            Content::embedded(ResourceContents::text("a://c", "see")),
        ]
    };
    for mode in MODES {
        let mut client =
            mode.connect(build_server(Router::new().tool("all", "All", return_all_types))).await;
        assert_eq!(
            client.call_tool("all", json!({})).await["result"]["content"],
            json!([
                {"type": "text", "text": "hi", "annotations": {"audience": ["user"]}},
                {"type": "image", "data": "AQID", "mimeType": "image/png"},
                {"type": "audio", "data": "BAUG", "mimeType": "audio/wav"},
                {"type": "resource_link", "uri": "a://b", "name": "b"},
                {"type": "resource", "resource": {"uri": "a://c", "text": "see"}},
            ])
        );
    }
}

/// An algorithm that is quadratic in the number of keys would time out.
#[tokio::test(start_paused = true)]
async fn objects_with_60000_keys_are_served() {
    let keys: String = (0..60_000).map(|index| format!(r#""k{index}":0,"#)).collect();
    let schema = json!({"type": "object", "properties": {"a": {}}, "additionalProperties": false});
    let mut peer = create_raw_server(schema).in_memory().unwrap();
    let request =
        build_modern_request(1, "tools/call", json!({"name": "raw", "arguments": {"a": 1}}));
    peer.send(request.to_string().replace('{', &format!("{{{keys}")).replace(",}", "}"))
        .await
        .unwrap();
    let reply = read_message(&mut peer).await;
    assert_tool_error(&reply, &["k0"]);
    assert!(get_text(&reply).len() < 2000);
}
