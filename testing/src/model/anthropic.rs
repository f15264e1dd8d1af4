//! `POST /v1/messages`, in version 2026-10-21.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::script::{EventStream, ModelApi, Reply, split_arguments, split_text};
use super::validation::{
    Validation, as_array, as_text, count_tokens, require_true, require_unique, validate_keys,
    validate_name, validate_schema,
};
use crate::http::Request;

const INPUT_KEYS: &str =
    "model messages system tools tool_choice thinking output_config cache_control speed";
/// `temperature`, `top_p` and `top_k` were removed in this version.
const GENERATION_KEYS: &str =
    "max_tokens stream stop_sequences metadata service_tier container diagnostics inference_geo";
const MEDIA_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];
const REDACTED_DATA: &str = "b3BhcXVl";

pub(super) struct Anthropic;

impl ModelApi for Anthropic {
    fn validate_request(&self, request: &Request, body: &Value) -> Validation {
        let is_generation = request.path() == "/v1/messages";
        require_true(
            request.header("anthropic-version") == Some("2026-10-21"),
            "anthropic-version",
        )?;
        let generation_keys = if is_generation { GENERATION_KEYS } else { "" };
        validate_keys(body, &format!("{INPUT_KEYS} {generation_keys}"))?;
        require_true(body["model"].is_string(), "model: Field required")?;
        require_true(!is_generation || body["max_tokens"].is_u64(), "max_tokens: Field required")?;
        require_true(!is_generation || body["stream"] == true, "this endpoint only streams")?;

        let tools = as_array(&body["tools"]);
        tools.iter().try_for_each(validate_tool)?;
        require_unique("tool names", tools.iter().map(|tool| &tool["name"]))?;
        as_array(&body["system"]).iter().try_for_each(|block| validate_block(block, "text"))?;

        let messages = as_array(&body["messages"]);
        let blocks = || messages.iter().flat_map(|message| as_array(&message["content"]));
        let cacheable = blocks().chain(tools).chain(as_array(&body["system"])).chain([body]);
        let marker_count = cacheable.filter(|block| block.get("cache_control").is_some()).count();
        require_true(marker_count <= 4, "at most 4 blocks may have cache_control")?;
        require_unique("tool_use ids", blocks().filter_map(|block| block.get("id")))?;

        let last_message = messages.last().ok_or("messages: at least one is required")?;
        let was_paused = as_array(&last_message["content"])
            .iter()
            .any(|block| block["type"] == "server_tool_use");
        require_true(
            last_message["role"] == "user" || was_paused,
            "this model does not support prefill",
        )?;
        let mut pending_ids: Vec<&Value> = Vec::new();
        for (index, message) in messages.iter().enumerate() {
            validate_message(message, &pending_ids, || create_signer(body, &messages[..index]))?;
            let calls =
                as_array(&message["content"]).iter().filter(|block| block["type"] == "tool_use");
            pending_ids = calls.map(|call| &call["id"]).collect();
        }
        Ok(())
    }

    fn build_events(&self, reply: &Reply, request: &Value, request_index: usize) -> EventStream {
        let build_deltas = |kind: &str, key: &str, fragments: Vec<String>| -> Vec<Value> {
            fragments.into_iter().map(|fragment| json!({ "type": kind, key: fragment })).collect()
        };
        let mut blocks = Vec::new();
        if let Some(thinking) = &reply.reasoning {
            let mut deltas = build_deltas("thinking_delta", "thinking", split_text(thinking));
            let signature = create_signer(request, as_array(&request["messages"]))(thinking);
            deltas.push(json!({ "type": "signature_delta", "signature": signature }));
            blocks.push((json!({ "type": "thinking", "thinking": "", "signature": "" }), deltas));
            blocks
                .push((json!({ "type": "redacted_thinking", "data": REDACTED_DATA }), Vec::new()));
        }
        if let Some(text) = &reply.text {
            let start = json!({ "type": "text", "text": "" });
            blocks.push((start, build_deltas("text_delta", "text", split_text(text))));
        }
        for (index, (name, arguments)) in reply.calls.iter().enumerate() {
            let id = format!("toolu_{request_index}_{index}");
            let start = json!({ "type": "tool_use", "id": id, "name": name, "input": {} });
            let fragments = [vec![String::new()], split_arguments(arguments)].concat();
            blocks.push((start, build_deltas("input_json_delta", "partial_json", fragments)));
        }
        if reply.stop_reason.as_deref() == Some("pause_turn") {
            let start = json!({ "type": "server_tool_use", "id": format!("srvtoolu_{request_index}"), "name": "web_search", "input": {} });
            let fragments = split_arguments(&json!({ "query": "weather" }));
            blocks.push((start, build_deltas("input_json_delta", "partial_json", fragments)));
        }

        let usage = json!({
            "input_tokens": count_tokens(request) - 5, "output_tokens": 1,
            "cache_read_input_tokens": 3, "cache_creation_input_tokens": 2,
        });
        let message = json!({
            "id": format!("msg_{request_index}"), "type": "message", "role": "assistant", "content": [],
            "model": request["model"], "stop_reason": null, "stop_sequence": null, "usage": usage,
        });
        let mut events =
            vec![json!({ "type": "message_start", "message": message }), json!({ "type": "ping" })];
        let mut last_delta_index = events.len();
        for (index, (start, deltas)) in blocks.into_iter().enumerate() {
            events.push(
                json!({ "type": "content_block_start", "index": index, "content_block": start }),
            );
            for delta in deltas {
                last_delta_index = events.len();
                events
                    .push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
            }
            events.push(json!({ "type": "content_block_stop", "index": index }));
        }
        let default_reason = if reply.calls.is_empty() { "end_turn" } else { "tool_use" };
        let delta = json!({ "stop_reason": reply.stop_reason.as_deref().unwrap_or(default_reason), "stop_sequence": null });
        events.push(
            json!({ "type": "message_delta", "delta": delta, "usage": { "output_tokens": 7 } }),
        );
        events.push(json!({ "type": "message_stop" }));
        let events = events.iter().map(|data| self.format_event(data)).collect();
        EventStream { events, last_delta_index }
    }

