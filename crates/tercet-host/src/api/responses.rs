//! OpenAI's Responses API, without server-side state: each request contains the whole history.

use tercet::http_client::Event;
use tercet::protocol::Role;
use tercet::{RawJson, RawObject};

use super::reply::{
    AttemptError, Reply, ReplyParser, StopReason, StreamState, ToolUse, parse_event_data,
    push_block,
};
use super::{
    Api, ApiInfo, CallResult, Request, build_typed, completions, join_text, to_array, wrap_content,
};
use crate::content::Part;
use crate::cost::Usage;
use crate::json::{get_object, iter_objects};

pub(super) const PATH: &str = "/responses";
/// Separates two messages, or two parts of a reasoning summary.
const SEPARATOR: &str = "\n\n";
/// An error whose code contains one of these is caused by the request's content.
const REJECTION_CODES: [&str; 4] = ["context_length", "image", "invalid_prompt", "policy"];

const INFO: ApiInfo = ApiInfo {
    format: "responses",
    reserved_fields: &["input", "instructions", "previous_response_id", "conversation"],
    has_media_results: true,
    ..completions::INFO
};

pub(super) struct Responses;

impl Api for Responses {
    fn info(&self) -> &'static ApiInfo {
        &INFO
    }

    fn build_path(&self, base: &str) -> String {
        format!("{}{PATH}", if base.is_empty() { "/v1" } else { base.trim_suffix(PATH) })
    }

    /// Turns off strict mode, in which a schema can have no optional parameter.
    fn declare_tool(&self, name: &str, description: &str, schema: RawJson) -> RawObject {
        let tool = build_typed("function").with("name", name).with("description", description);
        tool.with("parameters", schema).with("strict", false)
    }

    fn build_message(&self, role: Role, parts: Vec<Part>) -> RawObject {
        wrap_content(role, build_content(parts)).with("type", "message")
    }

    fn build_results(&self, results: Vec<CallResult>) -> Vec<RawObject> {
        let build_result = |result: CallResult| {
            let item = build_typed("function_call_output").with("call_id", &*result.id);
            match result.is_error {
                true => item.with("output", result.to_text()),
                false => item.with("output", build_content(result.parts)),
            }
        };
        results.into_iter().map(build_result).collect()
    }

    fn build_request(&self, request: &Request<'_>) -> RawObject {
        RawObject::new()
            .with("model", request.model)
            .with_some("max_output_tokens", request.max_tokens)
            .with("stream", true)
            .with("store", false)
            .with("include", RawJson::from_iter(["reasoning.encrypted_content"]))
            .with_some("tools", to_array(request.tools))
            .with_some("instructions", Some(request.system).filter(|system| !system.is_empty()))
            .with_some("input", to_array(request.messages))
    }

    /// Moves `reasoning_effort` into `reasoning`, so that one option suits both of OpenAI's APIs.
    fn adapt_fields(&self, body: &mut RawObject) {
        if let Some(effort) = body.remove("reasoning_effort") {
            body.insert("reasoning", get_object(body, "reasoning").with("effort", effort));
        }
    }

    fn build_count_request(&self, model: &str, tools: &[RawJson]) -> Option<(&str, RawObject)> {
        let input = RawJson::from_iter([wrap_content(Role::User, "Hello")]);
        let body = RawObject::new().with("model", model).with("input", input);
        Some(("/input_tokens", body.with_some("tools", to_array(tools))))
    }

    fn create_parser(&self) -> Box<dyn ReplyParser> {
        Box::<StreamParser>::default()
    }
}

/// Returns text-only content as a string, and other content as a list of parts.
fn build_content(parts: Vec<Part>) -> RawJson {
    if parts.iter().all(|part| part.text().is_some()) {
        return join_text(&parts).into();
    }
    let build_part = |part| match part {
        Part::Text(text) => build_typed("input_text").with("text", text),
        Part::Image { mime_type, base64 } => build_typed("input_image")
            .with("image_url", format!("data:{mime_type};base64,{base64}"))
            .with("detail", "auto"),
        Part::Pdf { base64 } => build_typed("input_file")
            .with("filename", "attachment.pdf")
            .with("file_data", format!("data:application/pdf;base64,{base64}")),
    };
    parts.into_iter().map(build_part).collect()
}

