//! Protocol extensions: capabilities, methods and result types.

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::{ClientCapabilities, Outcome, Revision};
use tercet::{RawJson, RawObject};
use tercet_testing::assert_contains_all;

use crate::support::{REVISIONS, ScriptedServer, create_builder};

const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

fn build_object(value: Value) -> RawObject {
    RawJson::from(value).to_object().unwrap()
}

fn build_context(extensions: Value) -> Context {
    let capabilities = ClientCapabilities::new(json!({"extensions": extensions})).unwrap();
    Context::default().with_capabilities(capabilities)
}

#[tokio::test(start_paused = true)]
async fn server_extensions_are_reported_in_all_revisions() {
    let extensions = json!({"com.example/jobs": {"maxJobs": 3}});
    for revision in REVISIONS {
        let (connect_task, mut server) = ScriptedServer::start(create_builder().revision(revision));
        let method = if revision.has_handshake() { "initialize" } else { "server/discover" };
        let result = json!({
            "protocolVersion": revision.as_str(),
            "supportedVersions": [revision.as_str()],
            "capabilities": {"extensions": extensions},
        });
        server.respond_to(method, result).await;
        let client = connect_task.await.unwrap().unwrap();
        assert_eq!(RawJson::from(client.extension_capabilities()).text(), extensions.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn extension_request_takes_its_metadata_from_the_context() {
    for revision in REVISIONS {
        let (client, mut server) = ScriptedServer::connect(create_builder(), revision).await;
        let cx = build_context(json!({"com.example/jobs": {}}));
        let params = json!({"id": 7, "_meta": {"stale": true}, "requestState": "stale"});
        let (outcome, mut request) = tokio::join!(
            client.request_extension("jobs/get", build_object(params), &cx),
            server.respond_to("jobs/get", json!({"status": "done"})),
        );
        assert_eq!(outcome.unwrap().done().unwrap().get_str("status").unwrap(), "done");

        let meta = request["params"].as_object_mut().unwrap().remove("_meta");
        assert_eq!(request["params"], json!({"id": 7}));
        let expected = json!({"extensions": {"com.example/jobs": {}}});
        assert_eq!(
            meta.map(|meta| meta[CAPABILITIES_KEY].clone()),
            (!revision.has_handshake()).then_some(expected)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn core_method_is_not_sent_as_an_extension() {
    let (client, mut server) = ScriptedServer::connect(create_builder(), Revision::LATEST).await;
    for method in ["tools/call", "resources/read", "initialize", "notifications/cancelled"] {
        let result = client.request_extension(method, RawObject::new(), &Context::default()).await;
        assert_eq!(result.unwrap_err().code(), RpcError::METHOD_NOT_FOUND);
    }
    client.close().await;
    assert_eq!(server.receive_message().await, None);
}

#[tokio::test(start_paused = true)]
async fn unknown_result_type_is_returned_only_if_the_request_declared_an_extension() {
    let result = json!({"resultType": "job", "id": 7});
    for (revision, extensions, is_accepted) in [
        (Revision::LATEST, json!({"com.example/jobs": {}}), true),
        (Revision::LATEST, json!({}), false),
        (Revision::LATEST_HANDSHAKE, json!({"com.example/jobs": {}}), false),
    ] {
        let (client, mut server) = ScriptedServer::connect_and_list(revision).await;
        let (call_task, request) = server.start_call(&client, build_context(extensions)).await;
        server.send_result(&request, &result).await;
        match call_task.await.unwrap() {
            Ok(Outcome::Extension(actual)) if is_accepted => {
                assert_eq!(RawJson::from(actual).text(), result.to_string());
            }
            Err(error) if !is_accepted => assert_contains_all(error, &["unknown type `job`"]),
            other => panic!("unexpected outcome in {revision}: {other:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn list_request_has_the_meta_of_its_caller_but_not_the_extensions() {
    let (client, mut server) = ScriptedServer::connect(create_builder(), Revision::LATEST).await;
    let cx = build_context(json!({"com.example/jobs": {}}))
        .with_meta(RawObject::new().with("com.example/trace", "a"));
    let (catalog, request) =
        tokio::join!(client.catalog(&cx), server.respond_to("tools/list", json!({"tools": []})));
    catalog.unwrap();
    assert_eq!(request["params"]["_meta"]["com.example/trace"], "a");
    assert_eq!(request["params"]["_meta"][CAPABILITIES_KEY], json!({}));
}
