//! OAuth authentication, for each kind of token and each method.

use serde_json::{Value, json};
use tercet_testing::jwt::{AUDIENCE, JwtIssuer, get_unix_time};
use tercet_testing::{assert_contains, wait_until};

use super::{ANN, BASE_CONFIG};
use crate::support::{HttpResponse, HttpServer, TestProject};

const METADATA: &str = "https://mcp.example.com/.well-known/oauth-protected-resource/mcp";

fn create_project(issuer: &JwtIssuer) -> TestProject {
    TestProject::with_team_config(&format!(
        "{BASE_CONFIG}
        [http]
        url = '{AUDIENCE}'
        oauth = {{ issuer = '{}', scopes = ['staff'] }}
        scopes.staff = {{ tools = ['get_hours'], resources = ['*'], prompts = ['*'] }}
        scopes.admin = {{ tools = ['*'] }}",
        issuer.url()
    ))
}

/// Sends every request of the stateless and the handshake revisions, and returns the responses.
fn send_all_requests(
    server: &HttpServer,
    token: &str,
    session: &str,
) -> Vec<(String, HttpResponse)> {
    let completion = json!({
        "ref": { "type": "ref/resource", "uri": "file:///docs/{+path}" },
        "argument": { "name": "path", "value": "" },
    });
    let read_params = json!({ "uri": "file:///docs/plan.md" });
    let lists = ["tools/list", "resources/list", "resources/templates/list", "prompts/list"];
    let common_requests = lists.map(|list| (list, json!({}))).into_iter().chain([
        ("tools/call", json!({ "name": "get_hours" })),
        ("resources/read", read_params.clone()),
        ("prompts/get", json!({ "name": "hours" })),
        ("completion/complete", completion),
    ]);
    let stateless_requests = common_requests.clone().chain([
        ("server/discover", json!({})),
        ("subscriptions/listen", json!({ "notifications": {} })),
    ]);
    let handshake_requests = common_requests.chain([
        ("initialize", json!({ "protocolVersion": "2025-11-25" })),
        ("ping", json!({})),
        ("logging/setLevel", json!({ "level": "error" })),
        ("resources/subscribe", read_params.clone()),
        ("resources/unsubscribe", read_params),
    ]);
    let session_headers = [("mcp-session-id", session)];
    let notification = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
    let raw_requests = [("POST /mcp", notification), ("GET /mcp", ""), ("DELETE /mcp", "")];
    (stateless_requests
        .map(|(method, params)| (method.into(), server.send_request(token, method, params))))
    .chain(handshake_requests.map(|(method, params)| {
        (format!("{method} in a session"), server.send_in_session(token, session, method, params))
    }))
    .chain(
        raw_requests.into_iter().map(|(line, body)| {
            (line.into(), server.send_http(line, token, &session_headers, body))
        }),
    )
    .collect()
}

