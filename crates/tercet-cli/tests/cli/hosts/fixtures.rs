//! The hosts' configuration files, and a mock server that records how it was started.

use serde_json::{Value, json};

use crate::support::{CommandOutput, TestProject, create_database};

#[cfg(not(target_os = "macos"))]
macro_rules! config_path {
    ($file:literal) => {
        concat!("../.config/", $file)
    };
}
#[cfg(target_os = "macos")]
macro_rules! config_path {
    ($file:literal) => {
        concat!("../Library/Application Support/", $file)
    };
}

pub(super) const DESKTOP: &str = config_path!("Claude/claude_desktop_config.json");

/// Each host's name, default file, user-level file, and the key of its server map.
pub(super) const HOSTS: [(&str, &str, &str, &str); 6] = [
    ("claude-desktop", DESKTOP, DESKTOP, "mcpServers"),
    ("claude-code", ".mcp.json", "../.claude.json", "mcpServers"),
    ("cursor", ".cursor/mcp.json", "../.cursor/mcp.json", "mcpServers"),
    ("vscode", ".vscode/mcp.json", config_path!("Code/User/mcp.json"), "servers"),
    ("codex", ".codex/config.toml", "../.codex/config.toml", "mcp_servers"),
    ("gemini", ".gemini/settings.json", "../.gemini/settings.json", "mcpServers"),
];

/// `probe NAME ARGS…` records its directory, arguments and environment, and serves three tools.
const PROBE: &str = r#"#!/bin/sh
name=$1 && shift
{ echo "in $(pwd -P)"; printf 'arg %s\n' "$@"; env; } >"$HOME/$name.started"
tool() { printf '{"name":"%s","inputSchema":{"type":"object"}}' "$1"; }
while IFS= read -r line; do
    id=${line#*\"id\":}
    case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}' ;;
    *tools/list*) reply="\"result\":{\"tools\":[$(tool drop),$(tool get),$(tool get_all)]}" ;;
    *tools/call*) reply='"result":{"content":[{"type":"text","text":"done"}]}' ;;
    *'"id":'*) reply='"error":{"code":-32601,"message":"No such method"}' ;;
    *) continue ;;
    esac
    printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${id%%[,\}]*}" "$reply"
done
"#;

/// A script that runs `ACTION` before it forwards each tool call to a probe.
pub(super) const INTERCEPT_CALLS: &str =
    r#"while read -r it; do case $it in *tools/call*) ACTION ;; esac; echo "$it"; done | probe a"#;

impl TestProject {
    /// Creates a project with the database `shop.db`, and with [`PROBE`] on the `PATH`.
    pub(super) fn with_probe() -> Self {
        let project = Self::new();
        create_database(&project.path("shop.db"), "CREATE TABLE t (x); INSERT INTO t VALUES (42)");
        project.write("../bin/probe", PROBE).set_mode("../bin/probe", 0o755);
        let path = format!("{}:{}", project.path_string("../bin"), std::env::var("PATH").unwrap());
        project.with_env("PATH", &path)
    }

    /// Writes a host's file with `servers`, in the format that its `name` implies.
    pub(super) fn write_servers(&self, name: &str, servers: Value) -> &Self {
        let host = HOSTS.iter().find(|host| [host.1, host.2].contains(&name));
        let section = host.map_or("mcpServers", |host| host.3);
        if !name.ends_with(".toml") {
            return self.write(name, json!({ section: servers }).to_string());
        }
        // A string or a list of strings is the same in JSON and in TOML.
        let lines = servers.as_object().unwrap().iter().flat_map(|(server, entry)| {
            let members = entry.as_object().unwrap().iter();
            members.map(move |(key, value)| format!("{section}.{server}.{key} = {value}\n"))
        });
        self.write(name, lines.collect::<String>())
    }

    /// Parses the host file `name`, as TOML or as JSON with comments.
    #[track_caller]
    pub(super) fn read_host_file(&self, name: &str) -> Value {
        match name.ends_with(".toml") {
            true => toml::from_str(&self.read(name)).unwrap(),
            false => {
                jsonc_parser::parse_to_serde_value(&self.read(name), &Default::default()).unwrap()
            }
        }
    }

    /// Runs the command of `entry` from `/`, with `list --json` instead of `serve`.
    pub(super) fn run_list_for_entry(&self, entry: &Value) -> CommandOutput {
        let args =
            entry["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
        let mut command = self.build_program_command(entry["command"].as_str().unwrap());
        assert_eq!(entry["args"][0], "serve");
        CommandOutput::from_command(
            command.args(["list", "--json"]).args(args.skip(1)).current_dir("/"),
        )
    }

    /// Asserts that the probe called `name` recorded each of `lines`.
    #[track_caller]
    pub(super) fn assert_started(&self, name: &str, lines: &[&str]) {
        let recorded = self.read(&format!("../{name}.started"));
        for line in lines {
            assert!(
                recorded.lines().any(|actual| actual == *line),
                "{line:?} is not in {recorded}"
            );
        }
    }
}

pub(super) fn create_probe_entry(name: &str) -> Value {
    json!({ "command": "probe", "args": [name] })
}

/// Encodes `text` as UTF-8 with LF, with CRLF and with a byte order mark, and as UTF-16 LE and BE.
pub(super) fn encode_variants(text: &str) -> [Vec<u8>; 5] {
    let (crlf, with_bom) = (text.replace('\n', "\r\n"), format!("\u{feff}{text}"));
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| with_bom.encode_utf16().flat_map(to_bytes).collect();
    [
        text.into(),
        crlf.into(),
        with_bom.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ]
}

impl CommandOutput {
    /// Returns the tool names in the output of `list --json`.
    #[track_caller]
    pub(super) fn parse_tool_names(&self) -> Vec<String> {
        let catalog: Value =
            serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"));
        let tools = catalog["tools"].as_array().unwrap_or_else(|| panic!("{self:?}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }
}
