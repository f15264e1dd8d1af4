//! OpenAI's chat completions, which llama.cpp, Ollama and many others also implement.

use reqwest::Url;
use tercet::http_client::Event;
use tercet::protocol::Role;
use tercet::{RawJson, RawObject};

use super::opaque::OpaqueMembers;
use super::reply::{
    AttemptError, Reply, ReplyParser, StopReason, StreamState, ToolUse, parse_event_data,
    push_block,
};
use super::{
    Api, ApiInfo, CallResult, Request, build_text_block, build_typed, join_text, responses,
    to_array, wrap_content,
};
use crate::content::Part;
use crate::cost::Usage;
use crate::json::{get_object, iter_objects, parse_bounded};

const PATH: &str = "/chat/completions";
/// OpenAI's own host. Its regional hosts are subdomains of it.
const OPENAI_HOST: &str = "api.openai.com";
/// The keys under which other servers send the reasoning to display.
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_text"];
/// The members of a delta that are interpreted. Every other member is sent back as it came.
const DELTA_KEYS: [&str; 6] =
    ["content", "function_call", "index", "refusal", "role", "tool_calls"];

pub(super) const INFO: ApiInfo = ApiInfo {
    name: "openai",
    format: "chat_completions",
    hosted_url: "https://api.openai.com/v1",
    url_variable: "OPENAI_BASE_URL",
    key_variables: &["OPENAI_API_KEY"],
    headers_variable: "OPENAI_CUSTOM_HEADERS",
    headers: &[],
    reserved_fields: &[],
    max_tool_name_length: 64,
    max_tools: 128,
    restricts_parameter_names: false,
    requires_items: true,
    has_media_results: false,
};

pub(super) struct ChatCompletions;

impl Api for ChatCompletions {
    fn info(&self) -> &'static ApiInfo {
        &INFO
    }

    /// Selects the Responses API if the path names it, or names no API on OpenAI's own host.
    fn find_variant(&self, base_url: &Url) -> Option<&'static dyn Api> {
        let path = base_url.path().trim_end_matches('/');
        let subdomain = base_url.domain().and_then(|domain| domain.strip_suffix(OPENAI_HOST));
        let is_openai = subdomain.is_some_and(|name| name.is_empty() || name.ends_with('.'));
        let uses_responses = path.ends_with(responses::PATH) || is_openai && !path.ends_with(PATH);
        uses_responses.then_some(&responses::Responses)
    }

    fn build_path(&self, base: &str) -> String {
        format!("{}{PATH}", if base.is_empty() { "/v1" } else { base.trim_end_matches(PATH) })
    }

    fn declare_tool(&self, name: &str, description: &str, schema: RawJson) -> RawObject {
        let function = RawObject::new().with("name", name).with("description", description);
        build_typed("function").with("function", function.with("parameters", schema))
    }

    /// Sends text-only content as a string, which every server accepts.
    fn build_message(&self, role: Role, parts: Vec<Part>) -> RawObject {
        if parts.iter().all(|part| part.text().is_some()) {
            return wrap_content(role, join_text(&parts));
        }
        let to_data_url = |mime_type, base64| format!("data:{mime_type};base64,{base64}");
        let build_block = |part| match part {
            Part::Text(text) => build_text_block(text),
            Part::Image { mime_type, base64 } => {
                let image = RawObject::new().with("url", to_data_url(mime_type, base64));
                build_typed("image_url").with("image_url", image)
            }
            Part::Pdf { base64 } => {
                let file = RawObject::new().with("filename", "attachment.pdf");
                build_typed("file")
                    .with("file", file.with("file_data", to_data_url("application/pdf", base64)))
            }
        };
        wrap_content(role, parts.into_iter().map(build_block).collect::<RawJson>())
    }

    fn build_results(&self, results: Vec<CallResult>) -> Vec<RawObject> {
        let build_result = |result: CallResult| {
            let message = RawObject::new().with("role", "tool").with("tool_call_id", &*result.id);
            message.with("content", result.to_text())
        };
        results.into_iter().map(build_result).collect()
    }

    /// Sets no cache markers, since the API caches a repeated prefix automatically.
    fn build_request(&self, request: &Request<'_>) -> RawObject {
        let system = Some(request.system).filter(|system| !system.is_empty());
        let system =
            system.map(|text| RawObject::new().with("role", "system").with("content", text));
        let messages = system.map(RawJson::from).into_iter().chain(request.messages.to_vec());
        RawObject::new()
            .with("model", request.model)
            .with_some("max_completion_tokens", request.max_tokens)
            .with("stream", true)
            .with("stream_options", RawObject::new().with("include_usage", true))
            .with_some("tools", to_array(request.tools))
            .with("messages", RawJson::from_iter(messages))
    }

    fn create_parser(&self) -> Box<dyn ReplyParser> {
        Box::<StreamParser>::default()
    }
}

