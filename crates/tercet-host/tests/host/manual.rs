//! The library example in `docs/library/crates.md`.

use serde_json::json;
use tercet_testing::model::ModelEndpoint;

use crate::support::{model_builder, ok_result};

include!("manual/example.rs");

#[tokio::test]
async fn example_matches_manual_and_returns_answer() {
    let page = include_str!("../../../../docs/library/crates.md").replace('\r', "");
    assert!(page.contains(&include_str!("manual/example.rs").replace('\r', "")));

    let endpoint = ModelEndpoint::start(
        json!([{ "calls": [["add", { "a": 19, "b": 23 }]] }, { "say": "42." }]),
    );
    let answer = ask(model_builder("anthropic", &endpoint).build().unwrap()).await.unwrap();
    assert_eq!((&*answer, endpoint.tool_results()), ("42.", vec![ok_result("42")]));
}
