//! Anthropic's Messages API.

use tercet::http_client::Event;
use tercet::protocol::Role;
use tercet::{RawJson, RawObject};

use super::reply::{
    AttemptError, Reply, ReplyParser, StopReason, StreamState, ToolUse, parse_event_data,
    push_block,
};
use super::{
    Api, ApiInfo, CallResult, Request, build_text_block, build_typed, to_array, wrap_content,
};
use crate::content::Part;
use crate::cost::Usage;
use crate::json::{get_object, parse_bounded};

/// The default of `max_tokens`, which the API requires. It is large enough for thinking.
const MAX_TOKENS: u64 = 16_000;

const INFO: ApiInfo = ApiInfo {
    name: "anthropic",
    format: "messages",
    hosted_url: "https://api.anthropic.com",
    url_variable: "ANTHROPIC_BASE_URL",
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    headers_variable: "ANTHROPIC_CUSTOM_HEADERS",
    headers: &[("anthropic-version", "2026-10-21")],
    reserved_fields: &[],
    max_tool_name_length: 128,
    max_tools: usize::MAX,
    restricts_parameter_names: true,
    requires_items: false,
    has_media_results: true,
};

pub(super) struct Anthropic;

impl Api for Anthropic {
    fn info(&self) -> &'static ApiInfo {
        &INFO
    }

    fn build_path(&self, base: &str) -> String {
        format!("{}/v1/messages", base.trim_end_matches("/v1/messages").trim_end_matches("/v1"))
    }

    fn declare_tool(&self, name: &str, description: &str, schema: RawJson) -> RawObject {
        let description = Some(description).filter(|text| !text.is_empty());
        let tool = RawObject::new().with("name", name).with_some("description", description);
        tool.with("input_schema", schema)
    }

    fn build_message(&self, role: Role, parts: Vec<Part>) -> RawObject {
        wrap_content(role, build_blocks(parts))
    }

    fn build_results(&self, results: Vec<CallResult>) -> Vec<RawObject> {
        let results = results.into_iter().map(|CallResult { id, parts, is_error }| {
            let result = build_typed("tool_result").with("tool_use_id", id);
            result
                .with("content", build_blocks(parts))
                .with_some("is_error", is_error.then_some(true))
        });
        vec![wrap_content(Role::User, RawJson::from_iter(results))]
    }

    /// Sets three cache markers: after the tools and the system prompt, which other conversations
    /// share, and at the top level, which applies to the last block without changing a message.
    fn build_request(&self, request: &Request<'_>) -> RawObject {
        let mark_cached = |block: RawObject| block.with("cache_control", build_typed("ephemeral"));
        let mut tools = request.tools.to_vec();
        if let Some(last) = tools.last_mut() {
            *last = mark_cached(last.to_object().unwrap_or_default()).into();
        }
        let system = Some(request.system).filter(|system| !system.is_empty());
        let system =
            system.map(|system| RawJson::from_iter([mark_cached(build_text_block(system))]));
        mark_cached(RawObject::new().with("model", request.model))
            .with("max_tokens", request.max_tokens.unwrap_or(MAX_TOKENS))
            .with("stream", true)
            .with_some("tools", to_array(&tools))
            .with_some("system", system)
            .with_some("messages", to_array(request.messages))
    }

    fn build_count_request(&self, model: &str, tools: &[RawJson]) -> Option<(&str, RawObject)> {
        let messages = RawJson::from_iter([wrap_content(Role::User, "Hello")]);
        let body = RawObject::new().with("model", model).with("messages", messages);
        Some(("/count_tokens", body.with_some("tools", to_array(tools))))
    }

    fn create_parser(&self) -> Box<dyn ReplyParser> {
        Box::<StreamParser>::default()
    }
}

fn build_blocks(parts: Vec<Part>) -> RawJson {
    let build_media = |kind, mime_type: &str, base64| {
        let source = build_typed("base64").with("media_type", mime_type).with("data", base64);
        build_typed(kind).with("source", source)
    };
    let build_block = |part| match part {
        Part::Text(text) => build_text_block(text),
        Part::Image { mime_type, base64 } => build_media("image", mime_type, base64),
        Part::Pdf { base64 } => build_media("document", "application/pdf", base64),
    };
    parts.into_iter().map(build_block).collect()
}

/// Assembles a reply from the events of its stream.
#[derive(Default)]
struct StreamParser {
    blocks: Vec<Block>,
    /// The last `delta` of the message, which has the stop reason.
    final_delta: RawObject,
    uncached_input: u64,
}

/// A content block. All its initial members are preserved, so it is resent unchanged.
#[derive(Default)]
struct Block {
    index: Option<u64>,
    start: RawObject,
    /// The deltas of its text, thinking or input.
    deltas: String,
    signature: String,
    citations: Vec<RawJson>,
}

