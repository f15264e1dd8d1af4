//! `requestState` is valid for one caller and one request, until it expires, on any replica.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use tercet::RawJson;
use tercet::prelude::*;
use tercet::server::HttpService;

use crate::support::*;

async fn confirm_with_secret(input: Input) -> String {
    let secret = input.once("secret", async { "swordfish".to_owned() }).await;
    format!("{secret} {}", input.confirm("sure", "Sure?").await)
}

fn create_replica(key: Option<[u8; 32]>) -> HttpService {
    let tool = async |_: Args<RawJson>, input| confirm_with_secret(input).await;
    let router = Router::new()
        .tool("pay", "T", tool)
        .tool("refund", "T", tool)
        .prompt("pay", "P", confirm_with_secret)
        .resource_template("a://{b}", "R", confirm_with_secret);
    key.into_iter().fold(build_server(router), Server::state_key).into_service().unwrap()
}

fn build_payment() -> Value {
    build_modern_request(
        1,
        "tools/call",
        json!({"name": "pay", "arguments": {"to": "Bo", "sum": "5"}}),
    )
}

async fn fetch_state(request: &Value, service: &HttpService) -> String {
    let reply = Post::new(request).with_caller("ann").send_to(service).await.expect_message().await;
    reply["result"]["requestState"].as_str().unwrap().into()
}

fn build_retry(mut request: Value, state: &str) -> Post {
    request["params"]["requestState"] = state.into();
    request["params"]["inputResponses"] = json!({"sure": {"action": "accept"}});
    Post::new(&request).with_caller("ann")
}

async fn assert_accepted(post: Post, service: &HttpService) {
    assert_eq!(get_text(&post.send_to(service).await.expect_message().await), "swordfish true");
}

async fn assert_rejected(post: Post, service: &HttpService) {
    assert_error(
        &post.send_to(service).await.expect_message().await,
        -32602,
        "not issued for this request",
    );
}

#[tokio::test(start_paused = true)]
async fn state_is_bound_to_caller() {
    let service = create_replica(None);
    let state = fetch_state(&build_payment(), &service).await;
    assert_rejected(build_retry(build_payment(), &state).with_caller("eve"), &service).await;
    let mut anonymous = build_retry(build_payment(), &state);
    anonymous.0.extensions_mut().clear();
    assert_rejected(anonymous, &service).await;
    assert_accepted(build_retry(build_payment(), &state), &service).await;
}

#[tokio::test(start_paused = true)]
async fn state_is_bound_to_method_target_and_arguments() {
    let service = create_replica(None);
    let state = fetch_state(&build_payment(), &service).await;
    for (pointer, value) in
        [("/method", "prompts/get"), ("/params/name", "refund"), ("/params/arguments/sum", "500")]
    {
        let mut request = build_payment();
        *request.pointer_mut(pointer).unwrap() = value.into();
        assert_rejected(build_retry(request, &state), &service).await;
    }
    let read = |uri| build_modern_request(1, "resources/read", json!({"uri": uri}));
    let state = fetch_state(&read("a://1"), &service).await;
    assert_rejected(build_retry(read("a://2"), &state), &service).await;
}

#[tokio::test(start_paused = true)]
async fn state_is_independent_of_argument_order() {
    let service = create_replica(None);
    let state = fetch_state(&build_payment(), &service).await;
    let request = build_modern_request(
        2,
        "tools/call",
        json!({"arguments": {"sum": "5", "to": "Bo"}, "name": "pay"}),
    );
    assert_accepted(build_retry(request, &state), &service).await;
}

#[tokio::test(start_paused = true)]
async fn state_expires_after_15_minutes() {
    let service = create_replica(None);
    let (first, state) = (
        fetch_state(&build_payment(), &service).await,
        fetch_state(&build_payment(), &service).await,
    );
    tokio::time::advance(14 * MINUTE).await;
    assert_accepted(build_retry(build_payment(), &first), &service).await;
    tokio::time::advance(2 * MINUTE).await;
    assert_error(
        &build_retry(build_payment(), &state).send_to(&service).await.expect_message().await,
        -32602,
        "expired",
    );
}

#[tokio::test(start_paused = true)]
async fn state_is_encrypted_and_authenticated() {
    let service = create_replica(None);
    let bytes =
        BASE64_URL_SAFE_NO_PAD.decode(fetch_state(&build_payment(), &service).await).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("swordfish"));
    for index in 0..bytes.len() {
        let mut tampered = bytes.clone();
        tampered[index] ^= 1;
        for bytes in [&tampered, &bytes[..index]] {
            assert_rejected(
                build_retry(build_payment(), &BASE64_URL_SAFE_NO_PAD.encode(bytes)),
                &service,
            )
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn replicas_accept_state_only_with_shared_key() {
    let state = fetch_state(&build_payment(), &create_replica(Some([7; 32]))).await;
    assert_accepted(build_retry(build_payment(), &state), &create_replica(Some([7; 32]))).await;
    assert_rejected(build_retry(build_payment(), &state), &create_replica(Some([8; 32]))).await;

    let state = fetch_state(&build_payment(), &create_replica(None)).await;
    assert_rejected(build_retry(build_payment(), &state), &create_replica(None)).await;
}

#[tokio::test(start_paused = true)]
async fn state_is_accepted_once_even_by_concurrent_requests() {
    let service = create_replica(None);
    let state = fetch_state(&build_payment(), &service).await;
    let send = async || {
        build_retry(build_payment(), &state).send_to(&service).await.expect_message().await
    };
    let (first, second) = tokio::join!(send(), send());
    tokio::time::advance(14 * MINUTE).await;
    assert_eq!(get_text(&first), "swordfish true");
    assert_error(&second, -32602, "already used");
    assert_error(&send().await, -32602, "already used");
}

#[tokio::test(start_paused = true)]
async fn consent_without_state_is_ignored_and_requested_again() {
    let service = create_replica(None);
    let prompt = build_modern_request(1, "prompts/get", json!({"name": "pay"}));
    let read = build_modern_request(1, "resources/read", json!({"uri": "a://1"}));
    for mut request in [build_payment(), prompt, read] {
        request["params"]["inputResponses"] = json!({"sure": {"action": "accept"}});
        let reply =
            Post::new(&request).with_caller("ann").send_to(&service).await.expect_message().await;
        assert_eq!(reply["result"]["inputRequests"]["sure"]["params"]["message"], "Sure?");
    }
}
