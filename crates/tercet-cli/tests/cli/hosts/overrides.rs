//! Settings in `tercet.toml` for the servers of a host's file, and live edits of both files.

use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use super::fixtures::{create_probe_entry, encode_variants};
use crate::support::{Host, TestProject, collect_field, parse_json};

const LIST: &str = "list --json tercet.toml .mcp.json";

fn create_project(config: &str) -> TestProject {
    let project = TestProject::with_probe();
    let limited = json!({ "command": "probe", "args": ["b"], "includeTools": ["get", "drop"] });
    let disabled = json!({ "command": "probe", "disabled": true });
    let servers = json!({ "git": create_probe_entry("git"), "b": limited, "off": disabled });
    project.write_servers(".mcp.json", servers).write("tercet.toml", config);
    project
}

fn start_host(project: &TestProject, line: &str) -> Host {
    Host::start(project.build_command(line).stderr(File::create(project.path("log")).unwrap()))
}

/// Lists the tools of other servers.
fn list_tools(host: &mut Host) -> String {
    let result = host.get_result("tools/list", json!({}));
    let names = collect_field(&result["tools"], "name").into_iter();
    Vec::from_iter(names.filter(|name| name.contains("__"))).join(" ")
}

fn read_status(host: &mut Host) -> Value {
    parse_json(&host.read_resource("tercet://status"))
}

fn replace_file(project: &TestProject, name: &str, contents: impl ToString) {
    project.write("next", contents.to_string());
    fs::rename(project.path("next"), project.path(name)).unwrap();
}

#[test]
fn override_adds_settings_and_never_widens_host_filter() {
    let config = "[servers.git]\ndeny = ['drop']\ndescriptions.get = 'Ours'\nenv.MODE = 'safe'\n\
                  [servers.b]\nallow = ['get*']\n[servers.off]\ntrust = true\n";
    for bytes in encode_variants(config) {
        let project = create_project("");
        let output = project.write("tercet.toml", bytes).run_command(LIST);
        assert_eq!(output.parse_tool_names(), ["b__get", "git__get", "git__get_all"]);
        assert_eq!(parse_json(&output.expect_success())["tools"][1]["description"], "Ours");
        project.assert_started("git", &["MODE=safe"]);
    }
    let output = create_project("servers.git.enabled = false").run_command(LIST);
    assert_eq!(output.parse_tool_names(), ["b__drop", "b__get"]);
}

#[test]
fn override_without_server_or_with_wrong_key_is_rejected() {
    for (config, line, message) in [
        ("[servers.gti]\ndeny = ['drop']", LIST, "a server named `gti`. Did you mean `git`?"),
        ("[servers.Git]\nenabled = false", LIST, "a server named `Git`."),
        ("[servers.git]\ndeny = ['drop']", "list", "Give that file as a source too"),
        ("[servers.git]\nheaders.A = 'b'", LIST, "2:1: This is for a server with a `url`."),
    ] {
        create_project(config).run_command(line).expect_status(2, message);
    }
}

#[test]
fn override_follows_server_through_import_and_pin() {
    let project = TestProject::with_probe();
    project.write_servers(".mcp.json", json!({ "git": create_probe_entry("git") }));
    project.write("tercet.toml", "servers.gti.deny = ['drop']");
    let before = project.read_all_files();
    project.run_command("install claude-code --import").expect_status(2, "Did you mean `git`?");
    assert_eq!(project.read_all_files(), before);

    project.write("tercet.toml", "servers.git.deny = ['drop']");
    project.run_command("install claude-code --import").expect_warning("Moved 1 server");
    assert_eq!(project.run_command("pin .mcp.json").status, Some(0));
    let entry = &project.read_host_file(".mcp.json")["mcpServers"]["tercet"];
    assert_eq!(project.run_list_for_entry(entry).parse_tool_names(), ["git__get", "git__get_all"]);
    assert_eq!(list_tools(&mut start_host(&project, "serve .mcp.json")), "git__get git__get_all");
}

#[test]
fn override_restricts_even_if_edit_is_rejected() {
    let project = create_project("servers.b.enabled = false");
    let mut host = start_host(&project, "serve tercet.toml .mcp.json");
    assert_eq!(list_tools(&mut host), "git__drop git__get git__get_all");
    project.write("tercet.toml", "servers.git.deny = ['drop']\nservers.typo.trust = true");
    wait_until(|| list_tools(&mut host) == "git__get git__get_all");
    project.write_servers(".mcp.json", json!({ "b": create_probe_entry("b") }));
    wait_until(|| list_tools(&mut host).is_empty());
    assert_contains(&read_status(&mut host)["error"], "`typo`");
}

#[test]
fn host_file_edit_restarts_only_changed_servers() {
    let (project, name) = (TestProject::with_probe(), "../.claude.json");
    let entry = |name| json!({ "command": "probe", "args": [name], "includeTools": ["get"] });
    project.write_servers(name, json!({ "a": entry("a"), "b": entry("b") }));
    let mut host = start_host(&project, &format!("serve {name} --log info"));
    assert_eq!(list_tools(&mut host), "a__get b__get");
    fs::remove_file(project.path("../a.started")).unwrap();

    for invalid in ["", r#"{"mcpServers": {"a": {"comm"#] {
        project.write(name, invalid);
        wait_until(|| read_status(&mut host)["error"].is_string());
        assert_eq!(list_tools(&mut host), "a__get b__get");
        let servers = json!({ "a": entry("a"), "b": entry("b") });
        replace_file(&project, name, json!({ "numStartups": 2, "mcpServers": servers }));
        wait_until(|| read_status(&mut host)["error"].is_null());
    }
    assert!(!project.read("log").contains("the edit is applied"));

    // The host keeps rewriting the file, so it is never stable.
    let (is_applied, servers) =
        (AtomicBool::new(false), json!({ "a": entry("a"), "c": entry("c") }));
    thread::scope(|scope| {
        let _stop = std::mem::DropGuard::new((), |()| is_applied.store(true, Relaxed));
        scope.spawn(|| {
            for count in (0..).take_while(|_| !is_applied.load(Relaxed)) {
                replace_file(
                    &project,
                    name,
                    json!({ "numStartups": count, "mcpServers": servers }),
                );
                thread::park_timeout(std::time::Duration::from_millis(10));
            }
        });
        wait_until(|| list_tools(&mut host) == "a__get c__get");
    });
    assert!(!project.path("../a.started").exists());
}

#[test]
fn server_added_to_host_file_is_pinned() {
    let project = TestProject::with_probe();
    project.write_servers(".mcp.json", json!({ "a": create_probe_entry("a") }));
    assert_eq!(project.run_command("pin .mcp.json").status, Some(0));
    let mut host = start_host(&project, "serve .mcp.json");
    let pinned = list_tools(&mut host);
    let servers = json!({ "a": create_probe_entry("a"), "new": create_probe_entry("new") });
    project.write_servers(".mcp.json", servers);
    wait_until(|| read_status(&mut host)["sources"][1]["withheld_tools"] == 3);
    assert_eq!(list_tools(&mut host), pinned);
}
