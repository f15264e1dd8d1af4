//! Follows a server's task to its result, so that the caller sees an ordinary call.
//!
//! The Tasks extension and the tasks of revision 2025-11-25 are both polled with `tasks/get`. In
//! the extension, that also delivers input requests and the result. In 2025-11-25, `tasks/result`
//! does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Client;
use super::channel::{Channel, Request};
use super::connection::run_until;
use super::requests::{build_expired_input_error, parse_input_requests};
use super::roots::RootsRelay;
use crate::json::{RawJson, RawObject};
use crate::protocol::{
    ClientCapabilities, InputRequest, InputRequired, Outcome, ProgressUpdate, Reply, Revision,
    RpcError, RpcResult, Tool, method,
};
use crate::provider::{Cancellation, Context};
use crate::tasks::EXTENSION_ID;

/// The prefix of the state of a call whose task waits for input.
const STATE_PREFIX: &str = "tercet-task-";
/// The key of `_meta` that links a message to its task in 2025-11-25.
const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The bounds on the polling interval that a server suggests.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// Polling fails after this many consecutive requests without a valid response.
const MAX_POLL_FAILURES: usize = 3;

/// The tasks that wait for their caller's input, by state. Each has the task that abandons it.
pub(super) type SuspendedTasks = Arc<Mutex<HashMap<String, (RemoteTask, AbortOnDropHandle<()>)>>>;

/// A task on the server. Dropping it cancels the task, unless that has ended.
pub(super) struct RemoteTask {
    id: RawJson,
    /// The channel for the cancellation, or `None` once none is needed.
    channel: Option<(Arc<Channel>, Revision)>,
    answered_keys: HashSet<String>,
    poll_count: u32,
}

impl Drop for RemoteTask {
    fn drop(&mut self) {
        if let Some((channel, revision)) = &self.channel {
            channel.cancel_task(self.id.clone(), *revision);
        }
    }
}

impl RemoteTask {
    fn to_params(&self) -> RawObject {
        RawObject::new().with("taskId", self.id.clone())
    }
}

impl Client {
    /// Sends the call `request` of `tool`, or continues it, and follows any task that it starts.
    ///
    /// A task is requested only if the caller can take one or the tool needs one, since a server
    /// sends no progress or log notifications for a task.
    pub(super) async fn send_call(
        &self,
        mut request: Request<'_>,
        tool: Option<&Tool>,
        cx: &Context,
    ) -> Reply<RawObject> {
        if let Some(state) = cx.state().filter(|state| state.starts_with(STATE_PREFIX)) {
            return Box::pin(self.resume_task(state, cx)).await;
        }
        let server = &self.connection.session().server;
        let is_legacy_task = server.has_legacy_tasks
            && (cx.state().is_none() || RootsRelay::is_retry(cx))
            && tool.and_then(Tool::get_legacy_task_support).is_some_and(|support| {
                support == "required" || support == "optional" && cx.can_start_task()
            });
        if is_legacy_task {
            request.params.insert("task", RawJson::EMPTY_OBJECT);
        }
        let retry = server.extensions.get(EXTENSION_ID).map(|_| request.clone());
        let outcome = match (self.send_interactive(request, cx).await, retry) {
            (Err(error), Some(retry)) if requires_tasks(&error) => {
                Box::pin(self.send_interactive(retry, &declare_tasks(cx))).await?
            }
            (reply, _) => reply?,
        };
        let summary = match outcome {
            Outcome::Extension(result)
                if result.get_str("resultType").as_deref() == Some("task") =>
            {
                result
            }
            Outcome::Done(result)
                if is_legacy_task
                    && let Some(task) = result.get("task").and_then(RawJson::to_object) =>
            {
                task
            }
            outcome => return Ok(outcome),
        };
        let id = summary.get("taskId").filter(|id| id.as_str().is_some()).cloned();
        let id =
            id.ok_or_else(|| self.connection.build_protocol_error("a task without a `taskId`"))?;
        let session = self.connection.session();
        let channel = Some((session.channel.clone(), session.server.revision));
        let task = RemoteTask { id, channel, answered_keys: HashSet::new(), poll_count: 0 };
        cx.start_task();
        Box::pin(self.follow_task(task, summary, cx)).await
    }

