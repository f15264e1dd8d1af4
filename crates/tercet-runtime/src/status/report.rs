//! Builds the [`Status`] that one reader may see.

use std::time::{Duration, SystemTime};
use std::{env, process, slice};

use futures_util::future::join_all;
use tercet::Provider;
use tercet::protocol::Tool;
use tercet::provider::Context;
use tercet_config::make_absolute;
use tercet_gateway::{ServerState, ServerStatus, qualify_name};
use tercet_sql::Database;
use tokio::time::timeout;

use super::board::{ServedSources, SourceDetails, StatusBoard};
use super::calls::CallTarget;
use super::viewer::Viewer;
use super::{SourceState, SourceStatus, Status};
use crate::source_set::{Source, SourceInfo};

/// Maximum wait for the tools of one source. It covers the refresh of a list that has just changed.
const LIST_TIMEOUT: Duration = Duration::from_millis(1500);

impl StatusBoard {
    /// Builds the status for `viewer`. It starts no server, and waits for none to start.
    pub(super) async fn build_status(&self, viewer: &Viewer) -> Status {
        let report = Report { board: self, served: &self.served_sources(), viewer };
        let described = report.served.sources.iter().map(|source| report.describe_source(source));
        let mut sources = join_all(described).await.concat();
        let private = report.served.private_databases.iter().filter(|_| viewer.is_unrestricted());
        sources.extend(private.map(|database| report.describe_database(database, &[])));
        for server in &report.served.invalid_servers {
            if viewer.may_use_server(server.name(), None) {
                sources.push(SourceStatus {
                    state: SourceState::Invalid,
                    last_error: Some(viewer.describe_invalid_server(server)),
                    ..report.create_entry(&SourceInfo::from_server(server), "server", &server.label)
                });
            }
        }
        let (version, started_at) =
            (env!("CARGO_PKG_VERSION").into(), format_time(self.started_at));
        let mut status = Status { version, started_at, sources, ..Status::default() };
        if viewer.is_unrestricted() {
            status.pid = Some(process::id());
            status.url = self.url.get().cloned();
            status.directory = env::current_dir().ok().map(|path| path.display().to_string());
            status.error = self.get_edit_error().map(|error| viewer.redact_error(&error));
        }
        status
    }
}

struct Report<'a> {
    board: &'a StatusBoard,
    served: &'a ServedSources,
    viewer: &'a Viewer,
}