/// Assembles a reply from the events of its stream.
#[derive(Default)]
struct StreamParser {
    text: String,
    rejection: String,
    /// The reasoning that arrived as parts of `content`.
    content_thinking: String,
    opaque: OpaqueMembers,
    calls: Vec<PartialCall>,
    reason: Option<String>,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    opaque: OpaqueMembers,
    /// The opaque members inside `function`.
    function_opaque: OpaqueMembers,
}

impl ReplyParser for StreamParser {
    fn parse_event(&mut self, event: &Event, state: &mut StreamState) -> Result<(), AttemptError> {
        if event.data.starts_with(b"[DONE]") {
            state.has_ended = true;
            return Ok(());
        }
        let chunk = parse_event_data(event)?;
        if let Some(error) = chunk.get_non_null("error") {
            return Err(AttemptError::from_stream(error));
        }
        if let Some(usage) = chunk.get("usage").and_then(RawJson::to_object) {
            let details = get_object(&usage, "prompt_tokens_details");
            state.usage = Usage {
                input: usage.get_decoded("prompt_tokens").unwrap_or(0),
                cache_read: details.get_decoded("cached_tokens").unwrap_or(0),
                cache_write: details.get_decoded("cache_write_tokens").unwrap_or(0),
                output: usage.get_decoded("completion_tokens").unwrap_or(0),
            };
        }
        let is_first = |choice: &RawObject| choice.get_decoded("index").unwrap_or(0_u64) == 0;
        let Some(choice) = iter_objects(&chunk, "choices").find(is_first) else { return Ok(()) };
        if let Some(reason) = choice.get_str("finish_reason").filter(|reason| !reason.is_empty()) {
            self.reason = Some(reason.into());
        }

        let delta = get_object(&choice, "delta");
        let get_text = |key| delta.get_str(key).filter(|text| !text.is_empty());
        // Some servers send a list of parts, with the reasoning in separate parts.
        let mut text = get_text("content").unwrap_or_default().into_owned();
        for part in iter_objects(&delta, "content") {
            text += &part.get_str("text").unwrap_or_default();
            for thinking in iter_objects(&part, "thinking") {
                let thinking = thinking.get_str("text").unwrap_or_default();
                self.content_thinking += &thinking;
                state.thinking += &thinking;
            }
        }
        self.text += &text;
        state.text += &text;
        self.rejection += &get_text("refusal").unwrap_or_default();
        state.thinking += &REASONING_KEYS.into_iter().find_map(get_text).unwrap_or_default();
        self.opaque.add_fragment(&delta, &DELTA_KEYS)?;
        let legacy = delta.get_non_null("function_call").cloned();
        let legacy = legacy.map(|function| RawObject::new().with("function", function));
        let mut fragments = iter_objects(&delta, "tool_calls").chain(legacy);
        fragments.try_for_each(|fragment| self.add_to_call(&fragment))
    }

