//! A real PostgreSQL on a free loopback port, which can be crashed and restarted.

use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::retry_until_ok;
use crate::usage::to_pid;

/// PostgreSQL cannot run as root.
const NOBODY_UID: u32 = 65_534;

pub(crate) struct Postgres {
    pub(crate) url: String,
    port: u16,
    process: Option<Child>,
    data_directory: TempDir,
}

impl Postgres {
    pub(crate) fn create() -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable");
        let mut postgres = Self { url, port, process: None, data_directory: TempDir::new()? };
        chown(&postgres.data_directory, geteuid().is_root().then_some(NOBODY_UID), None)?;
        let options = ["--no-sync", "--username=postgres", "--auth=trust", "--encoding=UTF8"];
        capture_stdout(postgres.build_command("initdb").args(options))?;
        postgres.start()?;
        Ok(postgres)
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        let mut server = self.build_command("postgres");
        server.arg(format!("--port={}", self.port)).stderr(Stdio::null());
        server.args(["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]);
        self.process = Some(server.spawn()?);
        retry_until_ok(|| self.run_sql("SELECT 1")).map(drop)
    }

    /// Stops every process of the server immediately, without a clean shutdown.
    pub(crate) fn crash(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            kill(to_pid(process.id()), Signal::SIGQUIT)?;
            process.wait()?;
        }
        Ok(())
    }

    /// Runs `sql` without Tercet.
    pub(crate) fn run_sql(&self, sql: &str) -> Result<String> {
        capture_stdout(self.build_command("psql").args(["-XqAt", &self.url, "--command", sql]))
    }

    fn build_command(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("PGDATA", self.data_directory.path()).current_dir("/").stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY_UID).gid(NOBODY_UID);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}

/// Runs `command`, and returns its stdout. Fails if the exit status is not 0.
pub(crate) fn capture_stdout(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
