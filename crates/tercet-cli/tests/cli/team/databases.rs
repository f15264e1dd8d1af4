//! A scope's `db://` patterns also limit ad hoc SQL.

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use super::{ANN, ROOT};
use crate::support::{HttpServer, TERCET, TestProject, create_database};

const SQL_TOOLS: &str = "tools = ['run_sql_query', 'describe_schema']";

/// Creates a project with two databases, and the token `ann` with each scope in `scopes`.
fn create_project(scopes: &[&str]) -> TestProject {
    let names: Vec<_> = (0..scopes.len()).map(|index| format!("scope{index}")).collect();
    let mut config = format!(
        "databases.support = {{ url = 'support.db', ad_hoc = true }}
        databases.finance = {{ url = 'finance.db', ad_hoc = true }}
        [http.tokens]
        root = {{ token = '{ROOT}', scopes = ['*'] }}
        ann = {{ token = '{ANN}', scopes = {names:?} }}\n"
    );
    for (name, keys) in names.iter().zip(scopes) {
        config += &format!("[http.scopes.{name}]\n{keys}\n");
    }
    let project = TestProject::with_team_config(&config);
    create_database(&project.path("support.db"), "CREATE TABLE t AS SELECT 'a ticket' AS x");
    create_database(&project.path("finance.db"), "CREATE TABLE t AS SELECT 'a salary' AS payroll");
    project
}

fn query_database(server: &HttpServer, database: &str) -> Value {
    server.call_tool(
        ANN,
        "run_sql_query",
        json!({ "database": database, "query": "SELECT * FROM t" }),
    )
}

#[track_caller]
fn assert_rejected_at_load(project: &TestProject, expected: &str) {
    let output = project.build_http_command().output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_contains(String::from_utf8_lossy(&output.stderr), expected);
}

#[test]
fn sql_accesses_only_databases_in_scope() {
    for resources in [
        "resources = ['db://support/*']",
        "resources = ['db://support/']",
        "resources = ['db://support/schema']",
        "resources = ['*']\nexcept_resources = ['db://finance']",
        "resources = ['db://*']\nexcept_resources = ['db://finance/tables/*']",
    ] {
        let project = create_project(&[&format!("{SQL_TOOLS}\nprompts = ['*']\n{resources}")]);
        let server = project.serve_http();
        assert_contains(query_database(&server, "support"), "a ticket");
        assert_contains(server.call_tool(ANN, "describe_schema", json!({})), "CREATE TABLE");
        let denied = query_database(&server, "finance");
        assert_eq!(denied["result"]["isError"], true, "{resources}: {denied}");
        assert_eq!(denied, query_database(&server, "absent"));

        let reference = json!({ "type": "ref/prompt", "name": "analyze" });
        let completion =
            json!({ "ref": reference, "argument": { "name": "database", "value": "" } });
        let analyze = json!({ "name": "analyze", "arguments": { "question": "?" } });
        for reply in [
            denied,
            server.call_tool(ANN, "describe_schema", json!({ "database": "finance" })),
            server.get_reply(ANN, "tools/list", json!({})),
            server.get_reply(ANN, "completion/complete", completion),
            server.get_reply(ANN, "prompts/get", analyze),
        ] {
            let reply = reply.to_string();
            assert_contains(&reply, "support");
            assert!(!reply.contains("finance") && !reply.contains("payroll"), "{reply}");
        }
        assert_contains(server.get_reply(ROOT, "tools/list", json!({})), "finance");
    }
}

#[test]
fn budget_tools_access_only_databases_in_scope() {
    let project = create_project(&[&format!("{SQL_TOOLS}\nresources = ['db://support/*']")]);
    let server = project.serve_http_with(|command| command.args(["--budget", "1", "--offline"]));
    for (token, is_visible) in [(ROOT, true), (ANN, false)] {
        let results = server.call_tool(token, "search_tools", json!({ "query": "run_sql_query" }));
        assert_eq!(results.to_string().contains("finance"), is_visible, "{results}");
        let arguments = json!({ "database": "finance", "query": "SELECT * FROM t" });
        let call = json!({ "name": "run_sql_query", "arguments": arguments });
        let reply = server.call_tool(token, "call_tool", call);
        assert_eq!(reply.to_string().contains("a salary"), is_visible, "{reply}");
    }
}

#[test]
fn caller_scopes_are_combined() {
    let support = "resources = ['db://support/*']";
    let support_sql = &format!("{SQL_TOOLS}\n{support}");
    for (scopes, reaches_finance) in [
        (&[SQL_TOOLS][..], true),
        (&[SQL_TOOLS, support], false),
        (&[support_sql, "resources = ['db://finance/*']"], false),
        (&[support_sql, SQL_TOOLS], true),
    ] {
        let project = create_project(scopes);
        let server = project.serve_http();
        assert_contains(query_database(&server, "support"), "a ticket");
        let reply = query_database(&server, "finance").to_string();
        assert_eq!(reply.contains("a salary"), reaches_finance, "{scopes:?}: {reply}");
    }
}

