//! Discovery and validation of resource and authorization server metadata.

use serde_json::json;
use tercet::oauth::{Authorizer, Store};

use crate::mock_server::{ISSUER_METADATA, MockAuthServer, RESOURCE_METADATA};
use crate::support::{
    assert_fails, create_interactive_authorizer, create_interactive_options, get_token,
    report_rejection, send_request,
};

const ROOT_METADATA: &str = "/.well-known/oauth-protected-resource";

#[tokio::test]
async fn well_known_urls_are_tried_in_specified_order() {
    let server = MockAuthServer::start().await;
    let issuer = format!("{}/tenant", server.origin);
    server.set_response(
        ROOT_METADATA,
        200,
        json!({"resource": server.origin, "authorization_servers": [issuer]}),
    );
    server.set_response(RESOURCE_METADATA, 200, json!("a home page"));
    server.patch_response(ISSUER_METADATA, json!({"issuer": issuer}));
    server.set_response(
        "/tenant/.well-known/openid-configuration",
        200,
        server.take_response(ISSUER_METADATA),
    );

    send_request(server.url(), &create_interactive_authorizer(&server)).await.unwrap();
    let expected = [
        RESOURCE_METADATA,
        ROOT_METADATA,
        "/.well-known/oauth-authorization-server/tenant",
        "/.well-known/openid-configuration/tenant",
        "/tenant/.well-known/openid-configuration",
    ];
    assert_eq!(server.get_paths()[1..6], expected);
    assert_eq!(server.get_field_values("/token", "resource"), [json!(server.origin)]);
}

#[tokio::test]
async fn metadata_url_from_challenge_is_used_and_stored() {
    let server = MockAuthServer::start().await;
    server.set_response("/moved", 200, server.take_response(RESOURCE_METADATA));
    server.set_redirect("/custom", "/moved");
    server.lock_state().challenge =
        Some(format!("Bearer resource_metadata=\"{}/custom\"", server.origin));
    let authorizer = create_interactive_authorizer(&server);
    send_request(server.url(), &authorizer).await.unwrap();
    report_rejection(&authorizer, 403, &["Bearer error=insufficient_scope, scope=write"], 1)
        .await
        .unwrap();
    assert_eq!(server.find_requests("/moved").len(), 2);
    assert!(server.find_requests(RESOURCE_METADATA).is_empty());
}

#[tokio::test]
async fn server_of_2025_03_26_is_also_issuer() {
    for has_metadata in [true, false] {
        let server = MockAuthServer::start().await;
        server.lock_state().challenge = None;
        server.take_response(RESOURCE_METADATA);
        let issuer = format!("{}/", server.origin);
        server.patch_response(
            ISSUER_METADATA,
            json!({"issuer": issuer, "code_challenge_methods_supported": null}),
        );
        if !has_metadata {
            server.take_response(ISSUER_METADATA);
        }
        let authorizer = create_interactive_authorizer(&server);
        send_request(server.url(), &authorizer).await.unwrap();
        server.expire_token();
        send_request(server.url(), &authorizer).await.unwrap();
        assert_eq!(
            server.get_field_values("/token", "grant_type"),
            ["authorization_code", "refresh_token"]
        );
        assert_eq!(server.get_field_values("/authorize", "resource"), [server.url().as_str()]);
    }
}

#[tokio::test]
async fn resource_must_be_prefix_of_server_url() {
    let (server, other_server) = (MockAuthServer::start().await, MockAuthServer::start().await);
    let build_url = |suffix| format!("{}{suffix}", server.origin);
    for resource in [
        other_server.url().into(),
        build_url("/mc"),
        build_url("/mcp/deeper"),
        build_url("/mcp?tenant=b"),
    ] {
        server.patch_response(RESOURCE_METADATA, json!({"resource": resource}));
        assert_fails(
            create_interactive_authorizer(&server).login().await,
            "token for another resource",
        );
    }
    assert!(server.find_requests("/authorize").is_empty());

    let accepted = [
        build_url(""),
        build_url("/"),
        build_url("/mcp/"),
        build_url("/mcp").replace("http", "HTTP"),
    ];
    for resource in &accepted {
        server.patch_response(RESOURCE_METADATA, json!({"resource": resource}));
        create_interactive_authorizer(&server).login().await.unwrap();
    }
    assert_eq!(
        server.get_field_values("/authorize", "resource"),
        accepted.map(|resource| json!(resource))
    );
}

