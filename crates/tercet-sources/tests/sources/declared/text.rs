use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tercet_sources::declared::Variables;

use super::{assert_contains, load_fixture};

#[tokio::test]
async fn only_braced_names_are_placeholders() {
    let fixture = load_fixture(
        r#"[a]
        text = '{"a":{"b":{x}}} {{plain}} {{{end}}} {{.Go}} {} {1} ${TOKEN:-} ${x} [{maybe}] {list}'
        prompt = "a"
        params = { x = {}, maybe.required = false, list = { type = "array", default = [1, "b"] } }"#,
    )
    .await;
    let text = r#"{"a":{"b":{list}}} {plain} {{end}} {{.Go}} {} {1} ${TOKEN:-} ${list} [] 1, b"#;
    assert_eq!(
        fixture.get_prompt("a", json!({ "x": "{list}" })).await.unwrap(),
        [json!({ "type": "text", "text": text })]
    );
}

#[tokio::test]
async fn long_text_is_truncated_at_char_boundary_with_notice() {
    let fixture = load_fixture(
        "[a]\ntext = '-{x}'\ntool = 'a'\nresource = 'a:{x}'\nmime_type = 'text/html'\nmax_bytes = 256\nparams.x = {}",
    )
    .await;
    let long_text = "é".repeat(200);
    let text = fixture.call("a", json!({ "x": long_text })).await.unwrap();
    assert!(text.starts_with(&format!("-{}\n\n[Truncated", "é".repeat(127))), "{text}");
    let contents = fixture.read(&format!("a:{long_text}")).await.unwrap();
    assert_eq!((&contents["text"], &contents["mimeType"]), (&json!(text), &json!("text/plain")));
}

#[test]
fn variables_expand_once_and_are_redacted() {
    let variables = Variables::new(|name| {
        let pairs =
            [("A", "pass word"), ("AB", "pass word2"), ("EMPTY", ""), ("N", "5"), ("R", "${A}")];
        pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
    });
    let expanded = variables.expand("${A}|${AB}|${EMPTY}|${EMPTY:-d}|${NO:-a:-b}|${N}|$${A}|$A");
    assert_eq!(expanded.unwrap(), "pass word|pass word2||d|a:-b|5|${A}|$A");
    assert_eq!(variables.redact_secrets("xpass word2 pass%20word 5 500"), "x${AB} ${A} ${N} 500");
    assert_eq!(variables.expand("${R}").unwrap(), "${A}");
    assert_contains(variables.expand("${NO}").unwrap_err(), "`NO` is not set");
    for malformed in ["${A", "${}", "${env:A}", "${NO:-${A}", "${NO:-{x}}"] {
        assert_contains(variables.expand(malformed).unwrap_err(), "Write a variable as");
    }
}

#[test]
fn nested_defaults_expand_when_used() {
    let variables = Variables::new(|name| (name == "HOME").then(|| "/home/user".into()));
    for (text, expected) in [
        ("${A:-${HOME}/x}", "/home/user/x"),
        ("<${A:-${B:-${C:-c}b}a}>", "<cba>"),
        ("${A:-${HOME}:${HOME}}}", "/home/user:/home/user}"),
        ("${HOME:-${UNSET}}/x", "/home/user/x"),
        ("${A:-$${HOME}}", "${HOME}"),
    ] {
        assert_eq!(variables.expand(text).unwrap(), expected);
    }
    assert_eq!(variables.redact_secrets("/home/user/x"), "${HOME}/x");
    assert_contains(variables.expand("${A:-${B}}").unwrap_err(), "`B` is not set");
    let too_deep = "${A:-".repeat(100_000) + &"}".repeat(100_000);
    assert_contains(variables.expand(&too_deep).unwrap_err(), "Write a variable as");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::with_cases(24) })]

    #[test]
    fn value_is_not_parsed_as_template(x in r"([{}$\\\n é]|x|y|TOKEN)*") {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let text = runtime.block_on(async {
            let fixture = load_fixture("a = { text = '<{x}|{y}>', tool = 'a', params = { x = {}, y.default = 'Y' } }").await;
            fixture.call("a", json!({ "x": x })).await
        });
        prop_assert_eq!(text, Ok(format!("<{x}|Y>")));
    }
}
