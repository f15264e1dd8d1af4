//! Comparisons, rankings and concurrency.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet_budget::Budget;
use tercet_host::Model;
use tercet_host::eval::{Case, Evaluation, Settings};
use tercet_testing::assert_contains;
use tercet_testing::http::{MockServer, Response};

use crate::support::{Fixture, build_call_reply, create_serial_settings, parse_cases};

fn list_declared_names(request: &Value) -> Vec<&str> {
    request["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn comparisons_list_all_tools_among_nested_distractors() {
    let (fixture, mut settings) = (Fixture::new(Budget::new(Some(0))), create_serial_settings());
    settings.compares_budget = true;
    settings.distractors =
        (0..9).map(|index| Tool::new(format!("other_{index}"), "Other")).collect();
    settings.distractors.push(Tool::new("get_order", "A source's tool has this name"));
    settings.distractor_counts = vec![5, 2];
    let cases = json!([{ "prompt": "Order?", "expect": ["get_order"] }]);
    let mut script = vec![build_call_reply("get_order", json!({})); 5];
    script.push(build_call_reply("other_1", json!({})));
    let (report, endpoint) =
        fixture.score_model("anthropic", cases.clone(), script.into(), &settings).await;

    let report = report.unwrap();
    let rows =
        report.iter_runs().map(|run| json!([run.tool_count, run.hidden_count, run.accuracy]));
    let expected =
        json!([[3, 3, 1.0], [3, 0, 1.0], [5, 5, 1.0], [5, 0, 1.0], [8, 8, 1.0], [8, 0, 0.0]]);
    assert_eq!(Value::from_iter(rows), expected);
    let requests = endpoint.requests();
    let [budgeted, few, many] = [4, 3, 5].map(|index| list_declared_names(&requests[index]));
    assert_eq!(budgeted, ["call_read_only_tool", "call_tool", "search_tools"]);
    assert_eq!((few.len(), many.len()), (5, 8));
    assert!(few.iter().all(|name| many.contains(name)));
    assert_contains(report.to_html("cases"), "8 tools");

    settings.distractor_counts = vec![10];
    let (report, _) = fixture.score_model("anthropic", cases, json!([]), &settings).await;
    assert_contains(report.unwrap_err().to_string(), "10 distractors, and 9 are available");
}

#[tokio::test]
async fn ranking_skips_examples_and_cases_without_a_tool() {
    let mut budget = Budget::default();
    budget.examples.insert("cancel_order".into(), vec!["Call it  off".into()]);
    let fixture = Fixture::new(budget);
    let cases = parse_cases(&json!([
        { "prompt": "the forecast", "expect": ["weather.today"], "arguments": { "id": 1 } },
        { "prompt": "cancel my order", "expect": ["get_order"] },
        { "prompt": "xylophone", "expect": ["get_order"] },
        { "prompt": "call it off!", "expect": ["cancel_order"] },
        { "prompt": "Hello", "expect": [] },
    ]));
    let evaluation = Evaluation::new(&fixture.provider, cases).await.unwrap();
    let report = evaluation.score_ranking(&Settings::default(), &Context::default()).await.unwrap();
    let ranks = Vec::from_iter(report.baseline.trials.iter().map(|trial| trial.rank));
    assert_eq!(ranks, [Some(1), Some(2), None]);
    let json: Value = report.to_json().decode().unwrap();
    let scores = [&json["accuracy"], &json["hitAt5"], &json["meanReciprocalRank"]];
    assert_eq!(scores, [1.0 / 3.0, 2.0 / 3.0, 0.5]);
    assert_eq!(
        [&json["skipped"][0]["reason"], &json["skipped"][1]["reason"]],
        ["example", "no_tool"]
    );
    assert_eq!(report.uncovered, ["cancel_order"]);
}

#[tokio::test]
async fn requests_are_concurrent_up_to_the_limit() {
    const LIMIT: usize = 3;
    let (barrier, active_count) = (Barrier::new(LIMIT), AtomicUsize::new(0));
    let peak_count = Arc::new(AtomicUsize::new(0));
    let server_peak_count = peak_count.clone();
    // No request gets its response until `LIMIT` of them are in flight.
    let server = MockServer::start(move |_| {
        server_peak_count.fetch_max(active_count.fetch_add(1, SeqCst) + 1, SeqCst);
        barrier.wait();
        active_count.fetch_sub(1, SeqCst);
        Response::from_json(400, &json!({}))
    });
    let model = Model::named("openai:test").base_url(server.url()).build().unwrap();
    let (fixture, mut settings) = (Fixture::new(Budget::default()), Settings::default());
    settings.concurrency = NonZeroUsize::new(LIMIT).unwrap();
    let prompts = Vec::from_iter((0..4 * LIMIT).map(|index| index.to_string()));
    let cases = prompts.iter().map(|prompt| Case::new(prompt, ["get_order"])).collect();
    let (evaluation, cx) =
        (Evaluation::new(&fixture.provider, cases).await.unwrap(), Context::default());

    let report = tercet_testing::with_timeout(evaluation.score_model(&model, &settings, &cx)).await;
    assert!(report.unwrap().baseline.trials.iter().map(|trial| &trial.prompt).eq(&prompts));
    assert_eq!(peak_count.load(SeqCst), LIMIT);
}
