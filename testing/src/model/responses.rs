//! `POST /v1/responses`, which stores nothing.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::completions::{ChatCompletions, parse_tool_result, validate_call, validate_function};
use super::script::{EventStream, ModelApi, Reply, split_arguments, split_text};
use super::validation::{
    Validation, as_array, as_text, count_tokens, require_true, require_unique, validate_keys,
};
use crate::http::Request;

const COUNT_KEYS: &str = "input instructions model parallel_tool_calls reasoning text \
    tool_choice tools truncation";
const CREATE_KEYS: &str = "include max_output_tokens metadata prompt_cache_key service_tier \
    store stream temperature top_p";
const MISSING_OUTPUT: &str = "No tool output found for function call";

pub(super) struct Responses;

impl ModelApi for Responses {
    fn validate_request(&self, request: &Request, body: &Value) -> Validation {
        if request.path().ends_with("/input_tokens") {
            validate_keys(body, COUNT_KEYS)?;
        } else {
            validate_keys(body, &format!("{COUNT_KEYS} {CREATE_KEYS}"))?;
            require_true(body["stream"] == true, "this endpoint only streams")?;
            require_true(body["store"] == false, "this endpoint stores no response")?;
        }
        require_true(body["model"].is_string(), "you must provide a model parameter")?;

        let tools = as_array(&body["tools"]);
        for tool in tools {
            validate_keys(tool, "type name description parameters strict")?;
            require_true(tool["type"] == "function", "a tool's type must be `function`")?;
            require_true(tool["strict"] == false, "the schema is not valid in strict mode")?;
            validate_function(tool)?;
        }
        require_unique("tool names", tools.iter().map(|tool| &tool["name"]))?;

        let items = as_array(&body["input"]);
        require_true(!items.is_empty(), "input: empty array")?;
        items.iter().try_for_each(validate_item)?;
        validate_reasoning(items)?;
        validate_call_order(items)
    }

    fn build_events(&self, reply: &Reply, request: &Value, request_index: usize) -> EventStream {
        let mut response = json!({
            "id": format!("resp_{request_index}"), "object": "response", "created_at": 1,
            "model": request["model"], "status": "in_progress", "output": [], "tools": [],
            "tool_choice": "auto", "parallel_tool_calls": true,
        });
        let mut events = vec![
            json!({ "type": "response.created", "response": response }),
            json!({ "type": "response.in_progress", "response": response }),
        ];
        let items = build_items(reply, request_index);
        for (index, item) in items.iter().enumerate() {
            events.extend(build_item_events(item).into_iter().map(|mut event| {
                event["output_index"] = index.into();
                if event["item"].is_null() {
                    event["item_id"] = item["id"].clone();
                }
                event
            }));
        }
        let last_delta_index = events.iter().rposition(|event| event["delta"].is_string());

        let input_tokens = count_tokens(request);
        let status = if reply.stop_reason.is_some() { "incomplete" } else { "completed" };
        response["status"] = status.into();
        response["incomplete_details"] =
            json!(reply.stop_reason.as_ref().map(|reason| json!({ "reason": reason })));
        response["output"] = items.into();
        response["usage"] = json!({
            "input_tokens": input_tokens, "output_tokens": 7, "total_tokens": input_tokens + 7,
            "input_tokens_details": { "cached_tokens": 3, "cache_write_tokens": 2 },
            "output_tokens_details": { "reasoning_tokens": 1 },
        });
        events.push(json!({ "type": format!("response.{status}"), "response": response }));

        let events = events.into_iter().enumerate().map(|(sequence_number, mut event)| {
            event["sequence_number"] = sequence_number.into();
            self.format_event(&event)
        });
        EventStream { events: events.collect(), last_delta_index: last_delta_index.unwrap_or(1) }
    }

    fn format_event(&self, data: &Value) -> String {
        format!("event: {}\ndata: {data}\n\n", as_text(&data["type"]))
    }

    fn build_error(&self, status: u16, message: &str) -> Value {
        ChatCompletions.build_error(status, message)
    }

