//! One Tercet that serves every kind of source.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::api::MockApi;
use crate::client::build_token_config;
use crate::data_file;
use crate::postgres::{Postgres, capture_stdout};
use crate::server::{HOME_NAME, Server};
use crate::usage::{list_children, list_files};

/// The number of rows in each database, and of files in the directory.
pub(crate) const ITEM_COUNT: u64 = 1000;

/// Served by Tercet and by each upstream server. No timeout stops `endless` or `sleep` during a
/// soak, so a call that was not cancelled remains detectable.
const ENTRIES: &str = r#"
[databases.lite]
url = "items.db"
ad_hoc = true
timeout = 3600

[expose.echo]
description = "The text."
text = "<{text}>"
tool = "echo"
resource = "echo://{text}"
prompt = "echo"
params.text = {}

[expose.endless]
description = "Counts for ever."
database = "lite"
sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
tool = "endless"

[expose.sleep]
description = "Waits in a program."
command = ["sleep", "3600"]
timeout = 3600
tool = "sleep"
"#;

pub(crate) struct Deployment {
    pub(crate) tercet: Server,
    /// The upstream server over HTTP. Tercet starts the one on stdio.
    pub(crate) remote: Server,
    pub(crate) postgres: Postgres,
    pub(crate) api: MockApi,
    program: PathBuf,
    directory: TempDir,
}

impl Deployment {
    pub(crate) fn start(program: &Path) -> Result<Self> {
        let directory = TempDir::new()?;
        let path = |name: &str| directory.path().join(name);
        let create_table = format!(
            "CREATE TABLE items AS WITH RECURSIVE n(id) AS \
             (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id + 1 < {ITEM_COUNT}) \
             SELECT id, 'item ' || id AS name FROM n"
        );
        let postgres = Postgres::create()?;
        for sql in [&create_table, "CREATE INDEX by_id ON items (id)"] {
            postgres.run_sql(sql)?;
            write_sqlite(program, directory.path(), sql)?;
        }
        fs::create_dir(path("files"))?;
        for item in 0..ITEM_COUNT {
            fs::write(path(&format!("files/{item}.txt")), get_file_text(item))?;
        }
        for name in ["child.toml", "transient.toml"] {
            fs::write(path(name), ENTRIES)?;
        }
        let remote = Server::start(program, &path("remote.toml"), ENTRIES, 0)?;
        let api = MockApi::start()?;
        fs::write(path("api.json"), MockApi::build_document().to_string())?;
        data_file::write_next_version(directory.path())?;
        let initial_config = build_config(program, &postgres, &remote, &api, 0);
        let tercet = Server::start(program, &path("tercet.toml"), &initial_config, 0)?;
        Ok(Self { tercet, remote, postgres, api, program: program.into(), directory })
    }

    pub(crate) fn build_config(&self, version: usize) -> String {
        build_config(&self.program, &self.postgres, &self.remote, &self.api, version)
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Lists the files in the cache, state and temporary directories of all servers.
    pub(crate) fn list_temporary_files(&self) -> Result<Vec<PathBuf>> {
        list_files(&self.directory().join(HOME_NAME))
    }

    pub(crate) fn restart_remote(&mut self) -> Result<()> {
        self.remote.kill();
        let (file, port) = (self.directory.path().join("remote.toml"), self.remote.address.port());
        self.remote = Server::start(&self.program, &file, ENTRIES, port)?;
        Ok(())
    }

    /// Returns the process id of the upstream server on stdio.
    pub(crate) fn find_child_pid(&self) -> Result<u32> {
        let is_stdio_upstream = |id: &u32| {
            fs::read_to_string(format!("/proc/{id}/cmdline"))
                .is_ok_and(|arguments| arguments.contains("child.toml"))
        };
        list_children(self.tercet.id())?
            .into_iter()
            .find(is_stdio_upstream)
            .context("no stdio upstream is running")
    }
}

pub(crate) fn get_file_text(item: u64) -> String {
    format!("This is file {item}.\n").repeat(item as usize % 100 + 1)
}

/// Each `version` changes an entry, and a limit of two databases and the API. An odd one enables
/// another server.
fn build_config(
    program: &Path,
    postgres: &Postgres,
    remote: &Server,
    api: &MockApi,
    version: usize,
) -> String {
    let (url, remote, api_url) = (&postgres.url, remote.address, &api.url);
    let (tokens, api_timeout) = (build_token_config(), 3600 + version);
    let (max_rows, is_odd) = (100 + version, version % 2 == 1);
    format!(
        r#"{tokens}
http.limits.caller_rate = 1_000_000
budget.result_tokens = 500
{ENTRIES}
[databases.csv]
files = ["items.csv"]
max_rows = {max_rows}

[apis.api]
spec = "api.json"
url = "{api_url}"
headers.x-api-key = "the-key-of-the-mock"
writes = true
timeout = {api_timeout}

[databases.server]
url = "{url}"
timeout = 3600
max_rows = {max_rows}

[folders.files]
path = "files"

[servers]
child = {{ command = {program:?}, args = ["serve", "child.toml"], timeout = 3600 }}
transient = {{ command = {program:?}, args = ["serve", "transient.toml"], enabled = {is_odd} }}
remote = {{ url = "http://{remote}/mcp", timeout = 3600 }}

[expose.version]
description = "Version {version}."
text = "{version}"
tool = "version"

[expose.lite_item]
description = "An item from SQLite."
database = "lite"
sql = "SELECT name, :marker FROM items WHERE id = :id"
tool = "lite_item"
params = {{ id.type = "integer", marker = {{}} }}

[expose.server_item]
description = "An item from PostgreSQL."
database = "server"
sql = "SELECT name, CAST(:marker AS text) FROM items WHERE id = :id"
tool = "server_item"
params = {{ id.type = "integer", marker = {{}} }}

[expose.server_sleep]
description = "Waits in PostgreSQL."
database = "server"
sql = "SELECT pg_sleep(3600)"
tool = "server_sleep"

[expose.print]
description = "The text, from a program."
command = ["printf", "<%s>", "{{text}}"]
tool = "print"
params.text = {{}}

[expose.print_slowly]
description = "The text, from a program that runs long enough to become a task."
command = ["sh", "-c", 'sleep 4; printf "<%s>" "$TEXT"']
env.TEXT = "{{text}}"
timeout = 3600
tool = "print_slowly"
params.text = {{}}

[expose.csv_item]
description = "An item from the CSV file, and the versions of all rows."
database = "csv"
sql = """
SELECT (SELECT name FROM items WHERE id = :id), :marker, count(*), min(version), max(version)
FROM items"""
tool = "csv_item"
params = {{ id.type = "integer", marker = {{}} }}
"#
    )
}

/// Runs `sql` on `items.db`, through an entry that writes. An empty file is an empty database.
fn write_sqlite(program: &Path, directory: &Path, sql: &str) -> Result<()> {
    fs::File::options().create(true).append(true).open(directory.join("items.db"))?;
    let entry = format!("description = 'Fills.', sql = {sql:?}, writes = true, tool = 'fill'");
    let config = format!("databases.lite.url = 'items.db'\nexpose.fill = {{ {entry} }}");
    fs::write(directory.join("tercet.toml"), config)?;
    capture_stdout(Command::new(program).args(["call", "fill"]).current_dir(directory)).map(drop)
}
