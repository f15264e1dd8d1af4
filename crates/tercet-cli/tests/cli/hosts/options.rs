//! The options of `serve` that `install` passes on, and the servers that an import leaves.

use serde_json::{Value, json};

use super::fixtures::create_probe_entry;
use crate::support::{Host, TestProject};

fn read_arguments(project: &TestProject) -> String {
    let arguments = project.read_host_file(".mcp.json")["mcpServers"]["tercet"]["args"].take();
    let words = arguments.as_array().unwrap().iter().filter_map(Value::as_str);
    Vec::from_iter(words).join(" ").replace(&project.path_string(""), "PROJECT")
}

#[test]
fn install_passes_on_options_with_absolute_paths() {
    let project = TestProject::with_probe();
    project.write("skills/a/SKILL.md", "---\nname: a\ndescription: A\n---\n").write("model/a", "");
    let options = "--skills skills --budget none --max-result-tokens 900 --offline \
                   --search-model model --audit calls.log --log info --log-format json";
    project.run_command(&format!("install claude-code shop.db {options}")).expect_warning("Added");
    let arguments = read_arguments(&project);
    assert_eq!(
        arguments,
        "serve PROJECT/shop.db --skills=PROJECT/skills --budget=none --max-result-tokens=900 \
         --offline --search-model=PROJECT/model --audit=PROJECT/calls.log --log=info --log-format=json"
    );
    assert!(!project.path("calls.log").exists());

    let mut command =
        project.build_command(&arguments.replace("PROJECT", &project.path_string("")));
    let mut host = Host::start(command.current_dir("/").stderr(std::process::Stdio::null()));
    host.call_tool("run_sql_query", json!({ "query": "SELECT 1" }));
    assert!(project.path("calls.log").exists());
}

#[test]
fn second_install_changes_one_option_or_replaces_all_but_protections() {
    let project = TestProject::with_probe();
    let args = ["serve", "/a.db", "--budget", "500", "--audit", "/log", "--", "x", "--budget"];
    project.write_servers(".mcp.json", json!({ "tercet": { "command": "tercet", "args": args } }));
    project.run_command("install claude-code --budget 900 --offline").expect_warning("Updated");
    assert_eq!(
        read_arguments(&project),
        "serve /a.db --budget=900 --audit /log --offline -- x --budget"
    );
    project.run_command("install claude-code --budget 900").expect_warning("nothing was changed");

    project
        .run_command("install claude-code shop.db")
        .expect_warning("which had --budget, --offline.");
    assert_eq!(read_arguments(&project), "serve PROJECT/shop.db --audit=/log");
}

#[test]
fn install_rejects_option_that_would_stop_server() {
    let project = TestProject::with_probe();
    for (option, message) in [
        ("--audit absent/log", "--audit must name a file"),
        ("--search-model no-such-directory", "--search-model: This is neither"),
        ("--max-result-tokens 499", "at least 500"),
        ("--skills absent", "absent"),
    ] {
        project
            .run_command(&format!("install claude-code shop.db {option}"))
            .expect_status(2, message);
    }
    assert!(!project.path(".mcp.json").exists());
}

#[test]
fn import_leaves_servers_that_would_stop_working() {
    let project = TestProject::with_probe();
    let docker = json!({ "command": "docker", "args": ["run", "-e", "GITHUB_TOKEN", "image"] });
    let mut docker_with_env = docker.clone();
    docker_with_env["env"] = json!({ "GITHUB_TOKEN": "${GITHUB_TOKEN}" });
    let url = "https://api.githubcopilot.com/mcp/";
    let servers = json!({
        "docker": docker,
        "docker-with-env": docker_with_env,
        "shell": { "command": "sh", "args": ["-c", "A=1; exec probe $A $HOME $API_KEY"] },
        "github": { "type": "http", "url": url },
        "github-with-token": { "type": "http", "url": url, "headers": { "Authorization": "Bearer ${T}" } },
        "taken": create_probe_entry("taken"),
    });
    project.write_servers(".mcp.json", servers).write("tercet.toml", "servers.taken.command = 'x'");
    project
        .run_command("install claude-code --import")
        .expect_status(0, ": docker-with-env, github-with-token.")
        .expect_status(
            0,
            "`docker` stays: it inherits the variable `GITHUB_TOKEN` from Claude Code",
        )
        .expect_status(0, "`shell` stays: it inherits the variable `API_KEY`")
        .expect_status(0, "`github` stays: it accepts OAuth logins only from registered clients")
        .expect_status(0, "`taken` stays: tercet.toml has another server of its name");
}
