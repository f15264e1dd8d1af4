//! A `tercet serve` on a free loopback port, with its files in one directory.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::client::{Client, Revision};
use crate::retry_until_ok;

/// Tercet's memory limit, so that a leak cannot exhaust the machine's memory.
const MAX_DATA_BYTES: u64 = 4 << 30;

/// The subdirectory that has all the files that Tercet creates: its `HOME` and its `TMPDIR`.
pub(crate) const HOME_NAME: &str = "home";

/// Returns a command that runs `tercet` in `directory`, with a memory limit and few variables.
pub(crate) fn build_command(tercet: &Path, directory: &Path) -> Result<Command> {
    let (mut command, home) = (Command::new("prlimit"), directory.join(HOME_NAME));
    fs::create_dir_all(&home)?;
    command.arg(format!("--data={MAX_DATA_BYTES}")).arg(tercet);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", &home).env("TMPDIR", &home).current_dir(directory).stdin(Stdio::null());
    Ok(command)
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    process: Child,
    config_path: PathBuf,
}

impl Server {
    /// Writes `config` to `config_path`, and serves it. A `port` of 0 selects a free port.
    pub(crate) fn start(
        tercet: &Path,
        config_path: &Path,
        config: &str,
        port: u16,
    ) -> Result<Self> {
        fs::write(config_path, config)?;
        let directory = config_path.parent().context("`config_path` has no parent")?;
        let process = build_command(tercet, directory)?
            .args(["serve".as_ref(), config_path])
            .args(["--listen", &format!("127.0.0.1:{port}")])
            .stderr(File::create(config_path.with_extension("log"))?)
            .spawn()
            .context("starting prlimit")?;
        let mut server = Self {
            address: ([127, 0, 0, 1], port).into(),
            process,
            config_path: config_path.into(),
        };
        let log = retry_until_ok(|| {
            let log = server.read_log()?;
            let has_started_or_exited =
                log.contains("Ctrl+C") || server.process.try_wait()?.is_some();
            ensure!(has_started_or_exited, "tercet is not listening: {log}");
            Ok(log)
        })?;
        let url = log.split_once("at http://").and_then(|(_, url)| url.split_once("/mcp"));
        server.address = url.with_context(|| format!("tercet exited: {log}"))?.0.parse()?;
        Ok(server)
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn connect_client(&self, revision: Revision) -> Result<Client> {
        Client::connect(self.address, revision, 0)
    }

    /// Replaces the configuration file atomically.
    pub(crate) fn write_config(&self, config: &str) -> Result<()> {
        let temporary_path = self.config_path.with_extension("tmp");
        fs::write(&temporary_path, config)?;
        Ok(fs::rename(temporary_path, &self.config_path)?)
    }

    /// Returns everything that the server has written to stderr.
    pub(crate) fn read_log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.config_path.with_extension("log"))?)
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
