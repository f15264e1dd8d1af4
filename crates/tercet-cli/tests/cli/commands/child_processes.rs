//! The environment of server subprocesses, and their termination when the command exits.

use std::fs::File;
use std::io::{self, Read};
use std::process::Stdio;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use tercet_testing::{assert_contains, wait_until};

use crate::support::{CommandOutput, Process, TERCET, TestProject};

/// Spawns a grandchild that ignores SIGTERM, SIGINT and SIGHUP, and opens the FIFO `alive`.
pub(super) const SPAWN_GRANDCHILD: &str =
    "(trap '' TERM INT HUP; echo >started; exec sleep 600) 3>alive >/dev/null 2>&1 &
                      until [ -e started ]; do sleep 0.01; done;";

/// The read end of the FIFO `alive`. It reaches EOF when the grandchild exits, reaped or not.
pub(super) struct Grandchild(File);

impl Grandchild {
    pub(super) fn new(project: &TestProject) -> Self {
        let path = project.path("alive");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Self(rustix::fs::open(&path, flags, Mode::empty()).unwrap().into())
    }

    pub(super) fn is_alive(&mut self) -> bool {
        self.0.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

#[test]
fn signal_kills_all_descendants() {
    for (pattern, line, signal, status) in [
        ("*", "list", Signal::INT, 130),
        ("*tools/call*", "call t", Signal::INT, 130),
        ("*tools/call*", "call t", Signal::TERM, 143),
        ("*", "serve", Signal::TERM, 0),
    ] {
        let project =
            TestProject::with_mock_server(&format!("{pattern}) {SPAWN_GRANDCHILD} sleep 600 ;;"));
        let mut grandchild = Grandchild::new(&project);
        let mut tercet =
            Process(project.build_command(&format!("{line} -- sh server")).spawn().unwrap());
        wait_until(|| project.path("started").exists());
        assert!(grandchild.is_alive());

        kill_process(Pid::from_child(&tercet.0), signal).unwrap();
        assert_eq!(tercet.0.wait().unwrap().code(), Some(status), "{line}");
        wait_until(|| !grandchild.is_alive());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn sigkill_kills_all_descendants() {
    let setsid_script = "setsid sh -c 'echo >started; exec sleep 600' 3>alive &";
    for script in [SPAWN_GRANDCHILD, setsid_script] {
        let project = TestProject::with_mock_server(&format!("*) {script} sleep 600 ;;"));
        let mut grandchild = Grandchild::new(&project);
        let mut tercet = Process(project.build_command("serve -- sh server").spawn().unwrap());
        wait_until(|| project.path("started").exists());
        assert!(grandchild.is_alive());

        tercet.0.kill().unwrap();
        wait_until(|| !grandchild.is_alive());
    }
}

#[test]
fn closed_or_stalled_stdout_leaves_no_descendants() {
    for stalls in [false, true] {
        let project = TestProject::with_mock_server(&format!(
            r#"*tools/call*) {SPAWN_GRANDCHILD} reply "$(cat result)" ;;"#
        ));
        let text = "x".repeat(1 << 20);
        project.write("result", format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#));
        let mut grandchild = Grandchild::new(&project);
        let mut command = project.build_command("call t -- sh server");
        let mut tercet = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        tercet.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        assert!(grandchild.is_alive());

        match stalls {
            true => kill_process(Pid::from_child(&tercet.0), Signal::INT).unwrap(),
            false => drop(tercet.0.stdout.take()),
        }
        assert_eq!(tercet.0.wait().unwrap().code(), Some(if stalls { 130 } else { 0 }));
        wait_until(|| !grandchild.is_alive());
    }
}

#[test]
fn server_inherits_only_specified_variables() {
    let project =
        TestProject::with_mock_server(r#"*tools/call*) env >seen; reply "$(cat result)" ;;"#);
    let mut command = project.build_command("call t --env SET=a=b --env PASSED -- sh server");
    assert!(command.env("PASSED", "on").env("KEPT", "secret").output().unwrap().status.success());
    let environment = project.read("seen");
    assert_contains(&environment, "SET=a=b\n");
    assert_contains(&environment, "PASSED=on\n");
    assert!(!environment.contains("secret"));

    project.run_command("list --env TERCET_UNSET -- sh server").expect_status(2, "not set");
    project.run_command("list --demo --env A=b").expect_status(2, "-- COMMAND");
}

/// Runs `tercet list` on 70 servers, after the shell command `ulimit LIMIT_OPTIONS`.
fn list_many_servers(limit_options: &str) -> (TestProject, CommandOutput) {
    let project = TestProject::with_mock_server("");
    let entry = "{ command = 'sh', args = ['-c', 'ulimit -Sn >>limits; . ./server'] }";
    let entries = (0..70).map(|index| format!("servers.s{index} = {entry}\n"));
    project.write("tercet.toml", String::from_iter(entries));
    let script = format!("ulimit {limit_options}; exec \"$0\" list --json tercet.toml");
    let mut command = project.build_program_command("sh");
    let output = CommandOutput::from_command(command.args(["-c", &script, TERCET]));
    (project, output)
}

#[test]
fn servers_start_above_soft_open_file_limit_and_inherit_it() {
    let (project, output) = list_many_servers("-Sn 128");
    assert_eq!(output.expect_success().matches("__t\"").count(), 70);
    assert_eq!(project.read("limits"), "128\n".repeat(70));
}

#[test]
fn hard_open_file_limit_is_named_in_error() {
    assert_contains(list_many_servers("-n 128").1.stderr, "the limit of 128 open files is reached");
}
