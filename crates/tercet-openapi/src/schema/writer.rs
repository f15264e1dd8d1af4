//! Writes schemas at one level of detail, and stops at the size limit.

use std::collections::HashSet;

use indexmap::IndexSet;
use tercet::truncate_text;

use super::values::{
    ConstantError, convert_constant, is_portable_pattern, write_key, write_separator, write_string,
};
use super::{Converter, MAX_BYTES, Merged, Property};
use crate::document::{Node, NodeId};

/// Maximum nesting of subschemas. Each takes two of the 128 levels that clients allow.
const MAX_NESTING: usize = 32;
/// Maximum number of properties and constants that one attempt examines, written or not.
const MAX_STEPS: usize = 20_000;
/// A level with a lower `depth` omits the optional properties even of a required object.
const MIN_EXPANDING_DEPTH: usize = 8;
/// Maximum size of a default or an example.
const MAX_SAMPLE_BYTES: usize = 120;
const COUNT_KEYWORDS: [&str; 6] =
    ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
const FILE_HINT: &str = "A file's contents in base64, or data:TYPE;name=FILE;base64,CONTENTS";

/// How much of a schema is written. A parameter and a body have depth 0, and their properties 1.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Detail {
    /// The maximum depth of a required property.
    pub(super) depth: usize,
    /// The maximum depth of an optional property.
    pub(super) optional_depth: usize,
    /// The maximum depth of a description, a default or an example.
    pub(super) text_depth: usize,
    /// The length at which a description is truncated.
    pub(super) text_bytes: usize,
    /// The maximum size of an `enum`. A larger one is replaced by examples.
    pub(super) enum_bytes: usize,
}

impl Detail {
    pub(super) const TYPES_ONLY: Self =
        Self { depth: 0, optional_depth: 0, text_depth: 0, text_bytes: 0, enum_bytes: 0 };
}

/// One attempt. Its methods return `None` at a limit.
pub(super) struct Writer<'a, 'converter> {
    converter: &'converter mut Converter<'a>,
    detail: Detail,
    has_files: bool,
    output: Vec<u8>,
    /// For each open subschema, the target of its reference.
    ancestors: Vec<Option<NodeId>>,
    /// Each open list of alternatives, with its depth. A subtype inherits its base type's list.
    open_alternatives: Vec<(NodeId, usize)>,
    /// Whether the value being written is a required property.
    is_required: bool,
    remaining_steps: usize,
}

impl<'a, 'converter> Writer<'a, 'converter> {
    pub(super) fn new(
        converter: &'converter mut Converter<'a>,
        detail: Detail,
        has_files: bool,
    ) -> Self {
        let (output, ancestors, open_alternatives, is_required) = Default::default();
        let remaining_steps = MAX_STEPS;
        Self {
            converter,
            detail,
            has_files,
            output,
            ancestors,
            open_alternatives,
            is_required,
            remaining_steps,
        }
    }

