//! Formats definitions in full, for `--show`.

use std::borrow::Cow;

use serde_json::Value;
use tercet::protocol::skills::Skill;
use tercet::protocol::{Prompt, Resource, ResourceTemplate, Tool};
use tercet::provider::Catalog;
use tercet::schema::collect_alternatives;
use tercet::{RawJson, RawObject};

use crate::terminal::{FAINT, HEADING, NAME, PLAIN, format_paragraph, paint_stdout};

/// Each tool annotation, with its labels for `true` and `false`.
const HINTS: [(&str, &str, &str); 4] = [
    ("readOnlyHint", "read-only", "writes"),
    ("destructiveHint", "destructive", "not destructive"),
    ("idempotentHint", "idempotent", "not idempotent"),
    ("openWorldHint", "open world", "closed world"),
];

pub(super) fn render_details(
    catalog: &Catalog,
    resources: &[Resource],
    skills: &[Skill],
) -> String {
    let sections = (catalog.tools.iter().map(render_tool))
        .chain(resources.iter().map(render_resource))
        .chain(catalog.templates.iter().map(render_template))
        .chain(catalog.prompts.iter().map(render_prompt))
        .chain(skills.iter().map(render_skill));
    sections.collect::<Vec<_>>().join("\n")
}

fn render_tool(tool: &Tool) -> String {
    // `destructiveHint` and `idempotentHint` do not apply to a read-only tool.
    let applies = |hint: &str| !tool.is_read_only() || [HINTS[0].0, HINTS[3].0].contains(&hint);
    let hints = HINTS.iter().filter(|(hint, ..)| applies(hint));
    let hints = hints.filter_map(|(hint, if_true, if_false)| {
        Some(if tool.get_hint(hint)? { *if_true } else { *if_false })
    });
    let arguments = list_fields(tool.input_schema());
    let hints = hints.chain((!tool.is_visible_to_model()).then_some("app-only")).map(Into::into);
    let view = tool.view_uri().map(|uri| format!("view {uri}").into());
    render_heading(tool.name(), "tool", hints.chain(view), tool.members())
        + &render_fields("Arguments", &arguments)
        + &render_fields("Result", &list_fields(tool.output_schema()))
        + &render_usage("call", tool.name(), &arguments)
}

fn render_resource(resource: &Resource) -> String {
    let size = resource.size().map(|size| indicatif::DecimalBytes(size).to_string().into());
    let modified = resource.annotations().last_modified.map(Into::into);
    let details = [Some(resource.name().into()), resource.mime_type(), size, modified];
    render_heading(resource.uri(), "resource", details.into_iter().flatten(), resource.members())
        + &render_usage("read", resource.uri(), &[])
}

fn render_template(template: &ResourceTemplate) -> String {
    let details = [Some(template.name().into()), template.mime_type()].into_iter().flatten();
    render_heading(template.uri_template(), "resource template", details, template.members())
}

fn render_prompt(prompt: &Prompt) -> String {
    let arguments: Vec<_> = (prompt.arguments().iter())
        .map(|argument| Field {
            name: argument.name().into(),
            kind: "string".into(),
            is_required: argument.is_required(),
            description: argument.description().unwrap_or_default().into(),
            ..Field::default()
        })
        .collect();
    render_heading(prompt.name(), "prompt", [], prompt.members())
        + &render_fields("Arguments", &arguments)
        + &render_usage("prompt", prompt.name(), &arguments)
}

fn render_skill(skill: &Skill) -> String {
    let files = Vec::from_iter(skill.files().iter().map(|file| Field {
        name: file.uri().trim_prefix(skill.directory_uri()).trim_prefix('/').into(),
        kind: indicatif::DecimalBytes(file.size().unwrap_or_default()).to_string(),
        constraints: vec![file.digest().into()],
        ..Field::default()
    }));
    let details = skill.is_dynamic().then(|| "dynamic".into());
    render_heading(skill.uri(), "skill", details, &skill.front_matter())
        + &render_fields("Files", &files)
        + &render_usage("read", skill.uri(), &[])
}

fn render_heading<'a>(
    name: &str,
    kind: &'a str,
    details: impl IntoIterator<Item = Cow<'a, str>>,
    members: &RawObject,
) -> String {
    let details: Vec<_> = [kind.into()].into_iter().chain(details).collect();
    let mut out = format!(
        "{}  {}\n",
        paint_stdout(&NAME.bold(), name),
        paint_stdout(&FAINT, details.join(" · "))
    );
    for text in ["title", "description"].iter().filter_map(|key| members.get_str(key)) {
        out += &format!("\n{}", format_paragraph(&text, 2));
    }
    out
}

