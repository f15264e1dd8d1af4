//! Forwarding of an unknown protocol extension through the gateway.

use serde_json::{Value, json};
use tercet::tasks::EXTENSION_ID as TASKS;

use crate::support::{Host, TestProject, build_request, collect_field};

/// Makes the mock server use revision 2026-07-28, with the extension `com.example/jobs`.
const CASES: &str = r#"
    *'"server/discover"'*) reply '{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{},"extensions":{"com.example/jobs":{"limit":3}}}}' ;;
    *'"jobs/get"'*) reply '{"resultType":"complete","status":"done"}' ;;
"#;

/// Serves the mock server as `[servers.a]`, with `settings` added to that table.
fn start_gateway(settings: &str) -> (TestProject, Host) {
    let project = TestProject::with_mock_server(CASES);
    let config = format!("[servers.a]\ncommand = 'sh'\nargs = ['server']\n{settings}");
    project.write("tercet.toml", config).write("result", r#"{"resultType":"job","id":7}"#);
    let mut host = Host::start(&mut project.build_command("serve --budget 0 --offline"));

    // An upstream's extensions are unknown until its first listing.
    let reply = send_request(&mut host, "tools/list", json!({}));
    assert!(collect_field(&reply["result"]["tools"], "name").contains(&"call_tool"), "{reply}");
    (project, host)
}

/// Sends a request from a client that declares the extension, and returns the response.
fn send_request(host: &mut Host, method: &str, params: Value) -> Value {
    let mut request = build_request(1, method, params);
    request["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
        json!({ "extensions": { "com.example/jobs": {} } });
    host.send_message(&request);
    host.receive_message()
}

#[test]
fn extension_passes_through_gateway_with_budget() {
    let (_project, mut host) = start_gateway("");

    let reply = send_request(&mut host, "server/discover", json!({}));
    let expected = json!({ "com.example/jobs": { "limit": 3 }, TASKS: {} });
    assert_eq!(reply["result"]["capabilities"]["extensions"], expected, "{reply}");

    let reply = send_request(&mut host, "jobs/get", json!({ "id": 7 }));
    assert_eq!(reply["result"]["status"], "done", "{reply}");

    for call in
        [json!({ "name": "a__t" }), json!({ "name": "call_tool", "arguments": { "name": "a__t" } })]
    {
        let reply = send_request(&mut host, "tools/call", call);
        assert_eq!(reply["result"]["resultType"], "job", "{reply}");
        assert_eq!(reply["result"]["id"], 7, "{reply}");
    }
}

#[test]
fn server_with_tool_filter_exposes_no_extension() {
    let (_project, mut host) = start_gateway("deny = ['other']");

    let reply = send_request(&mut host, "server/discover", json!({}));
    assert_eq!(reply["result"]["capabilities"]["extensions"], json!({ TASKS: {} }), "{reply}");

    let reply = send_request(&mut host, "jobs/get", json!({ "id": 7 }));
    assert_eq!(reply["error"]["code"], -32601, "{reply}");
}
