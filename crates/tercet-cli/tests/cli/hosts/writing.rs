//! An interrupted or failed write preserves the previous file and leaves no temporary file.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{CommandOutput, SECRET, TERCET, TestProject};

/// Writes a `.mcp.json` with a secret, and `padding_length` bytes that `--import` does not move.
fn write_host_file(project: &TestProject, padding_length: usize) {
    let servers = json!({ "a": { "command": "probe", "env": { "KEY": SECRET } } });
    let file = json!({ "mcpServers": servers, "padding": "x".repeat(padding_length) });
    project.write(".mcp.json", file.to_string());
}

/// Runs `arguments` with a limit of at most 4 KiB on the size of a file, as on a full disk.
fn run_with_size_limit(project: &TestProject, arguments: &str) -> Option<i32> {
    let script = format!("ulimit -c 0; ulimit -f 4; trap '' XFSZ; exec '{TERCET}' {arguments}");
    CommandOutput::from_command(project.build_program_command("sh").args(["-c", &script])).status
}

#[test]
fn signal_during_import_leaves_no_file() {
    let signals = [Signal::INT, Signal::TERM, Signal::HUP];
    for signal in signals.into_iter().chain(cfg!(target_os = "linux").then_some(Signal::KILL)) {
        let project = TestProject::with_probe();
        write_host_file(&project, 0);
        let before = project.read_all_files();
        // `install` reads an existing backup after it has written the new contents.
        let fifo = project.path(".mcp.json.bak");
        assert!(project.build_program_command("mkfifo").arg(&fifo).status().unwrap().success());
        let mut command = project.build_program_command(TERCET);
        command
            .args(["install", "claude-code", "--import"])
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        let writer = File::options().write(true).open(&fifo).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        drop(writer);
        let status = child.wait().unwrap();
        fs::remove_file(fifo).unwrap();
        // Without a terminal SIGHUP is ignored, as `nohup` requires.
        assert_eq!(status.success(), signal == Signal::HUP, "{signal:?}");
        let new_files = project
            .read_all_files()
            .into_iter()
            .filter(|(path, contents)| before.get(path) != Some(contents));
        let expected =
            [".mcp.json", ".mcp.json.2.bak", ".mcp.tercet.json"].map(|name| project.path(name));
        let expected = if status.success() { &expected[..] } else { &[] };
        assert_eq!(Vec::from_iter(new_files.map(|(path, _)| path)), expected, "{signal:?}");
    }
}

#[test]
fn full_disk_on_second_file_writes_neither_file() {
    let project = TestProject::with_probe();
    write_host_file(&project, 8 << 10);
    let before = project.read_all_files();
    assert_eq!(run_with_size_limit(&project, "install claude-code --import"), Some(2));
    assert_eq!(project.read_all_files(), before);
}

#[test]
fn html_report_preserves_links_and_permissions_and_survives_full_disk() {
    let project = TestProject::with_probe();
    project.write("target.html", "old").set_mode("target.html", 0o640);
    project.write("original.html", "old");
    symlink("target.html", project.path("symbolic.html")).unwrap();
    fs::hard_link(project.path("original.html"), project.path("hard.html")).unwrap();
    for (link, target) in [("symbolic.html", "target.html"), ("hard.html", "original.html")] {
        let arguments = format!("check --demo --html {link}");
        assert_eq!(run_with_size_limit(&project, &arguments), Some(2));
        assert_eq!(project.read(target), "old");
        project.run_command(&arguments).expect_status(0, "");
        assert!(project.read(target).contains("<html"), "{link}");
    }
    assert_eq!(project.get_mode("target.html"), 0o640);
}
