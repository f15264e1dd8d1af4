//! An `[expose.NAME]` table, as it is stored.
//!
//! For compatibility, add keys but never rename one or change its meaning. The doc comments on the
//! fields become descriptions in the JSON Schema.

use std::borrow::Cow;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tercet::protocol::Role;

/// One body (`sql`, `http`, `command` or `text`), exposed as a tool, a resource and/or a prompt.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The display name that hosts show.
    pub(super) title: Option<String>,
    /// What the entry does or contains.
    pub(super) description: Option<String>,
    /// Ends the sentence "Use when…".
    pub(super) use_when: Option<String>,
    /// Ends the sentence "Avoid when…".
    pub(super) avoid_when: Option<String>,

    /// A statement, with parameters as `:name`.
    pub(super) sql: Option<String>,
    /// The database for `sql` and `complete`. It is optional if there is only one.
    pub(super) database: Option<String>,
    /// An HTTP request, whose response is the content.
    pub(super) http: Option<Request>,
    /// A program and its arguments, with parameters as `{name}`. Its output is the content.
    #[schemars(length(min = 1))]
    pub(super) command: Option<Vec<Argument>>,
    /// Environment variables for `command`.
    pub(super) env: Option<IndexMap<String, Scalar>>,
    /// The working directory of `command`. The default is the directory of this file.
    pub(super) cwd: Option<String>,
    /// Text for the standard input of `command`, with parameters as `{name}`.
    pub(super) stdin: Option<String>,
    /// Text, with parameters as `{name}`.
    pub(super) text: Option<String>,

    /// Exposes the entry as a tool of this name, which the model calls.
    pub(super) tool: Option<String>,
    /// Exposes the entry at this URI or URI template, which the application reads.
    pub(super) resource: Option<String>,
    /// Exposes the entry as a prompt of this name, which the user selects.
    pub(super) prompt: Option<String>,
    /// The prompt's instruction to the model after the content, with parameters as `{name}`.
    pub(super) prompt_text: Option<String>,

    /// Whether the entry has a side effect, and so can only be a tool. The default is true for
    /// `command`, and for `http` other than GET or HEAD.
    pub(super) writes: Option<bool>,
    /// Requires the user's confirmation before each run, and fails if the client cannot request it.
    #[serde(default)]
    pub(super) confirm: bool,
    /// Reports a result with no rows or no output as not found.
    #[serde(default)]
    pub(super) not_found_if_empty: bool,

    /// The MIME type of the content.
    pub(super) mime_type: Option<String>,
    /// The intended audience of the resource.
    pub(super) audience: Option<Vec<Role>>,
    /// The priority of the resource, from 0 to 1.
    #[schemars(range(min = 0, max = 1))]
    pub(super) priority: Option<f64>,
    /// Exposes the resource to the model through the tools `list_resources` and `read_resource`.
    #[serde(default)]
    pub(super) resources_as_tools: bool,

    /// The timeout of one run of `sql`, `http` or `command`, in seconds.
    #[schemars(range(min = 0.001, max = 86_400))]
    pub(super) timeout: Option<f64>,
    /// The maximum number of rows from `sql`. The default is that of the database.
    #[schemars(range(min = 1))]
    pub(super) max_rows: Option<usize>,
    /// The maximum size of the content, in bytes.
    #[schemars(range(min = 256))]
    pub(super) max_bytes: Option<usize>,

    /// The parameters, by name.
    #[serde(default)]
    pub(super) params: IndexMap<String, Param>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    /// The method. The default is GET.
    pub method: Option<String>,
    /// The URL, with parameters as `{name}` anywhere after the host.
    pub url: String,
    /// Query parameters. One is not sent if its parameter is omitted.
    #[serde(default)]
    pub query: IndexMap<String, Scalar>,
    /// Headers. One is not sent if its parameter is omitted.
    #[serde(default)]
    pub headers: IndexMap<String, Scalar>,
    /// A JSON body. A string that is just `{name}` takes the type of its parameter.
    pub json: Option<Value>,
    /// The fields of a form body. One is not sent if its parameter is omitted.
    pub form: Option<IndexMap<String, Scalar>>,
    /// The fields of a multipart body. One that is just `{name}` is a file if that parameter has
    /// `format = "binary"` or `contentEncoding = "base64"`.
    pub multipart: Option<IndexMap<String, Scalar>>,
}

/// An argument, or a list of arguments that are omitted or repeated together.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Argument {
    Single(String),
    Group(Vec<String>),
}

/// A string, or a number or a boolean that is converted to one.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Boolean(bool),
}

impl Scalar {
    pub(super) fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Number(number) => number.to_string().into(),
            Self::Boolean(boolean) => boolean.to_string().into(),
        }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct Param {
    pub complete: Option<Candidates>,
    /// JSON Schema, in which `required` can also be a boolean.
    #[serde(flatten)]
    pub keywords: Map<String, Value>,
}

/// Completion values: a list, or a query that returns them in its first column.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Candidates {
    Query(String),
    List(Vec<Scalar>),
}

/// Lists the supported keywords, since validators ignore an unknown or mistyped one.
impl JsonSchema for Param {
    fn schema_name() -> Cow<'static, str> {
        "Param".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let of_type = |kind: &str| json!({ "type": kind });
        let array_of = |items: &Value| json!({ "type": "array", "items": items });
        let kind = json!({
            "type": "string",
            "enum": ["string", "integer", "number", "boolean", "array", "object", "null"],
        });
        let nested = json!({ "$ref": "#/$defs/Keywords" });
        let groups = [
            ("type", json!({ "anyOf": [kind, array_of(&kind)] })),
            ("title description pattern format x-mcp-header", of_type("string")),
            ("contentEncoding contentMediaType $comment", of_type("string")),
            ("default const", json!({})),
            ("enum examples", of_type("array")),
            ("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf", of_type("number")),
            ("minLength maxLength minItems maxItems minContains maxContains", of_type("integer")),
            ("minProperties maxProperties", of_type("integer")),
            ("uniqueItems deprecated readOnly writeOnly", of_type("boolean")),
            ("items contains propertyNames not if then else", nested.clone()),
            ("anyOf oneOf allOf prefixItems", array_of(&nested)),
            (
                "properties patternProperties dependentSchemas",
                json!({ "type": "object", "additionalProperties": nested }),
            ),
            (
                "additionalProperties unevaluatedProperties unevaluatedItems",
                json!({ "anyOf": [of_type("boolean"), nested] }),
            ),
            ("dependentRequired", of_type("object")),
            ("required", array_of(&of_type("string"))),
        ];
        let mut keywords = Map::new();
        for (names, schema) in groups {
            keywords.extend(names.split(' ').map(|name| (name.to_owned(), schema.clone())));
        }
        let inner =
            json!({ "type": "object", "properties": keywords, "additionalProperties": false });
        generator.definitions_mut().insert("Keywords".into(), inner);

        keywords["required"] = json!({
            "description": "Whether it is required. The default is true, unless it has a `default`.",
            "anyOf": [of_type("boolean"), array_of(&of_type("string"))],
        });
        keywords.insert("complete".into(), generator.subschema_for::<Candidates>().into());
        json_schema!({
            "description": "JSON Schema keywords, plus `complete` and `required`. The default type is string.",
            "type": "object",
            "properties": keywords,
            "additionalProperties": false,
        })
    }
}
