//! The variables that an installed Tercet and its child processes need.

use serde_json::{Value, json};
use tercet_testing::assert_contains;

use super::fixtures::{DESKTOP, HOSTS, create_probe_entry};
use crate::support::{SECRET, TestProject};

/// A proxy that no test connects to.
const PROXY: &str = "http://me:hunter2@127.0.0.1:1";

/// Installs `sources`, and returns the messages and the variables that the entry forwards.
fn install_sources(project: &TestProject, host: &str, sources: &str) -> (String, Vec<String>) {
    let (_, file, _, section) = HOSTS.into_iter().find(|candidate| candidate.0 == host).unwrap();
    let output = project.run_command(&format!("install {host} {sources}")).expect_status(0, "");
    assert!(!project.read(file).contains(SECRET));
    let entry = &project.read_host_file(file)[section]["tercet"];
    let listed = entry["env_vars"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mapped = entry["env"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    (output.stderr, listed.chain(mapped).map(Into::into).collect())
}

#[test]
fn database_variables_are_forwarded_and_named() {
    for (host, ..) in HOSTS {
        for (sources, expected) in [
            ("postgres://me@127.0.0.1:1/shop", &["PGPASSWORD", "PGSSLMODE"][..]),
            ("mariadb://me@127.0.0.1:1/shop", &["MYSQL_PWD"]),
            ("tercet.toml", &["TRINO_PASSWORD"]),
            ("shop.db", &[]),
        ] {
            let project = ["PGPASSWORD", "MYSQL_PWD", "TRINO_PASSWORD"]
                .into_iter()
                .fold(TestProject::with_probe(), |project, name| project.with_env(name, SECRET))
                .with_env("PGSSLMODE", "require");
            project
                .write("tercet.toml", "databases.a = { url = 'trino://me@db/a', ad_hoc = true }");
            let (messages, forwarded) = install_sources(&project, host, sources);
            assert_eq!(
                messages.matches(": for the database").count(),
                expected.len(),
                "{messages}"
            );
            expected.iter().for_each(|name| assert_contains(&messages, &format!("  {name}: ")));
            // Claude Code and VS Code pass on every variable, and Claude Desktop has no syntax.
            let is_filtering = ["codex", "cursor", "gemini"].contains(&host);
            assert_eq!(forwarded, if is_filtering { expected } else { &[] }, "{host}");
        }
    }
}

#[test]
fn variables_of_installed_file_are_named() {
    for (host, ..) in HOSTS {
        let project = TestProject::with_probe().with_env("WORD", SECRET);
        project.write(
            "tercet.toml",
            "[databases.a]\nurl = '${URL}'\npassword = '${WORD}'\nnotes = '${NOTES:-a.md}'\nad_hoc = true",
        );
        let (messages, _) = install_sources(&project, host, "");
        assert_contains(&messages, "  URL: for tercet.toml (it is not set here)\n");
        assert_contains(&messages, "  WORD: for tercet.toml\n");
        assert!(!messages.contains("NOTES"), "{messages}");
    }
}

#[test]
fn variable_with_value_in_entry_is_not_named_again() {
    let project = TestProject::with_probe().with_env("PGUSER", "me");
    let entry = json!({ "command": "tercet", "args": ["serve"], "env": { "PGUSER": "me" } });
    project.write_servers(DESKTOP, json!({ "tercet": entry }));
    let (messages, _) = install_sources(&project, "claude-desktop", "postgres://127.0.0.1:1/shop");
    assert!(!messages.contains("PGUSER"), "{messages}");
}

#[test]
fn unset_variable_of_imported_server_is_named() {
    let project = TestProject::with_probe().with_env("SET", "1");
    let env = json!({ "A": "${SET}", "B": "${UNSET}", "C": "${OPTIONAL:-1}" });
    project.write_servers(".mcp.json", json!({ "a": { "command": "probe", "env": env } }));
    let (messages, _) = install_sources(&project, "claude-code", "--import");
    assert_contains(
        &messages,
        "starts:\n  UNSET: for the server `a` (it is not set here)\nTo undo",
    );
}

#[test]
fn reference_that_host_left_unexpanded_is_named() {
    for reference in ["${SHOP_URL}", "${env:SHOP_URL}"] {
        let project = TestProject::with_probe().with_env("SHOP_URL", reference);
        project.write("tercet.toml", "databases.a = { url = '${SHOP_URL}', ad_hoc = true }");
        project.run_args(&["serve", reference]).expect_status(2, "`SHOP_URL` is not set");
        project.run_command("serve").expect_status(2, "`SHOP_URL` is not set");
    }
}

#[test]
fn proxy_settings_are_forwarded_for_sources_that_use_network() {
    for (sources, expected) in [("-- probe a", &["HTTPS_PROXY", "NO_PROXY"][..]), ("shop.db", &[])]
    {
        let project =
            TestProject::with_probe().with_env("HTTPS_PROXY", PROXY).with_env("NO_PROXY", "a");
        assert_eq!(install_sources(&project, "codex", sources).1, expected);
    }
}

#[test]
fn child_server_inherits_proxy_and_certificate_variables() {
    let project = TestProject::with_probe()
        .with_env("HTTPS_PROXY", PROXY)
        .with_env("no_proxy", ".internal")
        .with_env("NODE_EXTRA_CA_CERTS", "ca.pem")
        .with_env("NODE_TLS_REJECT_UNAUTHORIZED", "0");
    let direct = json!({ "command": "probe", "args": ["b"], "env": { "HTTPS_PROXY": "" } });
    project.write_servers(".mcp.json", json!({ "a": create_probe_entry("a"), "b": direct }));
    project.run_command("list .mcp.json").expect_status(0, "");
    let certificate = project.path("").canonicalize().unwrap().join("ca.pem");
    let certificate = format!("NODE_EXTRA_CA_CERTS={}", certificate.display());
    project.assert_started(
        "a",
        &[&format!("HTTPS_PROXY={PROXY}"), "no_proxy=.internal", &certificate],
    );
    project.assert_started("b", &["HTTPS_PROXY="]);
    assert!(!project.read("../a.started").contains("NODE_TLS"));
}

#[test]
fn configured_proxy_variable_replaces_inherited_one_in_either_case() {
    let project = TestProject::with_probe()
        .with_env("https_proxy", PROXY)
        .with_env("NO_PROXY", "inherited.test");
    let env = json!({ "HTTPS_PROXY": "", "no_proxy": "a.test", "path": "unrelated" });
    project.write_servers(
        ".mcp.json",
        json!({ "a": { "command": "probe", "args": ["a"], "env": env } }),
    );
    project.run_command("list .mcp.json").expect_status(0, "");
    project.write(
        "tercet.toml",
        "expose.b = { command = ['env'], env = { HTTPS_PROXY = '', no_proxy = 'a.test' }, tool = 'b' }",
    );
    for variables in [project.read("../a.started"), project.run_command("call b").stdout] {
        for expected in ["HTTPS_PROXY=\n", "no_proxy=a.test", "PATH="] {
            assert_contains(&variables, expected);
        }
        assert!(!variables.contains("https_proxy=") && !variables.contains("NO_PROXY="));
    }
}

#[test]
fn proxy_password_is_redacted_from_child_output() {
    for proxy in [PROXY, "me:hunter2@127.0.0.1:1"] {
        let project = TestProject::with_probe().with_env("https_proxy", proxy);
        project.write("fail", "echo \"cannot reach $https_proxy\" >&2; exit 1");
        project.run_command("list --log trace -- sh fail").expect_status(3, "[hidden]@127.0.0.1:1");
        project.write(
            "tercet.toml",
            "expose.a = { command = ['sh', 'fail'], tool = 'a' }\n\
             expose.b = { command = ['printenv', 'https_proxy'], tool = 'b' }",
        );
        for tool in ["a", "b"] {
            let output = project.run_command(&format!("call {tool}"));
            assert_contains(output.stdout + &output.stderr, "[hidden]@127.0.0.1:1");
        }
    }
}
