//! Keywords that JSON Schema alone would not assert.

use serde_json::json;

use super::{assert_contains, load_fixture};

fn declare_echo(keywords: &str) -> String {
    format!(
        "[a]\ntext = '{{p}}'\ntool = 'a'\nprompt = 'a'\nresource = 'a:{{p}}'\nparams.p = {{ {keywords} }}"
    )
}

#[tokio::test]
async fn standard_formats_and_content_keywords_are_asserted() {
    for (keywords, valid, invalid) in [
        ("format = 'date'", "2024-02-29", "yesterday"),
        ("format = 'date'", "2026-02-28", "2026-02-30"),
        ("format = 'date-time'", "2026-01-01T10:00:00Z", "2026-01-01T25:00:00Z"),
        ("format = 'time'", "10:00:00Z", "noon"),
        ("format = 'duration'", "P3D", "3days"),
        ("format = 'email'", "a@example.com", "a"),
        ("format = 'hostname'", "example.com", "-a-"),
        ("format = 'ipv4'", "192.0.2.1", "192.0.2.256"),
        ("format = 'uuid'", "00000000-0000-0000-0000-000000000000", "0"),
        ("format = 'uri'", "urn:a", "a"),
        ("anyOf = [{ format = 'date' }, { const = 'today' }]", "today", "yesterday"),
        ("contentEncoding = 'base64'", "YQ==", "a!"),
        ("contentMediaType = 'application/json'", "true", "yes"),
    ] {
        let fixture = load_fixture(&declare_echo(keywords)).await;
        assert_eq!(fixture.call("a", json!({ "p": valid })).await.unwrap(), valid);
        assert_contains(
            fixture.call("a", json!({ "p": invalid })).await.expect_err(keywords),
            "`p`",
        );
        assert_eq!(fixture.read(&format!("a:{invalid}")).await.unwrap_err().code(), -32602);
        assert_eq!(
            fixture.get_prompt("a", json!({ "p": invalid })).await.unwrap_err().code(),
            -32602
        );
        assert!(!fixture.get_tool("a").await.to_string().contains("draft-07"));
    }
}

#[tokio::test]
async fn item_keywords_apply_without_type() {
    for (items, valid, invalid) in [
        ("format = 'date'", json!("2026-01-01"), [json!("yesterday"), json!(20260101)]),
        ("maximum = 5", json!(5), [json!(6), json!("999")]),
        ("pattern = '^a$'", json!("a"), [json!("b"), json!(["b"])]),
    ] {
        let fixture =
            load_fixture(&declare_echo(&format!("type = 'array', items = {{ {items} }}"))).await;
        fixture.call("a", json!({ "p": [valid] })).await.unwrap();
        for item in invalid {
            assert_contains(
                fixture.call("a", json!({ "p": [valid, item] })).await.unwrap_err(),
                "`p.1`",
            );
        }
        assert_eq!(fixture.read("a:999").await.unwrap_err().code(), -32602);
    }
}

#[tokio::test]
async fn default_violating_format_is_used_verbatim() {
    let fixture = load_fixture(&declare_echo("format = 'date', default = 'now'")).await;
    assert_eq!(fixture.call("a", json!({})).await.unwrap(), "now");
    assert!(fixture.call("a", json!({ "p": "now" })).await.is_err());
}

#[tokio::test]
async fn internationalized_formats_are_asserted() {
    for (format, valid) in [("idn-email", "ü@bücher.example"), ("idn-hostname", "bücher.example")]
    {
        let fixture = load_fixture(&declare_echo(&format!("format = '{format}'"))).await;
        assert_eq!(fixture.call("a", json!({ "p": valid })).await.unwrap(), valid);
        assert!(fixture.call("a", json!({ "p": "two words" })).await.is_err(), "{format}");
    }
}

#[tokio::test]
async fn unknown_format_is_not_asserted() {
    let fixture = load_fixture(&declare_echo("format = 'sku'")).await;
    assert_eq!(fixture.call("a", json!({ "p": "x" })).await.unwrap(), "x");
    assert_eq!(fixture.get_tool("a").await["inputSchema"]["properties"]["p"]["format"], "sku");
}
