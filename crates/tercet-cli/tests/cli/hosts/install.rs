//! `tercet install`: the generated entry, and how the host's file is modified.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tercet::encoding::decode_text;
use tercet_testing::assert_contains;

use super::fixtures::{HOSTS, encode_variants};
use crate::support::{CommandOutput, TERCET, TestProject};

#[test]
fn install_is_idempotent_and_independent_of_working_directory() {
    for (host, project_file, user_file, section) in HOSTS {
        for (option, file) in [("", project_file), ("--user", user_file)] {
            let project = TestProject::with_probe();
            let line = format!("install {host} shop.db --max-rows 5 {option}");
            assert_eq!(
                project.run_command(&line).expect_status(0, &project.path_string(file)).stdout,
                ""
            );
            let entry = &project.read_host_file(file)[section]["tercet"];
            assert_eq!(
                entry["args"],
                json!(["serve", project.path_string("shop.db"), "--max-rows=5"])
            );
            assert_eq!(
                project.run_list_for_entry(entry).parse_tool_names(),
                ["describe_schema", "run_sql_query"]
            );

            let before = project.read_all_files();
            project.run_command(&line).expect_status(0, "nothing was changed");
            assert_eq!(project.read_all_files(), before);
        }
    }
}

#[test]
fn host_variable_overrides_config_path() {
    for (host, variable, file) in [
        ("claude-code", "CLAUDE_CONFIG_DIR", "../moved/.claude.json"),
        ("codex", "CODEX_HOME", "../moved/config.toml"),
        ("gemini", "GEMINI_CLI_HOME", "../moved/.gemini/settings.json"),
    ] {
        let project = TestProject::with_probe();
        let directory = project.path_string("../moved");
        let project = project.with_env(variable, &directory);
        project.run_command(&format!("install {host} --user --demo")).expect_status(0, "Added");
        assert_contains(project.read(file), "--demo");
    }
}

const JSON: &str = r#"// Mine.
{
	"big": 123456789012345678901234567890, /* as written */
	"servers": {
		// The tracker.
		"tracker": { "url": "https://example.com//mcp" }, // remote
	},
}
"#;

const TOML: &str = "# Mine.
model   = 'o3'    # as written

[mcp_servers.tracker]  # remote
url = 'https://example.com//mcp'

[projects.'C:\\work']
trust_level = \"trusted\"
";

#[test]
fn install_preserves_unrelated_content() {
    let json_entry = format!(
        "\t\t\"tercet\": {{\n\t\t\t\"type\": \"stdio\",\n\t\t\t\"command\": \"{TERCET}\",\n\
         \t\t\t\"args\": [\"serve\", \"--demo\"],\n\t\t}},\n\t}},"
    );
    let toml_entry = format!(
        "[mcp_servers.tercet]\ncommand = \"{TERCET}\"\nargs = [\"serve\", \"--demo\"]\n\n[projects"
    );
    for (host, file, old, new) in [
        ("vscode", ".vscode/mcp.json", JSON, JSON.replace("\t},", &json_entry)),
        ("codex", ".codex/config.toml", TOML, TOML.replace("[projects", &toml_entry)),
    ] {
        for (old, new) in encode_variants(old).into_iter().zip(encode_variants(&new)) {
            let project = TestProject::with_probe();
            project.write(file, &old);
            project
                .run_command(&format!("install {host} --demo"))
                .expect_status(0, &format!("{file}.bak over"));
            let written = fs::read(project.path(file)).unwrap();
            assert_eq!(written, decode_text(&new, None).unwrap().as_bytes());
            assert_eq!(fs::read(project.path(&format!("{file}.bak"))).unwrap(), old);
        }
    }
}

