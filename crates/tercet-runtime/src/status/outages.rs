//! Tells a model and a client which servers are down.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tercet::client::ClientError;
use tercet::protocol::{
    Capabilities, Change, Feature, Interest, LogLevel, LogMessage, Outcome, ToolResult,
};
use tercet::provider::{Caller, Catalog, Changes, Context};
use tercet::{Middleware, Provider, RawJson, RpcError, async_trait};
use tercet_budget::UnavailableServer;
use tercet_gateway::ServerState;

use super::StatusBoard;
use super::viewer::Viewer;

/// The member of `_meta` that each request of revision 2026-07-28 has.
const REVISION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

/// The last failure of a server, as one caller may see it.
struct Outage {
    server: String,
    /// It is redacted only when it is sent, since each session lists the outages on each change.
    unredacted_message: String,
    viewer: Viewer,
    /// Identifies the failure among those of `server`. `None` if it has never run.
    time: Option<SystemTime>,
    has_ended: bool,
}

impl Outage {
    /// Returns the cause in one line, with the most informative line of the server's output.
    fn summarize_cause(&self) -> String {
        let message = self.viewer.redact_error(&self.unredacted_message);
        let cause = message.trim_prefix(&*format!("the server `{}` ", self.server));
        let Some((summary, output)) = cause.split_once(ClientError::OUTPUT_HEADING) else {
            // The message about an invalid entry starts with the path of its file.
            return cause.split_once(" is left out: ").map_or(cause, |(_, cause)| cause).into();
        };
        // A runtime prints a stack trace, or its version, after the error.
        let is_error = |line: &&str| line.to_lowercase().contains("error:");
        let line = output.lines().rfind(is_error).or(output.lines().next_back());
        format!("{summary}: {}", line.unwrap_or_default().trim())
    }

    fn into_log_message(self) -> LogMessage {
        LogMessage::new(LogLevel::Error, self.viewer.redact_error(&self.unredacted_message))
            .with("logger", "tercet")
    }
}

impl StatusBoard {
    /// Lists the servers that `caller` may use and that cannot take a call now.
    pub(crate) fn list_unavailable_servers(&self, caller: &Caller) -> Vec<UnavailableServer> {
        let current = self.list_outages(caller).into_iter().filter(|outage| !outage.has_ended);
        current
            .map(|outage| UnavailableServer::new(&outage.server, outage.summarize_cause()))
            .collect()
    }

    fn list_outages(&self, caller: &Caller) -> Vec<Outage> {
        let (served, viewer) = (self.served_sources(), Viewer::from_caller(caller));
        let mut outages = Vec::new();
        let mut add_outage = |server, unredacted_message, time, has_ended| {
            let viewer = viewer.clone();
            outages.push(Outage { server, unredacted_message, viewer, time, has_ended });
        };
        for (source, upstream) in served.list_upstreams() {
            let (server, status) = (source.info.label.clone(), upstream.get_status());
            let (message, time) = match status.last_failure {
                Some(failure) => (failure.cause, Some(failure.time)),
                None if status.state == ServerState::Overdue => {
                    (format!("the server `{server}` has not answered yet"), None)
                }
                None => continue,
            };
            if viewer.may_use_server(source.info.namespace(), status.tools.as_ref()) {
                add_outage(server, message, time, status.state == ServerState::Running);
            }
        }
        for server in &served.invalid_servers {
            if viewer.may_use_server(server.name(), None) {
                add_outage(
                    server.label.clone(),
                    viewer.describe_invalid_server(server),
                    None,
                    false,
                );
            }
        }
        outages
    }
}

/// The last failure of each server that has been logged.
#[derive(Default)]
struct LoggedOutages(HashMap<String, Option<SystemTime>>);

impl LoggedOutages {
    /// Records `outage`, and returns whether it is new.
    fn record_outage(&mut self, outage: &Outage) -> bool {
        self.0.insert(outage.server.clone(), outage.time) != Some(outage.time)
    }
}

/// Sends a log notification about each server that is down.
///
/// A session of a handshake revision gets one as soon as the server fails. Revision 2026-07-28 has
/// log messages only within a request, so there they accompany each list, and the first call.
pub(crate) struct OutageLog<P> {
    inner: P,
    board: Arc<StatusBoard>,
    logged_in_requests: Mutex<LoggedOutages>,
}

impl<P: Provider> OutageLog<P> {
    pub(crate) fn new(inner: P, board: Arc<StatusBoard>) -> Self {
        Self { inner, board, logged_in_requests: Mutex::default() }
    }

    /// Logs the failures that no request has carried and, if `repeats`, all that still last.
    async fn log_in_request(&self, cx: &Context, repeats: bool) {
        let accepts_errors = cx.log_level().is_some_and(|level| level <= LogLevel::Error);
        if !accepts_errors || cx.meta().get(REVISION_KEY).is_none() {
            return;
        }
        for outage in self.board.list_outages(cx.caller()) {
            let is_new = self.logged_in_requests.lock().record_outage(&outage);
            if is_new || repeats && !outage.has_ended {
                cx.send_log(outage.into_log_message()).await;
            }
        }
    }
}

#[async_trait]
impl<P: Provider> Middleware for OutageLog<P> {
    fn inner(&self) -> &dyn Provider {
        &self.inner
    }

    fn on_capabilities(&self) -> Capabilities {
        let (mut capabilities, served) = (self.inner.capabilities(), self.board.served_sources());
        if served.has_named_servers() || served.list_upstreams().next().is_some() {
            capabilities.logging.get_or_insert(Feature::STATIC);
        }
        capabilities
    }

    async fn on_catalog(&self, cx: &Context) -> Result<Catalog, RpcError> {
        let catalog = self.inner.catalog(cx).await;
        self.log_in_request(cx, cx.target().is_none()).await;
        catalog
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let result = self.inner.call(name, arguments, cx).await;
        self.log_in_request(cx, false).await;
        result
    }

    async fn on_changes(&self, interest: Interest, cx: &Context) -> Result<Changes, RpcError> {
        let is_for_lists = interest.tools || interest.resources || interest.prompts;
        let changes = self.inner.changes(interest, cx).await?;
        if !is_for_lists {
            return Ok(changes);
        }
        let (board, caller) = (self.board.clone(), cx.caller().clone());
        let mut signal = board.changes.subscribe();
        signal.mark_changed();
        let mut logged = LoggedOutages::default();
        for outage in board.list_outages(&caller).iter().filter(|outage| outage.has_ended) {
            logged.record_outage(outage);
        }
        let signals = stream::unfold(signal, async |mut signal| {
            signal.changed().await.ok().map(|()| ((), signal))
        });
        let logs = signals.flat_map(move |()| {
            let mut outages = board.list_outages(&caller);
            outages.retain(|outage| logged.record_outage(outage));
            stream::iter(outages).map(|outage| Change::Log(outage.into_log_message()))
        });
        Ok(stream::select(changes, logs).boxed())
    }
}
