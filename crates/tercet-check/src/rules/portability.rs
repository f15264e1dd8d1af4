//! Definitions that the specification allows, but that model APIs or hosts reject or truncate.

use serde_json::Value;
use tercet::RawJson;
use tercet::protocol::Tool;
use tercet::schema::COMPOSITION_KEYWORDS;

use crate::finding::{Finding, ItemKind, format_count, format_names};
use crate::rule;
use crate::server::{Definition, Server};

/// OpenAI's limit on a tool's name, and Anthropic's on a parameter's.
const MAX_NAME_LENGTH: usize = 64;
/// Gemini CLI truncates `mcp_SERVER_TOOL` to this length.
const MAX_GEMINI_NAME_LENGTH: usize = 63;
/// Cursor's limit on the combined length of a server's and a tool's name.
const MAX_CURSOR_NAME_LENGTH: usize = 59;
/// Claude Code truncates descriptions and instructions to this length.
const MAX_DESCRIPTION_LENGTH: usize = 2048;
/// Cursor warns above this number of tools.
const MAX_CURSOR_TOOLS: usize = 80;
/// VS Code and OpenAI's API reject more tools than this.
const MAX_TOOLS: usize = 128;

pub(super) fn check_server(server: &Server, findings: &mut Vec<Finding>) {
    for definition in
        server.iter_kind(ItemKind::Tool).chain(server.iter_kind(ItemKind::Instructions))
    {
        let length = definition.exposed_description().encode_utf16().count();
        if length > MAX_DESCRIPTION_LENGTH {
            let [length, excess] = [length, length - MAX_DESCRIPTION_LENGTH].map(format_count);
            let message = format!("Claude Code drops the last {excess} of its {length} characters");
            findings.push(definition.build_finding(&rule::LONG_DESCRIPTION, message));
        }
    }
    for tool in server.iter_kind(ItemKind::Tool) {
        if let Some(message) = find_name_error(tool.key(), server.namespace.as_deref()) {
            findings.push(tool.build_finding(&rule::UNPORTABLE_NAME, message).with_path("name"));
        }
        check_input_schema(tool, findings);
    }
}

pub(super) fn check_tool_count(servers: &[Server]) -> Option<Finding> {
    let count: usize = servers.iter().map(|server| server.exposed_tools.len()).sum();
    let (limit, hosts) = match count {
        0..=MAX_CURSOR_TOOLS => return None,
        _ if count <= MAX_TOOLS => (MAX_CURSOR_TOOLS, "Cursor warns above"),
        _ => (MAX_TOOLS, "VS Code and OpenAI's API accept at most"),
    };
    let message = format!("There are {} tools, and {hosts} {limit}", format_count(count));
    let finding = Finding::for_all_sources(&rule::HOST_TOOL_LIMIT, message);
    Some(Finding { subject: RawJson::from(count as u64), ..finding })
}

fn find_name_error(name: &str, namespace: Option<&str>) -> Option<String> {
    // A host's name for the server has at least one character.
    let combined_length = namespace.map_or(1, str::len) + name.len();
    let prefixed_length = "mcp__".len() + combined_length;
    if !Tool::is_valid_name(name) {
        None
    } else if name.contains('.') {
        Some("Anthropic's and OpenAI's APIs reject a dot in a name".into())
    } else if name.len() > MAX_NAME_LENGTH {
        Some(format!("It has {} characters, and OpenAI's limit is {MAX_NAME_LENGTH}", name.len()))
    } else if prefixed_length > MAX_GEMINI_NAME_LENGTH {
        let suffix =
            if combined_length > MAX_CURSOR_NAME_LENGTH { ", and Cursor rejects it" } else { "" };
        Some(format!(
            "With a host's prefix it has at least {prefixed_length} characters, \
             so Gemini CLI truncates it{suffix}"
        ))
    } else {
        None
    }
}

fn check_input_schema(tool: &Definition, findings: &mut Vec<Finding>) {
    let root = tool.input_schema();
    let build_finding = |rule, message| tool.build_finding(rule, message).with_path("inputSchema");
    let mut add_finding = |feature: &str| {
        let message = format!("Anthropic's API rejects {feature}");
        findings.push(build_finding(&rule::UNPORTABLE_SCHEMA, message));
    };
    if let Some(keyword) = COMPOSITION_KEYWORDS.iter().find(|name| root.get(name).is_some()) {
        add_finding(&format!("`{keyword}` at the root"));
    }
    let invalid_names: Vec<_> = (tool.iter_parameters().map(|(name, _)| name))
        .filter(|name| name.len() > MAX_NAME_LENGTH || !Tool::is_valid_name(name))
        .collect();
    if !invalid_names.is_empty() {
        add_finding(&format!("the parameter name {}", format_names(&invalid_names)));
    }

    let mut obsolete = None;
    visit_objects(root, &mut |schema| {
        if schema["items"].is_array() {
            obsolete = Some("a list as `items`, which is `prefixItems` in JSON Schema 2020-12");
        } else if schema["exclusiveMinimum"].is_boolean() || schema["exclusiveMaximum"].is_boolean()
        {
            obsolete = Some("true or false as an exclusive bound, which only draft 4 has");
        }
    });
    // Without `$schema` these are invalid, and `invalid-schema` reports them.
    if let Some(feature) = obsolete.filter(|_| root["$schema"].is_string()) {
        add_finding(feature);
    }
    // A reference among definitions that nothing uses affects no argument.
    let mut used = root.clone();
    used.as_object_mut().into_iter().for_each(|keywords| {
        keywords.retain(|keyword, _| keyword != "$defs" && keyword != "definitions");
    });
    let mut has_reference = false;
    visit_objects(&used, &mut |schema| has_reference |= schema["$ref"].is_string());
    if has_reference {
        findings.push(build_finding(&rule::SCHEMA_REFERENCE, "It uses `$ref`".into()));
    }
}

/// Calls `visit` on each object in `schema` that is not instance data.
///
/// Unlike [`tercet::schema::visit_subschemas`], this also descends into unknown keywords.
fn visit_objects(schema: &Value, visit: &mut impl FnMut(&Value)) {
    schema.as_array().into_iter().flatten().for_each(|item| visit_objects(item, visit));
    let Some(keywords) = schema.as_object() else { return };
    visit(schema);
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("const" | "default" | "enum" | "examples", _) => {}
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(map)) => {
                map.values().for_each(|schema| visit_objects(schema, visit));
            }
            _ => visit_objects(value, visit),
        }
    }
}
