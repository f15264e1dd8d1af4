//! Token counts, compared with those of tiktoken.

use proptest::prelude::*;
use serde_json::json;
use tercet::RawJson;
use tercet::protocol::Tool;
use tercet_budget::tokens;

fn count_with_tiktoken(text: &str) -> usize {
    tiktoken_rs::o200k_base_singleton().count_ordinary(text)
}

proptest! {
    #![proptest_config(crate::build_seeded_config(1000))]

    #[test]
    fn list_count_matches_one_json_array(descriptions in prop::collection::vec(r#"[a-zA-Z0-9 \t\n\u{a0}{}\x22'_/é中🙂]{0,24}"#, 1..4)) {
        let array: serde_json::Value =
            descriptions.iter().map(|text| json!({"name": "t", "description": text})).collect();
        let tools: Vec<_> = descriptions.iter().map(|text| Tool::new("t", text)).collect();
        let cost = count_with_tiktoken(&array.to_string());
        prop_assert_eq!(tokens::count_list(&tools), cost);
        prop_assert!(tokens::fits_limit(&tools, cost) && !tokens::fits_limit(&tools, cost - 1));
    }
}

#[test]
fn tool_count_ignores_json_formatting() {
    let formatted =
        r#"{"title": "T", "inputSchema": {"type": "object", "title": "\u4e2d"}, "name": "t"}"#;
    let tool = Tool::try_from(RawJson::parse(formatted).unwrap()).unwrap();
    let compact = r#"{"name":"t","inputSchema":{"type":"object","title":"中"}}"#;
    assert_eq!(tokens::count_tool(&tool), count_with_tiktoken(compact));
}