    fn build_overload_event(&self, sequence_number: usize) -> Value {
        json!({
            "type": "error", "code": "server_error", "message": "Overloaded", "param": null,
            "sequence_number": sequence_number,
        })
    }
}

/// Builds the output items of `reply`. After reasoning, the next item's id ends in `_reasoned`.
fn build_items(reply: &Reply, request_index: usize) -> Vec<Value> {
    let mut items = Vec::from_iter(reply.text.iter().map(|text| {
        let phase = if reply.calls.is_empty() { "final_answer" } else { "commentary" };
        json!({
            "type": "message", "id": format!("msg_{request_index}"), "role": "assistant",
            "status": "completed", "phase": phase,
            "content": [{ "type": "output_text", "text": text, "annotations": [] }],
        })
    }));
    items.extend(reply.calls.iter().enumerate().map(|(index, (name, arguments))| {
        json!({
            "type": "function_call", "id": format!("fc_{request_index}_{index}"),
            "call_id": format!("call_{request_index}_{index}"), "status": "completed",
            "name": name, "arguments": split_arguments(arguments).concat(),
        })
    }));
    if let Some(last) = items.last_mut().filter(|_| reply.stop_reason.is_some()) {
        last["status"] = "incomplete".into();
    }
    if let Some(reasoning) = &reply.reasoning {
        if let Some(first) = items.first_mut() {
            first["id"] = format!("{}_reasoned", as_text(&first["id"])).into();
        }
        let mut item = json!({
            "type": "reasoning", "id": format!("rs_{request_index}"),
            "summary": [{ "type": "summary_text", "text": reasoning }],
        });
        item["encrypted_content"] = compute_encrypted_content(&item).into();
        items.insert(0, item);
    }
    items
}

/// Builds the events that stream `item`, without their indexes and ids.
fn build_item_events(item: &Value) -> Vec<Value> {
    let mut initial = item.clone();
    initial["status"] = "in_progress".into();
    let (text, delta, start, end) = match as_text(&item["type"]) {
        "reasoning" => {
            (initial["summary"], initial["encrypted_content"]) = (json!([]), json!("incomplete"));
            let (part, empty) =
                (&item["summary"][0], json!({ "type": "summary_text", "text": "" }));
            (
                &part["text"],
                json!({ "type": "response.reasoning_summary_text.delta", "summary_index": 0 }),
                vec![
                    json!({ "type": "response.reasoning_summary_part.added", "summary_index": 0, "part": empty }),
                ],
                vec![
                    json!({ "type": "response.reasoning_summary_text.done", "summary_index": 0, "text": part["text"] }),
                    json!({ "type": "response.reasoning_summary_part.done", "summary_index": 0, "part": part }),
                ],
            )
        }
        "message" => {
            initial["content"] = json!([]);
            let part = &item["content"][0];
            let empty = json!({ "type": "output_text", "text": "", "annotations": [] });
            (
                &part["text"],
                json!({ "type": "response.output_text.delta", "content_index": 0, "logprobs": [] }),
                vec![
                    json!({ "type": "response.content_part.added", "content_index": 0, "part": empty }),
                ],
                vec![
                    json!({ "type": "response.output_text.done", "content_index": 0, "text": part["text"], "logprobs": [] }),
                    json!({ "type": "response.content_part.done", "content_index": 0, "part": part }),
                ],
            )
        }
        _ => {
            initial["arguments"] = "".into();
            (
                &item["arguments"],
                json!({ "type": "response.function_call_arguments.delta" }),
                vec![],
                vec![
                    json!({ "type": "response.function_call_arguments.done", "arguments": item["arguments"] }),
                ],
            )
        }
    };
    let deltas = split_text(as_text(text)).into_iter().map(|fragment| {
        let mut event = delta.clone();
        event["delta"] = fragment.into();
        event
    });
    let added = json!({ "type": "response.output_item.added", "item": initial });
    let done = json!({ "type": "response.output_item.done", "item": item });
    [added].into_iter().chain(start).chain(deltas).chain(end).chain([done]).collect()
}

