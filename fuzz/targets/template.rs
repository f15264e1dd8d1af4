//! Matching a URI template is the inverse of its expansion, which `iri_string` implements.

#![no_main]

use tercet::UriTemplate;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (source, uri) = text.split_once('|').unwrap_or((text, ""));
    if let Ok(template) = UriTemplate::new(source) {
        assert!(template.matches(&template.expand([])).is_some());
        let variables = template.matches(uri).unwrap_or_default();
        assert!(variables.keys().all(|name| template.variables().contains(&name.as_str())));
    }
    check_round_trip(text);
});

/// Expands and matches a template. `text` has each variable's operator and value, separated by `|`.
fn check_round_trip(text: &str) {
    let (mut template, mut values) = (String::from("x:"), Vec::new());
    for (name, part) in NAMES.into_iter().zip(text.split('|')) {
        let has_operator = part.starts_with(['+', '#', '.', '/', ';', '?', '&']);
        let (operator, value) = part.split_at(has_operator.into());
        // Characters that expansion does not encode are ambiguous with the template's delimiters.
        let ambiguous: &[char] = match operator {
            "+" | "#" => &['%', '@'],
            "." => &['.'],
            _ => &[],
        };
        template += &format!("{{{operator}{name}}}@");
        values.push((name, value.replace(ambiguous, "")));
    }
    let template = UriTemplate::new(&template).unwrap();
    let uri = template.expand(values.iter().map(|(name, value)| (*name, value.as_str())));
    let matched = template.matches(&uri).unwrap_or_default();
    let actual = Vec::from_iter(matched.iter().map(|(name, value)| (name.as_str(), value.text())));
    assert_eq!(actual, values, "{template:?} {uri}");
}