#[test]
fn install_handles_empty_and_inline_layouts() {
    for (host, texts) in [
        (1, &["", " \n", "// Nothing yet.\n", "{}", r#"{"mcpServers":null}"#][..]),
        (4, &["# Nothing.", "mcp_servers = { a.command = 'x' }", "mcp_servers.a.command = 'x'"]),
        (4, &["[mcp_servers]\ntercet = { command = 'tercet', args = ['serve'] } # mine"]),
    ] {
        let (host, file, _, section) = HOSTS[host];
        for text in texts {
            let project = TestProject::with_probe();
            project
                .write(file, text)
                .run_command(&format!("install {host} --demo"))
                .expect_status(0, "Restart");
            assert_eq!(
                project.read_host_file(file)[section]["tercet"]["args"][1],
                "--demo",
                "{text}"
            );
            assert_eq!(project.read(file).contains("Nothing"), text.contains("Nothing"));
        }
    }
}

#[test]
fn reinstall_preserves_user_keys_and_backups() {
    let project = TestProject::with_probe();
    let old = r#"{"mcpServers":{"tercet":{"command":"uvx","args":["tercet","serve"],
        "env":{"KEY":"hunter2"}, /* mine */ "trust":true}}}"#;
    project.write(".gemini/settings.json", old);
    project.run_command("install gemini --demo").expect_status(0, "Updated `tercet`");
    let first_version = project.read(".gemini/settings.json");
    assert_contains(&first_version, r#""env":{"KEY":"hunter2"}, /* mine */ "trust":true"#);

    project.run_command("install gemini shop.db").expect_status(0, "settings.json.2.bak");
    project.run_command("install gemini --demo --name demo").expect_status(0, "Added `demo`");
    assert_eq!(project.read(".gemini/settings.json.bak"), old);
    assert_eq!(project.read(".gemini/settings.json.2.bak"), first_version);
    let servers = &project.read_host_file(".gemini/settings.json")["mcpServers"];
    assert_eq!(servers["tercet"]["args"], json!(["serve", project.path_string("shop.db")]));
    assert_eq!(servers["demo"]["args"], json!(["serve", "--demo"]));
}

#[test]
fn install_preserves_symlink_and_permissions() {
    let project = TestProject::with_probe();
    project.write("../dotfiles/mcp.json", "{}").set_mode("../dotfiles/mcp.json", 0o664);
    symlink("../dotfiles/mcp.json", project.path(".mcp.json")).unwrap();
    project.run_command("install claude-code --demo").expect_status(0, "Added");
    assert!(project.path(".mcp.json").is_symlink());
    assert_contains(project.read("../dotfiles/mcp.json"), "--demo");
    assert_eq!((project.get_mode(".mcp.json"), project.get_mode(".mcp.json.bak")), (0o664, 0o600));
    assert_eq!(project.path("../dotfiles").read_dir().unwrap().count(), 1);

    symlink("dotfiles/new.json", project.path("../.claude.json")).unwrap();
    project.run_command("install claude-code --user --demo").expect_status(0, "Added");
    assert_contains(project.read("../dotfiles/new.json"), "--demo");
}