    /// Writes each of `properties`, whose flattened schemas are `schemas`.
    pub(super) fn write_properties(
        mut self,
        properties: &[Property<'a, '_>],
        schemas: &[Merged<'a>],
    ) -> Option<String> {
        for (property, schema) in properties.iter().zip(schemas) {
            write_key(&mut self.output, property.name);
            self.write_schema(schema, property.description, 0)?;
        }
        String::from_utf8(self.output).ok()
    }

    /// Flattens `schemas`. One with a broken reference accepts any value.
    fn merge_schemas(&mut self, schemas: &[Node<'a>]) -> Option<Merged<'a>> {
        let document = self.converter.document;
        Merged::new(document, schemas).map_or_else(
            |error| {
                self.converter.broken_references.insert(error);
                Merged::new(document, &[schemas[0].to_null()]).ok()
            },
            Some,
        )
    }

    fn spend_steps(&mut self, count: usize) -> Option<()> {
        self.remaining_steps = self.remaining_steps.checked_sub(count)?;
        Some(())
    }

    fn write_schema(
        &mut self,
        schema: &Merged<'a>,
        description: Option<&str>,
        depth: usize,
    ) -> Option<()> {
        let is_file = self.has_files && depth <= 1 && schema.is_binary();
        let types = if is_file { vec!["string"] } else { schema.list_types() };
        let target = schema.reference.map(|(_, target)| target);
        let is_recursive = target.is_some() && self.ancestors.contains(&target);
        let description = description.or(schema.get("description").as_trimmed_text());

        self.output.push(b'{');
        match types[..] {
            [] => {}
            [name] => self.write_text("type", name),
            _ => self.write_names("type", types.iter().copied()),
        }
        if self.detail == Detail::TYPES_ONLY {
            self.output.push(b'}');
            return Some(());
        }
        if is_file {
            self.write_text("contentEncoding", "base64");
            self.write_description(description, Some(FILE_HINT), depth);
        } else if is_recursive {
            let name = schema.reference.and_then(|(reference, _)| reference.rsplit('/').next());
            let name = truncate_text(name.unwrap_or_default(), 64);
            let hint = format!("Recursive: a {name}, like the one that contains it");
            self.write_description(description, Some(&hint), depth);
        } else {
            self.write_description(description, None, depth);
            self.write_constraints(schema, &types);
            self.write_constants(schema, &types, depth)?;
            if self.ancestors.len() < MAX_NESTING {
                self.ancestors.push(target);
                self.write_object_keywords(schema, &types, depth)?;
                self.write_items(schema, &types, depth)?;
                self.write_alternatives(schema, depth)?;
                self.ancestors.pop();
            }
        }
        self.output.push(b'}');
        (self.output.len() <= MAX_BYTES).then_some(())
    }

    fn write_subschema(&mut self, schemas: &[Node<'a>], depth: usize) -> Option<()> {
        let schema = self.merge_schemas(schemas)?;
        self.write_schema(&schema, None, depth)
    }

    fn write_text(&mut self, keyword: &str, text: &str) {
        write_key(&mut self.output, keyword);
        write_string(&mut self.output, text);
    }

    fn write_json(&mut self, keyword: &str, json: &[u8]) {
        write_key(&mut self.output, keyword);
        self.output.extend(json);
    }

    fn write_list(&mut self, keyword: &str, items: &[Vec<u8>]) {
        self.write_json(keyword, &[b"[", &items.join(&b',')[..], b"]"].concat());
    }

    fn write_names<'name>(&mut self, keyword: &str, names: impl Iterator<Item = &'name str>) {
        self.write_json(keyword, b"[");
        for name in names {
            write_separator(&mut self.output);
            write_string(&mut self.output, name);
        }
        self.output.push(b']');
    }

    fn shows_text(&self, depth: usize) -> bool {
        depth <= self.detail.text_depth && self.detail.text_bytes > 0
    }

    /// Writes `text`, if the level of detail has it, and `hint`.
    fn write_description(&mut self, text: Option<&str>, hint: Option<&str>, depth: usize) {
        let (secrets, max_bytes) = (self.converter.secrets, self.detail.text_bytes);
        let text = text.filter(|_| self.shows_text(depth));
        match (text.map(|text| crate::auth::abridge_text(text, max_bytes, secrets)), hint) {
            (Some(text), Some(hint)) => {
                self.write_text("description", &format!("{}. {hint}", text.trim_end_matches('.')));
            }
            (Some(text), None) => self.write_text("description", &text),
            (None, Some(hint)) => self.write_text("description", hint),
            (None, None) => {}
        }
    }

    /// Writes the keywords that constrain a number, a string or a size.
    fn write_constraints(&mut self, schema: &Merged<'a>, types: &[&str]) {
        for (inclusive, exclusive) in
            [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")]
        {
            let (bound, flag) = (schema.get(inclusive).as_number(), schema.get(exclusive));
            // Before OpenAPI 3.1, the exclusive keyword is a flag on the inclusive one.
            let bounds = match flag.is_true() {
                true => [(inclusive, None), (exclusive, bound)],
                false => [(inclusive, bound), (exclusive, flag.as_number())],
            };
            for (keyword, number) in bounds {
                number.inspect(|number| self.write_json(keyword, number.as_bytes()));
            }
        }
        let divisor = schema.get("multipleOf").as_number();
        if let Some(divisor) = divisor.filter(|text| text.parse().is_ok_and(|n: f64| n > 0.0)) {
            self.write_json("multipleOf", divisor.as_bytes());
        }
        for keyword in COUNT_KEYWORDS {
            let count = schema.get(keyword).as_number();
            if let Some(count) = count.filter(|text| text.parse::<u32>().is_ok()) {
                self.write_json(keyword, count.as_bytes());
            }
        }
        for keyword in ["uniqueItems", "deprecated"] {
            if schema.get(keyword).is_true() {
                self.write_json(keyword, b"true");
            }
        }
        if !types.is_empty() && !types.contains(&"string") {
            return;
        }
        match schema.get("format").as_trimmed_text() {
            Some("byte" | "base64") => self.write_text("contentEncoding", "base64"),
            Some(format) if format.len() <= 40 => self.write_text("format", format),
            _ => {}
        }
        if let Some(pattern) = schema.get("pattern").as_text() {
            let entry = self.converter.portable_patterns.entry(pattern);
            if *entry.or_insert_with(|| is_portable_pattern(pattern)) {
                self.write_text("pattern", pattern);
            }
        }
    }

    /// Writes `enum`, `default` and one example.
    fn write_constants(&mut self, schema: &Merged<'a>, types: &[&str], depth: usize) -> Option<()> {
        let constant = Some(schema.get("const")).filter(|value| !value.is_null());
        let choices = schema.get("enum").items().filter(|_| constant.is_none()).chain(constant);
        let (mut converted, mut remaining_bytes) = (IndexSet::new(), Some(self.detail.enum_bytes));
        for choice in choices {
            self.spend_steps(1)?;
            // A choice of another type cannot be valid. A choice that is too large can.
            let json = match convert_constant(choice, types, MAX_BYTES) {
                Err(ConstantError::WrongType) => continue,
                result => result.ok(),
            };
            let sizes = remaining_bytes.zip(json.as_ref().map(Vec::len));
            remaining_bytes = sizes.and_then(|(bytes, length)| bytes.checked_sub(length + 1));
            converted.extend(json);
            if remaining_bytes.is_none() {
                // The first choices still show what a valid value is like.
                let samples = converted.iter().filter(|json| json.len() <= MAX_SAMPLE_BYTES);
                self.write_list("examples", &Vec::from_iter(samples.take(3).cloned()));
                return Some(());
            }
        }
        let has_choices = !converted.is_empty();
        if has_choices {
            converted.extend(schema.is_nullable().then(|| b"null".to_vec()));
            self.write_list("enum", &Vec::from_iter(converted));
        }
        if !self.shows_text(depth) {
            return Some(());
        }
        let secrets = self.converter.secrets;
        let convert_sample = |value: Node| {
            let json =
                convert_constant(value, types, MAX_SAMPLE_BYTES).ok().filter(|_| !value.is_null());
            let text = String::from_utf8(json?).ok()?;
            (secrets.redact(text.clone()) == text).then_some(text)
        };
        let example = schema.get("examples").items().next().unwrap_or(schema.get("example"));
        if let Some(default) = convert_sample(schema.get("default")) {
            self.write_json("default", default.as_bytes());
        } else if types == ["string"]
            && let Some(example) = convert_sample(example).filter(|_| !has_choices)
        {
            self.write_json("examples", format!("[{example}]").as_bytes());
        }
        Some(())
    }

    fn write_object_keywords(
        &mut self,
        schema: &Merged<'a>,
        types: &[&str],
        depth: usize,
    ) -> Option<()> {
        if !types.is_empty() && !types.contains(&"object") || depth >= self.detail.depth {
            return Some(());
        }
        let get_size = |value: Node| value.members().len() + value.items().len();
        let lists = schema.iter_values("properties").chain(schema.iter_values("required"));
        self.spend_steps(lists.map(get_size).sum())?;
        let (properties, mut required) = (schema.list_properties(), schema.list_required());
        let (mut written_count, mut is_abridged, mut read_only) = (0, false, HashSet::new());
        // An object that must be given is of no use without any of its properties.
        let is_required = self.is_required;
        let shows_optional = depth < self.detail.optional_depth
            || is_required && required.is_empty() && self.detail.depth >= MIN_EXPANDING_DEPTH;
        for (&name, schemas) in &properties {
            // Draft 3 has `required` in the property, and documents still write it there.
            required.extend(schemas[0].get("required").is_true().then_some(name));
            if !shows_optional && !required.contains(name) {
                is_abridged = true;
                continue;
            }
            let property = self.merge_schemas(schemas)?;
            if property.get("readOnly").is_true() {
                read_only.insert(name);
                continue;
            }
            if written_count == 0 {
                self.write_json("properties", b"{");
            }
            written_count += 1;
            write_key(&mut self.output, name);
            self.is_required = required.contains(name);
            self.write_schema(&property, None, depth + 1)?;
            self.is_required = is_required;
        }
        self.output.extend((written_count > 0).then_some(b'}'));
        // A required property can be declared, as read-only, in an alternative.
        let is_undeclared = |name: &&str| !properties.contains_key(name);
        let alternatives = schema.iter_alternatives().flat_map(Node::items);
        for alternative in
            alternatives.take(if required.iter().any(is_undeclared) { MAX_NESTING } else { 0 })
        {
            let lists =
                Vec::from_iter(self.merge_schemas(&[alternative])?.iter_values("properties"));
            self.spend_steps(required.len() * lists.len())?;
            let is_read_only =
                |name: &&str| lists.iter().any(|list| list.get(name).get("readOnly").is_true());
            read_only.extend(required.iter().copied().filter(is_read_only));
        }
        required.retain(|name| !read_only.contains(name));
        if !required.is_empty() {
            self.write_names("required", required.into_iter());
        }

        // The keyword would otherwise apply to properties that are declared and not written here.
        let is_complete = written_count == properties.len()
            && schema.iter_alternatives().next().is_none()
            && schema.get("patternProperties").is_null();
        let additional = schema.get("additionalProperties");
        if is_abridged {
            self.write_json("additionalProperties", b"true");
        } else if is_complete && additional.as_bool() == Some(false) {
            self.write_json("additionalProperties", b"false");
        } else if is_complete && additional.members().len() > 0 {
            write_key(&mut self.output, "additionalProperties");
            self.write_subschema(&[additional], depth + 1)?;
        }
        Some(())
    }

    /// Writes `items` for every array, since some model APIs require it. Tuples accept any item.
    fn write_items(&mut self, schema: &Merged<'a>, types: &[&str], depth: usize) -> Option<()> {
        if !types.contains(&"array") {
            return Some(());
        }
        let (items, is_tuple) = (schema.get("items"), !schema.get("prefixItems").is_null());
        write_key(&mut self.output, "items");
        self.write_subschema(&[if is_tuple { items.to_null() } else { items }], depth)
    }

    fn write_alternatives(&mut self, schema: &Merged<'a>, depth: usize) -> Option<()> {
        let is_new = |list: &Node| !self.open_alternatives.contains(&(list.id(), depth));
        let list = schema.iter_alternatives().find(is_new);
        let Some(list) = list.filter(|_| depth <= self.detail.optional_depth + 1) else {
            return Some(());
        };
        self.open_alternatives.push((list.id(), depth));
        self.write_json("anyOf", b"[");
        for alternative in list.items() {
            write_separator(&mut self.output);
            self.write_subschema(&[alternative], depth)?;
        }
        if schema.is_nullable() {
            self.output.extend(br#",{"type":"null"}"#);
        }
        self.output.push(b']');
        self.open_alternatives.pop();
        Some(())
    }
}
