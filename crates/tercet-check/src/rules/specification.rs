//! The specification's requirements on definitions, annotations and the stability of lists.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use iri_string::types::IriStr;
use serde_json::Value;
use tercet::protocol::{Prompt, Resource, ResourceTemplate, Tool};
use tercet::schema::COMPOSITION_KEYWORDS;
use tercet::{RawJson, Schema, UriTemplate};
use tercet_gateway::check_definition;

use crate::finding::{Finding, ItemKind, format_names, quote_text, truncate_quote};
use crate::rule;
use crate::server::{Definition, ListItem, Server, parse_list};
use crate::skills::find_skill_error;

const SCHEMA_MEMBERS: [&str; 2] = ["inputSchema", "outputSchema"];
const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];

/// Messages by the schema member of a named tool that they refer to, or `None` for other members.
type Defects = HashMap<Option<&'static str>, Vec<String>>;

pub(super) fn check_server(server: &Server, findings: &mut Vec<Finding>) {
    for (_, list, _) in ItemKind::LISTS {
        if server.lists.get_non_null(list).is_some_and(|items| !items.is_array()) {
            let message = format!("`{list}` is not a list");
            findings.push(server.build_finding(&rule::INVALID_DEFINITION, message));
        }
        if let Some(error) = server.get_list_error(list).as_deref().map(quote_text) {
            let message = format!("It failed to list its `{list}`: {error}. The rest was checked");
            findings.push(server.build_finding(&rule::UNREACHABLE, message));
        }
    }
    if let Some(line) = server.stdout_noise.first() {
        let message = format!("It wrote {}", quote_text(line));
        findings.push(server.build_finding(&rule::STDOUT_NOISE, message));
    }
    check_stability(server, findings);

    let mut key_counts = HashMap::<_, usize>::new();
    for item in &server.definitions {
        check_annotations(item, findings);
        let mut defects = find_defects(item);
        let mut messages = defects.remove(&None).unwrap_or_default();
        messages.extend(find_other_error(item));
        if !messages.is_empty() {
            findings.push(item.build_finding(&rule::INVALID_DEFINITION, messages.join(". ")));
        }
        let Some(key) = &item.key else { continue };
        if *key_counts.entry((item.kind, key)).and_modify(|count| *count += 1).or_insert(1) == 2 {
            let message =
                format!("More than one {} is `{}`", item.kind.as_str(), truncate_quote(key));
            findings.push(item.build_finding(&rule::DUPLICATE_NAME, message));
        }
        match item.kind {
            ItemKind::Tool => check_tool(item, &defects, findings),
            ItemKind::Resource | ItemKind::Template => findings.extend(check_uri(item)),
            _ => {}
        }
    }
}

/// Finds tools of the same name on different servers, which is possible without namespaces.
pub(super) fn check_name_collisions(servers: &[Server], findings: &mut Vec<Finding>) {
    let mut owners = HashMap::new();
    for (index, server) in servers.iter().enumerate() {
        for tool in server.iter_kind(ItemKind::Tool).filter(|tool| tool.key.is_some()) {
            let owner = *owners.entry(&tool.name).or_insert(index);
            if owner != index {
                let message = format!("Both {} and {} have it", servers[owner].label, server.label);
                findings.push(tool.build_finding(&rule::DUPLICATE_NAME, message));
            }
        }
    }
}

/// Returns the members of `definition` for which an official client rejects its whole list.
fn find_defects(definition: &Definition) -> Defects {
    let conformance = match definition.kind {
        ItemKind::Tool => check_definition::<Tool>(&definition.raw),
        ItemKind::Prompt => check_definition::<Prompt>(&definition.raw),
        ItemKind::Resource => check_definition::<Resource>(&definition.raw),
        ItemKind::Template => check_definition::<ResourceTemplate>(&definition.raw),
        _ => return Defects::new(),
    };
    let is_tool = definition.kind == ItemKind::Tool && definition.json["name"].is_string();
    let mut defects = Defects::new();
    for defect in conformance.defects().iter().filter(|defect| !defect.is_precaution) {
        let root = defect.path.split('.').next();
        let member = SCHEMA_MEMBERS.into_iter().find(|member| is_tool && root == Some(*member));
        defects.entry(member).or_default().push(defect.to_string());
    }
    defects
}

/// Returns an error that clients tolerate, or that is not in a list.
fn find_other_error(definition: &Definition) -> Option<String> {
    match definition.kind {
        ItemKind::Instructions if !definition.json.is_string() => {
            Some("They are not a string".into())
        }
        ItemKind::Skill => find_skill_error(definition),
        ItemKind::Prompt => {
            let mut seen = HashSet::new();
            let arguments = definition.json["arguments"].as_array()?.iter();
            let mut names = arguments.filter_map(|argument| argument["name"].as_str());
            let duplicate = names.find(|name| !seen.insert(*name))?;
            Some(format!("Two arguments are `{}`", truncate_quote(duplicate)))
        }
        _ => None,
    }
}

