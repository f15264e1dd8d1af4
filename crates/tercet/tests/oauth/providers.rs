//! Logins at mocks of Google and Microsoft Entra ID, which deviate from the MCP specification.

use std::assert_matches;

use serde_json::{Value, json};
use tercet::oauth::{Authorizer, Error, Options, Store, fetch_signing_keys};

use crate::mock_server::{ISSUER_METADATA, MockAuthServer, RESOURCE_METADATA};
use crate::support::{
    MockUser, assert_fails, create_interactive_options, create_options, send_request,
};

const TENANT: &str = "aaaabbbb-0000-cccc-1111-dddd2222eeee";
const OTHER_TENANT: &str = "bbbbcccc-1111-dddd-2222-eeee3333ffff";
const CLIENT_ID: &str = "registered-client";

/// Starts a server whose resource metadata has a slash after the issuer. Like Google's, it lists
/// tools without a token, and has no dynamic registration.
async fn start_google() -> MockAuthServer {
    let server = MockAuthServer::start().await;
    let resource = json!({
        "authorization_servers": [format!("{}/", server.origin)],
        "scopes_supported": ["https://www.googleapis.com/auth/calendar"],
    });
    server.patch_response(RESOURCE_METADATA, resource);
    let metadata = json!({
        "registration_endpoint": null,
        "code_challenge_methods_supported": ["plain", "S256"],
        "token_endpoint_auth_methods_supported": ["client_secret_post", "client_secret_basic"],
        "authorization_response_iss_parameter_supported": true,
    });
    server.patch_response(ISSUER_METADATA, metadata);
    server
}

fn format_issuer(server: &MockAuthServer, tenant: &str) -> String {
    format!("{}/{tenant}/v2.0", server.origin)
}

/// Publishes metadata as Entra ID does: only at OpenID Connect's path under `tenant`, and without
/// PKCE or dynamic registration.
fn publish_entra_metadata(server: &MockAuthServer, tenant: &str, issuer: &str) {
    let metadata = json!({
        "issuer": issuer,
        "authorization_endpoint": format!("{}/authorize", server.origin),
        "token_endpoint": format!("{}/token", server.origin),
        "jwks_uri": format!("{}/keys", server.origin),
        "scopes_supported": ["openid", "profile", "email", "offline_access"],
        "token_endpoint_auth_methods_supported":
            ["client_secret_post", "private_key_jwt", "client_secret_basic"],
        "cloud_instance_name": "microsoftonline.com",
    });
    server.set_response(&format!("/{tenant}/v2.0/.well-known/openid-configuration"), 200, metadata);
}

/// Starts a server that lists the issuer of `listed_tenant`, whose metadata has `declared_tenant`.
async fn start_entra(listed_tenant: &str, declared_tenant: &str) -> MockAuthServer {
    let server = MockAuthServer::start().await;
    server.take_response(ISSUER_METADATA);
    let resource = json!({
        "authorization_servers": [format_issuer(&server, listed_tenant)],
        "scopes_supported": ["openid", "api://app/mcp.tools"],
    });
    server.patch_response(RESOURCE_METADATA, resource);
    publish_entra_metadata(&server, listed_tenant, &format_issuer(&server, declared_tenant));
    server
}

fn create_client_options(store: &Store) -> Options {
    create_interactive_options(store).client(CLIENT_ID, None)
}

/// Makes the redirect carry `iss`.
fn add_response_issuer(options: Options, iss: String) -> Options {
    options.interaction(MockUser(Box::new(move |query| format!("{query}&iss={iss}"))))
}

async fn log_in(server: &MockAuthServer, options: Options) -> Result<(), Error> {
    Authorizer::new(server.url(), options).login().await
}