#[test]
fn every_method_enforces_authentication() {
    let issuer = JwtIssuer::start();
    let project = create_project(&issuer);
    let server = project.serve_http();
    let invalid_token_error = r#"error="invalid_token""#;
    let session = format!("2025-11-25.00.{:032}", 0);
    for (token, status, error, reason) in [
        (String::new(), 401, "Bearer scope=", "needs a token"),
        ("a-guess".into(), 401, invalid_token_error, "not known"),
        (
            issuer.issue_token(json!({ "exp": get_unix_time() - 10 })),
            401,
            invalid_token_error,
            "expired",
        ),
        (
            issuer.issue_token(json!({ "aud": "https://other.example.com/mcp" })),
            401,
            invalid_token_error,
            "audience",
        ),
        (
            issuer.issue_token(json!({ "scope": "openid" })),
            403,
            r#"error="insufficient_scope""#,
            "scope",
        ),
    ] {
        for (request, reply) in send_all_requests(&server, &token, &session) {
            assert_eq!(reply.status, status, "{request}: {reason}");
            for expected in
                [error, r#"scope="staff""#, &format!(r#"resource_metadata="{METADATA}""#)]
            {
                assert_contains(reply.header("www-authenticate"), expected);
            }
            assert_contains(reply.read_text(), reason);
        }
    }
    for token in [&issuer.issue_token(json!({})), ANN] {
        let replies = send_all_requests(&server, token, &session);
        assert_eq!(replies.len(), 26);
        for (request, reply) in replies {
            assert!(matches!(reply.status, 200 | 202), "{request}: {}", reply.status);
            if reply.header("content-type") == "application/json" {
                assert!(reply.read_json().get("result").is_some(), "{request}");
            }
        }
    }
}

#[test]
fn claims_and_signature_are_validated() {
    let issuer = JwtIssuer::start();
    let project = create_project(&issuer);
    let server = project.serve_http();
    for (overrides, status) in [
        (json!({ "aud": ["other", AUDIENCE] }), 200),
        (json!({ "aud": format!("{AUDIENCE}/") }), 200),
        (json!({ "scope": null, "scp": ["staff"] }), 200),
        (json!({ "sub": null, "client_id": "robot" }), 200),
        (json!({ "aud": "https://mcp.example.com" }), 401),
        (json!({ "aud": [] }), 401),
        (json!({ "aud": null }), 401),
        (json!({ "iss": "https://other.example.com" }), 401),
        (json!({ "iss": null }), 401),
        (json!({ "exp": null }), 401),
        (json!({ "exp": "never" }), 401),
        (json!({ "exp": 1e300 }), 401),
        (json!({ "nbf": get_unix_time() + 600 }), 401),
        (json!({ "sub": null }), 401),
        (json!({ "cnf": { "jkt": "a key" } }), 401),
        (json!({ "scope": null }), 403),
        (json!({ "scope": "* admin Staff staffing" }), 403),
    ] {
        assert_eq!(
            server.get_status(&issuer.issue_token(overrides.clone())),
            status,
            "{overrides}"
        );
    }
    let get_signed_status =
        |key, header: Value| server.get_status(&issuer.sign_token(key, header, json!({})));
    assert_eq!(get_signed_status(1, json!({ "alg": "EdDSA" })), 200);
    assert_eq!(get_signed_status(2, json!({ "alg": "EdDSA", "kid": "1" })), 401);
    assert_eq!(get_signed_status(1, json!({ "alg": "EdDSA", "crit": ["new"], "new": 1 })), 401);
    for algorithm in ["none", "HS256", "ES256"] {
        assert_eq!(get_signed_status(1, json!({ "alg": algorithm, "kid": "1" })), 401);
    }
    let valid_token = issuer.issue_token(json!({ "scope": "staff admin" }));
    assert_eq!(server.list_source_tools(&valid_token), ["get_hours"]);
    assert_eq!(server.send_get(&format!("/mcp?access_token={valid_token}"), "").status, 401);

    project.edit_config("scopes = ['staff'] }", "scopes = ['staff'], algorithms = ['RS256'] }");
    wait_until(|| server.get_status(&valid_token) == 401);
}

#[test]
fn resource_metadata_requires_no_token() {
    let issuer = JwtIssuer::start();
    let project = create_project(&issuer);
    let server = project.serve_http();
    let expected = json!({
        "resource": AUDIENCE,
        "authorization_servers": [issuer.url()],
        "scopes_supported": ["staff"],
        "bearer_methods_supported": ["header"],
    });
    let get_metadata =
        |suffix| server.send_get(&format!("/.well-known/oauth-protected-resource{suffix}"), "");
    assert_eq!(
        (get_metadata("").read_json(), get_metadata("/mcp").read_json()),
        (expected.clone(), expected)
    );
    assert_eq!(get_metadata("/other").status, 404);
}

#[test]
fn keys_rotate_and_survive_issuer_outage() {
    let issuer = JwtIssuer::start();
    issuer.publish_keys(&[]);
    let project = create_project(&issuer);
    let server = project.serve_http();
    let sign_with = |key: u8| {
        issuer.sign_token(key, json!({ "alg": "EdDSA", "kid": key.to_string() }), json!({}))
    };
    let (old_token, new_token) = (sign_with(1), sign_with(2));
    assert_eq!((server.get_status(&old_token), server.send_get("/readyz", "").status), (503, 503));
    assert_eq!(server.get_status(ANN), 200);

    issuer.publish_keys(&[1]);
    wait_until(|| server.send_get("/readyz", "").status == 200);
    let stream = server.open_subscription(&old_token, json!({}));
    issuer.publish_keys(&[2]);
    assert_eq!(server.get_status(&new_token), 200);
    assert!(stream.read_events().is_empty());

    issuer.publish_keys(&[]);
    assert_eq!((server.get_status(&old_token), server.get_status(&new_token)), (401, 200));
}

#[test]
fn subscription_ends_when_token_expires() {
    let issuer = JwtIssuer::start();
    let project = create_project(&issuer);
    let server = project.serve_http();
    wait_until(|| server.send_get("/readyz", "").status == 200);
    let token = issuer.issue_token(json!({ "exp": get_unix_time() }));
    assert!(server.open_subscription(&token, json!({})).read_events().is_empty());
    wait_until(|| server.get_status(&token) == 401);
}

#[test]
fn session_stream_uses_scopes_of_its_own_token() {
    let issuer = JwtIssuer::start();
    let project = create_project(&issuer);
    project.edit_config("scopes = ['staff'] }", "scopes = ['staff', 'admin'] }");
    project.edit_config(
        "{ tools = ['*'] }",
        "{ resources = ['*'], except_resources = ['file:///docs/hr'] }",
    );
    let server = project.serve_http();
    let (wide_token, narrow_token) =
        (issuer.issue_token(json!({})), issuer.issue_token(json!({ "scope": "admin" })));
    let session = server.initialize_session(&wide_token).header("mcp-session-id").to_owned();
    server.send_in_session(
        &wide_token,
        &session,
        "resources/subscribe",
        json!({ "uri": "file:///docs/" }),
    );
    let mut stream =
        server.send_http("GET /mcp", &narrow_token, &[("mcp-session-id", &session)], "");

    let mut control_stream = server
        .open_subscription(&wide_token, json!({ "resourceSubscriptions": ["file:///docs/"] }));
    project.write("docs/hr/payroll.md", "two fortunes");
    assert_contains(control_stream.read_event().unwrap(), "payroll");
    project.write("docs/plan.md", "a new plan");
    assert_eq!(stream.read_event().unwrap()["params"]["uri"], "file:///docs/plan.md");
}

#[test]
fn scope_claim_replaces_the_standard_claims() {
    let issuer = JwtIssuer::start();
    for (claim, claims) in [
        ("roles", json!({ "roles": ["other", "staff"] })),
        ("permissions", json!({ "permissions": ["staff"] })),
        ("groups", json!({ "groups": "Support Team" })),
        ("realm_access.roles", json!({ "realm_access": { "roles": ["staff"] } })),
        (
            "resource_access.mcp.example.roles",
            json!({ "resource_access": { "mcp.example": { "roles": ["staff"] } } }),
        ),
        ("https://example.com/roles", json!({ "https://example.com/roles": ["staff"] })),
    ] {
        let project = create_project(&issuer);
        let settings = format!(
            "scopes = ['staff', 'Support Team'], scope_claim = '{claim}' }}
            scopes.'Support Team' = {{ tools = ['get_hours'] }}"
        );
        project.edit_config("scopes = ['staff'] }", &settings);
        let server = project.serve_http();
        assert_eq!(server.list_source_tools(&issuer.issue_token(claims)), ["get_hours"], "{claim}");
        // Each of these tokens has `staff` in its `scope`.
        for value in [json!(null), json!("former staff"), json!(["admin", 1]), json!(true)] {
            assert_eq!(server.get_status(&issuer.issue_token(json!({ claim: value }))), 403);
        }
        let response = server.send_request("", "tools/list", json!({}));
        assert!(!response.header("www-authenticate").contains("scope="));
    }
}

#[test]
fn ignored_role_claim_is_logged_with_its_setting() {
    let issuer = JwtIssuer::start();
    let project = create_project(&issuer);
    let server = project.serve_http();
    let token = issuer.issue_token(json!({ "scope": null, "roles": ["staff"] }));
    assert_eq!(server.get_status(&token), 403);
    wait_until(|| server.read_log().contains(r#"`scope_claim = "roles"`"#));
}

#[test]
fn issuer_with_tenant_placeholder_is_rejected() {
    let issuer = JwtIssuer::start();
    let project = create_project(&issuer);
    project.edit_config(issuer.url(), &format!("{}/{{tenantid}}/v2.0", issuer.url()));
    project.run_command("serve --listen 0").expect_status(2, "the id of the tenant");
}
