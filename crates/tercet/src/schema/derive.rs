//! Derives schemas from Rust types, without keywords that cost tokens and do not help a model.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas};
use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// Returns the schema for deserialising `T`.
pub(crate) fn input_schema<T: JsonSchema>() -> Value {
    generate_schema::<T>(create_settings().for_deserialize())
}

/// Returns the schema for serialising `T`.
pub(crate) fn output_schema<T: JsonSchema>() -> Value {
    generate_schema::<T>(create_settings().for_serialize())
}

/// Returns the schema of a form for `T`. Forms have no `null`: an `Option` is just not required.
pub(crate) fn form_schema<T: JsonSchema>() -> Value {
    generate_schema::<T>(
        create_settings().for_deserialize().with_transform(RecursiveTransform(drop_null)),
    )
}

fn create_settings() -> SchemaSettings {
    // Clients of the handshake revisions reject `true` where they expect a property's schema.
    let mut replace_booleans = ReplaceBoolSchemas::default();
    replace_booleans.skip_additional_properties = true;
    SchemaSettings::draft2020_12()
        .with(|settings| {
            settings.meta_schema = None;
            settings.inline_subschemas = true;
        })
        .with_transform(replace_booleans)
        .with_transform(RecursiveTransform(drop_number_format))
}

fn generate_schema<T: JsonSchema>(settings: SchemaSettings) -> Value {
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    // These come from the Rust type's name and doc comment, and would duplicate the tool's.
    if let Some(keywords) = schema.as_object_mut() {
        keywords.retain(|keyword, _| keyword != "title" && keyword != "description");
    }
    schema.to_value()
}

/// Removes non-standard formats such as `uint32`, which strict validators report.
fn drop_number_format(schema: &mut Schema) {
    let format = schema.get("format").and_then(Value::as_str).unwrap_or_default();
    let stem = format.trim_end_matches(|c: char| c.is_ascii_digit());
    if matches!(stem, "int" | "uint" | "float" | "double")
        && let Some(keywords) = schema.as_object_mut()
    {
        keywords.shift_remove("format");
    }
}

fn drop_null(schema: &mut Schema) {
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(kind) = types.iter().find(|kind| *kind != "null").cloned()
    {
        schema.insert("type".into(), kind);
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
}
