//! Checks and repairs a tool's input and output schemas.

use tercet::schema::SubschemaLayout::{self, List, Map, Single, SingleOrList};
use tercet::{RawJson, RawObject};

use self::KeywordType::Subschemas;
use super::{Action, CheckResult, Checker, Defect};

/// The type of a JSON Schema keyword's value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeywordType {
    Subschemas(SubschemaLayout),
    /// An object whose values are schemas or lists of property names.
    Dependencies,
    /// A type name, or a list of them.
    TypeNames,
    StringList,
    List,
    Number,
    String,
    Boolean,
    /// A string, a boolean or a list that validators ignore.
    Annotation,
    /// Any value, which is not a schema.
    Data,
}

impl KeywordType {
    /// The type of `keyword` in drafts 7 to 2020-12, if they define it.
    pub(super) fn from_keyword(keyword: &str) -> Option<Self> {
        Some(match keyword {
            "dependencies" | "dependentRequired" => Self::Dependencies,
            "type" => Self::TypeNames,
            "required" => Self::StringList,
            "enum" => Self::List,
            "exclusiveMaximum" | "exclusiveMinimum" | "maxContains" | "maxItems" | "maxLength"
            | "maxProperties" | "maximum" | "minContains" | "minItems" | "minLength"
            | "minProperties" | "minimum" | "multipleOf" => Self::Number,
            "$anchor" | "$dynamicAnchor" | "$id" | "$ref" | "$schema" | "format" | "pattern" => {
                Self::String
            }
            "uniqueItems" => Self::Boolean,
            "$comment" | "contentEncoding" | "contentMediaType" | "deprecated" | "description"
            | "examples" | "readOnly" | "title" | "writeOnly" => Self::Annotation,
            "const" | "default" => Self::Data,
            _ => Self::Subschemas(SubschemaLayout::from_keyword(keyword)?),
        })
    }
}

/// Whether `value` is `null`, `[]` or `{}`. Several languages serialize one in place of another.
pub(super) fn is_empty_value(value: &RawJson) -> bool {
    value.is_null()
        || value.to_array().is_some_and(|items| items.is_empty())
        || value.to_object().is_some_and(|members| members.is_empty())
}

/// The input schema of a tool that declares no parameters.
pub(super) fn any_object_schema() -> RawJson {
    RawObject::new().with("type", "object").into()
}

/// Returns the `properties` of `schema` if that is an object's schema instead of a map of schemas,
/// and `schema` has no other keyword but `type`.
fn find_nested_schema(schema: &RawObject) -> Option<RawJson> {
    let nested = schema.get("properties")?;
    let keywords = nested.to_object()?;
    let is_schema = keywords.get_str("type").as_deref() == Some("object")
        && keywords.get("properties").is_some_and(RawJson::is_object);
    let is_wrapper = schema.iter().all(|(key, value)| {
        key == "properties" || key == "type" && value.as_str().is_some_and(|name| name == "object")
    });
    (is_schema && is_wrapper).then(|| nested.clone())
}

