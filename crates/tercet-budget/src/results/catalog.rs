//! Adds `read_result` to a tool list, and makes its output schemas accept a preview.

use serde_json::json;
use tercet::protocol::Tool;
use tercet::provider::DefinitionList;
use tercet::{RawJson, RawObject};

use crate::meta_tools::READ_TOOL_NAME;
use crate::tokens::compact_json;

/// The only member of a preview's structured content.
pub(super) const PREVIEW_KEY: &str = "resultPreview";
/// The key of `_meta` that identifies `read_result` under any name.
const READ_TOOL_KEY: &str = "tercet/readsResults";
/// The keywords, other than `type` and `required`, that can reject an object with a new property.
const OBJECT_CONSTRAINTS: [&str; 13] = [
    "$dynamicRef",
    "$ref",
    "allOf",
    "anyOf",
    "const",
    "enum",
    "if",
    "maxProperties",
    "minProperties",
    "not",
    "oneOf",
    "patternProperties",
    "propertyNames",
];

/// Returns `None` if no result of `tools` can become a preview.
pub(super) fn extend_tool_list(tools: &DefinitionList<Tool>) -> Option<DefinitionList<Tool>> {
    let may_be_previewed = |tool: &Tool| !tool.has_bounded_results() && tool.is_visible_to_model();
    tools.iter().find(|tool| may_be_previewed(tool))?;
    let widened = tools.iter().filter(|tool| !is_nested_read_tool(tool)).map(|tool| {
        let schema = tool.output_schema().filter(|_| may_be_previewed(tool));
        match schema.and_then(widen_output_schema) {
            Some(schema) => tool.clone().with_output_schema(schema),
            None => tool.clone(),
        }
    });
    Some(widened.chain([declare_read_tool(get_read_tool_name(tools))]).collect())
}

/// Returns the name of `read_result` among `tools`. If a source has that name, the source keeps it.
pub(super) fn get_read_tool_name(tools: &DefinitionList<Tool>) -> String {
    let mut name = READ_TOOL_NAME.to_owned();
    while tools.find(&name).is_some_and(|tool| !is_nested_read_tool(tool)) {
        name.insert_str(0, "tercet_");
    }
    name
}

/// Whether `tool` is the `read_result` of a Tercet behind this one, which stores no result for it.
fn is_nested_read_tool(tool: &Tool) -> bool {
    tool.members().get("_meta").and_then(|meta| meta.get(READ_TOOL_KEY)).is_some()
}

fn declare_read_tool(name: String) -> Tool {
    let description = "Read a large tool result that came as a preview with a result:// URI. Use \
                       search or sql to get only what you need. Not for other URIs.";
    Tool::raw(name, description, build_input_schema())
        .with_title("Read a stored result")
        .read_only()
        .idempotent()
        .open_world(false)
        .with_bounded_results()
        .with("_meta", RawObject::new().with(READ_TOOL_KEY, true))
}

pub(super) fn build_input_schema() -> serde_json::Value {
    json!({
        "type": "object",
        "properties": {
            "uri": { "type": "string", "description": "From the preview" },
            "offset": { "type": "integer", "minimum": 0, "description": "Byte to start at" },
            "search": { "type": "string", "description": "Text to find; a|b for either" },
            "sql": { "type": "string", "description": "SQLite query on the table result" },
        },
        "required": ["uri"],
        "additionalProperties": false,
    })
}

/// Returns a schema that accepts what `schema` accepts, and also a preview.
fn widen_output_schema(schema: &RawJson) -> Option<RawObject> {
    let mut root = schema.to_object()?;
    let is_object = root.get_str("type").as_deref() == Some("object");
    let preview_property = json!({ "type": "string" });

    // `properties` stays at the root if it can, since clients derive types from it.
    if is_object && OBJECT_CONSTRAINTS.iter().all(|keyword| root.get(keyword).is_none()) {
        let properties = root.get("properties").and_then(RawJson::to_object).unwrap_or_default();
        root.insert("properties", properties.with(PREVIEW_KEY, preview_property));
        let alternatives = root.remove("required").map(|required| {
            let lists = [required, RawJson::from_iter([PREVIEW_KEY])];
            RawJson::from_iter(lists.map(|names| RawObject::new().with("required", names)))
        });
        return Some(root.with_some("anyOf", alternatives));
    }

    let outer = (RawObject::new())
        .with_some("$schema", root.remove("$schema"))
        .with_some("$id", root.remove("$id"))
        .with_some("type", is_object.then_some("object"));
    let id = outer.get_str("$id").unwrap_or_default();
    let nested = compact_json(&root.into())
        .text()
        .replace(&format!(r##""$ref":"{id}#"##), r##""$ref":"#"##)
        .replace(r##""$ref":"#/"##, r##""$ref":"#/anyOf/0/"##)
        .replace(r##""$ref":"#""##, r##""$ref":"#/anyOf/0""##);
    let preview = json!({
        "type": "object",
        "properties": { PREVIEW_KEY: preview_property },
        "required": [PREVIEW_KEY],
    });
    Some(outer.with("anyOf", RawJson::from_iter([RawJson::parse(nested).ok()?, preview.into()])))
}
