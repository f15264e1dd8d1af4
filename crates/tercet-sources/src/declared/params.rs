//! An entry's parameters, as a tool's schema, a template's variables and a prompt's arguments.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use tercet::protocol::PromptArgument;
use tercet::{RawJson, RawObject, Schema, SchemaError, Variable};
use tercet_sql::{Parameter, ParameterType};

use super::error::Diagnostics;
use super::format::Param;
use super::keywords;
use super::template::is_name;

pub(super) struct Params {
    /// The JSON Schema that clients receive.
    pub json: RawJson,
    schema: OnceLock<Box<Schema>>,
    pub defaults: RawObject,
    /// The parameters whose values, or items, have no declared type.
    untyped: Vec<String>,
}

impl Params {
    /// Loads `params`. An invalid parameter is still declared, so that it causes only one error.
    pub(super) fn new(params: &IndexMap<String, Param>, diagnostics: &mut Diagnostics) -> Self {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        let (mut defaults, mut untyped) = (RawObject::new(), Vec::new());
        for (name, param) in params {
            if !is_name(name) {
                let rule =
                    "A parameter's name is ASCII letters, digits and `_`, with no digit first.";
                diagnostics.add_error(&["params", name], rule);
            }
            let mut keywords = param.keywords.clone();
            let is_required = keywords.get("required").and_then(Value::as_bool);
            if is_required.is_some() {
                keywords.shift_remove("required");
            }
            if keywords::is_untyped(&keywords) {
                untyped.push(name.clone());
            }
            let schema = keywords::prepare_schema(keywords, &["params", name], diagnostics);
            match (is_required, schema.get("default")) {
                (Some(true), Some(_)) => diagnostics.add_error(
                    &["params", name, "required"],
                    "A parameter with a `default` is not required. Remove one of the two.",
                ),
                (_, Some(default)) => defaults.insert(name.clone(), default.clone()),
                (Some(false), None) => {}
                (_, None) => required.push(name.as_str()),
            }
            properties.insert(name.clone(), schema);
        }

        let schema = compile_schema(&build_schema(&properties, &required)).unwrap_or_else(|_| {
            for (name, property) in &mut properties {
                if let Err(error) = compile_schema(property) {
                    let message = format!("This is not valid JSON Schema: {error}.");
                    diagnostics.add_error(&["params", name], message);
                    *property = json!({});
                }
            }
            compile_schema(&build_schema(&properties, &required))
                .expect("each of the properties is valid")
        });
        for (name, default) in defaults.iter() {
            let find_violation = |schema: Result<Schema, _>| schema.ok()?.validate(default).err();
            let (path, property) = (["params", name, "default"], &properties[name]);
            if let Some(violation) = find_violation(Schema::new(&property.clone().into())) {
                diagnostics.add_error(&path, format!("The default is invalid: {violation}."));
            } else if let Some(violation) = find_violation(compile_schema(property)) {
                // The default is used verbatim, such as `now` for a `date`.
                let message = format!("A caller could not send this default: {violation}.");
                diagnostics.log_warning(&path, &message);
            }
        }
        let json = build_schema(&properties, &required).into();
        Self { json, schema: Box::new(schema).into(), defaults, untyped }
    }

    /// Returns a copy that compiles its schema on first use. A compiled schema uses 30 times the
    /// memory of its text, and most entries of a large file are never run.
    pub(super) fn to_lazy(&self) -> Self {
        let (defaults, untyped) = (self.defaults.clone(), self.untyped.clone());
        Self { json: self.json.clone(), schema: OnceLock::new(), defaults, untyped }
    }