    fn format_event(&self, data: &Value) -> String {
        format!("event: {}\ndata: {data}\n\n", as_text(&data["type"]))
    }

    fn build_error(&self, status: u16, message: &str) -> Value {
        let kind = match status {
            401 => "authentication_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({ "type": "error", "error": { "type": kind, "message": message }, "request_id": "req_1" })
    }
}

/// Returns a function that signs thinking text together with the conversation that precedes it.
fn create_signer(request: &Value, previous_messages: &[Value]) -> impl Fn(&str) -> String + use<> {
    let mut prefix = DefaultHasher::new();
    (&request["tools"], &request["system"], previous_messages).hash(&mut prefix);
    move |thinking| {
        let mut hasher = prefix.clone();
        thinking.hash(&mut hasher);
        format!("{:x}", hasher.finish())
    }
}

fn validate_tool(tool: &Value) -> Validation {
    validate_keys(tool, "name description input_schema cache_control strict type")?;
    validate_name(as_text(&tool["name"]), 128, "_-")?;
    validate_schema(&tool["input_schema"])?;
    let properties = tool["input_schema"]["properties"].as_object().into_iter().flatten();
    properties.map(|(key, _)| key).try_for_each(|key| validate_name(key, 64, "_.-"))
}

/// Validates `message`. `pending_ids` are the IDs of the tool calls in the previous message.
fn validate_message<S: Fn(&str) -> String>(
    message: &Value,
    pending_ids: &[&Value],
    get_signer: impl Fn() -> S,
) -> Validation {
    validate_keys(message, "role content")?;
    let content = &message["content"];
    require_true(
        !as_array(content).is_empty() || !as_text(content).is_empty(),
        "a message is empty",
    )?;
    let allowed_types = match as_text(&message["role"]) {
        "user" => "text image document tool_result",
        "assistant" => "text thinking redacted_thinking tool_use server_tool_use",
        role => return Err(format!("unexpected role `{role}`")),
    };
    let blocks = as_array(content);
    blocks.iter().try_for_each(|block| validate_block(block, allowed_types))?;

    let is_thinking = |block: &Value| as_text(&block["type"]).ends_with("thinking");
    require_true(!blocks.last().is_some_and(is_thinking), "the final block cannot be `thinking`")?;

    let is_result = |block: &&Value| block["type"] == "tool_result";
    let leading_ids = blocks.iter().take_while(is_result).map(|result| &result["tool_use_id"]);
    let is_paired = leading_ids.eq(pending_ids.iter().copied())
        && blocks.iter().filter(is_result).count() == pending_ids.len();
    require_true(is_paired, "each tool_use needs one tool_result, first in the next message")?;

    let Some(index) = blocks.iter().position(|block| block["type"] == "thinking") else {
        return Ok(());
    };
    let is_intact = blocks[index]["signature"] == get_signer()(as_text(&blocks[index]["thinking"]))
        && blocks.get(index + 1).is_some_and(|next_block| next_block["data"] == REDACTED_DATA);
    require_true(is_intact && index == 0, "thinking blocks cannot be modified")
}

fn validate_block(block: &Value, allowed_types: &str) -> Validation {
    let (kind, source) = (as_text(&block["type"]), &block["source"]);
    require_true(
        allowed_types.split(' ').any(|allowed| allowed == kind),
        format!("a `{kind}` block is not allowed here"),
    )?;
    match kind {
        "text" => require_true(
            !as_text(&block["text"]).trim().is_empty(),
            "text blocks must not be blank",
        ),
        "image" => {
            require_true(MEDIA_TYPES.contains(&as_text(&source["media_type"])), "bad media_type")
        }
        "document" => require_true(source["media_type"] == "application/pdf", "bad media_type"),
        "tool_use" => {
            validate_keys(block, "type id name input caller cache_control")?;
            validate_name(as_text(&block["id"]), usize::MAX, "_-")?;
            require_true(block["input"].is_object(), "tool_use.input must be an object")
        }
        "tool_result" => {
            validate_keys(block, "type tool_use_id content is_error cache_control")?;
            let (content, is_error) = (&block["content"], block["is_error"] == true);
            let is_empty = as_array(content).is_empty() && as_text(content).is_empty();
            require_true(!(is_error && is_empty), "content cannot be empty if is_error is true")?;
            let allowed_types = if is_error { "text" } else { "text image document" };
            as_array(content).iter().try_for_each(|block| validate_block(block, allowed_types))
        }
        _ => Ok(()),
    }
}

pub(super) fn extract_tool_results(message: &Value) -> impl Iterator<Item = (String, bool)> {
    let results =
        as_array(&message["content"]).iter().filter(|block| block["type"] == "tool_result");
    results.map(|result| {
        let texts = as_array(&result["content"]).iter().filter_map(|block| block["text"].as_str());
        (texts.collect::<Vec<_>>().join("\n\n"), result["is_error"] == true)
    })
}