impl Report<'_> {
    async fn describe_source(&self, source: &Source) -> Vec<SourceStatus> {
        let mut entries = match &source.details {
            SourceDetails::Server { upstream, .. } => {
                return Vec::from_iter(self.describe_server(source, upstream.get_status()).await);
            }
            SourceDetails::Databases(databases) => {
                let tools = self.list_tools(source).await;
                databases.iter().map(|database| self.describe_database(database, &tools)).collect()
            }
            SourceDetails::Local { kind, names } => self.describe_local(source, kind, names).await,
            SourceDetails::Api(_) | SourceDetails::UnavailableApi(_) => {
                self.describe_api(source).await
            }
            SourceDetails::Catalog => {
                self.describe_local(source, "catalog", slice::from_ref(&source.info.label)).await
            }
        };
        entries.retain(|entry| self.viewer.is_unrestricted() || entry.tools > 0);
        entries
    }

    async fn describe_local(
        &self,
        source: &Source,
        kind: &str,
        names: &[String],
    ) -> Vec<SourceStatus> {
        let mut tools = self.list_tools(source).await;
        tools.retain(|tool| self.viewer.may_call(tool));
        let describe = |name: &String| {
            let mut entry = self.create_entry(&source.info, kind, name);
            entry.tools = tools.len();
            self.add_calls(&mut entry, |target| tools.contains(&target.tool));
            entry
        };
        names.iter().map(describe).collect()
    }

    /// Describes an API, which is down if its last request got no response.
    async fn describe_api(&self, source: &Source) -> Vec<SourceStatus> {
        let mut entries =
            self.describe_local(source, "api", slice::from_ref(&source.info.label)).await;
        for entry in &mut entries {
            if let SourceDetails::UnavailableApi(error) = &source.details {
                (entry.state, entry.last_error) = (SourceState::Down, Some(error.clone()));
            } else if let SourceDetails::Api(api) = &source.details
                && let Some(failure) = api.get_last_failure()
            {
                entry.state =
                    if failure.has_recovered { SourceState::Running } else { SourceState::Down };
                self.add_error(entry, &failure.cause, failure.time);
            }
        }
        entries
    }

    /// Describes `database`, which `tools` can query.
    fn describe_database(&self, database: &Database, tools: &[String]) -> SourceStatus {
        let name = database.name();
        let tools = Vec::from_iter(tools.iter().filter(|tool| self.viewer.may_query(tool, name)));
        let mut entry = self.create_entry(&SourceInfo::default(), "database", name);
        entry.tools = tools.len();
        self.add_calls(&mut entry, |target| {
            tools.contains(&&target.tool) && target.database.as_deref() == Some(name)
        });
        entry.state = if database.is_down() { SourceState::Down } else { SourceState::Running };
        if let Some((time, cause)) = database.last_connection_error() {
            self.add_error(&mut entry, &cause, time);
        }
        entry
    }

    async fn describe_server(&self, source: &Source, status: ServerStatus) -> Option<SourceStatus> {
        let (info, viewer) = (&source.info, self.viewer);
        if !viewer.may_use_server(info.namespace(), status.tools.as_ref()) {
            return None;
        }
        let mut entry = self.create_entry(info, "server", &info.label);
        entry.state = match status.state {
            ServerState::Idle => SourceState::Idle,
            ServerState::Starting | ServerState::Overdue => SourceState::Starting,
            ServerState::Running => SourceState::Running,
            ServerState::Down => SourceState::Down,
        };
        entry.restarts = status.restart_count;
        if let Some(failure) = status.last_failure {
            self.add_error(&mut entry, &failure.cause, failure.time);
        }
        // Listing a server that was never listed would wait for its start.
        let tools = if status.tools.is_some() { self.list_tools(source).await } else { Vec::new() };
        entry.tools = tools.iter().filter(|tool| viewer.may_call(tool)).count();
        if viewer.is_unrestricted() {
            let listed_count = status.tools.map_or(0, |listed| listed.len());
            entry.withheld_tools = listed_count.saturating_sub(tools.len());
        }
        let prefix = info.namespace().map(|server| format!("{server}__"));
        self.add_calls(&mut entry, |CallTarget { tool, .. }| {
            let has_prefix = prefix.as_ref().is_some_and(|prefix| tool.starts_with(prefix));
            (has_prefix || tools.contains(tool)) && viewer.may_call(tool)
        });
        Some(entry)
    }

    /// Lists the names under which the tools of `source` are served, from cached lists.
    async fn list_tools(&self, source: &Source) -> Vec<String> {
        let namespace = source.info.namespace();
        // A namespace and its filters are applied in the aggregate, which routes by the target.
        let (provider, target) = match namespace {
            Some(server) => (&self.served.provider, qualify_name(server, "")),
            None => (&source.provider, String::new()),
        };
        let cx = Context::default().seeking(&target);
        let Ok(Ok(catalog)) = timeout(LIST_TIMEOUT, provider.catalog(&cx)).await else {
            return Vec::new();
        };
        let is_from_source = |tool: &&Tool| {
            namespace.is_none_or(|server| tool.origin().is_some_and(|from| from.server == server))
        };
        catalog.tools.iter().filter(is_from_source).map(|tool| tool.name().into()).collect()
    }

    fn create_entry(&self, info: &SourceInfo, kind: &str, name: &str) -> SourceStatus {
        let file = info.file.as_deref().filter(|_| self.viewer.is_unrestricted());
        let file = file.map(|path| make_absolute(path).display().to_string());
        SourceStatus { name: name.into(), kind: kind.into(), file, ..SourceStatus::default() }
    }

    fn add_error(&self, entry: &mut SourceStatus, cause: &str, time: SystemTime) {
        entry.last_error = Some(self.viewer.redact_error(cause));
        entry.last_error_at = Some(format_time(time));
    }

    fn add_calls(&self, entry: &mut SourceStatus, predicate: impl Fn(&CallTarget) -> bool) {
        let count = self.board.calls.sum_calls(predicate);
        (entry.calls, entry.failed_calls) = (count.total, count.failed);
    }
}

fn format_time(time: SystemTime) -> String {
    format!("{:.0}", jiff::Timestamp::try_from(time).unwrap_or_default())
}
