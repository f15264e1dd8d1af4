//! Tests of the result budget, through its public API.
#![cfg(feature = "results")]

use std::time::Duration;

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::{ClientCapabilities, Reply, ResourceContents, ToolResult, apps};
use tercet::provider::Caller;
use tercet::router::UnvalidatedArgs;
use tercet::{RawJson, Schema};
use tercet_budget::results::ResultBudget;
use tercet_budget::tokens::{count_text, count_tool};
use tercet_testing::provider::{
    call_tool, call_tool_with_context, list_tool_names, read_resource, read_resource_text, to_value,
};

/// Serves `tool`, whose result is its argument `result`.
fn serve_tool(tool: Tool, max_tokens: Option<usize>) -> ResultBudget {
    let echo = async |UnvalidatedArgs(arguments)| {
        ToolOutput::try_from(arguments.get("result").unwrap()).unwrap().into_result()
    };
    let router = tool.view_uri().iter().fold(Router::new(), |router, uri| router.view(uri, "<p>"));
    let router = router.add_tool(tool, echo);
    ResultBudget::new(router.build().unwrap(), max_tokens)
}

fn declare_tool() -> Tool {
    Tool::raw("echo", "Return the result", json!({"type": "object"}))
}

fn create_budget(max_tokens: usize) -> ResultBudget {
    serve_tool(declare_tool(), Some(max_tokens))
}

async fn echo_result(budget: &ResultBudget, result: &Value, cx: &Context) -> Value {
    let outcome = budget.call("echo", json!({"result": result}).into(), cx).await;
    to_value(ToolOutput::from(outcome.unwrap().done().unwrap()))
}

fn wrap_text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// Returns the preview's text and the URI of `result`.
async fn store_result(budget: &ResultBudget, result: &Value) -> (String, String) {
    let output = echo_result(budget, result, &Context::default()).await;
    assert!(count_text(&output.to_string()) <= 1500.min(budget.max_tokens().unwrap()), "{output}");
    let [text, uri] = [&output["content"][0]["text"], &output["content"][1]["uri"]]
        .map(|value| value.as_str().unwrap().to_owned());
    assert!(text.contains(&uri), "{text}");
    (text, uri)
}

async fn read_result(budget: &ResultBudget, arguments: Value) -> Result<String, String> {
    let answer = call_tool(budget, "read_result", arguments).await;
    let text = answer.as_ref().unwrap_or_else(|error| error);
    assert!(count_text(text) <= budget.max_tokens().unwrap(), "{text}");
    answer
}

async fn query_rows(budget: &ResultBudget, uri: &str, sql: &str) -> Value {
    let json = read_result(budget, json!({"uri": uri, "sql": sql})).await.unwrap();
    serde_json::from_str::<Value>(&json).unwrap()["rows"].take()
}

fn generate_log() -> String {
    let format_line = |number| match number {
        1234 => "ERROR disk full\n".into(),
        _ => format!("INFO request {number} finished with errors=0\n"),
    };
    (1..=3000).map(format_line).collect()
}

fn generate_records() -> Value {
    (1..=2000).map(|id| json!({"id": id, "price": 0.5, "user": {"name": "é"}})).collect()
}

#[tokio::test]
async fn result_within_limit_is_unchanged() {
    let image = json!({"type": "image", "mimeType": "image/png", "data": "QUJD".repeat(50_000)});
    let mut result = wrap_text(&" word".repeat(1000));
    result["content"].as_array_mut().unwrap().push(image);
    assert_eq!(echo_result(&create_budget(1000), &result, &Context::default()).await, result);
    store_result(&create_budget(999), &wrap_text(&" word".repeat(1000))).await;
}

#[tokio::test]
async fn disabled_budget_changes_nothing() {
    let (budget, result) = (serve_tool(declare_tool(), None), wrap_text(&generate_log()));
    assert_eq!(echo_result(&budget, &result, &Context::default()).await, result);
    assert_eq!(list_tool_names(&budget).await, ["echo"]);
    assert!(budget.capabilities().resources.is_none());
    budget.set_max_tokens(Some(1000));
    assert_eq!(list_tool_names(&budget).await, ["echo", "read_result"]);
}