fn check_tool(tool: &Definition, defects: &Defects, findings: &mut Vec<Finding>) {
    let mut add_finding =
        |rule, path, message| findings.push(tool.build_finding(rule, message).with_path(path));
    let name = tool.key();
    if !Tool::is_valid_name(name) {
        let message = match name.chars().find(|c| !Tool::is_valid_name(&c.to_string())) {
            Some(c) => format!("The name has {c:?}"),
            None => format!("The name has {} characters, not 1 to 128", name.len()),
        };
        add_finding(&rule::INVALID_NAME, "name", message);
    }
    if tool.json.is_null() {
        return;
    }
    for member in SCHEMA_MEMBERS {
        let message =
            defects.get(&Some(member)).map(|messages| messages.join(". ")).or_else(|| {
                let schema = tool.raw.get(member).filter(RawJson::is_object)?;
                Schema::new(&schema).err().map(|error| error.to_string())
            });
        if let Some(message) = message {
            add_finding(&rule::INVALID_SCHEMA, member, message);
        }
    }

    // These keywords can also declare a property.
    let mut keywords = COMPOSITION_KEYWORDS.iter().chain(&["$ref", "patternProperties"]);
    let schema = tool.input_schema();
    let undeclared: Vec<_> =
        tool.iter_required().filter(|name| schema["properties"].get(name).is_none()).collect();
    if keywords.all(|keyword| schema[keyword].is_null()) && !undeclared.is_empty() {
        let message = format!("`properties` lacks {}", format_names(&undeclared));
        add_finding(&rule::UNDECLARED_PARAMETER, "inputSchema.required", message);
    }
}

fn check_uri(definition: &Definition) -> Option<Finding> {
    let (rule, uri) = if definition.kind == ItemKind::Template {
        match UriTemplate::new(definition.key()) {
            // The scheme can be in a variable.
            Ok(_) if definition.key().starts_with('{') => return None,
            Ok(template) => (&rule::INVALID_TEMPLATE, template.expand([])),
            Err(error) => return Some(definition.build_finding(&rule::INVALID_TEMPLATE, error)),
        }
    } else {
        (&rule::INVALID_URI, definition.key().into())
    };
    let scheme = IriStr::new(&uri).map(|uri| uri.scheme_str().to_ascii_lowercase());
    let (rule, message) = match scheme.as_deref() {
        Ok(name @ ("http" | "https")) => (&rule::HTTPS_RESOURCE, format!("Its scheme is `{name}`")),
        Ok(_) => return None,
        Err(_) if !uri.contains(':') => (rule, "It has no scheme".into()),
        Err(error) => (rule, format!("It violates RFC 3986: {error}")),
    };
    Some(definition.build_finding(rule, message))
}

/// Checks a tool's hints and mirrored headers, and a resource's audience, priority and date.
fn check_annotations(definition: &Definition, findings: &mut Vec<Finding>) {
    let mut add_finding = |rule, path: &str, message: String| {
        findings.push(definition.build_finding(rule, message).with_path(path));
    };
    let (annotations, rule) = (&definition.json["annotations"], &rule::INVALID_ANNOTATION);
    if !annotations.is_null() && !annotations.is_object() {
        add_finding(rule, "annotations", "`annotations` is not an object".into());
    }
    for (name, value) in annotations.as_object().into_iter().flatten() {
        if let Some(expected) = find_type_mismatch(definition.kind, name, value) {
            let message =
                format!("`{name}` is {}, not {expected}", truncate_quote(&value.to_string()));
            add_finding(rule, &format!("annotations.{name}"), message);
        }
    }
    if definition.kind != ItemKind::Tool || definition.json.is_null() {
        return;
    }
    let tool = Tool::try_from(definition.raw.clone());
    if let Ok(Err(error)) = tool.map(|tool| tool.mirrored_headers()) {
        add_finding(rule, "inputSchema", truncate_quote(&error.to_string()).into());
    }
    if let Some(message) = find_hint_error(definition) {
        add_finding(&rule::CONFUSED_HINTS, "annotations", message);
    }
}

