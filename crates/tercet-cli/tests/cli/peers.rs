//! Models, servers and identity providers that deviate from the specification.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::sync::Mutex;

use serde_json::{Value, json};
use tercet::oauth::Url;
use tercet_testing::assert_contains;
use tercet_testing::http::{MockServer, Request, Response};

use crate::support::{Host, Process, TestProject};

const NULLABLE_CONFIG: &str = r#"
[databases.shop]
url = "demo:shop"
ad_hoc = true

[expose.echo]
description = "Returns its arguments."
tool = "echo"
sql = "SELECT :word AS word, :count AS count, :note AS note, :label AS label"
params.word = { type = "string" }
params.count = { type = "integer", default = 3 }
params.note = { type = "string", required = false }
params.label = { type = ["string", "null"], default = "none" }
"#;

#[test]
fn null_for_optional_argument_is_omitted() {
    let project = TestProject::with_files(&[("tercet.toml", NULLABLE_CONFIG)]);
    let mut host = Host::start(&mut project.build_command("serve --resources-as-tools"));
    for (tool, arguments, null_names) in [
        ("run_sql_query", json!({"query": "SELECT 1"}), &["database"][..]),
        ("describe_schema", json!({}), &["search", "tables", "filter", "offset", "database"]),
        ("list_resources", json!({}), &["cursor"]),
        ("echo", json!({"word": "a"}), &["count", "note"]),
    ] {
        let mut with_nulls = arguments.clone();
        null_names.iter().for_each(|name| with_nulls[name] = Value::Null);
        let expected = host.call_tool(tool, arguments);
        assert_ne!(expected["isError"], true, "{expected}");
        assert_eq!(host.call_tool(tool, with_nulls), expected);
    }
    let result = host.call_tool("echo", json!({"word": "a", "label": null}));
    assert_eq!(result["structuredContent"]["rows"], json!([["a", 3, null, null]]));
    let result = host.call_tool("echo", json!({"word": null}));
    assert_eq!(result["isError"], true);
    assert_contains(result, "`word`");
}

/// Responds as a handshake-revision server with the tool `work`, which it does not declare.
fn respond_as_mcp_server(request: &Request) -> Response {
    let message = request.parse_json();
    let result = match message["method"].as_str() {
        None => return Response::new(405),
        Some(_) if message["id"].is_null() => return Response::new(202),
        Some("initialize") => json!({"protocolVersion": "2025-11-25", "capabilities": {}}),
        Some("tools/list") => {
            json!({"tools": [{"name": "work", "inputSchema": {"type": "object"}}]})
        }
        Some("tools/call") => json!({"content": [{"type": "text", "text": "worked"}]}),
        Some(_) => json!({}),
    };
    let reply = json!({"jsonrpc": "2.0", "id": message["id"], "result": result, "error": null});
    Response::from_json(200, &reply)
}

#[test]
fn api_key_server_that_rejects_discovery_is_served() {
    let server = MockServer::start(|request| {
        let has_key = request.header("x-api-key").or(request.header("authorization")).is_some();
        match request.parse_json()["method"].as_str() {
            Some("initialize") if has_key => {
                respond_as_mcp_server(request).with_header("set-cookie", "replica=a")
            }
            _ if has_key && request.header("cookie") == Some("replica=a") => {
                respond_as_mcp_server(request)
            }
            _ => Response::new(401),
        }
    });
    let (project, url) = (TestProject::new(), format!("{}/mcp", server.url()));
    for header in ["X-Api-Key: test-key", "Authorization: Bearer test-key"] {
        let output = project.run_command(&format!("call work --from {url} -H '{header}'"));
        assert_eq!(output.expect_success().trim(), "worked");
        let mut host =
            Host::start(&mut project.build_command(&format!("serve {url} -H '{header}'")));
        assert_eq!(host.call_tool("work", json!({}))["content"][0]["text"], "worked");
    }
    project.run_command(&format!("list {url}")).expect_status(3, "tercet login");
}

