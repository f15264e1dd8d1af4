//! The examples of the 2026-07-28 schema, through the library's type for each.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tercet::RawJson;
use tercet::protocol::{
    ClientCapabilities, Completion, Content, ContentKind, InputRequest, LogMessage, ProgressUpdate,
    Prompt, PromptResult, ReadResult, Reference, Resource, ResourceContents, ResourceTemplate,
    ShapeError, Tool, ToolOutput,
};

type Examples = BTreeMap<String, BTreeMap<String, Value>>;

fn load_all_examples() -> Examples {
    crate::load_json("mcp-schema/2026-07-28-examples.json")
}

/// Returns the values at each `Type/json/pointer` in that type's examples. Arrays are flattened.
fn select_examples(paths: &[&str]) -> Vec<Value> {
    let examples_by_type = load_all_examples();
    let mut selected = Vec::new();
    for path in paths {
        let (name, pointer) = path.split_at(path.find('/').unwrap_or(path.len()));
        assert!(!examples_by_type[name].is_empty(), "no example of {name}");
        for example in examples_by_type[name].values() {
            match example.pointer(pointer).unwrap_or_else(|| panic!("no value at {path}")) {
                Value::Array(items) => selected.extend(items.iter().cloned()),
                value => selected.push(value.clone()),
            }
        }
    }
    selected
}

/// Parses each example at `paths` as a `T`, and asserts that it serializes to the same JSON.
fn parse_examples<T>(paths: &[&str]) -> Vec<(T, Value)>
where
    T: TryFrom<RawJson, Error = ShapeError> + Into<RawJson> + Clone,
{
    let parse_example = |example: Value| {
        let typed =
            T::try_from(to_raw_json(&example)).unwrap_or_else(|error| panic!("{example}: {error}"));
        assert_eq!(to_value(typed.clone()), example);
        (typed, example)
    };
    select_examples(paths).into_iter().map(parse_example).collect()
}

fn to_raw_json(value: &Value) -> RawJson {
    RawJson::parse(format!("{value:#}")).unwrap()
}

fn to_value(typed: impl Into<RawJson>) -> Value {
    typed.into().decode().unwrap()
}

fn to_array(typed: Vec<impl Into<RawJson>>) -> Value {
    typed.into_iter().map(to_value).collect()
}

#[test]
fn every_example_round_trips_through_raw_object() {
    let examples: Vec<_> =
        load_all_examples().into_values().flat_map(BTreeMap::into_values).collect();
    assert_eq!(examples.len(), 129);
    for example in examples {
        assert_eq!(to_value(to_raw_json(&example).to_object().unwrap()), example);
    }
}

#[test]
fn tools_round_trip() {
    let lists = ["Tool", "ListToolsResult/tools", "ListToolsResultResponse/result/tools"];
    for (tool, example) in parse_examples::<Tool>(&lists) {
        assert_eq!(tool.name(), example["name"]);
        assert_eq!(json!(tool.description()), example["description"]);
        assert_eq!(json!(tool.input_schema()), example["inputSchema"]);
        assert_eq!(json!(tool.output_schema()), example["outputSchema"]);
        for schema in tool.input_schema().into_iter().chain(tool.output_schema()) {
            tercet::Schema::new(schema).unwrap();
        }
    }
    for (output, example) in
        parse_examples::<ToolOutput>(&["CallToolResult", "CallToolResultResponse/result"])
    {
        assert_eq!(to_array(output.content()), example["content"]);
        assert_eq!(json!(output.structured_content()), example["structuredContent"]);
        assert_eq!(output.into_result().is_err(), example["isError"] == true);
    }
}

#[test]
fn content_round_trips() {
    let kinds = ["TextContent", "ImageContent", "AudioContent", "ResourceLink", "EmbeddedResource"];
    for (content, example) in parse_examples::<Content>(&kinds) {
        let rebuilt = match content.kind() {
            ContentKind::Text(text) => Content::text(text),
            ContentKind::Image(media) => Content::image(media.bytes().unwrap(), &media.mime_type),
            ContentKind::Audio(media) => Content::audio(media.bytes().unwrap(), &media.mime_type),
            ContentKind::Link(resource) => Content::link(resource),
            ContentKind::Embedded(contents) => Content::embedded(contents),
            _ => panic!("unknown content kind: {example}"),
        };
        let rebuilt = match example.get("annotations") {
            Some(_) => rebuilt.with_annotations(content.annotations()),
            None => rebuilt,
        };
        assert_eq!(to_value(rebuilt), example);
    }
}

