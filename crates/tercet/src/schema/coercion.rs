//! Converts text, such as a prompt argument, template variable or command-line value, to the type
//! in a schema. The type is never inferred from the text: `007` stays a string if that is allowed.

use serde_json::Value;

use super::{Schema, iter_declared_types};
use crate::json::RawJson;

impl Schema {
    /// Converts `text` to the type of the property `name`. An array or object is parsed as JSON.
    ///
    /// Text that does not convert stays a string, so that validation reports the expected type.
    ///
    /// ```
    /// # use tercet::{RawJson, Schema};
    /// let schema = r#"{"properties":{"code":{"type":"string"},"count":{"type":"integer"}}}"#;
    /// let schema = Schema::new(&RawJson::parse(schema)?)?;
    /// assert_eq!(schema.coerce_value("code", "007").to_string(), r#""007""#);
    /// assert_eq!(schema.coerce_value("count", "007").to_string(), "7");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn coerce_value(&self, name: &str, text: &str) -> RawJson {
        let value = coerce_text(&self.find_property(name), text);
        if self.accepts_list(name) && value.to_array().is_none() && !value.is_null() {
            return self.coerce_list(name, [text]);
        }
        value
    }

    /// Converts `items` to an array with the item type of the property `name`.
    pub fn coerce_list<'a>(&self, name: &str, items: impl IntoIterator<Item = &'a str>) -> RawJson {
        let property = self.find_property(name);
        let item_schemas =
            self.expand_schemas(property.iter().filter_map(|schema| schema.get("items")));
        items.into_iter().map(|text| coerce_text(&item_schemas, text)).collect()
    }

    /// Whether the property `name` accepts an array, and not a string.
    pub fn accepts_list(&self, name: &str) -> bool {
        let types = collect_types(&self.find_property(name));
        types.contains(&"array") && !types.contains(&"string")
    }

    /// Whether the property `name` has `null` among its types or values.
    pub(super) fn is_nullable(&self, name: &str) -> bool {
        let property = self.find_property(name);
        collect_types(&property).contains(&"null")
            || property.into_iter().flat_map(iter_constants).any(Value::is_null)
    }

    /// Returns the allowed values of the property `name`, if it is an enum or a boolean.
    pub fn list_choices(&self, name: &str) -> Vec<String> {
        let property = self.find_property(name);
        if collect_types(&property).contains(&"boolean") {
            return vec!["true".into(), "false".into()];
        }
        let values = property.into_iter().flat_map(iter_constants).filter(|value| !value.is_null());
        values.map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into)).collect()
    }

    /// Returns every subschema that may describe the property `name`.
    fn find_property(&self, name: &str) -> Vec<&Value> {
        let objects = self.expand_schemas([&self.document]);
        let schemas: Vec<_> =
            objects.iter().filter_map(|object| object.get("properties")?.get(name)).collect();
        if schemas.is_empty() {
            return self.expand_schemas(
                objects.iter().filter_map(|object| object.get("additionalProperties")),
            );
        }
        self.expand_schemas(schemas)
    }

    /// Returns `schemas`, and the schemas that they refer to or are composed of.
    fn expand_schemas<'a>(
        &'a self,
        schemas: impl IntoIterator<Item = &'a Value>,
    ) -> Vec<&'a Value> {
        super::collect_alternatives(&self.document, schemas)
    }
}

fn coerce_text(schemas: &[&Value], text: &str) -> RawJson {
    let types = collect_types(schemas);
    if types.is_empty() || types.contains(&"string") {
        return text.into();
    }
    let parse_integer = || RawJson::encode(&text.trim().parse::<i128>().ok()?).ok();
    RawJson::parse(text).ok().or_else(parse_integer).unwrap_or_else(|| text.into())
}

fn collect_types<'a>(schemas: &[&'a Value]) -> Vec<&'a str> {
    let declared = schemas.iter().flat_map(|schema| iter_declared_types(schema));
    let constants = schemas.iter().flat_map(|schema| iter_constants(schema));
    let inferred = constants.map(|value| if value.is_string() { "string" } else { "other" });
    declared.chain(inferred).collect()
}

fn iter_constants(schema: &Value) -> impl Iterator<Item = &Value> {
    schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"))
}