/// Returns the expected type of the annotation `name`, if `value` is neither that nor `null`.
fn find_type_mismatch(kind: ItemKind, name: &str, value: &Value) -> Option<&'static str> {
    let is_role = |role: &Value| role == "user" || role == "assistant";
    let (is_valid, expected) = match (kind, name) {
        (ItemKind::Tool, "title") => (value.is_string(), "a string"),
        (ItemKind::Tool, _) if HINTS.contains(&name) => (value.is_boolean(), "true or false"),
        (ItemKind::Tool | ItemKind::Prompt, _) => return None,
        (_, "audience") => (
            value.as_array().is_some_and(|roles| roles.iter().all(is_role)),
            "a list of \"user\" and \"assistant\"",
        ),
        (_, "priority") => (matches!(value.as_f64(), Some(0.0..=1.0)), "a number from 0 to 1"),
        (_, "lastModified") => (value.as_str().is_some_and(starts_with_date), "an ISO 8601 time"),
        _ => return None,
    };
    (!is_valid && !value.is_null()).then_some(expected)
}

fn starts_with_date(text: &str) -> bool {
    let parse_digits = |range: Range<usize>| text.get(range)?.parse::<u16>().ok();
    parse_digits(0..4).is_some()
        && (text.get(4..5), text.get(7..8)) == (Some("-"), Some("-"))
        && matches!((parse_digits(5..7), parse_digits(8..10)), (Some(1..=12), Some(1..=31)))
}

/// Returns a message for the first hint that is misplaced, misspelled or contradictory.
fn find_hint_error(tool: &Definition) -> Option<String> {
    if let Some(hint) = HINTS.iter().find(|hint| tool.json.get(hint).is_some()) {
        return Some(format!("`{hint}` is outside `annotations`, so hosts ignore it"));
    }
    let normalize = |name: &str| name.to_lowercase().replace(['_', '-'], "").replace("hint", "");
    for (name, _) in tool.json["annotations"].as_object().into_iter().flatten() {
        let similar = HINTS.iter().find(|hint| *hint != name && normalize(hint) == normalize(name));
        if let Some(hint) = similar.filter(|hint| tool.get_hint(hint).is_none()) {
            return Some(format!("Hosts ignore `{}`. They read `{hint}`", truncate_quote(name)));
        }
    }
    (tool.get_hint("readOnlyHint") == Some(true) && tool.get_hint("destructiveHint") == Some(true))
        .then(|| "It is marked both read-only and destructive".into())
}

/// Checks that every listing has the same definitions in the same order.
///
/// The findings are for the server, since a waiver for a changing definition would expire at once.
fn check_stability(server: &Server, findings: &mut Vec<Finding>) {
    let mut add_finding = |rule, message| findings.push(server.build_finding(rule, message));
    for (kind, list, key) in ItemKind::LISTS.into_iter().filter(|(kind, ..)| !kind.is_data()) {
        let first = parse_list(&server.lists, list, key);
        let later_lists: Vec<_> = (server.later_lists.iter())
            .map(|(interval, lists)| (interval, parse_list(lists, list, key)))
            .collect();
        if let Some((interval, _)) =
            later_lists.iter().find(|(_, items)| is_reordered(&first, items))
        {
            add_finding(&rule::UNSTABLE_ORDER, format!("The order of `{list}` changed {interval}"));
        }
        let mut diffs =
            later_lists.iter().map(|(interval, items)| (interval, diff_keys(&first, items)));
        if let Some((interval, keys)) = diffs.find(|(_, keys)| !keys.is_empty()) {
            let items = format!("{} {}", kind.as_str(), format_names(&keys));
            add_finding(&rule::UNSTABLE_DEFINITION, format!("The {items} changed {interval}"));
        }
    }
    let first = server.lists.get_str("instructions");
    let changed =
        server.later_lists.iter().find(|(_, lists)| lists.get_str("instructions") != first);
    if let Some((interval, _)) = changed {
        add_finding(&rule::UNSTABLE_DEFINITION, format!("The instructions changed {interval}"));
    }
}

/// Returns whether the keys that are in both lists have a different order.
fn is_reordered<'a>(first: &'a [ListItem], second: &'a [ListItem]) -> bool {
    let intersect_keys = |items: &'a [ListItem], others: &'a [ListItem]| {
        let other_keys: HashSet<_> = others.iter().map(|(key, _)| key).collect();
        items.iter().map(|(key, _)| key).filter(move |key| other_keys.contains(key))
    };
    intersect_keys(first, second).ne(intersect_keys(second, first))
}

/// Returns the sorted keys whose definitions differ between the lists, or are in only one.
fn diff_keys<'a>(first: &'a [ListItem], second: &'a [ListItem]) -> Vec<&'a str> {
    let [first, second]: [HashMap<_, _>; 2] = [first, second].map(|items| {
        items.iter().filter_map(|(key, item)| Some((key.as_deref()?, item.text()))).collect()
    });
    let keys = BTreeSet::from_iter(first.keys().chain(second.keys()).copied());
    keys.into_iter().filter(|key| first.get(key) != second.get(key)).collect()
}
