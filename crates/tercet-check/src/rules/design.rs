//! Rules on descriptions, the number of tools, and tools that could be resource templates.

use std::collections::HashSet;

use serde_json::Value;
use tercet::protocol::Tool;
use tercet::schema::collect_alternatives;
use tercet_budget::tokens;

use super::mutation;
use crate::finding::{Finding, ItemKind, format_count, format_names, quote_text, truncate_quote};
use crate::rule;
use crate::server::{Definition, Server};
use crate::words::{contains_word, extract_words, to_singular};

const MAX_TOOLS: usize = 12;

/// Words that add no information to a tool's name.
const STOP_WORDS: &str = "a an the this that tool function method for to of it is does do use \
    used todo tbd description no none n";
/// The last words of parameter names that need no description.
const CONVENTIONAL_NOUNS: &str = "path file url cursor content";
/// The last words of parameter names that need none after a qualifier, as in `user_id`.
const QUALIFIED_NOUNS: &str = "id name branch size count line";
/// Keywords that show a model which values a parameter takes.
const EXPLANATORY_KEYWORDS: [&str; 5] = ["enum", "const", "format", "pattern", "examples"];
const IDENTIFIER_WORDS: &str = "id uuid guid key slug name path sku isbn number code handle \
    username symbol ticker sha hash";
const READ_VERBS: &str = "get read fetch retrieve show describe view lookup load";
/// Verbs of read-only tools that do more than return one item.
const OTHER_VERBS: &str =
    "search find query list check validate calculate compute convert analyze open select wait";

pub(super) fn check_server(server: &Server, findings: &mut Vec<Finding>) {
    if server.exposed_tools.len() > MAX_TOOLS {
        let message = format!("It has {} tools", format_count(server.exposed_tools.len()));
        findings.push(server.build_finding(&rule::TOO_MANY_TOOLS, message));
    }
    if server.iter_kind(ItemKind::Tool).next().is_none() && server.get_list_error("tools").is_none()
    {
        let is_empty = server.definitions.iter().all(|item| item.kind == ItemKind::Instructions);
        let message = if is_empty { "It is empty" } else { "It has only resources or prompts" };
        findings.push(server.build_finding(&rule::NO_TOOLS, message));
    }
    for tool in server.iter_tools() {
        findings.extend(check_description(tool).map(|finding| finding.with_path("description")));
        findings.extend(check_parameters(tool));
        findings.extend(suggest_template(tool));
    }
}

fn check_description(tool: &Definition) -> Option<Finding> {
    let (text, name) = (tool.exposed_description(), extract_words(tool.key()));
    let name: HashSet<_> = name.iter().map(|word| to_singular(word)).collect();
    let is_redundant =
        |word: &String| contains_word(STOP_WORDS, word) || name.contains(&to_singular(word));
    extract_words(text).iter().all(is_redundant).then(|| {
        let message = match text.trim() {
            "" => "It has no description".into(),
            _ => format!("{} says no more than the name", quote_text(text)),
        };
        tool.build_finding(&rule::NO_DESCRIPTION, message)
    })
}

/// Whether `schema` or, for a structure, its items or properties tell a model what to send.
fn is_described(root: &Value, schema: &Value) -> bool {
    let mut alternatives = collect_alternatives(root, [schema]);
    let items = Vec::from_iter(alternatives.iter().filter_map(|schema| schema.get("items")));
    alternatives.extend(collect_alternatives(root, items));
    alternatives.iter().any(|schema| {
        schema["description"].as_str().is_some_and(|text| !text.trim().is_empty())
            || EXPLANATORY_KEYWORDS.iter().any(|keyword| schema.get(keyword).is_some())
            || schema["type"] == "boolean"
            || schema["properties"].as_object().is_some_and(|members| !members.is_empty())
    })
}

/// Whether `name` has a conventional meaning, as `repo_path` and `user_id` do.
fn is_conventional_name(name: &str) -> bool {
    let words = extract_words(name);
    words.last().map(|word| to_singular(word)).is_some_and(|noun| {
        contains_word(CONVENTIONAL_NOUNS, &noun)
            || words.len() > 1 && contains_word(QUALIFIED_NOUNS, &noun)
    })
}

fn check_parameters(tool: &Definition) -> Option<Finding> {
    // A docstring describes a parameter as `name: …`, `name (type): …` or `name - …`.
    let documented: HashSet<_> = (tool.exposed_description().lines())
        .filter_map(|line| {
            let line = line.trim_start_matches([' ', '\t', '-', '*', '`', ':']);
            let line = line.trim_prefix("param ");
            let (name, rest) = line.split_at(line.find([' ', ':', '`', '*', '('])?);
            rest.trim_start_matches([' ', '`', '*']).starts_with([':', '(', '-']).then_some(name)
        })
        .collect();
    let undescribed: Vec<_> = (tool.iter_parameters())
        .filter(|(_, schema)| !is_described(tool.input_schema(), schema))
        .map(|(name, _)| name)
        .filter(|name| !documented.contains(name) && !is_conventional_name(name))
        .collect();
    (!undescribed.is_empty()).then(|| {
        let message = format!("Nothing describes {}", format_names(&undescribed));
        tool.build_finding(&rule::UNDESCRIBED_PARAMETER, message)
            .with_path("inputSchema.properties")
    })
}

/// Reports a tool that only reads one item by its identifier.
fn suggest_template(tool: &Definition) -> Option<Finding> {
    let keys: Vec<_> = tool.iter_required().collect();
    let is_identifier = |key: &&str| {
        let key_type = tool.input_schema()["properties"][key]["type"].as_str();
        matches!(key_type, Some("string" | "integer" | "number"))
            && extract_words(key).last().is_some_and(|word| contains_word(IDENTIFIER_WORDS, word))
    };
    let is_lookup = matches!(keys.len(), 1 | 2)
        && tool.iter_parameters().count() == keys.len()
        && keys.iter().all(is_identifier);
    let name = extract_words(tool.key());
    let has_verb = |verbs| name.iter().any(|word| contains_word(verbs, word));
    let is_read_only = tool.get_hint("readOnlyHint").unwrap_or_else(|| has_verb(READ_VERBS));
    // Tercet already serves such an operation of an API as a template too.
    let is_candidate = is_lookup && is_read_only && !has_verb(OTHER_VERBS) && !tool.source.is_api();
    if !is_candidate || mutation::find_evidence(tool).is_some() {
        return None;
    }
    let nouns: Vec<_> = (name.iter().map(String::as_str))
        .filter(|word| !contains_word(READ_VERBS, word) && !contains_word("a an the api", word))
        .take_while(|word| *word != "by")
        .collect();
    let scheme = if nouns.is_empty() { "item".into() } else { nouns.join("-") };
    let template = format!("{scheme}://{{{}}}", keys.join("}/{"));
    let declaration = Tool::try_from(tool.raw.clone()).ok()?.with("name", &*tool.name);
    let savings = format_count(tokens::count_tool(&declaration));
    let message = format!("As `{}` it would save {savings} tokens", truncate_quote(&template));
    Some(tool.build_finding(&rule::COULD_BE_TEMPLATE, message))
}