impl ReplyParser for StreamParser {
    fn parse_event(&mut self, event: &Event, state: &mut StreamState) -> Result<(), AttemptError> {
        if event.data == "[DONE]" || event.kind == "ping" {
            return Ok(());
        }
        let data = parse_event_data(event)?;
        let event_name = Some(String::from_utf8_lossy(&event.kind)).filter(|name| !name.is_empty());
        match &*event_name.or_else(|| data.get_str("type")).unwrap_or_default() {
            "message_start" => self.update_usage(&get_object(&data, "message"), &mut state.usage),
            "content_block_start" => {
                let start = get_object(&data, "content_block");
                state.text += &start.get_str("text").unwrap_or_default();
                let block = Block { index: data.get_decoded("index"), start, ..Block::default() };
                push_block(&mut self.blocks, block)?;
            }
            "content_block_delta" => {
                let index = data.get_decoded("index");
                let block = self.blocks.iter_mut().rfind(|block| block.index == index);
                let build_error =
                    || AttemptError::permanent("the reply adds to a block that it has not started");
                block.ok_or_else(build_error)?.apply_delta(&get_object(&data, "delta"), state);
            }
            "message_delta" => {
                self.update_usage(&data, &mut state.usage);
                let delta = get_object(&data, "delta");
                if delta.get_non_null("stop_reason").is_some() {
                    self.final_delta = delta;
                }
            }
            "message_stop" => state.has_ended = true,
            "error" => {
                // llama.cpp sends the error without a wrapping object.
                let error = data.get("error").cloned();
                return Err(AttemptError::from_stream(
                    &error.unwrap_or_else(|| data.clone().into()),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(self: Box<Self>, has_ended: bool) -> Option<Reply> {
        let reason = self.final_delta.get_str("stop_reason").or(has_ended.then_some("".into()))?;
        let stop = match &*reason {
            "" | "end_turn" | "stop_sequence" | "tool_use" | "pause_turn" => StopReason::Done,
            "max_tokens" => StopReason::MaxTokens,
            "model_context_window_exceeded" => StopReason::ContextFull,
            "schema_enforcement_failed" => StopReason::SchemaViolation,
            "refusal" => {
                let details = get_object(&self.final_delta, "stop_details");
                StopReason::Refused(details.get_str("explanation").unwrap_or_default().into())
            }
            other => StopReason::Other(other.into()),
        };
        let is_paused = reason == "pause_turn";
        let mut reply =
            Reply { messages: vec![], text: String::new(), calls: vec![], stop, is_paused };

        let is_truncated = matches!(reply.stop, StopReason::MaxTokens | StopReason::ContextFull);
        let count = self.blocks.len();
        let finished = (self.blocks.into_iter().enumerate()).filter_map(|(index, block)| {
            block.finish(is_truncated && index + 1 == count, &mut reply)
        });
        let content: Vec<_> = finished.collect();
        // A reply with only thinking blocks is omitted from later requests.
        let is_thinking = |block: &RawObject| {
            block.get_str("type").is_some_and(|kind| kind.ends_with("thinking"))
        };
        if !content.iter().all(is_thinking) {
            reply.messages.push(wrap_content(Role::Assistant, RawJson::from_iter(content)));
        }
        Some(reply)
    }
}

impl StreamParser {
    /// Updates `total` from `message`. Counts are cumulative, and a missing one is unchanged.
    fn update_usage(&mut self, message: &RawObject, total: &mut Usage) {
        let usage = get_object(message, "usage");
        for (key, count) in [
            ("input_tokens", &mut self.uncached_input),
            ("cache_read_input_tokens", &mut total.cache_read),
            ("cache_creation_input_tokens", &mut total.cache_write),
            ("output_tokens", &mut total.output),
        ] {
            *count = usage.get_decoded(key).unwrap_or(*count);
        }
        let cached = total.cache_read.saturating_add(total.cache_write);
        total.input = self.uncached_input.saturating_add(cached);
    }
}

impl Block {
    fn apply_delta(&mut self, delta: &RawObject, state: &mut StreamState) {
        let get_field = |key| delta.get_str(key).unwrap_or_default();
        let (text, output) = match &*get_field("type") {
            "text_delta" => (get_field("text"), &mut state.text),
            "thinking_delta" => (get_field("thinking"), &mut state.thinking),
            "input_json_delta" => return self.deltas += &get_field("partial_json"),
            "signature_delta" => return self.signature = get_field("signature").into(),
            "citations_delta" => return self.citations.extend(delta.get("citation").cloned()),
            _ => return,
        };
        self.deltas += &text;
        *output += &text;
    }

    /// Adds the block's text or call to `reply`. Returns the block, unless the API would reject it.
    fn finish(self, is_truncated: bool, reply: &mut Reply) -> Option<RawObject> {
        let Self { start, deltas, signature, citations, .. } = self;
        let get_string = |key| start.get_str(key).unwrap_or_default().into_owned();
        match &*get_string("type") {
            "text" => {
                let text = get_string("text") + &deltas;
                reply.text += &text;
                let citations = (!citations.is_empty()).then(|| RawJson::from_iter(citations));
                let is_blank = text.trim().is_empty();
                (!is_blank).then(|| start.with("text", text).with_some("citations", citations))
            }
            "thinking" => {
                let thinking = get_string("thinking") + &deltas;
                let signature = Some(signature).filter(|signature| !signature.is_empty());
                let is_complete = signature.is_some() || !is_truncated;
                is_complete
                    .then(|| start.with("thinking", thinking).with_some("signature", signature))
            }
            "tool_use" => {
                let initial = start.get("input").filter(|_| deltas.is_empty());
                let json = initial.map_or(deltas.into(), RawJson::text);
                let call = ToolUse::new(
                    &get_string("id"),
                    &get_string("name"),
                    &json,
                    is_truncated,
                    &reply.calls,
                );
                let (name, input) = call.to_history(INFO.max_tool_name_length);
                let block = start.with("id", &*call.id).with("name", name).with("input", input);
                reply.calls.push(call);
                Some(block)
            }
            _ => Some(start.with_some("input", parse_bounded(&deltas).ok())),
        }
    }
}
