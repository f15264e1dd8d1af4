//! The temporary project that commands run in, and the output of a command.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tercet_testing::{TestDirectory, assert_contains};

use super::database::create_database;

/// The path of the binary under test.
pub(crate) const TERCET: &str = env!("CARGO_BIN_EXE_tercet");

/// The secret that tests pass to Tercet. [`CommandOutput`] panics if a command prints it.
pub(crate) const SECRET: &str = "hunter2";

/// The only variables that a project's commands inherit. Windows needs the last three.
const INHERITED_VARIABLES: [&str; 5] = ["PATH", "TMPDIR", "SYSTEMROOT", "TEMP", "TMP"];

/// Builds a `tercet` command outside any project, with the test's directory and environment.
pub(crate) fn build_tercet_command(args: &[&str]) -> Command {
    let mut command = Command::new(TERCET);
    let status_directory = concat!(env!("CARGO_TARGET_TMPDIR"), "/status");
    command.args(args).env("TERCET_STATUS_DIR", status_directory).env("HF_HUB_OFFLINE", "1");
    command
}

/// A working directory inside a temporary home directory, and the environment of its commands.
///
/// Paths are relative to the working directory, so `../NAME` is in the home directory.
pub(crate) struct TestProject {
    home: TestDirectory,
    variables: BTreeMap<String, OsString>,
}

impl TestProject {
    pub(crate) fn new() -> Self {
        let home = TestDirectory::new();
        fs::create_dir(home.path("project")).unwrap();
        let inherited = INHERITED_VARIABLES.map(|name| Some((name, env::var_os(name)?)));
        let variables = inherited.into_iter().flatten().chain([
            ("HOME", home.root().into()),
            ("TERCET_CATALOG_DIR", home.path("catalogs").into()),
            ("TERCET_LOGIN_DIR", home.path("logins").into()),
            ("TERCET_STATUS_DIR", home.path("status").into()),
            ("HF_HUB_OFFLINE", "1".into()),
            ("TERM", "xterm".into()),
        ]);
        Self { variables: variables.map(|(name, value)| (name.into(), value)).collect(), home }
    }

    /// Creates a project that contains `files`, each a path and its text.
    pub(crate) fn with_files(files: &[(&str, &str)]) -> Self {
        let project = Self::new();
        for (name, text) in files {
            project.write(name, text);
        }
        project
    }

    /// Creates a project with `config` as its `tercet.toml`, the database `shop.db`, and the
    /// directories `docs` and `prompts`. The variable `SECRET` is set to [`SECRET`].
    pub(crate) fn with_sample_files(config: impl AsRef<[u8]>) -> Self {
        let project = Self::with_files(&[("docs/a.md", "Alpha"), ("prompts/hello.md", "Hello")]);
        let script = "CREATE TABLE t (x); INSERT INTO t VALUES (1), (2), (3)";
        create_database(&project.path("shop.db"), script);
        project.write("tercet.toml", config);
        project.with_env("SECRET", SECRET)
    }

    /// Sets the variable `name` for every later command.
    pub(crate) fn with_env(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Returns `name` as an absolute path.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        match name.strip_prefix("../") {
            Some(name) => self.home.path(name),
            None => self.home.path("project").join(name).components().collect(),
        }
    }

    pub(crate) fn path_string(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub(crate) fn config_path(&self) -> String {
        self.path_string("tercet.toml")
    }

    /// Writes the file `name`, and creates its parent directories.
    #[track_caller]
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        self.home.write(self.path(name), contents);
        self
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        self.home.read(self.path(name))
    }

    /// Builds a command that runs `program` in the project's directory and environment.
    pub(crate) fn build_program_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(self.path(""));
        command
    }

    /// Builds a `tercet` command. `line` is split into arguments as a shell would split it.
    pub(crate) fn build_command(&self, line: &str) -> Command {
        let mut command = self.build_program_command(TERCET);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub(crate) fn run_command(&self, line: &str) -> CommandOutput {
        self.run_with_input("", line)
    }

    pub(crate) fn run_with_input(&self, input: &str, line: &str) -> CommandOutput {
        CommandOutput::from_child(spawn_with_input(&mut self.build_command(line), input))
    }

    pub(crate) fn run_args(&self, args: &[&str]) -> CommandOutput {
        CommandOutput::from_command(self.build_program_command(TERCET).args(args))
    }
}

