mod secret_files;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tercet_testing::assert_contains;

use crate::support::{Host, TestProject, build_request, build_tercet_command, create_database};

/// Creates the minimal `.git` layout that makes `directory` a git work tree.
fn init_repository(directory: &Path) {
    for name in ["objects", "refs"] {
        fs::create_dir_all(directory.join(".git").join(name)).unwrap();
    }
    fs::write(directory.join(".git/HEAD"), "ref: refs/heads/main\n").unwrap();
}

fn list_uris(host: &mut Host) -> Vec<Value> {
    let page = host.get_result("resources/list", json!({}));
    page["resources"].as_array().unwrap().iter().map(|resource| resource["uri"].clone()).collect()
}

#[test]
fn directory_exposes_only_visible_files() {
    let project = TestProject::with_files(&[
        ("docs/.env", "key"),
        ("docs/.gitignore", "*.log"),
        ("docs/b.log", "log"),
        ("docs/a.md", "# A"),
    ]);
    init_repository(&project.path("docs"));
    let mut host = Host::from_args(&[&project.path_string("docs")]);
    assert_eq!(list_uris(&mut host), ["file:///docs/a.md"]);
    assert_eq!(host.read_resource("file:///docs/a.md"), "# A");
    for path in [".env", "b.log", ".git/HEAD", "../docs/a.md", "%2e%2e/docs/a.md", "missing"] {
        let error = &host
            .get_reply("resources/read", json!({ "uri": format!("file:///docs/{path}") }))["error"];
        assert_eq!(
            (&error["code"], &error["message"]),
            (&json!(-32602), &json!("Resource not found"))
        );
    }
}

#[test]
fn listing_is_independent_of_working_directory() {
    let project = TestProject::with_files(&[
        (".gitignore", "/docs/sub/b.md"),
        ("docs/a.md", "a"),
        ("docs/sub/b.md", "b"),
    ]);
    let request_path = project.path("list.json");
    fs::write(&request_path, format!("{}\n", build_request(1, "resources/list", json!({}))))
        .unwrap();
    let replies = [
        ("", "docs"),
        ("", "./docs/"),
        ("docs", "."),
        ("docs/sub", ".."),
        ("..", &project.path_string("docs")),
    ]
    .map(|(directory, operand)| {
        let mut command = build_tercet_command(&["serve", operand]);
        command.current_dir(project.path(directory)).stdin(fs::File::open(&request_path).unwrap());
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    });
    assert_contains(&replies[0], "file:///docs/a.md");
    assert!(!replies[0].contains("b.md"));
    assert!(replies.iter().all(|reply| *reply == replies[0]), "{replies:#?}");
}

#[test]
fn same_named_directories_get_distinct_names_and_share_prompt() {
    let project = TestProject::with_files(&[("api/docs/a.md", "api"), ("web/docs/a.md", "web")]);
    init_repository(&project.path(""));
    let (api, web) = (project.path_string("api/docs"), project.path_string("web/docs"));
    let mut host =
        Host::from_args(&[&web, &api, &project.path_string("api/../api/docs"), "--demo"]);
    assert_eq!(host.read_resource("file:///api-docs/a.md"), "api");
    assert_eq!(host.read_resource("file:///web-docs/a.md"), "web");
    let review = json!({ "name": "code_review", "arguments": { "code": "web-docs/a.md" } });
    assert_eq!(
        host.get_result("prompts/get", review)["messages"][1]["content"]["resource"]["text"],
        "web"
    );
}

#[test]
fn git_history_requires_history_option() {
    let project = TestProject::with_files(&[("app/a.md", "a\n"), ("notes/b.md", "b\n")]);
    init_repository(&project.path("app"));
    let (app, notes) = (project.path_string("app"), project.path_string("notes"));
    assert_eq!(list_uris(&mut Host::from_args(&[&app])), ["file:///app/a.md"]);

    let mut host = Host::from_args(&[&app, &notes, "--history"]);
    assert_eq!(
        list_uris(&mut host),
        ["file:///app/a.md", "file:///notes/b.md", "git://app/diff", "git://app/log"]
    );
    assert_contains(host.read_resource("git://app/diff"), "+++ b/a.md\n@@ -0,0 +1 @@\n+a\n");

    for (source, cause) in [(&*notes, "not in a git work tree"), ("--demo", "needs a directory")] {
        let output = build_tercet_command(&["serve", source, "--history"]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_contains(String::from_utf8_lossy(&output.stderr), cause);
    }
}

#[test]
fn subscriber_is_notified_of_edit() {
    let project = TestProject::with_files(&[("docs/a.md", "one")]);
    let mut host = Host::from_args(&[&project.path_string("docs")]);
    let params = json!({ "notifications": { "resourceSubscriptions": ["file:///docs/a.md"] } });
    host.send_message(&build_request(1, "subscriptions/listen", params));
    assert_contains(host.receive_message(), "acknowledged");
    fs::write(project.path_string("docs/a.md"), "two").unwrap();
    let notification = host.receive_message();
    assert_eq!(notification["method"], "notifications/resources/updated");
    assert_eq!(notification["params"]["uri"], "file:///docs/a.md");
}

#[test]
fn directory_excludes_config_files_and_their_databases() {
    let project = TestProject::with_files(&[
        ("a.md", "a"),
        ("tercet.toml", "# secret"),
        ("first.toml", "folders.all = { path = '.', resources_as_tools = true }"),
        (
            "data/second.toml",
            "databases.shop.url = '../data/shop.db'\nexpose.t = { text = 'x', tool = 't' }",
        ),
    ]);
    create_database(&project.path("data/shop.db"), "CREATE TABLE secret (x)");
    let mut host = Host::from_args(&[
        &project.path_string("first.toml"),
        &project.path_string("data/second.toml"),
        &project.path_string("data"),
    ]);
    for suffix in ["-wal", "-shm", "-journal"] {
        fs::write(project.path_string("data/shop.db") + suffix, "secret").unwrap();
    }
    assert_eq!(list_uris(&mut host), ["file:///all/a.md"]);
    for (path, is_withheld) in [("a.md", false), ("first.toml", true), ("data/shop.db", true)] {
        let result =
            host.call_tool("read_resource", json!({ "uri": format!("file:///all/{path}") }));
        assert_eq!(result["isError"] == true, is_withheld, "{result}");
    }
}
