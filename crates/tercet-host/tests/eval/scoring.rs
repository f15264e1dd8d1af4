//! The outcome of each trial, and the statistics of a run.

use std::assert_matches;
use std::num::NonZeroUsize;

use serde_json::{Value, json};
use tercet_budget::Budget;
use tercet_host::eval::{EvalError, Outcome, Report};
use tercet_testing::model::APIS;
use tercet_testing::{assert_contains, assert_contains_all};

use crate::support::{Fixture, build_call_reply, create_serial_settings};

fn list_results(report: &Report) -> Value {
    report.baseline.trials.iter().map(|trial| json!([trial.outcome, trial.called])).collect()
}

#[tokio::test]
async fn each_outcome_gets_its_known_score() {
    let order = json!({ "prompt": "Order 7?", "expect": ["get_order"], "arguments": { "id": 7 } });
    let no_tool = json!({ "prompt": "Hello", "expect": [] });
    let weather = json!({ "prompt": "Rain?", "expect": ["get_order", "weather.today"] });
    let cases = json!([order, order, order, order, no_tool, no_tool, weather, order, no_tool]);
    let script = json!([
        { "calls": [["get_order", { "id": 7, "extra": 1 }], ["cancel_order", {}]] },
        build_call_reply("cancel_order", json!({ "id": 7 })),
        build_call_reply("get_order", json!({ "id": 8 })),
        { "say": "I do not know." },
        { "say": "Hello." },
        build_call_reply("get_order", json!({})),
        build_call_reply("weather_today", json!("{not JSON")),
        { "status": 500 },
        { "say": "Hello, how", "breaks": "cut" },
    ]);
    for api in APIS {
        let (fixture, settings) = (Fixture::new(Budget::default()), create_serial_settings());
        let (report, endpoint) =
            fixture.score_model(api, cases.clone(), script.clone(), &settings).await;
        let report = report.unwrap();
        let expected = json!([
            ["passed", "get_order"],
            ["wrong_tool", "cancel_order"],
            ["wrong_arguments", "get_order"],
            ["missing_call", null],
            ["passed", null],
            ["needless_call", "get_order"],
            ["passed", "weather.today"],
            ["request_failed", null],
            ["request_failed", null],
        ]);
        assert_eq!(list_results(&report), expected);
        assert_eq!(endpoint.requests().len(), 9);
        let run = &report.baseline;
        assert_eq!((run.accuracy, run.failed_request_count), (Some(3.0 / 7.0), 2));
        // The roots of (3/7 - p)² = 1.96² p (1 - p) / 7.
        assert_eq!(run.interval.unwrap().map(|bound| (bound * 1e3).round()), [158.0, 750.0]);
        let confusions =
            json!([{ "expected": ["get_order"], "called": "cancel_order", "count": 1 }]);
        assert_eq!(json!(run.confusions), confusions);
        assert_eq!(report.uncovered, ["cancel_order"]);
        let tokens = run.trials[..7].iter().map(|trial| trial.input_tokens + trial.output_tokens);
        assert_eq!(run.tokens_per_case, Some(tokens.sum::<u64>() as f64 / 7.0));
    }
}

