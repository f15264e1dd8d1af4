//! Checks that Ajv can compile an output schema.
//!
//! Version 1 of the TypeScript client compiles every output schema as draft 7, regardless of
//! `$schema`, when it lists the tools. The list fails if one schema does not compile.

use std::collections::HashSet;
use std::ptr;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use tercet::RawJson;
use tercet::schema::SubschemaLayout::{List, Map, Single, SingleOrList};

use super::schemas::KeywordType::{self as Type, Subschemas};
use super::{CheckResult, Checker, Defect};

/// Maximum nesting of subschemas, through references too. Ajv compiles them recursively.
const MAX_SCHEMA_DEPTH: usize = 128;
/// Maximum length of a list of subschemas. Ajv nests the code of each in that of the one before.
const MAX_BRANCHES: usize = 1000;
const TYPE_NAMES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
/// Keywords that Ajv rejects, or interprets in a nonstandard way.
const UNSUPPORTED_KEYWORDS: [&str; 6] = [
    "id",
    "$async",
    "formatExclusiveMaximum",
    "formatExclusiveMinimum",
    "formatMaximum",
    "formatMinimum",
];

/// Names that Ajv's schema registry, a plain JavaScript object, inherits from its prototype.
const INHERITED_PROPERTIES: [&str; 7] = [
    "constructor",
    "hasOwnProperty",
    "isPrototypeOf",
    "propertyIsEnumerable",
    "toLocaleString",
    "toString",
    "valueOf",
];

/// The state of the check of one output schema.
struct Compilation<'a> {
    checker: &'a mut Checker,
    root: &'a Value,
    visited: HashSet<*const Value>,
    /// The fragments that subschemas declare, with their `#`.
    anchors: HashSet<String>,
    /// The references that name an anchor, each with the defect to report if none has that name.
    anchor_references: Vec<(&'a str, Defect)>,
    depth: usize,
}

impl Checker {
    /// Returns the first part of `schema` that would not compile.
    pub(super) fn check_compilation(&mut self, schema: &RawJson) -> Result<(), Defect> {
        let root: Value = schema.decode().map_err(|error| self.build_defect(error.to_string()))?;
        let (visited, anchors, anchor_references, depth) = Default::default();
        let (checker, root) = (self, &root);
        let mut state = Compilation { checker, root, visited, anchors, anchor_references, depth };
        state.check_schema(root)?;
        let mut references = state.anchor_references.into_iter();
        let unresolved = references.find(|(anchor, _)| !state.anchors.contains(*anchor));
        unresolved.map_or(Ok(()), |(_, defect)| Err(defect))
    }
}

impl<'a> Compilation<'a> {
    /// Runs `check` with `key` appended to the path.
    fn check_at_key<T>(&mut self, key: &str, check: impl FnOnce(&mut Self) -> T) -> T {
        self.checker.path.push(key.into());
        let result = check(self);
        self.checker.path.pop();
        result
    }

