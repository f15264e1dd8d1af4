//! Files written by release 0.1.0 load without data loss. The README of the fixtures describes how
//! each file was generated.
#![cfg(unix)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tercet_testing::assert_contains;

use crate::support::{Process, TERCET, TestProject, collect_source_tools, parse_json};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/release-0.1.0");
const UPSTREAM_TOOLS: [&str; 2] = ["sh__delete_ticket", "sh__search_tickets_72475c4497"];

/// Creates a copy of the fixtures, whose absolute paths point at the copy and at this binary.
fn create_released_project() -> TestProject {
    let project = TestProject::new();
    copy_fixtures(&project, Path::new(""));
    let (home, logins) = (project.path_string("home"), project.path_string("logins"));
    project.with_env("HOME", &home).with_env("TERCET_LOGIN_DIR", &logins)
}

fn copy_fixtures(project: &TestProject, directory: &Path) {
    for entry in fs::read_dir(Path::new(FIXTURES).join(directory)).unwrap().map(Result::unwrap) {
        let name = directory.join(entry.file_name());
        if entry.path().is_dir() {
            copy_fixtures(project, &name);
            continue;
        }
        let text = fs::read_to_string(entry.path())
            .unwrap()
            .replace("/tmp/tercet-fixture/project", &project.path_string(""))
            .replace("/tmp/tercet-fixture/bin/tercet", TERCET);
        project.write(name.to_str().unwrap(), text);
    }
}

impl TestProject {
    fn read_json(&self, name: &str) -> Value {
        parse_json(&self.read(name))
    }

    /// Runs `line`, which must succeed, and returns its stdout.
    #[track_caller]
    fn run_for_text(&self, line: &str) -> String {
        self.run_command(line).expect_status(0, "").stdout
    }

    #[track_caller]
    fn run_for_json(&self, line: &str) -> Value {
        parse_json(&self.run_for_text(line))
    }
}

/// Returns the tools that `tercet serve` lists to a host.
fn list_served_tools(project: &TestProject) -> Vec<String> {
    let catalog = project.run_for_json(&format!("list --json -- {TERCET} serve"));
    collect_source_tools(&catalog["tools"]).into_iter().map(Into::into).collect()
}

fn list_values(catalog: &Value, list: &str, member: &str) -> Vec<String> {
    let definitions = catalog[list].as_array().into_iter().flatten();
    definitions.map(|definition| definition[member].as_str().unwrap().into()).collect()
}

#[test]
fn config_serves_every_definition() {
    let project = create_released_project();
    for (config, catalog) in [("tercet.toml", "catalog.json"), ("demo.toml", "demo-catalog.json")] {
        let listing = project.run_for_json(&format!("list --json {config}"));
        let expected = project.read_json(catalog);
        for (list, member) in [
            ("tools", "name"),
            ("prompts", "name"),
            ("resources", "uri"),
            ("resourceTemplates", "uriTemplate"),
        ] {
            assert_eq!(list_values(&listing, list, member), list_values(&expected, list, member));
        }
    }
    assert_contains(
        project.run_for_text("call get_sales_report month=2026-07 --from demo.toml"),
        "revenue",
    );
}

#[test]
fn saved_catalog_preserves_every_member() {
    let project = create_released_project();
    for catalog in ["catalog.json", "demo-catalog.json"] {
        assert_eq!(
            project.run_for_json(&format!("list --json {catalog}")),
            project.read_json(catalog)
        );
    }
    assert_contains(project.run_for_text("list --json catalog.json"), "18446744073709551615");
}

#[test]
fn lock_approves_pinned_tools_and_withholds_changed_tool() {
    let project = create_released_project();
    let lock = fs::read(project.path("tercet.lock")).unwrap();
    assert_eq!(list_served_tools(&project), UPSTREAM_TOOLS);
    project.run_for_text("pin");
    assert_eq!(fs::read(project.path("tercet.lock")).unwrap(), lock);

    let server = fs::read_to_string(project.path("server.sh")).unwrap();
    fs::write(project.path("server.sh"), server.replace("Delete a ticket", "Delete all")).unwrap();
    // The inner Tercet caches catalogs under its home directory.
    fs::remove_dir_all(project.path("home")).unwrap();
    assert_eq!(list_served_tools(&project), UPSTREAM_TOOLS[1..]);
}

#[test]
fn waiver_matches_its_finding() {
    let report = create_released_project().run_for_json("check --json");
    assert_eq!(list_values(&report, "waived", "reason"), ["It only marks the ticket"]);
}

#[test]
fn imported_server_runs_with_its_environment() {
    let project = create_released_project();
    let entry = &project.read_json("imported/.mcp.json")["mcpServers"]["tercet"];
    let arguments = [&entry["command"], &entry["args"][0], &entry["args"][1]];
    let command = arguments.map(|argument| argument.as_str().unwrap()).join(" ");
    let result = project.run_for_text(&format!("call tracker__delete_ticket id=1 -- {command}"));
    assert_eq!(result, "key=made-up-key\n");
}

#[test]
fn login_is_sent_and_survives_file_rewrite() {
    let project = create_released_project();
    let mut command = project.build_command("serve --demo --listen 0");
    command.env("TERCET_TOKEN", "made-up-access-token").stderr(Stdio::piped());
    let mut server = Process(command.spawn().unwrap());
    let mut banner = BufReader::new(server.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let port = banner
        .find_map(|line| Some(line.split_once("127.0.0.1:")?.1.strip_suffix("/mcp")?.to_owned()))
        .unwrap();
    let login_json = fs::read_to_string(project.path("logins/http_127.0.0.1_47311.json")).unwrap();
    let (file, login_json) =
        (format!("logins/http_127.0.0.1_{port}.json"), login_json.replace("47311", &port));
    fs::write(project.path(&file), &login_json).unwrap();

    assert_contains(
        project.run_for_text(&format!("list http://127.0.0.1:{port}/mcp")),
        "run_sql_query",
    );
    // A logout rewrites the file with the remaining login.
    for (removed, index) in [("other", 0), ("mcp", 1)] {
        fs::write(project.path(&file), &login_json).unwrap();
        project.run_for_text(&format!("login --logout http://127.0.0.1:{port}/{removed}"));
        let expected = &login_json.parse::<Value>().unwrap()["logins"][index];
        assert_eq!(project.read_json(&file)["logins"], json!([expected]));
    }
}
