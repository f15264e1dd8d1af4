//! `call_tool` and `call_read_only_tool`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tercet::protocol::Outcome;
use tercet::provider::Context;
use tercet::{Provider, RawJson, RawObject};
use tercet_budget::{Budget, Budgeted};

use crate::support::*;

#[tokio::test]
async fn hidden_tool_receives_exact_numbers_through_call_tool_or_by_name() {
    let (layer, cx) = (build_over_budget([]), &Context::default());
    let inner = r#"{"n":123456789012345678901234567890}"#;
    let outer = format!(r#"{{"name":"bulk__filler3","arguments":{inner}}}"#);
    for (name, arguments) in [("call_tool", &*outer), ("bulk__filler3", inner)] {
        let outcome = layer.call(name, RawJson::parse(arguments).unwrap(), cx).await.unwrap();
        assert_contains(
            RawJson::from(outcome.done().unwrap().unwrap()),
            "123456789012345678901234567890",
        );
    }
}

#[tokio::test]
async fn correctable_error_includes_hint() {
    let layer = build_over_budget([build_tool("mock", "reject", "Picky.")]);
    let schema = r#"{"n":{"type":"integer"}}"#;
    for (arguments, message, hint) in [
        (json!({"name": "bulk__filler1", "arguments": {"n": "x"}}), "`n`", schema),
        (json!({"name": "mock__reject"}), "n must be even.", schema),
        (json!({"name": "mock__rejct"}), "Did you mean `mock__reject`?", "search_tools"),
        (json!({"name": "bulk__filler1", "n": 1}), "'n'", r#""required":["name"]"#),
    ] {
        let error = call_tool(&layer, "call_tool", arguments).await.unwrap_err();
        assert_contains(&error, message);
        assert_contains(&error, hint);
    }
}

#[tokio::test]
async fn server_failure_remains_protocol_error() {
    let layer = build_over_budget([build_tool("mock", "unreachable", "Down.")]);
    let outcome = layer
        .call("call_tool", json!({"name": "mock__unreachable"}).into(), &Context::default())
        .await;
    assert!(outcome.unwrap_err().is_unreachable());
}

#[tokio::test]
async fn read_only_call_requires_trusted_hint() {
    let layer = build_over_budget([
        mark_trusted(build_tool("good", "read", "Reads.").read_only()),
        mark_trusted(build_tool("good", "write", "Writes.")),
        build_tool("unknown", "read", "Says that it reads.").read_only(),
    ]);
    let call_read_only =
        async |name| call_tool(&layer, "call_read_only_tool", json!({"name": name})).await;
    assert_eq!(call_read_only("good__read").await.unwrap(), "good__read {}");
    assert_contains(call_read_only("good__write").await.unwrap_err(), "not known to be read-only");
    assert_contains(
        call_read_only("unknown__read").await.unwrap_err(),
        "not known to be read-only",
    );
    assert_contains(call_read_only("call_tool").await.unwrap_err(), "Unknown tool");

    let get_read_only = async |name| {
        search_tools(&layer, json!({"query": name})).await["tools"][0]["readOnly"].take()
    };
    assert_eq!(
        (get_read_only("good__read").await, get_read_only("unknown__read").await),
        (json!(true), json!(null))
    );
}

#[tokio::test]
async fn input_requests_and_progress_pass_through() {
    let (layer, progress_count) = (
        build_over_budget([build_tool("mock", "request_input", "Asks.")]),
        Arc::new(AtomicUsize::new(0)),
    );
    let counter = progress_count.clone();
    let cx = Context::default().on_progress(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        async {}
    });
    let outer = json!({"name": "mock__request_input"});
    let Ok(Outcome::NeedsInput(input_request)) =
        layer.call("call_tool", outer.clone().into(), &cx).await
    else {
        panic!("the call did not request input");
    };
    let retry = cx.with_responses(RawObject::new(), input_request.state);
    assert_eq!(
        call_tool_with_context(&layer, "call_tool", outer, &retry).await.unwrap(),
        "mock__request_input {}"
    );
    assert_eq!(progress_count.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn inner_call_distinguishes_meta_tool_from_upstream_tool_of_same_name() {
    let upstream_tool =
        build_tool("other", "call_tool", "Another gateway's.").with("name", "call_tool");
    let (outer, cx) = (json!({"name": "call_tool", "arguments": {"n": 1}}), &Context::default());

    let under_budget = Budgeted::new(MockProvider::new([upstream_tool.clone()]), Budget::default());
    assert!(
        under_budget
            .resolve_inner_call("call_tool", &outer.clone().into(), cx)
            .await
            .unwrap()
            .is_none()
    );
    assert_eq!(
        call_tool(&under_budget, "call_tool", outer.clone()).await.unwrap(),
        format!("call_tool {outer}")
    );

    let layer = build_over_budget_with([upstream_tool.clone()], |budget| {
        budget.direct = vec!["call_tool".into()]
    });
    assert!(layer.catalog(cx).await.unwrap().tools.find("call_tool").unwrap().origin().is_none());
    let inner = layer
        .resolve_inner_call("call_tool", &outer.clone().into(), cx)
        .await
        .unwrap()
        .unwrap()
        .unwrap();
    assert_eq!((inner.tool, inner.arguments), (upstream_tool, json!({"n": 1}).into()));
    assert_eq!(call_tool(&layer, "call_tool", outer).await.unwrap(), r#"call_tool {"n":1}"#);
    assert!(
        layer.resolve_inner_call("search_tools", &json!({}).into(), cx).await.unwrap().is_none()
    );
}

#[tokio::test]
async fn denied_tool_appears_in_no_response() {
    let layer =
        build_over_budget([mark_trusted(build_tool("secret", "payroll", "Salaries.").read_only())]);
    // Another caller's search adds the tool to the shared index.
    assert_eq!(rank_tools(&layer, "salaries").await, ["secret__payroll"]);

    let cx = &build_guest_context();
    let tools = layer.catalog(cx).await.unwrap().tools;
    assert_eq!(Vec::from_iter(tools.keys()), ["call_tool", "search_tools"]);
    let mut output = RawJson::from_iter(tools.iter().cloned()).to_string();
    for (name, arguments) in [
        ("search_tools", json!({})),
        ("search_tools", json!({"query": "secret__payroll salaries"})),
        ("search_tools", json!({"category": "secre"})),
        ("call_tool", json!({"name": "payroll"})),
        ("call_read_only_tool", json!({"name": "payroll"})),
    ] {
        output += &call_tool_with_context(&layer, name, arguments, cx)
            .await
            .unwrap_or_else(|error| error);
    }
    assert!(!output.contains("secret"), "{output}");
    for name in ["call_tool", "call_read_only_tool"] {
        let result =
            call_tool_with_context(&layer, name, json!({"name": "secret__payroll"}), cx).await;
        assert_contains(result.unwrap_err(), "Unknown tool");
    }
}

#[tokio::test]
async fn null_arguments_become_empty_and_nested_nulls_are_preserved() {
    let layer = build_over_budget([]);
    for (arguments, expected) in [(json!(null), "{}"), (json!({"x": null}), r#"{"x":null}"#)] {
        let outer = json!({"name": "bulk__filler1", "arguments": arguments});
        assert_eq!(
            call_tool(&layer, "call_tool", outer).await.unwrap(),
            format!("bulk__filler1 {expected}")
        );
    }
}

#[tokio::test]
async fn arguments_as_json_text_are_parsed() {
    let (layer, cx) = (build_over_budget([]), &Context::default());
    let build_call = |text: &str| json!({"name": "bulk__filler1", "arguments": text});
    for (text, expected) in [("{\n\"n\": 1}", r#"{"n":1}"#), ("", "{}"), ("null", "{}")] {
        let output = call_tool(&layer, "call_tool", build_call(text)).await.unwrap();
        assert_eq!(output, format!("bulk__filler1 {expected}"));
        let outer = build_call(text).into();
        let inner = layer.resolve_inner_call("call_tool", &outer, cx).await.unwrap();
        assert_eq!(inner.unwrap().unwrap().arguments.text(), expected);
    }
    let nested = format!(r#"{{"deep":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for (text, expected) in [
        ("n=1", "not valid JSON"),
        ("[1]", "object"),
        (r#"{"n":"x"}"#, "`n`"),
        (r#"{"text":"\ud83d"}"#, "surrogate"),
        (&nested, "limit of 126"),
    ] {
        let error = call_tool(&layer, "call_tool", build_call(text)).await.unwrap_err();
        assert_contains(error, expected);
    }
}

#[tokio::test]
async fn null_argument_is_omitted_only_if_the_schema_rejects_it() {
    let layer = build_over_budget([]);
    for (arguments, expected) in [(json!({"n": null}), "{}"), (json!({"x": null}), r#"{"x":null}"#)]
    {
        let outer = json!({"name": "bulk__filler1", "arguments": arguments});
        let output = call_tool(&layer, "call_tool", outer).await.unwrap();
        assert_eq!(output, format!("bulk__filler1 {expected}"));
    }
}