#[tokio::test]
async fn read_tool_is_small_and_listed_only_if_needed() {
    let tools = create_budget(1000).catalog(&Context::default()).await.unwrap().tools;
    assert!(count_tool(tools.find("read_result").unwrap()) <= 150);

    let budget = serve_tool(declare_tool().with_bounded_results(), Some(1000));
    assert_eq!(list_tool_names(&budget).await, ["echo"]);
    let result = wrap_text(&generate_log());
    assert_eq!(echo_result(&budget, &result, &Context::default()).await, result);
}

#[tokio::test]
async fn source_keeps_its_tool_called_read_result() {
    let router = Router::new().tool("read_result", "Read a log", async || generate_log());
    let budget = ResultBudget::new(router.build().unwrap(), Some(1000));
    assert_eq!(list_tool_names(&budget).await, ["read_result", "tercet_read_result"]);
    let preview = call_tool(&budget, "read_result", json!({})).await.unwrap();
    assert!(preview.contains("Call tercet_read_result"), "{preview}");
}

#[tokio::test]
async fn text_is_previewed_searched_queried_and_read_whole() {
    let (budget, log) = (create_budget(10_000), generate_log());
    let (preview, uri) = store_result(&budget, &wrap_text(&log)).await;
    assert!(preview.contains(&format!("{} bytes in 3000 lines", log.len())), "{preview}");
    assert!(
        preview.contains("\n1: INFO request 1 ") && preview.contains("\n3000: INFO request 3000 ")
    );

    let search = async |text| {
        read_result(&budget, json!({"uri": uri, "search": text, "sql": null})).await.unwrap()
    };
    let offset = log.find("INFO request 1232").unwrap();
    let line = |number| format!("{number}: INFO request {number} finished with errors=0");
    let lines = [line(1232), line(1233), "1234: ERROR disk full".into(), line(1235), line(1236)];
    let expected = format!("1 match.\n[offset {offset}]\n{}", lines.join("\n"));
    for text in ["ERROR", "Disk Full", "FATAL|ERROR"] {
        assert_eq!(search(text).await, expected);
    }
    assert!(search("error").await.starts_with("3000 matches.\n1: INFO"));
    assert!(search("ERROR|Request 10 |request 2000 ").await.starts_with("3 matches."));
    assert!(search("disk.*").await.starts_with("No match."));

    let rows =
        query_rows(&budget, &uri, "SELECT line, text FROM result WHERE text GLOB 'E*'").await;
    assert_eq!(rows, json!([[1234, "ERROR disk full"]]));
    assert_eq!(read_resource_text(&budget, &uri).await, log);
}

fn parse_next_offset(answer: &str) -> Option<usize> {
    answer.lines().last()?.rsplit_once("with offset ")?.1.trim_end_matches(['.', ']']).parse().ok()
}

#[tokio::test]
async fn pages_add_up_to_text_within_limit() {
    let texts = [generate_log(), "a".repeat(60_000), "语言🙂𒀀".repeat(2000), "\r\n".repeat(20_000)];
    for (text, limit) in texts.iter().flat_map(|text| [(text, 500), (text, 2000)]) {
        let budget = create_budget(limit);
        let (_, uri) = store_result(&budget, &wrap_text(text)).await;
        let (mut joined, mut offset) = (String::new(), Some(0));
        while offset.is_some() {
            let page = read_result(&budget, json!({"uri": uri, "offset": offset})).await.unwrap();
            joined += page.rsplit_once('\n').unwrap().0;
            offset = parse_next_offset(&page);
        }
        assert_eq!(joined, *text);
        query_rows(&budget, &uri, "SELECT * FROM result").await;
        let error = read_result(&budget, json!({"uri": uri, "offset": text.len()})).await;
        assert!(error.unwrap_err().contains("past the end"));
    }
}

