//! A JSON Schema as a union of variants, with its references and compositions resolved.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tercet::schema::resolve_reference;

/// The maximum number of variants of one schema.
const MAX_VARIANTS: usize = 1024;
/// The maximum nesting of schemas, counting references.
const MAX_DEPTH: usize = 128;
/// The maximum number of schemas that one comparison visits.
const MAX_STEPS: usize = 200_000;

/// The types of JSON values. `number` stands for the numbers that are not integers.
pub(super) const TYPES: [&str; 7] =
    ["null", "boolean", "integer", "number", "string", "array", "object"];
/// Keywords that do not constrain a value once references and compositions are resolved.
const NEUTRAL_KEYWORDS: [&str; 7] =
    ["$ref", "allOf", "anyOf", "oneOf", "description", "title", "default"];

/// The comparison has exceeded one of its limits.
#[derive(Debug, thiserror::Error)]
#[error("the limits are {MAX_VARIANTS} variants, {MAX_DEPTH} levels and {MAX_STEPS} subschemas")]
pub(super) struct TooComplex;

/// Counts the work of one comparison.
#[derive(Default)]
pub(super) struct StepCounter(Cell<usize>);

impl StepCounter {
    pub(super) fn add_step(&self, depth: usize) -> Result<(), TooComplex> {
        self.0.update(|count| count + 1);
        (self.0.get() <= MAX_STEPS && depth <= MAX_DEPTH).ok_or(TooComplex)
    }
}

/// A lower bound. An upper bound is stored negated, so that a greater bound is always stricter.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Bound {
    pub(super) value: f64,
    pub(super) is_exclusive: bool,
}

/// Schema objects that a value must all satisfy. Without any, it accepts every value.
#[derive(Clone, Default)]
pub(super) struct Variant<'a>(Vec<&'a Value>);

/// Returns the variants of the conjunction of `schemas`, which are in `root`. `oneOf` is treated as
/// `anyOf`.
pub(super) fn expand_schemas<'a>(
    root: &'a Value,
    schemas: &[&'a Value],
    steps: &StepCounter,
    depth: usize,
) -> Result<Vec<Variant<'a>>, TooComplex> {
    let mut variants = vec![Variant::default()];
    for &schema in schemas {
        steps.add_step(depth)?;
        let Some(keywords) = schema.as_object() else {
            variants.retain(|_| *schema != false);
            continue;
        };
        let target = resolve_reference(root, schema);
        if keywords.keys().any(|keyword| !NEUTRAL_KEYWORDS.contains(&keyword.as_str()))
            || keywords.contains_key("$ref") && target.is_none()
        {
            variants.iter_mut().for_each(|variant| variant.0.push(schema));
        }
        let conjuncts = schema["allOf"].as_array().into_iter().flatten().chain(target);
        let mut unions = vec![expand_schemas(root, &Vec::from_iter(conjuncts), steps, depth + 1)?];
        for branches in ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()) {
            let union = unions.push_mut(Vec::new());
            for branch in branches {
                union.extend(expand_schemas(root, &[branch], steps, depth + 1)?);
                (union.len() <= MAX_VARIANTS).ok_or(TooComplex)?;
            }
        }
        for union in unions {
            (variants.len() * union.len() <= MAX_VARIANTS).ok_or(TooComplex)?;
            if let [only] = &union[..] {
                // Copying would be quadratic in the length of an `allOf`.
                variants.iter_mut().for_each(|variant| variant.0.extend(&only.0));
                continue;
            }
            let pairs = variants.iter().flat_map(|a| union.iter().map(move |b| (a, b)));
            variants = pairs.map(|(a, b)| Variant([&a.0[..], &b.0[..]].concat())).collect();
        }
    }
    Ok(variants)
}

/// Returns the JSON text of `value`, in which `1.0` is `1`.
pub(super) fn format_value_key(value: &Value) -> String {
    match value.is_f64() {
        true => value.to_string().trim_suffix(".0").into(),
        false => value.to_string(),
    }
}

/// Returns the entry of [`TYPES`] for `value`.
pub(super) fn get_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|n| n.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

impl<'a> Variant<'a> {
    /// The addresses of its schemas, which identify it within its root.
    pub(super) fn to_addresses(&self) -> Vec<*const Value> {
        self.0.iter().map(|&schema| std::ptr::from_ref(schema)).collect()
    }

