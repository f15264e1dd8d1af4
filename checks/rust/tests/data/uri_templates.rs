//! The RFC 6570 test cases. `UriTemplate` expands strings, and matches strings and lists.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tercet::UriTemplate;

#[derive(Deserialize)]
struct Group {
    variables: BTreeMap<String, Value>,
    testcases: Vec<(String, Value)>,
}

struct Case {
    template: UriTemplate,
    /// The template's variables that have a value.
    values: BTreeMap<String, Value>,
    /// Every valid expansion.
    uris: Vec<String>,
}

impl Case {
    /// Returns the values, unless one is a list or a map.
    fn get_string_values(&self) -> Option<Vec<(&str, String)>> {
        let text = |value: &Value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        self.values.iter().map(|(name, value)| Some((name.as_str(), text(value)?))).collect()
    }

    fn expand(&self, values: &[(&str, String)]) -> String {
        self.template.expand(values.iter().map(|(name, text)| (*name, text.as_str())))
    }

    /// `{+x}` and `{#x}` copy a value's `%2F` verbatim, so a match cannot distinguish it from `/`.
    fn copies_escapes(&self) -> bool {
        ["{+", "{#"].iter().any(|operator| self.template.as_str().contains(operator))
            && self.values.values().any(|value| value.to_string().contains("%2"))
    }
}

fn load_groups(file: &str) -> impl Iterator<Item = Group> + use<> {
    crate::load_json::<BTreeMap<String, Group>>(&format!("uri-templates/{file}.json")).into_values()
}

fn load_valid_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let files = ["spec-examples", "spec-examples-by-section", "extended-tests"];
    for Group { variables, testcases } in files.into_iter().flat_map(load_groups) {
        for (text, expected) in testcases {
            let template =
                UriTemplate::new(&text).unwrap_or_else(|error| panic!("{text}: {error}"));
            let mut values = variables.clone();
            values
                .retain(|name, value| template.variables().contains(&&**name) && !value.is_null());
            let uris = match expected {
                Value::String(uri) => vec![uri],
                alternatives => serde_json::from_value(alternatives).unwrap(),
            };
            cases.push(Case { template, values, uris });
        }
    }
    cases
}

#[test]
fn valid_templates_parse() {
    assert_eq!(load_valid_cases().len(), 234);
}

#[test]
fn invalid_templates_are_rejected() {
    let cases: Vec<_> = load_groups("negative-tests").flat_map(|group| group.testcases).collect();
    assert_eq!(cases.len(), 36);
    let texts = cases.iter().map(|(text, _)| text);
    let accepted: Vec<_> = texts.filter(|text| UriTemplate::new(text).is_ok()).collect();
    // These are well-formed, and fail in the test set only because `keys` holds a map.
    assert_eq!(accepted, ["{keys:1}", "{+keys:1}"]);
}

#[test]
fn strings_round_trip_through_expand_and_match() {
    let mut checked_count = 0;
    for case in load_valid_cases() {
        let Some(values) = case.get_string_values() else { continue };
        let (template, uri) = (&case.template, case.expand(&values));
        assert!(case.uris.contains(&uri), "{template:?} expanded to {uri}");

        let matched =
            template.matches(&uri).unwrap_or_else(|| panic!("{template:?} does not match {uri}"));
        let matched: Vec<_> = matched.iter().map(|(name, value)| (&**name, value.text())).collect();
        // Several sets of values can expand to one URI, so only the expansion is compared.
        if !case.copies_escapes() {
            assert_eq!(case.expand(&matched), uri, "{template:?} matched {matched:?}");
            checked_count += 1;
        }
    }
    assert!(checked_count > 100, "only {checked_count} cases");
}

#[test]
fn lists_are_recovered_by_match() {
    let mut checked_count = 0;
    for case in load_valid_cases() {
        if case.values.values().any(Value::is_object) || case.copies_escapes() {
            continue;
        }
        let (template, uri) = (&case.template, &case.uris[0]);
        for (name, list) in case.values.iter().filter(|(_, value)| value.is_array()) {
            let matched = template
                .matches(uri)
                .unwrap_or_else(|| panic!("{template:?} does not match {uri}"));
            let items = matched.get(name).map_or(&[][..], |value| value.items());
            assert_eq!(&Value::from(items), list, "{name} of {template:?} in {uri}");
            checked_count += 1;
        }
    }
    assert!(checked_count > 50, "only {checked_count} cases");
}