impl Checker {
    /// Checks the root keywords of `schema` that clients decode. An invalid keyword that cannot be
    /// repaired rejects the tool, since a model could not call it correctly.
    pub(super) fn check_input_schema(&mut self, schema: &RawJson) -> CheckResult {
        let Some(object) = schema.to_object() else {
            let accepts_any_value = is_empty_value(schema) || schema.as_bool() == Some(true);
            self.require_valid(accepts_any_value, "is not an object")?;
            return self.record_repair("is not an object", Action::Replace(any_object_schema()));
        };
        if let Some(nested) = find_nested_schema(&object) {
            let hoisted = self.check_at_key("properties", |checker| {
                checker.record_repair("is a whole schema", Action::Replace(nested))
            })?;
            return hoisted.and_then(schema, |schema| self.check_input_schema(schema));
        }
        const NOT_AN_OBJECT: &str = r#"does not have `"type": "object"` at its root"#;
        let is_object =
            |name: &RawJson| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case("object"));
        let list_names = |value: &RawJson| value.to_array().unwrap_or(vec![value.clone()]);
        let names = object.get_non_null("type").map(list_names);
        self.require_valid(names.is_none_or(|names| names.iter().any(is_object)), NOT_AN_OBJECT)?;
        let mut action = Action::Keep;
        if object.get_str("type").as_deref() != Some("object") {
            let repaired = object.with("type", "object").into();
            action = self.record_repair(NOT_AN_OBJECT, Action::Replace(repaired))?;
        }
        action.and_then(schema, |schema| {
            let repaired = self.repair_schema(schema, false)?;
            repaired.and_then(schema, |schema| self.check_input_root(schema))
        })
    }

    fn check_input_root(&mut self, schema: &RawJson) -> CheckResult {
        const NOT_NAMES: &str = "is not a list of strings";
        self.map_members(&schema.to_object().unwrap_or_default(), |checker, key, value| match key {
            "$schema" if value.as_str().is_none() => {
                checker.record_repair("is not a string", Action::Remove)
            }
            "required" if value.decode::<Vec<String>>().is_ok() => Ok(Action::Keep),
            "required" if value.as_str().is_some_and(|name| !name.is_empty()) => checker
                .record_repair(NOT_NAMES, Action::Replace(RawJson::from_iter([value.clone()]))),
            "required" if value.as_bool().is_some() || value.as_str().is_some() => {
                checker.record_repair(NOT_NAMES, Action::Remove)
            }
            "required" => Err(checker.build_defect(NOT_NAMES)),
            "properties" if let Some(properties) = value.to_object() => {
                checker.map_members(&properties, |checker, _, property| {
                    let is_schema = property.is_object() || property.as_bool().is_some();
                    checker.require_valid(is_schema, "is not a schema").map(|()| Action::Keep)
                })
            }
            "properties" => Err(checker.build_defect("is not an object")),
            _ => Ok(Action::Keep),
        })
    }

    /// Removes `schema` unless the TypeScript client can compile it. The tool works without it.
    pub(super) fn check_output_schema(&mut self, schema: &RawJson) -> CheckResult {
        if !schema.is_object() {
            return self.record_repair("is not an object", Action::Remove);
        }
        // Without references, an `$id` has no effect on validation.
        let removes_ids = !schema.text().contains(r#""$ref""#);
        self.repair_schema(schema, removes_ids)?.and_then(schema, |schema| {
            let Err(defect) = self.check_compilation(schema) else { return Ok(Action::Keep) };
            self.record_defect(defect, Action::Remove)
        })
    }

    /// Repairs each keyword and subschema that is an empty value of the wrong type, such as
    /// `"required": null`. With `removes_ids`, removes the `$id` of each subschema.
    fn repair_schema(&mut self, schema: &RawJson, removes_ids: bool) -> CheckResult {
        if !schema.is_object() && is_empty_value(schema) {
            return self.record_repair("is not a schema", Action::Replace(RawJson::EMPTY_OBJECT));
        }
        let Some(object) = schema.to_object() else { return Ok(Action::Keep) };
        let is_root = self.path.len() == 1;
        let repair_subschema =
            |checker: &mut Self, subschema: &RawJson| checker.repair_schema(subschema, removes_ids);
        self.map_members(&object, |checker, keyword, value| {
            // An unknown keyword can have any value.
            match KeywordType::from_keyword(keyword).unwrap_or(KeywordType::Data) {
                KeywordType::Data => Ok(Action::Keep),
                _ if value.is_null() => checker.record_repair("is null", Action::Remove),
                _ if keyword == "$id" && removes_ids && !is_root && is_global_id(value) => {
                    checker.record_defect(checker.build_id_conflict(), Action::Remove)
                }
                Subschemas(List | SingleOrList) if let Some(items) = value.to_array() => {
                    checker.map_items(&items, repair_subschema)
                }
                Subschemas(Single | SingleOrList) => repair_subschema(checker, value),
                Subschemas(Map) if let Some(members) = value.to_object() => checker
                    .map_members(&members, |checker, _, member| repair_subschema(checker, member)),
                Subschemas(Map) if is_empty_value(value) => checker
                    .record_repair("is not an object", Action::Replace(RawJson::EMPTY_OBJECT)),
                KeywordType::StringList if value.is_object() && is_empty_value(value) => {
                    checker.record_repair("is not a list of strings", Action::Remove)
                }
                _ => Ok(Action::Keep),
            }
        })
    }

    /// The TypeScript client compiles all output schemas into one registry, and fails if the
    /// `$id` of a subschema is also that of another tool's schema.
    pub(super) fn build_id_conflict(&self) -> Defect {
        let defect = self.build_defect("can conflict with the `$id` of another tool's schema");
        Defect { is_precaution: true, ..defect }
    }
}

/// Whether `id` is more than a fragment, and so is visible outside its own schema.
fn is_global_id(id: &RawJson) -> bool {
    id.as_str().is_some_and(|id| !id.starts_with('#'))
}
