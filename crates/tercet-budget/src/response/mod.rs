//! Formats tools for the model, within a token limit.
//!
//! A response is JSON, so a server's text stays inside strings. `compact` removes what a model does
//! not need, and `abridge` cuts a schema that is still too large.

mod abridge;
mod compact;

use tercet::protocol::Tool;
use tercet::{RawJson, RawObject, truncate_text};
use tercet_search::text::to_single_line;

use self::abridge::iter_abridgements;
use self::compact::{compact_schema, shorten_text};
use crate::slim::slim_tool;
use crate::taxonomy::get_server_name;
use crate::tokens::{RemainingTokens, compact_json};

/// The limit on the declarations and summaries in one response.
const MAX_RESPONSE_TOKENS: usize = 3500;
/// The part of that limit that declarations can use.
const DECLARATION_TOKENS: usize = 3100;
/// Summaries are shortened, down to nothing, so that a ranked response stays within this size.
const TARGET_RESPONSE_TOKENS: usize = 450;
/// The lengths of a summary, in descending order.
const SUMMARY_BYTES: [usize; 3] = [100, 50, 0];
const MAX_NAME_BYTES: usize = 256;
const MAX_SERVER_BYTES: usize = 64;

/// How much of a declaration is shown.
struct Detail {
    /// Pairs of limits in bytes, on the tool's description and on each one in its schema. The first
    /// pair with which the declaration fits in `target_tokens` applies, or else the last.
    text_limits: &'static [(usize, usize)],
    target_tokens: usize,
    /// The schema is abridged if the declaration is still larger than this.
    max_tokens: usize,
}

const UNLIMITED: (usize, usize) = (usize::MAX, usize::MAX);
/// For a tool that the query names.
const FULL: Detail = Detail {
    text_limits: &[UNLIMITED, (1000, usize::MAX), (1000, 1200), (1000, 120)],
    target_tokens: DECLARATION_TOKENS,
    max_tokens: DECLARATION_TOKENS,
};
const BEST_HIT: Detail = Detail {
    text_limits: &[UNLIMITED, (500, 200), (300, 100), (200, 60)],
    target_tokens: 160,
    max_tokens: 600,
};
const OTHER_HIT: Detail =
    Detail { text_limits: &[UNLIMITED, (120, 60), (100, 0)], target_tokens: 70, max_tokens: 160 };

/// Why the tools of a response were chosen.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Selection {
    /// They are the hits of a search, the best first. Their declarations are shortened.
    Ranked,
    /// The model asked for them. Their declarations are complete.
    Requested,
}

/// Declares the first `limit` of `tools` and summarizes the rest, as far as they fit. Returns the
/// response, and the number of tools in it.
pub(crate) fn build_response(
    tools: &[&Tool],
    limit: usize,
    selection: Selection,
) -> (RawObject, usize) {
    let mut remaining = RemainingTokens(DECLARATION_TOKENS);
    let (mut declarations, mut is_complete) = (Vec::new(), true);
    for (index, tool) in tools.iter().take(limit).enumerate() {
        let detail = match (selection, index) {
            (Selection::Requested, _) => &FULL,
            (Selection::Ranked, 0) => &BEST_HIT,
            (Selection::Ranked, _) => &OTHER_HIT,
        };
        let (declaration, is_shortened) = fit_declaration(tool, detail);
        if !remaining.try_spend(&declaration.text()) && index > 0 {
            break;
        }
        is_complete &= !is_shortened;
        declarations.push(declaration);
    }

    let others = &tools[declarations.len()..];
    let spent_tokens = DECLARATION_TOKENS - remaining.0;
    let summarize = |max_bytes| others.iter().map(move |tool| summarize_within(tool, max_bytes));
    let summaries = (SUMMARY_BYTES.into_iter().filter(|_| selection == Selection::Ranked))
        .map(|bytes| {
            fit_entries(summarize(bytes), TARGET_RESPONSE_TOKENS.saturating_sub(spent_tokens))
        })
        .find(|summaries| summaries.iter().len() == others.len());
    let summaries = summaries.unwrap_or_else(|| {
        let max_bytes = if selection == Selection::Ranked { 0 } else { SUMMARY_BYTES[0] };
        fit_entries(summarize(max_bytes), MAX_RESPONSE_TOKENS - spent_tokens)
    });

    let tool_count = declarations.len() + summaries.iter().len();
    let is_partial = !is_complete || !summaries.is_empty();
    let note = match selection {
        Selection::Requested if summaries.is_empty() => "Too long to show in full.",
        _ => "Shortened. Search for names to get them in full.",
    };
    let response = RawObject::new()
        .with("tools", RawJson::from_iter(declarations))
        .with_some("more", (!summaries.is_empty()).then_some(summaries))
        .with_some("note", is_partial.then_some(note));
    (response, tool_count)
}

