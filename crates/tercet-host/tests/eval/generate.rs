//! Drafts of cases and example queries.

use std::num::NonZeroUsize;

use serde_json::json;
use tercet::prelude::*;
use tercet_budget::Budget;
use tercet_host::eval::{CaseFile, CaseFormat, DraftSettings, generate_draft};
use tercet_testing::assert_contains;

use crate::support::{Fixture, start_model};

#[tokio::test]
async fn draft_has_distinct_cases_and_examples_that_name_their_model() {
    let mut budget = Budget::default();
    budget.examples.insert("cancel_order".into(), vec!["call it off".into()]);
    let script = json!([
        { "say": "Here they are:\n\n1. Call it off.\n2. \"Stop order 1\"\n- 3 of C:\\new \"x\"\nstop ORDER 1!\nUndo it" },
        { "say": "```json\n[\"Undo it\", \"Where is order 2?\", \"Has it shipped?\", \"Is it late?\"]\n```" },
        { "status": 500 },
        { "say": "Hello\nThanks\nGood b", "stop": "length" },
    ]);
    let ((model, endpoint), fixture) = (start_model("openai", script), Fixture::new(budget));
    let mut settings = DraftSettings::default();
    (settings.case_count, settings.concurrency) =
        (NonZeroUsize::new(2).unwrap(), NonZeroUsize::MIN);
    let draft =
        generate_draft(&model, &fixture.provider, &settings, &Context::default()).await.unwrap();

    let expected = json!([
        ["Stop order 1", ["cancel_order"]],
        ["3 of C:\\new \"x\"", ["cancel_order"]],
        ["Where is order 2?", ["get_order"]],
        ["Has it shipped?", ["get_order"]],
        ["Hello", []],
        ["Thanks", []],
    ]);
    for format in [CaseFormat::JsonLines, CaseFormat::Toml] {
        let cases = CaseFile::parse(&draft.format_cases(format), format).unwrap().cases;
        assert!(cases.iter().all(|case| case.is_model_written()));
        assert_eq!(
            json!(Vec::from_iter(cases.iter().map(|case| (&case.prompt, &case.expect)))),
            expected
        );
    }
    assert_eq!(
        json!(draft.examples),
        json!({ "cancel_order": ["Undo it"], "get_order": ["Is it late?"] })
    );
    assert_contains(
        draft.format_examples(),
        "# Model-written example queries, by the model openai:test.",
    );
    assert_eq!(draft.failures.len(), 1);
    assert_contains(&draft.failures[0], "`weather.today`");
    assert!(endpoint.requests().iter().all(|request| request["tools"].is_null()));
}