    fn check_schema(&mut self, schema: &'a Value) -> CheckResult<()> {
        let Value::Object(keywords) = schema else {
            return self.checker.require_valid(schema.is_boolean(), "is not a schema");
        };
        if !self.visited.insert(ptr::from_ref(schema)) {
            return Ok(());
        }
        self.depth += 1;
        if self.depth > MAX_SCHEMA_DEPTH {
            let problem = format!("nests deeper than the limit of {MAX_SCHEMA_DEPTH} schemas");
            return Err(self.checker.build_defect(problem));
        }
        for (keyword, value) in keywords {
            self.check_at_key(keyword, |this| this.check_type(keyword, value))?;
            self.check_at_key(keyword, |this| this.check_value(schema, keyword, value))?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// Checks the type of `value`, and each subschema in it.
    fn check_type(&mut self, keyword: &str, value: &'a Value) -> CheckResult<()> {
        let (is_valid, problem) = match (Type::from_keyword(keyword), value) {
            (Some(Type::Data), _) => return Ok(()),
            // Ajv looks for identifiers in the objects under any other keyword too.
            (None | Some(Type::Annotation), _) => {
                (!has_identifier(value), "contains an `$id` or an anchor")
            }
            (Some(Subschemas(List | SingleOrList)), Value::Array(items)) => {
                if items.len() > MAX_BRANCHES {
                    let problem = format!("has more than the limit of {MAX_BRANCHES} subschemas");
                    return Err(self.checker.build_defect(problem));
                }
                return items.iter().enumerate().try_for_each(|(index, item)| {
                    self.check_at_key(&index.to_string(), |this| this.check_schema(item))
                });
            }
            (Some(Subschemas(Single | SingleOrList)), _) => return self.check_schema(value),
            (Some(expected @ (Subschemas(Map) | Type::Dependencies)), Value::Object(members)) => {
                for (name, member) in members {
                    if expected != Type::Dependencies || !is_string_list(member) {
                        self.check_at_key(name, |this| this.check_schema(member))?;
                    }
                }
                return Ok(());
            }
            (Some(Subschemas(Map) | Type::Dependencies), _) => (false, "is not an object"),
            (Some(Subschemas(List)), _) => (false, "is not a list"),
            (Some(Type::TypeNames), _) => {
                let is_name = |name: &Value| TYPE_NAMES.iter().any(|known| name == known);
                (get_type_names(value).iter().all(is_name), "is not a JSON type")
            }
            (Some(Type::StringList), _) => (is_string_list(value), "is not a list of strings"),
            (Some(Type::List), _) => {
                (value.get(0).is_some(), "is not a list of at least one value")
            }
            (Some(Type::Number), _) => (value.is_number(), "is not a number"),
            (Some(Type::String), _) => (value.is_string(), "is not a string"),
            (Some(Type::Boolean), _) => (value.is_boolean(), "is not true or false"),
        };
        self.checker.require_valid(is_valid, problem)
    }

    /// Checks what `keyword` of `schema` needs beyond its type.
    fn check_value(
        &mut self,
        schema: &'a Value,
        keyword: &str,
        value: &'a Value,
    ) -> CheckResult<()> {
        const NOT_A_PATTERN: &str = "is not an ECMAScript regular expression in Unicode mode";
        const UNSUPPORTED: &str = "is a keyword that the TypeScript client does not compile";
        let (text, is_root) = (value.as_str().unwrap_or_default(), ptr::eq(schema, self.root));
        let (is_valid, problem) = match keyword {
            "pattern" => (is_pattern(text), NOT_A_PATTERN),
            "patternProperties"
                if let Some(patterns) = value.as_object()
                    && let Some(invalid) = patterns.keys().find(|key| !is_pattern(key)) =>
            {
                return Err(self
                    .checker
                    .check_at_key(invalid, |checker| checker.build_defect(NOT_A_PATTERN)));
            }
            "nullable" => {
                let types = schema.get("type").map(get_type_names).unwrap_or_default();
                let contradicts_type = *value == false && types.iter().any(|name| name == "null");
                let is_valid = value.is_boolean() && !types.is_empty() && !contradicts_type;
                (is_valid, "is not true or false beside a `type` that agrees")
            }
            "$ref" => return self.check_reference(text),
            "$id" if is_root => (is_base_uri(text), "is not a base URI"),
            "$id" if text.starts_with('#') && text.len() > 2 => {
                (self.anchors.insert(text.into()), "is declared twice")
            }
            "$id" => return Err(self.checker.build_id_conflict()),
            "$anchor" | "$dynamicAnchor" if !is_root => {
                self.checker.require_valid(is_anchor(text), "is not a valid anchor")?;
                (self.anchors.insert(format!("#{text}")), "is declared twice")
            }
            _ => (!UNSUPPORTED_KEYWORDS.contains(&keyword), UNSUPPORTED),
        };
        self.checker.require_valid(is_valid, problem)
    }

    /// Checks that `reference` resolves to a schema in this document, without a reference cycle.
    fn check_reference(&mut self, reference: &'a str) -> CheckResult<()> {
        let unresolved = self.checker.build_defect("does not resolve to a schema in this document");
        let fragment = self.strip_base_uri(reference);
        if fragment.strip_prefix('#').is_some_and(is_anchor) {
            self.anchor_references.push((fragment, unresolved));
            return Ok(());
        }
        let target = self.resolve_pointer(reference);
        let follow = |schema: &&'a Value| self.resolve_pointer(schema["$ref"].as_str()?);
        let is_cycle = std::iter::successors(target, follow).nth(MAX_SCHEMA_DEPTH).is_some();
        self.check_schema(target.filter(|_| !is_cycle).ok_or(unresolved)?)
    }

    fn strip_base_uri(&self, reference: &'a str) -> &'a str {
        let base = self.root["$id"].as_str().unwrap_or_default().trim_end_matches('#');
        reference.trim_prefix(base)
    }

    fn resolve_pointer(&self, reference: &'a str) -> Option<&'a Value> {
        let pointer = match self.strip_base_uri(reference) {
            "" if !reference.is_empty() => "",
            fragment => fragment.strip_prefix('#')?,
        };
        self.root.pointer(&percent_decode_str(pointer).decode_utf8().ok()?)
    }
}

fn is_string_list(value: &Value) -> bool {
    value.as_array().is_some_and(|items| items.iter().all(Value::is_string))
}

fn get_type_names(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn has_identifier(value: &Value) -> bool {
    let is_identifier = |key: &str| matches!(key, "$id" | "$anchor" | "$dynamicAnchor");
    value.as_object().into_iter().flatten().any(|(key, member)| {
        let is_list = key.ends_with("Of") || key == "items";
        is_identifier(key) && member.is_string()
            || has_identifier(member)
            || is_list && member.as_array().into_iter().flatten().any(has_identifier)
    })
}

fn is_pattern(pattern: &str) -> bool {
    let flags = regress::Flags { unicode: true, no_opt: true, ..Default::default() };
    regress::Regex::with_flags(pattern, flags).is_ok()
}

fn is_anchor(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// Whether `id` is a URL, a URN or a relative path, without a fragment.
fn is_base_uri(id: &str) -> bool {
    let id = id.trim_suffix('#');
    let urn = id.strip_prefix("urn:").and_then(|rest| rest.split_once(':'));
    !id.is_empty()
        && !id.starts_with("__")
        && !INHERITED_PROPERTIES.contains(&id)
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/?=&@+".contains(c))
        && (!id.contains(':')
            || id.split_once("://").is_some_and(|(_, rest)| !rest.is_empty())
            || urn.is_some_and(|(namespace, name)| is_anchor(namespace) && !name.is_empty()))
}