/// Returns the complete declaration of `tool`, unless that exceeds the limit on a response.
pub(crate) fn declare_in_full(tool: &Tool) -> RawJson {
    fit_declaration(tool, &FULL).0
}

/// Appends `note` to the member `note` of `response`.
pub(crate) fn append_note(response: RawObject, note: &str) -> RawObject {
    let text = response.get_str("note").map_or(note.into(), |prefix| format!("{prefix} {note}"));
    response.with("note", text)
}

/// Returns the name of `tool` and the first sentence of its description, both truncated.
pub(crate) fn summarize_tool(tool: &Tool) -> (String, String) {
    summarize_within(tool, SUMMARY_BYTES[0])
}

fn summarize_within(tool: &Tool, max_bytes: usize) -> (String, String) {
    let line = to_single_line(&tool.description().unwrap_or_default(), 2 * SUMMARY_BYTES[0]);
    let sentence = line.split_inclusive(". ").next().unwrap_or_default();
    let server = get_obscured_server(tool).map(|server| format!("({server})"));
    let parts =
        server.into_iter().chain((max_bytes > 0).then(|| shorten_text(sentence, max_bytes)));
    (truncate_text(tool.name(), MAX_NAME_BYTES).into(), Vec::from_iter(parts).join(" "))
}

/// Returns an object with the first of `entries`, as many as fit in `max_tokens`.
pub(crate) fn fit_entries(
    entries: impl Iterator<Item = (String, String)>,
    max_tokens: usize,
) -> RawObject {
    let mut remaining = RemainingTokens(max_tokens);
    let to_json = |text: &String| RawJson::from(text.clone());
    let format_entry = |(key, text): &(_, _)| format!("{}:{},", to_json(key), to_json(text));
    entries.take_while(|entry| remaining.try_spend(&format_entry(entry))).collect()
}

/// Returns the server of `tool` if its listed name, a hashed alias, does not start with that name.
fn get_obscured_server(tool: &Tool) -> Option<String> {
    let server = get_server_name(tool)?;
    let is_shown = tool.name().strip_prefix(server).is_some_and(|rest| rest.starts_with("__"));
    (!is_shown).then(|| to_single_line(server, MAX_SERVER_BYTES))
}

/// Returns the declaration of `tool` with `detail`, and whether it is shortened.
fn fit_declaration(tool: &Tool, detail: &Detail) -> (RawJson, bool) {
    let fits =
        |declaration: &RawJson, limit: usize| RemainingTokens(limit).try_spend(&declaration.text());
    let (tool, mut declaration) = (slim_tool(tool), RawObject::new());
    for &limits in detail.text_limits {
        declaration = declare_tool(&tool, limits);
        let json = RawJson::from(declaration.clone());
        if fits(&json, detail.target_tokens) {
            return (json, limits != UNLIMITED);
        }
    }
    let mut json = RawJson::from(declaration.clone());
    let schema = declaration.get("inputSchema").cloned().unwrap_or(RawJson::EMPTY_OBJECT);
    let mut abridgements = iter_abridgements(&schema);
    while !fits(&json, detail.max_tokens)
        && let Some(schema) = abridgements.next()
    {
        json = declaration.clone().with("inputSchema", schema).with("abridged", true).into();
    }
    (json, true)
}

fn declare_tool(tool: &Tool, (description_bytes, schema_text_bytes): (usize, usize)) -> RawObject {
    let description = tool.description().map(|text| shorten_text(&text, description_bytes));
    let schema = tool.input_schema().map(|schema| compact_schema(schema, schema_text_bytes));
    // `readOnly` promises that `call_read_only_tool` accepts the tool. A hint is only a claim.
    let hint = match tool.is_read_only() {
        true if tool.is_known_read_only() => Some("readOnly"),
        true => Some("readOnlyHint"),
        false => (tool.get_hint("destructiveHint") == Some(true)).then_some("destructiveHint"),
    };
    let declaration = RawObject::new()
        .with("name", truncate_text(tool.name(), MAX_NAME_BYTES))
        .with_some("server", get_obscured_server(tool))
        .with_some("description", description.filter(|text| !text.is_empty()))
        .with_some("inputSchema", schema.as_ref().map(compact_json));
    hint.into_iter().fold(declaration, |declaration, hint| declaration.with(hint, true))
}
