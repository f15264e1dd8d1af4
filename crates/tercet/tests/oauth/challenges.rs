//! Challenge parsing, scope selection, step-up authorization and retry limits.

use futures_util::future::join_all;
use serde_json::json;
use tercet::oauth::{Authorizer, Error, Store};

use crate::mock_server::{ISSUER_METADATA, MockAuthServer, RESOURCE_METADATA};
use crate::support::{
    MockUser, assert_fails, create_interactive_authorizer, create_interactive_options,
    create_options, log_in_and_detach, report_rejection, send_request,
};

fn format_scope_challenge(scope: &str) -> String {
    format!(r#"Bearer error="insufficient_scope", scope="{scope}""#)
}

#[tokio::test]
async fn challenge_syntax_variants_are_parsed() {
    let server = MockAuthServer::start().await;
    let cases: [&[&str]; 9] = [
        &[r#"Bearer scope="a:b""#],
        &[r#"bearer SCOPE = "a:b""#],
        &["Bearer realm=x,scope=a:b"],
        &[r#"Bearer realm="x" scope="a:b""#],
        &[r#"Bearer error_description="né, \"scope=c\"", scope="a:b""#],
        &[r#"Basic realm="Bearer", scope=c, Bearer scope="a:b", DPoP scope=d"#],
        &[r#"Negotiate YWJj==, Bearer scope="a:b""#],
        &["Basic scope=c", r#"Bearer scope="a:b""#],
        &[r#"Bearer scope="a:b"#],
    ];
    for headers in cases {
        report_rejection(&create_interactive_authorizer(&server), 401, headers, 1).await.unwrap();
        assert_eq!(
            server.get_field_values("/authorize", "scope").last().unwrap(),
            "a:b",
            "{headers:?}"
        );
    }
}

#[tokio::test]
async fn unrecoverable_rejection_starts_no_login() {
    let server = MockAuthServer::start().await;
    let authorizer = log_in_and_detach(&server, &Store::memory()).await;
    let request_count = server.get_paths().len();
    assert_fails(
        report_rejection(&authorizer, 401, &["Basic realm=x"], 1).await,
        "other than Bearer",
    );
    let challenge = r#"Bearer error_description="SECRET-access-1 is banned""#;
    assert_fails(
        report_rejection(&authorizer, 403, &[challenge], 1).await,
        "403 Forbidden; *** is banned",
    );
    assert_eq!(server.get_paths().len(), request_count);
}

#[tokio::test]
async fn scopes_come_from_options_then_challenge_then_metadata() {
    let server = MockAuthServer::start().await;
    server
        .patch_response(ISSUER_METADATA, json!({"scopes_supported": ["offline_access", "other"]}));
    create_interactive_authorizer(&server).login().await.unwrap();
    server.patch_response(RESOURCE_METADATA, json!({"scopes_supported": ["a", "b"]}));
    create_interactive_authorizer(&server).login().await.unwrap();
    server.lock_state().challenge = Some("Bearer scope=openid".into());
    create_interactive_authorizer(&server).login().await.unwrap();
    server.patch_response(ISSUER_METADATA, json!({"scopes_supported": null}));
    Authorizer::new(server.url(), create_interactive_options(&Store::memory()).scopes(["d"]))
        .login()
        .await
        .unwrap();

    let scopes = json!([null, "a b offline_access", "offline_access openid", "d"]);
    assert_eq!(json!(server.get_field_values("/authorize", "scope")), scopes);
    assert_eq!(
        json!(server.get_field_values("/authorize", "prompt")),
        json!([null, null, "consent", null])
    );
}

#[tokio::test]
async fn step_up_retains_earlier_scopes_and_limits_attempts() {
    let server = MockAuthServer::start().await;
    server.lock_state().challenge = Some("Bearer scope=a".into());
    let authorizer = create_interactive_authorizer(&server);
    authorizer.login().await.unwrap();
    report_rejection(&authorizer, 403, &[&format_scope_challenge("b")], 1).await.unwrap();
    assert_fails(
        report_rejection(&authorizer, 403, &[&format_scope_challenge("b")], 2).await,
        "needs the scope b",
    );
    report_rejection(&authorizer, 403, &[&format_scope_challenge("c")], 3).await.unwrap();
    assert_fails(
        report_rejection(&authorizer, 403, &[&format_scope_challenge("d")], 4).await,
        "needs the scope d",
    );
    assert_eq!(server.get_field_values("/authorize", "scope"), ["a", "a b", "a b c"]);
    assert_eq!(server.find_requests("/register").len(), 1);
}

#[tokio::test]
async fn next_login_requests_scopes_missing_from_unattended_call() {
    let (server, store) = (MockAuthServer::start().await, Store::memory());
    server.lock_state().challenge = Some("Bearer scope=a".into());
    let authorizer = log_in_and_detach(&server, &store).await;
    let result = report_rejection(&authorizer, 403, &[&format_scope_challenge("b")], 1).await;
    assert!(matches!(result, Err(Error::LoginRequired { .. })));
    send_request(server.url(), &authorizer).await.unwrap();

    log_in_and_detach(&server, &store).await;
    Authorizer::new(server.url(), create_interactive_options(&store).scopes(["b"]))
        .login()
        .await
        .unwrap();
    assert_eq!(server.get_field_values("/authorize", "scope"), ["a", "a b", "b"]);
}

#[tokio::test]
async fn repeated_rejection_causes_one_refresh_and_one_login() {
    let server = MockAuthServer::start().await;
    let authorizer = create_interactive_authorizer(&server);
    authorizer.login().await.unwrap();
    server.set_response("/mcp", 401, json!({}));
    assert_fails(send_request(server.url(), &authorizer).await, "rejected the request: HTTP 401");
    assert_eq!(
        server.get_field_values("/token", "grant_type")[1..],
        ["refresh_token", "authorization_code"]
    );
}

#[tokio::test]
async fn concurrent_rejections_prompt_user_once() {
    for query_suffix in ["", "&error=access_denied"] {
        let server = MockAuthServer::start().await;
        let user = MockUser(Box::new(move |query| format!("{query}{query_suffix}")));
        let authorizer =
            Authorizer::new(server.url(), create_options(&Store::memory()).interaction(user));
        let results =
            join_all((0..8).map(|_| report_rejection(&authorizer, 401, &["Bearer"], 1))).await;
        assert!(results.iter().all(|result| result.is_ok() == query_suffix.is_empty()));
        assert_eq!(server.find_requests("/authorize").len(), 1);
    }
}