    pub(super) fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| {
            let document = self.json.decode().expect("the text was written from a value");
            compile_schema(&document).expect("it compiled before").into()
        })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let properties = self.schema().document()["properties"].as_object();
        properties.into_iter().flat_map(Map::keys).map(String::as_str)
    }

    pub(super) fn is_required(&self, name: &str) -> bool {
        let required = self.schema().document()["required"].as_array();
        required.is_some_and(|names| names.iter().any(|required| required == name))
    }

    pub(super) fn may_be_absent(&self, name: &str) -> bool {
        self.names().any(|other| other == name)
            && !self.is_required(name)
            && self.defaults.get(name).is_none()
    }

    pub(super) fn is_list(&self, name: &str) -> bool {
        self.schema().accepts_list(name)
    }

    /// Returns the type, choices and cardinality of each parameter, for binding in a statement.
    pub(super) fn to_sql(&self) -> BTreeMap<String, Parameter> {
        let describe = |name: &str| {
            let (is_list, choices) = (self.is_list(name), self.list_choices(name));
            // A number stays a string only where the schema allows a string.
            let sample = self.schema().coerce_value(name, "1");
            let sample = sample.to_array().and_then(|mut items| items.pop()).unwrap_or(sample);
            let value_type = match sample.as_str() {
                None => ParameterType::Other,
                Some(_) if self.untyped.iter().any(|other| other == name) => ParameterType::Untyped,
                Some(_) => ParameterType::Text,
            };
            let is_optional = self.may_be_absent(name);
            (name.to_owned(), Parameter { value_type, choices, is_list, is_optional })
        };
        self.names().map(describe).collect()
    }

    /// Returns the enumerated values of the parameter `name`, or of its items.
    pub(super) fn list_choices(&self, name: &str) -> Vec<String> {
        match self.get_property(name)["items"]["enum"].clone() {
            Value::Null => self.schema().list_choices(name),
            choices => crate::http::list_items(&choices.into()),
        }
    }

    pub(super) fn list_arguments(&self) -> impl Iterator<Item = PromptArgument> {
        self.names().map(|name| {
            let argument = PromptArgument::optional(name).with("required", self.is_required(name));
            let get_text = |keyword| self.get_property(name)[keyword].as_str();
            let argument = get_text("title").into_iter().fold(argument, PromptArgument::with_title);
            get_text("description").into_iter().fold(argument, PromptArgument::with_description)
        })
    }

    /// Returns `values` with the defaults of omitted parameters, in declaration order.
    pub(super) fn with_defaults(&self, values: &RawObject) -> RawObject {
        let get_value = |name| values.get(name).or_else(|| self.defaults.get(name));
        let to_member = |name| {
            Some((String::from(name), normalize_integer(self.get_property(name), get_value(name)?)))
        };
        self.names().filter_map(to_member).collect()
    }

    /// Converts `text` to the type of the parameter `name`.
    pub(super) fn coerce_argument(&self, name: &str, text: &str) -> RawJson {
        if self.is_comma_separated(name, text) {
            return self.schema().coerce_list(name, text.split(',').map(str::trim));
        }
        self.schema().coerce_value(name, text)
    }

    /// Counts the items that [`coerce_argument`](Self::coerce_argument) would parse from `text`.
    pub(super) fn count_items(&self, name: &str, text: &str) -> ItemCount {
        if self.is_comma_separated(name, text) {
            ItemCount::from_length(text.matches(',').count() + 1)
        } else if self.is_list(name) {
            ItemCount::from_json(text)
        } else {
            ItemCount::default()
        }
    }

    /// Whether `text` is split at commas: it is not JSON, and its items are not arbitrary strings.
    fn is_comma_separated(&self, name: &str, text: &str) -> bool {
        let items = &self.get_property(name)["items"];
        let is_free_text =
            items["enum"].is_null() && (items.is_null() || items["type"] == "string");
        self.is_list(name) && !is_free_text && !text.trim_start().starts_with('[')
    }

    /// Converts URI `variables` to their types. As in a prompt, empty optional ones are omitted.
    pub(super) fn coerce_variables(&self, variables: BTreeMap<String, Variable>) -> RawObject {
        let is_present = |(name, variable): &(String, Variable)| {
            self.is_required(name) || !variable.text().is_empty()
        };
        let coerce = |(name, variable): (String, Variable)| {
            let value = if self.is_list(&name) {
                self.schema().coerce_list(&name, variable.items().iter().map(String::as_str))
            } else {
                self.schema().coerce_value(&name, &variable.text())
            };
            (name, value)
        };
        variables.into_iter().filter(is_present).map(coerce).collect()
    }

    pub(super) fn get_property(&self, name: &str) -> &Value {
        &self.schema().document()["properties"][name]
    }
}

/// Converts `5.0`, which some hosts send for an integer, to `5`, which programs and APIs expect.
fn normalize_integer(schema: &Value, value: &RawJson) -> RawJson {
    let normalized = if schema["items"]["type"] == "integer" {
        value.to_array().map(|items| {
            items.iter().map(|item| normalize_integer(&schema["items"], item)).collect()
        })
    } else if schema["type"] == "integer" {
        value.text().strip_suffix(".0").and_then(|digits| RawJson::parse(digits).ok())
    } else {
        None
    };
    normalized.unwrap_or_else(|| value.clone())
}

fn build_schema(properties: &Map<String, Value>, required: &[&str]) -> Value {
    let mut schema = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema["additionalProperties"] = false.into();
    schema
}

/// Compiles `schema` so that `format`, `contentEncoding` and `contentMediaType` are asserted.
fn compile_schema(schema: &Value) -> Result<Schema, SchemaError> {
    Schema::with_format_assertion(&keywords::assert_content(schema).into())
}

/// The size of a list or an object. It is zero for any other value. It is counted from the text,
/// so that a long list is rejected before it is parsed.
#[derive(Clone, Copy, Default)]
pub(super) struct ItemCount {
    /// The number of direct items or members.
    pub length: usize,
    /// The number of items and members at every depth.
    pub total: usize,
}

impl ItemCount {
    pub(super) fn from_length(length: usize) -> Self {
        Self { length, total: length }
    }

    pub(super) fn from_value(value: &RawJson) -> Self {
        let has_items = value.is_array() || value.is_object();
        if has_items { Self::from_json(&value.text()) } else { Self::default() }
    }

    /// Counts in one pass over `json`, with no allocation. Invalid JSON gives an estimate.
    pub(super) fn from_json(json: &str) -> Self {
        let mut count = Self::default();
        let (mut depth, mut starts_item) = (0_usize, false);
        let mut bytes = json.bytes();
        while let Some(byte) = bytes.next() {
            if byte.is_ascii_whitespace() {
                continue;
            }
            if starts_item && !matches!(byte, b']' | b'}') {
                count.total += 1;
                count.length += usize::from(depth == 1);
            }
            starts_item = matches!(byte, b'[' | b'{') || byte == b',' && depth > 0;
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                b'"' => {
                    while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                        bytes.next();
                    }
                }
                _ => {}
            }
        }
        count
    }
}