fn render_fields(title: &str, fields: &[Field]) -> String {
    if fields.is_empty() {
        return String::new();
    }
    let mut out = format!("\n{}\n", paint_stdout(&HEADING, title));
    for field in fields {
        let indent = 2 + 4 * field.depth;
        let required = field.is_required.then_some("required");
        let mut details = Vec::from_iter([&*field.kind].into_iter().chain(required));
        details.extend(field.constraints.iter().map(String::as_str));
        let details = paint_stdout(&FAINT, details.join(" · "));
        out += &format!("{:indent$}{}  {details}\n", "", paint_stdout(&NAME, &field.name));
        if !field.description.trim().is_empty() {
            out += &format_paragraph(&field.description, indent + 4);
        }
    }
    out
}

/// Renders an example command. Names are shell-quoted to prevent command injection by a server.
fn render_usage(command: &str, name: &str, arguments: &[Field]) -> String {
    let quote = |word| shlex::try_quote(word).unwrap_or_default();
    let required = arguments.iter().filter(|field| field.is_required && field.depth == 0);
    let pairs: String = required.map(|field| format!(" {}=…", quote(&field.name))).collect();
    let line = paint_stdout(&PLAIN, format!("tercet {command} {}{pairs}", quote(name)));
    format!("\n{}\n  {line}\n", paint_stdout(&HEADING, "Usage"))
}

/// Limits that end the traversal of a recursive schema.
const MAX_DEPTH: usize = 3;
const MAX_FIELDS: usize = 500;
const MAX_TEXT_BYTES: usize = 1 << 20;

/// The keywords that are shown beside a field's type.
const CONSTRAINTS: &str = "default format pattern minimum exclusiveMinimum maximum exclusiveMaximum \
    minLength maxLength minItems maxItems";

#[derive(Default)]
struct Field {
    /// The nesting depth, from 0.
    depth: usize,
    name: String,
    kind: String,
    is_required: bool,
    constraints: Vec<String>,
    description: String,
}

impl Field {
    fn byte_size(&self) -> usize {
        [&self.kind, &self.description].into_iter().chain(&self.constraints).map(String::len).sum()
    }
}

/// Lists the properties of `schema` in depth-first order.
fn list_fields(schema: Option<&RawJson>) -> Vec<Field> {
    let schema: &Value = &schema.and_then(|schema| schema.decode().ok()).unwrap_or_default();
    let mut fields = Vec::new();
    add_fields(schema, &collect_alternatives(schema, [schema]), 0, &mut fields);
    fields
}

fn add_fields(root: &Value, objects: &[&Value], depth: usize, fields: &mut Vec<Field>) {
    for object in objects {
        for (name, schema) in object["properties"].as_object().into_iter().flatten() {
            let text_bytes: usize = fields.iter().map(Field::byte_size).sum();
            if fields.len() >= MAX_FIELDS || text_bytes > MAX_TEXT_BYTES {
                return;
            }
            let alternatives = collect_alternatives(root, [schema]);
            let lookup =
                |keyword: &str| alternatives.iter().find_map(|variant| variant.get(keyword));
            let items = lookup("items").map_or_default(|item| collect_alternatives(root, [item]));
            let limit = |name: &str| Some(format!("{name} {}", lookup(name)?));
            let mut required = object["required"].as_array().into_iter().flatten();
            fields.push(Field {
                depth,
                name: name.clone(),
                kind: describe_type(&alternatives, &items),
                is_required: required.any(|required| required == name),
                constraints: CONSTRAINTS.split(' ').filter_map(limit).collect(),
                description: lookup("description").and_then(Value::as_str).unwrap_or("").into(),
            });
            if depth + 1 < MAX_DEPTH {
                add_fields(root, &[alternatives, items].concat(), depth + 1, fields);
            }
        }
    }
}

/// Formats a type, such as `string | null`, `"asc" | "desc"` or `list of integer`.
fn describe_type(variants: &[&Value], items: &[&Value]) -> String {
    let mut names = Vec::new();
    for schema in variants {
        let values = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
        let mut alternatives: Vec<_> = values.map(Value::to_string).collect();
        if alternatives.is_empty() {
            let types = schema["type"].as_array().into_iter().flatten().chain([&schema["type"]]);
            alternatives.extend(types.filter_map(Value::as_str).map(|name| match name {
                "array" if items.is_empty() => "list".into(),
                "array" => format!("list of {}", describe_type(items, &[])),
                name => name.into(),
            }));
            alternatives.retain(|name| !names.contains(name));
        }
        names.extend(alternatives);
    }
    if names.is_empty() { "any".into() } else { names.join(" | ") }
}
