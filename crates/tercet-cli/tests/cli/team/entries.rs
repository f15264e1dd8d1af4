//! An exception for one trigger of a declared entry also covers its other triggers.

use serde_json::json;
use tercet_testing::assert_contains;

use super::ANN;
use crate::support::{TERCET, TestProject};

fn create_project(scope: &str) -> TestProject {
    TestProject::with_team_config(&format!(
        "[expose.salary]
        description = 'What one person earns.'
        text = '{{person}} earns a fortune'
        params.person = {{}}
        tool = 'get_salary'
        resource = 'salaries://{{person}}'
        prompt = 'review_salary'
        [http]
        tokens.ann = {{ token = '{ANN}', scopes = ['staff'] }}
        [http.scopes.staff]
        {scope}"
    ))
}

/// Returns whether the tool, the resource and the prompt are accessible under `scope`.
fn try_triggers(scope: &str) -> [bool; 3] {
    let project = create_project(scope);
    let server = project.serve_http();
    let prompt = json!({ "name": "review_salary", "arguments": { "person": "bo" } });
    [
        server.call_tool(ANN, "get_salary", json!({ "person": "bo" })),
        server.get_reply(ANN, "resources/read", json!({ "uri": "salaries://bo" })),
        server.get_reply(ANN, "prompts/get", prompt),
    ]
    .map(|reply| reply.to_string().contains("a fortune"))
}

#[test]
fn exception_for_one_trigger_denies_other_triggers() {
    let allow_all = "tools = ['*']\nresources = ['*']\nprompts = ['*']";
    assert_eq!(try_triggers(allow_all), [true; 3]);
    for exception in [
        "except_tools = ['get_salary']",
        "except_prompts = ['review_*']",
        "except_resources = ['salaries://*']",
        "except_resources = ['salaries://bo']",
    ] {
        assert_eq!(try_triggers(&format!("{allow_all}\n{exception}")), [false; 3], "{exception}");
    }
}

#[test]
fn explicitly_allowed_trigger_remains_accessible() {
    let scope = "tools = ['*']\nexcept_tools = ['get_salary']
        resources = ['salaries://*']\nprompts = ['review_salary']";
    assert_eq!(try_triggers(scope), [false, true, true]);
}

#[test]
fn exception_without_server_prefix_is_rejected_at_load() {
    let project = create_project("tools = ['*']\nexcept_tools = ['run_sql_*']");
    let program = TERCET;
    let upstream = format!("[servers.inner]\ncommand = '{program}'\nargs = ['serve', '--demo']");
    project.edit_config("[http]", &format!("{upstream}\n[http]"));
    let output = project.build_http_command().output().unwrap();
    assert_contains(String::from_utf8_lossy(&output.stderr), "`inner__run_sql_query`");
}
