//! Static tokens, JWTs, scopes, and revocation by an edit of the policy.

use futures_util::StreamExt;
use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::{Change, ClientCapabilities, Interest, Outcome};
use tercet::{RawJson, RawObject};
use tercet_team::{Grant, OAuth, Policy};
use tercet_testing::jwt::{AUDIENCE, JwtIssuer, get_unix_time};
use tercet_testing::provider::{call_tool, list_tool_names, read_resource};
use tercet_testing::{assert_contains, assert_contains_all, wait_until_async, with_timeout};

use crate::support::{TestServer, build_policy, build_token, get_header};

async fn start_with_issuer(issuer: &JwtIssuer) -> TestServer {
    let mut policy = build_policy();
    let scopes = vec!["staff".into(), Policy::WILDCARD_SCOPE.into()];
    policy.oauth = Some(OAuth::new(AUDIENCE.parse().unwrap(), issuer.url().into(), scopes));
    TestServer::start(policy).await
}

#[tokio::test]
async fn missing_or_invalid_token_gets_challenge() {
    let server = TestServer::start(build_policy()).await;
    for (token, status, challenge) in [
        ("", 401, r#"Bearer realm="tercet""#),
        ("unknown", 401, "invalid_token"),
        ("unscoped", 403, "insufficient_scope"),
    ] {
        let response = server.list_tools(token).await;
        assert_eq!(response.status(), status, "{token}");
        assert_contains(get_header(&response, "www-authenticate"), challenge);
    }
    let repeated = server.build_rpc("admin", "tools/list", json!({})).bearer_auth("admin");
    assert_eq!(repeated.send().await.unwrap().status(), 400);
    assert_eq!(server.list_tools("admin").await.status(), 200);
    assert_eq!(server.fetch_path("/healthz", "").await.status(), 200);
}

#[tokio::test]
async fn scopes_restrict_lists_calls_and_reads() {
    let server = TestServer::start(build_policy()).await;
    let (admin, staff) = (server.connect("admin").await, server.connect("staff").await);
    assert_eq!(call_tool(&staff, "get_caller", json!({})).await.unwrap(), "token:staff");
    assert_eq!(list_tool_names(&staff).await, ["get_caller", "get_error", "get_nothing"]);
    let error = staff.call("delete_all", RawJson::EMPTY_OBJECT, &Context::default()).await;
    assert_contains(error.unwrap_err().message(), "Unknown tool `delete_all`");
    assert!(read_resource(&staff, "notes://team/plan").await.is_ok());
    assert!(read_resource(&staff, "notes://hr/pay").await.unwrap_err().is_resource_not_found());

    assert_eq!(call_tool(&admin, "delete_all", json!({})).await.unwrap(), "deleted");
    assert!(read_resource(&admin, "notes://hr/pay").await.is_ok());
}

#[tokio::test]
async fn extensions_require_unrestricted_caller() {
    fn format_outcome<T>(outcome: Result<Outcome<T>, RpcError>) -> String {
        match outcome {
            Ok(Outcome::Extension(result)) => result.get_str("resultType").unwrap().into(),
            other => other.err().unwrap().message().into(),
        }
    }
    let server = TestServer::start(build_policy()).await;
    let capabilities = ClientCapabilities::new(json!({"extensions": {"com.example/jobs": {}}}));
    let cx = &Context::default().with_capabilities(capabilities.unwrap());
    let (admin, staff) = (server.connect("admin").await, server.connect("staff").await);
    assert!(admin.extension_capabilities().get("com.example/jobs").is_some());
    assert!(staff.extension_capabilities().is_empty());
    for (client, expected) in [(&admin, "job"), (&staff, "Unsupported result type `job`")] {
        assert_eq!(
            format_outcome(client.call("get_job", RawJson::EMPTY_OBJECT, cx).await),
            expected
        );
        assert_eq!(format_outcome(client.read("notes://team/job", cx).await), expected);
        assert_eq!(format_outcome(client.prompt("job", Default::default(), cx).await), expected);
    }
    let error = staff.request_extension("jobs/get", RawObject::new(), cx).await.unwrap_err();
    assert_eq!(error.code(), RpcError::METHOD_NOT_FOUND);
    let outcome = admin.request_extension("jobs/get", RawObject::new(), cx).await;
    assert_eq!(outcome.unwrap().done().unwrap().get_str("cacheScope").unwrap(), "private");
    let Ok(Outcome::Extension(job)) = admin.read("notes://job", cx).await else { panic!() };
    assert_eq!(job.get_str("cacheScope").unwrap(), "private");
}

#[tokio::test]
async fn authentication_stays_required_once_enabled() {
    let mut open_policy = Policy::default();
    open_policy.is_open = true;
    let server = TestServer::start(open_policy.clone()).await;
    assert_eq!(server.list_tools("").await.status(), 200);
    let other_host = server.build_rpc("", "tools/list", json!({})).header("host", "example.com");
    assert_eq!(other_host.send().await.unwrap().status(), 403);

    let subscription = server.subscribe("").await;
    server.deployment.apply_policy(build_policy());
    with_timeout(subscription.text()).await.unwrap();
    server.deployment.apply_policy(open_policy);
    assert_eq!(server.list_tools("").await.status(), 401);
}

#[tokio::test]
async fn token_removal_ends_calls_and_subscriptions() {
    let server = TestServer::start(build_policy()).await;
    let (subscription, _other) = (server.subscribe("staff").await, server.subscribe("admin").await);
    let call = server.build_rpc("staff", "tools/call", json!({"name": "get_nothing"})).send();
    let call = tokio::spawn(call);
    server.wait_for_metric("tercet_requests_in_flight 1").await;

    let mut policy = build_policy();
    policy.tokens = vec![build_token("admin", Policy::WILDCARD_SCOPE)];
    server.deployment.apply_policy(policy);
    with_timeout(subscription.text()).await.unwrap();
    assert_eq!(with_timeout(call).await.unwrap().unwrap().status(), 401);
    assert_eq!(server.list_tools("staff").await.status(), 401);
    server.wait_for_metric("tercet_subscriptions 1").await;
    assert_eq!(
        server
            .wait_for_audit_lines(1)
            .await
            .iter()
            .filter(|line| line["outcome"] == "cancelled")
            .count(),
        1
    );
}

#[tokio::test]
async fn narrowed_scope_applies_to_open_connections() {
    let server = TestServer::start(build_policy()).await;
    let staff = server.connect("staff").await;
    let mut changes = staff.changes(Interest::lists(), &Context::default()).await.unwrap();

    let mut policy = build_policy();
    policy.scopes.get_mut("staff").unwrap().grant =
        Grant::default().tools(&["get_caller".into()], &[]);
    server.deployment.apply_policy(policy);
    while with_timeout(changes.next()).await.unwrap() != Change::Tools {}
    assert_eq!(list_tool_names(&staff).await, ["get_caller"]);
}

#[tokio::test]
async fn jwt_grants_only_configured_claimed_scopes() {
    let issuer = JwtIssuer::start();
    let server = start_with_issuer(&issuer).await;
    for overrides in [json!({}), json!({"scope": null, "scp": ["staff", "*"]})] {
        let client = server.connect(&issuer.issue_token(overrides)).await;
        assert_eq!(call_tool(&client, "get_caller", json!({})).await.unwrap(), "oauth:ann");
        assert_eq!(list_tool_names(&client).await, ["get_caller", "get_error", "get_nothing"]);
    }
    for scope in ["openid", "monitoring", "*"] {
        let token = issuer.issue_token(json!({"scope": scope}));
        assert_eq!(server.list_tools(&token).await.status(), 403, "{scope}");
    }
}

#[tokio::test]
async fn invalid_jwt_is_rejected_with_reason() {
    let issuer = JwtIssuer::start();
    let server = start_with_issuer(&issuer).await;
    let sign = |key_id, algorithm| {
        issuer.sign_token(key_id, json!({"alg": algorithm, "kid": "1"}), json!({}))
    };
    for (token, reason) in [
        (issuer.issue_token(json!({"aud": "https://other.example.com"})), "another audience"),
        (issuer.issue_token(json!({"iss": "https://other.example.com"})), "another issuer"),
        (issuer.issue_token(json!({"exp": get_unix_time() - 60})), "has expired"),
        (issuer.issue_token(json!({"exp": null})), "lacks an issuer, an audience or an expiry"),
        (issuer.issue_token(json!({"nbf": get_unix_time() + 600})), "not valid yet"),
        (issuer.issue_token(json!({"sub": null})), "names no subject"),
        (issuer.issue_token(json!({"cnf": {}})), "bound to a key"),
        (sign(2, "EdDSA"), "signature is invalid"),
        (sign(1, "HS256"), "algorithm that is not accepted"),
        (sign(1, "none"), "not known here"),
    ] {
        let response = server.list_tools(&token).await;
        assert_eq!(response.status(), 401, "{reason}");
        assert_contains_all(get_header(&response, "www-authenticate"), &["invalid_token", reason]);
    }
}

#[tokio::test]
async fn key_rotation_accepts_new_key_and_revokes_old_key() {
    let issuer = JwtIssuer::start();
    let server = start_with_issuer(&issuer).await;
    let subscription = server.subscribe(&issuer.issue_token(json!({}))).await;

    issuer.publish_keys(&[2]);
    let token = issuer.sign_token(2, json!({"alg": "EdDSA", "kid": "2"}), json!({}));
    assert_eq!(server.list_tools(&token).await.status(), 200);
    with_timeout(subscription.text()).await.unwrap();
}

#[tokio::test]
async fn server_is_ready_between_key_fetch_and_drain() {
    let issuer = JwtIssuer::start();
    issuer.publish_keys(&[]);
    let server = start_with_issuer(&issuer).await;
    assert_eq!(server.fetch_path("/readyz", "").await.status(), 503);
    assert_eq!(server.list_tools("staff").await.status(), 200);

    issuer.publish_keys(&[1]);
    wait_until_async(async || server.fetch_path("/readyz", "").await.status() == 200).await;
    server.deployment.begin_drain();
    assert_eq!(server.fetch_path("/readyz", "").await.status(), 503);
}

#[tokio::test]
async fn challenge_includes_resource_metadata_url() {
    let issuer = JwtIssuer::start();
    let server = start_with_issuer(&issuer).await;
    let path = "/.well-known/oauth-protected-resource/mcp";
    let expected = format!(r#"resource_metadata="https://mcp.example.com{path}""#);
    assert_contains(get_header(&server.list_tools("").await, "www-authenticate"), &expected);
    let metadata = server.fetch_path(path, "").await.text().await.unwrap();
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    assert_eq!(metadata["resource"], AUDIENCE);
    assert_eq!(metadata["authorization_servers"], json!([issuer.url()]));
}