/// Returns a value that depends on the id and the summary of the reasoning `item`.
fn compute_encrypted_content(item: &Value) -> String {
    format!("{}{}", item["id"], item["summary"][0]["text"])
        .bytes()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn validate_item(item: &Value) -> Validation {
    match item["type"].as_str().unwrap_or("message") {
        "message" if item["role"] == "assistant" => {
            validate_keys(item, "type id role status phase content")?;
            let has_phase = item["id"].is_null() || item["phase"].is_string();
            require_true(has_phase, "an assistant message has lost its `phase`")?;
            validate_content(&item["content"], &["output_text", "refusal"])
        }
        "message" => {
            validate_keys(item, "type role content")?;
            let is_known = matches!(as_text(&item["role"]), "user" | "system" | "developer");
            require_true(is_known, format!("unexpected role {}", item["role"]))?;
            validate_content(&item["content"], &["input_text", "input_image", "input_file"])
        }
        "reasoning" => {
            validate_keys(item, "type id status summary content encrypted_content")?;
            let is_stored = item["encrypted_content"].is_null();
            require_true(!is_stored, "Items are not persisted when `store` is set to false")?;
            let is_intact = item["encrypted_content"] == compute_encrypted_content(item);
            require_true(is_intact, "The encrypted content could not be verified")
        }
        "function_call" => {
            validate_keys(item, "type id call_id status name arguments caller namespace")?;
            validate_call(&item["call_id"], item)
        }
        "function_call_output" => {
            validate_keys(item, "type call_id output")?;
            validate_content(&item["output"], &["input_text", "input_image", "input_file"])
        }
        kind => Err(format!("unexpected item type `{kind}`")),
    }
}

/// Requires a string, or a list of parts whose types are in `allowed_types`.
fn validate_content(content: &Value, allowed_types: &[&str]) -> Validation {
    require_true(content.is_string() || !as_array(content).is_empty(), "content is required")?;
    as_array(content).iter().try_for_each(|part| {
        let kind = as_text(&part["type"]);
        require_true(allowed_types.contains(&kind), format!("`{kind}` is not allowed here"))?;
        let required_keys: &[&str] = match kind {
            "input_image" => &["image_url", "detail"],
            "input_file" => &["file_data", "filename"],
            "refusal" => &["refusal"],
            _ => &["text"],
        };
        let is_complete = required_keys.iter().all(|key| part[key].is_string());
        require_true(is_complete, format!("`{kind}` requires {required_keys:?}"))
    })
}

/// Requires that each reasoning item directly precedes the item that was generated after it.
fn validate_reasoning(items: &[Value]) -> Validation {
    let padded = Vec::from_iter([&Value::Null].into_iter().chain(items).chain([&Value::Null]));
    padded.array_windows().try_for_each(|[item, next]| {
        match (item["type"] == "reasoning", as_text(&next["id"]).ends_with("_reasoned")) {
            (true, false) => {
                Err("reasoning was provided without its required following item".into())
            }
            (false, true) => Err("an item was provided without its required reasoning item".into()),
            _ => Ok(()),
        }
    })
}

/// Requires one output for each call, in order and before the next user message.
fn validate_call_order(items: &[Value]) -> Validation {
    let mut pending_ids = VecDeque::new();
    for item in items {
        match as_text(&item["type"]) {
            "function_call" => {
                let id = &item["call_id"];
                require_true(!pending_ids.contains(&id), "call ids must be unique")?;
                pending_ids.push_back(id);
            }
            "function_call_output" => require_true(
                pending_ids.pop_front() == Some(&item["call_id"]),
                "No tool call found for function call output",
            )?,
            _ => require_true(item["role"] != "user" || pending_ids.is_empty(), MISSING_OUTPUT)?,
        }
    }
    require_true(pending_ids.is_empty(), MISSING_OUTPUT)
}

pub(super) fn extract_tool_results(items: &[Value]) -> impl Iterator<Item = (String, bool)> {
    items.iter().filter(|item| item["type"] == "function_call_output").map(|item| {
        let texts = as_array(&item["output"]).iter().filter_map(|part| part["text"].as_str());
        parse_tool_result(&Vec::from_iter(texts.chain(item["output"].as_str())).join("\n\n"))
    })
}
