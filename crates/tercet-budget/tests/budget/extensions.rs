//! Protocol extensions pass through the budget.

use serde_json::json;
use tercet::protocol::Outcome;
use tercet::provider::Context;
use tercet::{Provider, RawObject};
use tercet_testing::provider::to_value;

use crate::support::*;

#[tokio::test]
async fn extension_capabilities_and_methods_pass_through() {
    let (layer, cx) = (build_over_budget([]), &build_guest_context());
    assert_eq!(to_value(layer.extension_capabilities()), json!({"com.example/jobs": {}}));

    let params = RawObject::new().with("id", "7");
    let build_result = |method: &str| params.clone().with("method", method).with("caller", "guest");
    let send_request = async |method| layer.request_extension(method, params.clone(), cx).await;
    assert_eq!(send_request("jobs/get").await.unwrap(), Outcome::Done(build_result("jobs/get")));
    let expected = Outcome::Extension(build_result("jobs/wait"));
    assert_eq!(send_request("jobs/wait").await.unwrap(), expected);
}

#[tokio::test]
async fn extension_result_passes_through_direct_calls_and_both_call_tools() {
    let tool = mark_trusted(build_tool("mock", "start_job", "Starts a job.").read_only());
    let layer = build_over_budget([tool]);
    let outer_arguments = json!({"name": "mock__start_job", "arguments": {"n": 1}});
    for (name, arguments) in [
        ("mock__start_job", json!({"n": 1})),
        ("call_tool", outer_arguments.clone()),
        ("call_read_only_tool", outer_arguments),
    ] {
        let outcome = layer.call(name, arguments.into(), &Context::default()).await;
        let Ok(Outcome::Extension(result)) = outcome else { panic!("{name} returned {outcome:?}") };
        assert_eq!(to_value(result), json!({"resultType": "com.example/job", "input": {"n": 1}}));
    }
}
