//! Where credentials go, and where they never appear.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tercet_openapi::{Api, Credential, Location, Settings};
use tercet_testing::assert_contains;
use tercet_testing::http::{MockServer, Request, Response};
use tercet_testing::provider::{call_tool, call_tool_json};

use super::{build_document, build_settings, get_tool, open_text};

const SECRET: &str = "s3cret/+value";

fn build_secured_document(method: &str, scheme: Value) -> Value {
    let parameters = json!([{ "name": "key", "in": "query" }, { "name": "filter", "in": "query" }]);
    let operation = json!({ "description": format!("Try {SECRET}."), "parameters": parameters, "security": [{ "other": [] }, { "main": [] }] });
    let mut document = build_document(method, "/a", operation);
    document["paths"]["/public"] = json!({ "get": { "operationId": "public", "security": [] } });
    document["components"]["securitySchemes"]["main"] = scheme;
    document
}

fn add_credential(mut settings: Settings, credential: Credential) -> Settings {
    settings.credentials.push(("main".into(), credential));
    settings
}

fn build_client(token_url: Option<&str>) -> Credential {
    let (client_id, client_secret) = ("client".into(), SECRET.into());
    let token_url = token_url.map(|url| url.parse().unwrap());
    Credential::Client { client_id, client_secret, token_url, scopes: vec!["a".into(), "b".into()] }
}

fn echo_request(request: &Request) -> Response {
    let status = if request.target.contains("filter") { 400 } else { 200 };
    Response::from_json(status, &json!({ "echo": request.head }))
}

#[tokio::test]
async fn each_scheme_is_sent_and_is_redacted_from_an_echo() {
    let token = Credential::Token(SECRET.into());
    let login = Credential::Basic { username: "ann".into(), password: SECRET.into() };
    let build_key = |position| json!({ "type": "apiKey", "in": position, "name": "key" });
    for (scheme, credential, expected) in [
        (build_key("header"), &token, format!("key: {SECRET}")),
        (build_key("cookie"), &token, format!("cookie: key={SECRET}")),
        (build_key("query"), &token, "?key=s3cret%2F%2Bvalue".into()),
        (
            json!({ "type": "http", "scheme": "Bearer" }),
            &token,
            format!("authorization: Bearer {SECRET}"),
        ),
        (
            json!({ "type": "basic" }),
            &login,
            "authorization: Basic YW5uOnMzY3JldC8rdmFsdWU=".into(),
        ),
    ] {
        let server = MockServer::start(echo_request);
        let settings = add_credential(build_settings(&server), credential.clone());
        let api =
            open_text(build_secured_document("get", scheme).to_string(), settings).await.unwrap();
        let outputs = [
            call_tool_json(&api, "run", json!({})).await,
            call_tool_json(&api, "run", json!({ "filter": 1 })).await,
            get_tool(&api, "run").await,
        ];
        assert_contains(&server.requests()[0].head, &expected);
        for output in outputs.map(|output| output.to_string()) {
            assert!(
                output.contains("[hidden]")
                    && !output.contains("s3cret")
                    && !output.contains("YW5u"),
                "{output}"
            );
        }
        assert!(!call_tool(&api, "public", json!({})).await.unwrap().contains("[hidden]"));
    }
}

