//! The fixes and the capabilities of each kind of source.

use serde_json::json;
use tercet_testing::http::{MockServer, Response};
use tercet_testing::{assert_contains, assert_contains_all};

use super::{CONFIG, build_catalog, create_project, list_rules, run_check};
use crate::support::TestProject;

const ENTRIES: &str = "
[expose.read]
tool = 'get_order'
text = 'An order'
description = 'Shows what was bought.'
[expose.write]
tool = 'cancel_order'
command = ['true']
description = 'Stops a delivery.'
";

/// Returns the fix of the only finding on `sources`.
fn get_only_fix(project: &TestProject, sources: &str) -> String {
    let report = run_check(project, sources).1;
    assert_eq!(list_rules(&report).len(), 1, "{report:#}");
    report["findings"][0]["fix"].as_str().unwrap().into()
}

#[test]
fn fix_for_server_names_key_that_resolves_finding() {
    let project = create_project("");
    let description = "descriptions.t = 'Tells the time.'";
    project.write("tool", r#"{"name":"t","inputSchema":{"type":"object"}}"#);
    assert_contains(get_only_fix(&project, "-- sh server"), "through a `[servers.NAME]`");

    project.write("tercet.toml", CONFIG);
    assert_contains_all(get_only_fix(&project, ""), &["descriptions.TOOL", "`[servers.clock]`."]);
    project.write("tercet.toml", format!("{CONFIG}{description}"));
    assert_eq!(list_rules(&run_check(&project, "").1), [""; 0]);

    project.write(".mcp.json", r#"{"mcpServers":{"clock":{"command":"sh","args":["server"]}}}"#);
    assert_contains(get_only_fix(&project, ".mcp.json"), "`[servers.clock]`, without `command`");
    project.write("tercet.toml", format!("[servers.clock]\n{description}"));
    assert_eq!(list_rules(&run_check(&project, ".mcp.json tercet.toml").1), [""; 0]);
}

#[test]
fn fix_for_entry_names_key_that_resolves_finding() {
    let project = TestProject::new();
    project.write("tercet.toml", ENTRIES);
    assert_eq!(
        get_only_fix(&project, ""),
        "Set `use_when` and `avoid_when` under `[expose.read]`."
    );
    project.write("tercet.toml", ENTRIES.replace("text =", "use_when = 'the user asks'\ntext ="));
    assert_eq!(list_rules(&run_check(&project, "").1), [""; 0]);
}

#[test]
fn fix_for_saved_catalog_names_no_key() {
    let project = TestProject::new();
    project.write("saved.json", build_catalog(""));
    assert_contains(get_only_fix(&project, "saved.json"), "change the server and save it again");
}

#[test]
fn database_and_fetching_server_form_exfiltration_path_until_tool_is_denied() {
    let project = create_project("");
    let schema = json!({"type": "object", "properties": {"url": {"type": "string"}}});
    let tool = json!({"name": "t", "description": "Downloads a page.", "inputSchema": schema});
    project.write("tool", tool.to_string()).write("tercet.toml", CONFIG);
    assert_eq!(list_rules(&run_check(&project, "").1), [""; 0]);

    let report = run_check(&project, "--demo tercet.toml --html page.html").1;
    assert_eq!(list_rules(&report), ["exfiltration-path"]);
    assert_contains_all(&report["findings"][0]["message"], &["`clock__t`", "`run_sql_query`"]);
    assert_eq!(report["capabilities"][0]["tools"]["sendsData"], json!(["clock__t"]));
    assert_contains(project.read("page.html"), "sends data out 1");
    assert_contains(project.run_command("check").stdout, "  clock\n    reaches the network: t\n");

    project.write("tercet.toml", format!("{CONFIG}deny = ['t']"));
    assert!(
        !list_rules(&run_check(&project, "--demo tercet.toml").1).contains(&"exfiltration-path")
    );
}

#[test]
fn fix_for_api_names_key_that_resolves_finding() {
    let project = TestProject::new();
    let operation =
        json!({"operationId": "getPets", "summary": "Lists the stock.", "deprecated": true});
    let paths =
        json!({"/pets": {"get": operation}, "/time": {"get": {"summary": "Tells the hour."}}});
    let document =
        json!({"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}, "paths": paths});
    let config = "[apis.shop]\nspec = 'shop.json'\nurl = 'http://127.0.0.1:1'\n";
    project.write("shop.json", document.to_string()).write("tercet.toml", config);
    assert_contains(get_only_fix(&project, ""), "`deny = [\"TOOL\"]` under `[apis.shop]`");
    let operand = "shop.json --api-url http://127.0.0.1:1";
    assert_contains(get_only_fix(&project, operand), "under an `[apis.NAME]`");
    project.write("tercet.toml", format!("{config}deny = ['getPets']"));
    assert_eq!(list_rules(&run_check(&project, "").1), [""; 0]);
}

#[test]
fn api_whose_document_cannot_be_fetched_is_unreachable() {
    let (project, server) = (TestProject::new(), MockServer::start(|_| Response::new(503)));
    project.write("tercet.toml", format!("[apis.shop]\nspec = '{}/shop.json'", server.url()));
    let (status, report) = run_check(&project, "--demo tercet.toml");
    assert_eq!((status, list_rules(&report)), (3, vec!["unreachable"]));
}
