//! `POST /v1/chat/completions`.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::script::{EventStream, ModelApi, Reply, split_arguments, split_text};
use super::validation::{
    Validation, as_array, as_text, count_tokens, require_true, require_unique, validate_keys,
    validate_name, validate_schema,
};
use crate::http::Request;

const REQUEST_KEYS: &str = "messages model max_completion_tokens metadata n parallel_tool_calls \
    prompt_cache_key reasoning_effort response_format seed service_tier stop store stream \
    stream_options temperature tool_choice tools top_p user verbosity";

pub(super) struct ChatCompletions;

impl ModelApi for ChatCompletions {
    fn validate_request(&self, _request: &Request, body: &Value) -> Validation {
        validate_keys(body, REQUEST_KEYS)?;
        require_true(body["model"].is_string(), "you must provide a model parameter")?;
        require_true(body["stream"] == true, "this endpoint only streams")?;

        let tools = as_array(&body["tools"]);
        require_true(
            body["tools"].is_null() || (1..=128).contains(&tools.len()),
            "1 to 128 tools",
        )?;
        tools.iter().try_for_each(validate_tool)?;
        require_unique("tool names", tools.iter().map(|tool| &tool["function"]["name"]))?;

        let messages = as_array(&body["messages"]);
        require_true(!messages.is_empty(), "messages: empty array")?;
        let mut pending_ids = VecDeque::new();
        for message in messages {
            validate_message(message)?;
            let is_paired = pending_ids.pop_front() == message.get("tool_call_id");
            require_true(is_paired, "tool_calls must be followed by one tool message for each id")?;
            pending_ids.extend(as_array(&message["tool_calls"]).iter().map(|call| &call["id"]));
        }
        require_true(
            pending_ids.is_empty(),
            "tool_calls must be followed by one tool message for each id",
        )
    }

    fn build_events(&self, reply: &Reply, request: &Value, request_index: usize) -> EventStream {
        let mut deltas = vec![json!({ "role": "assistant", "content": "" })];
        for (key, text) in [("reasoning_content", &reply.reasoning), ("content", &reply.text)] {
            let fragments = split_text(text.as_deref().unwrap_or_default());
            deltas.extend(fragments.into_iter().map(|fragment| json!({ key: fragment })));
        }
        for (index, (name, arguments)) in reply.calls.iter().enumerate() {
            let (id, function) =
                (format!("call_{request_index}_{index}"), json!({ "name": name, "arguments": "" }));
            let start =
                json!({ "index": index, "id": id, "type": "function", "function": function });
            let build_delta =
                |fragment| json!({ "index": index, "function": { "arguments": fragment } });
            let calls =
                [start].into_iter().chain(split_arguments(arguments).into_iter().map(build_delta));
            deltas.extend(calls.map(|call| json!({ "tool_calls": [call] })));
        }

        let format_chunk = |choices: Value, usage: Value| {
            self.format_event(&json!({
                "id": format!("chatcmpl-{request_index}"), "object": "chat.completion.chunk", "created": 1,
                "model": request["model"], "choices": choices, "usage": usage,
            }))
        };
        let format_choice = |delta: Value, reason: Option<&str>| {
            format_chunk(
                json!([{ "index": 0, "delta": delta, "finish_reason": reason }]),
                Value::Null,
            )
        };
        let mut events: Vec<_> =
            deltas.into_iter().map(|delta| format_choice(delta, None)).collect();
        let last_delta_index = events.len() - 1;
        let default_reason = if reply.calls.is_empty() { "stop" } else { "tool_calls" };
        events
            .push(format_choice(json!({}), reply.stop_reason.as_deref().or(Some(default_reason))));
        if request["stream_options"]["include_usage"] == true {
            let input_tokens = count_tokens(request);
            let usage = json!({
                "prompt_tokens": input_tokens, "completion_tokens": 7, "total_tokens": input_tokens + 7,
                "prompt_tokens_details": { "cached_tokens": 3, "cache_write_tokens": 2 },
            });
            events.push(format_chunk(json!([]), usage));
        }
        events.push("data: [DONE]\n\n".into());
        EventStream { events, last_delta_index }
    }

    fn format_event(&self, data: &Value) -> String {
        format!("data: {data}\n\n")
    }

    fn build_error(&self, status: u16, message: &str) -> Value {
        let kind = if status >= 500 { "server_error" } else { "invalid_request_error" };
        json!({ "error": { "message": message, "type": kind, "param": null, "code": null } })
    }
}

fn validate_tool(tool: &Value) -> Validation {
    require_true(tool["type"] == "function", "a tool's type must be `function`")?;
    validate_keys(&tool["function"], "name description parameters strict")?;
    validate_function(&tool["function"])
}

/// Validates the `name` and the `parameters` of a declared `function`.
pub(super) fn validate_function(function: &Value) -> Validation {
    let parameters = &function["parameters"];
    validate_name(as_text(&function["name"]), 64, "_-")?;
    validate_schema(parameters)?;
    let properties =
        parameters["properties"].as_object().ok_or("object schema missing properties")?;
    let lacks_items = |schema: &Value| schema["type"] == "array" && schema["items"].is_null();
    require_true(!properties.values().any(lacks_items), "array schema missing items")
}

fn validate_message(message: &Value) -> Validation {
    let (content, calls) = (&message["content"], as_array(&message["tool_calls"]));
    let (allowed_keys, allowed_types) = match as_text(&message["role"]) {
        "system" | "developer" => ("role content", "text"),
        "user" => ("role content", "text image_url file input_audio"),
        "assistant" => ("role content refusal tool_calls reasoning_content", "text"),
        "tool" => ("role content tool_call_id", "text"),
        role => return Err(format!("unexpected role `{role}`")),
    };
    validate_keys(message, allowed_keys)?;
    require_true(
        content.is_string() || content.is_array() || !calls.is_empty(),
        "content is required",
    )?;
    require_true(message["tool_calls"].is_null() || !calls.is_empty(), "tool_calls: empty array")?;
    for part in as_array(content) {
        require_true(
            allowed_types.split(' ').any(|kind| part["type"] == kind),
            "a part is not allowed here",
        )?;
    }
    require_unique("call ids", calls.iter().map(|call| &call["id"]))?;
    calls.iter().try_for_each(|call| {
        require_true(call["type"] == "function", "a tool call needs the type `function`")?;
        validate_call(&call["id"], &call["function"])
    })
}

/// Validates a call's `id`, and the `name` and `arguments` of its `function`.
pub(super) fn validate_call(id: &Value, function: &Value) -> Validation {
    require_true(!as_text(id).is_empty(), "a tool call needs an id")?;
    validate_name(as_text(&function["name"]), 64, "_-")?;
    // OpenAI accepts any string here. Servers that apply a chat template do not.
    let arguments = serde_json::from_str::<Value>(as_text(&function["arguments"]));
    let is_object = arguments.is_ok_and(|value| value.is_object());
    require_true(is_object, "arguments must be a JSON object as text")
}

pub(super) fn extract_tool_results(messages: &[Value]) -> impl Iterator<Item = (String, bool)> {
    let results = messages.iter().filter(|message| message["role"] == "tool");
    results.map(|message| parse_tool_result(as_text(&message["content"])))
}

/// Returns `text` without the prefix of an error, and whether it had that prefix.
pub(super) fn parse_tool_result(text: &str) -> (String, bool) {
    let error = text.strip_prefix("Error: ");
    (error.unwrap_or(text).into(), error.is_some())
}
