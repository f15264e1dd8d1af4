//! Client registration, the authorization request, and the code exchange.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tercet::oauth::{Authorizer, Error, Options, Store};

use crate::mock_server::{ISSUER_METADATA, MockAuthServer, RESOURCE_METADATA};
use crate::support::{
    MockUser, assert_fails, create_interactive_authorizer, create_interactive_options,
    create_options, get_token, send_request,
};

fn create_client_options(store: &Store) -> Options {
    create_interactive_options(store).client("mine", Some("SECRET-client".into()))
}

#[tokio::test]
async fn first_request_registers_and_logs_in() {
    let server = MockAuthServer::start().await;
    assert_eq!(
        send_request(server.url(), &create_interactive_authorizer(&server)).await.unwrap(),
        "SECRET-access-1"
    );
    let registration = json!({
        "client_name": "Tercet",
        "application_type": "native",
        "redirect_uris": ["http://127.0.0.1/callback"],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    assert_eq!(server.find_requests("/register")[0].fields, registration);
    assert_eq!(server.get_field_values("/authorize", "code_challenge_method"), ["S256"]);
    for path in ["/authorize", "/token"] {
        assert_eq!(server.get_field_values(path, "resource"), [server.url().as_str()]);
        assert_eq!(
            server.get_field_values(path, "client_id"),
            [format!("client of {}", server.origin)]
        );
    }
}

#[tokio::test]
async fn unattended_request_returns_login_required() {
    let server = MockAuthServer::start().await;
    let authorizer = Authorizer::new(server.url(), create_options(&Store::memory()));
    assert!(matches!(
        send_request(server.url(), &authorizer).await,
        Err(Error::LoginRequired { .. })
    ));
    assert_eq!(server.get_paths(), ["/mcp"]);
}

#[tokio::test]
async fn client_is_selected_in_specified_order() {
    let server = MockAuthServer::start().await;
    let document_url = format!("{}/client.json", server.origin.replace("http", "https"));
    let create_options = || {
        create_interactive_options(&Store::memory())
            .client_metadata_url(document_url.parse().unwrap())
    };
    Authorizer::new(server.url(), create_options()).login().await.unwrap();
    server.patch_response(ISSUER_METADATA, json!({"client_id_metadata_document_supported": true}));
    Authorizer::new(server.url(), create_options()).login().await.unwrap();
    Authorizer::new(server.url(), create_options().client("mine", None)).login().await.unwrap();
    let dynamic_id = format!("client of {}", server.origin);
    assert_eq!(
        server.get_field_values("/authorize", "client_id"),
        [&dynamic_id, &document_url, "mine"]
    );
}

#[tokio::test]
async fn client_secret_uses_supported_auth_method() {
    let basic_header = format!("Basic {}", BASE64_STANDARD.encode("mine:SECRET-client"));
    for (methods, header, field) in [
        (json!(null), Some(basic_header.as_str()), None),
        (json!(["none", "client_secret_post", "client_secret_basic"]), Some(&basic_header), None),
        (json!(["none", "client_secret_post"]), None, Some("SECRET-client")),
        (json!(["none"]), None, None),
    ] {
        let (server, store) = (MockAuthServer::start().await, Store::memory());
        server.patch_response(
            ISSUER_METADATA,
            json!({"token_endpoint_auth_methods_supported": methods}),
        );
        Authorizer::new(server.url(), create_client_options(&store)).login().await.unwrap();
        server.expire_token();
        // The refresh needs no options: the client is part of the login.
        send_request(server.url(), &Authorizer::new(server.url(), create_options(&store)))
            .await
            .unwrap();
        assert_eq!(
            server.get_field_values("/token", "client_secret"),
            [json!(field), json!(field)]
        );
        for request in server.find_requests("/token") {
            assert_eq!(
                request.headers.get("authorization").map(|value| value.to_str().unwrap()),
                header
            );
        }
    }
}

#[tokio::test]
async fn registration_response_is_applied() {
    let server = MockAuthServer::start().await;
    let registration =
        json!({"client_secret": "s", "token_endpoint_auth_method": "client_secret_post"});
    server.patch_response("/register", registration);
    create_interactive_authorizer(&server).login().await.unwrap();
    assert_eq!(server.get_field_values("/token", "client_secret"), ["s"]);

    server.set_response(
        "/register",
        400,
        json!({"error": "invalid_redirect_uri", "error_description": "No"}),
    );
    assert_fails(create_interactive_authorizer(&server).login().await, "invalid_redirect_uri: No");
}

#[tokio::test]
async fn code_is_exchanged_only_for_valid_redirect() {
    let server = MockAuthServer::start().await;
    server.patch_response(
        ISSUER_METADATA,
        json!({"authorization_response_iss_parameter_supported": true}),
    );
    let log_in = async |template: &str| {
        let template = template.replace("ISSUER", &server.origin);
        let user = MockUser(Box::new(move |query| template.replace("QUERY", query)));
        Authorizer::new(server.url(), create_options(&Store::memory()).interaction(user))
            .login()
            .await
    };
    for (query, expected) in [
        ("code=SECRET-code&iss=ISSUER", "`state`"),
        ("code=SECRET-code&iss=ISSUER&state=guess", "`state`"),
        ("QUERY", "`iss`"),
        ("QUERY&iss=ISSUER/", "expected the authorization server"),
        ("QUERY&iss=ISSUER&iss=other", "repeated"),
        ("QUERY&iss=other&error=SECRET", "expected the authorization server"),
        ("QUERY&iss=ISSUER&error=access_denied&error_description=%1B[2JNo", "denied: ?[2JNo"),
    ] {
        assert_fails(log_in(query).await, expected);
    }
    assert!(server.find_requests("/token").is_empty());
    log_in("QUERY&iss=ISSUER").await.unwrap();
}

#[tokio::test]
async fn token_response_is_parsed_leniently_but_validated() {
    let server = MockAuthServer::start().await;
    for valid_fields in [
        json!({"token_type": "bearer", "expires_in": "3600", "scope": ["a"]}),
        json!({"token_type": null, "expires_in": u64::MAX, "refresh_token": null}),
        json!({"expires_in": 0}),
    ] {
        server.lock_state().next_token = valid_fields;
        let authorizer = create_interactive_authorizer(&server);
        authorizer.login().await.unwrap();
        let issued_token = server.lock_state().access_token.clone();
        assert_eq!(get_token(&authorizer).await, issued_token);
    }
    for (invalid_fields, expected) in [
        (json!({"token_type": "DPoP"}), "other than a bearer token"),
        (json!({"access_token": "SECRET\r\nx: y"}), "other than a bearer token"),
        (json!({"access_token": ["SECRET"]}), "neither a token nor"),
    ] {
        server.lock_state().next_token = invalid_fields;
        assert_fails(create_interactive_authorizer(&server).login().await, expected);
    }
}

#[tokio::test]
async fn token_request_does_not_follow_redirect() {
    let (server, other_server) = (MockAuthServer::start().await, MockAuthServer::start().await);
    server.set_redirect("/token", &format!("{}/token", other_server.origin));
    assert_fails(
        create_interactive_authorizer(&server).login().await,
        "redirected a request that carries credentials",
    );
    assert!(other_server.get_paths().is_empty());
}

#[tokio::test]
async fn errors_and_debug_output_omit_secrets() {
    let server = MockAuthServer::start().await;
    let url = format!("{}?key=SECRET", server.url()).replace("//", "//me:SECRET@");
    let authorizer = Authorizer::new(url.parse().unwrap(), create_client_options(&Store::memory()));
    authorizer.login().await.unwrap();
    let header = authorizer.header().await.unwrap().unwrap();
    assert!(!format!("{authorizer:?} {header:?}").contains("SECRET"));

    let description = "SECRET-code is not for SECRET-client";
    server.set_response(
        "/token",
        401,
        json!({"error": "invalid_client", "error_description": description}),
    );
    assert_fails(authorizer.login().await, "invalid_client: *** is not for ***");
    assert_eq!(authorizer.header().await.unwrap(), Some(header));
}

#[tokio::test]
async fn new_issuer_receives_no_previous_credentials() {
    let (server, new_issuer) = (MockAuthServer::start().await, MockAuthServer::start().await);
    let authorizer = create_interactive_authorizer(&server);
    authorizer.login().await.unwrap();
    server.patch_response(RESOURCE_METADATA, json!({"authorization_servers": [new_issuer.origin]}));
    server.lock_state().access_token = Some("new".into());
    new_issuer.lock_state().next_token = json!({"access_token": "new"});

    assert_eq!(send_request(server.url(), &authorizer).await.unwrap(), "new");
    assert_eq!(new_issuer.get_field_values("/token", "grant_type"), ["authorization_code"]);
    assert_eq!(
        new_issuer.get_field_values("/token", "client_id"),
        [format!("client of {}", new_issuer.origin)]
    );
}

#[tokio::test]
async fn pre_registered_client_is_bound_to_its_issuer() {
    let (server, new_issuer, store) =
        (MockAuthServer::start().await, MockAuthServer::start().await, Store::memory());
    let authorizer = Authorizer::new(server.url(), create_client_options(&store));
    authorizer.login().await.unwrap();
    server.patch_response(
        RESOURCE_METADATA,
        json!({"authorization_servers": [new_issuer.origin, server.origin]}),
    );
    authorizer.login().await.unwrap();

    server.patch_response(RESOURCE_METADATA, json!({"authorization_servers": [new_issuer.origin]}));
    assert_fails(authorizer.login().await, "the client id belongs to");
    let pinned_options = create_client_options(&Store::memory()).issuer(&server.origin);
    assert_fails(
        Authorizer::new(server.url(), pinned_options).login().await,
        "expected the authorization",
    );
    assert_eq!(new_issuer.get_paths(), [ISSUER_METADATA]);
}