/// Assembles a reply from complete output items. Deltas serve only for display.
#[derive(Default)]
struct StreamParser {
    /// The items of the `response.output_item.done` events, each with its `output_index`.
    done_items: Vec<(Option<u64>, RawObject)>,
    /// The concatenated text deltas.
    streamed_text: String,
    /// The `output_index` of the last text delta.
    text_index: Option<u64>,
    has_thinking: bool,
    /// The stop reason and the output items, after the last event.
    outcome: Option<(StopReason, Vec<RawObject>)>,
}

impl ReplyParser for StreamParser {
    fn parse_event(&mut self, event: &Event, state: &mut StreamState) -> Result<(), AttemptError> {
        if event.data.starts_with(b"[DONE]") {
            state.has_ended = true;
            return Ok(());
        }
        let data = parse_event_data(event)?;
        if let Some(error) = data.get_non_null("error") {
            return Err(convert_error(error));
        }
        let (index, delta) = (data.get_decoded("output_index"), data.get_str("delta"));
        let kind = data.get_str("type").unwrap_or_else(|| String::from_utf8_lossy(&event.kind));
        match &*kind {
            "response.output_text.delta" => {
                let starts_message = index != self.text_index && !self.streamed_text.is_empty();
                let separator = if starts_message { SEPARATOR } else { "" };
                let text = format!("{separator}{}", delta.unwrap_or_default());
                self.text_index = index;
                self.streamed_text += &text;
                state.text += &text;
            }
            "response.reasoning_summary_part.added" if self.has_thinking => {
                state.thinking += SEPARATOR;
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                self.has_thinking = true;
                state.thinking += &delta.unwrap_or_default();
            }
            "response.output_item.done" => {
                push_block(&mut self.done_items, (index, get_object(&data, "item")))?;
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                let response = get_object(&data, "response");
                let status = response.get_str("status");
                let status = status.as_deref().unwrap_or(kind.trim_prefix("response."));
                self.end_response(status, &response, state)?;
            }
            "error" => return Err(convert_error(&data.clone().into())),
            _ => {}
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _has_ended: bool) -> Option<Reply> {
        let (mut stop, mut items) = self.outcome?;
        let (text, refusal) = (join_messages(&items, "text"), join_messages(&items, "refusal"));
        if !refusal.is_empty() {
            stop = StopReason::Refused(refusal);
        }

        let mut calls = Vec::new();
        for item in items.iter_mut().filter(|item| has_type(item, "function_call")) {
            let get_text = |key| item.get_str(key).unwrap_or_default();
            let is_truncated = match &*get_text("status") {
                "completed" => false,
                "incomplete" => true,
                _ => stop != StopReason::Done,
            };
            let arguments = item.get("arguments");
            let json =
                arguments.map_or_default(|json| json.as_str().unwrap_or_else(|| json.text()));
            let call =
                ToolUse::new(&get_text("call_id"), &get_text("name"), &json, is_truncated, &calls);
            let (name, arguments) = call.to_history(INFO.max_tool_name_length);
            item.insert("call_id", &*call.id);
            item.insert("name", name);
            item.insert("arguments", arguments.text());
            calls.push(call);
        }

        // The API rejects reasoning that is only an id, or that no other item follows.
        items.retain(|item| !has_type(item, "reasoning") || has_reasoning_content(item));
        while items.pop_if(|item| has_type(item, "reasoning")).is_some() {}
        if calls.is_empty() && text.trim().is_empty() {
            items.clear();
        }
        Some(Reply { messages: items, text, calls, stop, is_paused: false })
    }
}

impl StreamParser {
    /// Reads the `response` of the last event, whose status is `status`.
    fn end_response(
        &mut self,
        status: &str,
        response: &RawObject,
        state: &mut StreamState,
    ) -> Result<(), AttemptError> {
        let usage = get_object(response, "usage");
        let details = get_object(&usage, "input_tokens_details");
        state.has_ended = true;
        state.usage = Usage {
            input: usage.get_decoded("input_tokens").unwrap_or(0),
            cache_read: details.get_decoded("cached_tokens").unwrap_or(0),
            cache_write: details.get_decoded("cache_write_tokens").unwrap_or(0),
            output: usage.get_decoded("output_tokens").unwrap_or(0),
        };
        let incomplete_details = get_object(response, "incomplete_details");
        let stop = match (status, incomplete_details.get_str("reason").as_deref()) {
            ("failed" | "cancelled", _) => {
                let error = response.get_non_null("error").cloned();
                let default = || format!("the response has the status `{status}`").into();
                return Err(convert_error(&error.unwrap_or_else(default)));
            }
            (_, Some("max_output_tokens")) => StopReason::MaxTokens,
            (_, Some("content_filter")) => StopReason::from_content_filter(),
            ("incomplete", reason) => StopReason::Other(reason.unwrap_or(status).into()),
            _ => StopReason::Done,
        };

        let mut items = self.select_items(response)?;
        if self.streamed_text.is_empty() {
            state.text += &join_messages(&items, "text");
        } else if !items.iter().any(|item| has_type(item, "message")) {
            // An incomplete response can omit its last item.
            let part = build_typed("output_text").with("text", &*self.streamed_text);
            let message = wrap_content(Role::Assistant, RawJson::from_iter([part]));
            items.push(message.with("type", "message"));
        }
        self.outcome = Some((stop, items));
        Ok(())
    }