    /// Polls `task`, whose last known description is `details`, until it ends or needs input.
    async fn follow_task(
        &self,
        mut task: RemoteTask,
        mut details: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        let limit = self.connection.get_task_timeout(cx);
        let (started_at, is_legacy) = (Instant::now(), self.revision().has_handshake());
        let (mut is_from_poll, mut failure_count) = (false, 0);
        loop {
            let status = details.get_str("status").unwrap_or("working".into()).into_owned();
            let is_running = matches!(&*status, "working" | "input_required");
            if is_legacy && status != "working" {
                return self.fetch_legacy_result(task, &status, &details, cx).await;
            } else if !is_running && is_from_poll {
                task.channel = None;
                return self.convert_outcome(&status, &details).map(Outcome::Done);
            }
            let mut requests = parse_input_requests(&details)
                .map_err(|cause| self.connection.build_error(cause))?;
            requests
                .retain(|(key, _)| status == "input_required" && !task.answered_keys.contains(key));
            if !requests.is_empty() {
                return Ok(Outcome::NeedsInput(self.suspend_task(task, requests, cx)));
            }

            // The result of the call has no outcome and no input requests, so those need a poll.
            if status == "working" || is_from_poll {
                task.poll_count += 1;
                let update = ProgressUpdate::new(task.poll_count.into());
                let message = details.get_str("statusMessage").map(String::from);
                cx.report_progress(message.into_iter().fold(update, ProgressUpdate::with_message))
                    .await;
                let wait = run_until(
                    started_at,
                    started_at + limit,
                    cx,
                    sleep(get_poll_interval(&details)),
                );
                wait.await.map_err(|cause| self.connection.build_error(cause))?;
            }
            match self.send_task_request(method::GET_TASK, task.to_params(), cx).await {
                Ok(polled) => (details, is_from_poll, failure_count) = (polled, true, 0),
                Err(error) if error.is_unreachable() && failure_count + 1 < MAX_POLL_FAILURES => {
                    failure_count += 1;
                }
                Err(error) => return Err(build_lost_task_error(&self.connection.label, &error)),
            }
        }
    }