/// A mock MCP server (revision 2025-11-25) in shell. A test's own arms replace `CASES`.
#[cfg(unix)]
const MOCK_SERVER: &str = r#"
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
reply() { send "\"id\":$id,\"result\":$1"; }
while IFS= read -r line; do
    id=${line#*\"id\":}
    id=${id%%[,\}]*}
    case $line in
    CASES
    *'"initialize"'*) reply '{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"resources":{},"prompts":{}}}' ;;
    *tools/list*) reply "{\"tools\":[$(cat tool)]}" ;;
    *tools/call* | *resources/read* | *prompts/get*) printf '%s' "$line" >request && reply "$(cat result)" ;;
    *'"id":'*'"method"'*) send "\"id\":$id,\"error\":{\"code\":-32601,\"message\":\"No such method\"}" ;;
    esac
done
"#;

#[cfg(unix)]
impl TestProject {
    /// Creates a project with a mock server, which `-- sh server` starts.
    ///
    /// The server lists the file `tool`, saves each call to the file `request`, and replies with
    /// the file `result`. `cases` are shell `case` arms that take precedence.
    pub(crate) fn with_mock_server(cases: &str) -> Self {
        Self::with_files(&[
            ("server", &MOCK_SERVER.replace("CASES", cases)),
            ("tool", r#"{"name":"t","inputSchema":{"type":"object"}}"#),
            ("result", r#"{"content":[{"type":"text","text":"done"}]}"#),
        ])
    }

    /// Creates a project whose mock server replies with `result`.
    pub(crate) fn with_mock_result(result: impl ToString) -> Self {
        let project = Self::with_mock_server("");
        project.write("result", result.to_string());
        project
    }

    pub(crate) fn home_directory(&self) -> &std::path::Path {
        self.home.root()
    }

    /// Reads a file that the mock server may not have written.
    pub(crate) fn read_or_empty(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Returns the contents of every file under the home directory, by path.
    pub(crate) fn read_all_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        self.home.read_all_files()
    }

    pub(crate) fn get_mode(&self, name: &str) -> u32 {
        self.home.get_mode(self.path(name))
    }

    pub(crate) fn set_mode(&self, name: &str, mode: u32) {
        self.home.set_mode(self.path(name), mode);
    }
}

/// Spawns `command` with piped standard streams, and writes `input` to it. Its stdin stays open.
pub(crate) fn spawn_with_input(command: &mut Command, input: &str) -> Child {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // The command may exit without reading its input.
    let _ = child.stdin.as_mut().unwrap().write_all(input.as_bytes());
    child
}

/// The exit status and the output of a finished command.
#[derive(Debug, PartialEq)]
pub(crate) struct CommandOutput {
    /// `None` if a signal killed the process.
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl CommandOutput {
    /// Runs `command` with empty input.
    pub(crate) fn from_command(command: &mut Command) -> Self {
        Self::from_child(spawn_with_input(command, ""))
    }

    /// Closes the stdin of `child`, and waits for it to exit. Panics if it printed [`SECRET`].
    pub(crate) fn from_child(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let output = Self { status: output.status.code(), stdout, stderr };
        assert!(!format!("{output:?}").contains(SECRET), "{output:?}");
        output
    }

    /// Returns the exit status, stdout and stderr.
    pub(crate) fn into_parts(self) -> (i32, String, String) {
        (self.status.unwrap(), self.stdout, self.stderr)
    }

    /// Asserts that the command exited with `status`, and that stderr contains `message`.
    #[track_caller]
    pub(crate) fn expect_status(self, status: i32, message: &str) -> Self {
        assert_eq!(self.status, Some(status), "{self:?}");
        assert_contains(&self.stderr, message);
        self
    }

    /// Asserts that the command succeeded with an empty stderr, and returns stdout.
    #[track_caller]
    pub(crate) fn expect_success(self) -> String {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""), "{self:?}");
        self.stdout
    }

    /// Asserts that the command succeeded and that stderr contains `warning`, and returns stdout.
    #[track_caller]
    pub(crate) fn expect_warning(self, warning: &str) -> String {
        self.expect_status(0, warning).stdout
    }
}
