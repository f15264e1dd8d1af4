//! Matching is the inverse of expansion.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tercet::{TemplateIndex, UriTemplate};

use crate::support::create_proptest_config;

const NAMES: [&str; 3] = ["a", "b", "c"];
/// Templates from whose expansion any values can be recovered.
const UNAMBIGUOUS_TEMPLATES: &[&str] = &[
    "x://{a}/{b}/{c}",
    "x://{a,b,c}",
    "x://host{/a,b,c}",
    "x://host{/a}{/b}{?c}",
    "x://{a}{?b,c}",
    "x://host{?a}{&b}{&c}",
    "x://host?fixed=1{&a,b,c}",
    "x://host/{a}{;b,c}",
    "x://é/{a}/{b}/{a}/{c}",
    "x://{a:2}/{a}/{b}@{c}",
];

fn match_uri(template: &str, uri: &str) -> Option<String> {
    let variables = UriTemplate::new(template).unwrap().matches(uri)?;
    let pairs = variables.iter().map(|(name, value)| format!("{name}={}", value.text()));
    Some(pairs.collect::<Vec<_>>().join(" "))
}

#[test]
fn each_operator_matches_its_uri_component() {
    for (template, uri, expected) in [
        ("x://{a}", "x://one/two", None),
        ("x://{a}", "x://%FF", None),
        ("x://{a}/{a}", "x://1/2", None),
        ("x://a.b/{c}", "x://aXb/1", None),
        ("x://{+a}/end", "x://1/2/end", Some("a=1/2")),
        ("x://{+a}{?b}", "x://1/2?b=3", Some("a=1/2 b=3")),
        ("x://h{/a*}", "x://h/1/2/3", Some("a=1/2/3")),
        ("x://{a}{.b}", "x://report.tar.gz", Some("a=report.tar b=gz")),
        ("x://h{#a}", "x://h#1/2", Some("a=1/2")),
        ("x://h{?a,b}", "x://h?b=2&a=1", Some("a=1 b=2")),
        ("x://h{?a,b}", "x://h", Some("")),
        ("x://h{?a}", "x://h?z=1", None),
        ("x://h{?a}", "x://h?a=1&a=2", None),
    ] {
        assert_eq!(match_uri(template, uri).as_deref(), expected, "{template} {uri}");
    }
}

/// A backtracking matcher would not terminate.
#[test]
fn long_mismatch_is_rejected_without_backtracking() {
    let uri = format!("x://{}", "/".repeat(20_000));
    assert_eq!(match_uri("x://{+a}/{+b}/{+c}/{+d}/end", &uri), None);
}

proptest! {
    #![proptest_config(create_proptest_config())]

    #[test]
    fn matching_recovers_expanded_values(
        template in select(UNAMBIGUOUS_TEMPLATES),
        values in vec("[a-z0-9/?#&=;,.%+@ \n\u{e9}\u{1F600}]{0,6}", 3),
    ) {
        let iter_variables = || NAMES.into_iter().zip(values.iter().map(String::as_str));
        let uri = UriTemplate::new(template).unwrap().expand(iter_variables());
        let expected: Vec<_> = iter_variables().map(|(name, value)| format!("{name}={value}")).collect();
        prop_assert_eq!(match_uri(template, &uri), Some(expected.join(" ")), "{}", uri);
    }

    #[test]
    fn all_operators_match_their_expansion_and_require_literals(
        operators in vec("[+#./;?&]?", 3),
        literals in vec("[a/.-]{0,2}", 3),
        values in vec("[a-z0-9]{1,3}", 3),
        other_uri in "x:[ab=/?#&;,.%\u{e9}]{0,12}",
    ) {
        let parts = (0..3).map(|index| format!("{}{{{}{}}}_", literals[index], operators[index], NAMES[index]));
        let template = UriTemplate::new(&format!("x:{}", parts.collect::<String>())).unwrap();
        let uri = template.expand(NAMES.into_iter().zip(values.iter().map(String::as_str)));
        let variables = template.matches(&uri).unwrap_or_default();
        let actual: Vec<_> = variables.values().map(|value| value.text()).collect();
        prop_assert_eq!(actual, values, "{:?} {}", template, uri);
        prop_assert_eq!(template.matches(&other_uri), None);
    }

    #[test]
    fn valid_template_can_expand_and_match(
        text in r"(\{[+#./;?&=]?[ab](:[0-9]|\*)?(,b)?\}|[a/%{}(\u{e9}]){0,5}",
        uri in "[ab=/?#&;,.%\u{e9}]{0,8}",
    ) {
        if let Ok(template) = UriTemplate::new(&text) {
            prop_assert!(template.matches(&template.expand([])).is_some(), "{}", text);
            let variables = template.matches(&uri).unwrap_or_default();
            prop_assert!(variables.keys().all(|name| template.variables().contains(&&**name)));
        }
    }
}

proptest! {
    // Each case compiles a regex for each of its templates.
    #![proptest_config(ProptestConfig { cases: 64, ..create_proptest_config() })]

    #[test]
    fn index_finds_same_template_as_scan(
        texts in vec(r"(\{[+#./;?&]?[ab]\*?\}|[ab/.?\u{e9}]|%C3%A9){0,5}", 0..24),
        random_uris in vec(r"([ab=/?#&;.\u{e9}]|%C3%A9){0,8}", 8),
        value in r"[ab/.\u{e9}]{0,3}",
    ) {
        let templates = Vec::from_iter(texts.iter().map(|text| UriTemplate::new(text).unwrap()));
        let index = TemplateIndex::from_iter(templates.iter().cloned().zip(0..));
        let expansions = templates.iter().map(|template| template.expand([("a", &*value)]));
        let expansions = expansions.flat_map(|uri| [uri.replace("%C3%A9", "\u{e9}"), uri]);
        for uri in expansions.chain(random_uris) {
            let matches = templates.iter().enumerate().filter_map(|(position, template)| {
                Some((template.specificity(), position, template.matches(&uri)?))
            });
            let expected = matches.rev().max_by_key(|(specificity, ..)| *specificity);
            prop_assert_eq!(
                index.find_match(&uri).map(|found| (*found.value, found.variables)),
                expected.map(|(_, position, variables)| (position, variables)),
                "{}", uri
            );
        }
    }
}
