//! Exclusion from a served directory of the files that a configuration references.

use std::fs;

use serde_json::json;
use tercet_testing::assert_contains;

use super::list_uris;
use crate::support::{Host, TestProject, build_tercet_command, create_database};

const TOKEN_TABLE: &str = "[http.tokens.a]\nscopes = ['*']\ntoken_file = ";

/// Creates `files`, and a file with distinct contents at each of the space-separated `paths`.
fn create_project(files: &[(&str, &str)], paths: &str) -> TestProject {
    let texts: Vec<_> =
        paths.split(' ').map(|path| (path, format!("the text of {path}"))).collect();
    TestProject::with_files(&Vec::from_iter(
        texts.iter().map(|(path, text)| (*path, &**text)).chain(files.iter().copied()),
    ))
}

#[track_caller]
fn assert_unreadable(host: &mut Host, path: &str) {
    let reply = host.get_reply("resources/read", json!({ "uri": format!("file:///app/{path}") }));
    assert_eq!(reply["error"]["message"], "Resource not found", "{path}");
}

#[test]
fn files_referenced_by_unused_config_are_excluded() {
    let config = format!(
        "http.state_key_file = 'state'\nhttp.audit.file = 'audit.jsonl'\n\
         databases.shop.url = 'shop.data'\n\
         databases.pg.url = 'postgres://db/x?sslkey=client%20key&passfile=pass&sslrootcert=ca.crt'\n\
         servers.a = {{ command = 'a', cwd = 'sub', args = ['--env-file', 'vars', 'readme.txt'] }}\n\
         {TOKEN_TABLE}'token'"
    );
    let project = create_project(
        &[
            ("app/tercet.toml", &config),
            ("tercet.toml", &format!("{TOKEN_TABLE}'app/above'")),
            ("app/deploy/prod/tercet.toml", &format!("{TOKEN_TABLE}'../../below'")),
            ("app/client key", "client"),
        ],
        "app/above app/below app/token app/token.bak app/state app/audit.jsonl app/audit.jsonl.1 \
         app/shop.data app/shop.data-wal app/pass app/ca.crt app/sub/vars app/sub/readme.txt",
    );
    let mut host = Host::from_args(&[&project.path_string("app")]);
    assert_unreadable(&mut host, "below");
    assert_eq!(list_uris(&mut host), ["file:///app/ca.crt", "file:///app/sub/readme.txt"]);
}

#[test]
fn files_referenced_by_host_config_are_excluded() {
    let vscode = r#"{"servers": {"a": {"command": "a", "envFile": "${workspaceFolder}/vars"}}}"#;
    let claude = r#"{"mcpServers": {"a": {"command": "a", "args": ["--db-path", "shop.sqlite"]}}}"#;
    let invalid = r#"{"mcpServers": {"a": {"command": "a" "envFile": "more vars""#;
    let project = create_project(
        &[
            ("app/.vscode/mcp.json", vscode),
            ("app/.mcp.json", claude),
            ("app/.cursor/mcp.json", invalid),
            ("app/more vars", "KEY=value"),
        ],
        "app/vars app/shop.sqlite app/shop.sqlite-wal app/a.md",
    );
    assert_eq!(
        list_uris(&mut Host::from_args(&[&project.path_string("app")])),
        ["file:///app/a.md"]
    );
}

#[test]
fn invalid_config_and_unset_variables_still_exclude_files() {
    let project = create_project(
        &[
            ("app/a/tercet.toml", &format!("[oops\n{TOKEN_TABLE}\"token\n")),
            ("app/b/tercet.toml", &format!("{TOKEN_TABLE}'${{TERCET_TEST_UNSET}}/bearer.txt'")),
            ("app/c/tercet.toml", &format!("{TOKEN_TABLE}'${{PATH:-default}}'")),
            ("app/d/tercet.toml", "[http.tokens.a]\ntoken_flie = 'token'"),
            ("app/site.toml", "[http]\nindex = 'a.md'\n[build]\nkey_file = 'a.md'"),
        ],
        "app/a/token app/keys/bearer.txt app/c/default app/d/token app/a.md",
    );
    let uris = list_uris(&mut Host::from_args(&[&project.path_string("app")]));
    assert_eq!(uris, ["file:///app/a.md", "file:///app/site.toml"]);
}

#[test]
fn config_edit_only_adds_exclusions() {
    let project = create_project(
        &[("app/tercet.toml", &format!("{TOKEN_TABLE}'first'"))],
        "app/first app/second",
    );
    let mut host = Host::from_args(&[&project.path_string("app")]);
    assert_eq!(list_uris(&mut host), ["file:///app/second"]);
    fs::write(project.path_string("app/tercet.toml"), format!("{TOKEN_TABLE}'second'")).unwrap();
    assert_unreadable(&mut host, "second");
    assert_unreadable(&mut host, "first");
}

#[test]
fn copies_hard_links_and_database_operands_are_excluded() {
    let project = create_project(
        &[
            ("app/tercet.toml", &format!("{TOKEN_TABLE}'../token'")),
            ("app/duplicate.txt", "the text of token\n"),
        ],
        "token app/a.md",
    );
    let database = create_database(&project.path("app/shop.db"), "CREATE TABLE t (x)");
    #[cfg(unix)]
    fs::hard_link(&database, project.path_string("app/link.bin")).unwrap();
    fs::copy(project.path_string("app/tercet.toml"), project.path_string("app/settings.txt"))
        .unwrap();
    let mut uris = list_uris(&mut Host::from_args(&[&project.path_string("app"), &database]));
    uris.retain(|uri| uri.as_str().unwrap().starts_with("file:"));
    assert_eq!(uris, ["file:///app/a.md"]);
}

#[test]
fn prompt_cannot_embed_secret_file() {
    let configuration = format!("prompts.path = '.'\n{TOKEN_TABLE}'token'");
    let project = create_project(
        &[("team.toml", &configuration), ("a.md", "<!-- embed: token -->")],
        "token",
    );
    let output = build_tercet_command(&["list", "--from", &project.path_string("team.toml")])
        .output()
        .unwrap();
    assert_contains(String::from_utf8_lossy(&output.stderr), "cannot embed `token`");
}

#[test]
fn info_log_reports_exclusion_reasons() {
    let project =
        create_project(&[("app/.gitignore", "# Logs\n*.log")], "app/id_rsa app/a.log app/a.md");
    let output =
        build_tercet_command(&["list", "--log", "info", "--from", &project.path_string("app")])
            .output()
            .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_contains(&stderr, "id_rsa\" is excluded: its name is that of a credential file");
    assert_contains(&stderr, "a.log\" is excluded: it matches line 2 of");
}
