//! Checks the values that an `enum` or a `const` lists against a schema.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use regex::Regex;
use serde_json::Value;

use super::schema::{implies_keyword, is_multiple, iter_bound_keywords, iter_opaque_keywords};
use super::variant::{
    Bound, StepCounter, TooComplex, Variant, expand_schemas, format_value_key, get_type,
};

/// The state of the checks of one comparison.
#[derive(Default)]
pub(super) struct ValueChecker {
    patterns: PatternCache,
    steps: StepCounter,
}

impl ValueChecker {
    /// Returns the values that `variant` lists and that its other keywords allow, if it lists any.
    pub(super) fn collect_valid_values<'a>(
        &self,
        root: &'a Value,
        variant: &Variant<'a>,
    ) -> Result<Option<BTreeMap<String, &'a Value>>, TooComplex> {
        let Some(values) = variant.collect_values() else { return Ok(None) };
        let mut valid = BTreeMap::new();
        for (text, value) in values {
            valid.extend(
                self.accepts_value(root, variant, variant, value)?.then_some((text, value)),
            );
        }
        Ok(Some(valid))
    }

    /// Whether `variant`, apart from any values that it lists, accepts `value`, which `origin`
    /// lists. `root` is the root schema of `variant`.
    pub(super) fn accepts_value<'a>(
        &self,
        root: &'a Value,
        variant: &Variant<'a>,
        origin: &Variant<'_>,
        value: &Value,
    ) -> Result<bool, TooComplex> {
        let mut is_accepted = satisfies_keywords(variant, origin, value, &self.patterns);
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            is_accepted = is_accepted
                && self.accepts_child(root, &variant.collect_item_schemas(index), item)?;
        }
        if let Value::Object(members) = value {
            is_accepted &=
                variant.collect_required().iter().all(|name| members.contains_key(*name));
            let properties = variant.collect_properties();
            let additional = Vec::from_iter(variant.iter_keyword("additionalProperties"));
            let has_patterns = variant.iter_keyword("patternProperties").next().is_some();
            for (name, member) in members {
                let schemas = properties.get(&**name).or((!has_patterns).then_some(&additional));
                is_accepted = is_accepted
                    && self.accepts_child(root, schemas.map_or_default(Vec::as_slice), member)?;
            }
        }
        Ok(is_accepted)
    }

    /// Whether all of `schemas` accept `value`, which is an item or a member of a listed value.
    fn accepts_child<'a>(
        &self,
        root: &'a Value,
        schemas: &[&'a Value],
        value: &Value,
    ) -> Result<bool, TooComplex> {
        for variant in expand_schemas(root, schemas, &self.steps, 0)? {
            let is_listed = variant
                .collect_values()
                .is_none_or(|values| values.contains_key(&format_value_key(value)));
            if is_listed && self.accepts_value(root, &variant, &variant, value)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Compiles each pattern once, since every value of an `enum` is matched against it.
#[derive(Default)]
struct PatternCache(RefCell<HashMap<String, Option<Regex>>>);

impl PatternCache {
    /// Whether `pattern` is valid and matches `text`.
    fn matches_text(&self, pattern: &str, text: &str) -> bool {
        let mut regexes = self.0.borrow_mut();
        let regex = regexes.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
        regex.as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

/// Whether the keywords of `variant` that have no subschema accept `value`, which `origin` lists.
fn satisfies_keywords(
    variant: &Variant<'_>,
    origin: &Variant<'_>,
    value: &Value,
    patterns: &PatternCache,
) -> bool {
    let measure = match value {
        Value::String(text) => text.chars().count() as f64,
        Value::Array(items) => items.len() as f64,
        Value::Object(members) => members.len() as f64,
        _ => value.as_f64().unwrap_or_default(),
    };
    let is_within = |keyword: &str| {
        let value = if keyword.starts_with("min") { measure } else { -measure };
        variant.get_bound(keyword) <= Some(Bound { value, is_exclusive: false })
    };
    let satisfies =
        |keyword: &str, required: &Value| match (keyword, value.as_str().zip(required.as_str())) {
            ("multipleOf", _) => is_multiple(value, required),
            ("format", _) if *required == "int32" => {
                value.as_i64().is_some_and(|number| i32::try_from(number).is_ok())
            }
            _ if implies_keyword(origin, keyword, required) => true,
            ("pattern", Some((text, source))) => patterns.matches_text(source, text),
            _ => false,
        };
    let name = get_type(value);
    variant.allows_type(name)
        && iter_bound_keywords(name).all(is_within)
        && iter_opaque_keywords(name).all(|keyword| {
            variant.iter_keyword(keyword).all(|required| satisfies(keyword, required))
        })
}
