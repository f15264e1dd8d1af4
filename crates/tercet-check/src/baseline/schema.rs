//! Compares two versions of a tool's schema.
//!
//! A new input schema must accept every value that the old one did, and a new output schema only
//! values that the old one did. Both are a test that one schema is a subset of the other. The same
//! test in the opposite direction finds the compatible changes.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::Change;
use super::values::ValueChecker;
use super::variant::{Bound, StepCounter, TYPES, TooComplex, Variant, expand_schemas, get_type};
use crate::finding::{format_names, truncate_quote};

/// The maximum number of changes of each severity that are reported for one schema.
const MAX_DIFFERENCES: usize = 20;

/// The keywords that bound a value, with the types that they apply to.
const BOUND_KEYWORDS: [(&[&str], [&str; 2]); 4] = [
    (&["integer", "number"], ["minimum", "maximum"]),
    (&["string"], ["minLength", "maxLength"]),
    (&["array"], ["minItems", "maxItems"]),
    (&["object"], ["minProperties", "maxProperties"]),
];
/// The keywords that are compared by [`implies_keyword`], by type. An empty type stands for all.
const OPAQUE_KEYWORDS: [(&str, &str); 6] = [
    ("integer", "format multipleOf"),
    ("number", "format multipleOf"),
    ("", "not if then else $dynamicRef"),
    ("string", "pattern format contentEncoding contentMediaType"),
    ("array", "uniqueItems contains minContains maxContains unevaluatedItems"),
    (
        "object",
        "patternProperties propertyNames dependentRequired dependentSchemas dependencies \
         unevaluatedProperties",
    ),
];

/// Whether a schema describes what clients send or what they receive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Input,
    Output,
}

/// A reason why one schema is not a subset of another.
#[derive(Clone, PartialEq)]
struct Difference {
    /// The path of the value from the compared schemas, such as `.filter.tags[]`.
    path: String,
    /// The end of a sentence whose subject is that value.
    predicate: String,
    /// Whether the two schemas have no value in common, as with different tags of a union.
    is_disjoint: bool,
}

type Differences = Result<Vec<Difference>, TooComplex>;

pub(super) fn compare_schemas(old: &Value, new: &Value, direction: Direction) -> Vec<Change> {
    let (member, root_subject, noun) = match direction {
        Direction::Input => ("inputSchema", "The input", "The parameter"),
        Direction::Output => ("outputSchema", "The result", "The result's"),
    };
    if old == new {
        return Vec::new();
    }
    let find_differences = |finds_breaking: bool| {
        let is_subset_old = finds_breaking == (direction == Direction::Input);
        let roots = if is_subset_old { [old, new] } else { [new, old] };
        let (steps, values, results, union_results) = Default::default();
        let mut test = SubsetTest {
            roots,
            is_subset_old,
            finds_breaking,
            steps,
            values,
            results,
            union_results,
        };
        test.compare_schemas(&[roots[0]], &[roots[1]], 0)
    };
    let (Ok(breaking), Ok(mut compatible)) = (find_differences(true), find_differences(false))
    else {
        let message =
            format!("Its `{member}` changed, and is too complex to compare: {TooComplex}");
        return vec![Change::new(true, member, message)];
    };
    compatible.retain(|difference| breaking.iter().all(|other| other.path != difference.path));
    let differences = breaking.iter().map(|item| (true, item));
    let differences = differences.chain(compatible.iter().map(|item| (false, item)));
    let build_change = |(is_breaking, Difference { path, predicate, .. }): (_, &Difference)| {
        let message = match path.trim_prefix('.') {
            "" => format!("{root_subject} {predicate}"),
            path => format!("{noun} `{}` {predicate}", truncate_quote(path)),
        };
        Change::new(is_breaking, member, message)
    };
    differences.map(build_change).collect()
}

impl Difference {
    fn new(path: impl Into<String>, predicate: impl Into<String>) -> Self {
        Self { path: path.into(), predicate: predicate.into(), is_disjoint: false }
    }
}