/// Asserts that an authorizer with default options refreshes the login in `store` after a 401.
async fn assert_refreshes(server: &MockAuthServer, store: &Store) {
    server.expire_token();
    send_request(server.url(), &Authorizer::new(server.url(), create_options(store)))
        .await
        .unwrap();
    assert_eq!(server.get_field_values("/token", "grant_type").last().unwrap(), "refresh_token");
}

#[tokio::test]
async fn google_login_completes_and_requests_refresh_token() {
    let (server, store) = (start_google().await, Store::memory());
    server.set_response("/mcp", 200, json!({}));
    let options = create_options(&store).client(CLIENT_ID, Some("SECRET-client".into()));
    let options = options.issuer(&server.origin);
    log_in(&server, add_response_issuer(options.clone(), server.origin.clone())).await.unwrap();
    let fields = &server.find_requests("/authorize")[0].fields;
    assert_eq!([&fields["access_type"], &fields["prompt"]], ["offline", "consent"]);
    server.take_response("/mcp");
    assert_refreshes(&server, &store).await;

    // RFC 9207 allows no normalisation of the redirect's issuer.
    let options = add_response_issuer(options, format!("{}/", server.origin));
    assert_matches!(log_in(&server, options).await, Err(Error::IssuerMismatch { .. }));
}

#[tokio::test]
async fn issuer_may_differ_only_by_a_trailing_slash() {
    for (listed_path, declared_path, is_accepted) in [
        ("/", "", true),
        ("", "/", true),
        ("/realm/", "/realm", true),
        ("/realm", "/realm/", false),
        ("/realm", "", false),
        ("/", "/realm", false),
        ("", "//", false),
    ] {
        let server = MockAuthServer::start().await;
        let listed = format!("{}{listed_path}", server.origin);
        server.patch_response(RESOURCE_METADATA, json!({"authorization_servers": [listed]}));
        let mut metadata = server.take_response(ISSUER_METADATA);
        metadata["issuer"] = format!("{}{declared_path}", server.origin).into();
        let path = format!("{ISSUER_METADATA}{}", listed_path.trim_end_matches('/'));
        server.set_response(&path, 200, metadata);
        let result = log_in(&server, create_interactive_options(&Store::memory())).await;
        assert_eq!(result.is_ok(), is_accepted, "{listed_path:?} {declared_path:?}: {result:?}");
    }
}

#[tokio::test]
async fn undeclared_pkce_needs_an_option_that_the_login_stores() {
    let (server, store) = (start_entra(TENANT, TENANT).await, Store::memory());
    let result = log_in(&server, create_client_options(&store)).await;
    assert_matches!(result, Err(Error::PkceNotDeclared { .. }));
    assert!(server.find_requests("/authorize").is_empty());

    log_in(&server, create_client_options(&store).assume_pkce()).await.unwrap();
    let fields = &server.find_requests("/authorize")[0].fields;
    assert_eq!(fields["code_challenge_method"], "S256");
    assert_eq!(fields["scope"], "api://app/mcp.tools offline_access openid");
    assert_eq!((&fields["resource"], &fields["prompt"]), (&json!(server.url()), &Value::Null));
    assert_refreshes(&server, &store).await;
    log_in(&server, create_interactive_options(&store)).await.unwrap();

    // The exception does not follow the server to another issuer.
    let issuer = format_issuer(&server, OTHER_TENANT);
    publish_entra_metadata(&server, OTHER_TENANT, &issuer);
    server.patch_response(RESOURCE_METADATA, json!({"authorization_servers": [issuer]}));
    let result = log_in(&server, create_interactive_options(&store)).await;
    assert_matches!(result, Err(Error::PkceNotDeclared { .. }));
}

#[tokio::test]
async fn pkce_is_not_assumed_if_other_methods_are_declared() {
    let server = MockAuthServer::start().await;
    server.patch_response(ISSUER_METADATA, json!({"code_challenge_methods_supported": ["plain"]}));
    let options = create_interactive_options(&Store::memory()).assume_pkce();
    assert_fails(log_in(&server, options).await, "does not offer PKCE with S256");
}