#[tokio::test]
async fn argument_cannot_replace_a_configured_parameter() {
    let server = MockServer::start(echo_request);
    let mut settings = build_settings(&server);
    settings.query.push(("key".into(), SECRET.into()));
    let api =
        open_text(build_secured_document("get", json!({})).to_string(), settings).await.unwrap();
    assert!(get_tool(&api, "run").await["inputSchema"]["properties"]["key"].is_null());
    for arguments in [json!({ "key": "mine" }), json!({ "filter": { "key": "mine" } })] {
        assert_contains(call_tool(&api, "run", arguments).await.unwrap_err(), "`key`");
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn credentials_do_not_go_to_a_host_that_only_the_document_names() {
    let server = MockServer::start(echo_request);
    let mut document = build_document("get", "/a", json!({}));
    let variables = json!({ "port": { "default": server.address().port() } });
    document["servers"] = json!([{ "url": "http://127.0.0.1:{port}/v1/", "variables": variables }]);
    let mut settings = Settings::new("a");
    call_tool(&open_text(document.to_string(), settings.clone()).await.unwrap(), "run", json!({}))
        .await
        .unwrap();
    settings.headers.push(("X-Key".into(), SECRET.into()));
    let api = open_text(document.to_string(), settings).await.unwrap();
    assert_contains(
        call_tool(&api, "run", json!({})).await.unwrap_err(),
        "only the document names",
    );
    assert_eq!(Vec::from_iter(server.requests().iter().map(|request| &*request.target)), ["/v1/a"]);
}

#[tokio::test]
async fn credentials_go_to_the_origin_of_the_document_and_follow_no_redirect() {
    let other = MockServer::start(echo_request);
    let target = other.url().to_owned();
    let server =
        MockServer::start(move |request| match (request.path(), request.header("x-key")) {
            (_, None) => Response::new(401),
            ("/openapi.json", _) => {
                Response::from_json(200, &build_document("get", "/a", json!({})))
            }
            _ => Response::new(307).with_header("Location", &target),
        });
    let location = Location::Url(format!("{}/openapi.json", server.url()).parse().unwrap());
    let mut settings = Settings::new("a");
    settings.headers.push(("X-Key".into(), SECRET.into()));
    let api = Api::open(&location, settings.clone()).await.unwrap();
    assert_contains(call_tool(&api, "run", json!({})).await.unwrap_err(), "never follows");
    assert!(other.requests().is_empty());

    // The credentials are for the API, which is now elsewhere.
    settings.url = Some(other.url().parse().unwrap());
    assert_contains(Api::open(&location, settings).await.err().unwrap(), "401");
}

#[tokio::test]
async fn access_token_is_reused_and_only_a_read_is_repeated_after_its_revocation() {
    for (method, expected_count) in [("get", 4), ("post", 3)] {
        let (token_count, call_count) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let server = MockServer::start(move |request| match request.path() {
            "/token" => {
                let token = format!("issued-token-{}", token_count.fetch_add(1, Ordering::SeqCst));
                Response::from_json(200, &json!({ "access_token": token, "expires_in": 600 }))
            }
            _ if call_count.fetch_add(1, Ordering::SeqCst) == 1 => Response::new(401),
            _ => echo_request(request),
        });
        let scheme =
            json!({ "type": "oauth2", "flows": { "clientCredentials": { "tokenUrl": "/token" } } });
        let settings = add_credential(build_settings(&server), build_client(None));
        let api =
            open_text(build_secured_document(method, scheme).to_string(), settings).await.unwrap();
        assert_contains(call_tool(&api, "run", json!({})).await.unwrap(), "Bearer [hidden]");
        assert_eq!(call_tool(&api, "run", json!({})).await.is_ok(), method == "get");
        call_tool(&api, "run", json!({})).await.unwrap();

        let (grants, calls): (Vec<_>, Vec<_>) =
            server.requests().into_iter().partition(|request| request.path() == "/token");
        assert_eq!((grants.len(), calls.len()), (2, expected_count));
        assert_eq!(grants[0].body, b"grant_type=client_credentials&scope=a%20b");
        assert_eq!(calls.last().unwrap().header("authorization"), Some("Bearer issued-token-1"));
    }
}

#[tokio::test]
async fn credential_that_does_not_fit_the_document_is_rejected() {
    let (server, other) = (MockServer::start(echo_request), MockServer::start(echo_request));
    let oauth = json!({ "type": "oauth2", "flow": "application", "tokenUrl": other.url() });
    let open = async |scheme: &Value, credential| {
        let settings = add_credential(build_settings(&server), credential);
        open_text(build_secured_document("get", scheme.clone()).to_string(), settings).await
    };
    for (scheme, credential, expected) in [
        (&oauth, build_client(None), "Only the document names the token URL"),
        (&json!({ "type": "basic" }), Credential::Token(SECRET.into()), "`username`"),
        (&Value::Null, Credential::Token(SECRET.into()), "no security scheme `main`"),
    ] {
        assert_contains(open(scheme, credential).await.err().unwrap(), expected);
    }
    assert!(open(&oauth, build_client(Some(other.url()))).await.is_ok());
}

#[tokio::test]
async fn redaction_decodes_json_strings_and_keeps_numbers() {
    let body = r#"{"key":"s3cret\/\u002Bvalue","account":12345678,"pin":4321,"total":943219}"#;
    let server = MockServer::start(move |_| {
        Response::new(200).with_header("Content-Type", "application/json").with_body(body)
    });
    let mut settings = build_settings(&server);
    let headers = [("X-Custom", SECRET), ("X-Account", "12345678"), ("X-Key", "4321")];
    settings.headers.extend(headers.map(|(name, value)| (name.into(), value.into())));
    let api =
        open_text(build_document("get", "/a", json!({})).to_string(), settings).await.unwrap();
    let expected =
        json!({ "key": "[hidden]", "account": 12345678, "pin": "[hidden]", "total": 943219 });
    assert_eq!(call_tool_json(&api, "run", json!({})).await["structuredContent"], expected);
}