    async fn send_task_request(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> RpcResult<RawObject> {
        self.connection.fetch_result(method, params, &declare_tasks(cx)).await
    }

    /// Returns the outcome of a task of the extension that has ended with `status`.
    fn convert_outcome(&self, status: &str, details: &RawObject) -> RpcResult<RawObject> {
        let result = details.get("result").and_then(RawJson::to_object);
        match (status, result, details.get("error").and_then(RpcError::from_json)) {
            ("completed", Some(result), _) => Ok(result),
            ("failed", _, Some(error)) => Err(self.connection.router.redact_error(error)),
            ("cancelled", ..) => Err(self.build_ended_error(status, details)),
            _ => Err(self
                .connection
                .build_protocol_error("a finished task without its result or error")),
        }
    }

    fn build_ended_error(&self, status: &str, details: &RawObject) -> RpcError {
        let reason = details.get_str("statusMessage").map_or_default(|text| format!(": {text}"));
        let message =
            format!("the task on `{}` has the status `{status}`{reason}", self.connection.label);
        RpcError::unreachable(self.connection.router.secrets.redact(message))
    }

    /// Sends `tasks/result`, during which the server can request input as during a call.
    async fn fetch_legacy_result(
        &self,
        mut task: RemoteTask,
        status: &str,
        details: &RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        // The exchange now cancels the task if it is dropped.
        task.channel = None;
        if status == "cancelled" {
            return Err(self.build_ended_error(status, details));
        }
        let request = Request::new(method::TASK_RESULT, task.to_params());
        match self.classify_state(self.connection.send_request(request, cx).await, cx) {
            // A server can fail a task without storing a result.
            Err(_) if status == "failed" && details.get("statusMessage").is_some() => {
                Err(self.build_ended_error(status, details))
            }
            reply => reply,
        }
    }

    /// Stores `task` until its caller retries with the responses to `requests`.
    fn suspend_task(
        &self,
        task: RemoteTask,
        requests: Vec<(String, InputRequest)>,
        cx: &Context,
    ) -> InputRequired {
        let state =
            format!("{STATE_PREFIX}{:032x}", u128::from_ne_bytes(crate::get_random_bytes()));
        let (suspended, key) = (Arc::downgrade(&self.suspended_tasks), state.clone());
        let abandonment = wait_for_abandonment(cx);
        // Locked first, since `expiry` can run on another thread before the entry is inserted.
        let mut entries = self.suspended_tasks.lock();
        let expiry = tokio::spawn(async move {
            abandonment.await;
            drop(suspended.upgrade().and_then(|tasks| tasks.lock().remove(&key)));
        });
        entries.insert(state.clone(), (task, AbortOnDropHandle::new(expiry)));
        InputRequired { requests, state: Some(state) }
    }

    async fn resume_task(&self, state: &str, cx: &Context) -> Reply<RawObject> {
        let entry = self.suspended_tasks.lock().remove(state);
        let (mut task, _) = entry.ok_or_else(build_expired_input_error)?;
        let params = task.to_params().with("inputResponses", cx.input_responses().clone());
        let update = self.send_task_request(method::UPDATE_TASK, params, cx).await;
        update.map_err(|error| build_lost_task_error(&self.connection.label, &error))?;
        task.answered_keys.extend(cx.input_responses().iter().map(|(key, _)| key.to_owned()));
        self.follow_task(task, RawObject::new().with("status", "input_required"), cx).await
    }
}

/// Returns a future that resolves when the caller of `cx` will no longer answer an input request.
pub(super) fn wait_for_abandonment(cx: &Context) -> impl Future<Output = ()> + use<> {
    // Only in a task does the caller's cancellation token outlive this round.
    let token = if cx.can_start_task() { cx.cancellation().clone() } else { Cancellation::new() };
    async move { drop(timeout(InputRequest::RESPONSE_TIMEOUT, token.cancelled()).await) }
}

/// Returns the id of the 2025-11-25 task that the message with `members` belongs to.
pub(super) fn get_related_task(members: &RawObject) -> Option<RawJson> {
    members.get("_meta")?.get(RELATED_TASK_KEY)?.get("taskId")
}

/// Removes the id of a 2025-11-25 task from `members`, since the caller never sees that task.
pub(super) fn remove_related_task(members: &mut RawObject) {
    let Some(mut meta) = members.get("_meta").and_then(RawJson::to_object) else { return };
    match meta.remove(RELATED_TASK_KEY) {
        Some(_) if meta.is_empty() => drop(members.remove("_meta")),
        Some(_) => members.insert("_meta", meta),
        None => {}
    }
}

/// Whether `error` rejects a call because its client did not declare the extension.
fn requires_tasks(error: &RpcError) -> bool {
    let get_requirement =
        || error.data()?.get("requiredCapabilities")?.get("extensions")?.get(EXTENSION_ID);
    error.code() == RpcError::MISSING_CAPABILITY && get_requirement().is_some()
}

fn declare_tasks(cx: &Context) -> Context {
    cx.clone().with_capabilities(ClientCapabilities::with_tasks(cx.capabilities()))
}

fn get_poll_interval(details: &RawObject) -> Duration {
    let milliseconds =
        details.get_decoded("pollIntervalMs").or(details.get_decoded("pollInterval"));
    let interval = milliseconds.map_or(DEFAULT_POLL_INTERVAL, Duration::from_millis);
    interval.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
}

/// Reports a failed request about a task. Unlike `cause`, the error never says that the call was
/// invalid or undelivered, since the task has begun.
fn build_lost_task_error(label: &str, cause: &RpcError) -> RpcError {
    RpcError::unreachable(format!("cannot follow the task on `{label}`: {cause}"))
}

impl ClientCapabilities {
    /// Returns `capabilities` with the Tasks extension.
    pub(super) fn with_tasks(capabilities: &Self) -> Self {
        let extensions = capabilities.extensions().with(EXTENSION_ID, RawJson::EMPTY_OBJECT);
        let declaration = capabilities.as_json().to_object().unwrap_or_default();
        Self::new(declaration.with("extensions", extensions)).unwrap_or_default()
    }
}