    /// Returns calls whatever the finish reason, since some servers end them with `stop`.
    fn finish(self: Box<Self>, has_ended: bool) -> Option<Reply> {
        let Self { text, rejection, content_thinking, opaque, calls: partial, reason } = *self;
        let stop = match reason.as_deref().or(has_ended.then_some("stop"))? {
            _ if !rejection.is_empty() => StopReason::Refused(rejection),
            "stop" | "tool_calls" | "function_call" => StopReason::Done,
            // The server aborted the reply, so a call may lack its arguments.
            "error" | "abort" => return None,
            "length" => StopReason::MaxTokens,
            "content_filter" => StopReason::from_content_filter(),
            other => StopReason::Other(other.into()),
        };

        let (mut calls, mut entries, count) = (Vec::new(), Vec::new(), partial.len());
        for PartialCall { id, name, arguments, opaque, function_opaque, .. } in partial {
            let is_truncated = stop == StopReason::MaxTokens && calls.len() + 1 == count;
            let call = ToolUse::new(&id, &name, &arguments, is_truncated, &calls);
            let (name, arguments) = call.to_history(INFO.max_tool_name_length);
            let function = RawObject::new().with("name", name).with("arguments", arguments.text());
            let function = function_opaque.append_to(function);
            let entry = build_typed("function").with("id", &*call.id).with("function", function);
            entries.push(opaque.append_to(entry));
            calls.push(call);
        }
        let message = (count > 0 || !text.trim().is_empty()).then(|| {
            let content = build_reply_content(&content_thinking, &text);
            let message = opaque.append_to(wrap_content(Role::Assistant, content));
            message.with_some("tool_calls", (count > 0).then(|| RawJson::from_iter(entries)))
        });
        Some(Reply { messages: Vec::from_iter(message), text, calls, stop, is_paused: false })
    }
}

/// Returns a reply's `content`, which is a list of parts only if the server sent `thinking` in it.
fn build_reply_content(thinking: &str, text: &str) -> RawJson {
    if thinking.is_empty() {
        return text.into();
    }
    let thinking = RawJson::from_iter([build_text_block(thinking)]);
    let text_part = (!text.is_empty()).then(|| build_text_block(text));
    [build_typed("thinking").with("thinking", thinking)].into_iter().chain(text_part).collect()
}

impl StreamParser {
    /// Appends `delta` to the call with its `index`. Some servers omit or repeat the index, so a
    /// name starts a new call if it has a new id or follows complete arguments.
    fn add_to_call(&mut self, delta: &RawObject) -> Result<(), AttemptError> {
        let (index, function) = (delta.get_decoded("index"), get_object(delta, "function"));
        let id = delta.get_str("id").unwrap_or_default();
        let name = function.get_str("name").unwrap_or_default();
        let arguments = function.get_non_null("arguments");
        let arguments = arguments.map(|json| json.as_str().unwrap_or_else(|| json.text()));
        let has_arguments = arguments.as_ref().is_some_and(|text| !text.is_empty());
        let is_complete =
            |text: &str| text.trim_end().ends_with('}') && parse_bounded(text).is_ok();
        let starts_new_call = |call: &PartialCall| match id.is_empty() || call.id.is_empty() {
            true => is_complete(&call.arguments) && (index.is_none() || has_arguments),
            false => id != call.id,
        };
        let same_index = self.calls.iter().rposition(|call| index.is_none() || call.index == index);
        let slot =
            same_index.filter(|&slot| name.is_empty() || !starts_new_call(&self.calls[slot]));
        let slot = slot.unwrap_or(self.calls.len());
        if slot == self.calls.len() {
            push_block(&mut self.calls, PartialCall { index, ..PartialCall::default() })?;
        }

        let call = &mut self.calls[slot];
        if call.id.is_empty() {
            call.id = id.into();
        }
        if call.name != name {
            call.name += &name;
        }
        call.arguments += &arguments.unwrap_or_default();
        call.opaque.add_fragment(delta, &["function", "id", "index", "type"])?;
        call.function_opaque.add_fragment(&function, &["arguments", "name"])
    }
}