    /// Returns the `output` of `response`, or the streamed items if it omits any. A reasoning item
    /// comes from its own event, whose `encrypted_content` is the one that the API accepts.
    fn select_items(&mut self, response: &RawObject) -> Result<Vec<RawObject>, AttemptError> {
        let mut items = Vec::new();
        for item in iter_objects(response, "output") {
            let mut done_items = self.done_items.iter().map(|(_, done_item)| done_item);
            let reasoning = done_items.find(|done_item| {
                done_item.get_non_null("encrypted_content").is_some()
                    && done_item.get("id").is_some_and(|id| item.get("id") == Some(id))
            });
            push_block(&mut items, reasoning.cloned().unwrap_or(item))?;
        }
        if items.len() < self.done_items.len() {
            self.done_items.sort_by_key(|(index, _)| *index);
            items = self.done_items.drain(..).map(|(_, item)| item).collect();
        }
        Ok(items)
    }
}

fn has_type(item: &RawObject, kind: &str) -> bool {
    item.get_str("type").is_some_and(|item_kind| item_kind == kind)
}

/// Whether the reasoning `item` is valid in a request without server-side state.
fn has_reasoning_content(item: &RawObject) -> bool {
    item.get_str("encrypted_content").is_some_and(|content| !content.is_empty())
        || iter_objects(item, "content").next().is_some()
}

/// Joins the member `key` of the content parts of each message in `items`.
fn join_messages(items: &[RawObject], key: &str) -> String {
    let get_text = |part: RawObject| part.get_str(key).unwrap_or_default().into_owned();
    let messages = items.iter().filter(|item| has_type(item, "message"));
    let texts = messages.map(|item| String::from_iter(iter_objects(item, "content").map(get_text)));
    Vec::from_iter(texts.filter(|text| !text.is_empty())).join(SEPARATOR)
}

/// Converts an `error` in the stream. A rejection of the request's content gets the status 400.
fn convert_error(error: &RawJson) -> AttemptError {
    let code = error.get("code").map_or_default(|code| code.text().into_owned());
    let is_rejection = REJECTION_CODES.iter().any(|part| code.contains(part));
    let failure = AttemptError::from_stream(error);
    AttemptError { status: failure.status.or(is_rejection.then_some(400)), ..failure }
}