#[tokio::test]
async fn continued_search_shows_every_match() {
    for (separator, limit) in [("\n", 500), ("\r\n", 2000), (" ", 500), ("𒀀", 500), ("𒀀", 2000)]
    {
        let filler = separator.repeat(7);
        let text: String = (0..1000).map(|number| format!("<{number}>{filler}")).collect();
        let budget = create_budget(limit);
        let (_, uri) = store_result(&budget, &wrap_text(&text)).await;
        let (mut answers, mut offset) = (String::new(), Some(0));
        while offset.is_some() {
            let arguments = json!({"uri": uri, "search": "<", "offset": offset});
            answers += &read_result(&budget, arguments).await.unwrap();
            offset = parse_next_offset(&answers);
            answers.push('\n');
        }
        assert!(answers.matches('<').count() >= 1000, "{separator:?} {limit}: {answers}");
    }
}

#[tokio::test]
async fn records_become_table_in_every_encoding() {
    let records = generate_records();
    let blocks = records
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!({"type": "text", "text": format!("{item:#}")}));
    let results = [
        wrap_text(&format!("{records:#}")),
        wrap_text(&json!({"next": "abc", "data": {"items": records}}).to_string()),
        json!({"content": [{"type": "text", "text": "Found them"}], "structuredContent": {"rows": records}}),
        json!({"content": Value::from_iter(blocks), "structuredContent": {"result": records}}),
    ];
    for result in results {
        let budget = create_budget(10_000);
        let (preview, uri) = store_result(&budget, &result).await;
        assert!(
            preview.contains("array(2000) of {id: integer, price: number, user: {name: string"),
            "{preview}"
        );
        assert_eq!(preview.contains("It also has"), result.to_string().contains("Found them"));
        let sql = "SELECT sum(id), sum(price), max(user ->> 'name') FROM result";
        assert_eq!(query_rows(&budget, &uri, sql).await, json!([[2_001_000, 1000.0, "é"]]));
    }
}