#[tokio::test]
async fn search_is_answered_and_call_tool_is_scored_as_its_target() {
    let order = json!({ "prompt": "Order 7?", "expect": ["get_order"], "arguments": { "id": 7 } });
    let search = build_call_reply("search_tools", json!({ "query": "order status" }));
    let wrap = |name, arguments| json!({ "name": name, "arguments": arguments });
    let script = json!([
        build_call_reply("call_read_only_tool", wrap("get_order", json!(r#"{"id": "7"}"#))),
        build_call_reply("call_tool", wrap("get_order", json!({ "id": "seven" }))),
        build_call_reply("call_tool", wrap("get_odrer", json!({ "id": 7 }))),
        { "calls": [["search_tools", "{not JSON"], ["get_order", { "id": 7 }]] },
        search, search, search,
        search,
        { "calls": [["search_tools", { "limit": 0 }]], "afresh": false },
        { "calls": [["call_tool", wrap("get_order", json!({ "id": 7 }))]], "afresh": false },
    ]);
    for api in APIS {
        let (fixture, mut settings) =
            (Fixture::new(Budget::new(Some(0))), create_serial_settings());
        settings.max_turns = NonZeroUsize::new(3).unwrap();
        let cases = Value::from(vec![order.clone(); 6]);
        let (report, endpoint) = fixture.score_model(api, cases, script.clone(), &settings).await;
        let report = report.unwrap();
        let expected = json!([
            ["passed", "get_order"],
            ["wrong_arguments", "get_order"],
            ["wrong_tool", "get_odrer"],
            ["passed", "get_order"],
            ["turn_limit", null],
            ["passed", "get_order"],
        ]);
        assert_eq!(list_results(&report), expected);
        let results = endpoint.tool_results();
        assert_contains(&results[0].0, r#"{"tools":[{"name":"get_order""#);
        assert_contains(&results[1].0, "`limit`");
        assert_eq!(report.baseline.trials[5].searches.len(), 2);
        assert_contains_all(report.to_html("cases"), &["Searched: order status", "(no query)"]);
    }
}

#[tokio::test]
async fn expected_arguments_are_a_recursive_subset() {
    let rows = [
        (json!({ "n": 5 }), json!({ "n": 5.0 }), true),
        (json!({ "n": 9007199254740993_u64 }), json!({ "n": 9007199254740992_u64 }), false),
        (json!({ "n": 5 }), json!({ "n": "5" }), false),
        (json!({ "n": null }), json!({}), false),
        (json!({ "a": [{ "b": 1 }] }), json!({ "a": [{ "c": 2, "b": 1 }] }), true),
        (json!({ "a": [1] }), json!({ "a": [1, 2] }), false),
        (json!({ "a": {} }), json!({ "a": 1 }), false),
        (json!({ "n": 5 }), json!(r#"{"n": 5"#), false),
    ];
    let cases = rows
        .iter()
        .map(|row| json!({ "prompt": "A", "expect": ["get_order"], "arguments": row.0 }));
    let script = rows.iter().map(|row| build_call_reply("get_order", row.1.clone()));
    let (fixture, settings) = (Fixture::new(Budget::default()), create_serial_settings());
    let (report, _) =
        fixture.score_model("openai", cases.collect(), script.collect(), &settings).await;
    let passed = Vec::from_iter(report.unwrap().baseline.trials.iter().map(|trial| trial.passed));
    assert_eq!(passed, rows.map(|row| row.2));
}

#[tokio::test]
async fn truncated_reply_is_not_scored_and_refused_one_is_a_missing_call() {
    let cases =
        json!([{ "prompt": "A", "expect": [] }, { "prompt": "B", "expect": ["get_order"] }]);
    let script =
        json!([{ "say": "Let me", "stop": "max_tokens" }, { "say": "No", "stop": "refusal" }]);
    let (fixture, settings) = (Fixture::new(Budget::default()), create_serial_settings());
    let (report, _) = fixture.score_model("anthropic", cases, script, &settings).await;
    let expected = json!([["request_failed", null], ["missing_call", null]]);
    assert_eq!(list_results(&report.unwrap()), expected);
}

#[tokio::test]
async fn reply_that_is_truncated_inside_a_meta_tool_is_not_scored() {
    let cases = Value::from(vec![json!({ "prompt": "A", "expect": ["get_order"] }); 2]);
    let script = ["call_tool", "search_tools"]
        .map(|name| json!({ "calls": [[name, r#"{"na"#]], "stop": "length" }));
    let (fixture, settings) = (Fixture::new(Budget::new(Some(0))), create_serial_settings());
    let (report, _) = fixture.score_model("openai", cases, json!(script), &settings).await;
    assert_eq!(report.unwrap().baseline.scored_count, 0);
}

#[tokio::test]
async fn repeats_do_not_narrow_the_interval() {
    let (fixture, mut settings) = (Fixture::new(Budget::default()), create_serial_settings());
    settings.repeat_count = NonZeroUsize::new(4).unwrap();
    let cases =
        json!([{ "prompt": "A", "expect": [] }, { "prompt": "B", "expect": ["get_order"] }]);
    let script = Value::from(vec![json!({ "say": "Hello" }); 8]);
    let run = fixture.score_model("openai", cases, script, &settings).await.0.unwrap().baseline;
    assert_eq!((run.accuracy, run.scored_count), (Some(0.5), 8));
    assert_eq!(run.interval.unwrap().map(|bound| (bound * 1e3).round()), [95.0, 905.0]);
    assert_eq!((&*run.trials[5].prompt, run.trials[5].repeat), ("B", 2));
}

#[tokio::test]
async fn endpoint_that_never_replies_stops_the_evaluation() {
    let (fixture, settings) = (Fixture::new(Budget::default()), create_serial_settings());
    let build_cases = |count| Value::from(vec![json!({ "prompt": "A", "expect": [] }); count]);
    for (status, request_count) in [(404, 1), (500, 20)] {
        let script = Value::from(vec![json!({ "status": status }); 30]);
        let (report, endpoint) =
            fixture.score_model("openai", build_cases(30), script, &settings).await;
        assert_matches!(report, Err(EvalError::Model(_)));
        assert_eq!(endpoint.requests().len(), request_count);
    }
    let script = json!([{ "status": 500 }]);
    let report = fixture.score_model("openai", build_cases(1), script, &settings).await.0.unwrap();
    assert_eq!((report.baseline.accuracy, report.baseline.interval), (None, None));
    assert_eq!(report.baseline.trials[0].outcome, Outcome::RequestFailed);
    assert_contains(report.to_html("cases"), r#"<b id="failed">1</b>"#);
    assert_contains(report.to_junit("cases"), r#"tests="1" failures="0" errors="1""#);
}