#[test]
fn resources_round_trip() {
    for (resource, example) in parse_examples::<Resource>(&[
        "Resource",
        "ListResourcesResult/resources",
        "ListResourcesResultResponse/result/resources",
    ]) {
        assert_eq!(resource.uri(), example["uri"]);
        assert_eq!(json!(resource.mime_type()), example["mimeType"]);
    }
    for (template, example) in parse_examples::<ResourceTemplate>(&[
        "ListResourceTemplatesResult/resourceTemplates",
        "ListResourceTemplatesResultResponse/result/resourceTemplates",
    ]) {
        let parsed = tercet::UriTemplate::new(template.uri_template()).unwrap();
        assert_eq!(parsed.as_str(), example["uriTemplate"]);
    }
    for (contents, example) in
        parse_examples::<ResourceContents>(&["TextResourceContents", "BlobResourceContents"])
    {
        assert_eq!(json!(contents.as_text()), example["text"]);
        assert_eq!(json!(contents.as_blob().map(|blob| blob.base64)), example["blob"]);
    }
    for (result, example) in
        parse_examples::<ReadResult>(&["ReadResourceResult", "ReadResourceResultResponse/result"])
    {
        assert_eq!(to_array(result.contents()), example["contents"]);
    }
}

#[test]
fn prompts_round_trip() {
    let lists = ["ListPromptsResult/prompts", "ListPromptsResultResponse/result/prompts"];
    for (prompt, example) in parse_examples::<Prompt>(&lists) {
        assert_eq!(prompt.name(), example["name"]);
        assert_eq!(to_array(prompt.arguments()), example["arguments"]);
    }
    for (result, example) in
        parse_examples::<PromptResult>(&["GetPromptResult", "GetPromptResultResponse/result"])
    {
        assert_eq!(to_array(result.messages()), example["messages"]);
    }
}

#[test]
fn input_requests_accept_only_matching_responses() {
    let pairs =
        [("CreateMessageRequest", "CreateMessageResult"), ("ListRootsRequest", "ListRootsResult")];
    for (request_type, expected_type) in pairs {
        for (request, _) in parse_examples::<InputRequest>(&[request_type]) {
            for kind in ["CreateMessageResult", "ListRootsResult"] {
                for response in select_examples(&[kind]) {
                    assert_eq!(
                        request.is_answered_by(&to_raw_json(&response)),
                        kind == expected_type,
                        "{response}"
                    );
                }
            }
        }
    }
    for (form, _) in parse_examples::<InputRequest>(&["ElicitRequest"]) {
        for response in select_examples(&["ElicitResult"]) {
            let has_name = response["content"]["name"].is_string();
            assert_eq!(form.is_answered_by(&to_raw_json(&response)), has_name, "{response}");
        }
    }
}

#[test]
fn client_capabilities_determine_supported_requests() {
    for example in select_examples(&["ClientCapabilities"]) {
        let capabilities = ClientCapabilities::new(to_raw_json(&example)).unwrap();
        for (request, declaration) in [
            (InputRequest::roots(), "/roots"),
            (InputRequest::sample("?", 1), "/sampling"),
            (InputRequest::form("?", RawJson::EMPTY_OBJECT), "/elicitation"),
            (InputRequest::url("?", "https://example.com"), "/elicitation/url"),
        ] {
            let declared = example.pointer(declaration).is_some();
            assert_eq!(capabilities.can_answer(&request), declared, "{declaration} of {example}");
        }
    }
}

#[test]
fn progress_and_logs_round_trip() {
    let updates = ["ProgressNotificationParams", "ProgressNotification/params"];
    for (update, example) in parse_examples::<ProgressUpdate>(&updates) {
        assert_eq!(update.done(), example["progress"].as_f64());
        assert_eq!(update.total(), example["total"].as_f64());
    }
    let logs = ["LoggingMessageNotificationParams", "LoggingMessageNotification/params"];
    for (log, example) in parse_examples::<LogMessage>(&logs) {
        assert_eq!(json!(log.level()), example["level"]);
        assert_eq!(json!(log.data()), example["data"]);
    }
}

#[test]
fn completions_round_trip() {
    for example in
        select_examples(&["CompleteResult/completion", "CompleteResultResponse/result/completion"])
    {
        assert_eq!(json!(to_raw_json(&example).decode::<Completion>().unwrap()), example);
    }
    for example in select_examples(&["CompleteRequestParams/ref", "CompleteRequest/params/ref"]) {
        assert_eq!(json!(to_raw_json(&example).decode::<Reference>().unwrap()), example);
    }
}