#[tokio::test]
async fn invalid_metadata_fails_login_before_prompt() {
    for case_index in 0.. {
        let server = MockAuthServer::start().await;
        // The mock's own port, under an address that is not loopback.
        let http_origin = server.origin.replace("127.0.0.1", "0.0.0.0");
        let cases = [
            (ISSUER_METADATA, "issuer", json!(format!("{}/x", server.origin)), "expected the"),
            (ISSUER_METADATA, "code_challenge_methods_supported", json!(null), "PKCE"),
            (ISSUER_METADATA, "code_challenge_methods_supported", json!(["plain"]), "PKCE"),
            (ISSUER_METADATA, "token_endpoint", json!(null), "missing field `token_endpoint`"),
            (ISSUER_METADATA, "token_endpoint", json!(http_origin), "https is required"),
            (ISSUER_METADATA, "registration_endpoint", json!(http_origin), "https is required"),
            (ISSUER_METADATA, "registration_endpoint", json!(null), "give its id"),
            (ISSUER_METADATA, "authorization_endpoint", json!("about:blank"), "https is required"),
            (ISSUER_METADATA, "padding", json!("x".repeat(1 << 20)), "more than 1048576 bytes"),
            (RESOURCE_METADATA, "authorization_servers", json!([]), "no authorization server"),
            (RESOURCE_METADATA, "authorization_servers", json!([http_origin]), "https is required"),
            (RESOURCE_METADATA, "authorization_servers", json!(["nonsense"]), "invalid URL"),
        ];
        let Some((path, name, value, expected)) = cases.get(case_index) else { break };
        server.patch_response(path, json!({*name: value}));
        assert_fails(create_interactive_authorizer(&server).login().await, expected);
        assert!(server.find_requests("/authorize").is_empty());
    }
}

#[tokio::test]
async fn outage_or_redirect_loop_does_not_cause_fallback() {
    let server = MockAuthServer::start().await;
    server.set_response(RESOURCE_METADATA, 503, json!({}));
    assert_fails(create_interactive_authorizer(&server).login().await, "HTTP 503");
    server.set_redirect(RESOURCE_METADATA, RESOURCE_METADATA);
    assert_fails(
        create_interactive_authorizer(&server).login().await,
        "redirects more than 3 times",
    );
}

#[tokio::test]
async fn remote_server_requires_https_and_non_loopback_metadata() {
    let server = MockAuthServer::start().await;
    let challenge = format!("Bearer resource_metadata=\"{}{RESOURCE_METADATA}\"", server.origin);
    for (prefix, expected) in [("http://0.0.0.0", "https is"), ("https://0.0.0.0", "this machine")]
    {
        let url = server.url().as_str().replace("http://127.0.0.1", prefix).parse().unwrap();
        let authorizer = Authorizer::new(url, create_interactive_options(&Store::memory()));
        assert_eq!(get_token(&authorizer).await, None);
        assert_fails(report_rejection(&authorizer, 401, &[&challenge], 1).await, expected);
    }
    assert!(server.get_paths().is_empty());
}

#[tokio::test(start_paused = true)]
async fn unresponsive_server_times_out() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp?key=SECRET", listener.local_addr().unwrap());
    let authorizer =
        Authorizer::new(url.parse().unwrap(), create_interactive_options(&Store::memory()));
    assert_fails(authorizer.login().await, "timed out after 30 s");
}

#[tokio::test]
async fn login_needs_a_challenge_or_metadata() {
    let server = MockAuthServer::start().await;
    server.set_response("/mcp", 200, json!({}));
    create_interactive_authorizer(&server).login().await.unwrap();
    server.take_response(RESOURCE_METADATA);
    assert_fails(create_interactive_authorizer(&server).login().await, "asks for no bearer token");

    for path in ["/mcp", ISSUER_METADATA, "/register"] {
        server.take_response(path);
    }
    assert_fails(create_interactive_authorizer(&server).login().await, "may need a static header");
}
