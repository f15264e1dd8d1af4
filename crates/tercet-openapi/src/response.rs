//! Converts a response to what the model gets, without secrets.

use tercet::process::Secrets;
use tercet::protocol::{Content, ToolOutput};
use tercet::{RawJson, RawObject, truncate_text};
use tercet_sources::http::header::{LOCATION, SET_COOKIE};
use tercet_sources::http::{Method, Response, StatusCode, Url};

use crate::error::CallError;
use crate::operation::{Operation, Position};

pub(crate) const UNKNOWN_OUTCOME: &str = " It may have taken effect: check before you repeat it.";
/// Maximum length of a URL or of a header that a note quotes.
const MAX_QUOTE_BYTES: usize = 2000;
/// The length at which the body of a failure is truncated, unless a result budget stores it.
const MAX_DETAIL_BYTES: usize = 8000;

/// Fails unless `response`, whose body is redacted, is a success with a usable body.
pub(crate) fn check_response(
    operation: &Operation,
    response: &Response,
    secrets: &Secrets,
    is_stored: bool,
) -> Result<(), CallError> {
    let Response { status, data, .. } = response;
    if status.is_success() {
        let outcome =
            if operation.is_write() { " The write succeeded: do not repeat it." } else { "" };
        return (!data.is_truncated || !data.is_binary()).ok_or_else(|| {
            CallError::new(format_args!(
                "The response is not text, and is larger than `max_bytes`, {} bytes.{outcome}",
                data.bytes.len()
            ))
        });
    }
    let mut message = secrets.redact(response.describe_failure());
    if operation.is_write() && response.may_have_run() {
        message += UNKNOWN_OUTCOME;
    }
    if *status == StatusCode::UNAUTHORIZED {
        message += " Only the user can configure credentials for this API.";
    }
    // The body of a redirect can quote its target, which can contain a signature.
    if !status.is_redirection() && !data.is_binary() && !data.is_empty() {
        let text = String::from_utf8_lossy(&data.bytes);
        let max_bytes = if is_stored { usize::MAX } else { MAX_DETAIL_BYTES };
        message.extend(["\n", &truncate_text(text.trim(), max_bytes)]);
    }
    Err(CallError::from_status(*status, message))
}

/// Converts a successful `response`. What its headers say follows the body, as a block of text.
pub(crate) fn build_output(
    operation: &Operation,
    response: &Response,
    secrets: &Secrets,
) -> ToolOutput {
    let quote =
        |text: &str| truncate_text(&secrets.redact(text.into()), MAX_QUOTE_BYTES).into_owned();
    let mut notes = Vec::new();
    if response.data.is_empty() || response.status == StatusCode::ACCEPTED {
        notes.push(format!("The server answered {}.", response.format_status()));
    }
    // The headers are the whole response to these methods.
    let shows_all = matches!(operation.method, Method::HEAD | Method::OPTIONS);
    for (name, value) in &response.headers {
        if name == LOCATION || shows_all && name != SET_COOKIE {
            notes.push(format!("{name}: {}", quote(&String::from_utf8_lossy(value.as_bytes()))));
        }
    }
    notes.extend(response.describe_retry_after().map(|text| quote(&text)));
    if let Some(url) = response.find_next_page() {
        notes.push(format!("Next page: {}", quote(url.as_str())));
        let arguments = Some(list_page_arguments(operation, &url)).filter(|list| !list.is_empty());
        let describe =
            |list| format!("To get it, call again with {}.", quote(&RawJson::from(list).text()));
        notes.extend(arguments.map(describe));
    }

    let notes = (!notes.is_empty()).then(|| Content::text(notes.join("\n")));
    if response.data.is_empty() {
        return ToolOutput::new(notes);
    }
    let output = response.data.to_tool_output(&operation.name);
    match notes {
        Some(notes) => {
            let blocks = RawJson::from_iter(output.content().into_iter().chain([notes]));
            output.with("content", blocks)
        }
        None => output,
    }
}

/// Converts the query of the next page's `url` to arguments of `operation`.
fn list_page_arguments(operation: &Operation, url: &Url) -> RawObject {
    let parameters = operation.parameters.iter().filter(|item| item.position == Position::Query);
    let arguments = parameters.filter_map(|parameter| {
        let (argument, schema) = (&parameter.argument, operation.get_validator()?);
        let (_, text) = url.query_pairs().find(|(name, _)| *name == parameter.name)?;
        let is_scalar = !schema.accepts_list(argument);
        is_scalar.then(|| (argument.clone(), schema.coerce_value(argument, &text)))
    });
    arguments.collect()
}
