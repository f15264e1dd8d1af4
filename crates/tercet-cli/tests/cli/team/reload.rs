//! Edits of `[http]` while the server runs.

use std::fs;

use serde_json::json;
use tercet_testing::{assert_contains, wait_until};

use super::{ANN, BASE_CONFIG, ROOT};
use crate::support::{ENDLESS_QUERY, TestProject, WatchedDatabase};

fn create_project() -> TestProject {
    TestProject::with_team_config(&format!(
        "{BASE_CONFIG}[http.scopes.staff]\ntools = ['get_*']\nresources = ['*']\n"
    ))
}

#[test]
fn token_revocation_ends_only_its_streams_and_calls() {
    let (project, database) = (create_project(), WatchedDatabase::new());
    project.edit_config("\"demo:shop\"", &format!("'{}'\ntimeout = 600", database.path()));
    project.edit_config("'get_*'", "'*'");
    let server = project.serve_http();
    let session = server.initialize_session(ANN).header("mcp-session-id").to_owned();
    let streams = [
        server.open_subscription(ANN, json!({})),
        server.send_http("GET /mcp", ANN, &[("mcp-session-id", &session)], ""),
    ];
    let mut root_stream = server
        .open_subscription(ROOT, json!({ "resourceSubscriptions": ["file:///docs/plan.md"] }));
    std::thread::scope(|scope| {
        let call = scope
            .spawn(|| server.call_tool(ANN, "run_sql_query", json!({ "query": ENDLESS_QUERY })));
        wait_until(|| (0..20).all(|_| database.is_being_read()));
        project.write("docs/ann.txt", "a-new-token-0123456789");
        assert_contains(call.join().unwrap(), "not known here");
    });
    wait_until(|| !database.is_being_read());
    for stream in streams {
        assert_eq!(stream.status, 200);
        stream.read_events();
    }
    assert_eq!((server.get_status(ANN), server.get_status("a-new-token-0123456789")), (401, 200));
    project.write("docs/plan.md", "a new plan");
    assert_contains(root_stream.read_event().unwrap(), "plan.md");
}

#[test]
fn permission_revocation_applies_to_subscribed_session() {
    let project = create_project();
    project.write("docs/later.md", "");
    let server = project.serve_http();
    let session = server.initialize_session(ANN).header("mcp-session-id").to_owned();
    server.send_in_session(ANN, &session, "resources/subscribe", json!({ "uri": "file:///docs/" }));
    let mut stream = server.send_http("GET /mcp", ANN, &[("mcp-session-id", &session)], "");

    project.edit_config(
        "['get_*']\nresources = ['*']",
        "['get_hours']\nresources = ['file:///docs/later.md']",
    );
    while stream.read_event().unwrap()["method"] != "notifications/tools/list_changed" {}
    assert_eq!(server.list_source_tools(ANN), ["get_hours"]);
    std::thread::scope(|scope| {
        let collector = scope.spawn(|| {
            let uris = std::iter::from_fn(|| stream.read_event())
                .map(|event| event["params"]["uri"].clone());
            uris.take_while(|uri| uri != "file:///docs/later.md").collect::<Vec<_>>()
        });
        // The edit also reopens the directory, so the first writes may precede its watcher.
        while !collector.is_finished() {
            for name in ["docs/plan.md", "docs/later.md"] {
                project.write(name, format!("{:?}", std::time::Instant::now()));
                std::thread::sleep(std::time::Duration::from_millis(300));
            }
        }
        assert!(!collector.join().unwrap().contains(&json!("file:///docs/plan.md")));
    });
}

#[test]
fn invalid_scope_edit_denies_that_scope() {
    let project = create_project();
    let server = project.serve_http();
    let is_config_valid =
        || server.send_get("/metrics", ROOT).read_text().contains("tercet_configuration_ok 1");

    fs::remove_file(project.path("docs/ann.txt")).unwrap();
    wait_until(|| server.get_status(ANN) == 401);
    wait_until(|| server.read_log().contains("tercet.toml:25:14: cannot read"));
    assert!(!is_config_valid());
    project.write("docs/ann.txt", ANN);
    wait_until(|| server.get_status(ANN) == 200 && is_config_valid());

    project.edit_config("['get_*']", "['get_*']\nexcept_tools = ['get_salary']");
    wait_until(|| server.get_status(ANN) == 403);
    project.edit_config("get_salary'", "get_salaries'");
    wait_until(|| server.get_status(ANN) == 200);

    project.edit_config("except_tools", "except tools");
    wait_until(|| !is_config_valid());
    assert_eq!(server.list_source_tools(ANN), ["get_hours"]);

    project.edit_config("except tools", "exept_tools");
    wait_until(|| server.get_status(ANN) == 403);
    assert_eq!((server.get_status(ROOT), is_config_valid()), (200, false));

    project.write("tercet.toml", BASE_CONFIG.split("[http").next().unwrap());
    wait_until(|| server.get_status(ROOT) == 401);
    assert_eq!(server.get_status(""), 401);
}

#[test]
fn invalid_source_does_not_block_token_revocation() {
    let project = create_project();
    let server = project.serve_http();
    let config = fs::read_to_string(project.path("tercet.toml")).unwrap();
    for (valid, invalid) in [("demo:shop", "missing.db"), ("ad_hoc", "ad_hock")] {
        project.write("tercet.toml", &config);
        wait_until(|| server.get_status(ROOT) == 200);
        project.write(
            "tercet.toml",
            config.replace(valid, invalid).replace(ROOT, "new-0123456789abcdef"),
        );
        wait_until(|| server.get_status(ROOT) == 401);
    }
    assert_contains(server.call_tool(ANN, "get_hours", json!({})), "9 to 5");
}

#[test]
fn adding_tokens_enables_authentication() {
    let project = TestProject::with_team_config(BASE_CONFIG.split("[http").next().unwrap());
    let server = project.serve_http();
    let stream = server.open_subscription("", json!({}));
    project.write("tercet.toml", format!("{BASE_CONFIG}[http.scopes.staff]"));
    stream.read_events();
    assert_eq!((server.get_status(""), server.get_status(ROOT)), (401, 200));
}

#[test]
fn exception_applies_while_its_source_is_served() {
    let project = create_project();
    project.edit_config(
        "resources = ['*']",
        "resources = ['*']\nexcept_resources = ['file:///docs/hr']",
    );
    let server = project.serve_http();
    let read =
        |uri: &str| server.get_reply(ANN, "resources/read", json!({ "uri": uri })).to_string();

    let config = fs::read_to_string(project.path("tercet.toml")).unwrap();
    let renamed = config
        .replace("[folders.docs]\npath = \"docs\"", "[folders.files]\npath = 'files'")
        .replace("file:///docs/hr", "file:///files/hr");
    project.write("tercet.toml", renamed);
    wait_until(|| server.read_log().contains("the edit is not applied"));
    assert_contains(read("file:///docs/plan.md"), "the plan");
    assert_contains(read("file:///docs/hr/payroll.md"), "not found");

    project.write("files/hr/payroll.md", "a fortune");
    project.write("files/plan.md", "the plan");
    wait_until(|| {
        assert!(!read("file:///files/hr/payroll.md").contains("a fortune"));
        read("file:///files/plan.md").contains("the plan")
    });
}