#[test]
fn invalid_or_read_only_file_is_not_modified() {
    for (host, text, expected) in [
        (
            1,
            &b"{\n  \"key\": \"hunter2\"\n  \"mcpServers\": {}\n}"[..],
            "not valid JSON: Expected comma",
        ),
        (1, br#"{"mcpServers": {"a": {"command": "C:\Users\hunter2"}}}"#, "each `\\` of a Windows"),
        (1, b"[]", "Expected an object"),
        (1, br#"{"mcpServers": ["hunter2"]}"#, "`mcpServers` must map"),
        (1, br#"{"mcpServers": {}, "mcpServers": {"a": {}}}"#, "one key twice"),
        (1, b"{\"name\": \"caf\xe9\"}", "not UTF-8"),
        (1, br#"{"mcpServers": {"tercet": {"url": "http://localhost/hunter2"}}}"#, "--name"),
        (4, b"model = 1\nkey = hunter2", "config.toml:2:7: This is not valid TOML"),
    ] {
        let ((host, file, ..), project) = (HOSTS[host], TestProject::with_probe());
        let before = project.write(file, text).read_all_files();
        project.run_command(&format!("install {host} --demo")).expect_status(2, expected);
        assert_eq!(project.read_all_files(), before);
    }

    let project = TestProject::with_probe();
    project
        .write(".mcp.json", r#"{"mcpServers":{"a":{"command":"a"}}}"#)
        .set_mode(".mcp.json", 0o444);
    let before = project.read_all_files();
    project.run_command("install claude-code --import").expect_status(2, "it is read-only");
    assert_eq!(project.read_all_files(), before);
}

#[test]
fn invalid_source_is_not_installed() {
    let project = TestProject::with_probe();
    let before = project.write("bad.toml", "[databasez.a]").read_all_files();
    for (sources, expected) in [
        ("", "no source was given"),
        ("--history", "--history needs a directory"),
        ("shpo.db", "shpo.db"),
        ("bad.toml", "databasez"),
        ("missing.json", "missing.json"),
        ("/dev/null", "not a file that a host could open"),
        ("--demo --name a/b", "letters, digits"),
    ] {
        project.run_command(&format!("install cursor {sources}")).expect_status(2, expected);
    }
    assert_eq!(project.read_all_files(), before);
}

#[test]
fn dry_run_prints_entry_and_writes_nothing() {
    let project = TestProject::with_probe();
    project.write("tercet.toml", "[databases.shop]\nurl = 'shop.db'\nad_hoc = true");
    project.write(".mcp.json", r#"{"mcpServers":{"a":{"command":"a","env":{"KEY":"hunter2"}}}}"#);
    let before = project.read_all_files();
    let stdout = project
        .run_command("install claude-code --dry-run")
        .expect_status(0, "Would add `tercet`")
        .stdout;
    project
        .run_command("install claude-code --dry-run --import")
        .expect_status(0, "Would move 1 server");
    project.run_command("install codex --dry-run").expect_status(0, "Nothing was written");
    assert_eq!(project.read_all_files(), before);
    assert!(!project.path(".codex").exists());

    project
        .write("shown.json", stdout)
        .run_command("install claude-code")
        .expect_status(0, "Added");
    let entry = &project.read_host_file(".mcp.json")["mcpServers"]["tercet"];
    assert_eq!(project.read_host_file("shown.json"), json!({ "mcpServers": { "tercet": entry } }));
    assert_eq!(entry["args"], json!(["serve", project.path_string("tercet.toml")]));
}

#[test]
fn command_file_arguments_become_absolute_paths() {
    let project = TestProject::with_probe();
    project.write("bin/run", "").write("main.py", "").write("module/a.py", "");
    project
        .run_command("install cursor -- bin/run main.py -m module --db=shop.db @scope/name")
        .expect_status(0, "");
    let (run, main) = (project.path_string("bin/run"), project.path_string("main.py"));
    let database = format!("--db={}", project.path_string("shop.db"));
    assert_eq!(
        project.read_host_file(".cursor/mcp.json")["mcpServers"]["tercet"]["args"],
        json!(["serve", "--", run, main, "-m", "module", database, "@scope/name"])
    );
}

#[test]
fn entry_survives_cache_removal_and_upgrade() {
    let project = TestProject::with_probe();
    let cached_binary = project.path_string("../.cache/uv/archive-v0/x1/bin/tercet");
    fs::create_dir_all(project.path("../.cache/uv/archive-v0/x1/bin")).unwrap();
    // `cp` makes the copy, since a file that this process has open for writing cannot be executed.
    CommandOutput::from_command(project.build_program_command("cp").args([TERCET, &cached_binary]))
        .expect_status(0, "");
    CommandOutput::from_command(
        project.build_program_command(&cached_binary).args(["install", "cursor", "--demo"]),
    )
    .expect_status(0, "runs from a cache");
    fs::remove_dir_all(project.path("../.cache")).unwrap();
    let entry = &project.read_host_file(".cursor/mcp.json")["mcpServers"]["tercet"];
    assert!(project.run_list_for_entry(entry).parse_tool_names().contains(&"run_sql_query".into()));

    symlink(TERCET, project.path("../bin/tercet")).unwrap();
    project.run_command("install cursor --demo").expect_status(0, "Updated");
    let entry = &project.read_host_file(".cursor/mcp.json")["mcpServers"]["tercet"];
    assert_eq!(entry["command"], project.path_string("../bin/tercet"));
}