    /// Iterates over the values that its schemas have for `keyword`.
    pub(super) fn iter_keyword(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |schema| schema.get(keyword))
    }

    /// Iterates over its references that do not point into `root`.
    pub(super) fn iter_unresolved(&self, root: &Value) -> impl Iterator<Item = &'a Value> {
        let schemas = self.0.iter().filter(move |schema| resolve_reference(root, schema).is_none());
        schemas.filter_map(|schema| schema.get("$ref"))
    }

    /// Whether `type` allows `name`, which is an entry of [`TYPES`].
    pub(super) fn allows_type(&self, name: &str) -> bool {
        let is_match = |entry: &Value| entry == name || entry == "number" && name == "integer";
        self.iter_keyword("type").all(|types| match types.as_array() {
            Some(types) => types.iter().any(is_match),
            None => is_match(types),
        })
    }

    /// Returns the values that `enum` and `const` allow, by their JSON text, if it has either.
    pub(super) fn collect_values(&self) -> Option<BTreeMap<String, &'a Value>> {
        let enums = self.iter_keyword("enum").filter_map(Value::as_array).map(Vec::as_slice);
        let lists = enums.chain(self.iter_keyword("const").map(std::slice::from_ref));
        let maps = lists.map(|values| {
            let values = values.iter().filter(|value| self.allows_type(get_type(value)));
            BTreeMap::from_iter(values.map(|value| (format_value_key(value), value)))
        });
        maps.reduce(|mut common, other| {
            common.retain(|text, _| other.contains_key(text));
            common
        })
    }

    /// Returns the strictest bound of `keyword`, such as `maximum` or `minLength`.
    pub(super) fn get_bound(&self, keyword: &str) -> Option<Bound> {
        let (sign, exclusive_keyword) = match keyword {
            "minimum" => (1.0, "exclusiveMinimum"),
            "maximum" => (-1.0, "exclusiveMaximum"),
            _ => (if keyword.starts_with("min") { 1.0 } else { -1.0 }, ""),
        };
        let bounds = self.0.iter().flat_map(|schema| {
            let exclusive = &schema[exclusive_keyword];
            // In draft 4, the exclusive keyword is a flag on the inclusive one.
            [(&schema[keyword], *exclusive == true), (exclusive, true)]
        });
        let bounds = bounds.filter_map(|(value, is_exclusive)| {
            Some(Bound { value: sign * value.as_f64()?, is_exclusive })
        });
        let bound = bounds.reduce(|a, b| if b > a { b } else { a })?;
        match keyword {
            "minimum" | "maximum" if self.allows_type("number") => Some(bound),
            "minimum" | "maximum" => {
                let value =
                    if bound.is_exclusive { bound.value.floor() + 1.0 } else { bound.value.ceil() };
                Some(Bound { value, is_exclusive: false })
            }
            // A count is never below zero.
            _ => (sign < 0.0 || bound.value > 0.0).then_some(bound),
        }
    }

    pub(super) fn collect_required(&self) -> BTreeSet<&'a str> {
        let lists = self.iter_keyword("required").filter_map(Value::as_array);
        lists.flatten().filter_map(Value::as_str).collect()
    }

    /// Returns the schemas of each declared property.
    pub(super) fn collect_properties(&self) -> BTreeMap<&'a str, Vec<&'a Value>> {
        let mut properties = BTreeMap::<_, Vec<_>>::new();
        for (name, schema) in self.iter_keyword("properties").filter_map(Value::as_object).flatten()
        {
            properties.entry(name.as_str()).or_default().push(schema);
        }
        properties
    }

    /// Returns the number of leading array items that have their own schemas.
    pub(super) fn count_prefix_items(&self) -> usize {
        let lists = self.iter_keyword("prefixItems").chain(self.iter_keyword("items"));
        lists.filter_map(Value::as_array).map(Vec::len).max().unwrap_or(0)
    }

    /// Returns the schemas of the array item at `index`.
    pub(super) fn collect_item_schemas(&self, index: usize) -> Vec<&'a Value> {
        let find_schema = |schema: &&'a Value| match schema.get("items") {
            // This is the syntax of tuples before 2020-12.
            Some(Value::Array(items)) => items.get(index).or(schema.get("additionalItems")),
            items => schema["prefixItems"].get(index).or(items),
        };
        self.0.iter().filter_map(find_schema).collect()
    }
}