#[tokio::test]
async fn table_preserves_values_and_keys() {
    let first = r#"{"id":123456789012345678901234,"ID":"007","a\"b":true,"mixed":"1","":null}"#;
    let text = format!(r#"[{first},{}]"#, vec![r#"{"mixed":1}"#; 1000].join(","));
    let budget = create_budget(1000);
    let (_, uri) = store_result(&budget, &wrap_text(&text)).await;
    let expected =
        json!([["123456789012345678901234", "007", 1, "1", null], [null, null, null, 1, null]]);
    assert_eq!(query_rows(&budget, &uri, "SELECT * FROM result LIMIT 2").await, expected);

    let (_, uri) = store_result(&budget, &wrap_text(&Value::from_iter(0..2000).to_string())).await;
    assert_eq!(
        query_rows(&budget, &uri, "SELECT sum(value) FROM result").await,
        json!([[1_999_000]])
    );
    let map =
        Value::from_iter((0..2000).map(|number| (format!("k{number}"), json!({"n": number}))));
    let (_, uri) = store_result(&budget, &wrap_text(&map.to_string())).await;
    assert_eq!(
        query_rows(&budget, &uri, "SELECT key FROM result WHERE value ->> 'n' = 7").await,
        json!([["k7"]])
    );
}

#[tokio::test]
async fn query_cannot_write_or_attach() {
    let budget = create_budget(1000);
    let (_, uri) = store_result(&budget, &wrap_text(&generate_log())).await;
    for sql in ["DELETE FROM result", "ATTACH ':memory:' AS other"] {
        let error = read_result(&budget, json!({"uri": uri, "sql": sql})).await.unwrap_err();
        assert!(error.starts_with("Rejected"), "{error}");
    }
    let error = read_result(&budget, json!({"uri": uri, "sql": "SELECT txt FROM result"})).await;
    assert!(error.unwrap_err().contains("Did you mean `text`?"));
}

#[tokio::test]
async fn preview_keeps_error_media_metadata_and_user_only_blocks() {
    let image = json!({"type": "image", "mimeType": "image/png", "data": "QUJD"});
    let private = json!({"type": "text", "text": "private", "annotations": {"audience": ["user"]}});
    let log = json!({"type": "resource", "resource": {"uri": "log:1", "text": generate_log()}});
    let content = json!([private, log, image]);
    let result = json!({"content": content, "structuredContent": {"blocks": content}, "isError": true, "_meta": {"a": 1}});
    let budget = create_budget(10_000);
    let output = echo_result(&budget, &result, &Context::default()).await;
    assert_eq!((&output["isError"], &output["_meta"]), (&json!(true), &json!({"a": 1})));
    assert_eq!(output["content"].as_array().unwrap()[2..], [private, image]);

    let uri = output["content"][1]["uri"].as_str().unwrap();
    assert!(!output["content"][0].to_string().contains("private"));
    let answer = read_result(&budget, json!({"uri": uri, "search": "private"})).await.unwrap();
    assert!(answer.starts_with("No match."));
    read_result(&budget, json!({"uri": format!("{uri}/2")})).await.unwrap_err();
    let contents = read_resource(&budget, uri).await.unwrap();
    assert_eq!(contents[1].as_text().unwrap(), generate_log());
    assert_eq!(contents[2].as_blob().unwrap().bytes().unwrap(), b"ABC");
}

#[tokio::test]
async fn large_rpc_error_is_previewed() {
    struct FailingCalls(tercet::router::Routes);

    #[tercet::async_trait]
    impl tercet::Middleware for FailingCalls {
        fn inner(&self) -> &dyn Provider {
            &self.0
        }

        async fn on_call(&self, _: &str, _: RawJson, _: &Context) -> Reply<ToolResult> {
            Err(RpcError::new(7, generate_log()))
        }
    }
    let budget = ResultBudget::new(FailingCalls(Router::new().build().unwrap()), Some(1000));
    let error = budget.call("fail", RawJson::EMPTY_OBJECT, &Context::default()).await.unwrap_err();
    assert_eq!(error.code(), 7);
    assert!(error.message().contains("result://") && count_text(error.message()) < 1000);
}

#[tokio::test]
async fn listed_output_schema_accepts_preview_and_still_rejects_invalid_results() {
    let list = json!({"type": "array", "items": {"$ref": "#/$defs/item"}});
    let definitions = json!({"item": {"type": "integer"}});
    let object = json!({"type": "object", "properties": {"list": list}, "required": ["list"], "additionalProperties": false, "$defs": definitions});
    let composed = json!({"type": "object", "allOf": [{"properties": {"list": list}, "required": ["list"]}], "$defs": definitions});
    let array = json!({"type": "array", "items": {"$ref": "#/$defs/item"}, "$defs": definitions});
    let items = json!({"$ref": "https://example.com/list#/$defs/item"});
    let identified = json!({"$id": "https://example.com/list", "type": "array", "items": items, "$defs": definitions});
    for schema in [object, composed, array, identified] {
        let wrap =
            |items: Value| if schema["type"] == "array" { items } else { json!({"list": items}) };
        let budget = serve_tool(declare_tool().with_output_schema(schema.clone()), Some(1000));
        let tools = budget.catalog(&Context::default()).await.unwrap().tools;
        let listed = Schema::new(tools[0].output_schema().unwrap()).unwrap();
        let is_valid = |value: Value| listed.validate(&value.into()).is_ok();
        assert!(
            is_valid(wrap(json!([1]))) && !is_valid(wrap(json!(["a"]))) && !is_valid(json!({}))
        );

        let result = json!({"content": [], "structuredContent": wrap((0..2000).collect())});
        let mut output = echo_result(&budget, &result, &Context::default()).await;
        assert_eq!(output["structuredContent"]["resultPreview"], output["content"][0]["text"]);
        assert!(is_valid(output["structuredContent"].take()));
    }
}

#[tokio::test]
async fn view_keeps_its_data() {
    let extensions =
        json!({"extensions": {apps::EXTENSION_ID: to_value(apps::build_client_settings())}});
    let cx = Context::default().with_capabilities(ClientCapabilities::new(extensions).unwrap());
    let budget = serve_tool(declare_tool().with_view_uri("ui://chart"), Some(1000));
    let mut result = wrap_text(&generate_log());
    assert_eq!(echo_result(&budget, &result, &cx).await, result);

    result["structuredContent"] = json!({"rows": generate_records()});
    let output = echo_result(&budget, &result, &cx).await;
    assert_eq!(output["structuredContent"], result["structuredContent"]);
    assert_eq!(output["content"][1]["type"], "resource_link");
    // A host without MCP Apps renders no view.
    store_result(&budget, &result).await;
}

#[tokio::test]
async fn result_belongs_to_its_caller() {
    let budget = create_budget(1000);
    let [owner, other] =
        ["owner", "other"].map(|name| Context::default().with_caller(Caller::named(name)));
    let output = echo_result(&budget, &wrap_text(&generate_log()), &owner).await;
    let uri = output["content"][1]["uri"].as_str().unwrap();
    for (cx, is_allowed) in [(owner, true), (other, false), (Context::default(), false)] {
        let page = call_tool_with_context(&budget, "read_result", json!({"uri": uri}), &cx).await;
        assert_eq!((page.is_ok(), budget.read(uri, &cx).await.is_ok()), (is_allowed, is_allowed));
    }
}

#[tokio::test]
async fn read_tool_reaches_no_other_resource() {
    let read = async || ResourceContents::text("result://notes", "secret");
    let router =
        Router::new().tool("log", "Log", async || "").resource("result://notes", "notes", read);
    let budget = ResultBudget::new(router.build().unwrap(), Some(1000));
    assert_eq!(read_resource_text(&budget, "result://notes").await, "secret");
    let error = read_result(&budget, json!({"uri": "result://notes"})).await.unwrap_err();
    assert!(error.contains("reads nothing else"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn missing_result_says_why_and_whether_repeating_is_safe() {
    for (tool, advice) in
        [(declare_tool(), "not safe to repeat"), (declare_tool().read_only(), "is safe to repeat")]
    {
        let budget = serve_tool(tool, Some(1000));
        let (_, uri) = store_result(&budget, &wrap_text(&generate_log())).await;
        let error = read_result(&create_budget(1000), json!({"uri": uri})).await.unwrap_err();
        assert!(error.contains("another replica") && error.contains(advice), "{error}");

        tokio::time::sleep(Duration::from_mins(59)).await;
        read_result(&budget, json!({"uri": uri})).await.unwrap();
        tokio::time::sleep(Duration::from_mins(2)).await;
        let error = read_result(&budget, json!({"uri": uri})).await.unwrap_err();
        assert!(error.contains("has expired") && error.contains(advice), "{error}");
        assert_eq!(read_resource(&budget, &uri).await.unwrap_err().message(), error);
    }
}

#[tokio::test]
async fn full_store_evicts_results_of_largest_caller() {
    let large = RawJson::from("12345 ".repeat(5 << 20));
    let log = move || {
        std::future::ready(ToolOutput::new([Content::text("").with("text", large.clone())]))
    };
    let router = Router::new().tool("log", "Log", log);
    let budget = ResultBudget::new(router.build().unwrap(), Some(1000));
    let [modest, greedy] =
        ["a", "b"].map(|name| Context::default().with_caller(Caller::named(name)));
    let mut handles = Vec::new();
    for cx in [&modest].into_iter().chain([&greedy; 8]) {
        let output = budget.call("log", RawJson::EMPTY_OBJECT, cx).await.unwrap().done().unwrap();
        handles.push((
            output.unwrap().content()[1].members().get_str("uri").unwrap().into_owned(),
            cx,
        ));
    }
    for (index, (uri, cx)) in handles.iter().enumerate() {
        assert_eq!(budget.read(uri, cx).await.is_ok(), index != 1, "{index}");
    }
}

#[tokio::test]
async fn records_may_reorder_and_escape_their_keys() {
    let budget = create_budget(1000);
    let records = r#"{"a":1,"b":"x"},{"b":"y","\u0061":2},"#.repeat(200);
    let (preview, uri) = store_result(&budget, &wrap_text(&format!("[{records}{{}}]"))).await;
    assert!(preview.contains("array(401) of {a?: integer, b?: string(≤1)}"), "{preview}");
    let rows = query_rows(&budget, &uri, "SELECT b, sum(a) FROM result GROUP BY b").await;
    assert_eq!(rows, json!([[null, null], ["x", 200], ["y", 400]]));
}