/// Finds the reasons why the first of two schemas, the subset, is not within the superset.
struct SubsetTest<'a> {
    /// The root schemas of the subset and the superset.
    roots: [&'a Value; 2],
    is_subset_old: bool,
    finds_breaking: bool,
    steps: StepCounter,
    values: ValueChecker,
    /// The result for each pair of variants and type. It is empty while that pair is being
    /// compared, which ends the recursion of recursive schemas.
    results: HashMap<([Vec<*const Value>; 2], &'static str), Vec<Difference>>,
    /// The result for each pair of unions, which many properties can share through a `$ref`.
    union_results: HashMap<[Vec<Vec<*const Value>>; 2], Vec<Difference>>,
}

impl<'a> SubsetTest<'a> {
    fn compare_schemas(
        &mut self,
        subset: &[&'a Value],
        superset: &[&'a Value],
        depth: usize,
    ) -> Differences {
        let subset = expand_schemas(self.roots[0], subset, &self.steps, depth)?;
        let superset = expand_schemas(self.roots[1], superset, &self.steps, depth)?;
        let key =
            [&subset, &superset].map(|union| union.iter().map(Variant::to_addresses).collect());
        if let Some(differences) = self.union_results.get(&key) {
            return Ok(differences.clone());
        }
        let differences = self.compare_unions(&subset, &superset, depth)?;
        self.union_results.insert(key, differences.clone());
        Ok(differences)
    }

    fn compare_unions(
        &mut self,
        subset: &[Variant<'a>],
        superset: &[Variant<'a>],
        depth: usize,
    ) -> Differences {
        let (mut listed_values, mut open) = (BTreeSet::new(), Vec::new());
        for variant in superset {
            match self.values.collect_valid_values(self.roots[1], variant)? {
                Some(values) => listed_values.extend(values.into_keys()),
                None => open.push(variant),
            }
        }

        let mut differences = Vec::new();
        let (mut missing_values, mut missing_types) = (Vec::new(), BTreeSet::new());
        let mut has_common_value = false;
        for variant in subset {
            if let Some(values) = self.values.collect_valid_values(self.roots[0], variant)? {
                for (text, value) in values {
                    let mut is_accepted = listed_values.contains(&text);
                    for other in &open {
                        is_accepted = is_accepted
                            || self.values.accepts_value(self.roots[1], other, variant, value)?;
                    }
                    has_common_value |= is_accepted;
                    missing_values.extend((!is_accepted).then_some(text));
                }
                continue;
            }
            for name in TYPES.into_iter().filter(|name| variant.allows_type(name)) {
                let all_values: &[_] = match name {
                    "null" => &["null"],
                    "boolean" => &["true", "false"],
                    _ => &[""],
                };
                match self.compare_with_closest(variant, &open, name, depth)? {
                    Some(found) => differences.extend(found),
                    None if all_values.iter().all(|text| listed_values.contains(*text)) => {}
                    None => {
                        missing_types.insert(name);
                        continue;
                    }
                }
                has_common_value = true;
            }
        }

        let verb = if self.is_subset_old { "can no longer be" } else { "can now be" };
        if !missing_values.is_empty() {
            let values = format_names(&Vec::from_iter(missing_values.iter().map(String::as_str)));
            let difference = Difference::new("", format!("{verb} {values}"));
            differences.insert(0, Difference { is_disjoint: !has_common_value, ..difference });
        }
        if !missing_types.is_empty() {
            let [subset, superset] = [subset, superset].map(describe_types);
            let predicate = if subset == superset {
                let values =
                    format_names(&Vec::from_iter(listed_values.iter().map(String::as_str)));
                format!("is {} limited to {values}", self.select_adverb())
            } else {
                let (old, new) = self.order_by_age(subset, superset);
                format!("had the type {old} and now has {new}")
            };
            differences.insert(0, Difference::new("", predicate));
        }
        Ok(limit_differences(differences))
    }

    /// Compares `variant` with the closest of `candidates` that allows the type `name`, if any does.
    fn compare_with_closest(
        &mut self,
        variant: &Variant<'a>,
        candidates: &[&Variant<'a>],
        name: &'static str,
        depth: usize,
    ) -> Result<Option<Vec<Difference>>, TooComplex> {
        let get_distance = |found: &[Difference]| {
            (found.iter().any(|difference| difference.is_disjoint), found.len())
        };
        let mut closest: Option<Vec<_>> = None;
        for candidate in candidates.iter().filter(|candidate| candidate.allows_type(name)) {
            self.steps.add_step(depth)?;
            let key = ([variant, candidate].map(Variant::to_addresses), name);
            if !self.results.contains_key(&key) {
                self.results.insert(key.clone(), Vec::new());
                let found = self.compare_variants(variant, candidate, name, depth + 1)?;
                self.results.insert(key.clone(), limit_differences(found));
            }
            let found = &self.results[&key];
            if found.is_empty() {
                return Ok(Some(Vec::new()));
            }
            if closest.as_ref().is_none_or(|closest| get_distance(found) < get_distance(closest)) {
                closest = Some(found.clone());
            }
        }
        // With a different tag, the other differences are those of an unrelated variant.
        if let Some(found) = &mut closest
            && candidates.len() > 1
            && get_distance(found).0
        {
            found.retain(|difference| difference.is_disjoint);
        }
        Ok(closest)
    }

    /// Compares the constraints of two variants on values of the type `name`.
    fn compare_variants(
        &mut self,
        subset: &Variant<'a>,
        superset: &Variant<'a>,
        name: &str,
        depth: usize,
    ) -> Differences {
        let mut differences = Vec::new();
        let mut add_keyword = |keyword: &str, subset: Option<String>, superset: String| {
            let predicate = match self.order_by_age(subset, Some(superset)) {
                (Some(old), Some(new)) => format!("had `{keyword}` {old} and now has {new}"),
                (old, new) => {
                    let value = old.or(new).unwrap_or_default();
                    format!("{} has `{keyword}` {value}", self.select_adverb())
                }
            };
            differences.push(Difference::new("", predicate));
        };
        for keyword in iter_bound_keywords(name) {
            let (inner, outer) = (subset.get_bound(keyword), superset.get_bound(keyword));
            if let Some(outer) = outer.filter(|_| inner < outer) {
                let format = |bound| format_bound(keyword, bound);
                add_keyword(keyword, inner.map(format), format(outer));
            }
        }
        let format_value = |value: &Value| truncate_quote(&value.to_string()).into_owned();
        for keyword in iter_opaque_keywords(name) {
            for outer in superset.iter_keyword(keyword) {
                if !implies_keyword(subset, keyword, outer) {
                    let inner = subset.iter_keyword(keyword).next();
                    add_keyword(keyword, inner.map(format_value), format_value(outer));
                }
            }
        }
        for outer in superset.iter_unresolved(self.roots[1]) {
            if subset.iter_unresolved(self.roots[0]).all(|inner| inner != outer) {
                add_keyword("$ref", None, format_value(outer));
            }
        }

        if name == "object" {
            differences.extend(self.compare_objects(subset, superset, depth)?);
        } else if name == "array" {
            let prefix_count = subset.count_prefix_items().max(superset.count_prefix_items());
            for index in 0..=prefix_count {
                let [inner, outer] =
                    [subset, superset].map(|item| item.collect_item_schemas(index));
                let path = if index < prefix_count { format!("[{index}]") } else { "[]".into() };
                differences.extend(self.compare_nested(&path, &inner, &outer, depth)?);
            }
        }
        Ok(differences)
    }

    fn compare_objects(
        &mut self,
        subset: &Variant<'a>,
        superset: &Variant<'a>,
        depth: usize,
    ) -> Differences {
        let (inner, outer) = (subset.collect_properties(), superset.collect_properties());
        let (old, new) = self.order_by_age(&inner, &outer);
        let mut differences = Vec::new();
        // A client may use any property that it knows, and ignores those that it does not know.
        let (present, absent, predicate) =
            if self.finds_breaking { (old, new, "was removed") } else { (new, old, "is new") };
        let unmatched =
            BTreeSet::from_iter(present.keys().filter(|name| !absent.contains_key(*name)));
        differences
            .extend(unmatched.iter().map(|name| Difference::new(format!(".{name}"), predicate)));
        for name in superset.collect_required().difference(&subset.collect_required()) {
            let predicate = match self.is_subset_old {
                _ if unmatched.contains(&name) => continue,
                true if new.contains_key(name) && !old.contains_key(name) => "is new and required",
                true => "is now required",
                false => "is no longer required",
            };
            differences.push(Difference::new(format!(".{name}"), predicate));
        }
        for (name, inner) in &inner {
            if let Some(outer) = outer.get(name) {
                differences.extend(self.compare_nested(
                    &format!(".{name}"),
                    inner,
                    outer,
                    depth,
                )?);
            }
        }

        let [inner_rest, outer_rest] = [subset, superset]
            .map(|variant| Vec::from_iter(variant.iter_keyword("additionalProperties")));
        // A property that only one side declares has the other side's schema for further ones.
        let has_schema = |rest: &[&Value]| rest.iter().any(|schema| schema.is_object());
        for (name, schemas) in outer.iter().filter(|(name, _)| !inner.contains_key(*name)) {
            if self.finds_breaking && has_schema(&inner_rest) {
                differences.extend(self.compare_nested(
                    &format!(".{name}"),
                    &inner_rest,
                    schemas,
                    depth,
                )?);
            }
        }
        for (name, schemas) in inner.iter().filter(|(name, _)| !outer.contains_key(*name)) {
            if self.finds_breaking && has_schema(&outer_rest) {
                differences.extend(self.compare_nested(
                    &format!(".{name}"),
                    schemas,
                    &outer_rest,
                    depth,
                )?);
            }
        }
        let (inner, outer) = (inner_rest, outer_rest);
        let is_closed = |schemas: &[&Value]| schemas.iter().any(|schema| **schema == false);
        if !is_closed(&outer) {
            differences.extend(self.compare_nested(".*", &inner, &outer, depth)?);
        } else if !is_closed(&inner) && (self.is_subset_old || !self.finds_breaking) {
            let predicate = format!("{} rejects undeclared properties", self.select_adverb());
            differences.push(Difference::new("", predicate));
        }
        Ok(differences)
    }

    /// Compares the schemas of the property or item at `path`.
    fn compare_nested(
        &mut self,
        path: &str,
        subset: &[&'a Value],
        superset: &[&'a Value],
        depth: usize,
    ) -> Differences {
        if superset.is_empty() {
            return Ok(Vec::new());
        }
        let mut differences = self.compare_schemas(subset, superset, depth)?;
        differences.iter_mut().for_each(|difference| difference.path.insert_str(0, path));
        Ok(differences)
    }

    /// Returns the old and the new of two values that belong to the subset and the superset.
    fn order_by_age<T>(&self, subset: T, superset: T) -> (T, T) {
        if self.is_subset_old { (subset, superset) } else { (superset, subset) }
    }

    /// Returns the adverb for a constraint that only the superset has.
    fn select_adverb(&self) -> &'static str {
        if self.is_subset_old { "now" } else { "no longer" }
    }
}

/// Removes duplicates, which arise once per type, and keeps the first [`MAX_DIFFERENCES`].
fn limit_differences(differences: Vec<Difference>) -> Vec<Difference> {
    let mut retained = Vec::new();
    for difference in differences {
        if retained.len() < MAX_DIFFERENCES && !retained.contains(&difference) {
            retained.push(difference);
        }
    }
    retained
}

pub(super) fn iter_bound_keywords(name: &str) -> impl Iterator<Item = &'static str> {
    let entries = BOUND_KEYWORDS.into_iter().filter(move |(types, _)| types.contains(&name));
    entries.flat_map(|(_, keywords)| keywords)
}

pub(super) fn iter_opaque_keywords(name: &str) -> impl Iterator<Item = &'static str> {
    let entries =
        OPAQUE_KEYWORDS.into_iter().filter(move |(kind, _)| kind.is_empty() || *kind == name);
    entries.flat_map(|(_, keywords)| keywords.split(' '))
}

/// Whether every value of `variant` satisfies `keyword` with the value `required`.
pub(super) fn implies_keyword(variant: &Variant<'_>, keyword: &str, required: &Value) -> bool {
    let mut values = variant.iter_keyword(keyword);
    match keyword {
        "uniqueItems" if *required == false => true,
        "format" if *required == "int64" || *required == "double" => true,
        "multipleOf" => values.any(|value| is_multiple(value, required)),
        _ => values.any(|value| value == required),
    }
}

pub(super) fn is_multiple(value: &Value, divisor: &Value) -> bool {
    let ratio = value.as_f64().zip(divisor.as_f64()).map(|(value, divisor)| value / divisor);
    ratio.map_or(value == divisor, |ratio| (ratio - ratio.round()).abs() < 1e-9)
}

fn format_bound(keyword: &str, Bound { value, is_exclusive }: Bound) -> String {
    // Adding zero turns -0 into 0.
    let value = if keyword.starts_with("min") { value } else { -value } + 0.0;
    format!("{value}{}", if is_exclusive { " (exclusive)" } else { "" })
}

/// Formats the types that any of `variants` allows, such as `` `null` or `string` ``.
fn describe_types(variants: &[Variant<'_>]) -> String {
    let mut types = BTreeSet::new();
    for variant in variants {
        match variant.collect_values() {
            Some(values) => types.extend(values.into_values().map(get_type)),
            None => types.extend(TYPES.into_iter().filter(|name| variant.allows_type(name))),
        }
    }
    if types.len() == TYPES.len() {
        return "`any`".into();
    }
    if types.contains("number") {
        types.remove("integer");
    }
    let names = Vec::from_iter(types.iter().map(|name| format!("`{name}`")));
    if names.is_empty() { "`never`".into() } else { names.join(" or ") }
}
