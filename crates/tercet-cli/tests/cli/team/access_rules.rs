//! Access rules for built-in sources, and isolation of sessions and request state between callers.

use std::process::Command;

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use super::{ANN, BASE_CONFIG, ROOT};
use crate::support::TestProject;

const STAFF: &str = "
[http.scopes.staff]
tools = ['get_hours', '*_resource*']
resources = ['*']
except_resources = ['file:///docs/hr', 'file:///docs/*.key', 'db://shop/tables/customers']
prompts = ['*']
";

fn create_git_project() -> TestProject {
    let project = TestProject::with_team_config(
        &format!("{BASE_CONFIG}{STAFF}")
            .replace("path = \"docs\"", "path = 'docs'\nhistory = true"),
    );
    assert!(
        Command::new("git")
            .args(["init", "-q"])
            .arg(project.path("docs"))
            .status()
            .unwrap()
            .success()
    );
    project
}

#[test]
fn no_method_exposes_denied_items() {
    let project = create_git_project();
    let server = project.serve_http_with(|command| command.arg("--resources-as-tools"));
    let read = |uri: &str| ("resources/read", json!({ "uri": uri }));
    let tool = |name: &str, arguments: Value| {
        ("tools/call", json!({ "name": name, "arguments": arguments }))
    };
    let review = |code: &str| {
        ("prompts/get", json!({ "name": "code_review", "arguments": { "code": code } }))
    };
    let complete = |reference: Value, name: &str, value: &str| {
        (
            "completion/complete",
            json!({ "ref": reference, "argument": { "name": name, "value": value } }),
        )
    };
    let template = |uri: &str| json!({ "type": "ref/resource", "uri": uri });
    for ((method, params), secret) in [
        (("tools/list", json!({})), "get_salaries"),
        (tool("get_salaries", json!({})), "fortune"),
        (tool("get_salarie", json!({})), "get_salaries"),
        (("resources/list", json!({})), "payroll"),
        (("resources/templates/list", json!({})), "git://"),
        (read("file:///docs/hr/payroll.md"), "fortune"),
        (read("file:///docs/%68r%2Fpayroll.md"), "fortune"),
        (read("file:///docs/hr"), "fortune"),
        (read("file:///docs/"), "payroll"),
        (read("file:///docs/"), "docs/hr"),
        (read("git://docs/diff"), "fortune"),
        (read("db://shop/tables/CUSTOMERS"), "CREATE"),
        (read("db://shop/schema"), "customers"),
        (tool("list_resources", json!({})), "payroll"),
        (tool("read_resource", json!({ "uri": "file:///docs/hr/payroll.md" })), "fortune"),
        (tool("read_resource", json!({ "uri": "file:///docs/" })), "docs/hr"),
        (review("hr/payroll.md"), "fortune"),
        (review("."), "fortune"),
        (review("uncommitted"), "fortune"),
        (
            ("prompts/get", json!({ "name": "analyze", "arguments": { "question": "?" } })),
            "customers",
        ),
        (complete(template("file:///docs/{+path}"), "path", ""), "hr/"),
        (complete(template("file:///docs/{+path}"), "path", "pay"), "payroll"),
        (complete(template("db://shop/tables/{table}"), "table", ""), "customers"),
        (
            complete(json!({ "type": "ref/prompt", "name": "code_review" }), "code", "pay"),
            "payroll",
        ),
    ] {
        assert_contains(server.get_reply(ROOT, method, params.clone()), secret);
        let session = server.initialize_session(ANN).header("mcp-session-id").to_owned();
        let session_reply =
            server.send_in_session(ANN, &session, method, params.clone()).read_text();
        for reply in [server.get_reply(ANN, method, params.clone()).to_string(), session_reply] {
            assert!(!reply.contains(secret), "{method} {params}: {reply}");
        }
    }
    for ((method, params), expected) in [
        (read("file:///docs/"), "the plan"),
        (read("db://shop/tables/orders"), "CREATE"),
        (review("plan.md"), "the plan"),
        (tool("read_resource", json!({ "uri": "file:///docs/plan.md" })), "the plan"),
        (complete(json!({ "type": "ref/prompt", "name": "code_review" }), "code", "pl"), "plan.md"),
    ] {
        assert_contains(server.get_reply(ANN, method, params), expected);
    }
}

#[test]
fn directory_excludes_secret_files() {
    let config = format!(
        "{BASE_CONFIG}{STAFF}[http]\nstate_key_file = 'docs/state'\naudit.file = 'docs/audit'"
    );
    let project = TestProject::with_team_config(&config);
    project.write("docs/state", "k".repeat(32));
    let server = project.serve_http();
    let listing = server.get_reply(ROOT, "resources/list", json!({})).to_string();
    for name in ["ann.txt", "state", "audit"] {
        let uri = format!("file:///docs/{name}");
        assert!(!listing.contains(&uri), "{listing}");
        assert_contains(
            server.get_reply(ROOT, "resources/read", json!({ "uri": uri })),
            "not found",
        );
    }
}