/// Starts an MCP server with a multi-tenant issuer that follows the documented behaviour of
/// Microsoft Entra ID. Each access token is valid for one tool call.
fn start_entra_server() -> MockServer {
    let valid_token = Mutex::new((0, false));
    MockServer::start(move |request| {
        let origin = format!("http://{}", request.header("host").unwrap());
        let form = String::from_utf8_lossy(&request.body);
        let url = match request.path().ends_with("/token") {
            true => format!("{origin}/?{form}"),
            false => format!("{origin}{}", request.target),
        };
        let fields: HashMap<_, _> = Url::parse(&url).unwrap().query_pairs().into_owned().collect();
        let (serial, is_valid) = &mut *valid_token.lock().unwrap();
        let document = match request.path() {
            "/mcp" if *is_valid && request.head.contains(&format!("Bearer access-{serial}\r")) => {
                *is_valid = request.parse_json()["method"] != "tools/call";
                return respond_as_mcp_server(request);
            }
            "/mcp" => return Response::new(401).with_header("www-authenticate", "Bearer"),
            "/.well-known/oauth-protected-resource/mcp" => json!({
                "resource": format!("{origin}/mcp"),
                "authorization_servers": [format!("{origin}/organizations/v2.0")],
                "scopes_supported": ["api://app/mcp.tools"],
            }),
            "/organizations/v2.0/.well-known/openid-configuration" => json!({
                "issuer": format!("{origin}/{{tenantid}}/v2.0"),
                "authorization_endpoint": format!("{origin}/organizations/oauth2/v2.0/authorize"),
                "token_endpoint": format!("{origin}/organizations/oauth2/v2.0/token"),
                "scopes_supported": ["openid", "offline_access"],
            }),
            "/organizations/oauth2/v2.0/authorize" => {
                assert_eq!(fields["code_challenge_method"], "S256");
                assert_eq!(fields["scope"], "api://app/mcp.tools offline_access");
                let outcome = match fields.contains_key("resource") {
                    true => "error=invalid_target&error_description=AADSTS9010010",
                    false => "code=code",
                };
                let (target, state) = (&fields["redirect_uri"], &fields["state"]);
                let location = format!("{target}?state={state}&{outcome}");
                return Response::new(302).with_header("location", location);
            }
            "/organizations/oauth2/v2.0/token" if !fields.contains_key("resource") => {
                assert_eq!(fields["client_id"], "app");
                (*serial, *is_valid) = (*serial + 1, true);
                let token = format!("access-{serial}");
                json!({"access_token": token, "refresh_token": "refresh", "expires_in": 3599})
            }
            _ => return Response::new(404),
        };
        Response::from_json(200, &document)
    })
}

/// Runs `tercet login` with `arguments`, and acts as the browser. Returns the status and stderr.
fn run_login(project: &TestProject, arguments: &str) -> (i32, String) {
    let mut command = project.build_command(&format!("login --no-browser {arguments}"));
    let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
    let (mut stderr, mut text) = (BufReader::new(process.0.stderr.take().unwrap()), String::new());
    while stderr.read_line(&mut text).unwrap() > 0 {
        if let Some(url) = text.lines().last().filter(|line| line.starts_with("  http")) {
            let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
            agent.get(url.trim()).call().unwrap();
            stderr.read_to_string(&mut text).unwrap();
        }
    }
    (process.0.wait().unwrap().code().unwrap(), text)
}

#[test]
fn entra_login_names_its_options_and_applies_to_every_source() {
    let server = start_entra_server();
    let url = format!("{}/mcp", server.url());
    let project = TestProject::with_files(&[
        ("server.toml", &format!("[servers.work]\nurl = '{url}'")),
        ("override.toml", "[servers.work]\ntimeout = 30"),
        ("host.json", &json!({"mcpServers": {"work": {"type": "http", "url": url}}}).to_string()),
    ]);
    let login_directory = project.path_string("logins");
    let project = project.with_env("TERCET_LOGIN_DIR", &login_directory);
    let mut arguments = url.clone();
    for option in ["--assume-pkce", "--client-id", "--omit-resource"] {
        let (status, stderr) = run_login(&project, &arguments);
        assert_ne!(status, 0);
        assert_contains(stderr, option);
        arguments += &format!(" {option}{}", if option == "--client-id" { " app" } else { "" });
    }
    assert_eq!(run_login(&project, &arguments).0, 0);

    // Each call invalidates the token, so that the next process must refresh it.
    for (sources, tool) in [
        (&*url, "work"),
        (&url, "work"),
        ("server.toml", "work__work"),
        ("host.json override.toml", "work__work"),
    ] {
        let mut host = Host::start(&mut project.build_command(&format!("serve {sources}")));
        assert_eq!(host.call_tool(tool, json!({}))["content"][0]["text"], "worked", "{sources}");
    }
    assert_eq!(run_login(&project, &url).0, 0);
}