#[tokio::test]
async fn response_issuer_must_be_a_permitted_tenant() {
    for (listed_tenant, response_tenant, is_accepted) in [
        ("organizations", TENANT, true),
        ("common", OTHER_TENANT, true),
        ("common", "{tenantid}", false),
        ("common", "a/b", false),
        (TENANT, TENANT, true),
        (TENANT, OTHER_TENANT, false),
    ] {
        let (server, store) = (start_entra(listed_tenant, "{tenantid}").await, Store::memory());
        let options = create_client_options(&store).assume_pkce();
        let options = add_response_issuer(options, format_issuer(&server, response_tenant));
        let result = log_in(&server, options).await;
        if is_accepted {
            result.unwrap();
            assert_refreshes(&server, &store).await;
        } else {
            assert_matches!(result, Err(Error::IssuerMismatch { .. }));
            assert!(server.find_requests("/token").is_empty());
        }
    }
}

#[tokio::test]
async fn issuer_template_must_match_the_listed_issuer() {
    let server = start_entra("common", "{tenantid}").await;
    for template in [
        "https://login.example.com/{tenantid}/v2.0".into(),
        "http://{tenantid}/common/v2.0".into(),
        format!("{}/{{tenantid}}", server.origin),
        format!("{}/{{tenantid}}/v1.0", server.origin),
        format!("{}/{{tenantid}}mon/v2.0", server.origin),
        format_issuer(&server, TENANT),
    ] {
        publish_entra_metadata(&server, "common", &template);
        let result = log_in(&server, create_client_options(&Store::memory()).assume_pkce()).await;
        assert_matches!(result, Err(Error::IssuerMismatch { .. }), "{template}");
    }
}

#[tokio::test]
async fn configured_issuer_selects_a_tenant_of_a_multi_tenant_issuer() {
    let (server, store) = (start_entra("organizations", "{tenantid}").await, Store::memory());
    let issuer = format_issuer(&server, TENANT);
    publish_entra_metadata(&server, TENANT, &issuer);
    let options = create_client_options(&store).assume_pkce().issuer(&issuer);
    let other_options = add_response_issuer(options.clone(), format_issuer(&server, OTHER_TENANT));
    assert_matches!(log_in(&server, other_options).await, Err(Error::IssuerMismatch { .. }));
    log_in(&server, options).await.unwrap();
    assert_refreshes(&server, &store).await;
    assert!(!server.get_paths().iter().any(|path| path.contains("organizations")));
}

#[tokio::test]
async fn omitted_resource_is_replaced_by_scopes_in_a_refresh() {
    let (server, store) = (start_entra(TENANT, TENANT).await, Store::memory());
    log_in(&server, create_client_options(&store).assume_pkce().omit_resource()).await.unwrap();
    assert_refreshes(&server, &store).await;
    assert_eq!(server.get_field_values("/authorize", "resource"), [Value::Null]);
    assert_eq!(server.get_field_values("/token", "resource"), [Value::Null, Value::Null]);
    assert_eq!(server.get_field_values("/token", "scope")[1], "api://app/mcp.tools openid");
}

#[tokio::test]
async fn shared_signing_keys_are_restricted_to_the_tenant() {
    let server = start_entra(TENANT, "{tenantid}").await;
    let keys = ["{tenantid}", TENANT, OTHER_TENANT]
        .map(|tenant| json!({"kty": "RSA", "issuer": format_issuer(&server, tenant)}));
    server.set_response("/keys", 200, json!({"keys": keys}));
    assert_eq!(fetch_signing_keys(&format_issuer(&server, TENANT), None).await.unwrap(), keys[..2]);

    publish_entra_metadata(&server, "common", &format_issuer(&server, "{tenantid}"));
    let result = fetch_signing_keys(&format_issuer(&server, "common"), None).await;
    assert_fails(result, "your tenant's id");
}