#[test]
fn subscriber_is_not_notified_of_denied_file() {
    let project = TestProject::with_team_config(&format!("{BASE_CONFIG}{STAFF}"));
    let server = project.serve_http();
    let filter =
        json!({ "resourceSubscriptions": ["file:///docs/", "file:///docs/hr/payroll.md"] });
    let (mut ann_stream, mut root_stream) =
        (server.open_subscription(ANN, filter.clone()), server.open_subscription(ROOT, filter));
    project.write("docs/hr/payroll.md", "two fortunes");
    assert_contains(root_stream.read_event().unwrap(), "payroll");
    project.write("docs/plan.md", "a new plan");
    assert_eq!(ann_stream.read_event().unwrap()["params"]["uri"], "file:///docs/plan.md");
}

#[test]
fn session_id_grants_nothing_to_other_caller() {
    let project = TestProject::with_team_config(&format!("{BASE_CONFIG}{STAFF}"));
    let server = project.serve_http();
    let session = server.initialize_session(ROOT).header("mcp-session-id").to_owned();
    let call = |token| {
        server.send_in_session(token, &session, "tools/call", json!({ "name": "get_salaries" }))
    };
    assert_contains(call(ANN).read_text(), "Unknown tool");
    server.send_http("DELETE /mcp", ANN, &[("mcp-session-id", &session)], "");
    assert_contains(call(ROOT).read_text(), "a fortune");
}

#[test]
fn input_request_resumes_on_replica_with_same_key_and_caller() {
    let project = TestProject::with_team_config(
        &format!("{BASE_CONFIG}{STAFF}").replace("prompt = \"hours\"", "confirm = true"),
    );
    let start_replica =
        || project.serve_http_with(|command| command.env("TERCET_STATE_KEY", "k".repeat(32)));
    let (first, second, other_key_server) =
        (start_replica(), start_replica(), project.serve_http());
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} } });
    let mut params = json!({ "name": "get_hours", "_meta": meta });
    let input_request = first.get_reply(ANN, "tools/call", params.clone())["result"].take();
    params["requestState"] = input_request["requestState"].clone();
    params["inputResponses"] =
        json!({ "confirm": { "action": "accept", "content": { "confirm": true } } });

    assert_contains(second.get_reply(ANN, "tools/call", params.clone()), "9 to 5");
    assert_contains(
        second.get_reply(ROOT, "tools/call", params.clone()),
        "was not issued for this request",
    );
    assert_contains(
        other_key_server.get_reply(ANN, "tools/call", params),
        "was not issued for this request",
    );
}

#[test]
fn code_review_treats_denied_items_as_missing() {
    let project = create_git_project();
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=A", "-c", "user.email=a@example.com"])
            .args(arguments.split(' '));
        assert!(git.current_dir(project.path("docs")).status().unwrap().success());
    };
    ["add plan.md", "commit -q -m Plan", "branch layoffs"].into_iter().for_each(git);
    let server = project.serve_http();
    let review = |code: &str| {
        server.get_reply(
            ANN,
            "prompts/get",
            json!({ "name": "code_review", "arguments": { "code": code } }),
        )
    };
    let missing_reply = review("hr/nothing.md");
    assert_contains(&missing_reply, "names no file");
    for code in ["hr/payroll.md", "hr", "hs", "layoffs", "hirings", "file:///docs/payroll.key"] {
        assert_eq!(review(code), missing_reply, "{code}");
    }
    assert_contains(review("."), "the plan");
    assert_contains(review("let a = 1;\nlet b = 2;"), "let b");

    let complete_branches = |token| {
        let reference = json!({ "type": "ref/prompt", "name": "code_review" });
        let params = json!({ "ref": reference, "argument": { "name": "code", "value": "lay" } });
        server.get_reply(token, "completion/complete", params)["result"]["completion"]["values"]
            .take()
    };
    assert_eq!((complete_branches(ROOT), complete_branches(ANN)), (json!(["layoffs"]), json!([])));
    project.edit_config("'file:///docs/hr', 'file:///docs/*.key', ", "");
    wait_until(|| complete_branches(ANN) == json!(["layoffs"]));
}

#[test]
fn double_star_exception_matches_every_depth() {
    let project = TestProject::with_team_config(
        &format!("{BASE_CONFIG}{STAFF}").replace("/*.key", "/**/*.key"),
    );
    project.write("docs/a/b/payroll.key", "a fortune");
    let listing = project.serve_http().get_reply(ANN, "resources/list", json!({})).to_string();
    assert!(listing.contains("plan.md") && !listing.contains("payroll"), "{listing}");
}

#[cfg(unix)]
#[test]
fn exception_with_filesystem_path_is_rejected() {
    let project = TestProject::with_team_config(&format!("{BASE_CONFIG}{STAFF}"));
    project
        .edit_config("file:///docs/hr", &format!("file://{}", project.path("docs/hr").display()));
    let output = project.build_http_command().output().unwrap();
    assert_contains(String::from_utf8_lossy(&output.stderr), "Write `file:///docs/hr`");
}