#[test]
fn table_rule_that_sql_can_bypass_is_rejected_at_load() {
    for scope in [
        "tools = ['*']\nresources = ['*']\nexcept_resources = ['db://finance/tables/t']",
        "tools = ['describe_schema']\nresources = ['*']\nexcept_resources = ['db://*/tables/t']",
        "tools = ['run_sql_query']\nresources = ['db://finance/tables/other']",
    ] {
        assert_rejected_at_load(&create_project(&[scope]), "hides a part of `db://finance/`");
    }
}

#[test]
fn table_exception_in_live_edit_revokes_sql() {
    let project = create_project(&[&format!("{SQL_TOOLS}\nresources = ['*']")]);
    let server = project.serve_http();
    assert_contains(query_database(&server, "finance"), "a salary");
    project.edit_config("resources =", "except_resources = ['db://finance/tables/t']\nresources =");
    wait_until(|| server.get_status(ANN) == 403);
}

#[test]
fn denied_database_sharing_permitted_file_is_rejected_at_load() {
    let project = create_project(&[&format!("{SQL_TOOLS}\nresources = ['db://support/*']")]);
    project.edit_config("'support.db'", "'./finance.db'");
    assert_rejected_at_load(&project, "would still reach");
}

#[test]
fn denied_database_of_upstream_sql_tool_is_rejected_at_load() {
    let project = create_project(&["tools = ['inner__*']\nresources = ['db://support/*']"]);
    let program = TERCET;
    let upstream =
        format!("servers.inner = {{ command = '{program}', args = ['serve', '--demo'] }}");
    project.edit_config("[http.tokens]", &format!("{upstream}\n[http.tokens]"));
    assert_rejected_at_load(&project, "`db://shop/` of another server");
}

#[test]
fn audit_record_names_database() {
    let project = create_project(&[&format!("{SQL_TOOLS}\nresources = ['db://support/*']")]);
    let server = project.serve_http();
    server.call_tool(ANN, "run_sql_query", json!({ "query": "SELECT 1" }));
    query_database(&server, "finance");
    let list_calls = || {
        let log = server.read_log();
        let lines = log.lines().filter_map(|line| line.parse::<Value>().ok());
        Vec::from_iter(lines.map(|line| json!([line["database"], line["outcome"]])))
    };
    wait_until(|| list_calls().len() == 2);
    assert_eq!(list_calls(), [json!(["support", "ok"]), json!(["finance", "denied"])]);
}

#[test]
fn databases_key_limits_tools_and_resources() {
    for resources in ["resources = []", "resources = ['*']", "resources = ['db://finance/*']"] {
        let project = create_project(&[&format!("{SQL_TOOLS}\ndatabases = ['sup*']\n{resources}")]);
        let server = project.serve_http();
        assert_contains(query_database(&server, "support"), "a ticket");
        assert_eq!(query_database(&server, "finance"), query_database(&server, "absent"));
        for reply in [
            server.get_reply(ANN, "tools/list", json!({})),
            server.get_reply(ANN, "resources/list", json!({})),
            server.get_reply(ANN, "resources/templates/list", json!({})),
        ] {
            assert!(!reply.to_string().contains("finance"), "{reply}");
        }
        for uri in ["db://finance/schema", "db://%66inance/tables/t", "db://support/schema"] {
            let reply = server.get_reply(ANN, "resources/read", json!({ "uri": uri })).to_string();
            let is_readable = uri.contains("support") && resources.contains("'*'");
            assert_eq!(reply.contains("CREATE TABLE"), is_readable, "{resources}: {reply}");
        }
    }
}

#[test]
fn unenforceable_database_keys_are_rejected_at_load() {
    for (keys, expected) in [
        ("databases = ['suport']", "Did you mean `support`?"),
        ("database_role = 'agent'", "is SQLite, which has no roles"),
    ] {
        assert_rejected_at_load(&create_project(&[&format!("{SQL_TOOLS}\n{keys}")]), expected);
    }
}

#[test]
fn declared_sql_binds_the_caller_and_has_its_own_limits() {
    let project = create_project(&["tools = ['*']"]);
    let entries = "[expose.me]
        database = 'support'
        tool = 'me'
        max_rows = 1
        sql = 'SELECT :caller UNION ALL SELECT 2'
        [expose.endless]
        database = 'support'
        tool = 'endless'
        timeout = 0.05
        sql = 'WITH c(n) AS (SELECT 1 UNION ALL SELECT n FROM c) SELECT count(*) FROM c'
        [http.tokens]";
    project.edit_config("[http.tokens]", entries);
    let server = project.serve_http();
    let result = &server.call_tool(ANN, "me", json!({}))["result"]["structuredContent"];
    assert_eq!((&result["rows"], &result["truncated"]), (&json!([["token:ann"]]), &json!(true)));
    assert_contains(server.call_tool(ANN, "endless", json!({})), "time limit of 0.05 s");
}

#[test]
fn exclusion_in_live_edit_applies_even_if_the_edit_is_invalid() {
    for patterns in ["['t.payroll']", "['t.payroll', 't.misspelled']"] {
        let project = create_project(&[SQL_TOOLS]);
        let server = project.serve_http();
        assert_contains(query_database(&server, "finance"), "a salary");
        project.edit_config("'finance.db'", &format!("'finance.db', exclude_columns = {patterns}"));
        wait_until(|| !query_database(&server, "finance").to_string().contains("a salary"));
        assert_contains(query_database(&server, "support"), "a ticket");
    }
}
